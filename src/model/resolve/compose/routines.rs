//! Drafts the actions and schedules of an environment and its resources, and the hooks of the environment as a whole.
//!
//! Each of them gets a node of its own, which contains its tasks and the variables that those tasks read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::Composer;
use super::agents::NamedAgent;
use super::entries::DraftNode;
use super::flows::{TaskSetBuilder, finish_flow};
use crate::base::text::suggest;
use crate::base::{Anchor, Code, Diagnostic, Result};
use crate::model::catalog::Selected;
use crate::model::resolve::definitions::{Definition, Definitions, Level};
use crate::model::resolve::precedence::{allowed_overrides, resolve_value};
use crate::model::resolve::references::LocatedReference;
use crate::model::resolve::resource_values::ValueRequest;
use crate::model::resolve::{Node, Routine, RoutineInput, Timetable};
use crate::model::spec::{
    Action, Body, ContextRef, HookPoint, Named, OptOut, ResourceEntry, Spec, TaskSchedule, WorkType, Workflows,
    parse_duration,
};

/// The entry for hooks and routines that belong to the whole environment. Its name is empty.
static NO_RESOURCE: LazyLock<ResourceEntry> = LazyLock::new(ResourceEntry::default);

/// A routine whose node is not yet connected to the resources.
pub(super) struct DraftRoutine<'a> {
    /// The routine. Its `node`, `resource` and `deploys` stay empty until `finish_routine` sets them.
    pub routine: Routine,
    pub node: DraftNode<'a>,
    /// The resources that a deploy action is limited to. An empty list means all of them.
    pub reconcile_resources: &'a [Named],
}

/// The resource that a routine belongs to.
#[derive(Clone, Copy)]
pub(super) struct RoutineOwner<'r, 'a> {
    pub entry: &'a ResourceEntry,
    pub definitions: &'r Definitions<'a>,
    pub agents: &'r [NamedAgent],
}

/// An action or a schedule, as it is written in a spec.
struct RoutineDeclaration<'a> {
    spec: &'a Spec,
    anchor: Anchor,
    name: &'a str,
    description: Option<&'a String>,
    kind: Option<WorkType>,
    context: Option<&'a ContextRef>,
    workflows: Option<&'a Workflows>,
    reconcile_resources: &'a [Named],
}

/// A schedule, with the place where it is written.
struct DeclaredSchedule<'a> {
    schedule: &'a TaskSchedule,
    spec: &'a Spec,
    anchor: Anchor,
}

impl<'a> Composer<'_, 'a> {
    /// Drafts one node for the hooks of the environment template and the Environment. Returns `None`, which is not an
    /// error here, if neither has a `hooks` key.
    pub(super) fn draft_environment_hooks(&mut self, owners: &[Selected<'a>]) -> Option<DraftNode<'a>> {
        let no_definitions = Definitions::default();
        let mut tasks = TaskSetBuilder::new(&NO_RESOURCE.name, &no_definitions, &[]);
        let mut last_anchor = None;
        for owner in owners {
            let spec = &*owner.declared.spec;
            if let Some(hooks) = spec.hooks() {
                let anchor = spec.origin.at("/spec/hooks");
                self.add_hooks(&mut tasks, spec, hooks, &anchor, None);
                last_anchor = Some(anchor);
            }
        }
        Some(self.draft_node_for_tasks(tasks, &NO_RESOURCE, last_anchor?, &[]))
    }

    /// Drafts the actions and then the schedules of the environment template and the Environment.
    pub(super) fn draft_environment_routines(&mut self, owners: &[Selected<'a>]) -> Vec<DraftRoutine<'a>> {
        let no_definitions = Definitions::default();
        let routine_owner = RoutineOwner {
            entry: &NO_RESOURCE,
            definitions: &no_definitions,
            agents: &[],
        };
        let mut routines = Vec::new();
        let mut all_schedules: Vec<DeclaredSchedule<'a>> = Vec::new();
        for owner in owners {
            let spec = &*owner.declared.spec;
            let (actions, schedules) = match &spec.body {
                Body::EnvironmentTemplate(template) => (&template.actions, &template.schedules),
                Body::Environment(environment) => (&environment.actions, &environment.schedules),
                _ => continue,
            };
            routines.extend(self.draft_actions(spec, actions, routine_owner));

            // An Environment's schedule replaces its template's schedule of the same name.
            all_schedules.retain(|earlier| !schedules.iter().any(|schedule| schedule.name == earlier.schedule.name));
            for (index, schedule) in schedules.iter().enumerate() {
                let anchor = spec.origin.at(format!("/spec/schedules/{index}"));
                all_schedules.push(DeclaredSchedule { schedule, spec, anchor });
            }
        }

        self.check_opt_outs(&all_schedules);
        for declared in all_schedules {
            routines.push(self.draft_schedule(declared, routine_owner));
        }
        self.check_routine_names_are_unique(&routines);
        routines
    }

    /// Drafts the actions that `spec` lists under `actions`.
    pub(super) fn draft_actions(
        &mut self,
        spec: &'a Spec,
        actions: &'a [Action],
        owner: RoutineOwner<'_, 'a>,
    ) -> Vec<DraftRoutine<'a>> {
        let mut routines = Vec::new();
        for (index, action) in actions.iter().enumerate() {
            let declaration = RoutineDeclaration {
                spec,
                anchor: spec.origin.at(format!("/spec/actions/{index}")),
                name: &action.name,
                description: action.description.as_ref(),
                kind: action.r#type,
                context: action.context.as_ref(),
                workflows: action.workflows.as_ref(),
                reconcile_resources: &action.reconcile_resources,
            };
            routines.push(self.draft_routine(declaration, owner));
        }
        routines
    }

    fn draft_schedule(&mut self, declared: DeclaredSchedule<'a>, owner: RoutineOwner<'_, 'a>) -> DraftRoutine<'a> {
        let schedule = declared.schedule;
        let declaration = RoutineDeclaration {
            spec: declared.spec,
            anchor: declared.anchor,
            name: &schedule.name,
            description: schedule.description.as_ref(),
            kind: schedule.r#type,
            context: schedule.context.as_ref(),
            workflows: schedule.workflows.as_ref(),
            reconcile_resources: &[],
        };
        let mut draft = self.draft_routine(declaration, owner);

        let opt_out = self.environment.and_then(|environment| {
            let opt_outs = &environment.body.schedule_optouts;
            opt_outs
                .iter()
                .find(|opt_out| opt_out.name.trim() == schedule.name.trim())
        });
        draft.routine.timetable = Some(Timetable {
            cadence: schedule.cadence.clone(),
            opt_out: opt_out.map(|opt_out| opt_out.duration.clone()),
            max_opt_outs: schedule.opt_out_options.max_allowed_times,
        });

        // Nobody supplies values when a schedule fires, so every required input needs a default.
        if let Err(error) = draft.routine.parse_inputs(&BTreeMap::new()) {
            let error = error.help("give it a value in the schedule's `context`");
            self.report(error.at(draft.node.anchor.clone()));
        }
        draft
    }

    fn check_routine_names_are_unique(&mut self, routines: &[DraftRoutine<'a>]) {
        let mut names = BTreeSet::new();
        for draft in routines {
            let name = &draft.routine.name;
            if !names.insert(name) {
                let message = format!("there is an action or schedule `{name}` already");
                let error = Diagnostic::error(Code::DuplicateName, message).help("rename this one");
                self.report(error.at(draft.node.anchor.clone()));
            }
        }
    }

    fn check_opt_outs(&mut self, schedules: &[DeclaredSchedule<'a>]) {
        let Some(environment) = self.environment else {
            return;
        };
        for (index, opt_out) in environment.body.schedule_optouts.iter().enumerate() {
            if let Err(error) = check_opt_out(opt_out, schedules) {
                self.report(error.at(environment.origin.at(format!("/spec/scheduleOptouts/{index}"))));
            }
        }
    }

    fn draft_routine(&mut self, declaration: RoutineDeclaration<'a>, owner: RoutineOwner<'_, 'a>) -> DraftRoutine<'a> {
        let kind = declaration.kind.unwrap_or(WorkType::Workflows);
        let context_definitions = self.routine_context_definitions(&declaration);

        // The variables in the routine's context are its inputs.
        let mut inputs = Vec::new();
        let mut references_in_defaults = Vec::new();
        for definition in context_definitions.iter().filter(|definition| definition.is_variable()) {
            inputs.push(self.routine_input(definition, &mut references_in_defaults));
        }

        // The environment variables and files in the routine's context are for its tasks.
        let mut definitions = owner.definitions.clone();
        for definition in context_definitions
            .iter()
            .filter(|definition| !definition.is_variable())
        {
            if kind != WorkType::Workflows {
                let error = Diagnostic::error(Code::Unsupported, "a deploy takes only variables from its context")
                    .help("remove its `envs` and `files`");
                self.report(error.at(definition.anchor()));
            }
            definitions.push(definition.clone());
        }

        // An input without a default falls back to the variable of the same name, so the node must resolve that.
        let supplied_by_run: Vec<&str> = inputs
            .iter()
            .filter(|input| input.default.is_some() || !self.variable_has_value(&input.name, &definitions))
            .map(|input| input.name.as_str())
            .collect();

        let mut tasks = TaskSetBuilder::new(&owner.entry.name, &definitions, owner.agents);
        tasks.references = references_in_defaults;
        if let Some(workflows) = declaration.workflows {
            let anchor = declaration.anchor.child("workflows/tasks");
            self.add_tasks(
                &mut tasks,
                HookPoint::Tasks,
                declaration.spec,
                &workflows.tasks,
                &anchor,
            );
        }
        let node = self.draft_node_for_tasks(tasks, owner.entry, declaration.anchor, &supplied_by_run);

        let routine = Routine {
            name: declaration.name.trim().to_owned(),
            description: declaration.description.cloned(),
            kind,
            resource: None,
            inputs,
            node: Node::named(""),
            deploys: BTreeSet::new(),
            timetable: None,
        };
        DraftRoutine {
            routine,
            node,
            reconcile_resources: declaration.reconcile_resources,
        }
    }

    fn routine_context_definitions(&mut self, declaration: &RoutineDeclaration<'a>) -> Definitions<'a> {
        let mut definitions = Definitions::default();
        if let Some(context) = declaration.context {
            let level = Level {
                label: format!("the action `{}`", declaration.name).into(),
                spec: declaration.spec,
                pointer: declaration.anchor.pointer.clone(),
            };
            self.add_context(&mut definitions, &level, context, "context");
        }
        definitions
    }

    /// Builds an input from a variable in a routine's context, and appends its default's references to `references`.
    fn routine_input(
        &mut self,
        definition: &Definition<'a>,
        references: &mut Vec<LocatedReference<'a>>,
    ) -> RoutineInput {
        let default = match resolve_value(definition.name, &[definition], self.sealed_names()) {
            Ok(Some(resolved)) => {
                references.extend(resolved.references());
                Some(resolved.bound)
            }
            Ok(None) => None,
            Err(error) => {
                self.report(error);
                None
            }
        };
        RoutineInput {
            name: definition.name.to_owned(),
            description: definition.options.description.clone(),
            default,
            value_type: definition.value_type.unwrap_or_default(),
            required: definition.options.required,
            sensitive: definition.sensitive,
            limits: Vec::from_iter(allowed_overrides(definition)),
            labels: definition.options.r#override.restricted_key_values.clone(),
            selectors: definition.selectors.iter().copied().map(str::to_owned).collect(),
            node_variables: Vec::new(),
        }
    }

    /// Returns whether `own_definitions` or the shared definitions give the variable `name` a value.
    fn variable_has_value(&self, name: &str, own_definitions: &Definitions<'a>) -> bool {
        own_definitions
            .iter()
            .chain(self.shared_definitions.iter())
            .any(|definition| definition.is_variable() && definition.name == name && definition.value.is_some())
    }

    /// Drafts a node that has tasks but nothing to apply. The variables in `supplied_by_run` get their values when the
    /// tasks run, so they need no definition.
    fn draft_node_for_tasks(
        &mut self,
        mut tasks: TaskSetBuilder<'_, 'a>,
        entry: &'a ResourceEntry,
        anchor: Anchor,
        supplied_by_run: &[&str],
    ) -> DraftNode<'a> {
        self.link_tasks(&mut tasks);
        let mut references = tasks.references;
        references.retain(|located| {
            located
                .variable_name()
                .is_none_or(|name| !supplied_by_run.contains(&name))
        });
        let request = ValueRequest {
            resource_name: &entry.name,
            own_definitions: tasks.definitions,
            source: None,
            runs_programs: !tasks.flow.points.is_empty(),
        };
        let values = self.resolve_values(request, references);

        let mut draft = DraftNode::new(entry, anchor);
        draft.node.flow = finish_flow(tasks.flow, &values.env, &values.files, &draft.anchor);
        draft.node.variables = values.variables;
        draft.references = values.references;
        draft
    }
}

/// Checks that an opt-out names a schedule, and that the schedule allows an opt-out of that length.
fn check_opt_out(opt_out: &OptOut, schedules: &[DeclaredSchedule<'_>]) -> Result<()> {
    let name = opt_out.name.trim();
    let Some(declared) = schedules.iter().find(|declared| declared.schedule.name.trim() == name) else {
        let schedule_names = schedules.iter().map(|declared| declared.schedule.name.as_str());
        let error = Diagnostic::error(Code::UnknownReference, format!("there is no schedule `{name}`"));
        return Err(error.help(suggest(name, schedule_names, "remove the opt-out")));
    };

    let not_allowed = |message: String| {
        Diagnostic::error(Code::OverrideNotAllowed, message).help("see the schedule's `optOutOptions`")
    };
    let options = &declared.schedule.opt_out_options;
    if !options.allow_opt_out {
        return Err(not_allowed(format!("the schedule `{name}` allows no opt-out")));
    }
    if let Some(max_text) = &options.max_allowed_duration
        && let Ok(max_duration) = parse_duration(max_text)
    {
        // An opt-out without a duration never ends, so it is longer than any maximum.
        let duration = opt_out.duration.as_deref().and_then(|text| parse_duration(text).ok());
        if duration.is_none_or(|duration| duration > max_duration) {
            return Err(not_allowed(format!(
                "an opt-out of `{name}` needs a `duration` of at most {max_text}"
            )));
        }
    }
    Ok(())
}
