//! Sends requests to Heat, and waits for the operations that they start.

use std::collections::BTreeSet;
use std::time::Duration;

use http::{Method, StatusCode};
use tokio_util::sync::CancellationToken;

use super::hints;
use super::live::LiveStack;
use crate::base::json::{items, text};
use crate::base::{Code, Diagnostic, Json};
use crate::model::plan::Stop;
use crate::model::spec::HeatOptions;
use crate::provider::remote::{Polling, Remote, timeout};

/// How long to wait beyond the stack's timeout. Heat ends an operation at its timeout, and a rollback may follow.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(300);

/// How long a stack's status may lag behind what Heat is doing. Without the convergence engine, for example, Heat
/// marks a stack as busy only after it has answered the request.
const MAX_STATUS_LAG: Duration = Duration::from_secs(30);

/// A client of Heat's API.
pub struct Api {
    pub remote: Remote,
    /// How long one operation on the stack may take.
    pub timeout: Duration,
}

impl Api {
    pub fn new(remote: Remote, options: &HeatOptions) -> Self {
        Self {
            remote,
            timeout: timeout(options.timeout_seconds),
        }
    }

    /// Returns the stack with this name, or `None` if there is none or it has been deleted.
    pub async fn find(&self, name: &str) -> Result<Option<LiveStack>, Stop> {
        let Some(id) = self.find_id(name).await? else {
            return Ok(None);
        };
        let live = self.read(&format!("/stacks/{name}/{id}")).await?;
        Ok(live.filter(|live| live.json["stack_name"] == name && !live.is_deleted()))
    }

    async fn find_id(&self, name: &str) -> Result<Option<String>, Stop> {
        let operation = "find the stack";
        let path = format!("/stacks/{name}");
        let response = self.remote.request_json(Method::GET, &path, None).await?;
        if response.status.is_redirection()
            && let Some(location) = response.header("location")
        {
            // Only the id is taken from the URL. If Heat is behind a proxy, the host in it may be unreachable.
            return Ok(location.rsplit('/').next().map(str::to_owned));
        }
        if response.status == StatusCode::NOT_FOUND {
            // A wrong address also gives a 404, and must not be mistaken for a deleted stack. A listing tells which.
            let listing = self.remote.get("list stacks", &format!("/stacks?name={name}")).await?;
            let Some(stacks) = listing["stacks"].as_array() else {
                return Err(self.remote.unexpected_response(operation));
            };
            let stack = stacks.iter().find(|stack| stack["stack_name"] == name);
            return Ok(stack.map(|stack| text(&stack["id"]).to_owned()));
        }
        let body = self.remote.require_object(operation, response)?;
        Ok(Some(text(&body["stack"]["id"]).to_owned()))
    }

    /// Reads the stack at `path` without its outputs, which are costly. Returns `None` if the stack does not exist.
    pub async fn read(&self, path: &str) -> Result<Option<LiveStack>, Stop> {
        let operation = "read the stack";
        let mut polling = Polling::new(MAX_STATUS_LAG, &self.remote.cx.tools.shutdown);
        let (name, id) = path.trim_start_matches("/stacks/").split_once('/').unwrap_or_default();
        let path_with_query = format!("{path}?resolve_outputs=False");
        loop {
            if let Some(mut body) = self.remote.find(operation, &path_with_query).await? {
                let live = LiveStack {
                    json: body["stack"].take(),
                };
                if live.status().is_empty() {
                    return Err(self.remote.unexpected_response(operation));
                }
                return Ok(Some(live));
            }
            // Heat also answers 404 for a stack that exists but lacks one of its parts, so the absence is confirmed.
            if self.find_id(name).await?.as_deref() != Some(id) {
                return Ok(None);
            }
            polling.pause("Heat lists the stack, and cannot read it").await?;
        }
    }

    /// Reads the outputs of a stack that is not busy.
    pub async fn outputs(&self, live: &LiveStack) -> Result<Vec<Json>, Stop> {
        let body = self.remote.get("read the stack's outputs", &live.path()).await?;
        Ok(items(&body["stack"]["outputs"]).to_vec())
    }

    /// Lists the stack's top-level resources.
    pub async fn resources(&self, live: &LiveStack) -> Result<Vec<Json>, Stop> {
        let path = format!("{}/resources", live.path());
        let body = self.remote.get("list the stack's resources", &path).await?;
        Ok(items(&body["resources"]).to_vec())
    }

    /// Sends a request that not every Heat supports. Returns `None` if this one does not.
    pub async fn send_if_supported(
        &self,
        operation: &str,
        method: Method,
        path: &str,
        body: Option<&Json>,
    ) -> Result<Option<Json>, Stop> {
        let response = self.remote.request_json(method, path, body).await?;
        let status = response.status.as_u16();
        if matches!(status, 404 | 405 | 501) {
            return Ok(None);
        }
        match self.remote.require_object(operation, response) {
            Ok(body) => Ok(Some(body)),
            Err(stop) => Err(hints::for_refusal(status, stop)),
        }
    }

    /// Starts an operation on a stack. Returns the response's JSON, or null if it has none.
    pub async fn send(&self, operation: &str, method: Method, path: &str, body: Option<&Json>) -> Result<Json, Stop> {
        let response = self.remote.request_json(method, path, body).await?;
        let status = response.status.as_u16();
        match self.remote.require_success(operation, response) {
            Ok(response) => Ok(response.json()),
            Err(stop) => Err(hints::for_refusal(status, stop)),
        }
    }

    /// Returns the latest events, newest first. Events only show progress, so an error gives an empty list.
    async fn events(&self, path: &str) -> Vec<Json> {
        let path = format!("{path}/events?sort_dir=desc&limit=100");
        match self.remote.find("list events", &path).await {
            Ok(Some(body)) => items(&body["events"]).to_vec(),
            Ok(None) | Err(_) => Vec::new(),
        }
    }

    /// Records a stack's status and events. Call it before starting the operation that `wait_for_operation` awaits.
    pub async fn baseline(&self, live: &LiveStack) -> Baseline {
        let events = self.events(&live.path()).await;
        Baseline {
            status: live.status().to_owned(),
            event_ids: events.iter().map(|event| event["id"].to_string()).collect(),
        }
    }

    /// Waits until the operation on the stack at `path` has ended, and logs its events as progress.
    pub async fn wait_for_operation(
        &self,
        path: &str,
        baseline: Baseline,
        interrupt: &CancellationToken,
    ) -> Result<OperationResult, Stop> {
        let mut polling = Polling::new(self.timeout + TIMEOUT_MARGIN, interrupt);
        let mut seen_events = baseline.event_ids;
        let mut failures = Vec::new();
        // The stack's status may still be that of the previous operation, until something shows that this one began.
        let mut has_started = false;
        let mut failed_at = None;
        let live = loop {
            has_started |= self.log_new_events(path, &mut seen_events, &mut failures).await;
            let live = match self.read(path).await? {
                Some(live) if live.status() != "DELETE_COMPLETE" => live,
                _ => break None,
            };
            has_started |= live.status() != baseline.status || polling.elapsed() > MAX_STATUS_LAG;
            let mut expects_rollback = false;
            if live.is_about_to_roll_back() {
                let failed_at = *failed_at.get_or_insert(polling.elapsed());
                expects_rollback = polling.elapsed() < failed_at + MAX_STATUS_LAG;
            }
            if has_started && !live.is_busy() && !expects_rollback {
                break Some(live);
            }
            polling.pause(&format!("the stack is {}", live.status())).await?;
        };
        self.log_new_events(path, &mut seen_events, &mut failures).await;
        Ok(OperationResult { live, failures })
    }

    /// Logs the events that are not in `seen_events`, and adds each failure of a resource to `failures`.
    /// Returns whether there were any new events.
    async fn log_new_events(&self, path: &str, seen_events: &mut BTreeSet<String>, failures: &mut Vec<String>) -> bool {
        let mut has_new_events = false;
        for event in self.events(path).await.iter().rev() {
            if !seen_events.insert(event["id"].to_string()) {
                continue;
            }
            has_new_events = true;
            let name = text(&event["resource_name"]);
            let status = text(&event["resource_status"]);
            let is_about_stack_itself =
                path.ends_with(text(&event["physical_resource_id"])) && path.contains(&format!("/{name}/"));
            if status.ends_with("_FAILED") && !is_about_stack_itself {
                failures.push(format!("`{name}`: {}", text(&event["resource_status_reason"])));
            }
            self.remote.cx.note(&format!("{name}: {status}"));
        }
        has_new_events
    }
}

/// The status and events that a stack had before an operation. The default is for a stack that did not exist.
#[derive(Default)]
pub struct Baseline {
    status: String,
    event_ids: BTreeSet<String>,
}

/// How an operation on a stack ended.
pub struct OperationResult {
    /// The stack afterwards, or `None` if it no longer exists.
    pub live: Option<LiveStack>,
    /// The name and reason of each resource that failed during the operation, oldest first.
    failures: Vec<String>,
}

impl OperationResult {
    /// Returns the error to report if the operation did not end as intended.
    pub fn to_error(&self) -> Diagnostic {
        let status = self.live.as_ref().map_or("deleted", LiveStack::status);
        // A resource's reason is preferred. After a rollback, the stack's own reason says only that it succeeded.
        let reason = match (self.failures.first(), &self.live) {
            (Some(failure), _) => failure,
            (None, Some(live)) => live.status_reason(),
            (None, None) => "",
        };
        let message = format!("the stack ended as {status}: {reason}");
        let help = match hints::for_reason(reason) {
            Some(hint) => format!("{hint}; `trueup logs` has the events"),
            None => "`trueup logs` has the events".to_owned(),
        };
        Diagnostic::error(Code::Heat, message.trim_end_matches([':', ' '])).help(help)
    }
}
