//! Defines `Run`, which is what one run of one environment knows. Nothing here can write to the store or to a target.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::job::Outcome;
use super::plan::secrets;
use super::read_only::ReadOnlyStore;
use super::services::{ReadOnlyServices, Recording};
use crate::base::{Diagnostic, EnvId, Redactor, locked};
use crate::model::plan::{Change, Item, OriginalName, Outputs};
use crate::model::record::{Approval, DeploymentId, EnvRecord, Owner, RunMode};
use crate::model::resolve::{Blueprint, Generation, RuntimeValues, WantedEnv};
use crate::provider::{DataKeys, Journal, Purpose, ResourceContext, Tools};
use crate::rules::rename;
use crate::view::HookResultView;

/// One run of one environment, or one preview of it.
pub struct Run<'a> {
    pub services: ReadOnlyServices<'a>,
    pub id: &'a EnvId,
    /// What `generation` says about this environment.
    pub want: &'a WantedEnv,
    /// The generation that the run works towards.
    pub generation: &'a Generation,
    /// Receives later generations. The newest generation decides who owns an item, even if the run began with an older
    /// one.
    pub latest: watch::Receiver<Arc<Generation>>,
    pub mode: RunMode,
    /// The purpose of the run, which is passed on to providers.
    pub purpose: Purpose,
    /// This token is cancelled when a newer commit, a suspension or a shutdown makes the run pointless.
    pub superseded: CancellationToken,
    pub redactor: Redactor,
    pub merge: MergeContext<'a>,
    memory: Memory,
}

/// The outputs of environments' resources, by environment and then by resource.
pub type EnvOutputs = BTreeMap<EnvId, BTreeMap<String, Outputs>>;

/// What a preview knows about the change as a whole. A sync has none of it.
#[derive(Clone, Copy, Default)]
pub struct MergeContext<'a> {
    /// The generation that a trusted pull request is merged into. Its hooks judge the plans.
    pub base: Option<&'a Generation>,
    /// The outputs that other environments will have, where the change alters them.
    pub new_outputs: Option<&'a EnvOutputs>,
}

/// What a run changes as it goes. It is behind locks because resources are deployed concurrently.
///
/// Never keep one of these locks across an `await`, or while calling a function that may take the same one.
struct Memory {
    record: Mutex<EnvRecord>,
    known: Mutex<RuntimeValues>,
    summary: Mutex<Summary>,
}

/// What decides the masked text of a run's log. Both counts only grow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LogProgress {
    pub lines: usize,
    pub known_secrets: usize,
}

/// What a run has done so far.
#[derive(Default)]
pub struct Summary {
    pub outcome: Outcome,
    pub recording: Recording,
    /// How far the log was when the unfinished run was last saved, or `None` if it has not been saved.
    pub saved_log: Option<LogProgress>,
    /// The masked changes that were made, by resource. In a preview they are the changes that would be made.
    pub applied: BTreeMap<String, Vec<Change>>,
    /// How many of the changes in `applied` were made by a drift check.
    pub repairs: usize,
    /// The approvals that were used up.
    pub approvals: Vec<Approval>,
    /// The deployments that a declared resource uses. Any other deployment is removed.
    pub deployments_in_use: BTreeSet<DeploymentId>,
    /// The items that each deployment asks for, if it was planned in this run. Any other item of such a deployment is
    /// pruned.
    pub wanted_items: BTreeMap<DeploymentId, Vec<Item>>,
    /// The deployments that were compared with their targets in full, so that a drift check need not do it again.
    pub compared: BTreeSet<DeploymentId>,
    /// Whether a drift check found something that only a convergence can finish, such as a new output.
    pub needs_converge: bool,
    pub warnings: Vec<Diagnostic>,
    /// The results of the hooks that have run in a preview, by resource.
    pub hook_results: BTreeMap<String, Vec<HookResultView>>,
    /// The items that a preview would claim and that are not claimed yet, each with its resource.
    pub new_items: Vec<(Item, String)>,
    pub was_superseded: bool,
    pub has_run_tasks: bool,
    /// Whether something was left running instead of being deleted.
    pub has_orphaned: bool,
    /// The names of the actions that this run carried out, such as `rollback`.
    pub actions: Vec<String>,
}

impl Summary {
    /// Returns whether the run has changed something, and all of it in order to repair drift.
    pub fn is_only_repair(&self) -> bool {
        self.repairs > 0 && self.repairs == self.applied.values().map(Vec::len).sum::<usize>()
    }
}

impl<'a> Run<'a> {
    pub fn new(
        services: ReadOnlyServices<'a>,
        id: &'a EnvId,
        want: &'a WantedEnv,
        generation: &'a Generation,
        latest: watch::Receiver<Arc<Generation>>,
        purpose: Purpose,
    ) -> Self {
        let record = stored_record(services.store, id, want).unwrap_or_else(|| EnvRecord::new(id, &want.stage));
        let redactor = Redactor::default();
        secrets::learn_recorded(&record, &redactor);
        secrets::learn_granted(services.tools, &id.project, want, &redactor);
        let memory = Memory {
            record: Mutex::new(record),
            known: Mutex::default(),
            summary: Mutex::default(),
        };
        Self {
            services,
            id,
            want,
            generation,
            latest,
            mode: RunMode::FollowGit,
            purpose,
            superseded: services.tools.shutdown.child_token(),
            redactor,
            merge: MergeContext::default(),
            memory,
        }
    }

    pub fn store(&self) -> ReadOnlyStore<'a> {
        self.services.store
    }

    pub fn tools(&self) -> &'a Tools {
        self.services.tools
    }

    /// Returns the run's own copy of the environment's record. A change to it is lost unless a `Writer` saves it.
    pub fn record(&self) -> MutexGuard<'_, EnvRecord> {
        locked(&self.memory.record)
    }

    /// Returns the values that expressions can read so far: secrets, and the outputs of earlier resources.
    pub fn known(&self) -> MutexGuard<'_, RuntimeValues> {
        locked(&self.memory.known)
    }

    pub fn summary(&self) -> MutexGuard<'_, Summary> {
        locked(&self.memory.summary)
    }

    pub fn latest_generation(&self) -> Arc<Generation> {
        self.latest.borrow().clone()
    }

    /// Returns what Git declares, even if an action has destroyed the environment.
    pub fn declared(&self) -> Option<&'a Blueprint> {
        self.generation.blueprint(self.id).map(Arc::as_ref)
    }

    /// Returns what is to be deployed, or `None` if the environment is to be destroyed.
    pub fn blueprint(&self) -> Option<&'a Blueprint> {
        self.declared()
            .filter(|declared| !self.record().work.is_destroyed_by_action(declared))
    }

    pub fn owner(&self, resource: &str, deployment: &DeploymentId) -> Owner {
        Owner {
            env: self.id.clone(),
            resource: resource.to_owned(),
            deployment: deployment.clone(),
        }
    }

    /// Returns what a provider is given for one of this environment's resources.
    pub fn resource_context(&self, owner: &Owner, purpose: Purpose) -> ResourceContext {
        let first_name = self
            .record()
            .deployments
            .get(&owner.deployment)
            .and_then(|deployment| deployment.original_name.clone());
        self.context_in_stage(&self.want.stage, first_name, owner, purpose)
    }

    /// Returns what a provider is given for a resource of any environment.
    pub fn context_in_stage(
        &self,
        stage: &str,
        first_name: Option<OriginalName>,
        owner: &Owner,
        purpose: Purpose,
    ) -> ResourceContext {
        let present_name = || OriginalName {
            env: owner.env.name.clone(),
            resource: owner.resource.clone(),
        };
        ResourceContext {
            tools: self.tools().clone(),
            env: owner.env.clone(),
            stage: stage.to_owned(),
            resource: owner.resource.clone(),
            first_name: first_name.unwrap_or_else(present_name),
            purpose,
            vault: self.store().vault(&owner.deployment),
            is_new_deploy: false,
            last_inputs: None,
            last_outputs: Outputs::new(),
            replacements: Vec::new(),
            log: self.summary().recording.log.clone(),
            redactor: self.redactor.clone(),
            journal: Journal::default(),
            data_keys: DataKeys::default(),
            superseded: self.superseded.clone(),
        }
    }

    /// Adds a line to the run's log.
    pub fn log(&self, text: &str) {
        let text = self.redactor.redact(text);
        let now = self.store().now();
        self.summary().recording.log.say(now, "", &text);
    }

    /// Masks the ids of changes, since a name can contain a secret. Their diffs were masked when they were made.
    pub fn mask(&self, mut changes: Vec<Change>) -> Vec<Change> {
        for change in &mut changes {
            change.id = self.redactor.redact_value(&change.id);
            if let Some(container) = &mut change.deleted_with {
                *container = self.redactor.redact_value(container);
            }
        }
        changes
    }
}

/// Returns a copy of an environment's record. If the environment was renamed, that is its old record under the new id.
pub fn stored_record(store: ReadOnlyStore<'_>, id: &EnvId, want: &WantedEnv) -> Option<EnvRecord> {
    let stored = store.env(id).or_else(|| store.env(want.renamed_from.as_ref()?))?;
    let mut record = EnvRecord::clone(&stored);
    if record.id != *id {
        rename::rename_environment(&mut record, id);
    }
    Some(record)
}
