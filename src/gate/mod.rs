//! Every decision, a file each. Nothing here has an effect.

pub mod admit;
mod approve;
pub mod consent;
pub mod fight;
pub mod first_pass;
pub mod lapse;
pub mod policy;
pub mod promotion;
pub mod prune;
pub mod replan;
pub mod retry;
pub mod rollback;
pub mod rollout;
pub mod schedule;
pub mod settings;
pub mod twins;

pub use approve::{Approvals, Cleared, Demand, Removal, Situation, check_immutable, clear};
