//! Who may use the API and the page, who is alerted, and what is kept for how long.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::services::is_plain_address;
use super::{Config, SecretRef};

/// What stands before a group's name in `admins` and in a Project's `members`.
pub const GROUP_PREFIX: &str = "group:";

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    /// The certificate and its chain, in PEM.
    pub certificate: PathBuf,
    /// Its private key, in PEM.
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
#[serde(deny_unknown_fields, default, expecting = "{env: NAME} or {file: PATH}")]
pub struct TokenConfig {
    /// The variable that holds it.
    pub env: Option<String>,
    /// The file that holds it.
    pub file: Option<PathBuf>,
    /// A role in every project. With none, it has what Projects' `members` give its name.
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
        SecretRef::either(&self.env, &self.file)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OidcConfig {
    /// The provider's issuer, exactly as it states it.
    pub issuer: String,
    pub client_id: String,
    /// None for a public client.
    pub client_secret: Option<SecretRef>,
    pub ca_file: Option<PathBuf>,
    /// Asked for beside `openid`. Default: `email` and `profile`.
    pub scopes: Option<Vec<String>>,
    /// The claim that names a user. Default: `email`.
    pub user_claim: Option<String>,
    /// The claim that lists a user's groups. Default: `groups`.
    pub groups_claim: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AlertConfig {
    /// The webhook's address. Most hold a token, so it is a secret.
    pub url: SecretRef,
    #[serde(default)]
    pub format: AlertFormat,
    /// Default: `failed`, `waiting` and `drifted`.
    pub events: Option<Vec<AlertEvent>>,
    pub ca_file: Option<PathBuf>,
    /// Only environments of these stages.
    pub stages: Option<Vec<String>>,
    /// Only environments of these projects.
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
    Recovered,
}

impl AlertConfig {
    pub fn covers(&self, stage: &str, project: &str) -> bool {
        super::grants::admit("", "", [(&self.stages, stage), (&self.projects, project)]).is_ok()
    }

    pub fn wants(&self, event: AlertEvent) -> bool {
        self.events.as_ref().map_or(event != AlertEvent::Recovered, |events| events.contains(&event))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Retention {
    /// Runs that are kept, with their logs, for each environment.
    pub runs: usize,
    /// Older runs go, but for the last of an environment that still exists.
    pub days: u32,
}

impl Default for Retention {
    fn default() -> Self {
        Self { runs: 50, days: 90 }
    }
}

impl Config {
    /// What sets this daemon's statuses apart from those of others on the same repository.
    pub fn share_name(&self) -> Option<String> {
        self.name.clone().or_else(|| Some(self.projects.as_ref()?.join("+")))
    }

    /// The address of a view of the page, such as `pulls/7`.
    pub fn link(&self, view: &str) -> Option<String> {
        Some(format!("{}/#/{view}", self.url.as_ref()?.trim_end_matches('/')))
    }

    /// The place, message and help of the first mistake in these keys.
    pub(super) fn serving_conflict(&self) -> Option<(String, &'static str, &'static str)> {
        let is_name = |name: &String| {
            (1..=63).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_base = |url: &String| is_plain_address(url) && !url.contains(['?', '#']);
        let is_guarded = |issuer: &String| {
            let host = url::Url::parse(issuer).ok().and_then(|url| url.host_str().map(str::to_owned));
            issuer.starts_with("https://") || matches!(host.as_deref(), Some("localhost" | "127.0.0.1" | "[::1]"))
        };
        let oidc = self.access.oidc.as_ref();
        let conflicts = [
            (!self.url.iter().all(is_base), "/url", "`url` must be an http(s) address", "give no user, `?` or `#`"),
            (
                oidc.is_some_and(|oidc| !is_base(&oidc.issuer) || !is_guarded(&oidc.issuer)),
                "/access/oidc/issuer",
                "`issuer` must be an https address",
                "copy it from the provider's openid-configuration",
            ),
            (
                oidc.is_some() && self.url.is_none(),
                "/access/oidc",
                "sign-in needs `url`, to come back to",
                "add the address at which people reach trueup",
            ),
            (
                self.projects.as_ref().is_some_and(|all| all.is_empty() || !all.iter().all(is_name)),
                "/projects",
                "`projects` must list one or more projects' names",
                "to serve every project, remove the key",
            ),
            (
                !self.name.iter().all(is_name),
                "/name",
                "`name` cannot be part of a status's name",
                "use up to 63 letters, digits, `-`, `_` and `.`",
            ),
            (
                self.retention.runs == 0 || !(1..=36_500).contains(&self.retention.days),
                "/retention",
                "`runs` must be at least 1, and `days` from 1 to 36500",
                "correct it",
            ),
        ];
        let general = conflicts.into_iter().find(|(holds, ..)| *holds);
        general.map(|(_, pointer, message, help)| (pointer.to_owned(), message, help)).or_else(|| {
            self.access.tokens.iter().find_map(|(name, token)| {
                let pointer = format!("/access/tokens/{}", crate::base::text::pointer_segment(name));
                match token.place() {
                    None => Some((pointer, "a token needs either `env` or `file`", "give exactly one")),
                    Some(_) if name.is_empty() || name.starts_with(GROUP_PREFIX) => {
                        Some((pointer, "a token's name cannot be empty, or a group's", "rename it"))
                    }
                    Some(_) => None,
                }
            })
        })
    }
}
