//! The clock, the source of ids and the disk's faults, behind one trait so that the simulation can replace them.

use std::io;

use crate::base::{Result, Timestamp};
use crate::infra::vault::random_id;

/// What a state folder needs from the machine that it is used on.
pub trait Machine: Send + Sync {
    fn now(&self) -> Timestamp;

    /// Returns a new random id for a run, a deployment or a task.
    fn new_id(&self) -> Result<String>;

    /// Runs before each write to the state folder. An error fails that write.
    fn before_write(&self) -> io::Result<()>;

    /// Whether the store may write from a thread of its own. Without one, a write stays queued until somebody waits for
    /// it, and is then made by the one who waits.
    fn has_threads(&self) -> bool;
}

/// The machine that trueup runs on.
pub struct RealMachine;

impl Machine for RealMachine {
    fn now(&self) -> Timestamp {
        chrono::Utc::now()
    }

    fn new_id(&self) -> Result<String> {
        random_id()
    }

    fn before_write(&self) -> io::Result<()> {
        Ok(())
    }

    fn has_threads(&self) -> bool {
        true
    }
}
