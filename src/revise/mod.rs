//! Edits to spec files, made in memory. A command writes them to its working tree, and the daemon commits them.

mod editor;
mod promote;

pub use editor::Editor;
pub use promote::promote;
