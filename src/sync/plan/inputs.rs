//! Evaluates a resource's expressions, which gives the inputs for its provider or for its tasks.

use super::replan;
use super::resource::deployment_of;
use super::secrets::learn_all;
use crate::base::{Code, EnvId, Result};
use crate::model::plan::{Inputs, Outputs, Stop, Workflow};
use crate::model::resolve::{self, Binding, Blueprint, Node, RuntimeValues};
use crate::provider::Purpose;
use crate::sync::context::Run;

/// Returns what a resource is to be deployed with, given the outputs of the resources before it in this run.
pub async fn for_deploy(run: &Run<'_>, blueprint: &Blueprint, node: &Node) -> Result<Binding, Stop> {
    let mut binding = bind(run, blueprint, node, &mut run.known())?;
    if let Binding::Managed(inputs) = &mut binding {
        let waits_for_others = !node.needs.is_empty() || !blueprint.depends_on.is_empty();
        match read_from_target(run, blueprint, inputs).await {
            // What comes before this resource may create the missing value, and a preview applies nothing.
            Err(Stop::Retry(error))
                if error.code == Code::NotFound && run.purpose == Purpose::Preview && waits_for_others =>
            {
                return Err(Stop::UnknownOutput);
            }
            result => result?,
        }
        replan::complete_inputs(run, blueprint, node, inputs);
    }
    Ok(binding)
}

/// Adds the values that a resource takes from its target to its inputs.
pub async fn read_from_target(run: &Run<'_>, blueprint: &Blueprint, inputs: &mut Inputs) -> Result<(), Stop> {
    let tools = run.tools();
    let provider = tools.provider(inputs.provider);
    inputs.from_target = provider.read_from_target(inputs, &blueprint.id.project, tools).await?;
    learn_all(&inputs.from_target, &run.redactor);
    Ok(())
}

/// Reads a resource's secrets into `known`, and evaluates its expressions.
pub fn bind(run: &Run<'_>, blueprint: &Blueprint, node: &Node, known: &mut RuntimeValues) -> Result<Binding> {
    read_secrets(run, blueprint, node, known)?;
    let (mut binding, variables) = resolve::bind(blueprint, node, known)?;
    learn_all(variables.values(), &run.redactor);
    if let Binding::Managed(inputs) = &mut binding {
        learn_all(&inputs.secrets(), &run.redactor);
        // Hooks run in the source folder, and may read any file in it.
        if inputs.workflow.is_none()
            && let Some(source) = run.tools().provider(inputs.provider).narrow_source(inputs)
            && !were_applied(run, blueprint, node, inputs)
        {
            inputs.source = source.into();
        }
    }
    Ok(binding)
}

/// Returns whether exactly these inputs were last applied, or rolled back. Narrowing them would then look like a change.
fn were_applied(run: &Run<'_>, blueprint: &Blueprint, node: &Node, inputs: &Inputs) -> bool {
    let Some(record) = run.store().env(&blueprint.id) else {
        return false;
    };
    let Some((_, last)) = deployment_of(&record, &node.name, inputs) else {
        return false;
    };
    let digest = inputs.digest();
    let rolled_back = last.rolled_back_inputs.as_ref();
    last.inputs.digest() == digest || rolled_back.is_some_and(|(rolled_back, _)| *rolled_back == digest)
}

fn read_secrets(run: &Run<'_>, blueprint: &Blueprint, node: &Node, known: &mut RuntimeValues) -> Result<()> {
    let tools = run.tools();
    for name in &node.secrets {
        // After a reload, a sync may begin before the repository has been read under the new grants.
        if run.purpose == Purpose::Sync {
            tools
                .config
                .check_secret(name, &blueprint.stage, &blueprint.id.project)?;
        }
        if let Some(secret) = tools.connections.secret(name)? {
            known.secrets.insert(name.clone(), secret);
        }
    }
    learn_all(known.secrets.values(), &run.redactor);
    Ok(())
}

/// The tasks of an action or of the environment's own hooks, with the values that they read.
pub struct BoundTasks {
    /// The workflow is `None` if there are no tasks.
    pub workflow: Option<Workflow>,
    pub known: RuntimeValues,
}

/// Evaluates what tasks read. A resource that this run has not deployed yet counts with its recorded outputs.
///
/// `given` has the values that somebody passed to an action.
pub fn bind_tasks(run: &Run<'_>, blueprint: &Blueprint, node: &Node, given: Outputs) -> Result<BoundTasks> {
    let mut known = run.known().clone();
    let recorded = run.record().outputs();
    for (name, outputs) in recorded {
        if !outputs.is_empty() {
            known.outputs.entry(name).or_insert(outputs);
        }
    }
    known
        .action_variables
        .entry(node.name.clone())
        .or_default()
        .extend(given);
    read_secrets(run, blueprint, node, &mut known)?;
    let workflow = resolve::bind_flow(blueprint, node, &known)?;
    if let Some(workflow) = &workflow {
        learn_all(workflow.scope.values(), &run.redactor);
    }
    Ok(BoundTasks { workflow, known })
}

/// Evaluates a node's tasks with the outputs in the store, which nothing that is being previewed can have changed.
pub fn bind_tasks_as_stored(run: &Run<'_>, blueprint: &Blueprint, node: &Node) -> Result<Option<Workflow>> {
    let stored_outputs = |id: &EnvId| run.store().env(id).map(|record| record.outputs());
    let dependencies = blueprint.depends_on.iter();
    let mut known = RuntimeValues {
        outputs: stored_outputs(&blueprint.id).unwrap_or_default(),
        environments: dependencies
            .filter_map(|id| Some((id.clone(), stored_outputs(id)?)))
            .collect(),
        ..RuntimeValues::default()
    };
    read_secrets(run, blueprint, node, &mut known)?;
    let workflow = resolve::bind_flow(blueprint, node, &known)?;
    if let Some(workflow) = &workflow {
        learn_all(workflow.scope.values(), &run.redactor);
    }
    Ok(workflow)
}
