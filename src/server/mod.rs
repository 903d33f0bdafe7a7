//! Ways in: a socket in the state folder for commands, and HTTP for the page, the API, probes and webhooks.

pub mod api;
mod listen;
mod page;
pub mod progress;
mod reply;
mod routes;
mod sessions;
mod sign_in;
pub mod socket;
mod webhook;

pub use listen::serve_http;
