//! Makes a kustomization's remote bases part of its source.
//!
//! Each remote repository appears in the source as a folder below `MOUNT_FOLDER`, so its files are checked, frozen and
//! written to a workspace like any others. kustomize is then given the path of that folder, and fetches nothing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::{find_kustomization_file, missing_file, remote_base_error};
use crate::base::{
    BlobId, Blobs, Code, CommitId, Diagnostic, Digest, Entry, EntryKind, RepoPath, Result, Tree, locked,
};
use crate::model::config::without_credentials;
use crate::model::source::gather::Walk;

const MOUNT_FOLDER: &str = ".remote-bases";

/// A remote base that has been fetched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteBase {
    pub url: String,
    /// The tag, commit or branch that the kustomization asks for.
    pub reference: String,
    pub commit: CommitId,
    /// The base's folder in the source.
    pub dir: RepoPath,
}

/// The parts of a remote base's address.
#[derive(Debug, PartialEq)]
struct Address<'a> {
    url: String,
    folder: &'a str,
    reference: &'a str,
}

impl<'a> Address<'a> {
    /// Parses an address as kustomize does. Returns `None` if it has no `ref`.
    fn parse(text: &'a str) -> Option<Self> {
        let (location, query) = text.trim_start_matches("git::").split_once('?')?;
        let parameter = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name));
        let reference = parameter("ref=")
            .or(parameter("version="))
            .filter(|name| !name.is_empty())?;

        let (scheme, after_scheme) = match location.find("://") {
            Some(index) => location.split_at(index + "://".len()),
            None => ("", location),
        };
        let is_scp_address = scheme.is_empty() && after_scheme.split('/').next()?.contains('@');
        let host_end = after_scheme.find(if is_scp_address { ':' } else { '/' })?;
        let (host, path) = after_scheme.split_at(host_end + 1);
        let (repository, folder) = path.split_at(repository_length(path));
        let scheme = if scheme.is_empty() && !is_scp_address {
            "https://"
        } else {
            scheme
        };
        Some(Self {
            url: format!("{scheme}{host}{repository}"),
            folder: folder.trim_start_matches('/'),
            reference,
        })
    }
}

/// Returns how much of the path after a host is the repository's. The rest is a folder in that repository.
fn repository_length(path: &str) -> usize {
    let segment_end = |start: usize| path[start..].find('/').map_or(path.len(), |length| start + length);
    if let Some(index) = path.find("_git/") {
        segment_end(index + "_git/".len())
    } else if let Some(index) = path.find("//") {
        index
    } else if let Some(index) = path.find(".git/") {
        index + ".git".len()
    } else if path.ends_with(".git") {
        path.len()
    } else {
        // The first two segments are taken for an owner and a name.
        segment_end((segment_end(0) + 1).min(path.len()))
    }
}

/// Fetches the remote base that `text` names, and returns its folder in the source. Returns `None` if the command does
/// not fetch, and then marks the whole source as not fetched.
pub(super) fn fetch(walk: &mut Walk<'_>, text: &str) -> Result<Option<RepoPath>> {
    let Address { url, folder, reference } = Address::parse(text).ok_or_else(remote_base_error)?;
    let shown_url = without_credentials(&url);
    let Some(fetched) = (walk.fetch)(&url, reference)? else {
        walk.source.unfetched = true;
        let message = format!("the remote base in {shown_url} is not checked offline");
        walk.report_once(Diagnostic::notice(Code::NotChecked, message).help("`trueup render` fetches it"));
        return Ok(None);
    };
    let mount_name = Digest::of(&(&url, reference)).short();
    let dir = RepoPath::root().child(MOUNT_FOLDER).child(&mount_name);
    let dir = dir.join(RepoPath::parse(folder)?.as_str())?;
    locked(&walk.mounted.mounts).insert(mount_name, fetched.tree);
    let Some((_, kustomization)) = find_kustomization_file(walk.tree(), &dir)? else {
        return Err(missing_file(format!(
            "`{folder}` in {shown_url} has no kustomization.yaml"
        )));
    };
    check_stays_inside(&dir, &kustomization.path)?;
    let base = RemoteBase {
        url,
        reference: reference.to_owned(),
        commit: fetched.commit,
        dir: dir.clone(),
    };
    walk.source.remote_bases.insert(text.to_owned(), base);
    Ok(Some(dir))
}

/// Returns the name of the mount that a path is in, and the path within that repository.
pub fn mount_point_of(path: &RepoPath) -> Option<(&str, &str)> {
    let below = path.as_str().strip_prefix(MOUNT_FOLDER)?.strip_prefix('/')?;
    Some(below.split_once('/').unwrap_or((below, "")))
}

/// Fails if a kustomization in a remote repository names a path outside that repository.
pub fn check_stays_inside(kustomization_dir: &RepoPath, target: &RepoPath) -> Result<()> {
    let mount_of = |path| mount_point_of(path).map(|(mount, _)| mount);
    if mount_of(kustomization_dir).is_none() || mount_of(kustomization_dir) == mount_of(target) {
        return Ok(());
    }
    let message = "a remote base names a path outside its own repository";
    Err(Diagnostic::error(Code::PathOutside, message).help("correct the base, or commit a copy of it"))
}

/// A repository with other repositories below `MOUNT_FOLDER`. Listing the root does not show that folder.
pub struct MountedTree<'a> {
    own: &'a dyn Tree,
    mounts: Mutex<BTreeMap<String, Arc<dyn Tree>>>,
}

impl<'a> MountedTree<'a> {
    pub fn new(own: &'a dyn Tree) -> Self {
        Self {
            own,
            mounts: Mutex::default(),
        }
    }

    /// Returns the mounted repository that a path is in, and the path within it.
    fn mounted_at(&self, path: &RepoPath) -> Option<(Arc<dyn Tree>, RepoPath)> {
        let (name, inner_path) = mount_point_of(path)?;
        Some((
            locked(&self.mounts).get(name)?.clone(),
            RepoPath::parse(inner_path).ok()?,
        ))
    }

    /// Reads from the repository itself, or else from the first mounted one that has the file.
    fn read_anywhere<T>(&self, read: impl Fn(&dyn Tree) -> Result<T>) -> Result<T> {
        read(self.own).or_else(|error| {
            let mounts = locked(&self.mounts);
            mounts.values().find_map(|tree| read(&**tree).ok()).ok_or(error)
        })
    }
}

impl Tree for MountedTree<'_> {
    fn entries(&self, dir: &RepoPath) -> Result<Arc<[Entry]>> {
        match self.mounted_at(dir) {
            Some((tree, inner_dir)) => tree.entries(&inner_dir),
            None => self.own.entries(dir),
        }
    }

    fn entry(&self, dir: &RepoPath, name: &str) -> Result<Option<Entry>> {
        if let Some((tree, inner_dir)) = self.mounted_at(dir) {
            return tree.entry(&inner_dir, name);
        }
        let mounts = locked(&self.mounts);
        let exists = match dir.as_str() {
            _ if mounts.is_empty() => return self.own.entry(dir, name),
            "" if name == MOUNT_FOLDER => true,
            MOUNT_FOLDER => mounts.contains_key(name),
            _ => return self.own.entry(dir, name),
        };
        Ok(exists.then(|| Entry {
            name: name.to_owned(),
            kind: EntryKind::Dir,
            id: None,
        }))
    }

    fn blob(&self, path: &RepoPath, entry: &Entry) -> Result<BlobId> {
        match self.mounted_at(path) {
            Some((tree, inner_path)) => tree.blob(&inner_path, entry),
            None => self.own.blob(path, entry),
        }
    }
}

impl Blobs for MountedTree<'_> {
    fn size(&self, id: BlobId) -> Result<usize> {
        self.read_anywhere(|tree| tree.size(id))
    }

    fn read(&self, id: BlobId) -> Result<Arc<[u8]>> {
        self.read_anywhere(|tree| tree.read(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_split_as_kustomize_splits_it() {
        let cases = [
            ("https://h.test/a/b//c/d?ref=v1", "https://h.test/a/b c/d v1"),
            ("github.com/a/b/c?timeout=9&ref=v1", "https://github.com/a/b c v1"),
            (
                "git::https://h.test/g/a/b.git/c?version=2",
                "https://h.test/g/a/b.git c 2",
            ),
            ("git@h.test:a/b.git//c?ref=abc", "git@h.test:a/b.git c abc"),
            ("ssh://git@h.test:22/a/b?ref=v1", "ssh://git@h.test:22/a/b  v1"),
            ("https://h.test/o/p/_git/r/c?ref=v1", "https://h.test/o/p/_git/r c v1"),
            ("file:///srv/git/a//c?ref=v1", "file:///srv/git/a c v1"),
        ];
        for (text, expected) in cases {
            let Address { url, folder, reference } = Address::parse(text).unwrap();
            assert_eq!(format!("{url} {folder} {reference}"), expected);
        }
        for text in ["https://h.test/a/b//c", "https://h.test/install.yaml?x=1", "h?ref=1"] {
            assert_eq!(Address::parse(text), None, "{text}");
        }
    }
}
