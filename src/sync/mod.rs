//! Makes each environment match Git.
//!
//! - `engine` decides when an environment runs, and gives each at most one run at a time.
//! - `plan` reads the record and the target, and returns what would change. It has no way to write.
//! - `apply` carries plans out. It alone has a `Writer`, the handle that saves records and changes targets.
//! - `preview` shows what a sync would do. It uses only `plan` and `tasks`, and so has no way to write either.
//! - `tasks` runs a single task, such as a hook.
//! - `offline` renders and checks resources with no connection and no secret.
//!
//! `context::Run` is what one run knows, and `progress` keeps its in-memory record up to date.

mod apply;
mod context;
pub mod engine;
mod graph_order;
pub mod health;
pub mod inspect;
mod job;
mod observe;
mod offline;
mod plan;
mod preview;
mod progress;
mod read_only;
mod services;
mod tasks;

pub use apply::checkpoints;
pub use context::{EnvOutputs, MergeContext};
pub use job::Job;
pub use offline::{check_objects, check_rights, plan_offline, render};
pub use plan::promotion::admit_release;
pub use plan::schedules::{SCHEDULE, schedules_at};
pub use preview::{Previewed, fleet, modules_differ, preview, preview_rollback};
pub use services::Services;
