//! The background tasks that send feedback: pull request previews, commit statuses, alerts and updates.
//!
//! They keep all of their state in the store, so a reload of the config file can stop them and start new ones.

use std::sync::{Arc, Mutex};

use futures::future::join_all;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::base::{Diagnostic, Result, locked};
use crate::feedback::alert;
use crate::feedback::report::Reporter;
use crate::feedback::review::Reviewer;
use crate::feedback::updates::Updater;
use crate::infra::forge::Forge;
use crate::repo::Tracker;
use crate::sync::Services;
use crate::sync::engine::Engine;

/// The feedback tasks that run under one version of the config file.
pub struct BackgroundTasks {
    /// The forge to post to. This is `None` if there is no forge, or if the daemon only observes.
    pub forge: Option<Arc<dyn Forge>>,
    pub reporter: Option<Arc<Reporter>>,
    /// Only a daemon with reviews enabled has a reviewer.
    pub reviewer: Option<Arc<Reviewer>>,
    /// Only a daemon that does more than observe has an updater.
    pub updater: Option<Arc<Updater>>,
    stop: CancellationToken,
    tasks: Mutex<Vec<JoinHandle<()>>>,
}

impl BackgroundTasks {
    pub fn start(
        forge: Option<Arc<dyn Forge>>,
        services: &Services,
        tracker: &Arc<Tracker>,
        engine: &Engine,
        is_daemon: bool,
    ) -> Result<Arc<Self>> {
        // The tasks get a shutdown token of their own, so that a reload can stop them without stopping the app.
        let stop = services.tools.shutdown.child_token();
        let mut services = services.clone();
        services.tools.shutdown = stop.clone();
        let config = &services.tools.config;
        let store = &services.store;

        // A daemon that only observes posts nothing, since a status would claim that a commit is being synced.
        let observe_only = services.observed.is_some();
        let forge = if observe_only { None } else { forge };
        let reporter = forge
            .clone()
            .map(|forge| Reporter::new(forge, config.clone(), store.clone(), tracker.generations()))
            .map(Arc::new);

        let reviews_enabled = config.forge.as_ref().is_some_and(|forge| forge.reviews != Some(false));
        let reviewer = match &forge {
            Some(forge) if is_daemon && reviews_enabled => Some(Reviewer::new(
                forge.clone(),
                &services,
                tracker.clone(),
                engine.clone(),
            )?),
            _ => None,
        };
        if is_daemon && !reviews_enabled {
            // Without a reviewer, nothing would ever update or remove these records.
            for number in store.reviews().into_keys() {
                store.update_review(number, |review| *review = None)?;
            }
        }

        let mut tasks = Vec::new();
        if let Some(reviewer) = reviewer.clone() {
            tasks.push(tokio::spawn(reviewer.run()));
        }
        if let Some(reporter) = reporter.clone() {
            tasks.push(spawn_until_cancelled(&stop, async move { reporter.run().await }));
        }
        let updater = (is_daemon && !observe_only).then(|| Updater::new(&services, tracker.clone(), reviewer.clone()));
        if let Some(updater) = updater.clone() {
            tasks.push(spawn_until_cancelled(&stop, updater.run()));
        }
        if is_daemon && !observe_only {
            let alerts = alert::send_alerts(services.clone(), tracker.generations());
            tasks.push(spawn_until_cancelled(&stop, alerts));
        }
        Ok(Arc::new(Self {
            forge,
            reporter,
            reviewer,
            updater,
            stop,
            tasks: Mutex::new(tasks),
        }))
    }

    /// Returns why the forge cannot be read or written, while that lasts.
    pub fn forge_problem(&self) -> Option<Diagnostic> {
        let of_reporter = self.reporter.as_ref().and_then(|reporter| reporter.problem.get());
        of_reporter.or_else(|| self.reviewer.as_ref()?.problem.get())
    }

    /// Stops the tasks and waits for them to end, because a preview may own a child program.
    pub async fn stop(&self) {
        self.stop.cancel();
        let tasks = std::mem::take(&mut *locked(&self.tasks));
        join_all(tasks).await;
    }
}

fn spawn_until_cancelled(stop: &CancellationToken, work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    let cancellable = stop.clone().run_until_cancelled_owned(work);
    tokio::spawn(async move {
        cancellable.await;
    })
}
