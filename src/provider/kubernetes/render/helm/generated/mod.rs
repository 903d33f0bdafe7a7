//! Keeps what a chart generates, such as a password or a certificate, from one rendering to the next.
//!
//! Helm would generate such text again at each upgrade. trueup keeps only text that it can show to be random, and only
//! while the chart and its values still ask for the same thing. All other text comes from the new rendering.
//!
//! These modules use the following terms:
//!
//! - The *real* rendering is the one that will be applied, and its text is called *fresh*.
//! - A *call site* is one call of a random function in the chart's text. In a loop, one call site runs several times.
//! - A *draw* is the result of running a call site once.
//! - A *probe* is a rendering with constants in place of the draws. The first and second use different constants.
//! - A text's *recipe* is the digest of the corresponding text in the first probe. It changes when anything other than
//!   the draws changes, such as a password's length or a hash's salt.
//!
//! [`find`] compares renderings to locate the text that varies. [`keep`] then puts the earlier text back, as far as
//! [`decide`] and [`certificates`] allow, and [`storage`] stores the result for the next rendering.

mod certificates;
mod decide;
mod find;
mod history;
mod keep;
mod layout;
mod leaves;
mod pattern;
pub mod probe;
mod renewal;
mod storage;
mod variations;

use std::collections::BTreeSet;

pub use self::certificates::is_due_for_renewal;
use self::find::Samples;
use self::history::History;
use self::keep::Outcome;
use self::probe::Probe;
use self::variations::{Cause, Variations};
use super::program::Helm;
use crate::base::json::text;
use crate::base::{Json, Placeholder};
use crate::model::plan::{ChartRelease, Rendered, Stop};
use crate::provider::kubernetes::render::object_id;

/// Puts the generated text of the `earlier` rendering, or of the cluster, into the fresh `objects`.
///
/// `release` and `rendered` gain what the plan shows about generated values, and what the next rendering will need.
pub async fn keep_generated(
    helm: &Helm<'_>,
    earlier: Option<&Rendered>,
    objects: &mut [Json],
    release: &mut ChartRelease,
    rendered: &mut Rendered,
) -> Result<(), Stop> {
    let earlier_release = earlier.and_then(|earlier| earlier.release.clone()).unwrap_or_default();
    let renew_patterns = renewal::requested_patterns(&release.renew, &earlier_release.renew);
    let mut outcome = Outcome::default();
    if let Some(variations) = find_variations(helm, objects).await? {
        let history = History {
            stored_texts: &rendered.generated,
            recipes: &earlier_release.generator_inputs,
            objects: history::earlier_or_live_objects(helm, earlier, objects, &variations).await?,
            objects_from_git: history::objects_from_git(earlier),
            renew_patterns: &renew_patterns,
        };
        outcome = keep::keep_earlier_texts(helm, &variations, objects, &history).await?;
    }
    if release.is_upgrade {
        renewal::refuse_renewal_in_install_hook(objects, &outcome.renewed_objects, helm.options)?;
    }
    let warnings = renewal::unused_pattern_warnings(&renew_patterns, &outcome.value_names);
    rendered.warnings.extend(warnings);

    let ids = |indexes: &BTreeSet<usize>| -> BTreeSet<String> {
        indexes
            .iter()
            .map(|&index| object_id(&objects[index], helm.options))
            .collect()
    };
    release.renewed_objects = ids(&outcome.renewed_objects);
    release.objects_losing_values = ids(&outcome.replaced_objects);
    release.generator_inputs = outcome.recipes;
    release.kept_values = outcome.kept_names;
    rendered.generated = outcome.stored_texts;
    for secret in outcome.secrets {
        helm.sources.add_secret(secret);
    }
    Ok(())
}

/// Replaces the generated text of an offline rendering with a placeholder, so that two such renderings can be compared.
pub async fn mask_generated(helm: &Helm<'_>, objects: &mut [Json]) -> Result<(), Stop> {
    let Some(variations) = find_variations(helm, objects).await? else {
        return Ok(());
    };
    let mut texts = Vec::new();
    for value in &variations.values {
        if value.cause == Cause::NotRandom && !value.is_checksum() {
            texts.push(value.span.text.clone());
        } else {
            texts.push(Placeholder::Secret.text().to_owned());
        }
    }
    variations.write(objects, &texts);
    Ok(())
}

/// Renders the chart a few more times, to find the text that varies in `real`. Returns `None` if nothing is random.
async fn find_variations(helm: &Helm<'_>, real: &[Json]) -> Result<Option<Variations>, Stop> {
    if !helm.calls_random_function() {
        return Ok(None);
    }
    if let Some(first) = helm.render_probe(&Probe::First).await? {
        if first == real {
            return Ok(None);
        }
        let (real_again, first_again, second) = tokio::join!(
            helm.render_objects(),
            helm.render_probe(&Probe::First),
            helm.render_probe(&Probe::Second)
        );
        if let (real_again, Some(first_again), Some(second)) = (real_again?, first_again?, second?) {
            let samples = Samples {
                real,
                real_again: &real_again,
                first: &first,
                second: &second,
                first_again: Some(&first_again),
            };
            return Ok(Some(find::compare(&samples, &helm.namespace)));
        }
    }
    // The chart refuses the constants, for example by checking a password's strength, so real renderings are compared.
    let (real_again, first, second) = tokio::join!(helm.render_objects(), helm.render_objects(), helm.render_objects());
    let samples = Samples {
        real,
        real_again: &real_again?,
        first: &first?,
        second: &second?,
        first_again: None,
    };
    Ok(Some(find::compare(&samples, &helm.namespace)))
}

/// Whether the object is a ConfigMap or a Secret.
fn is_configuration(object: &Json) -> bool {
    matches!(text(&object["kind"]), "Secret" | "ConfigMap")
}
