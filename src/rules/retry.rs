//! Decides whether a run that has stopped is tried again, and after how long.

use std::time::Duration;

use crate::model::plan::Stop;

/// Limits the exponent of the backoff, so that the shift cannot overflow.
const MAX_DOUBLINGS: u32 = 16;

/// How quickly a failed run is retried. The quicker variant sorts first, so `min` picks it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retry {
    /// The error may go away by itself.
    Soon,
    /// The error needs a fix. The run is still retried, because a fix on the target comes with no commit.
    Seldom,
}

impl Retry {
    /// Returns how to retry after a stop, or `None` if the stop is not a failure.
    pub fn after(stop: &Stop) -> Option<Self> {
        match stop {
            Stop::Retry(_) => Some(Self::Soon),
            Stop::Fail(_) => Some(Self::Seldom),
            Stop::Approval { .. }
            | Stop::ExplicitApproval { .. }
            | Stop::Wait { .. }
            | Stop::UnknownOutput
            | Stop::Superseded => None,
        }
    }

    /// Returns the delay before the next try.
    pub fn delay(self, earlier_failures: u32) -> Duration {
        match self {
            Self::Soon => backoff(Duration::from_secs(2), earlier_failures, Duration::from_secs(300)),
            Self::Seldom => backoff(Duration::from_secs(30), earlier_failures, Duration::from_secs(1800)),
        }
    }
}

/// Returns a delay that starts at `first`, and doubles with each earlier failure up to `longest`. The delay is never
/// shorter than `first`.
pub fn backoff(first: Duration, earlier_failures: u32, longest: Duration) -> Duration {
    let factor = 1 << earlier_failures.min(MAX_DOUBLINGS);
    first.saturating_mul(factor).min(longest.max(first))
}
