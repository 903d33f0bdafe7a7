//! Turns records into what users see: the public JSON, terminal text, pull request comments, commit statuses and metrics.

mod api;
mod commit;
mod controls;
mod environment;
pub mod markdown;
pub mod metrics;
pub mod pipelines;
pub mod pull;
mod report;
mod text;

pub use api::*;
pub use commit::{commit_statuses, template_status_messages};
pub use environment::*;
pub use report::*;
pub use text::{
    Detail, audit_text, checks_text, diagnostics_text, edits_text, environments_text, log_text, outputs_text,
    plan_text, render_text, runs_text, state_versions_text, versions_text,
};

/// Appends a note to a message, with a semicolon between them if neither is empty.
fn append_note(message: &mut String, note: &str) {
    if !message.is_empty() && !note.is_empty() {
        message.push_str("; ");
    }
    message.push_str(note);
}
