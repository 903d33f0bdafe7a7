//! Renders an environment's resources in order, with placeholders for secrets and for outputs that are not known yet.

use std::sync::Arc;

use crate::base::{Code, Diagnostic, MASK, Redactor, Value, json};
use crate::model::plan::{Inputs, Outputs, Rendered, Stop};
use crate::model::resolve::{self, Binding, Blueprint, Generation, Node, RuntimeValues};
use crate::provider::{self, ResourceContext, Tools};
use crate::sync::plan::rendering::policy_violations;
use crate::sync::plan::secrets::learn_all;

pub struct RenderedResource<'a> {
    pub node: &'a Node,
    /// The resource's inputs. They are `None` for a resource that is only read, or that was not rendered.
    pub inputs: Option<Arc<Inputs>>,
    pub variables: Outputs,
    /// The outputs, if they follow from the inputs alone.
    pub outputs: Option<Outputs>,
    pub rendered: Result<Rendered, Diagnostic>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    All,
    /// Only the resources whose rendering can show a mistake.
    Checkable,
}

pub fn context(tools: &Tools, blueprint: &Blueprint, node: &Node, redactor: &Redactor) -> ResourceContext {
    ResourceContext::offline(tools, &blueprint.id, &blueprint.stage, &node.name, redactor)
}

/// Names a resource at the start of a message.
pub fn subject(blueprint: &Blueprint, node: &Node) -> String {
    format!("`{}`, resource `{}`", blueprint.id, node.name)
}

pub async fn render_all<'a>(
    tools: &Tools,
    blueprint: &'a Blueprint,
    redactor: &Redactor,
    selection: Selection,
) -> Vec<RenderedResource<'a>> {
    let mut known = RuntimeValues::default();
    let mut all = Vec::new();
    let mut memory = 0;
    for node in &blueprint.nodes {
        for name in &node.secrets {
            known.secrets.insert(name.clone(), Value::from(MASK).secret_if(true));
        }
        let mut resource = render_one(
            blueprint,
            node,
            &known,
            &context(tools, blueprint, node, redactor),
            selection,
        )
        .await;
        // All of the environment's renderings are in memory together, so they share one limit.
        let objects = resource.rendered.iter().flat_map(Rendered::objects);
        memory += objects.map(|(_, object)| json::memory(object)).sum::<usize>();
        if let Err(error) = tools.config.limits.check_render_memory(memory) {
            resource.rendered = Err(error);
            all.push(resource);
            break;
        }
        if let Some(outputs) = &resource.outputs {
            known.outputs.insert(node.name.clone(), outputs.clone());
        }
        all.push(resource);
    }
    all
}

async fn render_one<'a>(
    blueprint: &Blueprint,
    node: &'a Node,
    known: &RuntimeValues,
    cx: &ResourceContext,
    selection: Selection,
) -> RenderedResource<'a> {
    let mut resource = RenderedResource {
        node,
        inputs: None,
        variables: Outputs::new(),
        outputs: None,
        rendered: Ok(Rendered::default()),
    };
    let (binding, variables) = match resolve::bind(blueprint, node, known) {
        Ok(bound) => bound,
        Err(error) => {
            resource.rendered = Err(explain(error.into()));
            return resource;
        }
    };
    learn_all(variables.values(), &cx.redactor);
    resource.variables = variables;
    match binding {
        Binding::Fixed(outputs) => resource.outputs = Some(outputs),
        Binding::Managed(inputs) => {
            learn_all(&inputs.secrets(), &cx.redactor);
            let provider = cx.tools.provider(inputs.provider);
            resource.outputs = provider.predict_outputs(&inputs, cx);
            let is_selected =
                selection == Selection::All || provider::capabilities(inputs.provider).is_validated_with_values;
            if is_selected && !inputs.sources().any(|source| source.unfetched) {
                resource.rendered = provider.render(&inputs, None, cx).await.map_err(explain);
                resource.inputs = Some(Arc::from(inputs));
            }
        }
    }
    resource
}

fn explain(stop: Stop) -> Diagnostic {
    match stop {
        Stop::Fail(error) | Stop::Retry(error) => error,
        Stop::UnknownOutput => Diagnostic::notice(
            Code::NotChecked,
            "it cannot be rendered before the resources that it reads are applied",
        ),
        _ => Diagnostic::error(Code::Interrupted, "the render was interrupted").help("run the command again"),
    }
}

/// Returns the errors and warnings from rendering, and the violations of the policies.
pub fn problems(
    generation: &Generation,
    blueprint: &Blueprint,
    resources: &[RenderedResource<'_>],
    redactor: &Redactor,
) -> Vec<Diagnostic> {
    let mut all = Vec::new();
    for resource in resources {
        let mut own = Vec::new();
        match &resource.rendered {
            Ok(rendered) => {
                own.extend(
                    rendered
                        .warnings
                        .iter()
                        .map(|warning| warning.clone().redacted(redactor)),
                );
                own.extend(policy_violations(generation, blueprint, rendered, redactor));
            }
            Err(error) => own.push(error.clone().redacted(redactor)),
        }
        for problem in own {
            all.push(
                problem
                    .context(subject(blueprint, resource.node))
                    .or_at(&blueprint.origin.at("/metadata/name")),
            );
        }
    }
    all
}
