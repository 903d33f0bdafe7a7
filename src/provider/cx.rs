use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use tokio_util::sync::CancellationToken;

use super::downloads::Downloads;
use crate::base::{Blobs, Digest, DigestKey, EnvId, Redactor, Secret};
use crate::config::Config;
use crate::connect::Connections;
use crate::exec::Runner;
use crate::plan::{Action, Change, FirstName, Inputs, Item, MaskedDiff, Owned};
use crate::source::Reader;

/// What all resources share.
#[derive(Clone)]
pub struct Tools {
    pub config: Arc<Config>,
    pub blobs: Arc<dyn Blobs>,
    pub runner: Arc<Runner>,
    pub connections: Arc<Connections>,
    /// The mark of this state folder. `None` for a plan that has none, and so no inventory.
    pub instance: Option<String>,
    pub digest_key: DigestKey,
    pub files_root: PathBuf,
    /// Whether charts may be fetched.
    pub fetches: bool,
    pub downloads: Downloads,
    /// Interrupts even an apply.
    pub shutdown: CancellationToken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// With no connection and no secret.
    Offline,
    Preview,
    Sync,
    Drift,
}

/// One resource's surroundings for one run.
#[derive(Clone)]
pub struct Cx {
    pub tools: Tools,
    pub env: EnvId,
    pub stage: String,
    pub resource: String,
    /// For what must not change with a rename.
    pub first_name: FirstName,
    pub purpose: Purpose,
    /// A folder for this resource alone, and the key for what is kept there.
    pub state_dir: PathBuf,
    pub state_key: Secret<String>,
    pub redactor: Redactor,
    pub journal: Journal,
    /// Interrupts anything but an apply.
    pub superseded: CancellationToken,
}

impl Cx {
    /// Live progress.
    pub fn note(&self, text: &str) {
        let text = self.redactor.redact(text);
        match self.purpose {
            Purpose::Offline | Purpose::Drift => tracing::debug!(env = %self.env, resource = self.resource, "{text}"),
            Purpose::Preview | Purpose::Sync => tracing::info!(env = %self.env, resource = self.resource, "{text}"),
        }
    }

    /// It has no key to decrypt with.
    pub fn reader<'a>(&'a self, inputs: &'a Inputs) -> Reader<'a> {
        Reader {
            blobs: &*self.tools.blobs,
            scope: &inputs.scope,
            keys: None,
            limits: &self.tools.config.limits,
            on_secret: &drop,
        }
    }

    /// The change for an item in a place that the connection no longer reaches.
    pub fn out_of_reach(&self, item: &Item) -> Change {
        let diff = MaskedDiff::default()
            .noted("only forgotten: it is in a place that trueup no longer reaches", &self.redactor);
        Change { takes_over: true, ..Change::new(Action::Delete, &item.key, diff, Digest::of(item)) }
    }
}

/// What a session has done and learnt, kept even when it then fails.
#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Entries>>);

#[derive(Default)]
pub struct Entries {
    /// `None` for an item that is gone.
    pub items: Vec<(Item, Option<Owned>)>,
    /// The ids of the changes that were made.
    pub done: BTreeSet<String>,
}

impl Journal {
    pub fn record(&self, item: &Item, owned: Option<Owned>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).items.push((item.clone(), owned));
    }

    pub fn done(&self, change: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).done.insert(change.to_owned());
    }

    pub fn take(&self) -> Entries {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
