//! Follows the health of what is running, between runs.
//!
//! Watches and looks put what they see of each item into `sightings`. `refresh` turns an environment's sightings into
//! its health, which the store keeps. In a daemon, `follow` calls both whenever they are due.

mod follow;
mod look;
mod refresh;
mod sightings;

pub use follow::follow;
pub use look::{MAX_EXPLAINED, catch_up, explain, look_at};
pub use refresh::refresh;
pub use sightings::{Sighting, Sightings, Source};

use super::services::Services;
use crate::model::plan::Item;
use crate::model::record::{Deployment, EnvRecord};
use crate::provider::{WatchDepth, WatchSelector};

/// Makes the selectors that cover one deployment's items.
pub struct Selectors<'s> {
    services: &'s Services,
    deployment: &'s Deployment,
    connection: String,
    project: &'s str,
}

impl<'s> Selectors<'s> {
    /// Returns `None` if the deployment's target is not known yet.
    pub fn of(services: &'s Services, record: &'s EnvRecord, deployment: &'s Deployment) -> Option<Self> {
        let tools = &services.tools;
        // Projects share a watch unless the connection has a separate user for each of them.
        let identity = tools.config.identity(&deployment.inputs.connection, &record.id.project);
        Some(Self {
            services,
            deployment,
            connection: tools.cluster_connection(&deployment.inputs).ok()?,
            project: if matches!(identity, Ok(None)) {
                ""
            } else {
                &record.id.project
            },
        })
    }

    /// Returns the narrowest selector that covers an item, or `None` if the item cannot be watched.
    pub fn covering(&self, item: &Item, depth: WatchDepth) -> Option<WatchSelector> {
        let (class, scope) = self
            .services
            .tools
            .provider(self.deployment.inputs.provider)
            .watch_for(item)?;
        Some(WatchSelector {
            connection: self.connection.clone(),
            project: self.project.to_owned(),
            realm: item.realm.clone(),
            class: class.to_owned(),
            scope: scope.map(str::to_owned),
            depth,
        })
    }
}
