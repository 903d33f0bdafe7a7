//! Reports shared definitions that nothing uses and selectors that match nothing, which are usually typing mistakes.

use super::Composer;
use crate::base::text::suggest;
use crate::base::{Code, Diagnostic, Severity};
use crate::model::catalog::{Declared, Selected};
use crate::model::resolve::definitions::{Definition, HOOK_SELECTOR_PREFIX, ResourceSelector};
use crate::model::spec::{Body, ResourceEntry};

impl<'a> Composer<'_, 'a> {
    /// Checks every shared definition. Call this after the graph is built, when it is known which of them are used.
    ///
    /// The definitions from `first_own_definition` on are the Environment's own. The earlier ones come from its
    /// template or from contexts.
    pub(super) fn check_shared_definitions_are_used(&mut self, first_own_definition: usize, owners: &[Selected<'a>]) {
        let entries: Vec<&ResourceEntry> = owners
            .iter()
            .flat_map(|owner| owner.declared.spec.resources())
            .collect();
        for (index, definition) in self.shared_definitions.iter().enumerate() {
            self.diagnostics.extend(unmatched_selectors(definition, &entries));
            if self.used_shared_indexes.contains(&index) {
                continue;
            }
            if is_only_for_hooks(definition) {
                let warning =
                    Diagnostic::warning(Code::UnusedVariable, format!("`{}` reaches no hook", definition.name))
                        .help("write `hook.POINT.TASK.INPUT`, with `*` for any name");
                self.diagnostics.push(warning.at(definition.anchor()));
                continue;
            }

            let selected_variable = definition
                .options
                .all_selectors()
                .find_map(|selector| ResourceSelector::parse(selector))
                .map(|selector| selector.variable);
            // Templates and contexts serve many environments, so they may define more than this environment needs. But
            // a definition with a selector names a particular variable, so it may go unused only in a ConfigContext.
            let is_inherited = index < first_own_definition;
            let may_be_unused = is_inherited && (selected_variable.is_none() || definition.is_from_config_context());
            if may_be_unused || self.variables_in_context_names.contains(definition.name) {
                continue;
            }

            let name = selected_variable.unwrap_or(definition.name);
            let diagnostic = if definition.is_variable() {
                self.unused_variable(name, &entries)
            } else {
                let message = format!("`{name}` has no effect: no resource here runs a program");
                Diagnostic::warning(Code::IgnoredKey, message).help("remove it")
            };
            self.diagnostics.push(diagnostic.at(definition.anchor()));
        }
    }

    fn unused_variable(&self, name: &str, entries: &[&ResourceEntry]) -> Diagnostic {
        // An inline resource can read any variable without declaring it, so an unread variable may be intended.
        let has_inline_resource = entries.iter().any(|entry| entry.provider.is_some());
        let severity = if has_inline_resource {
            Severity::Warning
        } else {
            Severity::Error
        };
        let other_names = self
            .selected_templates
            .iter()
            .flat_map(|template| declared_variable_names(template))
            .filter(|declared_name| *declared_name != name);
        let message = format!("the variable `{name}` reaches no resource");
        let advice = if has_inline_resource {
            "remove it, or read it in a source as `$(var.NAME)$`"
        } else {
            "remove it, or declare it in a template"
        };
        let help = suggest(name, other_names, advice);
        Diagnostic::new(severity, Code::UnusedVariable, message).help(help)
    }
}

/// Returns a diagnostic for each of a definition's resource selectors that matches none of the entries.
fn unmatched_selectors(definition: &Definition<'_>, entries: &[&ResourceEntry]) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for text in definition.options.all_selectors() {
        if text.starts_with(HOOK_SELECTOR_PREFIX) {
            continue;
        }
        if let Some(selector) = ResourceSelector::parse(text)
            && entries.iter().any(|entry| selector.matches(&entry.name))
        {
            continue;
        }
        // A ConfigContext may also serve other environments, which do have the resource.
        let severity = if definition.is_from_config_context() {
            Severity::Warning
        } else {
            Severity::Error
        };
        let message = format!("the selector `{text}` matches no resource");
        let diagnostic = Diagnostic::new(severity, Code::UnknownReference, message)
            .help("write `resource.NAME.VARIABLE`, with `*` for any name");
        diagnostics.push(diagnostic.at(definition.anchor()));
    }
    diagnostics
}

fn is_only_for_hooks(definition: &Definition<'_>) -> bool {
    let selectors = &definition.selectors;
    !selectors.is_empty()
        && selectors
            .iter()
            .all(|selector| selector.starts_with(HOOK_SELECTOR_PREFIX))
}

/// Returns the names of the variables that a template or one of its source folders declares.
fn declared_variable_names(template: &Declared) -> impl Iterator<Item = &str> + Clone {
    let variables = match &template.spec.body {
        Body::ResourceTemplate(body) => body.variables.as_slice(),
        Body::EnvironmentTemplate(body) => body.variables.as_slice(),
        _ => &[],
    };
    let names_in_spec = variables.iter().map(|variable| &variable.name);
    let names_in_sources = template
        .sources
        .values()
        .flat_map(|source| source.declared_variables.keys());
    names_in_spec.chain(names_in_sources).map(String::as_str)
}
