//! Writes the whole state folder into one backup file while the daemon runs.
//!
//! The file starts with a line that names its format. The rest is a gzipped tar archive, encrypted with age.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use age::secrecy::SecretString;
use flate2::Compression;
use flate2::write::GzEncoder;

use super::Store;
use super::sqlite::DATABASE_DIR;
use super::write_counter::WRITE_COUNT;
use crate::base::{Diagnostic, Result};
use crate::infra::vault::{Sealer, random_id};
use crate::model::record::FORMAT;

/// The first line of a backup is this text and the format's number.
pub(super) const HEADER_PREFIX: &str = "trueup backup ";

/// The archive entry that contains the database's keys and encrypted values. Each of them is preceded by its length.
pub(super) const RECORDS_ENTRY: &str = "records";

/// scrypt's work factor is low, because the passphrase is derived from the state's key and needs no stretching.
pub(super) const WORK_FACTOR: u8 = 8;

const OUTBOX_DIR: &str = "outbox";
const OUTBOX_RETENTION: Duration = Duration::from_secs(6 * 3600);

/// A backup leaves out these paths, which belong to the running process or are created again.
const EXCLUDED: [&str; 10] = [
    DATABASE_DIR,
    "lock",
    "format",
    WRITE_COUNT,
    "mirror.damaged",
    "socket",
    "socket.token",
    "git-home",
    "lost+found",
    OUTBOX_DIR,
];

pub(super) fn passphrase(sealer: &Sealer) -> SecretString {
    sealer.derive("backup").expose().clone().into()
}

/// Returns the path at which the backup called `name` waits for the client that asked for it.
pub fn outbox_file(state_dir: &Path, name: &str) -> PathBuf {
    state_dir.join(OUTBOX_DIR).join(name)
}

impl Store {
    /// Writes a backup into the outbox and returns its name. This call blocks.
    pub fn back_up(&self) -> Result<String> {
        self.flush()?;
        let name = random_id()?;
        let path = outbox_file(self.folder.path(), &name);
        if let Err(error) = self.write_backup(&path) {
            let _ = fs::remove_file(&path);
            return Err(Diagnostic::io("make a backup in", self.folder.path(), error));
        }
        Ok(name)
    }

    /// Removes the backups that no client has collected in time.
    pub fn empty_outbox(&self) {
        let Ok(entries) = fs::read_dir(self.path(OUTBOX_DIR)) else {
            return;
        };
        for entry in entries.flatten() {
            if let Ok(modified) = entry.metadata().and_then(|metadata| metadata.modified())
                && modified.elapsed().is_ok_and(|age| age > OUTBOX_RETENTION)
            {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    fn write_backup(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(self.path(OUTBOX_DIR))?;
        let mut file = File::create(path)?;
        writeln!(file, "{HEADER_PREFIX}{FORMAT}")?;

        let mut recipient = age::scrypt::Recipient::new(passphrase(&self.sealer));
        recipient.set_work_factor(WORK_FACTOR);
        let recipients = [&recipient as &dyn age::Recipient];
        let encryptor = age::Encryptor::with_recipients(recipients.into_iter()).map_err(io::Error::other)?;
        let encrypted = encryptor.wrap_output(BufWriter::new(file))?;
        // Compression would gain little, because nearly everything is already encrypted or packed.
        let mut archive = tar::Builder::new(GzEncoder::new(encrypted, Compression::none()));

        // Records are copied before files, and Git refs before Git objects. Whatever a record or a ref names was
        // written before that record or ref, and so exists by the time the backup comes to copy it.
        let records = self.dump_records()?;
        archive.append_data(&mut tar_header(records.metadata()?.len(), 0), RECORDS_ENTRY, records)?;
        self.append_dir(&mut archive, Path::new(""))?;
        archive.into_inner()?.finish()?.finish()?.flush()
    }

    /// Returns the records in a temporary file, because an archive entry's size must be known before its content.
    fn dump_records(&self) -> io::Result<File> {
        let mut dump = BufWriter::new(tempfile::tempfile_in(self.path(OUTBOX_DIR))?);
        self.queue.database().for_each(|key, sealed| {
            for field in [key.as_bytes(), sealed] {
                dump.write_all(&(field.len() as u64).to_be_bytes())?;
                dump.write_all(field)?;
            }
            Ok(())
        })?;
        let mut file = dump.into_inner()?;
        file.rewind()?;
        Ok(file)
    }

    /// Appends every file below `dir`, which is relative to the state folder.
    fn append_dir(&self, archive: &mut tar::Builder<impl Write>, dir: &Path) -> io::Result<()> {
        let Some(listing) = ignore_not_found(fs::read_dir(self.path(dir)))? else {
            return Ok(());
        };
        let mut entries = listing.collect::<io::Result<Vec<_>>>()?;
        // Git's `objects` folder is sorted last, after the refs.
        entries.sort_by_key(|entry| entry.file_name() == "objects");
        for entry in entries {
            let name = entry.file_name().to_string_lossy().into_owned();
            let file_type = entry.file_type()?;
            let path = dir.join(&name);
            let is_temporary = name.starts_with(".tmp") || name.ends_with(".lock");
            if is_temporary || EXCLUDED.iter().any(|excluded| path == Path::new(excluded)) {
                continue;
            }
            if file_type.is_dir() {
                self.append_dir(archive, &path)?;
            } else if file_type.is_file()
                && let Some(file) = ignore_not_found(File::open(entry.path()))?
            {
                append_file(archive, &path, file)?;
            }
        }
        Ok(())
    }
}

fn append_file(archive: &mut tar::Builder<impl Write>, path: &Path, file: File) -> io::Result<()> {
    let metadata = file.metadata()?;
    let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
    // The audit log may grow or be rotated during the copy, but an entry must be exactly as long as its header says.
    let content = file.chain(io::repeat(b'\n')).take(metadata.len());
    archive.append_data(&mut tar_header(metadata.len(), modified.as_secs()), path, content)
}

fn tar_header(size: u64, modified_secs: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    header.set_mtime(modified_secs);
    header
}

/// A missing file is not an error, because runs continue during a backup and remove what they no longer need.
fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
