//! Defines every record that is stored in the state folder.
//!
//! The serialised names and shapes are a stored format. A change that an older release would misread needs a new
//! `FORMAT` and a migration.

mod checkpoint;
mod controls;
mod deployment;
mod environment;
mod health;
mod history;
mod intake;
mod reporting;
mod review;
mod work;

use std::path::PathBuf;

pub use checkpoint::*;
pub use controls::*;
pub use deployment::*;
pub use environment::*;
pub use health::*;
pub use history::*;
pub use intake::*;
pub use reporting::*;
pub use review::*;
use serde::{Deserialize, Serialize};
pub use work::*;

/// The version of the stored format.
pub const FORMAT: u32 = 2;

/// The repository and config file that a state folder belongs to. This record is not encrypted, because commands read
/// it to find the encryption key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateFolderBinding {
    pub repository: String,
    pub config: Option<PathBuf>,
}
