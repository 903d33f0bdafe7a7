//! A script or a container.

use std::time::Duration;

use super::{Job, Tried, unwrap_output};
use crate::base::{Json, Value};
use crate::exec::{Finished, Host, Invocation, Program, read_own_file};
use crate::plan::{Stop, Work};
use crate::provider::{Place, own_folder};
use crate::vault::Volume;

const MAX_OUTPUTS_BYTES: u64 = 1 << 20;
const QUOTED_LINES: usize = 5;

/// podman's and docker's own failure.
const ENGINE_FAILED: i32 = 125;

pub async fn run(job: &Job<'_>, place: Place<'_>, timeout: Duration) -> Result<Tried, Stop> {
    let (cx, workspace) = (job.cx, place.workspace);
    let mut launch = cx.launch(job.task, &job.around, place)?;
    launch.env.extend(job.told.clone());
    let mut name_file = |variable: &str, content: &str| {
        let file =
            workspace.write(&format!("{}/{}.json", own_folder(place), variable.to_lowercase()), content.as_bytes())?;
        launch.env.insert(variable.to_owned(), file.display().to_string());
        Ok::<_, Stop>(file)
    };
    job.files.iter().try_for_each(|(variable, content)| name_file(variable, content).map(drop))?;
    let outputs_file = name_file("TRUEUP_OUTPUTS", "")?;
    let on_line = |line: &str| job.say(line);
    let invocation = Invocation {
        arguments: launch.arguments,
        dir: workspace.source_path(place.dir),
        env: launch.env,
        readable: [&launch.readable[..], &job.readable].concat(),
        is_script: true,
        on_line: Some(&on_line),
        is_task: true,
        // A newer commit lets it finish, as it does an apply.
        ..Invocation::new(&launch.program, workspace, timeout, &cx.tools.shutdown)
    };
    let finished = cx.tools.runner.run(invocation).await?;
    launch.volumes.iter().try_for_each(Volume::save)?;
    let written = read_own_file(&outputs_file, MAX_OUTPUTS_BYTES).unwrap_or_default();
    let outputs =
        if written.trim_ascii().is_empty() { Some(Default::default()) } else { serde_json::from_slice(&written).ok() };
    let outputs = outputs.map(|all: serde_json::Map<String, Json>| {
        Value::map(all.into_iter().map(|(name, value)| (name, unwrap_output(value.into()))))
    });
    outputs.iter().for_each(|outputs| cx.redactor.learn(outputs));
    let stdout = String::from_utf8_lossy(&finished.stdout[finished.stdout.len().saturating_sub(1 << 20)..]);
    let said = last_words(if finished.stderr.trim().is_empty() { &stdout } else { &finished.stderr });
    let container = if let Program::Container(container) = &launch.program { Some(container) } else { None };
    Ok(match (&finished, outputs) {
        (Finished { interrupted: true, code, .. }, _) if *code != Some(0) => return Err(Stop::Superseded),
        (Finished { timed_out: true, .. }, _) => {
            Tried::Broke(format!("it did not finish in {} s, and was stopped", timeout.as_secs()))
        }
        (Finished { out_of_memory: true, .. }, _) => {
            let limit = container
                .and_then(|container| container.memory_mb)
                .map(|mb| format!(" of {mb} MB"))
                .unwrap_or_default();
            Tried::Broke(format!("it was killed for going over its memory limit{limit}"))
        }
        (Finished { broke: Some(why), .. }, _) => Tried::Broke(why.clone()),
        (Finished { code: None, .. }, _) => Tried::Broke(format!("it was killed{said}")),
        (Finished { code: Some(ENGINE_FAILED), .. }, _)
            if container.is_some_and(|own| matches!(own.host, Host::Engine(_))) =>
        {
            Tried::Broke(format!("the container did not start{said}"))
        }
        (Finished { code: Some(0), .. }, None) => {
            Tried::Broke("$TRUEUP_OUTPUTS does not hold a JSON object of at most 1 MiB".into())
        }
        (Finished { code: Some(code), stderr, .. }, output) => {
            let own = serde_json::json!({"exitCode": code, "stdout": stdout.trim_end(), "stderr": stderr.trim_end()});
            let kind = if matches!(job.task.work, Work::Script(_)) { "script" } else { "container" };
            let (status, output) = (Value::map([(kind, own.into())]), output.unwrap_or(Value::Null));
            Tried::Answered { status, output, is_success: *code == 0, said: format!("it exited with {code}{said}") }
        }
    })
}

fn last_words(text: &str) -> String {
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    if lines.is_empty() {
        String::new()
    } else {
        format!(": {}", lines[lines.len().saturating_sub(QUOTED_LINES)..].join("; "))
    }
}
