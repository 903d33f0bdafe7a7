//! Reads, writes and deletes files below `files.root`. No symlink is followed, so nothing outside it is touched.
//!
//! A file is named by its `key`, which is its path from the root.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::base::{Code, Diagnostic, Result};
use crate::infra::blocking::without_stalling_others;
use crate::model::plan::Content;

const OWNER_EXECUTE_BIT: u32 = 0o100;
const GROUP_AND_OTHER_BITS: u32 = 0o077;

/// The permissions with which a file is written.
#[derive(Clone, Copy)]
pub struct FileMode {
    pub executable: bool,
    /// Whether only the file's owner may access it.
    pub private: bool,
}

impl FileMode {
    fn permissions(self) -> fs::Permissions {
        let mut bits = if self.executable { 0o755 } else { 0o644 };
        if self.private {
            bits &= !GROUP_AND_OTHER_BITS;
        }
        fs::Permissions::from_mode(bits)
    }
}

/// Reads a file. Returns `None` if the path does not exist or is a folder.
///
/// At most one byte more than `limit` is read, which is enough to tell that a larger file differs from the desired one.
pub fn read(root: &Path, key: &str, limit: usize) -> Result<Option<Content>> {
    refuse_linked_folders(root, key)?;
    let path = root.join(key);
    let read_error = |error| Diagnostic::io("read", &path, error);
    let metadata = match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => return Ok(None),
        Ok(metadata) => metadata,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        Err(error) => return Err(read_error(error)),
    };
    let mut bytes = Vec::new();
    if metadata.is_file() {
        let file = fs::File::open(&path).map_err(read_error)?;
        file.take(limit as u64 + 1)
            .read_to_end(&mut bytes)
            .map_err(read_error)?;
    } else {
        bytes.extend(b"(a symlink or special file)\n");
    }
    Ok(Some(Content::File {
        bytes: bytes.into(),
        executable: metadata.is_file() && metadata.permissions().mode() & OWNER_EXECUTE_BIT != 0,
    }))
}

/// Whether `path` is a regular file that someone other than its owner may access.
pub fn is_open_to_others(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & GROUP_AND_OTHER_BITS != 0)
}

/// Writes a file atomically, so that a reader sees either the old content or the new.
pub fn write(root: &Path, key: &str, bytes: &[u8], mode: FileMode) -> Result<()> {
    refuse_linked_folders(root, key)?;
    let path = root.join(key);
    let dir = path.parent().unwrap_or(root);
    let write_and_rename = || -> std::io::Result<()> {
        fs::create_dir_all(dir)?;
        let mut temporary = tempfile::Builder::new().prefix(".trueup-").tempfile_in(dir)?;
        temporary.write_all(bytes)?;
        temporary.as_file().set_permissions(mode.permissions())?;
        without_stalling_others(|| temporary.as_file().sync_all())?;
        temporary.persist(&path).map_err(|failure| failure.error)?;
        Ok(())
    };
    write_and_rename().map_err(|error| Diagnostic::io("write", &path, error))
}

/// Deletes a file, and the folders that this leaves empty, up to and including the environment's folder.
pub fn remove(root: &Path, key: &str) -> Result<()> {
    refuse_linked_folders(root, key)?;
    let path = root.join(key);
    if let Err(error) = fs::remove_file(&path)
        && error.kind() != ErrorKind::NotFound
    {
        return Err(Diagnostic::io("delete", &path, error));
    }
    for folder in parent_folders(key) {
        let is_project_folder = !folder.contains('/');
        // Removing a folder fails if it is not empty, and then its parents are not empty either.
        if is_project_folder || fs::remove_dir(root.join(folder)).is_err() {
            break;
        }
    }
    Ok(())
}

/// Returns the folders that contain a file, innermost first.
fn parent_folders(key: &str) -> impl Iterator<Item = &str> {
    key.rmatch_indices('/').map(|(end, _)| &key[..end])
}

fn refuse_linked_folders(root: &Path, key: &str) -> Result<()> {
    for folder in parent_folders(key) {
        let path = root.join(folder);
        if path.is_symlink() {
            let message = format!("{} is a symlink, which is not followed", path.display());
            return Err(Diagnostic::error(Code::PathOutside, message)
                .help("replace it with a folder; to write elsewhere, set `files.root`"));
        }
    }
    Ok(())
}
