//! Gives a rendering what it reads: source files, Overrides, and live objects whose generated values must be kept.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use crate::base::{Diagnostic, Json, Placeholder, RepoPath, Value, locked, yaml};
use crate::model::plan::{Inputs, ResolvedOverride, Stop};
use crate::model::source::{Source, SourceFile, objects};
use crate::model::spec::{KubernetesOptions, ValueSource};
use crate::provider::kubernetes::api::Api;
use crate::provider::kubernetes::apply::first_failure;
use crate::provider::kubernetes::discovery;
use crate::provider::kubernetes::value_sources::{self, Use};
use crate::provider::{Purpose, ResourceContext};

/// Reads the inputs of one rendering, and collects the secrets that turn up along the way.
pub struct Sources<'a> {
    pub inputs: &'a Inputs,
    pub cx: &'a ResourceContext,
    /// The secrets that have been decrypted, generated or looked up so far.
    secrets: Mutex<BTreeSet<String>>,
    /// Whether encrypted files are read with decoys in place of their secrets.
    uses_decoys: bool,
}

impl<'a> Sources<'a> {
    pub fn new(inputs: &'a Inputs, cx: &'a ResourceContext) -> Self {
        Self {
            inputs,
            cx,
            secrets: Mutex::default(),
            uses_decoys: false,
        }
    }

    /// Creates the sources for a rendering that is only compared with the real one.
    ///
    /// The secrets in `inputs` must already have been replaced with decoys.
    pub fn with_decoys(inputs: &'a Inputs, cx: &'a ResourceContext) -> Self {
        Self {
            uses_decoys: true,
            ..Self::new(inputs, cx)
        }
    }

    /// Returns a file's content, decrypted and with variables substituted.
    pub fn read(&self, source: &Source, path: &RepoPath, file: &SourceFile) -> Result<Arc<[u8]>, Diagnostic> {
        if self.uses_decoys {
            return self.cx.read_decoys(self.inputs, source, path, file);
        }
        self.cx
            .read_source(self.inputs, source, path, file, &|secret| self.add_secret(secret))
    }

    /// Whether the inputs, or the files that were read so far, contain a secret.
    ///
    /// The placeholder that an offline command has in place of a secret does not count.
    pub fn has_secrets(&self) -> bool {
        let is_real_secret = |secret: &str| !Placeholder::Secret.is_in(secret);
        let mut input_secrets = self.inputs.values().flat_map(Value::secrets);
        input_secrets.any(|secret| is_real_secret(&secret.expose_text()))
            || locked(&self.secrets).iter().any(|secret| is_real_secret(secret))
    }

    /// Returns an Override's content: its file if it has one, and otherwise its inline values as YAML.
    pub fn override_content(&self, overlay: &ResolvedOverride<Value>) -> Result<Vec<u8>, Diagnostic> {
        if let Some(source) = &overlay.source
            && let Some((path, file)) = source.files.first_key_value()
        {
            return Ok(self.read(source, path, file)?.to_vec());
        }
        Ok(yaml::inline(&overlay.values.expose()).into_bytes())
    }

    /// Returns what the entry at `index` of `valuesFrom` or `substitute.from` gives, or `None` if it is optional and
    /// missing. The result is `Value::Unknown` if an offline command cannot read it.
    pub fn value_source(&self, entry: &ValueSource, purpose: Use, index: usize) -> Result<Option<Value>, Diagnostic> {
        let Some(name) = &entry.file else {
            return Ok(match &self.inputs.from_target {
                Some(Value::Map(contents)) => contents.get(&purpose.key(index)).cloned(),
                _ => Some(Value::Unknown),
            });
        };
        let source = &self.inputs.source;
        let limits = &self.cx.tools.config.limits;
        let path = source.dir.join(name)?;
        let mut manifests = Vec::new();
        if let Some(file) = source.files.get(&path) {
            manifests =
                objects(&self.read(source, &path, file)?, limits).map_err(|error| error.in_file(&path, file.blob))?;
        }
        let kind = format!("{:?}", entry.kind);
        let object = manifests
            .iter()
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == entry.name);
        let content = value_sources::content_of(entry, object, purpose, limits)?;
        for secret in content.iter().flat_map(Value::secret_texts) {
            self.add_secret(secret);
        }
        Ok(content)
    }

    /// Records a secret to store with the rendering.
    ///
    /// The secret is masked from this moment on, so that an error later in the rendering cannot show it.
    pub fn add_secret(&self, secret: String) {
        if !self.uses_decoys {
            self.cx.redactor.learn_text(&secret);
            locked(&self.secrets).insert(secret);
        }
    }

    pub fn into_secrets(self) -> Vec<String> {
        let secrets = self.secrets.into_inner().unwrap_or_else(PoisonError::into_inner);
        secrets.into_iter().collect()
    }

    /// Connects to the resource's cluster. Returns `None` if the command is offline.
    pub async fn connect(&self) -> Result<Option<Api>, Stop> {
        if self.cx.purpose == Purpose::Offline {
            return Ok(None);
        }
        let route = self.cx.tools.cluster_connection(self.inputs)?;
        let api = Api::connect(&self.cx.tools, &route, &self.cx.env.project).await?;
        Ok(Some(api))
    }

    /// Reads each of `objects` from the cluster. An entry is `None` if the object is missing or the command is offline.
    pub async fn live_objects(&self, objects: &[Json], options: &KubernetesOptions) -> Result<Vec<Option<Json>>, Stop> {
        if objects.is_empty() {
            return Ok(Vec::new());
        }
        let Some(api) = self.connect().await? else {
            return Ok(vec![None; objects.len()]);
        };
        let default_namespace = options.namespace.as_ref().unwrap_or(&api.cluster.namespace);
        let mut results = Vec::new();
        for object in objects {
            results.push(read_live_object(&api, object, default_namespace).await);
        }
        first_failure(results)
    }
}

/// Reads one object from the cluster. Returns `None` if it is missing, or if the cluster does not serve its kind.
async fn read_live_object(api: &Api, object: &Json, default_namespace: &str) -> Result<Option<Json>, Stop> {
    let Some(located) = discovery::locate(api, vec![object.clone()], default_namespace)
        .await?
        .pop()
    else {
        return Ok(None);
    };
    match &located.endpoint {
        Some(endpoint) if located.served => api.get(&endpoint.path(&located.key), &located.key.to_string()).await,
        _ => Ok(None),
    }
}
