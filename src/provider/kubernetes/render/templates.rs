//! Processes OpenShift Templates. A parameter takes its value from a variable or its default, or is generated once.

use std::collections::BTreeMap;

use super::{Sources, decode_base64, normalise};
use crate::base::json::{self, text};
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Digest, Json, Placeholder, Value};
use crate::model::plan::{Rendered, Stop};
use crate::model::source::openshift::{self, Parameter};
use crate::model::source::{Schemas, check_identity};
use crate::model::spec::{KubernetesOptions, TemplateStrategy};
use crate::provider::Purpose;
use crate::provider::kubernetes::fields;

/// Text by parameter name.
type ParameterValues = BTreeMap<String, String>;

/// Replaces each Template in `manifests` with its objects.
///
/// `rendered.generated` comes in with the values that were generated for the earlier rendering, and gains the new ones.
/// `rendered` also gains the Templates' messages and warnings.
pub async fn process(
    sources: &Sources<'_>,
    manifests: Vec<Json>,
    options: &KubernetesOptions,
    rendered: &mut Rendered,
) -> Result<Vec<Json>, Stop> {
    let mut objects = Vec::new();
    for mut manifest in manifests {
        openshift::modernise(&mut manifest);
        if openshift::is_template(&manifest) {
            objects.extend(process_template(sources, &manifest, options, rendered).await?);
        } else {
            objects.push(manifest);
        }
    }
    Ok(objects)
}

/// Returns the objects to apply for one Template.
async fn process_template(
    sources: &Sources<'_>,
    template: &Json,
    options: &KubernetesOptions,
    rendered: &mut Rendered,
) -> Result<Vec<Json>, Stop> {
    let template_name = text(&template["metadata"]["name"]);
    let in_template = |error: Diagnostic| error.context(format!("the Template `{template_name}`"));
    let parameters = openshift::parameters(template).map_err(in_template)?;
    let variables: BTreeMap<&String, &Value> = sources
        .inputs
        .variables()
        .filter(|(_, value)| !value.expose_text().is_empty())
        .collect();
    if options.template_strategy == Some(TemplateStrategy::Save) {
        let saved_template = template_to_save(template.clone(), &variables).map_err(in_template)?;
        return Ok(vec![saved_template]);
    }

    let mut values = ParameterValues::new();
    for parameter in &parameters {
        let value = match variables.get(&parameter.name) {
            Some(variable) => variable.expose_text(),
            None => parameter.default.clone(),
        };
        values.insert(parameter.name.clone(), value);
    }
    let (to_generate, left_empty): (Vec<&Parameter>, Vec<&Parameter>) = parameters
        .iter()
        .filter(|parameter| values[&parameter.name].is_empty())
        .partition(|parameter| parameter.generated_from.is_some());
    refuse_required(&left_empty).map_err(in_template)?;
    generate_values(sources, template, &to_generate, &mut values, options, rendered).await?;

    let (mut objects, message) = openshift::process(template, &values);
    if let Some(message) = message {
        rendered.message = Some(match rendered.message.take() {
            Some(earlier_messages) => format!("{earlier_messages}\n{message}"),
            None => message,
        });
    }
    for object in &mut objects {
        check_identity(object).map_err(|(error, _pointer)| in_template(error))?;
        drop_unknown_fields(sources, object, &mut rendered.warnings);
    }
    Ok(objects)
}

/// Fails if any of the parameters that have no value is required.
fn refuse_required(empty_parameters: &[&Parameter]) -> Result<(), Diagnostic> {
    let missing: Vec<&str> = empty_parameters
        .iter()
        .filter(|parameter| parameter.required)
        .map(|parameter| parameter.name.as_str())
        .collect();
    let Some(first) = missing.first() else {
        return Ok(());
    };
    let message = format!("it requires {}", list(&missing, 10));
    let help = format!("add `{{name: {first}, value: …}}` to the Environment's `variables`");
    Err(Diagnostic::error(Code::RequiredVariable, message).help(help))
}

/// Drops the fields that the object's kind does not have, as OpenShift does. Only an offline command warns of them.
fn drop_unknown_fields(sources: &Sources<'_>, object: &mut Json, warnings: &mut Vec<Diagnostic>) {
    let dropped = Schemas::drop_unknown(object);
    if sources.cx.purpose != Purpose::Offline {
        return;
    }
    for (warning, pointer) in dropped {
        let reader = sources.cx.reader(sources.inputs);
        warnings.push(sources.inputs.source.locate_field(&reader, object, &pointer, warning));
    }
}

/// Adds a value for each of the generated `parameters` to `values`, and stores it in `rendered`.
///
/// The value from the earlier rendering comes first. Next comes the value in the cluster, which is there if the
/// Template was instantiated with `oc new-app`. Only if there is neither is a new value used.
async fn generate_values(
    sources: &Sources<'_>,
    template: &Json,
    parameters: &[&Parameter],
    values: &mut ParameterValues,
    options: &KubernetesOptions,
    rendered: &mut Rendered,
) -> Result<(), Stop> {
    let storage_key = |parameter: &Parameter| format!("{}/{}", text(&template["metadata"]["name"]), parameter.name);

    // A parameter with no stored value gets a unique marker for now, which shows where its value goes in the objects.
    let mut markers = ParameterValues::new();
    for parameter in parameters {
        let stored = rendered.generated.get(&storage_key(parameter));
        let value = match stored.and_then(|texts| texts.first()) {
            Some(value) => value.clone(),
            None => {
                let marker = Digest::of(&parameter.name).to_string();
                markers.insert(parameter.name.clone(), marker.clone());
                marker
            }
        };
        values.insert(parameter.name.clone(), value);
    }
    let live_values = if markers.is_empty() {
        ParameterValues::new()
    } else {
        read_live_values(sources, template, values, &markers, options).await?
    };

    for parameter in parameters {
        let name = &parameter.name;
        if markers.contains_key(name) {
            // A value is generated even if it will not be used, so that an invalid expression is reported.
            let expression = parameter.generated_from.as_deref().unwrap_or_default();
            let new_value = openshift::generate(expression, &mut random_number)
                .map_err(|error| error.context(format!("the parameter `{name}`")))?;
            let value = if sources.cx.purpose == Purpose::Offline {
                Placeholder::Secret.text().to_owned()
            } else {
                live_values.get(name).cloned().unwrap_or(new_value)
            };
            values.insert(name.clone(), value);
        }
        let value = &values[name];
        sources.add_secret(value.clone());
        rendered.generated.insert(storage_key(parameter), vec![value.clone()]);
    }
    Ok(())
}

/// Returns, by parameter name, the text that the live objects have where the processed Template has a marker.
async fn read_live_values(
    sources: &Sources<'_>,
    template: &Json,
    values: &ParameterValues,
    markers: &ParameterValues,
    options: &KubernetesOptions,
) -> Result<ParameterValues, Stop> {
    let (mut marked_objects, _message) = openshift::process(template, values);
    marked_objects.retain(|object| {
        check_identity(object).is_ok() && markers.values().any(|marker| object.to_string().contains(marker))
    });
    marked_objects.retain_mut(|object| normalise(object, options).is_ok());
    let live_objects = sources.live_objects(&marked_objects, options).await?;

    let mut live_values = ParameterValues::new();
    for (marked_object, live_object) in marked_objects.iter().zip(live_objects) {
        let Some(live_object) = live_object else { continue };
        for (path, marked_leaf) in fields::leaves(marked_object) {
            let Some(live_leaf) = fields::get(&live_object, &path) else {
                continue;
            };
            extract_values(text(marked_leaf), text(live_leaf), markers, &mut live_values);
            // In a Secret's data, the marker is inside base64.
            if let Some(marked_text) = decode_base64(text(marked_leaf))
                && let Some(live_text) = decode_base64(text(live_leaf))
            {
                extract_values(&marked_text, &live_text, markers, &mut live_values);
            }
        }
    }
    Ok(live_values)
}

/// Adds to `values` what `live_text` has in place of a marker in `marked_text`, if the two agree in everything else.
fn extract_values(marked_text: &str, live_text: &str, markers: &ParameterValues, values: &mut ParameterValues) {
    for (name, marker) in markers {
        if let Some((before, after)) = marked_text.split_once(marker)
            && let Some(rest) = live_text.strip_prefix(before)
            && let Some(value) = rest.strip_suffix(after)
            && !value.is_empty()
        {
            values.insert(name.clone(), value.to_owned());
        }
    }
}

/// Returns the Template itself as an object to apply, with the variables as its parameters' defaults.
fn template_to_save(mut template: Json, variables: &BTreeMap<&String, &Value>) -> Result<Json, Diagnostic> {
    if let Some(Json::Array(parameters)) = template.get_mut("parameters") {
        for parameter in parameters {
            let name = text(&parameter["name"]).to_owned();
            let Some(value) = variables.get(&name) else { continue };
            if value.has_secret() {
                let message = format!("`{name}` is a secret, and whoever can view the project reads a saved Template");
                return Err(Diagnostic::error(Code::InvalidValue, message)
                    .help("leave it for whoever instantiates the Template"));
            }
            json::set(parameter, &["value"], value.expose_text().into());
        }
    }
    json::remove(&mut template, &["metadata", "namespace"]);
    Ok(template)
}

fn random_number() -> Result<u32, Diagnostic> {
    let mut bytes = [0; 4];
    openssl::rand::rand_bytes(&mut bytes)
        .map_err(|error| Diagnostic::error(Code::Io, format!("OpenSSL has no random bytes: {error}")))?;
    Ok(u32::from_le_bytes(bytes))
}
