//! Records which commit brought the inputs that an environment is working on.

use super::writer::Writer;
use crate::base::CommitId;
use crate::infra::blocking::without_stalling_others;
use crate::model::record::{Cause, EnvRecord};
use crate::model::resolve::Blueprint;
use crate::repo::Causes;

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
    let last = record.cause.as_ref();
    let blueprint = writer.run.declared();
    let mut cause = Cause {
        fingerprint,
        commit: None,
        is_external: false,
        is_guess: false,
        spec_files: blueprint.map(Causes::spec_files).unwrap_or_default(),
    };
    if last.is_some_and(|last| last.fingerprint == fingerprint) {
        // A module can be changed by a file that is no part of the blueprint.
        cause.commit = Some(head.clone());
        cause.is_guess = true;
        return record.has_module_changes().then_some(cause);
    }
    let causes = writer.services.causes.as_ref()?;
    cause.commit = blueprint.and_then(|blueprint| without_stalling_others(|| causes.newest_change_to(blueprint, head)));
    let Some(last) = last.filter(|last| last.is_external || last.commit == cause.commit || blueprint.is_none()) else {
        return Some(cause);
    };

    // Nothing that the blueprint is made from has changed in this repository.
    if let Some(external) = blueprint.and_then(|blueprint| new_external_commit(record, blueprint)) {
        cause.commit = Some(external);
        cause.is_external = true;
    } else {
        let dropped = Vec::from_iter(last.spec_files.difference(&cause.spec_files));
        let files = if dropped.is_empty() {
            Vec::from_iter(&last.spec_files)
        } else {
            dropped
        };
        cause.commit = without_stalling_others(|| causes.newest_change_among(&files, head)).or(cause.commit);
    }
    Some(cause)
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
