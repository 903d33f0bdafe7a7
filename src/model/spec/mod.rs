//! The specs that users write in Git: their types, their JSON Schemas and the code that reads them.
//!
//! [`read()`] takes a file through these steps:
//!
//! 1. `classify` decides whether each YAML document is a spec, and of which kind.
//! 2. `normalise` turns the document into JSON. It accepts Rafay's spellings, so no other module has to.
//! 3. The kind's schema validates the JSON, and `explain` words the errors.
//! 4. The JSON is deserialised into a type from `kinds`, and `check` finds the mistakes that a schema cannot.

mod check;
mod classify;
mod explain;
mod hook_point;
mod kinds;
mod meaning;
mod normalise;
mod provider_id;
mod read;
mod schedule;
mod schema;
mod selector;
pub mod set;
mod shape;
#[cfg(test)]
mod tests;

pub use check::{check_chart_patches, file_patterns, is_exact_chart_version, whole_match};
pub use explain::explain;
pub use hook_point::{HookPoint, Operation, ProviderStep, Side};
pub use kinds::*;
pub use provider_id::ProviderId;
pub use read::{SpecFile, normalised, read};
pub use schedule::{Schedule, parse_duration};
pub use schema::{schema, schema_for_all};
pub use selector::Selector;
