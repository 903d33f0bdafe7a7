//! The command `serve`, which runs the daemon until it is stopped.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::args::ServeArgs;
use super::{Context, Exit, heap};
use crate::app::{App, Options, Setup};
use crate::base::{Code, Diagnostic, Result};
use crate::infra::store::StateFolder;
use crate::model::config::without_credentials;
use crate::server::{serve_http, socket};

/// Locking the state folder is retried, because a command such as `status` may have locked it for a moment.
const LOCK_ATTEMPTS: usize = 20;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(100);

/// A running daemon: the app, its socket and its HTTP listener.
pub struct Daemon {
    pub app: Arc<App>,
    /// The URL of the HTTP listener, if the daemon has one.
    pub url: Option<String>,
    socket_task: JoinHandle<()>,
}

pub async fn run(context: &Context, args: ServeArgs) -> Result<Exit> {
    let options = Options {
        interval: args.interval,
        listen: args.listen,
        observe_only: args.observe,
        ..context.options.clone()
    };
    let daemon = Daemon::start(&options.resolve_with_binding()?, &context.shutdown).await?;
    let shrinking = heap::shrink_when_quiet(daemon.app.changes());
    context.shutdown.run_until_cancelled(shrinking).await;
    context.shutdown.cancelled().await;
    tracing::info!("stopping");
    daemon.stop().await;
    Ok(Exit::Done)
}

impl Daemon {
    pub async fn start(setup: &Setup, shutdown: &CancellationToken) -> Result<Self> {
        let Some(repository) = &setup.config.source.url else {
            return Err(Diagnostic::error(Code::NoRepository, "no repository is named")
                .help("pass `--repo URL|PATH`, or `--config FILE` with `source.url`"));
        };
        let folder = lock_state_folder(setup).await?;
        let app = App::start_daemon(setup, folder, shutdown.child_token())?;
        tracing::info!(
            "following {}, with state in {}",
            without_credentials(repository),
            setup.state.display()
        );
        if setup.observe_only {
            tracing::info!("only observing: nothing is applied");
        }

        let mut daemon = Self {
            socket_task: socket::serve(app.clone())?,
            app,
            url: None,
        };
        if let Err(error) = daemon.listen_if_configured(setup).await {
            daemon.stop().await;
            return Err(error);
        }
        Ok(daemon)
    }

    async fn listen_if_configured(&mut self, setup: &Setup) -> Result<()> {
        let Some(address) = self.app.config().listen else {
            return Ok(());
        };
        let url = serve_http(self.app.clone(), address).await?;
        tracing::info!("listening on {url}");
        self.url = Some(url);

        let access = &setup.config.access;
        if access.tokens.is_empty() && access.oidc.is_none() {
            tracing::warn!("nobody can use the page or the API until the config file has `access`");
        }
        Ok(())
    }

    pub async fn stop(self) {
        self.app.stop().await;
        let _ = self.socket_task.await;
    }
}

async fn lock_state_folder(setup: &Setup) -> Result<StateFolder> {
    for _ in 0..LOCK_ATTEMPTS {
        if let Some(folder) = StateFolder::lock(&setup.state)? {
            return Ok(folder);
        }
        tokio::time::sleep(LOCK_RETRY_DELAY).await;
    }
    let message = format!(
        "another trueup is already running on the state folder {}",
        setup.state.display()
    );
    Err(Diagnostic::error(Code::StateBusy, message)
        .help("stop it first, or give this one its own `--state` folder; other commands work while it runs"))
}
