//! Where a session notes what it has done and learned. The run saves these notes even if the session then fails.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::base::{Value, locked};
use crate::model::plan::{Item, ItemState};

#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Entries>>);

#[derive(Default)]
pub struct Entries {
    /// Each item's new state, or `None` if the item is gone.
    pub items: Vec<(Item, Option<ItemState>)>,
    /// The ids of the changes that were made.
    pub done: BTreeSet<String>,
    /// Values that a program has derived from secrets. They are stored, since a later plan may show them unmarked.
    pub secrets: Vec<Value>,
    /// Whether a plan found that the target had drifted, and that every data source read the same as before.
    pub saw_only_drift: bool,
    /// Whether a plan sets values that are not known until the apply, although the target has not drifted.
    pub saw_hidden_values: bool,
}

impl Journal {
    /// Notes an item's new state. `None` means that the item is gone.
    pub fn record(&self, item: &Item, state: Option<ItemState>) {
        locked(&self.0).items.push((item.clone(), state));
    }

    /// Notes that the change with this id has been made.
    pub fn done(&self, change: &str) {
        locked(&self.0).done.insert(change.to_owned());
    }

    pub fn note_secret(&self, secret: Value) {
        locked(&self.0).secrets.push(secret);
    }

    pub fn note_only_drift(&self) {
        locked(&self.0).saw_only_drift = true;
    }

    pub fn note_hidden_values(&self) {
        locked(&self.0).saw_hidden_values = true;
    }

    /// Returns the notes so far, and empties the journal.
    pub fn take(&self) -> Entries {
        std::mem::take(&mut locked(&self.0))
    }
}
