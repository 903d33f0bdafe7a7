//! Turns a command that failed into a diagnostic, and decides whether the command is worth retrying.

use super::command::{EXIT_PLAN_HAS_CHANGES, Tofu};
use super::hints;
use crate::base::json::text;
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Json, Position};
use crate::infra::exec::Finished;
use crate::model::plan::Stop;

impl Tofu {
    /// Fails unless the program ended successfully. `command` is the subcommand that ran, such as `plan`.
    pub fn check_exit(&self, command: &str, finished: &Finished) -> Result<(), Stop> {
        let name = format!("{} {command}", self.flavor.program_name());
        if let Some(reason) = &finished.save_error {
            let error = Diagnostic::error(Code::Unsaved, format!("after {name}: {reason}"));
            return Err(Stop::Retry(error));
        }
        if finished.code == Some(0) {
            return Ok(());
        }
        if finished.interrupted {
            return Err(Stop::Superseded);
        }
        if finished.timed_out {
            let message = format!("{name} did not finish in {} s", self.timeout.as_secs());
            let help = "it was interrupted; raise `timeoutSeconds` if it needs longer";
            return Err(Diagnostic::error(Code::Timeout, message).help(help).into());
        }
        if command == "plan" && finished.code == Some(EXIT_PLAN_HAS_CHANGES) {
            return Ok(());
        }
        if finished.out_of_memory {
            return Err(killed(format!("{name} was killed for going over its memory limit")));
        }
        if let Some(reason) = &finished.job_error {
            let error = Diagnostic::error(Code::Agent, format!("{name}: {reason}"));
            return Err(Stop::Retry(error.help("see docs/agents.md for what happens next")));
        }
        if finished.code.is_none() {
            return Err(killed(format!("{name} was killed")));
        }
        Err(self.reported_failure(&name, finished))
    }

    /// Converts the errors that the program printed. Only a locked state is worth retrying.
    fn reported_failure(&self, name: &str, finished: &Finished) -> Stop {
        let diagnostics = error_diagnostics(finished);
        let message = self.error_message(&diagnostics, finished);
        let first = diagnostics.first().unwrap_or(&Json::Null);

        let full_message = format!("{name} failed: {}", self.workspace.with_repository_paths(&message));
        let mut error = Diagnostic::error(Code::Opentofu, full_message);
        error.help = hints::for_error(&message, first).map(str::to_owned);
        let range = &first["range"];
        if let Some(filename) = range["filename"].as_str()
            && let Ok(file) = self.module_dir.join(filename)
        {
            error.file = Some(file.to_string());
            error = error.position(Position {
                line: range["start"]["line"].as_u64().unwrap_or(1) as usize,
                column: range["start"]["column"].as_u64().unwrap_or(1) as usize,
            });
        }
        if hints::is_state_locked(&message) {
            Stop::Retry(error)
        } else {
            Stop::Fail(error)
        }
    }

    /// Returns the text of the first diagnostic. If there is none, returns the program's stderr, or else its exit code.
    fn error_message(&self, diagnostics: &[Json], finished: &Finished) -> String {
        let Some((first, rest)) = diagnostics.split_first() else {
            let stderr = finished.stderr.trim();
            if stderr.is_empty() {
                return format!("it exited with {}", finished.code.unwrap_or_default());
            }
            return stderr.trim_start_matches("Error: ").to_owned();
        };
        let summary = text(&first["summary"]).trim();
        let detail = self.message_mask.mask_detail(summary, text(&first["detail"]).trim());
        let mut message = format!("{summary}: {detail}").trim_end_matches(": ").to_owned();
        if !rest.is_empty() {
            message += &format!(" (and {})", count(rest.len(), "more error"));
        }
        message
    }
}

fn killed(message: String) -> Stop {
    let help = "if it created anything that the state lacks, the next sync lists that and waits for your decision";
    Stop::Retry(Diagnostic::error(Code::Killed, message).help(help))
}

/// Returns the diagnostics of severity `error` that a command printed in its `-json` output.
pub fn error_diagnostics(finished: &Finished) -> Vec<Json> {
    finished
        .stdout
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Json>(line).ok())
        .map(|event| event["diagnostic"].clone())
        .filter(|diagnostic| diagnostic["severity"] == "error")
        .collect()
}
