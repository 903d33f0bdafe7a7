//! Runs the tasks of one hook point, each after those that it needs, and skips those that the journal records as ended.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::{Tasks, approval_task, journal};
use crate::base::{Digest, graph, locked};
use crate::model::plan::{Outputs, Stop, Task, TaskKind};
use crate::model::record::Attempt;
use crate::model::spec::HookPoint;
use crate::provider::Purpose;
use crate::sync::apply::recording;
use crate::sync::apply::writer::Writer;
use crate::sync::graph_order::in_graph_order;
use crate::sync::plan::secrets;
use crate::sync::tasks::TaskRun;

/// A task, with the names of the tasks that run before it.
struct Step<'s> {
    task: &'s Task,
    after: BTreeSet<String>,
}

pub async fn run(writer: &Writer<'_>, tasks: &Tasks, point: HookPoint) -> Result<(), Stop> {
    let all = tasks.workflow.task_set.tasks_at(point);
    let is_reversed = tasks.is_teardown(point) && tasks.workflow.task_set.reverses_on_destroy;
    let mut steps = Vec::new();
    for task in all {
        let after = if is_reversed {
            all.iter()
                .filter(|other| other.needs.contains(&task.name))
                .map(|other| other.name.clone())
                .collect()
        } else {
            task.needs.clone()
        };
        steps.push(Step { task, after });
    }
    let stops = Mutex::new(Vec::new());
    in_graph_order(
        &steps,
        |step| (&step.task.name, &step.after),
        |step| run_step(writer, tasks, point, step.task, &stops),
    )
    .await;
    let most_serious = locked(&stops).drain(..).min_by_key(rank);
    most_serious.map_or(Ok(()), Err)
}

/// Ranks a stop. When several tasks stop, the stop with the lowest rank is reported.
fn rank(stop: &Stop) -> u8 {
    match stop {
        Stop::Fail(_) | Stop::Retry(_) => 0,
        Stop::ExplicitApproval { .. } => 1,
        Stop::Superseded => 2,
        Stop::Approval { .. } | Stop::Wait { .. } | Stop::UnknownOutput => 3,
    }
}

/// Runs one task, and returns whether it succeeded. If it did not, its stop is added to `stops`.
async fn run_step(writer: &Writer<'_>, tasks: &Tasks, point: HookPoint, task: &Task, stops: &Mutex<Vec<Stop>>) -> bool {
    match run_unless_done(writer, tasks, point, task).await {
        Ok(()) => true,
        Err(stop) => {
            locked(stops).push(stop);
            false
        }
    }
}

async fn run_unless_done(writer: &Writer<'_>, tasks: &Tasks, point: HookPoint, task: &Task) -> Result<(), Stop> {
    let run = writer.run;
    let attempt = journal::current_attempt(writer, tasks)?;
    let name = format!("{point}/{}", task.name);
    let entry = journal_entry(tasks, point, &name);
    // A teardown task is never skipped for running only once, because what was made must still be removed.
    let runs_only_once = task.runs_once && !tasks.is_teardown(point);
    let last_outputs = if runs_only_once {
        journal::outputs_of_only_run(run, tasks, &name)
    } else {
        None
    };
    // Each run has a new workspace, so a program that prepares the workspace for a plan runs again each time.
    let prepares_workspace = point.prepares_plan() && task.kind.is_program() && tasks.context().shared.is_some();
    if attempt.finished_tasks.contains(&entry) && (!prepares_workspace || last_outputs.is_some()) {
        return Ok(());
    }

    let key = writer.store.digest_key.digest(&(&attempt.id, &entry));
    let task_run = TaskRun {
        tasks,
        point,
        task,
        attempt: &attempt,
        entry: &entry,
        key,
    };
    let label = task_run.label();
    let result = if last_outputs.is_some() {
        tasks.cx.record(&format!("{label} has run once already"));
        Ok(last_outputs)
    } else {
        run_task(writer, &task_run).await
    };
    let outputs = match result {
        Ok(outputs) => outputs.map(|outputs| secrets::mark_secret_outputs(outputs, &run.redactor)),
        Err(Stop::Fail(error) | Stop::Retry(error)) if task.continues_on_failure => {
            tasks
                .cx
                .warn(&format!("{label} failed, and the rest go on: {}", error.message));
            None
        }
        Err(Stop::Fail(error) | Stop::Retry(error)) => return Err(error.context(format!("{label} failed")).into()),
        Err(stop) => return Err(stop),
    };

    if runs_only_once && let Some(outputs) = &outputs {
        journal::note_only_run(run, tasks, name, outputs.clone());
    }
    journal::update_attempt(writer, tasks, |attempt| {
        attempt.finished_tasks.insert(entry);
        if let Some(outputs) = outputs
            && !outputs.is_empty()
        {
            attempt.outputs.insert(task.name.clone(), outputs);
        }
    })?;
    recording::mask_saved_log(writer)?;
    // A crash runs the task again unless its end is on disk, so that is not left for later.
    Ok(writer.store.saved().await?)
}

/// Returns the name under which a task counts as done. A task that reviews a plan is done for that plan alone. Any
/// other task is done for one state, so that `onCompletion` runs after a failure and again after the retry's success.
fn journal_entry(tasks: &Tasks, point: HookPoint, name: &str) -> String {
    let context = tasks.context();
    if point.reviews_plan() {
        let plan = context.plan.as_ref().map(|plan| plan.digest).unwrap_or_default();
        format!("{name}/{plan}")
    } else {
        format!("{name}/{}", context.state())
    }
}

/// Runs, one by one, the tasks that ask to run in a drift check. Nothing is written to the journal.
pub async fn run_in_drift_check(writer: &Writer<'_>, tasks: &Tasks, point: HookPoint) -> Result<(), Stop> {
    let all = tasks.workflow.task_set.tasks_at(point);
    let needs = all.iter().map(|task| (task.name.clone(), task.needs.clone())).collect();
    let mut attempt = Attempt {
        by: tasks.by.clone(),
        ..Attempt::default()
    };
    for name in graph::order(&needs).unwrap_or_default() {
        let Some(task) = all.iter().find(|task| task.name == name && task.during_drift) else {
            continue;
        };
        let key = Digest::of(&writer.store.new_id()?);
        let task_run = TaskRun {
            tasks,
            point,
            task,
            attempt: &attempt,
            entry: "",
            key,
        };
        match run_task(writer, &task_run).await {
            Ok(Some(outputs)) => {
                attempt.outputs.insert(name, outputs);
            }
            Ok(None) => {}
            Err(Stop::Fail(_) | Stop::Retry(_)) if task.continues_on_failure => {}
            Err(Stop::Fail(error)) => return Err(error.context(format!("{} failed", task_run.label())).into()),
            Err(stop) => return Err(stop),
        }
    }
    Ok(())
}

/// Runs a task and returns its outputs, or `None` if it is skipped.
async fn run_task(writer: &Writer<'_>, task_run: &TaskRun<'_>) -> Result<Option<Outputs>, Stop> {
    let Some(surroundings) = task_run.prepare(writer.run)? else {
        return Ok(None);
    };
    if let TaskKind::Approval(emails) = &task_run.task.kind {
        approval_task::run(writer, task_run, emails, &surroundings).await?;
        return Ok(Some(Outputs::new()));
    }
    let cx = &task_run.tasks.cx;
    cx.note(&format!("running {}", task_run.label()));
    if cx.purpose == Purpose::Sync {
        writer.save_intent().await?;
        writer.run.summary().has_run_tasks = true;
    }
    Ok(Some(task_run.execute(surroundings).await?))
}
