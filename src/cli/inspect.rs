//! The commands that read, or move in, what is kept about one environment.

use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use super::args::{Format, StateCommand};
use super::connect::{self, Client};
use super::stateful::asker;
use super::{Context, Exit};
use crate::app::{Request, StateRequest};
use crate::base::text::{plain, suggest};
use crate::base::{Diagnostic, Result};
use crate::view::{self, LogView, Report};

const FOLLOW_POLL: Duration = Duration::from_millis(200);

pub async fn logs(context: &Context, env: String, run: Option<String>, follows: bool) -> Result<Exit> {
    let (mut client, mut all) = (Client::new(context)?, LogView { run, ..LogView::default() });
    let following = async {
        loop {
            let request = Request::Logs { env: env.clone(), run: all.run.clone(), from: all.next, awaits: follows };
            let mut more = client.ask(request).await?.log.unwrap_or_default();
            if context.output.format == Format::Text {
                context.output.write(&view::log_text(&std::mem::take(&mut more.lines)));
            }
            all = LogView { lines: [std::mem::take(&mut all.lines), more.lines].concat(), ..more };
            if all.ended
                || !follows
                || context.shutdown.run_until_cancelled(tokio::time::sleep(FOLLOW_POLL)).await.is_none()
            {
                return Ok::<(), Diagnostic>(());
            }
        }
    };
    let followed = following.await;
    client.close().await;
    followed?;
    context.output.print(&Report { log: Some(all), ..Report::default() }, String::new);
    Ok(Exit::Done)
}

pub async fn outputs(
    context: &Context,
    env: String,
    resource: Option<String>,
    name: Option<String>,
    reveal: bool,
) -> Result<Exit> {
    let mut report =
        connect::once(context, Request::Outputs { env, resource, reveals: reveal.then(|| asker(None)).transpose()? })
            .await?;
    let Some(name) = name else {
        context.output.print(&report, || view::outputs_text(&report));
        return Ok(Exit::Done);
    };
    let mut values = String::new();
    for resource in report.environments.iter_mut().flat_map(|env| &mut env.resources) {
        let value =
            resource.outputs.get(&name).ok_or_else(|| {
                Diagnostic::error("unknown-reference", format!("`{}` has no output `{name}`", resource.name)).help(
                    suggest(&name, resource.outputs.keys().map(String::as_str), "correct the name, or sync first"),
                )
            })?;
        values += &format!("{}\n", plain(value));
        resource.outputs.retain(|other, _| *other == name);
    }
    match context.output.format {
        Format::Text => write_exactly(&values)?,
        _ => context.output.print(&report, String::new),
    }
    Ok(Exit::Done)
}

pub async fn state(context: &Context, command: StateCommand) -> Result<Exit> {
    let (module, request) = match command {
        StateCommand::Versions { module } => (module, StateRequest::Versions),
        StateCommand::Pull { module, version } => (module, StateRequest::Pull { version }),
        StateCommand::Push { module, file, force } => (module, StateRequest::Push { state: read_text(&file)?, force }),
    };
    let report = connect::once(
        context,
        Request::State { env: module.env, resource: module.resource, request, asker: asker(None)? },
    )
    .await?;
    match &report.state {
        Some(state) => write_exactly(state)?,
        None => context.output.print(&report, || view::state_versions_text(&report)),
    }
    Ok(Exit::Done)
}

/// One line break at the end of a one-line file is dropped.
pub fn read_value(file: &Path) -> Result<String> {
    read_text(file)
        .map(|text| if text.lines().count() == 1 { text.trim_end_matches(['\r', '\n']).to_owned() } else { text })
}

/// `-` is standard input.
fn read_text(file: &Path) -> Result<String> {
    let mut text = String::new();
    let read = match file == Path::new("-") {
        true => std::io::stdin().read_to_string(&mut text).map(|_| text),
        false => std::fs::read_to_string(file),
    };
    read.map_err(|error| Diagnostic::io("read", file, error))
}

/// Half a state must not pass for a whole one.
fn write_exactly(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Diagnostic::io("write to", Path::new("standard output"), error))
        }
        _ => Ok(()),
    }
}
