//! Checks that each function exists in the template's version, and that what it refers to is declared.

use std::collections::BTreeSet;

use super::{Checker, NameKind, suggest_key};
use crate::base::json::items;
use crate::base::{Code, Diagnostic, Json};
use crate::model::source::is_unresolved;
use crate::provider::heat::source::functions::{
    CONDITIONS_VERSION, Call, find_calls, is_unknown, version_of, version_that_removed,
};
use crate::provider::heat::source::stack::is_url;
use crate::provider::heat::source::types::TYPE_SCHEMAS;

/// The parameters that Heat defines for every stack.
const PSEUDO_PARAMETERS: [&str; 3] = ["OS::stack_name", "OS::stack_id", "OS::project_id"];

/// The intrinsic functions that the definition of a condition may call.
const CONDITION_FUNCTIONS: [&str; 3] = ["get_param", "yaql", "contains"];

/// The first version in which `get_attr` may be given a resource and no attribute.
const ALL_ATTRIBUTES_VERSION: &str = "2015-10-15";

impl Checker<'_> {
    /// Checks the references in the definition of a resource, an output or a condition.
    /// Returns the resources that the definition depends on whatever the conditions are.
    pub(super) fn check_references(&mut self, definition: &Json, pointer: &str) -> BTreeSet<String> {
        let is_condition = pointer.starts_with("/conditions/");
        let mut dependencies = BTreeSet::new();
        for site in find_calls(definition, pointer) {
            let call = &site.call;
            let call_pointer = format!("{}/{}", site.pointer, call.name);
            if !self.check_function_version(call, &call_pointer) {
                continue;
            }
            if is_condition && !CONDITION_FUNCTIONS.contains(&call.name) {
                let message = format!("a condition cannot use `{}`", call.name);
                self.error(
                    &call_pointer,
                    Code::InvalidTemplate,
                    message,
                    "it can read parameters only",
                );
            } else if let Some(resource) = self.check_call(call, &call_pointer)
                && !site.is_conditional
            {
                dependencies.insert(resource);
            }
        }
        // `depends_on` is one name or a list of names.
        let depends_on = &definition["depends_on"];
        for name in items(depends_on).iter().chain([depends_on]).filter_map(Json::as_str) {
            if self.require_declared(&format!("{pointer}/depends_on"), NameKind::Resource, name) {
                dependencies.insert(name.to_owned());
            }
        }
        if !is_condition {
            self.check_condition_and_external_id(definition, pointer);
        }
        dependencies
    }

    fn check_condition_and_external_id(&mut self, definition: &Json, pointer: &str) {
        if let Some(condition) = definition.get("condition") {
            let pointer = format!("{pointer}/condition");
            if self.require_version(&pointer, "condition", CONDITIONS_VERSION)
                && let Some(name) = condition.as_str()
            {
                self.require_declared(&pointer, NameKind::Condition, name);
            }
        }
        if definition.get("external_id").is_some() {
            self.require_version(&format!("{pointer}/external_id"), "external_id", CONDITIONS_VERSION);
        }
    }

    /// Returns whether the template's version has the function, and reports it if not.
    fn check_function_version(&mut self, call: &Call<'_>, pointer: &str) -> bool {
        let version = version_of(self.document);
        let Call { name, added_in, .. } = *call;
        if let Some(removed_in) = version_that_removed(name)
            && version >= removed_in
        {
            let message = format!("`{name}` was removed in {removed_in}");
            let help = "use HOT's own functions, such as `get_resource` and `list_join`";
            self.error(pointer, Code::InvalidTemplate, message, help);
            return false;
        }
        if version < added_in {
            let message = format!("before version {added_in}, Heat takes `{name}` for an ordinary key");
            let warning = Diagnostic::warning(Code::InvalidTemplate, message).help("raise `heat_template_version`");
            self.report(pointer, warning);
            return false;
        }
        true
    }

    /// Checks a call's arguments. Returns the name of the resource that the call reads, if it reads a declared one.
    fn check_call(&mut self, call: &Call<'_>, pointer: &str) -> Option<String> {
        if !self.has_valid_arguments(call) {
            let help = if call.name == "get_attr" {
                "write `[RESOURCE, ATTRIBUTE]`"
            } else {
                "give it one name"
            };
            let message = format!("`{}` has invalid arguments", call.name);
            self.error(pointer, Code::InvalidTemplate, message, help);
            return None;
        }
        let target = call.target()?;
        if call.name == "get_param" && !PSEUDO_PARAMETERS.contains(&target) {
            self.require_declared(pointer, NameKind::Parameter, target);
        } else if call.name == "if" {
            self.require_declared(pointer, NameKind::Condition, target);
        } else if call.name == "get_file" {
            self.reject_url(pointer, target);
        } else if call.reads_resource() && self.require_declared(pointer, NameKind::Resource, target) {
            if let Some(attribute) = call.arguments[1].as_str() {
                self.check_attribute(pointer, target, attribute);
            }
            return Some(target.to_owned());
        }
        None
    }

    fn has_valid_arguments(&self, call: &Call<'_>) -> bool {
        let arguments = call.arguments;
        match call.name {
            // The file must be sent with the template, so a function cannot compute its name.
            "get_file" => arguments.is_string(),
            _ if is_unknown(arguments) => true,
            "get_attr" if version_of(self.document) < ALL_ATTRIBUTES_VERSION => items(arguments).len() >= 2,
            "get_attr" => !items(arguments).is_empty(),
            "get_param" => arguments.is_string() || !items(arguments).is_empty(),
            "get_resource" => arguments.is_string(),
            _ => true,
        }
    }

    /// Reports an error if a file is named by a URL.
    pub(super) fn reject_url(&mut self, pointer: &str, file_name: &str) {
        if is_url(file_name) {
            let message = "a file at a URL could change with no commit, so it is not used";
            self.error(
                pointer,
                Code::Unsupported,
                message,
                "commit the file, and give its path",
            );
        }
    }

    /// Checks that a resource has an attribute, if its type is a nested template or has a schema.
    fn check_attribute(&mut self, pointer: &str, resource_name: &str, attribute: &str) {
        // Every resource has the attribute `show`.
        if attribute == "show" || is_unresolved(attribute) {
            return;
        }
        let resource = &self.document["resources"][resource_name];
        let type_name = self.stack.resolve_type(self.document, resource_name, resource);
        // A nested stack has these attributes without declaring them as outputs.
        let is_built_in = attribute.starts_with("resource.") || attribute == "OS::stack_id";
        let nested_template = self.stack.nested_template(&type_name);
        let attributes = match (&nested_template, TYPE_SCHEMAS.get(&type_name)) {
            (Some(template), _) if !is_built_in => &template["outputs"],
            (_, Some(schema)) => &schema.json["x-attributes"],
            _ => return,
        };
        if attributes.get(attribute).is_none() {
            let message = format!("`{resource_name}` has no attribute `{attribute}`");
            let help = suggest_key(attribute, attributes, "correct it");
            self.error(pointer, Code::UnknownReference, message, &help);
        }
    }
}
