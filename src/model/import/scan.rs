//! Searches the working tree for the other tools' objects, as they are written in files.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::own_objects::{Tool, tool_of};
use crate::base::{Code, Diagnostic, EntryKind, Json, Limits, RepoPath, Result, Tree, json, tree, yaml};
use crate::model::source::{CHART_FILE, is_kustomization};

#[derive(Default)]
pub struct Found {
    pub objects: Vec<WrittenObject>,
    pub atlantis_files: Vec<RepoPath>,
    /// The charts whose templates mention an Argo CD Application.
    pub charts_with_applications: Vec<RepoPath>,
    /// The folders in which `flux bootstrap` has made a `flux-system` folder.
    pub bootstrap_folders: Vec<RepoPath>,
    pub kustomization_files: Vec<RepoPath>,
    /// The text of each file that has a marker for Flux's image automation.
    pub marked_files: BTreeMap<RepoPath, String>,
    /// The errors of the files that mention one of the tools, and do not parse.
    pub unreadable: Vec<Diagnostic>,
}

pub struct WrittenObject {
    pub file: RepoPath,
    pub tool: Tool,
    pub object: Json,
}

impl Found {
    pub fn objects_of(&self, tool: Tool) -> impl Iterator<Item = &WrittenObject> {
        self.objects.iter().filter(move |written| written.tool == tool)
    }
}

pub fn scan(tree: &dyn Tree, dir: &RepoPath, limits: &Limits) -> Result<Found> {
    let mut found = Found::default();
    let files = list_files(tree, dir)?;
    let charts: Vec<RepoPath> = files
        .iter()
        .filter(|file| file.name() == CHART_FILE)
        .map(RepoPath::parent)
        .collect();
    for file in files
        .iter()
        .filter(|file| file.is_yaml_or_json() || is_kustomization(file.name()))
    {
        if file.segments().any(|segment| segment.starts_with('.')) {
            continue;
        }
        if matches!(file.name(), "atlantis.yaml" | "atlantis.yml") && file.parent() == *dir {
            found.atlantis_files.push(file.clone());
        } else if file.name() == "gotk-sync.yaml" {
            found.bootstrap_folders.push(file.parent().parent());
        } else if is_kustomization(file.name()) {
            found.kustomization_files.push(file.clone());
        }
        // A file that is too large or is a broken link is reported if something uses it.
        let Ok(bytes) = read(tree, file) else { continue };
        let text = yaml::searchable_text(&bytes);
        if text.contains("$imagepolicy") {
            found.marked_files.insert(file.clone(), text.to_string());
        }
        let mentions_argo = text.contains("argoproj.io/v1alpha1") && text.contains("Application");
        if let Some(chart) = charts.iter().find(|chart| file.below(chart).is_some()) {
            if mentions_argo && !found.charts_with_applications.contains(chart) {
                found.charts_with_applications.push(chart.clone());
            }
        } else if text.contains("argoproj.io/v1alpha1") || text.contains("fluxcd.") {
            match documents(&bytes, limits) {
                Ok(documents) => found.add(file, documents),
                Err(_) if !declares_object(&text) => {}
                Err(error) => found.unreadable.push(error.in_file(file, Default::default())),
            }
        }
    }
    Ok(found)
}

/// Returns whether a text that does not parse has an `apiVersion` line of one of the tools.
fn declares_object(text: &str) -> bool {
    let mut api_versions = text.lines().filter(|line| line.starts_with("apiVersion:"));
    api_versions.any(|line| line.contains("fluxcd.") || line.contains("argoproj.io"))
}

impl Found {
    fn add(&mut self, file: &RepoPath, documents: Vec<Json>) {
        for document in documents {
            if document["kind"] == "List" {
                self.add(file, json::items(&document["items"]).to_vec());
            } else if let Some(tool) = tool_of(&document) {
                self.objects.push(WrittenObject {
                    file: file.clone(),
                    tool,
                    object: document,
                });
            }
        }
    }
}

/// Lists the files and symlinks in a folder and its subfolders, in order of their paths.
pub fn list_files(tree: &dyn Tree, dir: &RepoPath) -> Result<Vec<RepoPath>> {
    let mut files = Vec::new();
    let Some(top) = tree::find(tree, dir)?.filter(tree::Found::is_dir) else {
        return Ok(files);
    };
    let mut pending = vec![(dir.clone(), top.path)];
    while let Some((dir, real_dir)) = pending.pop() {
        for entry in tree.entries(&real_dir)?.iter() {
            match entry.kind {
                EntryKind::Dir => pending.push((dir.child(&entry.name), real_dir.child(&entry.name))),
                EntryKind::File { .. } | EntryKind::Symlink => files.push(dir.child(&entry.name)),
                EntryKind::Submodule => {}
            }
        }
    }
    files.sort();
    Ok(files)
}

pub fn read(tree: &dyn Tree, file: &RepoPath) -> Result<Arc<[u8]>> {
    let Some(found) = tree::find(tree, file)?.filter(|found| !found.is_dir()) else {
        return Err(Diagnostic::error(Code::MissingFile, format!("there is no file `{file}`")).help("commit it"));
    };
    tree.read(tree.blob(&found.path, &found.entry)?)
}

pub fn exists(tree: &dyn Tree, path: &RepoPath) -> bool {
    matches!(tree::find(tree, path), Ok(Some(_)))
}

/// Reads the documents of a YAML or JSON file.
pub fn read_documents(tree: &dyn Tree, file: &RepoPath, limits: &Limits) -> Result<Vec<Json>> {
    documents(&read(tree, file)?, limits).map_err(|error| error.in_file(file, Default::default()))
}

/// Parses a file as the tools do, which let a later key replace an earlier one.
pub fn documents(bytes: &[u8], limits: &Limits) -> Result<Vec<Json>> {
    let nodes = yaml::parse_like_helm(&yaml::decode(bytes)?, limits)?;
    nodes.iter().map(yaml::Node::to_json).collect()
}
