//! Checks variables and references to contexts.

use std::collections::BTreeMap;

use super::Checker;
use crate::base::{Code, Diagnostic, Digest, Severity};
use crate::model::self_service::part_of_form_schema;
use crate::model::spec::{ContextRef, OverrideType, Variable};

impl Checker<'_> {
    /// Checks the `variables` of the object at `at`.
    pub(super) fn check_variables(&mut self, at: &str, variables: &[Variable]) {
        // A name may repeat with different selectors, because the values then go to different places.
        let mut seen = BTreeMap::new();
        for (index, variable) in variables.iter().enumerate() {
            let at = format!("{at}/variables/{index}");
            let selectors: Vec<_> = variable.options.all_selectors().collect();
            if let Some(earlier) = seen.insert((&variable.name, selectors), variable) {
                self.report(&at, duplicate_variable(earlier, variable));
            }
            self.check_choices(&format!("{at}/options/override"), variable);
            self.check_form_schema(&at, variable);
            self.check_place_of_follow(&at, variable);
        }
    }

    fn check_form_schema(&mut self, at: &str, variable: &Variable) {
        let Some(form) = &variable.options.schema else { return };
        let schema = part_of_form_schema(form, "jsonschema", &variable.name);
        if schema.is_none_or(|schema| jsonschema::validator_for(&schema).is_err()) {
            let when = "unless it has a valid JSON Schema under `jsonschema`";
            self.warn_no_effect(&format!("{at}/options"), "schema", when);
        }
    }

    /// Checks that a variable's override type agrees with the choices that it lists.
    fn check_choices(&mut self, at: &str, variable: &Variable) {
        let name = &variable.name;
        let rule = &variable.options.r#override;
        if rule.multi_select && matches!(rule.r#type, OverrideType::Allowed | OverrideType::NotAllowed) {
            self.warn_no_effect(at, "multiSelect", "unless the variable is restricted");
        }
        let has_values = !rule.restricted_values.is_empty();
        let has_key_values = !rule.restricted_key_values.is_empty();
        match rule.r#type {
            OverrideType::Restricted if !has_values => self.report_no_choices(at, name, "restrictedValues"),
            OverrideType::RestrictedKeyValues if !has_key_values => {
                self.report_no_choices(at, name, "restrictedKeyValues")
            }
            OverrideType::Allowed if has_values || has_key_values => {
                let warning =
                    Diagnostic::warning(Code::IgnoredKey, format!("the choices for `{name}` are not enforced"))
                        .help("set `type: restricted` or `restricted_key_values`");
                self.report(at, warning);
            }
            _ => {}
        }
    }

    fn report_no_choices(&mut self, at: &str, name: &str, key: &str) {
        let message = format!("`{name}` is restricted, but has no choices");
        self.report_invalid(at, &message, &format!("list them under `{key}`"));
    }

    pub(super) fn check_contexts(&mut self, at: &str, contexts: &[ContextRef]) {
        for (index, context) in contexts.iter().enumerate() {
            self.check_context(&format!("{at}/{index}"), context);
        }
    }

    pub(super) fn check_context(&mut self, at: &str, context: &ContextRef) {
        if let Some(data) = &context.data {
            self.check_variables(&format!("{at}/data"), &data.variables);
        } else if context.name.is_none() {
            self.report_invalid(at, "this context is empty", "give it `name` or `data`");
        }
    }
}

fn duplicate_variable(earlier: &Variable, later: &Variable) -> Diagnostic {
    // Rafay's exports repeat some variables exactly. An exact repeat is not ambiguous, so it is only a warning.
    let severity = if Digest::of(earlier) == Digest::of(later) {
        Severity::Warning
    } else {
        Severity::Error
    };
    let message = format!("the variable `{}` is listed twice", later.name);
    Diagnostic::new(severity, Code::DuplicateName, message).help("keep one")
}
