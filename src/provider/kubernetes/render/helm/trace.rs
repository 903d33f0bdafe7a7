//! Finds the text that a chart has derived from secrets, whatever functions it used, so that it is masked.
//!
//! The chart is rendered once more, with a decoy for each secret. Whatever differs came from a secret.

use std::collections::{BTreeMap, BTreeSet};

use super::generated::probe::Probe;
use super::program::{ChartInputs, Helm, none_if_chart_fails};
use crate::base::json::{self, text};
use crate::base::text::plain;
use crate::base::{Diagnostic, Json, PublicWords};
use crate::model::plan::Stop;
use crate::provider::kubernetes::render::object_id;

/// The minimum length of a text that is suspected of being secret. Shorter text is more likely a count or an
/// abbreviation, unless a decoy shows otherwise.
const MIN_SUSPECT_LENGTH: usize = 4;

/// Records each text in `objects` that was derived from a secret, so that it is masked.
///
/// Returns the ids of the objects whose names came from a secret, or `None` if the chart fails with decoys.
pub async fn mask_secrets_in_objects(helm: &Helm<'_>, objects: &[Json]) -> Result<Option<BTreeSet<String>>, Stop> {
    if !helm.has_secrets() {
        return Ok(Some(BTreeSet::new()));
    }
    let decoy_inputs = none_if_chart_fails(helm.load_decoy_inputs().await)?;
    let decoy_objects = match &decoy_inputs {
        Some(inputs) => none_if_chart_fails(helm.render_decoys(inputs).await)?,
        None => None,
    };
    // The rendering with decoys uses the first probe's constants. The rendering with real secrets must use them too, or
    // the random text would differ.
    let probe_objects = if helm.calls_random_function() {
        helm.render_probe(&Probe::First).await?
    } else {
        None
    };
    let renderings = Renderings {
        real: objects,
        without_randomness: probe_objects.as_deref().unwrap_or(objects),
        with_decoys: decoy_objects.as_deref().unwrap_or_default(),
    };
    for derived in renderings.derived_texts(&public_words(helm, decoy_inputs.as_ref())) {
        helm.sources.add_secret(derived);
    }

    let Some(decoy_objects) = decoy_objects else {
        return Ok(None);
    };
    let ids = |objects: &[Json]| -> BTreeSet<String> {
        objects.iter().map(|object| object_id(object, helm.options)).collect()
    };
    Ok(Some(&ids(objects) - &ids(&decoy_objects)))
}

/// Records the text in a chart's error that may come from a secret, so that it is masked.
///
/// If the chart fails in the same way with decoys, the words that the two errors share are known to be public.
pub async fn mask_secrets_in_error(helm: &Helm<'_>, error: &Diagnostic) {
    if !helm.has_secrets() {
        return;
    }
    let Ok(decoy_inputs) = helm.load_decoy_inputs().await else {
        return;
    };
    let mut public = public_words(helm, Some(&decoy_inputs));
    let suspect_text = match helm.render_decoys(&decoy_inputs).await {
        Err(Stop::Fail(decoy_error)) if error_origin(&decoy_error) == error_origin(error) => {
            public.add(&decoy_error.message);
            error.message.as_str()
        }
        // With no error to compare with, Helm's own words would look secret too, so only the chart's message is
        // searched.
        _ => message_from_chart(error).unwrap_or_default(),
    };
    for derived in public.other_text(suspect_text) {
        if helm.is_worth_masking(&derived) {
            helm.sources.add_secret(derived);
        }
    }
}

/// Returns the first two parts of an error's message, which say what failed and where.
fn error_origin(error: &Diagnostic) -> String {
    error.message.split(": ").take(2).collect()
}

/// Returns the message that the chart passed to `fail` or `required`, if that caused the error.
fn message_from_chart(error: &Diagnostic) -> Option<&str> {
    let (_, rest) = error.message.split_once("execution error at (")?;
    let (_position, message) = rest.split_once("): ")?;
    Some(message)
}

/// Returns the words that are known not to be secret: the release's name and namespace, and the words in
/// `decoy_inputs`.
fn public_words(helm: &Helm<'_>, decoy_inputs: Option<&ChartInputs>) -> PublicWords {
    let mut public = PublicWords::of(&format!("Helm namespace {} {}", helm.release_name, helm.namespace));
    if let Some(inputs) = decoy_inputs {
        for text in inputs.renderable_texts() {
            public.add(text);
        }
    }
    public
}

/// The renderings of one chart that are compared.
struct Renderings<'a> {
    real: &'a [Json],
    /// The chart with its real secrets, and with constants in place of its random text.
    without_randomness: &'a [Json],
    /// The chart with decoys and the same constants. This is empty if the chart fails with decoys.
    with_decoys: &'a [Json],
}

impl Renderings<'_> {
    /// Returns the texts derived from secrets. `chart_words` are the public words in the chart and its values.
    fn derived_texts(&self, chart_words: &PublicWords) -> BTreeSet<String> {
        let real_texts = texts_by_path(self.real);
        let stable_texts = texts_by_path(self.without_randomness);
        let decoy_texts = texts_by_path(self.with_decoys);
        let decoy_values: BTreeSet<&String> = decoy_texts.values().collect();
        let mut public = chart_words.clone();
        for (path, decoy_text) in &decoy_texts {
            public.add(path);
            public.add(decoy_text);
        }
        let suspect_parts = |text: &str| {
            let mut parts = public.other_text(text);
            parts.retain(|part| part.len() >= MIN_SUSPECT_LENGTH);
            parts
        };

        let mut derived = BTreeSet::new();
        for (path, stable_text) in &stable_texts {
            // An object with a random name has other paths in the real rendering, so its stable text is searched.
            let real_text = real_texts.get(path).unwrap_or(stable_text);
            // Text that has only moved, as in a list whose order changes, is somewhere among the decoys' texts.
            let has_only_moved = stable_text.len() >= MIN_SUSPECT_LENGTH && decoy_values.contains(stable_text);
            if let Some(decoy_text) = decoy_texts.get(path) {
                if decoy_text != stable_text && !has_only_moved {
                    derived.extend(public.differences(real_text, decoy_text));
                }
                continue;
            }
            // The decoys have no such path, so a key or the object's name may itself come from a secret.
            for key in path.split('/') {
                derived.extend(suspect_parts(key));
            }
            if !has_only_moved {
                derived.extend(suspect_parts(real_text));
            }
        }
        derived
    }
}

/// Returns the text of each scalar by `KIND/NAMESPACE/NAME/KEY/…`. A Secret's data is left out, as it is never shown.
fn texts_by_path(objects: &[Json]) -> BTreeMap<String, String> {
    let mut texts = BTreeMap::new();
    for object in objects {
        let kind = text(&object["kind"]);
        let metadata = &object["metadata"];
        let object_path = format!("{kind}/{}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
        for (pointer, scalar) in json::scalars(object) {
            let is_secret_data = kind == "Secret" && pointer.starts_with("/data/");
            // Masking one boolean or small number would mask every equal one too.
            let is_maskable = scalar.is_string() || (scalar.is_number() && plain(scalar).len() >= MIN_SUSPECT_LENGTH);
            if is_maskable && !is_secret_data {
                texts.insert(format!("{object_path}{}", pointer.replace("~1", "/")), plain(scalar));
            }
        }
    }
    texts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config_map(data: Json) -> Vec<Json> {
        vec![json!({"kind": "ConfigMap", "metadata": {"name": "app"}, "data": data})]
    }

    fn derived_texts(real: &[Json], without_randomness: &[Json], with_decoys: &[Json]) -> Vec<String> {
        let chart_words = PublicWords::of("kind ConfigMap metadata name app data url token pg db https scheme");
        let renderings = Renderings {
            real,
            without_randomness,
            with_decoys,
        };
        renderings.derived_texts(&chart_words).into_iter().collect()
    }

    #[test]
    fn derived_text_is_found_in_values_and_in_keys() {
        let real = config_map(json!({"url": "pg://app:NBQXG43X@db", "scheme": "https", "MZXW6YTB": "app"}));
        let decoys = config_map(json!({"url": "pg://app:OCRYH54Y@db", "scheme": "http", "NAYX7ZUC": "app"}));
        assert_eq!(derived_texts(&real, &real, &decoys), ["MZXW6YTB", "NBQXG43X"]);
    }

    #[test]
    fn random_text_is_not_mistaken_for_a_secret() {
        let real = config_map(json!({"token": "k3j4h5g6"}));
        let probe = config_map(json!({"token": "aaaaaaaa"}));
        assert!(derived_texts(&real, &probe, &probe).is_empty());
    }

    #[test]
    fn without_decoys_all_text_that_is_not_in_the_chart_counts_as_derived() {
        let real = config_map(json!({"url": "pg://app:NBQXG43X@db"}));
        assert_eq!(derived_texts(&real, &real, &[]), ["NBQXG43X"]);
    }
}
