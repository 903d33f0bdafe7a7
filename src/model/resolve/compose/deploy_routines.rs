//! Finishes routines once all nodes exist. For a deploy routine, which applies resources again, that means finding the
//! nodes that it deploys and the variables that its inputs set there.

use super::Composer;
use super::routines::DraftRoutine;
use crate::base::text::{plain, suggest};
use crate::base::{Code, Diagnostic, Result};
use crate::model::resolve::definitions::ResourceSelector;
use crate::model::resolve::{Node, Routine, RoutineInput};
use crate::model::spec::{ValueType, WorkType};

impl<'a> Composer<'_, 'a> {
    /// Attaches an action or a schedule to `routine_node`. For a deploy action, it also connects the action's inputs to
    /// the environment's resources, which are `resource_nodes`.
    pub(super) fn finish_routine(
        &mut self,
        draft: &DraftRoutine<'a>,
        routine_node: Node,
        resource_nodes: &[Node],
    ) -> Routine {
        let mut routine = draft.routine.clone();
        if !routine_node.name.is_empty() {
            routine.resource = Some(routine_node.name.clone());
        }
        routine.node = routine_node;
        if routine.kind != WorkType::Deploy {
            return routine;
        }

        let managed_nodes: Vec<&Node> = resource_nodes.iter().filter(|node| node.managed().is_some()).collect();
        for node in &managed_nodes {
            if deploys_node(draft, routine.resource.as_deref(), node) {
                routine.deploys.insert(node.name.clone());
                for input in &mut routine.inputs {
                    connect_input(input, node);
                }
            }
        }

        // A template alone is not checked, because an Environment can add resources and variables.
        if self.environment.is_some() {
            self.check_reconcile_resources(draft, &managed_nodes);
            for input in &routine.inputs {
                if let Err(error) = check_connected_input(input, draft) {
                    self.report(error.at(draft.node.anchor.clone()));
                }
            }
        }
        routine
    }

    /// Reports each name in `reconcileResources` that is not a managed resource.
    fn check_reconcile_resources(&mut self, draft: &DraftRoutine<'a>, managed_nodes: &[&Node]) {
        let entry_names = || managed_nodes.iter().map(|node| node.entry_name());
        for resource in draft.reconcile_resources {
            let name = &resource.name;
            if !entry_names().any(|entry_name| entry_name == name) {
                let error = Diagnostic::error(
                    Code::UnknownReference,
                    format!("there is no resource `{name}` to deploy"),
                )
                .help(suggest(name, entry_names(), "remove it"));
                self.report(error.at(draft.node.anchor.clone()));
            }
        }
    }
}

/// Returns whether a deploy routine deploys `node`. A resource's own routine deploys only that resource.
fn deploys_node(draft: &DraftRoutine<'_>, own_resource: Option<&str>, node: &Node) -> bool {
    if let Some(own_resource) = own_resource {
        return own_resource == node.name;
    }
    let listed = draft.reconcile_resources;
    listed.is_empty() || listed.iter().any(|resource| resource.name == node.entry_name())
}

/// Records which variables of `node` an input sets. The input takes on their restrictions, type and sensitivity.
fn connect_input(input: &mut RoutineInput, node: &Node) {
    for name in selected_variable_names(input, node) {
        let variable = node.variable(&name);
        // The source folder's entry, if there is one, says whether the source marks the variable as sensitive.
        let declared_by_source = node
            .managed()
            .and_then(|managed| managed.source.declared_variables.get(&name));
        if variable.is_none() && declared_by_source.is_none() {
            continue;
        }
        input.sensitive |= variable.is_some_and(|variable| variable.sensitive) || declared_by_source == Some(&true);
        if let Some(rules) = node.variable_rules.get(&name) {
            input.sensitive |= rules.sensitive;
            input.limits.extend_from_slice(&rules.limits);
            if input.value_type == ValueType::default()
                && let Some(value_type) = rules.value_type
            {
                input.value_type = value_type;
            }
        }
        input.node_variables.push((node.name.clone(), name));
    }
}

/// Returns the variable names that an input's selectors give it in `node`, or its own name if it has no selectors.
fn selected_variable_names(input: &RoutineInput, node: &Node) -> Vec<String> {
    if input.selectors.is_empty() {
        return vec![input.name.clone()];
    }
    input
        .selectors
        .iter()
        .filter_map(|selector| ResourceSelector::parse(selector)?.name_in(node.entry_name(), &input.name))
        .map(str::to_owned)
        .collect()
}

/// Checks that an input sets some variable, and that the variables that it sets allow its default.
fn check_connected_input(input: &RoutineInput, draft: &DraftRoutine<'_>) -> Result<()> {
    if input.node_variables.is_empty() {
        let message = format!("the input `{}` reaches no resource", input.name);
        return Err(
            Diagnostic::error(Code::UnusedVariable, message).help("name it after a variable that a resource takes")
        );
    }
    let Some(default) = &input.default else {
        return Ok(());
    };
    let default = plain(&default.value);

    // If the routine restricts the input, that limit comes first. It applies to supplied values, not to the default.
    let has_own_limit = draft
        .routine
        .inputs
        .iter()
        .any(|declared| declared.name == input.name && !declared.limits.is_empty());
    let mut resource_limits = input.limits.iter().skip(usize::from(has_own_limit));
    if resource_limits.any(|limit| !limit.allows(&default)) {
        let message = format!("a resource does not allow this value for `{}`", input.name);
        return Err(
            Diagnostic::error(Code::OverrideRestricted, message).help("see `options.override` where it is declared")
        );
    }
    Ok(())
}
