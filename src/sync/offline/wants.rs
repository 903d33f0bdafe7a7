//! Finds the objects that two resources render for the same cluster, without asking any cluster.

use std::collections::BTreeMap;

use super::rendering::RenderedResource;
use crate::base::{Diagnostic, Digest, EnvId, Json, Redactor, UNKNOWN};
use crate::model::resolve::{Blueprint, Generation};
use crate::sync::preview::fleet;

/// The resources that want each object.
#[derive(Default)]
pub struct Wants {
    /// Each resource's environment and name.
    resources: Vec<(EnvId, String)>,
    /// The index of the first resource that wants an object, by a digest of the object's place and id.
    first_claims: BTreeMap<Digest, usize>,
    /// The first object of each pair of resources that want the same ones.
    disputed: BTreeMap<(usize, usize), String>,
}

impl Wants {
    pub fn add(&mut self, blueprint: &Blueprint, resource: &RenderedResource<'_>, redactor: &Redactor) {
        let (Some(inputs), Ok(rendered)) = (&resource.inputs, &resource.rendered) else {
            return;
        };
        if inputs.cluster.is_some() {
            return;
        }
        let own = self.resources.len();
        self.resources.push((blueprint.id.clone(), resource.node.name.clone()));
        // Other projects and stages may be served by other daemons, in which the same connection leads elsewhere.
        let place = (&blueprint.id.project, &blueprint.stage, &inputs.connection);
        for (id, object) in rendered
            .objects()
            .filter(|(id, object)| !id.contains(UNKNOWN) && is_exclusive(object))
        {
            let first = *self.first_claims.entry(Digest::of(&(place, id))).or_insert(own);
            if first != own && object["metadata"]["name"].is_string() {
                self.disputed
                    .entry((first, own))
                    .or_insert_with(|| redactor.redact_value(id));
            }
        }
    }

    pub fn disputes(&self, generation: &Generation) -> Vec<Diagnostic> {
        let resource = |index: usize| (&self.resources[index].0, self.resources[index].1.as_str());
        let pairs = self.disputed.iter();
        pairs
            .map(|((one, other), id)| fleet::dispute(generation, id, resource(*one), resource(*other)))
            .collect()
    }
}

/// Charts may share their CRDs, and an object that Flux's marks exclude is not applied at all.
fn is_exclusive(object: &Json) -> bool {
    let is_excluded = ["annotations", "labels"].into_iter().any(|field| {
        let marks = &object["metadata"][field];
        marks["kustomize.toolkit.fluxcd.io/reconcile"] == "disabled"
            || marks["kustomize.toolkit.fluxcd.io/ssa"] == "Ignore"
    });
    object["kind"] != "CustomResourceDefinition" && !is_excluded
}
