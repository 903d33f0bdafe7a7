//! The state folder: encrypted records in a sled database, and the files beside it.
//!
//! This file opens the [`Store`]. `database` reads and writes records by key, and most other files add the methods for
//! one kind of record. Keys and file names are part of the stored format, so some differ from the names in the code.

mod audit;
mod backup;
mod blobs;
mod checkpoints;
mod claims;
mod controls;
mod database;
mod environments;
mod folder;
mod intake;
mod notifications;
mod open_db;
mod recovery;
mod renderings;
mod requests;
mod restore;
mod reviews;
mod runs;
mod write_counter;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, RwLock};

pub use backup::outbox_file;
pub use claims::Conflict;
pub use folder::{StateFolder, read_binding};
pub use intake::StoredIntake;
pub use restore::restore;
use tokio::sync::watch;

use self::blobs::BlobFiles;
use self::claims::Claims;
use self::database::Batch;
use self::open_db::{explain_open_error, open_db};
use self::reviews::Reviews;
use self::write_counter::WriteCounter;
use crate::base::{Diagnostic, DigestKey, EnvId, Result, Secret, Timestamp};
use crate::infra::vault::{Sealer, Timeline, Vault};
use crate::model::record::{Controls, DeploymentId, EnvRecord, FORMAT};

const FORMAT_KEY: &str = "format";
const INSTANCE_KEY: &str = "instance";
const TIMELINE_KEY: &str = "timeline";

/// The folder that contains one vault for each deployment.
const VAULTS_DIR: &str = "resources";

/// An open state folder. Records that are read often are cached in memory.
pub struct Store {
    db: sled::Db,
    /// sled's main file, which is opened a second time so that it can be fsynced.
    db_file: File,
    blob_files: BlobFiles,
    write_counter: WriteCounter,
    folder: StateFolder,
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
    intake_cache: Mutex<Option<StoredIntake>>,
    reviews: watch::Sender<Reviews>,

    /// Writes share this lock. A backup takes it exclusively, so that it sees the records of one moment.
    snapshot_lock: RwLock<()>,
    /// This lock covers the read, change and write of a record that has more than one writer.
    update_lock: Mutex<()>,
    /// This lock is taken while a plan is approved or rejected, and while a run commits itself to an approved plan.
    decision_lock: Mutex<()>,
    has_failed_write: AtomicBool,
    revision: watch::Sender<u64>,
}

impl Store {
    /// Opens the store with the operator's `key`. Without one, a key is generated once and kept beside the folder.
    pub fn open(folder: StateFolder, key: Option<Secret<String>>) -> Result<Self> {
        let mut store = Self::open_files(folder, key)?;
        store.instance = store.check_or_initialize_format()?;
        store.folder.write_format_file()?;
        store.timeline = store.open_timeline()?;
        store.controls = Mutex::new(store.load_controls()?);
        store.envs = Mutex::new(store.load_envs()?);
        store.claims = Mutex::new(store.load_claims()?);
        store.reviews.send_replace(store.load_reviews()?);
        if store.write_counter.is_unverified {
            store.reset_after_restore()?;
        }
        store.write_counter.open_file(&store.folder)?;
        Ok(store)
    }

    /// Opens the database, and returns a store whose caches are still empty.
    fn open_files(folder: StateFolder, key: Option<Secret<String>>) -> Result<Self> {
        let db_dir = folder.path().join("db");
        let key = match key {
            Some(key) => key,
            None if db_dir.exists() => folder.read_key()?,
            None => folder.read_or_create_key()?,
        };
        let db = open_db(&db_dir).map_err(|error| explain_open_error(folder.path(), error))?;
        let db_file =
            File::open(db_dir.join("db")).map_err(|error| Diagnostic::io("open the store", &db_dir, error))?;
        let write_counter = WriteCounter::load(&db, folder.path())?;
        let sealer = Sealer::new(&key);
        let digest_key = DigestKey::new(sealer.derive("digests").expose().as_bytes());
        Ok(Self {
            db,
            db_file,
            blob_files: BlobFiles::new(&db_dir),
            write_counter,
            folder,
            sealer,
            instance: String::new(),
            digest_key,
            timeline: Timeline::default(),
            envs: Mutex::default(),
            env_ids: Mutex::default(),
            claims: Mutex::default(),
            controls: Mutex::default(),
            intake_cache: Mutex::default(),
            reviews: watch::Sender::default(),
            snapshot_lock: RwLock::default(),
            update_lock: Mutex::default(),
            decision_lock: Mutex::default(),
            has_failed_write: AtomicBool::new(false),
            revision: watch::Sender::new(0),
        })
    }

    /// Refuses a store of another format, or initializes an empty one. Returns the instance id.
    fn check_or_initialize_format(&self) -> Result<String> {
        let Some(format) = self.db.get(FORMAT_KEY).map_err(|error| self.failure(error))? else {
            let instance = self.new_id()?;
            let mut batch = Batch::default();
            batch.insert(FORMAT_KEY, FORMAT.to_string().into_bytes());
            self.put(&mut batch, INSTANCE_KEY, &instance)?;
            self.commit(batch)?;
            return Ok(instance);
        };
        if String::from_utf8_lossy(&format).parse::<u32>() != Ok(FORMAT) {
            return Err(folder::too_new("this state folder"));
        }
        self.get(INSTANCE_KEY)?
            .ok_or_else(|| self.failure("it has no instance id"))
    }

    fn open_timeline(&self) -> Result<Timeline> {
        let openings = self.get(TIMELINE_KEY)?.unwrap_or_default();
        let signing_key = DigestKey::new(&self.digest_key.digest(&(TIMELINE_KEY, &self.instance)).0);
        Ok(Timeline::open(
            openings,
            self.write_counter.count(),
            self.now(),
            signing_key,
        ))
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::base::Code;

    fn open(dir: &Path, key: &str) -> Result<Store> {
        Store::open(StateFolder::lock(dir)?.unwrap(), Some(Secret::new(key.into())))
    }

    #[test]
    fn a_newer_format_and_a_wrong_key_are_refused() {
        let dir = tempfile::tempdir().unwrap();
        let instance = open(dir.path(), "right").unwrap().instance.clone();
        assert_eq!(open(dir.path(), "wrong").err().unwrap().code, Code::StoreKey);
        let store = open(dir.path(), "right").unwrap();
        assert_eq!(store.instance, instance);
        store.db.insert("format", "2").unwrap();
        store.db.flush().unwrap();
        drop(store);
        assert_eq!(open(dir.path(), "right").err().unwrap().code, Code::StoreFormat);
    }

    #[test]
    fn the_store_opens_while_its_previous_user_is_still_closing() {
        let dir = tempfile::tempdir().unwrap();
        let closing = open(dir.path(), "key").unwrap().db.clone();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(200));
            drop(closing);
        });
        open(dir.path(), "key").unwrap();
    }
}
