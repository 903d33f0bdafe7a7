//! Files below the root. No symlink is followed, so nothing outside it is read, written or deleted.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::base::{Diagnostic, Result};
use crate::plan::Content;

/// `None` if no file is there. At most one byte more than `limit` is read, which is enough to tell that it differs.
pub fn read(root: &Path, key: &str, limit: usize) -> Result<Option<Content>> {
    refuse_linked_folders(root, key)?;
    let path = root.join(key);
    let failed = |error| Diagnostic::io("read", &path, error);
    let about = match path.symlink_metadata() {
        Ok(about) if about.is_dir() => return Ok(None),
        Ok(about) => about,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        Err(error) => return Err(failed(error)),
    };
    let mut bytes = Vec::new();
    if about.is_file() {
        fs::File::open(&path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes)).map_err(failed)?;
    } else {
        bytes.extend(b"(a symlink or special file)\n");
    }
    Ok(Some(Content::File {
        bytes: bytes.into(),
        executable: about.is_file() && about.permissions().mode() & 0o100 != 0,
    }))
}

pub fn is_open_to_others(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o077 != 0)
}

/// A reader sees the old content or the new, never a part.
pub fn write(root: &Path, key: &str, bytes: &[u8], executable: bool, private: bool) -> Result<()> {
    refuse_linked_folders(root, key)?;
    let path = root.join(key);
    let dir = path.parent().unwrap_or(root);
    let mode = if executable { 0o755 } else { 0o644 } & if private { 0o700 } else { 0o777 };
    let write = || {
        fs::create_dir_all(dir)?;
        let mut temporary = tempfile::Builder::new().prefix(".trueup-").tempfile_in(dir)?;
        temporary.write_all(bytes)?;
        temporary.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        temporary.as_file().sync_all()?;
        temporary.persist(&path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| Diagnostic::io("write", &path, error))
}

/// Also removes the folders that this leaves empty, up to the environment's.
pub fn remove(root: &Path, key: &str) -> Result<()> {
    refuse_linked_folders(root, key)?;
    let path = root.join(key);
    match fs::remove_file(&path) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(Diagnostic::io("delete", &path, error)),
        _ => {}
    }
    let _ = folders(key).filter(|folder| folder.contains('/')).try_for_each(|folder| fs::remove_dir(root.join(folder)));
    Ok(())
}

/// The innermost first.
fn folders(key: &str) -> impl Iterator<Item = &str> {
    key.rmatch_indices('/').map(|(end, _)| &key[..end])
}

fn refuse_linked_folders(root: &Path, key: &str) -> Result<()> {
    match folders(key).map(|folder| root.join(folder)).find(|folder| folder.is_symlink()) {
        Some(link) => {
            Err(Diagnostic::error("path-outside", format!("{} is a symlink, which is not followed", link.display()))
                .help("replace it with a folder; to write elsewhere, set `files.root`"))
        }
        None => Ok(()),
    }
}
