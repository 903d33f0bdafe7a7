//! The daemon's side of one Job: it answers the pod, and looks at the cluster whenever the pod is silent.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::archive::Room;
use super::cluster::{Jobs, Sight};
use super::wire::{self, Answer, Call, End, Order};
use super::{JobKeeper, Ticket, archive};
use crate::base::{Diagnostic, Result};
use crate::exec::output::{Follower, MAX_BYTES};
use crate::exec::{Finished, Workspace};
use crate::gateway::{Line, Request};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A pod calls every second.
const SILENCE: Duration = Duration::from_secs(2);
/// Past its program's last moment, how long a pod may be silent, and how long it may go on sending.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
pub const LONGEST_SENDING: Duration = Duration::from_secs(900);

type OnLine<'a> = Option<&'a (dyn Fn(&str) + Sync)>;

pub enum Phase {
    Starting {
        order: Box<Order>,
        packed: File,
        patience: Duration,
        /// Ends it only while it has not begun.
        unwanted: CancellationToken,
    },
    Running(Box<Order>),
    /// An earlier run gave the order.
    Reattached,
}

enum Outcome {
    Ended(End),
    /// Its program has not run, and now cannot.
    Unstarted(String),
    /// Its program may have run, and nothing more will come of it.
    Lost(String),
    /// The pod may still hold a state, so it is left for a later run to follow.
    Left(String),
}

pub struct Follow<'a> {
    jobs: Jobs,
    line: Line,
    ticket: Ticket,
    workspace: &'a Workspace,
    keeper: Option<Box<dyn JobKeeper>>,
    phase: Phase,
    /// Standard output and error, each with its reader.
    outputs: [(File, Follower); 2],
    sizes: [u64; 2],
    upload: File,
    /// When it must have started, or else when its program has been killed at the latest.
    deadline: Instant,
    heard: Instant,
    /// Why it has not started, as last seen.
    obstacle: Option<String>,
    finished: Finished,
}

impl<'a> Follow<'a> {
    pub fn new(
        jobs: Jobs,
        line: Line,
        ticket: Ticket,
        workspace: &'a Workspace,
        keeper: Option<Box<dyn JobKeeper>>,
        phase: Phase,
    ) -> Result<Self> {
        let file = || tempfile::tempfile_in(workspace.path());
        let output = || file().and_then(|file| Ok((file.try_clone()?, Follower::new(file))));
        let files = || Ok::<_, io::Error>(([output()?, output()?], file()?));
        let (outputs, upload) = files().map_err(|error| Diagnostic::io("write in", workspace.path(), error))?;
        let heard = Instant::now();
        let deadline = match &phase {
            Phase::Starting { patience, .. } => heard + *patience,
            _ => heard + (ticket.ends_by - chrono::Utc::now()).to_std().unwrap_or_default(),
        };
        let (sizes, obstacle, finished) = Default::default();
        Ok(Self {
            jobs,
            line,
            ticket,
            workspace,
            keeper,
            phase,
            outputs,
            sizes,
            upload,
            deadline,
            heard,
            obstacle,
            finished,
        })
    }

    pub async fn see_through(mut self, interrupt: &CancellationToken, on_line: OnLine<'_>) -> Result<Finished> {
        let mut looking = self.look_later();
        let (outcome, unanswered) = loop {
            let outcome = tokio::select! {
                Some(Request { body, answer }) = self.line.requests.recv() => {
                    let Some((call, bytes)) = wire::decode(&body) else { continue };
                    let reply = self.answer(call, bytes).await;
                    self.heard = Instant::now();
                    self.pass_output_on(on_line, false);
                    match reply {
                        Ok(reply) => _ = answer.send(reply),
                        Err(outcome) => break (outcome, Some(answer)),
                    }
                    None
                }
                sight = &mut looking => {
                    looking = self.look_later();
                    sight.and_then(|sight| self.judge(sight))
                }
                () = interrupt.cancelled(), if !self.finished.interrupted => self.interrupt(),
                () = sleep(LOOK_EVERY) => None,
            };
            if let Some(outcome) = outcome.or_else(|| self.called_off()).or_else(|| self.overdue()) {
                break (outcome, None);
            }
        };
        drop(looking);
        self.pass_output_on(on_line, true);
        let is_settled = self.settle(outcome);
        // Only now may the pod go: what it sent has been fsynced.
        if let Some(answer) = unanswered.filter(|_| is_settled) {
            let _ = answer.send(wire::encode(&Answer::Done, &[]));
        }
        drop(self.line);
        if is_settled {
            self.jobs.remove(&self.ticket.name).await;
        }
        Ok(self.finished.with_output(self.outputs.map(|(_, reader)| reader)))
    }

    /// Returns whether the Job may be removed.
    fn settle(&mut self, outcome: Outcome) -> bool {
        let (job, finished) = (&self.ticket, &mut self.finished);
        let keeper = self.keeper.as_mut().filter(|_| !matches!(self.phase, Phase::Starting { .. }));
        let kept = match outcome {
            Outcome::Ended(end) => {
                (finished.code, finished.out_of_memory) = (end.code, end.out_of_memory);
                finished.timed_out |= end.timed_out;
                finished.broke = (end.was_evicted && end.code != Some(0)).then(|| format!("the cluster stopped {job}"));
                keeper.map(|keeper| (keeper.end(end.code), keeper.is_settled()))
            }
            Outcome::Unstarted(why) => {
                finished.broke = Some(format!("{job} did not start: {why}"));
                keeper.map(|keeper| (keeper.lose(false), keeper.is_settled()))
            }
            Outcome::Lost(why) => {
                finished.broke = Some(format!("{job} was lost: {why}"));
                keeper.map(|keeper| (keeper.lose(true), keeper.is_settled()))
            }
            Outcome::Left(why) => {
                finished.broke = Some(format!("{job} is not followed any more: {why}"));
                keeper.map(|_| (Ok(()), false))
            }
        };
        let (result, is_settled) = kept.unwrap_or((Ok(()), true));
        finished.unsaved = result.err().map(|error| error.to_string());
        is_settled
    }

    fn interrupt(&mut self) -> Option<Outcome> {
        self.finished.interrupted = true;
        match &self.phase {
            Phase::Starting { .. } => Some(Outcome::Unstarted("it was interrupted".into())),
            Phase::Running(order) => {
                self.deadline = self.deadline.min(Instant::now() + order.grace);
                None
            }
            Phase::Reattached => Some(Outcome::Left("trueup is stopping".into())),
        }
    }

    fn called_off(&mut self) -> Option<Outcome> {
        matches!(&self.phase, Phase::Starting { unwanted, .. } if unwanted.is_cancelled()).then(|| self.interrupt())?
    }

    fn overdue(&self) -> Option<Outcome> {
        let late = Instant::now().checked_duration_since(self.deadline)?;
        if let Phase::Starting { patience, .. } = &self.phase {
            let why = self.obstacle.as_deref().unwrap_or("its pod has not called the gateway");
            return Some(Outcome::Unstarted(format!("after {}, {why}", humantime::format_duration(*patience))));
        }
        let is_over = late > LONGEST_SENDING || late.min(self.heard.elapsed()) > LONGEST_SILENCE;
        is_over.then(|| Outcome::Left("it is past its deadline, and its pod has not told how it ended".into()))
    }

    /// Apart from the loop, so that a slow cluster delays no answer to the pod.
    fn look_later(&self) -> BoxFuture<'static, Option<Sight>> {
        let (jobs, name) = (self.jobs.clone(), self.ticket.name.clone());
        let is_starting = matches!(self.phase, Phase::Starting { .. });
        let is_silent = self.heard.elapsed() > SILENCE;
        let is_slow = matches!(self.phase, Phase::Starting { patience, .. } if Instant::now() + patience / 2 + SILENCE > self.deadline);
        let looking = async move {
            sleep(LOOK_EVERY).await;
            match (is_starting || is_silent).then(|| jobs.look(&name))?.await {
                Ok(Sight::NoPod) if is_starting => {
                    Some(Sight::Pending(format!("the cluster has made no pod for it{}", jobs.complaint(&name).await)))
                }
                Ok(Sight::Creating(pod)) if is_starting => {
                    // Every pod passes through this, and events are costly to list.
                    let why = if is_slow { jobs.complaint(&pod).await } else { String::new() };
                    Some(Sight::Pending(format!("its node is still pulling an image or mounting a volume{why}")))
                }
                Ok(sight) => Some(sight),
                Err(error) => Some(Sight::Pending(error.message.clone())),
            }
        };
        looking.boxed()
    }

    fn judge(&mut self, sight: Sight) -> Option<Outcome> {
        let is_starting = matches!(self.phase, Phase::Starting { .. });
        match sight {
            Sight::Over { why, out_of_memory } => {
                self.finished.out_of_memory = out_of_memory;
                return Some(if is_starting { Outcome::Unstarted(why) } else { Outcome::Lost(why) });
            }
            Sight::Stuck(why) if is_starting => return Some(Outcome::Unstarted(why)),
            Sight::NoPod => return Some(Outcome::Lost("its pod is gone".into())),
            Sight::Pending(why) => self.obstacle = Some(why),
            Sight::Running | Sight::Creating(_) | Sight::Stuck(_) => self.obstacle = None,
        }
        None
    }

    fn pass_output_on(&mut self, on_line: OnLine<'_>, has_ended: bool) {
        for (stream, (_, reader)) in self.outputs.iter_mut().enumerate() {
            if on_line.is_none() && self.keeper.is_none() {
                reader.read();
            } else {
                let lines = reader.new_lines(has_ended);
                if let Some(keeper) = self.keeper.as_mut().filter(|_| stream == 0 && self.ticket.runner.is_some()) {
                    keeper.look(&lines, has_ended);
                }
                on_line.iter().for_each(|on_line| lines.iter().for_each(|line| on_line(line)));
            }
            self.finished.timed_out |= reader.is_full();
        }
    }

    async fn answer(&mut self, call: Call, bytes: &[u8]) -> Result<Vec<u8>, Outcome> {
        let answer = match (call, &self.phase) {
            (Call::Fetch { offset }, Phase::Starting { packed, .. }) => {
                let piece = archive::piece(packed, offset).map_err(|error| Outcome::Unstarted(error.to_string()))?;
                return Ok(wire::encode(&Answer::Done, &piece));
            }
            (Call::Start { runner }, _) => self.start(runner)?,
            (Call::Fetch { .. }, _) => Answer::Refused("this Job's program has been started already".into()),
            (_, Phase::Starting { .. }) => Answer::Refused("this Job's program has not been started".into()),
            (Call::Output { stream, offset }, _) => {
                let end = offset.saturating_add(bytes.len() as u64);
                if self.sizes.get(stream) == Some(&offset) && end <= MAX_BYTES as u64 {
                    self.outputs[stream].0.write_all_at(bytes, offset).map_err(failed)?;
                    self.sizes[stream] = end;
                }
                Answer::Heard { sizes: self.sizes, interrupt: self.finished.interrupted || self.finished.timed_out }
            }
            (Call::Upload { offset }, _) if offset > self.upload.metadata().map_err(failed)?.len() => Answer::Again,
            (Call::Upload { offset }, _) if offset > archive::MAX_BYTES => return Err(failed(archive::too_large())),
            (Call::Upload { offset }, _) => {
                self.upload.set_len(offset).and_then(|()| self.upload.write_all_at(bytes, offset)).map_err(failed)?;
                Answer::Done
            }
            (Call::Unpack { size, end }, _) => self.unpack(size, end).await?,
        };
        Ok(wire::encode(&answer, &[]))
    }

    /// The keeper has fsynced the ticket before the order leaves, and no second runner ever gets one.
    fn start(&mut self, runner: String) -> Result<Answer, Outcome> {
        self.called_off().map_or(Ok(()), Err)?;
        let is_first = self.ticket.runner.as_ref() == Some(&runner);
        let order = match &self.phase {
            Phase::Starting { order, .. } => order.clone(),
            Phase::Running(order) if is_first => return Ok(Answer::Order(order.clone())),
            Phase::Reattached if is_first => return Err(Outcome::Unstarted("trueup stopped just then".into())),
            _ => return Ok(Answer::Refused("this Job's program has been started already".into())),
        };
        let lasts = order.timeout + order.grace;
        (self.ticket.runner, self.ticket.ends_by) = (Some(runner), chrono::Utc::now() + lasts);
        (self.phase, self.deadline) = (Phase::Running(order.clone()), Instant::now() + lasts);
        if let Some(keeper) = &mut self.keeper {
            keeper.entrust(self.ticket.clone());
            keeper.begin().map_err(|error| Outcome::Unstarted(error.to_string()))?;
        }
        Ok(Answer::Order(order))
    }

    async fn unpack(&mut self, size: u64, end: Option<End>) -> Result<Answer, Outcome> {
        if self.upload.metadata().map_err(failed)?.len() != size
            || end.as_ref().is_some_and(|end| end.sizes != self.sizes)
        {
            return Ok(Answer::Again);
        }
        let (mut packed, root) = (self.upload.try_clone().map_err(failed)?, self.workspace.handle().map_err(failed)?);
        // It may send any number of archives before its last, so those must not add up.
        let kept = self.keeper.iter().flat_map(|keeper| keeper.kept().files);
        let kept = kept.filter_map(|file| archive::steps(self.workspace.path(), &file)).collect();
        let room = if end.is_some() { Room::all() } else { Room::only(kept) };
        let unpacking =
            tokio::task::spawn_blocking(move || packed.rewind().and_then(|()| archive::unpack(packed, &root, room)));
        unpacking.await.map_err(io::Error::from).flatten().map_err(failed)?;
        match end {
            None => Ok(Answer::Done),
            Some(End { unstarted: Some(why), .. }) => Err(Outcome::Unstarted(why)),
            Some(End { unsent: Some(why), .. }) => {
                Err(Outcome::Lost(format!("it could not send its workspace: {why}")))
            }
            Some(end) => Err(Outcome::Ended(end)),
        }
    }
}

/// If the fault is on this side, such as a full disk, the pod keeps what it has.
fn failed(error: io::Error) -> Outcome {
    match error.kind() {
        io::ErrorKind::InvalidData => Outcome::Lost(format!("the workspace that it sent is refused: {error}")),
        _ => Outcome::Left(format!("what it sent cannot be written: {error}")),
    }
}
