//! Runs the assigned program in a pod, under a supervisor, and captures its output in files.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::infra::exec::job::wire::{Assignment, PodResult, STDERR, STDOUT};
use crate::infra::exec::output::MAX_OUTPUT_BYTES;
use crate::infra::exec::protocol::{Event, Exit, SupervisorConfig};
use crate::infra::exec::supervisor_client::SupervisorClient;

/// The time allowed for the pipes to empty after the program has ended.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

/// The exit code of a process that was ended by SIGKILL.
const KILLED_EXIT_CODE: i32 = 137;

/// These files count out-of-memory kills, in cgroup v2 and in cgroup v1.
const MEMORY_EVENT_FILES: [&str; 2] = [
    "/sys/fs/cgroup/memory.events",
    "/sys/fs/cgroup/memory/memory.oom_control",
];

/// Runs the assigned program under a supervisor. The supervisor enforces the deadline, sends the single SIGINT, and
/// kills what the program leaves running.
///
/// An error means that the program never started.
pub async fn run(
    assignment: &Assignment,
    workspace: &Path,
    outputs: &[File; 2],
    stop: &CancellationToken,
) -> io::Result<PodResult> {
    let config = supervisor_config(assignment, workspace)?;
    let stdout = Pipe::copying_to(&outputs[STDOUT])?;
    let stderr = Pipe::copying_to(&outputs[STDERR])?;
    let kills_before = out_of_memory_kills();
    let mut supervisor = SupervisorClient::start(&config, stdout.writer, stderr.writer).await?;
    let exit = wait_for_exit(&mut supervisor, &config.program, stop).await?;
    let _ = timeout(DRAIN_TIMEOUT, futures::future::join(stdout.drained, stderr.drained)).await;
    Ok(PodResult {
        code: exit.code,
        timed_out: exit.timed_out,
        out_of_memory: exit.code != Some(0) && out_of_memory_kills() > kills_before,
        ..PodResult::default()
    })
}

fn supervisor_config(assignment: &Assignment, workspace: &Path) -> io::Result<SupervisorConfig> {
    let (program, arguments) = assignment.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut env = container_env();
    env.extend(assignment.env.clone());
    Ok(SupervisorConfig {
        daemon_pid: std::process::id(),
        program: program.into(),
        arguments: arguments.to_vec(),
        dir: assignment.dir.clone(),
        env,
        workspace: workspace.to_owned(),
        stdout_file: PathBuf::new(),
        build_stderr_file: None,
        timeout: assignment.timeout,
        grace: assignment.grace,
        interrupts_group: assignment.interrupts_group,
        confinement: None,
        remove_container: None,
        keeper_config: None,
    })
}

/// Returns the variables that the image and the manifest set, apart from any that are not UTF-8.
fn container_env() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

async fn wait_for_exit(
    supervisor: &mut SupervisorClient,
    program: &Path,
    stop: &CancellationToken,
) -> io::Result<Exit> {
    loop {
        let has_interrupted = supervisor.has_interrupted();
        tokio::select! {
            event = supervisor.next_event() => match event {
                Some(Event::Started(_)) => {}
                Some(Event::NotStarted(reason)) => {
                    return Err(io::Error::other(format!("cannot run `{}`: {reason}", program.display())));
                }
                Some(Event::Ended(exit)) => return Ok(exit),
                // The supervisor was killed. Ending the container is the only sure way to end the program too.
                None => std::process::exit(KILLED_EXIT_CODE),
            },
            () = stop.cancelled(), if !has_interrupted => supervisor.interrupt().await,
        }
    }
}

/// A pipe that a thread copies into a file. A program that had the file itself would truncate it with `> /dev/stderr`.
struct Pipe {
    writer: OwnedFd,
    /// This resolves when every writer has closed the pipe and its content has been copied.
    drained: oneshot::Receiver<()>,
}

impl Pipe {
    fn copying_to(file: &File) -> io::Result<Self> {
        let (mut reader, writer) = io::pipe()?;
        let (notify_drained, drained) = oneshot::channel();
        let mut file = file.try_clone()?;
        std::thread::spawn(move || {
            let _ = io::copy(&mut (&mut reader).take(MAX_OUTPUT_BYTES as u64), &mut file);
            // The rest is discarded, because not even a full disk may break the pipe.
            let _ = io::copy(&mut reader, &mut io::sink());
            let _ = notify_drained.send(());
        });
        Ok(Self {
            writer: writer.into(),
            drained,
        })
    }
}

fn out_of_memory_kills() -> u64 {
    let Some(events) = MEMORY_EVENT_FILES.iter().find_map(|file| fs::read_to_string(file).ok()) else {
        return 0;
    };
    events
        .lines()
        .find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
        .unwrap_or(0)
}
