//! Renders a checkout, or plans what it would change. Nothing here applies anything.

use std::sync::Arc;

use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::read::DiagnosticScope;
use super::{Checkout, LoadedCheckout, Scratch, load_with_state, load_without_state};
use crate::app::{Setup, interrupted, select};
use crate::base::{Code, Diagnostic, Result};
use crate::infra::git::Mirror;
use crate::provider::Tools;
use crate::sync::{self, Services};
use crate::view::Report;

/// Shows what would be applied for the named environments, without asking any target.
pub async fn render(
    setup: &Setup,
    checkout: Checkout,
    env_names: &[String],
    shutdown: &CancellationToken,
) -> Result<Report> {
    let scratch = Scratch::new(setup)?;
    let (mut loaded, tools) = load_without_state(setup, checkout, Some(scratch.mirror.clone()), shutdown).await?;
    let generation = &loaded.intake.generation;
    let ids = select(generation, env_names)?;
    let views = join_all(ids.iter().map(|id| sync::render(&tools, generation, id))).await;
    Ok(loaded.report(views, diagnostic_scope(env_names)))
}

/// Plans against the targets and the state folder's records.
pub async fn plan(services: &Services, mirror: &Mirror, checkout: Checkout, env_names: &[String]) -> Result<Report> {
    let loaded = load_with_state(services, mirror, checkout).await?;
    let tools = Tools {
        blobs: loaded.blobs.clone(),
        ..services.tools.clone()
    };
    preview(Services::new(services.store.clone(), tools), loaded, env_names).await
}

/// Plans against the targets when there is no state folder.
///
/// Without an inventory the plan cannot show prunes, and a module has a state only if it has a backend of its own.
pub async fn plan_without_state(
    setup: &Setup,
    checkout: Checkout,
    env_names: &[String],
    shutdown: &CancellationToken,
) -> Result<Report> {
    let scratch = Scratch::new(setup)?;
    let empty_store = scratch.store()?;
    let (loaded, tools) = load_without_state(setup, checkout, Some(scratch.mirror.clone()), shutdown).await?;
    let mut report = preview(Services::new(empty_store, tools), loaded, env_names).await?;
    report.add_diagnostics([no_state_notice(setup)]);
    Ok(report)
}

/// Plans without asking any target, by comparing the checkout's rendering with that of its base, or else of `HEAD`.
pub async fn plan_offline(
    setup: &Setup,
    mut checkout: Checkout,
    env_names: &[String],
    shutdown: &CancellationToken,
) -> Result<Report> {
    // Before the first commit there is no `HEAD`. Then there is no base either, and everything shows as new.
    if let Some(base) = &checkout.base {
        tracing::info!("comparing with {base}, and not with what runs");
    } else if let Some(head) = Mirror::discover(&checkout.root).and_then(|(local, _)| local.resolve("HEAD")) {
        tracing::info!("comparing with HEAD, and not with what runs");
        checkout.base = Some(head.0);
    }

    let scratch = Scratch::new(setup)?;
    let (mut loaded, tools) = load_without_state(setup, checkout, Some(scratch.mirror.clone()), shutdown).await?;
    let generation = &loaded.intake.generation;
    let base = loaded.base_generation.clone().unwrap_or_default();
    let ids = select(generation, env_names)?;
    let views = join_all(ids.iter().map(|id| sync::plan_offline(&tools, &base, generation, id))).await;
    Ok(loaded.report(views, diagnostic_scope(env_names)))
}

async fn preview(services: Services, mut loaded: LoadedCheckout, env_names: &[String]) -> Result<Report> {
    let generation = Arc::new(loaded.intake.generation.clone());
    let ids = select(&generation, env_names)?;
    let previews = sync::fleet::preview_with_readers(services.read_only(), &generation, &ids).await;
    // Shutdown cuts previews short, and a partial plan must not be shown as a whole one.
    if services.tools.shutdown.is_cancelled() {
        return Err(interrupted());
    }
    let disputes = sync::fleet::disputes(&generation, previews.iter());
    let views = previews
        .into_iter()
        .map(|preview| (preview.view, preview.diagnostics))
        .collect();
    let mut report = loaded.report(views, diagnostic_scope(env_names));
    report.add_diagnostics(disputes);
    Ok(report)
}

/// A user who names environments does not get errors about the others.
fn diagnostic_scope(env_names: &[String]) -> DiagnosticScope {
    if env_names.is_empty() {
        DiagnosticScope::WholeCheckout
    } else {
        DiagnosticScope::ReportedEnvironments
    }
}

fn no_state_notice(setup: &Setup) -> Diagnostic {
    let notice = |cause: &str| {
        let message =
            format!("{cause}, so this plan shows no deletes, and cannot use a module state that trueup keeps");
        Diagnostic::notice(Code::NoState, message)
    };
    if setup.is_state_explicit {
        notice("nothing has been synced with this state folder").help("check its path, if this is not a first sync")
    } else {
        notice("there is no state folder")
            .help("pass `--state` or `--config`, or compare with a commit: `--offline --base REF`")
    }
}
