//! Protects an apply against crashes.
//!
//! Before an apply starts, an `ApplyRecord` is saved in the vault. While the apply runs, its supervisor copies each new
//! state into the vault, and notes in the record each create that starts or ends. A clean end removes the record. If
//! the record is still there later, it tells which resources may exist although the state lacks them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::changes::has_action;
use crate::base::json::{items, text};
use crate::base::{Code, Diagnostic, Digest, Json, Result};
use crate::infra::exec::{JobKeeper, Keeper, Kept, Ticket, Workspace, read_regular_file};
use crate::infra::vault::{StateHeader, Vault, Volume};

/// The record's file in the vault. It exists from the start of an apply until the state is known to be complete.
const RECORD_FILE: &str = "apply";

/// The file in the vault that names the last Job whose state was saved or abandoned. That Job's pod may not have been
/// told to stop, so it may still be running, and must not be mistaken for an unknown apply.
const SETTLED_JOB_FILE: &str = "settled-job";

/// The lock in the vault that stays taken while an apply runs, even if the daemon dies.
pub const APPLY_LOCK: &str = "apply.lock";

/// The file in a workspace that contains the id of the workspace's vault. Another deployment may later get the same
/// workspace path, and that deployment's state must not be recovered into this vault.
pub const OWNER_FILE: &str = "owner";
const MAX_OWNER_BYTES: u64 = 256;

pub const MAX_STATE_BYTES: u64 = 1 << 30;

const LOCK_RETRIES: usize = 100;
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// All that is needed to save the results of an apply, or to recover them after a crash.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApplyRecord {
    pub vault: Vault,
    pub workspace: PathBuf,
    /// The workspace's copy of the state, or `None` if the module has its own backend.
    pub state_file: Option<PathBuf>,
    /// The file where the program leaves a state that it could not save to its backend.
    pub errored_file: PathBuf,
    /// The version number under which this apply's state is saved in the vault.
    #[serde(rename = "version")]
    pub state_version: u64,
    /// The digest of the newest state in the vault.
    #[serde(rename = "saved")]
    pub saved_digest: Option<Digest>,
    pub volumes: Vec<Volume>,
    /// The addresses of the resources that the plan creates.
    #[serde(rename = "planned")]
    pub planned_creates: Vec<String>,
    pub progress: Progress,
    /// The Kubernetes Job that runs the apply. It is cleared once everything that the Job will send has been saved.
    pub job: Option<Ticket>,
}

/// What has been observed of an apply so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    /// The address of each create that has started, with the resource's id once the create has ended.
    #[serde(rename = "begun")]
    started_creates: BTreeMap<String, Option<ResourceId>>,
    /// Whether this apply has saved a changed state in the vault.
    #[serde(rename = "has_saved")]
    has_saved_state: bool,
    /// How the apply went wrong. In a stored record, `None` means that the apply may still be running.
    #[serde(rename = "mishap")]
    failure: Option<ApplyFailure>,
    /// Whether an event in the program's output was truncated, as happens on a full disk.
    #[serde(skip)]
    has_truncated_event: bool,
    /// The modification time of the state file when it was last saved.
    #[serde(skip)]
    state_modified_at: Option<SystemTime>,
}

/// The attribute that identifies a created resource, such as `id`, with its value. It is stored as a pair.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "(String, String)", into = "(String, String)")]
struct ResourceId {
    attribute: String,
    value: String,
}

impl From<(String, String)> for ResourceId {
    fn from((attribute, value): (String, String)) -> Self {
        Self { attribute, value }
    }
}

impl From<ResourceId> for (String, String) {
    fn from(id: ResourceId) -> Self {
        (id.attribute, id.value)
    }
}

/// Why the state may lack resources that an apply created.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApplyFailure {
    /// The program was killed, or left no complete state. The supervisor saw which creates had started.
    Killed,
    /// The supervisor missed the end of the apply or some of its events, so any planned create may have happened.
    #[serde(rename = "Unwatched")]
    Unobserved,
    /// The module's own backend refused the state, so the state was saved in the vault instead.
    #[serde(rename = "Refused")]
    StateRefused,
}

impl Keeper for ApplyRecord {
    fn lock(&mut self) -> Result<File> {
        // A lock that was just released can stay taken for a moment, if another thread has forked a process that
        // inherited it.
        for _ in 0..=LOCK_RETRIES {
            if let Some(lock) = self.vault.lock(APPLY_LOCK)? {
                return Ok(lock);
            }
            std::thread::sleep(LOCK_RETRY_INTERVAL);
        }
        Err(Diagnostic::error(
            Code::StateBusy,
            "another apply of this resource is running",
        ))
    }

    fn begin(&mut self) -> Result<()> {
        self.vault.save(RECORD_FILE, self)?;
        // A local workspace is protected from cleanup, since the state may have to be recovered from it. With a Job,
        // the state that matters is in the pod.
        Workspace::set_pinned(&self.workspace, self.job.is_none());
        Ok(())
    }

    fn look(&mut self, lines: &[String], has_ended: bool) {
        let mut has_new_create_event = false;
        for line in lines {
            has_new_create_event |= self.progress.read_event(line);
        }
        if has_ended {
            return;
        }
        // Errors are ignored here. The same saves are repeated when the apply ends, and are reported then.
        let modified_at = self.state_file_modified_at();
        if modified_at != self.progress.state_modified_at && matches!(self.save_state(), Ok(true)) {
            self.progress.state_modified_at = modified_at;
        }
        if has_new_create_event {
            let _ = self.vault.save(RECORD_FILE, self);
        }
    }

    fn end(&mut self, exit_code: Option<i32>) -> Result<()> {
        if self.job.is_some() {
            // Closing discards the Job's ticket, after which no daemon could ask the pod for its volumes again.
            let volumes_result = self.save_volumes();
            self.close(self.failure_for(exit_code))?;
            volumes_result
        } else {
            self.close(self.failure_for(exit_code))?;
            self.save_volumes()
        }
    }
}

impl JobKeeper for ApplyRecord {
    fn kept(&self) -> Kept {
        Kept {
            files: self.state_file.iter().chain([&self.errored_file]).cloned().collect(),
            folders: self.volumes.iter().map(|volume| volume.folder.clone()).collect(),
        }
    }

    fn entrust(&mut self, ticket: Ticket) {
        self.job = Some(ticket);
    }

    /// Closes the record of a lost Job. The Job's last events may never have arrived, so if it may have run, any
    /// planned create may have happened. The volumes are left as they were before the apply.
    fn lose(&mut self, may_have_run: bool) -> Result<()> {
        self.close(may_have_run.then_some(ApplyFailure::Unobserved))
    }

    fn is_settled(&self) -> bool {
        self.job.is_none()
    }
}

impl Progress {
    /// Takes note of one line of `apply -json`. Returns whether the line reports the start or the end of a create.
    fn read_event(&mut self, line: &str) -> bool {
        let Ok(event) = serde_json::from_str::<Json>(line) else {
            // Every event starts with a key such as `@level`.
            self.has_truncated_event |= line.starts_with("{\"@");
            return false;
        };
        let hook = &event["hook"];
        let is_start_or_end = matches!(text(&event["type"]), "apply_start" | "apply_complete");
        if !is_start_or_end || hook["action"] != "create" {
            return false;
        }
        let id = hook["id_value"].as_str().map(|value| ResourceId {
            attribute: text(&hook["id_key"]).to_owned(),
            value: value.to_owned(),
        });
        self.started_creates
            .insert(text(&hook["resource"]["addr"]).to_owned(), id);
        true
    }
}

impl ApplyRecord {
    /// Loads the record and points it at `vault`, since the state folder may have been moved, or restored at another
    /// path, after the record was saved.
    pub fn load(vault: &Vault) -> Result<Option<Self>> {
        let Some(mut record) = vault.load::<Self>(RECORD_FILE)? else {
            return Ok(None);
        };
        let old_vault = std::mem::replace(&mut record.vault, vault.clone());
        for volume_vault in record.volume_vaults() {
            if volume_vault.dir == old_vault.dir {
                volume_vault.clone_from(vault);
            }
        }
        Ok(Some(record))
    }

    /// Returns the record of an apply that is known to have failed. It changes nothing and needs no lock, so a preview
    /// may call it.
    pub fn load_if_failed(vault: &Vault) -> Result<Option<Self>> {
        let record = vault.load::<Self>(RECORD_FILE)?;
        Ok(record.filter(|record| record.failure().is_some()))
    }

    /// Returns whether an apply is running, or has ended without a supervisor and has not been recovered yet.
    pub fn is_unfinished(vault: &Vault) -> Result<bool> {
        let record = vault.load::<Self>(RECORD_FILE)?;
        Ok(record.is_some_and(|record| record.failure().is_none()))
    }

    /// Returns the ticket of a Job that may still be applying, or waiting to send its state.
    pub fn open_job(vault: &Vault) -> Result<Option<Ticket>> {
        Ok(vault.load::<Self>(RECORD_FILE)?.and_then(|record| record.job))
    }

    /// Returns the name of the last Job whose state was saved or abandoned.
    pub fn settled_job(vault: &Vault) -> Option<String> {
        vault.load(SETTLED_JOB_FILE).ok().flatten()
    }

    /// Saves whatever an unfinished apply has left, and returns its record. Returns `None` if the last apply ended
    /// cleanly.
    ///
    /// The caller must have made sure that no apply is running locally. A Job that is still open is abandoned.
    pub fn recover(vault: &Vault) -> Result<Option<Self>> {
        let Some(mut record) = Self::load(vault)? else {
            return Ok(None);
        };
        if let Some(job) = record.job.take() {
            vault.save(SETTLED_JOB_FILE, &job.name())?;
            record.save_with_unknown_outcome()?;
        } else if record.failure().is_none() {
            if record.owns_workspace() {
                record.close(Some(ApplyFailure::Unobserved))?;
                let _ = record.save_volumes();
            } else {
                record.save_with_unknown_outcome()?;
            }
        }
        Ok(Some(record))
    }

    pub fn failure(&self) -> Option<ApplyFailure> {
        self.progress.failure
    }

    /// Rewrites the record's paths for another workspace. A reattached Job sends its files to a new workspace, rather
    /// than to the one in which its apply began.
    pub fn move_to(&mut self, workspace: &Path) {
        let old_workspace = std::mem::replace(&mut self.workspace, workspace.to_owned());
        if let Some(state_file) = &mut self.state_file {
            rebase(state_file, &old_workspace, workspace);
        }
        rebase(&mut self.errored_file, &old_workspace, workspace);
        for volume in &mut self.volumes {
            rebase(&mut volume.folder, &old_workspace, workspace);
        }

        // A volume that is not backed up is stored in the work folder, which is the parent of the workspaces.
        let (Some(old_work_dir), Some(work_dir)) = (old_workspace.parent(), workspace.parent()) else {
            return;
        };
        let resource_vault_dir = self.vault.dir.clone();
        for volume_vault in self.volume_vaults() {
            if volume_vault.dir != resource_vault_dir {
                rebase(&mut volume_vault.dir, old_work_dir, work_dir);
            }
        }
    }

    /// Returns the resources that this apply may have created, but that are missing from the state on which `plan` is
    /// based. Each address comes with a description for the user.
    pub fn unrecorded_resources(&self, plan: &Json) -> BTreeMap<&str, String> {
        let mut creates: BTreeMap<&str, Option<&ResourceId>> = BTreeMap::new();
        if self.failure() == Some(ApplyFailure::Unobserved) {
            for address in &self.planned_creates {
                creates.insert(address, None);
            }
        }
        for (address, id) in &self.progress.started_creates {
            creates.insert(address, id.as_ref());
        }

        let mut unrecorded = BTreeMap::new();
        for (address, id) in creates {
            if is_recorded(plan, address, id) {
                continue;
            }
            let description = match id {
                Some(ResourceId { attribute, value }) => format!("{address} was created, with {attribute} {value}"),
                None => format!("{address} may have been created"),
            };
            unrecorded.insert(address, description);
        }
        unrecorded
    }

    fn volume_vaults(&mut self) -> impl Iterator<Item = &mut Vault> {
        self.volumes
            .iter_mut()
            .flat_map(|volume| [&mut volume.vault, &mut volume.fallback_vault])
    }

    /// Returns whether the apply's workspace still exists and has not passed to another deployment.
    fn owns_workspace(&self) -> bool {
        let owner = read_regular_file(&self.workspace.join(OWNER_FILE), MAX_OWNER_BYTES);
        owner.is_some_and(|owner| owner == self.vault.id().as_bytes())
    }

    fn state_file_modified_at(&self) -> Option<SystemTime> {
        self.state_file.as_ref()?.symlink_metadata().ok()?.modified().ok()
    }

    /// Classifies the end of the program. Returns `None` for success, and for an ordinary error, after which the
    /// program has written its state.
    fn failure_for(&self, exit_code: Option<i32>) -> Option<ApplyFailure> {
        // On a full disk the program goes on creating resources, although it can write neither its state nor its
        // events.
        if exit_code != Some(0) && (self.progress.has_truncated_event || Workspace::is_disk_full(&self.workspace)) {
            return Some(ApplyFailure::Unobserved);
        }
        // An exit code above 1 is a crash, or a container's way to report that it was killed.
        let was_killed = exit_code.is_none_or(|code| code > 1);
        was_killed.then_some(ApplyFailure::Killed)
    }

    fn save_with_unknown_outcome(&mut self) -> Result<()> {
        self.progress.failure = Some(ApplyFailure::Unobserved);
        self.vault.save(RECORD_FILE, self)
    }

    /// Saves the final state. Then removes the stored record if nothing went wrong, and otherwise updates it.
    fn close(&mut self, known_failure: Option<ApplyFailure>) -> Result<()> {
        let is_state_file_valid = self.save_state()?;
        self.progress.failure = known_failure;
        if known_failure.is_none() && self.state_misses_creates(is_state_file_valid) {
            self.progress.failure = Some(ApplyFailure::Killed);
        }
        if let Some(errored_state) = read_valid_state(&self.errored_file) {
            self.vault.save_state(self.state_version, &errored_state)?;
            if self.progress.failure.is_none() && self.state_file.is_none() {
                self.progress.failure = Some(ApplyFailure::StateRefused);
            }
        }

        if let Some(job) = &self.job {
            self.vault.save(SETTLED_JOB_FILE, &job.name())?;
        }
        if self.progress.failure.is_some() {
            let without_job = Self {
                job: None,
                ..self.clone()
            };
            self.vault.save(RECORD_FILE, &without_job)?;
        } else {
            self.vault.remove(RECORD_FILE)?;
        }
        // The Job counts as settled only after the vault has been updated, so a failure above leaves it open.
        self.job = None;
        Workspace::set_pinned(&self.workspace, false);
        Ok(())
    }

    /// Returns whether the saved state cannot contain the creates that were observed.
    fn state_misses_creates(&self, is_state_file_valid: bool) -> bool {
        let creates = &self.progress.started_creates;
        // If a create has ended and the state file never changed, the program wrote its state somewhere else.
        let was_written_elsewhere =
            self.state_file.is_some() && !self.progress.has_saved_state && creates.values().any(Option::is_some);
        was_written_elsewhere || (!is_state_file_valid && !creates.is_empty())
    }

    /// Copies the state file into the vault if it has changed. Returns `false` if the file is missing or only partly
    /// written. With a module's own backend there is nothing to copy, and the result is `true`.
    fn save_state(&mut self) -> Result<bool> {
        let Some(file) = &self.state_file else { return Ok(true) };
        let Some(bytes) = read_valid_state(file) else {
            return Ok(false);
        };
        let digest = Some(Digest::of_bytes(&bytes));
        if digest != self.saved_digest {
            self.vault.save_state(self.state_version, &bytes)?;
            self.saved_digest = digest;
            self.progress.has_saved_state = true;
        }
        Ok(true)
    }

    fn save_volumes(&self) -> Result<()> {
        for volume in &self.volumes {
            volume.save()?;
        }
        Ok(())
    }
}

/// Reads a state file. Returns `None` if the file is missing or only partly written.
fn read_valid_state(file: &Path) -> Option<Vec<u8>> {
    read_regular_file(file, MAX_STATE_BYTES).filter(|bytes| StateHeader::of(bytes).is_some())
}

/// Moves `path` from below `old_base` to below `new_base`. An absolute path outside `old_base` stays as it is.
fn rebase(path: &mut PathBuf, old_base: &Path, new_base: &Path) {
    *path = new_base.join(path.strip_prefix(old_base).unwrap_or(path));
}

/// Returns whether `plan` shows that the resource at `address` is in the state, or is about to be imported.
fn is_recorded(plan: &Json, address: &str, id: Option<&ResourceId>) -> bool {
    items(&plan["resource_changes"])
        .iter()
        .filter(|resource| resource["address"] == address && resource["deposed"].is_null())
        .map(|resource| &resource["change"])
        .filter(|change| change["before"].is_object())
        .any(|change| match id {
            _ if change["importing"].is_object() => true,
            Some(id) => change["before"][&id.attribute] == id.value,
            // If the plan still replaces the resource, the state has the old object rather than the new one.
            None => !has_action(change, "create"),
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn progress_keeps_its_stored_form() {
        for failure in ["Killed", "Unwatched", "Refused"] {
            let stored = json!({"begun": {"db.a": ["id", "7"], "db.b": null}, "has_saved": true, "mishap": failure});
            let progress: Progress = serde_json::from_value(stored.clone()).unwrap();
            assert_eq!(serde_json::to_value(progress).unwrap(), stored);
        }
    }
}
