//! The commands that read or edit a working tree: `init`, `render`, `plan`, `check`, `bump` and `promote`.

use std::path::Path;

use super::args::{BumpArgs, PlanArgs};
use super::{Context, Exit};
use crate::app::checkout::{self, Checkout};
use crate::app::{self, Request, Setup};
use crate::base::{Code, Diagnostic, Result};
use crate::infra::store::read_binding;
use crate::model::record::State;
use crate::view;

pub fn init(context: &Context, folder: &Path) -> Result<Exit> {
    let (checkout, folder_in_checkout) = Checkout::locate(folder, None)?;
    let setup = context.options.resolve_without_binding()?;
    let report = checkout::init(&setup, &checkout, &folder_in_checkout)?;
    Ok(context
        .output
        .print_edits(&report, "there is nothing new to write a spec for"))
}

pub async fn render(context: &Context, path: &Path, envs: &[String], explain: bool) -> Result<Exit> {
    let setup = context.options.resolve_without_binding()?;
    let checkout = Checkout::containing(path, None)?;
    let report = checkout::render(&setup, checkout, envs, &context.shutdown).await?;
    context
        .output
        .print_at(view::Length::Full, &report, || view::render_text(&report, explain));
    Ok(Exit::from_errors(&report))
}

pub async fn plan(context: &Context, args: PlanArgs) -> Result<Exit> {
    let checkout = Checkout::containing(&args.path, args.base)?;
    let setup = context.options.resolve_without_binding()?;
    let envs = args.env;
    let report = if args.offline {
        checkout::plan_offline(&setup, checkout, &envs, &context.shutdown).await?
    } else if context.server.url.is_some() || has_state_for(&setup, &checkout) {
        context.request(Request::Plan { checkout, envs }).await?
    } else {
        checkout::plan_without_state(&setup, checkout, &envs, &context.shutdown).await?
    };
    context
        .output
        .print(&report, || view::plan_text(&report, context.output.length));

    // In a plan, `Success` means that the environment would not change.
    let has_changes = report.environments.iter().any(|env| env.state != State::Success);
    Ok(Exit::from_errors(&report).or_waiting_if(args.exit_code && has_changes))
}

pub async fn check(context: &Context, path: &Path) -> Result<Exit> {
    let checkout = Checkout::containing(path, None)?;
    let mut setup = context.options.resolve_without_binding()?;
    if has_state_for(&setup, &checkout) {
        setup = context.options.resolve_with_binding()?;
    }
    let mut report = app::check(&setup, checkout, &context.shutdown).await?;
    let server_warning = context.server.url.as_ref().map(|url| {
        let message = format!("this checked from here, and says nothing of the daemon at {url}");
        Diagnostic::warning(Code::NotRemote, message).help("run `trueup check` where the daemon runs")
    });
    report.add_diagnostics(server_warning);
    context.output.print(&report, || view::checks_text(&report));
    Ok(Exit::from_errors(&report))
}

pub async fn bump(context: &Context, args: BumpArgs) -> Result<Exit> {
    let checkout = Checkout::containing(&args.path, args.base)?;
    let setup = context.options.resolve_without_binding()?;
    // With `--changed` the list is empty, which means every template that has changed.
    let templates = args.templates;
    let report = if has_state_for(&setup, &checkout) {
        context.request(Request::Bump { checkout, templates }).await?
    } else {
        checkout::bump(setup.config, None, checkout, &templates)?
    };
    let no_edits = "no frozen template has changed, going by the trunk's tip and any state folder";
    Ok(context.output.print_edits(&report, no_edits))
}

pub async fn promote(context: &Context, path: &Path, env: String) -> Result<Exit> {
    let checkout = Checkout::containing(path, None)?;
    let report = context.request(Request::Promote { checkout, env }).await?;
    let no_edits =
        "nothing to write: the file already has the newest release that passed, in its variables and pinned versions";
    Ok(context.output.print_edits(&report, no_edits))
}

/// Whether there is a state folder to use with this checkout.
///
/// A folder that the user named is always used. The default folder is used only if it follows this repository, because
/// another repository's environments would all show as removed.
fn has_state_for(setup: &Setup, checkout: &Checkout) -> bool {
    if !setup.has_state() {
        return false;
    }
    setup.is_state_explicit
        || read_binding(&setup.state).is_some_and(|binding| checkout.belongs_to(&binding.repository))
}
