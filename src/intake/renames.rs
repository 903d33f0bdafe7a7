//! Environments that take over another's record, and the removals that must wait because they may be a slip.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::json::text;
use crate::base::{Diagnostic, EnvId};
use crate::record::IntakeRecord;
use crate::resolve::{Caution, Want, Wanted};
use crate::spec::{Body, Spec};

/// Removing more than this many environments at once always waits.
const MANY: usize = 3;

pub fn previous_ids(spec: &Spec) -> impl Iterator<Item = EnvId> {
    let names = if let Body::Environment(environment) = &spec.body { &environment.previous_names[..] } else { &[] };
    names.iter().map(|name| EnvId::new(&spec.id.project, name))
}

/// Gives each want that has no record the one that it continues: under a previous name, or from before it had copies,
/// or from when it had them. `specs` are by declared id. Returns what is wrong.
pub fn link(
    wants: &mut BTreeMap<EnvId, Want>,
    specs: &BTreeMap<&EnvId, &Spec>,
    record: &mut IntakeRecord,
    existing: &BTreeSet<EnvId>,
) -> Vec<(EnvId, Diagnostic)> {
    let mut found = Vec::new();
    let is_staying = |want: &Want| matches!(want.wanted, Wanted::Present(_) | Wanted::Held(_));
    // Only these can find another record than their own.
    let renamed = specs.iter().filter(|(_, spec)| previous_ids(spec).next().is_some()).map(|(id, _)| (*id).clone());
    let copied = wants.keys().filter(|id| id.target().is_some()).map(EnvId::declared);
    let seekers: BTreeSet<EnvId> = renamed.chain(copied).collect();
    let ids =
        wants.iter().filter(|(id, want)| !seekers.is_empty() && is_staying(want) && seekers.contains(&id.declared()));
    let ids: Vec<EnvId> = ids.map(|(id, _)| id.clone()).collect();
    for id in ids {
        let (Some(spec), Some(want)) = (specs.get(&id.declared()), wants.get(&id).cloned()) else { continue };
        let target = match &want.wanted {
            Wanted::Present(blueprint) => Some(text(&blueprint.roots["target"]["name"])),
            _ => id.target(),
        };
        let had_target = |base: &EnvId| record.envs.get(base).and_then(|memo| memo.target.as_deref()) == target;
        let candidates = [id.declared()].into_iter().chain(previous_ids(spec)).flat_map(|base| {
            [target.map(|target| base.on(target)), (id.target().is_none() || had_target(&base)).then_some(base)]
        });
        let Some(old) =
            candidates.flatten().find(|old| *old != id && existing.contains(old) && wants.contains_key(old))
        else {
            continue;
        };
        let (before, at) = (&wants[&old], spec.origin.at("/spec/previousNames"));
        let refusal = match (is_staying(before) && old.declared() != id.declared(), before.stage == want.stage) {
            (true, _) => Some((format!("`{old}` is still declared"), "remove it from its file")),
            (_, false) => Some((format!("`{old}` is in another stage"), "rename it first, and move it afterwards")),
            _ => None,
        };
        match (existing.contains(&id), refusal, want.wanted) {
            (_, Some(_), _) if old.declared() == id.declared() => {}
            (true, Some(_), _) => {}
            (true, None, _) => {
                let message = format!("`{id}` has already run, so it cannot take over the state of `{old}`");
                let warning = Diagnostic::warning("not-renamed", message)
                    .help(format!("to keep that state, go back to the name `{old}`, sync until `{id}` is gone, and rename again; or approve the removal of `{old}`"));
                found.extend((old.declared() != id.declared()).then(|| (id, warning.at(at))));
                wants.entry(old).and_modify(|want| caution(want, Caution::MaybeRenamed));
            }
            (false, Some((why, help)), _) => {
                let error = Diagnostic::error("not-renamed", format!("`{id}` cannot take over a previous name: {why}"))
                    .help(help)
                    .at(at);
                wants.entry(id.clone()).and_modify(|want| want.wanted = Wanted::Held(error.clone().into()));
                wants.entry(old).and_modify(|want| caution(want, Caution::MaybeRenamed));
                found.push((id, error));
            }
            (false, None, held @ Wanted::Held(_)) => drop(wants.entry(old).and_modify(|want| want.wanted = held)),
            (false, None, _) => {
                wants.remove(&old);
                record.envs.entry(old.declared()).and_modify(|memo| memo.removed |= old.declared() != id.declared());
                wants.entry(id).and_modify(|want| want.previous = Some(old));
            }
        }
    }
    found
}

/// `unread` are Environments that have never run and whose errors hide their `previousNames`.
pub fn caution_removals(wants: &mut BTreeMap<EnvId, Want>, record: &mut IntakeRecord, unread: &[&EnvId]) {
    let mut removed: Vec<_> = wants.iter_mut().filter(|(_, want)| matches!(want.wanted, Wanted::Removed(_))).collect();
    let is_many = removed.len() > MANY;
    for (id, want) in &mut removed {
        if let Some(memo) = record.envs.get_mut(&id.declared()).filter(|_| is_many) {
            caution(want, *memo.leaving.entry((*id).clone()).or_insert(Caution::ManyRemoved));
        }
        if unread.iter().any(|other| other.project == id.project) {
            caution(want, Caution::MaybeRenamed);
        }
    }
}

fn caution(want: &mut Want, why: Caution) {
    if let Wanted::Removed(caution) = &mut want.wanted {
        caution.get_or_insert(why);
    }
}
