//! The commands that show one part of an environment: `objects`, `runs`, `logs`, `outputs`, `audit` and `state`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use super::args::{Format, OutputsArgs, StateCommand};
use super::client::Client;
use super::user::current_user;
use super::{Context, Exit};
use crate::app::{Request, StateRequest};
use crate::base::text::{plain, suggest};
use crate::base::{Code, Diagnostic, Result, has_errors};
use crate::view::{self, Length, LogView, Report};

/// How many entries of the audit log are printed as text, unless all are asked for.
const MAX_AUDIT_ENTRIES: usize = 500;

/// How often `logs --follow` asks for new lines.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(200);

pub async fn runs(context: &Context, env: Option<String>) -> Result<Exit> {
    let report = context.request(Request::runs(env)).await?;
    context.output.print(&report, || view::runs_text(&report));
    Ok(Exit::Done)
}

pub async fn audit(context: &Context, env: Option<String>, search: String) -> Result<Exit> {
    // The newest entries come last, so cutting the text would drop the wrong ones.
    let is_limited = context.output.format == Format::Text && context.output.length != Length::Full;
    let limit = is_limited.then_some(MAX_AUDIT_ENTRIES);
    let report = context.request(Request::Audit { env, search, limit }).await?;
    context.output.print(&report, || view::audit_text(&report));
    if report.audit.as_ref().map(Vec::len) == limit {
        context.output.write_stderr(&format!(
            "these are the newest {MAX_AUDIT_ENTRIES} entries; `--full` shows everything\n"
        ));
    }
    Ok(Exit::Done)
}

pub async fn objects(context: &Context, env: String) -> Result<Exit> {
    let report = context.request(Request::Objects { env }).await?;
    context.output.print(&report, || view::objects_text(&report));
    Ok(if has_errors(&report.diagnostics) {
        Exit::Failed
    } else {
        Exit::Done
    })
}

pub async fn object(context: &Context, env: String, id: String, with_logs: bool) -> Result<Exit> {
    let report = context.request(Request::Object { env, id, with_logs }).await?;
    let length = if with_logs { Length::Full } else { context.output.length };
    context.output.print_at(length, &report, || {
        report.object.as_ref().map(view::object_text).unwrap_or_default()
    });
    Ok(Exit::Done)
}

pub async fn logs(context: &Context, env: String, run: Option<String>, follow: bool) -> Result<Exit> {
    let mut client = Client::new(context)?;
    let log = fetch_log(context, &mut client, env, run, follow).await;
    client.close().await;
    let report = Report {
        log: Some(log?),
        ..Report::default()
    };
    context.output.print(&report, String::new);
    Ok(Exit::Done)
}

/// Fetches a run's log, and with `follow` keeps fetching until the run ends.
///
/// In the text format, lines are printed as they arrive. In any other format, they are collected in the result.
async fn fetch_log(
    context: &Context,
    client: &mut Client<'_>,
    env: String,
    run: Option<String>,
    follow: bool,
) -> Result<LogView> {
    let mut log = LogView {
        run,
        ..LogView::default()
    };
    loop {
        let request = Request::Logs {
            env: env.clone(),
            run: log.run.clone(),
            from_line: log.next,
            wait_for_queued_action: follow,
        };
        let update = client.request(request).await?.log.unwrap_or_default();
        if context.output.format == Format::Text {
            context.output.write_stdout(&view::log_text(&update.lines));
        } else {
            log.lines.extend(update.lines);
        }
        log.run = update.run;
        log.next = update.next;
        log.ended = update.ended;

        if log.ended || !follow {
            return Ok(log);
        }
        let pause = tokio::time::sleep(FOLLOW_INTERVAL);
        let was_interrupted = context.shutdown.run_until_cancelled(pause).await.is_none();
        if was_interrupted {
            return Ok(log);
        }
    }
}

pub async fn outputs(context: &Context, args: OutputsArgs) -> Result<Exit> {
    let request = Request::Outputs {
        env: args.env,
        resource: args.resource,
        reveal_to: if args.reveal { Some(current_user(None)?) } else { None },
    };
    let report = context.request(request).await?;
    match args.output {
        Some(output_name) => print_single_output(context, report, &output_name)?,
        None => context.output.print(&report, || view::outputs_text(&report)),
    }
    Ok(Exit::Done)
}

/// Prints one output. As text, that is its bare value, on one line for each copy of the Environment.
fn print_single_output(context: &Context, mut report: Report, output_name: &str) -> Result<()> {
    let mut text = String::new();
    for resource in report.environments.iter_mut().flat_map(|env| &mut env.resources) {
        let Some(value) = resource.outputs.get(output_name) else {
            let message = format!("`{}` has no output `{output_name}`", resource.name);
            let existing_names = resource.outputs.keys().map(String::as_str);
            let help = suggest(output_name, existing_names, "correct the name, or sync first");
            return Err(Diagnostic::error(Code::UnknownReference, message).help(help));
        };
        text += &format!("{}\n", plain(value));
        resource.outputs.retain(|name, _| name == output_name);
    }
    if context.output.format == Format::Text {
        return write_verbatim(&text);
    }
    context.output.print(&report, String::new);
    Ok(())
}

pub async fn state(context: &Context, command: StateCommand) -> Result<Exit> {
    let (module, state_request) = match command {
        StateCommand::Versions { module } => (module, StateRequest::Versions),
        StateCommand::Pull { module, version } => (module, StateRequest::Pull { version }),
        StateCommand::Push { module, file, force } => {
            let state = read_file_or_stdin(&file)?;
            (module, StateRequest::Push { state, force })
        }
    };
    let request = Request::State {
        env: module.env,
        resource: module.resource,
        request: state_request,
        requester: current_user(None)?,
    };
    let report = context.request(request).await?;
    match &report.state {
        Some(state) => write_verbatim(state)?,
        None => context.output.print(&report, || view::state_versions_text(&report)),
    }
    Ok(Exit::Done)
}

/// Reads a text file, or standard input if the path is `-`.
pub fn read_file_or_stdin(file: &Path) -> Result<String> {
    let text = if file == Path::new("-") {
        io::read_to_string(io::stdin())
    } else {
        std::fs::read_to_string(file)
    };
    text.map_err(|error| Diagnostic::io("read", file, error))
}

/// Writes data to stdout exactly as it is. Any error but a closed pipe fails the command, so that a truncated state is
/// not mistaken for a whole one.
fn write_verbatim(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Diagnostic::io("write to", Path::new("standard output"), error))
        }
        _ => Ok(()),
    }
}
