//! Tracks template versions: what each branch declares, what the ledger has frozen, and which content a reference
//! means.
//!
//! The trunk is the last stage's branch. When a template's version first appears there, and is not a draft, the
//! ledger freezes its spec and its sources. From then on, that version name always means that content.

mod branch;
mod frozen;
mod ledger;
mod lookup;
mod select;

pub use branch::{Branch, Declared, OWN_SOURCE};
pub use ledger::{Ledger, Standing, Version, VersionId};
pub use lookup::Catalog;
pub use select::Selected;
