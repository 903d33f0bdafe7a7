//! Follows an apply whose Kubernetes Job has outlived the run that started it, so that its state is still saved.

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::apply_record::{APPLY_LOCK, ApplyRecord};
use crate::base::{Code, Diagnostic, Result};
use crate::infra::exec::{Host, Program, Ticket};
use crate::infra::vault::Vault;
use crate::model::plan::Stop;
use crate::provider::{Purpose, ResourceContext, Tools};

/// The lock in the vault that lets only one background task follow the vault's Job.
const FOLLOWER_LOCK: &str = "follower.lock";

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The pause between attempts to follow a pod that does not answer. The apply lock is free meanwhile, so that
/// `state push --force` can take it.
const RETRY_INTERVAL: Duration = Duration::from_secs(120);

/// Starts a background task that follows the vault's open Job, if there is one. The task needs no run, so the state is
/// saved even if the environment is suspended or held.
pub(super) fn reattach(vault: Vault, tools: &Tools) {
    spawn_follower(vault, tools, Duration::ZERO);
}

/// Like `reattach`, but starts after a pause. A run calls this when it gives up waiting for a Job, since there may be
/// no later run to follow the Job.
pub(super) fn reattach_later(cx: &ResourceContext) {
    spawn_follower(cx.vault.clone(), &cx.tools, RETRY_INTERVAL);
}

fn spawn_follower(vault: Vault, tools: &Tools, initial_delay: Duration) {
    if !has_open_job(&vault) {
        return;
    }
    let Ok(Some(follower_lock)) = vault.lock(FOLLOWER_LOCK) else {
        return;
    };
    let tools = tools.clone();
    tokio::spawn(async move {
        let _follower_lock = follower_lock;
        let mut delay = initial_delay;
        loop {
            let is_shutting_down = tools.shutdown.run_until_cancelled(sleep(delay)).await.is_none();
            if is_shutting_down || !has_open_job(&vault) {
                return;
            }
            delay = match follow_if_unlocked(&vault, &tools).await {
                Ok(()) => LOCK_POLL_INTERVAL,
                Err(error) => {
                    tracing::warn!("{error}");
                    RETRY_INTERVAL
                }
            };
        }
    });
}

fn has_open_job(vault: &Vault) -> bool {
    matches!(ApplyRecord::open_job(vault), Ok(Some(_)))
}

/// Follows the Job, unless the apply lock is taken. A taken lock is either about to be released, or belongs to a run
/// that follows the Job itself.
async fn follow_if_unlocked(vault: &Vault, tools: &Tools) -> Result<()> {
    let Some(_apply_lock) = vault.lock(APPLY_LOCK)? else {
        return Ok(());
    };
    follow(vault, tools, &tools.shutdown).await
}

/// Fails if the cluster is running an apply of this resource that the vault does not know of, as can happen after a
/// restore from a backup.
///
/// Only syncs and drift checks make this check. The caller must have waited for any apply that the vault does know of.
pub(super) async fn check_no_unknown_apply(program: &Program, cx: &ResourceContext) -> Result<(), Stop> {
    let Program::Container(container) = program else {
        return Ok(());
    };
    let Host::Cluster(agent) = &container.host else {
        return Ok(());
    };
    if !matches!(cx.purpose, Purpose::Sync | Purpose::Drift) {
        return Ok(());
    }
    let settled_job = ApplyRecord::settled_job(&cx.vault);
    let check = agent.ensure_no_unknown_apply(settled_job.as_deref());
    match cx.superseded.run_until_cancelled(check).await {
        Some(result) => result.map_err(Stop::Retry),
        None => Err(Stop::Superseded),
    }
}

/// Waits until the vault's open Job, if there is one, has ended and sent its state. The caller must have the apply
/// lock.
pub(super) async fn wait_for_open_job(cx: &ResourceContext) -> Result<(), Stop> {
    let Some(ticket) = ApplyRecord::open_job(&cx.vault)? else {
        return Ok(());
    };
    cx.note(&format!("waiting for an earlier apply to end, in {ticket}"));
    let Err(error) = follow(&cx.vault, &cx.tools, &cx.superseded).await else {
        return Ok(());
    };
    // There may be no later run, so a background task takes over.
    if cx.superseded.is_cancelled() {
        reattach(cx.vault.clone(), &cx.tools);
        Err(Stop::Superseded)
    } else {
        reattach_later(cx);
        Err(Stop::Retry(error))
    }
}

/// Reattaches to the vault's open Job, and saves what it sends. Fails if the Job may still have an unsaved state
/// afterwards. Cancelling `detach` stops the waiting, and leaves the Job running.
async fn follow(vault: &Vault, tools: &Tools, detach: &CancellationToken) -> Result<()> {
    let Some(mut record) = ApplyRecord::load(vault)? else {
        return Ok(());
    };
    let Some(ticket) = record.job.clone() else {
        return Ok(());
    };
    tracing::info!("reattaching to {ticket}");
    let workspace = tools.runner.workspace()?;
    record.move_to(workspace.path());
    let finished = ticket
        .clone()
        .reattach(
            Box::new(record),
            &workspace,
            (&tools.connections, &tools.gateway),
            detach,
        )
        .await?;
    if ApplyRecord::open_job(vault)?.is_some() {
        return Err(unfinished_error(&ticket, finished.save_error));
    }
    if let Some(reason) = &finished.save_error {
        tracing::warn!("after {ticket}: {reason}");
    }
    // The reason for a failure is not logged. It may quote the pod's output, and no redactor here knows the secrets of
    // the run that started the Job.
    if finished.job_error.is_some() {
        tracing::info!("{ticket} did not end well");
    } else {
        tracing::info!("{ticket} has ended");
    }
    Ok(())
}

/// Returns the error for a Job whose state has not been saved yet.
pub(super) fn unfinished_error(ticket: &Ticket, reason: Option<String>) -> Diagnostic {
    let mut message = format!("an apply in {ticket} has not handed its state over");
    if let Some(reason) = reason {
        message += &format!(": {reason}");
    }
    let help =
        "check that its pod can reach the gateway; deleting the Job, or `state push --force`, abandons that state";
    Diagnostic::error(Code::StateBusy, message).help(help)
}
