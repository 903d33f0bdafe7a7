//! Progress on stderr: timestamped lines for a daemon, a spinner on a terminal, and plain lines elsewhere.

use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::args::LogFormat;
use crate::base::locked;
use crate::server::progress::{self, Line};

#[derive(Clone)]
pub struct Terminal(Arc<Mutex<Mode>>);

enum Mode {
    Silent,
    Log,
    Json,
    Plain,
    Spinner(Option<ProgressBar>),
}

impl Terminal {
    /// Only a daemon has a `log`.
    pub fn install(log: Option<LogFormat>, quiet: bool) -> Self {
        let terminal = Self(Arc::new(Mutex::new(match () {
            () if log == Some(LogFormat::Json) => Mode::Json,
            () if log.is_some() => Mode::Log,
            () if quiet => Mode::Silent,
            () if std::io::stderr().is_terminal() => Mode::Spinner(None),
            () => Mode::Plain,
        })));
        let level = std::env::var("TRUEUP_LOG").ok().and_then(|level| level.parse().ok());
        let shown = terminal.clone();
        progress::install(
            level.unwrap_or(if quiet { tracing::Level::WARN } else { tracing::Level::INFO }),
            move |line| shown.show(line),
        );
        terminal
    }

    pub fn set_logging(&self, on: bool) {
        self.clear();
        *locked(&self.0) = if on { Mode::Log } else { Mode::Silent };
    }

    pub fn show(&self, line: &Line) {
        let _ = match &mut *locked(&self.0) {
            Mode::Log => writeln!(
                std::io::stderr(),
                "{} {:5} {}",
                chrono::Utc::now().format("%Y-%m-%dT%H:%M:%SZ"),
                line.level,
                line.text
            ),
            Mode::Json => {
                let mut entry = serde_json::json!(line.fields);
                entry["time"] = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true).into();
                entry["level"] = line.level.as_str().into();
                // One write, so that a supervisor's lines cannot come in between.
                std::io::stderr().write_all(format!("{entry}\n").as_bytes())
            }
            // A command's result repeats its warnings and errors.
            Mode::Plain if line.level != "warn" && line.level != "error" => {
                writeln!(std::io::stderr(), "{}", line.text)
            }
            Mode::Spinner(spinner) => return spinner.get_or_insert_with(new_spinner).set_message(line.text.clone()),
            Mode::Plain | Mode::Silent => Ok(()),
        };
    }

    pub fn clear(&self) {
        if let Mode::Spinner(spinner) = &mut *locked(&self.0) {
            spinner.take().into_iter().for_each(|spinner| spinner.finish_and_clear());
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
