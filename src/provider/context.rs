//! What a provider is given for one resource in one run: its identity, its folder, its log and its redactor.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{DataKeys, Journal, Tools};
use crate::base::{Digest, EnvId, Log, Redactor, RepoPath, Result, Secret};
use crate::infra::vault::Vault;
use crate::model::plan::{Action, Change, Inputs, Item, MaskedDiff, OriginalName, Outputs};
use crate::model::source::{Keyring, Keys, Reader, Source, SourceFile};

/// What a provider's work is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A rendering with no connection and no secret.
    Offline,
    Preview,
    Sync,
    /// A drift check, or another look at a target that nobody is watching.
    Drift,
}

#[derive(Clone)]
pub struct ResourceContext {
    pub tools: Tools,
    pub env: EnvId,
    pub stage: String,
    pub resource: String,
    /// The original names. Anything that must not change with a rename is derived from these names.
    pub first_name: OriginalName,
    pub purpose: Purpose,
    /// An encrypted folder for this resource alone.
    pub vault: Vault,
    /// Whether the inputs have not been fully applied yet, or somebody has asked for them to be applied again.
    pub is_new_deploy: bool,
    /// The inputs that were last applied. They are set only in a deploy and in its preview.
    pub last_inputs: Option<Arc<Inputs>>,
    /// The outputs that `last_inputs` gave.
    pub last_outputs: Outputs,
    /// The addresses in a module that somebody has asked to replace.
    pub replacements: Vec<String>,
    pub log: Log,
    pub redactor: Redactor,
    pub journal: Journal,
    pub data_keys: DataKeys,
    /// This token is cancelled when the run is no longer needed. It interrupts anything but an apply.
    pub superseded: CancellationToken,
}

impl ResourceContext {
    /// Returns a context with no record, no state and no secret of its own.
    pub fn offline(tools: &Tools, env: &EnvId, stage: &str, resource: &str, redactor: &Redactor) -> Self {
        Self {
            tools: tools.clone(),
            env: env.clone(),
            stage: stage.to_owned(),
            resource: resource.to_owned(),
            first_name: OriginalName {
                env: env.name.clone(),
                resource: resource.to_owned(),
            },
            purpose: Purpose::Offline,
            vault: Vault::new(Default::default(), Secret::new(String::new())),
            is_new_deploy: true,
            last_inputs: None,
            last_outputs: Outputs::new(),
            replacements: Vec::new(),
            log: Log::default(),
            redactor: redactor.clone(),
            journal: Journal::default(),
            data_keys: DataKeys::default(),
            superseded: tools.shutdown.clone(),
        }
    }

    /// Reports progress to whoever is watching, and in a sync to the run's log too.
    pub fn note(&self, text: &str) {
        if self.purpose == Purpose::Sync {
            self.record(text);
        }
        let text = self.redactor.redact(text);
        match self.purpose {
            Purpose::Offline | Purpose::Drift => tracing::debug!(env = %self.env, resource = self.resource, "{text}"),
            Purpose::Preview | Purpose::Sync => tracing::info!(env = %self.env, resource = self.resource, "{text}"),
        }
    }

    pub fn warn(&self, text: &str) {
        if self.purpose == Purpose::Drift {
            return self.note(text);
        }
        self.record(&format!("warning: {text}"));
        // A command shows events at the info level as progress. This warning is logged at that level because the
        // command's result would not repeat it.
        tracing::info!(env = %self.env, resource = self.resource, "warning: {}", self.redactor.redact(text));
    }

    /// Adds a line to the run's log, and shows it nowhere else.
    pub fn record(&self, text: &str) {
        self.log
            .say(chrono::Utc::now(), &self.resource, &self.redactor.redact(text));
    }

    /// Returns a reader of the resource's files that cannot decrypt them.
    pub fn reader<'a>(&'a self, inputs: &'a Inputs) -> Reader<'a> {
        Reader {
            blobs: &*self.tools.blobs,
            scope: &inputs.scope,
            keys: Keys::None,
            limits: &self.tools.config.limits,
            on_secret: &drop,
        }
    }

    /// Reads a file and, unless offline, decrypts it. `on_secret` is given each decrypted value that is worth masking.
    pub fn read_source(
        &self,
        inputs: &Inputs,
        source: &Source,
        path: &RepoPath,
        file: &SourceFile,
        on_secret: &(dyn Fn(String) + Sync),
    ) -> Result<Arc<[u8]>> {
        let keys = self.decryption_keys(file)?;
        let learn = |secret: String| {
            self.redactor.learn_text(&secret);
            on_secret(secret);
        };
        let mut reader = self.reader(inputs);
        reader.keys = keys.as_ref().map_or(Keys::None, Keys::Given);
        reader.on_secret = &learn;
        reader.read(source, path, file)
    }

    /// Reads a file with a decoy in place of each value that SOPS has encrypted.
    pub fn read_decoys(
        &self,
        inputs: &Inputs,
        source: &Source,
        path: &RepoPath,
        file: &SourceFile,
    ) -> Result<Arc<[u8]>> {
        let keys = self.decryption_keys(file)?;
        let mut reader = self.reader(inputs);
        reader.keys = keys.as_ref().map_or(Keys::None, Keys::ForDecoys);
        reader.read(source, path, file)
    }

    fn decryption_keys(&self, file: &SourceFile) -> Result<Option<Keyring>> {
        if !file.encrypted || self.purpose == Purpose::Offline {
            return Ok(None);
        }
        Ok(Some(Keyring {
            age_keys: self.tools.connections.age_keys(&self.stage, &self.env.project)?,
            data_key: self.data_keys.of(file.blob),
        }))
    }

    /// Returns a change that only forgets an item, for when the connection no longer leads to the item's target.
    pub fn out_of_reach(&self, item: &Item) -> Change {
        let diff = MaskedDiff::default().with_note(
            "only forgotten: it is in a place that trueup no longer reaches",
            &self.redactor,
        );
        Change {
            takes_over: true,
            ..Change::new(Action::Delete, &item.key, diff, Digest::of(item))
        }
    }
}
