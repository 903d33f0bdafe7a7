//! Checks what tasks read from their own run and from each other, and orders the tasks that read each other's outputs.

use std::mem;

use super::Composer;
use super::flows::TaskSetBuilder;
use crate::base::expr::{ROOTS, Reference};
use crate::base::text::suggest;
use crate::base::{Code, Diagnostic, Result, graph};
use crate::model::plan::{ResolvedVariable, Task, TaskSet};
use crate::model::resolve::references::LocatedReference;
use crate::model::spec::HookPoint;

/// The keys that a task can read under `current`.
const CURRENT_KEYS: [&str; 7] = ["input", "output", "task", "status", "plan", "state", "error"];

/// A reference from one task to another task in the same flow.
pub(super) struct TaskLink<'a> {
    /// The hook point of the task that contains the reference.
    point: HookPoint,
    from_task: String,
    to_task: String,
    located: LocatedReference<'a>,
}

/// What a valid reference in a task refers to.
enum Referent {
    /// The run itself supplies the value, as it does for `current.output`.
    CurrentRun,
    /// The value comes from the task of this name, in the same flow.
    Task(String),
    /// The value comes from outside the flow, as a variable or another resource's output does.
    Outside,
}

impl<'a> Composer<'_, 'a> {
    /// Checks a task's references to its own run, and stores the others in `draft` to be checked later.
    pub(super) fn add_task_references(
        &mut self,
        draft: &mut TaskSetBuilder<'_, 'a>,
        point: HookPoint,
        task_name: &str,
        inputs: &[ResolvedVariable],
        references: Vec<LocatedReference<'a>>,
    ) {
        for located in references {
            match self.classify_task_reference(&located.reference, draft.flow.resource_name.as_deref(), point, inputs) {
                Ok(Referent::CurrentRun) => {}
                Ok(Referent::Task(to_task)) => draft.task_links.push(TaskLink {
                    point,
                    from_task: task_name.to_owned(),
                    to_task,
                    located,
                }),
                Ok(Referent::Outside) => {
                    draft.flow.reads.insert(located.reference.clone());
                    draft.references.push(located);
                }
                Err(error) => self.report(located.locate(error)),
            }
        }
    }

    /// Decides what a reference in a task refers to. `own_resource` is the name of the resource that the task is in.
    fn classify_task_reference(
        &self,
        reference: &Reference,
        own_resource: Option<&str>,
        point: HookPoint,
        inputs: &[ResolvedVariable],
    ) -> Result<Referent> {
        let cannot_read = |segment: &str, valid_segments: Vec<&str>| {
            let help = suggest(segment, valid_segments, "see docs/hooks.md");
            Diagnostic::error(Code::UnknownReference, format!("a task cannot read `{reference}`")).help(help)
        };
        // An Environment or an unreadable context could still add inputs.
        let all_inputs_are_known = self.environment.is_some() && !self.has_unreadable_context;

        let path: Vec<&str> = reference.0.iter().map(String::as_str).collect();
        match path[..] {
            ["resource", _, "artifact", ..] => Err(Diagnostic::error(
                Code::Unsupported,
                "there is no workspace to download",
            )
            .help("the task already runs in the workspace; remove this reference")),
            ["current", "task", task_name, ..] => Ok(Referent::Task(task_name.to_owned())),
            ["resource", resource, "task", task_name, ..] if Some(resource) == own_resource => {
                Ok(Referent::Task(task_name.to_owned()))
            }
            ["resource", resource, "output", ..] if Some(resource) == own_resource => Ok(Referent::CurrentRun),
            ["current", "input", name, ..]
                if all_inputs_are_known && !inputs.iter().any(|input| input.name == name) =>
            {
                Err(cannot_read(
                    name,
                    inputs.iter().map(|input| input.name.as_str()).collect(),
                ))
            }
            ["current", "plan", ..] if point == HookPoint::OnInit || point.prepares_plan() => Err(Diagnostic::error(
                Code::UnknownReference,
                format!("there is no plan yet at `{point}`"),
            )
            .help("move the task to `plan.after`, or later")),
            ["current", key, ..] if !CURRENT_KEYS.contains(&key) => Err(cannot_read(key, CURRENT_KEYS.to_vec())),
            ["current" | "status", ..] => Ok(Referent::CurrentRun),
            [root, ..] if !ROOTS.contains(&root) => Err(cannot_read(root, [&ROOTS[..], &["status"]].concat())),
            _ => Ok(Referent::Outside),
        }
    }

    /// Checks the references between tasks, and makes each task depend on the tasks at its hook point that it reads.
    /// Call this once all tasks have been added.
    pub(super) fn link_tasks(&mut self, draft: &mut TaskSetBuilder<'_, 'a>) {
        for link in mem::take(&mut draft.task_links) {
            if let Err(error) = link.apply(&mut draft.flow) {
                self.report(link.located.locate(error));
            }
        }
    }
}

impl TaskLink<'_> {
    /// Adds the dependency that the link implies. Fails if the other task does not exist, or if the result has a cycle.
    fn apply(&self, flow: &mut TaskSet) -> Result<()> {
        let task_names = || flow.points.values().flatten().map(|task| task.name.as_str());
        if !task_names().any(|name| name == self.to_task) {
            let error = Diagnostic::error(Code::UnknownReference, format!("there is no task `{}`", self.to_task));
            return Err(error.help(suggest(&self.to_task, task_names(), "add it")));
        }

        let Some(tasks) = flow.points.get_mut(&self.point) else {
            return Ok(());
        };
        // Hook points run in a fixed order, so only a different task at the same point becomes a dependency.
        if self.from_task == self.to_task || !tasks.iter().any(|task| task.name == self.to_task) {
            return Ok(());
        }
        for task in tasks.iter_mut() {
            if task.name == self.from_task {
                task.needs.insert(self.to_task.clone());
            }
        }
        check_for_cycle(tasks)
    }
}

fn check_for_cycle(tasks: &[Task]) -> Result<()> {
    let dependencies = tasks
        .iter()
        .map(|task| (task.name.clone(), task.needs.clone()))
        .collect();
    if let Err(cycle) = graph::order(&dependencies) {
        let message = format!("tasks need each other: {}", graph::show_cycle(&cycle));
        return Err(Diagnostic::error(Code::Cycle, message).help("remove a `dependsOn`, or this read"));
    }
    Ok(())
}
