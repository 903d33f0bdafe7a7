//! Gets a request answered: by `--server`, by whichever process holds the state folder, or else by starting the app here.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::Context;
use crate::app::{App, Request, Setup, StateRequest};
use crate::base::{Diagnostic, Result};
use crate::config::{SecretRef, without_credentials};
use crate::connect::read_secret;
use crate::record::Binding;
use crate::server::api::client::Remote;
use crate::server::socket;
use crate::store::{StateFolder, read_binding};
use crate::view::Report;

/// How long a process may hold the folder without answering, as while it starts or stops.
const PATIENCE: Duration = Duration::from_secs(75);

pub struct Client<'a> {
    context: &'a Context,
    way: Way,
    local: Option<(Arc<App>, JoinHandle<()>)>,
}

enum Way {
    Remote(Remote),
    Folder(Box<Setup>),
    /// The operator's file has this error. A daemon that is running does without it, and an incident cannot wait.
    Socket(PathBuf, Diagnostic),
}

impl Context {
    pub(super) fn remote(&self) -> Result<Option<Remote>> {
        let Some(url) = &self.server.url else { return Ok(None) };
        let place = self.server.token_file.clone().map(|file| SecretRef::File { file });
        let token = read_secret(&place.unwrap_or(SecretRef::Env { env: "TRUEUP_TOKEN".into() }))
            .map_err(|error| error.help("`--server` takes one of the operator's `access.tokens`"))?;
        Remote::new(url, token, self.server.server_ca.as_deref()).map(Some)
    }
}

pub async fn once(context: &Context, request: Request) -> Result<Report> {
    let mut client = Client::new(context)?;
    let answer = client.ask(request).await;
    client.close().await;
    answer
}

impl<'a> Client<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        let way = match context.remote()? {
            Some(remote) => Way::Remote(remote),
            None => match context.options.resolve(true) {
                Ok(setup) => Way::Folder(Box::new(setup)),
                Err(error) => Way::Socket(context.options.state_despite_errors().ok_or_else(|| error.clone())?, error),
            },
        };
        Ok(Self { context, way, local: None })
    }

    pub async fn ask(&mut self, request: Request) -> Result<Report> {
        let shutdown = &self.context.shutdown;
        let setup = match &self.way {
            Way::Remote(remote) => {
                return shutdown.run_until_cancelled(remote.ask(request)).await.ok_or_else(gave_up)?;
            }
            Way::Socket(state, error) => {
                let asking = socket::ask(state, &request, |line| self.context.terminal.show(line));
                return shutdown.run_until_cancelled(asking).await.ok_or_else(gave_up)?.ok_or_else(|| error.clone())?;
            }
            Way::Folder(setup) => setup,
        };
        let state = &setup.state;
        let is_push = matches!(request, Request::State { request: StateRequest::Push { .. }, .. });
        let can_be_first = is_push || matches!(request, Request::Sync { .. });
        let repository = setup.config.source.url.as_deref().filter(|_| can_be_first);
        if !setup.has_state() && repository.is_none() {
            let help = match can_be_first {
                true => "add `--repo URL|PATH` or `--config FILE`, or name another folder with `--state`",
                false => "start with `trueup sync --repo URL|PATH`, or name another folder with `--state`",
            };
            let message = format!("nothing has been synced with the state folder {}", state.display());
            return Err(Diagnostic::error("no-state", message).help(help));
        }
        let mut deadline = None;
        while self.local.is_none() {
            if let Some(folder) = StateFolder::lock(state)? {
                // A push fetches nothing, and a later `plan` would take a folder with no repository for another's.
                if let Some(url) = repository.filter(|_| is_push && !setup.has_state()) {
                    folder.bind(&Binding { repository: without_credentials(url), config: None })?;
                }
                let app = App::start(setup, folder, false, shutdown.child_token())?;
                self.local = Some((app.clone(), socket::serve(app)?));
                break;
            }
            self.refuse_another_repository(setup)?;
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
                None => return Err(gave_up()),
            }
        }
        match &self.local {
            Some((app, _)) => app.answer(request).await,
            None => Ok(Report::default()),
        }
    }

    /// The daemon would answer about its own repository, and the user would take that for this one.
    fn refuse_another_repository(&self, setup: &Setup) -> Result<()> {
        let theirs = read_binding(&setup.state).map(|binding| binding.repository).filter(|url| !url.is_empty());
        match theirs.zip(setup.config.source.url.as_deref().map(without_credentials)) {
            Some((theirs, ours)) if theirs != ours && self.context.options.repo.is_some() => Err(Diagnostic::error(
                "other-repository",
                format!("the daemon on this state folder follows {theirs}, not {ours}"),
            )
            .help("leave `--repo` out, or give each repository its own `--state` folder")),
            _ => Ok(()),
        }
    }

    pub fn state(&self) -> Option<&std::path::Path> {
        match &self.way {
            Way::Remote(_) => None,
            Way::Folder(setup) => Some(&setup.state),
            Way::Socket(state, _) => Some(state),
        }
    }

    pub async fn close(self) {
        if let Some((app, socket)) = self.local {
            app.stop().await;
            let _ = socket.await;
        }
    }
}

fn gave_up() -> Diagnostic {
    Diagnostic::error("interrupted", "stopped waiting; the daemon carries on").help("`trueup status` shows how it goes")
}
