//! libgit2's process-wide settings.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use crate::base::{Diagnostic, Result};
use crate::config::Config;

const OBJECT_CACHE_BYTES: isize = 16 << 20;

/// Call before any fetch. `home` is a private folder for the host keys. Only the first call has an effect.
pub fn configure(config: &Config, home: &Path) -> Result<()> {
    static DONE: OnceLock<Result<()>> = OnceLock::new();
    DONE.get_or_init(|| apply(config, home)).clone()
}

fn apply(config: &Config, home: &Path) -> Result<()> {
    let source = config.source_access();
    let all = || config.repositories.values().chain([&source]);
    let milliseconds = c_int::try_from(config.source.timeout.as_millis()).unwrap_or(c_int::MAX);
    // SAFETY: these write globals that only network operations and object lookups read, and none is under way yet.
    unsafe {
        git2::opts::set_server_connect_timeout_in_milliseconds(milliseconds).map_err(super::failed("set a timeout"))?;
        git2::opts::set_server_timeout_in_milliseconds(milliseconds).map_err(super::failed("set a timeout"))?;
        git2::opts::set_cache_max_size(OBJECT_CACHE_BYTES).map_err(super::failed("set the cache size"))?;
        for file in all().filter_map(|access| access.ca_file.as_deref()) {
            git2::opts::set_ssl_cert_file(file)
                .map_err(|error| Diagnostic::io("load the CA file", file, error.message()))?;
        }
    }
    let mut keys = Vec::new();
    for file in all().filter_map(|access| access.known_hosts.as_deref()) {
        keys.extend(fs::read(file).map_err(|error| Diagnostic::io("read", file, error))?);
        keys.push(b'\n');
    }
    if keys.is_empty() {
        return Ok(());
    }
    // libgit2 checks host keys itself, and asks for a key type that it knows, but only from ~/.ssh/known_hosts.
    let ssh = home.join(".ssh");
    fs::create_dir_all(&ssh)
        .and_then(|()| fs::write(ssh.join("known_hosts"), keys))
        .map_err(|error| Diagnostic::io("write", &ssh, error))?;
    let path = CString::new(home.as_os_str().as_bytes()).map_err(|error| Diagnostic::io("use", home, error))?;
    // SAFETY: as above; the option takes one C string, which it copies.
    match unsafe { libgit2_sys::git_libgit2_opts(libgit2_sys::GIT_OPT_SET_HOMEDIR as c_int, path.as_ptr()) } {
        0 => Ok(()),
        _ => Err(Diagnostic::io("use", home, "libgit2 refused it")),
    }
}
