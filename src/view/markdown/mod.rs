//! A pull request's comment.

mod diffs;
mod escape;
mod frame;
mod plan;
#[cfg(test)]
mod tests;

pub use frame::{FRAME_BYTES, Footer, footer, proposal_text, rollout};
pub use plan::{Depth, plan_markdown, shows, summary};

/// Lines under `head`, as many as fit in `room` bytes, and a count of the rest.
fn rows(head: &str, rows: impl IntoIterator<Item = String>, room: usize) -> String {
    let (mut out, mut left_out) = (String::new(), 0);
    for row in rows {
        if left_out == 0 && head.len() + out.len() + row.len() + 40 <= room {
            out += &row;
        } else {
            left_out += 1;
        }
    }
    match left_out {
        0 if out.is_empty() => out,
        0 => format!("{head}{out}\n"),
        _ => format!("{head}{out}\n… and {left_out} more.\n\n"),
    }
}
