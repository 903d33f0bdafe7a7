//! The `$( … )$` expression language: parses expressions, lists what they refer to, and evaluates them, even where some
//! values are not yet known.

mod ast;
mod builtin;
mod condition;
mod embedded;
mod eval;
mod parse;
mod template;
#[cfg(test)]
mod tests;

pub use ast::{ROOTS, Reference};
pub use builtin::{CLUSTER_NAME_LABEL, WORKLOAD_NAME_ROOT};
pub use condition::{Condition, Verdict, check_condition};
pub use eval::Scope;
pub use template::{Syntax, Template};
