//! Records to what users see: the public JSON, text and commit statuses.

mod commit;
mod report;
mod text;

pub use commit::{commit_status, overtaken};
pub use report::*;
pub use text::{
    Detail, checks_text, diagnostics_text, edits_text, environments_text, plan_text, render_text, runs_text,
    versions_text,
};
