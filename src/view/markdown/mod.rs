//! Writes the Markdown of trueup's pull request comments.
//!
//! Forges limit the size of a comment, so each section is given a budget in bytes and is shortened to fit it.

mod descriptions;
mod diffs;
mod escape;
mod frame;
mod plan;
mod pull_environments;
#[cfg(test)]
mod tests;

pub use descriptions::{proposal_text, request_text, updates_text};
pub use frame::{FRAME_BYTES, Footer, applied_in_words, command_answer, footer, rollout_header_and_footer};
pub use plan::{PreviewMode, has_failures, plan_markdown, shows_all_destructive_changes, summary};
pub use pull_environments::{ENVIRONMENTS_ENDED, PullEnvironment, pull_environments_text};

/// The text that starts the last line of a shortened section, which counts the rows that were left out.
const OMISSION_MARKER: &str = "\n… and ";

/// The number of bytes that a section reserves for its last line.
const OMISSION_BYTES: usize = 40;

/// Returns `heading`, followed by as many rows as fit in `max_bytes` and a count of the rest. Returns an empty string if
/// there are no rows.
fn section(heading: &str, rows: impl IntoIterator<Item = String>, max_bytes: usize) -> String {
    let mut body = String::new();
    let mut omitted = 0;
    for row in rows {
        if omitted == 0 && heading.len() + body.len() + row.len() + OMISSION_BYTES <= max_bytes {
            body += &row;
        } else {
            omitted += 1;
        }
    }
    if omitted > 0 {
        format!("{heading}{body}{OMISSION_MARKER}{omitted} more.\n\n")
    } else if body.is_empty() {
        String::new()
    } else {
        format!("{heading}{body}\n")
    }
}
