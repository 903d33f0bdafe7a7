//! When to fetch. A watcher or a webhook only hastens a poll that the timer guarantees.

use std::sync::Arc;
use std::time::Duration;

use notify::{RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Tracker;
use crate::config::Config;
use crate::gate::retry::backoff;
use crate::git::{Mirror, local_path};

const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

/// One commit makes several events in a local repository.
const SETTLE: Duration = Duration::from_millis(30);

pub async fn poll(tracker: Arc<Tracker>, shutdown: CancellationToken) {
    let moved = Arc::new(Notify::new());
    let (mut watcher, mut failures) = (None, 0);
    let polling = async {
        loop {
            let config = tracker.config();
            // The repository may not exist yet.
            watcher = watcher.take().or_else(|| watch_refs(&config, moved.clone()));
            let own = tracker.clone();
            let failed = tokio::task::spawn_blocking(move || own.refresh().is_stale).await.unwrap_or(true);
            let pause = if failed {
                backoff(config.source.interval, failures, LONGEST_BACKOFF)
            } else {
                config.source.interval
            };
            failures = if failed { failures + 1 } else { 0 };
            tokio::select! {
                () = sleep(pause) => {}
                () = tracker.nudge.notified() => {}
                () = moved.notified() => sleep(SETTLE).await,
            }
        }
    };
    shutdown.run_until_cancelled::<_>(polling).await.unwrap_or(())
}

fn watch_refs(config: &Config, nudge: Arc<Notify>) -> Option<notify::RecommendedWatcher> {
    let folder = Mirror::refs_folder(&local_path(config.source.url.as_deref()?)?)?;
    // Our own fetch reads the refs, and reading is an event too.
    let on_event = move |event: notify::Result<notify::Event>| {
        if event.is_ok_and(|event| !event.kind.is_access()) {
            nudge.notify_one();
        }
    };
    let mut watcher = notify::recommended_watcher(on_event).ok()?;
    watcher.watch(&folder, RecursiveMode::Recursive).ok()?;
    Some(watcher)
}
