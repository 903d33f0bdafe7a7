//! Decides which stages and projects may use the connections, secrets and repositories of the config file.

use super::{
    Config, DEFAULT_CONNECTION, Identity, RepositoryConfig, SecretConfig, SecretRef, SopsKey, without_credentials,
};
use crate::base::text::suggest;
use crate::base::{Code, Diagnostic, Result};

impl Config {
    /// Checks that the connection exists, and that the stage and the project may use it.
    pub fn check_connection(&self, name: &str, stage: &str, project: &str) -> Result<()> {
        let Some(connection) = self.connections.get(name) else {
            if name == DEFAULT_CONNECTION {
                return Ok(());
            }
            return Err(not_configured("connection", name, self.connections.keys()));
        };
        let grant = Grant {
            kind: "connection",
            name,
        };
        grant.check_stage(&connection.stages, stage)?;
        grant.check_project(&connection.projects, project)?;
        self.identity(name, project)?;
        Ok(())
    }

    /// Returns the user that a project impersonates through a connection, or `None` for the connection's own account.
    pub fn identity(&self, connection: &str, project: &str) -> Result<Option<Identity>> {
        let cluster = self
            .connections
            .get(connection)
            .and_then(|connection| connection.kubernetes.as_ref());
        let identities = match cluster {
            Some(cluster) if !cluster.impersonate.is_empty() => &cluster.impersonate,
            _ => return Ok(None),
        };
        let Some(identity) = identities.get(project).or(identities.get("*")) else {
            let message = format!("the connection `{connection}` has no user for the project `{project}`");
            return Err(Diagnostic::error(Code::NotGranted, message)
                .help("ask the operator to add the project, or `*`, under the connection's `impersonate`"));
        };
        let fill = |name: &String| name.replace("{project}", project);
        Ok(Some(Identity {
            user: fill(&identity.user),
            groups: identity.groups.iter().map(fill).collect(),
        }))
    }

    /// Lists the age keys that the stage and the project may use.
    pub fn age_keys(&self, stage: &str, project: &str) -> impl Iterator<Item = SecretRef> {
        self.sops
            .age_keys
            .iter()
            .filter(move |key| allows(&key.stages, stage) && allows(&key.projects, project))
            .filter_map(SecretConfig::place)
    }

    /// Lists the keys for the `sops` program that the stage and the project may use.
    pub fn sops_keys(&self, stage: &str, project: &str) -> Vec<&SopsKey> {
        let is_granted = |key: &&SopsKey| allows(&key.stages, stage) && allows(&key.projects, project);
        self.sops.keys.iter().filter(is_granted).collect()
    }

    /// Checks that the secret exists, and that the stage and the project may use it.
    pub fn check_secret(&self, name: &str, stage: &str, project: &str) -> Result<()> {
        let Some(secret) = self.secrets.get(name) else {
            return Err(self.missing_secret(name));
        };
        let grant = Grant { kind: "secret", name };
        grant.check_stage(&secret.stages, stage)?;
        grant.check_project(&secret.projects, project)
    }

    fn missing_secret(&self, name: &str) -> Diagnostic {
        let error = not_configured("secret", name, self.secrets.keys());
        match name.rsplit_once('/') {
            Some((owner, key)) if owner.contains('/') => error.help(format!(
                "several sealed files hold `{key}`, so each needs a secret of its own: add `{name}` under `secrets`"
            )),
            _ => error,
        }
    }

    /// Returns the credentials for the source repository, in the same form as those for other repositories.
    pub fn source_access(&self) -> RepositoryConfig {
        RepositoryConfig {
            username: self.source.username.clone(),
            token: self.source.token.clone(),
            ssh_key: self.source.ssh_key.clone(),
            known_hosts: self.source.known_hosts.clone(),
            ca_file: self.source.ca_file.clone(),
            ..RepositoryConfig::default()
        }
    }

    /// Returns the credentials for another repository, from the entry with the longest matching prefix.
    ///
    /// A repository with no entry is read anonymously and only over HTTP, so that a spec can reach neither this
    /// machine's folders nor the daemon's SSH identity.
    pub fn repository_access(&self, url: &str, project: &str) -> Result<RepositoryConfig> {
        let shown = without_credentials(url);
        if let Some(access) = self.repository_entry(url) {
            let grant = Grant {
                kind: "repository",
                name: &shown,
            };
            grant.check_project(&access.projects, project)?;
            return Ok(access.clone());
        }
        if ["https://", "http://", "oci://"]
            .iter()
            .any(|scheme| url.starts_with(scheme))
        {
            return Ok(RepositoryConfig::default());
        }
        Err(
            Diagnostic::error(Code::NotGranted, format!("the config file does not list `{shown}`"))
                .help("add it, or a prefix of it, under `repositories`"),
        )
    }

    /// Whether `repositories` has an entry for the URL that the project may use.
    pub fn lists_repository(&self, url: &str, project: &str) -> bool {
        self.repository_entry(url)
            .is_some_and(|access| allows(&access.projects, project))
    }

    fn repository_entry(&self, url: &str) -> Option<&RepositoryConfig> {
        // A `..` segment could lead out of the prefix, so such a URL gets no credentials.
        if url
            .split('/')
            .any(|segment| segment.to_lowercase().replace("%2e", ".") == "..")
        {
            return None;
        }
        let matching = self
            .repositories
            .iter()
            .filter(|(prefix, _)| is_url_prefix(prefix, url));
        let (_, access) = matching.max_by_key(|(prefix, _)| prefix.len())?;
        Some(access)
    }
}

/// A prefix must end at a boundary, so that `https://git.example.com` does not match
/// `https://git.example.com.evil.test`.
fn is_url_prefix(prefix: &str, url: &str) -> bool {
    let Some(rest) = url.strip_prefix(prefix) else {
        return false;
    };
    prefix.ends_with(['/', ':']) || rest.is_empty() || rest == ".git" || rest.starts_with('/')
}

/// Whether a `stages` or `projects` list allows `name`. If there is no list, every name is allowed.
pub(super) fn allows(list: &Option<Vec<String>>, name: &str) -> bool {
    match list {
        Some(allowed) => allowed.iter().any(|allowed| allowed == name),
        None => true,
    }
}

/// Something that the config file grants, as an error names it.
pub(super) struct Grant<'a> {
    /// The sort of thing, such as "connection".
    pub kind: &'a str,
    pub name: &'a str,
}

impl Grant<'_> {
    pub fn check_stage(&self, allowed: &Option<Vec<String>>, stage: &str) -> Result<()> {
        self.check(allowed, "stage", stage)
    }

    pub fn check_project(&self, allowed: &Option<Vec<String>>, project: &str) -> Result<()> {
        self.check(allowed, "project", project)
    }

    fn check(&self, allowed: &Option<Vec<String>>, user_kind: &str, user: &str) -> Result<()> {
        if allows(allowed, user) {
            return Ok(());
        }
        let Self { kind, name } = self;
        let message = format!("the {user_kind} `{user}` may not use the {kind} `{name}`");
        let help = format!("use another, or ask the operator to add it to the {kind}'s `{user_kind}s`");
        Err(Diagnostic::error(Code::NotGranted, message).help(help))
    }
}

pub(super) fn not_configured<'a>(
    kind: &str,
    name: &str,
    known: impl Iterator<Item = &'a String> + Clone,
) -> Diagnostic {
    let help = suggest(name, known.map(String::as_str), &format!("add it under `{kind}s`"));
    Diagnostic::error(Code::NotGranted, format!("the config file has no {kind} `{name}`")).help(help)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    #[test]
    fn grants_are_limited_by_stage_project_and_prefix() {
        let text = "connections: {prod: {stages: [production], projects: [shop]}}\n\
                    repositories: {'https://git.example.com/acme': {token: {env: T}}}";
        let config = crate::model::config::parse(text.as_bytes(), Path::new("t.yaml")).unwrap();
        assert!(config.check_connection("prod", "production", "shop").is_ok());
        assert!(config.check_connection("prod", "staging", "shop").is_err());
        assert!(config.check_connection("prod", "production", "blog").is_err());
        let token = |url: &str| {
            config
                .repository_access(url, "shop")
                .map(|access| access.token.is_some())
                .ok()
        };
        assert_eq!(token("https://git.example.com/acme/a.git"), Some(true));
        assert_eq!(token("https://git.example.com/acme-evil/a.git"), Some(false));
        assert_eq!(token("https://git.example.com/acme/../other/a.git"), Some(false));
        assert_eq!(token("/var/lib/trueup/mirror.git"), None);
    }
}
