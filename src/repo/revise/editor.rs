//! Collects edits to spec files, keeping each file's layout and encoding.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use crate::base::yaml::{self, Step};
use crate::base::{BlobId, Blobs, Origin, RepoPath, Result};
use crate::infra::git::Rewrite;
use crate::model::spec::Spec;
use crate::view::FileEdit;

/// A set of edits to spec files that have not been written anywhere yet.
pub struct Editor {
    blobs: Arc<dyn Blobs>,
    files: BTreeMap<RepoPath, EditedFile>,
    edits: Vec<FileEdit>,
}

struct EditedFile {
    original_blob: BlobId,
    /// The original content, whose encoding the new content keeps.
    original_bytes: Arc<[u8]>,
    /// The text with all edits so far.
    text: String,
}

impl Editor {
    pub fn new(blobs: Arc<dyn Blobs>) -> Self {
        Self {
            blobs,
            files: BTreeMap::new(),
            edits: Vec::new(),
        }
    }

    /// Sets a value in a spec. `path` starts below the `spec` key, and `description` is shown to users.
    ///
    /// For an Environment of a set, this edits the item that the value came from, or else the set's `environment`.
    pub fn set(&mut self, spec: &Spec, path: &[Step<'_>], value: &str, description: String) -> Result<()> {
        let mut keys = vec!["spec"];
        if let Some(combination) = &spec.combination {
            if let Some(edit) = combination.item_edit(path, value)
                && let Some((origin, item_path)) = edit.place()
            {
                return self.set_in_document(origin, &item_path, &edit.value, description);
            }
            keys.extend(["environment", "spec"]);
        }
        let full_path: Vec<Step<'_>> = keys.into_iter().map(Step::Key).chain(path.iter().copied()).collect();
        self.set_in_document(&spec.origin, &full_path, value, description)
    }

    /// Sets a value in the document at `origin`. `path` starts at the document's root.
    fn set_in_document(&mut self, origin: &Origin, path: &[Step<'_>], value: &str, description: String) -> Result<()> {
        let file = match self.files.entry(origin.file.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let original_bytes = self.blobs.read(origin.blob)?;
                let text = yaml::decode(&original_bytes)?.into_owned();
                entry.insert(EditedFile {
                    original_blob: origin.blob,
                    original_bytes,
                    text,
                })
            }
        };
        file.text = yaml::set(&file.text, origin.document, path, value)
            .map_err(|error| error.context(&description).at(origin.at("")))?;
        self.edits.push(FileEdit {
            file: origin.file.to_string(),
            change: description,
        });
        Ok(())
    }

    /// Returns a description of each edit, and the new content of each edited file.
    pub fn finish(self) -> (Vec<FileEdit>, Vec<Rewrite>) {
        let rewrites = self.files.into_iter().map(|(path, file)| Rewrite {
            path,
            old: file.original_blob,
            new: yaml::encode_like(&file.original_bytes, &file.text),
        });
        (self.edits, rewrites.collect())
    }
}
