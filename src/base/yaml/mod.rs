//! Parses YAML and JSON into trees with positions, by the same rules as kubectl, and writes and edits such text.

mod builder;
mod decode;
mod edit;
mod emit;
mod mapping;
mod mistakes;
mod node;
mod parse;
mod remove;
mod rewrite;
mod scalar;
mod shield;
#[cfg(test)]
mod tests;

pub use decode::{decode, encode_like, searchable_text};
pub use edit::{Step, find, set};
pub use emit::{emit, inline, quote};
pub use node::{Content, Node, Scalar, Style};
pub use parse::{fold_documents, parse, parse_like_helm, scalars};
pub use remove::{remove_document, remove_item};
pub use rewrite::rewrite;
