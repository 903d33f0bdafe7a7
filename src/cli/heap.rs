//! Configures the memory allocator for the daemon.
#![allow(unsafe_code)]

use std::pin::pin;
use std::time::Duration;

use futures::{Stream, StreamExt};
use tokio::time::timeout;

/// The daemon counts as quiet once nothing has changed for this long.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// Makes all threads allocate from one heap. Call this before any thread starts.
///
/// By default glibc gives threads separate heaps. Memory that is freed in one cannot be reused by the others, so a
/// daemon that runs for long uses much more of it.
pub fn share_between_threads() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::ffi::c_int;

        const M_ARENA_MAX: c_int = -8;
        unsafe extern "C" {
            fn mallopt(parameter: c_int, value: c_int) -> c_int;
        }
        // SAFETY: `mallopt` takes no pointers, and no other thread is allocating.
        unsafe { mallopt(M_ARENA_MAX, 1) };
    }
}

/// Gives free memory back to the system whenever a burst of `changes` has ended.
///
/// By itself glibc gives back only the end of its heap, so a daemon would stay as large as its busiest moment.
pub async fn shrink_when_quiet(changes: impl Stream<Item = ()>) {
    let mut changes = pin!(changes.fuse());
    while changes.next().await.is_some() {
        wait_until_quiet(&mut changes).await;
        let _ = tokio::task::spawn_blocking(release_free_pages).await;
    }
}

async fn wait_until_quiet(changes: &mut (impl Stream<Item = ()> + Unpin)) {
    loop {
        let next_change = timeout(QUIET_TIME, changes.next()).await;
        if next_change != Ok(Some(())) {
            return;
        }
    }
}

fn release_free_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        unsafe extern "C" {
            fn malloc_trim(padding: usize) -> std::ffi::c_int;
        }
        // SAFETY: `malloc_trim` takes no pointers, and locks the heap itself.
        unsafe { malloc_trim(0) };
    }
}
