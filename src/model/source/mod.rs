//! Finds the files that a resource uses in its source folder, and substitutes values into them.
//!
//! At intake, [`gather`] turns a folder into a [`Source`]. The set of files does not depend on any variable, so one
//! `Source` serves every environment. During a run, a [`Reader`] decrypts each file and evaluates its expressions.

mod capabilities;
mod chart;
pub mod document_schema;
pub mod envsubst;
pub mod gather;
pub mod helm_set;
pub mod kustomize;
mod literal;
mod locate;
mod manifest_folder;
mod manifests;
mod module;
pub mod openshift;
pub mod placeholders;
mod read;
mod schema;
mod sops;
mod standalone;
pub mod substitute;
mod values_files;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

pub use capabilities::{Capabilities, CapabilitiesOf};
pub use chart::{CHART_FILE, Layout, dependencies};
pub use gather::{FetchedTree, Gatherer, LFS_POINTER, ScanCache, SourceSettings, SpecStatus};
pub use kustomize::is_kustomization;
pub use literal::hcl_value;
pub use manifest_folder::FileFilter;
pub use manifests::{Objects, check_identity, objects, objects_in};
pub use module::{DATA_FOLDER, GitAddress, GitModule, is_module_code, url_for_git};
pub use read::Reader;
pub use schema::{FieldDiagnostic, Schemas, is_crd};
use serde::{Deserialize, Serialize};
pub use sops::master_key::{DataKeyRequest, MasterKey};
pub use sops::{Keyring, Keys, is_encrypted, master_keys};
pub use standalone::check_standalone;

use crate::base::expr::{Reference, Syntax, Template};
use crate::base::{BlobId, CommitId, Diagnostic, Digest, Placeholder, Position, RepoPath};
use crate::model::spec::PlaceholderOptions;

/// A source folder and the files that it is known to use, identified by their content.
///
/// A change to any of these files is a change to the source. The program that runs a module is given the whole
/// repository, so it may also read other files; see `read_scope`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Source {
    pub dir: RepoPath,
    /// The files by their paths in the repository. Some may be outside `dir`.
    pub files: BTreeMap<RepoPath, SourceFile>,
    /// The variables, outputs and secrets that expressions in the files refer to.
    #[serde(rename = "mentions")]
    pub reference_sites: Vec<ReferenceSite>,
    /// The variables that a module or template accepts, each with whether it is marked as sensitive.
    #[serde(rename = "declares")]
    pub declared_variables: BTreeMap<String, bool>,
    /// The names of a module's outputs.
    #[serde(default)]
    pub outputs: Vec<String>,
    /// Whether a module configures a backend of its own to store its state.
    pub own_backend: bool,
    /// Whether a module reads variables outside the plan step: in its settings, in a module's `source`, or again
    /// during the apply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reads_beyond_plan: bool,
    /// Whether a module has a `local` backend whose path is an expression. Such a module may have a state file that
    /// trueup cannot find.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_computed_state_path: bool,
    /// Whether a module can read files that are not in `files`.
    #[serde(default, rename = "reach")]
    pub read_scope: ReadScope,
    /// Whether a module's plan may depend on the path of its workspace.
    #[serde(default = "assume_true", rename = "sees_workspace")]
    pub depends_on_workspace_path: bool,
    /// The `required_version` constraints of a module and its local modules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub required_versions: Vec<String>,
    /// The Git repositories that a module's code refers to.
    #[serde(skip)]
    pub git_addresses: BTreeSet<GitAddress>,
    /// For each module `source` that is an expression, the literal text that the expression starts with.
    #[serde(skip)]
    pub computed_modules: Vec<String>,
    /// The Git repositories that trueup has fetched for a module, including indirect dependencies.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub git_modules: Vec<GitModule>,
    /// The symlinks to folders that a kustomization needs as real links, each with its target.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<RepoPath, RepoPath>,
    /// For a folder that has no kustomization and is built with one, the `resources` of that kustomization.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated_resources: Option<Vec<String>>,
    /// The remote bases of a kustomization, by the text that refers to each.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub remote_bases: BTreeMap<String, kustomize::remote::RemoteBase>,
    /// Whether a kustomization renders charts with `helmCharts`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_helm_charts: bool,
    /// Whether the spec has Helm settings. The folder is then a chart, or contains values files for a remote chart.
    #[serde(default, rename = "for_helm")]
    pub has_helm_settings: bool,
    /// The files that are in the source only because a setting takes values from them, or may do so.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub values_files: BTreeSet<RepoPath>,
    /// How the paths begin that a chart's templates may read through `.Files`, or `None` if they may read any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readable_by_templates: Option<BTreeSet<String>>,
    /// The spec's `placeholders` setting, if it is enabled.
    #[serde(default)]
    pub placeholders: Option<PlaceholderOptions>,
    #[serde(skip)]
    compiled_placeholders: OnceLock<Option<placeholders::Placeholders>>,
    /// The template to start from, for a provider whose source is one template and the files that it refers to.
    #[serde(default, rename = "entry", skip_serializing_if = "Option::is_none")]
    pub main_template: Option<RepoPath>,
    /// Warnings and notices about the files.
    #[serde(skip)]
    pub warnings: Vec<Diagnostic>,
    /// The commit that the folder was read from, if it is in an external repository.
    #[serde(rename = "foreign_commit")]
    pub external_commit: Option<CommitId>,
    /// Whether the files are unknown, because they are in an external repository and this command does not fetch.
    #[serde(skip)]
    pub unfetched: bool,
    #[serde(skip)]
    digest: OnceLock<Digest>,
}

/// Which files of the repository a module can read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReadScope {
    /// The module may read any file of the repository.
    #[default]
    #[serde(rename = "open")]
    AnyFile,
    /// The module's code shows that it reads only the files of its source.
    #[serde(rename = "known")]
    Known,
    /// The spec lists everything else that the module reads in `repositoryOptions.include`.
    #[serde(rename = "listed")]
    Listed,
}

/// Returns the cautious default for a field that a stored source does not have.
fn assume_true() -> bool {
    true
}

/// One file of a [`Source`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceFile {
    pub blob: BlobId,
    pub executable: bool,
    /// Whether the file contains expressions, escapes or placeholders, and so needs substitution before it is used.
    pub templated: bool,
    /// Whether the file is encrypted with SOPS and the resource needs it decrypted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub encrypted: bool,
}

/// A reference in an expression, and where it is written in a source file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReferenceSite {
    pub reference: Reference,
    pub file: RepoPath,
    pub at: Position,
}

impl Source {
    /// Returns a source for `dir` that has no files yet.
    pub fn at(dir: RepoPath) -> Self {
        Self { dir, ..Self::default() }
    }

    /// Returns an empty source that represents a folder in an external repository that was not fetched.
    pub fn unfetched() -> Self {
        Self {
            unfetched: true,
            ..Self::default()
        }
    }

    /// Returns the commits of other repositories that the source was read from, or that its modules call.
    pub fn external_commits(&self) -> impl Iterator<Item = &CommitId> {
        let modules = self.git_modules.iter().map(|module| &module.commit);
        let bases = self.remote_bases.values().map(|base| &base.commit);
        self.external_commit.iter().chain(modules).chain(bases)
    }

    /// Returns whether any of the files must be decrypted.
    pub fn is_encrypted(&self) -> bool {
        self.files.values().any(|file| file.encrypted)
    }

    /// Returns a digest of the files. It uses relative paths, so it stays the same if the whole folder is moved.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| Digest::of(&self.relative_files()))
    }

    /// Returns the path of a file that differs between the two sources, or that only one of them has.
    pub fn first_difference(&self, other: &Self) -> Option<RepoPath> {
        let our_files = self.relative_files();
        let their_files = other.relative_files();
        let name = our_files
            .keys()
            .chain(their_files.keys())
            .find(|name| our_files.get(*name) != their_files.get(*name))?;
        Some(self.dir.join(name).unwrap_or_else(|_| self.dir.clone()))
    }

    /// Points `diagnostic` at the file and position of a reference.
    pub fn point_at(&self, site: &ReferenceSite, diagnostic: Diagnostic) -> Diagnostic {
        let blob = self.files.get(&site.file).map(|file| file.blob).unwrap_or_default();
        diagnostic.in_file(&site.file, blob).position(site.at)
    }

    /// Returns each file's blob and executable bit, by its path relative to `dir`. The digest depends on this shape.
    fn relative_files(&self) -> BTreeMap<String, (BlobId, bool)> {
        self.files
            .iter()
            .map(|(path, file)| (path.seen_from(&self.dir), (file.blob, file.executable)))
            .collect()
    }
}

/// Returns whether the final value of `text` is not known yet, because it contains an expression, or the placeholder
/// for a secret or for an output that does not exist yet.
pub fn is_unresolved(text: &str) -> bool {
    if Placeholder::any_in(text) {
        return true;
    }
    Template::may_be_in(text)
        && !Template::parse_checked(text, Syntax::Source).is_ok_and(|template| template.is_literal())
}
