//! Decides when each environment runs, and gives it at most one run at a time.
//!
//! `Engine` is the handle that the rest of the daemon uses. It sends messages to the `coordinator`, a single task that
//! has a `slot` for each environment. `watches` tells the coordinator when something on a target has changed.

mod coordinator;
mod meter;
mod queue;
mod slot;
mod timers;
mod waiter;
mod watches;

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use super::health;
use super::job::Job;
use super::services::Services;
use crate::base::EnvId;
use crate::repo::Tracker;
use coordinator::{Coordinator, Message};
pub use meter::Meter;
pub(super) use queue::Turn;

#[derive(Clone)]
pub struct Engine {
    messages: mpsc::UnboundedSender<Message>,
    pub meter: Arc<Meter>,
}

impl Engine {
    /// Starts the coordinator. Its task ends after a shutdown, once every run has ended.
    ///
    /// A daemon also starts runs for new commits, timers and watches. Otherwise only `run_and_wait` starts any.
    /// `services` changes when the config file is reloaded, and a run keeps the services that it began with.
    pub fn start(
        services: watch::Receiver<Services>,
        tracker: &Arc<Tracker>,
        is_daemon: bool,
    ) -> (Self, JoinHandle<()>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let meter = Arc::new(Meter::default());
        if is_daemon && services.borrow().observed.is_none() {
            let shutdown = services.borrow().tools.shutdown.clone();
            let watching = watches::keep_watching(services.clone(), sender.clone());
            tokio::spawn(shutdown.clone().run_until_cancelled_owned(watching));
            let messages = sender.clone();
            let following = health::follow(services.clone(), move |id| {
                let _ = messages.send(Message::HealthChanged(id));
            });
            tokio::spawn(shutdown.run_until_cancelled_owned(following));
        }
        let coordinator = Coordinator::new(services, tracker.generations(), meter.clone(), is_daemon);
        (
            Self {
                messages: sender,
                meter,
            },
            tokio::spawn(coordinator.run(receiver)),
        )
    }

    /// Gives the environments a job, and waits until none of them can get any further. Returns `false` if a shutdown
    /// came first.
    pub async fn run_and_wait(&self, job: Job, envs: BTreeSet<EnvId>) -> bool {
        let (done, finished) = oneshot::channel();
        self.messages.send(Message::RunAndWait { job, envs, done }).is_ok() && finished.await.is_ok()
    }

    /// Waits until none of the environments has a convergence under way or queued. Returns `false` if a shutdown came first.
    pub async fn wait_until_idle(&self, envs: BTreeSet<EnvId>) -> bool {
        self.run_and_wait(Job::default(), envs).await
    }

    /// Ends an environment's run at the next safe point. A daemon then runs it again.
    pub fn interrupt(&self, id: EnvId) {
        let _ = self.messages.send(Message::Interrupt(id));
    }

    /// Asks a daemon to sync an environment soon, as after an approval.
    pub fn request_sync(&self, id: EnvId) {
        let _ = self.messages.send(Message::Sync(id));
    }
}
