//! Starts, finds, follows and ends the runs of a workspace. In this folder, a "run" is one of HCP Terraform's.

use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::api::{Api, PROCESSING_TIMEOUT, relationship};
use super::reply::{ConfigurationVersionAttributes, Object, RemoteWorkspace, RunObject};
use crate::base::{Code, Diagnostic, Json};
use crate::infra::connect::Payload;
use crate::model::plan::Stop;
use crate::provider::remote::Polling;

/// The statuses in which a run has ended. Any other status counts as temporary, because the service adds new ones
/// without notice.
const FINAL_STATUSES: [&str; 7] = [
    "applied",
    "planned_and_finished",
    "policy_soft_failed",
    "errored",
    "discarded",
    "canceled",
    "force_canceled",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RunKind {
    /// A plan-only run, which cannot be applied and does not lock the workspace.
    Speculative,
    /// A run that locks the workspace until it is applied or discarded.
    Real,
}

#[derive(Clone, Copy)]
pub enum Phase {
    Plan,
    Apply,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plan => "plan",
            Self::Apply => "apply",
        }
    }
}

/// How far `Runs::follow` follows a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// Stop as soon as the run waits for its plan to be confirmed.
    Confirmable,
    Finished,
}

/// A run that is about to be started.
pub struct RunRequest {
    pub kind: RunKind,
    pub message: String,
    /// The run's other attributes, under the API's names.
    pub attributes: Json,
}

/// A run as it was when it was last read.
#[derive(Clone)]
pub struct Run {
    object: RunObject,
    /// The address of the run's page in the service's web site.
    pub url: String,
}

impl Run {
    pub fn id(&self) -> &str {
        &self.object.id
    }

    pub fn status(&self) -> &str {
        &self.object.attributes.status
    }

    pub fn message(&self) -> &str {
        self.object.attributes.message.as_deref().unwrap_or_default()
    }

    /// Returns the id of the run's plan or apply, which the API treats as objects of their own.
    pub fn phase_id(&self, phase: Phase) -> Option<&str> {
        let relationships = &self.object.relationships;
        match phase {
            Phase::Plan => relationships.plan.as_ref()?.id(),
            Phase::Apply => relationships.apply.as_ref()?.id(),
        }
    }

    pub fn is_confirmable(&self) -> bool {
        self.object.attributes.actions.is_confirmable
    }

    pub fn is_final(&self) -> bool {
        FINAL_STATUSES.contains(&self.status())
    }

    /// Returns whether the run waits for a person to override a failed policy or run task.
    pub fn awaits_override(&self) -> bool {
        self.status() == "policy_override" || self.status().ends_with("_awaiting_decision")
    }

    /// Returns whether the plan has been confirmed, so that the apply is about to start, is running or has ended.
    pub fn is_confirmed(&self) -> bool {
        // This matches `applying` and `applied`, and also statuses such as `apply_queued` and `pre_apply_running`.
        let has_apply_status = self.status().split('_').any(|word| word.starts_with("appl"));
        let timestamps = self.object.attributes.status_timestamps.as_ref();
        let was_confirmed = timestamps.is_some_and(|timestamps| timestamps.confirmed_at.is_some());
        self.status() == "confirmed" || has_apply_status || was_confirmed
    }

    /// Returns the action that would end the run in its current status, if there is one.
    fn ending_action(&self) -> Option<&'static str> {
        let actions = &self.object.attributes.actions;
        if actions.is_discardable {
            Some("discard")
        } else if actions.is_cancelable {
            Some("cancel")
        } else {
            None
        }
    }
}

/// A client for the runs of one workspace.
pub struct Runs {
    pub api: Api,
    /// The workspace as it was when the session was opened.
    pub workspace: RemoteWorkspace,
    /// How long a run may take once it has left the queue.
    pub timeout: Duration,
    /// How long a run may wait behind other runs, or for the workspace's lock.
    pub queue_timeout: Duration,
}

impl Runs {
    fn workspace_path(&self, suffix: &str) -> String {
        format!("/workspaces/{}/{suffix}", self.workspace.id)
    }

    fn with_url(&self, object: RunObject) -> Run {
        let site = self.api.site_url();
        let organization = &self.api.organization;
        let workspace = &self.workspace.attributes.name;
        let url = format!("{site}/app/{organization}/workspaces/{workspace}/runs/{}", object.id);
        Run { object, url }
    }

    /// Returns the text that marks a run's message as written by this instance of trueup. In a message, the mark is
    /// followed by the digest of the run's content and a closing bracket.
    pub fn owner_mark(&self) -> String {
        let instance = self.api.cx().tools.instance.as_deref().unwrap_or("preview");
        format!("[trueup {instance} ")
    }

    /// Returns this instance's real runs that have not ended, oldest first.
    pub async fn list_unfinished(&self) -> Result<Vec<Run>, Stop> {
        let path = self.workspace_path("runs?filter%5Bstatus_group%5D=non_final&");
        let newest_first: Vec<RunObject> = self.api.list("list runs", &path).await?;
        let owner_mark = self.owner_mark();
        Ok(newest_first
            .into_iter()
            .rev()
            .filter(|object| !object.attributes.plan_only)
            .map(|object| self.with_url(object))
            .filter(|run| run.message().contains(&owner_mark) && !run.is_final())
            .collect())
    }

    /// Uploads `archive` and starts a run of it. Without an archive, the run uses the workspace's current
    /// configuration.
    pub async fn start(&self, request: RunRequest, archive: Option<&[u8]>) -> Result<Run, Stop> {
        let mut relationships = json!({"workspace": relationship("workspaces", &self.workspace.id)});
        if let Some(archive) = archive {
            let version_id = self.upload(archive, request.kind).await?;
            relationships["configuration-version"] = relationship("configuration-versions", &version_id);
        }
        let mut attributes = request.attributes;
        attributes["message"] = request.message.into();
        attributes["plan-only"] = (request.kind == RunKind::Speculative).into();
        // Without this, the run would inherit the workspace's setting, and could apply a plan that nobody has approved.
        attributes["auto-apply"] = false.into();
        let data = json!({"type": "runs", "attributes": attributes, "relationships": relationships});
        let run = self.with_url(self.api.save("start a run", Method::POST, "/runs", data).await?);
        self.api.cx().note(&format!("planning in {}", run.url));
        Ok(run)
    }

    /// Uploads an archive as a new configuration version, waits until the service has processed it, and returns its id.
    /// The version becomes the workspace's current configuration only if a run applies it.
    async fn upload(&self, archive: &[u8], kind: RunKind) -> Result<String, Stop> {
        let api = &self.api;
        let doing = "upload the module";
        let data = json!({
            "type": "configuration-versions",
            "attributes": {
                "auto-queue-runs": false,
                "speculative": kind == RunKind::Speculative,
                "provisional": kind == RunKind::Real,
            },
        });
        let create_path = self.workspace_path("configuration-versions");
        let created: Object<ConfigurationVersionAttributes> = api.save(doing, Method::POST, &create_path, data).await?;
        let Some(upload_url) = &created.attributes.upload_url else {
            return Err(api.missing_field(doing, "upload-url"));
        };
        let response = api
            .remote
            .request(Method::PUT, upload_url, Payload::Bytes(archive))
            .await?;
        api.remote.require_success(doing, response)?;

        let version_path = format!("/configuration-versions/{}", created.id);
        let mut polling = Polling::new(PROCESSING_TIMEOUT, &api.cx().superseded);
        loop {
            let version: Object<ConfigurationVersionAttributes> = api.get(doing, &version_path).await?;
            match version.attributes.status.as_str() {
                "uploaded" => return Ok(created.id),
                "errored" => {
                    let reason = version.attributes.error_message.unwrap_or_default();
                    let message = format!("the upload failed. {reason}");
                    let error = Diagnostic::error(Code::HcpTerraform, message.trim_end());
                    return Err(error.help("check the module's size").into());
                }
                _ => polling.pause("the upload is still being processed").await?,
            }
        }
    }

    async fn reload(&self, run: &Run) -> Result<Run, Stop> {
        let object = self.api.get("read the run", &format!("/runs/{}", run.id())).await?;
        Ok(self.with_url(object))
    }

    /// Polls a run until it ends, waits for an override, or reaches the point that `until` names. Returns the run as it
    /// is then.
    pub async fn follow(&self, run: &Run, until: Until, interrupt: &CancellationToken) -> Result<Run, Stop> {
        let mut queue_polling = Polling::new(self.queue_timeout, interrupt);
        let mut run_polling = Polling::new(self.timeout, interrupt);
        let mut logged_status = String::new();
        loop {
            let run = self.reload(run).await?;
            if run.is_final() || run.awaits_override() || (until == Until::Confirmable && run.is_confirmable()) {
                return Ok(run);
            }
            let status = run.status();
            if status != logged_status {
                self.api.cx().record(&format!("{} is {status}", run.id()));
                logged_status = status.to_owned();
            }
            if status == "pending" {
                queue_polling
                    .pause("the run still waits behind another, or for the workspace's lock")
                    .await?;
                // Time in the queue does not count towards the run's own timeout.
                run_polling = Polling::new(self.timeout, interrupt);
            } else {
                run_polling.pause(&format!("{} is still {status}", run.url)).await?;
            }
        }
    }

    /// Confirms a run's plan, which starts the apply.
    pub async fn confirm(&self, run: &Run) -> Result<(), Stop> {
        self.post_action(run, "apply").await
    }

    /// Discards or cancels a run that will not be applied, so that it unlocks the workspace. A run that has already
    /// been confirmed is left alone, since an apply must never be cut short.
    pub async fn abandon(&self, run: &Run) -> Result<(), Stop> {
        let mut polling = Polling::new(PROCESSING_TIMEOUT, &self.api.cx().tools.shutdown);
        loop {
            let run = self.reload(run).await?;
            if run.is_final() || run.is_confirmed() {
                return Ok(());
            }
            if let Some(action) = run.ending_action() {
                match self.post_action(&run, action).await {
                    // The run's status may have changed since it was read, so it is read again.
                    Err(Stop::Retry(_)) => {}
                    result => return result,
                }
            }
            polling.pause(&format!("{} still cannot be discarded", run.url)).await?;
        }
    }

    async fn post_action(&self, run: &Run, action: &str) -> Result<(), Stop> {
        let doing = format!("{action} the run");
        let path = format!("/runs/{}/actions/{action}", run.id());
        let body = json!({"comment": "By trueup"});
        self.api.remote.send(&doing, Method::POST, &path, Some(&body)).await?;
        Ok(())
    }

    /// Downloads a run's plan, in the format of `terraform show -json`.
    pub async fn download_plan(&self, run: &Run) -> Result<Json, Stop> {
        let api = &self.api;
        let doing = "read the plan's details";
        let plan_id = run
            .phase_id(Phase::Plan)
            .ok_or_else(|| api.missing_field(doing, "plan"))?;
        let path = format!("/plans/{plan_id}/json-output");
        let mut polling = Polling::new(PROCESSING_TIMEOUT, &api.cx().superseded);
        loop {
            let response = api.download(&path).await?;
            match response.status {
                StatusCode::NO_CONTENT => polling.pause("the plan's details are still not ready").await?,
                StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                    let message = "HCP Terraform would not give the plan's details, so nothing is applied";
                    let help = "the token needs admin access to the workspace";
                    return Err(Diagnostic::error(Code::Refused, message).help(help).into());
                }
                _ => {
                    let plan = api.remote.require_object(doing, response)?;
                    // Any other JSON object would read as a plan without changes.
                    if !plan["format_version"].is_string() {
                        return Err(api.missing_field(doing, "format_version"));
                    }
                    return Ok(plan);
                }
            }
        }
    }
}
