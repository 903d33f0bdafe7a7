//! Authenticates with a remote repository, and explains why a fetch or a push failed.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use git2::{Cred, CredentialType, ErrorClass, ErrorCode, ProxyOptions, RemoteCallbacks};
use url::Url;

use super::repair::note_possible_damage;
use crate::base::{Code, Diagnostic, Secret};
use crate::model::config::without_credentials;

/// `source.timeout` ends a transfer from a silent server. This limit ends one from a server that sends very slowly.
const MAX_TRANSFER_TIME: Duration = Duration::from_secs(1800);

/// The user name that goes with a token, unless the config file gives one.
pub(super) const TOKEN_USER: &str = "x-access-token";

const CREDENTIALS_REFUSED: &str = "the server refused the credentials";

#[derive(Clone, Default)]
pub struct Credentials {
    pub username: Option<String>,
    pub token: Option<Secret<String>>,
    pub ssh_key: Option<Secret<String>>,
}

/// A repository to fetch from or push to.
pub struct Remote<'a> {
    pub url: &'a str,
    pub credentials: Credentials,
}

/// Returns the path that `url` names, if it is a local one and neither a network URL nor `host:path`.
pub fn local_path(url: &str) -> Option<PathBuf> {
    if let Some(path) = url.strip_prefix("file://") {
        return Some(PathBuf::from(path));
    }
    let has_scheme_or_host = url.split('/').next().is_some_and(|first| first.contains(':'));
    if has_scheme_or_host {
        None
    } else {
        Some(PathBuf::from(url))
    }
}

/// Returns options that take the proxy from Git's configuration or the environment.
pub(super) fn proxy_options() -> ProxyOptions<'static> {
    let mut options = ProxyOptions::new();
    options.auto();
    options
}

/// The state of authentication during one fetch or push.
pub(super) struct RemoteSession<'a> {
    remote: &'a Remote<'a>,
    /// libgit2 asks many more times after a refusal, so a credential is offered only once.
    has_offered_credential: Cell<bool>,
    /// Why trueup gave up. The reason is kept here, because libgit2 replaces the callback's error with a misleading
    /// one.
    abort_reason: Cell<Option<&'static str>>,
}

impl<'a> RemoteSession<'a> {
    pub fn new(remote: &'a Remote<'a>) -> Self {
        Self {
            remote,
            has_offered_credential: Cell::new(false),
            abort_reason: Cell::new(None),
        }
    }

    /// Lets the credential be offered once more, for a further request to the server.
    pub fn allow_another_login(&self) {
        self.has_offered_credential.set(false);
    }

    /// Returns callbacks that supply credentials and limit the transfer's time.
    pub fn callbacks(&self) -> RemoteCallbacks<'_> {
        let mut callbacks = RemoteCallbacks::new();
        callbacks.credentials(move |url, user_in_url, allowed| self.credential(url, user_in_url, allowed));
        let deadline = Instant::now() + MAX_TRANSFER_TIME;
        callbacks.transfer_progress(move |_| Instant::now() < deadline);
        callbacks.sideband_progress(move |_| Instant::now() < deadline);
        callbacks
    }

    fn credential(&self, url: &str, user_in_url: Option<&str>, allowed: CredentialType) -> Result<Cred, git2::Error> {
        let credentials = &self.remote.credentials;
        let user = user_in_url.or(credentials.username.as_deref());
        if allowed.contains(CredentialType::USERNAME) {
            return Cred::username(user.unwrap_or("git"));
        }
        if self.has_offered_credential.replace(true) {
            return Err(self.abort(CREDENTIALS_REFUSED));
        }
        if allowed.contains(CredentialType::SSH_KEY) {
            let Some(key) = &credentials.ssh_key else {
                return Err(self.abort("the server wants an SSH key, and none is set"));
            };
            return Cred::ssh_key_from_memory(user.unwrap_or("git"), None, &format!("{}\n", key.expose()), None);
        }
        match &credentials.token {
            // The token must not follow a redirect to another server.
            Some(token) if host_and_port(url) == host_and_port(self.remote.url) => {
                Cred::userpass_plaintext(user.unwrap_or(TOKEN_USER), token.expose())
            }
            _ => Err(self.abort("the server wants a token, and none is set for it")),
        }
    }

    fn abort(&self, reason: &'static str) -> git2::Error {
        self.abort_reason.set(Some(reason));
        git2::Error::new(ErrorCode::Auth, ErrorClass::Callback, reason)
    }

    /// Turns libgit2's error into a "cannot fetch" message that shows no credentials.
    pub fn explain(&self, error: &git2::Error) -> Diagnostic {
        note_possible_damage(error);
        let url = without_credentials(self.remote.url);
        // libgit2's message for a full disk names a temporary file, so each attempt would look like a new error.
        if error.class() == ErrorClass::Os && error.message().contains("No space left") {
            let message = format!("cannot fetch {url}: the state folder's disk is full");
            return Diagnostic::error(Code::FetchFailed, message).help("free space on it");
        }
        if let Some((format, help)) = unsupported_format(error.message()) {
            let message = format!("cannot fetch {url}: it uses {format}, which trueup cannot read");
            return Diagnostic::error(Code::FetchFailed, message).help(help);
        }
        let cause = self.cause(error).replace(self.remote.url, &url);
        Diagnostic::error(Code::FetchFailed, format!("cannot fetch {url}: {cause}")).help(self.help(error, &cause))
    }

    fn cause<'e>(&self, error: &'e git2::Error) -> &'e str {
        if let Some(reason) = self.abort_reason.get() {
            return reason;
        }
        let was_refused = error.code() == ErrorCode::Auth && self.has_offered_credential.get();
        // Gitea answers a bad token without a challenge, which libgit2 reports as an unsupported scheme.
        let was_refused_by_gitea = error.message().contains("that we do not support");
        if was_refused || was_refused_by_gitea {
            CREDENTIALS_REFUSED
        } else {
            error.message()
        }
    }

    fn help(&self, error: &git2::Error, cause: &str) -> &'static str {
        if local_path(self.remote.url).is_some() {
            "give the path of a Git repository that has a commit"
        } else if error.code() == ErrorCode::Auth {
            "check `token` or `sshKey` in the config file, and that it may read this repository"
        } else if cause.contains("hostkey") {
            "put the server's key in the file that `knownHosts` names; `ssh-keyscan HOST` prints it"
        } else if error.code() == ErrorCode::Certificate {
            "if the server has its own CA, name its PEM file in `caFile`"
        } else if error.class() == ErrorClass::Ssh {
            "check the address and `sshKey`, which must have no passphrase"
        } else {
            "check the address, and that this machine can reach it within `source.timeout`"
        }
    }
}

/// Names the format of a repository that libgit2 has refused with `message`, and says what to do about it.
fn unsupported_format(message: &str) -> Option<(&'static str, &'static str)> {
    if message.contains("refstorage") {
        let help = "give the URL of a server, or convert it with `git refs migrate --ref-format=files`";
        Some(("the reftable format", help))
    } else if message.contains("sha256") || message.contains("objectformat") {
        Some(("SHA-256 object ids", "use a repository with Git's default SHA-1 ids"))
    } else {
        None
    }
}

fn host_and_port(url: &str) -> Option<(Option<String>, Option<u16>)> {
    let url = Url::parse(url).ok()?;
    Some((url.host_str().map(str::to_owned), url.port_or_known_default()))
}
