use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use crate::base::{Diagnostic, Result, Secret};
use crate::record::{Binding, FORMAT};
use crate::vault::{random, write_whole};

const BINDING: &str = "binding.json";

/// It is a file of its own, since sled writes to whatever it opens.
const FORMAT_FILE: &str = "format";

/// It is there while a restore is under way.
pub(super) const RESTORING: &str = "restoring";

/// A state folder that no other process holds.
pub struct StateFolder {
    path: PathBuf,
    _lock: File,
}

impl StateFolder {
    /// Makes the folder if need be. `None` if another process holds it.
    pub fn lock(path: &Path) -> Result<Option<Self>> {
        let failed = |error| Diagnostic::io("use the state folder", path, error);
        let format = fs::read_to_string(path.join(FORMAT_FILE)).ok().and_then(|text| text.trim().parse::<u32>().ok());
        if format > Some(FORMAT) {
            return Err(too_new("this state folder"));
        }
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        let lock = File::options().create(true).write(true).truncate(false).open(path.join("lock")).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) if path.join(RESTORING).exists() => {
                Err(Diagnostic::error("store-damaged", format!("a restore into {} was cut short", path.display()))
                    .help("empty the folder, and restore again"))
            }
            Ok(()) => Ok(Some(Self { path: path.canonicalize().map_err(failed)?, _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(failed(error)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn mark_format(&self) -> Result<()> {
        let (file, text) = (self.path.join(FORMAT_FILE), format!("{FORMAT}\n"));
        if fs::read_to_string(&file).is_ok_and(|old| old == text) {
            Ok(())
        } else {
            write_whole(&file, text.as_bytes())
        }
    }

    pub fn bind(&self, binding: &Binding) -> Result<()> {
        if read_binding(&self.path).as_ref() == Some(binding) {
            return Ok(());
        }
        write_whole(&self.path.join(BINDING), &serde_json::to_vec_pretty(binding).unwrap_or_default())
    }

    /// The key is outside the folder, so that a copy of the folder alone gives nothing away.
    pub fn key_file(&self) -> PathBuf {
        self.path.with_added_extension("key")
    }

    pub(super) fn key_beside(&self, may_create: bool) -> Result<Secret<String>> {
        let file = self.key_file();
        let advice = "or name a key in the operator's file: `key: {file: PATH}`";
        match fs::read_to_string(&file) {
            Ok(key) => Ok(Secret::new(key.trim().to_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound && may_create => {
                let key = hex::encode(random::<32>()?);
                write_whole(&file, format!("{key}\n").as_bytes()).map_err(|error| {
                    error.help(format!("put the state folder inside a folder that trueup may write, {advice}"))
                })?;
                Ok(Secret::new(key))
            }
            Err(error) => Err(Diagnostic::error(
                "store-key",
                format!("cannot read the state folder's key {}: {error}", file.display()),
            )
            .help(format!("put that file back, {advice}"))),
        }
    }
}

pub fn read_binding(state: &Path) -> Option<Binding> {
    serde_json::from_slice(&fs::read(state.join(BINDING)).ok()?).ok()
}

pub(super) fn too_new(what: &str) -> Diagnostic {
    Diagnostic::error("store-format", format!("{what} was written by a newer trueup"))
        .help("use that release; nothing was changed")
}
