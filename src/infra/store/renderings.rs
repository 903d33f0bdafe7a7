//! Stores what was rendered for a deployment, by the digest of its inputs.
//!
//! Renderings are encrypted files and not records, because sled handles large values badly.

use std::fs;
use std::path::PathBuf;

use super::Store;
use crate::base::{Digest, Result};
use crate::model::plan::Rendered;
use crate::model::record::DeploymentId;

impl Store {
    /// Returns the rendering for `inputs`, or `None` if it is missing or unreadable.
    pub fn rendering(&self, deployment: &DeploymentId, inputs: Digest) -> Option<Rendered> {
        let sealed = fs::read(self.rendering_path(deployment, inputs)).ok()?;
        self.decode(&inputs.0, &sealed).ok()
    }

    /// Encrypts a rendering for [`Store::save_rendering`].
    pub fn seal_rendering(&self, inputs: Digest, rendered: &Rendered) -> Result<Vec<u8>> {
        self.encode(&inputs.0, rendered)
    }

    pub fn save_rendering(&self, deployment: &DeploymentId, inputs: Digest, sealed: &[u8]) -> Result<()> {
        self.folder.write(&self.rendering_path(deployment, inputs), sealed)
    }

    /// Removes all of a deployment's renderings except those for `inputs`.
    pub fn retain_renderings(&self, deployment: &DeploymentId, inputs: &[Digest]) {
        let dir = self.renderings_dir(deployment);
        let retained: Vec<PathBuf> = inputs
            .iter()
            .map(|digest| self.rendering_path(deployment, *digest))
            .collect();
        if let Ok(entries) = fs::read_dir(&dir) {
            for entry in entries.flatten() {
                if !retained.contains(&entry.path()) {
                    let _ = fs::remove_file(entry.path());
                }
            }
        }
        // The folder is removed only if it is empty now.
        let _ = fs::remove_dir(dir);
    }

    fn renderings_dir(&self, deployment: &DeploymentId) -> PathBuf {
        self.path("renderings").join(&deployment.0)
    }

    /// The file's name is a keyed digest, because inputs contain secrets and file names are not encrypted.
    fn rendering_path(&self, deployment: &DeploymentId, inputs: Digest) -> PathBuf {
        self.renderings_dir(deployment)
            .join(self.digest_key.digest(&inputs).to_string())
    }
}
