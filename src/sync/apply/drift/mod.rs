//! Checks an environment for drift, and repairs it.
//!
//! A target is compared with what was last applied. It is never compared with Git, whose change may be waiting at a gate.

mod check;
mod findings;

use std::collections::BTreeSet;

use tracing::Instrument;

use super::writer::Writer;
use crate::base::Result;
use crate::model::record::{Approval, Deployment, DeploymentId, DriftRecord, EnvRecord, State};
use crate::provider;
use crate::rules::drift::{self, DriftAction, DriftFacts, DriftJob};
use crate::sync::graph_order::in_graph_order;
use crate::sync::job::TouchedItems;

/// The drift check of one deployment.
struct Check<'r> {
    id: &'r DeploymentId,
    deployment: &'r Deployment,
    job: DriftJob,
    repairs: bool,
    /// The keys of the only items to compare, or `None` for all.
    only: Option<BTreeSet<String>>,
    /// The resources that are checked before this one.
    needs: BTreeSet<String>,
}

/// Checks an environment's deployments for drift. Returns whether the environment now needs to converge.
pub async fn check_environment(writer: &Writer<'_>, job: DriftJob, touched: &TouchedItems) -> Result<bool> {
    let run = writer.run;
    let record = run.record().clone();
    let checks = choose_checks(writer, &record, job, touched)?;
    in_graph_order(
        &checks,
        |check| (&check.deployment.name, &check.needs),
        |check| check_and_record(writer, check),
    )
    .await;

    let has_seen_all = job != DriftJob::Watch && !writer.is_cancelled();
    writer.update(|record| {
        let has_drift = record.resources.iter().any(|row| has_drifted(&row.drift));
        let matches_git = record.state == State::Success && record.attempted == run.want.wanted.fingerprint();
        if has_seen_all && matches_git && !has_drift {
            record.is_restored = false;
        }
    })?;
    Ok(std::mem::take(&mut run.summary().needs_converge))
}

/// Checks one deployment and records the result. Always returns `true`, so that a failed check does not stop the checks
/// of later resources.
async fn check_and_record(writer: &Writer<'_>, check: &Check<'_>) -> bool {
    let work = async {
        let mut found = findings::start(writer, check);
        let result = check::compare_and_repair(writer, check, &mut found).await;
        findings::record(writer, check, found, result);
    };
    work.instrument(tracing::error_span!("resource", resource = check.deployment.name))
        .await;
    true
}

fn has_drifted(drift: &DriftRecord) -> bool {
    !drift.changes.is_empty() || drift.error.is_some()
}

fn choose_checks<'r>(
    writer: &Writer<'_>,
    record: &'r EnvRecord,
    job: DriftJob,
    touched: &TouchedItems,
) -> Result<Vec<Check<'r>>> {
    let run = writer.run;
    let approvals: Vec<Approval> = writer.store.approvals(run.id)?;
    let is_approved = |plan| writer.approve_all || approvals.iter().any(|approval| approval.plan == plan);
    let is_suspended = writer.store.controls().suspension(run.id, run.want).is_some();

    let mut checks = Vec::new();
    for (id, deployment) in record.deployments.iter().filter(|(_, deployment)| deployment.complete) {
        let row = record.resources.iter().find(|row| row.name == deployment.name);
        let last = row.map(|row| &row.drift);
        let was_just_applied = run.summary().compared.contains(id) && row.is_none_or(|row| row.plans.is_empty());
        let changed_keys = if job == DriftJob::Watch {
            Some(writer.store.changed_keys(id, touched))
        } else {
            None
        };
        let is_untouched = changed_keys.as_ref().is_some_and(BTreeSet::is_empty);
        let is_pause_over = last
            .and_then(|last| last.paused_until)
            .is_some_and(|time| time <= writer.store.now());
        let facts = DriftFacts {
            job,
            mode: record
                .drift
                .mode
                .unwrap_or(provider::capabilities(deployment.inputs.provider).default_drift_mode),
            is_known_current: was_just_applied || (is_untouched && !is_pause_over),
            had_drifted: last.is_some_and(has_drifted),
            is_repair_approved: last.and_then(|last| last.plan).is_some_and(is_approved),
            is_suspended,
        };
        let action = drift::decide(&facts);
        if action != DriftAction::Skip {
            checks.push(Check {
                id,
                deployment,
                job,
                repairs: action == DriftAction::Repair,
                only: if facts.had_drifted { None } else { changed_keys },
                needs: BTreeSet::new(),
            });
        }
    }

    let checked: BTreeSet<String> = checks.iter().map(|check| check.deployment.name.clone()).collect();
    for check in &mut checks {
        check.needs = &check.deployment.needs & &checked;
    }
    Ok(checks)
}
