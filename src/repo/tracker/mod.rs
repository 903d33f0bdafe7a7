//! Keeps the current generation in step with the repository.
//!
//! A refresh fetches the stages' branches, runs intake, and pins and saves the result. Only then does it publish the
//! generation, so no run acts on something that a crash could lose.

mod fetch;
mod inputs;
mod load;
mod log;
mod specs;

use std::sync::{Arc, Mutex};

use load::{LoadCache, LoadMode};
use specs::SpecCache;
pub use specs::{Base, Specs};
use tokio::sync::{Notify, watch};

use super::BackgroundFetches;
use super::external::read_credentials;
use crate::base::{Code, Diagnostic, Result, Secret, Timestamp, locked};
use crate::infra::git::{Mirror, Remote};
use crate::infra::store::Store;
use crate::model::config::Config;
use crate::model::record::{AdmittedPull, BranchHeads};
use crate::model::resolve::Generation;
use crate::repo::intake::DEFAULT_STAGE;

/// Supplies a token for the repository if the config file gives none. The call may block.
pub type TokenSource = Arc<dyn Fn() -> Result<Option<Secret<String>>> + Send + Sync>;

/// Fetches the repository, and publishes a generation for each new set of commits.
pub struct Tracker {
    /// The repository's URL, which a reload of the config file does not change.
    url: Option<String>,
    settings: Mutex<Settings>,
    store: Arc<Store>,
    pub mirror: Mirror,
    generations: watch::Sender<Arc<Generation>>,
    /// What the last load left for the next. This lock is also taken for every fetch of the stages' branches, and while
    /// commits are pinned.
    cache: Mutex<LoadCache>,
    spec_cache: Mutex<SpecCache>,
    /// The pull requests that have environments, if they have been decided since the start. A refresh saves them.
    admitted_pulls: Mutex<Option<Vec<AdmittedPull>>>,
    last_fetch_time: Mutex<Option<Timestamp>>,
    /// Wakes the polling loop before its timer does.
    pub(super) poll_requested: Arc<Notify>,
    /// Only a daemon has these. A command fetches each external repository when intake comes to it.
    pub background_fetches: Option<BackgroundFetches>,
}

/// What a reload of the config file replaces.
#[derive(Clone)]
struct Settings {
    config: Arc<Config>,
    tokens: Option<TokenSource>,
}

/// A stage and the branch that it follows.
pub struct StageBranch {
    pub stage: String,
    pub branch: String,
}

impl Tracker {
    pub fn new(config: Arc<Config>, store: Arc<Store>, tokens: Option<TokenSource>) -> Result<Self> {
        let mirror = Mirror::open_or_create(&store.path("mirror.git"))?;
        Ok(Self {
            url: config.source.url.clone(),
            settings: Mutex::new(Settings { config, tokens }),
            store,
            mirror,
            generations: watch::Sender::default(),
            cache: Mutex::default(),
            spec_cache: Mutex::default(),
            admitted_pulls: Mutex::default(),
            last_fetch_time: Mutex::default(),
            poll_requested: Arc::default(),
            background_fetches: None,
        })
    }

    /// Makes a refresh go on without an external repository that is slow to answer.
    pub fn fetch_external_in_background(&mut self) {
        self.background_fetches = Some(BackgroundFetches::new(self.mirror.clone(), self.poll_requested.clone()));
    }

    pub fn config(&self) -> Arc<Config> {
        locked(&self.settings).config.clone()
    }

    /// Replaces the settings, and asks the polling loop to read the repository again with them.
    pub fn reconfigure(&self, config: Arc<Config>, tokens: Option<TokenSource>) {
        *locked(&self.settings) = Settings { config, tokens };
        self.poll_now();
    }

    /// Returns the pull requests that have environments.
    pub fn admitted_pulls(&self) -> Result<Vec<AdmittedPull>> {
        match &*locked(&self.admitted_pulls) {
            Some(pulls) => Ok(pulls.clone()),
            None => Ok(self.store.branch_heads()?.pulls),
        }
    }

    /// Replaces the pull requests that have environments, and asks the polling loop to load them.
    pub fn admit_pulls(&self, pulls: Vec<AdmittedPull>) {
        *locked(&self.admitted_pulls) = Some(pulls);
        self.poll_now();
    }

    /// Returns when a fetch last succeeded.
    pub fn last_fetch_time(&self) -> Option<Timestamp> {
        *locked(&self.last_fetch_time)
    }

    /// Runs `work` while no stage is fetched and no commit is pinned. Blocks until a running refresh has ended.
    pub fn with_fetching_paused<T>(&self, work: impl FnOnce() -> T) -> T {
        let _guard = locked(&self.cache);
        work()
    }

    /// Asks the daemon's polling loop to fetch without waiting for its timer.
    pub fn poll_now(&self) {
        self.poll_requested.notify_one();
    }

    /// Returns the repository's URL and credentials. May block while a token is requested.
    pub fn remote(&self) -> Result<Remote<'_>> {
        let url = self.url.as_deref().ok_or_else(|| {
            Diagnostic::error(Code::NoRepository, "no repository is named")
                .help("pass `--repo URL|PATH`, or set `source.url` in the config file")
        })?;
        let Settings { config, tokens } = locked(&self.settings).clone();
        let mut credentials = read_credentials(&config.source_access())?;
        if credentials.token.is_none()
            && let Some(request_token) = tokens
        {
            credentials.token = request_token()?;
        }
        Ok(Remote { url, credentials })
    }

    /// Returns each stage with its branch, in stage order.
    pub fn stage_branches(&self) -> Result<Vec<StageBranch>> {
        Ok(self.stages(&self.store.branch_heads()?))
    }

    /// Lists the stages. If the config file has none, the only stage follows the default branch in `branch_heads`.
    fn stages(&self, branch_heads: &BranchHeads) -> Vec<StageBranch> {
        let stage_branch = |stage: &str, branch: &str| StageBranch {
            stage: stage.to_owned(),
            branch: branch.to_owned(),
        };
        match (&self.config().stages[..], &branch_heads.default_branch) {
            ([], Some(default_branch)) => vec![stage_branch(DEFAULT_STAGE, default_branch)],
            (stages, _) => stages
                .iter()
                .map(|stage| stage_branch(&stage.name, &stage.branch))
                .collect(),
        }
    }

    /// Subscribes to the published generations. The value has no heads until the first is published.
    pub fn generations(&self) -> watch::Receiver<Arc<Generation>> {
        self.generations.subscribe()
    }

    /// Fetches the repository, then publishes and returns the resulting generation. Blocks.
    ///
    /// After a failure the generation is stale, and every environment in it is held.
    pub fn refresh(&self) -> Arc<Generation> {
        let mut cache = locked(&self.cache);
        let generation = match self.try_refresh(&mut cache) {
            Ok(generation) => generation,
            Err(error) => self.stale_generation(&mut cache, &error),
        };
        self.publish(generation);
        self.generations.borrow().clone()
    }

    /// Fetches and loads the branches. If the mirror turns out to be damaged, rebuilds it and tries once more.
    fn try_refresh(&self, cache: &mut LoadCache) -> Result<Arc<Generation>> {
        if self.store.check_writable().is_err() {
            self.store.flush()?;
        }
        let first_attempt = self.fetch_and_load(cache);
        if self.rebuild_if_damaged(cache)? {
            self.fetch_and_load(cache)
        } else {
            first_attempt
        }
    }

    fn fetch_and_load(&self, cache: &mut LoadCache) -> Result<Arc<Generation>> {
        let branch_heads = self.fetch()?;
        if let Some(fetches) = &self.background_fetches {
            fetches.start_all(self.config(), !cache.was_refreshed_at(&branch_heads));
        }
        self.load(cache, branch_heads, LoadMode::Refresh)
    }

    /// Records a failed refresh, and returns the last generation with every environment held by `error`.
    fn stale_generation(&self, cache: &mut LoadCache, error: &Diagnostic) -> Arc<Generation> {
        let last_generation = self.store.branch_heads().and_then(|mut branch_heads| {
            if branch_heads.fetch_error.as_ref() != Some(error) {
                branch_heads.fetch_error = Some(error.clone());
                // A failure to save is ignored: the disk may be what failed, and `status` must still list environments.
                let _ = self.store.save_branch_heads(&branch_heads);
            }
            self.load(cache, branch_heads, LoadMode::ReadOnly)
        });
        Arc::new(last_generation.unwrap_or_default().stale(error))
    }

    /// Publishes a generation, unless it is the current generation or only repeats the same failure.
    fn publish(&self, generation: Arc<Generation>) {
        self.generations.send_if_modified(|current| {
            let is_same_failure =
                current.is_stale && generation.is_stale && diagnostics(current).eq(diagnostics(&generation));
            if is_same_failure || Arc::ptr_eq(current, &generation) {
                return false;
            }
            log::log_changes(current, &generation, self.url.as_deref().unwrap_or_default());
            *current = generation;
            true
        });
    }

    /// Rebuilds the mirror if a failed read has shown that it is damaged, and returns whether it was. Blocks.
    pub fn rebuild_mirror_if_damaged(&self) -> Result<bool> {
        self.store.check_writable()?;
        self.rebuild_if_damaged(&mut locked(&self.cache))
    }

    fn rebuild_if_damaged(&self, cache: &mut LoadCache) -> Result<bool> {
        let was_damaged = self.mirror.repair()?;
        if was_damaged {
            *cache = LoadCache::default();
        }
        Ok(was_damaged)
    }

    /// Returns the published generation, or else loads that of the last fetch. Blocks, but does not fetch or save.
    pub fn current(&self) -> Result<Arc<Generation>> {
        let published = self.generations.borrow().clone();
        if !published.heads.is_empty() {
            return Ok(published);
        }
        let branch_heads = self.store.branch_heads()?;
        let fetch_error = branch_heads.fetch_error.clone();
        let generation = self.load(&mut locked(&self.cache), branch_heads, LoadMode::ReadOnly)?;
        match fetch_error {
            Some(error) => Ok(Arc::new(generation.stale(&error))),
            None => Ok(generation),
        }
    }

    /// Publishes the generation of the last fetch if none is published, so that the engine can check for drift.
    pub fn publish_current(&self) -> Result<Arc<Generation>> {
        let generation = self.current()?;
        self.generations.send_if_modified(|published| {
            let is_first = published.heads.is_empty();
            if is_first {
                *published = generation;
            }
            is_first
        });
        Ok(self.generations.borrow().clone())
    }
}

/// Returns the diagnostics of all of a generation's stages.
fn diagnostics(generation: &Generation) -> impl Iterator<Item = &Diagnostic> {
    generation.heads.iter().flat_map(|head| &head.diagnostics)
}
