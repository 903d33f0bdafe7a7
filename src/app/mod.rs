//! Start and shutdown, and each request's answer, whichever transport brought it.

mod act;
mod answer;
mod bounds;
mod check;
pub mod checkout;
mod inspect;
mod options;

use std::sync::Arc;

pub use act::{ActionRequest, Asker};
pub use answer::{Request, select};
pub use check::check;
pub use inspect::StateRequest;
pub use options::{Options, Setup};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::base::{Blobs, Diagnostic, DigestKey, Result};
use crate::config::Config;
use crate::connect::{Connections, read_secret};
use crate::engine::{self, Engine, TokenSource, Tracker};
use crate::exec::{Runner, Workspace, can_confine};
use crate::forge::Forge;
use crate::provider::Tools;
use crate::report::Reporter;
use crate::review::Reviewer;
use crate::run::Services;
use crate::store::{StateFolder, Store, read_binding};

/// Everything that holds a state folder.
pub struct App {
    services: Services,
    tracker: Arc<Tracker>,
    engine: Engine,
    reporter: Option<Arc<Reporter>>,
    reviewer: Option<Arc<Reviewer>>,
    is_daemon: bool,
    /// Those that may own a child program.
    tasks: tokio::sync::Mutex<Vec<JoinHandle<()>>>,
}

impl App {
    /// A daemon follows the repository from now on. Otherwise nothing happens until a request.
    pub fn start(
        setup: &Setup,
        folder: StateFolder,
        is_daemon: bool,
        shutdown: CancellationToken,
    ) -> Result<Arc<Self>> {
        let config = setup.config.clone();
        let store = Arc::new(Store::open(folder, config.key.as_ref().map(read_secret).transpose()?)?);
        if setup.config_file.is_some() {
            let binding = read_binding(store.folder().path()).unwrap_or_default();
            store.folder().bind(&crate::record::Binding { config: setup.config_file.clone(), ..binding })?;
        }
        crate::git::configure(&config, &store.path("git-home"))?;
        let forge = crate::forge::open(&config)?;
        let tracker = Arc::new(Tracker::new(config.clone(), store.clone(), tokens(&config, forge.clone()))?);
        let bounds = bounds::with_work(setup)?;
        Workspace::sweep(&bounds);
        if is_daemon && bounds.hidden.is_some() && !can_confine() {
            tracing::warn!("this kernel has no Landlock, so programs can read whatever trueup can");
        }
        let tools = Tools {
            runner: Arc::new(Runner::new(config.concurrency.programs, bounds)),
            instance: Some(store.instance.clone()),
            digest_key: store.digest_key.clone(),
            ..tools(setup, Arc::new(tracker.mirror.clone()), shutdown.clone())
        };
        let services = Services { observed: setup.observes.then(Arc::default), ..Services::new(store.clone(), tools) };
        // A status would say that a commit was synced, or is about to be.
        let forge = forge.filter(|_| !setup.observes);
        let reporter = forge.clone().map(|forge| Arc::new(Reporter::new(forge, store, tracker.generations())));
        let (engine, coordinator) = Engine::start(services.clone(), &tracker, is_daemon);
        if let Some(reporter) = reporter.clone() {
            let shutdown = shutdown.clone();
            tokio::spawn(async move { shutdown.run_until_cancelled(reporter.run()).await });
        }
        let reviews = is_daemon && config.forge.as_ref().is_some_and(|forge| forge.reviews != Some(false));
        let reviewer =
            forge.filter(|_| reviews).map(|forge| Reviewer::new(forge, &services, tracker.clone(), engine.clone()));
        let reviewer = reviewer.transpose()?;
        for number in services.store.reviews().into_keys().filter(|_| is_daemon && !reviews) {
            services.store.update_review(number, |review| *review = None)?;
        }
        let tasks: Vec<_> =
            reviewer.clone().map(|reviewer| tokio::spawn(reviewer.run())).into_iter().chain([coordinator]).collect();
        if is_daemon {
            tokio::spawn(engine::poll(tracker.clone(), config, shutdown));
        }
        Ok(Arc::new(Self { services, tracker, engine, reporter, reviewer, is_daemon, tasks: tasks.into() }))
    }

    /// Takes a webhook's delivery, if it is authentic. All that it does is bring the next poll forward.
    pub fn deliver(&self, headers: &http::HeaderMap, body: &[u8]) -> bool {
        let place = self.config().forge.as_ref().and_then(|forge| forge.webhook_secret.as_ref());
        let secret = place.and_then(|place| read_secret(place).inspect_err(|error| tracing::warn!("{error}")).ok());
        let is_authentic = secret.is_some_and(|secret| crate::forge::is_authentic(&secret, headers, body));
        if is_authentic {
            self.tracker.hasten();
            self.reviewer.iter().for_each(|reviewer| reviewer.hasten());
        }
        is_authentic
    }

    pub fn config(&self) -> &Config {
        &self.services.tools.config
    }

    pub fn shutdown(&self) -> &CancellationToken {
        &self.services.tools.shutdown
    }

    pub fn state_path(&self) -> &std::path::Path {
        self.services.store.folder().path()
    }

    /// It has tried to read the repository, and can still record what it does.
    pub fn is_ready(&self) -> bool {
        !self.tracker.generations().borrow().heads.is_empty() && self.services.store.check_writable().is_ok()
    }

    /// Interrupts what is running, and waits for it to end.
    pub async fn stop(&self) {
        self.shutdown().cancel();
        for task in self.tasks.lock().await.drain(..) {
            let _ = task.await;
        }
    }
}

/// A GitHub App's token fetches too.
fn tokens(config: &Config, forge: Option<Arc<dyn Forge>>) -> Option<TokenSource> {
    let hosts_source = config.forge.as_ref()?.site(config).ok()?.hosts_source;
    let (forge, runtime) = (forge.filter(|_| hosts_source)?, tokio::runtime::Handle::current());
    Some(Box::new(move || Ok(runtime.block_on(forge.git_token())?)))
}

/// Tools with no state folder behind them.
fn tools(setup: &Setup, blobs: Arc<dyn Blobs>, shutdown: CancellationToken) -> Tools {
    let config = setup.config.clone();
    let (runner, connections) = (
        Arc::new(Runner::new(config.concurrency.programs, bounds::without_work(setup))),
        Arc::new(Connections::new(config.clone())),
    );
    Tools {
        config,
        blobs,
        runner,
        connections,
        instance: None,
        digest_key: DigestKey::new(&[]),
        files_root: setup.files_root(),
        fetches: true,
        downloads: Default::default(),
        shutdown,
    }
}

/// Runs Git and intake work off the async threads. Shutdown does not wait for it, since it changes no target.
async fn blocking<T: Send + 'static>(
    shutdown: &CancellationToken,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let ended = shutdown.run_until_cancelled(tokio::task::spawn_blocking(work)).await.ok_or_else(interrupted)?;
    ended.map_err(|_| {
        Diagnostic::error("internal", "trueup met a fault of its own").help("please report it, with the lines above")
    })
}

fn interrupted() -> Diagnostic {
    Diagnostic::error("interrupted", "trueup was stopped before it finished")
        .help("run the command again; it carries on from where it was")
}
