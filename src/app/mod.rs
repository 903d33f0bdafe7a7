//! Wires the other layers into one running application, and answers requests to it.
//!
//! [`App`] owns a state folder from start to shutdown. The command line, the socket and the HTTP API all send it the
//! same [`Request`] type. Start at `answer.rs` to see which module handles each request.

mod access;
mod action;
mod answer;
mod approve;
mod audit;
mod background;
mod bounds;
mod check;
pub mod checkout;
mod commits;
mod forget;
mod inspect;
mod jobs;
mod live;
mod maintenance;
mod metrics;
mod module_state;
mod options;
mod pass;
mod pulls;
mod releases;
mod reload;
mod request;
mod restore;
mod resume_preview;
mod rewind;
mod rollback;
mod scope;
mod select;
mod self_service;
mod status;
mod suspend;
mod trial;
mod webhook;

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub use access::{Permissions, Principal, RequiredRole};
use background::BackgroundTasks;
pub use check::check;
use futures::future::join_all;
pub use options::{Options, Setup};
pub use request::{ActionRequest, ApprovalDecision, EnvironmentChange, Request, Requester, StateRequest};
pub use restore::restore;
use scope::RequestScope;
pub use select::select;
use select::select_by_name;
use tokio::sync::{OnceCell, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
pub use trial::run_trial;
pub use webhook::Sender;

use crate::base::{Blobs, Code, Diagnostic, DigestKey, Json, Result, Severity, locked};
use crate::infra::connect::{Connections, read_secret};
use crate::infra::exec::{Runner, Workspace, can_confine};
use crate::infra::forge::{self, Forge};
use crate::infra::gateway::Gateway;
use crate::infra::git;
use crate::infra::store::{StateFolder, Store, read_binding};
use crate::model::config::Config;
use crate::model::record::StateFolderBinding;
use crate::model::resolve::Generation;
use crate::provider::{Implementations, Tools};
use crate::repo::{self, Causes, TokenSource, Tracker};
use crate::sync::Services;
use crate::sync::engine::Engine;

const REWIND_CHECK_RETRY_DELAY: Duration = Duration::from_secs(5);

/// The running application: an open state folder, and everything that works on it.
pub struct App {
    store: Arc<Store>,
    pub tracker: Arc<Tracker>,
    pub engine: Engine,
    /// Returns what the page tells a visitor of `trueup demo`. No other command sets it.
    pub demo_story: OnceLock<Box<dyn Fn() -> Json + Send + Sync>>,
    /// The services that new runs and requests use. A reload of the config file replaces them.
    services: watch::Sender<Services>,
    /// A reload of the config file replaces these tasks too.
    background: Mutex<Arc<BackgroundTasks>>,
    /// The error or warning from the last reload of the config file, if it had one. Subscribers are also notified
    /// when a secret's file changes.
    reload_problem: watch::Sender<Option<Diagnostic>>,
    /// Keeps a backup from running while the mirror is being repacked.
    maintenance_lock: tokio::sync::Mutex<()>,
    rewind_checked: OnceCell<()>,
    is_daemon: bool,
    shutdown: CancellationToken,
    /// The tasks that may own a child program, which `stop` must wait for.
    tasks: Mutex<Vec<JoinHandle<()>>>,
}

impl App {
    /// Starts a daemon, which polls the repository, maintains the state folder and reloads the config file.
    pub fn start_daemon(setup: &Setup, folder: StateFolder, shutdown: CancellationToken) -> Result<Arc<Self>> {
        let is_daemon = true;
        let app = Self::assemble(setup, folder, Implementations::REAL, is_daemon, shutdown)?;

        tokio::spawn(app.clone().follow_repository());
        let maintenance = app.clone().run_maintenance_forever();
        tokio::spawn(app.shutdown.clone().run_until_cancelled_owned(maintenance));
        let reloader = tokio::spawn(app.clone().reload_on_change(setup.clone()));
        locked(&app.tasks).push(reloader);
        Ok(app)
    }

    /// Starts the app for a single command. Nothing happens until it gets a request.
    pub fn start_for_command(setup: &Setup, folder: StateFolder, shutdown: CancellationToken) -> Result<Arc<Self>> {
        let is_daemon = false;
        Self::assemble(setup, folder, Implementations::REAL, is_daemon, shutdown)
    }

    /// Opens the state folder and starts the engine. Nothing is fetched until the tracker is told to.
    pub fn assemble(
        setup: &Setup,
        folder: StateFolder,
        implementations: Implementations,
        is_daemon: bool,
        shutdown: CancellationToken,
    ) -> Result<Arc<Self>> {
        let config = setup.config.clone();
        let store = Arc::new(open_store(setup, folder)?);
        git::configure(&config, &store.path("git-home"))?;
        let forge = forge::open(&config)?;
        let token_source = git_token_source(&config, forge.clone());
        let mut tracker = Tracker::new(config.clone(), store.clone(), token_source)?;
        if is_daemon {
            tracker.fetch_external_in_background();
        }
        let tracker = Arc::new(tracker);

        let bounds = bounds::with_work_folder(setup)?;
        Workspace::sweep(&bounds);
        if is_daemon && bounds.hidden.is_some() && !can_confine() {
            tracing::warn!("this kernel has no Landlock, so programs can read whatever trueup can");
        }
        let tools = Tools {
            implementations,
            runner: Arc::new(Runner::new(config.concurrency.programs, bounds)),
            instance: Some(store.instance.clone()),
            digest_key: store.digest_key.clone(),
            timeline: store.timeline.clone(),
            gateway: Arc::new(Gateway::new(config.gateway.clone(), Some(store.digest_key.clone()))),
            ..tools_without_state(setup, Arc::new(tracker.mirror.clone()), shutdown.clone())
        };
        if is_daemon {
            jobs::resume(&tools, &store)?;
        }

        let services = Services {
            observed: setup.observe_only.then(Arc::default),
            causes: Some(Arc::new(Causes::new(tracker.mirror.clone(), config.limits))),
            ..Services::new(store.clone(), tools)
        };
        let services_sender = watch::Sender::new(services.clone());
        let (engine, coordinator) = Engine::start(services_sender.subscribe(), &tracker, is_daemon);
        let background = BackgroundTasks::start(forge, &services, &tracker, &engine, is_daemon)?;
        Ok(Arc::new(Self {
            store,
            tracker,
            engine,
            demo_story: OnceLock::new(),
            services: services_sender,
            background: Mutex::new(background),
            reload_problem: watch::Sender::default(),
            maintenance_lock: Default::default(),
            rewind_checked: OnceCell::new(),
            is_daemon,
            shutdown,
            tasks: Mutex::new(vec![coordinator]),
        }))
    }

    /// Checks that the state folder has not gone back in time, and then polls the repository until shutdown.
    async fn follow_repository(self: Arc<Self>) {
        let check_until_done = async {
            // The check fails only if the state folder cannot be written.
            while let Err(error) = self.check_for_rewind().await {
                tracing::error!("{error}");
                tokio::time::sleep(REWIND_CHECK_RETRY_DELAY).await;
            }
        };
        self.shutdown.run_until_cancelled(check_until_done).await;
        let tracker = self.tracker.clone();
        let shutdown = self.shutdown.clone();
        // The poller needs only the tracker, and must not keep the whole app alive.
        drop(self);
        repo::poll(tracker, shutdown).await
    }

    /// Interrupts everything that is running, and waits for it to end.
    pub async fn stop(&self) {
        self.shutdown.cancel();
        let tasks = std::mem::take(&mut *locked(&self.tasks));
        join_all(tasks).await;
        self.background().stop().await;
        self.services().tools.gateway.close().await;
        if let Err(error) = self.store.saved().await {
            tracing::error!("{error}");
        }
    }

    /// Returns the config as of the last successful reload.
    pub fn config(&self) -> Arc<Config> {
        self.services.borrow().tools.config.clone()
    }

    pub fn shutdown(&self) -> &CancellationToken {
        &self.shutdown
    }

    pub fn state_path(&self) -> &Path {
        self.store.folder().path()
    }

    /// Returns the id of the state folder. The id is not a secret.
    pub fn instance_id(&self) -> &str {
        &self.store.instance
    }

    /// Returns a receiver that is notified whenever the config file, or a file that it names, has been read again.
    pub fn watch_reloads(&self) -> watch::Receiver<Option<Diagnostic>> {
        self.reload_problem.subscribe()
    }

    /// Returns a stream that yields whenever the answer to some request may have changed. Changes that happen together
    /// yield once.
    pub fn changes(&self) -> impl futures::Stream<Item = ()> + use<> {
        let receivers = (
            self.store.revisions(),
            self.tracker.generations(),
            self.store.watch_reviews(),
            self.watch_reloads(),
        );
        futures::stream::unfold(receivers, |mut receivers| async {
            let (revisions, generations, reviews, reloads) = &mut receivers;
            let changed = tokio::select! {
                changed = revisions.changed() => changed,
                changed = generations.changed() => changed,
                changed = reviews.changed() => changed,
                changed = reloads.changed() => changed,
            };
            revisions.mark_unchanged();
            generations.mark_unchanged();
            reviews.mark_unchanged();
            changed.ok()?;
            Some(((), receivers))
        })
    }

    /// Whether the app has tried to read the repository, can write to its store, and has seen no sign that the state
    /// folder went back in time.
    pub fn is_ready(&self) -> bool {
        let has_read_repository = !self.tracker.generations().borrow().heads.is_empty();
        has_read_repository && self.store.check_writable().is_ok() && !self.store.timeline.is_rewound()
    }

    fn services(&self) -> Services {
        self.services.borrow().clone()
    }

    fn background(&self) -> Arc<BackgroundTasks> {
        locked(&self.background).clone()
    }

    /// Returns the current generation without fetching. This may have to wait while the mirror is read.
    async fn load_generation(&self) -> Result<Arc<Generation>> {
        let tracker = self.tracker.clone();
        run_blocking(&self.shutdown, move || tracker.current()).await?
    }

    /// Returns the generation that the tracker last published, at once. It is empty until the repository has been read.
    fn published_generation(&self) -> Arc<Generation> {
        self.tracker.generations().borrow().clone()
    }
}

/// Opens the store, and has the state folder remember which config file it is used with.
fn open_store(setup: &Setup, folder: StateFolder) -> Result<Store> {
    let key = setup.config.key.as_ref().map(read_secret).transpose()?;
    let store = Store::open(folder, key)?;
    if setup.config_file.is_some() {
        let binding = read_binding(store.folder().path()).unwrap_or_default();
        store.folder().bind(&StateFolderBinding {
            config: setup.config_file.clone(),
            ..binding
        })?;
    }
    Ok(store)
}

/// Returns a source of Git tokens if the forge hosts the repository, so that a GitHub App's token is used to fetch too.
fn git_token_source(config: &Config, forge: Option<Arc<dyn Forge>>) -> Option<TokenSource> {
    let site = config.forge.as_ref()?.site(config).ok()?;
    if !site.hosts_source {
        return None;
    }
    let forge = forge?;
    let runtime = tokio::runtime::Handle::current();
    Some(Arc::new(move || Ok(runtime.block_on(forge.git_token())?)))
}

/// Builds the tools for a command that has no state folder.
fn tools_without_state(setup: &Setup, blobs: Arc<dyn Blobs>, shutdown: CancellationToken) -> Tools {
    let runner = Runner::new(setup.config.concurrency.programs, bounds::without_work_folder(setup));
    Tools {
        runner: Arc::new(runner),
        files_root: setup.files_root(),
        fetches: true,
        ..offline_tools(setup.config.clone(), blobs, shutdown)
    }
}

/// Builds tools that run no program and download nothing.
fn offline_tools(config: Arc<Config>, blobs: Arc<dyn Blobs>, shutdown: CancellationToken) -> Tools {
    let connections = Connections::new(config.clone());
    Tools {
        implementations: Implementations::REAL,
        gateway: Arc::new(Gateway::new(config.gateway.clone(), None)),
        config,
        blobs,
        runner: Arc::new(Runner::refusing()),
        connections: Arc::new(connections),
        instance: None,
        digest_key: DigestKey::new(&[]),
        timeline: Default::default(),
        files_root: Default::default(),
        fetches: false,
        downloads: Default::default(),
        builds: Default::default(),
        shutdown,
    }
}

/// Runs blocking work, such as Git and intake, off the async threads.
///
/// Shutdown does not wait for the work to end, so the work must not change a target.
async fn run_blocking<T: Send + 'static>(
    shutdown: &CancellationToken,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let task = tokio::task::spawn_blocking(work);
    match shutdown.run_until_cancelled(task).await {
        Some(Ok(result)) => Ok(result),
        Some(Err(_panic)) => Err(Diagnostic::error(Code::Internal, "trueup hit an internal error")
            .help("please report it, with the lines above")),
        None => Err(interrupted()),
    }
}

/// Returns the error for a request that shutdown cut short.
fn interrupted() -> Diagnostic {
    Diagnostic::error(Code::Interrupted, "trueup was stopped before it finished")
        .help("run the command again; it carries on from where it was")
}

fn as_warning(mut diagnostic: Diagnostic) -> Diagnostic {
    diagnostic.severity = Severity::Warning;
    diagnostic
}
