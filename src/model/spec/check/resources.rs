//! Checks the `resources` list of an Environment or an EnvironmentTemplate.

use super::{Checker, Owner};
use crate::model::spec::{EntryKind, EntryType, ResourceEntry};

impl Checker<'_> {
    pub(super) fn check_resources(&mut self, entries: &[ResourceEntry]) {
        self.check_unique("/spec/resources", "resource", entries.iter().map(|entry| &entry.name));
        let mut names_in_use: Vec<&String> = entries.iter().map(|entry| &entry.name).collect();
        for (index, entry) in entries.iter().enumerate() {
            let at = format!("/spec/resources/{index}");
            self.check_variables(&at, &entry.variables);
            self.check_contexts(&format!("{at}/contexts"), &entry.contexts);
            if let Some(hooks) = &entry.hooks {
                self.check_hooks(&at, hooks, Owner::Resource);
            }
            self.check_previous_names(&at, &entry.previous_names, &names_in_use);
            // Two resources cannot both take over the state of one previous name.
            names_in_use.extend(&entry.previous_names);

            self.check_conflicting_keys(&at, entry);
            if let Some(provider) = entry.provider {
                let options = entry.provider_options.clone().unwrap_or_default();
                let source = entry.repository_options.clone().unwrap_or_default();
                self.check_provider(&at, provider, &options, &source);
            }
        }
    }

    fn check_conflicting_keys(&mut self, at: &str, entry: &ResourceEntry) {
        let is_inline = entry.provider.is_some();
        let is_static = entry.kind() != EntryKind::ResourceTemplate;

        if is_inline && entry.template.is_some() {
            self.report_conflict(at, "template", "with `provider`");
        }
        if (is_inline || is_static) && entry.pinned_version().is_some() {
            self.report_conflict(at, "resourceOptions/version", "without a template");
        }
        if !is_inline && entry.provider_options.is_some() {
            self.report_conflict(at, "providerOptions", "without `provider`");
        }
        if !is_inline && entry.repository_options.is_some() {
            self.report_conflict(at, "repositoryOptions", "without `provider`");
        }
        if is_static {
            let keys_for_managed_resources = [
                ("provider", is_inline),
                ("variables", !entry.variables.is_empty()),
                ("hooks", entry.hooks.is_some()),
                ("cluster", entry.cluster.is_some()),
                ("contexts", !entry.contexts.is_empty()),
                ("resourceOptions/dedicated", entry.resource_options.dedicated),
            ];
            for (key, is_set) in keys_for_managed_resources {
                if is_set {
                    self.report_conflict(at, key, "on a static resource");
                }
            }
        }
        let type_contradicts_kind = match entry.r#type {
            Some(EntryType::Static) => !is_static,
            Some(EntryType::Dynamic) => is_static,
            None => false,
        };
        if type_contradicts_kind {
            self.report_conflict(at, "type", "with this `kind`");
        }
    }

    fn report_conflict(&mut self, at: &str, key: &str, when: &str) {
        let message = format!("`{}` means nothing {when}", key.replace('/', "."));
        self.report_invalid(&format!("{at}/{key}"), &message, "remove one of the two");
    }

    /// Checks the `previousNames` of a resource or an environment.
    pub(super) fn check_previous_names(&mut self, at: &str, names: &[String], names_in_use: &[&String]) {
        for (index, name) in names.iter().enumerate() {
            let at = format!("{at}/previousNames/{index}");
            if names_in_use.contains(&name) {
                self.report_invalid(
                    &at,
                    &format!("the name `{name}` is still in use"),
                    "remove it here, or rename its user",
                );
            } else if name.contains(['/', '@']) {
                self.report_invalid(
                    &at,
                    "a previous name is a plain name",
                    "leave the project and the target out",
                );
            }
        }
    }
}
