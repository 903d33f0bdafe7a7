//! What the engine counts for `/metrics`. A restart begins again from nothing.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::base::{Digest, EnvId, Timestamp, locked};
use crate::record::State;
use crate::resolve::Generation;
use crate::view::metrics::Counts;

#[derive(Default)]
pub struct Meter {
    counts: Mutex<Counts>,
    /// Each environment's wish, and when it was first read.
    wishes: Mutex<HashMap<EnvId, (Digest, Timestamp)>>,
}

impl Meter {
    pub(super) fn read(&self, generation: &Generation, now: Timestamp) {
        let mut wishes = locked(&self.wishes);
        for (id, wish) in generation.envs.iter().filter_map(|(id, want)| Some((id, want.wanted.fingerprint()?))) {
            if wishes.get(id).is_none_or(|(known, _)| *known != wish) {
                wishes.insert(id.clone(), (wish, now));
            }
        }
        if wishes.len() > generation.envs.len() {
            wishes.retain(|id, _| generation.envs.contains_key(id));
        }
    }

    pub(super) fn ran(&self, kind: &'static str, state: State, seconds: f64) {
        locked(&self.counts).add_run(kind, state, seconds);
    }

    pub fn counts(&self) -> Counts {
        locked(&self.counts).clone()
    }

    pub fn wanted_since(&self, id: &EnvId) -> Option<Timestamp> {
        locked(&self.wishes).get(id).map(|(_, since)| *since)
    }
}
