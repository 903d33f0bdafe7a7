//! `serve` as a container's first process, which inherits every orphan and whose exit kills all the rest.
//! It runs the daemon as its child, so that an apply outlives the daemon here too.

use std::io;
use std::process::{Command, ExitCode};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

const RESTART_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Daemon {
    Running(Pid),
    /// It died with programs under way. `code` is the exit code if it is not started again.
    Killed {
        code: u8,
        restart: Instant,
    },
}

pub fn is_pid_one() -> bool {
    std::process::id() == 1
}

pub fn run() -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.and_then(|runtime| runtime.block_on(keep_daemon())).map(ExitCode::from).unwrap_or_else(|error| {
        tracing::error!("cannot run the daemon: {error}");
        ExitCode::FAILURE
    })
}

async fn keep_daemon() -> io::Result<u8> {
    let (mut interrupts, mut terminations) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut hangups, mut deaths) = (signal(SignalKind::hangup())?, signal(SignalKind::child())?);
    let (mut daemon, mut is_stopping) = (start()?, false);
    loop {
        let restart = match daemon {
            Daemon::Killed { restart, .. } if !is_stopping => Some(restart),
            _ => None,
        };
        let received = tokio::select! {
            _ = interrupts.recv() => Some(Signal::INT),
            _ = terminations.recv() => Some(Signal::TERM),
            _ = hangups.recv() => Some(Signal::HUP),
            _ = deaths.recv() => None,
            () = sleep_until(restart.unwrap_or_else(Instant::now)), if restart.is_some() => {
                tracing::warn!("the daemon was killed while programs were running, so it is started again");
                daemon = start()?;
                None
            }
        };
        is_stopping |= received.is_some_and(|signal| signal != Signal::HUP);
        if let (Some(signal), Daemon::Running(pid)) = (received, daemon) {
            let _ = kill_process(pid, signal);
        }
        if let Some(code) = reap(&mut daemon) {
            return Ok(code);
        }
    }
}

fn start() -> io::Result<Daemon> {
    let child = Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).spawn()?;
    Ok(Daemon::Running(Pid::from_child(&child)))
}

/// Returns the exit code, once it is safe to exit.
fn reap(daemon: &mut Daemon) -> Option<u8> {
    loop {
        match (wait(WaitOptions::NOHANG), *daemon) {
            (Ok(Some((pid, status))), Daemon::Running(own)) if pid == own => match status.terminating_signal() {
                Some(signal) => {
                    *daemon = Daemon::Killed { code: 128 | signal as u8, restart: Instant::now() + RESTART_DELAY }
                }
                None => return Some(status.exit_status().unwrap_or(1) as u8),
            },
            (Ok(Some(_)), _) => {}
            (Err(_), Daemon::Killed { code, .. }) => return Some(code),
            _ => return None,
        }
    }
}
