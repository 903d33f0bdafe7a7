//! Workspaces, and the programs that run in them.
//!
//! Every program runs under a supervisor process, which enforces its deadline even if the daemon dies. The program may
//! be confined by Landlock, be in a container, or be in a Kubernetes Job.

mod confine;
mod container;
mod engine;
mod environment;
mod idle_supervisors;
mod invocation;
mod job;
mod output;
mod process_tree;
mod protocol;
mod runner;
mod supervisor;
mod supervisor_client;
mod turn;
mod workspace;

pub use confine::can_confine;
pub use container::{Container, Host};
pub use engine::Engine;
pub use environment::find_program;
pub use invocation::{Finished, Invocation, Program};
pub use job::{Agent, IN_POD, JobKeeper, Kept, Ticket, in_pod};
pub use runner::{Bounds, Runner};
pub use supervisor::{Keeper, SUPERVISE, supervise};
pub use supervisor_client::own_process;
pub use turn::WorkspaceTurn;
pub use workspace::{Workspace, read_regular_file};
