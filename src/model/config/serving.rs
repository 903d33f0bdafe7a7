//! The keys for access to the API and the page, for alerts, and for how long runs are kept.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::address::is_plain_address;
use super::check::{Checked, refuse};
use super::grants::allows;
use super::{Config, SecretRef};
use crate::base::text::pointer_segment;

/// The prefix that marks a name as a group's, in `admins` and in a Project's `members`.
pub const GROUP_PREFIX: &str = "group:";

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    /// The certificate and its chain, in PEM.
    pub certificate: PathBuf,
    /// The certificate's private key, in PEM.
    pub key: SecretRef,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Access {
    /// Bearer tokens, by the name that the audit log shows.
    pub tokens: BTreeMap<String, TokenConfig>,
    /// Users, and groups as `group:NAME`, who may do everything.
    pub admins: Vec<String>,
    /// Sign-in for the page.
    pub oidc: Option<OidcConfig>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    default,
    expecting = "{env: NAME}, {file: PATH} or {command: [PROGRAM, …]}"
)]
pub struct TokenConfig {
    /// The environment variable that contains the token.
    pub env: Option<String>,
    /// The file that contains the token.
    pub file: Option<PathBuf>,
    /// A program and its arguments. It prints the token.
    pub command: Option<Vec<String>>,
    /// A role in every project. With none, the token has the roles that Projects' `members` give to its name.
    pub role: Option<TokenRole>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TokenRole {
    Admin,
    ReadOnly,
}

impl TokenConfig {
    pub fn place(&self) -> Option<SecretRef> {
        SecretRef::one_of(&self.env, &self.file, &self.command)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OidcConfig {
    /// The provider's issuer, exactly as it states it.
    pub issuer: String,
    pub client_id: String,
    /// A public client has no secret.
    pub client_secret: Option<SecretRef>,
    pub ca_file: Option<PathBuf>,
    /// The scopes to request besides `openid`. Default: `email` and `profile`.
    pub scopes: Option<Vec<String>>,
    /// The claim that names a user. Default: `email`.
    pub user_claim: Option<String>,
    /// The claim that lists a user's groups. Default: `groups`.
    pub groups_claim: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AlertConfig {
    /// The webhook's address. Most contain a token, so it is a secret.
    pub url: SecretRef,
    #[serde(default)]
    pub format: AlertFormat,
    /// The events to send. Default: `failed`, `waiting` and `drifted`.
    pub events: Option<Vec<AlertEvent>>,
    pub ca_file: Option<PathBuf>,
    /// Alerts are sent only for environments of these stages.
    pub stages: Option<Vec<String>>,
    /// Alerts are sent only for environments of these projects.
    pub projects: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AlertFormat {
    #[default]
    Json,
    Slack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AlertEvent {
    Failed,
    Waiting,
    Drifted,
    Degraded,
    Recovered,
}

impl AlertConfig {
    pub fn covers(&self, stage: &str, project: &str) -> bool {
        allows(&self.stages, stage) && allows(&self.projects, project)
    }

    pub fn wants(&self, event: AlertEvent) -> bool {
        match &self.events {
            Some(events) => events.contains(&event),
            None => event != AlertEvent::Recovered,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Retention {
    /// The number of runs that are kept, with their logs, for each environment.
    pub runs: usize,
    /// Runs older than this are deleted, except the last run of an environment that still exists.
    pub days: u32,
}

impl Default for Retention {
    fn default() -> Self {
        Self { runs: 50, days: 90 }
    }
}

impl Config {
    /// Returns the name that sets this daemon's commit statuses apart from those of others on the same repository.
    pub fn instance_name(&self) -> Option<String> {
        match &self.name {
            Some(name) => Some(name.clone()),
            None => self.projects.as_ref().map(|projects| projects.join("+")),
        }
    }

    /// Returns the address of a view of the page, such as `pulls/7`, if `url` is set.
    pub fn link(&self, view: &str) -> Option<String> {
        let base = self.url.as_ref()?.trim_end_matches('/');
        Some(format!("{base}/#/{view}"))
    }
}

/// Checks `url`, `access`, `projects`, `name` and `retention`.
pub(super) fn check(config: &Config) -> Checked {
    if config.url.as_ref().is_some_and(|url| !is_base_url(url)) {
        return refuse("/url", "`url` must be an http(s) address", "give no user, `?` or `#`");
    }
    check_oidc(config)?;
    if let Some(projects) = &config.projects
        && (projects.is_empty() || !projects.iter().all(|name| is_valid_name(name)))
    {
        let message = "`projects` must list one or more projects' names";
        return refuse("/projects", message, "to serve every project, remove the key");
    }
    if config.name.as_ref().is_some_and(|name| !is_valid_name(name)) {
        return refuse(
            "/name",
            "`name` cannot be part of a status's name",
            "use up to 63 letters, digits, `-`, `_` and `.`",
        );
    }
    if config.retention.runs == 0 || !(1..=36_500).contains(&config.retention.days) {
        return refuse(
            "/retention",
            "`runs` must be at least 1, and `days` from 1 to 36500",
            "correct it",
        );
    }
    check_tokens(&config.access)
}

fn check_oidc(config: &Config) -> Checked {
    let Some(oidc) = &config.access.oidc else {
        return Ok(());
    };
    if !is_base_url(&oidc.issuer) || !is_https_or_loopback(&oidc.issuer) {
        let help = "copy it from the provider's openid-configuration";
        return refuse("/access/oidc/issuer", "`issuer` must be an https address", help);
    }
    if config.url.is_none() {
        let help = "add the address at which people reach trueup";
        return refuse("/access/oidc", "sign-in needs `url`, to come back to", help);
    }
    Ok(())
}

fn check_tokens(access: &Access) -> Checked {
    for (name, token) in &access.tokens {
        let pointer = format!("/access/tokens/{}", pointer_segment(name));
        if token.place().is_none() {
            return refuse(&pointer, "a token needs `env`, `file` or `command`", "give exactly one");
        }
        if name.is_empty() || name.starts_with(GROUP_PREFIX) {
            return refuse(&pointer, "a token's name cannot be empty, or a group's", "rename it");
        }
    }
    Ok(())
}

fn is_valid_name(name: &str) -> bool {
    (1..=63).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Whether `address` is a plain HTTP address to which a path can be appended.
fn is_base_url(address: &str) -> bool {
    is_plain_address(address) && !address.contains(['?', '#'])
}

fn is_https_or_loopback(address: &str) -> bool {
    address.starts_with("https://")
        || url::Url::parse(address).is_ok_and(|url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")))
}
