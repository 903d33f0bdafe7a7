//! Tells `init` which folders are already deployed by Flux, Argo CD or Atlantis.
//!
//! It renders nothing, so it errs on the side of the other tool. A spec that lacks that tool's settings would put the
//! same app into another namespace, or give it other values.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::own_objects::Tool;
use super::scan::{read_documents, scan};
use crate::base::json::scalars;
use crate::base::text::wildcard;
use crate::base::{Json, Limits, RepoPath, Result, Tree};
use crate::model::source::Source;

const ATLANTIS: &str = "Atlantis";

/// An ApplicationSet's `{{ }}`, or a Flux variable.
static TEMPLATE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{.*?\}\}|\$\{.*?\}").expect("it is valid"));

/// What the files of other tools in a working tree refer to.
#[derive(Default)]
pub struct OtherTools {
    /// The files that have a tool's objects, each with the tool's name.
    files: Vec<(RepoPath, &'static str)>,
    /// Patterns for the folders that a tool deploys, each with the tool's name.
    folders: Vec<(String, &'static str)>,
}

impl OtherTools {
    /// Searches `dir` and its subfolders.
    pub fn find(tree: &dyn Tree, dir: &RepoPath, limits: &Limits) -> Result<Self> {
        let found = scan(tree, dir, limits)?;
        let mut tools = Self::default();
        for written in &found.objects {
            let name = written.tool.name();
            tools.files.push((written.file.clone(), name));
            tools.add_folders(&written.object, &["/path", "/chart"], name);
            if written.object["kind"] == "Kustomization" && written.object["spec"]["path"].is_null() {
                tools.folders.push(("*".to_owned(), name));
            }
        }
        // Only rendering such a chart would show which folders its Applications name.
        if !found.charts_with_applications.is_empty() {
            tools.folders.push(("*".to_owned(), Tool::Argo.name()));
        }
        for file in &found.atlantis_files {
            tools.files.push((file.clone(), ATLANTIS));
            for document in read_documents(tree, file, limits).unwrap_or_default() {
                tools.add_folders(&document, &["/dir"], ATLANTIS);
            }
        }
        Ok(tools)
    }

    fn add_folders(&mut self, document: &Json, key_endings: &[&str], tool: &'static str) {
        for (pointer, value) in scalars(document) {
            if let Some(path) = value.as_str()
                && key_endings.iter().any(|ending| pointer.ends_with(ending))
            {
                let pattern = TEMPLATE.replace_all(path, "*");
                let pattern = pattern.trim_start_matches("./").trim_matches('/');
                let is_root = matches!(pattern, "" | ".");
                self.folders
                    .push((if is_root { "*" } else { pattern }.to_owned(), tool));
            }
        }
    }

    /// Returns the names of the tools that were found.
    pub fn names(&self) -> BTreeSet<&'static str> {
        let with_files = self.files.iter().map(|(_, tool)| *tool);
        with_files.chain(self.folders.iter().map(|(_, tool)| *tool)).collect()
    }

    /// Returns why a source belongs to another tool, if it does. `is_module` tells an OpenTofu module from Kubernetes
    /// objects.
    pub fn claim_on(&self, source: &Source, is_module: bool) -> Option<String> {
        let applies = |tool: &str| (tool == ATLANTIS) == is_module;
        for (file, tool) in &self.files {
            if !is_module && applies(tool) && source.files.contains_key(file) {
                return Some(format!("`{file}` has {tool}'s own objects"));
            }
        }
        let dir = source.dir.as_str();
        for (pattern, tool) in &self.folders {
            if applies(tool) && (wildcard(pattern, dir) || wildcard(&format!("{pattern}/*"), dir)) {
                return Some(format!("{tool} may deploy it, with settings that `init` does not read"));
            }
        }
        None
    }
}
