//! Runs the real daemon from one start to its death. The daemon makes progress only while a method of `Daemon` runs.

use std::path::Path;
use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use super::declared::{CLUSTERS, STAGES};
use super::machine::{Simulated, world};
use super::mock_provider::{MockProvider, run_hook};
use crate::app::{App, ApprovalDecision, Options, Request, Requester};
use crate::base::Result;
use crate::infra::store::StateFolder;
use crate::provider::Implementations;
use crate::repo::Tracker;
use crate::rules::drift::DriftJob;
use crate::sync::Job;
use crate::sync::engine::Engine;
use crate::view::EnvView;

const CONFIG_FILE: &str = "trueup.yaml";
pub const STATE: &str = "state";
pub const REPOSITORY: &str = "repository";

/// A running daemon. Dropping this value ends every run at once, with no cleanup.
pub struct Daemon {
    runtime: Runtime,
    app: Arc<App>,
    tracker: Arc<Tracker>,
    engine: Engine,
}

impl Daemon {
    /// Writes the config file. `path` is the folder of the repository that has the specs.
    pub fn configure(home: &Path, path: &str) {
        let stages = STAGES
            .map(|name| format!("{{name: {name}, branch: {name}}}"))
            .join(", ");
        let clusters = CLUSTERS
            .map(|name| format!("{name}: {{kubernetes: {{kubeconfig: never-read}}}}"))
            .join(", ");
        let text = format!(
            "state: {STATE}\nsource: {{path: '{path}'}}\nkey: {{file: key}}\nstages: [{stages}]\nconnections: {{{clusters}}}\n"
        );
        std::fs::write(home.join(CONFIG_FILE), text).unwrap();
        std::fs::write(home.join("key"), "0123456789abcdef".repeat(4)).unwrap();
    }

    pub fn start(home: &Path) -> Result<Self> {
        let config = Some(home.join(CONFIG_FILE));
        let repo = Some(home.join(REPOSITORY).display().to_string());
        let setup = Options {
            config,
            repo,
            ..Options::default()
        }
        .resolve(false)?;
        let idle = world(|world| world.idle.clone());
        let runtime = Builder::new_current_thread()
            .enable_time()
            .on_thread_park(move || idle.notify_waiters())
            .build()
            .unwrap();
        // Another test's child process may have a copy of the lock between its fork and its exec, so try again.
        let folder = loop {
            match StateFolder::lock(&setup.state)? {
                Some(mut folder) => {
                    folder.machine = Arc::new(Simulated);
                    break folder;
                }
                None => std::thread::sleep(std::time::Duration::from_millis(5)),
            }
        };
        let stand_ins = Implementations {
            provider: |_| &MockProvider,
            run_task: |job| run_hook(job.task, job.cx),
        };
        let app = runtime.block_on(async { App::assemble(&setup, folder, stand_ins, true, Default::default()) })?;
        let tracker = app.tracker.clone();
        let engine = app.engine.clone();
        runtime.block_on(app.check_for_rewind())?;
        Ok(Self {
            runtime,
            app,
            tracker,
            engine,
        })
    }

    /// Runs the daemon until all of its remaining work waits for a provider, a timer or a person.
    pub fn run_until_idle(&self) {
        let idle = world(|world| world.idle.clone());
        self.runtime.block_on(idle.notified());
    }

    /// Makes the daemon fetch, and returns whether the repository could be read. No run sees the result yet.
    pub fn fetch(&self) -> bool {
        !self.tracker.refresh().is_stale
    }

    /// Makes the coordinator look at the clock, as it would after its longest sleep. Any message has that effect.
    pub fn wake(&self) {
        let engine = self.engine.clone();
        self.runtime
            .spawn(async move { engine.wait_until_idle(Default::default()).await });
        self.run_until_idle();
    }

    pub fn begin_sync(&self) -> JoinHandle<bool> {
        let engine = self.engine.clone();
        let envs = self.tracker.generations().borrow().envs.keys().cloned().collect();
        let job = Job {
            converge: true,
            drift: Some(DriftJob::Sync),
            approve_all: false,
        };
        let sync = self.runtime.spawn(async move { engine.run_and_wait(job, envs).await });
        self.run_until_idle();
        sync
    }

    pub fn status(&self) -> Vec<EnvView> {
        let report = self.runtime.block_on(self.app.answer(Request::status(Vec::new())));
        report.map(|report| report.environments).unwrap_or_default()
    }

    /// Approves or rejects a plan, and returns whether the decision was recorded.
    pub fn decide(&self, env: &str, plan: &str, decision: ApprovalDecision) -> bool {
        self.ask(|requester| Request::ApproveOrReject {
            env: env.into(),
            plans: vec![plan.into()],
            decision,
            requester,
        })
    }

    /// Suspends or resumes everything, and returns whether that was recorded.
    pub fn suspend(&self, is_suspended: bool) -> bool {
        self.ask(|requester| {
            if is_suspended {
                Request::Suspend { env: None, requester }
            } else {
                Request::Resume { env: None, requester }
            }
        })
    }

    pub fn ask(&self, request: impl FnOnce(Requester) -> Request) -> bool {
        self.runtime
            .block_on(self.app.answer(request(Requester {
                by: "operator".into(),
                reason: None,
            })))
            .is_ok()
    }
}
