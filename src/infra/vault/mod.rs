//! Encrypted files that are on disk before a write returns.
//!
//! They are kept apart from the store, so that a supervisor process can write them while no daemon runs. To "seal" a
//! value is to encrypt and authenticate it.

mod durable;
mod seal;
mod states;
mod timeline;
mod volume;

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub use durable::write_atomically;
pub use seal::{Sealer, random, random_id};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use states::StateHeader;
pub use timeline::{Openings, Timeline};
pub use volume::Volume;

use self::durable::{create_dir_durably, sync_dir};
use crate::base::{Code, Diagnostic, Result, Secret};

/// A folder of encrypted files with a key of its own. Each deployed resource has one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Vault {
    pub dir: PathBuf,
    #[serde(serialize_with = "Secret::store")]
    key: Secret<String>,
}

impl Vault {
    pub fn new(dir: PathBuf, key: Secret<String>) -> Self {
        Self { dir, key }
    }

    /// Returns a vault with the same key and folder name below `root`. No files are moved.
    pub fn moved_to(&self, root: &Path) -> Self {
        Self::new(root.join(self.id()), self.key.clone())
    }

    /// Returns the name of the vault's folder.
    pub fn id(&self) -> String {
        self.dir.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Reads and decrypts a file. Returns `None` if it does not exist.
    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let file = self.dir.join(name);
        let sealed = match fs::read(&file) {
            Ok(sealed) => sealed,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(Diagnostic::io("read", &file, error)),
        };
        let bytes = Sealer::new(&self.key)
            .open(name.as_bytes(), &sealed)
            .map_err(|_| damaged(&file))?;
        Ok(Some(bytes))
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let sealed = Sealer::new(&self.key).seal(name.as_bytes(), bytes)?;
        write_atomically(&self.dir.join(name), &sealed)
    }

    /// Reads a file as JSON. Returns `None` if it does not exist.
    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(bytes) = self.read(name)? else {
            return Ok(None);
        };
        let value = serde_json::from_slice(&bytes).map_err(|_| damaged(&self.dir.join(name)))?;
        Ok(Some(value))
    }

    /// Writes `value` as JSON.
    pub fn save(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(value).map_err(|error| Diagnostic::io("write", &self.dir, error))?;
        self.write(name, &bytes)
    }

    /// Removes a file if it exists.
    pub fn remove(&self, name: &str) -> Result<()> {
        match fs::remove_file(self.dir.join(name)).and_then(|()| sync_dir(&self.dir)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Diagnostic::io("write", &self.dir, error)),
            _ => Ok(()),
        }
    }

    /// Removes the vault with all of its files.
    pub fn destroy(&self) {
        let _ = fs::remove_dir_all(&self.dir);
    }

    /// Locks the file `name`, or the folder itself if `name` is empty. The lock lasts as long as any process has the
    /// returned file open. Returns `None` if the lock is already taken.
    pub fn lock(&self, name: &str) -> Result<Option<File>> {
        let failed = |error| Diagnostic::io("lock", &self.dir, error);
        create_dir_durably(&self.dir).map_err(failed)?;
        let path = self.dir.join(name);
        if !name.is_empty() {
            File::options().create(true).append(true).open(&path).map_err(failed)?;
        }
        let file = File::open(path).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }
}

fn damaged(file: &Path) -> Diagnostic {
    Diagnostic::error(Code::StoreDamaged, format!("{} is damaged", file.display())).help("restore it from a backup")
}
