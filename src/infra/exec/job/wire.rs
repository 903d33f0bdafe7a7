//! The messages between a pod and the daemon. Each is a line of JSON followed by raw bytes.
//! A pod may repeat any request.
//!
//! An apply's pod can outlive an upgrade of the daemon, so these types may only gain optional fields.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The first argument of trueup in a pod.
pub const IN_POD: &str = "__job";
/// The second argument in the init container, which is also that container's name.
pub const PREPARE: &str = "prepare";
/// The second argument in the main container, which is also that container's name.
pub const RUN: &str = "run";

/// Both containers mount this folder, for trueup's binary and the program's output.
pub const SHARED_DIR: &str = "/.trueup";
/// The Job's Secret is mounted here.
pub const SECRET_DIR: &str = "/.trueup-token";
pub const TOKEN_FILE: &str = "token";
pub const CA_FILE: &str = "ca.crt";

/// The index of standard output in a pair of streams.
pub const STDOUT: usize = 0;
/// The index of standard error in a pair of streams.
pub const STDERR: usize = 1;

/// A number of bytes for each of the two output streams.
pub type StreamSizes = [u64; 2];

#[derive(Serialize, Deserialize)]
pub enum PodRequest {
    /// Asks for a chunk of the workspace's archive.
    Fetch { offset: u64 },
    /// Asks for the assignment. Only one process in one pod is ever given the assignment.
    Start {
        #[serde(rename = "runner")]
        runner_id: String,
    },
    /// Carries a chunk of an output stream. With no bytes, it is a heartbeat.
    Output { stream: usize, offset: u64 },
    /// Carries a chunk of an archive. An offset of 0 begins a new archive.
    Upload { offset: u64 },
    /// Asks the daemon to unpack the uploaded archive into the workspace. The last archive comes with the result.
    Unpack {
        size: u64,
        #[serde(rename = "end")]
        result: Option<PodResult>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum DaemonReply {
    Done,
    #[serde(rename = "Order")]
    Assignment(Box<Assignment>),
    /// Says how much of each stream the daemon has. After a restart, the daemon has none of either stream.
    #[serde(rename = "Heard")]
    Received {
        sizes: StreamSizes,
        interrupt: bool,
    },
    /// The daemon lacks something that came earlier, so the pod must send all of it again.
    #[serde(rename = "Again")]
    Resend,
    Refused(String),
}

/// Tells a pod which program to run, and how.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Assignment {
    /// The program, followed by its arguments.
    pub command: Vec<String>,
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
    pub grace: Duration,
    pub interrupts_group: bool,
    /// If this is set, the program carries on when the daemon dies, and the pod waits for the next daemon.
    pub kept: Option<Kept>,
}

/// The absolute paths in the workspace that must not be lost.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Kept {
    /// These files are sent each time that they change.
    pub files: Vec<PathBuf>,
    /// These folders are sent whole at the end, since a later daemon starts from an empty workspace.
    pub folders: Vec<PathBuf>,
}

/// Says how the program in a pod ended.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PodResult {
    /// The code is `None` if a signal ended the program.
    pub code: Option<i32>,
    pub timed_out: bool,
    pub out_of_memory: bool,
    /// The cluster told the pod to stop.
    pub was_evicted: bool,
    /// The reason why the program never ran.
    #[serde(rename = "unstarted")]
    pub start_error: Option<String>,
    /// The reason why the archive lacks what the program wrote.
    #[serde(rename = "unsent")]
    pub pack_error: Option<String>,
    #[serde(rename = "sizes")]
    pub output_sizes: StreamSizes,
}

pub fn encode(message: &impl Serialize, bytes: &[u8]) -> Vec<u8> {
    let mut body = serde_json::to_vec(message).unwrap_or_default();
    body.push(b'\n');
    body.extend_from_slice(bytes);
    body
}

/// Returns the message and the bytes that follow it.
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Option<(T, &[u8])> {
    let line_end = body.iter().position(|byte| *byte == b'\n')?;
    let message = serde_json::from_slice(&body[..line_end]).ok()?;
    Some((message, &body[line_end + 1..]))
}
