//! Decrypts SOPS's INI files.
//!
//! The MAC covers each unencrypted value as SOPS reads it. Quotes and comments therefore follow the rules of go-ini,
//! which is the library that SOPS uses.

use super::decryptor::Decryptor;
use super::{Decrypted, Keys, Metadata, damaged_file};
use crate::base::{Position, Result};

/// The name of the section for the keys that come before any heading.
const DEFAULT_SECTION: &str = "DEFAULT";
const METADATA_SECTION: &str = "sops";
const TRIPLE_QUOTE: &str = "\"\"\"";
const KEY_SEPARATORS: [char; 2] = ['=', ':'];
const COMMENT_MARKERS: [char; 2] = ['#', ';'];

#[derive(Debug, PartialEq)]
pub(super) struct Section<'a> {
    name: &'a str,
    /// The keys and values, without their quotes.
    entries: Vec<(&'a str, String)>,
}

impl<'a> Section<'a> {
    fn new(name: &'a str) -> Self {
        Self {
            name,
            entries: Vec::new(),
        }
    }
}

pub(super) fn metadata(sections: &[Section<'_>]) -> Metadata {
    let mut metadata = Metadata::default();
    for section in sections.iter().filter(|section| section.name == METADATA_SECTION) {
        for (key, value) in &section.entries {
            metadata.add_flattened_entry(key, value);
        }
    }
    metadata
}

pub fn decrypt(text: &str, keys: Keys<'_>) -> Result<Decrypted> {
    let sections = parse(text)?;
    let mut decryptor = Decryptor::new(metadata(&sections), keys)?;
    let mut output = String::new();
    for (index, section) in sections.iter().enumerate() {
        if section.name == METADATA_SECTION {
            continue;
        }
        let has_heading = index > 0;
        if has_heading {
            output += &format!("[{}]\n", section.name);
        }
        for (key, value) in &section.entries {
            let plaintext = decryptor.read_text_value(&[section.name, key], value)?;
            output += &format!("{} = {}\n", quote_key(key), quote_value(&plaintext));
        }
    }
    decryptor.finish(output.into_bytes())
}

/// Parses a file into sections. The first section is always the default section, which has no heading.
pub(super) fn parse(text: &str) -> Result<Vec<Section<'_>>> {
    let mut sections = Vec::new();
    let mut section = Section::new(DEFAULT_SECTION);
    let mut lines = text.split_inclusive('\n').enumerate();
    while let Some((index, line)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with(COMMENT_MARKERS) {
            continue;
        }
        let position = Position {
            line: index + 1,
            column: 1,
        };
        let malformed = |reason: &str| damaged_file(reason).position(position);

        if let Some(heading) = line.strip_prefix('[') {
            let (name, _) = heading
                .rsplit_once(']')
                .ok_or_else(|| malformed("a section's name has no `]`"))?;
            sections.push(section);
            section = Section::new(name);
            continue;
        }
        let (key, after_separator) =
            split_key(line).ok_or_else(|| malformed("a line is not of the form `key = value`"))?;
        let mut following_lines = lines.by_ref().map(|(_, line)| line);
        let value = read_value(after_separator.trim_start(), &mut following_lines)
            .ok_or_else(|| malformed("a value has no closing quote"))?;
        section.entries.push((key, value));
    }
    sections.push(section);
    Ok(sections)
}

/// Splits a line into its key, without quotes, and the text after the `=` or `:`.
fn split_key(line: &str) -> Option<(&str, &str)> {
    for quote in [TRIPLE_QUOTE, "\"", "`"] {
        if let Some(after_quote) = line.strip_prefix(quote) {
            let (key, after_key) = after_quote.split_once(quote)?;
            let (_, value) = after_key.split_once(KEY_SEPARATORS)?;
            return Some((key.trim(), value));
        }
    }
    let (key, value) = line.split_once(KEY_SEPARATORS)?;
    Some((key.trim(), value))
}

/// Reads the value that starts with `first_line`, and consumes its other lines, if any, from `following_lines`.
/// Returns `None` if a quote is never closed.
fn read_value<'a>(first_line: &'a str, following_lines: &mut impl Iterator<Item = &'a str>) -> Option<String> {
    for quote in [TRIPLE_QUOTE, "`"] {
        if let Some(after_quote) = first_line.strip_prefix(quote) {
            return read_until_quote(quote, after_quote, following_lines);
        }
    }
    if first_line.trim_end().ends_with('\\') {
        return Some(join_continued_lines(first_line.trim_end(), following_lines));
    }
    Some(single_line_value(first_line).to_owned())
}

/// Reads up to the last `quote` on the first line that contains one.
fn read_until_quote<'a>(
    quote: &str,
    mut line: &'a str,
    following_lines: &mut impl Iterator<Item = &'a str>,
) -> Option<String> {
    let mut value = String::new();
    loop {
        if let Some((before_quote, _)) = line.rsplit_once(quote) {
            return Some(value + before_quote);
        }
        value += line;
        line = following_lines.next()?;
    }
}

/// Joins each line that ends in a backslash to the line after it.
fn join_continued_lines<'a>(mut line: &'a str, following_lines: &mut impl Iterator<Item = &'a str>) -> String {
    let mut value = String::new();
    while let Some(before_backslash) = line.strip_suffix('\\') {
        value += before_backslash;
        line = following_lines.next().unwrap_or_default().trim();
    }
    value + line
}

/// Removes a trailing comment, and then a pair of quotes around the whole value.
fn single_line_value(line: &str) -> &str {
    let value = line.split(COMMENT_MARKERS).next().unwrap_or_default().trim_end();
    for quote in ['"', '\''] {
        if let Some(unquoted) = value.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote))
            && !unquoted.contains(quote)
        {
            return unquoted;
        }
    }
    value
}

/// Quotes a key if it would otherwise be read back differently.
fn quote_key(key: &str) -> String {
    if key.contains(['"', '=', ':']) {
        format!("`{key}`")
    } else if key.starts_with('`') {
        format!("{TRIPLE_QUOTE}{key}{TRIPLE_QUOTE}")
    } else {
        key.to_owned()
    }
}

/// Quotes a value if it contains a line break, a comment marker or outer spaces, or starts with a backtick.
fn quote_value(value: &str) -> String {
    if value.contains(['\n', '#', ';']) || value.starts_with('`') {
        format!("{TRIPLE_QUOTE}{value}{TRIPLE_QUOTE}")
    } else if value.trim() != value {
        format!("\"{value}\"")
    } else {
        value.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_values_are_read_as_sops_reads_them_and_survive_a_round_trip() {
        let cases = [
            ("a = b c \r\n", "a", "b c"),
            ("  a: b=c", "a", "b=c"),
            ("a =\n", "a", ""),
            ("a = \" b \"\n", "a", " b "),
            ("a = 'b'\n", "a", "b"),
            ("a = \"b\" \"c\"\n", "a", "\"b\" \"c\""),
            ("a = b ; note\n", "a", "b"),
            ("a = `b#c;d`\n", "a", "b#c;d"),
            ("a = \"\"\"b\n[c]\n# d\"\"\"\"\n", "a", "b\n[c]\n# d\""),
            ("a = b \\\n  c\n", "a", "b c"),
            ("`a=b` = c\n", "a=b", "c"),
        ];
        for (line, key, value) in cases {
            let expected = Section {
                name: DEFAULT_SECTION,
                entries: vec![(key, value.to_owned())],
            };
            assert_eq!(parse(line).unwrap(), [expected], "{line}");

            let written = format!("{} = {}\n", quote_key(key), quote_value(value));
            assert_eq!(parse(&written).unwrap(), parse(line).unwrap(), "{written}");
        }
    }

    #[test]
    fn the_error_for_a_malformed_line_has_its_line_number() {
        for line in ["[open", "no value", "a = `open\nb = c"] {
            let error = parse(&format!("# note\n{line}\n")).unwrap_err();
            assert_eq!(error.line, Some(2), "{line}");
        }
    }
}
