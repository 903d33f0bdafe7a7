//! Resolves an environment's target, and builds the values that expressions read as `environment`, `target` and
//! `trigger`.

use serde_json::json;

use super::Composer;
use crate::base::{EnvId, Json};
use crate::model::config::DEFAULT_CONNECTION;
use crate::model::spec::{Body, Environment, Kind, Spec};

pub(super) struct ResolvedTarget {
    /// The name of the connection in the config file.
    pub connection: String,
    /// The value that expressions read as `target`.
    pub root_value: Json,
}

impl ResolvedTarget {
    /// Describes a target that has no Target spec, and so is just the name of a connection.
    fn of_connection(name: &str) -> Self {
        Self {
            connection: name.to_owned(),
            root_value: json!({"name": name, "labels": {}, "tags": []}),
        }
    }
}

impl Composer<'_, '_> {
    /// Resolves the target's name to a Target spec or, if there is none, to a connection of that name.
    pub(super) fn resolve_target(
        &mut self,
        id: &EnvId,
        spec: &Spec,
        environment: &Environment,
    ) -> Option<ResolvedTarget> {
        let catalog = self.resolver.catalog;
        let anchor = spec.origin.at("/spec/target");
        let declared_name = environment.target.as_ref().and_then(|target| target.name.as_deref());
        let name = id.target().or(declared_name).unwrap_or(DEFAULT_CONNECTION);

        let target_id = self.ok_or_report(catalog.identify(Kind::Target, name, self.project, &anchor))?;
        if target_id.is_none() {
            // A file that cannot be read may contain the Target that maps this name to another connection.
            let unreadable_files = &catalog.branch.unreadable;
            if !unreadable_files.is_empty() && environment.target.is_some() && !self.may_be_connection(name) {
                self.diagnostics.extend_from_slice(unreadable_files);
                return None;
            }
            return Some(ResolvedTarget::of_connection(name));
        }

        let target_spec = self.find_spec(Kind::Target, name, self.project, &anchor)?;
        let Body::Target(target) = &target_spec.body else {
            return Some(ResolvedTarget::of_connection(name));
        };
        self.used_targets_and_overrides.insert(target_spec.id.clone());
        let name = &target_spec.id.name;
        Some(ResolvedTarget {
            connection: target.connection.as_ref().unwrap_or(name).clone(),
            root_value: json!({"name": name, "labels": target_spec.metadata.labels, "tags": target.tags}),
        })
    }

    /// Returns whether the config file has a connection of this name. Without a config file, any name may be one.
    fn may_be_connection(&self, name: &str) -> bool {
        self.resolver
            .grants
            .is_none_or(|config| config.connections.contains_key(name))
    }

    /// Sets the values that expressions read as `environment`, `target` and `trigger`.
    pub(super) fn set_roots(&mut self, id: &EnvId, spec: &Spec, template_version: Option<&str>, target: Json) {
        let project = self.project;
        let environment = json!({
            "name": spec.id.name,
            "id": format!("{project}/{}", id.name),
            "project": {"name": project, "id": project},
            "stage": self.stage,
            "version": template_version,
            "labels": spec.metadata.labels,
            "annotations": spec.metadata.annotations,
        });
        // The trigger says nothing about the commit, because then every commit would change every resource's inputs.
        let trigger = json!({
            "payload": {"action": "deploy", "project": project, "username": "trueup", "is_sso_user": false},
        });
        self.roots.insert("environment".to_owned(), environment);
        self.roots.insert("target".to_owned(), target);
        self.roots.insert("trigger".to_owned(), trigger);
    }
}
