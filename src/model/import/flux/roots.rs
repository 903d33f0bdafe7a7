//! Finds the clusters of a Flux repository, and the folders that each starts from.

use std::collections::{BTreeMap, BTreeSet};

use super::ObjectId;
use crate::base::RepoPath;
use crate::base::json::text;
use crate::model::import::output::valid_name;
use crate::model::import::own_objects::Tool;
use crate::model::import::scan::{Found, WrittenObject};

/// The name of a cluster whose folder does not give one.
const UNNAMED_CLUSTER: &str = "cluster";

pub struct Root {
    pub name: String,
    pub folders: Vec<RepoPath>,
    /// Whether Flux deploys everything in the folders. If not, only Flux's own objects in them are known to be in use.
    pub is_deployed_whole: bool,
}

/// Returns the folders that `flux bootstrap` has set up and those below `clusters/`. If there are none, it returns the
/// folders with objects that nothing else deploys.
pub fn find(found: &Found) -> Vec<Root> {
    let mut folders: BTreeSet<RepoPath> = found.bootstrap_folders.iter().cloned().collect();
    let tops = tops(found);
    for written in &tops {
        if !folders.iter().any(|folder| written.file.below(folder).is_some()) {
            folders.extend(folder_in_clusters(&written.file));
        }
    }
    if !folders.is_empty() {
        return one_for_each(&folders, true);
    }

    // Two folders that declare the same object cannot be for one cluster.
    let mut folders_by_object: BTreeMap<ObjectId, BTreeSet<RepoPath>> = BTreeMap::new();
    for written in tops {
        folders.insert(written.file.parent());
        folders_by_object
            .entry(ObjectId::of(&written.object))
            .or_default()
            .insert(written.file.parent());
    }
    if folders.is_empty() || folders_by_object.values().any(|folders| folders.len() > 1) {
        return one_for_each(&folders, false);
    }
    vec![Root {
        name: UNNAMED_CLUSTER.to_owned(),
        folders: folders.into_iter().collect(),
        is_deployed_whole: false,
    }]
}

/// Returns the Kustomizations that are in no other one's folder. If there are none, it returns the HelmReleases.
fn tops(found: &Found) -> Vec<&WrittenObject> {
    let of_kind = |kind: &'static str| {
        found
            .objects_of(Tool::Flux)
            .filter(move |written| written.object["kind"] == kind)
    };
    let is_below = |inner: &WrittenObject, outer: &WrittenObject| {
        let path = RepoPath::parse(text(&outer.object["spec"]["path"]));
        let has_path = outer.object["spec"]["path"].is_string();
        has_path
            && outer.file.parent() != inner.file.parent()
            && path.is_ok_and(|path| !path.is_root() && inner.file.below(&path).is_some())
    };
    let kustomizations: Vec<&WrittenObject> = of_kind("Kustomization").collect();
    let is_top = |inner: &&WrittenObject| !kustomizations.iter().any(|outer| is_below(inner, outer));
    let releases = of_kind("HelmRelease")
        .filter(|release| kustomizations.is_empty() || folder_in_clusters(&release.file).is_some());
    kustomizations.iter().copied().chain(releases).filter(is_top).collect()
}

/// Returns `clusters/prod` for a file such as `clusters/prod/apps/web.yaml`. A base that clusters share is no cluster.
fn folder_in_clusters(file: &RepoPath) -> Option<RepoPath> {
    let mut folder = file.parent();
    while !folder.is_root() {
        if folder.parent().name() == "clusters" {
            return (!matches!(folder.name(), "base" | "common" | "shared")).then_some(folder);
        }
        folder = folder.parent();
    }
    None
}

/// Makes a cluster of each folder. It has the folder's name, or its path if another folder has that name too.
fn one_for_each(folders: &BTreeSet<RepoPath>, is_deployed_whole: bool) -> Vec<Root> {
    let root = |folder: &RepoPath| {
        let name = if folder.is_root() {
            UNNAMED_CLUSTER
        } else if folders
            .iter()
            .any(|other| other != folder && other.name() == folder.name())
        {
            folder.as_str()
        } else {
            folder.name()
        };
        Root {
            name: valid_name(name),
            folders: vec![folder.clone()],
            is_deployed_whole,
        }
    };
    folders.iter().map(root).collect()
}
