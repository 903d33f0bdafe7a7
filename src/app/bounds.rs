//! Where programs work, and which of the operator's files they may not open.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::Setup;
use crate::base::{Diagnostic, Digest, Result};
use crate::exec::Bounds;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io";

/// For a command that holds no state folder, whose workspaces are in TMPDIR.
pub fn without_work(setup: &Setup) -> Bounds {
    let named = std::env::var_os("KUBECONFIG").map(|all| std::env::split_paths(&all).collect::<Vec<_>>());
    let kubeconfigs = named.into_iter().flatten().chain(std::env::home_dir().map(|home| home.join(".kube/config")));
    let own = [setup.state.clone(), beside(setup, ".key"), SERVICE_ACCOUNT.into()].into_iter().chain(places(setup));
    let hidden = own.chain(setup.config_file.clone()).chain(setup.config.secret_files()).chain(kubeconfigs);
    Bounds { work: None, hidden: (!setup.config.programs.unconfined).then(|| hidden.collect()) }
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
