//! The ways to reach a running daemon: a Unix socket in the state folder for commands, and HTTP for the web page, the
//! API, health probes and webhooks.

pub mod api;
mod connections;
mod listen;
mod page;
pub mod progress;
mod reply;
mod router;
mod sessions;
mod sign_in;
pub mod socket;
mod webhook;

use std::time::Duration;

pub use listen::serve_http;

/// How long a listener pauses after `accept` fails, so that it does not spin while file descriptors have run out.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
