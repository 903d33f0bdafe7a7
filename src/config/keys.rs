use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use ssh_key::PublicKey;

use super::{AgentConfig, AgentPools, ForgeConfig, HcpConnection, OpenStackConnection, RancherConnection, SmtpConfig};
use crate::base::Limits;

pub const DEFAULT_CONNECTION: &str = "default";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Config {
    pub source: SourceConfig,
    pub stages: Vec<StageConfig>,
    pub forge: Option<ForgeConfig>,
    pub connections: BTreeMap<String, Connection>,
    /// Access to other repositories, by URL prefix.
    pub repositories: BTreeMap<String, RepositoryConfig>,
    pub secrets: BTreeMap<String, SecretConfig>,
    pub sops: Sops,
    pub agents: BTreeMap<String, AgentConfig>,
    pub agent_pools: AgentPools,
    pub smtp: Option<SmtpConfig>,
    pub state: Option<PathBuf>,
    /// The folder for workspaces and caches.
    pub work: Option<PathBuf>,
    pub key: Option<SecretRef>,
    pub listen: Option<SocketAddr>,
    pub files: FilesConfig,
    pub programs: Programs,
    pub concurrency: Concurrency,
    pub limits: Limits,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SourceConfig {
    pub url: Option<String>,
    /// The folder that is searched for specs.
    pub path: String,
    #[serde(deserialize_with = "duration")]
    pub interval: Duration,
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
    pub username: Option<String>,
    pub token: Option<SecretRef>,
    pub ssh_key: Option<SecretRef>,
    pub known_hosts: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// With any, a stage's commit must be signed by one.
    #[serde(deserialize_with = "public_keys")]
    pub signers: Vec<PublicKey>,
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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RepositoryConfig {
    pub username: Option<String>,
    pub token: Option<SecretRef>,
    pub ssh_key: Option<SecretRef>,
    pub known_hosts: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// An OCI registry has no TLS.
    pub plain_http: bool,
    pub projects: Option<Vec<String>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StageConfig {
    pub name: String,
    pub branch: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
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

#[derive(Clone, Debug, Default, Deserialize)]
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
    /// For objects that name none.
    pub namespace: Option<String>,
    pub log_requests: bool,
    /// By project, or `*` for any other. With any entry, a project that has none cannot use the connection.
    pub impersonate: BTreeMap<String, Identity>,
}

/// `{project}` in either stands for the project's name.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub user: String,
    #[serde(default)]
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Sops {
    pub age_keys: Vec<SecretConfig>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "text in quotes, {env: NAME} or {file: PATH}")]
pub enum Setting {
    Plain(String),
    Secret(SecretRef),
}

/// Where a secret is; never the secret. The untagged form keeps a pasted value out of the error message.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "a secret must be {env: NAME} or {file: PATH}")]
pub enum SecretRef {
    Env { env: String },
    File { file: PathBuf },
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "{env: NAME} or {file: PATH}")]
pub struct SecretConfig {
    pub env: Option<String>,
    pub file: Option<PathBuf>,
    /// Where trueup may send it.
    pub hosts: Option<Vec<String>>,
    pub stages: Option<Vec<String>>,
    pub projects: Option<Vec<String>>,
}

impl SecretConfig {
    pub fn place(&self) -> Option<SecretRef> {
        match (&self.env, &self.file) {
            (Some(env), None) => Some(SecretRef::Env { env: env.clone() }),
            (None, Some(file)) => Some(SecretRef::File { file: file.clone() }),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct FilesConfig {
    pub root: Option<PathBuf>,
}

/// Paths of programs that are not to be found on PATH.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Programs {
    #[serde(deserialize_with = "one_or_more")]
    pub tofu: Vec<PathBuf>,
    #[serde(deserialize_with = "one_or_more")]
    pub terraform: Vec<PathBuf>,
    pub kustomize: Option<PathBuf>,
    pub helm: Option<PathBuf>,
    /// Landlock is not applied.
    pub unconfined: bool,
}

impl Programs {
    pub const NAMES: [&str; 4] = ["tofu", "terraform", "kustomize", "helm"];

    pub fn named(&self, name: &str) -> &[PathBuf] {
        let all = [&self.tofu[..], &self.terraform, self.kustomize.as_slice(), self.helm.as_slice()];
        Self::NAMES.iter().zip(all).find(|(own, _)| **own == name).map_or(&[], |(_, paths)| paths)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Concurrency {
    /// Child programs at once.
    pub programs: usize,
    /// Requests at once to one cluster.
    pub requests: usize,
}

impl Default for Concurrency {
    fn default() -> Self {
        Self { programs: 16, requests: 32 }
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let parsed = humantime::parse_duration(&String::deserialize(deserializer)?).ok();
    let sane = parsed.filter(|duration| !duration.is_zero() && duration.as_secs() <= 7 * 86_400);
    sane.ok_or_else(|| serde::de::Error::custom("expected a duration of at most a week, such as 15s or 2m"))
}

fn public_keys<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PublicKey>, D::Error> {
    let keys = Vec::<String>::deserialize(deserializer)?.into_iter().map(|line| PublicKey::from_openssh(&line).ok());
    let keys = keys.collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty());
    keys.ok_or_else(|| serde::de::Error::custom("expected one or more public keys, each as in a .pub file"))
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a path, or a list of paths")]
    enum Paths {
        One(PathBuf),
        More(Vec<PathBuf>),
    }
    Ok(match Paths::deserialize(deserializer)? {
        Paths::One(path) => vec![path],
        Paths::More(paths) => paths,
    })
}
