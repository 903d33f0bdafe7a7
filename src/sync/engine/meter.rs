//! Keeps the engine's counts for `/metrics`. The counts start again from zero at a restart.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use crate::base::{Digest, EnvId, Timestamp, locked};
use crate::model::record::State;
use crate::model::resolve::Generation;
use crate::view::metrics::RunCounts;

#[derive(Default)]
pub struct Meter {
    counts: Mutex<RunCounts>,
    wanted: Mutex<HashMap<EnvId, WantedSince>>,
}

/// What Git wants of an environment, and when that was first read.
struct WantedSince {
    fingerprint: Digest,
    since: Timestamp,
}

impl Meter {
    pub(super) fn note_generation(&self, generation: &Generation, now: Timestamp) {
        let mut wanted = locked(&self.wanted);
        for (id, want) in &generation.envs {
            if let Some(fingerprint) = want.wanted.fingerprint()
                && wanted.get(id).is_none_or(|known| known.fingerprint != fingerprint)
            {
                wanted.insert(
                    id.clone(),
                    WantedSince {
                        fingerprint,
                        since: now,
                    },
                );
            }
        }
        if wanted.len() > generation.envs.len() {
            wanted.retain(|id, _| generation.envs.contains_key(id));
        }
    }

    pub(super) fn note_run(&self, kind: &'static str, state: State, duration: Duration) {
        locked(&self.counts).add_run(kind, state, duration.as_secs_f64());
    }

    pub fn counts(&self) -> RunCounts {
        locked(&self.counts).clone()
    }

    /// Returns when the environment's latest change in Git was first read.
    pub fn wanted_since(&self, id: &EnvId) -> Option<Timestamp> {
        locked(&self.wanted).get(id).map(|wanted| wanted.since)
    }
}
