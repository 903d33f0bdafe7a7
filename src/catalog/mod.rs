//! Template versions: what the branches declare, what the ledger has frozen, and which one a reference means.

mod branch;
mod ledger;
mod select;

pub use branch::{Branch, Declared, OWN_SOURCE};
pub use ledger::{Ledger, Standing, Version, VersionId};
pub use select::{Catalog, Selected};
