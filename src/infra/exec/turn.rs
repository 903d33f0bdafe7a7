//! Lets a preview use the same workspace path as a resource's real runs, without delaying a real run for long.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::base::locked;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The longest that a run waits for an interrupted preview to end. A preview's program is killed after 60 seconds, so
/// this time is enough.
const MAX_RUN_WAIT: Duration = Duration::from_secs(75);
const MAX_PREVIEW_WAIT: Duration = Duration::from_secs(600);

/// The users of each workspace, by its name. A workspace that nobody uses has no entry.
static USERS: Mutex<BTreeMap<String, Users>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Users {
    runs: usize,
    /// The token that interrupts the preview. A workspace has at most one preview.
    preview: Option<CancellationToken>,
}

/// The right to use the workspace that has a given name, until this value is dropped.
pub struct WorkspaceTurn {
    pub(super) name: String,
    is_preview: bool,
}

impl WorkspaceTurn {
    /// Interrupts any preview that is using the workspace, and waits for it to end.
    pub async fn for_run(name: &str) -> Self {
        locked(&USERS).entry(name.to_owned()).or_default().runs += 1;
        // The turn exists before the wait, so that the count goes down again if this future is dropped.
        let turn = Self {
            name: name.to_owned(),
            is_preview: false,
        };
        let deadline = Instant::now() + MAX_RUN_WAIT;
        while Instant::now() < deadline {
            let Some(preview) = locked(&USERS)[name].preview.clone() else {
                break;
            };
            preview.cancel();
            sleep(POLL_INTERVAL).await;
        }
        turn
    }

    /// Waits until nobody is using the workspace, and returns `None` if it stays in use.
    ///
    /// A run that wants the workspace later cancels `interrupt`.
    pub async fn for_preview(name: &str, interrupt: &CancellationToken) -> Option<Self> {
        let deadline = Instant::now() + MAX_PREVIEW_WAIT;
        while Instant::now() < deadline && !interrupt.is_cancelled() {
            if let Some(turn) = Self::try_for_preview(name, interrupt) {
                return Some(turn);
            }
            sleep(POLL_INTERVAL).await;
        }
        None
    }

    fn try_for_preview(name: &str, interrupt: &CancellationToken) -> Option<Self> {
        let mut users_by_name = locked(&USERS);
        if users_by_name.contains_key(name) {
            return None;
        }
        users_by_name.entry(name.to_owned()).or_default().preview = Some(interrupt.clone());
        Some(Self {
            name: name.to_owned(),
            is_preview: true,
        })
    }
}

impl Drop for WorkspaceTurn {
    fn drop(&mut self) {
        let mut users_by_name = locked(&USERS);
        let Some(users) = users_by_name.get_mut(&self.name) else {
            return;
        };
        if self.is_preview {
            users.preview = None;
        } else {
            users.runs -= 1;
        }
        if users.runs == 0 && users.preview.is_none() {
            users_by_name.remove(&self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_run_interrupts_a_preview_and_a_preview_waits_for_a_run() {
        let interrupt = CancellationToken::new();
        let preview = WorkspaceTurn::for_preview("turns", &interrupt).await;
        let mut run = Box::pin(WorkspaceTurn::for_run("turns"));
        assert!((&mut run).now_or_never().is_none() && interrupt.is_cancelled());
        drop(preview);
        let run = run.await;
        let again = CancellationToken::new();
        assert!(WorkspaceTurn::for_preview("turns", &again).now_or_never().is_none());
        drop(run);
        assert!(WorkspaceTurn::for_preview("turns", &again).await.is_some());
    }
}
