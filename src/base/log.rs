//! The log of one run, kept in memory and bounded in size.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::text::count;
use super::{Redactor, Timestamp, locked};

/// The lines that a run has logged so far. Clones share them. The default log keeps nothing.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Lines>>);

/// The content of a log. A log that exceeds its limit keeps its first and last lines, and drops those between.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lines {
    head: Vec<String>,
    tail: VecDeque<String>,
    dropped: usize,
    #[serde(skip)]
    head_bytes: usize,
    #[serde(skip)]
    tail_bytes: usize,
    #[serde(skip)]
    limit: usize,
}

impl Log {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Lines {
            limit,
            ..Lines::default()
        })))
    }

    /// Appends a line. The caller must already have masked the secrets in `text`.
    pub fn say(&self, at: Timestamp, subject: &str, text: &str) {
        let colon = if subject.is_empty() { "" } else { ": " };
        self.push(format!("{} {subject}{colon}{text}", at.format("%H:%M:%S")));
    }

    fn push(&self, line: String) {
        let lines = &mut *locked(&self.0);
        let half_limit = lines.limit / 2;
        let is_head_open = lines.tail.is_empty() && lines.dropped == 0;
        if is_head_open && lines.head_bytes + line.len() < half_limit {
            lines.head_bytes += line.len();
            lines.head.push(line);
            return;
        }
        lines.tail_bytes += line.len();
        lines.tail.push_back(line);
        while lines.tail_bytes > half_limit
            && let Some(oldest) = lines.tail.pop_front()
        {
            lines.tail_bytes -= oldest.len();
            lines.dropped += 1;
        }
    }

    pub fn since(&self, first: usize) -> (Vec<String>, usize) {
        locked(&self.0).since(first)
    }

    /// Returns how many lines have been logged, including those that were dropped.
    pub fn line_count(&self) -> usize {
        let lines = locked(&self.0);
        lines.head.len() + lines.dropped + lines.tail.len()
    }

    /// Returns about how many bytes the lines that are kept have.
    pub fn bytes(&self) -> usize {
        let lines = locked(&self.0);
        lines.head_bytes + lines.tail_bytes
    }

    /// Returns the lines, each masked again, since some values are found to be secret only after being logged.
    pub fn masked(&self, redactor: &Redactor) -> Lines {
        // The log's own lines are left alone, because `push` relies on their lengths.
        let mut lines = locked(&self.0).clone();
        for line in lines.head.iter_mut().chain(&mut lines.tail) {
            *line = redactor.redact(line);
        }
        lines
    }
}

impl Lines {
    /// Returns the lines from number `first` on, and the number that the next line will get.
    pub fn since(&self, first: usize) -> (Vec<String>, usize) {
        let tail_start = self.head.len() + self.dropped;
        let mut lines: Vec<String> = self.head.iter().skip(first).cloned().collect();
        let missed = tail_start.saturating_sub(first.max(self.head.len()));
        if missed > 0 {
            lines.push(format!(
                "({} left out; see `limits.runLogBytes`)",
                count(missed, "line")
            ));
        }
        lines.extend(self.tail.iter().skip(first.saturating_sub(tail_start)).cloned());
        (lines, tail_start + self.tail.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_head_and_its_tail() {
        let log = Log::new(6);
        (0..9).for_each(|number| log.push(number.to_string()));
        assert_eq!(
            log.since(1).0,
            ["1", "(4 lines left out; see `limits.runLogBytes`)", "6", "7", "8"]
        );
        assert_eq!(log.since(8), (vec!["8".into()], 9));
    }
}
