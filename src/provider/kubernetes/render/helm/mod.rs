//! Renders a chart as `helm upgrade --install` would, but stores no release in the cluster and writes nothing to it.

mod capabilities;
mod duplicates;
mod fetch;
mod files;
mod generated;
mod lookups;
mod output;
mod program;
mod proxy;
pub mod refresh;
mod release;
mod self_contained;
mod trace;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::fetch::{newest_chart_version, pull_files};
use self::output::Document;
use self::program::Helm;
pub use self::release::Revision;
use super::{Sources, kustomize, object_id};
use crate::base::Json;
use crate::model::plan::{ChartRelease, Rendered, Stop};
use crate::model::spec::{CrdPolicy, KubernetesOptions, KustomizeOptions, check_chart_patches};
use crate::provider::kubernetes::api::Api;
use crate::provider::kubernetes::{discovery, hooks, live};

/// Renders the chart and returns its objects. `rendered` gains everything else that is stored with them.
///
/// If `revision` is `None`, the inputs are new, and the chart is rendered as the next revision after `earlier`.
pub async fn render(
    sources: &Sources<'_>,
    options: &KubernetesOptions,
    earlier: Option<&Rendered>,
    revision: Option<Revision>,
    rendered: &mut Rendered,
) -> Result<Vec<Document>, Stop> {
    let api = sources.connect().await?.map(Arc::new);
    let mut helm = Helm::prepare(sources, options, api.clone()).await?;
    let documents = match &api {
        Some(api) => render_against_cluster(&mut helm, api, earlier, revision).await,
        None => render_once(&mut helm).await,
    };
    let settings = options.helm.as_deref();
    if let Some(notice) = settings.and_then(|settings| values::unread_values_notice(sources, settings)) {
        // The chart may have failed only for lack of those values.
        if documents.is_err() {
            return Err(notice.into());
        }
        rendered.warnings.push(notice);
    }
    if settings.and_then(|settings| settings.crds) == Some(CrdPolicy::Skip) {
        helm.crds.clear();
    }
    if let Err(Stop::Fail(error)) = &documents {
        trace::mask_secrets_in_error(&helm, error).await;
    }
    let (mut objects, templates) = split_documents(documents?);
    rendered.secret_ids = trace::mask_secrets_in_objects(&helm, &objects).await?;

    if let Some(api) = &api {
        let mut release = new_release(&helm);
        generated::keep_generated(&helm, earlier, &mut objects, &mut release, rendered).await?;
        release.looked_up = lookups::looked_up_objects(&mut helm, api, &objects).await?;
        rendered.release = Some(release);
    } else {
        generated::mask_generated(&helm, &mut objects).await?;
    }

    let documents = objects
        .into_iter()
        .zip(templates)
        .map(|(object, template)| Document { object, template });
    let documents = duplicates::merge(helm.crds, documents, options, &mut rendered.warnings);
    match &options.kustomize {
        Some(settings) => post_render(sources, documents, settings, options).await,
        None => Ok(documents),
    }
}

/// Applies the resource's kustomize settings to a chart's objects. As in Helm, hooks and `crds/` are left as they are.
async fn post_render(
    sources: &Sources<'_>,
    documents: Vec<Document>,
    settings: &KustomizeOptions,
    options: &KubernetesOptions,
) -> Result<Vec<Document>, Stop> {
    check_chart_patches(settings)?;
    let (mut result, ordinary): (Vec<Document>, Vec<Document>) = documents.into_iter().partition(|document| {
        files::is_in_crds_folder(&document.template) || hooks::events(&document.object).is_some()
    });
    let (objects, templates) = split_documents(ordinary);
    let ids = objects.iter().map(|object| object_id(object, options));
    let template_by_id: BTreeMap<String, String> = ids.zip(templates).collect();
    for object in kustomize::patch_objects(sources, &objects, settings).await? {
        let template = template_by_id
            .get(&object_id(&object, options))
            .cloned()
            .unwrap_or_default();
        result.push(Document { object, template });
    }
    Ok(result)
}

/// Splits documents into their objects and the paths of their templates, both in the same order.
pub fn split_documents(documents: Vec<Document>) -> (Vec<Json>, Vec<String>) {
    documents
        .into_iter()
        .map(|document| (document.object, document.template))
        .unzip()
}

/// Chooses the release's revision, unless one is given, and renders the chart as that revision.
async fn render_against_cluster(
    helm: &mut Helm<'_>,
    api: &Api,
    earlier: Option<&Rendered>,
    revision: Option<Revision>,
) -> Result<Vec<Document>, Stop> {
    let revision = match revision {
        Some(revision) => revision,
        None => {
            let recorded_by_helm = release::last_recorded_by_helm(api, &helm.namespace, &helm.release_name).await?;
            Revision::next(earlier, recorded_by_helm)
        }
    };
    helm.set_revision(revision)?;
    let documents = render_once(helm).await?;
    // A release can exist with no record of it: Argo CD leaves none, and nor does another resource that hands the
    // release over. If its objects are in the cluster, the chart is rendered again as an upgrade.
    let looks_like_install = earlier.is_none() && !revision.is_upgrade;
    if looks_like_install && helm.may_read_revision() && is_installed(helm, api, &documents).await? {
        helm.set_revision(Revision::after(1))?;
        return helm.render_documents().await;
    }
    Ok(documents)
}

async fn render_once(helm: &mut Helm<'_>) -> Result<Vec<Document>, Stop> {
    match helm.take_self_contained() {
        Some(documents) => documents,
        None => helm.render_documents().await,
    }
}

/// Whether any of the release's objects exists in the cluster. Hooks do not count.
async fn is_installed(helm: &Helm<'_>, api: &Api, documents: &[Document]) -> Result<bool, Stop> {
    let objects: Vec<Json> = documents
        .iter()
        .filter(|document| hooks::events(&document.object).is_none())
        .map(|document| document.object.clone())
        .collect();
    let located = discovery::locate(api, objects, &helm.namespace).await?;
    let mut addresses = Vec::new();
    for object in &located {
        // Rank 0 has the Namespaces and CRDs. Other releases may share those, so their existence proves nothing.
        if object.served
            && object.key.kind_rank() > 0
            && let Some(endpoint) = &object.endpoint
        {
            addresses.push((endpoint, &object.key));
        }
    }
    let live_objects = live::fetch_metadata(api, &addresses).await?;
    Ok(!live_objects.is_empty())
}

/// Starts the record of the release. Generated values and lookups are filled in later.
fn new_release(helm: &Helm<'_>) -> ChartRelease {
    let options = helm.options;
    ChartRelease {
        revision: helm.revision.number,
        is_upgrade: helm.revision.is_upgrade,
        crds: helm.crds.iter().map(|crd| object_id(&crd.object, options)).collect(),
        renew: options
            .helm
            .as_ref()
            .map(|settings| settings.renew.clone())
            .unwrap_or_default(),
        ..ChartRelease::default()
    }
}
