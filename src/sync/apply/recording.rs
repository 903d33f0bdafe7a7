//! Keeps a run's log while the run lasts, and stores the run in the environment's history afterwards.

use super::checkpoints;
use super::writer::Writer;
use crate::base::{CommitId, Log, Result, locked};
use crate::model::record::{Checkpoint, EnvRecord, RunMode, RunRecord, State};
use crate::rules::status::Status;
use crate::sync::services::Recording;

/// How many characters a run's id has.
const RUN_ID_LENGTH: usize = 8;

/// Starts a new log under a new run id.
pub fn begin(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    let recording = Recording {
        id: writer.store.new_id()?[..RUN_ID_LENGTH].to_owned(),
        started: writer.store.now(),
        log: Log::new(run.tools().config.limits.run_log_bytes),
    };
    locked(writer.recordings).insert(run.id.clone(), recording.clone());
    run.summary().recording = recording;
    Ok(())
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
    let action = {
        let summary = run.summary();
        let has_acted = !summary.applied.is_empty() || summary.has_run_tasks || !summary.actions.is_empty();
        if !is_news && !has_acted {
            return Ok(());
        }
        if !summary.actions.is_empty() {
            Some(summary.actions.join(", "))
        } else if matches!(run.mode, RunMode::RollBack(_)) && summary.outcome.tried_to_converge {
            Some("rollback".to_owned())
        } else {
            None
        }
    };
    if status.state == State::InProgress {
        status = Status::new(State::Pending, "interrupted before it had finished");
    }
    log_result(&status);
    let run_id = run.summary().recording.id.clone();
    record(writer, status, action, checkpoints::of_run(run, &run_id))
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
    let Status { state, message, .. } = status;
    if message.is_empty() {
        run.log(&state.to_string());
    } else {
        run.log(&format!("{state}: {message}"));
    }
    let commit = commit_of_run(writer);
    let Recording { id, started, log } = run.summary().recording.clone();
    let changes = std::mem::take(&mut run.summary().applied);
    let approvals = std::mem::take(&mut run.summary().approvals);
    run.summary().has_run_tasks = false;
    let record = RunRecord {
        id,
        env: run.id.clone(),
        commit,
        started,
        ended: writer.store.now(),
        state,
        message,
        action,
        changes,
        approvals,
        checkpoint: checkpoint.as_ref().map(|checkpoint| checkpoint.id),
    };
    let runs_kept = run.tools().config.retention.runs;
    writer
        .store
        .add_run(&record, &log.finish(&run.redactor), checkpoint.as_ref(), runs_kept)?;
    begin(writer)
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
