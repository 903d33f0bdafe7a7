//! Defines `Slot`, which has one environment's reasons to run. The reasons merge instead of queueing up, so their
//! memory is bounded.
//!
//! A run is in the background if only timers and watches asked for it. Such a run is cancelled in favour of a request.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;

use crate::base::{Digest, Timestamp};
use crate::model::plan::Item;
use crate::rules::drift::DriftJob;
use crate::sync::job::{Job, Outcome, TouchedItems};

#[derive(Default)]
pub struct Slot {
    /// The fingerprint of what the newest generation wants.
    pub fingerprint: Option<Digest>,
    /// The digest of the other files that the environment's modules may read.
    pub surroundings: Option<Digest>,
    /// Whether a commit, a command or another environment asks for a convergence.
    pub converge: bool,
    /// Whether a timer asks for a convergence.
    pub retry: bool,
    drift: BTreeSet<DriftJob>,
    touched: TouchedItems,
    /// Whether the last scheduled check was cancelled. The check is then run again, and no watch interrupts it.
    was_schedule_interrupted: bool,
    pub running: Option<Running>,
    /// How many convergences have failed in a row.
    pub failures: u32,
    pub retry_at: Option<Timestamp>,
    pub drift_at: Option<Timestamp>,
    /// When a paused repair may be made.
    pub recheck_at: Option<Timestamp>,
}

#[derive(Clone)]
pub struct Running {
    pub job: Job,
    pub touched: Arc<TouchedItems>,
    pub is_background: bool,
    pub superseded: CancellationToken,
    /// The coordinator's epoch when the run began.
    pub epoch: u64,
    pub started: Instant,
}

impl Running {
    /// Returns whether the run was cancelled in favour of something more urgent, so that its job is still to be done.
    pub fn was_preempted(&self) -> bool {
        self.is_background && self.superseded.is_cancelled()
    }
}

impl Slot {
    pub fn has_request(&self) -> bool {
        self.converge || self.has_drift_request()
    }

    pub fn has_drift_request(&self) -> bool {
        self.drift.iter().any(|job| !job.is_background())
    }

    pub fn cancel_run_if(&self, condition: impl FnOnce(&Running) -> bool) {
        if let Some(running) = &self.running
            && condition(running)
        {
            running.superseded.cancel();
        }
    }

    pub fn request(&mut self, job: Job) {
        self.converge |= job.converge;
        self.drift.extend(job.drift);
        self.cancel_run_if(|running| running.is_background);
    }

    /// Queues a drift check of an item that a watch saw change.
    pub fn touch(&mut self, item: Item, revision: Option<String>) {
        self.touched.insert(item, revision);
        self.drift.insert(DriftJob::Watch);
        self.cancel_run_if(|running| match running.job.drift {
            None => running.is_background,
            Some(DriftJob::Scheduled) => running.is_background && !self.was_schedule_interrupted,
            Some(_) => false,
        });
    }

    /// Queues whatever was due at `time`.
    pub fn fire_timer(&mut self, time: Timestamp) {
        if self.retry_at.take_if(|due| *due == time).is_some() {
            self.retry = true;
        }
        if self.drift_at.take_if(|due| *due == time).is_some() {
            self.drift.insert(DriftJob::Scheduled);
        }
        if self.recheck_at.take_if(|due| *due == time).is_some() {
            self.drift.insert(DriftJob::Watch);
        }
    }

    /// Takes the most urgent job off the slot, and returns the run that is to do it.
    pub fn take_job(&mut self, epoch: u64, superseded: CancellationToken) -> Option<Running> {
        let is_background = !self.has_request();
        let mut job = Job::default();
        let most_urgent = self.drift.last().copied();
        if most_urgent.is_some_and(|drift| is_background || !drift.is_background()) {
            job.drift = self.drift.pop_last();
        }
        // These checks run alone. A convergence may wait long for health, and would delay a command or a repair.
        if !matches!(job.drift, Some(DriftJob::Report | DriftJob::Repair | DriftJob::Watch)) {
            job.converge = self.converge || self.retry;
            self.converge = false;
            self.retry = false;
        }
        if job.is_empty() {
            return None;
        }
        let touched = if job.drift == Some(DriftJob::Watch) {
            std::mem::take(&mut self.touched)
        } else {
            TouchedItems::new()
        };
        Some(Running {
            job,
            touched: Arc::new(touched),
            is_background,
            superseded,
            epoch,
            started: Instant::now(),
        })
    }

    /// Queues a run's job again if the run was preempted.
    pub fn requeue_if_preempted(&mut self, running: &Running, outcome: &Outcome) {
        let was_preempted = running.was_preempted();
        if running.job.drift == Some(DriftJob::Scheduled) {
            self.was_schedule_interrupted = was_preempted;
        }
        if !was_preempted {
            return;
        }
        self.retry |= outcome.tried_to_converge;
        self.drift.extend(running.job.drift);
        for (item, revision) in running.touched.iter() {
            // If a watch has reported the item again since the run began, that newer revision is kept.
            self.touched.entry(item.clone()).or_insert_with(|| revision.clone());
        }
    }
}
