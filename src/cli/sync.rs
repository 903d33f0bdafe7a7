//! The commands that start runs: `sync`, `drift` and `run`.

use std::collections::BTreeMap;
use std::path::Path;

use super::approve::{approve_interactively, can_prompt};
use super::args::RunArgs;
use super::client::Client;
use super::inspect::read_file_or_stdin;
use super::user::current_user;
use super::{Context, Exit};
use crate::app::{ActionRequest, Request};
use crate::base::text::count;
use crate::base::{Result, has_errors};
use crate::cli::args::OperationArgs;
use crate::model::record::ModuleOperation;
use crate::view::{self, Detail};

pub async fn sync(context: &Context, envs: Vec<String>, approve_all: bool) -> Result<Exit> {
    let mut client = Client::new(context)?;
    let exit = sync_and_prompt(context, &mut client, envs, approve_all).await;
    client.close().await;
    exit
}

/// Syncs, and on a terminal asks about the plans that wait. After any approval it syncs again.
async fn sync_and_prompt(
    context: &Context,
    client: &mut Client<'_>,
    envs: Vec<String>,
    approve_all: bool,
) -> Result<Exit> {
    let approve_all_by = if approve_all { Some(current_user(None)?) } else { None };
    let request = Request::Sync { envs, approve_all_by };
    loop {
        let report = client.request(request.clone()).await?;
        let has_plans = report
            .environments
            .iter()
            .flat_map(|env| &env.resources)
            .any(|resource| !resource.plans.is_empty());
        if !has_plans || !can_prompt(context) {
            return Ok(context.output.print_environments(&report));
        }
        let exit = context
            .output
            .print_some_environments(&report, &|_| true, context.output.length_for_approval());
        let approved_any = approve_interactively(context, client, &report).await?;
        if !approved_any {
            return Ok(exit);
        }
    }
}

pub async fn drift(context: &Context, envs: Vec<String>, repair: bool) -> Result<Exit> {
    let report = context
        .request(Request::Drift {
            envs,
            repair,
            requester: Some(current_user(None)?),
        })
        .await?;
    let drifted_count = report.environments.iter().filter(|env| env.drifted).count();
    let has_failed = has_errors(&report.diagnostics);

    let degraded_count = report.environments.iter().filter(|env| env.is_degraded()).count();

    let mut summary = if drifted_count > 0 {
        let environments = count(drifted_count, "environment");
        if repair {
            format!("{environments} still drifted\n")
        } else {
            format!("{environments} drifted; `trueup drift --repair` repairs it\n")
        }
    } else if has_failed {
        "not everything could be checked\n".to_owned()
    } else {
        "no drift\n".to_owned()
    };
    if degraded_count > 0 {
        summary += &format!("{} degraded\n", count(degraded_count, "environment"));
    }
    let output = &context.output;
    output.print(&report, || {
        view::fleet_text(&report.environments, &report.environments, Detail::Diffs, output.length) + &summary
    });

    if has_failed || degraded_count > 0 {
        return Ok(Exit::Failed);
    }
    Ok(Exit::Done.or_waiting_if(drifted_count > 0))
}

pub async fn run_action(context: &Context, args: RunArgs) -> Result<Exit> {
    let mut values = BTreeMap::from_iter(args.set);
    for (name, file) in args.set_file {
        values.insert(name, read_input_value(Path::new(&file))?);
    }
    let request = ActionRequest {
        env: args.env,
        action: args.action,
        resource: args.resource,
        values,
        keep_values: false,
        operation: None,
    };
    queue(context, request, args.wait, args.reason).await
}

pub async fn operate_on_module(context: &Context, args: OperationArgs, operation: ModuleOperation) -> Result<Exit> {
    let request = ActionRequest::for_module(args.env, args.resource, operation);
    queue(context, request, args.wait, args.reason).await
}

async fn queue(context: &Context, request: ActionRequest, wait: bool, reason: Option<String>) -> Result<Exit> {
    let requester = current_user(reason)?;
    let report = context
        .request(Request::RunAction {
            request,
            wait,
            requester,
        })
        .await?;
    if wait {
        return Ok(context.output.print_environments(&report));
    }
    context.output.print(&report, || {
        "queued; a running daemon carries it out now, and otherwise the next `trueup sync` does\n".into()
    });
    Ok(Exit::Done)
}

/// Reads the value for `--set-file`. If the file has a single line, its line break is not part of the value.
fn read_input_value(file: &Path) -> Result<String> {
    let text = read_file_or_stdin(file)?;
    if text.lines().count() == 1 {
        return Ok(text.trim_end_matches(['\r', '\n']).to_owned());
    }
    Ok(text)
}
