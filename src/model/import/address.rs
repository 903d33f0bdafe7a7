//! Decides whether a Git address and a revision mean the working tree.

use super::Remote;
use crate::model::config::without_credentials;

/// Where the working tree was cloned from.
pub struct Origin {
    /// The address of the remote `origin`, if there is one.
    pub url: Option<String>,
    /// The branch that trueup will follow.
    pub branch: String,
}

impl Origin {
    pub fn has_address(&self, url: &str) -> bool {
        self.url.as_deref().is_some_and(|own| identity(own) == identity(url))
    }

    /// Returns the remote that an address and a revision name, or `None` if they name the working tree.
    pub(super) fn remote(&self, url: &str, revision: Option<&str>) -> Option<Remote> {
        let revision = revision
            .filter(|revision| !matches!(*revision, "" | "HEAD"))
            .map(|revision| {
                let name = revision.strip_prefix("refs/heads/");
                name.or(revision.strip_prefix("refs/tags/")).unwrap_or(revision)
            });
        if self.has_address(url) && revision.is_none_or(|revision| revision == self.branch) {
            return None;
        }
        Some(Remote {
            url: without_credentials(url),
            reference: revision.map(str::to_owned),
        })
    }
}

/// Returns the host and path of an address, which are the same over HTTPS and over SSH.
fn identity(url: &str) -> String {
    let (host, path) = match url.split_once("://") {
        Some((_scheme, rest)) => rest.split_once('/').unwrap_or((rest, "")),
        None => url.split_once(':').unwrap_or(("", url)),
    };
    let host = host.rsplit('@').next().unwrap_or(host);
    let host = host.split(':').next().unwrap_or(host);
    let path = path.trim_matches('/').trim_end_matches(".git");
    format!("{host}/{path}").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_repository_is_recognised_over_any_protocol() {
        let origin = Origin {
            url: Some("git@git.example.com:acme/config.git".into()),
            branch: "main".into(),
        };
        for url in [
            "https://token@git.example.com/Acme/config",
            "ssh://git@git.example.com:22/acme/config.git/",
        ] {
            assert_eq!(origin.remote(url, Some("refs/heads/main")), None, "{url}");
            assert!(origin.remote(url, Some("staging")).is_some());
        }
        let other = origin.remote("https://token@git.example.com/acme/config-2", Some("HEAD"));
        assert_eq!(other.unwrap().url, "https://git.example.com/acme/config-2");
    }
}
