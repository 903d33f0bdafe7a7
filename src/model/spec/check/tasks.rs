//! Checks hooks, lists of tasks and handlers.

use std::collections::{BTreeMap, BTreeSet};

use super::{Checker, Owner};
use crate::base::text::suggest;
use crate::base::{Code, Diagnostic, graph};
use crate::model::spec::{Handler, HandlerRef, HookPoint, Hooks, Task, TaskType};

impl Checker<'_> {
    /// Checks the `hooks` of the object at `at`.
    pub(super) fn check_hooks(&mut self, at: &str, hooks: &Hooks, owner: Owner) {
        for point in hooks.points() {
            let at = format!("{at}/hooks/{}", point.pointer);
            if point.provider.is_some() && owner == Owner::Environment {
                self.report_invalid(
                    &at,
                    "an environment has no provider's steps",
                    "move the hook to a resource",
                );
            } else if !point.name.exists() {
                let help = "a deploy has init, plan, apply and output; a destroy has init, plan and destroy";
                self.report_invalid(&at, &format!("there is no point `{}`", point.name), help);
            }
            let runs_after_failure = matches!(point.name, HookPoint::OnFailure | HookPoint::OnCompletion);
            if runs_after_failure && let Some(index) = point.tasks.iter().position(is_approval) {
                self.report_invalid(
                    &format!("{at}/{index}"),
                    "after a failure there is nothing left to approve",
                    "move it to an earlier point",
                );
            }
            self.check_tasks(&at, point.tasks);
        }
    }

    /// Checks each task in a list, and the dependencies between them.
    pub(super) fn check_tasks(&mut self, at: &str, tasks: &[Task]) {
        self.check_unique(at, "task", tasks.iter().map(|task| &task.name));
        let names: Vec<&str> = tasks.iter().map(|task| task.name.as_str()).collect();
        let mut dependencies: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (index, task) in tasks.iter().enumerate() {
            let at = format!("{at}/{index}");
            let task_dependencies = dependencies.entry(&task.name).or_default();
            for (index, dependency) in task.depends_on.iter().enumerate() {
                let name = dependency.name.as_str();
                if names.contains(&name) {
                    task_dependencies.insert(name);
                } else {
                    let error = Diagnostic::error(
                        Code::UnknownReference,
                        format!("there is no task `{name}` in this list"),
                    )
                    .help(suggest(name, names.iter().copied(), "add it"));
                    self.report(&format!("{at}/dependsOn/{index}"), error);
                }
            }
            self.check_task(&at, task);
        }
        if let Err(cycle) = graph::order(&dependencies) {
            let error = Diagnostic::error(
                Code::Cycle,
                format!("tasks need each other: {}", graph::show_cycle(&cycle)),
            );
            self.report(at, error.help("remove a `dependsOn`"));
        }
    }

    fn check_task(&mut self, at: &str, task: &Task) {
        let options = task.options.clone().unwrap_or_default();
        let mut configured = options.configured_types();
        if let Some(driver) = &task.driver {
            configured.push(TaskType::Driver);
            self.check_handler_ref(&format!("{at}/driver"), driver);
        }
        if let Some(handler) = &task.workflow_handler {
            configured.push(TaskType::WorkflowHandler);
            self.check_handler_ref(&format!("{at}/workflowHandler"), handler);
        }
        // An approval is the only type that needs no settings.
        if configured.is_empty() && task.r#type == Some(TaskType::Approval) {
            configured.push(TaskType::Approval);
        }
        self.check_task_type(at, task.r#type, &configured);
        self.check_task_options(&format!("{at}/options"), &options);
    }

    /// Checks that exactly one type has settings, and that it agrees with the `type` key.
    fn check_task_type(&mut self, at: &str, declared: Option<TaskType>, configured: &[TaskType]) {
        match (declared, configured) {
            (Some(TaskType::Function), _) | (_, [TaskType::Function]) => {
                let error = Diagnostic::error(Code::Unsupported, "a `function` is not run");
                self.report(at, error.help("use a `script`, or build it into a `container`"));
            }
            (None, [_]) => {}
            (None, _) => self.report_invalid(at, "this needs the settings of exactly one type", "see docs/hooks.md"),
            (Some(declared), [only]) if declared == *only || (declared.is_handler() && only.is_handler()) => {}
            (Some(declared), _) => {
                let message = format!("`type: {0}` needs the settings `{0}`, and no others", declared.key());
                self.report_invalid(at, &message, "correct the type, or the settings");
            }
        }
    }

    pub(super) fn check_handler_ref(&mut self, at: &str, handler: &HandlerRef) {
        if let Some(data) = &handler.data {
            self.check_handler(&format!("{at}/data"), data);
        } else if handler.name.is_none() {
            self.report_invalid(at, "this handler is empty", "give it `name` or `data`");
        }
    }

    pub(super) fn check_handler(&mut self, at: &str, handler: &Handler) {
        let config = &handler.config;
        let config_at = format!("{at}/config");
        let options = config.options();
        let mut configured = options.configured_types();
        if config.function.is_some() {
            configured.push(TaskType::Function);
        }
        self.check_task_type(&config_at, config.r#type, &configured);
        self.check_task_options(&config_at, &options);
        self.check_polling(&config_at, config.polling_config.as_ref());
        self.check_contexts(&format!("{at}/inputs"), &handler.inputs);
    }
}

fn is_approval(task: &Task) -> bool {
    task.r#type == Some(TaskType::Approval) || task.options.as_ref().is_some_and(|options| options.approval.is_some())
}
