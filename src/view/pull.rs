//! Works out the statuses of a pull request's head commit.

use std::collections::BTreeMap;

use super::Report;
use super::markdown::{PreviewMode, has_failures, summary};
use crate::base::text::count;
use crate::base::{Diagnostic, EnvId, Severity};
use crate::model::record::{CommitState, CommitStatus};

const VALIDATE_CONTEXT: &str = "trueup/validate";
const PLAN_CONTEXT: &str = "trueup/plan";
const PROMOTION_CONTEXT: &str = "trueup/promotion";

/// The statuses of one commit, by context.
type Statuses = BTreeMap<String, CommitStatus>;

/// Returns the `trueup/validate` status. `report` must contain only the diagnostics that were found offline.
pub fn validation_status(report: &Report) -> CommitStatus {
    if let Some(error) = report.diagnostics.iter().find(|diagnostic| diagnostic.is_error()) {
        return CommitStatus::of_error(error);
    }
    let warnings = report
        .diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.severity == Severity::Warning)
        .count();
    if warnings > 0 {
        CommitStatus::new(
            CommitState::Success,
            &format!("valid, with {}", count(warnings, "warning")),
        )
    } else {
        CommitStatus::new(CommitState::Success, "valid")
    }
}

/// Returns all statuses of a pull request whose preview has finished.
///
/// `gates` has each changed environment that has a promotion gate. An error is the reason that the gate would stop the
/// release.
pub fn statuses(
    validation: CommitStatus,
    report: &Report,
    mode: PreviewMode,
    gates: &[(&EnvId, Result<(), String>)],
) -> Statuses {
    let mut statuses = Statuses::new();
    statuses.insert(VALIDATE_CONTEXT.into(), validation);
    statuses.insert(PLAN_CONTEXT.into(), plan_status(report, mode));
    if !gates.is_empty() {
        statuses.insert(PROMOTION_CONTEXT.into(), promotion_status(gates));
    }
    statuses
}

fn plan_status(report: &Report, mode: PreviewMode) -> CommitStatus {
    let summary = summary(report, mode);
    if has_failures(report) {
        CommitStatus::new(CommitState::Failure, &summary)
    } else if mode == PreviewMode::Unplanned && !report.environments.is_empty() {
        CommitStatus::new(
            CommitState::Pending,
            &format!("{summary}, since the commit is not trusted; see the comment"),
        )
    } else {
        CommitStatus::new(CommitState::Success, &summary)
    }
}

fn promotion_status(gates: &[(&EnvId, Result<(), String>)]) -> CommitStatus {
    for (id, result) in gates {
        if let Err(reason) = result {
            return CommitStatus::new(CommitState::Pending, &format!("{id}: {reason}"));
        }
    }
    let environments = count(gates.len(), "environment");
    CommitStatus::new(CommitState::Success, &format!("the release may go to {environments}"))
}

/// Returns the statuses that replace `previous`. A status cannot be removed from a commit, so a promotion gate that no
/// longer applies is reported as a success.
pub fn replace_statuses(previous: &Statuses, mut new: Statuses) -> Statuses {
    if previous.contains_key(PROMOTION_CONTEXT) {
        new.entry(PROMOTION_CONTEXT.into())
            .or_insert_with(|| CommitStatus::new(CommitState::Success, "no gate applies"));
    }
    new
}

/// Returns the statuses to show while a preview is being made.
pub fn statuses_while_planning(previous: &Statuses) -> Statuses {
    let mut statuses = previous.clone();
    statuses.insert(PLAN_CONTEXT.into(), CommitStatus::new(CommitState::Pending, "planning"));
    statuses
}

/// Returns the statuses for a pull request's commit in a merge queue. That commit has had only the `validation`, so the
/// others are those of the pull request.
pub fn statuses_in_queue(of_pull: &Statuses, validation: Option<CommitStatus>) -> Statuses {
    let mut statuses = of_pull.clone();
    for status in statuses.values_mut() {
        *status = CommitStatus::new(status.state, &format!("as in its pull request: {}", status.description));
    }
    statuses.extend(validation.map(|status| (VALIDATE_CONTEXT.to_owned(), status)));
    statuses
}

/// Returns the statuses of a pull request that could not be read at all.
pub fn statuses_for_error(error: &Diagnostic) -> Statuses {
    [VALIDATE_CONTEXT, PLAN_CONTEXT]
        .map(|context| (context.to_owned(), CommitStatus::of_error(error)))
        .into()
}
