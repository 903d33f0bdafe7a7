//! When to try again.

use std::time::Duration;

use crate::plan::Stop;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Retry {
    Soon,
    /// The cause may be mended on the target, with no commit to tell us.
    Seldom,
}

impl Retry {
    pub fn after(stop: &Stop) -> Option<Self> {
        match stop {
            Stop::Retry(_) => Some(Self::Soon),
            Stop::Fail(_) => Some(Self::Seldom),
            Stop::Approval { .. } | Stop::Held { .. } | Stop::Wait { .. } | Stop::Unknown | Stop::Superseded => None,
        }
    }

    pub fn delay(self, failures: u32) -> Duration {
        match self {
            Self::Soon => backoff(Duration::from_secs(2), failures, Duration::from_secs(300)),
            Self::Seldom => backoff(Duration::from_secs(30), failures, Duration::from_secs(1800)),
        }
    }
}

/// Doubles from `first` with each failure before this one.
pub fn backoff(first: Duration, failures: u32, longest: Duration) -> Duration {
    first.saturating_mul(1 << failures.min(16)).min(longest.max(first))
}
