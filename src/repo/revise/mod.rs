//! Edits spec files in memory. A command writes the result to its working tree, and the daemon commits it.

mod editor;
mod promote;

pub use editor::Editor;
pub use promote::promote;
