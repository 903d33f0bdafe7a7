//! Ways in: a socket in the state folder for commands, and HTTP for probes and webhooks.

pub mod progress;
mod routes;
pub mod socket;
mod webhook;

pub use routes::serve_http;
