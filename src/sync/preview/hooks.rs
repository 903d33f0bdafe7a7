//! Runs the hooks that judge the plan of a pull request. Nothing here can write to the store.
//!
//! The hooks, their values and their files come from the base branch, so that a pull request cannot change its own check.

use crate::base::{Code, Diagnostic, Digest, Log, graph};
use crate::model::plan::{Inventory, Outputs, Plan, Stop, Task};
use crate::model::record::Attempt;
use crate::model::resolve::{Blueprint, Generation, Node};
use crate::model::spec::{HookPoint, Operation};
use crate::sync::context::Run;
use crate::sync::plan::resource::Resource;
use crate::sync::plan::{inputs, secrets};
use crate::sync::read_only::PlanningSession;
use crate::sync::tasks::{TaskRun, Tasks, prunes_after};
use crate::view::HookResultView;

/// How much of what a hook prints is kept.
const MAX_OUTPUT_BYTES: usize = 16 << 10;

/// Runs the base branch's hooks that ask to run in a preview, and adds their results to the run's summary.
pub async fn judge_plan(
    run: &Run<'_>,
    resource: &Resource<'_>,
    session: &mut PlanningSession,
    plan: &Plan,
    inventory: &Inventory,
) -> Result<(), Stop> {
    let Some(base) = run.merge.base.filter(|_| resource.is_new_deploy) else {
        return Ok(());
    };
    let Some(tasks) = hooks_in_base(run, base, resource)? else {
        if has_preview_hooks(resource.node) {
            let message = format!(
                "`{}`, resource `{}`: its `preview` hooks are new, so they have not run",
                run.id, resource.node.name
            );
            let notice = Diagnostic::notice(Code::NotPlanned, message).help("they first run when this is applied");
            run.summary().warnings.push(notice);
        }
        return Ok(());
    };
    let prunes = prunes_after(run, plan, &session.wants(), inventory);
    let masked = run.mask([plan.changes.as_slice(), &prunes].concat());
    tasks.context().show_plan(plan, &masked);
    tasks.context().plan_json = session.plan_json();
    let results = run_each(run, tasks).await?;
    run.summary().hook_results.insert(resource.node.name.clone(), results);
    Ok(())
}

/// Reports the hooks of a resource whose plan is not known before the merge. They will judge it before the apply, unless
/// the same pull request changes them.
pub fn note_unplanned(run: &Run<'_>, node: &Node) {
    let Some(flow) = run
        .merge
        .base
        .and_then(|base| counterpart(run, base, node)?.1.flow.as_ref())
    else {
        return;
    };
    let keeps_hooks = node.flow.as_ref().is_some_and(|own| own.digest() == flow.digest());
    let consequence = if keeps_hooks {
        "it runs before the apply"
    } else {
        "change the hooks in a pull request of their own"
    };
    let tasks = flow
        .tasks_at(HookPoint::AFTER_PLAN)
        .iter()
        .filter(|task| task.in_previews);
    let results = tasks.map(|task| HookResultView {
        name: task.name.clone(),
        failure: Some(format!(
            "it has not run, because the plan is not known before the merge; {consequence}"
        )),
        blocks: !keeps_hooks && !task.continues_on_failure,
        output: String::new(),
    });
    run.summary().hook_results.insert(node.name.clone(), results.collect());
}

fn has_preview_hooks(node: &Node) -> bool {
    let mut tasks = node.flow.iter().flat_map(|flow| flow.tasks_at(HookPoint::AFTER_PLAN));
    tasks.any(|task| task.in_previews)
}

/// Returns the hooks of the resource's counterpart in the base branch, if it has any that run in a preview.
fn hooks_in_base(run: &Run<'_>, base: &Generation, resource: &Resource<'_>) -> Result<Option<Tasks>, Stop> {
    let Some((blueprint, node)) = counterpart(run, base, resource.node).filter(|(_, node)| has_preview_hooks(node))
    else {
        return Ok(None);
    };
    let (Some(mut workflow), Some(managed)) = (inputs::bind_tasks_as_stored(run, blueprint, node)?, node.managed())
    else {
        return Ok(None);
    };
    workflow.source = managed.source.clone();
    let tasks = Tasks::hooks(
        run,
        workflow,
        Operation::Deploy,
        "",
        Digest::default(),
        resource.context(run),
    );
    if managed.capabilities.runs_module && managed.may_read_any_file {
        tasks.context().checkout = Some(base.checkout(&blueprint.stage, managed));
    }
    tasks.context().outputs = resource.last.as_ref().map(|last| last.outputs.clone());
    Ok(Some(tasks))
}

/// Finds the resource in the base branch, under its present name or an earlier one. A new resource has the checks of one
/// that leaves its environment, or else of a resource with the same hooks in its own project, stage and connection.
fn counterpart<'g>(run: &Run<'_>, base: &'g Generation, node: &Node) -> Option<(&'g Blueprint, &'g Node)> {
    let own = run.declared()?;
    let mut ids = [run.id].into_iter().chain(&run.want.renamed_from);
    if let Some(blueprint) = ids.find_map(|id| base.blueprint(id)) {
        let named = |name: &String| blueprint.nodes.iter().find(|other| other.name == *name);
        let leaves = |other: &&Node| own.nodes.iter().all(|kept| kept.name != other.name);
        let found = named(&node.name)
            .or_else(|| {
                node.previous_names
                    .iter()
                    .filter_map(named)
                    .find(|other| has_preview_hooks(other))
            })
            .or_else(|| {
                blueprint
                    .nodes
                    .iter()
                    .filter(leaves)
                    .find(|other| has_preview_hooks(other) && is_same_type(other, node))
            });
        if let Some(same) = found {
            return Some((blueprint, same));
        }
    }
    let hooks_digest = node.flow.as_ref()?.digest();
    let neighbours = base.envs.keys().filter_map(|id| base.blueprint(id)).filter(|other| {
        other.id.project == own.id.project && other.stage == own.stage && other.connection == own.connection
    });
    for blueprint in neighbours {
        let has_same_hooks = |other: &&Node| other.flow.as_ref().is_some_and(|flow| flow.digest() == hooks_digest);
        if let Some(similar) = blueprint.nodes.iter().find(has_same_hooks) {
            return Some((blueprint, similar));
        }
    }
    None
}

fn is_same_type(one: &Node, other: &Node) -> bool {
    let runs_module = |node: &Node| node.managed().map(|managed| managed.capabilities.runs_module);
    runs_module(one) == runs_module(other)
}

/// Runs the hooks one by one. A failure does not stop the others, so that the author sees all that is wrong at once.
async fn run_each(run: &Run<'_>, mut tasks: Tasks) -> Result<Vec<HookResultView>, Stop> {
    let task_set = tasks.workflow.task_set.clone();
    let all = task_set.tasks_at(HookPoint::AFTER_PLAN);
    let needs = all.iter().map(|task| (task.name.clone(), task.needs.clone())).collect();
    let mut attempt = Attempt {
        by: tasks.by.clone(),
        ..Attempt::default()
    };
    let mut results = Vec::new();
    for name in graph::order(&needs).unwrap_or_default() {
        let Some(task) = all.iter().find(|task| task.name == name && task.in_previews) else {
            continue;
        };
        tasks.cx.log = Log::new(MAX_OUTPUT_BYTES);
        let result = run_one(run, &tasks, task, &attempt).await;
        let output = match result {
            Ok(None) => "it was skipped".to_owned(),
            _ => printed_text(run, &tasks, &name),
        };
        let failure = match result {
            Ok(Some(outputs)) => {
                attempt
                    .outputs
                    .insert(name.clone(), secrets::mark_secret_outputs(outputs, &run.redactor));
                None
            }
            Ok(None) => None,
            Err(Stop::Fail(error) | Stop::Retry(error)) => Some(run.redactor.redact(&error.message)),
            Err(Stop::UnknownOutput) => Some("it reads an output that is not known before the merge".to_owned()),
            Err(stop) => return Err(stop),
        };
        results.push(HookResultView {
            name,
            blocks: failure.is_some() && !task.continues_on_failure,
            failure,
            output,
        });
    }
    Ok(results)
}

async fn run_one(run: &Run<'_>, tasks: &Tasks, task: &Task, attempt: &Attempt) -> Result<Option<Outputs>, Stop> {
    let task_run = TaskRun {
        tasks,
        point: HookPoint::AFTER_PLAN,
        task,
        attempt,
        entry: "",
        key: Digest::of(&run.store().new_id()?),
    };
    match task_run.prepare(run)? {
        Some(surroundings) => Ok(Some(task_run.execute(surroundings).await?)),
        None => Ok(None),
    }
}

/// Returns the last hook's log, masked. Each line's time and subject are left out, so that the same result reads the same.
fn printed_text(run: &Run<'_>, tasks: &Tasks, name: &str) -> String {
    let (lines, _) = tasks.cx.log.masked(&run.redactor).since(0);
    let subject = format!(" {}: ", tasks.cx.resource);
    let texts = lines
        .iter()
        .map(|line| line.split_once(&subject).map_or(line.as_str(), |(_, text)| text));
    let own_prefix = format!("{name}: ");
    let texts = texts.map(|text| text.strip_prefix(&own_prefix).unwrap_or(text));
    anstream::adapter::strip_str(&Vec::from_iter(texts).join("\n")).to_string()
}
