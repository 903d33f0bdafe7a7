//! Runs begin a few at a time, since each holds its rendering and its plan. One that only waits makes room.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::base::locked;
use crate::resolve::Blueprint;

/// Enough to keep a connection's requests busy.
const AT_ONCE: usize = 32;

/// After this a run is taken to be waiting, for a program or a target that is stuck.
const LONGEST_TURN: Duration = Duration::from_secs(5);

/// One for each connection, so that none waits behind another. Those that run programs, and those that only a timer
/// asked for, have their own.
#[derive(Default)]
pub struct Queues(HashMap<(String, bool, bool), Queue>);

#[derive(Clone)]
pub struct Queue(Arc<Semaphore>);

#[derive(Clone, Default)]
pub struct Turn(Arc<Mutex<Option<OwnedSemaphorePermit>>>);

impl Queues {
    pub fn of(&mut self, blueprint: Option<&Arc<Blueprint>>, is_background: bool) -> Queue {
        let connection = blueprint.map(|one| one.connection.clone()).unwrap_or_default();
        let runs_programs = blueprint.is_some_and(|one| {
            one.hooks.is_some() || one.managed().any(|(node, own)| node.flow.is_some() || own.provider.is_stateful())
        });
        let queue = self.0.entry((connection, runs_programs, is_background));
        queue.or_insert_with(|| Queue(Arc::new(Semaphore::new(AT_ONCE)))).clone()
    }
}

impl Queue {
    pub async fn turn(self) -> Turn {
        Turn(Arc::new(Mutex::new(self.0.acquire_owned().await.ok())))
    }
}

impl Turn {
    /// The run goes on, and lets the next begin.
    pub fn end(&self) {
        locked(&self.0).take();
    }

    pub async fn during<T>(self, mut run: impl Future<Output = T> + Unpin) -> T {
        let early = tokio::time::timeout(LONGEST_TURN, &mut run).await;
        self.end();
        match early {
            Ok(outcome) => outcome,
            Err(_) => run.await,
        }
    }
}
