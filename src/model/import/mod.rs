//! Translates what Flux, Argo CD and Atlantis keep in a repository into trueup's specs.
//!
//! Each tool's module turns that tool's objects into [`Draft`]s. To find the objects that other objects deploy, such as
//! the HelmReleases below a Kustomization, it renders each draft as trueup would. [`output`] then names the drafts and
//! turns them into files. Everything outside is read through a [`Workspace`], and nothing here writes.

mod address;
mod argo;
mod atlantis;
mod config_example;
mod draft;
mod fields;
mod flux;
mod follow;
mod ordering;
mod other_tools;
mod output;
mod own_objects;
mod scan;
mod spec_text;
mod workspace;

pub use address::Origin;
use draft::Draft;
pub use draft::Status;
pub use other_tools::OtherTools;
pub use output::{Entry, ExistingSpecs, IMPORTED_FROM, Outcome, valid_name};
pub use workspace::{Folder, Remote, RenderError, Rendering, Workspace};

use crate::base::{Code, Diagnostic, RepoPath, Result, Tree};

/// What an import reads, and where its specs are to go.
pub struct Import<'a> {
    pub workspace: &'a dyn Workspace,
    /// The working tree.
    pub tree: &'a dyn Tree,
    /// The folder that is searched for the other tools' objects.
    pub dir: &'a RepoPath,
    pub spec_dir: &'a RepoPath,
    pub origin: &'a Origin,
    /// The names of the connections in the config file.
    pub connections: &'a [String],
}

impl Import<'_> {
    /// Returns the report's entries, and the files to write. Fails if another tool would read those files.
    pub fn run(&self, existing: &ExistingSpecs) -> Result<Outcome> {
        let found = scan::scan(self.tree, self.dir, self.workspace.limits())?;
        let mut drafts: Vec<Draft> = found.unreadable.iter().map(Draft::unreadable).collect();
        flux::import(self, &found, &mut drafts)?;
        argo::import(self, &found, &mut drafts)?;
        for file in &found.atlantis_files {
            atlantis::import(self, file, &mut drafts);
        }
        ordering::resolve_dependencies(&mut drafts);
        Ok(output::assemble(self, drafts, existing))
    }

    /// Returns the path of a spec that an import might write, to test another tool's patterns with.
    fn sample_spec_file(&self) -> RepoPath {
        self.spec_dir.child("app.yaml")
    }

    /// Returns the error for an object that would take the new specs for manifests or settings.
    fn would_read_specs(&self, reader: &str, how_to_exclude: &str) -> Diagnostic {
        let message = format!("{reader} would read `{}/`, so nothing was written", self.spec_dir);
        Diagnostic::error(Code::Import, message).help(format!("{how_to_exclude}, push that, and import again"))
    }

    /// Returns the connection that stands for a cluster. The only cluster is `default`, unless the config file has a
    /// connection of its name.
    fn connection_for(&self, cluster: &str, is_only_cluster: bool) -> String {
        if is_only_cluster && !self.connections.iter().any(|name| name == cluster) {
            "default".to_owned()
        } else {
            cluster.to_owned()
        }
    }
}
