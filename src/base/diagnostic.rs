use std::borrow::Cow;
use std::fmt;
use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

use super::{BlobId, Redactor, RepoPath};

pub type Result<T, E = Diagnostic> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Notice,
}

/// Both count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

/// One document of one file.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    pub file: RepoPath,
    pub blob: BlobId,
    pub document: usize,
}

impl Origin {
    pub fn at(&self, pointer: impl Into<String>) -> Anchor {
        Anchor { origin: self.clone(), pointer: pointer.into() }
    }
}

/// A place in a document. It becomes a line only when it is reported, so that good files cost no span table.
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

/// Something to tell the user: the cause, the place and the next step. It is also the crate's error type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
#[schemars(transparent)]
pub struct Diagnostic(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Details {
    pub severity: Severity,
    pub file: Option<String>,
    pub line: Option<usize>,
    pub column: Option<usize>,
    pub code: Cow<'static, str>,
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
    pub fn new(severity: Severity, code: &'static str, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            severity,
            code: code.into(),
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

    pub fn error(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, code, message)
    }

    pub fn warning(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, code, message)
    }

    pub fn notice(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(Severity::Notice, code, message)
    }

    pub fn io(action: &str, path: &std::path::Path, cause: impl fmt::Display) -> Self {
        Self::error("io", format!("cannot {action} {}: {cause}", path.display()))
            .help("check the path, its permissions and the free space on its disk")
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

    /// Gives a place to a diagnostic that has none.
    pub fn or_at(self, anchor: &Anchor) -> Self {
        if self.file.is_some() { self } else { self.at(anchor.clone()) }
    }

    pub fn in_file(self, file: &RepoPath, blob: BlobId) -> Self {
        self.at(Origin { file: file.clone(), blob, document: 0 }.at(""))
    }

    pub fn position(mut self, position: Position) -> Self {
        self.line = Some(position.line);
        self.column = Some(position.column);
        self
    }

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

    /// Its place and its message, without the help.
    pub fn headline(&self) -> String {
        self.place().map_or_else(|| self.message.clone(), |place| format!("{place}: {}", self.message))
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// `file:line:column`, as far as it is known.
    pub fn place(&self) -> Option<String> {
        let numbers = [self.line, self.column].into_iter().flatten();
        Some(numbers.fold(self.file.clone()?, |place, number| format!("{place}:{number}")))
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
        self.help.iter().try_for_each(|help| write!(f, " ({help})"))
    }
}

impl From<Diagnostic> for Vec<Diagnostic> {
    fn from(diagnostic: Diagnostic) -> Self {
        vec![diagnostic]
    }
}
