//! Records to what users see: the public JSON, text, comments and commit statuses.

mod commit;
mod held;
pub mod markdown;
pub mod metrics;
mod parts;
pub mod pipelines;
pub mod pull;
mod report;
mod text;

pub use commit::{commit_statuses, own_words};
pub use parts::*;
pub use report::*;
pub use text::{
    Detail, audit_text, checks_text, diagnostics_text, edits_text, environments_text, log_text, outputs_text,
    plan_text, render_text, runs_text, state_versions_text, versions_text,
};
