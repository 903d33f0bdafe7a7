//! The safety and scheduling decisions, one to a module. Every function here is pure: it does no I/O and reads no clock.

pub mod admission;
mod approve;
pub mod clock;
pub mod deploy;
pub mod drift;
pub mod env_rename;
pub mod first_pass;
pub mod follow;
pub mod health;
mod immutable;
pub mod outdated_approval;
pub mod policy;
pub mod predating;
pub mod presence;
pub mod promotion;
pub mod promotion_offer;
pub mod prune;
pub mod pull_approval;
pub mod pull_environments;
pub mod removal;
pub mod removal_risk;
pub mod rename;
pub mod repair_loop;
pub mod replan;
pub mod retry;
pub mod rollback;
pub mod rollout;
pub mod schedule;
pub mod settings;
pub mod status;
pub mod suspected_rename;

pub use approve::{ApprovalKind, Approvals, ApprovedPlan, RemovalCause, Situation, approve};
pub use immutable::check_immutable;
