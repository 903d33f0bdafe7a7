//! Prints reports in the format that the user chose, and derives exit codes from them.
//!
//! A command's result goes to stdout. In the text format, diagnostics go to stderr, like progress messages.

use std::io::Write;
use std::process::ExitCode;

use super::annotations;
use super::args::Format;
use super::terminal::Terminal;
use crate::base::{Limits, has_errors};
use crate::view::markdown::{FRAME_BYTES, PreviewMode, plan_markdown};
use crate::view::{self, EnvView, Length, Report};

/// The exit code of a command. clap uses the code 2, for wrong usage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    /// Something is waiting, running, suspended or drifted.
    Waiting = 3,
}

impl Exit {
    /// Returns `Failed` if the report has an error, or an environment that is held or failed. Otherwise returns `Done`.
    pub fn from_errors(report: &Report) -> Self {
        if has_errors(&report.diagnostics) || report.environments.iter().any(|env| env.state.is_error()) {
            Self::Failed
        } else {
            Self::Done
        }
    }

    /// Returns `Done` only if every environment in the report is in sync. A degraded environment, or a drift check that
    /// failed, counts as an error.
    pub fn from_environments(report: &Report) -> Self {
        let mut resources = report.environments.iter().flat_map(|env| &env.resources);
        let has_failed_drift_check = resources.any(|resource| resource.unchecked);
        if has_failed_drift_check || report.environments.iter().any(EnvView::is_degraded) {
            return Self::Failed;
        }
        Self::from_errors(report).or_waiting_if(!report.environments.iter().all(EnvView::is_in_sync))
    }

    /// Turns `Done` into `Waiting` if `is_waiting` is true. A failure stays a failure.
    pub fn or_waiting_if(self, is_waiting: bool) -> Self {
        if self == Self::Done && is_waiting {
            Self::Waiting
        } else {
            self
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Writes a command's results, and keeps them from mixing with the progress spinner.
pub struct Output {
    pub format: Format,
    pub length: Length,
    terminal: Terminal,
}

impl Output {
    pub fn new(format: Format, is_full: bool, terminal: Terminal) -> Self {
        let length = if is_full { Length::Full } else { Length::Short };
        Self {
            format,
            length,
            terminal,
        }
    }

    /// Writes to stdout. Errors are ignored, because a reader such as `head` may close the pipe on purpose.
    pub fn write_stdout(&self, text: &str) {
        self.terminal.clear_spinner();
        let _ = anstream::stdout().write_all(text.as_bytes());
    }

    pub fn write_stderr(&self, text: &str) {
        self.terminal.clear_spinner();
        let _ = anstream::stderr().write_all(text.as_bytes());
    }

    /// Prints a result that is the same in every format.
    pub fn print_plain(&self, text: &str) -> Exit {
        self.write_stdout(text);
        Exit::Done
    }

    /// Prints a report in the chosen format. `to_text` is called only for the text format.
    pub fn print(&self, report: &Report, to_text: impl FnOnce() -> String) {
        self.print_at(self.length, report, to_text);
    }

    /// Returns the length for plans that the user is about to approve.
    pub fn length_for_approval(&self) -> Length {
        if self.length == Length::Full {
            Length::Full
        } else {
            Length::EveryChange
        }
    }

    /// Prints a report as `print` does, and cuts its text only if `length` allows that.
    pub fn print_at(&self, length: Length, report: &Report, to_text: impl FnOnce() -> String) {
        let result = match self.format {
            Format::Text => {
                self.write_stderr(&view::shortened(
                    view::diagnostics_text(&report.diagnostics),
                    self.length,
                ));
                view::shortened(to_text(), length)
            }
            Format::Json => serde_json::to_string_pretty(report).unwrap_or_default() + "\n",
            Format::Markdown => {
                // Leave room for what is put around the plan, so that it fits in a comment on any forge.
                let max_bytes = Limits::SHORTEST_COMMENT_BYTES - FRAME_BYTES;
                plan_markdown(report, PreviewMode::Planned, max_bytes)
            }
            Format::Github => annotations::github(&report.diagnostics),
            Format::Sarif => format!("{:#}\n", annotations::sarif(&report.diagnostics)),
        };
        self.write_stdout(&result);
    }

    /// Prints the state of the report's environments, and returns the exit code for that state.
    pub fn print_environments(&self, report: &Report) -> Exit {
        self.print_some_environments(report, &|_| true, self.length)
    }

    /// Does the same for only those environments for which `is_shown` is true.
    pub fn print_some_environments(&self, whole: &Report, is_shown: &dyn Fn(&EnvView) -> bool, length: Length) -> Exit {
        let mut report = whole.clone();
        report.environments.retain(is_shown);
        let report = &report;
        let is_empty = whole.environments.is_empty() && report.diagnostics.is_empty();
        // A suspension normally shows on each environment's line, and here there are no such lines.
        if is_empty
            && self.format == Format::Text
            && let Some(suspension) = &report.suspension
        {
            self.write_stderr(&format!(
                "everything is suspended by {}\n",
                suspension.by.escape_debug()
            ));
        }
        self.print_at(length, report, || {
            if is_empty {
                "there are no environments yet\n".into()
            } else if report.observing {
                view::plan_text(report, length) + "The daemon only observes: it applies none of this.\n"
            } else {
                view::fleet_text(&whole.environments, &report.environments, view::Detail::Brief, length)
            }
        });
        Exit::from_environments(report)
    }

    /// Prints the files that a command edited, or `no_edits_message` if it edited none.
    pub fn print_edits(&self, report: &Report, no_edits_message: &str) -> Exit {
        self.print(report, || match report.edited.as_deref() {
            Some([]) => format!("{no_edits_message}\n"),
            edits => view::edits_text(edits.unwrap_or_default()),
        });
        Exit::from_errors(report)
    }
}
