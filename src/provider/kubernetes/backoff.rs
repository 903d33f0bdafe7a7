//! Paces the loops that poll the cluster until something has happened.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::model::plan::Stop;

const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// A series of pauses that double in length, up to one second.
pub struct Backoff {
    next_pause: Duration,
}

impl Backoff {
    pub fn starting_at(first_pause: Duration) -> Self {
        Self {
            next_pause: first_pause,
        }
    }

    pub fn next_pause(&self) -> Duration {
        self.next_pause
    }

    /// Sleeps for the next pause. Returns `Stop::Superseded` if `interrupt` is cancelled first.
    pub async fn pause(&mut self, interrupt: &CancellationToken) -> Result<(), Stop> {
        sleep_unless_cancelled(self.next_pause, interrupt).await?;
        self.next_pause = (self.next_pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}

/// Sleeps for `duration`. Returns `Stop::Superseded` if `interrupt` is cancelled first.
pub async fn sleep_unless_cancelled(duration: Duration, interrupt: &CancellationToken) -> Result<(), Stop> {
    let sleep = tokio::time::sleep(duration);
    interrupt.run_until_cancelled(sleep).await.ok_or(Stop::Superseded)
}
