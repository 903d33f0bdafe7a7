//! Stores the controls that operators set during an incident, such as suspensions and rollbacks.

use std::sync::Arc;

use super::Store;
use crate::base::{Result, locked};
use crate::model::record::{Controls, EnvControls};

const CONTROLS_KEY: &str = "holds";

impl Store {
    pub(super) fn load_controls(&self) -> Result<Arc<Controls>> {
        Ok(self.get(CONTROLS_KEY)?.unwrap_or_default())
    }

    pub fn controls(&self) -> Arc<Controls> {
        locked(&self.controls).clone()
    }

    pub fn update_controls(&self, change: impl FnOnce(&mut Controls)) -> Result<()> {
        let _guard = locked(&self.update_lock);
        let before = self.controls();
        let mut controls = Controls::clone(&before);
        change(&mut controls);
        controls
            .envs
            .retain(|_, env_controls| *env_controls != EnvControls::default());
        if controls != *before {
            self.save(CONTROLS_KEY, &controls)?;
            *locked(&self.controls) = Arc::new(controls);
            self.notify_changed();
        }
        Ok(())
    }
}
