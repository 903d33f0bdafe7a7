//! Judges whether objects are ready.
//!
//! `verdict` chooses the rule for an object: the resource's own from `rules`, one from `built_in` or `popular`, or the
//! common conventions. `waiting` uses the result during a run, and watches use it afterwards.

mod built_in;
mod conditions;
pub mod definitions;
pub mod pods;
mod popular;
mod rules;
#[cfg(test)]
mod tests;
mod verdict;
mod waiting;

pub use built_in::is_completed_job;
pub use rules::HealthRules;
pub use verdict::{assess, has_readiness};
pub use waiting::is_expiring_job;
