//! Reviews pull requests: previews what each would change, collects approvals, and follows its rollout after the merge.
//!
//! `listing` polls the forge, and `dispatch` starts an `update` for each pull request. An update writes the comment and
//! the statuses to the pull request's `ReviewRecord`, from where `feedback::report` posts them. `propose` opens pull
//! requests for promotions, and `own_pulls` all others. `pull_environments` decides which pull requests get environments.

mod base_moves;
mod branch;
mod commands;
mod dispatch;
mod listing;
mod merge;
mod own_pulls;
mod planner;
mod preview;
mod propose;
mod pull_environments;
mod queue;
mod rollout;
pub mod trial;
mod trust;
mod update;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub use branch::BranchRequest;
use merge::IntakeCache;
pub use own_pulls::{OwnPull, promotion_branch, requesting_project};
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;
use trust::WriteAccess;

use super::problem::CurrentProblem;
use crate::base::{Code, Diagnostic, Result};
use crate::infra::connect::Connections;
use crate::infra::exec::Runner;
use crate::infra::forge::{Forge, User};
use crate::infra::git::Mirror;
use crate::infra::store::Store;
use crate::model::config::Config;
use crate::provider::Tools;
use crate::repo::Tracker;
use crate::sync::Services;
use crate::sync::engine::Engine;

/// The most pull requests that are planned at once. Each keeps a whole generation in memory.
const MAX_CONCURRENT_PLANS: usize = 4;

/// The most pull requests that are merged in memory at once, to find out whether they need a plan.
const MAX_CONCURRENT_MERGES: usize = 2;

/// Follows the repository's pull requests.
pub struct Reviewer {
    forge: Arc<dyn Forge>,
    store: Arc<Store>,
    tracker: Arc<Tracker>,
    engine: Engine,
    /// The tools for previews. They share no lock, client or permit with those of syncs, and so cannot delay a sync.
    tools: Tools,
    /// A separate reader of the tracker's mirror.
    mirror: Mirror,
    intake_cache: Mutex<IntakeCache>,
    merge_permits: Semaphore,
    plan_permits: Semaphore,
    outsider_permit: Semaphore,
    /// The last head of each pull request that has had a trial, with its result.
    trials: Mutex<HashMap<u64, trial::Verdict>>,
    /// The forge's recent answers about who may write to the repository.
    write_access: Mutex<HashMap<User, WriteAccess>>,
    /// Lets one request at a time look for an open pull request and open one, so that a double click opens only one.
    own_pull_turn: tokio::sync::Mutex<()>,
    /// Why a pull request has no environment, or none of its newest commit.
    environment_waits: Mutex<Vec<(u64, String)>>,
    /// Wakes the listing loop before its timer does.
    poll_requested: Notify,
    pub problem: CurrentProblem,
}

impl Reviewer {
    pub fn new(forge: Arc<dyn Forge>, services: &Services, tracker: Arc<Tracker>, engine: Engine) -> Result<Arc<Self>> {
        let config = &services.tools.config;
        let mirror = tracker.mirror.reopen()?;
        let max_programs = config.concurrency.programs.div_ceil(4);
        let tools = Tools {
            blobs: Arc::new(mirror.clone()),
            runner: Arc::new(Runner::new(max_programs, services.tools.runner.bounds.clone())),
            connections: Arc::new(Connections::new(config.clone())),
            downloads: Default::default(),
            builds: services.tools.builds.with_own_queue(),
            ..services.tools.clone()
        };
        Ok(Arc::new(Self {
            forge,
            store: services.store.clone(),
            tracker,
            engine,
            tools,
            mirror,
            intake_cache: Mutex::default(),
            merge_permits: Semaphore::new(MAX_CONCURRENT_MERGES),
            plan_permits: Semaphore::new(MAX_CONCURRENT_PLANS),
            outsider_permit: Semaphore::new(1),
            trials: Mutex::default(),
            write_access: Mutex::default(),
            own_pull_turn: Default::default(),
            environment_waits: Mutex::default(),
            poll_requested: Notify::new(),
            problem: CurrentProblem::default(),
        }))
    }

    /// Lists the forge's pull requests again without waiting for the timer.
    pub fn poll_now(&self) {
        self.poll_requested.notify_one();
    }

    /// Returns the tools for one preview. Those for an untrusted head run no program and download nothing.
    fn tools_for(&self, distrust: Option<trust::Distrust>, superseded: &CancellationToken) -> Tools {
        let mut tools = self.tools.clone();
        tools.shutdown = superseded.clone();
        if distrust.is_some() {
            tools.runner = Arc::new(Runner::refusing());
            tools.fetches = false;
            tools.downloads = Default::default();
            tools.builds = Default::default();
        }
        tools
    }

    fn config(&self) -> &Config {
        &self.tools.config
    }

    /// Runs Git or intake work on a blocking thread. Stops waiting for it at shutdown.
    async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reviewer = self.clone();
        let task = tokio::task::spawn_blocking(move || work(&reviewer));
        match self.tools.shutdown.run_until_cancelled(task).await {
            Some(Ok(result)) => result,
            Some(Err(_panic)) => {
                Err(Diagnostic::error(Code::Internal, "trueup met a fault of its own").help("please report it"))
            }
            None => Err(Diagnostic::error(Code::Interrupted, "the review was cut short").help("it is tried again")),
        }
    }
}

/// Returns the name of the mirror's ref that keeps a pull request's head.
fn mirror_ref(number: u64) -> String {
    format!("pulls/{number}")
}
