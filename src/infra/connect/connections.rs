//! Looks up the config file's connections and secrets by name, and caches one client for each connection.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;
use url::Url;

use super::secret::read_secret_value;
use super::{Cluster, Service, ServiceKind, read_secret, secret_command};
use crate::base::text::wildcard;
use crate::base::{Code, Diagnostic, Redactor, Result, Secret, Value, locked};
use crate::model::config::{Config, DEFAULT_CONNECTION, RepositoryConfig, Setting};

pub struct Connections {
    config: Arc<Config>,
    clusters: Mutex<HashMap<String, Arc<OnceCell<Arc<Cluster>>>>>,
    /// The kubeconfigs of the clusters that environments have created, by the name that each was registered under.
    registered_kubeconfigs: Mutex<HashMap<String, Secret<String>>>,
    services: Mutex<HashMap<(ServiceKind, String), Arc<Service>>>,
}

impl Connections {
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            clusters: Mutex::default(),
            registered_kubeconfigs: Mutex::default(),
            services: Mutex::default(),
        }
    }

    /// Drops the cached clients, so that the next use of each connection reads its credentials again.
    pub fn forget_clients(&self) {
        locked(&self.clusters).clear();
        locked(&self.services).clear();
        secret_command::forget_outputs();
    }

    /// Registers a cluster that an environment has created, and returns a name to pass to [`Self::cluster`].
    /// No connection in the config file can have that name.
    pub fn register_cluster(&self, kubeconfig: String) -> String {
        let mut registered = locked(&self.registered_kubeconfigs);
        for (name, existing) in registered.iter() {
            if *existing.expose() == kubeconfig {
                return name.clone();
            }
        }
        let name = format!("(cluster {})", registered.len() + 1);
        registered.insert(name.clone(), Secret::new(kubeconfig));
        name
    }

    /// Fails if `text` contains a secret whose `hosts` do not allow `address`.
    ///
    /// `scope` has the secrets as they were read earlier, since a secret may have been rotated in the meantime.
    pub fn check_secret_hosts(&self, address: &str, text: &str, scope: &BTreeMap<String, Value>) -> Result<()> {
        let url = Url::parse(address).ok();
        let host = url.as_ref().and_then(Url::host_str).unwrap_or_default();
        let port = url.as_ref().and_then(Url::port_or_known_default).unwrap_or_default();
        let host_and_port = format!("{host}:{port}");

        for (name, secret) in &self.config.secrets {
            let Some(patterns) = &secret.hosts else {
                continue;
            };
            let is_allowed = patterns.iter().any(|pattern| {
                let pattern = pattern.to_lowercase();
                wildcard(&pattern, host) || wildcard(&pattern, &host_and_port)
            });
            if !is_allowed && self.contains_secret(text, name, scope) {
                let message = format!("the secret `{name}` may not be sent to {host_and_port}");
                return Err(Diagnostic::error(Code::NotGranted, message)
                    .help("correct the address, or ask the operator to add it to the secret's `hosts`"));
            }
        }
        Ok(())
    }

    /// Returns whether `text` contains the secret `name`. The search is for the secret's content, because the secret
    /// may have reached `text` through a variable or an output.
    fn contains_secret(&self, text: &str, name: &str, scope: &BTreeMap<String, Value>) -> bool {
        let redactor = Redactor::default();
        if let Ok(Some(current)) = self.secret(name) {
            redactor.learn(&current);
        }
        if let Some(Value::Map(secrets)) = scope.get("secret")
            && let Some(earlier) = secrets.get(name)
        {
            redactor.learn(earlier);
        }
        redactor.finds_secret_in(text)
    }

    /// Returns the client for a cluster, which is reused until it fails. The kubeconfig is then read again, in case it
    /// was rotated.
    pub async fn cluster(&self, name: &str) -> Result<Arc<Cluster>> {
        let cell = self.cluster_cell(name);
        let kubeconfig = locked(&self.registered_kubeconfigs).get(name).cloned();
        let connect = async || Cluster::connect(name, &self.config, kubeconfig).await.map(Arc::new);
        cell.get_or_try_init(connect).await.cloned()
    }

    fn cluster_cell(&self, name: &str) -> Arc<OnceCell<Arc<Cluster>>> {
        let mut clusters = locked(&self.clusters);
        let cell = clusters.entry(name.to_owned()).or_default();
        if cell.get().is_some_and(|cluster| cluster.has_failed()) {
            *cell = Arc::default();
        }
        cell.clone()
    }

    /// Returns the client for a service. The client is reused, so that all callers share its token and its rate limit.
    pub fn service(&self, kind: ServiceKind, name: &str) -> Result<Arc<Service>> {
        let mut services = locked(&self.services);
        let key = (kind, name.to_owned());
        if let Some(service) = services.get(&key) {
            return Ok(service.clone());
        }
        let service = Arc::new(Service::new(kind, name, self.config.connections.get(name))?);
        services.insert(key, service.clone());
        Ok(service)
    }

    /// Returns the environment variables that a connection gives to programs.
    pub fn env(&self, name: &str) -> Result<BTreeMap<String, Value>> {
        let connection = match self.config.connections.get(name) {
            Some(connection) => connection,
            None if name == DEFAULT_CONNECTION => return Ok(BTreeMap::new()),
            None => return Err(unknown_connection(name)),
        };
        Self::read_settings(&connection.env)
    }

    /// Reads environment variables from the config file, each of which is text or a secret.
    pub fn read_settings(settings: &BTreeMap<String, Setting>) -> Result<BTreeMap<String, Value>> {
        let mut env = BTreeMap::new();
        for (key, setting) in settings {
            let value = match setting {
                Setting::Plain(text) => Value::from(text.as_str()),
                Setting::Secret(source) => read_secret_value(source)?,
            };
            env.insert(key.clone(), value);
        }
        Ok(env)
    }

    pub fn age_keys(&self, stage: &str, project: &str) -> Result<Vec<Secret<String>>> {
        let sources = self.config.age_keys(stage, project);
        sources.map(|source| read_secret(&source)).collect()
    }

    /// Returns a project's settings for a chart or image repository, and the repository's token.
    pub fn repository(&self, url: &str, project: &str) -> Result<(RepositoryConfig, Option<Secret<String>>)> {
        let access = self.config.repository_access(url, project)?;
        let token = access.token.as_ref().map(read_secret).transpose()?;
        Ok((access, token))
    }

    /// Reads one of the config file's `secrets`. Whether a spec may use it was checked when the spec was loaded.
    pub fn secret(&self, name: &str) -> Result<Option<Value>> {
        let Some(source) = self.config.secrets.get(name).and_then(|secret| secret.place()) else {
            return Ok(None);
        };
        let value = read_secret_value(&source).map_err(|error| error.context(format!("the secret `{name}`")))?;
        Ok(Some(value))
    }
}

pub(super) fn unknown_connection(name: &str) -> Diagnostic {
    Diagnostic::error(Code::NotGranted, format!("the config file has no connection `{name}`"))
        .help("add it back under `connections`")
}
