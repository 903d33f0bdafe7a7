//! Tracks a command that waits for some environments to finish their runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::slot::Slot;
use crate::base::EnvId;
use crate::model::resolve::Generation;
use crate::sync::job::Job;

pub struct Waiter {
    /// What the command asked for. A command that only waits has an empty job.
    pub job: Job,
    pub envs: BTreeSet<EnvId>,
    /// The generation that was the newest when the command was given.
    pub generation: Arc<Generation>,
    pub done: oneshot::Sender<()>,
}

impl Waiter {
    /// Returns whether the command's `--yes` approves a run. The flag covers only the commits that the command saw, and
    /// stops counting when the command is interrupted.
    pub fn approves_all(&self, id: &EnvId, generation: &Arc<Generation>) -> bool {
        self.job.approve_all
            && self.envs.contains(id)
            && Arc::ptr_eq(&self.generation, generation)
            && !self.done.is_closed()
    }

    /// Returns whether the command asked for no work, and has gone away.
    pub fn is_abandoned(&self) -> bool {
        self.job.is_empty() && self.done.is_closed()
    }

    /// Returns whether an environment has work, queued or under way, of the kind that the command waits for.
    pub fn waits_for(&self, slot: &Slot) -> bool {
        let running = slot.running.as_ref();
        if self.job.converge {
            slot.has_request() || running.is_some_and(|running| !running.is_background)
        } else if self.job.drift.is_some() {
            slot.has_drift_request()
                || running.is_some_and(|running| !running.is_background && running.job.drift == self.job.drift)
        } else {
            slot.converge || slot.retry || running.is_some_and(|running| running.job.converge)
        }
    }
}
