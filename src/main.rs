//! trueup, a GitOps sync daemon.
//!
//! Each folder is a layer, and may use only the layers before it: `base`, `model`, `rules`, `view`, `infra`,
//! `provider`, `repo`, `sync`, `feedback`, `app`, `server`, `cli`. `docs/architecture.md` follows one commit through them.

mod app;
mod base;
mod cli;
mod feedback;
mod infra;
mod model;
mod provider;
mod repo;
mod rules;
mod server;
mod sync;
#[cfg(test)]
mod testing;
mod view;

use std::process::ExitCode;

use infra::exec;

fn main() -> ExitCode {
    // trueup starts its own binary to supervise a child program, inside the pod of a Job, and for the trial of an
    // outsider's pull request.
    let first_argument = std::env::args_os().nth(1).unwrap_or_default();
    if first_argument == exec::SUPERVISE {
        return exec::supervise(provider::keeper);
    }
    if first_argument == exec::IN_POD {
        cli::resolver::use_built_in_only();
        return exec::in_pod();
    }
    if first_argument == feedback::review::trial::TRIAL {
        return app::run_trial();
    }
    cli::main()
}
