//! Connections and secrets to clients with deadlines. Nothing else reads a credential.

mod cluster;
mod kubeconfig;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

pub use cluster::{Call, Cluster, Reply};
use tokio::sync::OnceCell;

use crate::base::text::causes;
use crate::base::{Diagnostic, Result, Secret, Value};
use crate::config::{Config, RepositoryConfig, SecretRef, Setting};

const HTTP_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Connections {
    config: Arc<Config>,
    clusters: Mutex<HashMap<String, Arc<OnceCell<Arc<Cluster>>>>>,
}

impl Connections {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, clusters: Mutex::default() }
    }

    /// The same client each time, until it has failed: then the kubeconfig is read again, in case it was rotated.
    pub async fn cluster(&self, name: &str) -> Result<Arc<Cluster>> {
        let cell = {
            let mut clusters = self.clusters.lock().unwrap_or_else(PoisonError::into_inner);
            let cell = clusters.entry(name.to_owned()).or_default();
            if cell.get().is_some_and(|cluster| cluster.has_failed()) {
                *cell = Arc::default();
            }
            cell.clone()
        };
        cell.get_or_try_init(async || Cluster::connect(name, &self.config).await.map(Arc::new)).await.cloned()
    }

    /// The environment variables that a connection gives to programs.
    pub fn env(&self, name: &str) -> Result<BTreeMap<String, Value>> {
        let connection = self.config.connections.get(name);
        if connection.is_none() && name != crate::config::DEFAULT_CONNECTION {
            return Err(no_connection(name));
        }
        let settings = connection.iter().flat_map(|connection| &connection.env).map(|(key, setting)| match setting {
            Setting::Plain(text) => Ok((key.clone(), text.as_str().into())),
            Setting::Secret(place) => Ok((key.clone(), secret_value(place)?)),
        });
        settings.collect()
    }

    pub fn age_keys(&self, stage: &str, project: &str) -> Result<Vec<Secret<String>>> {
        self.config.age_keys(stage, project).map(|place| read_secret(&place)).collect()
    }

    /// A project's access to a chart repository, with its token.
    pub fn repository(&self, url: &str, project: &str) -> Result<(RepositoryConfig, Option<Secret<String>>)> {
        let access = self.config.repository_access(url, project)?;
        let token = access.token.as_ref().map(read_secret).transpose()?;
        Ok((access, token))
    }

    /// One of the operator's `secrets`. Whether the asker may have it was settled at intake.
    pub fn secret(&self, name: &str) -> Result<Option<Value>> {
        let place = self.config.secrets.get(name).and_then(|secret| secret.place());
        place
            .map(|place| secret_value(&place).map_err(|error| error.context(format!("the secret `{name}`"))))
            .transpose()
    }
}

fn secret_value(place: &SecretRef) -> Result<Value> {
    Ok(Value::from(read_secret(place)?.expose().as_str()).secret_if(true))
}

/// Read at each use, so that a rotated file takes effect. One line break at the end of a one-line file is dropped.
pub fn read_secret(place: &SecretRef) -> Result<Secret<String>> {
    let (text, name) = match place {
        SecretRef::Env { env } => {
            (std::env::var(env).map_err(|_| "it is not set".to_owned()), format!("the variable {env}"))
        }
        SecretRef::File { file } => {
            (std::fs::read_to_string(file).map_err(|error| error.to_string()), file.display().to_string())
        }
    };
    let text =
        text.map(|text| if text.lines().count() == 1 { text.trim_end_matches(['\r', '\n']).to_owned() } else { text });
    match text.and_then(|text| if text.is_empty() { Err("it is empty".to_owned()) } else { Ok(text) }) {
        Ok(text) => Ok(Secret::new(text)),
        Err(cause) => Err(Diagnostic::error("secret-missing", format!("cannot read {name}: {cause}"))
            .help("supply it where trueup runs, or correct the operator's file")),
    }
}

/// It follows no redirect, which would turn a POST into a GET that seems to succeed.
pub fn http_client(ca_file: Option<&Path>) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder().timeout(HTTP_TIMEOUT).redirect(reqwest::redirect::Policy::none());
    if let Some(file) = ca_file {
        let pem = std::fs::read(file).map_err(|error| Diagnostic::io("read", file, error))?;
        let certificates = reqwest::Certificate::from_pem_bundle(&pem)
            .map_err(|error| Diagnostic::io("load", file, causes(&error)))?;
        builder = builder.tls_certs_merge(certificates);
    }
    builder.user_agent(concat!("trueup/", env!("CARGO_PKG_VERSION"))).build().map_err(|error| {
        Diagnostic::error("http", format!("cannot make an HTTP client: {}", causes(&error)))
            .help("check the proxy variables")
    })
}

fn no_connection(name: &str) -> Diagnostic {
    Diagnostic::error("not-granted", format!("the operator's file has no connection `{name}`"))
        .help("add it back under `connections`")
}
