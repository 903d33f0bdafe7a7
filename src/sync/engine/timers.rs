//! Keeps the times at which environments are due to run: retries, scheduled drift checks and paused repairs.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use crate::base::{Digest, EnvId, Timestamp};
use crate::model::spec::{Drift, DriftMode, Schedule};

const DEFAULT_DRIFT_SCHEDULE: &str = "*/10 * * * *";

/// Drift checks that share a schedule start up to this far apart, and never more than a tenth of their period.
const MAX_SPREAD: TimeDelta = TimeDelta::seconds(30);

/// The pending timers. A timer is never cancelled. When it fires, the environment's slot says whether anything is still
/// due at that time.
#[derive(Default)]
pub struct Timers(BTreeSet<(Timestamp, EnvId)>);

impl Timers {
    pub fn set(&mut self, id: &EnvId, time: Option<Timestamp>) {
        if let Some(time) = time {
            self.0.insert((time, id.clone()));
        }
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.0.first().map(|(time, _)| *time)
    }

    /// Removes and returns the earliest timer, if it is due.
    pub fn pop_due(&mut self, now: Timestamp) -> Option<(Timestamp, EnvId)> {
        if self.next()? <= now { self.0.pop_first() } else { None }
    }
}

/// Returns when an environment's next drift check is due. The environment's id gives the check a fixed offset from the
/// schedule.
pub fn next_drift_check(id: &EnvId, drift: &Drift, now: Timestamp) -> Option<Timestamp> {
    if drift.mode == Some(DriftMode::Off) {
        return None;
    }
    let expression = drift.schedule.as_deref().unwrap_or(DEFAULT_DRIFT_SCHEDULE);
    let schedule = Schedule::parse(expression, drift.timezone.as_deref()).ok()?;
    let next = schedule.next_after(now)?;
    let spread = match schedule.next_after(next) {
        Some(after_next) => ((after_next - next) / 10).min(MAX_SPREAD),
        None => MAX_SPREAD,
    };
    let offset = spread * i32::from(Digest::of(id).0[0]) / 256;
    Some(schedule.next_after(now - offset)? + offset)
}
