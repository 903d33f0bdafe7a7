//! Works out which files Flux reads in a folder that has no kustomization, and the options that make trueup read those.

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::base::{Json, RepoPath, Result, Tree, yaml};
use crate::model::import::draft::{Notes, set_option};
use crate::model::import::scan;
use crate::model::source::is_kustomization;

const IGNORE_FILE: &str = ".sourceignore";

/// The folders and YAML files that Flux leaves out of a source that has no `ignore` of its own.
const DEFAULT_PATTERNS: &str = ".github/\n.circleci/\n.travis.yml\n.gitlab-ci.yml\nappveyor.yml\n.drone.yml\n\
    cloudbuild.yaml\ncodeship-services.yml\ncodeship-steps.yml\n.goreleaser.yml\n.sops.yaml\n.flux.yaml";

pub struct Listing {
    dir: RepoPath,
    files: Vec<RepoPath>,
    /// The patterns for what Flux leaves out, each with the folder that they start from. A later one is stronger.
    ignored: Vec<(RepoPath, Gitignore)>,
}

impl Listing {
    /// Lists `dir`. `ignore` is the source's own list of patterns.
    pub fn new(tree: &dyn Tree, dir: &RepoPath, ignore: Option<&str>) -> Result<Self> {
        let files = scan::list_files(tree, dir)?;
        let mut folders: Vec<RepoPath> = files
            .iter()
            .filter(|file| file.name() == IGNORE_FILE)
            .map(RepoPath::parent)
            .collect();
        let mut ancestor = dir.clone();
        while !ancestor.is_root() {
            ancestor = ancestor.parent();
            folders.push(ancestor.clone());
        }
        folders.sort();

        let mut ignored = Vec::new();
        if ignore.is_none() {
            ignored.push((RepoPath::root(), patterns(DEFAULT_PATTERNS)));
        }
        for folder in folders {
            if let Ok(bytes) = scan::read(tree, &folder.child(IGNORE_FILE)) {
                ignored.push((folder, patterns(&yaml::searchable_text(&bytes))));
            }
        }
        ignored.extend(ignore.map(|text| (RepoPath::root(), patterns(text))));
        Ok(Self {
            dir: dir.clone(),
            files,
            ignored,
        })
    }

    /// Returns whether Flux would take `file` for a manifest, if it existed.
    pub fn would_read(&self, file: &RepoPath) -> bool {
        file.below(&self.dir).is_some() && !self.is_ignored(file) && !self.is_in_kustomization(file)
    }

    /// Counts a file that is yet to be written among the folder's files, if it will be in the folder.
    pub fn expect(&mut self, file: RepoPath) {
        if file.below(&self.dir).is_some() {
            self.files.push(file);
        }
    }

    /// Sets the options that are needed if the folder has no kustomization.
    pub fn set_options(&self, options: &mut Json, notes: &mut Notes) {
        if self.kustomizations().any(|file| file.parent() == self.dir) {
            return;
        }
        let mut excluded: Vec<String> = Vec::new();
        for file in self.files.iter().filter(|file| file.is_yaml_or_json()) {
            let path = file.below(&self.dir).unwrap_or_default();
            let is_hidden = path.split('/').any(|segment| segment.starts_with('.'));
            let is_json = file.name().ends_with(".json");
            if self.is_in_kustomization(file) {
                continue;
            } else if is_hidden {
                if !is_json && !self.is_ignored(file) {
                    notes.problem(format!("trueup does not read the hidden file `{file}`; rename it"));
                }
            } else if is_json {
                excluded.push("*.json".into());
            } else if self.is_ignored(file) {
                excluded.push(self.exclusion_for(file));
            }
        }
        excluded.sort();
        excluded.dedup();
        set_option(options, &["directory", "exclude"], excluded);
        if self.kustomizations().next().is_some() && options["kustomize"].is_null() {
            set_option(options, &["kustomize", "generate"], true);
        }
    }

    /// Returns the pattern for an ignored file: its topmost folder that Flux reads nothing in, or else the file itself.
    fn exclusion_for(&self, file: &RepoPath) -> String {
        let relative = |path: &RepoPath| globset::escape(path.below(&self.dir).unwrap_or_default());
        let mut pattern = relative(file);
        let mut folder = file.parent();
        while folder != self.dir
            && self
                .files
                .iter()
                .all(|other| other.below(&folder).is_none() || self.is_ignored(other))
        {
            pattern = format!("{}/*", relative(&folder));
            folder = folder.parent();
        }
        pattern
    }

    fn kustomizations(&self) -> impl Iterator<Item = &RepoPath> {
        self.files
            .iter()
            .filter(|file| is_kustomization(file.name()) && !self.is_ignored(file))
    }

    fn is_in_kustomization(&self, file: &RepoPath) -> bool {
        self.kustomizations()
            .any(|kustomization| file.below(&kustomization.parent()).is_some())
    }

    fn is_ignored(&self, file: &RepoPath) -> bool {
        for (folder, patterns) in self.ignored.iter().rev() {
            if let Some(path) = file.below(folder) {
                let verdict = patterns.matched_path_or_any_parents(path, false);
                if !verdict.is_none() {
                    return verdict.is_ignore();
                }
            }
        }
        false
    }
}

/// Parses patterns in the syntax of `.gitignore`. As in Git, a line that is no pattern matches nothing.
fn patterns(text: &str) -> Gitignore {
    let mut builder = GitignoreBuilder::new("");
    for line in text.lines() {
        let _ = builder.add_line(None, line);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}
