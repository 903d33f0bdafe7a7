//! Ways in: a socket in the state folder for commands, and HTTP for probes.

mod probes;
pub mod progress;
pub mod socket;

pub use probes::serve_probes;
