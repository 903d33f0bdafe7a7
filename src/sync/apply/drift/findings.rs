//! Puts the result of a drift check into the resource's row, and logs it if it is new.

use super::Check;
use crate::base::text::list;
use crate::base::{Code, Diagnostic};
use crate::model::plan::{Change, Stop};
use crate::model::record::DriftRecord;
use crate::rules::repair_loop;
use crate::sync::apply::writer::Writer;
use crate::sync::plan::replan;
use crate::sync::progress::{Halt, row};

/// Returns an empty result that carries over the counts of recent repairs.
pub fn start(writer: &Writer<'_>, check: &Check<'_>) -> DriftRecord {
    let mut repair_loops = row(&mut writer.run.record(), &check.deployment.name)
        .drift
        .repair_loops
        .clone();
    repair_loops.retain(|_, repairs| !repair_loop::has_ended(*repairs, writer.store.now()));
    DriftRecord {
        repair_loops,
        ..DriftRecord::default()
    }
}

/// Records what a check has found. `result` says whether the environment needs to converge, or why the check stopped.
pub fn record(writer: &Writer<'_>, check: &Check<'_>, mut found: DriftRecord, result: Result<bool, Halt>) {
    let run = writer.run;
    let name = &check.deployment.name;
    match result.map_err(|halt| halt.stop) {
        Ok(needs_converge) => run.summary().needs_converge |= needs_converge,
        Err(Stop::Approval { digest, .. } | Stop::ExplicitApproval { digest, .. }) => found.plan = Some(digest),
        Err(Stop::Fail(error) | Stop::Retry(error)) => found.error = Some(error.redacted(&run.redactor)),
        Err(Stop::Wait { why, .. }) => {
            found.error =
                Some(Diagnostic::error(Code::Waiting, format!("its repair waits: {why}")).redacted(&run.redactor));
        }
        Err(Stop::UnknownOutput | Stop::Superseded) => return,
    }
    found.changes = run.mask(found.changes);
    let repaired = run.summary().applied.get(name).cloned().unwrap_or_default();
    let is_unrepaired = |change: &Change| repaired.iter().all(|repair| repair.id != change.id);
    if found.error.is_some() {
        found.changes.retain(is_unrepaired);
    }
    if !found.changes.is_empty() {
        found.dependencies = replan::settled_dependencies(run);
    }

    let mut record = run.record();
    let last = &mut row(&mut record, name).drift;
    if found.error.is_some() && found.changes.is_empty() {
        // A check that failed does not show that the earlier drift has gone.
        found.changes = last.changes.clone();
        found.changes.retain(is_unrepaired);
    }
    if is_same_drift(&found, last) {
        found.dependencies = last.dependencies;
        if !check.repairs {
            // A check that only reports leaves a repair that waits, or is paused, as it is.
            found.plan = last.plan;
            found.paused_until = if found.changes.is_empty() {
                None
            } else {
                last.paused_until
            };
        }
    }
    log_news(&found, last);
    *last = found;
}

/// Returns whether two checks found the same drift. Compares only the parts of the changes that the record stores.
fn is_same_drift(found: &DriftRecord, last: &DriftRecord) -> bool {
    let is_same = |(new, old): (&Change, &Change)| new.id == old.id && new.diff == old.diff;
    found.changes.len() == last.changes.len() && found.changes.iter().zip(&last.changes).all(is_same)
}

fn log_news(found: &DriftRecord, last: &DriftRecord) {
    let changes = list(found.changes.iter().map(Change::summary), 3);
    if let Some(error) = &found.error
        && found.error != last.error
    {
        tracing::error!("the drift check failed: {error}");
    } else if found.paused_until.is_some() {
        if found.paused_until != last.paused_until {
            tracing::warn!("backing off from a fight with another controller: {changes}");
        }
    } else if !found.changes.is_empty() && !is_same_drift(found, last) {
        tracing::warn!("drifted: {changes}");
    }
}
