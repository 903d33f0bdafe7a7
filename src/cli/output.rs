//! Data goes to stdout; progress and, beside other data, diagnostics go to stderr.

use std::io::Write;
use std::process::ExitCode;

use super::annotations;
use super::args::Format;
use super::terminal::Terminal;
use crate::base::{Limits, has_errors};
use crate::record::State;
use crate::view::markdown::{Depth, FRAME_BYTES, plan_markdown};
use crate::view::{self, Detail, Report};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Waiting = 3,
}

impl Exit {
    pub fn of_errors(report: &Report) -> Self {
        let failed = has_errors(&report.diagnostics) || report.environments.iter().any(|env| env.state >= State::Held);
        if failed { Self::Failed } else { Self::Done }
    }

    pub fn or(self, other: Self) -> Self {
        if self == Self::Done { other } else { self }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

pub struct Output {
    pub format: Format,
    terminal: Terminal,
}

impl Output {
    pub fn new(format: Format, terminal: Terminal) -> Self {
        Self { format, terminal }
    }

    /// A closed pipe is the reader's choice, not an error.
    pub fn write(&self, text: &str) {
        self.terminal.clear();
        let _ = anstream::stdout().write_all(text.as_bytes());
    }

    /// For what is the same in every format.
    pub fn text(&self, text: &str) -> Exit {
        self.write(text);
        Exit::Done
    }

    pub fn write_aside(&self, text: &str) {
        self.terminal.clear();
        let _ = anstream::stderr().write_all(text.as_bytes());
    }

    pub fn print(&self, report: &Report, text: impl FnOnce() -> String) {
        match self.format {
            Format::Text => {
                self.write_aside(&view::diagnostics_text(&report.diagnostics));
                self.write(&text());
            }
            Format::Json => self.write(&format!("{}\n", serde_json::to_string_pretty(report).unwrap_or_default())),
            Format::Markdown => {
                self.write(&plan_markdown(report, Depth::Planned, Limits::SHORTEST_COMMENT_BYTES - FRAME_BYTES))
            }
            Format::Github => self.write(&annotations::github(&report.diagnostics)),
            Format::Sarif => self.write(&format!("{:#}\n", annotations::sarif(&report.diagnostics))),
        }
    }

    pub fn environments(&self, report: &Report) -> Exit {
        let is_empty = report.environments.is_empty() && report.diagnostics.is_empty();
        if let Some(deed) = report.suspension.as_ref().filter(|_| is_empty && self.format == Format::Text) {
            self.write_aside(&format!("everything is suspended by {}\n", deed.by.escape_debug()));
        }
        self.print(report, || {
            if is_empty {
                "there are no environments yet\n".into()
            } else if report.observing {
                view::plan_text(report) + "The daemon only observes: it applies none of this.\n"
            } else {
                view::environments_text(report, Detail::Brief)
            }
        });
        let failed_check = report.environments.iter().flat_map(|env| &env.resources).any(|resource| resource.unchecked);
        let has_waiting_action = |env: &view::EnvView| env.resources.iter().any(|resource| !resource.plans.is_empty());
        let unsettled =
            report.environments.iter().any(|env| env.state != State::Success || env.drifted || has_waiting_action(env));
        Exit::of_errors(report).or(if failed_check {
            Exit::Failed
        } else if unsettled {
            Exit::Waiting
        } else {
            Exit::Done
        })
    }

    pub fn edits(&self, report: &Report, when_none: &str) -> Exit {
        self.print(report, || match report.edited.as_deref() {
            Some([]) => format!("{when_none}\n"),
            edits => view::edits_text(edits.unwrap_or_default()),
        });
        Exit::of_errors(report)
    }
}
