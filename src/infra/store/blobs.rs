//! Syncs sled's blob files. sled puts each large record into a file of its own, and never fsyncs those files.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use crate::base::locked;

pub(super) struct BlobFiles {
    dir: PathBuf,
    /// The files that have been synced, each with its length at the time, because another thread may still have been
    /// writing the file.
    synced: Mutex<BTreeSet<(PathBuf, u64)>>,
}

impl BlobFiles {
    pub fn new(db_dir: &Path) -> Self {
        Self {
            dir: db_dir.join("blobs"),
            synced: Mutex::default(),
        }
    }

    /// Syncs the files that are new or have grown, and returns how many there were.
    pub fn sync(&self) -> io::Result<usize> {
        let mut synced = locked(&self.synced);
        let mut current = BTreeSet::new();
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            if let Ok(metadata) = entry.metadata() {
                current.insert((entry.path(), metadata.len()));
            }
        }
        let mut count = 0;
        for (path, _) in current.difference(&synced) {
            sync_if_present(path)?;
            count += 1;
        }
        if count > 0 {
            sync_if_present(&self.dir)?;
        }
        *synced = current;
        Ok(count)
    }
}

/// A missing file is not an error, because sled may have replaced it since it was listed.
fn sync_if_present(path: &Path) -> io::Result<()> {
    match File::open(path).and_then(|file| file.sync_all()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::infra::store::open_db::open_db;

    #[test]
    fn a_large_record_is_found_and_synced_once() {
        let dir = tempfile::tempdir().unwrap();
        let db = open_db(dir.path()).unwrap();
        let blobs = BlobFiles::new(dir.path());
        db.insert("large", vec![1; 1 << 20]).unwrap();
        db.flush().unwrap();
        assert_eq!(blobs.sync().unwrap(), 1);
        assert_eq!(blobs.sync().unwrap(), 0);
    }
}
