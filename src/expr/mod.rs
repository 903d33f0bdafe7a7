//! The `$( … )$` language: parse, list references, evaluate with unknowns.

mod ast;
mod builtin;
mod condition;
mod eval;
mod parse;
mod template;
#[cfg(test)]
mod tests;

pub use ast::Reference;
pub use builtin::{CLUSTER_NAME_LABEL, WORKLOAD_NAME_ROOT};
pub use condition::check_condition;
pub use eval::Scope;
pub use template::{Syntax, Template};
