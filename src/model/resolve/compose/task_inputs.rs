//! Resolves the variables, environment variables and files that are passed to one task.
//!
//! The handler's `inputs` are the weakest level. A definition of the resource or the environment overrides an input of
//! the same name, and a `hook.` selector can also add an input that the handler does not declare.

use std::collections::{BTreeMap, BTreeSet};

use super::Composer;
use super::flows::TaskSetBuilder;
use super::tasks::ResolvedHandler;
use crate::base::expr::Reference;
use crate::base::{Code, Diagnostic, graph};
use crate::model::plan::ResolvedVariable;
use crate::model::resolve::definitions::{Definition, DefinitionKind, Definitions, Level};
use crate::model::resolve::precedence::resolve_value;
use crate::model::resolve::references::LocatedReference;
use crate::model::spec::HookPoint;

/// The values that are passed to one task.
#[derive(Default)]
pub(super) struct TaskInputs {
    /// The values of `current.input.NAME`. Each comes after the inputs that it reads.
    pub variables: Vec<ResolvedVariable>,
    pub env: Vec<ResolvedVariable>,
    pub files: Vec<ResolvedVariable>,
}

/// Identifies an input. A variable and a file of the same name are different inputs.
type InputKey = (DefinitionKind, String);

/// The definitions that apply to one task.
struct Candidates<'d, 'a> {
    resource_name: &'d str,
    point_name: String,
    task_name: &'d str,
    /// The definitions of each input, weakest first.
    by_name: BTreeMap<(DefinitionKind, &'a str), Vec<&'d Definition<'a>>>,
}

impl<'d, 'a> Candidates<'d, 'a> {
    fn add(&mut self, name: &'a str, definition: &'d Definition<'a>) {
        self.by_name
            .entry((definition.kind, name))
            .or_default()
            .push(definition);
    }

    /// Adds a definition from outside the handler under each name by which it reaches the task. Returns whether it
    /// reaches the task at all.
    fn add_if_applicable(&mut self, definition: &'d Definition<'a>) -> bool {
        let names: BTreeSet<&str> = definition
            .names_in_resource(self.resource_name)
            .filter(|name| self.by_name.contains_key(&(definition.kind, name)))
            .chain(definition.names_in_hook(&self.point_name, self.task_name))
            .collect();
        for name in &names {
            self.add(name, definition);
        }
        !names.is_empty()
    }
}

impl<'a> Composer<'_, 'a> {
    /// Resolves a task's inputs, and appends the references in their values to `references`.
    pub(super) fn resolve_task_inputs(
        &mut self,
        draft: &TaskSetBuilder<'_, 'a>,
        point: HookPoint,
        task_name: &str,
        handler: Option<&ResolvedHandler<'a>>,
        references: &mut Vec<LocatedReference<'a>>,
    ) -> TaskInputs {
        let handler_definitions = handler
            .map(|handler| self.handler_definitions(handler))
            .unwrap_or_default();
        let mut candidates = Candidates {
            resource_name: draft.resource_name,
            point_name: point.to_string(),
            task_name,
            by_name: BTreeMap::new(),
        };
        for definition in handler_definitions.iter() {
            candidates.add(definition.name, definition);
        }
        for definition in draft.definitions.iter() {
            candidates.add_if_applicable(definition);
        }
        for (index, definition) in self.shared_definitions.iter().enumerate() {
            if candidates.add_if_applicable(definition) {
                self.used_shared_indexes.insert(index);
            }
        }

        let mut values = BTreeMap::new();
        let mut dependencies = BTreeMap::new();
        for ((kind, name), definitions) in candidates.by_name {
            match resolve_value(name, &definitions, self.sealed_names()) {
                Ok(Some(resolved)) => {
                    let value_references = resolved.references();
                    dependencies.insert((kind, name.to_owned()), inputs_read_by(&value_references));
                    references.extend(value_references);
                    values.insert((kind, name.to_owned()), resolved.bound);
                }
                Ok(None) => {
                    if self.environment.is_some()
                        && let Some(required) = definitions.iter().find(|definition| definition.options.required)
                    {
                        let message = format!("the task `{task_name}` requires `{name}`, which has no value");
                        let error = Diagnostic::error(Code::RequiredVariable, message)
                            .help("set a variable of that name where the task is used");
                        self.diagnostics.push(error.at(required.anchor()));
                    }
                }
                Err(error) => self.diagnostics.push(error),
            }
        }
        order_inputs(values, dependencies)
    }

    /// Returns the definitions in the contexts that a handler lists under `inputs`.
    fn handler_definitions(&mut self, handler: &ResolvedHandler<'a>) -> Definitions<'a> {
        let level = Level {
            label: handler.spec.id.to_string().into(),
            spec: handler.spec,
            pointer: handler.anchor.pointer.clone(),
        };
        let mut definitions = Definitions::default();
        for (index, context) in handler.body.inputs.iter().enumerate() {
            self.add_context(&mut definitions, &level, context, &format!("inputs/{index}"));
        }
        definitions
    }
}

/// Groups the values by kind, and puts each after the inputs that it reads.
fn order_inputs(
    mut values: BTreeMap<InputKey, ResolvedVariable>,
    dependencies: BTreeMap<InputKey, BTreeSet<InputKey>>,
) -> TaskInputs {
    // Inputs that read each other in a cycle stay in name order. Evaluating them fails when the task runs.
    let order = graph::order(&dependencies).unwrap_or_else(|_| dependencies.into_keys().collect());
    let mut inputs = TaskInputs::default();
    for key in order {
        let Some(value) = values.remove(&key) else {
            continue;
        };
        let (kind, _) = key;
        match kind {
            DefinitionKind::Variable => inputs.variables.push(value),
            DefinitionKind::Env => inputs.env.push(value),
            DefinitionKind::File => inputs.files.push(value),
        }
    }
    inputs
}

fn inputs_read_by(references: &[LocatedReference<'_>]) -> BTreeSet<InputKey> {
    references
        .iter()
        .filter_map(|located| input_name(&located.reference))
        .map(|name| (DefinitionKind::Variable, name.to_owned()))
        .collect()
}

/// Returns `NAME` if the reference starts with `current.input.NAME`.
fn input_name(reference: &Reference) -> Option<&str> {
    if reference.under("current") == Some("input") {
        reference.segment(2)
    } else {
        None
    }
}
