//! The syntax tree of an expression.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::Value;

/// The names that a reference may start with. Some settings of a task may also read `status`.
pub const ROOTS: [&str; 8] = [
    "var",
    "resource",
    "environment",
    "target",
    "workload",
    "secret",
    "trigger",
    "current",
];

#[derive(Clone, Debug)]
pub enum Expr {
    Literal(Value),
    Path(Reference),
    /// A string with `\( … )` interpolations in it.
    Join(Vec<Expr>),
    Not(Box<Expr>),
    /// The operands of `&&`.
    All(Vec<Expr>),
    /// The operands of `||`.
    Any(Vec<Expr>),
    Compare(Comparison, Box<[Expr; 2]>),
}

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// A path from a root, such as `resource."db".output.host.value`. A list index is stored as its digits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reference(pub Vec<String>);

impl Reference {
    pub fn segment(&self, index: usize) -> Option<&str> {
        self.0.get(index).map(String::as_str)
    }

    pub fn root(&self) -> &str {
        self.segment(0).unwrap_or_default()
    }

    /// Returns the name that follows the root, if the root is `root`.
    pub fn under(&self, root: &str) -> Option<&str> {
        if self.root() == root { self.segment(1) } else { None }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, segment) in self.0.iter().enumerate() {
            let dot = if index == 0 { "" } else { "." };
            if segment.chars().all(super::parse::is_name_char) {
                write!(f, "{dot}{segment}")?;
            } else {
                write!(f, "{dot}{segment:?}")?;
            }
        }
        Ok(())
    }
}

impl Expr {
    /// Appends every reference in the expression to `found`.
    pub fn references<'a>(&'a self, found: &mut Vec<&'a Reference>) {
        match self {
            Self::Literal(_) => {}
            Self::Path(reference) => found.push(reference),
            Self::Not(inner) => inner.references(found),
            Self::Join(parts) | Self::All(parts) | Self::Any(parts) => {
                for part in parts {
                    part.references(found);
                }
            }
            Self::Compare(_, sides) => {
                for side in sides.iter() {
                    side.references(found);
                }
            }
        }
    }
}

/// An expression that was read from the start of a text.
pub struct Parsed {
    pub expr: Expr,
    /// The number of bytes that the expression takes up, with its delimiters.
    pub length: usize,
}
