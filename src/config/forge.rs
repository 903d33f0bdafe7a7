//! Where the forge is. What the operator leaves out comes from the source's address.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{Config, SecretRef};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ForgeConfig {
    pub r#type: Option<ForgeType>,
    pub url: Option<String>,
    /// `owner/name`.
    pub repository: Option<String>,
    /// Default: the source's.
    pub token: Option<SecretRef>,
    pub app: Option<AppConfig>,
    pub ca_file: Option<PathBuf>,
    pub webhook_secret: Option<SecretRef>,
    /// Default: true.
    pub reviews: Option<bool>,
    /// Users who count as writers without the forge being asked.
    pub writers: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AppConfig {
    pub id: u64,
    pub private_key: SecretRef,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ForgeType {
    GitHub,
    GitLab,
    #[serde(alias = "forgejo")]
    Gitea,
}

#[derive(Debug, PartialEq)]
pub struct Site {
    pub r#type: ForgeType,
    /// With no slash at the end.
    pub api: String,
    pub repository: String,
    /// The source is fetched from this forge over HTTP, so it may be sent the forge's token.
    pub hosts_source: bool,
}

impl ForgeConfig {
    /// The error is a message and its help.
    pub fn site(&self, config: &Config) -> Result<Site, (&'static str, &'static str)> {
        let source = config.source.url.as_deref().and_then(address);
        let is_http = |url: &Url| url.scheme().starts_with("http");
        let of_source = source.as_ref().and_then(|url| match is_http(url) {
            true => Some(url.origin().ascii_serialization()),
            false => Some(format!("https://{}", url.host_str()?)),
        });
        let written = self.url.clone().or(of_source).ok_or(("the forge needs `url`", "add its address"))?;
        let url = Url::parse(&written)
            .ok()
            .filter(|url| is_http(url) && url.username().is_empty() && url.password().is_none());
        let url = url.ok_or(("`url` must be an http(s) address with no password", "give the token under `token`"))?;
        let host = url.host_str().unwrap_or_default();
        let is_cloud = host == "github.com" || host == "api.github.com" || host.ends_with(".ghe.com");
        let known = match host {
            "gitlab.com" => Some(ForgeType::GitLab),
            "codeberg.org" | "gitea.com" => Some(ForgeType::Gitea),
            _ => is_cloud.then_some(ForgeType::GitHub),
        };
        let r#type = self
            .r#type
            .or(known)
            .ok_or(("the forge's `type` is not known for this host", "add github, gitlab or gitea"))?;
        let suffix = match r#type {
            ForgeType::GitHub => "/api/v3",
            ForgeType::GitLab => "/api/v4",
            ForgeType::Gitea => "/api/v1",
        };
        let prefix = url.path().trim_end_matches('/').trim_end_matches(suffix);
        let api = match is_cloud {
            true => format!("https://api.{}", host.trim_start_matches("api.")),
            false => format!("{}{prefix}{suffix}", url.origin().ascii_serialization()),
        };
        let path = source.as_ref().map(|url| url.path().strip_prefix(prefix).unwrap_or(url.path()));
        let repository =
            self.repository.as_deref().or(path).unwrap_or_default().trim_matches('/').trim_end_matches(".git");
        let parts = repository.split('/').filter(|part| !part.is_empty()).count();
        if parts != 2 && (parts == 0 || r#type != ForgeType::GitLab) {
            return Err(("`repository` must be owner/name", "write it as in acme/config"));
        }
        let hosts_source = source.as_ref().is_some_and(|source| {
            source.origin() == url.origin()
                || (is_cloud && source.scheme() == "https" && source.host_str() == host.strip_prefix("api."))
        });
        Ok(Site { r#type, api, repository: repository.to_owned(), hosts_source })
    }

    pub fn conflict(&self, config: &Config) -> Option<(&'static str, &'static str)> {
        match (self.site(config), &self.app, &self.token) {
            (Err(error), ..) => Some(error),
            (Ok(site), Some(_), _) if site.r#type != ForgeType::GitHub => {
                Some(("only GitHub has `app`", "use `token`"))
            }
            (_, Some(_), Some(_)) => Some(("the forge has both `app` and `token`", "keep one")),
            (_, None, None) if config.source.token.is_none() => {
                Some(("the forge needs a token", "add `token: {env: NAME}`"))
            }
            _ => None,
        }
    }
}

/// Also in the form `git@host:path`.
fn address(source: &str) -> Option<Url> {
    let whole = if source.contains("://") {
        source.to_owned()
    } else {
        source.split_once(':').map(|(host, path)| format!("ssh://{host}/{path}"))?
    };
    Url::parse(&whole).ok().filter(Url::has_host)
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_is_left_out_comes_from_the_source() {
        for (source, forge, expected) in [
            ("https://github.com/a/b.git", "", "GitHub https://api.github.com a/b true"),
            ("git@github.com:a/b.git", "", "GitHub https://api.github.com a/b false"),
            ("https://acme.ghe.com/a/b", "", "GitHub https://api.acme.ghe.com a/b true"),
            ("https://git.corp/a/b", "type: github", "GitHub https://git.corp/api/v3 a/b true"),
            ("ssh://git@gitlab.com:22/a/b/c.git", "", "GitLab https://gitlab.com/api/v4 a/b/c false"),
            (
                "https://x.corp/lab/a/b",
                "type: gitlab, url: 'https://x.corp/lab/api/v4/'",
                "GitLab https://x.corp/lab/api/v4 a/b true",
            ),
            ("https://codeberg.org/a/b", "repository: c/d", "Gitea https://codeberg.org/api/v1 c/d true"),
            ("https://git.corp/a/b", "", "the forge's `type` is not known for this host"),
            ("../repo", "type: gitea", "the forge needs `url`"),
        ] {
            let text = format!("source: {{url: '{source}', token: {{env: T}}}}\nforge: {{{forge}}}");
            let found = crate::config::parse(text.as_bytes(), "t.yaml".as_ref()).map_or_else(
                |error| error.message.clone(),
                |config| {
                    let site = config.forge.as_ref().unwrap().site(&config).unwrap();
                    format!("{:?} {} {} {}", site.r#type, site.api, site.repository, site.hosts_source)
                },
            );
            assert_eq!(found, expected);
        }
    }
}
