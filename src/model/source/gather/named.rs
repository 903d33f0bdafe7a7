//! Adds the files that a setting or a template refers to by name, and finds a folder's main template.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{FileRole, Walk};
use crate::base::expr::Template;
use crate::base::text::{list, wildcard};
use crate::base::{BlobId, Code, Diagnostic, Origin, RepoPath, Result, tree};
use crate::model::source::{DATA_FOLDER, ReadScope, sops};

/// Describes a provider's kind of template, so that one can be found in a source folder.
pub struct TemplateFormat {
    /// The provider's key under `providerOptions`, for messages.
    pub options_key: &'static str,
    /// A top-level key that identifies such a template, for messages.
    pub identifying_key: &'static str,
    /// Returns whether a file with this content is such a template.
    pub is_template: fn(&[u8]) -> bool,
}

impl Walk<'_> {
    /// Adds the file that the setting `setting` names, relative to `dir`, and returns the paths that were added.
    ///
    /// If `name` contains an expression, every file that it could evaluate to is added. Fails if no file matches.
    pub fn add_named(&mut self, dir: &RepoPath, name: &str, setting: &str) -> Result<Vec<RepoPath>> {
        let path = dir.join(&replace_expressions_with_wildcards(name))?;
        let added = if path.as_str().contains('*') {
            self.add_matching(&path)?
        } else if self.add_if_file(&path)?.is_some() {
            vec![path.clone()]
        } else {
            Vec::new()
        };
        if added.is_empty() {
            let message = format!("`{setting}` names `{path}`, and there is no such file");
            return Err(
                Diagnostic::error(Code::MissingFile, message).help("a path there starts from the source folder")
            );
        }
        Ok(added)
    }

    /// Adds the files that match a path with `*` in it, and returns their paths.
    fn add_matching(&mut self, pattern: &RepoPath) -> Result<Vec<RepoPath>> {
        let literal_prefix = pattern.as_str().split('*').next().unwrap_or_default();
        let (base_dir, _) = literal_prefix.rsplit_once('/').unwrap_or_default();
        let base_dir = RepoPath::parse(base_dir)?;
        let spans_folders = pattern.below(&base_dir).is_some_and(|rest| rest.contains('/'));
        let role_of = |relative_path: &str| {
            wildcard(pattern.as_str(), base_dir.child(relative_path).as_str()).then_some(FileRole::Input)
        };
        let added = self.add_folder(&base_dir, &|_| spans_folders, &role_of)?;
        Ok(added.into_iter().map(|(path, _)| path).collect())
    }

    /// Adds the file at `path` and returns its blob. Returns `None` if there is no such file.
    fn add_if_file(&mut self, path: &RepoPath) -> Result<Option<BlobId>> {
        let Some(target) = tree::find(self.tree(), path)?.filter(|found| !found.is_dir()) else {
            return Ok(None);
        };
        self.add_file(path, &target, FileRole::Input)?;
        Ok(self.source.files.get(path).map(|file| file.blob))
    }

    /// Adds the files and folders in `repositoryOptions.include`.
    pub(super) fn add_included(&mut self, paths: &[RepoPath]) -> Result<()> {
        for path in paths {
            let Some(target) = tree::find(self.tree(), path)? else {
                let message = format!("`include` names `{path}`, which does not exist");
                let help = "correct the path; it starts from the repository's root, and `./x` from this file";
                return Err(Diagnostic::error(Code::MissingFile, message).help(help));
            };
            if target.is_dir() {
                self.add_folder(path, &|name| name != DATA_FOLDER, &|_| Some(FileRole::Nearby))?;
            } else {
                self.add_file(path, &target, FileRole::Copied)?;
            }
        }
        self.source.read_scope = ReadScope::Listed;
        Ok(())
    }

    /// Adds a file and returns its blob and content, or `None` if there is no such file.
    ///
    /// Expressions in the content are not evaluated, and each encrypted value is replaced by a placeholder.
    pub fn add_and_read(&mut self, path: &RepoPath) -> Result<Option<(BlobId, Arc<[u8]>)>> {
        let Some(blob) = self.add_if_file(path)? else {
            return Ok(None);
        };
        let bytes = self.tree().read(blob)?;
        if !sops::is_encrypted(&bytes) {
            return Ok(Some((blob, bytes)));
        }
        let decrypted =
            sops::decrypt(path, &bytes, sops::Keys::None, self.limits()).map_err(|error| error.in_file(path, blob))?;
        Ok(Some((blob, decrypted.bytes.into())))
    }

    /// Adds the whole source folder, since hooks may use any file in it. Then records and returns its main template.
    ///
    /// `configured` is the provider's `template` setting. Without it, the main template is the only template at the top
    /// of the folder whose file name does not appear in another template there.
    pub fn find_main_template(&mut self, configured: Option<&str>, format: &TemplateFormat) -> Result<RepoPath> {
        let dir = self.source.dir.clone();
        self.add_whole_folder(&dir, FileRole::Copied)?;
        let path = match configured {
            Some(name) if Template::may_be_in(name) => {
                let error = Diagnostic::error(Code::InvalidValue, "`template` cannot hold an expression");
                return Err(error.help("use one resource for each template"));
            }
            Some(name) => dir.join(name)?,
            None => self.infer_main_template(format)?,
        };
        self.source.main_template = Some(path.clone());
        Ok(path)
    }

    fn infer_main_template(&self, format: &TemplateFormat) -> Result<RepoPath> {
        let dir = &self.source.dir;
        let templates = self.top_level_templates(format)?;
        if templates.is_empty() {
            let key = format.identifying_key;
            let message = format!("no file in `{dir}` has the key `{key}`, so there is no template");
            let help = "check that key's spelling, or commit one; to destroy what it made, remove the resource";
            return Err(Diagnostic::error(Code::MissingFile, message).help(help));
        }
        let is_nested = |path: &RepoPath| {
            templates
                .iter()
                .any(|(parent, content)| *parent != path && String::from_utf8_lossy(content).contains(path.name()))
        };
        let outermost: Vec<&RepoPath> = templates.keys().copied().filter(|path| !is_nested(path)).collect();
        if let [main_template] = outermost[..] {
            return Ok(main_template.clone());
        }
        let names = list(templates.keys().map(|path| path.name()), 5);
        let error = Diagnostic::error(Code::AmbiguousName, format!("`{dir}` has several templates: {names}"));
        Err(error.help(format!("name it in `providerOptions.{}.template`", format.options_key)))
    }

    /// Returns the path and content of each template that is directly in the source folder.
    fn top_level_templates(&self, format: &TemplateFormat) -> Result<BTreeMap<&RepoPath, Arc<[u8]>>> {
        let mut templates = BTreeMap::new();
        for (path, file) in &self.source.files {
            let is_candidate = path.parent() == self.source.dir
                && (path.is_yaml_or_json() || path.name().ends_with(".template"))
                && self.tree().size(file.blob)? <= self.limits().manifest_bytes;
            if !is_candidate {
                continue;
            }
            let content = self.tree().read(file.blob)?;
            if (format.is_template)(&content) {
                templates.insert(path, content);
            }
        }
        Ok(templates)
    }

    /// Reports an error if a YAML document has expressions, but its file is not named as YAML or JSON.
    ///
    /// Values are substituted into such a file as plain text, so a value could add structure to the document.
    pub fn reject_expressions_outside_yaml(&mut self, document: &Origin) {
        let has_expressions = self.source.files.get(&document.file).is_some_and(|file| file.templated);
        if has_expressions && !document.file.is_yaml_or_json() {
            let message = "this file has expressions, so its name must end in `.yaml`";
            let error = Diagnostic::error(Code::Unsupported, message).help("rename it");
            self.errors.push(error.at(document.at("")));
        }
    }
}

/// Replaces each `$(…)$` in `name` by `*`.
fn replace_expressions_with_wildcards(name: &str) -> String {
    let mut parts = name.split("$(");
    let mut pattern = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        pattern.push('*');
        if let Some((_expression, literal)) = part.split_once(")$") {
            pattern.push_str(literal);
        }
    }
    pattern
}
