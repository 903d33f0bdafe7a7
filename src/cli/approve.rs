//! The commands `approve` and `reject`, and the prompt that asks a user on a terminal to approve a plan.
//!
//! Each sends `Request::ApproveOrReject`, which `app/approve.rs` handles.

use std::io::{self, IsTerminal};

use super::args::{ApprovalArgs, Format};
use super::client::Client;
use super::user::current_user;
use super::{Context, Exit};
use crate::app::{ApprovalDecision, Request};
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Result};
use crate::model::record::State;
use crate::view::{self, Detail, EnvView, Report};

/// Approves waiting plans, or passes a promotion gate.
///
/// On a terminal, an approval that names no plan first shows the waiting plans and asks. It then approves exactly the
/// plans that were shown.
pub async fn approve(context: &Context, mut args: ApprovalArgs, decision: ApprovalDecision) -> Result<Exit> {
    if decision == ApprovalDecision::Approve && args.plan.is_empty() && can_prompt(context) {
        args.plan = choose_plans_to_approve(context, &args.env).await?;
        if args.plan.is_empty() {
            context.output.write_stderr("nothing was approved\n");
            return Ok(Exit::Waiting);
        }
    }
    approve_or_reject(context, args, decision).await
}

pub async fn reject(context: &Context, args: ApprovalArgs) -> Result<Exit> {
    approve_or_reject(context, args, ApprovalDecision::Reject).await
}

async fn approve_or_reject(context: &Context, args: ApprovalArgs, decision: ApprovalDecision) -> Result<Exit> {
    let request = Request::ApproveOrReject {
        env: args.env,
        plans: args.plan.clone(),
        decision,
        requester: current_user(args.reason)?,
    };
    let mut report = context.request(request).await?;
    remove_decided_plans(&mut report, &args.plan);

    let summary = match decision {
        ApprovalDecision::PassPromotionGate => {
            "its gate is passed for this release; a plan that needs approval will still wait\n"
        }
        ApprovalDecision::Approve | ApprovalDecision::ApproveWhateverWaits => {
            "approved; the next `trueup sync` applies it, or `trueup serve` does if it is running\n"
        }
        ApprovalDecision::Reject => {
            "rejected; an action is cancelled, and any other plan is held until it changes or somebody approves it\n"
        }
    };
    context.output.print(&report, || {
        view::environments_text(&report, Detail::Brief, context.output.length) + summary
    });
    Ok(Exit::Done)
}

/// Removes from the report the plans that were just approved or rejected, which is all of them if none was named. They
/// are recorded as waiting until the next run, and the output must not ask the user to approve them again.
fn remove_decided_plans(report: &mut Report, named_plans: &[String]) {
    // The user may have typed more or less of a digest than the report shows.
    let is_decided = |plan: &String| {
        named_plans.is_empty()
            || named_plans
                .iter()
                .any(|named| named.starts_with(plan) || plan.starts_with(named))
    };
    for resource in report.environments.iter_mut().flat_map(|env| &mut env.resources) {
        resource.plans.retain(|plan| !is_decided(plan));
    }
}

/// Shows an Environment's waiting plans, asks about each of its copies, and returns the digests that the user accepted.
async fn choose_plans_to_approve(context: &Context, env_name: &str) -> Result<Vec<String>> {
    let mut report = context.request(Request::status(vec![env_name.to_owned()])).await?;
    report.environments.retain(|env| !waiting_plans(env).is_empty());
    if report.environments.is_empty() {
        let message = format!("`{env_name}` has no plan that waits for approval");
        return Err(Diagnostic::error(Code::NothingToApprove, message)
            .help("`trueup status` shows what waits; `--now` passes a promotion gate"));
    }
    let length = context.output.length_for_approval();
    context.output.print_at(length, &report, || {
        view::environments_text(&report, Detail::Diffs, length)
    });

    let mut accepted = Vec::new();
    for env in &report.environments {
        if prompt_for_approval(context, env).await {
            accepted.extend(waiting_plans(env));
        }
    }
    Ok(accepted)
}

/// Asks about each environment in a sync's report that has waiting plans, and approves those that the user accepts.
/// Returns whether anything was approved.
pub async fn approve_interactively(context: &Context, client: &mut Client<'_>, report: &Report) -> Result<bool> {
    let mut approved_any = false;
    for env in &report.environments {
        let plans = waiting_plans(env);
        if plans.is_empty() || matches!(env.state, State::Held | State::Suspended) {
            continue;
        }
        if prompt_for_approval(context, env).await {
            let request = Request::ApproveOrReject {
                env: env.id().into(),
                plans,
                decision: ApprovalDecision::Approve,
                requester: current_user(None)?,
            };
            client.request(request).await?;
            approved_any = true;
        }
    }
    Ok(approved_any)
}

/// Whether a person is there to read a prompt and answer it.
pub fn can_prompt(context: &Context) -> bool {
    context.output.format == Format::Text && io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks whether to apply an environment's waiting plans. Anything but "y" or "yes" means no, as does an interruption.
async fn prompt_for_approval(context: &Context, env: &EnvView) -> bool {
    let changes: Vec<_> = env
        .resources
        .iter()
        .filter(|resource| !resource.plans.is_empty())
        .flat_map(|resource| &resource.changes)
        .collect();
    let destructive_count = changes.iter().filter(|change| change.action.is_destructive()).count();
    let question = format!(
        "Apply {} to `{}` ({destructive_count} to delete or replace)? [y/N] ",
        count(changes.len(), "change"),
        env.id()
    );
    let answer = read_answer(context, &question).await.unwrap_or_default();
    matches!(answer.to_lowercase().as_str(), "y" | "yes")
}

/// Asks a question, and returns the line that is typed. Returns `None` at the end of the input, or on an interruption.
pub async fn read_answer(context: &Context, question: &str) -> Option<String> {
    context.output.write_stderr(question);
    let read_line = tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok());
    let line = context.shutdown.run_until_cancelled(read_line).await?.ok()??;
    Some(line.trim().to_owned())
}

/// Returns the digests of the environment's plans that wait for approval.
fn waiting_plans(env: &EnvView) -> Vec<String> {
    env.resources
        .iter()
        .flat_map(|resource| resource.plans.clone())
        .collect()
}
