//! The data that trueup works with: specs, the config file, sources, versions, resolved environments, plans and records.
//!
//! Nothing here does I/O, awaits or reads the clock.

pub mod catalog;
pub mod config;
pub mod follow;
pub mod import;
pub mod plan;
pub mod record;
pub mod resolve;
pub mod self_service;
pub mod source;
pub mod spec;
