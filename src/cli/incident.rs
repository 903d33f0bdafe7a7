//! The commands of an incident, and the wait for a rollout.

use std::time::Duration;

use tokio::time::Instant;

use super::args::Format;
use super::connect::{self, Client};
use super::{Context, Exit};
use crate::app::Request;
use crate::base::{Diagnostic, Result};
use crate::record::State;
use crate::view::{self, Detail, Report};

const CARRIED_OUT: &str = "a running daemon carries it out now, and otherwise the next `trueup sync` does";

/// `request` is a suspend, resume, rollback or forget.
pub async fn order(context: &Context, request: Request) -> Result<Exit> {
    let closing = match &request {
        Request::Suspend { env: None, .. } => "everything is suspended, until `trueup resume --all`".to_owned(),
        Request::Suspend { .. } => "suspended, until `trueup resume`".into(),
        Request::Resume { .. } => format!("resumed; {CARRIED_OUT}"),
        Request::Rollback { .. } => {
            format!("ordered; {CARRIED_OUT}. It holds until `trueup resume`, or a commit changes it")
        }
        _ => format!("ordered; {CARRIED_OUT}. Nothing of it is deleted"),
    };
    let is_resume = matches!(request, Request::Resume { .. });
    let mut report = connect::once(context, request).await?;
    let still =
        report.environments.iter().filter(|env| is_resume && (env.suspension.is_some() || env.rollback.is_some()));
    let notices: Vec<Diagnostic> = still
        .map(|env| {
            Diagnostic::notice("suspended", format!("`{}` stays suspended, since it was stopped by name", env.id()))
                .help(format!("`trueup resume {}` ends that", env.id()))
        })
        .collect();
    report.add(notices);
    context.output.print(&report, || {
        let environments = report.environments.iter().map(|env| view::EnvView { resources: Vec::new(), ..env.clone() });
        let brief = Report { environments: environments.collect(), ..Report::default() };
        format!("{}{closing}\n", view::environments_text(&brief, Detail::Brief))
    });
    Ok(Exit::Done)
}

pub async fn wait(context: &Context, envs: Vec<String>, patience: Option<Duration>) -> Result<Exit> {
    let (mut client, deadline) = (Client::new(context)?, patience.map(|patience| Instant::now() + patience));
    let waiting = async {
        let mut fetches = true;
        loop {
            let report =
                client.ask(Request::Wait { envs: envs.clone(), fetches: std::mem::take(&mut fetches) }).await?;
            if report.settled != Some(false) {
                return Ok::<_, Diagnostic>(report);
            }
            let busy = report.environments.iter().filter(|env| matches!(env.state, State::Pending | State::InProgress));
            if context.output.format == Format::Text {
                tracing::info!("waiting for {}", crate::base::text::list(busy.map(view::EnvView::id), 5));
            }
        }
    };
    let ended = match deadline {
        Some(deadline) => tokio::time::timeout_at(deadline, waiting).await.ok(),
        None => Some(waiting.await),
    };
    let (is_late, report) = match ended {
        Some(report) => (false, report),
        None => (true, client.ask(Request::status(envs)).await),
    };
    client.close().await;
    let mut report = Report { settled: Some(!is_late), ..report? };
    report.add(is_late.then(|| Diagnostic::warning("timeout", "runs are still under way").help("raise `--timeout`")));
    Ok(context.output.environments(&report).or(if is_late { Exit::Waiting } else { Exit::Done }))
}
