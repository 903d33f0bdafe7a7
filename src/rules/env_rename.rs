//! Decides whether an environment continues the record that is stored under another id.
//!
//! An environment's id changes when it is renamed, when a rename is reverted, and when it goes from one target to a
//! copy on each of several targets, or back.

/// What is known about a new id and the old id whose record it might continue. The old id has a record.
#[derive(Clone, Copy, Debug)]
pub struct RenameFacts {
    /// Whether both ids belong to the same Environment, so that only the `@target` suffix differs.
    pub is_same_environment: bool,
    pub is_same_stage: bool,
    /// Whether the old id is present or invalid, as opposed to kept or removed.
    pub old_is_declared: bool,
    /// Whether the new id has a record of its own.
    pub new_has_record: bool,
    pub new_is_invalid: bool,
}

/// Why a record cannot move to a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    StillDeclared,
    OtherStage,
}

/// What happens to the two ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The new id continues the old id's record.
    Rename,
    /// The new id is invalid. The old id takes on its errors, so that the record stays until they are corrected.
    Postpone,
    /// Both ids have a record, and records cannot be merged. A removal of the old id waits for approval.
    AlreadyRun,
    /// The rename is an error. The new id becomes invalid, and a removal of the old id waits for approval.
    Refuse(Obstacle),
    /// The two ids are treated as unrelated.
    Ignore,
}

/// Decides whether the new id continues the old id's record.
pub fn decide(facts: RenameFacts) -> Outcome {
    let obstacle = if facts.old_is_declared && !facts.is_same_environment {
        Some(Obstacle::StillDeclared)
    } else if !facts.is_same_stage {
        Some(Obstacle::OtherStage)
    } else {
        None
    };
    match obstacle {
        Some(_) if facts.is_same_environment || facts.new_has_record => Outcome::Ignore,
        Some(obstacle) => Outcome::Refuse(obstacle),
        None if facts.new_has_record => Outcome::AlreadyRun,
        None if facts.new_is_invalid => Outcome::Postpone,
        None => Outcome::Rename,
    }
}

/// What is known when Git declares a former name of an Environment again. "Later" is the name that replaced it.
#[derive(Clone, Copy, Debug)]
pub struct RevertFacts {
    /// Whether the spec deploys what the later Environment deployed, either last or while it had the former name.
    pub has_same_outline: bool,
    pub is_same_stage: bool,
    /// Whether the later name, or any copy of it, is present or invalid.
    pub later_is_declared: bool,
    /// Whether some spec lists the later name in `previousNames`.
    pub later_is_previous_name: bool,
    /// Whether the later name was gone before this intake.
    pub later_was_removed_earlier: bool,
    /// Whether an earlier intake has already treated this as a revert.
    pub has_begun: bool,
}

/// Returns whether the former name reverts a rename. Otherwise an unrelated Environment has taken a free name.
pub fn is_revert(facts: RevertFacts) -> bool {
    let replaces_later = facts.has_begun || !facts.later_was_removed_earlier;
    let later_is_free = !facts.later_is_declared && !facts.later_is_previous_name;
    facts.has_same_outline && facts.is_same_stage && replaces_later && later_is_free
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_moves_only_from_an_undeclared_id_to_a_valid_new_id_in_the_same_stage() {
        for (case, expected) in [
            ("", Outcome::Rename),
            ("same-environment", Outcome::Rename),
            ("same-environment old-declared", Outcome::Rename),
            ("new-invalid", Outcome::Postpone),
            ("new-recorded", Outcome::AlreadyRun),
            ("new-recorded new-invalid", Outcome::AlreadyRun),
            ("old-declared", Outcome::Refuse(Obstacle::StillDeclared)),
            ("old-declared other-stage", Outcome::Refuse(Obstacle::StillDeclared)),
            ("other-stage", Outcome::Refuse(Obstacle::OtherStage)),
            ("other-stage new-invalid", Outcome::Refuse(Obstacle::OtherStage)),
            ("other-stage same-environment", Outcome::Ignore),
            ("old-declared new-recorded", Outcome::Ignore),
        ] {
            let facts = RenameFacts {
                is_same_environment: case.contains("same-environment"),
                is_same_stage: !case.contains("other-stage"),
                old_is_declared: case.contains("old-declared"),
                new_has_record: case.contains("new-recorded"),
                new_is_invalid: case.contains("new-invalid"),
            };
            assert_eq!(decide(facts), expected, "{facts:?}");
        }
    }

    #[test]
    fn a_former_name_is_a_revert_only_if_it_directly_replaces_the_later_name() {
        for (case, expected) in [
            ("", true),
            ("other-outline", false),
            ("other-stage", false),
            ("later-declared", false),
            ("previous-name", false),
            ("removed-earlier", false),
            ("removed-earlier begun", true),
        ] {
            let facts = RevertFacts {
                has_same_outline: !case.contains("other-outline"),
                is_same_stage: !case.contains("other-stage"),
                later_is_declared: case.contains("later-declared"),
                later_is_previous_name: case.contains("previous-name"),
                later_was_removed_earlier: case.contains("removed-earlier"),
                has_begun: case.contains("begun"),
            };
            assert_eq!(is_revert(facts), expected, "{facts:?}");
        }
    }
}
