//! Decides when the daemon fetches the repository.
//!
//! A timer guarantees each fetch. A webhook or a change in a local repository only makes the fetch happen sooner.

use std::sync::Arc;
use std::time::Duration;

use notify::{RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Tracker;
use crate::infra::git::{Mirror, local_path};
use crate::model::config::Config;
use crate::rules::retry::backoff;

const MAX_BACKOFF: Duration = Duration::from_secs(300);

/// How long to wait after a file event, because one commit to a local repository causes several events.
const DEBOUNCE: Duration = Duration::from_millis(5);

/// Refreshes the tracker repeatedly until `shutdown` is cancelled.
pub async fn poll(tracker: Arc<Tracker>, shutdown: CancellationToken) {
    shutdown.run_until_cancelled(poll_forever(tracker)).await;
}

async fn poll_forever(tracker: Arc<Tracker>) {
    let refs_changed = Arc::new(Notify::new());
    let mut watcher = None;
    let mut failures = 0;
    loop {
        let config = tracker.config();
        // A local repository may not exist yet, so keep trying to watch it.
        if watcher.is_none() {
            watcher = watch_refs(&config, refs_changed.clone());
        }
        let mut pause = config.source.interval;
        if refresh(tracker.clone()).await {
            failures = 0;
        } else {
            pause = backoff(pause, failures, MAX_BACKOFF);
            failures += 1;
        }
        tokio::select! {
            () = sleep(pause) => {}
            () = tracker.poll_requested.notified() => {}
            () = refs_changed.notified() => sleep(DEBOUNCE).await,
        }
    }
}

/// Refreshes the tracker on a blocking thread, and returns whether the refresh succeeded.
async fn refresh(tracker: Arc<Tracker>) -> bool {
    let refreshing = tokio::task::spawn_blocking(move || !tracker.refresh().is_stale);
    refreshing.await.unwrap_or(false)
}

/// Watches the refs of a local repository. Returns `None` if the repository is remote or cannot be watched.
fn watch_refs(config: &Config, refs_changed: Arc<Notify>) -> Option<notify::RecommendedWatcher> {
    let repository = local_path(config.source.url.as_deref()?)?;
    let refs_folder = Mirror::refs_folder(&repository)?;
    let on_event = move |event: notify::Result<notify::Event>| {
        // Access events are ignored, because every fetch causes them by reading the refs.
        if event.is_ok_and(|event| !event.kind.is_access()) {
            refs_changed.notify_one();
        }
    };
    let mut watcher = notify::recommended_watcher(on_event).ok()?;
    watcher.watch(&refs_folder, RecursiveMode::Recursive).ok()?;
    Some(watcher)
}
