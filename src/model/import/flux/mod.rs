//! Turns Flux's objects into drafts, by following the tree of Kustomizations from each cluster's folder.

mod cluster;
mod folder;
mod helm_release;
mod images;
mod kustomization;
mod roots;
pub mod secret_markers;
mod sources;
mod value_sources;

use std::collections::BTreeSet;
use std::fmt;

use serde_json::json;

use self::cluster::{Cluster, Pending, check_hidden_settings, read_marks};
use self::roots::Root;
use super::own_objects::{Tool, has_own_entry};
use super::scan::Found;
use super::{Draft, Folder, Import, RenderError};
use crate::base::json::{self, text};
use crate::base::{Json, RepoPath, Result};
use crate::model::source::is_kustomization;

/// The namespace that Flux is installed in, and the name of the source and the Kustomization that it starts from.
const FLUX_SYSTEM: &str = "flux-system";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ObjectId {
    kind: String,
    namespace: String,
    name: String,
}

impl ObjectId {
    fn of(object: &Json) -> Self {
        Self::from_reference(&object["metadata"], text(&object["kind"]), FLUX_SYSTEM)
    }

    /// Reads a reference such as `sourceRef`, which may leave out its kind and its namespace.
    fn from_reference(reference: &Json, default_kind: &str, default_namespace: &str) -> Self {
        Self {
            kind: reference["kind"].as_str().unwrap_or(default_kind).to_owned(),
            namespace: reference["namespace"].as_str().unwrap_or(default_namespace).to_owned(),
            name: text(&reference["name"]).to_owned(),
        }
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

pub fn import(import: &Import<'_>, found: &Found, drafts: &mut Vec<Draft>) -> Result<()> {
    let roots = roots::find(found);
    let mut clusters = Vec::new();
    for root in &roots {
        let mut cluster = Cluster::new(import, found, &root.name, roots.len() == 1);
        for folder in &root.folders {
            start_from(&mut cluster, root, folder, drafts);
        }
        translate_all(&mut cluster, drafts)?;
        clusters.push(cluster);
    }
    images::import(import, found, &clusters, drafts);
    let is_reached = |file: &RepoPath| clusters.iter().any(|cluster| cluster.reached_files.contains(file));
    for written in found.objects_of(Tool::Flux) {
        if has_own_entry(&written.object) && !is_reached(&written.file) {
            let mut draft = Draft::new(format!("{} in {}", ObjectId::of(&written.object), written.file), "");
            draft.skip("no cluster's Kustomizations lead to this file");
            drafts.push(draft);
        }
    }
    Ok(())
}

/// Adds the objects that a cluster has before any Kustomization has run.
fn start_from(cluster: &mut Cluster<'_>, root: &Root, folder: &RepoPath, drafts: &mut Vec<Draft>) {
    let deploys_folder = |object: &Json| {
        object["kind"] == "Kustomization"
            && RepoPath::parse(text(&object["spec"]["path"])).is_ok_and(|path| path == *folder)
    };
    let mut written = cluster
        .found
        .objects_of(Tool::Flux)
        .filter(|written| written.file.below(folder).is_some());
    let first_folder = match written.find(|written| deploys_folder(&written.object)) {
        Some(written) => written.file.parent(),
        None if root.is_deployed_whole => {
            // The Kustomization that deploys the folder is only in the cluster.
            let spec = json!({"path": folder.as_str(), "prune": true, "sourceRef": {"name": FLUX_SYSTEM}});
            let object = json!({"kind": "Kustomization", "metadata": {"name": FLUX_SYSTEM}, "spec": spec});
            return cluster.pending.push(Pending {
                object,
                parent: None,
                is_assumed: true,
            });
        }
        None => folder.clone(),
    };

    let has_kustomization = |file: &RepoPath| file.parent() == first_folder && is_kustomization(file.name());
    if cluster.found.kustomization_files.iter().any(has_kustomization) {
        let first_folder = Folder::local(first_folder.clone());
        match cluster.import.workspace.render(Some(&first_folder), &json!({})) {
            Ok(rendering) => return cluster.add_rendering(&first_folder, &rendering, None),
            Err(RenderError::Failed(error) | RenderError::ChartUnavailable(error)) => {
                let mut draft = Draft::new(format!("folder {}", first_folder.path), "");
                draft.notes.error(&error);
                drafts.push(draft);
            }
        }
    }
    for written in cluster
        .found
        .objects_of(Tool::Flux)
        .filter(|written| written.file.parent() == first_folder)
    {
        cluster.reached_files.insert(written.file.clone());
        cluster.add_object(&written.object, None);
    }
}

/// Translates the cluster's pending objects, and those that they turn out to deploy.
fn translate_all(cluster: &mut Cluster<'_>, drafts: &mut Vec<Draft>) -> Result<()> {
    let mut dependencies: Vec<(usize, ObjectId)> = Vec::new();
    // These are the indexes of the drafts whose objects go to another cluster.
    let mut deploying_elsewhere: BTreeSet<usize> = BTreeSet::new();
    while let Some(pending) = cluster.next_pending() {
        let id = ObjectId::of(&pending.object);
        let index = drafts.len();
        let mut draft = cluster.new_draft(&id, pending.parent.map(|parent| (parent, &drafts[parent])));
        read_marks(&pending.object, &mut draft);
        check_hidden_settings(&pending.object, &mut draft);
        let is_elsewhere = pending
            .parent
            .is_some_and(|parent| deploying_elsewhere.contains(&parent));
        if is_elsewhere {
            draft
                .notes
                .problem("it is for the Flux of another cluster; give it that cluster's Target");
        }
        if is_elsewhere || pending.object["spec"]["kubeConfig"].is_object() {
            deploying_elsewhere.insert(index);
        }
        match id.kind.as_str() {
            "Kustomization" => kustomization::translate(cluster, &pending, index, &mut draft)?,
            "HelmRelease" => helm_release::translate(cluster, &pending.object, index, &mut draft),
            kind if sources::KINDS.contains(&kind) => sources::check(cluster, &pending.object, &mut draft),
            kind if images::KINDS.contains(&kind) => images::check(cluster, &pending.object, &mut draft.notes),
            kind => draft.skip(format!("trueup has no equivalent of Flux's {kind}")),
        }
        if pending.is_assumed {
            draft.from = format!("folder {}", text(&pending.object["spec"]["path"]));
            draft.is_unlisted = draft.resources.is_empty() && draft.notes.problems.is_empty();
        }
        for reference in json::items(&pending.object["spec"]["dependsOn"]) {
            dependencies.push((index, ObjectId::from_reference(reference, &id.kind, &id.namespace)));
        }
        cluster.indexes.insert(id, index);
        drafts.push(draft);
    }
    for (index, dependency) in dependencies {
        match cluster.indexes.get(&dependency) {
            Some(other) => drafts[index].depends_on.push(*other),
            None if drafts[index].is_skipped => {}
            None => drafts[index]
                .notes
                .problem(format!("it depends on {dependency}, which was not found")),
        }
    }
    Ok(())
}
