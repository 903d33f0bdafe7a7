//! Decides whether a resource is deployed in this run, and whether one deployment replaces another.

use crate::model::spec::ProviderId;

/// How a resource's inputs compare with its last deployment.
#[derive(Clone, Copy, Debug)]
pub struct DeployFacts {
    /// Whether somebody asked for a deploy although nothing has changed.
    pub is_forced: bool,
    /// Whether an apply of exactly these inputs ran to its end.
    pub are_inputs_applied: bool,
    /// Whether exactly these inputs were rolled back because the resource did not become healthy with them.
    pub were_inputs_rolled_back: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeployAction {
    /// The inputs are new, or are to be applied again. Hooks start from the beginning.
    Deploy,
    /// The inputs are applied. The resource is planned only if `can_skip` says that something is unfinished.
    Finish,
    /// The inputs failed before, so they are not tried again. The resource keeps its error.
    Refuse,
}

pub fn decide(facts: &DeployFacts) -> DeployAction {
    if facts.is_forced {
        DeployAction::Deploy
    } else if facts.were_inputs_rolled_back {
        DeployAction::Refuse
    } else if facts.are_inputs_applied {
        DeployAction::Finish
    } else {
        DeployAction::Deploy
    }
}

/// What can be left to do after a resource's inputs have been applied.
#[derive(Clone, Copy, Debug)]
pub struct Unfinished {
    pub awaits_health: bool,
    pub has_hooks_to_run: bool,
    /// Whether the resource owns other items than its inputs ask for, so there is something to prune or to take back.
    pub has_other_items: bool,
}

/// Returns whether a resource whose inputs are applied can be skipped, without a request to its target.
pub fn can_skip(unfinished: &Unfinished) -> bool {
    !unfinished.awaits_health && !unfinished.has_hooks_to_run && !unfinished.has_other_items
}

/// The provider and the connection through which a deployment is made.
#[derive(Clone, Copy, Debug)]
pub struct Placement<'a> {
    pub provider: ProviderId,
    pub connection: &'a str,
}

/// Returns whether one of two deployments of the same resource replaces the other. A replacement waits for approval.
///
/// A stateless resource can move to another connection freely, since it has no data to leave behind.
pub fn is_replacement(first: Placement<'_>, second: Placement<'_>, is_stateful: bool) -> bool {
    first.provider != second.provider || (is_stateful && first.connection != second.connection)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inputs_are_deployed_once_unless_somebody_asks_again() {
        for (is_forced, are_inputs_applied, were_inputs_rolled_back, expected) in [
            (false, false, false, DeployAction::Deploy),
            (false, true, false, DeployAction::Finish),
            (false, false, true, DeployAction::Refuse),
            (true, true, false, DeployAction::Deploy),
            (true, false, true, DeployAction::Deploy),
        ] {
            let facts = DeployFacts {
                is_forced,
                are_inputs_applied,
                were_inputs_rolled_back,
            };
            assert_eq!(decide(&facts), expected, "{facts:?}");
        }
    }

    #[test]
    fn a_resource_is_skipped_only_when_nothing_is_unfinished() {
        for (awaits_health, has_hooks_to_run, has_other_items, expected) in [
            (false, false, false, true),
            (true, false, false, false),
            (false, true, false, false),
            (false, false, true, false),
        ] {
            let unfinished = Unfinished {
                awaits_health,
                has_hooks_to_run,
                has_other_items,
            };
            assert_eq!(can_skip(&unfinished), expected, "{unfinished:?}");
        }
    }

    #[test]
    fn a_new_provider_replaces_and_a_new_connection_only_if_stateful() {
        let old = Placement {
            provider: ProviderId::Heat,
            connection: "east",
        };
        for (provider, connection, is_stateful, expected) in [
            (ProviderId::Heat, "east", true, false),
            (ProviderId::Heat, "west", true, true),
            (ProviderId::Heat, "west", false, false),
            (ProviderId::Files, "east", false, true),
        ] {
            let new = Placement { provider, connection };
            assert_eq!(
                is_replacement(old, new, is_stateful),
                expected,
                "{new:?}, stateful: {is_stateful}"
            );
        }
    }
}
