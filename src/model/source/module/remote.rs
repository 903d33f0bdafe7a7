//! Parses the addresses of modules that are in other Git repositories, and finds the Git modules that those call.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use url::{Url, form_urlencoded};

use super::{ModuleFacts, is_local_source, is_module_code};
use crate::base::{CommitId, RepoPath, Result, Tree, tree};

/// The `source` of a module that is in a Git repository.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GitAddress {
    /// The repository's URL, without the `git::` prefix, the folder and the query.
    pub url: String,
    /// A branch, tag or commit. `None` means the default branch.
    pub reference: Option<String>,
    /// The module's folder in that repository.
    pub dir: RepoPath,
}

/// A repository that trueup has fetched for a module. OpenTofu gets this commit from a copy in its workspace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitModule {
    pub url: String,
    pub reference: Option<String>,
    /// The commit that `reference` pointed at when it was fetched.
    pub commit: CommitId,
}

impl GitAddress {
    /// Parses a module's `source`. Returns `None` if it is not a Git address, or if it contains credentials of its own.
    /// OpenTofu fetches such a module itself.
    pub fn parse(source: &str) -> Option<Self> {
        let (address, query) = source.split_once('?').unwrap_or((source, ""));
        let has_git_prefix = address.starts_with("git::");
        let (written_url, written_dir) = split_off_folder(address.trim_start_matches("git::"));
        let mut dir = RepoPath::parse(written_dir.trim_start_matches('/')).ok()?;

        let url = match written_url.splitn(4, '/').collect::<Vec<_>>().as_slice() {
            // In OpenTofu's shorthand for these hosts, whatever follows the repository's name is a folder.
            [host @ ("github.com" | "bitbucket.org"), owner, name, folder @ ..] => {
                dir = RepoPath::parse(&folder.concat()).ok()?.join(dir.as_str()).ok()?;
                format!("https://{host}/{owner}/{}.git", name.trim_end_matches(".git"))
            }
            _ if has_git_prefix || written_url.starts_with("git@") => written_url.to_owned(),
            _ => return None,
        };

        let parameters = || form_urlencoded::parse(query.as_bytes());
        let has_password = Url::parse(&url).is_ok_and(|parsed| parsed.password().is_some());
        if has_password || parameters().any(|(key, _)| key == "sshkey") {
            return None;
        }
        let reference = parameters()
            .find(|(key, value)| key == "ref" && !value.is_empty() && value != "HEAD")
            .map(|(_, value)| value.into_owned());
        Some(Self { url, reference, dir })
    }

    /// Returns whether a `source` that starts with `prefix` and continues with an expression could name this
    /// repository.
    pub fn may_be_named_by(&self, prefix: &str) -> bool {
        match Self::parse(prefix) {
            Some(partial) => self.url.starts_with(partial.url.trim_end_matches(".git")),
            None => !is_local_source(prefix),
        }
    }

    /// Returns the Git modules that this module calls, directly or through local modules. `repository` has the files
    /// of the repository at this address. Paths that cannot be followed are skipped, and left for OpenTofu to report.
    pub fn called_git_modules(&self, repository: &dyn Tree) -> Result<BTreeSet<Self>> {
        let mut called = BTreeSet::new();
        let mut visited_dirs = BTreeSet::new();
        let mut pending_dirs = vec![self.dir.clone()];
        while let Some(dir) = pending_dirs.pop() {
            let Ok(Some(folder)) = tree::find(repository, &dir) else {
                continue;
            };
            if !folder.is_dir() || !visited_dirs.insert(folder.path.clone()) {
                continue;
            }
            for source in module_sources_in(repository, &folder.path)? {
                if is_local_source(&source) {
                    if let Ok(local_dir) = folder.path.join(&source) {
                        pending_dirs.push(local_dir);
                    }
                } else if let Some(address) = Self::parse(&source) {
                    called.insert(address);
                }
            }
        }
        Ok(called)
    }
}

/// Splits `URL//FOLDER` before the double slash. The `//` after a URL's scheme does not count.
fn split_off_folder(address: &str) -> (&str, &str) {
    let host_start = address.find("://").map_or(0, |index| index + "://".len());
    match address[host_start..].find("//") {
        Some(offset) => address.split_at(host_start + offset),
        None => (address, ""),
    }
}

/// Returns the literal `source` of every `module` block in the code files of one folder.
fn module_sources_in(repository: &dyn Tree, dir: &RepoPath) -> Result<Vec<String>> {
    let mut sources = Vec::new();
    for entry in repository.entries(dir)?.iter() {
        if !is_module_code(&entry.name) {
            continue;
        }
        let path = dir.child(&entry.name);
        if let Ok(Some(file)) = tree::find(repository, &path)
            && !file.is_dir()
        {
            let bytes = repository.read(repository.blob(&file.path, &file.entry)?)?;
            sources.extend(ModuleFacts::of(&bytes, path.is_yaml_or_json()).module_sources);
        }
    }
    Ok(sources)
}

/// Returns the URL that OpenTofu passes to Git. It rewrites `user@host:path` as an `ssh://` URL, and keeps any other.
pub fn url_for_git(url: &str) -> String {
    match url.split_once(':') {
        Some((host, path)) if !url.contains("://") => format!("ssh://{host}/{}", path.trim_start_matches('/')),
        _ => url.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Formats an address as `URL REFERENCE FOLDER`, with `-` for the default branch.
    fn describe(address: GitAddress) -> String {
        let reference = address.reference.as_deref().unwrap_or("-");
        format!("{} {reference} {}", url_for_git(&address.url), address.dir)
    }

    #[test]
    fn addresses_are_split_as_opentofu_splits_them() {
        let cases = [
            (
                "git::https://h/o/r.git//a/b?ref=v1&depth=1",
                Some("https://h/o/r.git v1 a/b"),
            ),
            ("git::ssh://git@h:22/r", Some("ssh://git@h:22/r - .")),
            (
                "git@h:o/r.git//a?ref=feature%2Fx",
                Some("ssh://git@h/o/r.git feature/x a"),
            ),
            ("github.com/o/r/a?ref=v1", Some("https://github.com/o/r.git v1 a")),
            ("git::https://me:secret@h/r.git", None),
            ("https://h/module.zip", None),
            ("hashicorp/consul/aws", None),
        ];
        for (source, expected) in cases {
            assert_eq!(GitAddress::parse(source).map(describe).as_deref(), expected, "{source}");
        }
    }
}
