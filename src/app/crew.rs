//! The tasks that speak to the outside. They keep nothing that the store lacks, so a reload starts them afresh.

use std::sync::{Arc, Mutex};

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::alert;
use crate::base::{Result, locked};
use crate::engine::{Engine, Tracker};
use crate::forge::Forge;
use crate::report::Reporter;
use crate::review::Reviewer;
use crate::run::Services;

pub struct Crew {
    pub forge: Option<Arc<dyn Forge>>,
    pub reporter: Option<Arc<Reporter>>,
    pub reviewer: Option<Arc<Reviewer>>,
    stop: CancellationToken,
    tasks: Mutex<Vec<JoinHandle<()>>>,
}

impl Crew {
    pub fn start(
        forge: Option<Arc<dyn Forge>>,
        services: &Services,
        tracker: &Arc<Tracker>,
        engine: &Engine,
        is_daemon: bool,
    ) -> Result<Arc<Self>> {
        let (mut services, stop) = (services.clone(), services.tools.shutdown.child_token());
        services.tools.shutdown = stop.clone();
        let (config, store, applies) = (&services.tools.config, &services.store, services.observed.is_none());
        // A status would say that a commit was synced, or is about to be.
        let forge = forge.filter(|_| applies);
        let reporter =
            forge.clone().map(|forge| Reporter::new(forge, config.clone(), store.clone(), tracker.generations()));
        let reviews = is_daemon && config.forge.as_ref().is_some_and(|forge| forge.reviews != Some(false));
        let reviewer = forge.clone().filter(|_| reviews);
        let reviewer =
            reviewer.map(|forge| Reviewer::new(forge, &services, tracker.clone(), engine.clone())).transpose()?;
        for number in store.reviews().into_keys().filter(|_| is_daemon && !reviews) {
            store.update_review(number, |review| *review = None)?;
        }
        let (reporter, mut tasks) = (reporter.map(Arc::new), Vec::new());
        tasks.extend(reviewer.clone().map(|reviewer| tokio::spawn(reviewer.run())));
        tasks.extend(reporter.clone().map(|reporter| until(&stop, async move { reporter.run().await })));
        if is_daemon && applies {
            tasks.push(until(&stop, alert::keep_informed(services.clone(), tracker.generations())));
        }
        Ok(Arc::new(Self { forge, reporter, reviewer, stop, tasks: tasks.into() }))
    }

    /// A preview may own a child program, so it is waited for.
    pub async fn stop(&self) {
        self.stop.cancel();
        let tasks = std::mem::take(&mut *locked(&self.tasks));
        futures::future::join_all(tasks).await;
    }
}

fn until(stop: &CancellationToken, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    let stopping = stop.clone().run_until_cancelled_owned(work);
    tokio::spawn(async move { stopping.await.unwrap_or(()) })
}
