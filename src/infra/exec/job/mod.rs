//! Runs a program as a Kubernetes Job.
//!
//! An init container copies trueup's binary and the workspace into the pod. That binary then runs in the program's own
//! image. It asks the gateway for its assignment, supervises the program, and sends back the output and the changed
//! files. The code in `pod` runs in the pod; `wire` and `archive` are used on both sides; the rest runs in the daemon.

mod agent;
mod archive;
mod cluster;
mod follow;
mod manifest;
mod pod;
mod pod_status;
mod ticket;
mod wire;

pub use agent::Agent;
pub use pod::in_pod;
pub use ticket::{JobKeeper, Ticket};
pub use wire::{IN_POD, Kept};

use crate::base::{Code, Diagnostic, Result};

/// This label's value is the name of the Job.
const JOB_LABEL: &str = "trueup/job";
/// This label's value identifies the state folder of the daemon that created the Job.
const INSTANCE_LABEL: &str = "trueup/agent-of";
/// Only an apply has this label. Its value identifies the resource.
const APPLY_LABEL: &str = "trueup/apply";

fn random_hex(byte_count: usize) -> Result<String> {
    let mut bytes = vec![0; byte_count];
    openssl::rand::rand_bytes(&mut bytes).map_err(|error| {
        Diagnostic::error(Code::Internal, format!("OpenSSL failed: {error}"))
            .help("check the system's OpenSSL configuration")
    })?;
    Ok(hex::encode(bytes))
}
