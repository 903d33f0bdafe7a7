//! Keeps the history of the releases that an environment has run, by which promotions are decided.

use super::writer::Writer;
use crate::base::{Digest, Result};
use crate::model::record::{EnvRecord, State};
use crate::model::resolve::Blueprint;
use crate::rules::health::{SoakEffect, soak_effect};
use crate::rules::promotion;
use crate::sync::plan::promotion::takes_part_in_promotion;

/// How many releases an environment that takes part in a promotion remembers. Any other environment needs only its last
/// release.
const RELEASES_KEPT: usize = 200;

/// Adds the blueprint's release to the history, if the environment has reached it or has failed on it.
pub fn record_release(writer: &Writer<'_>, blueprint: &Blueprint) -> Result<()> {
    let run = writer.run;
    let has_failed = run.record().state == State::Failed;
    if !has_failed && (!run.record().has_reached(blueprint) || has_unapproved_delete(writer)?) {
        return Ok(());
    }
    let mut release = promotion::release_of(blueprint, writer.store.now());
    release.revisions = module_revisions(&run.record());
    release.module_digests = run
        .generation
        .watched_modules(blueprint)
        .into_iter()
        .map(|(_, digest)| digest)
        .collect();

    writer.store.update_releases(run.id, |history| {
        let before = history.clone();
        promotion::record_result(history, release, !has_failed, RELEASES_KEPT);
        // A resource that this run has left alone may be down.
        let health = writer.store.health(run.id);
        if health.is_some_and(|health| soak_effect(&health) == Some(SoakEffect::Interrupt)) {
            promotion::record_health(history, SoakEffect::Interrupt, writer.store.now());
        }
        if *history != before && !takes_part_in_promotion(run, blueprint) {
            history.drain(..history.len().saturating_sub(1));
        }
    })
}

/// Returns whether one of the release's deletes still needs a person. Until it is made, nobody knows whether the release
/// works without what it deletes.
///
/// A delete that waits for anything else does not count, since it may be waiting for the next environment to catch up.
fn has_unapproved_delete(writer: &Writer<'_>) -> Result<bool> {
    let approvals = writer.store.approvals(writer.run.id)?;
    let record = writer.run.record();
    let mut plans = record.resources.iter().flat_map(|row| &row.plans);
    Ok(plans.any(|plan| approvals.iter().all(|approval| approval.plan != *plan)))
}

/// Returns a digest of the modules' revisions. A revision that failed to apply counts too, so that its failure is not
/// blamed on the release before it.
fn module_revisions(record: &EnvRecord) -> Option<Digest> {
    let mut revisions = Vec::new();
    for deployment in record.deployments.values() {
        let pending = deployment.module_change.map(|difference| difference.revision);
        revisions.extend(pending.or(deployment.inputs.revision));
    }
    if revisions.is_empty() {
        None
    } else {
        Some(Digest::of(&revisions))
    }
}

/// Stops the clock on a release's healthy time. An environment that has been destroyed proves nothing about the
/// release.
pub fn end_soak(writer: &Writer<'_>) -> Result<()> {
    writer.store.update_releases(writer.run.id, |history| {
        for release in history {
            release.healthy_until.get_or_insert(writer.store.now());
        }
    })
}
