//! Reads and writes encrypted JSON records by key. Every write is on disk before it returns.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Store, TIMELINE_KEY};
use crate::base::{Code, Diagnostic, EnvId, Result};
use crate::infra::vault::Openings;

/// Returns the key of an environment's record in `table`.
pub(super) fn env_key(table: &str, id: &EnvId) -> String {
    format!("{table}/{}/{}", id.project, id.name)
}

/// Writes that happen together or not at all.
#[derive(Default)]
pub(super) struct Batch {
    writes: sled::Batch,
    has_writes: bool,
}

impl Batch {
    /// Adds `bytes` as they are. [`Store::put`] encrypts a record first.
    pub(super) fn insert(&mut self, key: &str, bytes: Vec<u8>) {
        self.writes.insert(key, bytes);
        self.has_writes = true;
    }

    pub(super) fn remove(&mut self, key: &str) {
        self.writes.remove(key);
        self.has_writes = true;
    }
}

impl Store {
    /// Fails once any write has failed, because what cannot be recorded must not be done.
    pub fn check_writable(&self) -> Result<()> {
        // Writes to a file that has been removed still succeed, so the link count has to be checked.
        if self.db_file.metadata().is_ok_and(|metadata| metadata.nlink() == 0) {
            let message = format!(
                "the store in {} was removed while trueup ran",
                self.folder.path().display()
            );
            return Err(
                Diagnostic::error(Code::StoreFailed, message).help("stop trueup, and `trueup restore` a backup")
            );
        }
        if self.has_failed_write.load(Ordering::SeqCst) {
            let message = "a write to the state folder failed, so nothing more is applied";
            return Err(Diagnostic::error(Code::StoreFailed, message)
                .help("free space or repair the disk, then restart trueup"));
        }
        Ok(())
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        match self.db.get(key).map_err(|error| self.failure(error))? {
            Some(sealed) => self.decode(key.as_bytes(), &sealed).map(Some),
            None => Ok(None),
        }
    }

    /// Returns the records whose keys start with `prefix`, in the order of their keys.
    pub(super) fn scan<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        self.decode_all(self.db.scan_prefix(prefix))
    }

    /// Returns the keys that start with `prefix`, in order.
    pub(super) fn keys(&self, prefix: &str) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for key in self.db.scan_prefix(prefix).keys() {
            let key = key.map_err(|error| self.failure(error))?;
            keys.push(String::from_utf8_lossy(&key).into_owned());
        }
        Ok(keys)
    }

    pub(super) fn decode_all<T: DeserializeOwned>(&self, entries: sled::Iter) -> Result<Vec<T>> {
        let mut records = Vec::new();
        for entry in entries {
            let (key, sealed) = entry.map_err(|error| self.failure(error))?;
            records.push(self.decode(&key, &sealed)?);
        }
        Ok(records)
    }

    pub(super) fn decode<T: DeserializeOwned>(&self, key: &[u8], sealed: &[u8]) -> Result<T> {
        let bytes = self.sealer.open(key, sealed)?;
        // Users' values may nest deeper than serde_json allows by default, and trueup has limited their depth already.
        let mut reader = serde_json::Deserializer::from_slice(&bytes);
        reader.disable_recursion_limit();
        T::deserialize(&mut reader)
            .map_err(|_| self.failure(format!("the record `{}` is damaged", String::from_utf8_lossy(key))))
    }

    pub(super) fn encode(&self, key: &[u8], value: &impl Serialize) -> Result<Vec<u8>> {
        let bytes = serde_json::to_vec(value).map_err(|error| self.failure(error))?;
        self.sealer.seal(key, &bytes)
    }

    /// Adds a record to `batch`.
    pub(super) fn put(&self, batch: &mut Batch, key: &str, value: &impl Serialize) -> Result<()> {
        batch.insert(key, self.encode(key.as_bytes(), value)?);
        Ok(())
    }

    /// Adds to `batch` the removal of every record whose key starts with `prefix`.
    pub(super) fn remove_prefix(&self, batch: &mut Batch, prefix: &str) -> Result<()> {
        for key in self.keys(prefix)? {
            batch.remove(&key);
        }
        Ok(())
    }

    /// Writes a single record and commits it.
    pub(super) fn save(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let mut batch = Batch::default();
        self.put(&mut batch, key, value)?;
        self.commit(batch)
    }

    /// Applies `batch`, and returns once it is on disk. After a failure the store refuses all further writes.
    pub(super) fn commit(&self, mut batch: Batch) -> Result<()> {
        if !batch.has_writes {
            return Ok(());
        }
        self.check_writable()?;
        let openings = self.timeline.unsaved();
        if let Some(openings) = &openings {
            self.put(&mut batch, TIMELINE_KEY, openings)?;
        }
        let _guard = self.snapshot_lock.read().unwrap_or_else(PoisonError::into_inner);
        if let Err(error) = self.write_durably(batch, openings.as_ref()) {
            self.has_failed_write.store(true, Ordering::SeqCst);
            return Err(self.failure(error));
        }
        Ok(())
    }

    fn write_durably(&self, batch: Batch, openings: Option<&Openings>) -> sled::Result<()> {
        self.folder.machine().before_write()?;
        let write_number = self.write_counter.apply(&self.db, batch.writes)?;
        // sled's flush does not fsync, so its files are synced here.
        self.db.flush()?;
        self.blob_files.sync()?;
        self.db_file.sync_data()?;
        self.timeline.record_saved(write_number, openings);
        self.write_counter.record_durable(write_number)?;
        Ok(())
    }

    pub(super) fn failure(&self, cause: impl Display) -> Diagnostic {
        let message = format!("cannot use the store in {}: {cause}", self.folder.path().display());
        Diagnostic::error(Code::StoreFailed, message).help(
            "check the disk and its free space, then restart trueup; if the error stays, `trueup restore` a backup",
        )
    }
}
