//! The request to run a program, and the result of running it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::output::{MAX_OUTPUT_BYTES, OutputReader};
use super::{Container, Workspace};
use crate::base::Json;

/// Only this much of the end of standard error is kept.
const MAX_STDERR_BYTES: usize = 1 << 20;

pub(super) type LineHandler<'a> = &'a (dyn Fn(&str) + Sync);

#[derive(Clone)]
pub enum Program {
    Local(PathBuf),
    Container(Box<Container>),
}

pub struct Invocation<'a> {
    pub program: &'a Program,
    /// Anyone on the machine can read the arguments, so they must never contain a secret.
    pub arguments: Vec<String>,
    pub workspace: &'a Workspace,
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
    /// The program is interrupted once either of its outputs has this many bytes.
    pub max_output_bytes: usize,
    pub interrupt: &'a CancellationToken,
    /// This handler is called with each line of output as it arrives.
    pub on_line: Option<LineHandler<'a>>,
    /// Whether the program is a task. A task has no state to save, so it is killed sooner after an interrupt.
    pub is_task: bool,
    /// Whether the program is a script. A script would not pass an interrupt on, so its children are signalled too.
    pub is_script: bool,
    /// Whether the program is a short run of Helm or kustomize. Such programs take turns under the same supervisors.
    pub is_build: bool,
    /// The program may read these paths even if they are hidden.
    pub readable: Vec<PathBuf>,
    /// The program may read and write these paths even if they are hidden.
    pub writable: Vec<PathBuf>,
    /// The data from which the program's `Keeper` is built, if it has state that must not be lost.
    pub keeper_config: Option<Json>,
}

impl<'a> Invocation<'a> {
    pub fn new(
        program: &'a Program,
        workspace: &'a Workspace,
        timeout: Duration,
        interrupt: &'a CancellationToken,
    ) -> Self {
        Self {
            program,
            arguments: Vec::new(),
            workspace,
            dir: workspace.path().to_owned(),
            env: BTreeMap::new(),
            timeout,
            max_output_bytes: MAX_OUTPUT_BYTES,
            interrupt,
            on_line: None,
            is_task: false,
            is_script: false,
            is_build: false,
            readable: Vec::new(),
            writable: Vec::new(),
            keeper_config: None,
        }
    }
}

#[derive(Default)]
pub struct Finished {
    /// The code is `None` if the program was killed or never started.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
    /// Whether the program passed its deadline, or the limit on its output.
    pub timed_out: bool,
    pub interrupted: bool,
    pub out_of_memory: bool,
    /// The reason why the keeper could not save what the program left.
    pub save_error: Option<String>,
    /// A failure of the program's Job that was not the program's own fault.
    pub job_error: Option<String>,
}

impl Finished {
    pub(super) fn interrupted_before_start() -> Self {
        Self {
            interrupted: true,
            ..Self::default()
        }
    }

    pub(super) fn from_job_error(message: String) -> Self {
        Self {
            job_error: Some(message),
            ..Self::default()
        }
    }

    pub(super) fn with_output(mut self, stdout: OutputReader, stderr: OutputReader) -> Self {
        let stderr = stderr.into_bytes();
        let tail = &stderr[stderr.len().saturating_sub(MAX_STDERR_BYTES)..];
        self.stderr = String::from_utf8_lossy(tail).into_owned();
        self.stdout = stdout.into_bytes();
        self
    }

    /// Returns whether the program must be interrupted if it is still running.
    pub(super) fn is_stop_requested(&self) -> bool {
        self.interrupted || self.timed_out
    }
}
