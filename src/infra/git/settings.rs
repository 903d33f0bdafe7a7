//! Applies libgit2's process-wide settings: timeouts, the limits on caches and open files, CA files and SSH host keys.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use super::{failed, list_refs};
use crate::base::{Diagnostic, Result};
use crate::infra::descriptors::max_open_packs;
use crate::model::config::Config;

const OBJECT_CACHE_BYTES: isize = 16 << 20;

/// Configures libgit2, and must be called before any fetch. Only the first call has an effect. `home` is a private
/// folder for the host keys.
pub fn configure(config: &Config, home: &Path) -> Result<()> {
    static RESULT: OnceLock<Result<()>> = OnceLock::new();
    RESULT.get_or_init(|| apply_settings(config, home)).clone()
}

fn apply_settings(config: &Config, home: &Path) -> Result<()> {
    let source = config.source_access();
    let repositories: Vec<_> = config.repositories.values().chain([&source]).collect();
    let timeout_ms = c_int::try_from(config.source.timeout.as_millis()).unwrap_or(c_int::MAX);
    // SAFETY: These calls write globals that only network operations and object lookups read, and none is under way.
    unsafe {
        git2::opts::set_server_connect_timeout_in_milliseconds(timeout_ms).map_err(failed("set a timeout"))?;
        git2::opts::set_server_timeout_in_milliseconds(timeout_ms).map_err(failed("set a timeout"))?;
        git2::opts::set_cache_max_size(OBJECT_CACHE_BYTES).map_err(failed("set the cache size"))?;
        // Each fetch adds a pack, and libgit2 would keep every pack open that it has read from.
        git2::opts::set_mwindow_file_limit(max_open_packs()).map_err(failed("limit the open packs"))?;
        for file in repositories.iter().filter_map(|access| access.ca_file.as_deref()) {
            git2::opts::set_ssl_cert_file(file)
                .map_err(|error| Diagnostic::io("load the CA file", file, error.message()))?;
        }
    }
    let ca_files = repositories.iter().filter_map(|access| access.ca_file.clone());
    list_refs::configure(ca_files.collect(), config.source.timeout);
    let mut known_hosts = Vec::new();
    for file in repositories.iter().filter_map(|access| access.known_hosts.as_deref()) {
        known_hosts.extend(fs::read(file).map_err(|error| Diagnostic::io("read", file, error))?);
        known_hosts.push(b'\n');
    }
    if known_hosts.is_empty() {
        return Ok(());
    }
    install_known_hosts(home, &known_hosts)
}

/// libgit2 checks host keys itself, and asks the server for a type of key that it knows. It reads them only from
/// `~/.ssh/known_hosts`, so it is given a home folder of its own.
fn install_known_hosts(home: &Path, known_hosts: &[u8]) -> Result<()> {
    let ssh_dir = home.join(".ssh");
    fs::create_dir_all(&ssh_dir)
        .and_then(|()| fs::write(ssh_dir.join("known_hosts"), known_hosts))
        .map_err(|error| Diagnostic::io("write", &ssh_dir, error))?;
    let path = CString::new(home.as_os_str().as_bytes()).map_err(|error| Diagnostic::io("use", home, error))?;
    // SAFETY: No network operation is under way yet. The option takes one C string, which libgit2 copies.
    let status = unsafe { libgit2_sys::git_libgit2_opts(libgit2_sys::GIT_OPT_SET_HOMEDIR as c_int, path.as_ptr()) };
    if status != 0 {
        return Err(Diagnostic::io("use", home, "libgit2 refused it"));
    }
    Ok(())
}
