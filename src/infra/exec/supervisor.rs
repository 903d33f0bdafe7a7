//! The process between the daemon and a program. It enforces the program's deadline, whether or not the daemon lives.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until, timeout};

use super::output::{OutputReader, POLL_INTERVAL};
use super::protocol::{Confinement, Event, Exit, SupervisorConfig};
use super::{confine, process_tree, workspace};
use crate::base::{Json, Result};

/// trueup acts as a supervisor when this is its first argument.
pub const SUPERVISE: &str = "__supervise";

const CONTAINER_REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// Saves what a program must not lose, such as OpenTofu's state, while the program runs and when it ends.
pub trait Keeper {
    /// Takes a lock. The program inherits it, so it is released only when both the keeper and the program have ended.
    fn lock(&mut self) -> Result<File>;
    /// Records that the program is about to start.
    fn begin(&mut self) -> Result<()>;
    /// Saves the program's progress. `lines` is what the program has printed since the last call.
    fn look(&mut self, lines: &[String], has_ended: bool);
    /// Saves what the program has left. `code` is `None` if a signal ended it.
    fn end(&mut self, code: Option<i32>) -> Result<()>;
}

type KeeperFactory = fn(Json) -> Option<Box<dyn Keeper>>;

/// The entry point of a supervisor process.
pub fn supervise(make_keeper: KeeperFactory) -> ExitCode {
    match start_runtime(make_keeper) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

fn start_runtime(make_keeper: KeeperFactory) -> io::Result<()> {
    let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(serve(socket, make_keeper))
}

async fn serve(socket: std::os::unix::net::UnixStream, make_keeper: KeeperFactory) -> io::Result<()> {
    // A service manager may signal every process of the service. That must not end the supervisor before its program.
    let _ignored_signals = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
    let (reader, mut to_daemon) = UnixStream::from_std(socket)?.into_split();
    let mut from_daemon = BufReader::new(reader).lines();
    while let Some(line) = from_daemon.next_line().await? {
        // An interrupt may arrive just after its program has ended.
        if line.is_empty() {
            continue;
        }
        let config: SupervisorConfig = serde_json::from_str(&line)?;
        let is_build = config.build_stderr_file.is_some();
        let keeper = config.keeper_config.clone().and_then(make_keeper);
        let mut supervisor = Supervisor {
            config,
            from_daemon: &mut from_daemon,
            to_daemon: &mut to_daemon,
            keeper,
            lock: None,
        };
        let event = match supervisor.run_program().await {
            Ok(exit) => Event::Ended(exit),
            Err(reason) => Event::NotStarted(reason),
        };
        supervisor.send(&event).await;
        if !is_build {
            break;
        }
    }
    Ok(())
}

struct Supervisor<'a> {
    config: SupervisorConfig,
    from_daemon: &'a mut Lines<BufReader<OwnedReadHalf>>,
    to_daemon: &'a mut OwnedWriteHalf,
    keeper: Option<Box<dyn Keeper>>,
    /// The keeper's lock, from before the program starts until its state has been saved.
    lock: Option<File>,
}

impl Supervisor<'_> {
    /// Runs the program and cleans up after it. An error is the reason why the program never started.
    async fn run_program(&mut self) -> Result<Exit, String> {
        let workspace_lock = workspace::mark_in_use(&self.config.workspace).map_err(|error| error.to_string())?;
        let mut child = self.start()?;
        let id = child.id().unwrap_or_default();
        self.send(&Event::Started(id)).await;
        // The program leads its own process group, so its id is also the group's.
        let pid = process_tree::to_pid(id);
        let mut exit = self.wait_for_exit(&mut child, pid).await;

        match &self.config.remove_container {
            None => process_tree::kill_descendants(pid),
            Some(arguments) if exit.code.is_none() || self.has_daemon_died() => {
                let mut engine = self.command(arguments);
                engine.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
                let _ = timeout(CONTAINER_REMOVAL_TIMEOUT, engine.status()).await;
            }
            // The daemon removes the container itself, after it has inspected it.
            Some(_) => {}
        }
        if let Some(keeper) = &mut self.keeper
            && let Err(error) = keeper.end(exit.code)
        {
            exit.save_error = Some(error.to_string());
        }
        if self.has_daemon_died() && exit.save_error.is_none() {
            drop(workspace_lock);
            workspace::remove_if_abandoned(&self.config.workspace);
        }
        self.lock = None;
        Ok(exit)
    }

    fn start(&mut self) -> Result<Child, String> {
        let mut command = self.command(&self.config.arguments);
        if let Some(stderr_file) = &self.config.build_stderr_file {
            let open = |path| {
                File::options()
                    .write(true)
                    .open(path)
                    .map_err(|error| error.to_string())
            };
            command
                .stdout(open(&self.config.stdout_file)?)
                .stderr(open(stderr_file)?);
        }
        if let Some(keeper) = &mut self.keeper {
            self.lock = Some(keeper.lock().map_err(|error| error.to_string())?);
        }
        // A daemon that starts from now on finds the lock. If the daemon that started this supervisor is already dead,
        // its successor may have missed the lock.
        if self.has_daemon_died() {
            return Err("trueup stopped before the program could start".into());
        }
        if self.config.keeper_config.is_some() && self.keeper.is_none() {
            return Err("its supervisor was not told how to save the state".into());
        }
        if let Some(lock) = &self.lock {
            command.stdin(lock.try_clone().map_err(|error| error.to_string())?);
        }
        if let Some(keeper) = &mut self.keeper {
            keeper.begin().map_err(|error| error.to_string())?;
        }
        if self.config.remove_container.is_none() {
            process_tree::adopt_orphans();
        }
        let spawned = spawn_confined(&mut command, self.config.confinement.as_ref());
        if spawned.is_err()
            && let Some(keeper) = &mut self.keeper
        {
            let _ = keeper.end(Some(1));
        }
        spawned
    }

    fn command(&self, arguments: &[String]) -> Command {
        let mut command = Command::new(&self.config.program);
        command
            .args(arguments)
            .current_dir(&self.config.dir)
            .env_clear()
            .envs(&self.config.env)
            .stdin(Stdio::null())
            .process_group(0);
        command
    }

    /// Waits for the program to end. The program is interrupted at its deadline or on request, and is killed after its
    /// grace period.
    async fn wait_for_exit(&mut self, child: &mut Child, pid: Option<Pid>) -> Exit {
        let mut stdout = match self.keeper {
            Some(_) => File::open(&self.config.stdout_file).ok().map(OutputReader::new),
            None => None,
        };
        let mut exit = Exit {
            code: None,
            timed_out: false,
            save_error: None,
        };
        let mut deadline = Instant::now() + self.config.timeout;
        let mut has_exited = false;
        let mut is_interrupted = false;
        let mut is_daemon_connected = true;
        loop {
            let mut is_stop_requested = false;
            tokio::select! {
                status = child.wait(), if !has_exited => {
                    exit.code = status.ok().and_then(|status| status.code());
                    has_exited = true;
                }
                line = self.from_daemon.next_line(), if is_daemon_connected => {
                    if let Ok(Some(_)) = line {
                        is_stop_requested = true;
                    } else {
                        // Only a program that has a keeper carries on without the daemon.
                        is_daemon_connected = false;
                        is_stop_requested = self.keeper.is_none();
                    }
                }
                () = sleep_until(deadline.min(Instant::now() + POLL_INTERVAL)) => {}
            }

            // An interrupted shell exits at once, while the programs that it started may still be saving their state.
            let is_in_grace_period = is_interrupted && Instant::now() < deadline;
            let is_group_alive = has_exited && is_in_grace_period && pid.is_some_and(process_tree::group_is_alive);
            let has_ended = has_exited && !(is_group_alive && self.config.interrupts_group);
            if let Some(keeper) = &mut self.keeper
                && let Some(stdout) = &mut stdout
            {
                keeper.look(&stdout.new_lines(has_ended), has_ended);
            }
            if has_ended {
                return exit;
            }

            let Some(pid) = pid else { continue };
            let is_past_deadline = Instant::now() >= deadline;
            if is_interrupted && is_past_deadline {
                process_tree::kill_group(pid);
                deadline += self.config.grace;
            } else if !is_interrupted && (is_past_deadline || is_stop_requested) {
                // There is only ever one SIGINT, because a second would make OpenTofu abandon its state.
                self.send_interrupt(pid);
                is_interrupted = true;
                exit.timed_out = is_past_deadline;
                deadline = Instant::now() + self.config.grace;
            }
        }
    }

    fn send_interrupt(&self, pid: Pid) {
        let _ = if self.config.interrupts_group {
            kill_process_group(pid, Signal::INT)
        } else {
            kill_process(pid, Signal::INT)
        };
    }

    fn has_daemon_died(&self) -> bool {
        std::os::unix::process::parent_id() != self.config.daemon_pid
    }

    async fn send(&mut self, event: &Event) {
        let line = serde_json::to_string(event).unwrap_or_default() + "\n";
        let _ = self.to_daemon.write_all(line.as_bytes()).await;
    }
}

/// Spawns from a new thread. Landlock binds only that thread and its children, so the supervisor stays unconfined.
fn spawn_confined(command: &mut Command, confinement: Option<&Confinement>) -> Result<Child, String> {
    let runtime = tokio::runtime::Handle::current();
    let spawn = || {
        let _context = runtime.enter();
        if let Some(confinement) = confinement {
            confine::restrict_this_thread(confinement)?;
        }
        command.spawn().map_err(|error| error.to_string())
    };
    let joined = std::thread::scope(|scope| scope.spawn(spawn).join());
    joined.unwrap_or(Err("it did not start".into()))
}
