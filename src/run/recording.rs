//! A run's log while it lasts, and its record afterwards.

use std::collections::HashMap;

use super::{Run, locked};
use crate::base::{EnvId, Log, Result, Timestamp};
use crate::record::{Checkpoint, Course, RunRecord, State};
use crate::seams::Utc;
use crate::vault::random_id;

#[derive(Clone, Default)]
pub struct Recording {
    pub id: String,
    pub started: Timestamp,
    pub log: Log,
}

pub type Recordings = HashMap<EnvId, Recording>;

impl Run<'_> {
    pub(super) fn begin_recording(&self) -> Result<()> {
        let log = Log::new(self.services.tools.config.limits.run_log_bytes);
        let recording = Recording { id: random_id()?[..8].to_owned(), started: Utc::now(), log };
        locked(&self.services.recordings).insert(self.id.clone(), recording.clone());
        *locked(&self.recording) = recording;
        Ok(())
    }

    pub(super) fn say(&self, text: &str) {
        locked(&self.recording).log.say(Utc::now(), "", &self.redactor.redact(text));
    }

    /// Saves what has happened since the recording began, and begins the next.
    pub(super) fn record_run(
        &self,
        state: State,
        message: String,
        action: Option<String>,
        healthy: Option<Checkpoint>,
    ) -> Result<()> {
        self.say(&if message.is_empty() { state.to_string() } else { format!("{state}: {message}") });
        let Recording { id, started, log } = locked(&self.recording).clone();
        let (changes, approvals) = {
            let mut tally = locked(&self.tally);
            tally.has_run_tasks = false;
            (std::mem::take(&mut tally.applied), std::mem::take(&mut tally.approvals))
        };
        // A rollback may have been ordered, or ended, while this run went on.
        let commit = match (self.course, self.store().holds().rollback(self.id, self.want)) {
            (Course::Follow, _) | (Course::Stay, None) => self.generation.commit(&self.want.stage).cloned(),
            (_, Some(rollback)) => rollback.commit.clone(),
            (Course::RollBack(_), None) => locked(&self.record).commit.clone(),
        };
        let (env, ended, checkpoint) = (self.id.clone(), Utc::now(), healthy.as_ref().map(|one| one.id));
        let run = RunRecord { id, env, commit, started, ended, state, message, action, changes, approvals, checkpoint };
        let kept = self.services.tools.config.retention.runs;
        self.store().add_run(&run, &log.finish(&self.redactor), healthy.as_ref(), kept)?;
        self.begin_recording()
    }
}
