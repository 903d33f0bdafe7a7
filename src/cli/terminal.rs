//! Shows log lines on stderr: as a timestamped log for a daemon, as a spinner for a command on a terminal, and as plain
//! lines for any other command.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use indicatif::{ProgressBar, ProgressStyle};
use tracing::Level;

use super::args::LogFormat;
use crate::base::locked;
use crate::server::progress::{self, LogLine};

/// A shared handle on stderr, for showing progress.
#[derive(Clone)]
pub struct Terminal(Arc<Mutex<Mode>>);

enum Mode {
    Silent,
    /// Each line has a timestamp and a level.
    TextLog,
    /// Each line is a JSON object.
    JsonLog,
    /// Each line is only the message.
    Plain,
    /// A spinner shows the latest message. It is created for the first message after each `clear_spinner`.
    Spinner(Option<ProgressBar>),
}

impl Terminal {
    /// Chooses how to show progress, and installs the process's logger. `daemon_log_format` is `None` for any command
    /// but `serve`.
    pub fn install(daemon_log_format: Option<LogFormat>, is_quiet: bool) -> Self {
        let mode = match daemon_log_format {
            Some(LogFormat::Json) => Mode::JsonLog,
            Some(LogFormat::Text) => Mode::TextLog,
            None if is_quiet => Mode::Silent,
            None if io::stderr().is_terminal() => Mode::Spinner(None),
            None => Mode::Plain,
        };
        let default_level = if is_quiet { Level::WARN } else { Level::INFO };
        let chosen_level = std::env::var("TRUEUP_LOG").ok().and_then(|level| level.parse().ok());

        let terminal = Self(Arc::new(Mutex::new(mode)));
        let logger_handle = terminal.clone();
        progress::install(chosen_level.unwrap_or(default_level), move |line| {
            logger_handle.show(line)
        });
        terminal
    }

    /// Stops showing log lines.
    pub fn hide_log(&self) {
        self.set_mode(Mode::Silent);
    }

    /// Shows log lines from now on, as a daemon does.
    pub fn show_log(&self) {
        self.set_mode(Mode::TextLog);
    }

    fn set_mode(&self, mode: Mode) {
        self.clear_spinner();
        *locked(&self.0) = mode;
    }

    /// Shows one log line. An error in writing it is ignored.
    pub fn show(&self, line: &LogLine) {
        match &mut *locked(&self.0) {
            Mode::Silent => {}
            Mode::TextLog => {
                let time = Utc::now().format("%Y-%m-%dT%H:%M:%SZ");
                let _ = writeln!(io::stderr(), "{time} {:5} {}", line.level, line.text);
            }
            Mode::JsonLog => {
                let mut entry = serde_json::json!(line.fields);
                entry["time"] = Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true).into();
                entry["level"] = line.level.as_str().into();
                // Use a single write, so that a supervisor process's output cannot land in the middle of the line.
                let _ = io::stderr().write_all(format!("{entry}\n").as_bytes());
            }
            Mode::Plain => {
                // Warnings and errors are left out, because the command's result includes them.
                if line.level != "warn" && line.level != "error" {
                    let _ = writeln!(io::stderr(), "{}", line.text);
                }
            }
            Mode::Spinner(spinner) => spinner.get_or_insert_with(new_spinner).set_message(line.text.clone()),
        }
    }

    /// Removes the spinner from the screen. Call this before printing anything else.
    pub fn clear_spinner(&self) {
        if let Mode::Spinner(spinner) = &mut *locked(&self.0)
            && let Some(spinner) = spinner.take()
        {
            spinner.finish_and_clear();
        }
    }
}

fn new_spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner:.cyan} {elapsed:.dim} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}
