//! Migrates a state folder of format 1. That format kept its records in sled, each environment's record under one key,
//! and renderings and logs in files.
//!
//! There are two steps, and a kill at any point of either loses nothing:
//!
//! 1. `copy_records` copies sled's records as they are. The folder is still of format 1, and a release of that format
//!    can still use it, until the copy is complete and the format file is rewritten.
//! 2. `convert_records` gives the copied records their new form. Each of its writes can be repeated, and the format
//!    record changes last. A backup of format 1 is restored by this step alone.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::database::Batch;
use super::env_parts::ENVS;
use super::folder::read_format;
use super::format1_sled::{explain_open_error, open_db};
use super::renderings::renderings_prefix;
use super::runs::{ALL_RUNS_PREFIX, log_key};
use super::sqlite::{DATABASE_DIR, Database};
use super::write_counter::WriteCounter;
use super::{FORMAT_KEY, INSTANCE_KEY, StateFolder, Store};
use crate::base::{Code, Diagnostic, Lines, Result};
use crate::infra::vault::{Sealer, Vault};
use crate::model::record::{DeploymentId, EnvRecord, FORMAT, RunRecord};

pub(super) const SLED_DIR: &str = "db";
const RENDERINGS_DIR: &str = "renderings";
const LOGS_DIR: &str = "logs";

/// How many records are copied or converted in one transaction, which bounds the memory that a migration takes.
const RECORDS_PER_WRITE: usize = 64;

/// Copies the records of a folder that still has them in sled, and then removes sled's files.
pub(super) fn copy_records(folder: &StateFolder, sealer: &Sealer) -> Result<()> {
    let state_dir = folder.path();
    if !state_dir.join(SLED_DIR).exists() {
        return Ok(());
    }
    if read_format(state_dir) != Some(FORMAT) {
        tracing::info!("migrating the state folder to format {FORMAT}");
        // A copy that an earlier attempt left may be incomplete, or out of date.
        remove_dir(&state_dir.join(DATABASE_DIR))?;
        if let Err(error) = copy_from_sled(state_dir, sealer) {
            let _ = remove_dir(&state_dir.join(DATABASE_DIR));
            return Err(error);
        }
        folder.write_format_file()?;
    }
    remove_dir(&state_dir.join(SLED_DIR))
}

/// Fails if the key is wrong or sled has lost writes, so that such a folder stays as it is.
fn copy_from_sled(state_dir: &Path, sealer: &Sealer) -> Result<()> {
    let sled_error = |error: sled::Error| explain_open_error(state_dir, error);
    let sled = open_db(&state_dir.join(SLED_DIR)).map_err(sled_error)?;
    if let Some(instance) = sled.get(INSTANCE_KEY).map_err(sled_error)? {
        sealer.open(INSTANCE_KEY.as_bytes(), &instance)?;
    }
    let database = Database::open(state_dir)?;
    let mut entries = sled.iter().peekable();
    while entries.peek().is_some() {
        let mut group = Vec::new();
        for entry in entries.by_ref().take(RECORDS_PER_WRITE) {
            let (key, value) = entry.map_err(sled_error)?;
            group.push((String::from_utf8_lossy(&key).into_owned(), value));
        }
        database.write(group.iter().map(|(key, value)| (key.as_str(), Some(&value[..]))))?;
    }
    WriteCounter::load(&database, state_dir)?;
    Ok(())
}

impl Store {
    /// Gives records of format 1 their present form.
    pub(super) fn convert_records(&self) -> Result<()> {
        let env_keys = self.keys(&format!("{ENVS}/"))?;
        self.convert_each(&env_keys, |batch, key| self.split_env(batch, key))?;
        let run_keys = self.keys(ALL_RUNS_PREFIX)?;
        self.convert_each(&run_keys, |batch, key| self.import_log(batch, key))?;
        let rendering_dirs = paths_in(&self.path(RENDERINGS_DIR))?;
        self.convert_each(&rendering_dirs, |batch, dir| import_renderings(batch, dir))?;

        let mut batch = Batch::default();
        batch.insert(FORMAT_KEY, FORMAT.to_string().into_bytes());
        self.commit(batch)?;
        self.flush()
    }

    /// Removes the files that `convert_records` has imported, if they are still there.
    pub(super) fn remove_converted_files(&self) -> Result<()> {
        remove_dir(&self.path(RENDERINGS_DIR))?;
        remove_dir(&self.path(LOGS_DIR))
    }

    fn convert_each<T>(&self, all: &[T], convert: impl Fn(&mut Batch, &T) -> Result<()>) -> Result<()> {
        for group in all.chunks(RECORDS_PER_WRITE) {
            let mut batch = Batch::default();
            for item in group {
                convert(&mut batch, item)?;
            }
            self.commit(batch)?;
            self.flush()?;
        }
        Ok(())
    }

    /// A record that is already split is read without its parts, and is written back without touching them.
    fn split_env(&self, batch: &mut Batch, key: &str) -> Result<()> {
        match self.get::<EnvRecord>(key)? {
            Some(record) => self.put_env(batch, None, &record),
            None => Ok(()),
        }
    }

    /// A log that cannot be read is left out, since it must not keep the daemon from starting.
    fn import_log(&self, batch: &mut Batch, run_key: &str) -> Result<()> {
        let Some(run) = self.get::<RunRecord>(run_key)? else {
            return Ok(());
        };
        let logs = Vault::new(self.path(LOGS_DIR), self.sealer.derive("logs"));
        match logs.load::<Lines>(&run.id) {
            Ok(Some(log)) => self.put(batch, &log_key(&run), &log)?,
            Ok(None) => {}
            Err(error) if error.code == Code::StoreDamaged => tracing::warn!("{error}"),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// Imports one deployment's renderings. They are sealed and named in the same way in both formats.
fn import_renderings(batch: &mut Batch, dir: &Path) -> Result<()> {
    let prefix = renderings_prefix(&DeploymentId(name_of(dir)));
    for file in paths_in(dir)? {
        let sealed = fs::read(&file).map_err(|error| Diagnostic::io("read", &file, error))?;
        batch.insert(&format!("{prefix}{}", name_of(&file)), sealed);
    }
    Ok(())
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Lists a folder. One that does not exist is empty.
fn paths_in(dir: &Path) -> Result<Vec<PathBuf>> {
    let listed = match fs::read_dir(dir) {
        Ok(entries) => entries.map(|entry| Ok(entry?.path())).collect(),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    };
    listed.map_err(|error| Diagnostic::io("read", dir, error))
}

fn remove_dir(dir: &Path) -> Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(Diagnostic::io("remove", dir, error)),
        _ => Ok(()),
    }
}
