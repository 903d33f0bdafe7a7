//! Decides which risk the removal of an environment carries.
//!
//! A risk is a sign that the removal may be a mistake. A removal with a risk waits for approval, whatever the
//! environment's own settings say.

use crate::base::EnvId;
use crate::model::record::EnvIntakeRecord;
use crate::model::resolve::RemovalRisk;
use crate::model::spec::{ApprovalMode, DeletionPolicy};

/// The most environments that can be removed at once without that being a risk.
const MAX_ROUTINE_REMOVALS: usize = 3;

/// What is unusual about the commits that an intake reads.
pub struct CommitFacts {
    /// Whether any stage's branch was force-pushed.
    pub is_history_rewritten: bool,
    /// Whether a file that contained specs still exists on some branch but is left out of the search.
    pub hides_specs: bool,
}

/// Returns the risk of every removal that these commits cause.
pub fn of_commits(facts: &CommitFacts) -> Option<RemovalRisk> {
    if facts.is_history_rewritten {
        Some(RemovalRisk::HistoryRewritten)
    } else if facts.hides_specs {
        Some(RemovalRisk::Hidden)
    } else {
        None
    }
}

/// The state of an Environment's spec on its authoritative branch.
#[derive(Clone, Copy, Debug)]
pub enum SpecState {
    /// The spec takes effect.
    Valid,
    /// The spec is there, but an error stops it from taking effect.
    Invalid {
        /// Whether the spec is known to allow destruction without approval. See [`is_disposable`].
        is_disposable: bool,
    },
    /// The spec is there, but names another stage.
    ForOtherStage,
    Missing,
}

/// The risks that are known before an Environment's own spec is considered.
#[derive(Clone, Copy)]
pub struct KnownRisks {
    /// The result of [`of_commits`] for this intake.
    pub of_commits: Option<RemovalRisk>,
    /// The result of [`of_environment`] at the last intake.
    pub remembered: Option<RemovalRisk>,
}

/// Returns the risk to remember for an Environment, which applies if it is removed by this intake or a later intake.
pub fn of_environment(spec: SpecState, known: KnownRisks) -> Option<RemovalRisk> {
    match spec {
        SpecState::Valid | SpecState::Invalid { is_disposable: true } => None,
        // The spec that never took effect may have asked for stricter settings than those that were last applied.
        SpecState::Invalid { is_disposable: false } => Some(RemovalRisk::LastSpecInvalid),
        SpecState::ForOtherStage => known.remembered,
        SpecState::Missing => known.of_commits.or(known.remembered),
    }
}

/// Returns the risk of removing a copy that its Environment's spec has stopped listing.
pub fn of_unlisted_member(known: KnownRisks) -> Option<RemovalRisk> {
    let was_invalid = known.remembered.filter(|risk| *risk == RemovalRisk::LastSpecInvalid);
    known.of_commits.or(was_invalid)
}

/// Returns the risk that `memo` records for removing one member. A risk of the whole Environment comes first.
pub fn recorded_for(member: &EnvId, memo: &EnvIntakeRecord) -> Option<RemovalRisk> {
    memo.removal_risk.or(memo.member_removal_risks.get(member).copied())
}

/// Returns whether an Environment with these settings asks to be destroyed without approval when it is removed.
pub fn is_disposable(deletion: DeletionPolicy, approval: ApprovalMode) -> bool {
    deletion == DeletionPolicy::Destroy && approval != ApprovalMode::Always
}

/// Returns whether removing this many environments at once carries [`RemovalRisk::ManyRemoved`].
pub fn is_mass_removal(removed_count: usize) -> bool {
    removed_count > MAX_ROUTINE_REMOVALS
}

/// Returns whether a removal carries [`RemovalRisk::MaybeRenamed`] because of `new_invalid`.
///
/// `new_invalid` are the Environments that have never run and whose errors hide their `previousNames`. Any of them in
/// the same project may be the removed environment under a new name.
pub fn may_be_renamed(removed: &EnvId, new_invalid: &[&EnvId]) -> bool {
    new_invalid.iter().any(|new| new.project == removed.project)
}

#[cfg(test)]
mod tests {
    use super::*;

    const REWRITTEN: Option<RemovalRisk> = Some(RemovalRisk::HistoryRewritten);
    const HIDDEN: Option<RemovalRisk> = Some(RemovalRisk::Hidden);
    const LAST_HELD: Option<RemovalRisk> = Some(RemovalRisk::LastSpecInvalid);

    #[test]
    fn a_force_push_outranks_a_hidden_file() {
        for (is_history_rewritten, hides_specs, expected) in [
            (false, false, None),
            (false, true, HIDDEN),
            (true, false, REWRITTEN),
            (true, true, REWRITTEN),
        ] {
            let facts = CommitFacts {
                is_history_rewritten,
                hides_specs,
            };
            assert_eq!(of_commits(&facts), expected);
        }
    }

    #[test]
    fn a_risk_is_remembered_until_the_environment_is_declared_again() {
        for (spec, of_commits, remembered, expected) in [
            (SpecState::Missing, None, None, None),
            (SpecState::Missing, REWRITTEN, LAST_HELD, REWRITTEN),
            (SpecState::Missing, None, HIDDEN, HIDDEN),
            (SpecState::ForOtherStage, REWRITTEN, None, None),
            (SpecState::ForOtherStage, None, LAST_HELD, LAST_HELD),
            (SpecState::Valid, REWRITTEN, HIDDEN, None),
            (SpecState::Invalid { is_disposable: false }, None, None, LAST_HELD),
            (SpecState::Invalid { is_disposable: true }, REWRITTEN, LAST_HELD, None),
        ] {
            let known = KnownRisks { of_commits, remembered };
            assert_eq!(
                of_environment(spec, known),
                expected,
                "{spec:?}, {of_commits:?}, {remembered:?}"
            );
        }
    }

    #[test]
    fn an_unlisted_copy_inherits_only_the_risk_of_an_invalid_spec() {
        for (of_commits, remembered, expected) in [
            (None, None, None),
            (None, HIDDEN, None),
            (None, LAST_HELD, LAST_HELD),
            (REWRITTEN, LAST_HELD, REWRITTEN),
        ] {
            assert_eq!(of_unlisted_member(KnownRisks { of_commits, remembered }), expected);
        }
    }

    #[test]
    fn the_risk_of_the_environment_comes_before_that_of_a_copy() {
        let copy = EnvId::new("shop", "web@east");
        let mut memo = EnvIntakeRecord::default();
        assert_eq!(recorded_for(&copy, &memo), None);
        memo.member_removal_risks.insert(copy.clone(), RemovalRisk::Hidden);
        assert_eq!(recorded_for(&copy, &memo), HIDDEN);
        memo.removal_risk = REWRITTEN;
        assert_eq!(recorded_for(&copy, &memo), REWRITTEN);
    }

    #[test]
    fn only_destroy_without_mandatory_approval_is_disposable() {
        for (deletion, approval, expected) in [
            (DeletionPolicy::Destroy, ApprovalMode::default(), true),
            (DeletionPolicy::Destroy, ApprovalMode::Always, false),
            (DeletionPolicy::default(), ApprovalMode::default(), false),
        ] {
            assert_eq!(
                is_disposable(deletion, approval),
                expected,
                "{deletion:?}, {approval:?}"
            );
        }
    }

    #[test]
    fn four_removals_are_a_mass_removal() {
        assert_eq!([0, 3, 4].map(is_mass_removal), [false, false, true]);
    }

    #[test]
    fn only_an_invalid_environment_in_the_same_project_may_be_a_rename() {
        let removed = EnvId::new("shop", "web");
        assert!(may_be_renamed(&removed, &[&EnvId::new("shop", "site")]));
        assert!(!may_be_renamed(&removed, &[&EnvId::new("blog", "site")]));
    }
}
