//! Checks a resource's type and properties.

use serde_json::json;
use similar::TextDiff;

use super::Checker;
use crate::base::json::{entries, text};
use crate::base::text::nearest;
use crate::base::{Code, Diagnostic, Json};
use crate::model::source::document_schema::DocumentSchema;
use crate::model::source::is_unresolved;
use crate::provider::heat::source::stack::{Stack, is_template_path, is_url};
use crate::provider::heat::source::types::{MEMBER_PROPERTIES, TYPE_SCHEMAS, check_properties};

/// How similar an unknown type must be to a known one to count as a typo. It is high, because real types share long
/// prefixes.
const TYPO_SIMILARITY: f32 = 0.94;

impl Checker<'_> {
    /// Checks one resource. Returns its type if the properties could not be checked because that type has no schema.
    pub(super) fn check_resource(&mut self, name: &str, resource: &Json, pointer: &str) -> Option<String> {
        let type_name = self.stack.resolve_type(self.document, name, resource);
        let properties = match &self.scope {
            Some(scope) if scope.is_enabled(resource) == Some(false) => return None,
            Some(scope) => scope.evaluate(&resource["properties"]),
            None => resource["properties"].clone(),
        };
        for key in MEMBER_PROPERTIES {
            let member_type = text(&properties[key]["type"]);
            self.check_type_file(member_type, &format!("{pointer}/properties/{key}/type"));
        }
        let type_pointer = format!("{pointer}/type");
        self.check_type_file(&type_name, &type_pointer);

        let faults = if let Some(schema) = TYPE_SCHEMAS.get(&type_name) {
            check_properties(schema, &properties)
        } else if let Some(template) = self.stack.nested_template(&type_name) {
            check_properties(&schema_of_nested_template(&template, self.stack), &properties)
        } else if is_template_path(&type_name) || is_url(&type_name) || is_unresolved(&type_name) {
            return None;
        } else {
            self.warn_if_misspelt(&type_name, &type_pointer);
            return Some(type_name);
        };
        for (diagnostic, property_pointer) in faults {
            let mut diagnostic = diagnostic.context(format!("resource `{name}`"));
            // A schema's messages call the whole value "the document", which here is the resource.
            diagnostic.message = diagnostic.message.replace(": the document ", " ");
            self.report(&format!("{pointer}/properties{property_pointer}"), diagnostic);
        }
        None
    }

    /// If a type names a file, checks that the file will be sent and that Heat will accept its name.
    fn check_type_file(&mut self, type_name: &str, pointer: &str) {
        self.reject_url(pointer, type_name);
        let is_not_sent =
            is_template_path(type_name) && !is_url(type_name) && !self.stack.files.contains_key(type_name);
        if self.scope.is_some() && is_not_sent {
            let message = format!("`{type_name}` is named by a parameter, so it would not be sent");
            let help = "name the file here, or map a type to it in an environment file's `resource_registry`";
            self.error(pointer, Code::Unsupported, message, help);
        }
        if type_name.ends_with(".yml") || type_name.ends_with(".json") {
            let message = "Heat takes only `.yaml` and `.template` files for a type";
            self.error(pointer, Code::InvalidTemplate, message, "rename the file");
        }
    }

    fn warn_if_misspelt(&mut self, type_name: &str, pointer: &str) {
        if let Some(similar_type) = nearest(type_name, TYPE_SCHEMAS.keys().map(String::as_str))
            && TextDiff::from_chars(similar_type, type_name).ratio() > TYPO_SIMILARITY
        {
            let warning = Diagnostic::warning(Code::UnknownKind, format!("there is no schema for {type_name}"));
            self.report(pointer, warning.help(format!("did you mean `{similar_type}`?")));
        }
    }
}

/// Returns the schema for a resource whose type is a nested template. Its properties are the template's parameters.
fn schema_of_nested_template(template: &Json, stack: &Stack) -> DocumentSchema {
    let parameters = &template["parameters"];
    let environment_defaults = &stack.environment["parameter_defaults"];
    let properties: Json = entries(parameters).map(|(name, _)| (name.clone(), json!({}))).collect();
    let required: Vec<&String> = entries(parameters)
        .filter(|(name, declaration)| declaration["default"].is_null() && environment_defaults.get(name).is_none())
        .map(|(name, _)| name)
        .collect();
    DocumentSchema::new(json!({"additionalProperties": false, "properties": properties, "required": required}))
}
