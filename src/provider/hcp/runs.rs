//! Runs in the service: starting one, finding ours again after a restart, and following it.

use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::api::{Api, PROCESSING, link};
use crate::base::json::text;
use crate::base::{Diagnostic, Json};
use crate::connect::Payload;
use crate::plan::Stop;
use crate::provider::remote::Polling;

/// Any state that is not listed here is one that passes: the service adds them without notice.
const FINAL: [&str; 7] =
    ["applied", "planned_and_finished", "policy_soft_failed", "errored", "discarded", "canceled", "force_canceled"];

#[derive(Clone)]
pub struct Run {
    data: Json,
    pub url: String,
}

impl Run {
    pub fn id(&self) -> &str {
        text(&self.data["id"])
    }

    pub fn status(&self) -> &str {
        text(&self.data["attributes"]["status"])
    }

    pub fn message(&self) -> &str {
        text(&self.data["attributes"]["message"])
    }

    pub fn related(&self, name: &str) -> &str {
        text(&self.data["relationships"][name]["data"]["id"])
    }

    pub fn is(&self, what: &str) -> bool {
        self.data["attributes"]["actions"][format!("is-{what}")] == true
    }

    pub fn is_final(&self) -> bool {
        FINAL.contains(&self.status())
    }

    pub fn awaits_override(&self) -> bool {
        self.status() == "policy_override" || self.status().ends_with("_awaiting_decision")
    }

    pub fn is_confirmed(&self) -> bool {
        self.status() == "confirmed"
            || self.status().split('_').any(|word| word.starts_with("appl"))
            || self.data["attributes"]["status-timestamps"]["confirmed-at"].is_string()
    }
}

/// One workspace's.
pub struct Runs {
    pub api: Api,
    pub workspace: Json,
    pub timeout: Duration,
    pub queue_timeout: Duration,
}

impl Runs {
    fn path(&self, rest: &str) -> String {
        format!("/workspaces/{}/{rest}", text(&self.workspace["id"]))
    }

    fn run(&self, data: Json) -> Run {
        let (api, name) = (&self.api, text(&self.workspace["attributes"]["name"]));
        Run {
            url: format!("{}/app/{}/workspaces/{name}/runs/{}", api.site(), api.organization, text(&data["id"])),
            data,
        }
    }

    /// How the message of each of this state folder's runs ends, before the digest of its content.
    pub fn mark(&self) -> String {
        format!("[trueup {} ", self.api.remote.cx.tools.instance.as_deref().unwrap_or("preview"))
    }

    /// Ours that could still be applied, oldest first.
    pub async fn unfinished(&self) -> Result<Vec<Run>, Stop> {
        let all = self.api.list("list runs", &self.path("runs?filter%5Bstatus_group%5D=non_final&")).await?;
        let all =
            all.into_iter().rev().filter(|data| data["attributes"]["plan-only"] != true).map(|data| self.run(data));
        Ok(all.filter(|run| run.message().contains(&self.mark()) && !run.is_final()).collect())
    }

    /// With no archive, the run takes the workspace's current configuration.
    pub async fn start(&self, mut attributes: Json, archive: Option<&[u8]>) -> Result<Run, Stop> {
        let mut links = json!({"workspace": link("workspaces", text(&self.workspace["id"]))});
        if let Some(archive) = archive {
            links["configuration-version"] =
                link("configuration-versions", &self.upload(archive, attributes["plan-only"] == true).await?);
        }
        // The default is the workspace's own setting.
        attributes["auto-apply"] = false.into();
        let data = json!({"type": "runs", "attributes": attributes, "relationships": links});
        let run = self.run(self.api.save("start a run", Method::POST, "/runs", data).await?);
        self.api.remote.cx.note(&format!("planning in {}", run.url));
        Ok(run)
    }

    /// It does not become the workspace's configuration unless it is applied.
    async fn upload(&self, archive: &[u8], is_speculative: bool) -> Result<String, Stop> {
        let (api, doing) = (&self.api, "take the module");
        let attributes =
            json!({"auto-queue-runs": false, "speculative": is_speculative, "provisional": !is_speculative});
        let data = json!({"type": "configuration-versions", "attributes": attributes});
        let version = api.save(doing, Method::POST, &self.path("configuration-versions"), data).await?;
        let to = version["attributes"]["upload-url"].as_str().ok_or_else(|| api.remote.garbled(doing))?;
        api.remote.accept(doing, api.remote.ask(Method::PUT, to, Payload::Bytes(archive)).await?)?;
        let (id, mut polling) = (text(&version["id"]), Polling::new(PROCESSING, &api.remote.cx.superseded));
        loop {
            let now = api.get(doing, &format!("/configuration-versions/{id}")).await?;
            match text(&now["attributes"]["status"]) {
                "uploaded" => return Ok(id.to_owned()),
                "errored" => {
                    let why = text(&now["attributes"]["error-message"]);
                    return Err(Diagnostic::error("hcp-terraform", format!("the upload failed. {why}").trim_end())
                        .help("check the module's size")
                        .into());
                }
                _ => polling.pause("the upload is still being processed").await?,
            }
        }
    }

    async fn read(&self, run: &Run) -> Result<Run, Stop> {
        Ok(self.run(self.api.get("read the run", &format!("/runs/{}", run.id())).await?))
    }

    /// Until it ends or needs a person, or until it is `done`.
    pub async fn follow(&self, run: &Run, done: fn(&Run) -> bool, interrupt: &CancellationToken) -> Result<Run, Stop> {
        let [mut queueing, mut running] =
            [self.queue_timeout, self.timeout].map(|patience| Polling::new(patience, interrupt));
        let mut last = String::new();
        loop {
            let run = self.read(run).await?;
            if run.is_final() || run.awaits_override() || done(&run) {
                return Ok(run);
            }
            if run.status() != last {
                last = run.status().to_owned();
                self.api.remote.cx.record(&format!("{} is {last}", run.id()));
            }
            match run.status() {
                "pending" => {
                    queueing.pause("the run still waits behind another, or for the workspace's lock").await?;
                    running = Polling::new(self.timeout, interrupt);
                }
                status => running.pause(&format!("{} is still {status}", run.url)).await?,
            }
        }
    }

    pub async fn act(&self, run: &Run, action: &str) -> Result<(), Stop> {
        let (doing, to) = (format!("{action} the run"), format!("/runs/{}/actions/{action}", run.id()));
        self.api.remote.send(&doing, Method::POST, &to, Some(&json!({"comment": "By trueup"}))).await.map(drop)
    }

    /// Ends a run that is not to be applied, so that it does not hold the workspace. An apply is never cut short.
    pub async fn release(&self, run: &Run) -> Result<(), Stop> {
        let mut polling = Polling::new(PROCESSING, &self.api.remote.cx.tools.shutdown);
        loop {
            let run = self.read(run).await?;
            let action =
                [("discardable", "discard"), ("cancelable", "cancel")].into_iter().find(|(able, _)| run.is(able));
            match action {
                _ if run.is_final() || run.is_confirmed() => return Ok(()),
                Some((_, action)) => match self.act(&run, action).await {
                    // It has moved on since it was read.
                    Err(Stop::Retry(_)) => {}
                    done => return done,
                },
                None => {}
            }
            polling.pause(&format!("{} can still not be discarded", run.url)).await?;
        }
    }

    pub async fn plan_of(&self, run: &Run) -> Result<Json, Stop> {
        let (api, doing) = (&self.api, "give the plan's details");
        let mut polling = Polling::new(PROCESSING, &api.remote.cx.superseded);
        loop {
            let response = api.download(&format!("/plans/{}/json-output", run.related("plan"))).await?;
            match response.status.as_u16() {
                204 => polling.pause("the plan's details are still not ready").await?,
                403 | 404 => {
                    let error =
                        Diagnostic::error("refused", format!("HCP Terraform would not {doing}, so nothing is applied"));
                    return Err(error.help("the token needs admin access to the workspace").into());
                }
                _ => {
                    return Some(api.remote.object(doing, response)?)
                        .filter(|plan| plan["format_version"].is_string())
                        .ok_or_else(|| api.remote.garbled(doing));
                }
            }
        }
    }
}
