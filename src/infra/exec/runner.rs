//! The daemon's side of running a program: it waits for a free slot, starts a supervisor, and collects the output.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio::sync::Semaphore;

use super::engine::EngineRun;
use super::environment::{MAX_TMPDIR_LENGTH, inherited};
use super::idle_supervisors::IdleSupervisors;
use super::output::{OutputReader, POLL_INTERVAL};
use super::process_tree::{kill_group, to_pid};
use super::protocol::{Confinement, Event, SupervisorConfig};
use super::supervisor_client::SupervisorClient;
use super::{Container, Engine, Finished, Host, Invocation, Program, Workspace};
use crate::base::{Code, Diagnostic, Result};

/// The time between the single SIGINT and SIGKILL. OpenTofu needs it to finish a call and save its state.
const GRACE: Duration = Duration::from_secs(60);
const TASK_GRACE: Duration = Duration::from_secs(5);

/// A program inherits only these variables. Any other must come from its connection or its specs.
const INHERITED_VARIABLES: [&str; 11] = [
    "PATH",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "TF_CLI_CONFIG_FILE",
    "TF_PLUGIN_CACHE_DIR",
];

/// Says where programs work and what they may not touch.
#[derive(Clone, Default)]
pub struct Bounds {
    /// The folder for workspaces and caches. Without one, workspaces are in TMPDIR.
    pub work: Option<PathBuf>,
    /// The paths that programs may not use. `None` leaves programs unconfined.
    pub hidden: Option<Vec<PathBuf>>,
    /// The programs that the daemon itself runs. A confined program must not be able to replace them.
    pub read_only: Vec<PathBuf>,
}

pub struct Runner {
    permits: Semaphore,
    idle_supervisors: IdleSupervisors,
    pub bounds: Bounds,
}

impl Runner {
    pub fn new(max_concurrent: usize, bounds: Bounds) -> Self {
        Self {
            permits: Semaphore::new(max_concurrent),
            idle_supervisors: IdleSupervisors::default(),
            bounds,
        }
    }

    /// Returns a runner that refuses every program, for a commit that is not trusted.
    pub fn refusing() -> Self {
        let runner = Self::new(0, Bounds::default());
        runner.permits.close();
        runner
    }

    pub fn workspace(&self) -> Result<Workspace> {
        Workspace::new(&self.bounds)
    }

    /// Runs a program and always waits for it to end. The future must not be dropped; cancel `interrupt` instead.
    pub async fn run(&self, invocation: Invocation<'_>) -> Result<Finished> {
        let Some(permit) = invocation.interrupt.run_until_cancelled(self.permits.acquire()).await else {
            return Ok(Finished::interrupted_before_start());
        };
        let Ok(_permit) = permit else {
            return Err(Diagnostic::error(
                Code::Untrusted,
                "no program runs for a commit that is not trusted",
            ));
        };
        let config = self.supervisor_config(&invocation);
        match invocation.program {
            Program::Local(_) => self.run_supervised(config, &invocation).await,
            Program::Container(container) => match &container.host {
                Host::Cluster(agent) => Box::pin(agent.run(container, &invocation, &config)).await,
                Host::Engine(engine) => self.run_in_engine(engine, container, &invocation, config).await,
            },
        }
    }

    async fn run_in_engine(
        &self,
        engine: &Engine,
        container: &Container,
        invocation: &Invocation<'_>,
        config: SupervisorConfig,
    ) -> Result<Finished> {
        let run = EngineRun::prepare(engine, container, invocation, self.workspace()?)?;
        let mut result = self.run_supervised(run.supervisor_config(config), invocation).await;
        if let Ok(finished) = &mut result {
            finished.out_of_memory = run.ran_out_of_memory(finished).await;
        }
        run.remove().await;
        result
    }

    async fn run_supervised(&self, config: SupervisorConfig, invocation: &Invocation<'_>) -> Result<Finished> {
        let program = config.program.clone();
        let result = self.run_and_collect_output(config, invocation).await;
        result.map_err(|error| Diagnostic::io("run", &program, error))
    }

    async fn run_and_collect_output(
        &self,
        mut config: SupervisorConfig,
        invocation: &Invocation<'_>,
    ) -> io::Result<Finished> {
        let workspace = invocation.workspace.path();
        let stdout = NamedTempFile::new_in(workspace)?;
        let stderr = NamedTempFile::new_in(workspace)?;
        let mut readers = [stdout.reopen()?, stderr.reopen()?]
            .map(|file| OutputReader::with_limit(file, invocation.max_output_bytes));
        config.stdout_file = stdout.path().to_owned();

        let mut supervisor = if invocation.is_build {
            config.build_stderr_file = Some(stderr.path().to_owned());
            self.idle_supervisors.assign(&config).await?
        } else {
            SupervisorClient::start(&config, stdout.as_file().try_clone()?, stderr.as_file().try_clone()?).await?
        };
        let finished = wait_for_exit(&mut supervisor, &mut readers, invocation).await?;
        // Only an exit code shows that the supervisor itself is still alive.
        if invocation.is_build && finished.code.is_some() {
            self.idle_supervisors.add(supervisor);
        } else {
            supervisor.reap_in_background();
        }

        // A program such as Helm succeeds even if it could not print all of its output. The objects that Helm left out
        // would then be pruned.
        if Workspace::is_disk_full(workspace) {
            return Err(io::Error::other(
                "the work folder's disk is full, so its output may be cut short",
            ));
        }
        let [stdout_reader, stderr_reader] = readers;
        Ok(finished.with_output(stdout_reader, stderr_reader))
    }

    fn supervisor_config(&self, invocation: &Invocation<'_>) -> SupervisorConfig {
        SupervisorConfig {
            daemon_pid: std::process::id(),
            program: match invocation.program {
                Program::Local(path) => path.clone(),
                Program::Container(_) => PathBuf::new(),
            },
            arguments: invocation.arguments.clone(),
            dir: invocation.dir.clone(),
            env: program_env(invocation),
            workspace: invocation.workspace.path().to_owned(),
            stdout_file: PathBuf::new(),
            build_stderr_file: None,
            timeout: invocation.timeout,
            grace: if invocation.is_task { TASK_GRACE } else { GRACE },
            interrupts_group: invocation.is_script,
            confinement: self.confinement(invocation),
            remove_container: None,
            keeper_config: invocation.keeper_config.clone(),
        }
    }

    fn confinement(&self, invocation: &Invocation<'_>) -> Option<Confinement> {
        let mut hidden = self.bounds.hidden.clone()?;
        hidden.extend(self.bounds.work.clone());
        hidden.extend_from_slice(&self.bounds.read_only);
        let mut readable = invocation.readable.clone();
        readable.extend_from_slice(&self.bounds.read_only);
        let mut writable = invocation.writable.clone();
        writable.push(invocation.workspace.path().to_owned());
        Some(Confinement {
            hidden,
            readable,
            writable,
        })
    }
}

fn program_env(invocation: &Invocation<'_>) -> BTreeMap<String, String> {
    let home = invocation.workspace.path().display().to_string();
    let mut env = inherited(&INHERITED_VARIABLES);
    if home.len() <= MAX_TMPDIR_LENGTH {
        env.insert("TMPDIR".into(), home.clone());
    }
    env.insert("HOME".into(), home);
    env.extend(invocation.env.clone());
    env
}

/// Reads the program's output until it ends. Interrupts it if the caller asks, or if it prints too much.
async fn wait_for_exit(
    supervisor: &mut SupervisorClient,
    readers: &mut [OutputReader; 2],
    invocation: &Invocation<'_>,
) -> io::Result<Finished> {
    let mut finished = Finished::default();
    let mut group = None;
    let mut has_ended = false;
    while !has_ended {
        tokio::select! {
            event = supervisor.next_event() => match event {
                Some(Event::Started(pid)) => group = to_pid(pid),
                Some(Event::NotStarted(reason)) => return Err(io::Error::other(reason)),
                Some(Event::Ended(exit)) => {
                    finished.code = exit.code;
                    finished.save_error = exit.save_error;
                    finished.timed_out |= exit.timed_out;
                    has_ended = true;
                }
                // The supervisor was killed, and nothing else would enforce the program's deadline.
                None => {
                    if let Some(group) = group {
                        kill_group(group);
                    }
                    has_ended = true;
                }
            },
            () = invocation.interrupt.cancelled(), if !finished.interrupted => finished.interrupted = true,
            () = tokio::time::sleep(POLL_INTERVAL) => {}
        }
        for reader in readers.iter_mut() {
            if let Some(on_line) = invocation.on_line {
                for line in reader.new_lines(has_ended) {
                    on_line(&line);
                }
            } else {
                reader.catch_up();
            }
            finished.timed_out |= reader.is_full();
        }
        if finished.is_stop_requested() {
            supervisor.interrupt().await;
        }
    }
    Ok(finished)
}
