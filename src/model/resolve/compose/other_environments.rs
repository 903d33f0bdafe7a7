//! Resolves the other environments that an Environment names in `dependsOn`, in `promotion.after` and as resources.

use std::slice;

use super::Composer;
use crate::base::text::suggest;
use crate::base::{Anchor, Code, Diagnostic, EnvId};
use crate::model::spec::{Environment, Kind, Spec};

/// Which copies are meant when a name without `@TARGET` refers to an Environment that has several.
#[derive(Clone, Copy)]
enum CopySelection {
    All,
    /// The name means the copy on this environment's own target. If there is no such copy, it means all copies.
    PreferSameTarget,
}

impl Composer<'_, '_> {
    /// Records the environments in `dependsOn` as dependencies.
    pub(super) fn resolve_depends_on(&mut self, spec: &Spec, environment: &Environment) {
        for (index, dependency) in environment.depends_on.iter().enumerate() {
            let anchor = spec.origin.at(format!("/spec/dependsOn/{index}"));
            if let Some(copies) = self.find_copies(&dependency.name, CopySelection::PreferSameTarget, &anchor) {
                self.depends_on.extend(copies);
            }
        }
    }

    /// Returns every copy of the environments in `promotion.after`.
    pub(super) fn resolve_promoted_after(&mut self, spec: &Spec, environment: &Environment) -> Vec<EnvId> {
        let Some(promotion) = &environment.promotion else {
            return Vec::new();
        };
        let mut promoted_after = Vec::new();
        for (index, earlier) in promotion.after.iter().enumerate() {
            let anchor = spec.origin.at(format!("/spec/promotion/after/{index}"));
            if let Some(copies) = self.find_copies(&earlier.name, CopySelection::All, &anchor) {
                promoted_after.extend(copies);
            }
        }
        promoted_after
    }

    /// Resolves the environment whose outputs a resource of `kind: environment` reads, and records it as a dependency.
    pub(super) fn resolve_environment_resource(&mut self, name: &str, anchor: &Anchor) -> Option<EnvId> {
        if self.environment.is_none() {
            // A template alone cannot be checked, since which environments exist depends on the project that uses it.
            return Some(EnvId::parse(name, self.project));
        }
        let copies = self.find_copies(name, CopySelection::PreferSameTarget, anchor)?;
        let id = copies.first()?;
        if copies.len() > 1 {
            let message = format!("`{name}` has a copy on each of several targets, and none on this one");
            let error =
                Diagnostic::error(Code::AmbiguousName, message).help(format!("name one in `template`, as in `{id}`"));
            self.report(error.at(anchor.clone()));
            return None;
        }

        let project = self.project;
        let declared = self.resolver.environments.get(&id.declared())?.as_ref();
        let may_read = id.project == project || declared.is_some_and(|declared| declared.spec.is_shared_with(project));
        if !may_read {
            let message = format!("Environment `{id}` is not shared with the project `{project}`, or has errors");
            let error = Diagnostic::error(Code::NotShared, message).help("add the project to its `spec.sharing`");
            self.report(error.at(anchor.clone()));
            return None;
        }
        self.depends_on.insert(id.clone());
        Some(id.clone())
    }

    /// Returns the copies that `name` refers to. An Environment with a single target counts as its own only copy.
    fn find_copies(&mut self, name: &str, selection: CopySelection, anchor: &Anchor) -> Option<Vec<EnvId>> {
        let resolver = self.resolver;
        let id = EnvId::parse(name, self.project);
        let declared_id = id.declared();
        if !resolver.environments.contains_key(&declared_id) {
            let errors = resolver
                .catalog
                .unknown_reference(Kind::Environment, &declared_id.name, &id.project, anchor);
            self.diagnostics.extend(errors);
            return None;
        }
        let copies: &[EnvId] = match resolver.copies.get(&declared_id) {
            Some(copies) => copies,
            None => slice::from_ref(&declared_id),
        };

        let preferred_target = match selection {
            CopySelection::PreferSameTarget => self.roots.get("target").and_then(|target| target["name"].as_str()),
            CopySelection::All => None,
        };
        if let Some(target) = id.target().or(preferred_target) {
            let copy = declared_id.on(target);
            if copies.contains(&copy) {
                return Some(vec![copy]);
            }
        }
        if id.target().is_none() {
            return Some(copies.to_vec());
        }

        let help = suggest(
            &id.name,
            copies.iter().map(|copy| copy.name.as_str()),
            "correct the target",
        );
        let error = Diagnostic::error(Code::UnknownReference, format!("there is no copy `{id}`")).help(help);
        self.report(error.at(anchor.clone()));
        None
    }
}
