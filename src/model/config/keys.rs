//! The top-level keys of the config file, and those for the source, connections, secrets and programs.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::{
    Access, AgentConfig, AgentPools, AlertConfig, ForgeConfig, HcpConnection, OpenStackConnection, RancherConnection,
    Retention, SmtpConfig, TlsConfig,
};
use crate::base::Limits;

pub const DEFAULT_CONNECTION: &str = "default";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Config {
    /// The repository to follow.
    pub source: SourceConfig,
    /// Branches in the order of promotion. The last is the trunk.
    pub stages: Vec<StageConfig>,
    /// The only projects that this daemon serves.
    pub projects: Option<Vec<String>>,
    /// The name that sets this daemon's commit statuses apart from another daemon's. Default: its `projects`.
    pub name: Option<String>,
    /// The forge to which commit statuses and comments are posted.
    pub forge: Option<ForgeConfig>,
    /// Clusters and services, by the name that an Environment's `target` gives.
    pub connections: BTreeMap<String, Connection>,
    /// Access to other repositories, by URL prefix.
    pub repositories: BTreeMap<String, RepositoryConfig>,
    /// The secrets that `$(secret.NAME)$` reads.
    pub secrets: BTreeMap<String, SecretConfig>,
    /// Keys for encrypted files.
    pub sops: Sops,
    pub agents: BTreeMap<String, AgentConfig>,
    pub agent_pools: AgentPools,
    /// The listener that the pods of `kubernetes` agents call. A change needs a restart.
    pub gateway: Option<super::GatewayConfig>,
    pub smtp: Option<SmtpConfig>,
    /// The state folder.
    pub state: Option<PathBuf>,
    /// The folder for workspaces and caches.
    pub work: Option<PathBuf>,
    /// The key that encrypts the state folder and its backups.
    pub key: Option<SecretRef>,
    /// The address of the page, the API, probes and webhooks.
    pub listen: Option<SocketAddr>,
    /// The address at which people reach `listen`, for links and sign-in.
    pub url: Option<String>,
    pub tls: Option<TlsConfig>,
    /// Who may use the page and the API.
    pub access: Access,
    /// Webhooks that are told when an environment needs attention.
    pub alerts: Vec<AlertConfig>,
    pub retention: Retention,
    pub files: FilesConfig,
    pub programs: Programs,
    pub concurrency: Concurrency,
    pub limits: Limits,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SourceConfig {
    pub url: Option<String>,
    /// The folder that is searched for specs.
    pub path: String,
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "String")]
    pub interval: Duration,
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "String")]
    pub timeout: Duration,
    pub username: Option<String>,
    pub token: Option<SecretRef>,
    pub ssh_key: Option<SecretRef>,
    pub known_hosts: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// If this is set, a stage's commit must be signed by one of these SSH or OpenPGP keys.
    #[serde(deserialize_with = "super::signers::deserialize")]
    #[schemars(with = "Vec<String>")]
    pub signers: Vec<super::Signer>,
}

impl Default for SourceConfig {
    fn default() -> Self {
        Self {
            url: None,
            path: ".".into(),
            interval: Duration::from_secs(15),
            timeout: Duration::from_secs(30),
            username: None,
            token: None,
            ssh_key: None,
            known_hosts: None,
            ca_file: None,
            signers: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RepositoryConfig {
    pub username: Option<String>,
    pub token: Option<SecretRef>,
    pub ssh_key: Option<SecretRef>,
    pub known_hosts: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// Set this for an OCI registry that has no TLS.
    pub plain_http: bool,
    pub projects: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StageConfig {
    pub name: String,
    pub branch: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Connection {
    pub kubernetes: Option<KubernetesConnection>,
    pub openstack: Option<OpenStackConnection>,
    pub rancher: Option<RancherConnection>,
    pub hcp_terraform: Option<HcpConnection>,
    /// Environment variables for programs.
    pub env: BTreeMap<String, Setting>,
    pub stages: Option<Vec<String>>,
    pub projects: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct KubernetesConnection {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub in_cluster: bool,
    pub url: Option<String>,
    pub token: Option<SecretRef>,
    pub client_certificate: Option<SecretRef>,
    pub client_key: Option<SecretRef>,
    pub ca_file: Option<PathBuf>,
    pub insecure_skip_verify: bool,
    pub proxy: Option<Setting>,
    /// The namespace for objects that name none.
    pub namespace: Option<String>,
    pub log_requests: bool,
    /// The user to act as, by project, or under `*` for any other project. If there is any entry, a project that
    /// matches none cannot use the connection.
    pub impersonate: BTreeMap<String, Identity>,
}

/// A Kubernetes user and its groups. In both, `{project}` stands for the project's name.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub user: String,
    #[serde(default)]
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Sops {
    pub age_keys: Vec<SecretConfig>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "text in quotes, {env: NAME} or {file: PATH}")]
pub enum Setting {
    Plain(String),
    Secret(SecretRef),
}

/// Where a secret is; never the secret. The untagged form keeps a pasted value out of the error message.
#[derive(Clone, Debug, serde::Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a secret must be {env: NAME} or {file: PATH}"
)]
/// Says where a secret is, and never contains the secret. The untagged form keeps a pasted value out of error messages.
pub enum SecretRef {
    Env { env: String },
    File { file: PathBuf },
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "{env: NAME} or {file: PATH}")]
pub struct SecretConfig {
    pub env: Option<String>,
    pub file: Option<PathBuf>,
    /// The hosts to which trueup may send the secret.
    pub hosts: Option<Vec<String>>,
    pub stages: Option<Vec<String>>,
    pub projects: Option<Vec<String>>,
}

impl SecretRef {
    /// Returns `None` unless exactly one of `env` and `file` is given.
    pub(super) fn either(env: &Option<String>, file: &Option<PathBuf>) -> Option<Self> {
        match (env, file) {
            (Some(env), None) => Some(Self::Env { env: env.clone() }),
            (None, Some(file)) => Some(Self::File { file: file.clone() }),
            _ => None,
        }
    }
}

impl SecretConfig {
    /// Returns where the secret is, or `None` unless exactly one of `env` and `file` is given.
    pub fn place(&self) -> Option<SecretRef> {
        SecretRef::either(&self.env, &self.file)
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct FilesConfig {
    pub root: Option<PathBuf>,
}

/// Paths of programs that are not to be found on PATH.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Programs {
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(with = "Paths")]
    pub tofu: Vec<PathBuf>,
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(with = "Paths")]
    pub terraform: Vec<PathBuf>,
    pub kustomize: Option<PathBuf>,
    pub helm: Option<PathBuf>,
    /// If true, programs are not confined with Landlock.
    pub unconfined: bool,
}

impl Programs {
    pub const NAMES: [&str; 4] = ["tofu", "terraform", "kustomize", "helm"];

    /// Returns the configured paths of one of the programs in `NAMES`.
    pub fn named(&self, name: &str) -> &[PathBuf] {
        match name {
            "tofu" => &self.tofu,
            "terraform" => &self.terraform,
            "kustomize" => self.kustomize.as_slice(),
            "helm" => self.helm.as_slice(),
            _ => &[],
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Concurrency {
    /// The most child programs that run at once.
    pub programs: usize,
    /// The most requests that are sent to one cluster at once.
    pub requests: usize,
}

impl Default for Concurrency {
    fn default() -> Self {
        Self {
            programs: 16,
            requests: 32,
        }
    }
}

/// Reads a duration that is longer than zero and at most a week.
pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    const WEEK_SECONDS: u64 = 7 * 86_400;
    match humantime::parse_duration(&String::deserialize(deserializer)?) {
        Ok(duration) if !duration.is_zero() && duration.as_secs() <= WEEK_SECONDS => Ok(duration),
        _ => Err(serde::de::Error::custom(
            "expected a duration of at most a week, such as 15s or 2m",
        )),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a path, or a list of paths")]
enum Paths {
    One(PathBuf),
    More(Vec<PathBuf>),
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
    Ok(match Paths::deserialize(deserializer)? {
        Paths::One(path) => vec![path],
        Paths::More(paths) => paths,
    })
}
