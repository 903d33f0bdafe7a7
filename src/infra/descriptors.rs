//! Shares out the file descriptors that the process may have, so that no one use of them can take them all.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Child programs inherit the limit, and some of them close every possible descriptor one by one when they start.
const HIGHEST_LIMIT: u64 = 65_536;

const MAX_CONNECTIONS: u64 = 1024;
const MAX_OPEN_PACKS: u64 = 64;

/// Raises the soft limit, which is often only 1,024, toward the hard limit.
pub fn raise_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let raised = maximum.unwrap_or(HIGHEST_LIMIT).min(HIGHEST_LIMIT);
    if current.is_some_and(|current| current < raised) {
        let current = Some(raised);
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}

/// Returns how many HTTP connections a listener may keep open.
pub fn max_connections() -> usize {
    (limit() / 4).clamp(1, MAX_CONNECTIONS) as usize
}

/// Returns how many of Git's pack files may be open at once.
pub fn max_open_packs() -> usize {
    (limit() / 8).clamp(1, MAX_OPEN_PACKS) as usize
}

fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(HIGHEST_LIMIT)
}
