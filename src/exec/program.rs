use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Workspace;
use crate::base::{Diagnostic, Result};

/// Between the one SIGINT and SIGKILL: time for OpenTofu to finish a call and save its state.
const GRACE: Duration = Duration::from_secs(60);
const OUTPUT_POLL: Duration = Duration::from_millis(250);
const MAX_OUTPUT_BYTES: usize = 512 << 20;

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

pub struct Invocation<'a> {
    pub program: &'a Path,
    /// Anyone on the machine can read these, so they never hold a value from a spec.
    pub arguments: Vec<OsString>,
    pub workspace: &'a Workspace,
    pub dir: PathBuf,
    pub env: &'a BTreeMap<String, String>,
    pub timeout: Duration,
    pub interrupt: &'a CancellationToken,
    /// Given each line of its output as it comes.
    pub on_line: Option<&'a (dyn Fn(&str) + Sync)>,
}

pub struct Finished {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub timed_out: bool,
    pub interrupted: bool,
}

pub struct Runner {
    permits: Semaphore,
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
    pub fn new(at_once: usize) -> Self {
        Self { permits: Semaphore::new(at_once) }
    }

    /// For code that is not trusted.
    pub fn refusing() -> Self {
        let runner = Self::new(0);
        runner.permits.close();
        runner
    }

    /// Always waits for the child to end, so the future must not be dropped.
    pub async fn run(&self, invocation: Invocation<'_>) -> Result<Finished> {
        let Invocation { program, arguments, workspace, dir, env, timeout, interrupt, on_line } = invocation;
        let mut finished =
            Finished { code: None, stdout: Vec::new(), stderr: String::new(), timed_out: false, interrupted: true };
        let Some(permit) = interrupt.run_until_cancelled(self.permits.acquire()).await else { return Ok(finished) };
        let _permit =
            permit.map_err(|_| Diagnostic::error("untrusted", "no program runs for a commit that is not trusted"))?;
        finished.interrupted = false;
        let failed = |error: std::io::Error| Diagnostic::io("run", program, error);
        // Files rather than pipes: a child whose pipe breaks dies at once, with its state unsaved.
        let (stdout, stderr) = (output_file(workspace).map_err(failed)?, output_file(workspace).map_err(failed)?);
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).current_dir(dir).env_clear().stdin(Stdio::null()).stdout(stdout.0).stderr(stderr.0);
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.env("HOME", workspace.path()).envs(env);
        // In its own group, Ctrl-C at our terminal does not reach it; a second SIGINT would make OpenTofu abandon its state.
        let mut child = command.process_group(0).spawn().map_err(failed)?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let (mut reader, mut lines_done) = (stdout.1, 0);
        let (mut deadline, mut signalled) = (Instant::now() + timeout, false);
        loop {
            let mut status = None;
            tokio::select! {
                ended = child.wait() => status = Some(ended.map_err(failed)?),
                () = interrupt.cancelled(), if !signalled => finished.interrupted = true,
                () = sleep_until(deadline.min(Instant::now() + OUTPUT_POLL)) => {}
            }
            let room = MAX_OUTPUT_BYTES - finished.stdout.len();
            let _ = (&mut reader).take(room as u64).read_to_end(&mut finished.stdout);
            if let Some((on_line, end)) = on_line.zip(finished.stdout.iter().rposition(|byte| *byte == b'\n')) {
                String::from_utf8_lossy(&finished.stdout[lines_done..=end.max(lines_done.max(1) - 1)])
                    .lines()
                    .for_each(on_line);
                lines_done = end + 1;
            }
            let is_late = Instant::now() >= deadline || room == 0;
            match (status, pid) {
                (Some(status), _) => break finished.code = status.code(),
                (None, Some(pid)) if signalled && Instant::now() >= deadline => {
                    let _ = kill_process_group(pid, Signal::KILL);
                    deadline += GRACE;
                }
                (None, Some(pid)) if !signalled && (is_late || finished.interrupted) => {
                    let _ = kill_process(pid, Signal::INT);
                    (deadline, signalled, finished.timed_out) = (Instant::now() + GRACE, true, is_late);
                }
                _ => {}
            }
        }
        if let Some(pid) = pid.filter(|_| signalled) {
            let _ = kill_process_group(pid, Signal::KILL);
        }
        let mut errors = Vec::new();
        let _ = stderr.1.take(1 << 20).read_to_end(&mut errors);
        finished.stderr = String::from_utf8_lossy(&errors).into_owned();
        Ok(finished)
    }
}

/// A file with no name: one handle to write it, and one to read it from the start.
fn output_file(workspace: &Workspace) -> std::io::Result<(File, File)> {
    let file = tempfile::NamedTempFile::new_in(workspace.path())?;
    let reader = file.reopen()?;
    Ok((file.into_file(), reader))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn shell(script: &str, timeout: Duration) -> Finished {
        let workspace = Workspace::new().unwrap();
        let invocation = Invocation {
            program: Path::new("/bin/sh"),
            arguments: vec!["-c".into(), script.into()],
            dir: workspace.path().to_owned(),
            workspace: &workspace,
            env: &BTreeMap::new(),
            timeout,
            interrupt: &CancellationToken::new(),
            on_line: Some(&|_| {}),
        };
        Runner::new(1).run(invocation).await.unwrap()
    }

    #[tokio::test]
    async fn at_its_deadline_a_child_gets_one_interrupt_and_time_to_finish() {
        // As the daemon does. Tests that were started in the background ignore SIGINT, and a child would inherit that.
        let _handler = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt()).unwrap();
        let script =
            "trap 'echo interrupted; stop=1' INT; while [ -z \"$stop\" ]; do sleep 0.1; done; sleep 0.6; echo saved";
        let finished = shell(script, Duration::from_secs(1)).await;
        assert!(finished.timed_out);
        assert_eq!(String::from_utf8_lossy(&finished.stdout), "interrupted\nsaved\n");
    }

    #[tokio::test]
    async fn a_child_gets_a_clean_environment() {
        assert!(std::env::var_os("CARGO_MANIFEST_DIR").is_some());
        let env = String::from_utf8(shell("env", Duration::from_secs(60)).await.stdout).unwrap();
        assert!(env.contains("PATH=") && !env.contains("CARGO_MANIFEST_DIR"));
    }
}
