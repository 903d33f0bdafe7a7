//! Runs the commands of `tofu` or `terraform` in a prepared workspace.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::apply_record::{ApplyRecord, MAX_STATE_BYTES, Progress};
use super::changes::has_action;
use super::failure::error_diagnostics;
use super::program::Flavor;
use super::setup::PLUGIN_CACHE_VARIABLE;
use super::trace::MessageMask;
use crate::base::json::{items, text};
use crate::base::{Code, Diagnostic, Digest, Json, RepoPath, Secret};
use crate::infra::exec::{Finished, Invocation, Keeper, Workspace, read_regular_file};
use crate::model::plan::Stop;
use crate::provider::ResourceContext;
use crate::provider::launch::Launch;

/// A variable file in the module's folder. Its name makes every command load it without a flag.
pub const AUTO_VARIABLES_FILE: &str = "zz_trueup.auto.tfvars.json";

/// The exit code of `plan -detailed-exitcode` for a successful plan that has changes.
pub const EXIT_PLAN_HAS_CHANGES: i32 = 2;

/// The file in the module's folder where the program leaves a state that it could not save to its backend.
const ERRORED_STATE_FILE: &str = "errored.tfstate";

const CACHE_LOCK_TIMEOUT: Duration = Duration::from_secs(20);
const CACHE_LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// OpenTofu or Terraform, set up to run one module. `setup::prepare` creates it.
pub struct Tofu {
    pub flavor: Flavor,
    pub launch: Launch,
    pub workspace: Arc<Workspace>,
    /// The folder of the root module in the repository.
    pub module_dir: RepoPath,
    /// The variable file that `plan` is given. It is outside the checkout.
    pub variables_file: PathBuf,
    /// The content of `AUTO_VARIABLES_FILE`, if the module reads variables in commands other than `plan`.
    pub auto_variables: Option<Secret<String>>,
    /// The workspace's copy of the state, or `None` if the module has its own backend.
    pub state_copy: Option<StateCopy>,
    pub init_flags: Vec<String>,
    /// The folder of trueup's plugin cache, if the program uses it.
    pub plugin_cache: Option<PathBuf>,
    /// The time limit for each command.
    pub timeout: Duration,
    pub message_mask: MessageMask,
    pub cx: ResourceContext,
}

/// The plain copy of the vault's state that the program works on.
pub struct StateCopy {
    pub path: PathBuf,
    /// The digest of the state that was copied, or `None` if the vault had no state.
    pub initial_digest: Option<Digest>,
}

/// A plan that is saved in the workspace, ready to be applied.
pub struct SavedPlan {
    /// Whether applying the plan would change anything, even just an output.
    pub has_changes: bool,
    /// The output of `show -json`. Its secrets are not masked.
    pub json: Json,
    pub warnings: Vec<Diagnostic>,
    /// The digest of the plan file when it was made, which reveals a later change by a hook.
    file_digest: Option<Digest>,
}

/// The outcome of a trial plan, which is a plan that is only inspected and never applied.
pub enum Trial {
    Planned(Json),
    /// The trial failed with these error diagnostics, which may quote a decoy and must not be shown.
    Failed(Vec<Json>),
}

impl Tofu {
    pub async fn init(&self) -> Result<(), Stop> {
        self.cx.note("initialising");
        let mut invocation = self.invocation(&["init", "-no-color"], &self.init_flags, &self.cx.superseded);
        // Only `init` may write to the plugin cache, because it is the only command that runs none of the module's
        // code.
        let cache_lock = self.lock_plugin_cache().await;
        if let Some(cache) = &self.plugin_cache {
            if cache_lock.is_some() {
                invocation.readable.retain(|path| path != cache);
                invocation.writable.push(cache.clone());
            } else {
                invocation.env.remove(PLUGIN_CACHE_VARIABLE);
            }
        }
        match self.run("init", invocation).await {
            Ok(_) => Ok(()),
            // The usual cause is a registry or a backend that is down for a while.
            Err(Stop::Fail(error)) => Err(Stop::Retry(error)),
            Err(stop) => Err(stop),
        }
    }

    /// Locks the plugin cache, since older releases corrupt a cache that two processes write at once. Returns `None` if
    /// there is no cache or it stays locked for too long; `init` then runs without it.
    async fn lock_plugin_cache(&self) -> Option<File> {
        let folder = File::open(self.plugin_cache.as_ref()?).ok()?;
        let deadline = Instant::now() + CACHE_LOCK_TIMEOUT;
        while folder.try_lock().is_err() {
            self.cx
                .superseded
                .run_until_cancelled(sleep(CACHE_LOCK_POLL_INTERVAL))
                .await?;
            if Instant::now() >= deadline {
                return None;
            }
        }
        Some(folder)
    }

    /// Reads the state that the program works on. Returns null if there is no state yet.
    pub async fn read_state(&self) -> Result<Json, Stop> {
        match &self.state_copy {
            Some(copy) => self.decode_state(read_regular_file(&copy.path, MAX_STATE_BYTES)).await,
            None => self.pull_state().await,
        }
    }

    /// Reads the state that the next run will start from, which is in the vault or in the module's own backend.
    pub async fn read_stored_state(&self) -> Result<Json, Stop> {
        if self.state_copy.is_some() {
            self.decode_state(self.cx.vault.newest_state()?).await
        } else {
            self.pull_state().await
        }
    }

    /// Parses a state file. If the module encrypts its state, only the program can read it, so the program is asked.
    async fn decode_state(&self, bytes: Option<Vec<u8>>) -> Result<Json, Stop> {
        let state = self.parse_json(&bytes.unwrap_or_default())?;
        if state["encrypted_data"].is_null() {
            Ok(state)
        } else {
            self.pull_state().await
        }
    }

    /// Runs `state pull`. Nothing interrupts it: it is brief, and after an apply its result must be recorded.
    async fn pull_state(&self) -> Result<Json, Stop> {
        let never_cancelled = CancellationToken::new();
        let invocation = self.invocation(&["state", "pull", "-no-color"], &[], &never_cancelled);
        let finished = self.run("state pull", invocation).await?;
        self.parse_json(&finished.stdout)
    }

    /// Removes the lock with this id from the module's own backend.
    pub async fn force_unlock(&self, lock_id: &str) -> Result<(), Stop> {
        let command = ["force-unlock", "-force", "-no-color"];
        let invocation = self.invocation(&command, &[lock_id.to_owned()], &self.cx.superseded);
        self.run("force-unlock", invocation).await?;
        Ok(())
    }

    /// Makes a plan and saves it as `plan_file`.
    pub async fn plan(&self, flags: &[String]) -> Result<SavedPlan, Stop> {
        let plan_file = self.plan_file();
        let finished = self.run_plan(flags, &self.variables_file, &plan_file).await?;
        self.check_exit("plan", &finished)?;
        let file_digest = self.plan_file_digest();
        Ok(SavedPlan {
            has_changes: finished.code == Some(EXIT_PLAN_HAS_CHANGES),
            json: self.show(&plan_file).await?,
            warnings: self.warnings(&finished),
            file_digest,
        })
    }

    /// Makes a plan with the given variables, and leaves the saved plan as it is.
    pub async fn trial_plan(&self, flags: &[String], variables: &Json) -> Result<Trial, Stop> {
        let variables_file = self
            .workspace
            .write("trial.tfvars.json", variables.to_string().as_bytes())?;
        let plan_file = self.workspace.path().join("trial.tfplan");
        let finished = self.run_plan(flags, &variables_file, &plan_file).await?;
        match self.check_exit("plan", &finished) {
            Ok(()) => Ok(Trial::Planned(self.show(&plan_file).await?)),
            Err(Stop::Fail(_)) => Ok(Trial::Failed(error_diagnostics(&finished))),
            Err(stop) => Err(stop),
        }
    }

    /// Runs `plan`, without checking its exit code.
    async fn run_plan(&self, flags: &[String], variables_file: &Path, plan_file: &Path) -> Result<Finished, Stop> {
        let mut flags = flags.to_vec();
        flags.push(format!("-var-file={}", variables_file.display()));
        flags.push(format!("-out={}", plan_file.display()));
        let invocation = self.invocation(&["plan", "-json", "-detailed-exitcode"], &flags, &self.cx.superseded);
        let Some(auto_variables) = &self.auto_variables else {
            return Ok(self.cx.tools.runner.run(invocation).await?);
        };
        // A module may pack its own folder into an archive during a plan. The variable file in that folder is emptied
        // meanwhile, so that no secret ends up in the archive.
        let auto_file = self.module_dir.child(AUTO_VARIABLES_FILE);
        self.workspace.write_source(&auto_file, b"{}", false)?;
        let finished = self.cx.tools.runner.run(invocation).await;
        self.workspace
            .write_source(&auto_file, auto_variables.expose().as_bytes(), false)?;
        Ok(finished?)
    }

    /// Returns the JSON form of a plan file.
    async fn show(&self, plan_file: &Path) -> Result<Json, Stop> {
        let arguments = [plan_file.display().to_string()];
        let invocation = self.invocation(&["show", "-json", "-no-color"], &arguments, &self.cx.superseded);
        let plan = self.parse_json(&self.run("show", invocation).await?.stdout)?;
        if !plan.is_object() {
            let error = Diagnostic::error(Code::Opentofu, "`show -json` printed no plan");
            return Err(error.help("a driver must pass its output on").into());
        }
        Ok(plan)
    }

    /// Applies the saved plan, under a supervisor that saves the state. Only a shutdown or the timeout interrupts it.
    pub async fn apply(&self, plan: &SavedPlan, flags: &[String]) -> Result<(), Stop> {
        let mut record = self.new_apply_record(&plan.json)?;
        // An `errored.tfstate` that was committed to Git must not be mistaken for one that this apply wrote.
        if record.errored_file.exists() {
            self.workspace
                .write_source(&self.module_dir.child(ERRORED_STATE_FILE), &[], false)?;
        }
        if !plan.has_changes {
            // No program has to run. Ending the record saves the volumes, and clears any failure of an earlier apply.
            return Ok(record.end(Some(0))?);
        }
        if plan.file_digest.is_none() || self.plan_file_digest() != plan.file_digest {
            let error = Diagnostic::error(Code::PlanChanged, "the saved plan was changed after it was made");
            return Err(error.help("a hook may only read it").into());
        }
        let on_line = |line: &str| self.log_apply_event(&serde_json::from_str(line).unwrap_or_default());
        let mut arguments = flags.to_vec();
        arguments.push(self.plan_file().display().to_string());
        let invocation = Invocation {
            on_line: Some(&on_line),
            keeper_config: serde_json::to_value(record).ok(),
            ..self.invocation(&["apply", "-json"], &arguments, &self.cx.tools.shutdown)
        };
        self.run("apply", invocation).await?;
        Ok(())
    }

    /// Logs one event of `apply -json`. The program's own progress messages are not used, because they contain resource
    /// ids, which may be secret.
    fn log_apply_event(&self, event: &Json) {
        let cx = &self.cx;
        let hook = &event["hook"];
        let address = text(&hook["resource"]["addr"]);
        let action = text(&hook["action"]);
        match text(&event["type"]) {
            "apply_start" => cx.note(&format!("{address}: {action} started")),
            "apply_progress" => {
                let seconds = &hook["elapsed_seconds"];
                cx.note(&format!("{address}: {action} running for {seconds} s"));
            }
            "provision_progress" => {
                let line = self.message_mask.mask_provisioner_line(text(&hook["output"]));
                cx.record(&format!("{address}: {line}"));
            }
            "diagnostic" => cx.record(text(&event["@message"])),
            "apply_complete" => {
                cx.record(&format!("{address}: {action} done"));
                cx.journal.done(address);
            }
            _ => {}
        }
    }

    fn new_apply_record(&self, plan: &Json) -> Result<ApplyRecord, Stop> {
        let planned_creates = items(&plan["resource_changes"])
            .iter()
            .filter(|resource| has_action(&resource["change"], "create"))
            .map(|resource| text(&resource["address"]).to_owned())
            .collect();
        Ok(ApplyRecord {
            vault: self.cx.vault.clone(),
            workspace: self.workspace.path().to_owned(),
            state_file: self.state_copy.as_ref().map(|copy| copy.path.clone()),
            errored_file: self.workspace.source_path(&self.module_dir.child(ERRORED_STATE_FILE)),
            state_version: self.cx.vault.next_state_version()?,
            saved_digest: self.state_copy.as_ref().and_then(|copy| copy.initial_digest),
            volumes: self.launch.volumes.clone(),
            planned_creates,
            progress: Progress::default(),
            job: None,
        })
    }

    pub fn plan_file(&self) -> PathBuf {
        self.workspace.path().join("saved.tfplan")
    }

    fn plan_file_digest(&self) -> Option<Digest> {
        read_regular_file(&self.plan_file(), MAX_STATE_BYTES).map(|bytes| Digest::of_bytes(&bytes))
    }

    /// Describes a call of the program in the module's folder. A driver's own arguments come before the command.
    fn invocation<'a>(
        &'a self,
        command: &[&str],
        flags: &[String],
        interrupt: &'a CancellationToken,
    ) -> Invocation<'a> {
        let launch = &self.launch;
        let mut arguments = launch.arguments.clone();
        arguments.extend(command.iter().map(|word| (*word).to_owned()));
        arguments.extend_from_slice(flags);
        Invocation {
            arguments,
            dir: self.workspace.source_path(&self.module_dir),
            env: launch.env.clone(),
            is_script: launch.is_script,
            readable: launch.readable.iter().chain(&self.plugin_cache).cloned().collect(),
            ..Invocation::new(&launch.program, &self.workspace, self.timeout, interrupt)
        }
    }

    /// Runs a command, and fails unless it succeeds. `command` is the name by which errors refer to it.
    async fn run(&self, command: &str, invocation: Invocation<'_>) -> Result<Finished, Stop> {
        let finished = self.cx.tools.runner.run(invocation).await?;
        self.check_exit(command, &finished)?;
        Ok(finished)
    }

    /// Parses a state or the program's output. Blank input gives null.
    fn parse_json(&self, bytes: &[u8]) -> Result<Json, Stop> {
        if bytes.trim_ascii().is_empty() {
            return Ok(Json::Null);
        }
        serde_json::from_slice(bytes).map_err(|_| {
            let message = format!(
                "the state, or the output of {}, is not JSON",
                self.flavor.program_name()
            );
            let help = "the program must be release 1.0 or later, and a driver must print nothing else";
            Diagnostic::error(Code::Opentofu, message).help(help).into()
        })
    }
}
