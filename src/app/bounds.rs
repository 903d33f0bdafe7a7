//! Works out how child programs are confined: where they work, which paths are hidden from them, and which paths they
//! may not change.

use std::fs::{DirBuilder, Metadata};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::Setup;
use crate::base::{Code, Diagnostic, Digest, Result};
use crate::infra::exec::Bounds;
use crate::model::config::Programs;

/// The folders and files in a home directory that usually contain credentials.
const CREDENTIAL_PATHS: [&str; 7] = [
    ".kube",
    ".ssh",
    ".aws",
    ".docker",
    ".config/containers",
    ".gnupg",
    ".vault-token",
];

/// Where Kubernetes mounts the token of the pod's service account.
const SERVICE_ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io";

/// Returns the bounds for a command that has no state folder. Its workspaces are in TMPDIR.
pub fn without_work_folder(setup: &Setup) -> Bounds {
    let hidden = hidden_paths(setup);
    let read_only = program_paths_to_protect(setup, &hidden);
    Bounds {
        work: None,
        read_only,
        hidden: if setup.config.programs.unconfined {
            None
        } else {
            Some(hidden)
        },
    }
}

/// Returns the bounds for an app with a state folder, and creates its work folder if necessary.
pub fn with_work_folder(setup: &Setup) -> Result<Bounds> {
    let candidates = work_folder_candidates(setup);
    let Some(work) = candidates.iter().find(|folder| ensure_owned_folder(folder)) else {
        let message = format!("cannot use {} for workspaces", candidates[0].display());
        return Err(Diagnostic::error(Code::Io, message)
            .help("set `work` in the config file to a folder that trueup's user owns"));
    };
    let work = work
        .canonicalize()
        .map_err(|error| Diagnostic::io("use", work, error))?;
    if work.starts_with(&setup.state) || setup.state.starts_with(&work) {
        let message = "the `work` folder and the state folder are one inside the other";
        return Err(Diagnostic::error(Code::InvalidConfig, message)
            .help("keep them apart: a workspace contains secrets in the clear"));
    }
    Ok(Bounds {
        work: Some(work),
        ..without_work_folder(setup)
    })
}

/// Returns the paths that a child program may not open: trueup's own data, and every known place for credentials.
fn hidden_paths(setup: &Setup) -> Vec<PathBuf> {
    let mut hidden = vec![
        setup.state.clone(),
        state_path_with_suffix(setup, ".key"),
        SERVICE_ACCOUNT_FOLDER.into(),
    ];
    hidden.extend(work_folder_candidates(setup));
    if let Some(config_file) = &setup.config_file {
        hidden.push(config_file.clone());
    }
    hidden.extend(setup.config.secret_files());
    hidden.extend(paths_in_variable("KUBECONFIG"));
    if let Some(home) = std::env::home_dir() {
        hidden.extend(CREDENTIAL_PATHS.map(|name| home.join(name)));
    }
    hidden
}

/// Returns the programs and `PATH` folders that trueup's user owns, and that a child program could therefore replace.
fn program_paths_to_protect(setup: &Setup, hidden: &[PathBuf]) -> Vec<PathBuf> {
    let mut candidates = paths_in_variable("PATH");
    for name in Programs::NAMES.iter() {
        candidates.extend(setup.config.programs.named(name).iter().cloned());
    }
    if let Ok(trueup) = std::env::current_exe() {
        candidates.push(trueup);
    }

    let hidden: Vec<PathBuf> = hidden
        .iter()
        .map(|path| path.canonicalize().unwrap_or_else(|_| path.clone()))
        .collect();
    candidates
        .into_iter()
        .filter(|path| path.is_absolute())
        .filter_map(|path| path.canonicalize().ok())
        .filter(|path| path.metadata().is_ok_and(|metadata| is_owned_by_us(&metadata)))
        // Every program may write to TMPDIR.
        .filter(|path| !path.starts_with(std::env::temp_dir()))
        // Read access to a folder would reveal a hidden path inside it.
        .filter(|path| !hidden.iter().any(|hidden_path| hidden_path.starts_with(path)))
        .collect()
}

/// Returns the folders that could contain the workspaces, in order of preference. The list is never empty.
fn work_folder_candidates(setup: &Setup) -> Vec<PathBuf> {
    if let Some(work) = &setup.config.work {
        return vec![work.clone()];
    }
    // TMPDIR comes last. The work folder is hidden, and a program cannot add files next to a hidden path.
    let in_tmpdir = std::env::temp_dir().join(format!("trueup-work-{}", Digest::of(&setup.state).short()));
    vec![state_path_with_suffix(setup, ".work"), in_tmpdir]
}

fn state_path_with_suffix(setup: &Setup, suffix: &str) -> PathBuf {
    let mut path = setup.state.clone().into_os_string();
    path.push(suffix);
    path.into()
}

/// Splits an environment variable that lists paths, such as `PATH`.
fn paths_in_variable(name: &str) -> Vec<PathBuf> {
    match std::env::var_os(name) {
        Some(value) => std::env::split_paths(&value).collect(),
        None => Vec::new(),
    }
}

/// Creates the folder if it is missing. Returns whether it is a real folder, not a symlink, that trueup's user owns.
fn ensure_owned_folder(folder: &Path) -> bool {
    let _ = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    folder
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir() && is_owned_by_us(&metadata))
}

fn is_owned_by_us(metadata: &Metadata) -> bool {
    metadata.uid() == rustix::process::geteuid().as_raw()
}
