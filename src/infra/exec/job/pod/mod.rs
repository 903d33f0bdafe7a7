//! The part of trueup that runs in a Job's pod. It prints only its own failures, because nothing masks secrets in a
//! pod's log.

mod gateway_client;
mod program;
mod reporter;

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::ExitCode;

use gateway_client::GatewayClient;
use reporter::Reporter;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::archive::{self, UnpackLimits};
use super::random_hex;
use super::wire::{self, Assignment, DaemonReply, PodRequest, PodResult};

/// The signals that stop a pod's program. All the usual ones are handled, because a kubelet sends the image's own
/// STOPSIGNAL, and a container's first process never gets a signal that it has no handler for.
const STOP_SIGNALS: [SignalKind; 3] = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::quit()];
const SYSTEM_CA_FILE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// The entry point of trueup in a pod. Its further arguments are the step, the gateway's URL and the workspace.
pub fn in_pod() -> ExitCode {
    let arguments: Vec<String> = std::env::args_os()
        .skip(2)
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.and_then(|runtime| runtime.block_on(run_step(&arguments))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

async fn run_step(arguments: &[String]) -> io::Result<()> {
    match arguments {
        [step, url, workspace] if step == wire::PREPARE => prepare(url, Path::new(workspace)).await,
        [step, url, workspace] if step == wire::RUN => run(url, Path::new(workspace)).await,
        _ => Err(io::Error::other(
            "this is only for a Job that the same release of trueup has made",
        )),
    }
}

/// The init container's step. It provides all that the main container needs, whatever that container's image is.
async fn prepare(url: &str, workspace: &Path) -> io::Result<()> {
    let shared_dir = Path::new(wire::SHARED_DIR);
    fs::copy(std::env::current_exe()?, shared_dir.join("trueup"))?;
    let gateway_ca = Path::new(wire::SECRET_DIR).join(wire::CA_FILE);
    if let Ok(pem) = fs::read(gateway_ca).or_else(|_| fs::read(SYSTEM_CA_FILE)) {
        fs::write(shared_dir.join(wire::CA_FILE), pem)?;
    }
    let workspace_archive = download_workspace(&GatewayClient::new(url)?).await?;
    archive::unpack(workspace_archive, &File::open(workspace)?, UnpackLimits::any_path())
}

async fn download_workspace(gateway: &GatewayClient) -> io::Result<File> {
    let mut file = tempfile::tempfile_in(wire::SHARED_DIR)?;
    loop {
        let offset = file.stream_position()?;
        let chunk = gateway.call(&PodRequest::Fetch { offset }, &[]).await?.bytes;
        if chunk.is_empty() {
            file.rewind()?;
            return Ok(file);
        }
        file.write_all(&chunk)?;
    }
}

/// The main container's step. It runs the program, and reports to the daemon meanwhile and afterwards.
async fn run(url: &str, workspace: &Path) -> io::Result<()> {
    let mut gateway = GatewayClient::new(url)?;
    let signals = STOP_SIGNALS.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    let root = File::open(workspace)?;
    let initial_listing = archive::list(&root)?;
    let assignment = fetch_assignment(&gateway).await?;
    if assignment.kept.is_some() {
        gateway.retry_forever();
    }
    let outputs = [
        tempfile::tempfile_in(wire::SHARED_DIR)?,
        tempfile::tempfile_in(wire::SHARED_DIR)?,
    ];

    let stop = CancellationToken::new();
    let evicted = CancellationToken::new();
    let ended = CancellationToken::new();
    tokio::spawn(stop_on_signal(signals, evicted.clone(), stop.clone()));
    let mut reporter = Reporter::new(gateway, workspace, root, &assignment, &outputs, stop.clone());

    let running = async {
        let result = program::run(&assignment, workspace, &outputs, &stop).await;
        ended.cancel();
        result.unwrap_or_else(|error| PodResult {
            start_error: Some(error.to_string()),
            ..PodResult::default()
        })
    };
    let reporting = async {
        let reported = reporter.report_progress(&ended).await;
        // Reporting fails only when nobody wants the program's result any more.
        if reported.is_err() {
            stop.cancel();
        }
        reported
    };
    let (mut result, reported) = tokio::join!(running, reporting);
    reported?;
    result.was_evicted = evicted.is_cancelled();
    reporter.report_result(result, &initial_listing).await
}

async fn fetch_assignment(gateway: &GatewayClient) -> io::Result<Box<Assignment>> {
    let runner_id = random_hex(16).map_err(|error| io::Error::other(error.to_string()))?;
    match gateway.call(&PodRequest::Start { runner_id }, &[]).await?.message {
        DaemonReply::Assignment(assignment) => Ok(assignment),
        _ => Err(io::Error::other("the gateway gave no order")),
    }
}

async fn stop_on_signal(mut signals: Vec<Signal>, evicted: CancellationToken, stop: CancellationToken) {
    futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    evicted.cancel();
    stop.cancel();
}
