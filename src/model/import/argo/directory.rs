//! Works out which files Argo CD reads in a folder of plain manifests, and the options that make trueup read those.

use serde_json::json;

use super::source::Context;
use crate::base::{Json, RepoPath, Result, Tree, yaml};
use crate::model::import::draft::{Notes, set_option};
use crate::model::import::fields::Fields;
use crate::model::import::scan;
use crate::model::source::{FileFilter, is_kustomization};
use crate::model::spec::DirectoryOptions;

const SKIP_MARK: &str = "+argocd:skip-file-rendering";

pub struct Directory(DirectoryOptions);

impl Directory {
    pub fn read(fields: &mut Fields) -> Self {
        Self(DirectoryOptions {
            recurse: Some(fields.flag("directory.recurse")),
            include: fields.text("directory.include").into_iter().collect(),
            exclude: fields.text("directory.exclude").into_iter().collect(),
        })
    }

    /// Returns whether Argo CD looks at a file. With a pattern that is not valid, validation fails later.
    fn accepts(&self, file: &RepoPath, dir: &RepoPath) -> bool {
        let path = file.below(dir);
        path.is_some_and(|path| FileFilter::new(&self.0).is_ok_and(|filter| filter.accepts(path)))
    }

    pub fn refuse_to_read_specs(&self, context: &Context<'_>, dir: &RepoPath) -> Result<()> {
        let import = context.import;
        if !self.accepts(&import.sample_spec_file(), dir) {
            return Ok(());
        }
        let folder = import.spec_dir.below(dir).unwrap_or_default();
        let reader = format!("Argo CD's Application `{}`", context.application);
        Err(import.would_read_specs(&reader, &format!("add `{folder}/*` to its `directory.exclude`")))
    }

    /// Excludes the files that Argo CD passes over. Returns the reason if the folder cannot be imported.
    pub fn exclude_other_files(
        &mut self,
        tree: &dyn Tree,
        dir: &RepoPath,
        files: &[RepoPath],
        notes: &mut Notes,
    ) -> Option<String> {
        let mut excluded = Vec::new();
        for file in files.iter().filter(|file| self.accepts(file, dir)) {
            if file.name().ends_with(".jsonnet") {
                return Some("it uses Jsonnet; commit what that renders".into());
            }
            let path = file.below(dir).unwrap_or_default();
            let is_hidden = path.split('/').any(|segment| segment.starts_with('.'));
            if !file.is_yaml_or_json() {
                continue;
            }
            let Ok(bytes) = scan::read(tree, file) else { continue };
            let text = yaml::searchable_text(&bytes);
            let is_manifest =
                ["apiVersion", "kind", "metadata"].iter().all(|key| text.contains(key)) && !text.contains(SKIP_MARK);
            if is_hidden && is_manifest {
                notes.problem(format!("trueup does not read the hidden file `{file}`; rename it"));
            } else if !is_hidden && (!is_manifest || is_kustomization(file.name())) {
                excluded.push(globset::escape(path));
            }
        }
        self.0.exclude.extend(excluded);
        None
    }

    pub fn options(&self) -> Json {
        let mut options = json!({});
        if self.0.recurse == Some(false) {
            options["recurse"] = false.into();
        }
        set_option(&mut options, &["include"], self.0.include.clone());
        set_option(&mut options, &["exclude"], self.0.exclude.clone());
        options
    }
}
