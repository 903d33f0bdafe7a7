//! Defines what an import may ask of the world outside: files, renderings and objects in a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::{Diagnostic, Json, Limits, RepoPath, Result, Tree};
use crate::model::source::Source;

pub trait Workspace {
    fn limits(&self) -> &Limits;

    /// Returns the files of another repository, or with `None` those of the working tree.
    fn tree(&self, remote: Option<&Remote>) -> Result<Arc<dyn Tree>>;

    /// Finds the files that a Kubernetes resource with these options would use.
    fn gather(&self, folder: &Folder, options: &Json) -> Result<Source>;

    /// Finds the files of an OpenTofu or Terraform module.
    fn gather_module(&self, folder: &Folder) -> Result<Source>;

    /// Renders a Kubernetes resource without a cluster. Nothing is decrypted. A remote chart may have no folder.
    fn render(&self, folder: Option<&Folder>, options: &Json) -> Result<Rendering, RenderError>;

    /// Renders a folder of the working tree as if some files had another text.
    fn render_edited(
        &self,
        folder: &Folder,
        options: &Json,
        edits: &BTreeMap<RepoPath, String>,
    ) -> Result<Rendering, RenderError>;

    /// Lists the versions of a remote chart.
    fn chart_versions(&self, repository: &str, chart: &str) -> Result<Vec<String>>;

    /// Returns the newest version of a remote chart that is in a range.
    fn newest_chart_version(&self, repository: &str, chart: &str, range: &str) -> Result<String>;

    /// Whether the user has asked for the cluster to be read.
    fn is_live(&self) -> bool;

    /// Reads an API path through a connection. Returns `None` if there is no such object.
    fn read_cluster(&self, connection: &str, path: &str) -> Result<Option<Json>>;
}

/// A revision of another Git repository, or an OCI artifact.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Remote {
    pub url: String,
    /// A branch, tag, commit or digest. `None` is the default branch, or the tag `latest`.
    pub reference: Option<String>,
}

/// A folder in the working tree, or in a remote.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Folder {
    pub remote: Option<Remote>,
    pub path: RepoPath,
}

impl Folder {
    pub fn local(path: RepoPath) -> Self {
        Self { remote: None, path }
    }

    /// Returns another folder of the same repository.
    pub fn with_path(&self, path: RepoPath) -> Self {
        Self {
            remote: self.remote.clone(),
            path,
        }
    }
}

#[derive(Default)]
pub struct Rendering {
    pub objects: Vec<Json>,
    /// The files that the rendering was made from.
    pub files: BTreeSet<RepoPath>,
    pub is_encrypted: bool,
    /// A file with text that trueup takes for an expression, and that the other tool leaves alone.
    pub file_with_expression: Option<RepoPath>,
    pub warnings: Vec<Diagnostic>,
}

pub enum RenderError {
    /// A chart could not be downloaded, which says nothing about the resource.
    ChartUnavailable(Diagnostic),
    Failed(Diagnostic),
}

impl From<Diagnostic> for RenderError {
    fn from(error: Diagnostic) -> Self {
        Self::Failed(error)
    }
}
