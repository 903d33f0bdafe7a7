//! The daemon's side of running a program.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::brief::{Brief, Confinement, Notice};
use super::output::{Follower, POLL};
use super::{Container, Host, SUPERVISE, Workspace};
use crate::base::{Diagnostic, Json, Result};

/// Between the one SIGINT and SIGKILL: time for OpenTofu to finish a call and save its state.
const GRACE: Duration = Duration::from_secs(60);
const TASK_GRACE: Duration = Duration::from_secs(5);

/// Plugins make sockets in TMPDIR, and a socket's path is short.
pub(super) const LONGEST_TMPDIR: usize = 80;

/// What a child inherits. Anything else must come from its connection or its specs.
const INHERITED: [&str; 11] = [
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

#[derive(Clone)]
pub enum Program {
    Local(PathBuf),
    Container(Box<Container>),
}

pub struct Invocation<'a> {
    pub program: &'a Program,
    /// Anyone on the machine can read these, so they never hold a secret.
    pub arguments: Vec<String>,
    pub workspace: &'a Workspace,
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
    pub interrupt: &'a CancellationToken,
    /// Given each line of its output as it comes.
    pub on_line: Option<&'a (dyn Fn(&str) + Sync)>,
    /// It has no state to save, so it is stopped sooner.
    pub is_task: bool,
    /// It would pass no interrupt on to its children.
    pub is_script: bool,
    /// Hidden paths that it may use after all.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// For the supervisor's `Keeper`.
    pub custody: Option<Json>,
}

impl<'a> Invocation<'a> {
    pub fn new(
        program: &'a Program,
        workspace: &'a Workspace,
        timeout: Duration,
        interrupt: &'a CancellationToken,
    ) -> Self {
        Self {
            program,
            arguments: Vec::new(),
            workspace,
            dir: workspace.path().to_owned(),
            env: BTreeMap::new(),
            timeout,
            interrupt,
            on_line: None,
            is_task: false,
            is_script: false,
            readable: Vec::new(),
            writable: Vec::new(),
            custody: None,
        }
    }
}

#[derive(Default)]
pub struct Finished {
    /// `None` if it was killed.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub timed_out: bool,
    pub interrupted: bool,
    pub out_of_memory: bool,
    /// Why its keeper could not save what it left.
    pub unsaved: Option<String>,
    /// What went wrong with its Job, through no fault of the program's.
    pub broke: Option<String>,
}

impl Finished {
    pub(super) fn broken(why: String) -> Self {
        Self { broke: Some(why), ..Self::default() }
    }

    pub(super) fn with_output(self, outputs: [Follower; 2]) -> Self {
        let [stdout, stderr] = outputs.map(|output| output.bytes);
        let stderr = String::from_utf8_lossy(&stderr[stderr.len().saturating_sub(1 << 20)..]).into_owned();
        Self { stdout, stderr, ..self }
    }
}

/// Where programs work, and what they may not touch.
#[derive(Clone, Default)]
pub struct Bounds {
    /// Holds the workspaces and caches. With none, workspaces are in TMPDIR.
    pub work: Option<PathBuf>,
    /// `None` leaves programs unconfined.
    pub hidden: Option<Vec<PathBuf>>,
    /// Programs that the daemon itself runs.
    pub read_only: Vec<PathBuf>,
}

pub struct Runner {
    permits: Semaphore,
    pub bounds: Bounds,
}

/// The operator's setting, or else the first on PATH.
pub fn find_program(name: &str, configured: Option<&Path>) -> Option<PathBuf> {
    let name = configured.unwrap_or(Path::new(name));
    let on_path =
        std::env::var_os("PATH").map(|all| std::env::split_paths(&all).collect::<Vec<_>>()).unwrap_or_default();
    let candidates = if name.components().count() > 1 {
        vec![name.to_owned()]
    } else {
        on_path.iter().map(|dir| dir.join(name)).collect()
    };
    let runs =
        |path: &PathBuf| path.metadata().is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0);
    candidates.into_iter().find(runs).and_then(|path| std::path::absolute(path).ok())
}

impl Runner {
    pub fn new(at_once: usize, bounds: Bounds) -> Self {
        Self { permits: Semaphore::new(at_once), bounds }
    }

    /// For code that is not trusted.
    pub fn refusing() -> Self {
        let runner = Self::new(0, Bounds::default());
        runner.permits.close();
        runner
    }

    pub fn workspace(&self) -> Result<Workspace> {
        Workspace::new(&self.bounds)
    }

    /// Always waits for the child to end, so the future must not be dropped.
    pub async fn run(&self, invocation: Invocation<'_>) -> Result<Finished> {
        let Some(permit) = invocation.interrupt.run_until_cancelled(self.permits.acquire()).await else {
            return Ok(Finished { interrupted: true, ..Finished::default() });
        };
        let _permit =
            permit.map_err(|_| Diagnostic::error("untrusted", "no program runs for a commit that is not trusted"))?;
        let mut brief = self.brief(&invocation);
        let Program::Container(container) = invocation.program else { return run_supervised(brief, &invocation).await };
        match &container.host {
            Host::Cluster(agent) => Box::pin(agent.run(container, &invocation, &brief)).await,
            Host::Engine(engine) => {
                let launch = container.launch(engine, &invocation, &mut brief, self.workspace()?)?;
                let finished = run_supervised(brief.clone(), &invocation).await;
                let out_of_memory = launch.conclude(&brief, finished.as_ref().ok()).await;
                finished.map(|finished| Finished { out_of_memory, ..finished })
            }
        }
    }

    fn brief(&self, invocation: &Invocation<'_>) -> Brief {
        let (workspace, own) = (invocation.workspace.path(), invocation.workspace.path().display().to_string());
        let mut env = inherited(&INHERITED);
        env.extend((own.len() <= LONGEST_TMPDIR).then(|| ("TMPDIR".to_owned(), own.clone())));
        env.insert("HOME".into(), own);
        env.extend(invocation.env.clone());
        let confinement = self.bounds.hidden.as_ref().map(|hidden| Confinement {
            hidden: hidden.iter().chain(&self.bounds.work).chain(&self.bounds.read_only).cloned().collect(),
            readable: [&invocation.readable[..], &self.bounds.read_only].concat(),
            writable: invocation.writable.iter().cloned().chain([workspace.to_owned()]).collect(),
        });
        Brief {
            daemon: std::process::id(),
            program: match invocation.program {
                Program::Local(path) => path.clone(),
                Program::Container(_) => PathBuf::new(),
            },
            arguments: invocation.arguments.clone(),
            dir: invocation.dir.clone(),
            env,
            workspace: workspace.to_owned(),
            output: PathBuf::new(),
            timeout: invocation.timeout,
            grace: if invocation.is_task { TASK_GRACE } else { GRACE },
            interrupts_group: invocation.is_script,
            confinement,
            removal: None,
            custody: invocation.custody.clone(),
        }
    }
}

pub(super) fn inherited(names: &[&str]) -> BTreeMap<String, String> {
    names.iter().filter_map(|name| Some(((*name).to_owned(), std::env::var(name).ok()?))).collect()
}

async fn run_supervised(brief: Brief, invocation: &Invocation<'_>) -> Result<Finished> {
    let program = brief.program.clone();
    follow(brief, invocation).await.map_err(|error| Diagnostic::io("run", &program, error))
}

async fn follow(mut brief: Brief, invocation: &Invocation<'_>) -> io::Result<Finished> {
    let output_file = || NamedTempFile::new_in(invocation.workspace.path());
    let (stdout, stderr) = (output_file()?, output_file()?);
    let mut outputs = [Follower::new(stdout.reopen()?), Follower::new(stderr.reopen()?)];
    brief.output = stdout.path().to_owned();
    let (mut supervisor, socket) =
        start_supervisor([stdout.as_file().try_clone()?.into(), stderr.as_file().try_clone()?.into()])?;
    let (reader, mut writer) = socket.into_split();
    writer.write_all((serde_json::to_string(&brief)? + "\n").as_bytes()).await?;
    let (mut notices, mut finished) = (BufReader::new(reader).lines(), Finished::default());
    let (mut group, mut is_asked, mut has_ended) = (None, false, false);
    while !has_ended {
        tokio::select! {
            line = notices.next_line() => match line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok()) {
                Some(Notice::Started(pid)) => group = i32::try_from(pid).ok().and_then(Pid::from_raw),
                Some(Notice::Refused(why)) => return Err(io::Error::other(why)),
                Some(Notice::Ended(ending)) => {
                    (finished.code, finished.unsaved, has_ended) = (ending.code, ending.unsaved, true);
                    finished.timed_out |= ending.timed_out;
                }
                // The supervisor was killed, and nothing else would keep the deadline.
                None => {
                    group.into_iter().for_each(|group| _ = kill_process_group(group, Signal::KILL));
                    has_ended = true;
                }
            },
            () = invocation.interrupt.cancelled(), if !finished.interrupted => finished.interrupted = true,
            () = tokio::time::sleep(POLL) => {}
        }
        for output in &mut outputs {
            match invocation.on_line {
                Some(on_line) => output.new_lines(has_ended).iter().for_each(|line| on_line(line)),
                None => output.read(),
            }
            finished.timed_out |= output.is_full();
        }
        if (finished.interrupted || finished.timed_out) && !std::mem::replace(&mut is_asked, true) {
            let _ = writer.write_all(b"\n").await;
        }
    }
    tokio::spawn(async move { supervisor.wait().await });
    // Helm, for one, succeeds although it could not print, and what it left out would be pruned.
    if Workspace::is_out_of_room(invocation.workspace.path()) {
        return Err(io::Error::other("the work folder's disk is full, so its output may be cut short"));
    }
    Ok(finished.with_output(outputs))
}

pub(super) fn start_supervisor([stdout, stderr]: [OwnedFd; 2]) -> io::Result<(tokio::process::Child, UnixStream)> {
    // The link still leads to this very release after an upgrade has replaced the file.
    let own =
        Some(PathBuf::from("/proc/self/exe")).filter(|link| link.exists()).map_or_else(std::env::current_exe, Ok)?;
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let mut command = tokio::process::Command::new(own);
    command.arg0("trueup").arg(SUPERVISE).current_dir("/").env_clear().envs(inherited(&["LD_LIBRARY_PATH"]));
    command.stdin(OwnedFd::from(theirs)).stdout(stdout).stderr(stderr);
    // In its own group, Ctrl-C at our terminal does not reach it.
    Ok((command.process_group(0).spawn()?, UnixStream::from_std(ours)?))
}
