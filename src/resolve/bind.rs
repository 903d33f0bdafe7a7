//! Gives a node's expressions their values, once the nodes before it have run.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::references::HELM_VALUES;
use super::{Blueprint, Bound, Choices, Node, NodeBody};
use crate::base::{Diagnostic, EnvId, Json, Result, Value};
use crate::expr::{Scope, Syntax, Template, WORKLOAD_NAME_ROOT};
use crate::plan::{Inputs, Outputs, Overlay};

/// What is known beyond the blueprint. Whatever is missing is unknown.
#[derive(Clone, Default)]
pub struct Known {
    /// By node.
    pub outputs: BTreeMap<String, Outputs>,
    /// Other environments' outputs, by resource.
    pub environments: BTreeMap<EnvId, BTreeMap<String, Outputs>>,
    pub secrets: BTreeMap<String, Value>,
}

pub enum Binding {
    Managed(Box<Inputs>),
    /// Nothing to apply.
    Fixed(Outputs),
}

/// The binding, and every variable's value.
pub fn bind(blueprint: &Blueprint, node: &Node, known: &Known) -> Result<(Binding, Outputs)> {
    let mut scope = scope(blueprint, node, known)?;
    let Some(Value::Map(variables)) = scope.get("var").cloned() else {
        return Ok((Binding::Fixed(Outputs::new()), Outputs::new()));
    };
    let managed = match &node.body {
        NodeBody::Managed(managed) => managed,
        NodeBody::Static => return Ok((Binding::Fixed(variables.clone()), variables)),
        NodeBody::Environment(other) => {
            return Ok((Binding::Fixed(known.environments.get(other).map(merged).unwrap_or_default()), variables));
        }
    };
    let env = managed.env.iter().map(|bound| Ok((bound.name.clone(), as_text(value_of(bound, &scope)?))));
    let files = managed.files.iter().map(|bound| Ok((bound.name.clone(), file_content(bound, &scope)?)));
    let (env, files) = (env.collect::<Result<_>>()?, files.collect::<Result<_>>()?);
    let options =
        evaluate(&managed.options, &scope, Syntax::Spec, true).map_err(|error| error.context("`providerOptions`"))?;

    let overrides = managed.overrides.iter().map(|Overlay { name, format, by_name, values, source }| {
        let values = evaluate(values, &scope, Syntax::Source, false)
            .map_err(|error| error.context(format!("Override `{name}`")))?;
        Ok(Overlay { name: name.clone(), format: *format, by_name: *by_name, values, source: source.clone() })
    });
    let overrides = overrides.collect::<Result<Vec<_>>>()?;
    // Only what the sources read is kept, so that an unrelated output or label does not re-plan the resource.
    let sources = managed.overrides.iter().filter_map(|overlay| overlay.source.as_ref()).chain([&managed.source]);
    let mentions = sources.flat_map(|source| source.mentions.iter().map(move |mention| (source, mention)));
    for (source, mention) in mentions.clone() {
        mention.reference.read(&scope).map_err(|error| source.place(mention, error))?;
    }
    scope.retain(|root, _| root == "var" || mentions.clone().any(|(_, mention)| mention.reference.root() == root));
    let inputs = Inputs {
        provider: managed.provider,
        options,
        source: managed.source.clone(),
        connection: if managed.provider.uses_connection() { blueprint.connection.clone() } else { String::new() },
        scope,
        env,
        files,
        immutable: node.variables.iter().filter(|bound| bound.immutable).map(|bound| bound.name.clone()).collect(),
        overrides,
        ignore: if managed.provider.applies_objects() { blueprint.drift.ignore.clone() } else { Vec::new() },
    };
    Ok((Binding::Managed(Box::new(inputs)), variables))
}

/// The template's own words for a state, with secrets masked. `None` if it has none, or they cannot be evaluated yet.
pub fn status_message(blueprint: &Blueprint, node: &Node, state: &str, known: &Known) -> Option<String> {
    let value =
        Template::evaluate_text(node.messages.get(state)?, Syntax::Spec, &scope(blueprint, node, known).ok()?).ok()?;
    (!value.has_unknown()).then(|| crate::base::text::plain(&value.masked()))
}

fn scope(blueprint: &Blueprint, node: &Node, known: &Known) -> Result<Scope> {
    let mut scope: Scope = blueprint.roots.iter().map(|(root, value)| (root.clone(), value.clone().into())).collect();
    scope.extend(node.workload.as_deref().map(|name| ("workload".to_owned(), Value::map([("name", name.into())]))));
    scope.insert(WORKLOAD_NAME_ROOT.into(), node.workload.as_deref().unwrap_or(&node.name).into());
    let secrets = node.secrets.iter().map(|name| (name, known.secrets.get(name).cloned().unwrap_or(Value::Unknown)));
    scope.insert("secret".into(), Value::map(secrets));
    let resources = node.reads.iter().map(|(name, other)| {
        let body = blueprint.nodes.iter().find(|node| node.name == *other).map(|node| &node.body);
        let value = match body {
            Some(NodeBody::Environment(id)) => known.environments.get(id).map(|resources| {
                let each = resources.iter().map(|(name, outputs)| (name, Value::map([("output", readable(outputs))])));
                Value::map([("output", readable(&merged(resources))), ("resource", Value::map(each))])
            }),
            _ => known.outputs.get(other).map(|outputs| Value::map([("output", readable(outputs))])),
        };
        (name, value.unwrap_or(Value::Unknown))
    });
    scope.insert("resource".into(), Value::map(resources));
    scope.insert("var".into(), Value::Map(BTreeMap::new()));
    for bound in &node.variables {
        let value = value_of(bound, &scope)?;
        if let Some(Value::Map(variables)) = scope.get_mut("var") {
            variables.insert(bound.name.clone(), value);
        }
    }
    Ok(scope)
}

fn readable(outputs: &Outputs) -> Value {
    Value::map(outputs.iter().map(|(name, value)| (name, Value::map([("value", value.clone())]))))
}

/// An environment's outputs by their names alone, leaving out any name that two of its resources have.
fn merged(resources: &BTreeMap<String, Outputs>) -> Outputs {
    let all = || resources.values().flatten();
    all()
        .filter(|(name, _)| all().filter(|(other, _)| other == name).count() == 1)
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}

fn value_of(bound: &Bound, scope: &Scope) -> Result<Value> {
    let name = &bound.name;
    let value =
        evaluate(&bound.value, scope, Syntax::Spec, false).map_err(|error| error.context(format!("`{name}`")))?;
    for choices in bound.choices.iter().filter(|_| !value.has_unknown()) {
        let allowed = choices.values.iter().map(|choice| Template::evaluate_text(choice, Syntax::Spec, scope));
        let allowed = allowed.collect::<Result<Vec<_>>>()?;
        let evaluated = Choices { values: allowed.iter().map(Value::expose_text).collect(), several: choices.several };
        if !allowed.iter().any(Value::has_unknown) && !evaluated.admit(&value.expose_text()) {
            return Err(Diagnostic::error(
                "override-restricted",
                format!("the value of `{name}` is not one of its choices"),
            )
            .help("see `options.override` where it is declared"));
        }
    }
    Ok(value.secret_if(bound.sensitive))
}

fn file_content(bound: &Bound, scope: &Scope) -> Result<Value> {
    let value = value_of(bound, scope)?;
    if value.has_unknown() {
        return Ok(value);
    }
    let text = value.expose_text();
    let bytes = match bound.value.as_str().is_some_and(Template::may_be_in) {
        true => text.into_bytes(),
        false => STANDARD.decode(text.split_whitespace().collect::<String>()).map_err(|_| {
            Diagnostic::error("invalid-value", format!("the data of the file `{}` is not base64", bound.name))
                .help("encode it")
        })?,
    };
    Ok(Value::Text(STANDARD.encode(bytes)).secret_if(value.has_secret()))
}

fn evaluate(json: &Json, scope: &Scope, syntax: Syntax, text_only: bool) -> Result<Value> {
    Ok(match json {
        Json::String(text) if text_only => as_text(Template::evaluate_text(text, syntax, scope)?),
        Json::String(text) => Template::evaluate_text(text, syntax, scope)?,
        Json::Array(items) => {
            Value::List(items.iter().map(|item| evaluate(item, scope, syntax, text_only)).collect::<Result<_>>()?)
        }
        Json::Object(map) => {
            let entries = map.iter().map(|(key, item)| match text_only && key == HELM_VALUES {
                true => Ok((key.clone(), evaluate(item, scope, Syntax::Source, false)?)),
                false => Ok((key.clone(), evaluate(item, scope, syntax, text_only)?)),
            });
            Value::Map(entries.collect::<Result<_>>()?)
        }
        other => other.clone().into(),
    })
}

fn as_text(value: Value) -> Value {
    if value.has_unknown() { Value::Unknown } else { Value::Text(value.expose_text()).secret_if(value.has_secret()) }
}
