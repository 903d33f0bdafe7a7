//! Simulates what a daemon meets outside its repository: the clock, disk faults, and providers that answer in turn.

use std::cell::RefCell;
use std::sync::Arc;

use chrono::TimeDelta;
use fastrand::Rng;
use tokio::sync::{Notify, oneshot};

use super::judge::{Judge, Rule};
use super::target::Target;
use crate::base::Timestamp;
use crate::infra::machine::Machine;

/// The most ids that a story may use. Each run takes one or two, so a story that reaches this limit has runs that start
/// each other for ever.
const MAX_IDS: u32 = 5000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The daemon dies just before a write to the state folder or to the target.
    Crash,
    /// One write to the state folder fails, and the daemon lives on.
    FullDisk,
    ProviderError,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Condition {
    #[default]
    Sound,
    DiskFailed,
    /// The daemon has died and writes nothing more, which leaves the same state as `kill -9` would.
    Dead,
}

/// The state of the simulation outside the daemon. Each thread has one, which `world` gives access to.
#[derive(Default)]
pub struct World {
    pub rng: Rng,
    pub now: Timestamp,
    pub target: Target,
    pub judge: Judge,
    pub condition: Condition,
    /// The faults that are yet to strike, each with the number of chances to strike that it skips first.
    pub armed: Vec<(Fault, usize)>,
    /// The rule that the mock provider makes the engine break on purpose.
    pub sabotage: Option<Rule>,
    /// The calls to providers that wait for their turn.
    pub calls: Vec<oneshot::Sender<()>>,
    /// The signal that the daemon can do no more until something happens.
    pub idle: Arc<Notify>,
    /// Whether a stamp on the target has shown a starting daemon that its state folder was restored from a snapshot.
    pub shows_rewind: bool,
    pub log: Vec<String>,
    pub tally: Tally,
    ids: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// The number of writes, each of which is a point at which a crash could have come.
    pub writes: usize,
    pub effects: usize,
    pub deletes: usize,
    pub approvals: usize,
    pub crashes: usize,
    pub errors: usize,
    /// The number of emergency operations that took place, such as rollbacks and restores.
    pub rescues: usize,
}

thread_local! {
    static WORLD: RefCell<World> = RefCell::default();
}

pub fn world<T>(change: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(change)
}

/// Makes this thread's daemons run on the simulated machine.
pub fn install(seed: u64, sabotage: Option<Rule>) {
    let now = "2030-01-01T00:00:00Z".parse().unwrap();
    WORLD.set(World {
        rng: Rng::with_seed(!seed),
        now,
        sabotage,
        ..World::default()
    });
}

impl World {
    /// Logs what the daemon or its providers did, indented below the current step.
    pub fn note(&mut self, text: impl std::fmt::Display) {
        self.log.push(format!("    {text}"));
    }

    /// Gives an armed fault of this kind one chance to strike, and returns whether it does.
    pub fn strikes(&mut self, fault: Fault) -> bool {
        let Some(at) = self.armed.iter().position(|(armed, _)| *armed == fault) else {
            return false;
        };
        match self.armed[at].1.checked_sub(1) {
            Some(left) => self.armed[at].1 = left,
            None => {
                self.armed.remove(at);
                self.note(format_args!("{fault:?}"));
                return true;
            }
        }
        false
    }

    /// Returns whether the daemon lives to make its next write, to the state folder or the target.
    pub fn survives(&mut self) -> bool {
        if self.condition != Condition::Dead && self.strikes(Fault::Crash) {
            self.condition = Condition::Dead;
        }
        self.tally.writes += usize::from(self.condition != Condition::Dead);
        self.condition != Condition::Dead
    }

    /// Lets one waiting call to a provider continue. Returns whether any call was waiting.
    pub fn answer_one(&mut self) -> bool {
        self.calls.retain(|call| !call.is_closed());
        self.now += TimeDelta::milliseconds(1);
        if self.calls.is_empty() {
            return false;
        }
        let index = self.rng.usize(..self.calls.len());
        self.calls.remove(index).send(()).is_ok()
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.writes += more.writes;
        self.effects += more.effects;
        self.deletes += more.deletes;
        self.approvals += more.approvals;
        self.crashes += more.crashes;
        self.errors += more.errors;
        self.rescues += more.rescues;
    }
}

pub struct Simulated;

impl Machine for Simulated {
    fn now(&self) -> Timestamp {
        world(|world| world.now)
    }

    fn before_write(&self) -> std::io::Result<()> {
        world(|world| {
            if !world.survives() {
                return Err(std::io::Error::other("the daemon is dead"));
            }
            if world.strikes(Fault::FullDisk) {
                world.condition = Condition::DiskFailed;
                return Err(std::io::ErrorKind::StorageFull.into());
            }
            Ok(())
        })
    }

    /// A crash therefore loses every write that nobody has waited for, which is the worst that a real crash can do.
    fn has_threads(&self) -> bool {
        false
    }

    fn new_id(&self) -> crate::base::Result<String> {
        world(|world| {
            world.ids += 1;
            if world.ids > MAX_IDS {
                world.judge.record_breach(Rule::Settles, "runs never stop".into());
                world.idle.notify_waiters();
            }
            Ok(format!("{:016x}", world.rng.u64(..)))
        })
    }
}
