//! Gives a program its volumes, which are folders whose content is kept from one run to the next.

use std::path::PathBuf;

use super::{Launch, LaunchSite};
use crate::base::{Code, Diagnostic, Digest, Result};
use crate::infra::exec::Program;
use crate::infra::vault::{Vault, Volume};
use crate::model::spec;
use crate::provider::ResourceContext;

const BYTES_PER_GB: usize = 1_000_000_000;

impl ResourceContext {
    /// Restores a volume into the workspace, and adds it to the launch.
    pub fn mount_volume(&self, launch: &mut Launch, settings: &spec::Volume, site: LaunchSite<'_>) -> Result<()> {
        let mount_path = &settings.mount_path;
        let name = format!("volume-{}", Digest::of(&(site.name, mount_path)).short());
        let folder = if mount_path.starts_with('/') {
            let folder = site.workspace.path().join(&name);
            mount_in_container(&mut launch.program, folder.clone(), mount_path)?;
            folder
        } else {
            create_folder_in_source(site, mount_path)?
        };

        // A volume is saved in the state folder only if it is to be backed up. The other vault is read too, in case
        // that setting has changed since the volume was saved.
        let mut vault = self.cache_vault();
        let mut other_vault = self.vault.clone();
        if settings.enable_backup_and_restore {
            std::mem::swap(&mut vault, &mut other_vault);
        }
        let size_gb = settings.pvc_size_gb.unwrap_or(1) as usize;
        let volume = Volume {
            vault,
            fallback_vault: other_vault,
            name,
            folder,
            max_bytes: size_gb.saturating_mul(BYTES_PER_GB),
        };
        volume.restore()?;
        launch.volumes.push(volume);
        Ok(())
    }

    /// Returns the vault for data that is kept between runs but is not backed up.
    ///
    /// That vault is in the work folder. If there is no work folder, it is the resource's vault in the state folder.
    pub fn cache_vault(&self) -> Vault {
        match &self.tools.runner.bounds.work {
            Some(work_folder) => self.vault.moved_to(&work_folder.join("volumes")),
            None => self.vault.clone(),
        }
    }
}

/// Mounts `folder` at the absolute path `mount_path`. Fails unless the program runs in a container.
fn mount_in_container(program: &mut Program, folder: PathBuf, mount_path: &str) -> Result<()> {
    match program {
        Program::Container(container) => {
            container.mounts.push((folder, mount_path.to_owned()));
            Ok(())
        }
        Program::Local(_) => {
            let message = format!("nothing is mounted at `{mount_path}` outside a container");
            Err(Diagnostic::error(Code::InvalidValue, message)
                .help("make `mountPath` relative to the module, or use an agent with an image"))
        }
    }
}

/// Creates the folder of a volume whose `mount_path` is relative to the source folder, and returns the folder's path.
fn create_folder_in_source(site: LaunchSite<'_>, mount_path: &str) -> Result<PathBuf> {
    let dir = site.dir.join(mount_path)?;
    let contains_source = site.dir.below(&dir).is_some() || dir == *site.dir;
    if contains_source {
        let message = format!("a volume at `{mount_path}` would hide the source folder");
        return Err(Diagnostic::error(Code::InvalidValue, message).help("name a folder of its own"));
    }
    site.workspace.make_source_dir(&dir)?;
    Ok(site.workspace.source_path(&dir))
}
