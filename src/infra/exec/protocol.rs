//! The messages between the daemon and a supervisor. They are lines of JSON on a socket that is the supervisor's
//! standard input.
//!
//! The daemon's first line is a [`SupervisorConfig`], and any later line asks for an interrupt. The end of the stream
//! means that the daemon has died. The supervisor replies with [`Event`]s.
//!
//! After a build, the supervisor waits for another [`SupervisorConfig`], and ends at the end of the stream.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::Json;

/// Tells a supervisor which program to run, and how.
#[derive(Clone, Serialize, Deserialize)]
pub struct SupervisorConfig {
    #[serde(rename = "daemon")]
    pub daemon_pid: u32,
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    pub workspace: PathBuf,
    #[serde(rename = "output")]
    pub stdout_file: PathBuf,
    /// Only a build has this. Its output goes to the two files, where any other program inherits the supervisor's.
    /// That is what lets one supervisor run several builds.
    #[serde(default)]
    pub build_stderr_file: Option<PathBuf>,
    pub timeout: Duration,
    /// The time between the single SIGINT and SIGKILL.
    pub grace: Duration,
    /// Whether SIGINT goes to the whole process group. A shell passes no signal on, whereas OpenTofu stops its plugins.
    pub interrupts_group: bool,
    pub confinement: Option<Confinement>,
    /// If the program is a container engine, these arguments remove the container. The engine's own helper processes
    /// are then left running.
    #[serde(rename = "removal")]
    pub remove_container: Option<Vec<String>>,
    /// The data from which the supervisor builds a `Keeper`. A program with a keeper carries on if the daemon dies.
    #[serde(rename = "custody")]
    pub keeper_config: Option<Json>,
}

/// The paths that a program may not use.
#[derive(Clone, Serialize, Deserialize)]
pub struct Confinement {
    pub hidden: Vec<PathBuf>,
    /// The program may read these paths even if they are hidden.
    pub readable: Vec<PathBuf>,
    /// The program may read and write these paths even if they are hidden.
    pub writable: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    /// The program has started, with this process id.
    Started(u32),
    Ended(Exit),
    /// The program never started, for this reason.
    #[serde(rename = "Refused")]
    NotStarted(String),
}

#[derive(Serialize, Deserialize)]
pub struct Exit {
    /// The code is `None` if a signal ended the program.
    pub code: Option<i32>,
    pub timed_out: bool,
    /// The reason why the keeper could not save what the program left.
    #[serde(rename = "unsaved")]
    pub save_error: Option<String>,
}
