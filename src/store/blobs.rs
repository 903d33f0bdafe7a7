//! sled puts each large record into a file of its own, and never fsyncs those.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::base::locked;

pub struct Blobs {
    dir: PathBuf,
    /// With their lengths, since another thread may have been writing one.
    synced: Mutex<BTreeSet<(PathBuf, u64)>>,
}

impl Blobs {
    pub fn of(db: &Path) -> Self {
        Self { dir: db.join("blobs"), synced: Mutex::default() }
    }

    /// Returns how many were not yet on disk.
    pub fn sync(&self) -> io::Result<usize> {
        let mut synced = locked(&self.synced);
        let entries = fs::read_dir(&self.dir)?.collect::<io::Result<Vec<_>>>()?;
        let all: BTreeSet<_> =
            entries.iter().filter_map(|one| Some((one.path(), one.metadata().ok()?.len()))).collect();
        let new: Vec<&PathBuf> = all.difference(&synced).map(|(path, _)| path).collect();
        for path in new.iter().copied().chain((!new.is_empty()).then_some(&self.dir)) {
            match File::open(path).and_then(|file| file.sync_all()) {
                // sled has replaced it since.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                other => other?,
            }
        }
        let count = new.len();
        *synced = all;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_large_record_is_found_and_synced_once() {
        let dir = tempfile::tempdir().unwrap();
        let (db, blobs) = (super::super::open_db(dir.path()).unwrap(), super::Blobs::of(dir.path()));
        db.insert("large", vec![1; 1 << 20]).and_then(|_| db.flush()).unwrap();
        assert_eq!([blobs.sync().unwrap(), blobs.sync().unwrap()], [1, 0]);
    }
}
