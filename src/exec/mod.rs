//! Workspaces, and the programs that run in them.

mod program;
mod workspace;

pub use program::{Finished, Invocation, Runner, find_program};
pub use workspace::Workspace;
