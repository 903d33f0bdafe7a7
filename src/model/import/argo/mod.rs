//! Turns Argo CD's Applications and ApplicationSets into drafts, following each app of apps to its children.

mod application;
mod application_set;
mod directory;
mod generators;
mod helm;
mod source;
mod template;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::json;

use super::draft::{Restraint, describe};
use super::own_objects::{Tool, has_own_entry, tool_of};
use super::scan::{Found, WrittenObject};
use super::{Draft, Folder, Import, RenderError, Rendering};
use crate::base::json::{self, text};
use crate::base::{Json, Limits, RepoPath, Result};

/// The name and the address that Argo CD has for the cluster that it runs in.
const OWN_CLUSTER: &str = "in-cluster";
const OWN_SERVER: &str = "https://kubernetes.default.svc";

/// The finalizer with which deleting an Application deletes its objects.
const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

/// Keeps what is known of Argo CD while its objects are translated.
struct Argo<'a> {
    import: &'a Import<'a>,
    /// The connection to the cluster that Argo CD runs in.
    connection: String,
    /// The clusters that Argo CD deploys to, as its cluster generator describes them. Only the cluster can tell.
    clusters: Option<Vec<Json>>,
    /// The `status` of each Application in the cluster, by its label.
    statuses: BTreeMap<String, Json>,
    /// The `spec` of each Application in the cluster, by its label.
    live_specs: BTreeMap<String, Json>,
    /// The Applications in the cluster that an ApplicationSet has made.
    generated: Vec<Json>,
    /// The names of the AppProjects that have sync windows.
    projects_with_windows: BTreeSet<String>,
    /// The objects to translate, each with the index of the draft that deploys it.
    pending: VecDeque<(Json, Option<usize>)>,
    /// The spec of each object that has been found, by its label.
    specs: BTreeMap<String, Vec<Json>>,
    /// The files of the working tree that have been read as part of a folder.
    reached_files: BTreeSet<RepoPath>,
}

/// Names an object in the report.
fn label(object: &Json) -> String {
    let metadata = &object["metadata"];
    let namespace = metadata["namespace"].as_str().unwrap_or("argocd");
    format!("{} {namespace}/{}", text(&object["kind"]), text(&metadata["name"]))
}

pub fn import(import: &Import<'_>, found: &Found, drafts: &mut Vec<Draft>) -> Result<()> {
    let mut argo = Argo {
        import,
        connection: import.connection_for(OWN_CLUSTER, true),
        clusters: None,
        statuses: BTreeMap::new(),
        live_specs: BTreeMap::new(),
        generated: Vec::new(),
        projects_with_windows: BTreeSet::new(),
        pending: VecDeque::new(),
        specs: BTreeMap::new(),
        reached_files: BTreeSet::new(),
    };
    let (projects, mut written): (Vec<&WrittenObject>, Vec<&WrittenObject>) = found
        .objects_of(Tool::Argo)
        .partition(|written| !has_own_entry(&written.object));
    for project in projects {
        argo.add_object(&project.object, None);
    }
    let live_objects = if import.workspace.is_live() {
        argo.read_live(found)?
    } else {
        Vec::new()
    };

    // An app of apps goes first, because it may change the children that it deploys.
    let paths: Vec<RepoPath> = written.iter().flat_map(|parent| paths_deployed_by(parent)).collect();
    written.sort_by_key(|child| paths.iter().filter(|path| child.file.below(path).is_some()).count());
    let mut overlays: Option<Vec<Overlay>> = None;
    let mut started_files = BTreeSet::new();
    for WrittenObject { file, object, .. } in written {
        if argo.reached_files.contains(file) && !started_files.contains(file) {
            continue;
        }
        let overlays = overlays.get_or_insert_with(|| top_kustomizations(import, found));
        let users: Vec<&Overlay> = overlays.iter().filter(|overlay| overlay.files.contains(file)).collect();
        for overlay in &users {
            argo.start_from(&overlay.dir, drafts);
        }
        if users.is_empty() {
            started_files.insert(file.clone());
            argo.add_object(object, None);
        }
        argo.translate_all(drafts)?;
    }
    for chart in &found.charts_with_applications {
        if !argo.reached_files.iter().any(|file| file.below(chart).is_some()) {
            argo.start_from(chart, drafts);
            argo.translate_all(drafts)?;
        }
    }
    for object in live_objects {
        if !argo.specs.contains_key(&label(&object)) {
            argo.add_object(&object, None);
            argo.translate_all(drafts)?;
        }
    }
    argo.flag_rivals(drafts);
    Ok(())
}

/// Returns the folders that an Application names.
fn paths_deployed_by(written: &WrittenObject) -> Vec<RepoPath> {
    let spec = &written.object["spec"];
    let sources = json::items(&spec["sources"]).iter().chain([&spec["source"]]);
    sources
        .filter_map(|source| RepoPath::parse(source["path"].as_str()?).ok())
        .collect()
}

/// A kustomization that no other one includes.
struct Overlay {
    dir: RepoPath,
    files: BTreeSet<RepoPath>,
}

fn top_kustomizations(import: &Import<'_>, found: &Found) -> Vec<Overlay> {
    let mut all = Vec::new();
    for file in &found.kustomization_files {
        if let Ok(source) = import.workspace.gather(&Folder::local(file.parent()), &json!({})) {
            all.push((file, source.files.into_keys().collect::<BTreeSet<RepoPath>>()));
        }
    }
    let is_included = |file: &RepoPath| all.iter().any(|(other, files)| *other != file && files.contains(file));
    let tops = all.iter().filter(|(file, _)| !is_included(file));
    tops.map(|(file, files)| Overlay {
        dir: file.parent(),
        files: files.clone(),
    })
    .collect()
}

impl Argo<'_> {
    /// Reads Argo CD's clusters and projects. Returns the objects in the cluster that no ApplicationSet has made.
    fn read_live(&mut self, found: &Found) -> Result<Vec<Json>> {
        // A repository with several Flux clusters has no one connection to look for Argo CD through.
        let has_argo_files =
            found.objects_of(Tool::Argo).next().is_some() || !found.charts_with_applications.is_empty();
        if !has_argo_files && (found.objects_of(Tool::Flux).next().is_some() || !found.atlantis_files.is_empty()) {
            return Ok(Vec::new());
        }
        let list = |path: &str| -> Result<Vec<Json>> {
            let list = self
                .import
                .workspace
                .read_cluster(&self.connection, path)?
                .unwrap_or_default();
            Ok(json::items(&list["items"]).to_vec())
        };
        let secrets = list("/api/v1/secrets?labelSelector=argocd.argoproj.io%2Fsecret-type%3Dcluster")?;
        let projects = list("/apis/argoproj.io/v1alpha1/appprojects")?;
        let mut objects = list("/apis/argoproj.io/v1alpha1/applicationsets")?;
        objects.extend(list("/apis/argoproj.io/v1alpha1/applications")?);
        self.statuses = objects
            .iter()
            .map(|object| (label(object), object["status"].clone()))
            .collect();
        self.live_specs = objects
            .iter()
            .map(|object| (label(object), object["spec"].clone()))
            .collect();
        let has_no_owner = |object: &Json| json::is_empty(&object["metadata"]["ownerReferences"]);
        let (objects, generated): (Vec<Json>, Vec<Json>) = objects.into_iter().partition(has_no_owner);
        self.generated = generated;
        self.clusters = Some(generators::clusters_of(&secrets));
        for project in &projects {
            self.add_object(project, None);
        }
        Ok(objects)
    }

    /// Adds the objects of a kustomization or a chart that no Application deploys.
    fn start_from(&mut self, dir: &RepoPath, drafts: &mut Vec<Draft>) {
        let folder = Folder::local(dir.clone());
        match self.import.workspace.render(Some(&folder), &json!({})) {
            Ok(rendering) => self.add_rendering(Some(&folder), &rendering, None),
            Err(RenderError::Failed(error) | RenderError::ChartUnavailable(error)) => {
                let from = format!("folder {dir}");
                if !drafts.iter().any(|draft| draft.from == from) {
                    let mut draft = Draft::new(from, "");
                    draft.skip(format!("its Applications could not be rendered: {}", describe(&error)));
                    drafts.push(draft);
                }
            }
        }
    }

    fn add_rendering(&mut self, folder: Option<&Folder>, rendering: &Rendering, parent: Option<usize>) {
        if folder.is_some_and(|folder| folder.remote.is_none()) {
            self.reached_files.extend(rendering.files.iter().cloned());
        }
        for object in rendering
            .objects
            .iter()
            .filter(|object| tool_of(object) == Some(Tool::Argo))
        {
            self.add_object(object, parent);
        }
    }

    /// Queues an object, unless it has been found before with the same spec.
    fn add_object(&mut self, object: &Json, parent: Option<usize>) {
        if !has_own_entry(object) {
            if !json::is_empty(&object["spec"]["syncWindows"]) {
                self.projects_with_windows
                    .insert(text(&object["metadata"]["name"]).to_owned());
            }
            return;
        }
        let specs = self.specs.entry(label(object)).or_default();
        if !specs.contains(&object["spec"]) {
            specs.push(object["spec"].clone());
            self.pending.push_back((object.clone(), parent));
        }
    }

    fn translate_all(&mut self, drafts: &mut Vec<Draft>) -> Result<()> {
        while let Some((object, parent)) = self.pending.pop_front() {
            let limit = self.import.workspace.limits().set_environments;
            Limits::check(drafts.len(), limit, "objects to import", "setEnvironments")?;
            let mut draft = Draft::new(label(&object), text(&object["metadata"]["name"]));
            if let Some(parent) = parent {
                draft.parent = Some(parent);
                draft.restraint = Restraint {
                    leaves_drift: false,
                    ..drafts[parent].restraint
                };
            }
            if object["kind"] == "ApplicationSet" {
                application_set::expand(self, &object, drafts.len(), &mut draft)?;
            } else {
                application::translate(self, &object, drafts.len(), &mut draft)?;
            }
            drafts.push(draft);
        }
        Ok(())
    }

    /// Marks the objects that have one name and different specs. At most one of them runs in any Argo CD.
    fn flag_rivals(&self, drafts: &mut [Draft]) {
        for draft in drafts.iter_mut().filter(|draft| !draft.is_skipped) {
            if self.specs.get(&draft.from).is_some_and(|specs| specs.len() > 1) {
                draft
                    .notes
                    .problem("it is declared more than once, with different settings; check each one's target");
            }
        }
    }
}
