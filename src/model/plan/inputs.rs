//! Defines the inputs of a resource: everything that a provider needs to plan and apply it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::{Stop, Workflow};
use crate::base::expr::Scope;
use crate::base::{Checkout, Code, Diagnostic, Digest, Json, Value};
use crate::model::source::Source;
use crate::model::spec::{IgnoreRule, OverrideFormat, ProviderId, ProviderOptions};

/// Everything that a provider needs to plan and apply one resource.
///
/// The inputs that were last applied are stored encrypted, so that a repair or a removal does not depend on what Git
/// declares at that time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inputs {
    pub provider: ProviderId,
    /// The resource's `providerOptions`, with their expressions evaluated.
    pub options: Value,
    pub source: Arc<Source>,
    /// The name of a connection in the config file.
    pub connection: String,
    /// The values that expressions in the source can read. The root `var` is always present.
    pub scope: Scope,
    /// The environment variables for the provider's program.
    pub env: BTreeMap<String, Value>,
    /// Extra files for the workspace, by path. Their content is in base64.
    pub files: BTreeMap<String, Value>,
    /// The names of the variables whose values must not change after they have been applied.
    pub immutable: BTreeSet<String>,
    #[serde(default)]
    pub overrides: Vec<ResolvedOverride<Value>>,
    /// The rules that say which differences do not count as drift.
    #[serde(default)]
    pub ignore: Vec<IgnoreRule>,
    /// The resource's hooks and tasks.
    pub workflow: Option<Workflow>,
    /// The agent on which the provider's program runs. The agent is not part of the digest.
    pub agent: String,
    /// A kubeconfig to use in place of the connection.
    pub cluster: Option<Value>,
    /// The state of the repository that a module's program sees. If it is `None`, the program sees only the files in
    /// `source`. The checkout is not part of the digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkout: Option<Checkout>,
    /// For a module, a digest of the outputs of the environments that its environment depends on. This field is not
    /// part of the digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dependencies: Option<Digest>,
    /// Gives a module's inputs a new digest when the inputs are otherwise the same, but something else that the module
    /// reads has changed its plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Digest>,
    /// The values that the options take from the target, in a form that only the provider knows. This is `None` if they
    /// take none, or if the command is offline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_target: Option<Value>,
}

/// An Override that applies to a resource. Its content is either in `values` or in the only file of `source`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolvedOverride<V> {
    pub name: String,
    pub format: OverrideFormat,
    /// Whether the Override selects this resource by name. If so, it is a mistake for the Override to change nothing.
    pub by_name: bool,
    pub values: V,
    pub source: Option<Arc<Source>>,
}

impl<V: Serialize> ResolvedOverride<V> {
    /// Returns a digest of what the Override does. Its name is left out, so that renaming it changes nothing.
    pub fn digest(&self) -> Digest {
        let source_digest = self.source.as_ref().map(|source| source.digest());
        Digest::of(&(self.format, self.by_name, &self.values, source_digest))
    }
}

impl Inputs {
    /// Returns the inputs of a resource that has only a source and options, for a rendering outside any environment.
    pub fn bare(provider: ProviderId, options: Value, source: Source) -> Self {
        Self {
            provider,
            options,
            source: Arc::new(source),
            connection: String::new(),
            scope: Scope::from([("var".to_owned(), Value::Map(BTreeMap::new()))]),
            env: BTreeMap::new(),
            files: BTreeMap::new(),
            immutable: BTreeSet::new(),
            overrides: Vec::new(),
            ignore: Vec::new(),
            workflow: None,
            agent: String::new(),
            cluster: None,
            checkout: None,
            dependencies: None,
            revision: None,
            from_target: None,
        }
    }

    /// Returns a digest that changes whenever the resource must be deployed again.
    pub fn digest(&self) -> Digest {
        let override_digests: Vec<Digest> = self.overrides.iter().map(ResolvedOverride::digest).collect();
        let mut content_digest = Digest::of(&(
            self.provider,
            &self.options,
            self.source.digest(),
            &self.connection,
            &self.scope,
            &self.env,
            &self.files,
            override_digests,
            &self.ignore,
            self.workflow.as_ref().map(Workflow::digest),
            &self.cluster,
        ));
        if let Some(values) = &self.from_target {
            content_digest = Digest::of(&(content_digest, values));
        }
        match self.revision {
            Some(revision) => Digest::of(&(content_digest, revision)),
            None => content_digest,
        }
    }

    /// Returns a digest of what a module may read besides these inputs: the rest of the repository, Git modules, and
    /// the outputs of other environments.
    pub fn external_digest(&self) -> Digest {
        Digest::of(&(&self.checkout, &self.source.git_modules, self.dependencies))
    }

    /// Returns the resource's source, followed by the sources of its overrides.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        let override_sources = self.overrides.iter().filter_map(|entry| entry.source.as_deref());
        std::iter::once(&*self.source).chain(override_sources)
    }

    /// Returns the name and value of each of the resource's variables.
    pub fn variables(&self) -> impl Iterator<Item = (&String, &Value)> {
        let variables = match self.scope.get("var") {
            Some(Value::Map(variables)) => Some(variables),
            _ => None,
        };
        variables.into_iter().flatten()
    }

    /// Returns every value that the provider can read. The values that only the workflow reads are left out.
    pub fn values(&self) -> impl Iterator<Item = &Value> {
        let override_values = self.overrides.iter().map(|entry| &entry.values);
        self.scope
            .values()
            .chain(self.env.values())
            .chain(self.files.values())
            .chain([&self.options])
            .chain(override_values)
            .chain(&self.cluster)
            .chain(&self.from_target)
    }

    /// Returns every secret in the inputs. A secret file is returned both in base64 and decoded.
    pub fn secrets(&self) -> Vec<Value> {
        let workflow_values = self.workflow.iter().flat_map(|workflow| workflow.scope.values());
        let mut secrets: Vec<Value> = self
            .values()
            .chain(workflow_values)
            .flat_map(Value::secrets)
            .cloned()
            .collect();
        for file in self.files.values().filter(|file| file.has_secret()) {
            if let Ok(bytes) = STANDARD.decode(file.expose_text()) {
                secrets.push(Value::from(&*String::from_utf8_lossy(&bytes)).secret_if(true));
            }
        }
        secrets
    }

    /// Returns a copy of the inputs in which each secret that a rendering can read is replaced by a decoy. Comparing
    /// the two renderings shows which text was derived from a secret.
    pub fn with_decoys(&self) -> Self {
        let mut copy = self.clone();
        let override_values = copy.overrides.iter_mut().map(|entry| &mut entry.values);
        for value in copy
            .scope
            .values_mut()
            .chain([&mut copy.options])
            .chain(&mut copy.from_target)
            .chain(override_values)
        {
            *value = value.with_decoys();
        }
        copy
    }

    /// Replaces the text `old` by `new` in every secret, including the content of secret files.
    pub fn replace_secret(&mut self, old: &str, new: &str) {
        let override_values = self.overrides.iter_mut().map(|entry| &mut entry.values);
        let workflow_values = self
            .workflow
            .iter_mut()
            .flat_map(|workflow| workflow.scope.values_mut());
        let values = self
            .scope
            .values_mut()
            .chain(self.env.values_mut())
            .chain([&mut self.options])
            .chain(override_values)
            .chain(&mut self.cluster)
            .chain(&mut self.from_target)
            .chain(workflow_values);
        for value in values {
            value.replace_secret(old, new);
        }
        for file in self.files.values_mut().filter(|file| file.has_secret()) {
            let Ok(Ok(text)) = STANDARD.decode(file.expose_text()).map(String::from_utf8) else {
                continue;
            };
            let mut content = Value::Text(text).secret_if(true);
            content.replace_secret(old, new);
            *file = Value::Text(STANDARD.encode(content.expose_text())).secret_if(true);
        }
    }

    /// Parses the provider options. Returns `Stop::UnknownOutput` if they read an output that does not exist yet.
    pub fn options(&self) -> Result<ProviderOptions, Stop> {
        if self.options.has_unknown() {
            return Err(Stop::UnknownOutput);
        }
        self.options_with_placeholders()
    }

    /// Parses the provider options, with a placeholder for any text that is not known yet.
    pub fn options_with_placeholders(&self) -> Result<ProviderOptions, Stop> {
        let json = match self.options.expose() {
            Json::Null => Json::Object(serde_json::Map::new()),
            json => json,
        };
        // The parser's own message is dropped, because it could quote a secret.
        serde_json::from_value(json).map_err(|_| {
            let error = Diagnostic::error(Code::InvalidValue, "`providerOptions` cannot be read");
            Stop::Fail(error.help("check its expressions"))
        })
    }
}
