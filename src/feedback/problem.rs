//! Keeps the error that stands between a background task and the forge, so that users see it and not only the log.

use std::sync::Mutex;

use crate::base::{Diagnostic, locked};
use crate::infra::store::Store;

#[derive(Default)]
pub struct CurrentProblem(Mutex<Option<Diagnostic>>);

impl CurrentProblem {
    pub fn get(&self) -> Option<Diagnostic> {
        locked(&self.0).clone()
    }

    /// Sets or clears the problem. Open pages are told when a problem begins or ends.
    pub(super) fn set(&self, problem: Option<Diagnostic>, store: &Store) {
        let has_problem = problem.is_some();
        let had_problem = std::mem::replace(&mut *locked(&self.0), problem).is_some();
        if has_problem != had_problem {
            store.notify_changed();
        }
    }
}
