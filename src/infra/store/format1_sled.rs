//! Opens the sled database of a format 1 store. It works around the failures that a crash can cause, and explains any
//! other failure.

use std::cell::Cell;
use std::fs;
use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;
use std::time::Duration;

use super::format1::SLED_DIR;
use super::sqlite::damaged;
use crate::base::Diagnostic;

const CACHE_BYTES: u64 = 2 << 20;
const LOCK_RETRIES: usize = 1500;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(20);

/// Opens the database in `dir`. It retries while the database is locked, because sled's threads keep sled's own lock
/// for a moment after the previous user has released the state folder.
pub(super) fn open_db(dir: &Path) -> sled::Result<sled::Db> {
    remove_unfinished_snapshots(dir)?;
    let mut retries = 0;
    loop {
        // sled's background flusher would move pages even though nothing is written.
        let config = sled::Config::new()
            .path(dir)
            .cache_capacity(CACHE_BYTES)
            .flush_every_ms(None);
        match open_without_panic(&config) {
            Err(error) if error.to_string().contains("could not acquire lock") && retries < LOCK_RETRIES => {
                retries += 1;
                std::thread::sleep(LOCK_RETRY_DELAY);
            }
            result => return result,
        }
    }
}

/// A kill or a full disk during startup leaves a snapshot half written, and sled would then refuse the store forever.
fn remove_unfinished_snapshots(dir: &Path) -> io::Result<()> {
    let Ok(entries) = fs::read_dir(dir) else {
        return Ok(());
    };
    for entry in entries.flatten() {
        let file = entry.path();
        if file.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(file)?;
        }
    }
    Ok(())
}

/// sled panics if its snapshot names a part of the file that has been cut off. This function turns that panic into an
/// error, and keeps its message off stderr.
fn open_without_panic(config: &sled::Config) -> sled::Result<sled::Db> {
    thread_local!(static IS_SILENCED: Cell<bool> = const { Cell::new(false) });
    static INSTALL_HOOK: Once = Once::new();
    INSTALL_HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_SILENCED.get() {
                previous_hook(info);
            }
        }));
    });
    IS_SILENCED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| config.open()));
    IS_SILENCED.set(false);
    outcome.unwrap_or_else(|_| Err(sled::Error::Io(ErrorKind::UnexpectedEof.into())))
}

/// Reports a failure to open the store as either an I/O error or damage.
pub(super) fn explain_open_error(state_dir: &Path, error: sled::Error) -> Diagnostic {
    match error {
        sled::Error::Io(error) if error.kind() != ErrorKind::UnexpectedEof => {
            Diagnostic::io("open the store", &state_dir.join(SLED_DIR), error)
        }
        _ => damaged(state_dir),
    }
}
