//! Workspaces, and the programs that run in them: each under a supervisor, confined or in a container.

mod brief;
mod confine;
mod container;
mod output;
mod program;
mod supervisor;
mod workspace;

pub use confine::can_confine;
pub use container::{Container, Engine};
pub use program::{Bounds, Finished, Invocation, Program, Runner, find_program};
pub use supervisor::{Keeper, SUPERVISE, supervise};
pub use workspace::{Workspace, read_own_file};
