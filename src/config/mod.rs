//! The operator's file, and which stage and project may use what it grants.

mod grants;
mod keys;
mod parse;

pub use keys::*;
pub use parse::{parse, without_credentials};
