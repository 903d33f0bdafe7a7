//! A folder that outlives its workspace, as a sealed archive.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Vault;
use crate::base::{Diagnostic, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct Volume {
    pub vault: Vault,
    /// Where it is if its `enableBackupAndRestore` has changed.
    pub other: Vault,
    pub name: String,
    /// With no symlink in it.
    pub folder: PathBuf,
    pub most_bytes: usize,
}

impl Volume {
    pub fn restore(&self) -> Result<()> {
        let archive = self.vault.read(&self.name)?.map_or_else(|| self.other.read(&self.name), |own| Ok(Some(own)))?;
        let unpack = || {
            fs::create_dir_all(&self.folder)?;
            self.check_place()?;
            archive.map_or(Ok(()), |archive| tar::Archive::new(&archive[..]).unpack(&self.folder))
        };
        unpack().map_err(|error| Diagnostic::io("restore the volume", &self.folder, error))
    }

    pub fn save(&self) -> Result<()> {
        let pack = || {
            self.check_place()?;
            let mut archive = tar::Builder::new(Bounded(Vec::new(), self.most_bytes));
            archive.follow_symlinks(false);
            archive.append_dir_all(".", &self.folder)?;
            archive.into_inner()
        };
        self.vault
            .write(&self.name, &pack().map_err(|error| Diagnostic::io("save the volume", &self.folder, error))?.0)?;
        if self.other.dir == self.vault.dir { Ok(()) } else { self.other.remove(&self.name) }
    }

    /// A confined program must not get us to read or write for it.
    fn check_place(&self) -> io::Result<()> {
        match self.folder.canonicalize()? == self.folder {
            true => Ok(()),
            false => Err(io::Error::other("it has become a symlink")),
        }
    }
}

struct Bounded(Vec<u8>, usize);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.len() + bytes.len() <= self.1 {
            true => self.0.write(bytes),
            false => Err(io::Error::other("it holds more than its `pvcSizeGB`")),
        }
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
    fn one_that_is_too_large_or_has_become_a_link_is_not_saved() {
        let dir = tempfile::tempdir().unwrap();
        let (root, name) = (dir.path().canonicalize().unwrap(), "volume".to_owned());
        let vault = Vault::new(root.join("vault"), Secret::new("key".into()));
        let volume = Volume { other: vault.clone(), vault, name, folder: root.join("folder"), most_bytes: 4096 };
        volume.restore().and_then(|()| volume.save()).unwrap();
        fs::write(volume.folder.join("large"), [0; 4096]).unwrap();
        assert!(volume.save().unwrap_err().message.contains("pvcSizeGB"));
        fs::remove_dir_all(&volume.folder).unwrap();
        std::os::unix::fs::symlink(root.join("vault"), &volume.folder).unwrap();
        assert!(volume.save().unwrap_err().message.contains("symlink"));
    }
}
