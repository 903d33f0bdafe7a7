//! Checks one of Heat's environment files.

use std::sync::LazyLock;

use super::{Checker, suggest_key};
use crate::base::Code;
use crate::base::json::{children, entries, text};
use crate::base::text::pointer_segment;
use crate::model::source::document_schema::DocumentSchema;
use crate::provider::heat::source::parameters::find_violation;

static ENVIRONMENT_SCHEMA: LazyLock<DocumentSchema> =
    LazyLock::new(|| DocumentSchema::embedded(include_bytes!("../../../../../schemas/heat/environment.json")));

/// The settings that would have no effect or the wrong one, because trueup merges the files before it sends them.
const UNSUPPORTED_SETTINGS: [&str; 3] = [
    "parameter_merge_strategies",
    "resource_registry/base_url",
    "encrypted_param_names",
];

impl Checker<'_> {
    pub(super) fn check_environment(&mut self) {
        if !self.check_structure(&ENVIRONMENT_SCHEMA) {
            return;
        }
        self.reject_unsupported_settings();
        self.reject_urls_in_registry();
        // An environment file that is checked on its own has no template to compare its parameters with.
        if !self.stack.template.is_null() {
            self.check_environment_parameters();
        }
    }

    fn reject_unsupported_settings(&mut self) {
        for setting in UNSUPPORTED_SETTINGS {
            let pointer = format!("/{setting}");
            let value = self.document.pointer(&pointer);
            if value.is_some_and(|value| value.is_string() || children(value).next().is_some()) {
                let help = "remove it; trueup merges the files itself, and a later one wins";
                self.error(
                    &pointer,
                    Code::Unsupported,
                    format!("`{setting}` is not supported"),
                    help,
                );
            }
        }
    }

    fn reject_urls_in_registry(&mut self) {
        let registry = &self.document["resource_registry"];
        let per_resource_mappings = entries(&registry["resources"]).flat_map(|(_, mappings)| entries(mappings));
        for (key, target) in entries(registry).chain(per_resource_mappings) {
            if key != "base_url" {
                self.reject_url("/resource_registry", text(target));
            }
        }
    }

    fn check_environment_parameters(&mut self) {
        let declarations = &self.stack.template["parameters"];
        for (name, value) in entries(&self.document["parameters"]) {
            let pointer = format!("/parameters/{}", pointer_segment(name));
            let Some(declaration) = declarations.get(name) else {
                let message = format!("the template has no parameter `{name}`");
                let help = suggest_key(name, declarations, "remove it");
                self.error(&pointer, Code::UnknownReference, message, &help);
                continue;
            };
            if !value.is_null()
                && let Some(violation) = find_violation(declaration, value)
            {
                let message = format!("`{name}` must be {}", violation.requirement);
                self.error(&pointer, Code::InvalidValue, message, violation.help());
            }
        }
    }
}
