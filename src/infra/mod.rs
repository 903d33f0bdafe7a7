//! Everything that touches the outside world: Git, the state folder, HTTP clients, child programs and forges.
//!
//! These modules carry out what higher layers ask for. They decide nothing about environments.

pub mod blocking;
pub mod connect;
pub mod descriptors;
pub mod exec;
pub mod forge;
pub mod gateway;
pub mod git;
pub mod machine;
pub mod store;
pub mod vault;
