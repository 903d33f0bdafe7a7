//! Lets async code call a function that blocks, such as one that waits for an fsync, and the other way round.

use tokio::runtime::{Builder, Handle, RuntimeFlavor};

use crate::base::{Code, Diagnostic, Result};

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

/// Runs a future to its end and blocks meanwhile. It gets a thread and a runtime of its own, because the caller's thread
/// may have no runtime, or one that must not be entered twice.
pub fn block_on_own_thread<T: Send>(future: impl Future<Output = T> + Send) -> Result<T> {
    let run = || {
        Some(
            Builder::new_current_thread()
                .enable_all()
                .build()
                .ok()?
                .block_on(future),
        )
    };
    let result = std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, run).ok()?.join().ok()?);
    result.ok_or_else(|| Diagnostic::error(Code::Internal, "cannot start a thread").help("try again"))
}
