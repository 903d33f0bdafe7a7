//! Merges a task from a spec with its handler, if it has one, into a task that is ready to run.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Composer;
use super::agents::named_agents;
use super::flows::TaskSetBuilder;
use super::provider_settings::replace_sealed_values;
use crate::base::{Anchor, Code, Diagnostic, Json};
use crate::model::config::Ability;
use crate::model::plan::{self, Polling, TaskKind};
use crate::model::resolve::references::{self, LocatedReference};
use crate::model::spec::{
    Body, Handler, HandlerRef, HookPoint, Kind, OnFailure, Operation, PollingConfig, Spec, Task, TaskOptions,
    parse_duration,
};

/// A handler, with the place where it is written.
pub(super) struct ResolvedHandler<'a> {
    pub body: &'a Handler,
    /// The WorkflowHandler or Driver spec, or the spec that contains an inline handler.
    pub spec: &'a Spec,
    pub anchor: Anchor,
}

/// The settings that can come from either a task or its handler.
struct TaskSettings {
    options: TaskOptions,
    options_anchor: Anchor,
    success_condition: Option<String>,
    outputs: BTreeMap<String, Json>,
    timeout: Option<Duration>,
    retries: u32,
    polling: Option<Polling>,
}

impl<'a> Composer<'_, 'a> {
    /// Finds the handler that `spec` refers to by name or writes inline at `anchor`.
    pub(super) fn find_handler(
        &mut self,
        kind: Kind,
        handler_ref: &'a HandlerRef,
        spec: &'a Spec,
        anchor: &Anchor,
    ) -> Option<ResolvedHandler<'a>> {
        if let Some(body) = &handler_ref.data {
            return Some(ResolvedHandler {
                body,
                spec,
                anchor: anchor.child("data"),
            });
        }
        let name = handler_ref.name.as_deref()?;
        let project = &spec.id.project;

        // Rafay renamed Driver to WorkflowHandler, and its files refer to either kind by either key.
        let other_kind = if kind == Kind::Driver {
            Kind::WorkflowHandler
        } else {
            Kind::Driver
        };
        let catalog = self.resolver.catalog;
        let is_missing = |kind| matches!(catalog.identify(kind, name, project, anchor), Ok(None));
        let kind = if is_missing(kind) && !is_missing(other_kind) {
            other_kind
        } else {
            kind
        };

        let handler_spec = self.find_spec(kind, name, project, anchor)?;
        let Body::Handler(body) = &handler_spec.body else {
            return None;
        };
        Some(ResolvedHandler {
            body,
            spec: handler_spec,
            anchor: handler_spec.origin.at("/spec"),
        })
    }

    /// Adds one task, which is written in `spec` at `anchor`, to the flow.
    pub(super) fn add_task(
        &mut self,
        draft: &mut TaskSetBuilder<'_, 'a>,
        point: HookPoint,
        spec: &Spec,
        task: &Task,
        handler: Option<&ResolvedHandler<'a>>,
        anchor: &Anchor,
    ) {
        let settings = self.merge_task_settings(spec, task, handler, anchor);
        let mut references = references_in_task(task, &settings, anchor);
        let inputs = self.resolve_task_inputs(draft, point, &task.name, handler, &mut references);

        let work = work_of(settings.options);
        let agent = self.choose_task_agent(draft, task, &work, anchor);
        if matches!(&work, TaskKind::Container(container) if container.kube_options.is_some()) {
            self.check_kube_options_have_effect(&agent, settings.options_anchor.child("container/kubeOptions"));
        }
        if task.during_drift && !can_run_in_drift_check(point, &work) {
            let message = "only a script or container before a deploy's plan can run in a drift check";
            let error = Diagnostic::error(Code::InvalidValue, message).help("remove `duringDrift`, or move the task");
            self.report(error.at(anchor.child("duringDrift")));
        }
        if task.preview && !can_run_in_preview(point, &work) {
            let message = "only a script, a container or a request at a deploy's `plan.after` can run in a preview";
            let error = Diagnostic::error(Code::InvalidValue, message).help("remove `preview`, or move the task");
            self.report(error.at(anchor.child("preview")));
        }
        self.add_task_references(draft, point, &task.name, &inputs.variables, references);

        draft.flow.points.entry(point).or_default().push(plan::Task {
            name: task.name.clone(),
            agent,
            kind: work,
            inputs: inputs.variables,
            env: inputs.env,
            files: inputs.files,
            outputs: settings.outputs,
            needs: task
                .depends_on
                .iter()
                .map(|dependency| dependency.name.clone())
                .collect(),
            timeout: settings.timeout,
            retries: settings.retries,
            polling: settings.polling,
            success_condition: settings.success_condition,
            skip_condition: task.skip_config.condition.clone(),
            runs_once: task.execute_once,
            continues_on_failure: task.on_failure == Some(OnFailure::Continue),
            skipped_on_destroy: task.skip_config.skip_on_destroy,
            during_drift: task.during_drift,
            in_previews: task.preview,
        });
    }

    /// Merges the settings of a task and its handler. The task's timeout and outputs override the handler's. A
    /// handler's general settings override those under its `container`, `script` or `http` key.
    fn merge_task_settings(
        &self,
        spec: &Spec,
        task: &Task,
        handler: Option<&ResolvedHandler<'a>>,
        anchor: &Anchor,
    ) -> TaskSettings {
        let (written_options, options_anchor) = match handler {
            Some(handler) => (handler.body.config.options(), handler.anchor.child("config")),
            None => (task.options.clone().unwrap_or_default(), anchor.child("options")),
        };
        let options_spec = handler.map_or(spec, |handler| handler.spec);
        let options = replace_sealed_values(&written_options, options_spec, self.sealed_names());

        let mut outputs = handler.map(|handler| handler.body.outputs.clone()).unwrap_or_default();
        outputs.extend(task.outputs.clone());

        let config = handler.map(|handler| &handler.body.config);
        let http = options.http.as_ref();
        let success_condition = config
            .and_then(|config| config.success_condition.clone())
            .or_else(|| options.success_condition());
        let timeout = task
            .timeout_seconds
            .or(config.and_then(|config| config.timeout_seconds))
            .filter(|seconds| *seconds > 0)
            .map(|seconds| Duration::from_secs(seconds.into()));
        let retries = config
            .and_then(|config| config.max_retry_count)
            .or(http.and_then(|http| http.max_retry_count))
            .unwrap_or_default();
        let polling = config
            .and_then(|config| config.polling_config.as_ref())
            .or(http.and_then(|http| http.polling_config.as_ref()))
            .and_then(parse_polling);
        TaskSettings {
            options,
            options_anchor,
            success_condition,
            outputs,
            timeout,
            retries,
            polling,
        }
    }

    /// Chooses from the task's own agents if it names any, and otherwise from the flow's.
    fn choose_task_agent(
        &mut self,
        draft: &TaskSetBuilder<'_, 'a>,
        task: &Task,
        work: &TaskKind,
        anchor: &Anchor,
    ) -> String {
        let ability = match work {
            TaskKind::Container(_) => Ability::Container,
            TaskKind::Script(_) => Ability::Program,
            TaskKind::Http(_) | TaskKind::Mail(_) | TaskKind::Approval(_) => Ability::Any,
        };
        if task.agents.is_empty() {
            return self.choose_agent(draft.agents, ability, anchor);
        }
        let agent = self.choose_agent(&named_agents(&task.agents, &[], anchor), ability, anchor);
        if ability == Ability::Any {
            let warning = Diagnostic::warning(Code::IgnoredKey, "`agents` has no effect: the daemon itself does this")
                .help("to work from an agent, use a script or a container");
            self.report(warning.at(anchor.child("agents")));
        }
        agent
    }
}

/// Returns the references in a task's options, conditions and outputs.
fn references_in_task(task: &Task, settings: &TaskSettings, anchor: &Anchor) -> Vec<LocatedReference<'static>> {
    let options = serde_json::to_value(&settings.options).unwrap_or_default();
    let mut references = references::in_task_options(&options, &settings.options_anchor);
    for condition in settings.success_condition.iter().chain(&task.skip_config.condition) {
        references.extend(references::in_condition(condition, anchor));
    }
    for output in settings.outputs.values() {
        // An output may come from the task or from its handler, so report its references at the task as a whole.
        for located in references::in_json(output, &|| anchor.clone()) {
            references.push(located.moved_to(anchor));
        }
    }
    references
}

/// Returns the work that a task's options describe. A task without any options is an approval.
fn work_of(options: TaskOptions) -> TaskKind {
    if let Some(container) = options.container {
        TaskKind::Container(Box::new(container))
    } else if let Some(script) = options.script {
        TaskKind::Script(script)
    } else if let Some(http) = options.http {
        TaskKind::Http(Box::new(http))
    } else if let Some(notification) = options.notification {
        TaskKind::Mail(notification.email)
    } else {
        TaskKind::Approval(options.approval.unwrap_or_default().internal.emails)
    }
}

/// Returns whether a task is a program that prepares the workspace for a deploy's plan, which a drift check also needs.
fn can_run_in_drift_check(point: HookPoint, work: &TaskKind) -> bool {
    point.operation() == Some(Operation::Deploy) && point.prepares_plan() && work.is_program()
}

fn can_run_in_preview(point: HookPoint, work: &TaskKind) -> bool {
    point == HookPoint::AFTER_PLAN && (work.is_program() || matches!(work, TaskKind::Http(_)))
}

fn parse_polling(config: &PollingConfig) -> Option<Polling> {
    let duration = |text: &str| parse_duration(text).ok()?.to_std().ok();
    Some(Polling {
        repeat: duration(&config.repeat)?,
        until: duration(&config.until)?,
    })
}
