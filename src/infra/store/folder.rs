//! Locks the state folder, and manages its unencrypted files and the key file beside it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::format1::SLED_DIR;
use super::sqlite::DATABASE_DIR;
use crate::base::{Code, Diagnostic, Result, Secret};
use crate::infra::machine::{Machine, RealMachine};
use crate::infra::vault::{random, write_atomically};
use crate::model::record::{FORMAT, StateFolderBinding};

const BINDING_FILE: &str = "binding.json";

/// The file that records the store's format. The format is also kept outside the database, so that a store
/// that is too new is refused before anything in it is opened.
const FORMAT_FILE: &str = "format";

/// This file exists while a restore is under way.
pub(super) const RESTORE_MARKER: &str = "restoring";

const KEY_HELP: &str = "or name a key in the config file: `key: {file: PATH}`";

/// A state folder that this process has locked.
pub struct StateFolder {
    path: PathBuf,
    /// The source of the time and of new ids for the folder and everything that uses it. The simulation sets its own.
    pub machine: Arc<dyn Machine>,
    _lock: File,
}

impl StateFolder {
    /// Locks the folder, and creates it if necessary. Returns `None` if another process has locked it.
    pub fn lock(path: &Path) -> Result<Option<Self>> {
        if read_format(path).is_some_and(|format| format > FORMAT) {
            return Err(too_new("this state folder"));
        }
        let failed = |error| Diagnostic::io("use the state folder", path, error);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .map_err(failed)?;
        let lock = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(path.join("lock"))
            .map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(failed(error)),
        }
        if path.join(RESTORE_MARKER).exists() {
            let message = format!("a restore into {} was cut short", path.display());
            return Err(Diagnostic::error(Code::StoreDamaged, message).help("empty the folder, and restore again"));
        }
        Ok(Some(Self {
            path: path.canonicalize().map_err(failed)?,
            machine: Arc::new(RealMachine),
            _lock: lock,
        }))
    }

    pub fn machine(&self) -> &dyn Machine {
        &*self.machine
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file so that a crash leaves it either whole or absent.
    pub(super) fn write(&self, file: &Path, bytes: &[u8]) -> Result<()> {
        self.machine
            .before_write()
            .map_err(|error| Diagnostic::io("write", file, error))?;
        write_atomically(file, bytes)
    }

    pub(super) fn write_format_file(&self) -> Result<()> {
        let file = self.path.join(FORMAT_FILE);
        let text = format!("{FORMAT}\n");
        if fs::read_to_string(&file).is_ok_and(|old| old == text) {
            return Ok(());
        }
        self.write(&file, text.as_bytes())
    }

    /// Saves the binding, which [`read_binding`] can read without the lock or the key.
    pub fn bind(&self, binding: &StateFolderBinding) -> Result<()> {
        if read_binding(&self.path).as_ref() == Some(binding) {
            return Ok(());
        }
        let json = serde_json::to_vec_pretty(binding).unwrap_or_default();
        self.write(&self.path.join(BINDING_FILE), &json)
    }

    /// Returns the path of the generated key. It is outside the folder, so that a copy of the folder reveals nothing.
    pub fn key_file(&self) -> PathBuf {
        self.path.with_added_extension("key")
    }

    pub(super) fn read_key(&self) -> Result<Secret<String>> {
        self.read_key_file().map_err(|error| self.unreadable_key(error))
    }

    pub(super) fn read_or_create_key(&self) -> Result<Secret<String>> {
        match self.read_key_file() {
            Ok(key) => Ok(key),
            Err(error) if error.kind() == ErrorKind::NotFound => self.create_key(),
            Err(error) => Err(self.unreadable_key(error)),
        }
    }

    fn read_key_file(&self) -> io::Result<Secret<String>> {
        let text = fs::read_to_string(self.key_file())?;
        Ok(Secret::new(text.trim().to_owned()))
    }

    fn create_key(&self) -> Result<Secret<String>> {
        let key = hex::encode(random::<32>()?);
        write_atomically(&self.key_file(), format!("{key}\n").as_bytes()).map_err(|error| {
            error.help(format!(
                "put the state folder inside a folder that trueup may write, {KEY_HELP}"
            ))
        })?;
        Ok(Secret::new(key))
    }

    fn unreadable_key(&self, error: io::Error) -> Diagnostic {
        let message = format!(
            "cannot read the state folder's key {}: {error}",
            self.key_file().display()
        );
        Diagnostic::error(Code::StoreKey, message).help(format!("put that file back, {KEY_HELP}"))
    }
}

pub fn read_binding(state_dir: &Path) -> Option<StateFolderBinding> {
    let json = fs::read(state_dir.join(BINDING_FILE)).ok()?;
    serde_json::from_slice(&json).ok()
}

/// Returns whether the state folder has been used before.
pub fn has_store(state_dir: &Path) -> bool {
    state_dir.join(DATABASE_DIR).exists() || state_dir.join(SLED_DIR).exists()
}

pub(super) fn read_format(state_dir: &Path) -> Option<u32> {
    let text = fs::read_to_string(state_dir.join(FORMAT_FILE)).ok()?;
    text.trim().parse().ok()
}

pub(super) fn too_new(what: &str) -> Diagnostic {
    Diagnostic::error(Code::StoreFormat, format!("{what} was written by a newer trueup"))
        .help("use that release; nothing was changed")
}
