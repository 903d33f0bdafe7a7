//! Carries out what `plan` works out, and records it.
//!
//! Every function here takes a `Writer`. Start reading at `attempt`, which is one whole run, then go on to `converge`
//! for the order of its steps, `deploy` for one resource, and `removal` for deletes.

mod actions;
mod approvals;
mod attempt;
mod cause;
pub mod checkpoints;
mod converge;
mod deploy;
mod drift;
mod effect;
mod gates;
mod health;
mod hooks;
mod intent;
mod module_operations;
mod orphan;
mod recording;
mod releases;
mod removal;
mod rollback;
mod schedules;
mod settings;
mod writer;

pub use attempt::{RunRequest, attempt};
