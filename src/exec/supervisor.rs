//! The process between the daemon and a program. It keeps the deadline, whether or not the daemon lives.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, wait};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until, timeout};

use super::brief::{Brief, Ending, Notice};
use super::output::{Follower, POLL};
use super::workspace;
use crate::base::{Json, Result};

/// The first argument of a supervisor.
pub const SUPERVISE: &str = "__supervise";

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// Saves what a program must not lose, as it comes.
pub trait Keeper {
    /// Returns a lock. The program gets it too, so that it is held until both have ended.
    fn lock(&mut self) -> Result<File>;
    fn begin(&mut self) -> Result<()>;
    /// `lines` is what the program has printed since the last look.
    fn look(&mut self, lines: &[String], has_ended: bool);
    fn end(&mut self, code: Option<i32>) -> Result<()>;
}

type KeeperFor = fn(Json) -> Option<Box<dyn Keeper>>;

pub fn supervise(keeper_for: KeeperFor) -> ExitCode {
    let run = || {
        let socket = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        socket.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            // A signal to everything in a service must not end the supervisor before its program.
            let _ignored = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(signal);
            let (reader, writer) = UnixStream::from_std(socket)?.into_split();
            let mut orders = BufReader::new(reader).lines();
            let brief: Brief = serde_json::from_str(&orders.next_line().await?.unwrap_or_default())?;
            let keeper = brief.custody.clone().and_then(keeper_for);
            let mut supervisor = Supervisor { brief, orders, writer, keeper, lock: None };
            let notice = supervisor.see_through().await.map_or_else(Notice::Refused, Notice::Ended);
            supervisor.tell(&notice).await;
            Ok::<(), io::Error>(())
        })
    };
    if run().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

struct Supervisor {
    brief: Brief,
    orders: Lines<BufReader<OwnedReadHalf>>,
    writer: OwnedWriteHalf,
    keeper: Option<Box<dyn Keeper>>,
    lock: Option<File>,
}

impl Supervisor {
    async fn see_through(&mut self) -> Result<Ending, String> {
        let in_use = workspace::mark_in_use(&self.brief.workspace).map_err(|error| error.to_string())?;
        let mut child = self.start()?;
        let pid = child.id().unwrap_or_default();
        self.tell(&Notice::Started(pid)).await;
        let group = i32::try_from(pid).ok().and_then(Pid::from_raw);
        let mut ending = self.watch(&mut child, group).await;
        match &self.brief.removal {
            Some(removal) if ending.code.is_none() || self.is_orphan() => {
                let mut engine = self.command(removal);
                engine.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
                let _ = timeout(REMOVAL_TIMEOUT, engine.status()).await;
            }
            Some(_) => {}
            None => end_descendants(group),
        }
        ending.unsaved =
            self.keeper.as_mut().and_then(|keeper| keeper.end(ending.code).err()).map(|error| error.to_string());
        if self.is_orphan() && ending.unsaved.is_none() {
            drop(in_use);
            workspace::remove_if_abandoned(&self.brief.workspace);
        }
        self.lock = None;
        Ok(ending)
    }

    fn start(&mut self) -> Result<Child, String> {
        let mut command = self.command(&self.brief.arguments);
        self.lock = self.keeper.as_mut().map(|keeper| keeper.lock()).transpose().map_err(|error| error.to_string())?;
        // A daemon that starts from now on finds the lock. One that started earlier would not have.
        if self.is_orphan() || self.brief.custody.is_some() != self.keeper.is_some() {
            return Err("its supervisor was not told enough".into());
        }
        if let Some(lock) = &self.lock {
            command.stdin(lock.try_clone().map_err(|error| error.to_string())?);
        }
        self.keeper.iter_mut().try_for_each(|keeper| keeper.begin()).map_err(|error| error.to_string())?;
        #[cfg(target_os = "linux")]
        if self.brief.removal.is_none() {
            let _ = rustix::process::set_child_subreaper(Some(getpid()));
        }
        // Landlock binds one thread and its children, so the supervisor stays free.
        let (confinement, runtime) = (&self.brief.confinement, tokio::runtime::Handle::current());
        let spawn = || {
            let _context = runtime.enter();
            confinement.iter().try_for_each(super::confine::restrict_this_thread)?;
            command.spawn().map_err(|error| error.to_string())
        };
        let child = std::thread::scope(|scope| scope.spawn(spawn).join()).unwrap_or(Err("it did not start".into()));
        if let (Err(_), Some(keeper)) = (&child, &mut self.keeper) {
            let _ = keeper.end(Some(1));
        }
        child
    }

    fn command(&self, arguments: &[String]) -> Command {
        let mut command = Command::new(&self.brief.program);
        command.args(arguments).current_dir(&self.brief.dir).env_clear().envs(&self.brief.env);
        command.stdin(Stdio::null()).process_group(0);
        command
    }

    async fn watch(&mut self, child: &mut Child, pid: Option<Pid>) -> Ending {
        let mut output = File::open(&self.brief.output).ok().filter(|_| self.keeper.is_some()).map(Follower::new);
        let (mut ending, mut deadline) = (Ending::default(), Instant::now() + self.brief.timeout);
        let (mut is_interrupted, mut is_heard, mut ended) = (false, true, None);
        loop {
            let mut is_asked = false;
            tokio::select! {
                status = child.wait(), if ended.is_none() => ended = Some(status.ok().and_then(|status| status.code())),
                order = self.orders.next_line(), if is_heard => {
                    is_heard = matches!(order, Ok(Some(_)));
                    is_asked = is_heard || self.keeper.is_none();
                }
                () = sleep_until(deadline.min(Instant::now() + POLL)) => {}
            }
            // A shell ends at its interrupt, while what it started is still saving its state.
            let lingers =
                is_interrupted && ended.is_some() && Instant::now() < deadline && pid.is_some_and(has_members);
            let status = ended.filter(|_| !(lingers && self.brief.interrupts_group));
            if let Some((keeper, output)) = self.keeper.as_mut().zip(output.as_mut()) {
                keeper.look(&output.new_lines(status.is_some()), status.is_some());
            }
            let is_late = Instant::now() >= deadline;
            match (status, pid) {
                (Some(code), _) => return Ending { code, ..ending },
                (None, Some(pid)) if is_interrupted && is_late => {
                    let _ = kill_process_group(pid, Signal::KILL);
                    deadline += self.brief.grace;
                }
                // Only ever one: a second would make OpenTofu abandon its state.
                (None, Some(pid)) if !is_interrupted && (is_late || is_asked) => {
                    let _ = if self.brief.interrupts_group {
                        kill_process_group(pid, Signal::INT)
                    } else {
                        kill_process(pid, Signal::INT)
                    };
                    (deadline, is_interrupted, ending.timed_out) = (Instant::now() + self.brief.grace, true, is_late);
                }
                _ => {}
            }
        }
    }

    fn is_orphan(&self) -> bool {
        std::os::unix::process::parent_id() != self.brief.daemon
    }

    async fn tell(&mut self, notice: &Notice) {
        let line = serde_json::to_string(notice).unwrap_or_default() + "\n";
        let _ = self.writer.write_all(line.as_bytes()).await;
    }
}

fn has_members(group: Pid) -> bool {
    while matches!(wait(WaitOptions::NOHANG), Ok(Some(_))) {}
    rustix::process::test_kill_process_group(group).is_ok()
}

/// Whatever the program left running has become our child, even if it has left the group.
fn end_descendants(group: Option<Pid>) {
    group.into_iter().for_each(|group| _ = kill_process_group(group, Signal::KILL));
    let parent = getpid().as_raw_nonzero().to_string();
    for _ in 0..500 {
        match std::iter::repeat_with(|| wait(WaitOptions::NOHANG)).find(|reaped| !matches!(reaped, Ok(Some(_)))) {
            Some(Ok(None)) => {}
            _ => return,
        }
        let children = std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let stat = String::from_utf8_lossy(&std::fs::read(entry.path().join("stat")).ok()?).into_owned();
            (stat.rsplit_once(") ")?.1.split(' ').nth(1)? == parent).then_some(pid)
        });
        children.for_each(|child| _ = kill_process(child, Signal::KILL));
        std::thread::sleep(Duration::from_millis(2));
    }
}
