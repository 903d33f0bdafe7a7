//! Runs one environment once, from start to end: converges, checks for drift, runs actions, and records what happened.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::writer::Writer;
use super::{actions, approvals, converge, drift, module_operations, recording, rollback, schedules, settings};
use crate::base::{Diagnostic, Digest, EnvId, Result};
use crate::infra::store::Store;
use crate::model::record::{EnvRecord, RENAME_EVENT, RunMode, State};
use crate::model::resolve::{Generation, Wanted};
use crate::provider::Purpose;
use crate::rules::drift::DriftJob;
use crate::rules::rename;
use crate::rules::retry::Retry;
use crate::sync::context::Run;
use crate::sync::engine::Turn;
use crate::sync::job::{Job, Outcome, TouchedItems};
use crate::sync::progress::DAEMON;
use crate::sync::services::Services;
use crate::sync::{plan, progress};

/// What the engine gives one run.
pub struct RunRequest<'a> {
    pub id: &'a EnvId,
    pub job: Job,
    pub generation: &'a Generation,
    /// Receives the generations that are published after `generation`.
    pub latest: watch::Receiver<Arc<Generation>>,
    pub touched: &'a TouchedItems,
    pub superseded: CancellationToken,
    pub turn: Turn,
}

/// Runs one environment once. Waiting ends the run, and the outcome says when the next one is due.
pub async fn attempt(services: &Services, request: RunRequest<'_>) -> Outcome {
    let RunRequest {
        id,
        job,
        generation,
        latest,
        touched,
        superseded,
        turn,
    } = request;
    let Some(want) = generation.envs.get(id) else {
        return Outcome::default();
    };
    let store = &*services.store;
    let started = store.now();
    let before = store.env(id);
    let progress_before = progress_digest(store, id);
    let mode = store.controls().run_mode(id, want);
    if before.is_none() {
        let is_to_be_created = job.converge && matches!(want.wanted, Wanted::Present(_));
        if mode == RunMode::Suspended || (want.renamed_from.is_none() && !is_to_be_created) {
            return Outcome::default();
        }
    }

    let mut run = Run::new(services.read_only(), id, want, generation, latest, Purpose::Sync);
    run.mode = mode;
    run.superseded = superseded;
    let writer = Writer {
        run: &run,
        store,
        services,
        approve_all: job.approve_all,
        turn,
    };
    // The span has the error level so that the environment is named in the log at every verbosity.
    let span = tracing::error_span!("run", env = %id);
    let work = run_and_record(&writer, job, touched, before.as_deref());
    recording::save_while(&writer, work).instrument(span).await;

    let mut outcome = run.summary().outcome;
    outcome.progressed = progress_digest(store, id) != progress_before;
    outcome.recheck_at = run
        .record()
        .resources
        .iter()
        .filter_map(|row| row.drift.paused_until)
        .filter(|time| *time > started)
        .min();
    outcome
}

/// Returns a digest of everything about an environment that another one can be waiting for.
fn progress_digest(store: &Store, id: &EnvId) -> Option<Digest> {
    let record = store.env(id)?;
    let owned: Vec<_> = record
        .deployments
        .iter()
        .map(|(id, deployment)| (store.inventory_digest(id), &deployment.retained_items))
        .collect();
    let is_running = record.state == State::InProgress;
    Some(Digest::of(&(
        record.state.is_error(),
        is_running,
        record.reached,
        record.reached_modules_digest,
        record.outputs(),
        owned,
    )))
}

/// Does the job, records the run, and then runs the queued actions. `before` is the record as this run found it.
async fn run_and_record(writer: &Writer<'_>, job: Job, touched: &TouchedItems, before: Option<&EnvRecord>) {
    let run = writer.run;
    let log_error = |result: Result<()>| {
        if let Err(error) = result {
            tracing::error!("{}", error.redacted(&run.redactor));
        }
    };
    if let Err(error) = do_job(writer, job, touched).await {
        record_failure(writer, job, error);
    }
    if let Some(before) = before {
        log_error(approvals::explain_outdated(writer, before));
    }
    log_error(recording::record_if_notable(writer, before));
    log_error(run_actions(writer).await.and_then(|()| approvals::drop_stale(writer)));
    log_error(recording::end(writer));
    // A run has not succeeded until a restart would know that it has.
    if let Err(error) = writer.store.saved().await {
        tracing::error!("{error}");
        if writer.store.env(run.id).is_some() {
            // Only a run that converges can end the failure, so one is due even after a mere drift check.
            record_failure(writer, Job { converge: true, ..job }, error);
        }
    }
}

/// Does the work that `job` asks for. Fails only for an error that belongs to no single resource, such as a store
/// error.
async fn do_job(writer: &Writer<'_>, job: Job, touched: &TouchedItems) -> Result<()> {
    let run = writer.run;
    recording::begin(writer)?;
    rollback::drop_outdated_controls(writer)?;
    if run.mode != RunMode::Suspended {
        take_new_names(writer)?;
    }

    // A scheduled drift check converges too, which brings in what changes with no commit, such as a rotated secret.
    let is_settled = run.record().state == State::Success;
    if job.converge || (job.drift == Some(DriftJob::Scheduled) && is_settled) {
        if run.mode == RunMode::FollowGit && run.declared().is_some() {
            actions::cancel_rejected_destroy(writer)?;
            module_operations::cancel_rejected_replacements(writer)?;
        }
        if let Some(blueprint) = actions::admitted_blueprint(run)
            && settings::accept(writer, blueprint).is_ok()
        {
            schedules::queue_due_actions(writer, blueprint)?;
            actions::take_deploys_and_destroys(writer, blueprint).await?;
        }
        converge::converge(writer).await?;
    }

    let mut drift_job = job.drift;
    if drift_job.is_none() && run.record().is_restored {
        // A restored backup is trusted only once the targets have been seen to agree with it.
        drift_job = Some(DriftJob::Sync);
    }
    if let Some(drift_job) = drift_job
        && !matches!(run.want.wanted, Wanted::Removed(_))
    {
        let needs_converge = drift::check_environment(writer, drift_job, touched).await?;
        if needs_converge {
            converge_after_drift(writer, drift_job).await?;
        }
    }
    Ok(())
}

/// Converges after a drift check, or asks for a run that does. A repair can change outputs that later resources read,
/// and the repaired resource must prove its health again.
async fn converge_after_drift(writer: &Writer<'_>, job: DriftJob) -> Result<()> {
    match job {
        DriftJob::Report => {}
        DriftJob::Sync => converge::converge(writer).await?,
        // The wait for health becomes a run of its own, so that it can give way to the next repair.
        DriftJob::Scheduled | DriftJob::Watch | DriftJob::Repair => {
            writer.run.summary().outcome = Outcome::converging();
            writer.wake_by(Some(writer.store.now()));
        }
    }
    Ok(())
}

fn record_failure(writer: &Writer<'_>, job: Job, error: Diagnostic) {
    let retry = Retry::after(&error.clone().into());
    let message = error.redacted(&writer.run.redactor).to_string();
    // A failure to save is ignored, because the store itself may be what failed. The error is logged when the run is
    // recorded.
    let _ = writer.update(|record| progress::set_state(record, State::Failed, message));
    let outcome = &mut writer.run.summary().outcome;
    outcome.retry = retry;
    outcome.tried_to_converge |= job.converge;
}

/// Moves the record, and its resources, to their new names. No gate applies, since nothing changes on a target.
fn take_new_names(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    let previous_id = writer.pending_rename();
    let mut record = run.record();
    let has_renamed_resources = run
        .declared()
        .is_some_and(|declared| rename::rename_resources(&mut record, declared));
    if let Some(previous) = previous_id {
        tracing::info!("carries on from `{previous}`");
        writer.audit(DAEMON, RENAME_EVENT, json!({"from": previous.name}))?;
    }
    if previous_id.is_some() || has_renamed_resources {
        writer.store.rename(previous_id, &record)?;
    }
    Ok(())
}

/// Runs the queued workflow actions, and asks for a run when the next schedule is due.
async fn run_actions(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    let has_converged = run.summary().outcome.tried_to_converge;
    let Some(blueprint) = actions::admitted_blueprint(run) else {
        return Ok(());
    };
    if !has_converged || plan::settings::need_approval(run, blueprint) {
        return Ok(());
    }
    actions::run_workflows(writer, blueprint).await?;
    let next_due = schedules::queue_due_actions(writer, blueprint)?;
    writer.wake_by(next_due);
    // An action may have been queued while this run went on.
    if actions::has_unstarted(writer)? {
        writer.wake_by(Some(writer.store.now()));
    }
    Ok(())
}
