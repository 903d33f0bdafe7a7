//! What the daemon and a supervisor tell each other, as lines of JSON on the supervisor's standard input.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::Json;

/// The first line. Any later one asks for an interrupt, and the end of the stream means that the daemon has died.
#[derive(Clone, Serialize, Deserialize)]
pub struct Brief {
    pub daemon: u32,
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    pub workspace: PathBuf,
    /// The file that takes its standard output.
    pub output: PathBuf,
    pub timeout: Duration,
    /// From the one SIGINT to SIGKILL.
    pub grace: Duration,
    /// A shell passes no signal on, whereas OpenTofu stops its plugins itself.
    pub interrupts_group: bool,
    pub confinement: Option<Confinement>,
    /// For a container engine, the arguments that remove the container. Its own helpers are left alone.
    pub removal: Option<Vec<String>>,
    /// For the `Keeper`. With it, the program carries on when the daemon dies.
    pub custody: Option<Json>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Confinement {
    pub hidden: Vec<PathBuf>,
    /// Exceptions.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub enum Notice {
    Started(u32),
    Ended(Ending),
    /// It never started.
    Refused(String),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ending {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub timed_out: bool,
    /// Why the keeper could not save what it left.
    pub unsaved: Option<String>,
}
