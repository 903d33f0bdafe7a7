//! What programs take from the daemon's own environment: variables, and the search path.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// A longer workspace path is not used as TMPDIR. Plugins create sockets there, and a socket's path must be short.
pub(super) const MAX_TMPDIR_LENGTH: usize = 80;

/// Returns each variable in `names` that is set in the daemon's environment, with its value.
pub(super) fn inherited(names: &[&str]) -> BTreeMap<String, String> {
    let mut env = BTreeMap::new();
    for name in names {
        if let Ok(value) = std::env::var(name) {
            env.insert((*name).to_owned(), value);
        }
    }
    env
}

/// Finds the program that the config file names, or else `name`. A name with no folder is looked up on PATH.
pub fn find_program(name: &str, configured: Option<&Path>) -> Option<PathBuf> {
    let name = configured.unwrap_or(Path::new(name));
    let candidates = if name.components().count() > 1 {
        vec![name.to_owned()]
    } else {
        let search_path = std::env::var_os("PATH")?;
        std::env::split_paths(&search_path).map(|dir| dir.join(name)).collect()
    };
    let found = candidates.into_iter().find(|path| is_executable(path))?;
    std::path::absolute(found).ok()
}

fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}
