//! What runs when: follows the repository, and gives each environment at most one run at a time.

mod coordinator;
mod meter;
mod others;
mod poll;
mod sentinel;
mod slot;
mod tracker;

use std::collections::BTreeSet;
use std::sync::Arc;

use coordinator::{Coordinator, Message, Waiter};
pub use meter::Meter;
pub use others::{Others, Reach};
pub use poll::poll;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;
pub use tracker::{TokenSource, Tracker};

use crate::base::EnvId;
use crate::run::{Job, Services};

#[derive(Clone)]
pub struct Engine {
    messages: mpsc::UnboundedSender<Message>,
    pub meter: Arc<Meter>,
}

impl Engine {
    /// A daemon also acts on new generations and timers; otherwise only `pass` starts runs. A run keeps the services
    /// that it began with. The task ends after shutdown, once every run has.
    pub fn start(
        services: watch::Receiver<Services>,
        tracker: &Arc<Tracker>,
        is_daemon: bool,
    ) -> (Self, JoinHandle<()>) {
        let ((sender, messages), meter) = (mpsc::unbounded_channel(), Arc::<Meter>::default());
        if is_daemon && services.borrow().observed.is_none() {
            let shutdown = services.borrow().tools.shutdown.clone();
            tokio::spawn(shutdown.run_until_cancelled_owned(sentinel::keep_watch(services.clone(), sender.clone())));
        }
        let coordinator = Coordinator::new(services, tracker.generations(), meter.clone(), is_daemon);
        (Self { messages: sender, meter }, tokio::spawn(coordinator.run(messages)))
    }

    /// Gives the environments a job, and waits until nothing more can proceed. `false` if shutdown came first.
    pub async fn pass(&self, job: Job, envs: BTreeSet<EnvId>) -> bool {
        let (done, ended) = oneshot::channel();
        self.messages.send(Message::Pass(Waiter::new(job, envs, done))).is_ok() && ended.await.is_ok()
    }

    /// Waits until none of them has a run under way or asked for. `false` if shutdown came first.
    pub async fn rest(&self, envs: BTreeSet<EnvId>) -> bool {
        self.pass(Job::default(), envs).await
    }

    /// Ends its run at the next safe point, and has a daemon look at it again.
    pub fn interrupt(&self, id: EnvId) {
        let _ = self.messages.send(Message::Interrupt(id));
    }

    /// Has a daemon look at an environment again.
    pub fn nudge(&self, id: EnvId) {
        let _ = self.messages.send(Message::Nudge(id));
    }
}
