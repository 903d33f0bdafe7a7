//! The program's commands, and its messages as diagnostics.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::base::text::count;
use crate::base::{Diagnostic, Json, Position, RepoPath};
use crate::exec::{Finished, Invocation, Workspace};
use crate::plan::Stop;
use crate::provider::Cx;

pub struct Tofu {
    pub program: PathBuf,
    pub workspace: Workspace,
    pub dir: RepoPath,
    pub variables_file: PathBuf,
    pub env: BTreeMap<String, String>,
    pub timeout: Duration,
    pub cx: Cx,
}

impl Tofu {
    pub async fn init(&self, flags: &[String]) -> Result<(), Stop> {
        // A registry or a backend that is down is the usual cause, and that passes.
        self.run(&["init", "-no-color"], flags, &self.cx.superseded, None).await.map(drop).map_err(|stop| match stop {
            Stop::Fail(error) => Stop::Retry(error),
            other => other,
        })
    }

    /// Null if there is none yet.
    pub async fn pull_state(&self) -> Result<Json, Stop> {
        // Never interrupted: it is brief, and after an apply its answer must be recorded.
        let finished = self.run(&["state", "pull", "-no-color"], &[], &CancellationToken::new(), None).await?;
        if finished.stdout.trim_ascii().is_empty() { Ok(Json::Null) } else { parse(&finished.stdout) }
    }

    /// Saves a plan. Returns whether applying it would do anything, and its JSON form.
    pub async fn plan(&self, flags: &[String]) -> Result<(bool, Json), Stop> {
        let own = [format!("-var-file={}", self.variables_file.display()), format!("-out={}", self.plan_file())];
        let planned = self
            .run(&["plan", "-json", "-detailed-exitcode"], &[flags, &own].concat(), &self.cx.superseded, None)
            .await?;
        let shown = self.run(&["show", "-json", "-no-color"], &[self.plan_file()], &self.cx.superseded, None).await?;
        Ok((planned.code == Some(2), parse(&shown.stdout)?))
    }

    pub async fn apply(&self, flags: &[String]) -> Result<(), Stop> {
        let on_line = |line: &str| {
            let event: Json = serde_json::from_str(line).unwrap_or_default();
            let (address, action) =
                (event["hook"]["resource"]["addr"].as_str().unwrap_or_default(), &event["hook"]["action"]);
            // The program's own messages hold ids and provisioners' output, which may be secret.
            let action = action.as_str().unwrap_or_default();
            match event["type"].as_str() {
                Some("apply_start") => self.cx.note(&format!("{address}: {action} started")),
                Some("apply_progress") => {
                    self.cx.note(&format!("{address}: {action} running for {} s", event["hook"]["elapsed_seconds"]))
                }
                Some("apply_complete") => self.cx.journal.done(address),
                _ => {}
            }
        };
        self.run(&["apply", "-json"], &[flags, &[self.plan_file()]].concat(), &self.cx.tools.shutdown, Some(&on_line))
            .await
            .map(drop)
            .inspect_err(|_| self.rescue_state())
    }

    /// When it cannot write to the backend, the program leaves the state in the workspace, which is about to go.
    fn rescue_state(&self) {
        let errored = self.workspace.source_path(&self.dir.child("errored.tfstate"));
        let kept = self.cx.state_dir.join(format!("errored-{}.tfstate", chrono::Utc::now().timestamp()));
        if errored.exists()
            && std::fs::create_dir_all(&self.cx.state_dir).and_then(|()| std::fs::copy(&errored, &kept)).is_ok()
        {
            tracing::error!(env = %self.cx.env, resource = self.cx.resource, "the state could not be saved to its backend, and is in {}", kept.display());
        }
    }

    fn plan_file(&self) -> String {
        self.workspace.path().join("saved.tfplan").display().to_string()
    }

    async fn run(
        &self,
        command: &[&str],
        flags: &[String],
        interrupt: &CancellationToken,
        on_line: Option<&(dyn Fn(&str) + Sync)>,
    ) -> Result<Finished, Stop> {
        let arguments = command.iter().copied().chain(flags.iter().map(String::as_str)).map(Into::into).collect();
        let (workspace, dir) = (&self.workspace, self.workspace.source_path(&self.dir));
        let invocation = Invocation {
            program: &self.program,
            arguments,
            workspace,
            dir,
            env: &self.env,
            timeout: self.timeout,
            interrupt,
            on_line,
        };
        let finished = self.cx.tools.runner.run(invocation).await?;
        let name = command[0];
        match finished.code {
            Some(0) => Ok(finished),
            Some(2) if name == "plan" && !finished.interrupted && !finished.timed_out => Ok(finished),
            _ if finished.interrupted => Err(Stop::Superseded),
            _ if finished.timed_out => {
                Err(Diagnostic::error("timeout", format!("tofu {name} did not finish in {} s", self.timeout.as_secs()))
                    .help("it was interrupted; raise `timeoutSeconds` if it needs longer")
                    .into())
            }
            _ => Err(self.failure(name, &finished)),
        }
    }

    fn failure(&self, name: &str, finished: &Finished) -> Stop {
        let events =
            finished.stdout.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Json>(line).ok());
        let errors: Vec<Json> =
            events.map(|event| event["diagnostic"].clone()).filter(|found| found["severity"] == "error").collect();
        let text = |json: &Json| json.as_str().unwrap_or_default().trim().to_owned();
        let mut said = match errors.first() {
            Some(first) => {
                [text(&first["summary"]), text(&first["detail"])].join(": ").trim_end_matches(": ").to_owned()
            }
            None if finished.stderr.trim().is_empty() => "it was killed".to_owned(),
            None => finished.stderr.trim().trim_start_matches("Error: ").to_owned(),
        };
        if errors.len() > 1 {
            said += &format!(" (and {})", count(errors.len() - 1, "more error"));
        }
        let is_locked = said.contains("acquiring the state lock");
        let help = if is_locked {
            "another run holds the lock, and it is never broken for you"
        } else {
            "correct the module or its variables"
        };
        let mut error =
            Diagnostic::error("opentofu", format!("tofu {name} failed: {}", self.workspace.relative(&said))).help(help);
        let range = errors.first().map(|first| &first["range"]).filter(|range| range.is_object());
        if let Some((range, file)) =
            range.and_then(|range| Some((range, self.dir.join(range["filename"].as_str()?).ok()?)))
        {
            let number = |key: &str| range["start"][key].as_u64().unwrap_or(1) as usize;
            error.file = Some(file.to_string());
            error = error.position(Position { line: number("line"), column: number("column") });
        }
        if is_locked { Stop::Retry(error) } else { Stop::Fail(error) }
    }
}

fn parse(bytes: &[u8]) -> Result<Json, Stop> {
    serde_json::from_slice(bytes).map_err(|_| {
        Stop::Fail(
            Diagnostic::error("opentofu", "tofu's output is not JSON")
                .help("check that `tofu` is OpenTofu 1.7 or later"),
        )
    })
}
