//! The commands `status`, `status --wait` and `versions`.

use std::time::Duration;

use super::args::Format;
use super::client::Client;
use super::{Context, Exit};
use crate::app::Request;
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Result};
use crate::model::record::State;
use crate::view::{self, EnvView, Report};

pub async fn status(context: &Context, envs: Vec<String>) -> Result<Exit> {
    let report = context.request(Request::status(envs)).await?;
    Ok(context.output.print_environments(&report))
}

pub async fn versions(context: &Context) -> Result<Exit> {
    let report = context.request(Request::status(Vec::new())).await?;
    context.output.print(&report, || view::versions_text(&report));
    Ok(Exit::Done)
}

/// Waits until the environments have no run under way, or until `timeout`, and then prints their status.
pub async fn wait(context: &Context, envs: Vec<String>, timeout: Option<Duration>) -> Result<Exit> {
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
    Ok(context.output.print_environments(&report).or_waiting_if(timed_out))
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
