//! Bounds the number of open HTTP connections, so that idle ones cannot use up the daemon's file descriptors.
//!
//! At the bound, a new connection is still accepted and an old one is closed. A probe or a webhook therefore gets
//! through however many connections somebody leaves open.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::task::JoinHandle;

/// Says whether a request on a connection has shown valid credentials. Each request has its connection's mark among
/// its extensions.
#[derive(Clone, Default)]
pub struct SignedIn(Arc<AtomicBool>);

impl SignedIn {
    pub fn mark(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct Connection {
    task: JoinHandle<Option<()>>,
    signed_in: SignedIn,
}

/// The open connections, oldest first.
pub struct Connections {
    open: VecDeque<Connection>,
    max_open: usize,
}

impl Connections {
    pub fn new(max_open: usize) -> Self {
        Self {
            open: VecDeque::new(),
            max_open,
        }
    }

    pub fn add(&mut self, task: JoinHandle<Option<()>>, signed_in: SignedIn) {
        self.open.push_back(Connection { task, signed_in });
    }

    /// Makes room for one more connection. The oldest of those that have shown no credentials is closed first.
    pub async fn make_room(&mut self) {
        self.open.retain(|connection| !connection.task.is_finished());
        if self.open.len() < self.max_open {
            return;
        }
        let is_anonymous = |connection: &Connection| !connection.signed_in.0.load(Ordering::Relaxed);
        let index = self.open.iter().position(is_anonymous).unwrap_or(0);
        if let Some(connection) = self.open.remove(index) {
            connection.task.abort();
            // The descriptor is free only once the task has ended.
            let _ = connection.task.await;
        }
    }
}
