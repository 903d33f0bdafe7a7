//! Reads and writes encrypted JSON records by key.
//!
//! A write is only queued, and so never blocks. Wait for [`Store::saved`] before doing what depends on it.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sqlite::RESTORE_HELP;
use super::{Store, TIMELINE_KEY};
use crate::base::{Code, Diagnostic, EnvId, Result, Timestamp};

/// The number of digits of the time in a key.
const TIME_DIGITS: usize = 20;

/// Returns the key of an environment's record in `table`.
pub(super) fn env_key(table: &str, id: &EnvId) -> String {
    format!("{table}/{}/{}", id.project, id.name)
}

/// Returns `prefix` followed by a time. The time is padded, so that such keys sort from the oldest to the newest.
pub(super) fn timed_key(prefix: &str, micros: i64) -> String {
    format!("{prefix}{micros:0TIME_DIGITS$}")
}

/// Returns the key for a record from `time` that is to come after `earlier_keys`, even if the clock has gone back.
pub(super) fn next_timed_key(prefix: &str, earlier_keys: &[String], time: Timestamp) -> String {
    let last_time = earlier_keys
        .last()
        .and_then(|key| key.strip_prefix(prefix)?.get(..TIME_DIGITS)?.parse::<i64>().ok());
    let earliest = last_time.map_or(0, |micros| micros + 1);
    timed_key(prefix, time.timestamp_micros().max(earliest))
}

/// Writes that reach the disk together or not at all. Of two writes to one key, the later one counts.
#[derive(Default)]
pub(super) struct Batch(Vec<(String, Option<Vec<u8>>)>);

impl Batch {
    /// Adds `bytes` as they are. [`Store::put`] encrypts a record first.
    pub(super) fn insert(&mut self, key: &str, bytes: Vec<u8>) {
        self.0.push((key.to_owned(), Some(bytes)));
    }

    pub(super) fn remove(&mut self, key: &str) {
        self.0.push((key.to_owned(), None));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn into_writes(self) -> Vec<(String, Option<Vec<u8>>)> {
        self.0
    }
}

impl Store {
    /// Waits until everything that has been written so far is on disk. What cannot be recorded must not be done, so
    /// every effect comes after a call of this method.
    pub async fn saved(&self) -> Result<()> {
        self.queue.saved().await
    }

    /// Does the same as [`Store::saved`], for code that may block.
    pub fn flush(&self) -> Result<()> {
        self.queue.flush()
    }

    /// Fails if the last attempt to put writes on disk has failed.
    pub fn check_writable(&self) -> Result<()> {
        self.queue.check_writable()
    }

    pub(super) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        match self.queue.get(key)? {
            Some(sealed) => self.decode(key.as_bytes(), &sealed).map(Some),
            None => Ok(None),
        }
    }

    /// Returns the records whose keys start with `prefix`, in the order of their keys.
    pub(super) fn scan<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        self.get_all(&self.keys(prefix)?)
    }

    /// Returns the records of those keys that still exist.
    pub(super) fn get_all<T: DeserializeOwned>(&self, keys: &[String]) -> Result<Vec<T>> {
        let mut records = Vec::new();
        for key in keys {
            records.extend(self.get(key)?);
        }
        Ok(records)
    }

    /// Returns the keys that start with `prefix`, in order.
    pub(super) fn keys(&self, prefix: &str) -> Result<Vec<String>> {
        self.queue.keys(prefix, &format!("{prefix}{}", char::MAX))
    }

    /// Decrypts and parses a value that was sealed under `name`.
    pub(super) fn decode<T: DeserializeOwned>(&self, name: &[u8], sealed: &[u8]) -> Result<T> {
        let damaged = || {
            let message = format!(
                "the store in {} is damaged: the record `{}` cannot be read",
                self.folder.path().display(),
                String::from_utf8_lossy(name)
            );
            Diagnostic::error(Code::StoreDamaged, message).help(RESTORE_HELP)
        };
        // The key was checked when the store was opened, so a value that it does not open has been altered.
        let bytes = self.sealer.open(name, sealed).map_err(|_| damaged())?;
        // Users' values may nest deeper than serde_json allows by default, and trueup has limited their depth already.
        let mut reader = serde_json::Deserializer::from_slice(&bytes);
        reader.disable_recursion_limit();
        T::deserialize(&mut reader).map_err(|_| damaged())
    }

    pub(super) fn encode(&self, name: &[u8], value: &impl Serialize) -> Result<Vec<u8>> {
        let json = serde_json::to_vec(value).map_err(|error| {
            Diagnostic::error(Code::Internal, format!("cannot encode a record: {error}")).help("please report it")
        })?;
        self.sealer.seal(name, &json)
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

    /// Writes a single record.
    pub(super) fn save(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let mut batch = Batch::default();
        self.put(&mut batch, key, value)?;
        self.commit(batch)
    }

    /// Makes the writes of `batch` visible, and queues them for the disk.
    pub(super) fn commit(&self, mut batch: Batch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let openings = self.timeline.unsaved();
        if let Some(openings) = &openings {
            self.put(&mut batch, TIMELINE_KEY, openings)?;
        }
        self.queue.push(batch, openings);
        Ok(())
    }
}
