//! What the providers that drive a service's API share: requests, waiting, default names and marks of ownership.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Cx, Tools};
use crate::base::{DEFAULT_PROJECT, Diagnostic, Digest, EnvId, Json};
use crate::connect::{Payload, Response, Service, ServiceKind};
use crate::plan::{Action, Change, Inputs, MaskedDiff, Stop};
use crate::source::ProviderId;

const DEFAULT_TIMEOUT_SECONDS: u32 = 3600;

#[derive(Clone)]
pub struct Remote {
    service: Arc<Service>,
    /// The API's root.
    pub base: String,
    pub cx: Cx,
}

impl Remote {
    pub async fn connect(kind: ServiceKind, connection: &str, cx: &Cx) -> Result<Self, Stop> {
        let service = cx.tools.connections.service(kind, connection)?;
        let access = cx.superseded.run_until_cancelled(service.access()).await.ok_or(Stop::Superseded)?;
        let (base, token) = access.map_err(stop)?;
        token.iter().for_each(|token| cx.redactor.learn_text(token.expose()));
        Ok(Self { service, base, cx: cx.clone() })
    }

    pub fn for_cx(&self, cx: Cx) -> Self {
        Self { cx, ..self.clone() }
    }

    /// For a program that talks to the service itself.
    pub async fn token(&self) -> Result<String, Stop> {
        Ok(self.service.access().await.map_err(stop)?.1.map(|token| token.expose().clone()).unwrap_or_default())
    }

    /// Any answer. Only a shutdown cuts a request short, which is then as good as a crash.
    pub async fn ask(&self, method: Method, to: &str, payload: Payload<'_>) -> Result<Response, Stop> {
        if let Payload::Json(body) = payload {
            self.cx.tools.connections.check_sending(&self.base, &body.to_string(), &Default::default())?;
        }
        let asking = self.service.ask(method, to, payload);
        self.cx.tools.shutdown.run_until_cancelled(asking).await.ok_or(Stop::Superseded)?.map_err(stop)
    }

    /// `doing` is as in "read the stack".
    pub fn accept(&self, doing: &str, response: Response) -> Result<Response, Stop> {
        if response.status.is_success() { Ok(response) } else { Err(stop(self.service.refusal(doing, &response))) }
    }

    /// An answer that is no JSON object, such as a proxy's login page, must not read as "there is nothing".
    pub fn object(&self, doing: &str, response: Response) -> Result<Json, Stop> {
        Some(self.accept(doing, response)?.json()).filter(Json::is_object).ok_or_else(|| self.garbled(doing))
    }

    pub fn garbled(&self, doing: &str) -> Stop {
        let message = format!("cannot {doing}: the answer is not what {} sends", self.service.kind.name());
        Stop::Retry(Diagnostic::error("connection", message).help("check the connection's address"))
    }

    pub async fn get(&self, doing: &str, to: &str) -> Result<Json, Stop> {
        self.object(doing, self.ask(Method::GET, to, Payload::None).await?)
    }

    /// `None` if it is not there.
    pub async fn find(&self, doing: &str, to: &str) -> Result<Option<Json>, Stop> {
        let response = self.ask(Method::GET, to, Payload::None).await?;
        (response.status != 404).then(|| self.object(doing, response)).transpose()
    }

    /// Null if the answer has no JSON.
    pub async fn send(&self, doing: &str, method: Method, to: &str, body: Option<&Json>) -> Result<Json, Stop> {
        let response = self.ask(method, to, body.map_or(Payload::None, Payload::Json)).await?;
        Ok(self.accept(doing, response)?.json())
    }

    /// Keyed, so that it may be left on the service.
    pub fn fingerprint(&self, content: &impl serde::Serialize) -> String {
        self.cx.tools.digest_key.digest(content).to_string()[..24].to_owned()
    }
}

pub fn stop(error: Diagnostic) -> Stop {
    if error.code == "unreachable" { Stop::Retry(error) } else { error.into() }
}

/// The pauses between looks at something that runs elsewhere.
pub struct Polling<'t> {
    started: Instant,
    patience: Duration,
    pause: Duration,
    interrupt: &'t CancellationToken,
}

impl<'t> Polling<'t> {
    pub fn new(patience: Duration, interrupt: &'t CancellationToken) -> Self {
        Self { started: Instant::now(), patience, pause: Duration::from_millis(40), interrupt }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// `state` is as in "the stack is UPDATE_IN_PROGRESS".
    pub async fn pause(&mut self, state: &str) -> Result<(), Stop> {
        if self.elapsed() > self.patience {
            let error = Diagnostic::error("timeout", format!("after {} s, {state}", self.patience.as_secs()));
            return Err(Stop::Retry(error.help("it is looked at again; raise `timeoutSeconds` if it is only slow")));
        }
        self.interrupt.run_until_cancelled(sleep(self.pause)).await.ok_or(Stop::Superseded)?;
        self.pause = (self.pause * 5 / 4).min(Duration::from_secs(5));
        Ok(())
    }
}

pub fn timeout(seconds: Option<u32>) -> Duration {
    Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into())
}

/// A preview cannot ask the service about a value that does not exist yet.
pub fn require_known(inputs: &Inputs) -> Result<(), Stop> {
    if inputs.values().any(crate::base::Value::has_unknown) { Err(Stop::Unknown) } else { Ok(()) }
}

impl Cx {
    /// `[PROJECT-]ENVIRONMENT-RESOURCE`, in a form that every service takes. It stays through a rename.
    pub fn default_name(&self) -> String {
        const LONGEST: usize = 90;
        let project = Some(&self.env.project).filter(|project| *project != DEFAULT_PROJECT);
        let parts: Vec<&str> =
            project.into_iter().chain([&self.first_name.env, &self.first_name.resource]).map(|part| &**part).collect();
        let mut name = parts.join("-").replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            name.insert_str(0, "env-");
        }
        if name.len() > LONGEST { format!("{}-{}", &name[..LONGEST - 13], Digest::of(&name).short()) } else { name }
    }

    /// A change that has a note and no diff.
    pub fn remark(&self, action: Action, id: &str, note: &str) -> Change {
        Change::new(action, id, MaskedDiff::default().noted(note, &self.redactor), Digest::of(&note))
    }
}

impl Change {
    pub(super) fn noted(self, note: &str, cx: &Cx) -> Self {
        Self { diff: self.diff.noted(note, &cx.redactor), ..self }
    }
}

/// The service that a provider needs of its connection.
pub fn service_of(provider: ProviderId) -> Option<ServiceKind> {
    match provider {
        ProviderId::Heat => Some(ServiceKind::Heat),
        ProviderId::Rancher => Some(ServiceKind::Rancher),
        ProviderId::HcpTerraform => Some(ServiceKind::HcpTerraform),
        _ => None,
    }
}

/// Logs in and reads something, and says where.
pub async fn check_service(kind: ServiceKind, connection: &str, tools: &Tools) -> Result<String, Diagnostic> {
    let cx = Cx::offline(tools, &EnvId::new(DEFAULT_PROJECT, ""), "", "", &Default::default());
    probe(kind, connection, &cx).await.map_err(|stop| match stop {
        Stop::Fail(error) | Stop::Retry(error) => error.redacted(&cx.redactor),
        _ => Diagnostic::error("interrupted", "the check was interrupted").help("run the command again"),
    })
}

async fn probe(kind: ServiceKind, connection: &str, cx: &Cx) -> Result<String, Stop> {
    let remote = Remote::connect(kind, connection, cx).await?;
    match kind {
        ServiceKind::Heat => _ = remote.get("list stacks", "/stacks?limit=1").await?,
        ServiceKind::Rancher => super::rancher::probe(&remote).await?,
        ServiceKind::HcpTerraform => super::hcp::probe(&remote, connection).await?,
    }
    Ok(format!("{} at {}", kind.name(), remote.base))
}
