//! Records which commit brought the inputs that an environment is working on.

use super::writer::Writer;
use crate::base::CommitId;
use crate::infra::blocking::without_stalling_others;
use crate::model::record::{Cause, EnvRecord};
use crate::model::resolve::Blueprint;

/// Updates the run's record after an attempt has begun. The record's next save stores that.
pub fn record(writer: &Writer<'_>) {
    let record = writer.run.record().clone();
    if let Some(cause) = find(writer, &record) {
        writer.run.record().cause = Some(cause);
    }
}

/// Returns the new cause, or `None` if the recorded one still holds.
fn find(writer: &Writer<'_>, record: &EnvRecord) -> Option<Cause> {
    let fingerprint = record.attempted?;
    let head = record.attempted_commit.as_ref()?;
    let cause = |commit: Option<CommitId>, is_external: bool| Cause {
        fingerprint,
        commit,
        is_external,
    };
    let last = record.cause.as_ref();
    if last.is_some_and(|last| last.fingerprint == fingerprint) {
        // A module can be changed by a file that is no part of the blueprint.
        return record.has_module_changes().then(|| cause(Some(head.clone()), false));
    }
    let Some(blueprint) = writer.run.declared() else {
        return Some(cause(Some(head.clone()), false));
    };
    let causes = writer.services.causes.as_ref()?;
    let newest_change = without_stalling_others(|| causes.newest_change_to(blueprint, head));

    let is_known_change = last.is_some_and(|last| last.is_external || last.commit == newest_change);
    if is_known_change && let Some(external) = new_external_commit(record, blueprint) {
        return Some(cause(Some(external), true));
    }
    Some(cause(newest_change, false))
}

/// Returns a commit of another repository that the blueprint reads, and that no deployment was made from.
fn new_external_commit(record: &EnvRecord, blueprint: &Blueprint) -> Option<CommitId> {
    let is_deployed = |commit: &CommitId| {
        let mut deployments = record.deployments.values();
        deployments.any(|deployment| deployment.inputs.source.external_commit.as_ref() == Some(commit))
    };
    let mut commits = blueprint
        .managed()
        .filter_map(|(_, managed)| managed.source.external_commit.as_ref());
    commits.find(|commit| !is_deployed(commit)).cloned()
}
