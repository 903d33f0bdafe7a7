//! Decides whether a drift check looks at a resource, and whether it repairs what it finds.

use crate::model::spec::DriftMode;

/// Why a drift check runs. When several reasons are queued, the last one in this list goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DriftJob {
    /// The environment's schedule is due. Each resource is treated as its drift mode says.
    Scheduled,
    /// A watch saw items change. Only those items, and any that had drifted before, are compared.
    Watch,
    /// The check is part of a sync. It repairs what may be repaired, and looks again at what had drifted.
    Sync,
    /// Somebody ran `trueup drift`. Nothing is repaired.
    Report,
    /// Somebody ran `trueup drift --repair`. Everything is repaired, whatever its drift mode.
    Repair,
}

impl DriftJob {
    /// Whether the daemon started the check by itself, so that nobody is waiting for it.
    pub fn is_background(self) -> bool {
        matches!(self, Self::Scheduled | Self::Watch)
    }
}

/// What is known about one deployment when a drift check begins.
#[derive(Clone, Copy, Debug)]
pub struct DriftFacts {
    pub job: DriftJob,
    pub mode: DriftMode,
    /// Whether this run has just planned and applied the deployment, or a watch saw none of its items change.
    pub is_known_current: bool,
    /// Whether the last check found drift, or failed.
    pub had_drifted: bool,
    /// Whether a repair that was waiting for approval has been approved.
    pub is_repair_approved: bool,
    pub is_suspended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriftAction {
    Skip,
    Report,
    Repair,
}

pub fn decide(facts: &DriftFacts) -> DriftAction {
    let action = match facts.job {
        DriftJob::Report => DriftAction::Report,
        DriftJob::Repair => DriftAction::Repair,
        DriftJob::Scheduled | DriftJob::Watch | DriftJob::Sync => decide_by_mode(facts),
    };
    // A suspended environment is still checked, but nothing in it is changed.
    if action == DriftAction::Repair && facts.is_suspended {
        return DriftAction::Report;
    }
    action
}

fn decide_by_mode(facts: &DriftFacts) -> DriftAction {
    if facts.is_known_current {
        return DriftAction::Skip;
    }
    if facts.is_repair_approved || facts.mode == DriftMode::Repair {
        return DriftAction::Repair;
    }
    let should_report = if facts.job.is_background() {
        facts.mode == DriftMode::Report
    } else {
        // A sync looks again, so that it does not go on showing drift that has gone.
        facts.had_drifted
    };
    if should_report {
        DriftAction::Report
    } else {
        DriftAction::Skip
    }
}

/// Returns whether a deploy must leave the differences that it finds on the target. The deploy's inputs are applied
/// already, so those differences are drift.
///
/// `mode` is `None` if the environment sets none. A repair is paused while another controller keeps undoing it.
pub fn is_left_alone(mode: Option<DriftMode>, is_repair_paused: bool) -> bool {
    is_repair_paused || mode.is_some_and(|mode| mode != DriftMode::Repair)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_follows_the_request_and_then_the_mode() {
        use DriftAction::{Repair, Report, Skip};
        type Edit = fn(&mut DriftFacts);
        let plain: Edit = |_| {};
        let cases: [(DriftJob, DriftMode, Edit, DriftAction); 14] = [
            (DriftJob::Scheduled, DriftMode::Repair, plain, Repair),
            (DriftJob::Scheduled, DriftMode::Report, plain, Report),
            (DriftJob::Scheduled, DriftMode::Off, plain, Skip),
            (
                DriftJob::Scheduled,
                DriftMode::Off,
                |facts| facts.had_drifted = true,
                Skip,
            ),
            (
                DriftJob::Scheduled,
                DriftMode::Repair,
                |facts| facts.is_suspended = true,
                Report,
            ),
            (
                DriftJob::Watch,
                DriftMode::Repair,
                |facts| facts.is_known_current = true,
                Skip,
            ),
            (DriftJob::Watch, DriftMode::Report, plain, Report),
            (DriftJob::Sync, DriftMode::Repair, plain, Repair),
            (DriftJob::Sync, DriftMode::Report, plain, Skip),
            (DriftJob::Sync, DriftMode::Off, |facts| facts.had_drifted = true, Report),
            (
                DriftJob::Sync,
                DriftMode::Report,
                |facts| facts.is_repair_approved = true,
                Repair,
            ),
            (
                DriftJob::Report,
                DriftMode::Repair,
                |facts| facts.is_known_current = true,
                Report,
            ),
            (DriftJob::Repair, DriftMode::Off, plain, Repair),
            (
                DriftJob::Repair,
                DriftMode::Off,
                |facts| facts.is_suspended = true,
                Report,
            ),
        ];
        for (job, mode, edit, expected) in cases {
            let mut facts = DriftFacts {
                job,
                mode,
                is_known_current: false,
                had_drifted: false,
                is_repair_approved: false,
                is_suspended: false,
            };
            edit(&mut facts);
            assert_eq!(decide(&facts), expected, "{facts:?}");
        }
    }

    #[test]
    fn a_deploy_repairs_only_where_a_drift_check_would() {
        assert!(!is_left_alone(None, false));
        assert!(!is_left_alone(Some(DriftMode::Repair), false));
        assert!(is_left_alone(Some(DriftMode::Repair), true));
        assert!(is_left_alone(Some(DriftMode::Report), false));
        assert!(is_left_alone(Some(DriftMode::Off), false));
    }
}
