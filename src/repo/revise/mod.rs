//! Edits spec files in memory. A command writes the result to its working tree, and the daemon commits it.

mod catalog;
mod editor;
mod launch;
mod listings;
mod promote;
mod requests;
mod update;

pub use catalog::Storefront;
pub use editor::Editor;
pub use listings::Listings;
pub use promote::promote;
pub use requests::{first_new_error, set_version_state};
pub use update::Update;
