//! Stores what was rendered for a deployment, by the digest of its inputs.

use super::Store;
use super::database::Batch;
use crate::base::{Digest, Result};
use crate::model::plan::Rendered;
use crate::model::record::DeploymentId;

pub(super) fn renderings_prefix(deployment: &DeploymentId) -> String {
    format!("rendering/{}/", deployment.0)
}

impl Store {
    /// Returns the rendering for `inputs`, or `None` if it is missing or unreadable.
    pub fn rendering(&self, deployment: &DeploymentId, inputs: Digest) -> Option<Rendered> {
        let sealed = self.queue.get(&self.rendering_key(deployment, inputs)).ok()??;
        self.decode(&inputs.0, &sealed).ok()
    }

    /// Encrypts a rendering for [`Store::save_rendering`].
    pub fn seal_rendering(&self, inputs: Digest, rendered: &Rendered) -> Result<Vec<u8>> {
        self.encode(&inputs.0, rendered)
    }

    pub fn save_rendering(&self, deployment: &DeploymentId, inputs: Digest, sealed: &[u8]) -> Result<()> {
        let mut batch = Batch::default();
        batch.insert(&self.rendering_key(deployment, inputs), sealed.to_vec());
        self.commit(batch)
    }

    /// Removes all of a deployment's renderings except those for `inputs`.
    pub fn retain_renderings(&self, deployment: &DeploymentId, inputs: &[Digest]) -> Result<()> {
        let mut batch = Batch::default();
        for key in self.keys(&renderings_prefix(deployment))? {
            if inputs
                .iter()
                .all(|digest| self.rendering_key(deployment, *digest) != key)
            {
                batch.remove(&key);
            }
        }
        self.commit(batch)
    }

    /// The key ends in a keyed digest, because inputs contain secrets and keys are not encrypted.
    fn rendering_key(&self, deployment: &DeploymentId, inputs: Digest) -> String {
        format!("{}{}", renderings_prefix(deployment), self.digest_key.digest(&inputs))
    }
}
