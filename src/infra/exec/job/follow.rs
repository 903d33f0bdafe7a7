//! The daemon's side of one Job. It replies to the pod, and asks the cluster about the pod whenever the pod is silent.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::archive::{self, UnpackLimits};
use super::cluster::JobsApi;
use super::pod_status::PodStatus;
use super::wire::{self, Assignment, DaemonReply, PodRequest, PodResult, STDOUT, StreamSizes};
use super::{JobKeeper, Ticket};
use crate::base::{Diagnostic, Result};
use crate::infra::exec::invocation::LineHandler;
use crate::infra::exec::output::{MAX_OUTPUT_BYTES, OutputReader};
use crate::infra::exec::{Finished, Workspace};
use crate::infra::gateway::{Inbox, Request};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A pod calls every second, so it counts as silent after this long.
const SILENCE_THRESHOLD: Duration = Duration::from_secs(2);
/// A pod may be silent for this long after its program's deadline.
const MAX_SILENCE_AFTER_DEADLINE: Duration = Duration::from_secs(30);
/// A pod may go on sending its results for this long after its program's deadline.
pub const MAX_UPLOAD_TIME: Duration = Duration::from_secs(900);

const ALREADY_STARTED: &str = "this Job's program has been started already";

pub enum Phase {
    /// No pod has been given the assignment yet.
    Starting {
        assignment: Box<Assignment>,
        workspace_archive: File,
        start_timeout: Duration,
        /// Cancelling this token ends the Job, but only in this phase.
        call_off: CancellationToken,
    },
    Running(Box<Assignment>),
    /// An earlier run gave out the assignment.
    Reattached,
}

/// The reason why the daemon stops following a Job.
enum Outcome {
    Ended(PodResult),
    /// The program has not run, and now it cannot.
    NotStarted(String),
    /// The program may have run, and nothing more will come from its pod.
    Lost(String),
    /// The pod may still have a state, so the Job is left for a later run to follow.
    Detached(String),
}

impl Outcome {
    /// A bad archive is the pod's fault. After a fault on this side, such as a full disk, the pod keeps what it has.
    fn from_io_error(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::InvalidData {
            Self::Lost(format!("the workspace that it sent is refused: {error}"))
        } else {
            Self::Detached(format!("what it sent cannot be written: {error}"))
        }
    }
}

/// The daemon's copy of one of the program's output streams.
struct OutputStream {
    file: File,
    size: u64,
    reader: OutputReader,
}

impl OutputStream {
    fn new(workspace: &Workspace) -> io::Result<Self> {
        let file = tempfile::tempfile_in(workspace.path())?;
        Ok(Self {
            reader: OutputReader::new(file.try_clone()?),
            file,
            size: 0,
        })
    }

    /// Ignores a chunk that does not continue the stream, or that would exceed the limit on output.
    fn append(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let new_size = offset.saturating_add(bytes.len() as u64);
        if offset == self.size && new_size <= MAX_OUTPUT_BYTES as u64 {
            self.file.write_all_at(bytes, offset)?;
            self.size = new_size;
        }
        Ok(())
    }
}

pub struct JobFollower<'a> {
    api: JobsApi,
    inbox: Inbox,
    ticket: Ticket,
    workspace: &'a Workspace,
    keeper: Option<Box<dyn JobKeeper>>,
    phase: Phase,
    streams: [OutputStream; 2],
    /// The archive that the pod is uploading.
    upload: File,
    /// Before the program starts, this is the time by which it must have started. Afterwards, this is the time by which
    /// the program has ended or been killed.
    deadline: Instant,
    last_request_at: Instant,
    /// The last known reason why the pod has not started.
    pending_reason: Option<String>,
    /// The channel for the reply to the request that ended the Job. The reply waits until the keeper has saved
    /// everything.
    final_reply: Option<oneshot::Sender<Vec<u8>>>,
    finished: Finished,
}

impl<'a> JobFollower<'a> {
    pub fn new(
        api: JobsApi,
        inbox: Inbox,
        ticket: Ticket,
        workspace: &'a Workspace,
        keeper: Option<Box<dyn JobKeeper>>,
        phase: Phase,
    ) -> Result<Self> {
        let write_error = |error: io::Error| Diagnostic::io("write in", workspace.path(), error);
        let stdout = OutputStream::new(workspace).map_err(write_error)?;
        let stderr = OutputStream::new(workspace).map_err(write_error)?;
        let upload = tempfile::tempfile_in(workspace.path()).map_err(write_error)?;
        let time_left = match &phase {
            Phase::Starting { start_timeout, .. } => *start_timeout,
            Phase::Running(_) | Phase::Reattached => (ticket.ends_by - chrono::Utc::now()).to_std().unwrap_or_default(),
        };
        let now = Instant::now();
        Ok(Self {
            api,
            inbox,
            ticket,
            workspace,
            keeper,
            phase,
            streams: [stdout, stderr],
            upload,
            deadline: now + time_left,
            last_request_at: now,
            pending_reason: None,
            final_reply: None,
            finished: Finished::default(),
        })
    }

    /// Follows the Job to its end, and deletes it unless its pod may still have a state.
    pub async fn follow(mut self, interrupt: &CancellationToken, on_line: Option<LineHandler<'_>>) -> Finished {
        let outcome = self.wait_for_outcome(interrupt, on_line).await;
        self.forward_output(on_line, true);
        let is_settled = self.record_outcome(outcome);
        // Only now may the pod exit, because what it sent has been fsynced.
        if let Some(reply_to) = self.final_reply.take()
            && is_settled
        {
            let _ = reply_to.send(wire::encode(&DaemonReply::Done, &[]));
        }
        drop(self.inbox);
        if is_settled {
            self.api.delete_job(&self.ticket.name).await;
        }
        let [stdout, stderr] = self.streams;
        self.finished.with_output(stdout.reader, stderr.reader)
    }

    async fn wait_for_outcome(&mut self, interrupt: &CancellationToken, on_line: Option<LineHandler<'_>>) -> Outcome {
        let mut status_poll = self.next_status_poll();
        loop {
            let outcome = tokio::select! {
                Some(Request { body, reply_to }) = self.inbox.requests.recv() => {
                    let Some((request, bytes)) = wire::decode(&body) else { continue };
                    let result = self.handle_request(request, bytes).await;
                    self.last_request_at = Instant::now();
                    self.forward_output(on_line, false);
                    match result {
                        Ok(reply) => {
                            let _ = reply_to.send(reply);
                            None
                        }
                        Err(outcome) => {
                            self.final_reply = Some(reply_to);
                            Some(outcome)
                        }
                    }
                }
                status = &mut status_poll => {
                    status_poll = self.next_status_poll();
                    status.and_then(|status| self.handle_status(status))
                }
                () = interrupt.cancelled(), if !self.finished.interrupted => self.handle_interrupt(),
                () = sleep(POLL_INTERVAL) => None,
            };
            if let Some(outcome) = outcome {
                return outcome;
            }
            if let Some(outcome) = self.check_called_off() {
                return outcome;
            }
            if let Some(outcome) = self.check_deadline() {
                return outcome;
            }
        }
    }

    fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Starting { .. })
    }

    /// Records the outcome in the result and with the keeper. Returns whether the Job may be deleted.
    fn record_outcome(&mut self, outcome: Outcome) -> bool {
        self.finished.job_error = self.job_error(&outcome);
        if let Outcome::Ended(result) = &outcome {
            self.finished.code = result.code;
            self.finished.out_of_memory = result.out_of_memory;
            self.finished.timed_out |= result.timed_out;
        }
        // A keeper has nothing to finish before the assignment is given out.
        if self.is_starting() {
            return true;
        }
        let Some(keeper) = &mut self.keeper else {
            return true;
        };
        let saved = match outcome {
            Outcome::Ended(result) => keeper.end(result.code),
            Outcome::NotStarted(_) => keeper.lose(false),
            Outcome::Lost(_) => keeper.lose(true),
            Outcome::Detached(_) => return false,
        };
        self.finished.save_error = saved.err().map(|error| error.to_string());
        keeper.is_settled()
    }

    fn job_error(&self, outcome: &Outcome) -> Option<String> {
        let job = &self.ticket;
        match outcome {
            Outcome::Ended(result) if result.was_evicted && result.code != Some(0) => {
                Some(format!("the cluster stopped {job}"))
            }
            Outcome::Ended(_) => None,
            Outcome::NotStarted(reason) => Some(format!("{job} did not start: {reason}")),
            Outcome::Lost(reason) => Some(format!("{job} was lost: {reason}")),
            Outcome::Detached(reason) => Some(format!("{job} is not followed any more: {reason}")),
        }
    }

    fn handle_interrupt(&mut self) -> Option<Outcome> {
        self.finished.interrupted = true;
        match &self.phase {
            Phase::Starting { .. } => Some(Outcome::NotStarted("it was interrupted".into())),
            // The pod learns of the interrupt from the reply to its next heartbeat.
            Phase::Running(assignment) => {
                self.deadline = self.deadline.min(Instant::now() + assignment.grace);
                None
            }
            Phase::Reattached => Some(Outcome::Detached("trueup is stopping".into())),
        }
    }

    fn check_called_off(&mut self) -> Option<Outcome> {
        match &self.phase {
            Phase::Starting { call_off, .. } if call_off.is_cancelled() => self.handle_interrupt(),
            _ => None,
        }
    }

    fn check_deadline(&self) -> Option<Outcome> {
        let overdue = Instant::now().checked_duration_since(self.deadline)?;
        if let Phase::Starting { start_timeout, .. } = &self.phase {
            let waited = humantime::format_duration(*start_timeout);
            let reason = self
                .pending_reason
                .as_deref()
                .unwrap_or("its pod has not called the gateway");
            return Some(Outcome::NotStarted(format!("after {waited}, {reason}")));
        }
        let silence_since_deadline = overdue.min(self.last_request_at.elapsed());
        if overdue > MAX_UPLOAD_TIME || silence_since_deadline > MAX_SILENCE_AFTER_DEADLINE {
            return Some(Outcome::Detached(
                "it is past its deadline, and its pod has not told how it ended".into(),
            ));
        }
        None
    }

    /// Returns a future that waits for a moment, and then fetches the pod's status if it is starting or silent.
    ///
    /// The future does not borrow the follower, so that a slow cluster delays no reply to the pod.
    fn next_status_poll(&self) -> BoxFuture<'static, Option<PodStatus>> {
        let api = self.api.clone();
        let job_name = self.ticket.name.clone();
        let is_starting = self.is_starting();
        let is_silent = self.last_request_at.elapsed() > SILENCE_THRESHOLD;
        let is_slow_to_start = match self.phase {
            Phase::Starting { start_timeout, .. } => {
                Instant::now() + start_timeout / 2 + SILENCE_THRESHOLD > self.deadline
            }
            Phase::Running(_) | Phase::Reattached => false,
        };
        let poll = async move {
            sleep(POLL_INTERVAL).await;
            if !is_starting && !is_silent {
                return None;
            }
            match api.status_of(&job_name).await {
                Ok(status) if is_starting => Some(explain_slow_start(&api, &job_name, status, is_slow_to_start).await),
                Ok(status) => Some(status),
                Err(error) => Some(PodStatus::Pending(error.message.clone())),
            }
        };
        poll.boxed()
    }

    fn handle_status(&mut self, status: PodStatus) -> Option<Outcome> {
        match status {
            PodStatus::Ended { reason, out_of_memory } => {
                self.finished.out_of_memory = out_of_memory;
                if self.is_starting() {
                    Some(Outcome::NotStarted(reason))
                } else {
                    Some(Outcome::Lost(reason))
                }
            }
            PodStatus::Stuck(reason) if self.is_starting() => Some(Outcome::NotStarted(reason)),
            PodStatus::NoPod => Some(Outcome::Lost("its pod is gone".into())),
            PodStatus::Pending(reason) => {
                self.pending_reason = Some(reason);
                None
            }
            PodStatus::Running | PodStatus::Creating { .. } | PodStatus::Stuck(_) => {
                self.pending_reason = None;
                None
            }
        }
    }

    /// Passes new lines of output to the keeper and to the caller's handler.
    fn forward_output(&mut self, on_line: Option<LineHandler<'_>>, has_ended: bool) {
        let wants_lines = on_line.is_some() || self.keeper.is_some();
        let has_started = self.ticket.runner_id.is_some();
        for (index, stream) in self.streams.iter_mut().enumerate() {
            if wants_lines {
                let lines = stream.reader.new_lines(has_ended);
                if index == STDOUT
                    && has_started
                    && let Some(keeper) = &mut self.keeper
                {
                    keeper.look(&lines, has_ended);
                }
                if let Some(on_line) = on_line {
                    for line in &lines {
                        on_line(line);
                    }
                }
            } else {
                stream.reader.catch_up();
            }
            self.finished.timed_out |= stream.reader.is_full();
        }
    }

    fn output_sizes(&self) -> StreamSizes {
        self.streams.each_ref().map(|stream| stream.size)
    }

    /// Returns the encoded reply, or the outcome if this request ends the Job.
    async fn handle_request(&mut self, request: PodRequest, bytes: &[u8]) -> Result<Vec<u8>, Outcome> {
        let reply = match request {
            PodRequest::Fetch { offset } => return self.send_workspace_chunk(offset),
            PodRequest::Start { runner_id } => self.give_assignment(runner_id)?,
            _ if self.is_starting() => DaemonReply::Refused("this Job's program has not been started".into()),
            PodRequest::Output { stream, offset } => self
                .receive_output(stream, offset, bytes)
                .map_err(Outcome::from_io_error)?,
            PodRequest::Upload { offset } => self.receive_upload(offset, bytes).map_err(Outcome::from_io_error)?,
            PodRequest::Unpack { size, result } => self.accept_archive(size, result).await?,
        };
        Ok(wire::encode(&reply, &[]))
    }

    fn send_workspace_chunk(&self, offset: u64) -> Result<Vec<u8>, Outcome> {
        let Phase::Starting { workspace_archive, .. } = &self.phase else {
            return Ok(wire::encode(&DaemonReply::Refused(ALREADY_STARTED.into()), &[]));
        };
        let chunk =
            archive::read_chunk(workspace_archive, offset).map_err(|error| Outcome::NotStarted(error.to_string()))?;
        Ok(wire::encode(&DaemonReply::Done, &chunk))
    }

    /// Gives the assignment to a runner, which is the trueup process in a pod. The keeper fsyncs the ticket before the
    /// assignment is sent, and no second runner is ever given the assignment.
    fn give_assignment(&mut self, runner_id: String) -> Result<DaemonReply, Outcome> {
        if let Some(outcome) = self.check_called_off() {
            return Err(outcome);
        }
        // A runner asks again only if the first reply never reached it.
        let is_repeat = self.ticket.runner_id.as_ref() == Some(&runner_id);
        let assignment = match &self.phase {
            Phase::Starting { assignment, .. } => assignment.clone(),
            Phase::Running(assignment) if is_repeat => return Ok(DaemonReply::Assignment(assignment.clone())),
            Phase::Reattached if is_repeat => return Err(Outcome::NotStarted("trueup stopped just then".into())),
            Phase::Running(_) | Phase::Reattached => return Ok(DaemonReply::Refused(ALREADY_STARTED.into())),
        };
        let max_duration = assignment.timeout + assignment.grace;
        self.ticket.runner_id = Some(runner_id);
        self.ticket.ends_by = chrono::Utc::now() + max_duration;
        self.phase = Phase::Running(assignment.clone());
        self.deadline = Instant::now() + max_duration;
        if let Some(keeper) = &mut self.keeper {
            keeper.entrust(self.ticket.clone());
            keeper.begin().map_err(|error| Outcome::NotStarted(error.to_string()))?;
        }
        Ok(DaemonReply::Assignment(assignment))
    }

    fn receive_output(&mut self, index: usize, offset: u64, bytes: &[u8]) -> io::Result<DaemonReply> {
        if let Some(stream) = self.streams.get_mut(index) {
            stream.append(offset, bytes)?;
        }
        Ok(DaemonReply::Received {
            sizes: self.output_sizes(),
            interrupt: self.finished.is_stop_requested(),
        })
    }

    fn receive_upload(&mut self, offset: u64, bytes: &[u8]) -> io::Result<DaemonReply> {
        if offset > self.upload.metadata()?.len() {
            return Ok(DaemonReply::Resend);
        }
        if offset > archive::MAX_ARCHIVE_BYTES {
            return Err(archive::too_large());
        }
        self.upload.set_len(offset)?;
        self.upload.write_all_at(bytes, offset)?;
        Ok(DaemonReply::Done)
    }

    /// Unpacks the uploaded archive, if all of it has arrived. An archive that comes with a result ends the Job.
    async fn accept_archive(&mut self, size: u64, result: Option<PodResult>) -> Result<DaemonReply, Outcome> {
        let uploaded = self.upload.metadata().map_err(Outcome::from_io_error)?.len();
        let lacks_output = result
            .as_ref()
            .is_some_and(|result| result.output_sizes != self.output_sizes());
        if uploaded != size || lacks_output {
            return Ok(DaemonReply::Resend);
        }
        let Some(result) = result else {
            // A pod may send any number of archives before its last. The earlier archives may only replace the kept
            // files, so that repeated uploads cannot use more and more disk space.
            let limits = UnpackLimits::only(self.kept_files());
            self.unpack_upload(limits).await.map_err(Outcome::from_io_error)?;
            return Ok(DaemonReply::Done);
        };
        self.unpack_upload(UnpackLimits::any_path())
            .await
            .map_err(Outcome::from_io_error)?;
        if let Some(reason) = result.start_error {
            return Err(Outcome::NotStarted(reason));
        }
        if let Some(reason) = result.pack_error {
            return Err(Outcome::Lost(format!("it could not send its workspace: {reason}")));
        }
        Err(Outcome::Ended(result))
    }

    fn kept_files(&self) -> Vec<archive::EntryPath> {
        match &self.keeper {
            Some(keeper) => archive::entry_paths(self.workspace.path(), &keeper.kept().files),
            None => Vec::new(),
        }
    }

    async fn unpack_upload(&mut self, limits: UnpackLimits) -> io::Result<()> {
        let mut upload = self.upload.try_clone()?;
        let root = self.workspace.open_root()?;
        let unpacking = tokio::task::spawn_blocking(move || {
            upload.rewind()?;
            archive::unpack(upload, &root, limits)
        });
        unpacking.await?
    }
}

/// Turns the routine states of a starting pod into `Pending`, with a reason to show if the start times out.
async fn explain_slow_start(api: &JobsApi, job_name: &str, status: PodStatus, is_slow: bool) -> PodStatus {
    match status {
        PodStatus::NoPod => {
            let warning = api.last_warning(job_name).await;
            PodStatus::Pending(format!("the cluster has made no pod for it{warning}"))
        }
        PodStatus::Creating { pod_name } => {
            // Every pod passes through this state, and events are costly to list.
            let warning = if is_slow {
                api.last_warning(&pod_name).await
            } else {
                String::new()
            };
            PodStatus::Pending(format!(
                "its node is still pulling an image or mounting a volume{warning}"
            ))
        }
        other => other,
    }
}
