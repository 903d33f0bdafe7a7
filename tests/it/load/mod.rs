//! Tests that cost follows the change, and that load does not stop the daemon. None of them measures a time.

mod connections;
mod repositories;
mod store;

use std::fs;
use std::process::Command;

use crate::sandbox::*;
use crate::serving::{Served, curl, listening};

/// Returns a sandbox with the environment `a`, whose one file is `app/f`.
fn with_app() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", files_env("a", "app", "")).write("app/f", "one");
    sandbox
}

/// Commits a new text for `app/f`, and waits until a daemon has applied it.
#[track_caller]
fn await_applied(sandbox: &Sandbox, text: &str) {
    sandbox.write("app/f", text).commit();
    eventually("the commit is applied", || {
        sandbox.applied("a/app/f").as_deref() == Some(text)
    });
}
