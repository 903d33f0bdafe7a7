//! Finds the mistakes that Heat would reject in a stack, without a Heat server.

mod environment;
mod references;
mod resources;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::assemble::Assembly;
use super::functions::{CONDITIONS_VERSION, version_of};
use super::parameters::{find_violation, inapplicable_constraints};
use super::scope::Scope;
use super::stack::Stack;
use crate::base::json::{entries, items, text};
use crate::base::text::{list, pointer_segment, suggest};
use crate::base::{Code, Diagnostic, Json, Origin, graph};
use crate::model::source::document_schema::DocumentSchema;
use crate::model::source::is_unresolved;

static TEMPLATE_SCHEMA: LazyLock<DocumentSchema> =
    LazyLock::new(|| DocumentSchema::embedded(include_bytes!("../../../../../schemas/heat/template.json")));

/// Whether a resource's variables have been put into the stack's parameters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variables {
    /// The files are checked as they are committed, so a parameter may still have no value.
    NotSet,
    /// The main template is checked as Heat would create it, with its parameters and conditions evaluated.
    Set,
}

/// Checks every template and environment file of a stack.
pub fn check(assembly: &Assembly, variables: Variables) -> Vec<Diagnostic> {
    let stack = &assembly.stack;
    if let Some((main_origin, _)) = assembly.templates.first()
        && stack.exceeds_work_budget()
    {
        let message = "the stack's conditions or nested templates expand too far";
        let help = "look for a condition that names itself, or make it flatter";
        return vec![
            Diagnostic::error(Code::LimitExceeded, message)
                .help(help)
                .at(main_origin.at("")),
        ];
    }
    let mut diagnostics = assembly.errors.clone();
    for (index, (origin, template)) in assembly.templates.iter().enumerate() {
        let mut checker = Checker::new(stack, origin, template, &mut diagnostics);
        if index == 0 && variables == Variables::Set {
            checker.scope = Some(Scope::root(stack));
        }
        checker.check_template();
    }
    for (origin, environment) in &assembly.environments {
        Checker::new(stack, origin, environment, &mut diagnostics).check_environment();
    }
    diagnostics
}

/// Something that a template declares by name, and that other parts of the template can refer to.
#[derive(Clone, Copy)]
enum NameKind {
    Parameter,
    Resource,
    Condition,
}

/// Checks one template or environment file. Each `pointer` argument is a JSON pointer into that document.
struct Checker<'c> {
    stack: &'c Stack,
    origin: &'c Origin,
    document: &'c Json,
    /// The values of the parameters. They are known only for the main template, once the variables are set.
    scope: Option<Scope<'c>>,
    diagnostics: &'c mut Vec<Diagnostic>,
}

impl<'c> Checker<'c> {
    fn new(stack: &'c Stack, origin: &'c Origin, document: &'c Json, diagnostics: &'c mut Vec<Diagnostic>) -> Self {
        Self {
            stack,
            origin,
            document,
            scope: None,
            diagnostics,
        }
    }

    fn report(&mut self, pointer: &str, diagnostic: Diagnostic) {
        self.diagnostics.push(diagnostic.at(self.origin.at(pointer)));
    }

    fn error(&mut self, pointer: &str, code: Code, message: impl Into<String>, help: &str) {
        self.report(pointer, Diagnostic::error(code, message).help(help));
    }

    /// Checks the document against its schema. Returns whether it has the shape that the other checks assume.
    fn check_structure(&mut self, schema: &DocumentSchema) -> bool {
        let document = without_empty_parts(self.document);
        let faults = schema.check(&document, |value| value.as_str().is_some_and(is_unresolved));
        let has_valid_shape = faults.iter().all(|(diagnostic, _)| diagnostic.code == Code::UnknownKey);
        for (diagnostic, pointer) in faults {
            self.report(&pointer, diagnostic);
        }
        has_valid_shape
    }

    /// Reports an error if the template's version is older than the first one that has `feature`.
    /// Returns whether the version is new enough.
    fn require_version(&mut self, pointer: &str, feature: &str, first_version: &str) -> bool {
        if version_of(self.document) >= first_version {
            return true;
        }
        let message = format!("`{feature}` needs `heat_template_version` {first_version} or later");
        self.error(pointer, Code::InvalidTemplate, message, "raise the version");
        false
    }

    /// Returns whether the template declares `name`. If not, reports an error, unless the name is not resolved yet.
    fn require_declared(&mut self, pointer: &str, kind: NameKind, name: &str) -> bool {
        let (noun, section) = match kind {
            NameKind::Parameter => ("parameter", "parameters"),
            NameKind::Resource => ("resource", "resources"),
            NameKind::Condition => ("condition", "conditions"),
        };
        let declarations = &self.document[section];
        if declarations.get(name).is_some() {
            return true;
        }
        if !is_unresolved(name) {
            let help = suggest_key(name, declarations, &format!("add it under `{section}`"));
            let message = format!("the template has no {noun} `{name}`");
            self.error(pointer, Code::UnknownReference, message, &help);
        }
        false
    }

    fn check_template(&mut self) {
        if !self.check_structure(&TEMPLATE_SCHEMA) {
            return;
        }
        let template = self.document;
        for (name, declaration) in entries(&template["parameters"]) {
            self.check_parameter(name, declaration);
        }
        self.check_parameter_groups();

        let mut dependencies = BTreeMap::new();
        // Each type that has no schema, with the pointer of its last use.
        let mut unchecked_types = BTreeMap::new();
        for (name, resource) in entries(&template["resources"]) {
            let pointer = format!("/resources/{}", pointer_segment(name));
            dependencies.insert(name.clone(), self.check_references(resource, &pointer));
            if let Some(type_name) = self.check_resource(name, resource, &pointer) {
                unchecked_types.insert(type_name, format!("{pointer}/type"));
            }
        }
        for section in ["outputs", "conditions"] {
            for (name, definition) in entries(&template[section]) {
                self.check_references(definition, &format!("/{section}/{}", pointer_segment(name)));
            }
        }
        if !template["conditions"].is_null() {
            self.require_version("/conditions", "conditions", CONDITIONS_VERSION);
        }
        if let Err(cycle) = graph::order(&dependencies) {
            let message = format!("resources need each other: {}", graph::show_cycle(&cycle));
            self.error("/resources", Code::Cycle, message, "remove one of the references");
        }
        if let Some(pointer) = unchecked_types.values().next() {
            let types = list(unchecked_types.keys(), 6);
            let message = format!("there is no schema for {types}, so Heat alone checks their properties");
            self.report(pointer, Diagnostic::notice(Code::NotChecked, message));
        }
    }

    fn check_parameter(&mut self, name: &str, declaration: &Json) {
        let pointer = format!("/parameters/{}", pointer_segment(name));
        let inapplicable = inapplicable_constraints(declaration);
        for (index, kind) in &inapplicable {
            let message = format!("a {} parameter has no `{kind}`", text(&declaration["type"]));
            let help = "remove the constraint, or correct the type";
            self.error(
                &format!("{pointer}/constraints/{index}"),
                Code::InvalidTemplate,
                message,
                help,
            );
        }
        let constraints = items(&declaration["constraints"]);
        if constraints.iter().any(|constraint| constraint.get("modulo").is_some()) {
            self.require_version(&pointer, "modulo", "2017-02-24");
        }
        if !declaration["tags"].is_null() {
            self.require_version(&pointer, "tags", "2018-03-02");
        }
        if inapplicable.is_empty() {
            self.check_parameter_values(name, declaration, &pointer);
        }
    }

    /// Checks a parameter's default, and its value if the variables are set. Reports only the first mistake.
    fn check_parameter_values(&mut self, name: &str, declaration: &Json, pointer: &str) {
        let value = self.scope.as_ref().and_then(|scope| scope.parameters.get(name));
        let default = &declaration["default"];
        if self.scope.is_some() && value.is_none() {
            let message = format!("the parameter `{name}` has no value");
            let help = "set a variable of that name, or give it a `default`";
            self.error(pointer, Code::MissingValue, message, help);
        } else if !default.is_null()
            && let Some(violation) = find_violation(declaration, default)
        {
            let message = format!(
                "the default of the parameter `{name}` must be {}",
                violation.requirement
            );
            self.error(
                &format!("{pointer}/default"),
                Code::InvalidValue,
                message,
                violation.help(),
            );
        } else if let Some(violation) = value.and_then(|value| find_violation(declaration, value)) {
            let message = format!("the value of the parameter `{name}` must be {}", violation.requirement);
            self.error(pointer, Code::InvalidValue, message, violation.help());
        }
    }

    fn check_parameter_groups(&mut self) {
        let mut grouped = BTreeSet::new();
        for (group_index, group) in items(&self.document["parameter_groups"]).iter().enumerate() {
            for (index, name) in items(&group["parameters"]).iter().map(text).enumerate() {
                let pointer = format!("/parameter_groups/{group_index}/parameters/{index}");
                if self.require_declared(&pointer, NameKind::Parameter, name) && !grouped.insert(name) {
                    let message = format!("`{name}` is in a group already");
                    self.error(&pointer, Code::InvalidTemplate, message, "list it once");
                }
            }
        }
    }
}

/// Removes what Heat treats as absent: sections that are null or an empty list, and null fields of parameters.
fn without_empty_parts(document: &Json) -> Json {
    let mut document = document.clone();
    if let Some(sections) = document.as_object_mut() {
        sections.retain(|_, section| !section.is_null() && !section.as_array().is_some_and(Vec::is_empty));
    }
    if let Some(Json::Object(parameters)) = document.get_mut("parameters") {
        for declaration in parameters.values_mut().filter_map(Json::as_object_mut) {
            declaration.retain(|_, value| !value.is_null());
        }
    }
    document
}

/// Returns advice for a name that is not a key of `map`: the most similar key, or else `general_help`.
fn suggest_key(name: &str, map: &Json, general_help: &str) -> String {
    let keys: Vec<&str> = entries(map).map(|(key, _)| key.as_str()).collect();
    suggest(name, keys.iter().copied(), general_help)
}
