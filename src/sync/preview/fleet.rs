//! Relates the previews of several environments: who reads whose outputs, and who wants the same item.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;

use super::{Previewed, preview};
use crate::base::{Code, Diagnostic, EnvId};
use crate::model::plan::Item;
use crate::model::record::State;
use crate::model::resolve::{Generation, NodeBody};
use crate::sync::context::{EnvOutputs, MergeContext};
use crate::sync::services::ReadOnlyServices;

/// Returns the environments whose outputs an environment reads.
pub fn read_by<'g>(generation: &'g Generation, id: &EnvId) -> Vec<&'g EnvId> {
    let nodes = generation
        .blueprint(id)
        .into_iter()
        .flat_map(|blueprint| &blueprint.nodes);
    nodes
        .filter_map(|node| match &node.body {
            NodeBody::Environment(other) => Some(other),
            _ => None,
        })
        .collect()
}

/// Returns `ids` and every environment that reads their outputs, directly or not. Each comes in a later wave than those
/// that it reads.
pub fn waves_with_readers(generation: &Generation, ids: &BTreeSet<EnvId>) -> Vec<Vec<EnvId>> {
    waves_with_dependents(generation, ids, read_by)
}

/// Returns `ids` and every environment that depends on them, directly or not. Each comes in a later wave than those that
/// `dependencies` returns for it.
pub fn waves_with_dependents(
    generation: &Generation,
    ids: &BTreeSet<EnvId>,
    dependencies: for<'g> fn(&'g Generation, &EnvId) -> Vec<&'g EnvId>,
) -> Vec<Vec<EnvId>> {
    let mut remaining = ids.clone();
    loop {
        let is_new_dependent = |id: &&EnvId| {
            !remaining.contains(*id)
                && dependencies(generation, id)
                    .iter()
                    .any(|other| remaining.contains(*other))
        };
        let dependents: Vec<EnvId> = generation.envs.keys().filter(is_new_dependent).cloned().collect();
        if dependents.is_empty() {
            break;
        }
        remaining.extend(dependents);
    }
    let mut waves = Vec::new();
    while !remaining.is_empty() {
        let is_ready = |id: &&EnvId| {
            dependencies(generation, id)
                .iter()
                .all(|other| !remaining.contains(*other))
        };
        let mut wave: Vec<EnvId> = remaining.iter().filter(is_ready).cloned().collect();
        // Intake refuses a cycle, and this makes sure that the loop ends in any case.
        if wave.is_empty() {
            wave = remaining.iter().cloned().collect();
        }
        for id in &wave {
            remaining.remove(id);
        }
        waves.push(wave);
    }
    waves
}

/// Returns whether an environment reads an output that would change.
pub fn reads_new_output(generation: &Generation, id: &EnvId, new_outputs: &EnvOutputs) -> bool {
    read_by(generation, id)
        .iter()
        .any(|other| new_outputs.contains_key(*other))
}

/// Previews `ids`, and the environments that change because they read an output that would change.
pub async fn preview_with_readers(
    services: ReadOnlyServices<'_>,
    generation: &Arc<Generation>,
    ids: &BTreeSet<EnvId>,
) -> Vec<Previewed> {
    let mut new_outputs = EnvOutputs::new();
    let mut previews = Vec::new();
    for mut wave in waves_with_readers(generation, ids) {
        wave.retain(|id| ids.contains(id) || reads_new_output(generation, id, &new_outputs));
        let merge = MergeContext {
            base: None,
            new_outputs: Some(&new_outputs),
        };
        let planning = Vec::from_iter(wave.iter().map(|id| preview(services, generation, id, merge)));
        for previewed in join_all(planning).await.into_iter().flatten() {
            let id = previewed.view.id();
            if ids.contains(&id) || previewed.view.state != State::Success {
                new_outputs.extend(previewed.new_outputs.clone().map(|outputs| (id, outputs)));
                previews.push(previewed);
            }
        }
    }
    previews.sort_by_key(|previewed| previewed.view.id());
    previews
}

/// Returns an error for each pair of resources that would both claim an item. The second one's sync would fail.
pub fn disputes<'p>(generation: &Generation, previews: impl Iterator<Item = &'p Previewed>) -> Vec<Diagnostic> {
    let mut first_claims: BTreeMap<&Item, (EnvId, &String)> = BTreeMap::new();
    let mut errors = BTreeMap::new();
    for previewed in previews {
        for (item, resource) in &previewed.new_items {
            let claim = (previewed.view.id(), resource);
            let first = first_claims.entry(item).or_insert_with(|| claim.clone()).clone();
            if first != claim {
                let error = dispute(generation, &item.key, (&first.0, first.1), (&claim.0, claim.1));
                errors.entry((first, claim)).or_insert(error);
            }
        }
    }
    errors.into_values().collect()
}

/// Returns the error for an item that two resources want. Each is given as its environment and its name.
pub fn dispute(generation: &Generation, item: &str, one: (&EnvId, &str), other: (&EnvId, &str)) -> Diagnostic {
    let [first, second] = if one < other { [one, other] } else { [other, one] };
    let message = format!(
        "{item} is wanted by `{}`, resource `{}`, and by `{}`, resource `{}`",
        first.0, first.1, second.0, second.1
    );
    let mut error = Diagnostic::error(Code::Disputed, message)
        .help("declare it in one place only, or give each its own namespace or target");
    error.file = generation
        .blueprint(second.0)
        .map(|blueprint| blueprint.origin.file.to_string());
    error
}
