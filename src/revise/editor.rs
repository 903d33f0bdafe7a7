use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use crate::base::{BlobId, Blobs, Origin, RepoPath, Result};
use crate::git::Rewrite;
use crate::view::Edit;
use crate::yaml::{self, Step};

pub struct Editor {
    blobs: Arc<dyn Blobs>,
    /// Each file's id and bytes as they were, and its text as it is to be.
    files: BTreeMap<RepoPath, (BlobId, Arc<[u8]>, String)>,
    edits: Vec<Edit>,
}

impl Editor {
    pub fn new(blobs: Arc<dyn Blobs>) -> Self {
        Self { blobs, files: BTreeMap::new(), edits: Vec::new() }
    }

    /// `path` starts below `spec`.
    pub fn set(&mut self, origin: &Origin, path: &[Step<'_>], value: &str, change: String) -> Result<()> {
        let (_, _, text) = match self.files.entry(origin.file.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unread) => {
                let bytes = self.blobs.read(origin.blob)?;
                let text = yaml::decode(&bytes)?.into_owned();
                unread.insert((origin.blob, bytes, text))
            }
        };
        *text = yaml::set(text, origin.document, &[&[Step::Key("spec")], path].concat(), value)
            .map_err(|error| error.context(&change).at(origin.at("")))?;
        self.edits.push(Edit { file: origin.file.to_string(), change });
        Ok(())
    }

    pub fn finish(self) -> (Vec<Edit>, Vec<Rewrite>) {
        let files = self.files.into_iter().map(|(path, (old, bytes, text))| Rewrite {
            path,
            old,
            new: yaml::encode_like(&bytes, &text),
        });
        (self.edits, files.collect())
    }
}
