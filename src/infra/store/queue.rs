//! Queues writes in memory, and puts them on disk in groups from a thread of its own.
//!
//! A write is visible to reads as soon as it is queued. Each group is one transaction with everything that is queued
//! by then, so after a crash the disk has all writes up to some moment, and none after it. Whoever is about to act on
//! a write first waits for [`WriteQueue::saved`].
//!
//! If a group cannot be written, it stays queued and is tried again, so a full disk loses nothing while trueup runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

use super::sqlite::{DATABASE_DIR, Database};
use super::write_counter::{WRITE_COUNT, WriteCounter};
use super::{Batch, StateFolder};
use crate::base::{Code, Diagnostic, Result, locked};
use crate::infra::vault::{Openings, Timeline};

/// How long a write that nobody waits for stays queued, so that later writes can join its group.
const GATHERING_TIME: Duration = Duration::from_millis(100);

/// How long to wait before a group that failed is tried again, unless somebody waits for it.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct WriteQueue {
    database: Database,
    folder: Arc<StateFolder>,
    timeline: Timeline,
    state: Mutex<State>,
    /// Wakes the writing thread.
    has_work: Condvar,
    /// This lock is held while a group is written, so that groups reach the disk in order.
    counter: Mutex<WriteCounter>,
}

#[derive(Default)]
struct State {
    /// The newest write to each key that is not on disk yet.
    pending: BTreeMap<String, PendingWrite>,
    /// The number of the last batch that was queued.
    last_number: u64,
    /// The timeline's openings, if a pending write stores them.
    openings: Option<Openings>,
    /// Why the last group could not be written.
    failure: Option<Diagnostic>,
    /// Those who wait for the result of the next group.
    waiters: Vec<oneshot::Sender<Result<()>>>,
    is_closed: bool,
}

#[derive(Clone)]
struct PendingWrite {
    batch_number: u64,
    /// The new value, or `None` if the key is removed.
    value: Option<Arc<Vec<u8>>>,
}

impl WriteQueue {
    pub fn new(database: Database, folder: Arc<StateFolder>, counter: WriteCounter, timeline: Timeline) -> Self {
        let state = State {
            last_number: counter.count_at_start,
            ..State::default()
        };
        Self {
            database,
            folder,
            timeline,
            state: Mutex::new(state),
            has_work: Condvar::new(),
            counter: Mutex::new(counter),
        }
    }

    pub fn database(&self) -> &Database {
        &self.database
    }

    pub fn counter(&self) -> &Mutex<WriteCounter> {
        &self.counter
    }

    pub fn get(&self, key: &str) -> Result<Option<Arc<Vec<u8>>>> {
        if let Some(write) = locked(&self.state).pending.get(key) {
            return Ok(write.value.clone());
        }
        Ok(self.database.get(key)?.map(Arc::new))
    }

    /// Returns the keys from `start` up to but not including `end`, in order.
    pub fn keys(&self, start: &str, end: &str) -> Result<Vec<String>> {
        // The queue is read before the database, so that a write which moves from one to the other is not missed.
        let pending: Vec<(String, bool)> = locked(&self.state)
            .pending
            .range(start.to_owned()..end.to_owned())
            .map(|(key, write)| (key.clone(), write.value.is_some()))
            .collect();
        let mut keys = BTreeSet::from_iter(self.database.keys(start, end)?);
        for (key, exists) in pending {
            if exists {
                keys.insert(key);
            } else {
                keys.remove(&key);
            }
        }
        Ok(keys.into_iter().collect())
    }

    /// Queues a batch. `openings` is the value that the batch stores for the timeline, if it stores one.
    pub fn push(&self, batch: Batch, openings: Option<Openings>) {
        let mut state = locked(&self.state);
        let was_idle = state.pending.is_empty();
        state.last_number += 1;
        let batch_number = state.last_number;
        for (key, value) in batch.into_writes() {
            let value = value.map(Arc::new);
            state.pending.insert(key, PendingWrite { batch_number, value });
        }
        if openings.is_some() {
            state.openings = openings;
        }
        if was_idle {
            self.has_work.notify_one();
        }
    }

    /// Fails while writes cannot be put on disk.
    pub fn check_writable(&self) -> Result<()> {
        self.database.check_exists()?;
        match &locked(&self.state).failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(()),
        }
    }

    /// Waits until every write that is queued by now is on disk, or an attempt to put it there has failed.
    pub async fn saved(&self) -> Result<()> {
        if locked(&self.state).pending.is_empty() {
            return self.database.check_exists();
        }
        match self.join_next_group() {
            Some(result) => result.await.unwrap_or_else(|_| Err(thread_ended())),
            None => self.flush(),
        }
    }

    /// Asks the writing thread for a group. Returns `None` if there is no such thread.
    fn join_next_group(&self) -> Option<oneshot::Receiver<Result<()>>> {
        let mut state = locked(&self.state);
        if state.is_closed || !self.folder.machine().has_threads() {
            return None;
        }
        let (sender, receiver) = oneshot::channel();
        state.waiters.push(sender);
        self.has_work.notify_one();
        Some(receiver)
    }

    /// Puts every queued write on disk, on the calling thread. This call blocks, unless nothing is queued.
    pub fn flush(&self) -> Result<()> {
        self.database.check_exists()?;
        if locked(&self.state).pending.is_empty() {
            return Ok(());
        }
        let mut counter = locked(&self.counter);
        let (group, number, openings) = {
            let state = locked(&self.state);
            (state.pending.clone(), state.last_number, state.openings.clone())
        };
        // Another thread may have written the group while this one waited for the lock.
        if group.is_empty() {
            return Ok(());
        }
        let result = self.write_group(&group, number);
        if result.is_ok() {
            self.timeline.record_saved(number, openings.as_ref());
            counter.record_durable(number);
        }
        let mut state = locked(&self.state);
        state.failure = result.clone().err();
        if result.is_ok() {
            state.pending.retain(|_, write| write.batch_number > number);
        }
        result
    }

    fn write_group(&self, group: &BTreeMap<String, PendingWrite>, number: u64) -> Result<()> {
        self.folder
            .machine()
            .before_write()
            .map_err(|error| Diagnostic::io("write", &self.folder.path().join(DATABASE_DIR), error))?;
        let count = number.to_string();
        let changes = group
            .iter()
            .map(|(key, write)| (key.as_str(), write.value.as_deref().map(Vec::as_slice)));
        self.database
            .write(changes.chain([(WRITE_COUNT, Some(count.as_bytes()))]))
    }

    /// Writes one group after another, until the queue is closed. This is the body of the writing thread.
    pub fn write_until_closed(&self) {
        while let Some(waiters) = self.wait_for_group() {
            let result = self.flush();
            for waiter in waiters {
                let _ = waiter.send(result.clone());
            }
        }
    }

    /// Blocks until a group is due, and returns those who wait for it. Returns `None` once the queue is closed.
    fn wait_for_group(&self) -> Option<Vec<oneshot::Sender<Result<()>>>> {
        let is_unwanted = |state: &mut State| state.waiters.is_empty() && !state.is_closed;
        let state = self
            .has_work
            .wait_while(locked(&self.state), |state| {
                state.pending.is_empty() && is_unwanted(state)
            })
            .unwrap_or_else(PoisonError::into_inner);
        let delay = if state.failure.is_some() {
            RETRY_DELAY
        } else {
            GATHERING_TIME
        };
        let (mut state, _) = self
            .has_work
            .wait_timeout_while(state, delay, is_unwanted)
            .unwrap_or_else(PoisonError::into_inner);
        if state.is_closed && state.waiters.is_empty() {
            return None;
        }
        Some(std::mem::take(&mut state.waiters))
    }

    /// Tells the writing thread to end.
    pub fn close(&self) {
        locked(&self.state).is_closed = true;
        self.has_work.notify_one();
    }
}

fn thread_ended() -> Diagnostic {
    Diagnostic::error(Code::Internal, "the store's thread has ended").help("restart trueup, and please report this")
}
