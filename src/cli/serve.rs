use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Context, Exit};
use crate::app::{App, Options, Setup};
use crate::base::{Diagnostic, Result};
use crate::config::without_credentials;
use crate::server::{serve_http, socket};
use crate::store::StateFolder;

/// A command such as `status` may hold the folder for a moment.
const LOCK_ATTEMPTS: usize = 20;

pub struct Daemon {
    pub app: Arc<App>,
    /// Where it listens, if it does.
    pub url: Option<String>,
    socket: JoinHandle<()>,
}

pub async fn run(context: &Context, options: &Options) -> Result<Exit> {
    let daemon = Daemon::start(&options.resolve(true)?, &context.shutdown).await?;
    context.shutdown.cancelled().await;
    tracing::info!("stopping");
    daemon.stop().await;
    Ok(Exit::Done)
}

impl Daemon {
    pub async fn start(setup: &Setup, shutdown: &CancellationToken) -> Result<Self> {
        let Some(url) = &setup.config.source.url else {
            return Err(Diagnostic::error("no-repository", "no repository is named")
                .help("pass `--repo URL|PATH`, or `--config FILE` with `source.url`"));
        };
        let app = App::start(setup, lock(setup).await?, true, shutdown.child_token())?;
        tracing::info!("following {}, with state in {}", without_credentials(url), setup.state.display());
        if setup.observes {
            tracing::info!("only observing: nothing is applied");
        }
        let mut daemon = Self { socket: socket::serve(app.clone())?, app: app.clone(), url: None };
        if let Some(address) = app.config().listen {
            match serve_http(app.clone(), address).await {
                Ok(url) => {
                    tracing::info!("listening on {url}");
                    daemon.url = Some(url);
                    let access = &setup.config.access;
                    if access.tokens.is_empty() && access.oidc.is_none() {
                        tracing::warn!("nobody can use the page or the API until the operator's file has `access`");
                    }
                }
                Err(error) => {
                    daemon.stop().await;
                    return Err(error);
                }
            }
        }
        Ok(daemon)
    }

    pub async fn stop(self) {
        self.app.stop().await;
        let _ = self.socket.await;
    }
}

async fn lock(setup: &Setup) -> Result<StateFolder> {
    for _ in 0..LOCK_ATTEMPTS {
        if let Some(folder) = StateFolder::lock(&setup.state)? {
            return Ok(folder);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Err(Diagnostic::error(
        "state-busy",
        format!("another trueup is already running on the state folder {}", setup.state.display()),
    )
    .help("stop it first, or give this one its own `--state` folder; other commands work while it runs"))
}
