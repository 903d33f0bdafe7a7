//! Asks a remote for a few refs by name.
//!
//! libgit2 speaks only the first version of Git's protocol, in which the server begins by listing every ref. A forge
//! keeps a ref for each pull request that was ever opened, so that list can be megabytes long. Version 2 has the command
//! `ls-refs`, which this module sends over HTTP.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use git2::{Oid, Repository};
use reqwest::Certificate;
use reqwest::blocking::Client;
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;

use super::remote::{Remote, TOKEN_USER, local_path};

/// A name also matches the refs that begin with it. If those make a longer answer than this, nothing is gained.
const MAX_ANSWER_BYTES: u64 = 1 << 20;

/// Each packet begins with its own length, in this many hexadecimal digits.
const LENGTH_DIGITS: usize = 4;
const END_OF_MESSAGE: &str = "0000";
const END_OF_SECTION: &str = "0001";

struct Settings {
    ca_files: Vec<PathBuf>,
    timeout: Duration,
}

static SETTINGS: OnceLock<Settings> = OnceLock::new();

/// Gives this module the settings that libgit2 has.
pub(super) fn configure(ca_files: Vec<PathBuf>, timeout: Duration) {
    SETTINGS.get_or_init(|| Settings { ca_files, timeout });
}

/// Returns the commit behind each of the refs with these full names that exists. The result may have other refs too.
///
/// Returns `None` if the remote cannot be asked in this way, as over SSH. The caller must then list every ref, which
/// also finds out what is wrong if the remote cannot be reached. This call blocks.
pub(super) fn commits_of(remote: &Remote<'_>, full_names: &[String]) -> Option<BTreeMap<String, Oid>> {
    match local_path(remote.url) {
        Some(path) => look_up_locally(&path, full_names),
        None if remote.url.starts_with("http://") || remote.url.starts_with("https://") => {
            ask_over_http(remote, full_names)
        }
        None => None,
    }
}

fn look_up_locally(path: &Path, full_names: &[String]) -> Option<BTreeMap<String, Oid>> {
    let repository = Repository::open(path).ok()?;
    let mut commits = BTreeMap::new();
    for name in full_names {
        if let Ok(reference) = repository.find_reference(name) {
            commits.insert(name.clone(), reference.peel_to_commit().ok()?.id());
        }
    }
    Some(commits)
}

fn ask_over_http(remote: &Remote<'_>, full_names: &[String]) -> Option<BTreeMap<String, Oid>> {
    let mut body = packet("command=ls-refs") + END_OF_SECTION + &packet("peel");
    for name in full_names {
        body += &packet(&format!("ref-prefix {name}"));
    }
    body += END_OF_MESSAGE;

    let mut request = client()?
        .post(format!("{}/git-upload-pack", remote.url.trim_end_matches('/')))
        .header("git-protocol", "version=2")
        .header(CONTENT_TYPE, "application/x-git-upload-pack-request")
        .body(body);
    if let Some(token) = &remote.credentials.token {
        let user = remote.credentials.username.as_deref().unwrap_or(TOKEN_USER);
        request = request.basic_auth(user, Some(token.expose()));
    }
    let response = request.send().ok().filter(|response| response.status().is_success())?;
    let mut answer = Vec::new();
    response.take(MAX_ANSWER_BYTES).read_to_end(&mut answer).ok()?;
    parse_answer(&answer)
}

fn client() -> Option<&'static Client> {
    static CLIENT: OnceLock<Option<Client>> = OnceLock::new();
    let settings = SETTINGS.get()?;
    let build = || {
        // A token must not follow a redirect. Some servers answer only a client whose name begins with `git/`.
        let mut builder = Client::builder()
            .timeout(settings.timeout)
            .redirect(Policy::none())
            .user_agent("git/2.0 (trueup)");
        for file in &settings.ca_files {
            builder = builder.tls_certs_merge(Certificate::from_pem_bundle(&std::fs::read(file).ok()?).ok()?);
        }
        builder.build().ok()
    };
    CLIENT.get_or_init(build).as_ref()
}

fn packet(line: &str) -> String {
    format!("{:04x}{line}\n", LENGTH_DIGITS + line.len() + 1)
}

/// Parses lines of the form `ID NAME`, where a tag's line ends in `peeled:ID`. Returns `None` for any other answer, and
/// for one that is cut short.
fn parse_answer(mut answer: &[u8]) -> Option<BTreeMap<String, Oid>> {
    let mut commits = BTreeMap::new();
    while answer != END_OF_MESSAGE.as_bytes() {
        let length = usize::from_str_radix(str::from_utf8(answer.get(..LENGTH_DIGITS)?).ok()?, 16).ok()?;
        let line = str::from_utf8(answer.get(LENGTH_DIGITS..length)?).ok()?;
        let mut words = line.trim_end().split(' ');
        let (id, name) = (words.next()?, words.next()?);
        let commit = words.find_map(|word| word.strip_prefix("peeled:")).unwrap_or(id);
        commits.insert(name.to_owned(), commit.parse().ok()?);
        answer = &answer[length..];
    }
    Some(commits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_answer_counts_and_a_tag_gives_its_commit() {
        let (commit, tag) = ("1".repeat(40), "2".repeat(40));
        let answer = packet(&format!("{commit} refs/heads/main"))
            + &packet(&format!("{tag} refs/tags/v1 peeled:{commit}"))
            + END_OF_MESSAGE;
        let commits = parse_answer(answer.as_bytes()).unwrap();
        assert_eq!(Vec::from_iter(commits.keys()), ["refs/heads/main", "refs/tags/v1"]);
        assert!(commits.values().all(|id| id.to_string() == commit));

        for length in 0..answer.len() {
            assert_eq!(parse_answer(&answer.as_bytes()[..length]), None);
        }
        for other in [
            "<html>Sign in</html>",
            "0008NAK\n0000",
            "0012ERR no access\n",
            "00010000",
        ] {
            assert_eq!(parse_answer(other.as_bytes()), None, "{other}");
        }
    }
}
