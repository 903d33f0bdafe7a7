//! An apply whose Job has outlived the run that began it.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::custody::{APPLY_LOCK, Custody};
use crate::base::{Diagnostic, Json, Result};
use crate::exec::{Host, JobKeeper, Program, Ticket};
use crate::plan::Stop;
use crate::provider::{Cx, Purpose, Tools};
use crate::vault::Vault;

/// Held by the one task that follows a vault's Job between runs.
const FOLLOWER_LOCK: &str = "follower.lock";
const LOCK_POLL: Duration = Duration::from_millis(500);
/// Between waits for a silent pod, so that `state push --force` can get the lock.
const PAUSE: Duration = Duration::from_secs(120);

pub fn job_keeper(custody: Json) -> Option<Box<dyn JobKeeper>> {
    Some(Box::new(serde_json::from_value::<Custody>(custody).ok()?))
}

/// Follows it apart from any run, so that the state is saved even if the environment is suspended or held.
pub fn reattach(vault: Vault, tools: &Tools) {
    keep_following(vault, tools, Duration::ZERO);
}

/// For a Job that a run has just given up waiting for. No other run may come.
pub(super) fn reattach_later(cx: &Cx) {
    keep_following(cx.vault.clone(), &cx.tools, PAUSE);
}

fn keep_following(vault: Vault, tools: &Tools, mut pause: Duration) {
    let Ok(Some(_)) = Custody::in_job(&vault) else { return };
    let Ok(Some(only)) = vault.lock(FOLLOWER_LOCK) else { return };
    let tools = tools.clone();
    tokio::spawn(async move {
        let _only = only;
        while tools.shutdown.run_until_cancelled(tokio::time::sleep(pause)).await.is_some()
            && matches!(Custody::in_job(&vault), Ok(Some(_)))
        {
            let following = async {
                // The lock is free in a moment, unless a run has come first and follows the Job itself.
                let Some(_lock) = vault.lock(APPLY_LOCK)? else { return Ok(()) };
                follow(&vault, &tools, &tools.shutdown).await
            };
            let followed = following.await.inspect_err(|error| tracing::warn!("{error}"));
            pause = if followed.is_ok() { LOCK_POLL } else { PAUSE };
        }
    });
}

/// Before a sync or a drift check plans. The caller has awaited the end of any apply that the vault knows of.
pub(super) async fn ensure_alone(program: &Program, cx: &Cx) -> Result<(), Stop> {
    let Program::Container(container) = program else { return Ok(()) };
    let (Host::Cluster(agent), Purpose::Sync | Purpose::Drift) = (&container.host, cx.purpose) else { return Ok(()) };
    let settled = Custody::settled_job(&cx.vault);
    let asked = cx.superseded.run_until_cancelled(agent.ensure_alone(settled.as_deref())).await;
    asked.ok_or(Stop::Superseded)?.map_err(Stop::Retry)
}

/// The caller holds the apply's lock.
pub(super) async fn await_end(cx: &Cx) -> Result<(), Stop> {
    let Some((_, ticket)) = Custody::in_job(&cx.vault)? else { return Ok(()) };
    cx.note(&format!("waiting for an earlier apply to end, in {ticket}"));
    let followed = follow(&cx.vault, &cx.tools, &cx.superseded).await;
    if followed.is_err() && cx.superseded.is_cancelled() {
        // No other run need follow this one.
        reattach(cx.vault.clone(), &cx.tools);
        return Err(Stop::Superseded);
    }
    followed.inspect_err(|_| reattach_later(cx)).map_err(Stop::Retry)
}

/// It is an error if the Job may still hold a state afterwards.
async fn follow(vault: &Vault, tools: &Tools, leave: &CancellationToken) -> Result<()> {
    let Some((mut custody, ticket)) = Custody::in_job(vault)? else { return Ok(()) };
    tracing::info!("reattaching to {ticket}");
    let workspace = tools.runner.workspace()?;
    custody.move_to(workspace.path());
    let finished =
        ticket.clone().reattach(Box::new(custody), &workspace, (&tools.connections, &tools.gateway), leave).await?;
    // `broke` is not shown: it may quote the pod, and no redactor knows that run's secrets.
    if Custody::in_job(vault)?.is_some() {
        return Err(unfinished(&ticket, finished.unsaved));
    }
    finished.unsaved.iter().for_each(|why| tracing::warn!("after {ticket}: {why}"));
    tracing::info!("{ticket} {}", if finished.broke.is_some() { "did not end well" } else { "has ended" });
    Ok(())
}

pub(super) fn unfinished(ticket: &Ticket, why: Option<String>) -> Diagnostic {
    let why = why.map(|why| format!(": {why}")).unwrap_or_default();
    Diagnostic::error("state-busy", format!("an apply in {ticket} has not handed its state over{why}"))
        .help("see that its pod can reach the gateway; deleting the Job, or `state push --force`, gives that state up")
}
