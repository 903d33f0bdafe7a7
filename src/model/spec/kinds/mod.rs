//! The Rust type of each kind of spec.
//!
//! The doc comments on these types and their fields become the descriptions in the JSON Schemas and in
//! `docs/spec-reference.md`, so write them for users. Do not put doc comments on the variants of an enum that has a
//! schema: schemars would then emit `oneOf` in place of the `enum` list that the reader needs.
//!
//! Five schema extensions guide the reader:
//!
//! - `x-shorthand` names the field that a plain string in place of the map stands for.
//! - `x-may-be-empty` marks a type for which `{}` is a value. Any other empty map counts as unset.
//! - `x-form` marks a key that only describes a form, and so may be reworded in a frozen version.
//! - `x-unsupported` marks a Rafay key that would change what runs. Using it is an error.
//! - `x-ignored` marks a Rafay key that is safe to skip. Using it is a warning.

mod document;
mod environment;
mod external;
mod follow;
mod hooks;
mod id;
mod kubernetes;
mod metadata;
mod overrides;
mod policy;
mod project;
mod providers;
mod rendering;
mod routines;
mod services;
mod set;
mod task_options;
mod tasks;
mod templates;
mod variables;

use std::collections::BTreeMap;

pub use document::*;
pub use environment::*;
pub use external::*;
pub use follow::*;
pub use hooks::*;
pub use id::*;
pub use kubernetes::*;
pub use metadata::*;
pub use overrides::*;
pub use policy::*;
pub use project::*;
pub use providers::*;
pub use rendering::*;
pub use routines::*;
pub use services::*;
pub use set::*;
pub use task_options::*;
pub use tasks::*;
pub use templates::*;
pub use variables::*;

/// A map from text to text, such as labels, annotations or headers.
pub type Labels = BTreeMap<String, String>;

/// A value that starts with this prefix names a secret in the config file.
pub const SEALED: &str = "sealed://";

/// The form of a name. Names become folder names and command arguments, so they contain no separators.
pub const NAME_PATTERN: &str = "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$";
