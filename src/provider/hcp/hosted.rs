//! Plans and applies a module that HCP Terraform itself runs.
//!
//! A sync plans with a real run, and then confirms or discards that run. A preview, a drift check and a destroy all use
//! a speculative run instead. To apply a speculative plan, a real run is started, and that run is confirmed only if its
//! plan is the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{TimeDelta, Utc};
use serde_json::json;

use super::api::Api;
use super::reply::RemoteWorkspace;
use super::runs::{Phase, Run, RunKind, RunRequest, Runs, Until};
use super::workspace::changes_digest;
use super::{Settings, archive, variables};
use crate::base::json::text;
use crate::base::{Code, Diagnostic, Digest, Json, RepoPath};
use crate::infra::exec::Workspace;
use crate::model::plan::{Action, Change, Goal, Inputs, Inventory, Item, Outputs, Plan, Stop};
use crate::model::spec::HcpOptions;
use crate::provider::opentofu::changes::{output_changes, parse_outputs, resource_changes};
use crate::provider::opentofu::trace::{SecretTrace, allow_addresses};
use crate::provider::remote::timeout;
use crate::provider::{Purpose, ResourceContext, Session, SharedWorkspace};
use crate::rules::ApprovedPlan;

const DEFAULT_QUEUE_TIMEOUT_SECONDS: u32 = 600;

/// How soon a run that waits for a policy override is checked again.
const OVERRIDE_RECHECK_INTERVAL: TimeDelta = TimeDelta::minutes(1);

/// The session for the module in one workspace. It owns no item, since `WorkspaceSession` owns the workspace.
pub struct HostedSession {
    runs: Runs,
    inputs: Inputs,
    options: HcpOptions,
    /// The Terraform release that the spec asks for, or `None` if the spec gives a constraint or no version.
    exact_version: Option<String>,
    /// Whether the spec now names another workspace. If so, `inputs` are not what this workspace last ran, so runs use
    /// the configuration and variables that are saved in the workspace instead.
    is_former_workspace: bool,
    /// The local folder that hooks share and that is uploaded. It is created on first use.
    folder: Option<Arc<Workspace>>,
    /// The files in `folder` that come from Git.
    committed_files: BTreeSet<RepoPath>,
    /// The archive that was made for the last plan.
    archive: Option<Vec<u8>>,
    last_plan: Option<RunPlan>,
    /// The real run that this session must still confirm or abandon.
    unconfirmed_run: Option<Run>,
}

/// The plan that a run has made.
struct RunPlan {
    kind: RunKind,
    /// The plan in the format of `terraform show -json`, or null if the run turned out to be applied already.
    json: Json,
    changes: Vec<Change>,
}

impl RunPlan {
    fn is_already_applied(&self) -> bool {
        self.json.is_null()
    }
}

/// Returns whether `version` names one release. A workspace also accepts a constraint, but a run does not.
fn is_exact_version(version: &str) -> bool {
    version.starts_with(|c: char| c.is_ascii_digit()) && !version.contains(',')
}

/// Returns whether two run messages end in the same content digest. The rest of a message changes with a rename.
fn has_same_digest(message: &str, other_message: &str) -> bool {
    message.rsplit(' ').next() == other_message.rsplit(' ').next()
}

impl HostedSession {
    pub fn new(api: &Api, workspace: &RemoteWorkspace, settings: &Settings, inputs: &Inputs) -> Self {
        let options = settings.options.clone();
        let queue_timeout_seconds = options.lock_timeout_seconds.unwrap_or(DEFAULT_QUEUE_TIMEOUT_SECONDS);
        Self {
            runs: Runs {
                api: api.clone(),
                workspace: workspace.clone(),
                timeout: timeout(options.timeout_seconds),
                queue_timeout: timeout(Some(queue_timeout_seconds)),
            },
            inputs: inputs.clone(),
            options,
            exact_version: settings.terraform_version().filter(|version| is_exact_version(version)),
            is_former_workspace: !settings.declares_workspace(&workspace.attributes.name),
            folder: None,
            committed_files: BTreeSet::new(),
            archive: None,
            last_plan: None,
            unconfirmed_run: None,
        }
    }

    fn api(&self) -> &Api {
        &self.runs.api
    }

    fn cx(&self) -> &ResourceContext {
        self.api().cx()
    }

    /// Returns the local folder, after writing the module into it if this is the first call.
    fn folder(&mut self) -> Result<Arc<Workspace>, Stop> {
        if let Some(folder) = &self.folder {
            return Ok(folder.clone());
        }
        let cx = self.cx();
        let inputs = &self.inputs;
        let folder = cx.tools.runner.workspace()?;
        // Everything in the folder is uploaded, so it gets the whole repository only if the module may need that.
        let uploads_repository = archive::may_read_repository(inputs)
            && archive::mirrors_repository(&inputs.source, self.runs.workspace.working_directory());
        let checkout = if uploads_repository {
            inputs.checkout.as_ref()
        } else {
            None
        };
        let committed_files = cx.check_out_source(&folder, &inputs.source, checkout)?;
        cx.write_context_files(&folder, &inputs.source.dir, &inputs.files)?;
        self.committed_files = committed_files;
        Ok(self.folder.insert(Arc::new(folder)).clone())
    }

    /// Describes the run that plans `goal`. Its message ends in a digest of what it plans, by which trueup recognises
    /// the run after a restart.
    fn run_request(&self, goal: &Goal, kind: RunKind) -> RunRequest {
        let is_destroy = matches!(goal, Goal::Remove(_));
        let refreshes = self.options.refresh != Some(false) || *goal == Goal::Repair;
        let mut attributes = json!({"is-destroy": is_destroy, "refresh": refreshes});
        if !self.is_former_workspace {
            attributes["variables"] = variables::for_run(&self.inputs);
        }
        if !is_destroy && !self.options.target_resources.is_empty() {
            attributes["target-addrs"] = json!(self.options.target_resources);
        }

        let archive_digest = self.archive.as_deref().map(Digest::of_bytes);
        let digest = self
            .api()
            .remote
            .fingerprint(&(&attributes, self.inputs.digest(), archive_digest));
        let operation = if is_destroy { "Destroy" } else { "Sync" };
        let ResourceContext { env, resource, .. } = self.cx();
        let message = format!(
            "{operation} of {env}, resource {resource} {}{digest}]",
            self.runs.owner_mark()
        );

        // Resources that have disappeared by themselves stay in the state until a run is applied, even an empty one.
        attributes["allow-empty-apply"] = (is_destroy && kind == RunKind::Real).into();
        // Only a speculative run may name its own version. A real run uses the workspace's.
        if let Some(version) = &self.exact_version
            && kind == RunKind::Speculative
            && !self.is_former_workspace
        {
            attributes["terraform-version"] = json!(version);
        }
        RunRequest {
            kind,
            message,
            attributes,
        }
    }

    /// Deals with the unfinished runs that an earlier session has left, and returns the one that matches a real
    /// `request`.
    ///
    /// Of the other runs, it waits for those that are applying and abandons the rest. Before a speculative run, it also
    /// spares a run with a soft policy failure, since a person decides on that one.
    async fn resume_or_clean_up(&self, request: &RunRequest) -> Result<Option<Run>, Stop> {
        let is_real = request.kind == RunKind::Real;
        let mut resumed = None;
        for run in self.runs.list_unfinished().await? {
            if is_real && resumed.is_none() && has_same_digest(&request.message, run.message()) {
                self.cx().note(&format!("picking up {}", run.url));
                resumed = Some(run);
            } else if run.is_confirmed() {
                self.cx().note(&format!("waiting for {}", run.url));
                self.runs.follow(&run, Until::Finished, &self.cx().superseded).await?;
            } else if is_real || !self.is_decided_by_person(&run).await? {
                self.runs.abandon(&run).await?;
            }
        }
        Ok(resumed)
    }

    async fn is_decided_by_person(&self, run: &Run) -> Result<bool, Stop> {
        Ok(run.awaits_override() || self.api().has_soft_failed_policy(run).await?)
    }

    async fn resume_or_start(&self, request: RunRequest) -> Result<Run, Stop> {
        // Listing runs has a tight rate limit of its own, so a speculative run skips it where it can. A preview must
        // not touch other runs, and an unlocked workspace has no apply in progress.
        let may_be_applying = self.cx().purpose != Purpose::Preview && self.runs.workspace.attributes.locked;
        if (request.kind == RunKind::Real || may_be_applying)
            && let Some(run) = self.resume_or_clean_up(&request).await?
        {
            return Ok(run);
        }
        self.runs.start(request, self.archive.as_deref()).await
    }

    /// Plans `goal` in a run, and returns the plan. A real run that can be applied is left in `unconfirmed_run`.
    async fn plan_in_run(&mut self, goal: &Goal, kind: RunKind) -> Result<RunPlan, Stop> {
        let is_real = kind == RunKind::Real;
        let started = self.resume_or_start(self.run_request(goal, kind)).await?;
        // The run is noted before it is followed, so that `close` abandons it if the wait fails or is interrupted.
        self.unconfirmed_run = is_real.then(|| started.clone());
        let run = self
            .runs
            .follow(&started, Until::Confirmable, &self.cx().superseded)
            .await?;
        let can_be_applied = is_real && run.is_confirmable();
        self.unconfirmed_run = can_be_applied.then(|| run.clone());

        if run.status() == "applied" {
            return Ok(RunPlan {
                kind,
                json: Json::Null,
                changes: Vec::new(),
            });
        }
        if is_real && run.awaits_override() {
            return Err(self.wait_for_override(&run).await);
        }
        if run.is_final() && !matches!(run.status(), "planned_and_finished" | "policy_soft_failed") {
            return Err(self.api().explain_failure(&run).await.into());
        }

        let json = self.runs.download_plan(&run).await?;
        let mut changes = self.masked_changes(&json, goal).await?;
        if is_real && !can_be_applied && !changes.is_empty() {
            let error = self.api().explain_failure(&run).await;
            return Err(error.context("it has changes, and cannot be applied").into());
        }
        if self.cx().purpose == Purpose::Preview {
            self.refuse_if_check_failed(&run, &mut changes).await?;
        }
        Ok(RunPlan { kind, json, changes })
    }

    /// Teaches the redactor the plan's secrets, and then converts the plan into changes.
    async fn masked_changes(&self, plan: &Json, goal: &Goal) -> Result<Vec<Change>, Stop> {
        let cx = self.cx();
        let sensitive_variables = self.api().sensitive_values(&self.runs.workspace.id, plan).await?;
        let outputs = parse_outputs(&plan["planned_values"]["outputs"]);
        for value in sensitive_variables.values().chain(outputs.values()) {
            cx.redactor.learn(value);
        }
        if !self.is_former_workspace {
            for name in variables::overridden(&self.inputs, plan) {
                cx.warn(&format!(
                    "the plan has another value for `{name}` than Git; a priority variable set overrides trueup's value"
                ));
            }
        }
        // A trial plan would take a run of its own, so secrets are traced only by the plan's references.
        SecretTrace::new(&self.inputs, &sensitive_variables).learn_from_plan(plan, &self.inputs, cx)?;

        let changes = resource_changes(plan, None, &cx.redactor);
        allow_addresses(plan, &self.inputs, cx)?;
        // Changed outputs are listed only if nothing else changes, as the OpenTofu provider does.
        if changes.is_empty() && *goal == Goal::Converge {
            return Ok(output_changes(plan, None, &cx.redactor));
        }
        Ok(changes)
    }

    /// Makes a preview fail if a mandatory policy or run task has failed. The refusal is attached to the first change,
    /// so a change is added if the plan has none.
    async fn refuse_if_check_failed(&self, run: &Run, changes: &mut Vec<Change>) -> Result<(), Stop> {
        let Some(message) = self.api().failed_check(run).await? else {
            return Ok(());
        };
        if changes.is_empty() {
            changes.push(self.cx().change_with_note(Action::Update, "policies", &message));
        }
        changes[0].refusal = Some(Diagnostic::error(Code::Policy, message).help(format!("see {}", run.url)));
        Ok(())
    }

    /// Returns the `Stop` that leaves a run for a person to override or discard. trueup never overrides a policy, and a
    /// later session picks the run up again.
    async fn wait_for_override(&self, run: &Run) -> Stop {
        // The run waits whatever its checks say, so checks that cannot be read only make the reason less precise.
        let failed_check = self.api().failed_check(run).await.unwrap_or_default();
        let reason = failed_check.as_deref().unwrap_or("the run waits for a decision");
        Stop::Wait {
            why: format!("{reason}; override or discard it at {}", run.url),
            until: Some(Utc::now() + OVERRIDE_RECHECK_INTERVAL),
        }
    }

    /// Repeats a speculative plan in a real run. If that fails, or gives other changes than the approved ones, the run
    /// is abandoned.
    async fn replan_in_real_run(&mut self, goal: &Goal, approved_changes: &[Change]) -> Result<(), Stop> {
        let stop = match self.plan_in_run(goal, RunKind::Real).await {
            Ok(plan) if plan.is_already_applied() => return Ok(()),
            Ok(plan) if changes_digest(&plan.changes) == changes_digest(approved_changes) => return Ok(()),
            Ok(_) => {
                let message = "the run's plan differed from the approved plan, so the run was discarded";
                Stop::Retry(Diagnostic::error(Code::PlanChanged, message).help("trueup will plan again"))
            }
            Err(stop) => stop,
        };
        self.close().await;
        Err(stop)
    }

    /// Confirms the unconfirmed run, if there is one, and waits for its apply. Only a shutdown interrupts the wait.
    async fn apply_unconfirmed_run(&mut self) -> Result<(), Stop> {
        let Some(run) = self.unconfirmed_run.clone() else {
            return Ok(());
        };
        if let Err(stop) = self.runs.confirm(&run).await {
            self.close().await;
            return Err(stop);
        }
        self.unconfirmed_run = None;

        let cx = self.cx();
        let run = self.runs.follow(&run, Until::Finished, &cx.tools.shutdown).await?;
        // The log tells which changes were made, even if the apply then failed.
        for event in self.api().log_events(&run, Phase::Apply).await {
            if event["type"] == "apply_complete" {
                let address = text(&event["hook"]["resource"]["addr"]);
                cx.record(&format!("{address}: {} done", text(&event["hook"]["action"])));
                cx.journal.done(address);
            }
        }
        if run.status() == "applied" {
            Ok(())
        } else if run.awaits_override() {
            Err(self.wait_for_override(&run).await)
        } else {
            Err(self.api().explain_failure(&run).await.into())
        }
    }
}

#[async_trait]
impl Session for HostedSession {
    fn realm(&self) -> &str {
        ""
    }

    fn wants(&self) -> Vec<Item> {
        Vec::new()
    }

    async fn workspace(&mut self) -> Result<Option<SharedWorkspace>, Stop> {
        let folder = self.folder()?;
        let mut env = BTreeMap::new();
        if let Some(plan) = &self.last_plan {
            let json_file = folder.write("plan.json", plan.json.to_string().as_bytes())?;
            env.insert("TRUEUP_PLAN_JSON".into(), json_file.display().to_string());
        }
        Ok(Some(SharedWorkspace {
            workspace: folder,
            env,
            readable: Vec::new(),
        }))
    }

    async fn plan(&mut self, goal: Goal, _: &Inventory) -> Result<Plan, Stop> {
        if !self.is_former_workspace {
            let folder = self.folder()?;
            self.archive = Some(archive::pack(
                &folder,
                &self.committed_files,
                &self.inputs,
                self.runs.workspace.working_directory(),
                &self.options.var_files,
                self.cx(),
            )?);
        }
        let kind = if self.cx().purpose == Purpose::Sync && goal == Goal::Converge {
            RunKind::Real
        } else {
            RunKind::Speculative
        };
        let run_plan = self.plan_in_run(&goal, kind).await?;
        let plan = Plan {
            goal,
            changes: run_plan.changes.clone(),
            outputs: parse_outputs(&run_plan.json["planned_values"]["outputs"]),
        };
        self.last_plan = Some(run_plan);
        Ok(plan)
    }

    async fn apply(&mut self, approved: &ApprovedPlan) -> Result<(), Stop> {
        let Some(plan) = &self.last_plan else {
            return Ok(());
        };
        let goal = &approved.plan().goal;
        let changes = plan.changes.clone();
        // A destroy without changes still needs a run if the state lists resources that have already disappeared.
        let must_empty_state = self.runs.workspace.attributes.resource_count != 0 && *goal != Goal::Repair;
        if plan.kind == RunKind::Speculative && (!changes.is_empty() || must_empty_state) {
            self.replan_in_real_run(goal, &changes).await?;
        }
        self.apply_unconfirmed_run().await?;
        for change in &changes {
            self.cx().journal.done(&change.id);
        }
        Ok(())
    }

    async fn close(&mut self) {
        if let Some(run) = self.unconfirmed_run.take()
            && let Err(Stop::Fail(error) | Stop::Retry(error)) = self.runs.abandon(&run).await
        {
            self.cx()
                .warn(&format!("{} still locks the workspace: {}", run.url, error.message));
        }
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        self.api().outputs(&self.runs.workspace.id).await
    }
}
