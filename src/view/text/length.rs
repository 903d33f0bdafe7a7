//! Keeps text output short enough to read, unless the user asks for all of it.

use super::style::{YELLOW, paint};
use crate::base::text::count;

/// How many lines a list of environments may take before it leaves out detail.
pub(super) const COMFORTABLE_LINES: usize = 400;

/// How many lines any text may take before it is cut.
const MAX_LINES: usize = 900;

/// How much may be left out of a long text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    Short,
    /// Diffs may be left out, but every change is named, because the user is about to approve them.
    EveryChange,
    /// The user has passed `--full`.
    Full,
}

/// Says that something was left out, and how to see it.
pub(super) fn omission(what: &str) -> String {
    paint(YELLOW, format!("{what}; `--full` shows everything")) + "\n"
}

/// Cuts a text that is too long.
pub fn shortened(mut text: String, length: Length) -> String {
    if length != Length::Short {
        return text;
    }
    let Some((last_break, _)) = text.match_indices('\n').nth(MAX_LINES - 1) else {
        return text;
    };
    let left_out = text[last_break + 1..].lines().count();
    if left_out > 0 {
        text.truncate(last_break + 1);
        text += &omission(&format!("{} left out", count(left_out, "more line")));
    }
    text
}
