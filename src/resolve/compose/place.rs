//! Where an environment stands: its target, and the other environments that it names.

use serde_json::json;

use super::Composer;
use crate::base::text::suggest;
use crate::base::{Anchor, Diagnostic, EnvId};
use crate::config::DEFAULT_CONNECTION;
use crate::spec::{Body, Environment, Kind, Spec};

impl Composer<'_, '_> {
    /// Returns the target's connection.
    pub(super) fn set_roots(
        &mut self,
        id: &EnvId,
        spec: &Spec,
        environment: &Environment,
        version: Option<&str>,
    ) -> Option<String> {
        let (catalog, at) = (self.resolver.catalog, spec.origin.at("/spec/target"));
        let named = environment.target.as_ref().and_then(|target| target.name.as_deref());
        let name = id.target().or(named).unwrap_or(DEFAULT_CONNECTION);
        let declared = match catalog.identify(Kind::Target, name, self.project, &at) {
            Ok(Some(_)) => Some(self.keep(catalog.find(Kind::Target, name, self.project, &at))?),
            // An unreadable file may hold the Target that maps this name to another connection.
            Ok(None)
                if !catalog.branch.opaque.is_empty() && environment.target.is_some() && !self.is_connection(name) =>
            {
                return self.keep(Err(catalog.branch.opaque.clone()));
            }
            Ok(None) => None,
            Err(errors) => return self.keep(Err(errors)),
        };
        let (mut connection, mut target) = (name, json!({"name": name, "labels": {}, "tags": []}));
        if let Some((Spec { id, metadata, .. }, Body::Target(body))) =
            declared.map(|declared| (&*declared.spec, &declared.spec.body))
        {
            self.relies.insert(id.clone());
            connection = body.connection.as_deref().unwrap_or(&id.name);
            target = json!({"name": id.name, "labels": metadata.labels, "tags": body.tags});
        }
        let (project, metadata) = (self.project, &spec.metadata);
        let about = json!({
            "name": spec.id.name, "id": format!("{project}/{}", id.name), "project": {"name": project, "id": project},
            "stage": self.stage, "version": version, "labels": metadata.labels, "annotations": metadata.annotations,
        });
        // Nothing of the commit is here: it would change every resource's inputs with every commit.
        let trigger =
            json!({"payload": {"action": "deploy", "project": project, "username": "trueup", "is_sso_user": false}});
        self.roots = [("environment", about), ("target", target), ("trigger", trigger)]
            .map(|(root, value)| (root.to_owned(), value))
            .into();
        Some(connection.to_owned())
    }

    fn is_connection(&self, name: &str) -> bool {
        self.resolver.grants.is_none_or(|grants| grants.connections.contains_key(name))
    }

    /// Returns the environments that it is promoted after.
    pub(super) fn link_environments(&mut self, spec: &Spec, environment: &Environment) -> Vec<EnvId> {
        for (index, named) in environment.depends_on.iter().enumerate() {
            let others = self.other_environment(&named.name, true, &spec.origin.at(format!("/spec/dependsOn/{index}")));
            self.depends_on.extend(others.into_iter().flatten());
        }
        let after = environment.promotion.iter().flat_map(|promotion| &promotion.after).enumerate();
        let after = after.filter_map(|(index, named)| {
            self.other_environment(&named.name, false, &spec.origin.at(format!("/spec/promotion/after/{index}")))
        });
        after.flatten().collect()
    }

    /// Every copy that `reference` means. With `beside`, a copy on this environment's own target stands for them all.
    pub(super) fn other_environment(&mut self, reference: &str, beside: bool, at: &Anchor) -> Option<Vec<EnvId>> {
        let (id, resolver) = (EnvId::parse(reference, self.project), self.resolver);
        let declared = id.declared();
        if !resolver.environments.contains_key(&declared) {
            return self.keep(Err(resolver.catalog.unknown(Kind::Environment, &declared.name, &id.project, at)));
        }
        let copies = resolver.copies.get(&declared).map_or(std::slice::from_ref(&declared), |copies| copies);
        let own = self.roots.get("target").and_then(|target| target["name"].as_str()).filter(|_| beside);
        match id.target().or(own).map(|target| declared.on(target)).filter(|copy| copies.contains(copy)) {
            Some(copy) => Some(vec![copy]),
            None if id.target().is_none() => Some(copies.to_vec()),
            None => {
                let help = suggest(&id.name, copies.iter().map(|copy| copy.name.as_str()), "correct the target");
                self.keep(Err(Diagnostic::error("unknown-reference", format!("there is no copy `{id}`"))
                    .help(help)
                    .at(at.clone())
                    .into()))
            }
        }
    }
}
