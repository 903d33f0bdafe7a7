//! Has an outsider's pull request merged and read in a separate process, before the daemon does so itself.
//!
//! The limits on input cover the ways to exhaust memory that are known. The trial covers the others: if reading the
//! pull request takes too much memory or time, or crashes, only that process ends, and the pull request is refused.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::update::PullUpdate;
use crate::base::{Code, CommitId, Diagnostic, Limits, Result, locked};
use crate::infra::exec::own_process;
use crate::infra::forge::Pull;
use crate::model::catalog::{Version, VersionId};

/// trueup runs a trial when this is its first argument.
pub const TRIAL: &str = "__trial";

/// The exit code of a trial that has passed `limits.previewMemory`.
pub const OUT_OF_MEMORY: i32 = 10;

/// The exit code of a trial that did not get as far as reading the pull request.
pub const NOT_READ: u8 = 11;

/// The processor time after which a trial is killed.
pub const MAX_CPU_SECONDS: u64 = 120;

/// What the trial's process reads from its standard input.
#[derive(Serialize, Deserialize)]
pub struct TrialRequest {
    pub mirror: PathBuf,
    pub base: CommitId,
    pub head: CommitId,
    /// The folder that is searched for specs.
    pub scope: String,
    pub limits: Limits,
    /// The frozen versions, which the pull request's environments may use.
    pub versions: Vec<(VersionId, Version)>,
}

/// The result of a pull request's last trial.
pub(super) struct Verdict {
    head: CommitId,
    base_branch: String,
    result: Result<()>,
}

impl PullUpdate {
    /// Fails if the pull request is too costly to read. Each head has one trial for each base branch.
    pub(super) async fn run_trial(&self, pull: &Pull) -> Result<()> {
        let reviewer = &self.reviewer;
        if let Some(verdict) = locked(&reviewer.trials).get(&self.number)
            && verdict.head == pull.head
            && verdict.base_branch == pull.base
        {
            return verdict.result.clone();
        }
        let interrupted = || Diagnostic::error(Code::Interrupted, "the review was cut short").help("it is tried again");
        let stage = &self.listing.stages_by_branch[&pull.base];
        let config = reviewer.config();
        let (_, ledger) = reviewer.store.intake()?;
        let request = TrialRequest {
            mirror: reviewer.mirror.path().to_owned(),
            base: self.generation.commit(stage).ok_or_else(interrupted)?.clone(),
            head: pull.head.clone(),
            scope: config.source.path.clone(),
            limits: config.limits,
            versions: ledger.0.clone().into_iter().collect(),
        };
        let status = self
            .superseded
            .run_until_cancelled(run_process(&request))
            .await
            .ok_or_else(interrupted)?
            .map_err(|error| Diagnostic::io("start a process to read", &request.mirror, error))?;
        if has_no_verdict(status) {
            let message = "the process that was to read this pull request did not finish";
            return Err(Diagnostic::error(Code::Failed, message).help("it is tried again"));
        }
        let result = judge(status, &config.limits);
        let verdict = Verdict {
            head: pull.head.clone(),
            base_branch: pull.base.clone(),
            result: result.clone(),
        };
        locked(&reviewer.trials).insert(self.number, verdict);
        result
    }
}

async fn run_process(request: &TrialRequest) -> io::Result<ExitStatus> {
    let mut process = own_process(TRIAL)?
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    if let Some(mut stdin) = process.stdin.take() {
        stdin.write_all(&serde_json::to_vec(request)?).await?;
    }
    process.wait().await
}

/// Returns whether the process ended for a reason that is not the pull request's fault.
fn has_no_verdict(status: ExitStatus) -> bool {
    let was_killed = [Signal::KILL, Signal::TERM]
        .iter()
        .any(|signal| status.signal() == Some(signal.as_raw()));
    was_killed || status.code() == Some(NOT_READ.into())
}

fn judge(status: ExitStatus, limits: &Limits) -> Result<()> {
    match status.code() {
        Some(0) => Ok(()),
        Some(OUT_OF_MEMORY) => Limits::check(
            usize::MAX,
            limits.preview_memory,
            "bytes of memory to read this pull request",
            "previewMemory",
        ),
        _ => {
            let message = format!(
                "the process that read this pull request crashed, or took over {MAX_CPU_SECONDS} s of processor time"
            );
            Err(Diagnostic::error(Code::LimitExceeded, message).help("make it smaller, and push again"))
        }
    }
}
