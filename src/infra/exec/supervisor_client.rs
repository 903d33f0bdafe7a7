//! Starts a supervisor process and talks to it. The daemon does this for a local program, and a Job's pod does it for
//! the pod's program.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};

use super::SUPERVISE;
use super::environment::inherited;
use super::protocol::{Event, SupervisorConfig};

/// The connection to a supervisor. When this value is dropped, the supervisor assumes that the daemon has died.
pub struct SupervisorClient {
    process: Child,
    events: Lines<BufReader<OwnedReadHalf>>,
    writer: OwnedWriteHalf,
    has_interrupted: bool,
}

impl SupervisorClient {
    /// Starts a supervisor for a program. Unless it is a build, the program inherits `stdout` and `stderr`.
    pub async fn start(
        config: &SupervisorConfig,
        stdout: impl Into<Stdio>,
        stderr: impl Into<Stdio>,
    ) -> io::Result<Self> {
        let (our_end, their_end) = std::os::unix::net::UnixStream::pair()?;
        our_end.set_nonblocking(true)?;
        let process = spawn_supervisor(their_end.into(), stdout.into(), stderr.into())?;
        let (reader, writer) = UnixStream::from_std(our_end)?.into_split();
        let mut client = Self {
            process,
            events: BufReader::new(reader).lines(),
            writer,
            has_interrupted: false,
        };
        client.assign(config).await?;
        Ok(client)
    }

    /// Gives a program to a supervisor that is new, or whose last build has ended.
    pub async fn assign(&mut self, config: &SupervisorConfig) -> io::Result<()> {
        self.has_interrupted = false;
        let line = serde_json::to_string(config)? + "\n";
        self.writer.write_all(line.as_bytes()).await
    }

    /// Waits for the next event. Returns `None` if the supervisor has died. No event is lost if this future is dropped
    /// in a `select!`.
    pub async fn next_event(&mut self) -> Option<Event> {
        let line = self.events.next_line().await.ok()??;
        serde_json::from_str(&line).ok()
    }

    /// Asks the supervisor to interrupt the program. Only the first call has an effect.
    pub async fn interrupt(&mut self) {
        if !self.has_interrupted {
            self.has_interrupted = true;
            let _ = self.writer.write_all(b"\n").await;
        }
    }

    pub fn has_interrupted(&self) -> bool {
        self.has_interrupted
    }

    pub fn reap_in_background(self) {
        let mut process = self.process;
        tokio::spawn(async move { process.wait().await });
    }
}

fn spawn_supervisor(socket: OwnedFd, stdout: Stdio, stderr: Stdio) -> io::Result<Child> {
    own_process(SUPERVISE)?
        .stdin(socket)
        .stdout(stdout)
        .stderr(stderr)
        .spawn()
}

/// Returns a command that starts trueup itself in one of its internal roles, with none of the daemon's variables.
pub fn own_process(role: &str) -> io::Result<Command> {
    let mut command = Command::new(own_executable()?);
    command
        .arg0("trueup")
        .arg(role)
        .current_dir("/")
        .env_clear()
        .envs(inherited(&["LD_LIBRARY_PATH"]))
        // In a process group of its own, the process does not get the Ctrl-C that is typed at the daemon's terminal.
        .process_group(0);
    Ok(command)
}

fn own_executable() -> io::Result<PathBuf> {
    // This link still leads to the running release after an upgrade has replaced the file.
    let link = Path::new("/proc/self/exe");
    if link.exists() {
        Ok(link.to_owned())
    } else {
        std::env::current_exe()
    }
}
