//! Makes one attempt at a script or container task.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Map, json};

use super::{Attempt, Completion, TaskExecution, unwrap_sensitive};
use crate::base::{Json, Result, Value};
use crate::infra::exec::{Container, Finished, Host, Invocation, Program, read_regular_file};
use crate::model::plan::{Stop, TaskKind};
use crate::provider::Purpose;
use crate::provider::launch::Launch;
use crate::provider::{LaunchSite, task_files_folder};

const MAX_OUTPUTS_BYTES: u64 = 1 << 20;
/// A condition can read this much of the end of a program's standard output.
const MAX_STDOUT_BYTES: usize = 1 << 20;
/// An error message quotes this many of the last lines that a program printed.
const QUOTED_LINES: usize = 5;

/// The exit code with which podman and docker report a failure of their own.
const ENGINE_FAILURE_CODE: i32 = 125;

/// Runs the task's program once, and saves its volumes.
pub(super) async fn run(
    execution: &TaskExecution<'_>,
    site: LaunchSite<'_>,
    timeout: Duration,
) -> Result<Attempt, Stop> {
    let cx = execution.cx;
    let mut launch = cx.prepare_launch(execution.task, &execution.surroundings, site)?;
    launch.env.extend(execution.run_env.clone());
    for (variable, content) in &execution.run_files {
        pass_file(&mut launch, site, variable, content)?;
    }
    let outputs_path = pass_file(&mut launch, site, "TRUEUP_OUTPUTS", "")?;

    let log_line = |line: &str| execution.log(line);
    let invocation = Invocation {
        arguments: launch.arguments,
        dir: site.workspace.source_path(site.dir),
        env: launch.env,
        readable: [&launch.readable[..], &execution.readable].concat(),
        is_script: true,
        on_line: Some(&log_line),
        is_task: true,
        // Only a shutdown interrupts a task. A newer commit lets it finish, as it does an apply.
        ..Invocation::new(&launch.program, site.workspace, timeout, &cx.tools.shutdown)
    };
    let finished = cx.tools.runner.run(invocation).await?;
    // A preview changes nothing that a sync would see.
    for volume in launch
        .volumes
        .iter()
        .filter(|_| execution.cx.purpose != Purpose::Preview)
    {
        volume.save()?;
    }
    // The secrets among the outputs are masked however the program ended, since it may have printed them.
    let outputs = read_outputs(&outputs_path);
    if let Some(outputs) = &outputs {
        cx.redactor.learn(outputs);
    }
    if finished.interrupted && finished.code != Some(0) {
        return Err(Stop::Superseded);
    }
    let container = match &launch.program {
        Program::Container(container) => Some(&**container),
        Program::Local(_) => None,
    };
    Ok(interpret_exit(
        &finished,
        outputs,
        &execution.task.kind,
        container,
        timeout,
    ))
}

/// Writes a JSON file for the program, gives it the file's path in `variable`, and returns that path.
fn pass_file(launch: &mut Launch, site: LaunchSite<'_>, variable: &str, content: &str) -> Result<PathBuf> {
    let name = format!("{}/{}.json", task_files_folder(site), variable.to_lowercase());
    let path = site.workspace.write(&name, content.as_bytes())?;
    launch.env.insert(variable.to_owned(), path.display().to_string());
    Ok(path)
}

/// Reads the outputs that the program wrote. An empty file has none. Returns `None` if the file is not a JSON object.
fn read_outputs(path: &Path) -> Option<Value> {
    let bytes = read_regular_file(path, MAX_OUTPUTS_BYTES).unwrap_or_default();
    let outputs: Map<String, Json> = if bytes.trim_ascii().is_empty() {
        Map::new()
    } else {
        serde_json::from_slice(&bytes).ok()?
    };
    Some(Value::map(
        outputs
            .into_iter()
            .map(|(name, value)| (name, unwrap_sensitive(value.into()))),
    ))
}

/// Turns the way in which a program ended into the result of the attempt.
fn interpret_exit(
    finished: &Finished,
    outputs: Option<Value>,
    work: &TaskKind,
    container: Option<&Container>,
    timeout: Duration,
) -> Attempt {
    let no_result = |reason: String| Attempt::NoResult { reason };
    if finished.timed_out {
        return no_result(format!("it did not finish in {} s, and was stopped", timeout.as_secs()));
    }
    if finished.out_of_memory {
        let limit = match container.and_then(|container| container.memory_mb) {
            Some(megabytes) => format!(" of {megabytes} MB"),
            None => String::new(),
        };
        return no_result(format!("it was killed for going over its memory limit{limit}"));
    }
    if let Some(reason) = &finished.job_error {
        return no_result(reason.clone());
    }

    let stdout_start = finished.stdout.len().saturating_sub(MAX_STDOUT_BYTES);
    let stdout = String::from_utf8_lossy(&finished.stdout[stdout_start..]);
    let stderr = &finished.stderr;
    let quote = quote_last_lines(if stderr.trim().is_empty() { &stdout } else { stderr });
    let Some(code) = finished.code else {
        return no_result(format!("it was killed{quote}"));
    };
    let uses_engine = container.is_some_and(|container| matches!(container.host, Host::Engine(_)));
    if code == ENGINE_FAILURE_CODE && uses_engine {
        return no_result(format!("the container did not start{quote}"));
    }
    if code == 0 && outputs.is_none() {
        return no_result("$TRUEUP_OUTPUTS does not contain a JSON object of at most 1 MiB".to_owned());
    }

    let kind = if matches!(work, TaskKind::Script(_)) {
        "script"
    } else {
        "container"
    };
    let status = json!({"exitCode": code, "stdout": stdout.trim_end(), "stderr": stderr.trim_end()});
    Attempt::Completed(Completion {
        status: Value::map([(kind, status.into())]),
        output: outputs.unwrap_or(Value::Null),
        is_success: code == 0,
        summary: format!("it exited with {code}{quote}"),
    })
}

/// Returns the last lines of a program's output as a suffix for a message. It is empty if the program printed nothing.
fn quote_last_lines(output: &str) -> String {
    let lines: Vec<&str> = output.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    if lines.is_empty() {
        return String::new();
    }
    let last_lines = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
    format!(": {}", last_lines.join("; "))
}
