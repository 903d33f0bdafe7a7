//! Where programs work, and which of the operator's files they may not open.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::Setup;
use crate::base::{Diagnostic, Digest, Result};
use crate::config::Programs;
use crate::exec::Bounds;

const IN_HOME: [&str; 5] = [".kube", ".ssh", ".aws", ".docker", ".config/containers"];
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io";

/// For a command that holds no state folder, whose workspaces are in TMPDIR.
pub fn without_work(setup: &Setup) -> Bounds {
    let named = std::env::var_os("KUBECONFIG").map(|all| std::env::split_paths(&all).collect::<Vec<_>>());
    let in_home = std::env::home_dir().into_iter().flat_map(|home| IN_HOME.map(|name| home.join(name)));
    let own = [setup.state.clone(), beside(setup, ".key"), SERVICE_ACCOUNT.into()].into_iter().chain(places(setup));
    let operators =
        setup.config_file.clone().into_iter().chain(setup.config.secret_files()).chain(named.into_iter().flatten());
    let hidden: Vec<PathBuf> = own.chain(operators).chain(in_home).collect();
    Bounds {
        work: None,
        read_only: programs(setup, &hidden),
        hidden: (!setup.config.programs.unconfined).then_some(hidden),
    }
}

/// Those that trueup's user could replace. TMPDIR is everyone's, and an exception must not uncover what is hidden.
fn programs(setup: &Setup, hidden: &[PathBuf]) -> Vec<PathBuf> {
    let on_path =
        std::env::var_os("PATH").map(|all| std::env::split_paths(&all).collect::<Vec<_>>()).unwrap_or_default();
    let listed = Programs::NAMES.iter().flat_map(|name| setup.config.programs.named(name)).cloned();
    let all = on_path.into_iter().chain(listed).chain(std::env::current_exe()).filter(|path| path.is_absolute());
    let is_ours =
        |path: &PathBuf| path.metadata().is_ok_and(|about| about.uid() == rustix::process::geteuid().as_raw());
    let hidden: Vec<PathBuf> = hidden.iter().map(|path| path.canonicalize().unwrap_or_else(|_| path.clone())).collect();
    let is_apart =
        |path: &PathBuf| !path.starts_with(std::env::temp_dir()) && hidden.iter().all(|own| !own.starts_with(path));
    all.filter_map(|path| path.canonicalize().ok()).filter(is_ours).filter(is_apart).collect()
}

pub fn with_work(setup: &Setup) -> Result<Bounds> {
    let places = places(setup);
    let work = places.iter().find(|place| is_ours(place)).ok_or_else(|| {
        Diagnostic::error("io", format!("cannot use {} for workspaces", places[0].display()))
            .help("set `work` in the operator's file to a folder that trueup's user owns")
    })?;
    let work = work.canonicalize().map_err(|error| Diagnostic::io("use", work, error))?;
    if work.starts_with(&setup.state) || setup.state.starts_with(&work) {
        let error =
            Diagnostic::error("invalid-config", "the `work` folder and the state folder are one inside the other");
        return Err(error.help("keep them apart: a workspace holds secrets in the clear"));
    }
    Ok(Bounds { work: Some(work), ..without_work(setup) })
}

/// In order of preference. TMPDIR comes last, since a program cannot add files to a folder that holds a hidden one.
fn places(setup: &Setup) -> Vec<PathBuf> {
    let temporary = || std::env::temp_dir().join(format!("trueup-work-{}", Digest::of(&setup.state).short()));
    setup.config.work.clone().map_or_else(|| vec![beside(setup, ".work"), temporary()], |work| vec![work])
}

fn beside(setup: &Setup, ending: &str) -> PathBuf {
    let mut name = setup.state.clone().into_os_string();
    name.push(ending);
    name.into()
}

fn is_ours(dir: &Path) -> bool {
    let _ = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    dir.symlink_metadata().is_ok_and(|about| about.is_dir() && about.uid() == rustix::process::geteuid().as_raw())
}
