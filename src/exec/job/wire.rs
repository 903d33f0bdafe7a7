//! What a pod and the daemon tell each other: a line of JSON, and then bytes. A pod may repeat any call.
//!
//! An apply's pod can outlive an upgrade of the daemon, so these may only gain optional fields.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The first argument of trueup in a pod.
pub const IN_POD: &str = "__job";
/// The second, in the init container and in the main one.
pub const PREPARE: &str = "prepare";
pub const RUN: &str = "run";

/// A folder that both containers have, for the binary and the program's output.
pub const OWN_DIR: &str = "/.trueup";
/// Where the Job's Secret is, and its keys.
pub const SECRET_DIR: &str = "/.trueup-token";
pub const TOKEN: &str = "token";
pub const AUTHORITY: &str = "ca.crt";

#[derive(Serialize, Deserialize)]
pub enum Call {
    /// A piece of the workspace's archive.
    Fetch { offset: u64 },
    /// Only one runner is ever given the order.
    Start { runner: String },
    /// With a piece of a stream, or with none as a sign of life.
    Output { stream: usize, offset: u64 },
    /// With a piece of an archive. An offset of 0 begins a new one.
    Upload { offset: u64 },
    /// Takes the archive that was uploaded into the workspace.
    Unpack { size: u64, end: Option<End> },
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    Order(Box<Order>),
    /// How much of each stream the daemon has. After a restart that is nothing.
    Heard {
        sizes: [u64; 2],
        interrupt: bool,
    },
    /// The daemon lacks something that came before, so all of it must be sent again.
    Again,
    Refused(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    /// The program, and its arguments.
    pub command: Vec<String>,
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
    pub grace: Duration,
    pub interrupts_group: bool,
    /// With any, the program carries on without the daemon, and the pod waits for the next one.
    pub kept: Option<Kept>,
}

/// What must not be lost, by absolute path in the workspace.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Kept {
    /// Sent each time that they change.
    pub files: Vec<PathBuf>,
    /// Sent whole at the end, since the next daemon starts from an empty workspace.
    pub folders: Vec<PathBuf>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct End {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub timed_out: bool,
    pub out_of_memory: bool,
    /// The cluster told the pod to stop.
    pub was_evicted: bool,
    /// Why the program never ran.
    pub unstarted: Option<String>,
    /// Why the archive lacks what the program wrote.
    pub unsent: Option<String>,
    /// Those of its standard output and error.
    pub sizes: [u64; 2],
}

pub fn encode(head: &impl Serialize, bytes: &[u8]) -> Vec<u8> {
    [&serde_json::to_vec(head).unwrap_or_default()[..], b"\n", bytes].concat()
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Option<(T, &[u8])> {
    let end = body.iter().position(|byte| *byte == b'\n')?;
    Some((serde_json::from_slice(&body[..end]).ok()?, &body[end + 1..]))
}
