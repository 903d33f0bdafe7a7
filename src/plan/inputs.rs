use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::Stop;
use crate::base::{Diagnostic, Digest, Json, Value};
use crate::expr::Scope;
use crate::source::{ProviderId, Source};
use crate::spec::ProviderOptions;

/// All that a provider needs. The last applied copy is kept, sealed, so repair and removal need nothing of today's Git.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inputs {
    pub provider: ProviderId,
    pub options: Value,
    pub source: Arc<Source>,
    pub connection: String,
    /// What the source's expressions can read. `var` is always there.
    pub scope: Scope,
    pub env: BTreeMap<String, Value>,
    /// Files for the workspace, by path, in base64.
    pub files: BTreeMap<String, Value>,
    pub immutable: BTreeSet<String>,
}

impl Inputs {
    pub fn digest(&self) -> Digest {
        Digest::of(&(
            self.provider,
            &self.options,
            self.source.digest(),
            &self.connection,
            &self.scope,
            &self.env,
            &self.files,
        ))
    }

    pub fn variables(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.scope
            .get("var")
            .into_iter()
            .flat_map(|variables| match variables {
                Value::Map(variables) => Some(variables),
                _ => None,
            })
            .flatten()
    }

    pub fn values(&self) -> impl Iterator<Item = &Value> {
        self.scope.values().chain(self.env.values()).chain(self.files.values()).chain([&self.options])
    }

    /// Every secret in them, a secret file's content included.
    pub fn secrets(&self) -> Vec<Value> {
        let files = self.files.values().filter(|file| file.has_secret());
        let contents = files.filter_map(|file| STANDARD.decode(file.expose_text()).ok());
        let contents = contents.map(|bytes| Value::from(&*String::from_utf8_lossy(&bytes)).secret_if(true));
        self.values().flat_map(Value::secrets).cloned().chain(contents).collect()
    }

    pub fn options(&self) -> Result<ProviderOptions, Stop> {
        if self.options.has_unknown() {
            return Err(Stop::Unknown);
        }
        let json = self.options.expose();
        serde_json::from_value(if json.is_null() { Json::Object(serde_json::Map::new()) } else { json }).map_err(|_| {
            Stop::Fail(
                Diagnostic::error("invalid-value", "`providerOptions` cannot be read").help("check its expressions"),
            )
        })
    }
}
