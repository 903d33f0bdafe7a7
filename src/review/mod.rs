//! Pull requests: what each would do, who approved that, and how its merge went. It records, and `report` posts.

mod board;
mod foresee;
mod hear;
mod listing;
mod preview;
mod propose;
mod rollout;
mod visit;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use preview::Planning;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use crate::base::{CommitId, Diagnostic, Result, locked};
use crate::config::Config;
use crate::connect::Connections;
use crate::engine::{Engine, Tracker};
use crate::exec::Runner;
use crate::forge::{Forge, User};
use crate::git::Mirror;
use crate::provider::Tools;
use crate::run::Services;
use crate::store::Store;

/// Each holds a whole generation while it is planned.
const PREVIEWS_AT_ONCE: usize = 4;

pub struct Reviewer {
    forge: Arc<dyn Forge>,
    store: Arc<Store>,
    tracker: Arc<Tracker>,
    engine: Engine,
    /// These share no lock, client or permit with a sync's, and so cannot delay one.
    tools: Tools,
    mirror: Mirror,
    desk: Mutex<foresee::Desk>,
    /// For a merge that may turn out to need no plan, and for one that does.
    looks: Semaphore,
    previews: Semaphore,
    writers: Mutex<HashMap<User, (bool, Instant)>>,
    has_news: Notify,
    /// The last preview of each, with the head that it is of.
    reports: Mutex<HashMap<u64, (CommitId, Arc<Planning>)>>,
}

impl Reviewer {
    pub fn new(forge: Arc<dyn Forge>, services: &Services, tracker: Arc<Tracker>, engine: Engine) -> Result<Arc<Self>> {
        let (config, mirror) = (&services.tools.config, tracker.mirror.reopen()?);
        let tools = Tools {
            blobs: Arc::new(mirror.clone()),
            runner: Arc::new(Runner::new(
                config.concurrency.programs.div_ceil(4),
                services.tools.runner.bounds.clone(),
            )),
            connections: Arc::new(Connections::new(config.clone())),
            downloads: Default::default(),
            ..services.tools.clone()
        };
        let (store, previews, (desk, writers, has_news)) =
            (services.store.clone(), Semaphore::new(PREVIEWS_AT_ONCE), Default::default());
        Ok(Arc::new(Self {
            forge,
            store,
            tracker,
            engine,
            tools,
            mirror,
            desk,
            looks: Semaphore::new(2),
            previews,
            writers,
            has_news,
            reports: Mutex::default(),
        }))
    }

    /// Has it ask the forge now.
    pub fn hasten(&self) {
        self.has_news.notify_one();
    }

    /// `None` until this head has been planned.
    pub fn planning(&self, number: u64, head: &CommitId) -> Option<Arc<Planning>> {
        locked(&self.reports).get(&number).filter(|(planned, _)| planned == head).map(|(_, report)| report.clone())
    }

    fn config(&self) -> &Config {
        &self.tools.config
    }

    /// Runs Git and intake work off the async threads.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        let ended = self.tools.shutdown.run_until_cancelled(tokio::task::spawn_blocking(move || work(&this))).await;
        let ended = ended
            .ok_or_else(|| Diagnostic::error("interrupted", "the review was cut short").help("it is tried again"))?;
        ended.map_err(|_| Diagnostic::error("internal", "trueup met a fault of its own").help("please report it"))?
    }
}
