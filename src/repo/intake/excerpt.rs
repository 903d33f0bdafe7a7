//! Gives a diagnostic its line number and an excerpt of that line. An excerpt is output, so its secrets are masked.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use super::secret_ranges::find_secret_ranges;
use crate::base::text::clip;
use crate::base::yaml::{self, Node};
use crate::base::{BlobId, Blobs, Diagnostic, Limits, MASK};

const MAX_EXCERPT_CHARS: usize = 200;

/// The words that suggest secrets in a file that cannot be parsed.
const SECRET_HINTS: [&str; 5] = ["sensitive", "mask", "secret", "password", "token"];

/// Turns the anchors of diagnostics into line numbers and excerpts, reading each file once.
pub struct Locator {
    blobs: Arc<dyn Blobs>,
    /// The names of the variables that any spec or module marks as sensitive.
    sensitive_names: BTreeSet<String>,
    limits: Limits,
    /// The files that were asked for. The value is `None` if a file is too large or cannot be read.
    files: HashMap<BlobId, Option<File>>,
}

struct File {
    text: String,
    /// The parsed documents, or `None` if the file does not parse.
    documents: Option<Vec<Node>>,
    /// The byte ranges of `text` that must be masked, ordered by their start. They may overlap.
    secret_ranges: Vec<Range<usize>>,
}

impl Locator {
    pub fn new(blobs: Arc<dyn Blobs>, sensitive_names: BTreeSet<String>, limits: Limits) -> Self {
        Self {
            blobs,
            sensitive_names,
            limits,
            files: HashMap::new(),
        }
    }

    /// Gives each diagnostic its line, column and excerpt. Also sorts the diagnostics and removes duplicates.
    pub fn locate(&mut self, diagnostics: &mut Vec<Diagnostic>) {
        // Duplicates are removed first to save work, and again afterwards because different anchors can share a line.
        diagnostics.sort();
        diagnostics.dedup();
        for diagnostic in diagnostics.iter_mut() {
            self.locate_one(diagnostic);
        }
        diagnostics.sort();
        diagnostics.dedup();
    }

    fn locate_one(&mut self, diagnostic: &mut Diagnostic) {
        let Some(mut anchor) = diagnostic.anchor.take() else {
            return;
        };
        if let Some(combination) = &anchor.origin.combination {
            anchor.pointer.insert_str(0, "/spec/environment");
            diagnostic.message = format!("{combination}: {}", diagnostic.message);
        }
        let blob = anchor.origin.blob;
        if !self.files.contains_key(&blob) {
            self.files.insert(blob, self.read_file(blob));
        }
        let Some(file) = &self.files[&blob] else { return };
        if diagnostic.line.is_none()
            && let Some(documents) = &file.documents
            && let Some(document) = documents.get(anchor.origin.document)
        {
            let position = document.locate(&anchor.pointer);
            diagnostic.line = Some(position.line);
            diagnostic.column = Some(position.column);
        }
        diagnostic.excerpt = diagnostic.line.and_then(|line| self.excerpt(file, line, usize::MAX));
        // Masking changes the length of the text before the column, so the caret is measured on the masked text.
        let before_caret = match (diagnostic.line, diagnostic.column) {
            (Some(line), Some(column)) => self.excerpt(file, line, column.saturating_sub(1)),
            _ => None,
        };
        diagnostic.caret = before_caret.map(|text| text.chars().count() + 1);
    }

    fn read_file(&self, blob: BlobId) -> Option<File> {
        if self.blobs.size(blob).ok()? > self.limits.spec_file_bytes {
            return None;
        }
        let bytes = self.blobs.read(blob).ok()?;
        let text = yaml::searchable_text(&bytes).into_owned();
        let documents = yaml::parse(&text, &self.limits).ok();
        let secret_ranges = find_secret_ranges(documents.as_deref().unwrap_or_default(), &self.sensitive_names);
        Some(File {
            text,
            documents,
            secret_ranges,
        })
    }

    /// Returns the first `max_chars` characters of a line, with secrets masked. Lines are numbered from 1.
    fn excerpt(&self, file: &File, line_number: usize, max_chars: usize) -> Option<String> {
        let lines_before = file.text.split_inclusive('\n').take(line_number.checked_sub(1)?);
        let line_start: usize = lines_before.map(str::len).sum();
        let mut line = file.text.get(line_start..)?.lines().next()?;
        if let Some((end, _)) = line.char_indices().nth(max_chars) {
            line = &line[..end];
        }
        let masked = if file.documents.is_none() && self.may_contain_secrets(&file.text) {
            // Without a parse, nothing shows which values are secret.
            truncate_after_key(line)
        } else {
            file.masked(line_start..line_start + line.len())?
        };
        Some(clip(&masked, MAX_EXCERPT_CHARS))
    }

    fn may_contain_secrets(&self, text: &str) -> bool {
        let lowercase = text.to_lowercase();
        SECRET_HINTS.iter().any(|hint| lowercase.contains(hint))
            || self.sensitive_names.iter().any(|name| text.contains(name))
    }
}

impl File {
    /// Returns a range of the text with each secret replaced by the mask.
    fn masked(&self, range: Range<usize>) -> Option<String> {
        let mut masked = String::new();
        let mut position = range.start;
        for secret in &self.secret_ranges {
            if secret.start < range.end && secret.end > position {
                masked.push_str(self.text.get(position..secret.start.max(position))?);
                masked.push_str(MASK);
                position = secret.end.min(range.end);
            }
        }
        masked.push_str(self.text.get(position..range.end)?);
        Some(masked)
    }
}

/// Returns a line's indentation and its first key, if that is unquoted. An ellipsis replaces the rest.
fn truncate_after_key(line: &str) -> String {
    let colon = line.find(": ").or_else(|| line.strip_suffix(':').map(str::len));
    let shown_length = match colon {
        Some(colon) if !line[..colon].contains(['"', '\'']) => (colon + 2).min(line.len()),
        _ => line.len() - line.trim_start().len(),
    };
    let ellipsis = if shown_length < line.len() { "…" } else { "" };
    format!("{}{ellipsis}", &line[..shown_length])
}
