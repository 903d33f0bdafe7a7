//! The `update` command, which moves the images and charts that have `follow` in a working tree.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::edit::write_edits;
use super::{Checkout, LoadedCheckout, Scratch, load_with_state, load_without_state};
use crate::app::{Setup, run_blocking, select};
use crate::base::{Code, Diagnostic, Result};
use crate::infra::git::Mirror;
use crate::model::record::Controls;
use crate::model::resolve::Wanted;
use crate::provider::Tools;
use crate::repo::revise::{Editor, Listings, Update};
use crate::sync::Services;
use crate::view::Report;

/// Updates what the named environments use, apart from what a rolled-back environment uses.
pub async fn update(
    services: &Services,
    mirror: &Mirror,
    checkout: Checkout,
    env_names: Vec<String>,
) -> Result<Report> {
    let loaded = load_with_state(services, mirror, checkout.clone()).await?;
    run(loaded, checkout, env_names, services.store.controls(), &services.tools).await
}

pub async fn update_without_state(
    setup: &Setup,
    checkout: Checkout,
    env_names: Vec<String>,
    shutdown: &CancellationToken,
) -> Result<Report> {
    let scratch = Scratch::new(setup)?;
    let (loaded, tools) = load_without_state(setup, checkout.clone(), Some(scratch.mirror.clone()), shutdown).await?;
    run(loaded, checkout, env_names, Arc::default(), &tools).await
}

async fn run(
    mut loaded: LoadedCheckout,
    checkout: Checkout,
    env_names: Vec<String>,
    controls: Arc<Controls>,
    tools: &Tools,
) -> Result<Report> {
    let mut listings = Listings::new(tools.connections.clone(), Handle::current());
    let plan = move || -> Result<_> {
        let generation = &loaded.intake.generation;
        let envs = select(generation, &env_names)?;
        let mut diagnostics = Vec::new();
        for env in envs
            .iter()
            .map(|id| &generation.envs[id])
            .filter(|env| env.pull.is_none())
        {
            if let Wanted::Invalid(errors) = &env.wanted {
                diagnostics.extend(errors.iter().cloned());
            }
        }
        let mut editor = Editor::new(loaded.blobs.clone());
        for branch in &loaded.intake.branches {
            diagnostics.extend(branch.unreadable.iter().cloned());
            let update = Update {
                loaded: &loaded.intake,
                branch,
                envs: &envs,
                controls: &controls,
                history: loaded
                    .repository
                    .as_ref()
                    .and_then(|local| Some((local, local.resolve("HEAD")?))),
            };
            diagnostics.extend(update.run(&mut listings, &mut editor));
        }
        if !envs
            .iter()
            .filter_map(|id| generation.blueprint(id))
            .any(|blueprint| blueprint.follows)
        {
            let notice = Diagnostic::notice(Code::Follow, "no valid environment here has `follow`");
            diagnostics
                .push(notice.help("add it to a variable whose value is an image, or beside a chart's `version`"));
        }
        loaded.intake.locator.locate(&mut diagnostics);
        Ok((editor, diagnostics))
    };
    let (editor, diagnostics) = run_blocking(&tools.shutdown, plan).await??;
    let mut report = write_edits(&checkout.root, editor)?;
    report.add_diagnostics(diagnostics);
    Ok(report)
}
