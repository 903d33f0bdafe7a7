//! Evaluates a node's expressions during a run, once the nodes that it reads have produced their outputs.

use std::collections::BTreeMap;

use super::{Blueprint, Managed, Node, NodeBody, Routine};
use crate::base::expr::{Scope, Syntax, Template, WORKLOAD_NAME_ROOT};
use crate::base::text::plain;
use crate::base::{EnvId, Json, Result, Value};
use crate::model::plan::{Inputs, Outputs, ResolvedOverride, Workflow, evaluate_json, tasks};

/// The connection name that is recorded for a resource that deploys to a cluster created by its own environment.
const OWN_CLUSTER_CONNECTION: &str = "(its own cluster)";

/// The values that expressions can read and that a blueprint does not contain. A value that is missing here evaluates
/// to `Value::Unknown`.
#[derive(Clone, Default)]
pub struct RuntimeValues {
    /// The outputs of this environment's nodes, by node name.
    pub outputs: BTreeMap<String, Outputs>,
    /// The outputs of other environments, by environment and then by resource.
    pub environments: BTreeMap<EnvId, BTreeMap<String, Outputs>>,
    /// The config file's secrets, by name.
    pub secrets: BTreeMap<String, Value>,
    /// The variables that an action has set, by node name. They replace the values in the blueprint.
    pub action_variables: BTreeMap<String, Outputs>,
}

/// A node whose expressions have been evaluated.
pub enum Binding {
    /// A provider must apply these inputs.
    Managed(Box<Inputs>),
    /// There is nothing to apply, and these are the node's outputs.
    Fixed(Outputs),
}

/// Evaluates a node. Returns its binding and the value of each of its variables.
pub fn bind(blueprint: &Blueprint, node: &Node, runtime: &RuntimeValues) -> Result<(Binding, Outputs)> {
    let scope = node_scope(blueprint, node, runtime)?;
    let variables = match scope.get("var") {
        Some(Value::Map(variables)) => variables.clone(),
        _ => Outputs::new(),
    };
    let binding = match &node.body {
        NodeBody::Managed(managed) => {
            let inputs = provider_inputs(blueprint, node, managed, runtime, scope)?;
            Binding::Managed(Box::new(inputs))
        }
        NodeBody::Static => Binding::Fixed(variables.clone()),
        NodeBody::Environment(id) => {
            let outputs = runtime.environments.get(id).map(unambiguous_outputs);
            Binding::Fixed(outputs.unwrap_or_default())
        }
    };
    Ok((binding, variables))
}

/// Evaluates the node of an environment's hooks or of an action. Returns `None` if the node has no tasks.
pub fn bind_flow(blueprint: &Blueprint, node: &Node, runtime: &RuntimeValues) -> Result<Option<Workflow>> {
    let scope = node_scope(blueprint, node, runtime)?;
    Ok(workflow(blueprint, node, &scope))
}

/// Returns the values of a routine's inputs: the `supplied` values, and the evaluated defaults of the other inputs.
pub fn routine_values(
    blueprint: &Blueprint,
    routine: &Routine,
    runtime: &RuntimeValues,
    supplied: &Outputs,
) -> Result<Outputs> {
    let scope = node_scope(blueprint, &routine.node, runtime)?;
    let mut values = supplied.clone();
    for input in &routine.inputs {
        if !supplied.contains_key(&input.name)
            && let Some(default) = &input.default
        {
            let value = tasks::require_known(default.evaluate(&scope)?, &input.name)?;
            values.insert(input.name.clone(), value.secret_if(input.sensitive));
        }
    }
    Ok(values)
}

/// Returns the status message that the specs give a node for `state`, with secrets masked. Returns `None` if there is
/// no such message, or if it cannot be evaluated yet.
pub fn status_message(blueprint: &Blueprint, node: &Node, state: &str, runtime: &RuntimeValues) -> Option<String> {
    let text = node.messages.get(state)?;
    let scope = node_scope(blueprint, node, runtime).ok()?;
    let message = Template::evaluate_text(text, Syntax::Spec, &scope).ok()?;
    if message.has_unknown() {
        return None;
    }
    Some(plain(&message.masked()))
}

fn provider_inputs(
    blueprint: &Blueprint,
    node: &Node,
    managed: &Managed,
    runtime: &RuntimeValues,
    scope: Scope,
) -> Result<Inputs> {
    let workflow = workflow(blueprint, node, &scope);
    let env = managed
        .env
        .iter()
        .map(|env| env.evaluate_as_env(&scope))
        .collect::<Result<_>>()?;
    let files = managed
        .files
        .iter()
        .map(|file| file.evaluate_as_file(&scope))
        .collect::<Result<_>>()?;
    let options = evaluate_json(&managed.options, &scope, Syntax::Spec, true)
        .map_err(|error| error.context("`providerOptions`"))?;
    let overrides = managed
        .overrides
        .iter()
        .map(|overlay| evaluate_override(overlay, &scope))
        .collect::<Result<_>>()?;
    let scope = scope_for_sources(managed, scope)?;

    let connection = if managed.cluster.is_some() {
        OWN_CLUSTER_CONNECTION.to_owned()
    } else if managed.capabilities.uses_connection {
        blueprint.connection.clone()
    } else {
        String::new()
    };
    let cluster = managed
        .cluster
        .as_ref()
        .map(|resource_name| kubeconfig_of(resource_name, node, runtime).unwrap_or(Value::Unknown));
    let immutable = node
        .variables
        .iter()
        .filter(|variable| variable.immutable)
        .map(|variable| variable.name.clone())
        .collect();
    let ignore = if managed.capabilities.applies_objects {
        blueprint.drift.ignore.clone()
    } else {
        Vec::new()
    };
    Ok(Inputs {
        provider: managed.provider,
        options,
        source: managed.source.clone(),
        connection,
        cluster,
        workflow,
        agent: managed.agent.clone(),
        scope,
        env,
        files,
        immutable,
        overrides,
        checkout: None,
        dependencies: None,
        revision: None,
        from_target: None,
        ignore,
    })
}

fn evaluate_override(overlay: &ResolvedOverride<Json>, scope: &Scope) -> Result<ResolvedOverride<Value>> {
    let values = evaluate_json(&overlay.values, scope, Syntax::Source, false)
        .map_err(|error| error.context(format!("Override `{}`", overlay.name)))?;
    Ok(ResolvedOverride {
        name: overlay.name.clone(),
        format: overlay.format,
        by_name: overlay.by_name,
        values,
        source: overlay.source.clone(),
    })
}

/// Checks that every reference in the source files can be read, and drops the roots that no file reads.
///
/// The scope is part of the inputs' digest, so an unread output or label in it would cause needless plans.
fn scope_for_sources(managed: &Managed, mut scope: Scope) -> Result<Scope> {
    let override_sources = managed.overrides.iter().filter_map(|overlay| overlay.source.as_ref());
    let mut used_roots = vec!["var"];
    for source in override_sources.chain([&managed.source]) {
        for mention in &source.reference_sites {
            let reference = &mention.reference;
            reference
                .read(&scope)
                .map_err(|error| source.point_at(mention, error))?;
            if !used_roots.contains(&reference.root()) {
                used_roots.push(reference.root());
            }
        }
    }
    scope.retain(|root, _| used_roots.contains(&root.as_str()));
    Ok(scope)
}

/// Returns the `kubeconfig` output of the resource that `node` names in `cluster`, if that output exists yet.
fn kubeconfig_of(resource_name: &str, node: &Node, runtime: &RuntimeValues) -> Option<Value> {
    let cluster_node = node.referenced_nodes.get(resource_name)?;
    runtime.outputs.get(cluster_node)?.get("kubeconfig").cloned()
}

/// Returns the node's tasks with the part of `full_scope` that they read, so that no other change runs them again.
fn workflow(blueprint: &Blueprint, node: &Node, full_scope: &Scope) -> Option<Workflow> {
    let flow = node.flow.clone()?;
    let mut scope = Scope::new();
    for reference in &flow.reads {
        copy_path(full_scope, &mut scope, &reference.0);
    }
    for root in ["var", "trigger"] {
        copy_path(full_scope, &mut scope, &[root.to_owned()]);
    }
    let source = node.managed().map(|managed| managed.source.clone()).unwrap_or_default();
    Some(Workflow {
        task_set: flow,
        scope,
        connection: blueprint.connection.clone(),
        source,
    })
}

/// Copies the value at `path` from one scope to another. If the path goes through something other than a map, that
/// value is copied whole.
fn copy_path(from: &Scope, to: &mut Scope, path: &[String]) {
    let Some((key, rest)) = path.split_first() else {
        return;
    };
    match from.get(key) {
        Some(Value::Map(inner_from)) if !rest.is_empty() => {
            if let Value::Map(inner_to) = to.entry(key.clone()).or_insert_with(|| Value::Map(Scope::new())) {
                copy_path(inner_from, inner_to, rest);
            }
        }
        Some(value) => {
            to.insert(key.clone(), value.clone());
        }
        None => {}
    }
}

/// Builds the scope that a node's expressions are evaluated in, including the values of its variables.
fn node_scope(blueprint: &Blueprint, node: &Node, runtime: &RuntimeValues) -> Result<Scope> {
    let mut scope = scope_of_roots(&blueprint.roots);
    if let Some(workload) = node.workload.as_deref() {
        scope.insert("workload".into(), Value::map([("name", workload.into())]));
    }
    let workload_name = node.workload.as_deref().unwrap_or(&node.name);
    scope.insert(WORKLOAD_NAME_ROOT.into(), workload_name.into());

    let secrets = node.secrets.iter().map(|name| {
        let secret = runtime.secrets.get(name).cloned();
        (name, secret.unwrap_or(Value::Unknown))
    });
    scope.insert("secret".into(), Value::map(secrets));

    let resources = node.referenced_nodes.iter().map(|(resource_name, node_name)| {
        let outputs = resource_value(blueprint, node_name, runtime);
        (resource_name, outputs.unwrap_or(Value::Unknown))
    });
    scope.insert("resource".into(), Value::map(resources));

    let set_by_action = runtime.action_variables.get(&node.name).cloned().unwrap_or_default();
    scope.insert("var".into(), Value::Map(set_by_action.clone()));
    for variable in &node.variables {
        if set_by_action.contains_key(&variable.name) {
            continue;
        }
        // Each value joins the scope at once, because later variables may read it.
        let value = variable.evaluate(&scope)?;
        if let Some(Value::Map(variables)) = scope.get_mut("var") {
            variables.insert(variable.name.clone(), value);
        }
    }
    Ok(scope)
}

/// Builds a scope that contains only the `environment`, `target` and `trigger` roots.
pub(super) fn scope_of_roots(roots: &BTreeMap<String, Json>) -> Scope {
    roots
        .iter()
        .map(|(root, value)| (root.clone(), value.clone().into()))
        .collect()
}

/// Returns the value that `resource.NAME` has for a node, or `None` if the node has no outputs yet.
fn resource_value(blueprint: &Blueprint, node_name: &str, runtime: &RuntimeValues) -> Option<Value> {
    let node = blueprint.nodes.iter().find(|node| node.name == node_name);
    match node.map(|node| &node.body) {
        Some(NodeBody::Environment(id)) => runtime.environments.get(id).map(environment_value),
        _ => runtime.outputs.get(node_name).map(tasks::resource_scope_value),
    }
}

/// Returns the value of a resource that stands for another environment. An expression can read an output of that
/// environment as `output.NAME`, or as `resource.RESOURCE.output.NAME` if several resources have an output `NAME`.
fn environment_value(outputs_by_resource: &BTreeMap<String, Outputs>) -> Value {
    let mut value = tasks::resource_scope_value(&unambiguous_outputs(outputs_by_resource));
    if let Value::Map(fields) = &mut value {
        let resources = outputs_by_resource
            .iter()
            .map(|(name, outputs)| (name, tasks::resource_scope_value(outputs)));
        fields.insert("resource".into(), Value::map(resources));
    }
    value
}

/// Merges the outputs of an environment's resources, and leaves out any name that more than one resource has.
fn unambiguous_outputs(outputs_by_resource: &BTreeMap<String, Outputs>) -> Outputs {
    let is_unique = |name: &str| {
        let resources_with_name = outputs_by_resource
            .values()
            .filter(|outputs| outputs.contains_key(name));
        resources_with_name.count() == 1
    };
    outputs_by_resource
        .values()
        .flatten()
        .filter(|(name, _)| is_unique(name))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
