//! Reads file contents from the first of several sources that has them.

use std::sync::Arc;

use crate::base::{BlobId, Blobs, Checkout, Code, CommitId, Diagnostic, Result, Tree};

/// Sources of file contents, in the order in which they are tried.
pub struct Layered(pub Vec<Arc<dyn Blobs>>);

impl Layered {
    /// Returns the first layer's result that is a success, or else the last layer's error.
    fn first_success<T>(&self, read: impl Fn(&dyn Blobs) -> Result<T>) -> Result<T> {
        let mut last_error = Diagnostic::error(Code::Git, "there is nowhere to read a file from");
        for layer in &self.0 {
            match read(layer.as_ref()) {
                Ok(value) => return Ok(value),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }
}

impl Blobs for Layered {
    fn size(&self, id: BlobId) -> Result<usize> {
        self.first_success(|layer| layer.size(id))
    }

    fn read(&self, id: BlobId) -> Result<Arc<[u8]>> {
        self.first_success(|layer| layer.read(id))
    }

    fn open(&self, checkout: &Checkout) -> Result<Arc<dyn Tree>> {
        self.first_success(|layer| layer.open(checkout))
    }

    fn pack(&self, commit: &CommitId) -> Result<Vec<(String, Vec<u8>)>> {
        self.first_success(|layer| layer.pack(commit))
    }
}
