//! The commands for handling an incident: `suspend`, `resume`, `rollback` and `forget`.

use std::cmp::Reverse;

use super::args::{ForgetArgs, RollbackArgs, SuspensionArgs};
use super::user::current_user;
use super::{Context, Exit};
use crate::app::Request;
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Result};
use crate::model::plan::Change;
use crate::view::{self, Detail, EnvView, Report};

/// `resume`, `rollback` and `forget` only record a request. This text tells the user when it takes effect.
const WHEN_APPLIED: &str = "the next `trueup sync` carries it out, or `trueup serve` does if it is running";

pub async fn suspend(context: &Context, args: SuspensionArgs) -> Result<Exit> {
    let summary = match args.env {
        Some(_) => "suspended, until `trueup resume`",
        None => "everything is suspended, until `trueup resume --all`",
    };
    let request = Request::Suspend {
        env: args.env,
        requester: current_user(args.reason)?,
    };
    let report = context.request(request).await?;
    Ok(print_result(context, &report, summary))
}

pub async fn resume(context: &Context, args: SuspensionArgs, dry_run: bool) -> Result<Exit> {
    if dry_run && let Some(env) = args.env {
        let mut report = context.request(Request::PreviewResume { env }).await?;
        report.add_diagnostics(approval_notices(&report));
        context
            .output
            .print(&report, || view::plan_text(&report, context.output.length));
        return Ok(Exit::from_errors(&report));
    }
    let request = Request::Resume {
        env: args.env,
        requester: current_user(args.reason)?,
    };
    let mut report = context.request(request).await?;

    // `resume --all` does not end the suspension or the rollback of a single environment.
    let mut notices = approval_notices(&report);
    for env in &report.environments {
        if env.suspension.is_some() || env.rollback.is_some() {
            let id = env.id();
            let state = if env.suspension.is_some() {
                "suspended"
            } else {
                "rolled back"
            };
            let message = format!("`{id}` stays {state}, since it was stopped by name");
            notices.push(Diagnostic::notice(Code::Suspended, message).help(format!("`trueup resume {id}` ends that")));
        }
    }
    report.add_diagnostics(notices);
    Ok(print_result(context, &report, &format!("resumed; {WHEN_APPLIED}")))
}

/// Returns a notice for each resource with an approved plan that a resume lets go ahead.
fn approval_notices(report: &Report) -> Vec<Diagnostic> {
    let mut notices = Vec::new();
    for env in report.environments.iter().filter(|env| env.suspension.is_none()) {
        for resource in env.resources.iter().filter(|resource| !resource.approvals.is_empty()) {
            let approvers = list(resource.approvals.iter().map(|approval| &approval.by), 5);
            let mut changes: Vec<&Change> = resource.changes.iter().collect();
            changes.sort_by_key(|change| Reverse(change.action));
            let changes = list(
                changes.iter().map(|change| format!("{} {}", change.verb(), change.id)),
                5,
            );
            let message = format!(
                "`{}`, resource `{}`: {approvers} approved this plan: {changes}",
                env.id(),
                resource.name
            );
            notices.push(Diagnostic::notice(Code::Suspended, message));
        }
    }
    notices
}

pub async fn roll_back(context: &Context, args: RollbackArgs) -> Result<Exit> {
    if args.dry_run {
        return preview_rollback(context, args).await;
    }
    let request = Request::Rollback {
        env: args.env,
        to: args.to,
        resources: args.resource.into_iter().collect(),
        requester: current_user(args.reason)?,
    };
    let report = context.request(request).await?;
    let summary = format!(
        "queued; {WHEN_APPLIED}. The rollback lasts until `trueup resume`, or a commit changes the environment"
    );
    Ok(print_result(context, &report, &summary))
}

async fn preview_rollback(context: &Context, args: RollbackArgs) -> Result<Exit> {
    let request = Request::PreviewRollback {
        env: args.env,
        to: args.to,
        resources: args.resource.into_iter().collect(),
    };
    let report = context.request(request).await?;
    context
        .output
        .print(&report, || view::rollback_plan_text(&report, context.output.length));
    Ok(Exit::from_errors(&report))
}

pub async fn forget(context: &Context, args: ForgetArgs) -> Result<Exit> {
    let request = Request::Forget {
        env: args.env,
        resources: args.resources.into_iter().collect(),
        requester: current_user(args.reason)?,
    };
    let report = context.request(request).await?;
    let summary = format!("queued; {WHEN_APPLIED}. Nothing of it is deleted");
    Ok(print_result(context, &report, &summary))
}

/// Prints the report. As text, that is one line for each environment, without its resources, and then `summary`.
fn print_result(context: &Context, report: &Report, summary: &str) -> Exit {
    context.output.print(report, || {
        let environments = report.environments.iter().map(|env| EnvView {
            resources: Vec::new(),
            ..env.clone()
        });
        let without_resources = Report {
            environments: environments.collect(),
            ..Report::default()
        };
        format!(
            "{}{summary}\n",
            view::environments_text(&without_resources, Detail::Brief, context.output.length)
        )
    });
    Exit::Done
}
