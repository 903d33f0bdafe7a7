//! What has been fetched, so that many environments share one download.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

use crate::base::{Digest, locked};
use crate::plan::Stop;

const KEPT_BYTES: usize = 64 << 20;

type Download = Arc<OnceCell<Arc<[u8]>>>;

#[derive(Clone, Default)]
pub struct Downloads(Arc<Mutex<HashMap<Digest, Download>>>);

impl Downloads {
    pub async fn get(
        &self,
        name: Digest,
        fetch: impl Future<Output = Result<Arc<[u8]>, Stop>>,
    ) -> Result<Arc<[u8]>, Stop> {
        let download = {
            let mut all = locked(&self.0);
            if all.values().filter_map(|one| one.get()).map(|bytes| bytes.len()).sum::<usize>() > KEPT_BYTES {
                all.clear();
            }
            all.entry(name).or_default().clone()
        };
        download.get_or_try_init(|| fetch).await.cloned()
    }
}
