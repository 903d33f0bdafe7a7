//! A minimal init, for when `serve` is a container's first process.
//!
//! When process 1 exits, the kernel kills every other process in the container, including an apply that is under way.
//! So process 1 runs the daemon as its child, forwards signals to it, and reaps orphans. If the daemon is killed while
//! programs are running, process 1 starts it again and the programs carry on.

use std::io;
use std::process::{Command, ExitCode};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

const RESTART_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum DaemonState {
    Running(Pid),
    /// A signal killed the daemon, and programs that it started may still be running.
    Killed {
        /// The code to exit with if those programs end before the daemon is restarted.
        exit_code: u8,
        restart_at: Instant,
    },
}

pub fn is_pid_one() -> bool {
    std::process::id() == 1
}

/// Runs the daemon as a child process, and returns its exit code.
pub fn run() -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.and_then(|runtime| runtime.block_on(supervise_daemon())) {
        Ok(exit_code) => ExitCode::from(exit_code),
        Err(error) => {
            tracing::error!("cannot run the daemon: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn supervise_daemon() -> io::Result<u8> {
    let mut sigint = signal(SignalKind::interrupt())?;
    let mut sigterm = signal(SignalKind::terminate())?;
    let mut sighup = signal(SignalKind::hangup())?;
    let mut sigchld = signal(SignalKind::child())?;
    let mut daemon = start_daemon()?;
    let mut is_stopping = false;
    loop {
        let restart_at = match daemon {
            DaemonState::Killed { restart_at, .. } if !is_stopping => Some(restart_at),
            _ => None,
        };
        let signal_to_forward = tokio::select! {
            _ = sigint.recv() => Some(Signal::INT),
            _ = sigterm.recv() => Some(Signal::TERM),
            _ = sighup.recv() => Some(Signal::HUP),
            _ = sigchld.recv() => None,
            () = sleep_until(restart_at.unwrap_or_else(Instant::now)), if restart_at.is_some() => {
                tracing::warn!("the daemon was killed while programs were running, so it is started again");
                daemon = start_daemon()?;
                None
            }
        };
        if let Some(signal) = signal_to_forward {
            // SIGHUP asks for a reload. The other signals ask the daemon to stop.
            if signal != Signal::HUP {
                is_stopping = true;
            }
            if let DaemonState::Running(pid) = daemon {
                let _ = kill_process(pid, signal);
            }
        }
        if let Some(exit_code) = reap_children(&mut daemon) {
            return Ok(exit_code);
        }
    }
}

/// Starts this program again, with the same arguments.
fn start_daemon() -> io::Result<DaemonState> {
    let child = Command::new(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .spawn()?;
    Ok(DaemonState::Running(Pid::from_child(&child)))
}

/// Reaps every child that has ended. Returns an exit code once it is safe to exit: either the daemon has exited by
/// itself, or it was killed and no other process is left.
fn reap_children(daemon: &mut DaemonState) -> Option<u8> {
    loop {
        let (pid, status) = match wait(WaitOptions::NOHANG) {
            Ok(Some(ended_child)) => ended_child,
            // The remaining children are still running.
            Ok(None) => return None,
            // There are no children left.
            Err(_) => {
                return match *daemon {
                    DaemonState::Killed { exit_code, .. } => Some(exit_code),
                    DaemonState::Running(_) => None,
                };
            }
        };
        let is_daemon = matches!(*daemon, DaemonState::Running(daemon_pid) if daemon_pid == pid);
        if !is_daemon {
            continue;
        }
        let Some(signal) = status.terminating_signal() else {
            return Some(status.exit_status().unwrap_or(1) as u8);
        };
        *daemon = DaemonState::Killed {
            // A shell reports death by a signal in the same way.
            exit_code: 128 | signal as u8,
            restart_at: Instant::now() + RESTART_DELAY,
        };
    }
}
