//! Fills an empty state folder from a backup. The approvals in the backup are revoked, as `recovery` describes.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::backup::{HEADER_PREFIX, RECORDS_ENTRY, WORK_FACTOR, passphrase};
use super::folder::{RESTORE_MARKER, too_new};
use super::sqlite::Database;
use super::{StateFolder, Store};
use crate::base::{Code, Diagnostic, Result, Secret};
use crate::infra::vault::{Sealer, write_atomically};
use crate::model::record::FORMAT;

/// A folder that contains only these entries counts as empty.
const IGNORED_ENTRIES: [&str; 2] = ["lock", "lost+found"];

const MAX_HEADER_BYTES: u64 = 64;

/// About how many bytes of records are restored in one transaction.
const BYTES_PER_WRITE: usize = 4 << 20;

/// Restores `backup`, which must have been made with `key`. After a failure the folder is empty again.
pub fn restore(folder: StateFolder, key: Option<Secret<String>>, backup: impl Read) -> Result<Store> {
    let state_dir = folder.path().to_owned();
    if !folder_contents(&state_dir).is_empty() {
        let message = format!("the state folder {} is not empty", state_dir.display());
        return Err(Diagnostic::error(Code::NotEmpty, message)
            .help("restore into a new folder with `--state`, or move this one away first"));
    }
    let key = match key {
        Some(key) => key,
        None => folder
            .read_key()
            .map_err(|error| error.help("a backup holds no key: give the old one with `--key-file`"))?,
    };
    let archive = decrypt(backup, &key)?;

    let marker = state_dir.join(RESTORE_MARKER);
    write_atomically(&marker, b"")?;
    match unpack_and_open(archive, folder, key) {
        Ok(store) => {
            remove_path(&marker)?;
            Ok(store)
        }
        Err(error) => {
            for path in folder_contents(&state_dir) {
                remove_path(&path)?;
            }
            Err(error)
        }
    }
}

fn unpack_and_open(archive: impl Read, folder: StateFolder, key: Secret<String>) -> Result<Store> {
    unpack(archive, folder.path()).map_err(bad_backup)?;
    let store = Store::open(folder, Some(key))?;
    store.reset_after_restore()?;
    store.flush()?;
    Ok(store)
}

/// Lists the folder with the restore marker last, so that an interrupted cleanup leaves the marker in place.
fn folder_contents(state_dir: &Path) -> Vec<PathBuf> {
    let Ok(listing) = fs::read_dir(state_dir) else {
        return Vec::new();
    };
    let mut entries: Vec<_> = listing
        .flatten()
        .filter(|entry| !IGNORED_ENTRIES.iter().any(|name| entry.file_name() == *name))
        .collect();
    entries.sort_by_key(|entry| entry.file_name() == RESTORE_MARKER);
    entries.iter().map(fs::DirEntry::path).collect()
}

fn remove_path(path: &Path) -> Result<()> {
    fs::remove_file(path)
        .or_else(|_| fs::remove_dir_all(path))
        .map_err(|error| Diagnostic::io("remove", path, error))
}

/// Checks the backup's header and the key, and returns a reader of the tar archive.
fn decrypt<R: Read>(backup: R, key: &Secret<String>) -> Result<impl Read + use<R>> {
    let mut reader = BufReader::new(backup);
    let Some(format) = read_format(&mut reader) else {
        return Err(Diagnostic::error(Code::BadBackup, "this is not a trueup backup")
            .help("give a file that `trueup backup` wrote"));
    };
    if format > FORMAT {
        return Err(too_new("this backup"));
    }
    let mut identity = age::scrypt::Identity::new(passphrase(&Sealer::new(key)));
    identity.set_max_work_factor(WORK_FACTOR);
    let decryptor = age::Decryptor::new_buffered(reader).map_err(bad_backup)?;
    let decrypted = decryptor
        .decrypt([&identity as &dyn age::Identity].into_iter())
        .map_err(|_| {
            Diagnostic::error(Code::StoreKey, "the key does not open this backup")
                .help("use the key of the state folder that it was made from")
        })?;
    Ok(flate2::read::GzDecoder::new(decrypted))
}

fn read_format(reader: impl BufRead) -> Option<u32> {
    let mut header = String::new();
    let _ = reader.take(MAX_HEADER_BYTES).read_line(&mut header);
    header.strip_prefix(HEADER_PREFIX)?.trim().parse().ok()
}

fn unpack(archive: impl Read, state_dir: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(archive);
    for entry in archive.entries()? {
        let mut entry = entry?;
        if entry.path()? == Path::new(RECORDS_ENTRY) {
            load_records(BufReader::new(&mut entry), state_dir)?;
        } else if entry.header().entry_type().is_file() {
            entry.unpack_in(state_dir)?;
        }
    }
    // The stream is read to its very end, because only the end shows that nothing was cut off.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    // Git recognizes a repository only if it has these folders, and a backup contains no empty folders.
    for dir in ["refs", "objects/pack"] {
        fs::create_dir_all(state_dir.join("mirror.git").join(dir))?;
    }
    rustix::fs::syncfs(File::open(state_dir)?)?;
    Ok(())
}

fn load_records(mut entry: impl BufRead, state_dir: &Path) -> io::Result<()> {
    let as_io_error = |error: Diagnostic| io::Error::other(error.message.clone());
    let database = Database::open(state_dir).map_err(as_io_error)?;
    while !entry.fill_buf()?.is_empty() {
        let mut group = Vec::new();
        let mut group_bytes = 0;
        while group_bytes < BYTES_PER_WRITE && !entry.fill_buf()?.is_empty() {
            let key = String::from_utf8(read_field(&mut entry)?).map_err(io::Error::other)?;
            let sealed = read_field(&mut entry)?;
            group_bytes += sealed.len();
            group.push((key, sealed));
        }
        let changes = group.iter().map(|(key, sealed)| (key.as_str(), Some(&sealed[..])));
        database.write(changes).map_err(as_io_error)?;
    }
    Ok(())
}

/// Reads one field, which is preceded by its length.
fn read_field(entry: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    entry.read_exact(&mut length)?;
    let length = u64::from_be_bytes(length);
    let mut field = Vec::new();
    if entry.take(length).read_to_end(&mut field)? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(field)
}

fn bad_backup(cause: impl Display) -> Diagnostic {
    Diagnostic::error(Code::BadBackup, format!("cannot unpack the backup: {cause}"))
        .help("check the disk's free space, and that the file was copied whole")
}
