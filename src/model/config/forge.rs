//! The keys for the forge. Whatever the operator leaves out is worked out from the source's address.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::address::{is_http, parse_plain_address};
use super::{Config, SecretRef};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ForgeConfig {
    pub r#type: Option<ForgeType>,
    pub url: Option<String>,
    /// The repository on the forge, as `owner/name`.
    pub repository: Option<String>,
    /// The token for the forge's API. Default: the source's token.
    pub token: Option<SecretRef>,
    pub app: Option<AppConfig>,
    pub ca_file: Option<PathBuf>,
    pub webhook_secret: Option<SecretRef>,
    /// With `false`, trueup leaves pull requests alone and proposes none. Default: true.
    pub reviews: Option<bool>,
    /// Users who are taken to have write access, without asking the forge.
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

/// The forge's API and the repository on it, with every default filled in.
#[derive(Debug, PartialEq)]
pub struct Site {
    pub r#type: ForgeType,
    /// The base URL of the API, with no slash at the end.
    pub api: String,
    pub repository: String,
    /// The source is fetched from this forge over HTTP, so it may be sent the forge's token.
    pub hosts_source: bool,
}

/// A message and its help.
type Problem = (&'static str, &'static str);

impl ForgeType {
    /// Returns the type of a well-known public forge.
    fn of_host(host: &str) -> Option<Self> {
        match host {
            "gitlab.com" => Some(Self::GitLab),
            "codeberg.org" | "gitea.com" => Some(Self::Gitea),
            _ if is_github_cloud(host) => Some(Self::GitHub),
            _ => None,
        }
    }

    fn api_path(self) -> &'static str {
        match self {
            Self::GitHub => "/api/v3",
            Self::GitLab => "/api/v4",
            Self::Gitea => "/api/v1",
        }
    }
}

impl Site {
    /// Returns the address of a commit's page, without the commit's id at its end.
    pub fn commit_url_prefix(&self) -> String {
        let web = match self.api.strip_suffix(self.r#type.api_path()) {
            Some(base) => base.to_owned(),
            // GitHub's own sites have their API on a host of its own.
            None => self.api.replacen("//api.", "//", 1),
        };
        let separator = if self.r#type == ForgeType::GitLab { "/-" } else { "" };
        format!("{web}/{}{separator}/commit/", self.repository)
    }
}

impl ForgeConfig {
    /// Works out where the forge is, from these keys and the source's address.
    pub fn site(&self, config: &Config) -> Result<Site, Problem> {
        let source = config.source.url.as_deref().and_then(parse_git_address);
        let url = self.forge_url(source.as_ref())?;
        let host = url.host_str().unwrap_or_default();
        let Some(r#type) = self.r#type.or(ForgeType::of_host(host)) else {
            return Err((
                "the forge's `type` is not known for this host",
                "add github, gitlab or gitea",
            ));
        };
        // A self-hosted forge may be served below a path, which then also starts the source's path.
        let base_path = url.path().trim_end_matches('/').trim_end_matches(r#type.api_path());
        let api = if is_github_cloud(host) {
            format!("https://api.{}", host.trim_start_matches("api."))
        } else {
            format!("{}{base_path}{}", url.origin().ascii_serialization(), r#type.api_path())
        };
        Ok(Site {
            r#type,
            api,
            repository: self.repository_name(r#type, source.as_ref(), base_path)?,
            hosts_source: source.is_some_and(|source| is_same_forge(&source, &url)),
        })
    }

    fn forge_url(&self, source: Option<&Url>) -> Result<Url, Problem> {
        let Some(address) = self.url.clone().or(source.and_then(web_origin)) else {
            return Err(("the forge needs `url`", "add its address"));
        };
        parse_plain_address(&address).ok_or((
            "`url` must be an http(s) address with no password",
            "give the token under `token`",
        ))
    }

    fn repository_name(&self, r#type: ForgeType, source: Option<&Url>, base_path: &str) -> Result<String, Problem> {
        let path = match (&self.repository, source) {
            (Some(repository), _) => repository.as_str(),
            (None, Some(source)) => source.path().strip_prefix(base_path).unwrap_or(source.path()),
            (None, None) => "",
        };
        let name = path.trim_matches('/').trim_end_matches(".git");
        let segments = name.split('/').filter(|segment| !segment.is_empty()).count();
        let is_valid = match r#type {
            // GitLab's groups can be nested.
            ForgeType::GitLab => segments > 0,
            ForgeType::GitHub | ForgeType::Gitea => segments == 2,
        };
        if !is_valid {
            return Err(("`repository` must be owner/name", "write it as in acme/config"));
        }
        Ok(name.to_owned())
    }

    /// Returns the first problem with these keys, if they have one.
    pub fn conflict(&self, config: &Config) -> Option<Problem> {
        let site = match self.site(config) {
            Ok(site) => site,
            Err(problem) => return Some(problem),
        };
        if self.app.is_some() && site.r#type != ForgeType::GitHub {
            return Some(("only GitHub has `app`", "use `token`"));
        }
        if self.app.is_some() && self.token.is_some() {
            return Some(("the forge has both `app` and `token`", "keep one"));
        }
        if self.app.is_none() && self.token.is_none() && config.source.token.is_none() {
            return Some(("the forge needs a token", "add `token: {env: NAME}`"));
        }
        None
    }
}

/// Whether GitHub runs this host, in which case the API is on a separate `api.` host.
fn is_github_cloud(host: &str) -> bool {
    host == "github.com" || host == "api.github.com" || host.ends_with(".ghe.com")
}

fn is_same_forge(source: &Url, forge: &Url) -> bool {
    if source.origin() == forge.origin() {
        return true;
    }
    let host = forge.host_str().unwrap_or_default();
    is_github_cloud(host) && source.scheme() == "https" && source.host_str() == host.strip_prefix("api.")
}

/// Returns the origin of the web site that serves a repository. For an SSH address, that is HTTPS on the same host.
fn web_origin(source: &Url) -> Option<String> {
    if is_http(source) {
        Some(source.origin().ascii_serialization())
    } else {
        Some(format!("https://{}", source.host_str()?))
    }
}

/// Parses a URL, or an address in the form `git@host:path`. Returns `None` for a local path.
fn parse_git_address(address: &str) -> Option<Url> {
    let url = if address.contains("://") {
        address.to_owned()
    } else {
        let (host, path) = address.split_once(':')?;
        format!("ssh://{host}/{path}")
    };
    Url::parse(&url).ok().filter(Url::has_host)
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_is_left_out_comes_from_the_source() {
        for (source, forge, expected) in [
            (
                "https://github.com/a/b.git",
                "",
                "GitHub https://api.github.com a/b true",
            ),
            ("git@github.com:a/b.git", "", "GitHub https://api.github.com a/b false"),
            (
                "https://acme.ghe.com/a/b",
                "",
                "GitHub https://api.acme.ghe.com a/b true",
            ),
            (
                "https://git.corp/a/b",
                "type: github",
                "GitHub https://git.corp/api/v3 a/b true",
            ),
            (
                "ssh://git@gitlab.com:22/a/b/c.git",
                "",
                "GitLab https://gitlab.com/api/v4 a/b/c false",
            ),
            (
                "https://x.corp/lab/a/b",
                "type: gitlab, url: 'https://x.corp/lab/api/v4/'",
                "GitLab https://x.corp/lab/api/v4 a/b true",
            ),
            (
                "https://codeberg.org/a/b",
                "repository: c/d",
                "Gitea https://codeberg.org/api/v1 c/d true",
            ),
            (
                "https://git.corp/a/b",
                "",
                "the forge's `type` is not known for this host",
            ),
            ("../repo", "type: gitea", "the forge needs `url`"),
        ] {
            let text = format!("source: {{url: '{source}', token: {{env: T}}}}\nforge: {{{forge}}}");
            let found = crate::model::config::parse(text.as_bytes(), "t.yaml".as_ref()).map_or_else(
                |error| error.message.clone(),
                |config| {
                    let site = config.forge.as_ref().unwrap().site(&config).unwrap();
                    format!(
                        "{:?} {} {} {}",
                        site.r#type, site.api, site.repository, site.hosts_source
                    )
                },
            );
            assert_eq!(found, expected);
        }
    }
}
