//! The kinds that users write, their schemas and their schedules. Rafay's spellings end here.

mod check;
mod check_kubernetes;
mod check_provider;
mod check_tasks;
mod explain;
mod kinds;
mod meaning;
mod normalise;
mod read;
#[cfg(test)]
mod reference;
mod schedule;
mod schema;
mod selector;
#[cfg(test)]
mod tests;

pub use check_kubernetes::whole_match;
pub use explain::explain;
pub use kinds::*;
pub use read::{SpecFile, normalised, read};
pub use schedule::{Schedule, parse_duration};
pub use schema::{schema, schema_for_all};
pub use selector::Selector;
