//! Lets async code call a function that blocks, such as one that waits for an fsync.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Calls `work`. If this thread is an async worker, another thread takes over its other tasks meanwhile, so that probes
/// and requests are still answered.
pub fn without_stalling_others<T>(work: impl FnOnce() -> T) -> T {
    let has_workers = Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
    if has_workers {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}
