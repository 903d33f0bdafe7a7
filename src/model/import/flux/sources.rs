//! Works out where the files and charts come from that Flux's sources stand for.

use serde_json::json;

use super::cluster::{Cluster, hold_as_suspended};
use super::{FLUX_SYSTEM, ObjectId};
use crate::base::json::{self, text};
use crate::base::{Code, Diagnostic, Json, RepoPath, Result};
use crate::model::config::without_credentials;
use crate::model::import::draft::Notes;
use crate::model::import::fields::Fields;
use crate::model::import::own_objects::Tool;
use crate::model::import::{Draft, Folder, Remote};

pub const KINDS: [&str; 5] = [
    "GitRepository",
    "OCIRepository",
    "HelmRepository",
    "HelmChart",
    "ArtifactGenerator",
];

const HARMLESS: [&str; 4] = ["interval", "timeout", "layerSelector", "accessFrom"];

/// The settings that say how to reach a source, which belong in the config file.
pub const ACCESS_SETTINGS: [&str; 7] = [
    "secretRef",
    "certSecretRef",
    "proxySecretRef",
    "serviceAccountName",
    "provider",
    "passCredentials",
    "insecure",
];

/// A GitRepository, an OCIRepository or a HelmRepository.
#[derive(Default)]
pub struct Source {
    /// The repository or artifact. It is `None` for the working tree.
    pub remote: Option<Remote>,
    /// The patterns in `spec.ignore`, which take the place of Flux's default ones.
    pub ignore: Option<String>,
    /// The folders in `spec.sparseCheckout`. If there are any, Flux sees nothing else.
    only_folders: Vec<String>,
}

/// Fills in the draft that stands for a source itself.
pub fn check(cluster: &Cluster<'_>, object: &Json, draft: &mut Draft) {
    if matches!(text(&object["kind"]), "HelmChart" | "ArtifactGenerator") {
        return draft.notes.remark("it is read with each object that refers to it");
    }
    let (source, fields) = read(cluster, object, draft);
    draft.notes.finish(fields, &HARMLESS);
    if source.remote.is_none() {
        draft.notes.remark("it is this repository");
    }
}

/// Returns a source for an object that uses it. What keeps the source from being exact goes into `draft`.
pub fn resolve(cluster: &mut Cluster<'_>, id: &ObjectId, draft: &mut Draft) -> Result<Source> {
    if !KINDS.contains(&id.kind.as_str()) {
        return Err(problem(
            format!("trueup cannot read a {}", id.kind),
            "move its files to Git or to an OCI artifact",
        ));
    }
    let object = match find(cluster, id, &mut draft.notes) {
        Ok(object) => object,
        // Flux makes this source when it is installed, and it is often not in Git.
        Err(_) if id.kind == "GitRepository" && id.name == FLUX_SYSTEM => return Ok(Source::default()),
        Err(error) => return Err(error),
    };
    let (source, mut fields) = read(cluster, &object, draft);
    fields.take_all(&HARMLESS);
    for setting in fields.unread() {
        draft
            .notes
            .problem(format!("trueup has no equivalent of `{setting}` in {id}"));
    }
    Ok(source)
}

/// Finds an object among those that the cluster deploys, or else in the cluster, or else in the only file that has it.
pub fn find(cluster: &mut Cluster<'_>, id: &ObjectId, notes: &mut Notes) -> Result<Json> {
    if let Some(known) = cluster.known.get(id) {
        return Ok(known.object.clone());
    }
    if let Some(object) = cluster.read_live(id, notes) {
        return Ok(object);
    }
    let found = cluster.found;
    let mut candidates = found
        .objects_of(Tool::Flux)
        .filter(|written| ObjectId::of(&written.object) == *id);
    let is_in_other_cluster = |file: &RepoPath| {
        found
            .bootstrap_folders
            .iter()
            .any(|folder| file.below(folder).is_some())
    };
    if let (Some(written), None) = (candidates.next(), candidates.next())
        && !is_in_other_cluster(&written.file)
    {
        cluster.reached_files.insert(written.file.clone());
        cluster.add_object(&written.object, None);
        return Ok(written.object.clone());
    }
    Err(problem(
        format!("{id} was not found"),
        "commit it, or import with `--live`",
    ))
}

/// Reads a source's address and revision. Returns the settings that are left, too.
fn read(cluster: &Cluster<'_>, object: &Json, draft: &mut Draft) -> (Source, Fields) {
    let id = ObjectId::of(object);
    let mut fields = Fields::new(&object["spec"]);
    let url = fields.text("url").unwrap_or_default();
    if fields.flag("suspend") {
        hold_as_suspended(&id.to_string(), draft);
    }
    let remote = match id.kind.as_str() {
        "GitRepository" => {
            let reference = read_reference(cluster, &id, &mut fields, &["commit", "name"], &mut draft.notes);
            cluster
                .import
                .origin
                .remote(&url, Some(reference.as_deref().unwrap_or("master")))
        }
        _ => Some(Remote {
            url: without_credentials(&url),
            reference: read_reference(cluster, &id, &mut fields, &["digest"], &mut draft.notes),
        }),
    };
    fields.take("type");
    if fields.peek("provider") == "generic" {
        fields.take("provider");
    }
    if !fields.take_all(&ACCESS_SETTINGS).is_empty() {
        let key = if remote.is_some() { "repositories" } else { "source" };
        draft.notes.remark(format!(
            "give the access settings of {id} under `{key}` in the config file"
        ));
    }
    let ignore = fields.text("ignore");
    let only_folders = fields.texts("sparseCheckout");
    (
        Source {
            remote,
            ignore,
            only_folders,
        },
        fields,
    )
}

/// Reads `ref`. The keys in `strongest` override a range, which overrides a tag and then a branch.
fn read_reference(
    cluster: &Cluster<'_>,
    id: &ObjectId,
    fields: &mut Fields,
    strongest: &[&str],
    notes: &mut Notes,
) -> Option<String> {
    let reference = fields.take("ref");
    let first_of = |keys: &[&str]| keys.iter().find_map(|key| Fields::new(&reference).text(key));
    if let Some(exact) = first_of(strongest) {
        return Some(exact);
    }
    let Some(range) = first_of(&["semver"]) else {
        return first_of(&["tag", "branch"]);
    };
    if cluster.ranges_of_charts.contains(id) {
        return Some(range);
    }
    // The revision of an artifact is its tag, an `@` and its digest.
    let live = cluster.read_live(id, notes).unwrap_or_default();
    if let Some((tag, _digest)) = text(&live["status"]["artifact"]["revision"]).split_once('@') {
        notes.problem(format!(
            "the range `{range}` of {id} is pinned at {tag}, which runs now; trueup follows only images and charts"
        ));
        return Some(tag.to_owned());
    }
    notes.problem(format!(
        "{id} follows the range `{range}`; write the version that runs, or import with `--live`"
    ));
    Some(range)
}

/// Returns the folder that a path in a source stands for, with the source's `ignore` patterns.
pub fn resolve_folder(
    cluster: &mut Cluster<'_>,
    id: &ObjectId,
    path: &str,
    draft: &mut Draft,
) -> Result<(Folder, Option<String>)> {
    let mut path = RepoPath::parse(path.trim_start_matches('/'))?;
    let mut id = id.clone();
    if id.kind == "ExternalArtifact" {
        (id, path) = trace_generated_artifact(cluster, &id, &path)?;
    }
    let source = resolve(cluster, &id, draft)?;
    if !source.only_folders.is_empty() && !source.only_folders.iter().any(|folder| is_within(&path, folder)) {
        draft.notes.problem(format!(
            "Flux sees only the part of `{path}` that is in the `sparseCheckout` of {id}; exclude the rest"
        ));
    }
    let remote = source.remote;
    Ok((Folder { remote, path }, source.ignore))
}

fn is_within(path: &RepoPath, folder: &str) -> bool {
    RepoPath::parse(folder).is_ok_and(|folder| *path == folder || path.below(&folder).is_some())
}

/// Returns the source and the path that an ArtifactGenerator copies a path of its artifact from.
///
/// That works if the artifact is made of whole folders of one source, which keep their places relative to each other.
fn trace_generated_artifact(cluster: &Cluster<'_>, id: &ObjectId, path: &RepoPath) -> Result<(ObjectId, RepoPath)> {
    let generators = cluster
        .known
        .iter()
        .filter(|(other, _)| other.kind == "ArtifactGenerator" && other.namespace == id.namespace);
    for (_, generator) in generators {
        let spec = &generator.object["spec"];
        let Some(artifact) = json::items(&spec["artifacts"])
            .iter()
            .find(|artifact| artifact["name"] == id.name)
        else {
            continue;
        };
        let tops: Vec<Option<&str>> = json::items(&artifact["copy"]).iter().map(top_of_copy).collect();
        // Above the copied folders, the source has files that the artifact lacks.
        let is_copied = json::items(&artifact["copy"])
            .iter()
            .any(|copy| is_within(path, text(&copy["to"]).trim_start_matches("@artifact/")));
        if let Some(Some(top)) = tops.first()
            && is_copied
            && tops.iter().all(|other| *other == Some(*top))
            && let Some((alias, folder)) = top.trim_start_matches('@').split_once('/')
            && let Some(source) = json::items(&spec["sources"])
                .iter()
                .find(|source| source["alias"] == alias)
        {
            let source = ObjectId::from_reference(source, "", &id.namespace);
            return Ok((source, RepoPath::parse(folder)?.join(path.as_str())?));
        }
    }
    Err(problem(
        format!("{id} is not a plain copy of folders"),
        "point a spec at the folder that it is made from",
    ))
}

/// Returns the source's folder that is the artifact's root. For a copy from `@repo/apps/base/**` to `@artifact/base/`,
/// that is `@repo/apps/`.
fn top_of_copy(copy: &Json) -> Option<&str> {
    if *copy != json!({"from": copy["from"], "to": copy["to"]}) {
        return None;
    }
    let from = text(&copy["from"]).strip_suffix("**")?;
    let top = from.strip_suffix(text(&copy["to"]).strip_prefix("@artifact/")?)?;
    (top.ends_with('/') && !top.contains('*')).then_some(top)
}

pub fn problem(message: String, help: &str) -> Diagnostic {
    Diagnostic::error(Code::Import, message).help(help)
}
