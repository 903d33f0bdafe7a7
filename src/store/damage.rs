//! What to say of a store that sled cannot open.

use std::cell::Cell;
use std::io::ErrorKind;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use crate::base::Diagnostic;

pub(super) const RESTORE: &str = "`trueup restore` a backup into a new folder";

pub(super) fn unopened(state: &Path, error: sled::Error) -> Diagnostic {
    let cause = match error {
        sled::Error::Io(error) if error.kind() != ErrorKind::UnexpectedEof => {
            return Diagnostic::io("open the store", &state.join("db"), error);
        }
        sled::Error::Unsupported(why) => why,
        _ => "a file is cut short, or has been overwritten".into(),
    };
    Diagnostic::error("store-damaged", format!("the store in {} is damaged: {cause}", state.display()))
        .help(format!("{RESTORE}; with none, move the folder away, and a new one asks before it takes over"))
}

/// sled panics if its snapshot names a part of the file that has been cut off.
pub(super) fn without_panic<T>(open: impl FnOnce() -> sled::Result<T>) -> sled::Result<T> {
    thread_local!(static IS_QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_QUIET.get() {
                usual(panic);
            }
        }));
    });
    IS_QUIET.set(true);
    let opened = panic::catch_unwind(AssertUnwindSafe(open));
    IS_QUIET.set(false);
    opened.unwrap_or_else(|_| Err(sled::Error::Io(ErrorKind::UnexpectedEof.into())))
}
