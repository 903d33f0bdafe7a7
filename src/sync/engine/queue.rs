//! Limits how many runs work at once, since each keeps its rendering and its plan in memory.
//!
//! A run that is only waiting gives up its turn, so a stuck target cannot keep other environments from running.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::base::locked;
use crate::model::resolve::Blueprint;

/// How many runs of one queue may work at once. This many are enough to keep one connection busy.
const TURNS_PER_QUEUE: usize = 32;

/// How long a run may keep its turn. A run that takes longer is assumed to be waiting for a program or a target.
const LONGEST_TURN: Duration = Duration::from_secs(5);

/// How many runs of one queue may have stepped aside at once.
const PLACES_ASIDE: usize = 1000;

#[derive(Default)]
pub struct Queues(HashMap<QueueKey, Queue>);

/// Identifies a queue. Runs that differ in any of these fields never wait behind one another.
#[derive(PartialEq, Eq, Hash)]
struct QueueKey {
    connection: String,
    runs_programs: bool,
    is_background: bool,
}

#[derive(Clone)]
pub struct Queue {
    turns: Arc<Semaphore>,
    places_aside: Arc<Semaphore>,
}

/// A run's place among those that may work at once.
#[derive(Clone)]
pub struct Turn {
    permit: Arc<Mutex<Option<OwnedSemaphorePermit>>>,
    places_aside: Arc<Semaphore>,
}

impl Queues {
    pub fn queue_for(&mut self, blueprint: Option<&Arc<Blueprint>>, is_background: bool) -> Queue {
        let key = QueueKey {
            connection: blueprint
                .map(|blueprint| blueprint.connection.clone())
                .unwrap_or_default(),
            runs_programs: blueprint.is_some_and(|blueprint| runs_programs(blueprint)),
            is_background,
        };
        self.0
            .entry(key)
            .or_insert_with(|| Queue {
                turns: Arc::new(Semaphore::new(TURNS_PER_QUEUE)),
                places_aside: Arc::new(Semaphore::new(PLACES_ASIDE)),
            })
            .clone()
    }
}

fn runs_programs(blueprint: &Blueprint) -> bool {
    blueprint.hooks.is_some()
        || blueprint
            .managed()
            .any(|(node, managed)| node.flow.is_some() || managed.capabilities.is_stateful)
}

impl Queue {
    pub async fn wait_for_turn(self) -> Turn {
        Turn {
            permit: Arc::new(Mutex::new(self.turns.acquire_owned().await.ok())),
            places_aside: self.places_aside,
        }
    }
}

impl Turn {
    /// Lets the next run begin, while this one goes on.
    pub fn end(&self) {
        locked(&self.permit).take();
    }

    /// Lets the next run begin, unless many runs have stepped aside already. A prune waits for what all the changed
    /// environments want, and the more prunes wait together, the more of their work they share.
    pub fn step_aside(&self) {
        if let Some(permit) = &mut *locked(&self.permit)
            && let Ok(place) = self.places_aside.clone().try_acquire_owned()
        {
            *permit = place;
        }
    }

    /// Runs `work` to completion. The turn ends when the work does, or after `LONGEST_TURN` if that is sooner.
    pub async fn run<T>(self, mut work: impl Future<Output = T> + Unpin) -> T {
        let in_time = tokio::time::timeout(LONGEST_TURN, &mut work).await;
        self.end();
        match in_time {
            Ok(result) => result,
            Err(_) => work.await,
        }
    }
}
