//! The commands `status`, `status --wait` and `versions`.

use std::time::Duration;

use super::args::{Condition, Format, StatusArgs};
use super::client::Client;
use super::{Context, Exit};
use crate::app::Request;
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Result};
use crate::model::plan::Health;
use crate::model::record::State;
use crate::view::{self, Detail, EnvView, Report};

pub async fn status(context: &Context, args: StatusArgs) -> Result<Exit> {
    let envs = args.envs.into_names();
    let is_search = args.search.is_some();
    let report = if args.wait {
        wait(context, envs, args.timeout).await?
    } else if let Some(text) = args.search {
        context
            .request(Request::Search {
                text,
                envs,
                is_brief: false,
            })
            .await?
    } else {
        context.request(Request::status(envs)).await?
    };
    if is_search {
        let text = || match report.environments[..] {
            [] => "no environment has such an object\n".to_owned(),
            _ => view::environments_text(&report, Detail::Brief, context.output.length),
        };
        context.output.print(&report, text);
        return Ok(Exit::from_environments(&report));
    }
    let has_timed_out = report.settled == Some(false);
    let is_shown = |env: &EnvView| args.only.is_empty() || args.only.iter().any(|condition| is_in(env, *condition));
    Ok(context
        .output
        .print_some_environments(&report, &is_shown, context.output.length)
        .or_waiting_if(has_timed_out))
}

fn is_in(env: &EnvView, condition: Condition) -> bool {
    match condition {
        Condition::Success => env.state == State::Success,
        Condition::Pending => env.state == State::Pending,
        Condition::InProgress => env.state == State::InProgress,
        Condition::Waiting => env.state == State::Waiting,
        Condition::Suspended => env.state == State::Suspended,
        Condition::Held => env.state == State::Held,
        Condition::Failed => env.state == State::Failed,
        Condition::Healthy => env.health == Some(Health::Healthy),
        Condition::Progressing => env.health == Some(Health::Progressing),
        Condition::Unknown => env.health == Some(Health::Unknown),
        Condition::Degraded => env.health == Some(Health::Degraded),
        Condition::Drifted => env.drifted,
    }
}

pub async fn versions(context: &Context) -> Result<Exit> {
    let report = context.request(Request::Versions).await?;
    context.output.print(&report, || view::versions_text(&report));
    Ok(Exit::Done)
}

/// Waits until the environments have no run under way, or until `timeout`, and then returns their status.
async fn wait(context: &Context, envs: Vec<String>, timeout: Option<Duration>) -> Result<Report> {
    let mut client = Client::new(context)?;
    let waiting = wait_until_settled(context, &mut client, &envs);
    let settled_report = match timeout {
        Some(timeout) => tokio::time::timeout(timeout, waiting).await.ok(),
        None => Some(waiting.await),
    };
    let timed_out = settled_report.is_none();
    let answer = match settled_report {
        Some(answer) => answer,
        None => client.request(Request::status(envs)).await,
    };
    client.close().await;

    let mut report = answer?;
    report.settled = Some(!timed_out);
    if timed_out {
        report.add_diagnostics([
            Diagnostic::warning(Code::Timeout, "runs are still under way").help("raise `--timeout`")
        ]);
    }
    Ok(report)
}

/// Repeats the `Wait` request until the environments have settled, since each request waits only for a short while.
async fn wait_until_settled(context: &Context, client: &mut Client<'_>, envs: &[String]) -> Result<Report> {
    let mut is_first_request = true;
    loop {
        let request = Request::Wait {
            envs: envs.to_vec(),
            fetch_first: is_first_request,
        };
        is_first_request = false;
        let report = client.request(request).await?;
        if report.settled != Some(false) {
            return Ok(report);
        }
        if context.output.format == Format::Text {
            let busy_envs = report
                .environments
                .iter()
                .filter(|env| matches!(env.state, State::Pending | State::InProgress))
                .map(EnvView::id);
            tracing::info!("waiting for {}", list(busy_envs, 5));
        }
    }
}
