//! Edits to spec files. Nothing is written until every one has worked.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::base::{Diagnostic, Origin, RepoPath, Result};
use crate::view::{Edit, Report};
use crate::yaml::{self, Step};

pub struct Editor {
    root: PathBuf,
    /// Each file's bytes as they were, and its text as it is to be.
    files: BTreeMap<RepoPath, (Vec<u8>, String)>,
    edits: Vec<Edit>,
}

impl Editor {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), files: BTreeMap::new(), edits: Vec::new() }
    }

    /// `path` starts below `spec`.
    pub fn set(&mut self, origin: &Origin, path: &[Step<'_>], value: &str, change: String) -> Result<()> {
        let file = &origin.file;
        if !self.files.contains_key(file) {
            let at = self.root.join(file.as_str());
            let bytes = std::fs::read(&at).map_err(|error| Diagnostic::io("read", &at, error))?;
            let text = yaml::decode(&bytes)?.into_owned();
            self.files.insert(file.clone(), (bytes, text));
        }
        if let Some((_, text)) = self.files.get_mut(file) {
            *text = yaml::set(text, origin.document, &[&[Step::Key("spec")], path].concat(), value)
                .map_err(|error| error.context(&change).at(origin.at("")))?;
        }
        self.edits.push(Edit { file: file.to_string(), change });
        Ok(())
    }

    pub fn save(self) -> Result<Report> {
        for (file, (original, text)) in &self.files {
            let at = self.root.join(file.as_str());
            let write = || {
                let real = at.canonicalize()?;
                let temporary = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(&self.root))?;
                std::fs::write(&temporary, yaml::encode_like(original, text))?;
                std::fs::set_permissions(&temporary, real.metadata()?.permissions())?;
                temporary.persist(real).map(drop).map_err(|error| error.error)
            };
            write().map_err(|error| Diagnostic::io("write", &at, error))?;
        }
        Ok(Report { edited: Some(self.edits), ..Report::default() })
    }
}
