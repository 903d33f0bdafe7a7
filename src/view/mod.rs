//! Records to what users see: the public JSON, text, comments and commit statuses.

mod commit;
pub mod markdown;
pub mod pull;
mod report;
mod text;

pub use commit::{commit_statuses, own_words};
pub use report::*;
pub use text::{
    Detail, checks_text, diagnostics_text, edits_text, environments_text, plan_text, render_text, runs_text,
    versions_text,
};
