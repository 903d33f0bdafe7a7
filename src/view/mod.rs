//! Turns records into what users see: the public JSON, terminal text, pull request comments, commit statuses and metrics.

mod api;
mod audit;
mod commit;
mod controls;
mod environment;
mod live;
pub mod markdown;
pub mod metrics;
pub mod pipelines;
pub mod pull;
mod report;
mod text;

pub use api::*;
pub use audit::AuditView;
pub use commit::{commit_statuses, template_status_messages};
pub use environment::*;
pub use live::CommitView;
pub use report::*;
pub use text::{
    Detail, Length, audit_text, checks_text, diagnostics_text, edits_text, environments_text, fleet_text,
    imported_text, log_text, object_text, objects_text, outputs_text, plan_text, render_text, rollback_plan_text,
    runs_text, shortened, state_versions_text, versions_text,
};

/// Appends a note to a message, with a semicolon between them if neither is empty.
fn append_note(message: &mut String, note: &str) {
    if !message.is_empty() && !note.is_empty() {
        message.push_str("; ");
    }
    message.push_str(note);
}
