//! The trait through which a provider supports the `validate`, `check`, `state` and `init` commands.

use std::sync::Arc;

use async_trait::async_trait;

use super::remote::Remote;
use crate::base::{Diagnostic, Entry, EntryKind, Json, Limits, Origin, RepoPath, Result, Tree};
use crate::infra::connect::ServiceKind;
use crate::model::config::Config;
use crate::model::plan::Stop;
use crate::model::resolve::{Managed, Node};
use crate::model::source::Source;

/// What a provider contributes to the commands that apply nothing. Every method is optional.
#[async_trait]
pub trait Tooling: Sync {
    /// Checks one file for `validate --schema-only`. Returns `None` if the file is not in this provider's format.
    fn check_file(&self, _origin: &Origin, _bytes: &[u8], _limits: &Limits) -> Result<Option<Vec<Diagnostic>>> {
        Ok(None)
    }

    /// Returns whether a string in one of this provider's files is a credential, although its key does not say so.
    /// Such a string is masked when a diagnostic quotes its line.
    fn is_credential(&self, _text: &str) -> bool {
        false
    }

    /// Returns the program that must be installed on this machine to apply a resource, for `check` to try.
    /// The name is one of `Programs::NAMES`.
    fn required_program(&self, _node: &Node, _managed: &Managed, _config: &Config) -> Option<&'static str> {
        None
    }

    /// Returns the service that a resource's connection must lead to. If there is one, implement `probe` too.
    fn service(&self) -> Option<ServiceKind> {
        None
    }

    /// Makes one cheap read request to the `service`, so that `check` can tell whether the connection works.
    async fn probe(&self, _remote: &Remote, _connection: &str) -> Result<(), Stop> {
        Ok(())
    }

    /// Tells `state` whether trueup stores a resource's state in the vault, or leaves it to the resource's own
    /// backend. Implement this if `Capabilities::keeps_state_file` is true.
    fn keeps_state(&self, _source: &Source, _options: &Json) -> bool {
        false
    }

    /// Tells `init` whether a folder has a file that marks it as this provider's, such as `Chart.yaml`.
    fn detect(&self, _folder: &FolderListing<'_>) -> Option<Detection> {
        None
    }

    /// Tells `init` whether this provider can apply a folder that no provider's `detect` has recognised.
    fn detect_as_fallback(&self, _folder: &FolderListing<'_>) -> bool {
        false
    }

    /// Returns why `init` should write no spec for a folder whose files it has gathered.
    fn reason_to_skip(&self, _source: &Source) -> Option<&'static str> {
        None
    }

    /// Returns the `providerOptions`, on one line, that the spec of the Environment named `environment` needs.
    fn needed_options(&self, _source: &Source, _environment: &str) -> Option<String> {
        None
    }

    /// Returns an example of `providerOptions` on one line, which `init` writes into the new spec as a comment.
    fn example_options(&self, _source: &Source) -> Option<String> {
        None
    }

    /// Returns what the user should know before committing the spec that `init` has written for `source`.
    fn init_notice(&self, _source: &Source, _environment: &str, _resource: &str) -> Option<Diagnostic> {
        None
    }

    /// Returns an example for `init` to write if the repository has nothing to apply.
    fn starter(&self) -> Option<Starter> {
        None
    }
}

/// The tooling of a provider that contributes nothing to `validate`, `check` and `init`.
pub struct NoTooling;

impl Tooling for NoTooling {}

/// What `init` should do with a folder that a provider recognises.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detection {
    /// The folder is a source, and its subfolders may contain further sources.
    Source,
    /// The folder is a source that includes all its subfolders, so they are not searched.
    SourceWithSubfolders,
    /// The folder is only a building block for other sources, as the text says. It gets no spec, and its subfolders
    /// are not searched.
    Library(&'static str),
    /// The folder gets no spec, for the reason given. Its subfolders may contain sources.
    Unsupported(&'static str),
}

/// A source that consists of one file, for a new user to start from.
pub struct Starter {
    pub file_name: &'static str,
    pub content: &'static str,
    /// How the output of `init` describes the file.
    pub description: &'static str,
}

/// One folder that `init` examines. The methods look only at the regular files that are directly in it.
pub struct FolderListing<'a> {
    pub tree: &'a dyn Tree,
    pub dir: &'a RepoPath,
    pub entries: &'a [Entry],
    pub limits: &'a Limits,
}

impl FolderListing<'_> {
    /// Returns the first file whose name passes `test`.
    pub fn find_file(&self, test: impl Fn(&str) -> bool) -> Option<&Entry> {
        self.files().find(|file| test(&file.name))
    }

    /// Returns whether the content of any YAML or JSON file passes `test`.
    pub fn has_document(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        self.files()
            .filter(|file| self.dir.child(&file.name).is_yaml_or_json())
            .filter_map(|file| self.read(file))
            .any(|content| test(&content))
    }

    /// Returns a file's content, or `None` if it cannot be read.
    pub fn read(&self, file: &Entry) -> Option<Arc<[u8]>> {
        let blob = self.tree.blob(&self.dir.child(&file.name), file).ok()?;
        self.tree.read(blob).ok()
    }

    fn files(&self) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(|entry| matches!(entry.kind, EntryKind::File { .. }))
    }
}
