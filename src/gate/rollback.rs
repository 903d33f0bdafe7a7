//! Where a rollback goes, and which resources it takes there.

use std::collections::BTreeSet;

use crate::base::text::{list, suggest};
use crate::base::{Diagnostic, Result};
use crate::record::{Checkpoint, Deployment, EnvRecord, KeptInputs, State};

pub struct Steps {
    /// Under their present names, each needing only others of these.
    pub taken: Vec<KeptInputs>,
    /// The resources that differ from the checkpoint, and stay as they are.
    pub left: BTreeSet<String>,
}

/// The last healthy inputs before the present ones. `history` has the newest first.
pub fn default_target<'c>(history: &'c [Checkpoint], record: &EnvRecord) -> Option<&'c Checkpoint> {
    history.iter().find(|checkpoint| {
        let differs = checkpoint.resources.len() != record.deployments.len()
            || checkpoint.resources.iter().any(|kept| !is_in_place(kept, record));
        !checkpoint.is_abandoned && (differs || failed_after(checkpoint, record))
    })
}

/// A later wish has failed, perhaps before it changed anything.
fn failed_after(checkpoint: &Checkpoint, record: &EnvRecord) -> bool {
    record.state == State::Failed && record.rollback.is_none() && checkpoint.fingerprint != record.attempted
}

fn is_in_place(kept: &KeptInputs, record: &EnvRecord) -> bool {
    present(kept, record).is_some_and(|now| now.inputs.digest() == kept.inputs.digest())
}

/// By its id, which outlasts a rename; or else one that was made again since.
fn present<'r>(kept: &KeptInputs, record: &'r EnvRecord) -> Option<&'r Deployment> {
    record.deployments.get(&kept.deployment).or_else(|| {
        record.deployments.values().find(|now| {
            (&now.name, now.inputs.provider, &now.inputs.connection)
                == (&kept.name, kept.inputs.provider, &kept.inputs.connection)
        })
    })
}

/// A resource that came later is never removed, and one that has changed provider or target is never made twice.
pub fn steps(checkpoint: &Checkpoint, record: &EnvRecord, named: &BTreeSet<String>) -> Steps {
    let name_now = |kept: &KeptInputs| present(kept, record).map_or(kept.name.clone(), |now| now.name.clone());
    let mut left: BTreeSet<String> = record.deployments.values().map(|now| now.name.clone()).collect();
    let mut taken = Vec::new();
    for kept in &checkpoint.resources {
        let name = name_now(kept);
        let has_moved = present(kept, record).is_none() && record.deployments.values().any(|now| now.name == name);
        if !has_moved && (!kept.inputs.provider.is_stateful() || named.contains(&name)) {
            left.remove(&name);
            let needed = checkpoint.resources.iter().filter(|other| kept.needs.contains(&other.name));
            taken.push(KeptInputs { name, needs: needed.map(name_now).collect(), ..kept.clone() });
        } else if is_in_place(kept, record) {
            left.remove(&name);
        } else {
            left.insert(name);
        }
    }
    Steps { taken, left }
}

/// Refuses one that would report a rollback and change nothing.
pub fn check(checkpoint: &Checkpoint, record: &EnvRecord, named: &BTreeSet<String>) -> Result<()> {
    let Steps { taken, left } = steps(checkpoint, record, named);
    if let Some(name) = named.iter().find(|name| taken.iter().all(|kept| kept.name != **name)) {
        let message = format!("run {} of `{}` has no resource `{name}` to go back to", checkpoint.run, record.id);
        let known = checkpoint.resources.iter().map(|kept| kept.name.as_str()).filter(|known| known != name);
        return Err(Diagnostic::error("unknown-reference", message).help(suggest(name, known, "leave it out")));
    }
    if left.is_empty() || taken.iter().any(|kept| !is_in_place(kept, record)) {
        return Ok(());
    }
    let message = format!("since run {}, `{}` has changed only in {}", checkpoint.run, record.id, list(&left, 5));
    Err(Diagnostic::error("nothing-to-roll-back", message)
        .help("name a stateful resource with `--resource`; for one that is new or has moved, revert the commit"))
}
