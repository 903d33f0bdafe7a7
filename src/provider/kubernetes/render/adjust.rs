//! Applies the options that change rendered objects, whatever their source: `skip`, `substitute` and `commonMetadata`.

use std::collections::BTreeMap;

use super::{Sources, decode_base64};
use crate::base::json::{self, text};
use crate::base::{Code, Diagnostic, Json, Result, Value};
use crate::model::source::envsubst::{IfUnset, Substituter};
use crate::model::source::{Layout, check_identity};
use crate::model::spec::{CommonMetadata, ObjectFilter, Substitution};
use crate::provider::ResourceContext;
use crate::provider::kubernetes::value_sources::Use;

/// Removes the objects that match a filter. `chart_templates` is empty, or has each object's template.
pub fn skip_objects(
    objects: &mut Vec<Json>,
    chart_templates: &mut Vec<String>,
    filters: &[ObjectFilter],
    cx: &ResourceContext,
) {
    for index in (0..objects.len()).rev() {
        if filters.iter().any(|filter| filter.matches(&objects[index])) {
            cx.note(&format!(
                "leaving out {}, which `skip` matches",
                label(&objects.remove(index))
            ));
            if !chart_templates.is_empty() {
                chart_templates.remove(index);
            }
        }
    }
}

pub fn substitute(
    sources: &Sources<'_>,
    objects: &mut [Json],
    settings: &Substitution,
    warnings: &mut Vec<Diagnostic>,
) -> Result<()> {
    let mut variables = BTreeMap::new();
    let mut if_unset = if settings.allow_unset {
        IfUnset::Empty
    } else {
        IfUnset::Error
    };
    for (index, entry) in settings.from.iter().enumerate() {
        match sources.value_source(entry, Use::Variables, index)? {
            Some(Value::Map(more)) => variables.extend(more),
            // What was not read may override any earlier variable.
            Some(_) => {
                variables.clear();
                if_unset = IfUnset::Unknown;
            }
            None => {}
        }
    }
    for (name, text) in &settings.variables {
        variables.insert(name.clone(), Value::from(text.as_str()));
    }
    // A ConfigMap's value is secret too if it was encrypted, or came from a secret through an expression.
    for value in variables.values_mut() {
        let is_secret = sources.cx.redactor.finds_secret_in(&value.expose_text());
        *value = value.clone().secret_if(is_secret);
    }
    if variables.is_empty() && if_unset != IfUnset::Unknown && !settings.always {
        return Ok(());
    }

    let substituter = Substituter {
        variables: &variables,
        if_unset,
        limits: &sources.cx.tools.config.limits,
        on_secret: &|secret| sources.add_secret(secret),
    };
    let mut memory = 0;
    for object in objects {
        let label = label(object);
        if sources.inputs.source.layout() == Layout::Chart && has_encoded_variable(object, &variables) {
            let message = format!("{label} keeps a `${{…}}`, because a chart's Secrets are not substituted");
            warnings.push(Diagnostic::warning(Code::IgnoredKey, message).help("pass the value in `helm.valuesFrom`"));
        }
        let original = object.clone();
        let result = substituter.substitute_object(object);
        guard_secrets_with_dollar_signs(sources, &substituter, &original, result.is_err())
            .and(result)
            .map_err(|error| error.context(&label))?;
        check_identity(object).map_err(|(error, _pointer)| error.context(&label))?;
        memory += json::memory(object);
        substituter.limits.check_render_memory(memory)?;
    }
    Ok(())
}

/// Returns whether the object is a Secret whose base64 data names one of the variables.
fn has_encoded_variable(object: &Json, variables: &BTreeMap<String, Value>) -> bool {
    let names_variable = |content: String| variables.keys().any(|name| content.contains(&format!("${{{name}")));
    object["kind"] == "Secret"
        && json::entries(&object["data"]).any(|(_, value)| decode_base64(text(value)).is_some_and(names_variable))
}

/// Keeps a secret hidden if it has a `$` that substitution acts on. What it becomes is masked, and if `has_failed` and
/// the secret is the cause, the error that is returned quotes none of it.
fn guard_secrets_with_dollar_signs(
    sources: &Sources<'_>,
    substituter: &Substituter<'_>,
    original: &Json,
    has_failed: bool,
) -> Result<()> {
    let guard = |inner| guard_secrets_with_dollar_signs(sources, substituter, inner, has_failed);
    let text = match original {
        Json::Array(items) => return items.iter().try_for_each(guard),
        Json::Object(map) => return map.values().try_for_each(guard),
        Json::String(text) if text.contains('$') => text,
        _ => return Ok(()),
    };
    let masked = sources.cx.redactor.redact(text);
    if masked.matches('$').count() == text.matches('$').count() {
        return Ok(());
    }
    match substituter.expand(text) {
        Ok(expanded) if expanded != *text => sources.add_secret(expanded),
        Err(_) if has_failed => {
            let message = "a secret value has a `${…}` that cannot be substituted";
            return Err(Diagnostic::error(Code::InvalidValue, message)
                .help("write `$${` in it, or annotate the object `kustomize.toolkit.fluxcd.io/substitute: disabled`"));
        }
        _ => {}
    }
    Ok(())
}

pub fn add_common_metadata(objects: &mut [Json], metadata: &CommonMetadata) {
    for object in objects {
        for (section, entries) in [("labels", &metadata.labels), ("annotations", &metadata.annotations)] {
            for (key, value) in entries {
                json::set(object, &["metadata", section, key], value.as_str().into());
            }
        }
    }
}

fn label(object: &Json) -> String {
    format!("{} `{}`", text(&object["kind"]), text(&object["metadata"]["name"]))
}
