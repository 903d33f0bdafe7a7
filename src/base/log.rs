use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};

use super::text::count;
use super::{Redactor, Timestamp, locked};

/// What a run has said so far. Clones share it. The default one keeps nothing.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Lines>>);

/// Past its limit, the first and the last lines.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Lines {
    head: Vec<String>,
    tail: VecDeque<String>,
    dropped: usize,
    #[serde(skip)]
    bytes: [usize; 2],
    #[serde(skip)]
    limit: usize,
}

impl Log {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Lines { limit, ..Lines::default() })))
    }

    /// `text` is masked already.
    pub fn say(&self, at: Timestamp, subject: &str, text: &str) {
        let colon = if subject.is_empty() { "" } else { ": " };
        self.push(format!("{} {subject}{colon}{text}", at.format("%H:%M:%S")));
    }

    fn push(&self, line: String) {
        let lines = &mut *locked(&self.0);
        let half = lines.limit / 2;
        if lines.tail.is_empty() && lines.dropped == 0 && lines.bytes[0] + line.len() < half {
            lines.bytes[0] += line.len();
            return lines.head.push(line);
        }
        lines.bytes[1] += line.len();
        lines.tail.push_back(line);
        while lines.bytes[1] > half {
            lines.bytes[1] -= lines.tail.pop_front().map_or(0, |old| old.len());
            lines.dropped += 1;
        }
    }

    pub fn since(&self, first: usize) -> (Vec<String>, usize) {
        locked(&self.0).since(first)
    }

    /// Masked again, since some values are known for secrets only once they have been printed.
    pub fn finish(&self, redactor: &Redactor) -> Lines {
        let lines = &mut *locked(&self.0);
        lines.head.iter_mut().chain(&mut lines.tail).for_each(|line| *line = redactor.redact(line));
        lines.clone()
    }
}

impl Lines {
    /// The lines from this number on, and the number of the next.
    pub fn since(&self, first: usize) -> (Vec<String>, usize) {
        let tail_from = self.head.len() + self.dropped;
        let missed = tail_from.saturating_sub(first.max(self.head.len()));
        let gap = (missed > 0).then(|| format!("({} left out; see `limits.runLogBytes`)", count(missed, "line")));
        let tail = self.tail.iter().skip(first.saturating_sub(tail_from)).cloned();
        (self.head.iter().skip(first).cloned().chain(gap).chain(tail).collect(), tail_from + self.tail.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_head_and_its_tail() {
        let log = Log::new(6);
        (0..9).for_each(|number| log.push(number.to_string()));
        assert_eq!(log.since(1).0, ["1", "(4 lines left out; see `limits.runLogBytes`)", "6", "7", "8"]);
        assert_eq!(log.since(8), (vec!["8".into()], 9));
    }
}
