//! The command line. It turns arguments into requests, and reports into text, JSON and an exit code.

mod annotations;
mod approve;
mod args;
mod backup;
mod client;
mod demo;
mod heap;
mod incident;
mod inspect;
mod manual;
mod output;
mod pid_one;
pub mod resolver;
mod self_service;
mod serve;
mod status;
mod sync;
mod terminal;
mod user;
mod validate;
mod working_tree;

use std::process::ExitCode;
use std::time::Duration;

use args::{Cli, Command, Format, LogFormat, ServerArgs};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use output::{Exit, Output};
use terminal::Terminal;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::app::{ApprovalDecision, Options};
use crate::base::{Limits, Result};
use crate::infra::descriptors;
use crate::model::record::ModuleOperation;
use crate::view::Report;

/// What every command needs: the global flags, somewhere to print, and the signal to stop.
pub struct Context {
    options: Options,
    server: ServerArgs,
    output: Output,
    terminal: Terminal,
    /// SIGINT and SIGTERM cancel this token.
    shutdown: CancellationToken,
}

pub fn main() -> ExitCode {
    // This must come before any use of OpenSSL. If OpenSSL initializes itself, it frees its state at exit, while other
    // threads may still be using it.
    openssl::init();
    resolver::use_built_in_only();
    descriptors::raise_limit();
    let Cli { command, global } = Cli::parse();
    if global.format == Format::Markdown && !matches!(command, Command::Plan(_)) {
        let message = "only `plan` has `--format markdown`";
        Cli::command().error(ErrorKind::InvalidValue, message).exit();
    }

    let daemon_log_format = match &command {
        Command::Serve(args) => Some(args.log_format),
        _ => None,
    };
    let is_quiet = global.quiet || matches!(command, Command::Demo { once: true, .. });
    let terminal = Terminal::install(daemon_log_format, is_quiet);
    if matches!(command, Command::Serve(_)) {
        if pid_one::is_pid_one() {
            return pid_one::run();
        }
        heap::share_between_threads();
    }

    let context = Context {
        options: global.options(),
        server: global.server,
        output: Output::new(global.format, global.full, terminal.clone()),
        terminal,
        shutdown: CancellationToken::new(),
    };
    let Ok(runtime) = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(Limits::STACK_BYTES)
        .build()
    else {
        eprintln!("error: cannot start threads");
        return Exit::Failed.into();
    };
    // The command is spawned so that it runs on a worker thread, which has the larger stack.
    let exit = runtime.block_on(runtime.spawn(run_command(command, context, daemon_log_format)));
    // The wait is short, because a blocking thread may be stuck in a fetch from a server that does not respond. With no
    // wait at all, threads would be detached just as they end, and glibc can then read a stack that it has freed.
    runtime.shutdown_timeout(Duration::from_millis(200));
    exit.unwrap_or(Exit::Failed).into()
}

/// Runs a command, and prints its error if it fails.
async fn run_command(command: Command, context: Context, daemon_log_format: Option<LogFormat>) -> Exit {
    cancel_on_signal(&context.shutdown);
    let error = match dispatch(command, &context).await {
        Ok(exit) => return exit,
        Err(error) => error,
    };
    if daemon_log_format == Some(LogFormat::Json) {
        // Every line of a JSON log must be JSON, including the last.
        tracing::error!("{error}");
    } else {
        let report = Report {
            diagnostics: error.into(),
            ..Report::default()
        };
        context.output.print(&report, String::new);
    }
    Exit::Failed
}

fn cancel_on_signal(shutdown: &CancellationToken) {
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let Ok(mut signals) = signal(kind) else { continue };
        let shutdown = shutdown.clone();
        tokio::spawn(async move {
            signals.recv().await;
            shutdown.cancel();
        });
    }
}

async fn dispatch(command: Command, context: &Context) -> Result<Exit> {
    match command {
        Command::Demo { once, dir } => demo::run(context, once, dir).await,
        Command::Init { dir } => working_tree::init(context, &dir),
        Command::Import { dir, live } => working_tree::import(context, &dir, live).await,
        Command::Validate(args) => validate::run(context, &args).await,
        Command::Render { path, env, explain } => working_tree::render(context, &path, &env, explain).await,
        Command::Plan(args) => working_tree::plan(context, args).await,
        Command::Sync { envs, yes } => sync::sync(context, envs.into_names(), yes).await,
        Command::Serve(args) => serve::run(context, args).await,
        Command::Check { path } => working_tree::check(context, &path).await,
        Command::Status(args) => status::status(context, args).await,
        Command::Objects { env, id: None, .. } => inspect::objects(context, env).await,
        Command::Objects {
            env,
            id: Some(id),
            logs,
        } => inspect::object(context, env, id, logs).await,
        Command::Versions => status::versions(context).await,
        Command::Runs { env } => inspect::runs(context, env).await,
        Command::Drift { envs, repair } => sync::drift(context, envs.into_names(), repair).await,
        Command::Approve { args, yes, now } => {
            approve::approve(context, args, ApprovalDecision::from_approve_flags(now, yes)).await
        }
        Command::Reject(args) => approve::reject(context, args).await,
        Command::Suspend(args) => incident::suspend(context, args).await,
        Command::Resume { args, dry_run } => incident::resume(context, args, dry_run).await,
        Command::Rollback(args) => incident::roll_back(context, args).await,
        Command::Forget(args) => incident::forget(context, args).await,
        Command::Replace { module, address } => {
            sync::operate_on_module(context, module, ModuleOperation::Replace(address)).await
        }
        Command::Unlock { module, lock_id } => {
            sync::operate_on_module(context, module, ModuleOperation::Unlock(lock_id)).await
        }
        Command::Run(args) => sync::run_action(context, args).await,
        Command::Logs { env, run, follow } => inspect::logs(context, env, run, follow).await,
        Command::Outputs(args) => inspect::outputs(context, args).await,
        Command::Audit { env, search } => inspect::audit(context, env, search.unwrap_or_default()).await,
        Command::State(command) => inspect::state(context, command).await,
        Command::Bump(args) => working_tree::bump(context, args).await,
        Command::Promote { env, path } => self_service::promote(context, &path, env).await,
        Command::New(args) => self_service::new(context, args).await,
        Command::Update { envs, path } => working_tree::update(context, &path, envs).await,
        Command::Backup { file } => backup::back_up(context, &file).await,
        Command::Restore { file, key_file } => backup::restore(context, &file, key_file.as_deref()),
        Command::Schema { kind } => Ok(context.output.print_plain(&manual::schema(kind))),
        Command::Completions { shell } => Ok(context.output.print_plain(&manual::completions(shell))),
        Command::Man => Ok(context.output.print_plain(&manual::man_page()?)),
    }
}
