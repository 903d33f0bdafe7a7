//! Translates a Flux HelmRelease.

use serde_json::json;

use super::cluster::{Cluster, read_ignore_rules};
use super::value_sources::{generator_file, manifest_file, value_source};
use super::{ObjectId, sources};
use crate::base::json::{self, text};
use crate::base::{Digest, Json, RepoPath, Result};
use crate::model::import::draft::{Notes, Resource, describe, set_option};
use crate::model::import::fields::Fields;
use crate::model::import::own_objects::{Tool, is_own_chart};
use crate::model::import::{Draft, Folder, RenderError, follow};
use crate::model::spec::is_exact_chart_version;

/// The settings for Helm's own records and retries, and for its checks.
const HARMLESS: [&str; 23] = [
    "interval",
    "maxHistory",
    "storageNamespace",
    "persistentClient",
    "waitStrategy",
    "test",
    "rollback",
    "uninstall",
    "install.remediation",
    "install.strategy",
    "install.timeout",
    "install.replace",
    "install.serverSideApply",
    "install.disableWaitForJobs",
    "install.disableOpenAPIValidation",
    "install.disableTakeOwnership",
    "upgrade.strategy",
    "upgrade.timeout",
    "upgrade.cleanupOnFail",
    "upgrade.force",
    "upgrade.serverSideApply",
    "upgrade.disableWaitForJobs",
    "upgrade.disableOpenAPIValidation",
];

const VERSION_SUFFIX_NOTE: &str = "Flux may add the source's revision to `.Chart.Version`, and trueup does not; \
    a label made from that changes once, which restarts the pods that have it";

const DEFAULT_TIMEOUT_SECONDS: u32 = 300;
const MAX_RELEASE_NAME_CHARS: usize = 53;
const KEPT_RELEASE_NAME_CHARS: usize = 40;

/// Fills in `draft`, which will have this `index`, and tells the cluster what the chart deploys.
pub fn translate(cluster: &mut Cluster<'_>, object: &Json, index: usize, draft: &mut Draft) {
    let id = ObjectId::of(object);
    let mut fields = Fields::new(&object["spec"]);
    let mut options = cluster.read_common_settings(&id, &mut fields, draft);
    let target_namespace = fields.text("targetNamespace");
    let release_name = release_name(fields.text("releaseName"), target_namespace.as_deref(), &id.name);
    options["namespace"] = target_namespace.unwrap_or(id.namespace.clone()).into();
    options["helm"] = json!({"releaseName": release_name});
    read_behaviour(&mut fields, &mut options, draft);
    read_post_renderers(&fields.list("postRenderers"), &mut options, &mut draft.notes);

    let mut folder = match read_chart(cluster, &id, &mut fields, &mut options["helm"], draft) {
        Ok(folder) => folder,
        Err(error) => return draft.notes.error(&error),
    };
    if is_own_chart(text(&options["helm"]["chart"])) {
        return draft.skip("the chart installs the other tool");
    }
    for reference in fields.list("valuesFrom") {
        read_values_from(
            cluster,
            &id,
            &reference,
            &mut folder,
            &mut options["helm"],
            &mut draft.notes,
        );
    }
    set_option(&mut options, &["helm", "values"], fields.take("values"));
    draft.notes.finish(fields, &HARMLESS);

    let is_local_chart = options["helm"]["chart"].is_null();
    let reads_cluster = json::items(&options["helm"]["valuesFrom"])
        .iter()
        .any(|entry| entry["file"].is_null());
    let mut rendering = None;
    if is_local_chart || draft.notes.problems.is_empty() {
        match cluster.import.workspace.render(folder.as_ref(), &options) {
            Ok(rendered) => rendering = Some(rendered),
            Err(RenderError::Failed(error)) if !reads_cluster => draft.notes.error(&error),
            Err(RenderError::Failed(error) | RenderError::ChartUnavailable(error)) => {
                draft
                    .notes
                    .remark(format!("the chart was not rendered here: {}", describe(&error)));
            }
        }
    }
    if let Some(rendering) = &rendering {
        cluster.add_rendering(&folder.clone().unwrap_or_default(), rendering, Some(index));
    }
    draft.add_resource(Resource::kubernetes(folder, options), rendering.as_ref(), Tool::Flux);
}

/// Returns the name that Flux gives the Helm release.
fn release_name(given: Option<String>, target_namespace: Option<&str>, name: &str) -> String {
    let name = match (given, target_namespace) {
        (Some(given), _) => given,
        (None, Some(namespace)) => format!("{namespace}-{name}"),
        (None, None) => name.to_owned(),
    };
    if name.len() <= MAX_RELEASE_NAME_CHARS {
        return name;
    }
    let start: String = name.chars().take(KEPT_RELEASE_NAME_CHARS).collect();
    format!("{start}-{}", Digest::of_bytes(name.as_bytes()).short())
}

/// Reads the settings for waiting, CRDs, failures and drift.
fn read_behaviour(fields: &mut Fields, options: &mut Json, draft: &mut Draft) {
    if fields.flag("install.disableWait") | fields.flag("upgrade.disableWait") {
        options["wait"] = false.into();
    } else if options["timeoutSeconds"].is_null() {
        options["timeoutSeconds"] = DEFAULT_TIMEOUT_SECONDS.into();
    }
    // trueup creates a resource's namespace if it is missing.
    fields.take("install.createNamespace");

    let skips_on_install = fields.flag("install.skipCRDs") | (fields.take("install.crds") == "Skip");
    match (skips_on_install, fields.text("upgrade.crds").as_deref()) {
        (_, Some("CreateReplace")) => {}
        (true, None | Some("Skip")) => options["helm"]["crds"] = "skip".into(),
        _ => options["helm"]["crds"] = "create".into(),
    }

    let remediation = fields.take("upgrade.remediation");
    let has_retries = remediation["retries"].as_i64().is_some_and(|retries| retries != 0);
    set_option(
        options,
        &["rollbackOnFailure"],
        remediation["remediateLastFailure"].as_bool().unwrap_or(has_retries),
    );
    if !remediation.is_null() {
        draft
            .notes
            .remark("of `upgrade.remediation`, only whether a failed upgrade is rolled back is carried over");
    }
    draft.restraint.leaves_drift |= fields.take("driftDetection.mode") != "enabled";
    read_ignore_rules(&fields.list("driftDetection.ignore"), draft);
}

fn read_post_renderers(renderers: &[Json], options: &mut Json, notes: &mut Notes) {
    let mut patches = Vec::new();
    let mut images = Vec::new();
    for renderer in renderers {
        let mut fields = Fields::new(renderer);
        let more_patches = fields.list("kustomize.patches");
        let more_images = fields.list("kustomize.images");
        if !images.is_empty() && (!more_patches.is_empty() || !more_images.is_empty()) {
            notes.problem("trueup applies all patches of `postRenderers` before any `images`; check their order");
        }
        patches.extend(more_patches);
        images.extend(more_images);
        notes.finish(fields, &[]);
    }
    set_option(options, &["kustomize", "patches"], patches);
    set_option(options, &["kustomize", "images"], images);
}

/// Reads `chart` or `chartRef` into the `helm` options. Returns the chart's folder, if it is in Git.
fn read_chart(
    cluster: &mut Cluster<'_>,
    id: &ObjectId,
    fields: &mut Fields,
    helm: &mut Json,
    draft: &mut Draft,
) -> Result<Option<Folder>> {
    let reference = ObjectId::from_reference(&fields.take("chartRef"), "", &id.namespace);
    fields.take("chart.metadata");
    let (spec, namespace) = match reference.kind.as_str() {
        "" => (fields.take("chart.spec"), &id.namespace),
        "HelmChart" => (
            sources::find(cluster, &reference, &mut draft.notes)?["spec"].take(),
            &reference.namespace,
        ),
        "OCIRepository" => return read_oci_chart(cluster, id, &reference, helm, draft).map(|()| None),
        _ => return Ok(Some(sources::resolve_folder(cluster, &reference, "", draft)?.0)),
    };
    let mut chart = Fields::new(&spec);
    let source = ObjectId::from_reference(&chart.take("sourceRef"), "HelmRepository", namespace);
    let name = chart.text("chart").unwrap_or_default();
    let version = chart.text("version").unwrap_or("*".into());
    let mut values_files = chart.texts("valuesFiles");
    set_option(
        helm,
        &["ignoreMissingValuesFiles"],
        chart.flag("ignoreMissingValuesFiles"),
    );
    let follows_commits = chart.text("reconcileStrategy").as_deref() == Some("Revision");
    chart.take("interval");
    draft.notes.finish(chart, &[]);

    let mut folder = None;
    if source.kind == "HelmRepository" {
        let url = sources::resolve(cluster, &source, draft)?
            .remote
            .map(|remote| remote.url);
        helm["repository"] = url.as_deref().map(|url| url.trim_end_matches('/')).into();
        helm["chart"] = name.into();
        helm["version"] = if is_exact_chart_version(&version) {
            version.into()
        } else {
            follow_range(cluster, id, helm, follow::for_range(&version, None), draft).into()
        };
    } else {
        let (chart_folder, _) = sources::resolve_folder(cluster, &source, &name, draft)?;
        for file in &mut values_files {
            *file = RepoPath::parse(file)?.seen_from(&chart_folder.path);
        }
        if follows_commits {
            draft.notes.remark(VERSION_SUFFIX_NOTE);
        } else {
            draft
                .notes
                .remark("trueup deploys each change to the chart's files, and not only a new chart version");
        }
        folder = Some(chart_folder);
    }
    // Flux uses the listed files in place of the chart's own values, which Helm always reads first.
    match values_files.first().map(|file| file.trim_start_matches("./")) {
        Some("values.yaml") => drop(values_files.remove(0)),
        Some(_) => draft
            .notes
            .problem("`valuesFiles` leaves out the chart's `values.yaml`, which trueup always reads"),
        None => {}
    }
    set_option(
        helm,
        &[if folder.is_some() {
            "valuesFiles"
        } else {
            "chartValuesFiles"
        }],
        values_files,
    );
    Ok(folder)
}

fn read_oci_chart(
    cluster: &mut Cluster<'_>,
    id: &ObjectId,
    source: &ObjectId,
    helm: &mut Json,
    draft: &mut Draft,
) -> Result<()> {
    let reference = sources::find(cluster, source, &mut draft.notes)?["spec"]["ref"].take();
    let range = reference["semver"].as_str().filter(|_| reference["digest"].is_null());
    if range.is_some() {
        cluster.ranges_of_charts.insert(source.clone());
    }
    let Some(remote) = sources::resolve(cluster, source, draft)?.remote else {
        return Ok(());
    };
    let (repository, chart) = remote.url.trim_end_matches('/').rsplit_once('/').unwrap_or_default();
    helm["repository"] = repository.into();
    helm["chart"] = chart.into();

    let mut version = remote.reference.unwrap_or("latest".into());
    if let Some(range) = range {
        let settings = follow::for_range(range, reference["semverFilter"].as_str());
        version = follow_range(cluster, id, helm, settings, draft);
    } else if version.starts_with("sha256:") {
        version = reference["tag"].as_str().unwrap_or(&version).to_owned();
        draft
            .notes
            .problem("trueup pins a chart by its version, and not by its digest");
    } else if !is_exact_chart_version(&version.replace('_', "+")) && draft.notes.problems.is_empty() {
        draft.notes.problem(format!(
            "the chart's tag `{version}` is no exact version; write the one that runs"
        ));
    }
    // A tag cannot have a `+`, so Helm writes `_` for it.
    helm["version"] = version.replace('_', "+").into();
    draft.notes.remark(VERSION_SUFFIX_NOTE);
    Ok(())
}

/// Gives a chart the `follow` settings of a range, unless it is suspended. Returns the version to start from.
fn follow_range(cluster: &Cluster<'_>, id: &ObjectId, helm: &mut Json, settings: Json, draft: &mut Draft) -> String {
    let version = pin_range(cluster, id, helm, &settings, draft);
    if draft.restraint.waits_for_approval {
        let note = format!("its range is not followed while it is suspended; to resume, add `follow: {settings}`");
        draft.notes.remark(note);
    } else {
        follow::follow_chart(helm, settings, &mut draft.notes);
    }
    version
}

/// Returns the version that takes the place of a range: the one that runs, or else the one that Flux would choose now.
fn pin_range(cluster: &Cluster<'_>, id: &ObjectId, helm: &Json, settings: &Json, draft: &mut Draft) -> String {
    let range = text(&settings["range"]).to_owned();
    let notes = &mut draft.notes;
    if let Some(running) = running_version(cluster, id, notes) {
        notes.remark(format!("the range `{range}` is pinned at {running}, which runs now"));
        return running;
    }
    // A suspended release may be far behind the newest version.
    if !draft.restraint.waits_for_approval {
        match newest_version(cluster, helm, settings) {
            Ok(newest) if is_exact_chart_version(&newest) => {
                notes.remark(format!(
                    "the range `{range}` is pinned at {newest}, which is the newest version in it"
                ));
                return newest;
            }
            Ok(_) => {}
            Err(error) => notes.remark(describe(&error)),
        }
    }
    notes.problem(format!(
        "the chart follows the range `{range}`; write the version that runs, or import with `--live`"
    ));
    range
}

/// Returns the newest version that `follow` settings accept, or empty text if there is none.
fn newest_version(cluster: &Cluster<'_>, helm: &Json, settings: &Json) -> Result<String> {
    let (workspace, repository, chart) = (
        cluster.import.workspace,
        text(&helm["repository"]),
        text(&helm["chart"]),
    );
    if settings["pattern"].is_null() {
        return workspace.newest_chart_version(repository, chart, text(&settings["range"]));
    }
    // Helm cannot choose among the tags that a filter leaves.
    let Ok(policy) = follow::policy_of(settings) else {
        return Ok(String::new());
    };
    let versions = workspace.chart_versions(repository, chart)?.into_iter();
    let ranked = versions.filter_map(|version| Some((policy.rank_of_candidate(&version, "")?, version)));
    Ok(ranked.max().map(|(_, version)| version).unwrap_or_default())
}

fn running_version(cluster: &Cluster<'_>, id: &ObjectId, notes: &mut Notes) -> Option<String> {
    let live = cluster.read_live(id, notes)?;
    let releases = json::items(&live["status"]["history"]);
    let deployed = releases.iter().find(|release| release["status"] == "deployed")?;
    let mut version = deployed["chartVersion"].as_str()?;
    // Flux adds the start of an OCI artifact's digest to the version, and the registry has no such tag.
    if let Some((own_version, suffix)) = version.rsplit_once('+')
        && let Some((_algorithm, digest)) = text(&deployed["ociDigest"]).split_once(':')
        && digest.starts_with(suffix)
    {
        version = own_version;
    }
    Some(version.to_owned())
}

/// Adds an entry of `valuesFrom` to the `helm` options. A remote chart gets the folder of the first file that it reads.
fn read_values_from(
    cluster: &Cluster<'_>,
    owner: &ObjectId,
    reference: &Json,
    folder: &mut Option<Folder>,
    helm: &mut Json,
    notes: &mut Notes,
) {
    let id = ObjectId::from_reference(reference, "ConfigMap", &owner.namespace);
    let mut relative_path = |(home, file): (Folder, RepoPath)| {
        let folder = folder.get_or_insert_with(|| home.with_path(file.parent()));
        (folder.remote == home.remote).then(|| file.seen_from(&folder.path))
    };
    let file = manifest_file(cluster, &id).and_then(&mut relative_path);
    // Values files are read before `valuesFrom`, so the order is kept only until that has an entry.
    if file.is_none()
        && reference["targetPath"].is_null()
        && helm["valuesFrom"].is_null()
        && let Some(found) = generator_file(cluster, &id, reference["valuesKey"].as_str().unwrap_or("values.yaml"))
        && let Some(values_file) = relative_path(found)
    {
        return push(&mut helm["valuesFiles"], values_file.into());
    }
    if file.is_none() {
        notes.remark(format!(
            "it reads values from {id} in the cluster, which must keep that name"
        ));
    }
    push(&mut helm["valuesFrom"], value_source(&id, reference, file));
}

fn push(list: &mut Json, item: Json) {
    *list = json::items(list).iter().cloned().chain([item]).collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_named_as_flux_names_it() {
        assert_eq!(release_name(None, None, "web"), "web");
        assert_eq!(release_name(None, Some("shop"), "web"), "shop-web");
        assert_eq!(release_name(Some("own".into()), Some("shop"), "web"), "own");
        let long = release_name(None, Some("a-very-lengthy-target-namespace"), "with-a-nice-object-name");
        assert_eq!(long, "a-very-lengthy-target-namespace-with-a-n-97af5d7f41f3");
    }
}
