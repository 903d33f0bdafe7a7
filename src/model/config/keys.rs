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
    /// How the daemon updates the images and charts that have `follow`.
    pub updates: Updates,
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

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Updates {
    /// How often the registries are asked.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "String")]
    pub interval: Duration,
    /// Whether updates are committed straight to the branch, with no pull request.
    pub commit: bool,
    /// The secret with which a registry calls `/webhook/registry`.
    pub webhook_secret: Option<SecretRef>,
}

impl Default for Updates {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(300),
            commit: false,
            webhook_secret: None,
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
    /// age identities and SSH private keys, which trueup uses by itself.
    pub age_keys: Vec<SecretConfig>,
    /// The other keys that the `sops` program may use.
    pub keys: Vec<SopsKey>,
}

/// One key for the `sops` program. Exactly one of the first five settings names it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SopsKey {
    /// The ARN of a key in AWS KMS, followed by `+ROLE_ARN` if the files name a role.
    pub kms: Option<String>,
    /// The resource id of a key in Google Cloud KMS.
    pub gcp_kms: Option<String>,
    /// The URL of a key in Azure Key Vault, with its version.
    pub azure_key_vault: Option<String>,
    /// The URL of a transit key in Vault, such as `https://vault.example.com/v1/sops/keys/prod`.
    pub vault: Option<String>,
    /// An armored OpenPGP private key with no passphrase.
    pub pgp: Option<SecretRef>,
    /// Environment variables for `sops`, such as `VAULT_TOKEN`.
    pub env: BTreeMap<String, Setting>,
    pub stages: Option<Vec<String>>,
    pub projects: Option<Vec<String>>,
}

impl SopsKey {
    /// Returns each key in a service that this entry names, with the name of that service's list in a SOPS file.
    pub fn addresses(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let settings = [
            ("kms", &self.kms),
            ("gcp_kms", &self.gcp_kms),
            ("azure_kv", &self.azure_key_vault),
            ("hc_vault", &self.vault),
        ];
        settings
            .into_iter()
            .filter_map(|(service, address)| Some((service, address.as_ref()?)))
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "text in quotes, {env: NAME}, {file: PATH} or {command: [PROGRAM, …]}"
)]
pub enum Setting {
    Plain(String),
    Secret(SecretRef),
}

#[derive(Clone, Debug, serde::Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a secret must be {env: NAME}, {file: PATH} or {command: [PROGRAM, …]}"
)]
/// Says where a secret is, and never contains the secret. The untagged form keeps a pasted value out of error messages.
pub enum SecretRef {
    Env { env: String },
    File { file: PathBuf },
    Command { command: Vec<String> },
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    default,
    expecting = "{env: NAME}, {file: PATH} or {command: [PROGRAM, …]}"
)]
pub struct SecretConfig {
    pub env: Option<String>,
    pub file: Option<PathBuf>,
    /// A program and its arguments. It prints the secret.
    pub command: Option<Vec<String>>,
    /// The hosts to which trueup may send the secret.
    pub hosts: Option<Vec<String>>,
    pub stages: Option<Vec<String>>,
    pub projects: Option<Vec<String>>,
}

impl SecretRef {
    /// Returns `None` unless exactly one of the three is given.
    pub(super) fn one_of(env: &Option<String>, file: &Option<PathBuf>, command: &Option<Vec<String>>) -> Option<Self> {
        match (env.clone(), file.clone(), command.clone()) {
            (Some(env), None, None) => Some(Self::Env { env }),
            (None, Some(file), None) => Some(Self::File { file }),
            (None, None, Some(command)) => Some(Self::Command { command }),
            _ => None,
        }
    }
}

impl SecretConfig {
    /// Returns where the secret is, or `None` unless exactly one of `env`, `file` and `command` is given.
    pub fn place(&self) -> Option<SecretRef> {
        SecretRef::one_of(&self.env, &self.file, &self.command)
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
    pub sops: Option<PathBuf>,
    /// If true, programs are not confined with Landlock.
    pub unconfined: bool,
}

impl Programs {
    pub const NAMES: [&str; 5] = ["tofu", "terraform", "kustomize", "helm", "sops"];

    /// Returns the configured paths of one of the programs in `NAMES`.
    pub fn named(&self, name: &str) -> &[PathBuf] {
        match name {
            "tofu" => &self.tofu,
            "terraform" => &self.terraform,
            "kustomize" => self.kustomize.as_slice(),
            "helm" => self.helm.as_slice(),
            "sops" => self.sops.as_slice(),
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
