//! Where a rollback goes, and which resources it takes there.

use std::collections::BTreeSet;

use crate::base::text::{list, suggest};
use crate::base::{Diagnostic, Result, Value};
use crate::record::{Checkpoint, Deployment, EnvRecord, KeptInputs, State};

pub struct Steps {
    /// Under their present names, each needing only others of these.
    pub taken: Vec<KeptInputs>,
    /// The resources that differ from the checkpoint, and stay as they are.
    pub left: BTreeSet<String>,
    /// A resource that would be given an output which one of those no longer has, and that one.
    outdated: Option<(String, String)>,
}

/// Puts today's secrets into the checkpoints, since a rotated one may be revoked and must not come back. The record gets
/// them too, so that a rotation alone sets no checkpoint apart from it.
pub fn refresh_secrets(history: &mut [Checkpoint], record: &mut EnvRecord, today: &dyn Fn(&str) -> Option<Value>) {
    for checkpoint in history {
        for (name, old) in &checkpoint.secrets {
            let Some((old, new)) = today(name).map(|new| (old.expose_text(), new.expose_text())) else { continue };
            let kept = checkpoint.resources.iter_mut().map(|kept| &mut kept.inputs);
            let all = kept.chain(record.deployments.values_mut().map(|now| &mut now.inputs));
            all.filter(|_| old != new).for_each(|inputs| inputs.replace_secret(&old, &new));
        }
    }
}

/// The last healthy inputs before the present ones. `history` has the newest first.
pub fn default_target<'c>(history: &'c [Checkpoint], record: &EnvRecord) -> Option<&'c Checkpoint> {
    history.iter().find(|checkpoint| {
        let differs = checkpoint.resources.len() != record.deployments.len()
            || checkpoint.resources.iter().any(|kept| !is_in_place(kept, record));
        !checkpoint.is_abandoned && (differs || failed_after(checkpoint, record))
    })
}

/// A later wish has failed or is under way, and may not have changed anything yet.
fn failed_after(checkpoint: &Checkpoint, record: &EnvRecord) -> bool {
    matches!(record.state, State::Failed | State::InProgress)
        && record.rollback.is_none()
        && checkpoint.fingerprint != record.attempted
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
    let mut outdated = None;
    for (kept, now) in checkpoint.resources.iter().filter_map(|kept| Some((kept, present(kept, record)?))) {
        let changed =
            kept.outputs.iter().filter(|(name, old)| left.contains(&now.name) && now.outputs.get(*name) != Some(old));
        for (name, old) in changed {
            let (text, new) = (old.expose_text(), now.outputs.get(name));
            for reader in taken.iter_mut().filter(|reader| reader.needs.contains(&now.name)) {
                new.filter(|_| old.has_secret())
                    .into_iter()
                    .for_each(|new| reader.inputs.replace_secret(&text, &new.expose_text()));
                let is_read =
                    text.len() >= 4 && reader.inputs.values().any(|value| value.expose_text().contains(&text));
                outdated = outdated.or(is_read.then(|| (reader.name.clone(), now.name.clone())));
            }
        }
    }
    Steps { taken, left, outdated }
}

/// Refuses one that would change nothing, or point a resource at what is no longer there.
pub fn check(checkpoint: &Checkpoint, record: &EnvRecord, named: &BTreeSet<String>) -> Result<()> {
    let Steps { taken, left, outdated } = steps(checkpoint, record, named);
    if let Some((reader, giver)) = outdated {
        let message = format!("`{reader}` would go back to an output that `{giver}` no longer has");
        return Err(Diagnostic::error("outdated-output", message)
            .help(format!("take both back with `--resource {giver}`, or revert the commit")));
    }
    if let Some(name) = named.iter().find(|name| taken.iter().all(|kept| kept.name != **name)) {
        let message = format!("run {} of `{}` has no resource `{name}` to go back to", checkpoint.run, record.id);
        let known = checkpoint.resources.iter().map(|kept| kept.name.as_str()).filter(|known| known != name);
        return Err(Diagnostic::error("unknown-reference", message).help(suggest(name, known, "leave it out")));
    }
    let Some(first) = left.first().filter(|_| taken.iter().all(|kept| is_in_place(kept, record))) else {
        return Ok(());
    };
    let message = format!("since run {}, `{}` has changed only in {}", checkpoint.run, record.id, list(&left, 5));
    Err(Diagnostic::error("nothing-to-roll-back", message)
        .help(format!("a stateful resource goes back only by name, as with `--resource {first}`; for one that is new or has moved, revert the commit")))
}
