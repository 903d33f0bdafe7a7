//! Gets a command's requests answered.
//!
//! With `--server`, a request goes to that daemon's API. Otherwise it goes to the socket of the process that has locked
//! the state folder. If no process has, the app is started inside this one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::Context;
use crate::app::{App, Request, Setup, StateRequest};
use crate::base::{Code, Diagnostic, Result};
use crate::infra::connect::read_secret;
use crate::infra::store::{StateFolder, read_binding};
use crate::model::config::{SecretRef, without_credentials};
use crate::model::record::StateFolderBinding;
use crate::server::api::client::ApiClient;
use crate::server::socket;
use crate::view::Report;

/// How long to keep trying while another process has locked the state folder but does not answer. A daemon does that
/// while it starts or stops.
const BUSY_TIMEOUT: Duration = Duration::from_secs(75);
const BUSY_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Sends requests for one command. Call [`Client::close`] afterwards, even if a request failed.
pub struct Client<'a> {
    context: &'a Context,
    transport: Transport,
    /// The app, once a request has started it inside this process.
    embedded: Option<EmbeddedApp>,
}

enum Transport {
    Api(ApiClient),
    /// Use the socket in the state folder, or start the app on that folder.
    StateFolder(Box<Setup>),
    /// The config file is invalid, so the app cannot be started. A running daemon still has its old settings, and must
    /// stay reachable during an incident. If no daemon answers, the request fails with `config_error`.
    SocketOnly {
        state: PathBuf,
        config_error: Diagnostic,
    },
}

/// An app that runs inside a command's process.
struct EmbeddedApp {
    app: Arc<App>,
    /// Answers other commands for as long as this one has the state folder locked.
    socket_task: JoinHandle<()>,
}

impl Context {
    /// Sends a single request, and returns its answer.
    pub(super) async fn request(&self, request: Request) -> Result<Report> {
        let mut client = Client::new(self)?;
        let answer = client.request(request).await;
        client.close().await;
        answer
    }

    /// Returns a client for the daemon that `--server` names, or `None` without that flag.
    pub(super) fn api_client(&self) -> Result<Option<ApiClient>> {
        let Some(url) = &self.server.url else { return Ok(None) };
        let token_ref = match &self.server.token_file {
            Some(file) => SecretRef::File { file: file.clone() },
            None => SecretRef::Env {
                env: "TRUEUP_TOKEN".into(),
            },
        };
        let token = read_secret(&token_ref)
            .map_err(|error| error.help("`--server` needs one of the `access.tokens` in the daemon's config file"))?;
        ApiClient::new(url, token, self.server.server_ca.as_deref()).map(Some)
    }
}

impl<'a> Client<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        Ok(Self {
            context,
            transport: choose_transport(context)?,
            embedded: None,
        })
    }

    pub async fn request(&mut self, request: Request) -> Result<Report> {
        let context = self.context;
        let setup = match &self.transport {
            Transport::Api(api) => {
                let answer = context.shutdown.run_until_cancelled(api.request(request)).await;
                return answer.ok_or_else(stopped_waiting)?;
            }
            Transport::SocketOnly { state, config_error } => {
                let answer = try_socket(context, state, &request).await?;
                return answer.ok_or_else(|| config_error.clone());
            }
            Transport::StateFolder(setup) => setup,
        };
        require_usable_state_folder(setup, &request)?;
        if let Some(embedded) = &self.embedded {
            return embedded.app.answer(request).await;
        }

        let mut deadline = None;
        loop {
            if let Some(folder) = StateFolder::lock(&setup.state)? {
                let embedded = self.embedded.insert(start_app(context, setup, folder, &request)?);
                return embedded.app.answer(request).await;
            }
            require_same_repository(context, setup)?;
            if let Some(report) = try_socket(context, &setup.state, &request).await? {
                return Ok(report);
            }
            // The time limit starts at the first failure, since a daemon may have worked on the request for long.
            let deadline = *deadline.get_or_insert(Instant::now() + BUSY_TIMEOUT);
            if Instant::now() >= deadline {
                let message = format!(
                    "another process has locked {}, and does not answer",
                    setup.state.display()
                );
                return Err(Diagnostic::error(Code::StateBusy, message)
                    .help("wait for it to start or stop; run this command as the user that it runs as"));
            }
            sleep(BUSY_RETRY_DELAY).await;
        }
    }

    /// Returns the path of the state folder, or `None` with `--server`.
    pub fn state_path(&self) -> Option<&Path> {
        match &self.transport {
            Transport::Api(_) => None,
            Transport::StateFolder(setup) => Some(&setup.state),
            Transport::SocketOnly { state, .. } => Some(state),
        }
    }

    /// Stops the app, if one was started inside this process.
    pub async fn close(self) {
        if let Some(EmbeddedApp { app, socket_task }) = self.embedded {
            app.stop().await;
            let _ = socket_task.await;
        }
    }
}

fn choose_transport(context: &Context) -> Result<Transport> {
    if let Some(api) = context.api_client()? {
        return Ok(Transport::Api(api));
    }
    match context.options.resolve_with_binding() {
        Ok(setup) => Ok(Transport::StateFolder(Box::new(setup))),
        Err(config_error) => match context.options.find_state_despite_invalid_config() {
            Some(state) => Ok(Transport::SocketOnly { state, config_error }),
            None => Err(config_error),
        },
    }
}

/// Sends a request to the state folder's socket, and shows its progress. Returns `None` if nothing answers there.
async fn try_socket(context: &Context, state: &Path, request: &Request) -> Result<Option<Report>> {
    let exchange = socket::request(state, request, |line| context.terminal.show(line));
    match context.shutdown.run_until_cancelled(exchange).await {
        Some(Some(answer)) => answer.map(Some),
        Some(None) => Ok(None),
        None => Err(stopped_waiting()),
    }
}

fn start_app(context: &Context, setup: &Setup, folder: StateFolder, request: &Request) -> Result<EmbeddedApp> {
    // A fetch records the repository in the state folder, but `state push` does not fetch. Without this, a later `plan`
    // would not recognise the folder as its repository's.
    if is_state_push(request)
        && !setup.has_state()
        && let Some(url) = &setup.config.source.url
    {
        folder.bind(&StateFolderBinding {
            repository: without_credentials(url),
            config: None,
        })?;
    }
    let app = App::start_for_command(setup, folder, context.shutdown.child_token())?;
    let socket_task = socket::serve(app.clone())?;
    Ok(EmbeddedApp { app, socket_task })
}

/// Fails if the state folder has never been used, unless the request can set it up. Only `sync` and `state push` can,
/// and only if a repository is named.
fn require_usable_state_folder(setup: &Setup, request: &Request) -> Result<()> {
    let can_set_up = is_state_push(request) || matches!(request, Request::Sync { .. });
    if setup.has_state() || (can_set_up && setup.config.source.url.is_some()) {
        return Ok(());
    }
    let help = if can_set_up {
        "add `--repo URL|PATH` or `--config FILE`, or name another folder with `--state`"
    } else {
        "start with `trueup sync --repo URL|PATH`, or name another folder with `--state`"
    };
    let message = format!(
        "nothing has been synced with the state folder {}",
        setup.state.display()
    );
    Err(Diagnostic::error(Code::NoState, message).help(help))
}

/// Fails if `--repo` names a different repository than the running daemon follows. The daemon would answer about its
/// own repository, and the user would mistake that for an answer about theirs.
fn require_same_repository(context: &Context, setup: &Setup) -> Result<()> {
    if context.options.repo.is_none() {
        return Ok(());
    }
    let (Some(binding), Some(url)) = (read_binding(&setup.state), &setup.config.source.url) else {
        return Ok(());
    };
    let followed = binding.repository;
    let requested = without_credentials(url);
    if followed.is_empty() || followed == requested {
        return Ok(());
    }
    let message = format!("the daemon on this state folder follows {followed}, not {requested}");
    Err(Diagnostic::error(Code::OtherRepository, message)
        .help("leave `--repo` out, or give each repository its own `--state` folder"))
}

fn is_state_push(request: &Request) -> bool {
    matches!(
        request,
        Request::State {
            request: StateRequest::Push { .. },
            ..
        }
    )
}

/// Returns the error for a command that was interrupted while it waited for a daemon.
fn stopped_waiting() -> Diagnostic {
    Diagnostic::error(Code::Interrupted, "stopped waiting; the daemon carries on")
        .help("`trueup status` shows its progress")
}
