//! Keeps a run's log while the run lasts, and stores the run in the environment's history afterwards.
//!
//! A run that is doing something is also saved as it goes, as a run that was interrupted. If the process dies, that is
//! the form in which it stays.

use std::time::Duration;

use super::checkpoints;
use super::writer::Writer;
use crate::base::{CommitId, Log, Result, locked};
use crate::model::record::{Checkpoint, EnvRecord, Failure, RunMode, RunRecord, State};
use crate::rules::status::Status;
use crate::sync::context::LogProgress;
use crate::sync::services::Recording;

/// How many characters a run's id has.
const RUN_ID_LENGTH: usize = 8;

const INTERRUPTED: &str = "interrupted before it had finished";

/// How often a run that is under way is saved, if its log is short and has grown.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// Each save masks and writes the whole log again, so the interval is longer by a second for this many bytes of it.
const BYTES_PER_SECOND: usize = 1 << 20;

/// Starts a new log under a new run id.
pub fn begin(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    let recording = Recording {
        id: writer.store.new_id()?[..RUN_ID_LENGTH].to_owned(),
        started: writer.store.now(),
        log: Log::new(run.tools().config.limits.run_log_bytes),
        orders: Vec::new(),
    };
    locked(&writer.services.recordings).insert(run.id.clone(), recording.clone());
    run.summary().recording = recording;
    drop_unfinished(writer)
}

/// Notes that the run carries out a queued action, so that its log can be found by the action's id.
pub fn note_order(writer: &Writer<'_>, order: &str) {
    let recording = {
        let mut summary = writer.run.summary();
        summary.recording.orders.push(order.to_owned());
        summary.recording.clone()
    };
    locked(&writer.services.recordings).insert(writer.run.id.clone(), recording);
}

fn drop_unfinished(writer: &Writer<'_>) -> Result<()> {
    let was_saved = writer.run.summary().saved_log.take().is_some();
    if was_saved {
        writer.store.drop_unfinished_run(writer.run.id)?;
    }
    Ok(())
}

/// Does `work`, and meanwhile saves the run from time to time.
pub async fn save_while(writer: &Writer<'_>, work: impl Future<Output = ()>) {
    let save_repeatedly = async {
        loop {
            let extra_seconds = writer.run.summary().recording.log.bytes() / BYTES_PER_SECOND;
            tokio::time::sleep(SAVE_INTERVAL + Duration::from_secs(extra_seconds as u64)).await;
            if has_unsaved_progress(writer) {
                // The end of the run reports a failure of the store.
                let _ = save_unfinished(writer);
            }
        }
    };
    tokio::select! {
        biased;
        () = work => {}
        () = save_repeatedly => {}
    }
}

/// A run that only checks or waits is not saved, so that an idle daemon writes nothing.
fn has_unsaved_progress(writer: &Writer<'_>) -> bool {
    let is_in_progress = writer.run.record().state == State::InProgress;
    let progress = log_progress(writer);
    match writer.run.summary().saved_log {
        Some(saved) => progress != saved,
        None => is_in_progress && progress.lines > 0,
    }
}

fn log_progress(writer: &Writer<'_>) -> LogProgress {
    LogProgress {
        lines: writer.run.summary().recording.log.line_count(),
        known_secrets: writer.run.redactor.secret_count(),
    }
}

/// Saves the run again if a secret has become known since it was saved, because its log may show that secret.
pub fn mask_saved_log(writer: &Writer<'_>) -> Result<()> {
    let saved = writer.run.summary().saved_log;
    if saved.is_some_and(|saved| saved.known_secrets != writer.run.redactor.secret_count()) {
        save_unfinished(writer)?;
    }
    Ok(())
}

/// Saves the run before its first effect, so that no effect is ever made by a run that a crash would erase.
pub fn save_before_effect(writer: &Writer<'_>) -> Result<()> {
    let is_saved = writer.run.summary().saved_log.is_some();
    if is_saved {
        mask_saved_log(writer)
    } else {
        save_unfinished(writer)
    }
}

fn save_unfinished(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    let action = action_of_run(writer);
    let record = run_record(writer, Status::new(State::Pending, INTERRUPTED), action);
    let progress = log_progress(writer);
    run.summary().saved_log = Some(progress);
    let log = run.summary().recording.log.clone();
    writer.store.save_unfinished_run(&record, &log.masked(&run.redactor))
}

/// Ends the last recording of a run. What is still unrecorded by now is an action that was cut short, if it is anything.
pub fn end(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    let is_saved = run.summary().saved_log.is_some();
    let result = if is_saved && run.superseded.is_cancelled() {
        record(writer, Status::new(State::Pending, INTERRUPTED), None, None)
    } else {
        drop_unfinished(writer)
    };
    locked(&writer.services.recordings).remove(run.id);
    result
}

/// Stores the run, unless it did nothing and ended like the one before. `before` is the record as this run found it.
pub fn record_if_notable(writer: &Writer<'_>, before: Option<&EnvRecord>) -> Result<()> {
    let run = writer.run;
    let (mut status, is_news) = {
        let record = run.record();
        let is_same = |old: &EnvRecord| {
            old.state == record.state && old.message == record.message && old.attempted == record.attempted
        };
        (
            Status::new(record.state, &record.message),
            record.state != State::InProgress && !before.is_some_and(is_same),
        )
    };
    // A retry keeps showing the earlier result while it runs, so its state does not show that it was cut short.
    let is_stopping = run.tools().shutdown.is_cancelled() && run.summary().was_superseded;
    let is_notable = {
        let summary = run.summary();
        let has_acted = !summary.applied.is_empty() || summary.has_run_tasks || !summary.actions.is_empty();
        is_news || has_acted || (is_stopping && summary.recording.log.line_count() > 0)
    };
    if !is_notable {
        return drop_unfinished(writer);
    }
    if status.state == State::InProgress || is_stopping {
        status = Status::new(State::Pending, INTERRUPTED);
    }
    let action = action_of_run(writer);
    log_result(&status);
    let run_id = run.summary().recording.id.clone();
    // A run that only repairs drift may end while an earlier failure lasts, and its log says nothing about that.
    let is_only_repair = run.summary().is_only_repair();
    if status.state == State::Failed && (is_news || !is_only_repair) {
        note_failure(writer, &run_id);
    }
    record(writer, status, action, checkpoints::of_run(run, &run_id))
}

fn note_failure(writer: &Writer<'_>, run_id: &str) {
    // If the store cannot be written, recording the run reports that.
    let _ = writer.update(|record| {
        let since = record
            .failure
            .as_ref()
            .map_or(writer.store.now(), |failure| failure.since);
        let run = run_id.to_owned();
        record.failure = Some(Failure {
            since,
            run,
            message: record.message.clone(),
        });
    });
}

/// Names the actions that the run has carried out, if there are any.
fn action_of_run(writer: &Writer<'_>) -> Option<String> {
    let summary = writer.run.summary();
    if !summary.actions.is_empty() {
        Some(summary.actions.join(", "))
    } else if matches!(writer.run.mode, RunMode::RollBack(_)) && summary.outcome.tried_to_converge {
        Some("rollback".to_owned())
    } else {
        None
    }
}

fn log_result(Status { state, message, .. }: &Status) {
    match state {
        State::Failed | State::Held => tracing::error!("{state}: {message}"),
        State::Suspended => tracing::warn!("rolled back"),
        State::Waiting => tracing::warn!("waiting: {message}"),
        _ if message.is_empty() => tracing::info!("{state}"),
        _ => tracing::info!("{message}"),
    }
}

/// Stores what has happened since the recording began, and begins the next recording.
pub fn record(
    writer: &Writer<'_>,
    status: Status,
    action: Option<String>,
    checkpoint: Option<Checkpoint>,
) -> Result<()> {
    let run = writer.run;
    if status.message.is_empty() {
        run.log(&status.state.to_string());
    } else {
        run.log(&format!("{}: {}", status.state, status.message));
    }
    let record = RunRecord {
        checkpoint: checkpoint.as_ref().map(|checkpoint| checkpoint.id),
        ..run_record(writer, status, action)
    };
    let log = {
        let mut summary = run.summary();
        summary.applied.clear();
        summary.approvals.clear();
        summary.has_run_tasks = false;
        summary.repairs = 0;
        summary.recording.log.clone()
    };
    let runs_kept = run.tools().config.retention.runs;
    writer
        .store
        .add_run(&record, &log.masked(&run.redactor), checkpoint.as_ref(), runs_kept)?;
    begin(writer)
}

/// Returns the record of the run as if it ended now, with no checkpoint.
fn run_record(writer: &Writer<'_>, status: Status, action: Option<String>) -> RunRecord {
    let commit = commit_of_run(writer);
    let cause = writer.run.record().cause.clone();
    let cause = cause.filter(|cause| !cause.is_external && !cause.is_guess && writer.run.mode == RunMode::FollowGit);
    let summary = writer.run.summary();
    RunRecord {
        cause: cause.and_then(|cause| cause.commit),
        id: summary.recording.id.clone(),
        env: writer.run.id.clone(),
        commit,
        started: summary.recording.started,
        ended: writer.store.now(),
        state: status.state,
        message: status.message,
        action,
        changes: summary.applied.clone(),
        approvals: summary.approvals.clone(),
        checkpoint: None,
        is_repair: summary.is_only_repair(),
        orders: summary.recording.orders.clone(),
    }
}

/// Returns the commit that the run applied. A rollback may have been requested, or ended, while the run went on.
fn commit_of_run(writer: &Writer<'_>) -> Option<CommitId> {
    let run = writer.run;
    match (run.mode, writer.store.controls().rollback(run.id, run.want)) {
        (RunMode::FollowGit, _) | (RunMode::Suspended, None) => run.generation.commit(&run.want.stage).cloned(),
        (_, Some(rollback)) => rollback.commit.clone(),
        (RunMode::RollBack(_), None) => run.record().commit.clone(),
    }
}
