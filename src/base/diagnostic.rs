//! Errors, warnings and notices for the user, and the places in files that they point to.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BlobId, Code, Redactor, RepoPath};

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Notice,
}

/// A place in a text. Lines and columns both count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

/// Identifies one YAML document in one version of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub file: RepoPath,
    pub blob: BlobId,
    pub document: usize,
    /// Names the set and the combination, if the document is an EnvironmentSet and this is an Environment that it makes.
    /// A pointer then starts from the set's `spec.environment`.
    #[serde(skip)]
    pub combination: Option<Arc<str>>,
}

impl Origin {
    pub fn new(file: &RepoPath, blob: BlobId, document: usize) -> Self {
        Self {
            file: file.clone(),
            blob,
            document,
            combination: None,
        }
    }

    pub fn at(&self, pointer: impl Into<String>) -> Anchor {
        Anchor {
            origin: self.clone(),
            pointer: pointer.into(),
        }
    }
}

/// A place in a document, as a JSON pointer.
///
/// An anchor is converted to a line only when a diagnostic is reported, so that valid files need no table of spans.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Anchor {
    pub origin: Origin,
    pub pointer: String,
}

impl Anchor {
    pub fn child(&self, segment: impl fmt::Display) -> Self {
        self.origin.at(format!("{}/{segment}", self.pointer))
    }
}

/// A message for the user, with its cause, its place and the next step. It is also the crate's error type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(transparent)]
pub struct Diagnostic(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Details {
    pub severity: Severity,
    pub file: Option<String>,
    pub line: Option<usize>,
    pub column: Option<usize>,
    #[schemars(with = "String")]
    pub code: Code,
    pub message: String,
    pub help: Option<String>,
    /// The source line, with secrets masked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<String>,
    /// The column in `excerpt`, which masking may have moved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caret: Option<usize>,
    #[serde(skip)]
    pub anchor: Option<Anchor>,
}

impl Diagnostic {
    pub fn new(severity: Severity, code: Code, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            severity,
            code,
            message: message.into(),
            file: None,
            line: None,
            column: None,
            help: None,
            excerpt: None,
            caret: None,
            anchor: None,
        }))
    }

    pub fn error(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, code, message)
    }

    pub fn warning(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, code, message)
    }

    pub fn notice(code: Code, message: impl Into<String>) -> Self {
        Self::new(Severity::Notice, code, message)
    }

    pub fn io(action: &str, path: &std::path::Path, cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        let help = if cause.contains("Too many open files") {
            "raise trueup's hard limit on open files (`ulimit -Hn`), or lower `concurrency` in the config file"
        } else {
            "check the path, its permissions and the free space on its disk"
        };
        Self::error(Code::Io, format!("cannot {action} {}: {cause}", path.display())).help(help)
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    pub fn at(mut self, anchor: Anchor) -> Self {
        self.file = Some(anchor.origin.file.to_string());
        self.anchor = Some(anchor);
        self
    }

    /// Places the diagnostic at `anchor`, unless it already names a file.
    pub fn or_at(self, anchor: &Anchor) -> Self {
        if self.file.is_some() {
            self
        } else {
            self.at(anchor.clone())
        }
    }

    /// Places the diagnostic at the start of a file.
    pub fn in_file(self, file: &RepoPath, blob: BlobId) -> Self {
        let origin = Origin::new(file, blob, 0);
        self.at(origin.at(""))
    }

    pub fn position(mut self, position: Position) -> Self {
        self.line = Some(position.line);
        self.column = Some(position.column);
        self
    }

    /// Puts `context` in front of the message.
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    pub fn redacted(mut self, redactor: &Redactor) -> Self {
        self.message = redactor.redact(&self.message);
        self.help = self.help.as_deref().map(|help| redactor.redact(help));
        self.excerpt = self.excerpt.as_deref().map(|excerpt| redactor.redact(excerpt));
        self
    }

    /// Formats the place and the message, without the help.
    pub fn headline(&self) -> String {
        match self.place() {
            Some(place) => format!("{place}: {}", self.message),
            None => self.message.clone(),
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Formats as much of `file:line:column` as is known. Returns `None` if there is no file.
    pub fn place(&self) -> Option<String> {
        let mut place = self.file.clone()?;
        for number in [self.line, self.column].into_iter().flatten() {
            place = format!("{place}:{number}");
        }
        Some(place)
    }
}

pub fn has_errors(diagnostics: &[Diagnostic]) -> bool {
    diagnostics.iter().any(Diagnostic::is_error)
}

impl Deref for Diagnostic {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl DerefMut for Diagnostic {
    fn deref_mut(&mut self) -> &mut Details {
        &mut self.0
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = self.place() {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.message)?;
        if let Some(help) = &self.help {
            write!(f, " ({help})")?;
        }
        Ok(())
    }
}

impl From<Diagnostic> for Vec<Diagnostic> {
    fn from(diagnostic: Diagnostic) -> Self {
        vec![diagnostic]
    }
}
