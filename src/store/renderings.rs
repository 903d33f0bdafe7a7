//! What was rendered for a deployment, by its inputs. These are sealed files, since sled holds large values badly.

use std::path::PathBuf;

use super::Store;
use crate::base::{Digest, Result};
use crate::plan::Rendered;
use crate::record::DeploymentId;
use crate::vault::write_whole;

impl Store {
    pub fn rendering(&self, deployment: &DeploymentId, inputs: Digest) -> Option<Rendered> {
        let sealed = std::fs::read(self.renderings(deployment).join(self.file_name(inputs))).ok()?;
        self.decode(&inputs.0, &sealed).ok()
    }

    /// Returns what `save_rendering` takes.
    pub fn seal_rendering(&self, inputs: Digest, rendered: &Rendered) -> Result<Vec<u8>> {
        self.sealer.seal(&inputs.0, &serde_json::to_vec(rendered).map_err(|error| self.failure(error))?)
    }

    pub fn save_rendering(&self, deployment: &DeploymentId, inputs: Digest, sealed: &[u8]) -> Result<()> {
        write_whole(&self.renderings(deployment).join(self.file_name(inputs)), sealed)
    }

    /// Removes all of a deployment's but those for these inputs.
    pub fn keep_renderings(&self, deployment: &DeploymentId, inputs: &[Digest]) {
        let (dir, kept) =
            (self.renderings(deployment), inputs.iter().map(|inputs| self.file_name(*inputs)).collect::<Vec<_>>());
        for file in std::fs::read_dir(&dir)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|file| !kept.iter().any(|name| file.file_name() == **name))
        {
            let _ = std::fs::remove_file(file.path());
        }
        let _ = std::fs::remove_dir(dir);
    }

    fn renderings(&self, deployment: &DeploymentId) -> PathBuf {
        self.path("renderings").join(&deployment.0)
    }

    /// Inputs hold secrets, and a name is not sealed.
    fn file_name(&self, inputs: Digest) -> String {
        self.digest_key.digest(&inputs).to_string()
    }
}
