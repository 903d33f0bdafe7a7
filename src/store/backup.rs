//! The whole state folder as one encrypted file: a line with its format, then a gzipped tar under age.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::PoisonError;
use std::time::Duration;

use age::secrecy::SecretString;

use super::Store;
use super::witness::WRITES;
use crate::base::{Diagnostic, Result};
use crate::record::FORMAT;
use crate::vault::{Sealer, random_id};

pub(super) const HEADING: &str = "trueup backup ";

/// The entry that has sled's keys and sealed values, each after its length.
pub(super) const RECORDS: &str = "records";

/// The passphrase is derived from the state's key, and stretching it adds nothing to that.
pub(super) const WORK_FACTOR: u8 = 8;

const OUTBOX: &str = "outbox";
const OUTBOX_PATIENCE: Duration = Duration::from_secs(6 * 3600);

/// These belong to the running process, or are made again.
const LEFT_OUT: [&str; 10] =
    ["db", "lock", "format", WRITES, "mirror.damaged", "socket", "socket.token", "git-home", "lost+found", OUTBOX];

pub(super) fn passphrase(sealer: &Sealer) -> SecretString {
    sealer.derive("backup").expose().clone().into()
}

/// Where a backup of this name waits for whoever asked for it.
pub fn outbox_file(state: &Path, name: &str) -> PathBuf {
    state.join(OUTBOX).join(name)
}

impl Store {
    /// Returns its name in the outbox. It blocks.
    pub fn back_up(&self) -> Result<String> {
        self.check_writable()?;
        let name = random_id()?;
        let path = outbox_file(self.folder.path(), &name);
        let made = std::fs::create_dir_all(self.path(OUTBOX)).and_then(|()| self.write_backup(File::create(&path)?));
        made.map(|()| name).map_err(|error| {
            let _ = std::fs::remove_file(&path);
            Diagnostic::io("make a backup in", self.folder.path(), error)
        })
    }

    /// Removes the backups that nobody came for.
    pub fn empty_outbox(&self) {
        for file in std::fs::read_dir(self.path(OUTBOX)).into_iter().flatten().flatten() {
            let age = file.metadata().and_then(|about| about.modified()).ok().and_then(|at| at.elapsed().ok());
            if age > Some(OUTBOX_PATIENCE) {
                let _ = std::fs::remove_file(file.path());
            }
        }
    }

    fn write_backup(&self, mut file: File) -> io::Result<()> {
        writeln!(file, "{HEADING}{FORMAT}")?;
        let mut recipient = age::scrypt::Recipient::new(passphrase(&self.sealer));
        recipient.set_work_factor(WORK_FACTOR);
        let encryptor = age::Encryptor::with_recipients([&recipient as &dyn age::Recipient].into_iter());
        let sealed = encryptor.map_err(io::Error::other)?.wrap_output(io::BufWriter::new(file))?;
        // Nearly all of it is sealed or packed already.
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(sealed, flate2::Compression::none()));
        // The records come first, and refs before objects: what each names exists before it does, so it is there later.
        let records = self.dump()?;
        append(&mut archive, Path::new(RECORDS), records.len() as u64, 0, &records[..])?;
        self.append_below(&mut archive, Path::new(""))?;
        archive.into_inner()?.finish()?.finish()?.flush()
    }

    fn dump(&self) -> io::Result<Vec<u8>> {
        let (_still, mut bytes) = (self.writing.write().unwrap_or_else(PoisonError::into_inner), Vec::new());
        for entry in self.db.iter() {
            let (key, sealed) = entry?;
            for part in [key, sealed] {
                bytes.extend((part.len() as u64).to_be_bytes());
                bytes.extend_from_slice(&part);
            }
        }
        Ok(bytes)
    }

    fn append_below(&self, archive: &mut tar::Builder<impl Write>, dir: &Path) -> io::Result<()> {
        let Some(listing) = unless_gone(std::fs::read_dir(self.path(dir)))? else { return Ok(()) };
        let mut entries = listing.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(|entry| entry.file_name() == "objects");
        for entry in entries {
            let (name, kind) = (entry.file_name().to_string_lossy().into_owned(), entry.file_type()?);
            let (path, is_passing) = (dir.join(&name), name.starts_with(".tmp") || name.ends_with(".lock"));
            if is_passing || LEFT_OUT.iter().any(|own| path == Path::new(own)) {
                continue;
            }
            if kind.is_dir() {
                self.append_below(archive, &path)?;
            } else if let Some(file) =
                unless_gone(kind.is_file().then(|| File::open(entry.path())).transpose())?.flatten()
            {
                let about = file.metadata()?;
                let saved = about.modified()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
                // The audit log may grow meanwhile, or be rotated. An entry must be as long as its header says.
                let content = file.chain(io::repeat(b'\n')).take(about.len());
                append(archive, &path, about.len(), saved.as_secs(), content)?;
            }
        }
        Ok(())
    }
}

fn append(
    archive: &mut tar::Builder<impl Write>,
    path: &Path,
    size: u64,
    saved: u64,
    content: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    header.set_mtime(saved);
    archive.append_data(&mut header, path, content)
}

/// Runs go on during a backup, and remove what they no longer need.
fn unless_gone<T>(opened: io::Result<T>) -> io::Result<Option<T>> {
    match opened {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
