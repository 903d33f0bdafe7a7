//! The statuses of a pull request's head.

use std::collections::BTreeMap;

use super::Report;
use super::markdown::{Depth, summary};
use crate::base::text::count;
use crate::base::{Diagnostic, EnvId, Severity, has_errors};
use crate::record::{CommitStatus, State, Verdict};

const VALIDATE: &str = "trueup/validate";
const PLAN: &str = "trueup/plan";
const PROMOTION: &str = "trueup/promotion";

type Statuses = BTreeMap<String, CommitStatus>;

/// `report` has only what was found offline.
pub fn validity(report: &Report) -> CommitStatus {
    let warnings = report.diagnostics.iter().filter(|found| found.severity == Severity::Warning).count();
    match report.diagnostics.iter().find(|found| found.is_error()) {
        Some(error) => CommitStatus::of_error(error),
        None if warnings > 0 => {
            CommitStatus::new(Verdict::Success, &format!("valid, with {}", count(warnings, "warning")))
        }
        None => CommitStatus::new(Verdict::Success, "valid"),
    }
}

/// `gates` has each changed environment with a promotion gate, and why that would stop it.
pub fn statuses(
    validity: CommitStatus,
    report: &Report,
    depth: Depth,
    gates: &[(&EnvId, Result<(), String>)],
) -> Statuses {
    let verdict = match () {
        () if has_errors(&report.diagnostics) || report.environments.iter().any(|env| env.state >= State::Held) => {
            Verdict::Failure
        }
        () if depth == Depth::Unplanned && !report.environments.is_empty() => Verdict::Pending,
        () => Verdict::Success,
    };
    let aside = if verdict == Verdict::Pending { ", since the commit is not trusted; see the comment" } else { "" };
    let plan = CommitStatus::new(verdict, &(summary(report, depth) + aside));
    let promotion = match gates.iter().find_map(|(id, gate)| Some((id, gate.as_ref().err()?))) {
        Some((id, why)) => Some(CommitStatus::new(Verdict::Pending, &format!("{id}: {why}"))),
        None => (!gates.is_empty()).then(|| {
            CommitStatus::new(Verdict::Success, &format!("the release may go to {}", count(gates.len(), "environment")))
        }),
    };
    let all = [(VALIDATE, Some(validity)), (PLAN, Some(plan)), (PROMOTION, promotion)];
    all.into_iter().filter_map(|(context, status)| Some((context.to_owned(), status?))).collect()
}

/// A status cannot be taken off a commit, so a gate that has gone is reported as open.
pub fn after(last: &Statuses, mut now: Statuses) -> Statuses {
    if last.contains_key(PROMOTION) {
        now.entry(PROMOTION.into()).or_insert_with(|| CommitStatus::new(Verdict::Success, "no gate applies"));
    }
    now
}

pub fn planning(last: &Statuses) -> Statuses {
    let mut all = last.clone();
    all.insert(PLAN.into(), CommitStatus::new(Verdict::Pending, "planning"));
    all
}

pub fn unreadable(error: &Diagnostic) -> Statuses {
    [VALIDATE, PLAN].map(|context| (context.to_owned(), CommitStatus::of_error(error))).into()
}
