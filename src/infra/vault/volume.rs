//! Keeps a workspace folder between runs, as an encrypted archive in a vault.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Vault;
use crate::base::{Diagnostic, Result};

/// A folder that outlives its workspace.
#[derive(Clone, Serialize, Deserialize)]
pub struct Volume {
    pub vault: Vault,
    /// The vault that has the archive if the volume's backup setting, `enableBackupAndRestore`, has changed since the
    /// archive was saved.
    #[serde(rename = "other")]
    pub fallback_vault: Vault,
    pub name: String,
    /// The folder's path, which must not go through a symlink.
    pub folder: PathBuf,
    #[serde(rename = "most_bytes")]
    pub max_bytes: usize,
}

impl Volume {
    /// Creates the folder, and fills it from the archive if there is one.
    pub fn restore(&self) -> Result<()> {
        let archive = match self.vault.read(&self.name)? {
            Some(archive) => Some(archive),
            None => self.fallback_vault.read(&self.name)?,
        };
        self.unpack(archive.as_deref())
            .map_err(|error| Diagnostic::io("restore the volume", &self.folder, error))
    }

    pub fn save(&self) -> Result<()> {
        let archive = self
            .pack()
            .map_err(|error| Diagnostic::io("save the volume", &self.folder, error))?;
        self.vault.write(&self.name, &archive)?;
        if self.fallback_vault.dir != self.vault.dir {
            self.fallback_vault.remove(&self.name)?;
        }
        Ok(())
    }

    fn unpack(&self, archive: Option<&[u8]>) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        self.check_no_symlink()?;
        match archive {
            Some(archive) => tar::Archive::new(archive).unpack(&self.folder),
            None => Ok(()),
        }
    }

    fn pack(&self) -> io::Result<Vec<u8>> {
        self.check_no_symlink()?;
        let mut archive = tar::Builder::new(LimitedBuffer {
            bytes: Vec::new(),
            limit: self.max_bytes,
        });
        archive.follow_symlinks(false);
        archive.append_dir_all(".", &self.folder)?;
        Ok(archive.into_inner()?.bytes)
    }

    /// With a symlink, a confined program could make trueup read or write outside the confinement on its behalf.
    fn check_no_symlink(&self) -> io::Result<()> {
        if self.folder.canonicalize()? != self.folder {
            return Err(io::Error::other("it has become a symlink"));
        }
        Ok(())
    }
}

/// A buffer that refuses to grow beyond `limit` bytes.
struct LimitedBuffer {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for LimitedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(io::Error::other("it holds more than its `pvcSizeGB`"));
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Secret;

    #[test]
    fn a_volume_that_is_too_large_or_has_become_a_link_is_not_saved() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let vault = Vault::new(root.join("vault"), Secret::new("key".into()));
        let volume = Volume {
            fallback_vault: vault.clone(),
            vault,
            name: "volume".to_owned(),
            folder: root.join("folder"),
            max_bytes: 4096,
        };
        volume.restore().and_then(|()| volume.save()).unwrap();
        fs::write(volume.folder.join("large"), [0; 4096]).unwrap();
        assert!(volume.save().unwrap_err().message.contains("pvcSizeGB"));
        fs::remove_dir_all(&volume.folder).unwrap();
        std::os::unix::fs::symlink(root.join("vault"), &volume.folder).unwrap();
        assert!(volume.save().unwrap_err().message.contains("symlink"));
    }
}
