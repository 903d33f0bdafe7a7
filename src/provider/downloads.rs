//! Caches downloads in memory, so that the environments that use the same chart share one download.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use crate::base::{Digest, locked};
use crate::model::plan::Stop;

/// The whole cache is emptied once it has grown beyond this size.
const MAX_CACHED_BYTES: usize = 64 << 20;

/// A download's content. The cell is empty until the download has succeeded.
type Entry = Arc<OnceCell<Arc<[u8]>>>;

/// A cache of downloads. Its clones share the same entries.
#[derive(Clone, Default)]
pub struct Downloads(Arc<Mutex<HashMap<Digest, Entry>>>);

impl Downloads {
    /// Returns the content that is cached under `key`, or runs `fetch` and caches its result.
    ///
    /// Concurrent callers with the same key wait for one download. A failure is not cached.
    pub async fn get_or_fetch(
        &self,
        key: Digest,
        fetch: impl Future<Output = Result<Arc<[u8]>, Stop>>,
    ) -> Result<Arc<[u8]>, Stop> {
        let entry = self.entry(key);
        entry.get_or_try_init(|| fetch).await.cloned()
    }

    fn entry(&self, key: Digest) -> Entry {
        let mut entries = locked(&self.0);
        let cached_bytes: usize = entries
            .values()
            .filter_map(|entry| entry.get())
            .map(|bytes| bytes.len())
            .sum();
        if cached_bytes > MAX_CACHED_BYTES {
            entries.clear();
        }
        entries.entry(key).or_default().clone()
    }
}
