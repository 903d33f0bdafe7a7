//! Turns a command that failed into a diagnostic, and decides whether the command is worth retrying.

use super::command::{EXIT_PLAN_HAS_CHANGES, Tofu};
use super::hints;
use crate::base::json::text;
use crate::base::text::count;
use crate::base::{Code, Diagnostic, Json, Position};
use crate::infra::exec::Finished;
use crate::model::plan::Stop;

/// How many of a command's errors, or of its warnings, are shown.
const MAX_DIAGNOSTICS: usize = 20;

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
        let error = self.with_place(error, first);
        if hints::is_state_locked(&message) {
            Stop::Retry(error)
        } else {
            Stop::Fail(error)
        }
    }

    /// Returns the text of the diagnostics. If there are none, returns the program's stderr, or else its exit code.
    fn error_message(&self, diagnostics: &[Json], finished: &Finished) -> String {
        let Some((first, rest)) = diagnostics.split_first() else {
            let stderr = finished.stderr.trim();
            if stderr.is_empty() {
                return format!("it exited with {}", finished.code.unwrap_or_default());
            }
            return stderr.trim_start_matches("Error: ").to_owned();
        };
        let mut message = self.text_of(first);
        for other in rest.iter().take(MAX_DIAGNOSTICS - 1) {
            let place = self.with_place(Diagnostic::error(Code::Opentofu, ""), other).place();
            let place = place.map(|place| format!(" at {place}")).unwrap_or_default();
            message += &format!("\nand{place}: {}", self.text_of(other));
        }
        if diagnostics.len() > MAX_DIAGNOSTICS {
            message += &format!("\nand {}", count(diagnostics.len() - MAX_DIAGNOSTICS, "more error"));
        }
        message
    }

    /// Returns the warnings that a command printed, which include failed `check` blocks. Each text is given once.
    pub fn warnings(&self, finished: &Finished) -> Vec<Diagnostic> {
        let mut warnings: Vec<Diagnostic> = Vec::new();
        for printed in printed_diagnostics(finished, "warning") {
            let message = self.workspace.with_repository_paths(&self.text_of(&printed));
            if warnings.iter().all(|known| known.message != message) {
                warnings.push(self.with_place(Diagnostic::warning(Code::Opentofu, message), &printed));
            }
        }
        if warnings.len() > MAX_DIAGNOSTICS {
            let omitted = count(warnings.split_off(MAX_DIAGNOSTICS).len(), "more warning");
            warnings.push(Diagnostic::warning(Code::Opentofu, format!("the plan has {omitted}")));
        }
        warnings
    }

    fn text_of(&self, printed: &Json) -> String {
        let summary = text(&printed["summary"]).trim();
        let detail = self.message_mask.mask_detail(summary, text(&printed["detail"]).trim());
        format!("{summary}: {detail}").trim_end_matches(": ").to_owned()
    }

    /// Gives a diagnostic the file and the position that the program has printed, if it has.
    fn with_place(&self, mut diagnostic: Diagnostic, printed: &Json) -> Diagnostic {
        let range = &printed["range"];
        let Some(Ok(file)) = range["filename"]
            .as_str()
            .map(|filename| self.module_dir.join(filename))
        else {
            return diagnostic;
        };
        diagnostic.file = Some(file.to_string());
        diagnostic.position(Position {
            line: range["start"]["line"].as_u64().unwrap_or(1) as usize,
            column: range["start"]["column"].as_u64().unwrap_or(1) as usize,
        })
    }
}

fn killed(message: String) -> Stop {
    let help = "if it created anything that the state lacks, the next sync lists that and waits for your decision";
    Stop::Retry(Diagnostic::error(Code::Killed, message).help(help))
}

/// Returns the diagnostics of severity `error` that a command printed in its `-json` output.
pub fn error_diagnostics(finished: &Finished) -> Vec<Json> {
    printed_diagnostics(finished, "error")
}

fn printed_diagnostics(finished: &Finished, severity: &str) -> Vec<Json> {
    finished
        .stdout
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Json>(line).ok())
        .map(|event| event["diagnostic"].clone())
        .filter(|diagnostic| diagnostic["severity"] == severity)
        .collect()
}
