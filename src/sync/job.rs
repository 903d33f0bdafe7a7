//! Defines what the engine asks of a run, and what the run tells it afterwards.

use std::collections::BTreeMap;

use crate::base::Timestamp;
use crate::model::plan::Item;
use crate::rules::drift::DriftJob;
use crate::rules::retry::Retry;

/// The work that one run is to do.
#[derive(Clone, Copy, Default)]
pub struct Job {
    /// Whether to apply what Git asks for.
    pub converge: bool,
    /// Whether to check for drift afterwards, and why.
    pub drift: Option<DriftJob>,
    /// Whether `sync --yes` was given.
    pub approve_all: bool,
}

impl Job {
    pub fn is_empty(self) -> bool {
        !self.converge && self.drift.is_none()
    }
}

/// The items that a watch saw change. Each has its new revision, or `None` if it was deleted.
pub type TouchedItems = BTreeMap<Item, Option<String>>;

/// What the engine needs to know about a run that has ended.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    /// Whether the run tried to converge. If it did not, the next three fields mean nothing.
    pub tried_to_converge: bool,
    /// How soon to try again after a failure.
    pub retry: Option<Retry>,
    /// When a wait ends, or a schedule is next due.
    pub wake_at: Option<Timestamp>,
    /// Whether the run waits for something that another environment does or declares.
    pub waits_for_others: bool,
    /// Whether something changed that another environment may be waiting for.
    pub progressed: bool,
    /// When a paused repair may be made.
    pub recheck_at: Option<Timestamp>,
}

impl Outcome {
    /// Returns the outcome of a convergence that has met no obstacle so far.
    pub fn converging() -> Self {
        Self {
            tried_to_converge: true,
            ..Self::default()
        }
    }

    /// Asks for the next run at `time`, unless an earlier one has been asked for.
    pub fn wake_by(&mut self, time: Option<Timestamp>) {
        self.wake_at = [self.wake_at, time].into_iter().flatten().min();
    }
}
