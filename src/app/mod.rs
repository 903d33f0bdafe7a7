//! Start and shutdown, and each request's answer, whichever transport brought it.

mod answer;
mod check;
pub mod checkout;
mod options;

use std::sync::Arc;

pub use answer::{Request, select};
pub use check::check;
pub use options::{Options, Setup};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::base::{Blobs, Diagnostic, DigestKey, Result};
use crate::config::Config;
use crate::connect::{Connections, read_secret};
use crate::engine::{self, Engine, Tracker};
use crate::exec::Runner;
use crate::provider::Tools;
use crate::report::Reporter;
use crate::run::Services;
use crate::store::{StateFolder, Store, read_binding};

/// Everything that holds a state folder.
pub struct App {
    services: Services,
    tracker: Arc<Tracker>,
    engine: Engine,
    reporter: Option<Arc<Reporter>>,
    is_daemon: bool,
    coordinator: tokio::sync::Mutex<Option<JoinHandle<()>>>,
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
        let tracker = Arc::new(Tracker::new(config.clone(), store.clone())?);
        let tools = Tools {
            instance: Some(store.instance.clone()),
            digest_key: store.digest_key.clone(),
            ..tools(setup, Arc::new(tracker.mirror.clone()), shutdown.clone())
        };
        let services = Services { observed: setup.observes.then(Arc::default), ..Services::new(store.clone(), tools) };
        // A status would say that a commit was synced, or is about to be.
        let forge = crate::forge::open(&config)?.filter(|_| !setup.observes);
        let reporter = forge.map(|forge| Arc::new(Reporter::new(forge, store, tracker.generations())));
        let (engine, coordinator) = Engine::start(services.clone(), &tracker, is_daemon);
        if let Some(reporter) = reporter.clone() {
            let shutdown = shutdown.clone();
            tokio::spawn(async move { shutdown.run_until_cancelled(reporter.run()).await });
        }
        if is_daemon {
            tokio::spawn(engine::poll(tracker.clone(), config, shutdown));
        }
        Ok(Arc::new(Self { services, tracker, engine, reporter, is_daemon, coordinator: Some(coordinator).into() }))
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
        if let Some(coordinator) = self.coordinator.lock().await.take() {
            let _ = coordinator.await;
        }
    }
}

/// Tools with no state folder behind them.
fn tools(setup: &Setup, blobs: Arc<dyn Blobs>, shutdown: CancellationToken) -> Tools {
    let config = setup.config.clone();
    let (runner, connections) =
        (Arc::new(Runner::new(config.concurrency.programs)), Arc::new(Connections::new(config.clone())));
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
