//! Collects hooks and other lists of tasks into a flow, which is all the tasks of one resource, environment or routine.

use std::sync::Arc;

use super::Composer;
use super::agents::NamedAgent;
use super::provider_settings::ProviderSettings;
use super::task_references::TaskLink;
use crate::base::{Anchor, Code, Diagnostic, Json};
use crate::model::plan::{self, ResolvedVariable, TaskSet};
use crate::model::resolve::definitions::Definitions;
use crate::model::resolve::references::{self, LocatedReference};
use crate::model::spec::{CustomOptions, HandlerRef, HookPoint, Hooks, ProviderKind, ProviderOptions, Spec, Task};

/// A flow that tasks are still being added to.
pub(super) struct TaskSetBuilder<'r, 'a> {
    pub flow: TaskSet,
    /// The tasks' references to anything outside the flow, such as variables and other resources.
    pub references: Vec<LocatedReference<'a>>,
    /// The tasks' references to each other. They are checked once all tasks have been added.
    pub task_links: Vec<TaskLink<'a>>,
    /// The name of the resource that the tasks belong to. It is empty for the tasks of a whole environment.
    pub resource_name: &'r str,
    /// The definitions of the resource or routine that the tasks belong to.
    pub definitions: &'r Definitions<'a>,
    /// The agents for tasks that name none of their own.
    pub agents: &'r [NamedAgent],
}

impl<'r, 'a> TaskSetBuilder<'r, 'a> {
    pub fn new(resource_name: &'r str, definitions: &'r Definitions<'a>, agents: &'r [NamedAgent]) -> Self {
        Self {
            flow: TaskSet::default(),
            references: Vec::new(),
            task_links: Vec::new(),
            resource_name,
            definitions,
            agents,
        }
    }
}

/// Gives a flow the environment variables and files that all its tasks get. Returns `None` if the flow has no tasks.
pub(super) fn finish_flow(
    mut flow: TaskSet,
    env: &[ResolvedVariable],
    files: &[ResolvedVariable],
    anchor: &Anchor,
) -> Option<Arc<TaskSet>> {
    if flow.points.is_empty() {
        return None;
    }
    flow.env = env.to_vec();
    flow.files = files.to_vec();
    for value in env.iter().chain(files) {
        for located in references::in_bound(value, &|| anchor.clone()) {
            flow.reads.insert(located.reference);
        }
    }
    Some(Arc::new(flow))
}

impl<'a> Composer<'_, 'a> {
    /// Adds the tasks that come with a resource's provider settings: the template's hooks, a `custom` resource's tasks,
    /// and a module's driver.
    pub(super) fn add_provider_tasks(&mut self, draft: &mut TaskSetBuilder<'_, 'a>, settings: &ProviderSettings<'a>) {
        draft.flow.resource_name = Some(draft.resource_name.to_owned());
        if let Some(hooks) = settings.template_hooks {
            self.add_hooks(
                draft,
                settings.spec,
                hooks,
                &settings.anchor.child("hooks"),
                Some(settings.provider),
            );
        }
        let Some(options) = settings.options else {
            return;
        };
        let options_anchor = settings.options_anchor();
        if let Some(custom) = options.for_tasks(settings.provider) {
            self.add_custom_tasks(draft, settings.spec, custom, &options_anchor);
        }
        self.add_driver(draft, settings.spec, options, &options_anchor);
    }

    /// Adds the tasks and outputs of a `custom` resource.
    fn add_custom_tasks(
        &mut self,
        draft: &mut TaskSetBuilder<'_, 'a>,
        spec: &'a Spec,
        custom: &'a CustomOptions,
        options_anchor: &Anchor,
    ) {
        self.add_tasks(
            draft,
            HookPoint::Tasks,
            spec,
            &custom.tasks,
            &options_anchor.child("custom/tasks"),
        );
        draft.flow.reverses_on_destroy = custom.reverse_on_destroy;
        draft.flow.outputs = custom.outputs.clone();

        // The resource's outputs can read whatever a task can, so check them as a task without a name or inputs.
        let outputs: Json = custom.outputs.clone().into_iter().collect();
        let references = references::in_json(&outputs, &|| options_anchor.child("custom/outputs"));
        self.add_task_references(draft, HookPoint::Tasks, "", &[], references);
    }

    /// Adds the task that runs a module's program in place of trueup, if the options name a driver.
    fn add_driver(
        &mut self,
        draft: &mut TaskSetBuilder<'_, 'a>,
        spec: &'a Spec,
        options: &'a ProviderOptions,
        options_anchor: &Anchor,
    ) {
        let Some((kind, key, handler_ref)) = HandlerRef::either(&options.driver, &options.workflow_handler) else {
            return;
        };
        let driver_anchor = options_anchor.child(key);
        let Some(handler) = self.find_handler(kind, handler_ref, spec, &driver_anchor) else {
            return;
        };
        let task = Task {
            name: HookPoint::Driver.to_string(),
            ..Task::default()
        };
        self.add_task(draft, HookPoint::Driver, spec, &task, Some(&handler), options_anchor);

        if !draft.flow.tasks_at(HookPoint::Driver).iter().all(can_be_driver) {
            let message =
                "a module's driver is a container or a script, with no retries, polling, outputs or success condition";
            let error =
                Diagnostic::error(Code::InvalidValue, message).help("remove those, or use the handler in a hook");
            self.report(error.at(driver_anchor));
        }
    }

    /// Adds the tasks at every hook point. `provider` is `None` for the hooks of a whole environment.
    pub(super) fn add_hooks(
        &mut self,
        draft: &mut TaskSetBuilder<'_, 'a>,
        spec: &'a Spec,
        hooks: &'a Hooks,
        hooks_anchor: &Anchor,
        provider: Option<ProviderKind>,
    ) {
        for point in hooks.points() {
            let anchor = hooks_anchor.child(&point.pointer);
            if let Some(provider) = provider
                && let Some(provider_key) = point.provider
                && !provider.matches_hook_key(provider_key)
            {
                let message = format!("hooks for `{provider_key}` would never run, since the provider is `{provider}`");
                let error =
                    Diagnostic::error(Code::InvalidValue, message).help(format!("move them under `{provider}`"));
                self.report(error.at(anchor.clone()));
            }
            self.add_tasks(draft, point.name, spec, point.tasks, &anchor);
        }
    }

    /// Adds a list of tasks at one hook point. A task whose handler cannot be found is reported and left out.
    pub(super) fn add_tasks(
        &mut self,
        draft: &mut TaskSetBuilder<'_, 'a>,
        point: HookPoint,
        spec: &'a Spec,
        tasks: &'a [Task],
        list_anchor: &Anchor,
    ) {
        for (index, task) in tasks.iter().enumerate() {
            let anchor = list_anchor.child(index);
            if draft
                .flow
                .tasks_at(point)
                .iter()
                .any(|earlier| earlier.name == task.name)
            {
                let message = format!("`{point}` has a task `{}` already", task.name);
                let error = Diagnostic::error(Code::DuplicateName, message).help("rename this one");
                self.report(error.at(anchor.clone()));
            }
            match task.handler() {
                Some((kind, key, handler_ref)) => {
                    if let Some(handler) = self.find_handler(kind, handler_ref, spec, &anchor.child(key)) {
                        self.add_task(draft, point, spec, task, Some(&handler), &anchor);
                    }
                }
                None => self.add_task(draft, point, spec, task, None, &anchor),
            }
        }
    }
}

fn can_be_driver(task: &plan::Task) -> bool {
    task.kind.is_program()
        && task.retries == 0
        && task.outputs.is_empty()
        && task.polling.is_none()
        && task.success_condition.is_none()
}
