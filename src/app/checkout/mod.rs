//! The commands that work on a checkout: the files in a working tree as they are now, whether committed or not.

mod bump;
mod candidates;
mod edit;
mod import;
mod import_workspace;
mod init;
mod new;
mod plan;
mod read;
mod update;
mod validate;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use bump::bump;
pub use edit::{promote, write_offered_files};
pub use import::import;
pub use init::init;
pub use new::NewEnvironment;
pub use plan::{plan, plan_offline, plan_without_state, render};
use read::{CheckoutLoader, LoadedCheckout};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;
pub use update::{update, update_without_state};
pub use validate::{validate, validate_documents};

use super::{Setup, interrupted, run_blocking, tools_without_state};
use crate::base::{Diagnostic, RepoPath, Result, Secret};
use crate::infra::git::{self, Mirror};
use crate::infra::store::{StateFolder, Store};
use crate::infra::vault::random_id;
use crate::model::config::Config;
use crate::provider::Tools;
use crate::repo::intake::IGNORE_FILE;
use crate::sync::Services;

/// A working tree, and how to read it. A command sends this to the daemon's socket, so its field names must not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    /// The top of the working tree. A spec's `directoryPath` is relative to this folder.
    pub root: PathBuf,
    /// The subfolder to search for specs, if a `.trueupignore` file marks one as a separate set of specs.
    scope: Option<RepoPath>,
    /// A Git revision whose template versions count as frozen.
    base: Option<String>,
}

impl Checkout {
    /// Finds the checkout that contains `path`.
    pub fn containing(path: &Path, base: Option<String>) -> Result<Self> {
        let (checkout, _) = Self::locate(path, base)?;
        Ok(checkout)
    }

    /// Finds the checkout that contains `path`, and also returns `path` relative to the checkout's root.
    pub fn locate(path: &Path, base: Option<String>) -> Result<(Self, RepoPath)> {
        let path = path
            .canonicalize()
            .map_err(|error| Diagnostic::io("read", path, error).help("give a folder or file that exists"))?;
        let folder = if path.is_dir() {
            &path
        } else {
            path.parent().unwrap_or(&path)
        };
        let root = find_root(&path, folder);

        let marked_folder = folder
            .ancestors()
            .take_while(|ancestor| ancestor.starts_with(&root))
            .find(|ancestor| ancestor.join(IGNORE_FILE).is_file());
        let scope = match marked_folder {
            Some(marked_folder) if marked_folder != root => Some(relative_to(&root, marked_folder)?),
            _ => None,
        };
        let relative_path = relative_to(&root, &path)?;
        Ok((Self { root, scope, base }, relative_path))
    }

    /// Returns the folder that is searched for specs.
    fn spec_folder(&self, config: &Config) -> Result<RepoPath> {
        match &self.scope {
            Some(scope) => Ok(scope.clone()),
            None => RepoPath::parse(&config.source.path),
        }
    }

    /// Whether this working tree is `repository` itself, or has it as a remote.
    pub fn belongs_to(&self, repository: &str) -> bool {
        Path::new(repository) == self.root
            || Mirror::discover(&self.root).is_some_and(|(local, _)| local.has_remote(repository))
    }
}

/// Returns the root of the checkout for `path`. `folder` is `path` itself, or its parent if `path` is a file.
///
/// In a Git repository the root is the top of the working tree. Elsewhere, a file below the current folder has that as
/// its root, and anything else has `folder`.
fn find_root(path: &Path, folder: &Path) -> PathBuf {
    if let Some((_, top)) = Mirror::discover(folder)
        && path.starts_with(&top)
    {
        return top;
    }
    if !path.is_dir()
        && let Ok(current_folder) = std::env::current_dir()
        && path.starts_with(&current_folder)
    {
        return current_folder;
    }
    folder.to_owned()
}

fn relative_to(root: &Path, path: &Path) -> Result<RepoPath> {
    let relative = path.strip_prefix(root).unwrap_or(Path::new(""));
    RepoPath::parse(&relative.to_string_lossy())
}

/// A temporary folder for a command that has no state folder. It is deleted when this value is dropped.
pub(super) struct Scratch {
    dir: TempDir,
    /// The mirror that other repositories are fetched into.
    pub mirror: Mirror,
}

impl Scratch {
    pub fn new(setup: &Setup) -> Result<Self> {
        let dir =
            tempfile::tempdir().map_err(|error| Diagnostic::io("make a folder in", &std::env::temp_dir(), error))?;
        git::configure(&setup.config, dir.path())?;
        let mirror = Mirror::open_or_create(&dir.path().join("mirror.git"))?;
        Ok(Self { dir, mirror })
    }

    /// Opens an empty store in the folder, with a random key that is never saved.
    pub fn store(&self) -> Result<Arc<Store>> {
        let folder = StateFolder::lock(&self.dir.path().join("state"))?.ok_or_else(interrupted)?;
        let key = Secret::new(random_id()? + &random_id()?);
        Ok(Arc::new(Store::open(folder, Some(key))?))
    }
}

/// Loads a checkout without a state folder, and returns it with the tools to render it.
///
/// Other repositories are fetched into `mirror`. If there is no mirror, nothing is fetched, not even charts.
pub(super) async fn load_without_state(
    setup: &Setup,
    checkout: Checkout,
    mirror: Option<Mirror>,
    shutdown: &CancellationToken,
) -> Result<(LoadedCheckout, Tools)> {
    let may_fetch = mirror.is_some();
    let loader = CheckoutLoader {
        config: setup.config.clone(),
        check_grants: setup.config_file.is_some(),
        mirror,
        store: None,
        search_history: false,
    };
    let loaded = run_blocking(shutdown, move || loader.read(&checkout)).await??;
    let tools = Tools {
        fetches: may_fetch,
        ..tools_without_state(setup, loaded.blobs.clone(), shutdown.clone())
    };
    Ok((loaded, tools))
}

/// Loads a checkout on top of the frozen versions and the environments that the state folder has recorded.
async fn load_with_state(services: &Services, mirror: &Mirror, checkout: Checkout) -> Result<LoadedCheckout> {
    let loader = CheckoutLoader {
        config: services.tools.config.clone(),
        check_grants: true,
        mirror: Some(mirror.clone()),
        store: Some(services.store.clone()),
        search_history: false,
    };
    run_blocking(&services.tools.shutdown, move || loader.read(&checkout)).await?
}
