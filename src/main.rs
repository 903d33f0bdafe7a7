//! trueup, a GitOps sync daemon. `docs/architecture.md` maps these modules, and a test keeps them to their layers.

mod alert;
mod app;
mod base;
mod catalog;
mod cli;
mod config;
mod connect;
mod engine;
mod exec;
mod expr;
mod forge;
#[cfg(test)]
mod fuzz;
mod gate;
mod gateway;
mod git;
mod intake;
mod plan;
mod provider;
mod record;
mod report;
mod resolve;
mod review;
mod revise;
mod run;
mod seams;
mod server;
#[cfg(test)]
mod simulation;
mod source;
mod spec;
mod store;
mod task;
mod vault;
mod view;
mod yaml;

fn main() -> std::process::ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == exec::SUPERVISE) {
        return exec::supervise(provider::keeper);
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == exec::IN_POD) {
        cli::resolver::use_built_in_only();
        return exec::in_pod();
    }
    cli::main()
}
