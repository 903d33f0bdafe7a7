//! The types and helpers that every other layer shares: ids, values, secrets, diagnostics, YAML and expressions.

mod cel_expression;
mod cel_size;
mod code;
mod diagnostic;
mod digest;
pub mod expr;
pub mod graph;
mod ids;
pub mod json;
mod limits;
mod log;
pub mod parallel;
mod path;
mod placeholder;
mod redact;
mod secret;
pub mod text;
pub mod tree;
mod value;
pub mod yaml;

pub use cel_expression::CelExpression;
pub use code::Code;
pub use diagnostic::{Anchor, Diagnostic, Origin, Position, Result, Severity, has_errors};
pub use digest::{Digest, DigestKey};
pub use ids::{BlobId, CommitId, DEFAULT_PROJECT, EnvId};
pub use limits::Limits;
pub use log::{Lines, Log};
pub use path::RepoPath;
pub use placeholder::Placeholder;
pub use redact::{MASK, PublicWords, Redactor, decoy};
pub use secret::Secret;
pub use tree::{Blobs, Checkout, Entry, EntryKind, Tree};
pub use value::{UNKNOWN, Value};

pub type Json = serde_json::Value;
pub type Timestamp = chrono::DateTime<chrono::Utc>;

/// Locks a mutex even if it is poisoned, so that a panic fails one run and not every later run too.
pub fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
