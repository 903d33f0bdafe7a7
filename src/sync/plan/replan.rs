//! Plans a module again when something that it may read has changed, although its own inputs are the same.
//!
//! What has changed may be another file of the repository, a module from another repository, or a dependency's outputs.
//! The trial plan comes before the promotion gates and the hooks, and has no effect on the target. If it shows no
//! difference, the module is noted as current. Otherwise its inputs get a new revision, and are deployed like any other
//! change.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::resource::deployment_of;
use super::{inputs, promotion, rendering};
use crate::base::{Checkout, Digest};
use crate::model::plan::{Change, Goal, Inputs, Plan, Stop};
use crate::model::record::{Deployment, DeploymentId, EnvRecord, ModuleChange, State};
use crate::model::resolve::{Binding, Blueprint, Managed, Node};
use crate::provider::{Purpose, ResourceContext};
use crate::rules::replan::{self, ExternalChanges, ModuleStatus, PlanOutcome};
use crate::sync::context::Run;
use crate::sync::progress::row;
use crate::sync::read_only::PlanningSession;

/// How a session is readied for a trial plan. A sync runs the hooks that ask to run in a drift check, and a preview runs none.
#[async_trait]
pub trait TrialSetup: Sync {
    /// Returns the purpose of the plan, which is passed on to the provider.
    fn purpose(&self) -> Purpose;

    async fn prepare(
        &self,
        deployment: &Deployment,
        session: &mut PlanningSession,
        cx: &ResourceContext,
    ) -> Result<(), Stop>;
}

/// What planning a module again has shown. The caller puts it into the record.
pub struct Replanned {
    deployment: DeploymentId,
    /// The change that is yet to be applied, if there is one.
    difference: Option<ModuleChange>,
    /// The inputs that were found to change nothing. They become the applied ones.
    equivalent_inputs: Option<Inputs>,
}

impl Replanned {
    pub fn record_in(self, record: &mut EnvRecord) {
        let Some(deployment) = record.deployment_mut(&self.deployment) else {
            return;
        };
        deployment.module_change = self.difference;
        if let Some(inputs) = self.equivalent_inputs {
            let name = deployment.name.clone();
            let dependencies = inputs.dependencies;
            deployment.inputs = inputs;
            row(record, &name).drift.dependencies = dependencies;
        }
    }
}

/// Plans a resource again if it is a module that needs it. Returns `None` if its record stays as it is.
///
/// Fails if the module cannot be planned, so that nothing is known about it.
pub async fn replan(
    run: &Run<'_>,
    blueprint: &Blueprint,
    node: &Node,
    setup: &dyn TrialSetup,
) -> Result<Option<Replanned>, Stop> {
    let Some(managed) = as_module(node) else {
        return Ok(None);
    };
    let mut known = run.known().clone();
    known.outputs = run.record().outputs();
    // An error in the module's expressions is reported when the module is deployed.
    let Ok(Binding::Managed(mut inputs)) = inputs::bind(run, blueprint, node, &mut known) else {
        return Ok(None);
    };
    add_indirect_inputs(run, blueprint, managed, &mut inputs);
    let existing = deployment_of(&run.record(), &node.name, &inputs).map(|(id, last)| (id.clone(), last.clone()));
    let Some((id, last)) = existing else {
        return Ok(None);
    };
    inputs.revision = last.inputs.revision;

    let moved = what_moved(managed, &last.inputs, &inputs);
    let has_same_inputs = last.inputs.digest() == inputs.digest();
    // A module whose variables changed is deployed anyway. The trial tells a promotion whether that deploy brings
    // another change along.
    let is_compared_for_promotion = !has_same_inputs
        && moved.files
        && last.inputs.source.digest() == inputs.source.digest()
        && promotion::takes_part_in_promotion(run, blueprint);
    let needs_trial = last.complete && moved.any() && (has_same_inputs || is_compared_for_promotion);
    if !needs_trial {
        if last.module_change.is_none() {
            return Ok(None);
        }
        return Ok(Some(Replanned {
            deployment: id,
            difference: None,
            equivalent_inputs: None,
        }));
    }
    if last
        .module_change
        .is_some_and(|difference| difference.is_current_for(&inputs) && difference.is_planned)
    {
        return Ok(None);
    }

    let mut inputs = *inputs;
    if !has_same_inputs {
        inputs = Inputs {
            source: inputs.source,
            checkout: inputs.checkout,
            dependencies: inputs.dependencies,
            ..last.inputs.clone()
        };
    }
    let trials = Trials {
        run,
        setup,
        id: &id,
        last: &last,
    };
    Ok(Some(trials.compare(inputs, moved).await?))
}

fn as_module(node: &Node) -> Option<&Managed> {
    node.managed().filter(|managed| managed.capabilities.runs_module)
}

/// Makes trial plans for one deployment.
struct Trials<'t> {
    run: &'t Run<'t>,
    setup: &'t dyn TrialSetup,
    id: &'t DeploymentId,
    last: &'t Deployment,
}

impl Trials<'_> {
    /// Finds out whether `inputs` would change anything that the applied inputs would not.
    async fn compare(&self, inputs: Inputs, moved: ExternalChanges) -> Result<Replanned, Stop> {
        let (trial, error) = self.try_plan(&inputs).await?;
        let mut earlier_trial = None;
        if moved.needs_earlier_plan(trial) {
            let (earlier, _) = self.try_plan(&self.last.inputs).await?;
            earlier_trial = Some(earlier);
        }
        let needs_hooks = inputs
            .workflow
            .as_ref()
            .is_some_and(|workflow| workflow.task_set.runs_program_before_plan(false));
        let finding = replan::decide(moved, trial, earlier_trial, needs_hooks);

        let deployment = self.id.clone();
        match (finding, error) {
            // An error here must not delay what the commit asks of the other resources.
            (ModuleStatus::Unknown, Some(error)) if !self.has_other_changes() => Err(error),
            (ModuleStatus::Unchanged, _) => Ok(Replanned {
                deployment,
                difference: None,
                equivalent_inputs: Some(inputs),
            }),
            _ => {
                let plan_digest = match trial {
                    PlanOutcome::Changes { digest, .. } | PlanOutcome::Incomparable { digest } => Some(digest),
                    PlanOutcome::Empty | PlanOutcome::Failed => None,
                };
                let difference = ModuleChange {
                    external_digest: inputs.external_digest(),
                    // The revision stays the same while the plan does, so an approval outlasts an unrelated commit.
                    revision: Digest::of(&(self.last.inputs.revision, plan_digest)),
                    is_planned: plan_digest.is_some(),
                };
                Ok(Replanned {
                    deployment,
                    difference: Some(difference),
                    equivalent_inputs: None,
                })
            }
        }
    }

    fn has_other_changes(&self) -> bool {
        let record = self.run.record();
        record.reached != self.run.want.wanted.fingerprint() || !record.work.forced_redeploys.is_empty()
    }

    /// Returns what a plan of `inputs` shows. A trial that failed comes with its error.
    async fn try_plan(&self, inputs: &Inputs) -> Result<(PlanOutcome, Option<Stop>), Stop> {
        let name = &self.last.name;
        let cx = self
            .run
            .resource_context(&self.run.owner(name, self.id), self.setup.purpose());
        let plan = match Box::pin(self.plan(inputs, &cx)).await {
            Ok(plan) => plan,
            Err(Stop::Superseded) => return Err(Stop::Superseded),
            Err(Stop::Fail(error)) => return Ok((PlanOutcome::Failed, Some(Stop::Fail(error.context(name))))),
            Err(Stop::Retry(error)) => return Ok((PlanOutcome::Failed, Some(Stop::Retry(error.context(name))))),
            Err(stop) => return Ok((PlanOutcome::Failed, Some(stop))),
        };
        if plan.changes.is_empty() {
            return Ok((PlanOutcome::Empty, None));
        }
        let digest = replan::digest_of(&plan);
        let observed = cx.journal.take();
        if observed.saw_hidden_values {
            return Ok((PlanOutcome::Incomparable { digest }, None));
        }
        let looks_like_drift = observed.saw_only_drift || self.is_recorded_drift(&plan.changes);
        Ok((
            PlanOutcome::Changes {
                digest,
                looks_like_drift,
            },
            None,
        ))
    }

    async fn plan(&self, inputs: &Inputs, cx: &ResourceContext) -> Result<Plan, Stop> {
        let owner = self.run.owner(&self.last.name, self.id);
        let rendering = rendering::render(self.run, &owner, inputs, None, cx).await?;
        let mut session = PlanningSession::open(inputs, rendering.rendered, cx).await?;
        self.setup.prepare(self.last, &mut session, cx).await?;
        let plan = session.plan(Goal::Converge, &self.run.store().inventory(self.id)).await;
        session.close().await;
        plan
    }

    /// Returns whether a drift check has reported each of these changes already.
    ///
    /// Drift that was first seen after the dependencies had changed may be nothing but their effect, so it does not count.
    fn is_recorded_drift(&self, changes: &[Change]) -> bool {
        let changes = self.run.mask(changes.to_vec());
        let record = self.run.record();
        let row = record
            .resources
            .iter()
            .find(|row| row.name == self.last.name && row.drift.dependencies == self.last.inputs.dependencies);
        let recorded = row.map_or(&[][..], |row| &row.drift.changes);
        changes.iter().all(|change| {
            recorded
                .iter()
                .any(|drift| drift.id == change.id && drift.diff == change.diff)
        })
    }
}

/// Adds the checkout, the dependencies and the revision to the inputs of a module that is about to be deployed.
pub fn complete_inputs(run: &Run<'_>, blueprint: &Blueprint, node: &Node, inputs: &mut Inputs) {
    let Some(managed) = as_module(node) else {
        return;
    };
    add_indirect_inputs(run, blueprint, managed, inputs);
    let record = run.record();
    let Some((_, last)) = deployment_of(&record, &node.name, inputs) else {
        return;
    };
    inputs.revision = last.inputs.revision;
    if let Some(difference) = last.module_change {
        inputs.revision = Some(difference.revision);
    } else if inputs.digest() != last.inputs.digest() {
        inputs.revision = None;
    } else if last.complete && what_moved(managed, &last.inputs, inputs).any() {
        // The module had no trial plan, because its inputs seemed about to change. It is deployed to be safe.
        inputs.revision = Some(inputs.external_digest());
    }
}

/// Returns what `Inputs::dependencies` would be now, or `None` while a dependency may be changing its outputs.
pub fn settled_dependencies(run: &Run<'_>) -> Option<Digest> {
    let mut outputs = BTreeMap::new();
    for id in &run.declared()?.depends_on {
        let record = run.store().env(id).filter(|record| record.state == State::Success)?;
        outputs.insert(id, record.outputs());
    }
    if outputs.is_empty() {
        return None;
    }
    Some(Digest::of(&Vec::from_iter(&outputs)))
}

/// Adds what a module may read beyond its own files and variables: the repository, and its dependencies' outputs.
fn add_indirect_inputs(run: &Run<'_>, blueprint: &Blueprint, managed: &Managed, inputs: &mut Inputs) {
    let stage = &run.want.stage;
    let mut checkout = run.generation.checkout(stage, managed);
    // A version that a pull request would freeze is planned from the merge result, and not from the pull request's head.
    let is_frozen_at_head =
        matches!(&checkout, Checkout::Commit(commit) if Some(commit) == run.generation.commit(stage));
    if is_frozen_at_head && run.purpose == Purpose::Preview {
        checkout = run.generation.stage_checkout(stage);
    }
    inputs.checkout = Some(checkout);
    if !blueprint.depends_on.is_empty() {
        inputs.dependencies = Some(Digest::of(&Vec::from_iter(&run.known().environments)));
    }
}

fn what_moved(managed: &Managed, last: &Inputs, now: &Inputs) -> ExternalChanges {
    ExternalChanges {
        files: (managed.may_read_any_file && last.checkout != now.checkout)
            || last.source.git_modules != now.source.git_modules,
        dependencies: now.dependencies.is_some() && last.dependencies != now.dependencies,
    }
}
