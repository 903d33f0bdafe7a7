//! Defines the live health of an environment. Only `degraded_since` is stored; the rest is read from the targets.

use super::DeploymentId;
use crate::base::Timestamp;
use crate::model::plan::{Health, Item};

/// What the targets last said about an environment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EnvHealth {
    /// The resources whose providers can tell their health.
    pub resources: Vec<ResourceHealth>,
    /// When the environment became degraded. It stays set while health is unknown, because the outage may go on.
    pub degraded_since: Option<Timestamp>,
    /// Since when the health has been unknown, if it is now.
    pub unknown_since: Option<Timestamp>,
}

/// What a target last said about one resource.
#[derive(Clone, Debug, PartialEq)]
pub struct ResourceHealth {
    pub name: String,
    pub deployment: DeploymentId,
    pub health: Health,
    /// Why the resource is not healthy, with secrets masked.
    pub message: String,
    /// The item that `message` is about.
    pub worst_item: Option<Item>,
    /// Whether the resource's health sets exit codes, alerts and gates. With `wait: false` it is only shown.
    pub counts: bool,
    /// Whether the resource has yet to become healthy with its present inputs. Its run judges that.
    pub is_rolling_out: bool,
    /// Whether something is down, or has lost a ready replica other than by being scaled or restarted.
    pub has_lost_readiness: bool,
}

impl EnvHealth {
    /// Returns the resource in the worst health, among those whose health counts.
    pub fn worst(&self) -> Option<&ResourceHealth> {
        let counted = self.resources.iter().filter(|resource| resource.counts);
        counted.rev().max_by_key(|resource| resource.health)
    }

    pub fn is_degraded(&self) -> bool {
        self.worst().is_some_and(|worst| worst.health == Health::Degraded)
    }
}
