//! The state folder: encrypted records in a SQLite database, and the files beside it.
//!
//! This file opens the [`Store`]. `database` reads and writes records by key, `queue` puts the writes on disk, and most
//! other files add the methods for one kind of record. Keys and file names are part of the stored format, so some
//! differ from the names in the code.

mod audit;
mod backup;
mod checkpoints;
mod claims;
mod controls;
mod database;
mod env_parts;
mod environments;
mod folder;
mod format1;
mod format1_sled;
mod health;
mod intake;
mod notifications;
mod queue;
mod recovery;
mod renderings;
mod requests;
mod restore;
mod reviews;
mod runs;
mod sqlite;
mod write_counter;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

pub use backup::outbox_file;
pub use claims::Conflict;
pub use folder::{StateFolder, has_store, read_binding};
pub use intake::StoredIntake;
pub use restore::restore;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use self::claims::Claims;
use self::database::Batch;
use self::queue::WriteQueue;
use self::reviews::Reviews;
use self::sqlite::Database;
use self::write_counter::WriteCounter;
use crate::base::{Diagnostic, DigestKey, EnvId, Result, Secret, Timestamp, locked};
use crate::infra::vault::{Openings, Sealer, Timeline, Vault};
use crate::model::record::{Controls, DeploymentId, EnvHealth, EnvRecord, FORMAT};

const FORMAT_KEY: &str = "format";
const INSTANCE_KEY: &str = "instance";
const TIMELINE_KEY: &str = "timeline";

/// The folder that contains one vault for each deployment.
const VAULTS_DIR: &str = "resources";

/// An open state folder. Records that are read often are cached in memory.
pub struct Store {
    queue: Arc<WriteQueue>,
    writing_thread: Option<JoinHandle<()>>,
    folder: Arc<StateFolder>,
    sealer: Sealer,
    /// The id that marks what this state folder created, so that two instances do not fight over an object.
    pub instance: String,
    pub digest_key: DigestKey,
    pub timeline: Timeline,

    envs: Mutex<BTreeMap<EnvId, Arc<EnvRecord>>>,
    /// The keys of `envs` at the time when they were last asked for.
    env_ids: Mutex<Arc<BTreeSet<EnvId>>>,
    claims: Mutex<Claims>,
    controls: Mutex<Arc<Controls>>,
    health: Mutex<HashMap<EnvId, Arc<EnvHealth>>>,
    intake_cache: Mutex<Option<StoredIntake>>,
    reviews: watch::Sender<Reviews>,

    /// This lock covers the read, change and write of a record that has more than one writer.
    update_lock: Mutex<()>,
    /// This lock is taken while a plan is approved or rejected, and while a run commits itself to an approved plan.
    decision_lock: Mutex<()>,
    revision: watch::Sender<u64>,
}

impl Store {
    /// Opens the store with the operator's `key`. Without one, a key is generated once and kept beside the folder.
    pub fn open(folder: StateFolder, key: Option<Secret<String>>) -> Result<Self> {
        let mut store = Self::open_database(folder, key)?;
        store.bring_format_up_to_date()?;
        store.controls = Mutex::new(store.load_controls()?);
        store.envs = Mutex::new(store.load_envs()?);
        store.claims = Mutex::new(store.load_claims()?);
        store.reviews.send_replace(store.load_reviews()?);
        store.record_interrupted_runs()?;
        let is_unverified = locked(store.queue.counter()).is_unverified;
        if is_unverified {
            store.reset_after_restore()?;
        }
        store.flush()?;
        locked(store.queue.counter()).open_file(&store.folder)?;
        store.start_writing_thread()?;
        Ok(store)
    }

    /// Opens the database, and returns a store whose caches are still empty.
    fn open_database(folder: StateFolder, key: Option<Secret<String>>) -> Result<Self> {
        let key = match key {
            Some(key) => key,
            None if has_store(folder.path()) => folder.read_key()?,
            None => folder.read_or_create_key()?,
        };
        let sealer = Sealer::new(&key);
        format1::copy_records(&folder, &sealer)?;
        let database = Database::open(folder.path())?;
        let counter = WriteCounter::load(&database, folder.path())?;

        let instance = match read_at_start(&database, &folder, &sealer, INSTANCE_KEY)? {
            Some(instance) => instance,
            None => folder.machine().new_id()?,
        };
        let openings: Option<Openings> = read_at_start(&database, &folder, &sealer, TIMELINE_KEY)?;
        let digest_key = DigestKey::new(sealer.derive("digests").expose().as_bytes());
        let timeline = Timeline::open(
            openings.unwrap_or_default(),
            counter.count_at_start,
            folder.machine().now(),
            DigestKey::new(&digest_key.digest(&(TIMELINE_KEY, &instance)).0),
        );
        let folder = Arc::new(folder);
        Ok(Self {
            queue: Arc::new(WriteQueue::new(database, folder.clone(), counter, timeline.clone())),
            writing_thread: None,
            folder,
            sealer,
            instance,
            digest_key,
            timeline,
            envs: Mutex::default(),
            env_ids: Mutex::default(),
            claims: Mutex::default(),
            controls: Mutex::default(),
            health: Mutex::default(),
            intake_cache: Mutex::default(),
            reviews: watch::Sender::default(),
            update_lock: Mutex::default(),
            decision_lock: Mutex::default(),
            revision: watch::Sender::new(0),
        })
    }

    /// Initializes an empty store, migrates an older one, and refuses a newer one.
    fn bring_format_up_to_date(&self) -> Result<()> {
        let stored = self.queue.get(FORMAT_KEY)?;
        match stored.map(|text| String::from_utf8_lossy(&text).parse::<u32>()) {
            None => {
                let mut batch = Batch::default();
                batch.insert(FORMAT_KEY, FORMAT.to_string().into_bytes());
                self.put(&mut batch, INSTANCE_KEY, &self.instance)?;
                self.commit(batch)?;
            }
            Some(Ok(1)) => self.convert_records()?,
            Some(Ok(FORMAT)) => {}
            Some(_) => return Err(folder::too_new("this state folder")),
        }
        self.folder.write_format_file()?;
        self.remove_converted_files()
    }

    fn start_writing_thread(&mut self) -> Result<()> {
        if !self.folder.machine().has_threads() {
            return Ok(());
        }
        let queue = self.queue.clone();
        let thread = std::thread::Builder::new()
            .name("store".into())
            .spawn(move || queue.write_until_closed())
            .map_err(|error| Diagnostic::io("start a thread for", self.folder.path(), error))?;
        self.writing_thread = Some(thread);
        Ok(())
    }

    pub fn folder(&self) -> &StateFolder {
        &self.folder
    }

    /// Returns the time on the state folder's machine. Whatever is recorded or scheduled takes its time from here.
    pub fn now(&self) -> Timestamp {
        self.folder.machine().now()
    }

    /// Returns a new random id for something that is recorded.
    pub fn new_id(&self) -> Result<String> {
        self.folder.machine().new_id()
    }

    /// Returns the path of `name` inside the state folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn vault(&self, deployment: &DeploymentId) -> Vault {
        let dir = self.path(VAULTS_DIR).join(&deployment.0);
        let key = self.sealer.derive(&format!("resource {}", deployment.0));
        Vault::new(dir, key)
    }

    /// Returns every vault that exists on disk.
    pub fn vaults(&self) -> Vec<Vault> {
        let Ok(entries) = fs::read_dir(self.path(VAULTS_DIR)) else {
            return Vec::new();
        };
        entries
            .flatten()
            .map(|entry| self.vault(&DeploymentId(entry.file_name().to_string_lossy().into_owned())))
            .collect()
    }

    /// Returns a receiver that wakes when anything that users see of an environment changes.
    pub fn revisions(&self) -> watch::Receiver<u64> {
        self.revision.subscribe()
    }

    /// Wakes the receivers from [`Store::revisions`].
    pub fn notify_changed(&self) {
        self.revision.send_modify(|revision| *revision += 1);
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.queue.close();
        if let Some(thread) = self.writing_thread.take() {
            let _ = thread.join();
        }
        // Nobody has acted on what is still queued, so losing it is no worse than a crash.
        let _ = self.queue.flush();
    }
}

/// Reads one of the records that are needed to open the store. The first of them shows whether the key is right.
fn read_at_start<T: DeserializeOwned>(
    database: &Database,
    folder: &StateFolder,
    sealer: &Sealer,
    key: &str,
) -> Result<Option<T>> {
    let Some(sealed) = database.get(key)? else {
        return Ok(None);
    };
    let json = sealer.open(key.as_bytes(), &sealed)?;
    serde_json::from_slice(&json).map_err(|_| sqlite::damaged(folder.path()))
}

#[cfg(test)]
mod tests;
