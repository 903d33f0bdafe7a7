//! Defines what all runs share: the store, the providers' tools, and a few things that are kept in memory.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use super::health::Sightings;
use super::plan::survey::Surveys;
use super::read_only::ReadOnlyStore;
use crate::base::{Digest, EnvId, Log, Timestamp};
use crate::infra::store::Store;
use crate::provider::{SharedWork, Tools};
use crate::repo::Causes;
use crate::view::EnvView;

/// Everything that a run needs from the daemon. A reload of the config file makes new `Services`.
#[derive(Clone)]
pub struct Services {
    pub store: Arc<Store>,
    pub tools: Tools,
    pub surveys: Arc<Surveys>,
    pub sightings: Arc<Sightings>,
    /// The looks that gates are waiting for, by the environments that they are about.
    pub gate_looks: Arc<SharedWork<BTreeSet<EnvId>, ()>>,
    /// Searches the repository's history. Only services that run environments have this.
    pub causes: Option<Arc<Causes>>,
    /// The logs of the runs that are under way.
    pub recordings: Arc<Mutex<HashMap<EnvId, Recording>>>,
    /// Each environment's last preview. It is set only under `serve --observe`, where nothing is ever applied.
    pub observed: Option<Arc<Mutex<Observations>>>,
}

/// The part of `Services` that planning and previews are given. It cannot write to the store.
#[derive(Clone, Copy)]
pub struct ReadOnlyServices<'a> {
    pub store: ReadOnlyStore<'a>,
    pub tools: &'a Tools,
    pub surveys: &'a Surveys,
    pub causes: Option<&'a Causes>,
}

/// The last preview of each environment, with the fingerprint of the blueprint that was previewed.
pub type Observations = HashMap<EnvId, (Option<Digest>, EnvView)>;

/// The id and the log of a run that is under way.
#[derive(Clone, Default)]
pub struct Recording {
    pub id: String,
    pub started: Timestamp,
    pub log: Log,
    /// The ids of the queued actions that the run carries out.
    pub orders: Vec<String>,
}

impl Services {
    pub fn new(store: Arc<Store>, tools: Tools) -> Self {
        Self {
            store,
            tools,
            surveys: Arc::default(),
            sightings: Arc::default(),
            gate_looks: Arc::default(),
            causes: None,
            recordings: Arc::default(),
            observed: None,
        }
    }

    pub fn read_only(&self) -> ReadOnlyServices<'_> {
        ReadOnlyServices {
            store: ReadOnlyStore::from(&*self.store),
            tools: &self.tools,
            surveys: &self.surveys,
            causes: self.causes.as_deref(),
        }
    }
}
