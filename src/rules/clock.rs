//! Decides whether a stored time was taken from a clock that was wrong.

use chrono::TimeDelta;

use crate::base::Timestamp;

/// A clock that goes back by less than this is left to catch up, so that nothing happens twice. cron draws the line at
/// the same length.
const LARGEST_STEP_BACK: TimeDelta = TimeDelta::hours(3);

/// Returns whether `time` is so far after `now` that the clock must have been corrected since.
pub fn is_from_the_future(time: Timestamp, now: Timestamp) -> bool {
    time - now > LARGEST_STEP_BACK
}
