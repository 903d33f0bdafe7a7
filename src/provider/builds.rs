//! Caches what programs such as kustomize and Helm print, so that each set of inputs is built once.
//!
//! A run, the survey before a prune, a preview and an offline check may all need the same build within minutes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::SharedWork;
use crate::base::{Digest, locked};
use crate::model::plan::Stop;

/// The oldest outputs are dropped once all of them together are larger than this.
const MAX_CACHED_BYTES: usize = 32 << 20;

/// An output can contain decrypted secrets, so it is not kept for longer than it is likely to be needed.
const LIFETIME: Duration = Duration::from_secs(600);

/// A cache of builds. Its clones share the same entries.
#[derive(Clone, Default)]
pub struct Builds {
    /// The outputs, oldest first.
    finished: Arc<Mutex<VecDeque<Build>>>,
    under_way: Arc<SharedWork<Digest, Arc<[u8]>>>,
}

struct Build {
    inputs: Digest,
    output: Arc<[u8]>,
    ended: Instant,
}

impl Builds {
    /// Returns a cache that shares its outputs with this one, but whose builds nobody here ever waits for. Previews use
    /// such a cache, so that they cannot delay a sync.
    pub fn with_own_queue(&self) -> Self {
        Self {
            finished: self.finished.clone(),
            under_way: Arc::default(),
        }
    }

    /// Returns the output for `inputs`, which must cover everything that `build` reads. A failure is not cached.
    pub async fn get_or_build(
        &self,
        inputs: Digest,
        cancel: &CancellationToken,
        build: impl Future<Output = Result<Vec<u8>, Stop>>,
    ) -> Result<Arc<[u8]>, Stop> {
        let find_or_build = async {
            if let Some(output) = self.find(inputs) {
                return Ok(output);
            }
            let output: Arc<[u8]> = build.await?.into();
            self.add(inputs, output.clone());
            Ok(output)
        };
        self.under_way.join(inputs, cancel, find_or_build).await
    }

    pub fn drop_expired(&self) {
        locked(&self.finished).retain(|build| build.ended.elapsed() < LIFETIME);
    }

    fn find(&self, inputs: Digest) -> Option<Arc<[u8]>> {
        let finished = locked(&self.finished);
        let build = finished.iter().rfind(|build| build.inputs == inputs)?;
        Some(build.output.clone())
    }

    fn add(&self, inputs: Digest, output: Arc<[u8]>) {
        let mut finished = locked(&self.finished);
        let ended = Instant::now();
        finished.push_back(Build { inputs, output, ended });
        let mut total_bytes: usize = finished.iter().map(|build| build.output.len()).sum();
        while total_bytes > MAX_CACHED_BYTES
            && let Some(oldest) = finished.pop_front()
        {
            total_bytes -= oldest.output.len();
        }
    }
}
