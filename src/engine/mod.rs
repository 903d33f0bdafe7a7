//! What runs when: follows the repository, and gives each environment at most one run at a time.

mod coordinator;
mod others;
mod poll;
mod sentinel;
mod slot;
mod tracker;

use std::collections::BTreeSet;
use std::sync::Arc;

use coordinator::{Coordinator, Message, Waiter};
pub use others::{Others, Reach};
pub use poll::poll;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
pub use tracker::{TokenSource, Tracker};

use crate::base::EnvId;
use crate::run::{Job, Services};

#[derive(Clone)]
pub struct Engine(mpsc::UnboundedSender<Message>);

impl Engine {
    /// A daemon also acts on new generations and timers; otherwise only `pass` starts runs.
    /// The task ends after shutdown, once every run has.
    pub fn start(services: Services, tracker: &Arc<Tracker>, is_daemon: bool) -> (Self, JoinHandle<()>) {
        let (sender, messages) = mpsc::unbounded_channel();
        if is_daemon && services.observed.is_none() {
            let (sentinel, shutdown) =
                (sentinel::Sentinel::new(services.clone(), sender.clone()), services.tools.shutdown.clone());
            tokio::spawn(async move { shutdown.run_until_cancelled(sentinel.run()).await });
        }
        (Self(sender), tokio::spawn(Coordinator::new(services, tracker.generations(), is_daemon).run(messages)))
    }

    /// Gives the environments a job, and waits until nothing more can proceed. `false` if shutdown came first.
    pub async fn pass(&self, job: Job, envs: BTreeSet<EnvId>) -> bool {
        let (done, ended) = oneshot::channel();
        self.0.send(Message::Pass(Waiter::new(job, envs, done))).is_ok() && ended.await.is_ok()
    }

    /// Has a daemon look at an environment again.
    pub fn nudge(&self, id: EnvId) {
        let _ = self.0.send(Message::Nudge(id));
    }
}
