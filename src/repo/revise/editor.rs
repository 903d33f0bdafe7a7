//! Collects edits to spec files, keeping each file's layout and encoding.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use crate::base::yaml::{self, Node, Step};
use crate::base::{BlobId, Blobs, Code, Diagnostic, Limits, Origin, RepoPath, Result};
use crate::infra::git::Rewrite;
use crate::model::spec::Spec;
use crate::view::FileEdit;

/// A set of edits to spec files that have not been written anywhere yet.
///
/// In the methods, `path` starts below a spec's `spec` key, and `description` is shown to users.
pub struct Editor {
    blobs: Arc<dyn Blobs>,
    files: BTreeMap<RepoPath, EditedFile>,
    edits: Vec<FileEdit>,
}

struct EditedFile {
    /// This is `None` for a new file.
    original_blob: Option<BlobId>,
    /// The original content, whose encoding the new content keeps.
    original_bytes: Arc<[u8]>,
    /// The text with all edits so far, or `None` if the file is deleted.
    text: Option<String>,
}

/// Where a value of a spec is written, and what must be written there.
struct Place<'a> {
    origin: &'a Origin,
    /// The path from the document's root.
    path: &'a [Step<'a>],
    value: &'a str,
}

impl Editor {
    pub fn new(blobs: Arc<dyn Blobs>) -> Self {
        Self {
            blobs,
            files: BTreeMap::new(),
            edits: Vec::new(),
        }
    }

    /// Sets a value in a spec.
    pub fn set(&mut self, spec: &Spec, path: &[Step<'_>], value: &str, description: String) -> Result<()> {
        at_place(spec, path, value, |place| {
            let document = place.origin.document;
            self.edit(place.origin, description, |text| {
                yaml::set(text, document, place.path, place.value).map(Some)
            })
        })?
    }

    /// Removes the item called `name` from one of a spec's own lists, such as `variables`.
    pub fn remove_item(&mut self, spec: &Spec, key: &str, name: &str, description: String) -> Result<()> {
        let origin = &spec.origin;
        self.edit(origin, description, |text| {
            yaml::remove_item(text, origin.document, key, name).map(Some)
        })
    }

    /// Removes a spec, and its file if that has nothing else.
    pub fn remove_spec(&mut self, spec: &Spec, description: String) -> Result<()> {
        let origin = &spec.origin;
        self.edit(origin, description, |text| yaml::remove_document(text, origin.document))
    }

    /// Adds a file, which must not exist.
    pub fn create(&mut self, file: RepoPath, text: String, description: String) {
        self.edits.push(FileEdit {
            file: file.to_string(),
            change: description,
        });
        let new_file = EditedFile {
            original_blob: None,
            original_bytes: Arc::default(),
            text: Some(text),
        };
        self.files.insert(file, new_file);
    }

    /// Returns whether an earlier content of the file had a value at the place that [`Self::set`] would write to.
    ///
    /// `contents_of` lists a file's earlier contents. `is_same` compares an old text with the one that would be written.
    pub fn had_before(
        &self,
        spec: &Spec,
        path: &[Step<'_>],
        value: &str,
        contents_of: &mut dyn FnMut(&RepoPath) -> Vec<BlobId>,
        is_same: &dyn Fn(&str, &str) -> bool,
    ) -> Result<bool> {
        let documents_in = |blob: BlobId| -> Vec<Node> {
            let bytes = self.blobs.read(blob).unwrap_or_default();
            let documents = yaml::decode(&bytes).and_then(|text| yaml::parse(&text, &Limits::default()));
            documents.unwrap_or_default()
        };
        // Documents may have moved within the file, so they are matched by their names.
        let identity = |document: &Node| {
            let in_metadata = |key: &str| Some(document.get("metadata")?.text_at(key)?.to_owned());
            let kind = document.text_at("kind").map(str::to_owned);
            (kind, in_metadata("project"), in_metadata("name"))
        };
        at_place(spec, path, value, |place| {
            let own_identity = documents_in(place.origin.blob).get(place.origin.document).map(identity);
            let has_value = |document: &Node| {
                let old_value = yaml::find(document, place.path).and_then(Node::text);
                Some(identity(document)) == own_identity && old_value.is_some_and(|old| is_same(old, place.value))
            };
            let mut contents = contents_of(&place.origin.file).into_iter();
            contents.any(|blob| documents_in(blob).iter().any(has_value))
        })
    }

    /// Returns the file and the offset at which [`Self::set`] would replace a value, and what it would write there.
    ///
    /// Environments of a set that share a value get the same offset.
    pub fn spot_of(&self, spec: &Spec, path: &[Step<'_>], value: &str) -> Option<((RepoPath, usize), String)> {
        let find = |place: Place<'_>| {
            let bytes = self.blobs.read(place.origin.blob).ok()?;
            let documents = yaml::parse(&yaml::decode(&bytes).ok()?, &Limits::default()).ok()?;
            let node = yaml::find(documents.get(place.origin.document)?, place.path)?;
            Some(((place.origin.file.clone(), node.bytes.start), place.value.to_owned()))
        };
        at_place(spec, path, value, find).ok()?
    }

    /// Replaces the text of the file at `origin` by what `change` makes of it.
    fn edit(
        &mut self,
        origin: &Origin,
        description: String,
        change: impl FnOnce(&str) -> Result<Option<String>>,
    ) -> Result<()> {
        let file = match self.files.entry(origin.file.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let original_bytes = self.blobs.read(origin.blob)?;
                let text = yaml::decode(&original_bytes)?.into_owned();
                entry.insert(EditedFile {
                    original_blob: Some(origin.blob),
                    original_bytes,
                    text: Some(text),
                })
            }
        };
        let text = change(file.text.as_deref().unwrap_or_default())
            .map_err(|error| error.context(&description).at(origin.at("")))?;
        if text != file.text {
            file.text = text;
            self.edits.push(FileEdit {
                file: origin.file.to_string(),
                change: description,
            });
        }
        Ok(())
    }

    /// Returns a description of each edit, and the new content of each edited file.
    pub fn finish(self) -> (Vec<FileEdit>, Vec<Rewrite>) {
        let mut rewrites = Vec::new();
        for (path, file) in self.files {
            let new = file.text.map(|text| yaml::encode_like(&file.original_bytes, &text));
            if new.as_deref() != Some(&*file.original_bytes) {
                let old = file.original_blob;
                rewrites.push(Rewrite { path, old, new });
            }
        }
        (self.edits, rewrites)
    }
}

/// Finds where a value of a spec is written. For an Environment of a set, that is the item that the value came from,
/// or else the set's `environment`.
fn at_place<T>(spec: &Spec, path: &[Step<'_>], value: &str, work: impl FnOnce(Place<'_>) -> T) -> Result<T> {
    let mut keys = vec!["spec"];
    if let Some(combination) = &spec.combination {
        if let Some(edit) = combination.item_edit(path, value)
            && let Some((origin, item_path)) = edit.place()
        {
            return Ok(work(Place {
                origin,
                path: &item_path,
                value: &edit.value,
            }));
        }
        // Writing one Environment's value over a reference would give that value to all of them.
        if combination.has_reference_at(path) {
            let message = format!("{} makes this value from items that cannot be edited", combination.set);
            let error = Diagnostic::error(Code::CannotEdit, message).help("take it from a `list` or from `files`");
            return Err(error.at(spec.origin.at("/spec")));
        }
        keys.extend(["environment", "spec"]);
    }
    let full_path: Vec<Step<'_>> = keys.into_iter().map(Step::Key).chain(path.iter().copied()).collect();
    Ok(work(Place {
        origin: &spec.origin,
        path: &full_path,
        value,
    }))
}
