//! Contains property tests of the parsers that take text from a repository or a stranger. See docs/testing.md.

mod case;
mod documents;
mod expressions;
mod runner;
mod schedules;
mod sources;
mod webhooks;
mod yaml;

use self::case::Case;
use self::runner::run;
use crate::base::Diagnostic;

/// Asserts that an error says what to do next, and that its position is no further than just past the end of `text`.
#[track_caller]
fn assert_helpful(error: &Diagnostic, text: &str) {
    assert!(error.help.is_some() || !error.is_error(), "no help: {error}");
    let lines = text.matches(['\n', '\r']).count() + 2;
    assert!(
        error.line.is_none_or(|line| (1..=lines).contains(&line)),
        "line {:?}: {error}",
        error.line
    );
    assert!(
        error.column.is_none_or(|column| (1..=text.len() + 1).contains(&column)),
        "column {:?}: {error}",
        error.column
    );
}
