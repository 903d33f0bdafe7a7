//! Decides whether an environment may be removed yet, and which kind of removal a delete belongs to.
//!
//! The kind matters to the approval rule, since different settings govern a prune and the removal of an environment.

use super::RemovalCause;
use crate::base::EnvId;
use crate::model::plan::Stop;
use crate::model::resolve::Wanted;

/// An environment whose record says that it depends on the one that is to be removed.
pub struct Dependent<'a> {
    pub id: &'a EnvId,
    /// Whether Git has stopped declaring the dependent too.
    pub is_removed: bool,
    /// Whether the environment that is to be removed also depends on the dependent.
    pub is_mutual: bool,
}

/// Checks that an environment may be removed. It is removed only after everything that depends on it.
pub fn may_remove(dependents: &[Dependent<'_>]) -> Result<(), Stop> {
    // Two environments that were removed together, and that each need the other, must not wait for ever.
    let blocks = |dependent: &&Dependent<'_>| !(dependent.is_removed && dependent.is_mutual);
    match dependents.iter().find(blocks) {
        Some(dependent) => Err(Stop::wait(format!(
            "it is not removed while `{}` depends on it",
            dependent.id
        ))),
        None => Ok(()),
    }
}

/// What is known about a deployment that has items to delete.
pub struct RemovalFacts<'a> {
    /// What Git says about the deployment's environment.
    pub wanted: &'a Wanted,
    /// Whether an action or a schedule destroys the environment, although Git declares it.
    pub is_destroyed_by_action: bool,
    /// Whether the resource is still declared, and its source renders no item.
    pub renders_nothing: bool,
}

pub fn kind(facts: &RemovalFacts<'_>) -> RemovalCause {
    if let Wanted::Removed(risk) = facts.wanted {
        RemovalCause::Environment(*risk)
    } else if facts.is_destroyed_by_action {
        RemovalCause::DestroyAction
    } else if facts.renders_nothing {
        RemovalCause::EmptyRender
    } else {
        RemovalCause::Pruned
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::resolve::RemovalRisk;

    #[test]
    fn a_removal_waits_for_its_dependents_unless_both_wait_for_each_other() {
        assert!(may_remove(&[]).is_ok());
        let id = &EnvId::new("default", "web");
        for (is_removed, is_mutual, expected) in [
            (false, false, false),
            (true, false, false),
            (false, true, false),
            (true, true, true),
        ] {
            let dependent = Dependent {
                id,
                is_removed,
                is_mutual,
            };
            assert_eq!(
                may_remove(&[dependent]).is_ok(),
                expected,
                "removed: {is_removed}, mutual: {is_mutual}"
            );
        }
    }

    #[test]
    fn the_widest_reason_names_a_removal() {
        let risk = Some(RemovalRisk::ManyRemoved);
        for (wanted, is_destroyed_by_action, renders_nothing, expected) in [
            (Wanted::Removed(risk), true, true, RemovalCause::Environment(risk)),
            (Wanted::Kept, true, true, RemovalCause::DestroyAction),
            (Wanted::Kept, false, true, RemovalCause::EmptyRender),
            (Wanted::Kept, false, false, RemovalCause::Pruned),
        ] {
            assert_eq!(
                kind(&RemovalFacts {
                    wanted: &wanted,
                    is_destroyed_by_action,
                    renders_nothing
                }),
                expected
            );
        }
    }
}
