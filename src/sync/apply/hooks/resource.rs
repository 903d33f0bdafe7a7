//! Runs a resource's hooks before and after each step of its provider.

use futures::FutureExt;

use super::{Tasks, halt_with_changes, journal, point, run_at};
use crate::base::expr::Syntax;
use crate::base::{Digest, Result, Value};
use crate::model::plan::{self, Goal, Inputs, Inventory, Outputs, Plan, Stop};
use crate::model::record::{Deployment, Owner};
use crate::model::spec::{HookPoint, Operation, ProviderStep, Side};
use crate::provider::{Purpose, ResourceContext, Session};
use crate::rules::ApprovedPlan;
use crate::sync::apply::approvals;
use crate::sync::apply::writer::Writer;
use crate::sync::context::Run;
use crate::sync::plan::resource::hooks_goal;
use crate::sync::progress::Halt;
use crate::sync::tasks::{context, prunes_after};

/// The deploy or destroy whose hooks are asked for.
pub struct Request<'r> {
    pub owner: &'r Owner,
    pub inputs: &'r Inputs,
    pub last: Option<&'r Deployment>,
    pub operation: Operation,
    /// Whether a new attempt is due. An attempt that has begun is finished in any case.
    pub is_due: bool,
}

/// Returns the hooks of a deploy or a destroy. If no hook is to run, closes the journal's attempt and returns `None`.
pub fn tasks_for(writer: &Writer<'_>, request: &Request<'_>) -> Result<Option<Tasks>> {
    let run = writer.run;
    let journal = &request.owner.deployment.0;
    if let Some(workflow) = &request.inputs.workflow {
        let goal = hooks_goal(request.operation, request.inputs);
        if request.is_due || journal::find_attempt(run, journal, goal).is_some() {
            let cx = run.resource_context(request.owner, Purpose::Sync);
            let tasks = Tasks::hooks(run, workflow.clone(), request.operation, journal, goal, cx);
            tasks.context().checkout = request.inputs.checkout.clone();
            if let Some(last) = request.last
                && (last.was_healthy || !last.outputs.is_empty())
            {
                tasks.context().outputs = Some(last.outputs.clone());
            }
            return Ok(Some(tasks));
        }
    }
    journal::close_attempt(writer, journal)?;
    Ok(None)
}

/// Runs the hooks on one side of a provider's step, such as those before `plan`.
pub async fn around_step(
    writer: &Writer<'_>,
    tasks: Option<&Tasks>,
    step: ProviderStep,
    side: Side,
    session: &mut dyn Session,
) -> Result<(), Stop> {
    let Some(tasks) = tasks else {
        return Ok(());
    };
    let operation = if tasks.is_destroy() {
        Operation::Destroy
    } else {
        Operation::Deploy
    };
    let point = HookPoint::Provider(operation, step, side);
    let runs_programs = tasks
        .workflow
        .task_set
        .tasks_at(point)
        .iter()
        .any(|task| task.kind.is_program());
    if runs_programs && let Some(shared) = session.workspace().await? {
        let mut context = tasks.context();
        context.workspace = Some(shared.workspace.clone());
        context.shared = Some(shared);
    }
    if tasks.cx.purpose == Purpose::Drift {
        point::run_in_drift_check(writer, tasks, point).boxed().await
    } else {
        run_at(writer, Some(tasks), point).await
    }
}

/// Initializes the session, and runs every hook that comes before its plan.
async fn prepare(writer: &Writer<'_>, tasks: Option<&Tasks>, session: &mut dyn Session) -> Result<(), Stop> {
    around_step(writer, tasks, ProviderStep::Init, Side::Before, session).await?;
    session.init().await?;
    around_step(writer, tasks, ProviderStep::Init, Side::After, session).await?;
    around_step(writer, tasks, ProviderStep::Plan, Side::Before, session).await
}

/// Initializes the session, and runs only the hooks that ask to run in a drift check.
pub async fn prepare_for_drift_check(
    writer: &Writer<'_>,
    deployment: &Deployment,
    session: &mut dyn Session,
    cx: &ResourceContext,
) -> Result<(), Stop> {
    let mut tasks = None;
    if let Some(workflow) = &deployment.inputs.workflow
        && workflow
            .task_set
            .points
            .values()
            .flatten()
            .any(|task| task.during_drift)
    {
        // A drift check records nothing of its hooks, so they have no journal.
        let hooks = Tasks::hooks(
            writer.run,
            workflow.clone(),
            Operation::Deploy,
            "",
            Digest::default(),
            cx.clone(),
        );
        hooks.context().outputs = Some(deployment.outputs.clone());
        tasks = Some(hooks);
    }
    prepare(writer, tasks.as_ref(), session).await
}

/// Makes a plan, with the hooks before it and the hooks that review it.
pub async fn plan(
    writer: &Writer<'_>,
    tasks: Option<&Tasks>,
    session: &mut dyn Session,
    goal: Goal,
    inventory: &Inventory,
) -> Result<Plan, Halt> {
    prepare(writer, tasks, session).await?;
    let plan = session.plan(goal, inventory).await?;
    let Some(own) = tasks else {
        return Ok(plan);
    };
    let prunes = prunes_after(writer.run, &plan, &session.wants(), inventory);
    let masked = writer.run.mask([plan.changes.as_slice(), &prunes].concat());
    own.context().prunes = prunes;
    own.context().show_plan(&plan, &masked);
    if !is_applied_already(writer.run, own, &plan)
        && let Err(stop) = around_step(writer, tasks, ProviderStep::Plan, Side::After, session).await
    {
        return Err(halt_with_changes(stop, &plan, tasks));
    }
    Ok(plan)
}

/// Returns whether only the hooks after the apply are left. The earlier hooks then do not run for the empty plan.
fn is_applied_already(run: &Run<'_>, tasks: &Tasks, plan: &Plan) -> bool {
    plan.changes.is_empty() && journal::has_applied(run, tasks)
}

/// Keeps a plan's approval while hooks run. The approval is not used up until the hooks have passed.
pub fn keep_approval(writer: &Writer<'_>, tasks: Option<&Tasks>, approved: &ApprovedPlan) -> Result<(), Stop> {
    let Some(tasks) = tasks else {
        return Ok(());
    };
    journal::update_attempt(writer, tasks, |attempt| {
        attempt.approved_plans.extend(approved.approval())
    })?;
    if let Some(digest) = approved.approval() {
        approvals::commit_to(writer, digest)?;
    }
    Ok(())
}

/// Runs the hooks before `step`, which is the apply or the destroy.
pub async fn before_effect(
    writer: &Writer<'_>,
    tasks: Option<&Tasks>,
    step: ProviderStep,
    session: &mut dyn Session,
    approved: &ApprovedPlan,
) -> Result<(), Halt> {
    keep_approval(writer, tasks, approved)?;
    if tasks.is_some_and(|tasks| is_applied_already(writer.run, tasks, approved.plan())) {
        return Ok(());
    }
    let result = around_step(writer, tasks, step, Side::Before, session).await;
    result.map_err(|stop| halt_with_changes(stop, approved.plan(), tasks))
}

/// Returns the outputs of a resource's own tasks: one for each task that gave any, and those that the resource declares.
pub fn task_outputs(writer: &Writer<'_>, tasks: &Tasks) -> Result<Outputs> {
    let attempt = journal::current_attempt(writer, tasks)?;
    let flow = &tasks.workflow.task_set;
    let mut outputs = Outputs::new();
    for task in flow.tasks_at(HookPoint::Tasks) {
        if let Some(own) = attempt.outputs.get(&task.name) {
            outputs.insert(task.name.clone(), Value::Map(own.clone()));
        }
    }
    let scope = context::scope(tasks, &attempt);
    for (name, expression) in &flow.outputs {
        let value = plan::evaluate_json(expression, &scope, Syntax::Spec, false)
            .map_err(|error| error.context(format!("the output `{name}`")))?;
        outputs.insert(name.clone(), plan::tasks::require_known(value, name)?);
    }
    Ok(outputs)
}
