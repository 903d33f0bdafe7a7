//! Commands about a working tree: what is in the folder now, committed or not.

mod bump;
mod init;
mod read;
mod save;
mod validate;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use bump::bump;
use futures::future::join_all;
pub use init::init;
use read::{Basis, Reading};
pub use save::promote;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
pub use validate::{validate, validate_documents};

use super::{Setup, blocking, select, tools};
use crate::base::{Diagnostic, EnvId, RepoPath, Result, Secret};
use crate::git::Mirror;
use crate::intake::IGNORE_FILE;
use crate::provider::Tools;
use crate::run::{self, Services};
use crate::store::{StateFolder, Store};
use crate::vault::random_id;
use crate::view::{EnvView, Report};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    /// What `directoryPath` starts from.
    pub root: PathBuf,
    /// The folder that is searched for specs, if a `.trueupignore` above the path given marks one.
    scope: Option<RepoPath>,
    /// A revision whose versions count as frozen.
    base: Option<String>,
}

impl Checkout {
    /// The repository that `path` is in. Outside Git, a folder is its own root, and a file's is the current folder.
    pub fn around(path: &Path, base: Option<String>) -> Result<(Self, RepoPath)> {
        let path = path
            .canonicalize()
            .map_err(|error| Diagnostic::io("read", path, error).help("give a folder or file that exists"))?;
        let dir = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
        let here = std::env::current_dir().ok().filter(|here| !path.is_dir() && path.starts_with(here));
        let root = Mirror::discover(dir)
            .map(|(_, top)| top)
            .filter(|top| path.starts_with(top))
            .or(here)
            .unwrap_or_else(|| dir.to_owned());
        let inside =
            |path: &Path| RepoPath::parse(&path.strip_prefix(&root).unwrap_or(Path::new("")).to_string_lossy());
        let marked = dir
            .ancestors()
            .take_while(|above| above.starts_with(&root))
            .find(|above| above.join(IGNORE_FILE).is_file());
        let (scope, within) = (marked.filter(|marked| *marked != root).map(inside).transpose()?, inside(&path)?);
        Ok((Self { root, scope, base }, within))
    }

    /// Whether a state folder for `repository` is about this working tree.
    pub fn is_of(&self, repository: &str) -> bool {
        Path::new(repository) == self.root
            || Mirror::discover(&self.root).is_some_and(|(local, _)| local.has_remote(repository))
    }
}

/// A mirror for other repositories, and a store for a plan, where there is no state folder.
pub(super) struct Scratch {
    dir: tempfile::TempDir,
    pub mirror: Mirror,
}

impl Scratch {
    pub fn store(&self) -> Result<Arc<Store>> {
        let folder = StateFolder::lock(&self.dir.path().join("state"))?.ok_or_else(super::interrupted)?;
        Ok(Arc::new(Store::open(folder, Some(Secret::new(random_id()? + &random_id()?)))?))
    }

    pub fn new(setup: &Setup) -> Result<Self> {
        let dir =
            tempfile::tempdir().map_err(|error| Diagnostic::io("make a folder in", &std::env::temp_dir(), error))?;
        crate::git::configure(&setup.config, dir.path())?;
        Ok(Self { mirror: Mirror::open_or_create(&dir.path().join("mirror.git"))?, dir })
    }
}

pub(super) async fn read_offline(
    setup: &Setup,
    checkout: Checkout,
    mirror: Option<Mirror>,
    shutdown: &CancellationToken,
) -> Result<(Reading, Tools)> {
    let fetches = mirror.is_some();
    let basis = Basis {
        config: setup.config.clone(),
        check_grants: setup.config_file.is_some(),
        mirror,
        store: None,
        lists_names: false,
    };
    let reading = blocking(shutdown, move || basis.read(&checkout)).await??;
    let tools = Tools { fetches, ..tools(setup, reading.blobs.clone(), shutdown.clone()) };
    Ok((reading, tools))
}

pub async fn render(
    setup: &Setup,
    checkout: Checkout,
    envs: &[String],
    shutdown: &CancellationToken,
) -> Result<Report> {
    let scratch = Scratch::new(setup)?;
    let (mut reading, tools) = read_offline(setup, checkout, Some(scratch.mirror.clone()), shutdown).await?;
    let generation = &reading.taken.generation;
    let ids = select(generation, envs)?;
    let views = join_all(ids.iter().map(|id| run::render(&tools, generation, id))).await;
    Ok(reading.report(views, !envs.is_empty()))
}

pub async fn plan_offline(
    setup: &Setup,
    mut checkout: Checkout,
    envs: &[String],
    shutdown: &CancellationToken,
) -> Result<Report> {
    // Before the first commit there is nothing to compare with, and everything is new.
    let head = Mirror::discover(&checkout.root).and_then(|(local, _)| local.resolve("HEAD"));
    if let Some(base) = checkout.base.as_deref().or(head.as_ref().map(|_| "HEAD")) {
        tracing::info!("comparing with {base}, and not with what runs");
    }
    checkout.base = checkout.base.or(head.map(|commit| commit.0));
    let scratch = Scratch::new(setup)?;
    let (mut reading, tools) = read_offline(setup, checkout, Some(scratch.mirror.clone()), shutdown).await?;
    let (generation, base) = (&reading.taken.generation, reading.base.clone().unwrap_or_default());
    let ids: Vec<EnvId> = select(generation, envs)?.into_iter().collect();
    let views = join_all(ids.iter().map(|id| run::plan_offline(&tools, &base, generation, id))).await;
    Ok(reading.report(views, !envs.is_empty()))
}

/// Against live state, with no inventory: it cannot show a prune, and a module has no state unless it has a backend.
pub async fn plan_without_state(
    setup: &Setup,
    checkout: Checkout,
    envs: &[String],
    shutdown: &CancellationToken,
) -> Result<Report> {
    let scratch = Scratch::new(setup)?;
    let store = scratch.store()?;
    let (reading, tools) = read_offline(setup, checkout, Some(scratch.mirror.clone()), shutdown).await?;
    let mut report = preview(Services::new(store, tools), reading, envs).await?;
    let (lack, help) = match setup.names_state {
        true => ("nothing has been synced with this state folder", "check its path, if this is not a first sync"),
        false => (
            "there is no state folder",
            "pass `--state` or `--config`, or compare with a commit: `--offline --base REF`",
        ),
    };
    let message = format!("{lack}, so this plan shows no prunes, and no state that trueup keeps for a module");
    report.add([Diagnostic::notice("no-state", message).help(help)]);
    Ok(report)
}

pub async fn plan(services: &Services, mirror: &Mirror, checkout: Checkout, envs: &[String]) -> Result<Report> {
    let reading = read_with_state(services, mirror, checkout).await?;
    let tools = Tools { blobs: reading.blobs.clone(), ..services.tools.clone() };
    preview(Services::new(services.store.clone(), tools), reading, envs).await
}

async fn read_with_state(services: &Services, mirror: &Mirror, checkout: Checkout) -> Result<Reading> {
    let (config, store) = (services.tools.config.clone(), Some(services.store.clone()));
    let basis = Basis { config, check_grants: true, mirror: Some(mirror.clone()), store, lists_names: false };
    blocking(&services.tools.shutdown, move || basis.read(&checkout)).await?
}

async fn preview(services: Services, mut reading: Reading, envs: &[String]) -> Result<Report> {
    let generation = Arc::new(reading.taken.generation.clone());
    let ids = select(&generation, envs)?;
    let all = join_all(ids.iter().map(|id| run::preview(&services, &generation, id))).await;
    let views: Vec<(EnvView, Vec<Diagnostic>)> =
        all.into_iter().flatten().map(|one| (one.view, one.diagnostics)).collect();
    if services.tools.shutdown.is_cancelled() {
        return Err(super::interrupted());
    }
    Ok(reading.report(views, !envs.is_empty()))
}
