//! Runs the YAML event parser over a text, and works around the places where kubectl is more lenient.

use std::ops::Range;

use granit_parser::{Event, Options, Parser};

use super::builder::{Builder, build_scalar};
use super::mapping::RepeatedKeys;
use super::mistakes::{position, syntax};
use super::{Node, Scalar, shield};
use crate::base::{Code, Diagnostic, Limits, Result};

/// Each comment that touches a value costs another pass over the text, so their number is bounded.
const MAX_TOUCHING_COMMENTS: usize = 100;

/// The estimated memory of one entry in the result of `scalars`.
const LISTED_SCALAR_MEMORY: usize = 100;

/// Parses every document of a file. An empty document is a null scalar.
pub fn parse(text: &str, limits: &Limits) -> Result<Vec<Node>> {
    read_leniently(text, |text| read_documents(text, limits, RepeatedKeys::Refuse))
}

/// Like `parse`, but a key may be repeated, and its last value counts. Published charts rely on that.
pub fn parse_like_helm(text: &str, limits: &Limits) -> Result<Vec<Node>> {
    read_leniently(text, |text| read_documents(text, limits, RepeatedKeys::TakeLast))
}

/// Parses a file one document at a time, so that only one is in memory, and lets `add` fold each into a result.
///
/// The file may be read more than once. Each reading begins with a new result from `start`.
pub fn fold_documents<T>(
    text: &str,
    limits: &Limits,
    start: impl Fn() -> T,
    add: impl Fn(&mut T, &Node) -> Result<()>,
) -> Result<T> {
    read_leniently(text, |text| {
        let mut result = start();
        let mut builder = Builder::new(limits, RepeatedKeys::Refuse);
        build(text, &mut builder, |builder| match builder.take_document() {
            Some(document) => add(&mut result, &document),
            None => Ok(()),
        })?;
        Ok(result)
    })
}

/// Lists every scalar, keys included, with the range of bytes that spell it. The range includes quotes and the header
/// of a block.
pub fn scalars(text: &str, limits: &Limits) -> Result<Vec<(Scalar, Range<usize>)>> {
    read_leniently(text, |text| read_scalars(text, limits))
}

/// Calls `read` with Rafay's built-in variables hidden, and again after blanking each comment that touches a value.
fn read_leniently<T>(text: &str, read: impl Fn(&str) -> Result<T>) -> Result<T> {
    let mut text = shield::hide_builtins(text);
    for _ in 0..MAX_TOUCHING_COMMENTS {
        match read(&text) {
            Err(error) if error.code == Code::YamlSyntax => match blank_touching_comment(&text, &error) {
                Some(repaired) => text = repaired.into(),
                None => return Err(error),
            },
            other => return other,
        }
    }
    read(&text)
}

/// Replaces the comment at the error's position with spaces, which keeps every offset. Returns `None` if no comment
/// touches a value there. kubectl reads `"a"#note` as a value and a comment, but the parser refuses it.
fn blank_touching_comment(text: &str, error: &Diagnostic) -> Option<String> {
    let start = line_start(text, error.line?)?;
    let line = text[start..].split(['\r', '\n']).next()?;
    let (offset, _) = line.char_indices().nth(error.column? - 1)?;
    let (before, comment) = line.split_at(offset);
    if !comment.starts_with('#') || !before.ends_with(['"', '\'', ']', '}']) {
        return None;
    }
    let blanks = " ".repeat(comment.len());
    Some([&text[..start + offset], &blanks, &text[start + line.len()..]].concat())
}

/// Returns the offset of a line, counting from 1. As in YAML, a lone carriage return also ends a line.
fn line_start(text: &str, line: usize) -> Option<usize> {
    let later_starts = text
        .match_indices(['\r', '\n'])
        .filter(|(offset, _)| !text[*offset..].starts_with("\r\n"))
        .map(|(offset, _)| offset + 1);
    std::iter::once(0).chain(later_starts).nth(line - 1)
}

fn read_documents(text: &str, limits: &Limits, repeated_keys: RepeatedKeys) -> Result<Vec<Node>> {
    let mut builder = Builder::new(limits, repeated_keys);
    build(text, &mut builder, |_| Ok(()))?;
    Ok(builder.into_documents())
}

/// Passes each of the text's events to `builder`, and then calls `after_event`.
fn build(
    text: &str,
    builder: &mut Builder<'_>,
    mut after_event: impl FnMut(&mut Builder<'_>) -> Result<()>,
) -> Result<()> {
    let mut parser = new_parser(text);
    while let Some(next) = parser.next_event() {
        let (event, span) = next.map_err(|error| syntax(text, &error))?;
        match builder.handle(event, &span) {
            Ok(()) => after_event(builder)?,
            Err(error) if error.line.is_some() => return Err(error),
            Err(error) => return Err(error.position(position(span.start))),
        }
    }
    Ok(())
}

fn read_scalars(text: &str, limits: &Limits) -> Result<Vec<(Scalar, Range<usize>)>> {
    let mut parser = new_parser(text);
    let mut found = Vec::new();
    while let Some(next) = parser.next_event() {
        let (event, span) = next.map_err(|error| syntax(text, &error))?;
        let Event::Scalar { value, style, tag, .. } = event else {
            continue;
        };
        let mut bytes = span.byte_range().unwrap_or_default();
        if let Some(header) = style.block_syntax().and_then(|syntax| syntax.header_byte_range(&span)) {
            let block = text[header.start..bytes.end].trim_end_matches([' ', '\t', '\r', '\n']);
            bytes = header.start..header.start + block.len();
        }
        limits.check_render_memory(found.len() * LISTED_SCALAR_MEMORY)?;
        found.push((build_scalar(value, style, tag.as_deref())?, bytes));
    }
    Ok(found)
}

fn new_parser(text: &str) -> Parser<'_, granit_parser::StrInput<'_>> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    options.flow_nesting_limit = Limits::MAX_DEPTH + 2;
    options.block_nesting_limit = Limits::MAX_DEPTH + 2;
    Parser::new_from_str_with_options(text, options)
}
