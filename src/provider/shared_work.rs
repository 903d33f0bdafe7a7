//! Lets callers that need the same thing at the same time share one piece of work.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use tokio_util::sync::CancellationToken;

use crate::base::locked;
use crate::model::plan::Stop;

/// Work that is under way, by key. This is no cache: a result is dropped once all who waited for it have it.
pub struct SharedWork<K, V>(Mutex<BTreeMap<K, Weak<Slot<V>>>>);

/// What the callers with one key share.
struct Slot<V> {
    /// How many times the work has been started.
    starts: AtomicU64,
    /// The last result. Whoever does the work holds this lock meanwhile.
    last: tokio::sync::Mutex<Option<Finished<V>>>,
}

struct Finished<V> {
    /// Which start this is the result of, counting from 1.
    start: u64,
    result: Result<V, Stop>,
}

impl<K, V> Default for SharedWork<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> SharedWork<K, V> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }
}

impl<K: Ord, V: Clone> SharedWork<K, V> {
    /// Returns the result of the work that is under way for `key`, or else does `work`. This suits work whose result
    /// follows from its key alone.
    pub async fn join(
        &self,
        key: K,
        cancel: &CancellationToken,
        work: impl Future<Output = Result<V, Stop>>,
    ) -> Result<V, Stop> {
        self.slot(key).result_after(0, cancel, work).await
    }

    /// Returns the result of work for `key` that began after this call. This suits work that reads something which can
    /// change. All who call while it is being read share the next reading.
    pub async fn join_next(
        &self,
        key: K,
        cancel: &CancellationToken,
        work: impl Future<Output = Result<V, Stop>>,
    ) -> Result<V, Stop> {
        let slot = self.slot(key);
        let earlier_starts = slot.starts.load(Ordering::SeqCst);
        slot.result_after(earlier_starts, cancel, work).await
    }

    fn slot(&self, key: K) -> Arc<Slot<V>> {
        let mut slots = locked(&self.0);
        if let Some(slot) = slots.get(&key).and_then(Weak::upgrade) {
            return slot;
        }
        slots.retain(|_, slot| slot.strong_count() > 0);
        let slot = Arc::new(Slot {
            starts: AtomicU64::new(0),
            last: tokio::sync::Mutex::new(None),
        });
        slots.insert(key, Arc::downgrade(&slot));
        slot
    }
}

impl<V: Clone> Slot<V> {
    async fn result_after(
        &self,
        earlier_starts: u64,
        cancel: &CancellationToken,
        work: impl Future<Output = Result<V, Stop>>,
    ) -> Result<V, Stop> {
        let mut last = cancel
            .run_until_cancelled(self.last.lock())
            .await
            .ok_or(Stop::Superseded)?;
        if let Some(finished) = &*last
            && finished.start > earlier_starts
        {
            return finished.result.clone();
        }
        let start = self.starts.fetch_add(1, Ordering::SeqCst) + 1;
        let result = work.await;
        // Work that was cancelled says nothing to the others, so the next of them does it again.
        if !cancel.is_cancelled() {
            let result = result.clone();
            *last = Some(Finished { start, result });
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    /// Takes a moment, and returns how many times it has been started.
    async fn count(starts: &AtomicU64) -> Result<u64, Stop> {
        let number = starts.fetch_add(1, Ordering::SeqCst) + 1;
        tokio::task::yield_now().await;
        Ok(number)
    }

    fn numbers(results: Vec<Result<u64, Stop>>) -> Vec<u64> {
        results.into_iter().map(Result::unwrap).collect()
    }

    #[tokio::test]
    async fn callers_share_work_that_is_under_way_and_nothing_is_kept() {
        let (shared, starts, cancel) = (SharedWork::new(), AtomicU64::new(0), CancellationToken::new());
        let calls = ["a", "a", "b", "a"].map(|key| shared.join(key, &cancel, count(&starts)));
        assert_eq!(numbers(join_all(calls).await), [1, 1, 2, 1]);
        assert_eq!(shared.join("a", &cancel, count(&starts)).await.unwrap(), 3);
    }

    #[tokio::test]
    async fn a_reading_that_began_before_the_call_is_not_shared() {
        let (shared, starts, cancel) = (SharedWork::new(), AtomicU64::new(0), CancellationToken::new());
        let calls = [(); 4].map(|()| shared.join_next((), &cancel, count(&starts)));
        assert_eq!(numbers(join_all(calls).await), [1, 2, 2, 2]);
    }

    #[tokio::test]
    async fn cancelled_work_is_done_again_by_the_next_caller() {
        let (shared, starts) = (SharedWork::new(), AtomicU64::new(0));
        let (cancelled, other) = (CancellationToken::new(), CancellationToken::new());
        let interrupted = async {
            tokio::task::yield_now().await;
            cancelled.cancel();
            Err(Stop::Superseded)
        };
        let (first, second) = tokio::join!(
            shared.join((), &cancelled, interrupted),
            shared.join((), &other, count(&starts))
        );
        assert!(first.is_err());
        assert_eq!(second.unwrap(), 1);
    }
}
