//! Gets a request answered: by whichever process holds the state folder, or else by starting the app here.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::Context;
use crate::app::{App, Request, Setup, StateRequest};
use crate::base::{Diagnostic, Result};
use crate::config::without_credentials;
use crate::server::socket;
use crate::store::{StateFolder, read_binding};
use crate::view::Report;

/// How long a process may hold the folder without answering, as while it starts or stops.
const PATIENCE: Duration = Duration::from_secs(75);

pub struct Client<'a> {
    context: &'a Context,
    setup: Setup,
    local: Option<(Arc<App>, JoinHandle<()>)>,
}

pub async fn once(context: &Context, request: Request) -> Result<Report> {
    let mut client = Client::new(context, context.options.resolve(true)?);
    let answer = client.ask(request).await;
    client.close().await;
    answer
}

impl<'a> Client<'a> {
    pub fn new(context: &'a Context, setup: Setup) -> Self {
        Self { context, setup, local: None }
    }

    pub async fn ask(&mut self, request: Request) -> Result<Report> {
        let (state, shutdown) = (&self.setup.state, &self.context.shutdown);
        let starts_afresh =
            matches!(request, Request::Sync { .. } | Request::State { request: StateRequest::Push { .. }, .. })
                && self.setup.config.source.url.is_some();
        if !self.setup.has_state() && !starts_afresh {
            return Err(Diagnostic::error(
                "no-state",
                format!("nothing has been synced with the state folder {}", state.display()),
            )
            .help("start with `trueup sync --repo URL|PATH`, or name another folder with `--state`"));
        }
        let mut deadline = None;
        while self.local.is_none() {
            if let Some(folder) = StateFolder::lock(state)? {
                let app = App::start(&self.setup, folder, false, shutdown.child_token())?;
                self.local = Some((app.clone(), socket::serve(app)?));
                break;
            }
            self.refuse_another_repository()?;
            let asking = socket::ask(state, &request, |line| self.context.terminal.show(line));
            match shutdown.run_until_cancelled(asking).await {
                Some(Some(answer)) => return answer,
                Some(None) if Instant::now() < *deadline.get_or_insert(Instant::now() + PATIENCE) => {
                    sleep(Duration::from_millis(50)).await
                }
                Some(None) => {
                    return Err(Diagnostic::error(
                        "state-busy",
                        format!("another process holds {}, and does not answer", state.display()),
                    )
                    .help("wait for it to start or stop; run this command as the user that it runs as"));
                }
                None => {
                    return Err(Diagnostic::error("interrupted", "stopped waiting; the daemon carries on")
                        .help("`trueup status` shows how it goes"));
                }
            }
        }
        match &self.local {
            Some((app, _)) => app.answer(request).await,
            None => Ok(Report::default()),
        }
    }

    /// The daemon would answer about its own repository, and the user would take that for this one.
    fn refuse_another_repository(&self) -> Result<()> {
        let theirs = read_binding(&self.setup.state).map(|binding| binding.repository).filter(|url| !url.is_empty());
        match theirs.zip(self.setup.config.source.url.as_deref().map(without_credentials)) {
            Some((theirs, ours)) if theirs != ours && self.context.options.repo.is_some() => Err(Diagnostic::error(
                "other-repository",
                format!("the daemon on this state folder follows {theirs}, not {ours}"),
            )
            .help("leave `--repo` out, or give each repository its own `--state` folder")),
            _ => Ok(()),
        }
    }

    pub async fn close(self) {
        if let Some((app, socket)) = self.local {
            app.stop().await;
            let _ = socket.await;
        }
    }
}
