//! The commands that read or edit a working tree: `init`, `import`, `render`, `plan`, `check`, `bump` and `update`.

use std::path::Path;

use super::args::{BumpArgs, PlanArgs};
use super::{Context, Exit};
use crate::app::checkout::{self, Checkout};
use crate::app::{self, Request, Setup};
use crate::base::{Code, Diagnostic, Result};
use crate::infra::git::Mirror;
use crate::infra::store::read_binding;
use crate::model::import::Status;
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

pub async fn import(context: &Context, folder: &Path, is_live: bool) -> Result<Exit> {
    let (checkout, folder_in_checkout) = Checkout::locate(folder, None)?;
    let setup = context.options.resolve_without_binding()?;
    let report = checkout::import(setup, checkout, folder_in_checkout, is_live, &context.shutdown).await?;
    context
        .output
        .print(&report, || view::imported_text(&report, context.output.length));
    let needs_attention = report
        .imported
        .iter()
        .flatten()
        .any(|entry| entry.status != Status::Exact);
    Ok(Exit::from_errors(&report).or_waiting_if(needs_attention))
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
    let exit_code = args.exit_code;
    let report = if args.branch.is_some() || (context.server.url.is_some() && !args.offline) {
        plan_pushed_branch(context, args).await?
    } else {
        plan_working_tree(context, args).await?
    };
    context
        .output
        .print(&report, || view::plan_text(&report, context.output.length));

    // In a plan, `Success` means that the environment would not change.
    let has_changes = report.environments.iter().any(|env| env.state != State::Success);
    if report.blocking_hook_count() > 0 {
        return Ok(Exit::Failed);
    }
    Ok(Exit::from_errors(&report).or_waiting_if(exit_code && has_changes))
}

async fn plan_working_tree(context: &Context, args: PlanArgs) -> Result<view::Report> {
    let checkout = Checkout::containing(&args.path, args.base)?;
    let setup = context.options.resolve_without_binding()?;
    let envs = args.env;
    if args.offline {
        checkout::plan_offline(&setup, checkout, &envs, &context.shutdown).await
    } else if has_state_for(&setup, &checkout) {
        context.request(Request::Plan { checkout, envs }).await
    } else {
        checkout::plan_without_state(&setup, checkout, &envs, &context.shutdown).await
    }
}

/// Asks the daemon to plan a branch. By default that is the checked-out one, which must be pushed as it is.
async fn plan_pushed_branch(context: &Context, args: PlanArgs) -> Result<view::Report> {
    let (branch, commit) = match args.branch {
        Some(branch) => (branch, None),
        None => {
            let refuse = |cause: &str| {
                let message = format!("a daemon elsewhere plans only a pushed branch, and {cause}");
                Diagnostic::error(Code::InvalidValue, message).help("commit and push it, or name one with `--branch`")
            };
            let checked_out = Mirror::discover(&args.path).and_then(|(local, _)| local.checked_out_branch());
            let (branch, commit) = checked_out.ok_or_else(|| refuse("no branch is checked out here"))?;
            if Mirror::discover(&args.path).is_some_and(|(_, root)| Mirror::has_uncommitted_changes(&root)) {
                return Err(refuse("this working tree has uncommitted changes"));
            }
            (branch, Some(commit.0))
        }
    };
    context
        .request(Request::PlanBranch {
            branch,
            commit,
            base: args.base,
            envs: args.env,
        })
        .await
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

pub async fn update(context: &Context, path: &Path, envs: Vec<String>) -> Result<Exit> {
    let checkout = Checkout::containing(path, None)?;
    let setup = context.options.resolve_without_binding()?;
    // Only the state folder knows which environments are rolled back.
    let report = if has_state_for(&setup, &checkout) && context.server.url.is_none() {
        context.request(Request::Update { checkout, envs }).await?
    } else {
        checkout::update_without_state(&setup, checkout, envs, &context.shutdown).await?
    };
    Ok(context.output.print_edits(&report, "nothing was updated"))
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
