//! Turns a resource's source into the Kubernetes objects to apply.
//!
//! A rendering reads plain manifests or builds them with kustomize or Helm. It then processes OpenShift Templates,
//! applies `skip`, `substitute` and `commonMetadata`, applies the Overrides' patches, and checks each object.
//!
//! To find out which text came from a secret, a source is sometimes rendered a second time with *decoys*. A decoy is
//! a fake value with the same length and punctuation as the secret that it replaces (see `base::decoy`).

mod adjust;
mod helm;
mod kustomize;
mod normalise;
mod patches;
mod programs;
mod restart;
mod sources;
mod templates;

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use self::helm::Revision;
pub use self::helm::newest_chart_version;
pub use self::helm::refresh::refresh;
use self::normalise::{normalise, refuse_ciphertext};
use self::sources::Sources;
use super::object::Key;
use super::settings::Settings;
use super::{hooks, peers};
use crate::base::{Diagnostic, Digest, Json, Limits, Placeholder, json};
use crate::infra::blocking::without_stalling_others;
use crate::model::plan::{Content, Inputs, Rendered, RenderedItem, Stop};
use crate::model::source::{Layout, Objects};
use crate::model::spec::{KubernetesOptions, OverrideFormat, ProviderId};
use crate::provider::{Purpose, ResourceContext};

/// A Job's name becomes a label value on its pods, and a label value can be no longer than this.
const MAX_HOOK_NAME_LENGTH: usize = 63;

/// A file of more than this size takes long enough to parse that probes would notice.
const SLOW_TO_PARSE_BYTES: usize = 1 << 20;

/// Renders the resource's objects. Values that were generated for the `earlier` rendering are used again.
pub async fn render(inputs: &Inputs, earlier: Option<&Rendered>, cx: &ResourceContext) -> Result<Rendered, Stop> {
    let mut rendered = render_revision(Sources::new(inputs, cx), earlier, None).await?;
    // For a chart, the ids that came from a secret were already found during the rendering.
    if inputs.source.layout() != Layout::Chart {
        rendered.secret_ids = Box::pin(find_secret_ids(inputs, &rendered, cx)).await;
    }
    Ok(rendered)
}

/// Returns the ids of the objects whose names came from a secret.
///
/// An id can contain a secret's text by coincidence. A second rendering with decoys tells the two cases apart, since
/// such an id appears there too. Returns `None` if that rendering fails.
async fn find_secret_ids(inputs: &Inputs, rendered: &Rendered, cx: &ResourceContext) -> Option<BTreeSet<String>> {
    let mut secret_ids: BTreeSet<String> = rendered
        .items
        .iter()
        .map(|piece| piece.id.clone())
        .filter(|id| cx.redactor.redact_value(id) != *id)
        .collect();
    if secret_ids.is_empty() {
        return Some(secret_ids);
    }
    let decoy_inputs = inputs.with_decoys();
    let decoy_sources = Sources::with_decoys(&decoy_inputs, cx);
    let decoy_rendering = render_revision(decoy_sources, Some(rendered), None).await.ok()?;
    for piece in decoy_rendering.items {
        secret_ids.remove(&piece.id);
    }
    Some(secret_ids)
}

/// Runs every step of one rendering.
///
/// A chart is rendered as the Helm revision `revision`. If that is `None`, the revision after `earlier` is used.
async fn render_revision(
    sources: Sources<'_>,
    earlier: Option<&Rendered>,
    revision: Option<Revision>,
) -> Result<Rendered, Stop> {
    let inputs = sources.inputs;
    let cx = sources.cx;
    let options = super::options(inputs)?;
    let mut rendered = Rendered {
        generated: earlier.map(|earlier| earlier.generated.clone()).unwrap_or_default(),
        ..Rendered::default()
    };

    cx.unwrap_data_keys(inputs).await;
    let (mut manifests, mut chart_templates) = match inputs.source.layout() {
        Layout::Manifests => (read_manifests(&sources)?, Vec::new()),
        Layout::Kustomization => (kustomize::build(&sources, &options).await?, Vec::new()),
        Layout::Chart => {
            let documents = Box::pin(helm::render(&sources, &options, earlier, revision, &mut rendered)).await?;
            helm::split_documents(documents)
        }
    };
    if inputs.provider == ProviderId::OpenShift {
        manifests = Box::pin(templates::process(&sources, manifests, &options, &mut rendered)).await?;
    }
    // Objects are matched with chart templates by position, which fails once an OpenShift Template has been expanded.
    if chart_templates.len() != manifests.len() {
        chart_templates.clear();
    }
    manifests.extend(super::confinement::namespace_manifest(&options));
    let max_objects = cx.tools.config.limits.objects;
    Limits::check(manifests.len(), max_objects, "objects in a resource", "objects")?;

    adjust::skip_objects(&mut manifests, &mut chart_templates, &options.skip, cx);
    if let Some(substitution) = &options.substitute {
        adjust::substitute(&sources, &mut manifests, substitution, &mut rendered.warnings)?;
    }
    if let Some(metadata) = &options.common_metadata {
        adjust::add_common_metadata(&mut manifests, metadata);
    }
    apply_overrides(&sources, &mut manifests, &options)?;
    name_hooks(&mut manifests, cx);
    let ids = finish_objects(&sources, &mut manifests, &options, &mut rendered.warnings)?;
    rendered.items = into_pieces(ids, manifests, chart_templates, cx)?;
    rendered.secrets = sources.into_secrets();
    Ok(rendered)
}

fn read_manifests(sources: &Sources<'_>) -> Result<Vec<Json>, Diagnostic> {
    let source = &sources.inputs.source;
    let limits = &sources.cx.tools.config.limits;
    let mut manifests = Objects::default();
    let mut total_bytes = 0;
    for (path, file) in source
        .files
        .iter()
        .filter(|(path, _)| !source.values_files.contains(path))
    {
        let bytes = sources.read(source, path, file)?;
        total_bytes += bytes.len();
        limits.check_render(total_bytes)?;
        let mut add = || manifests.add_file(&bytes, limits);
        let added = if bytes.len() > SLOW_TO_PARSE_BYTES {
            without_stalling_others(add)
        } else {
            add()
        };
        added.map_err(|error| error.in_file(path, file.blob))?;
    }
    Ok(manifests.list)
}

/// Applies the Overrides that patch objects. An Override that gives Helm values has already taken effect.
fn apply_overrides(
    sources: &Sources<'_>,
    manifests: &mut [Json],
    options: &KubernetesOptions,
) -> Result<(), Diagnostic> {
    let limits = &sources.cx.tools.config.limits;
    let default_namespace = options.namespace.as_deref();
    for overlay in &sources.inputs.overrides {
        if overlay.format != OverrideFormat::Yaml {
            continue;
        }
        let content = sources.override_content(overlay)?;
        let must_match = overlay.by_name;
        patches::apply(&content, manifests, must_match, default_namespace, limits)
            .map_err(|error| error.context(format!("Override `{}`", overlay.name)))?;
    }
    Ok(())
}

/// Names each hook that has only a `generateName`.
///
/// The name is new whenever the rendering changes, as a name from the server would be. For one rendering it is always
/// the same, so that a plan can show it, and a hook that was cut short by a crash is found again.
fn name_hooks(manifests: &mut [Json], cx: &ResourceContext) {
    let unnamed: Vec<usize> = (0..manifests.len())
        .filter(|&index| manifests[index]["metadata"]["name"].is_null())
        .collect();
    if unnamed.is_empty() {
        return;
    }
    let rendering_digest = Digest::of(&manifests);
    for index in unnamed {
        let suffix = if cx.purpose == Purpose::Offline {
            format!("generated{index}")
        } else {
            cx.tools.digest_key.digest(&(rendering_digest, index)).short()
        };
        let prefix = json::text(&manifests[index]["metadata"]["generateName"]);
        let mut name: String = prefix.chars().take(MAX_HOOK_NAME_LENGTH - suffix.len()).collect();
        name.push_str(&suffix);
        json::set(&mut manifests[index], &["metadata", "name"], name.into());
    }
}

/// Normalises and checks each object, and annotates the workloads that restart when their configuration changes.
///
/// Returns the id of each object, in order.
fn finish_objects(
    sources: &Sources<'_>,
    manifests: &mut [Json],
    options: &KubernetesOptions,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<String>, Stop> {
    let mut ids = Vec::new();
    let mut restarting_workloads = Vec::new();
    for (index, object) in manifests.iter_mut().enumerate() {
        let key = normalise(object, options)?;
        let (settings, validation) = Settings::of(object, &key, options);
        validation?;
        if sources.inputs.source.layout() != Layout::Manifests {
            refuse_ciphertext(object, &key)?;
        }
        warnings.extend(peers::warnings(object, &key));
        if settings.restart_on_config_change {
            restarting_workloads.push(index);
        }
        ids.push(key.to_string());
    }
    // The digest covers other objects, so they must all be normalised first.
    for index in restarting_workloads {
        restart::add_config_digest(manifests, index, &sources.cx.tools.digest_key);
    }
    Ok(ids)
}

/// Pairs each object with its id and chart template. Refuses duplicates, and leaves out hooks that would never run.
fn into_pieces(
    ids: Vec<String>,
    manifests: Vec<Json>,
    chart_templates: Vec<String>,
    cx: &ResourceContext,
) -> Result<Vec<RenderedItem>, Stop> {
    let mut pieces = Vec::new();
    let mut seen_ids = BTreeSet::new();
    let mut chart_templates = chart_templates.into_iter();
    for (id, object) in ids.into_iter().zip(manifests) {
        let template = chart_templates.next();
        match hooks::events(&object) {
            Some(events) if events.is_empty() => {
                cx.note(&format!(
                    "leaving out {id}, a hook for an event that trueup does not have"
                ));
                continue;
            }
            // Hooks run one after another, so several may have the same id.
            Some(_) => {}
            None => {
                let is_repeated = !seen_ids.insert(id.clone());
                // Two ids with a placeholder in them may differ once the real values are known.
                if is_repeated && !Placeholder::any_in(&id) {
                    return Err(super::duplicate_object_error(&id).into());
                }
            }
        }
        pieces.push(RenderedItem {
            id,
            content: Content::Object(object),
            template,
        });
    }
    Ok(pieces)
}

/// Returns the id under which an object appears in a rendering.
fn object_id(object: &Json, options: &KubernetesOptions) -> String {
    Key::of(object, None, options.namespace.as_deref()).to_string()
}

/// Decodes base64 into text. Returns `None` if the input is not base64 or its content is not UTF-8.
pub fn decode_base64(encoded: &str) -> Option<String> {
    let bytes = STANDARD.decode(encoded).ok()?;
    String::from_utf8(bytes).ok()
}
