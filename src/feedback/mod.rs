//! Tells people what happened, through pull request previews, commit statuses and alerts.

pub mod alert;
mod problem;
pub mod report;
pub mod review;
pub mod updates;
