//! The commands for handling an incident: `suspend`, `resume`, `rollback` and `forget`.

use super::args::{ForgetArgs, RollbackArgs, SuspensionArgs};
use super::user::current_user;
use super::{Context, Exit};
use crate::app::Request;
use crate::base::{Code, Diagnostic, Result};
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

pub async fn resume(context: &Context, args: SuspensionArgs) -> Result<Exit> {
    let request = Request::Resume {
        env: args.env,
        requester: current_user(args.reason)?,
    };
    let mut report = context.request(request).await?;

    // `resume --all` does not end the suspension or the rollback of a single environment.
    let mut notices = Vec::new();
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

pub async fn roll_back(context: &Context, args: RollbackArgs) -> Result<Exit> {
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
            view::environments_text(&without_resources, Detail::Brief)
        )
    });
    Exit::Done
}
