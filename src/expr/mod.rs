//! The `$( … )$` language: parse, list references, evaluate with unknowns.

mod ast;
mod builtin;
mod condition;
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
