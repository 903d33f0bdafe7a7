//! Decides whether a module has changed although its inputs have not.
//!
//! A module can read more than its inputs: other files of the repository, Git modules, and the state of an environment
//! that it depends on. When any of those changes, the module is planned again. That plan also contains any drift, and
//! drift alone must not start a deploy.

use crate::base::Digest;
use crate::model::plan::Plan;

/// What has changed outside a module's inputs since the module was last applied, or last found unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExternalChanges {
    /// Whether the repository or a Git module has changed.
    pub files: bool,
    /// Whether the outputs of an environment that the module depends on have changed.
    pub dependencies: bool,
}

impl ExternalChanges {
    pub fn any(self) -> bool {
        self.files || self.dependencies
    }

    /// Returns whether the module must also be planned with its earlier files, to see if the new files caused `outcome`.
    pub fn needs_earlier_plan(self, outcome: PlanOutcome) -> bool {
        self.files && matches!(outcome, PlanOutcome::Changes { .. } | PlanOutcome::Failed)
    }
}

/// The result of planning a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanOutcome {
    /// The plan has no changes.
    Empty,
    Changes {
        digest: Digest,
        /// Whether the changes are the drift that is already recorded, or the target has drifted while no data source
        /// returns anything new.
        looks_like_drift: bool,
    },
    /// The plan sets values that are not known until the apply, so comparing it with another plan proves nothing.
    Incomparable {
        digest: Digest,
    },
    Failed,
}

/// Whether the external changes affect a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModuleStatus {
    Unchanged,
    Changed,
    /// The module cannot be planned, and nothing shows that the external changes are the cause.
    Unknown,
}

/// Returns a digest that is equal for two plans that would do the same.
pub fn digest_of(plan: &Plan) -> Digest {
    let changes: Vec<_> = plan
        .changes
        .iter()
        .map(|change| (&change.id, change.action, change.fingerprint))
        .collect();
    Digest::of(&(changes, &plan.outputs))
}

/// Decides whether the external changes affect a module.
///
/// `current` is the plan with the new files, and `earlier` is the plan with the earlier files, if one was needed.
/// `needs_hooks` says that a deploy runs hooks before its plan. These two plans ran without those hooks, so a failure
/// does not show that a deploy would fail.
pub fn decide(
    external: ExternalChanges,
    current: PlanOutcome,
    earlier: Option<PlanOutcome>,
    needs_hooks: bool,
) -> ModuleStatus {
    match current {
        PlanOutcome::Empty => ModuleStatus::Unchanged,
        PlanOutcome::Incomparable { .. } => ModuleStatus::Changed,
        PlanOutcome::Failed => {
            let earlier_plan_succeeded = earlier.is_some_and(|earlier| earlier != PlanOutcome::Failed);
            if earlier_plan_succeeded || needs_hooks {
                ModuleStatus::Changed
            } else {
                ModuleStatus::Unknown
            }
        }
        PlanOutcome::Changes {
            digest,
            looks_like_drift,
        } => {
            let caused_by_files = match earlier {
                None => false,
                Some(PlanOutcome::Changes {
                    digest: earlier_digest, ..
                }) => earlier_digest != digest,
                Some(PlanOutcome::Empty | PlanOutcome::Incomparable { .. } | PlanOutcome::Failed) => true,
            };
            // A module cannot be planned against a dependency's earlier state, so all but evident drift counts.
            let caused_by_dependencies = external.dependencies && !looks_like_drift;
            if caused_by_files || caused_by_dependencies {
                ModuleStatus::Changed
            } else {
                ModuleStatus::Unchanged
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ModuleStatus::{Changed, Unchanged, Unknown};
    use super::PlanOutcome::{Empty, Failed};
    use super::*;

    #[test]
    fn only_a_difference_that_an_external_change_causes_counts_as_a_change() {
        let changes = |content: &str, looks_like_drift| PlanOutcome::Changes {
            digest: Digest::of(&content),
            looks_like_drift,
        };
        let plan_a = changes("a", false);
        let plan_b = changes("b", false);
        let drift = changes("a", true);
        let incomparable = PlanOutcome::Incomparable {
            digest: Digest::default(),
        };
        let files = ExternalChanges {
            files: true,
            dependencies: false,
        };
        let dependencies = ExternalChanges {
            files: false,
            dependencies: true,
        };
        let both = ExternalChanges {
            files: true,
            dependencies: true,
        };
        let cases = [
            (files, Empty, None, false, Unchanged),
            (files, plan_a, Some(Empty), false, Changed),
            (files, plan_a, Some(plan_a), false, Unchanged),
            (files, plan_a, Some(plan_b), false, Changed),
            (files, drift, Some(plan_b), false, Changed),
            (files, plan_a, Some(Failed), false, Changed),
            (files, incomparable, None, false, Changed),
            (files, Failed, Some(Empty), false, Changed),
            (files, Failed, Some(Failed), false, Unknown),
            (files, Failed, Some(Failed), true, Changed),
            (dependencies, plan_a, None, false, Changed),
            (dependencies, drift, None, false, Unchanged),
            (dependencies, Failed, None, false, Unknown),
            (both, plan_a, Some(plan_a), false, Changed),
            (both, drift, Some(drift), false, Unchanged),
        ];
        for (index, (external, current, earlier, needs_hooks, expected)) in cases.into_iter().enumerate() {
            assert_eq!(earlier.is_some(), external.needs_earlier_plan(current), "case {index}");
            assert_eq!(
                decide(external, current, earlier, needs_hooks),
                expected,
                "case {index}"
            );
        }
    }
}
