//! Records in the inventory which of a release's hooks have run, so that each runs once for each rendering.

use crate::base::Digest;
use crate::model::plan::{Item, ItemState};
use crate::provider::kubernetes::object::{INTERNAL_GROUP, Key};
use crate::provider::kubernetes::session::ClusterSession;

/// The value of `ItemState::revision` that stands for `ReleaseRecord::has_started`.
const STARTED: &str = "installing";

/// How far the hooks of a release have got. It is stored in the fields of an `ItemState`.
#[derive(Clone, Copy, Default)]
pub struct ReleaseRecord {
    /// The digest of the rendering for which the hooks of `Phase::Before` last ran.
    pub before_ran_for: Option<Digest>,
    /// The digest of the rendering for which the hooks of `Phase::After` last ran.
    pub after_ran_for: Option<Digest>,
    /// trueup has begun to apply the release, so objects that exist may come from an install that was interrupted.
    pub has_started: bool,
    /// The install is complete, so any further change is an upgrade.
    pub is_installed: bool,
}

impl ReleaseRecord {
    pub fn from_state(state: &ItemState) -> Self {
        Self {
            before_ran_for: state.live_digest,
            after_ran_for: state.applied_digest,
            has_started: state.revision.is_some(),
            is_installed: state.finished,
        }
    }

    pub fn to_state(self) -> ItemState {
        ItemState {
            live_digest: self.before_ran_for,
            applied_digest: self.after_ran_for,
            revision: if self.has_started { Some(STARTED.into()) } else { None },
            finished: self.is_installed,
            ..ItemState::default()
        }
    }

    /// Returns the record for when all the hooks of this rendering have run.
    pub fn completed(self) -> Self {
        Self {
            after_ran_for: self.before_ran_for,
            is_installed: true,
            ..self
        }
    }
}

impl ClusterSession {
    /// Returns the inventory item that has the release's record, or `None` if the resource has no hooks.
    pub fn release_item(&self) -> Option<Item> {
        if self.hooks.is_empty() {
            return None;
        }
        let key = Key {
            group: INTERNAL_GROUP.into(),
            kind: "Release".into(),
            namespace: Some(self.namespace.clone()),
            name: self.release_name.clone(),
        };
        Some(self.item(&key))
    }
}
