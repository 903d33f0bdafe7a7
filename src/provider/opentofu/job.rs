//! An apply whose Job has outlived the run that began it.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::custody::{APPLY_LOCK, Custody};
use crate::base::{Diagnostic, Json, Result};
use crate::exec::{JobKeeper, Ticket};
use crate::plan::Stop;
use crate::provider::{Cx, Tools};
use crate::vault::Vault;

pub fn job_keeper(custody: Json) -> Option<Box<dyn JobKeeper>> {
    Some(Box::new(serde_json::from_value::<Custody>(custody).ok()?))
}

/// Follows it apart from any run, so that the state is saved even if the environment is suspended or held.
pub fn reattach(vault: Vault, tools: &Tools) {
    let Ok(Some(_)) = Custody::in_job(&vault) else { return };
    let tools = tools.clone();
    tokio::spawn(async move {
        let following = async {
            // The lock is free in a moment, unless a run has come first and follows the Job itself.
            while Custody::in_job(&vault)?.is_some() && !tools.shutdown.is_cancelled() {
                match vault.lock(APPLY_LOCK)? {
                    Some(_lock) => return follow(&vault, &tools, &tools.shutdown).await,
                    None => tokio::time::sleep(Duration::from_millis(500)).await,
                }
            }
            Ok(())
        };
        if let Err(error) = following.await {
            tracing::warn!("{error}");
        }
    });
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
    followed.map_err(Stop::Retry)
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
