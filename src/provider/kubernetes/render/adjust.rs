//! Applies the options that change rendered objects, whatever their source: `skip`, `substitute` and `commonMetadata`.

use std::collections::BTreeMap;

use super::Sources;
use crate::base::json::{self, text};
use crate::base::{Json, Result, Value};
use crate::model::source::check_identity;
use crate::model::source::envsubst::{IfUnset, Substituter};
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

pub fn substitute(sources: &Sources<'_>, objects: &mut [Json], settings: &Substitution) -> Result<()> {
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
    let redactor = &sources.cx.redactor;
    for (name, text) in &settings.variables {
        let value = Value::from(text.as_str()).secret_if(redactor.finds_secret_in(text));
        variables.insert(name.clone(), value);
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
        substituter
            .substitute_object(object)
            .map_err(|error| error.context(&label))?;
        check_identity(object).map_err(|(error, _pointer)| error.context(&label))?;
        memory += json::memory(object);
        substituter.limits.check_render_memory(memory)?;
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
