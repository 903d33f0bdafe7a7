//! Takes one module from `init` through plan and apply to its outputs.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::apply_record::{ApplyFailure, ApplyRecord};
use super::command::{SavedPlan, Tofu};
use super::program::Flavor;
use super::setup::{self, PreviewPath};
use super::trace::{self, SecretTrace};
use super::{Settings, changes, job, local_files, plan_facts, plan_time, sensitive, state};
use crate::base::json::items;
use crate::base::{Code, Diagnostic, Digest, Json, Value};
use crate::model::plan::{Action, Change, Goal, Inputs, Inventory, Item, ItemState, MaskedDiff, Outputs, Plan, Stop};
use crate::provider::{Purpose, ResourceContext, Session, SharedWorkspace};
use crate::rules::ApprovedPlan;

const REALM: &str = "opentofu";

/// How long the program waits for its backend's lock by default. It must wait, because while a module moves between
/// environments, both of them plan against the same state.
const DEFAULT_LOCK_TIMEOUT_SECONDS: u32 = 60;

/// How long an apply may keep its lock after its timeout. This covers its grace period and the saving of its state.
const LOCK_MARGIN: Duration = Duration::from_secs(120);

/// How long to wait for the apply lock once the session's own apply has returned.
const LOCK_TIMEOUT_AFTER_APPLY: Duration = Duration::from_secs(10);

/// After syncs and drift checks have interrupted a preview this many times, the preview moves to a private path.
const MAX_INTERRUPTIONS: usize = 3;

pub struct ModuleSession {
    inputs: Inputs,
    settings: Settings,
    /// The module's state, which is the only item that this provider owns.
    item: Item,
    /// The program and its workspace, which are prepared on first use.
    tofu: Option<Tofu>,
    is_initialised: bool,
    /// How many times a sync or a drift check has taken the workspace from this preview.
    interruptions: usize,
    /// The state as it was last read, or null if there is none.
    state: Json,
    saved_plan: Option<SavedPlan>,
    secret_trace: SecretTrace,
    /// The record of the previous apply, if that apply may have created resources that the state lacks.
    failed_apply: Option<ApplyRecord>,
    /// The lock on the vault's folder. Only syncs and drift checks take it.
    vault_lock: Option<File>,
    cx: ResourceContext,
}

/// The result of planning a module.
struct Plans {
    /// The plan that is shown and applied.
    saved: SavedPlan,
    /// The JSON of a trial plan at a fixed time, if the module calls `plantimestamp()`.
    at_fixed_time: Option<Json>,
}

impl Drop for ModuleSession {
    fn drop(&mut self) {
        // Taking the lock creates the vault's folder. This removes the folder only if it is still empty, as it is after
        // a first plan that was not applied.
        if self.vault_lock.is_some() {
            let _ = std::fs::remove_dir(&self.cx.vault.dir);
        }
    }
}

impl ModuleSession {
    /// Opens a session. A sync or a drift check first locks the vault, and recovers any apply that was cut short.
    pub async fn open(inputs: &Inputs, cx: ResourceContext) -> Result<Self, Stop> {
        let settings = Settings::of(inputs)?;
        let mut vault_lock = None;
        let failed_apply = match cx.purpose {
            Purpose::Sync | Purpose::Drift => {
                let timeout = settings.timeout + LOCK_MARGIN;
                vault_lock = Some(state::wait_for_lock(state::FOLDER_LOCK, timeout, &cx).await?);
                state::recover_last_apply(timeout, &cx).await?
            }
            _ if cx.tools.instance.is_some() => ApplyRecord::load_if_failed(&cx.vault)?,
            _ => None,
        };
        Ok(Self {
            inputs: inputs.clone(),
            settings,
            item: Item {
                realm: REALM.into(),
                key: cx.vault.id(),
            },
            tofu: None,
            is_initialised: false,
            interruptions: 0,
            state: Json::Null,
            saved_plan: None,
            secret_trace: SecretTrace::default(),
            failed_apply,
            vault_lock,
            cx,
        })
    }

    /// Returns the program, after preparing its workspace if this is the first call. Fails with `Stop::UnknownOutput`
    /// if an input is not known yet.
    async fn tofu(&mut self) -> Result<&Tofu, Stop> {
        if self.inputs.values().any(Value::has_unknown) {
            return Err(Stop::UnknownOutput);
        }
        let tofu = match self.tofu.take() {
            Some(tofu) => tofu,
            None => {
                let preview_path = if self.interruptions < MAX_INTERRUPTIONS {
                    PreviewPath::SharedWithSyncs
                } else {
                    PreviewPath::Private
                };
                setup::prepare(&self.inputs, &self.settings, preview_path, &self.cx).await?
            }
        };
        Ok(self.tofu.insert(tofu))
    }

    async fn initialise(&mut self) -> Result<(), Stop> {
        if !self.is_initialised {
            self.tofu().await?.init().await?;
            self.is_initialised = true;
        }
        Ok(())
    }

    async fn plan_once(&mut self, goal: Goal, inventory: &Inventory) -> Result<Plan, Stop> {
        self.initialise().await?;
        self.state = self.tofu().await?.read_state().await?;
        self.check_state_is_not_lost(inventory)?;
        sensitive::learn_from_state(&self.state, &self.cx.redactor);
        self.cx.note("planning");
        if let Some(tofu) = &self.tofu {
            let max_bytes = self.cx.tools.config.limits.source_bytes as u64;
            local_files::restore(&self.state, &tofu.workspace, &tofu.module_dir, max_bytes);
        }

        let plans = self.run_trials_and_plan(&goal).await?;
        let plan_json = &plans.saved.json;
        if plan_facts::shows_only_drift(plan_json, &self.state) {
            self.cx.journal.note_only_drift();
        }
        if plan_facts::sets_unknown_values(plan_json) {
            self.cx.journal.note_hidden_values();
        }

        let outputs = changes::parse_outputs(&plan_json["planned_values"]["outputs"]);
        let outputs = self.secret_trace.mark_secret_outputs(outputs);
        for output in outputs.values() {
            self.cx.redactor.learn(output);
        }

        let at_fixed_time = plans.at_fixed_time.as_ref();
        let mut changes = changes::resource_changes(plan_json, at_fixed_time, &self.cx.redactor);
        trace::allow_addresses(plan_json, &self.inputs, &self.cx)?;
        // Changed outputs are usually just a consequence of changed resources, and are left out. If only outputs
        // change, they are listed, or the approval rules would see an empty plan.
        if changes.is_empty() && goal == Goal::Converge {
            changes = changes::output_changes(plan_json, at_fixed_time, &self.cx.redactor);
        }
        self.flag_unrecorded_resources(plan_json, &mut changes);
        self.saved_plan = Some(plans.saved);
        Ok(Plan { goal, changes, outputs })
    }

    /// Fails if the module was applied before and its state has disappeared. OpenTofu would take that for a first run,
    /// and create everything a second time.
    fn check_state_is_not_lost(&self, inventory: &Inventory) -> Result<(), Stop> {
        let Some(recorded_lineage) = inventory.get(&self.item).and_then(|item| item.uid.as_deref()) else {
            return Ok(());
        };
        // A lost state may have a lineage, since some backends create an empty state as soon as they are asked for one.
        if items(&self.state["resources"]).is_empty() && self.lineage() != Some(recorded_lineage) {
            let message = "the module's state is empty, although it was applied before";
            let help = "put it back with `trueup state push`, or in the module's own backend with `tofu state push`";
            return Err(Diagnostic::error(Code::StateLost, message).help(help).into());
        }
        Ok(())
    }

    /// Runs the trial plans that trace secrets and fix the time, if the module needs them, and then the real plan.
    async fn run_trials_and_plan(&mut self, goal: &Goal) -> Result<Plans, Stop> {
        let flags = self.plan_flags(goal);
        self.tofu().await?;
        let Self {
            tofu: Some(tofu),
            inputs,
            cx,
            secret_trace,
            ..
        } = self
        else {
            return Err(Stop::UnknownOutput);
        };
        let connection_env = cx.tools.connections.env(&inputs.connection)?;
        *secret_trace = SecretTrace::new(inputs, &connection_env);
        tofu.message_mask = secret_trace.message_mask(inputs, cx)?;

        if secret_trace.is_needed() {
            // A repair uses inputs that were applied, whose derived secrets are already recorded. So a drift check that
            // finds nothing to do can skip the trials.
            if *goal == Goal::Repair {
                let saved = tofu.plan(&flags).await?;
                if !saved.has_changes {
                    return Ok(Plans {
                        saved,
                        at_fixed_time: None,
                    });
                }
            }
            // A destroy plan does not evaluate the arguments of resources, so it would not show where secrets go.
            let trial_flags: Vec<String> = flags.iter().filter(|flag| *flag != "-destroy").cloned().collect();
            secret_trace
                .run_trials(tofu, inputs, &connection_env, &trial_flags)
                .await?;
        }
        let at_fixed_time = match goal {
            Goal::Remove(_) => None,
            Goal::Converge | Goal::Repair => plan_time::plan_at_fixed_time(tofu, inputs, &flags).await?,
        };
        let saved = tofu.plan(&flags).await?;
        secret_trace.learn_from_plan(&saved.json, inputs, cx)?;
        Ok(Plans { saved, at_fixed_time })
    }

    /// Returns the state's lineage, which serves as the item's UID. Equal lineages show that two resources use the same
    /// state in a module's own backend.
    fn lineage(&self) -> Option<&str> {
        self.state["lineage"].as_str().filter(|lineage| !lineage.is_empty())
    }

    fn plan_flags(&self, goal: &Goal) -> Vec<String> {
        let options = &self.settings.options;
        let mut flags = Vec::new();
        for file in &options.var_files {
            flags.push(format!("-var-file={file}"));
        }
        if matches!(goal, Goal::Remove(_)) {
            flags.push("-destroy".into());
        } else {
            for address in &options.target_resources {
                flags.push(format!("-target={address}"));
            }
        }
        if *goal == Goal::Converge {
            for address in &self.cx.replacements {
                flags.push(format!("-replace={address}"));
            }
        }
        // A drift check always refreshes, or it could find nothing.
        if options.refresh == Some(false) && *goal != Goal::Repair {
            flags.push("-refresh=false".into());
        }
        flags.extend(self.lock_flags());
        flags
    }

    fn lock_flags(&self) -> Vec<String> {
        let options = &self.settings.options;
        let takes_lock = options.lock != Some(false) && self.cx.purpose != Purpose::Preview;
        let timeout_seconds = options.lock_timeout_seconds.unwrap_or(DEFAULT_LOCK_TIMEOUT_SECONDS);
        vec![
            format!("-lock={takes_lock}"),
            format!("-lock-timeout={timeout_seconds}s"),
        ]
    }

    /// Flags each resource that the previous apply may have created without recording it in the state, so that a person
    /// decides whether to create it again. If the plan has no change for such a resource, a change is added.
    fn flag_unrecorded_resources(&self, plan: &Json, changes: &mut Vec<Change>) {
        let Some(failed_apply) = &self.failed_apply else { return };
        let redactor = &self.cx.redactor;
        let cause = match failed_apply.failure() {
            Some(ApplyFailure::StateRefused) => "its backend refused the state, which `trueup state pull` has",
            _ => "the last apply did not end well",
        };
        for (address, description) in failed_apply.unrecorded_resources(plan) {
            let doubt = format!("{description}, and is not in the state ({cause})");
            let index = match changes.iter().position(|change| change.id == address) {
                Some(index) => index,
                None => {
                    let diff = MaskedDiff::default().with_note("it is left as it is, and not managed", redactor);
                    changes.push(Change::new(Action::Update, address, diff, Digest::default()));
                    changes.len() - 1
                }
            };
            let change = &mut changes[index];
            change.diff = std::mem::take(&mut change.diff).with_note(&doubt, redactor);
            change.fingerprint = Digest::of(&(change.fingerprint, &doubt));
            change.duplicate_risk = Some(doubt);
        }
    }

    /// Closes the record of the apply that has just returned. Returns the record if the state may be incomplete.
    async fn recover_own_apply(&self) -> Result<Option<ApplyRecord>, Stop> {
        // If the Job is still open, the apply has already waited long enough for it. A background task or the next run
        // goes on waiting.
        if let Some(ticket) = ApplyRecord::open_job(&self.cx.vault)? {
            job::reattach_later(&self.cx);
            return Err(Stop::Retry(job::unfinished_error(&ticket, None)));
        }
        // The result of an apply must be recorded even if a newer commit has superseded the run.
        let uninterruptible = ResourceContext {
            superseded: CancellationToken::new(),
            ..self.cx.clone()
        };
        state::recover_last_apply(LOCK_TIMEOUT_AFTER_APPLY, &uninterruptible).await
    }

    /// Records the state's lineage in the journal, and teaches the redactor the secrets in the state.
    fn record_state(&self) -> Result<(), Stop> {
        if let Some(lineage) = self.lineage() {
            let is_kept_here = !self.inputs.source.own_backend && !self.cx.vault.state_versions()?.is_empty();
            let item_state = ItemState {
                uid: Some(lineage.to_owned()),
                addresses: if is_kept_here {
                    Vec::new()
                } else {
                    state::addresses(&self.state)
                },
                ..ItemState::default()
            };
            self.cx.journal.record(&self.item, Some(item_state));
        }
        sensitive::learn_from_state(&self.state, &self.cx.redactor);
        Ok(self
            .secret_trace
            .learn_from_state(&self.state, &self.inputs, &self.cx)?)
    }
}

#[async_trait]
impl Session for ModuleSession {
    fn realm(&self) -> &str {
        REALM
    }

    fn wants(&self) -> Vec<Item> {
        vec![self.item.clone()]
    }

    async fn workspace(&mut self) -> Result<Option<SharedWorkspace>, Stop> {
        let plan_json = self.plan_json();
        let tofu = self.tofu().await?;
        let mut env = BTreeMap::new();
        if let Some(plan_json) = plan_json {
            let json_file = tofu.workspace.write("plan.json", plan_json.as_bytes())?;
            env.insert("TRUEUP_PLAN_JSON".into(), json_file.display().to_string());
            env.insert("TRUEUP_PLAN_FILE".into(), tofu.plan_file().display().to_string());
        }
        Ok(Some(SharedWorkspace {
            workspace: tofu.workspace.clone(),
            env,
            readable: Vec::from_iter(tofu.plugin_cache.clone()),
        }))
    }

    fn plan_json(&self) -> Option<String> {
        self.saved_plan.as_ref().map(|plan| plan.json.to_string())
    }

    fn plan_warnings(&self) -> Vec<Diagnostic> {
        self.saved_plan.iter().flat_map(|plan| plan.warnings.clone()).collect()
    }

    async fn force_unlock(&mut self, lock_id: &str) -> Result<(), Stop> {
        self.tofu().await?.force_unlock(lock_id).await
    }

    async fn init(&mut self) -> Result<(), Stop> {
        // A preview runs no hooks between `init` and `plan`. It leaves `init` to `plan`, which can start again if a
        // sync takes the workspace.
        if self.cx.purpose == Purpose::Preview {
            return Ok(());
        }
        self.initialise().await
    }

    async fn plan(&mut self, goal: Goal, inventory: &Inventory) -> Result<Plan, Stop> {
        if self.cx.purpose != Purpose::Preview {
            return self.plan_once(goal, inventory).await;
        }
        loop {
            let result = self.plan_once(goal.clone(), inventory).await;
            // Release the workspace at once, since a sync may be waiting for it.
            self.tofu = None;
            self.is_initialised = false;
            let lost_workspace = matches!(result, Err(Stop::Superseded)) && !self.cx.superseded.is_cancelled();
            if !lost_workspace || self.interruptions == MAX_INTERRUPTIONS {
                return result;
            }
            self.interruptions += 1;
        }
    }

    async fn apply(&mut self, approved: &ApprovedPlan) -> Result<(), Stop> {
        let (Some(tofu), Some(saved_plan)) = (&self.tofu, &self.saved_plan) else {
            return Ok(());
        };
        let is_destroy = matches!(approved.plan().goal, Goal::Remove(_));
        let mut flags = self.lock_flags();
        if is_destroy && tofu.flavor == Flavor::OpenTofu && plan_facts::destroy_fails_on_forget(&saved_plan.json) {
            flags.push("-suppress-forget-errors".into());
        }
        let apply_result = tofu.apply(saved_plan, &flags).await;

        // The state is read and recorded even after a failed apply, since part of the plan may have been carried out.
        let recovery = self.recover_own_apply().await;
        let is_state_incomplete = matches!(recovery, Ok(Some(_)));
        let read_result = match recovery {
            Ok(_) if saved_plan.has_changes => tofu.read_stored_state().await.map(|state| self.state = state),
            Ok(_) => Ok(()),
            Err(stop) => Err(stop),
        };
        self.record_state()?;

        apply_result?;
        if is_state_incomplete {
            let message = "the apply ended, but its state is not where trueup put it";
            let help = "a driver or a hook must not move the state, or select a workspace";
            return Err(Diagnostic::error(Code::StateLost, message).help(help).into());
        }
        for change in &approved.plan().changes {
            self.cx.journal.done(&change.id);
        }
        if is_destroy {
            // The resource is gone, so it does not matter whether its state could be read.
            self.cx.journal.record(&self.item, None);
            return Ok(());
        }
        read_result
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        let outputs = changes::parse_outputs(&self.state["outputs"]);
        Ok(self.secret_trace.mark_secret_outputs(outputs))
    }
}
