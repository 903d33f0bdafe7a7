//! Fills in the `{{ name }}` placeholders that a spec can enable with its `placeholders` option. These are written by
//! users, and are unrelated to `base::Placeholder`.
//!
//! A file with placeholders is usually not valid YAML, so there are two steps. [`Placeholders::mark`] replaces each
//! placeholder with a marker, which is a plain word, so that the file parses. [`MarkedFile::fill`] then replaces each
//! marker with its value, one scalar at a time, so that a string value cannot change the file's structure.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use regex::Regex;

use crate::base::expr::{Reference, Scope};
use crate::base::text::{plain, position_at};
use crate::base::yaml::{self, Scalar, Style};
use crate::base::{Code, Diagnostic, Digest, Json, Limits, Position, RepoPath, Result, Value};
use crate::model::spec::{PlaceholderOptions, whole_match};

/// A marker is the file's marker prefix, the index of a slot, and then this character.
const MARKER_END: char = 'x';

/// The `placeholders` option of a spec, with its patterns compiled.
#[derive(Clone, Debug)]
pub struct Placeholders {
    /// Matches a placeholder, and captures its variable's name.
    placeholder: Regex,
    /// Matches the start of a placeholder with a default, such as `${name:-default}` in Flux and in shells.
    placeholder_with_default: Regex,
    excluded_files: Option<Regex>,
    /// The encoding of the files that match each pattern. The first match counts.
    file_encodings: Vec<(Regex, &'static Encoding)>,
}

/// A file in which each placeholder has been replaced by a marker.
pub struct MarkedFile {
    pub text: String,
    /// The placeholders, in file order.
    pub slots: Vec<Slot>,
    /// The start of every marker. It contains a digest of the file, so the file's own text cannot contain it.
    marker_prefix: String,
    /// The encoding that the spec names for the file.
    encoding: Option<&'static Encoding>,
}

/// One placeholder in a file.
pub struct Slot {
    /// The variable that the placeholder reads, as `var.NAME`.
    pub reference: Reference,
    pub position: Position,
    /// The placeholder as it is written, with its delimiters.
    original_text: String,
}

impl Placeholders {
    /// Compiles the options, or returns `None` if placeholders are not enabled. Invalid patterns and encodings are
    /// ignored here, because they are reported when the spec is read.
    pub fn new(options: &PlaceholderOptions) -> Option<Self> {
        if !options.enabled {
            return None;
        }
        let (open, close) = options.marks()?;
        let open = regex::escape(open);
        let close = regex::escape(close);

        let mut file_encodings = Vec::new();
        for (file_pattern, label) in &options.file_encodings {
            if let Ok(file_pattern) = whole_match(file_pattern)
                && let Some(encoding) = Encoding::for_label_no_replacement(label.as_bytes())
            {
                file_encodings.push((file_pattern, encoding));
            }
        }
        let excluded_files = options.exclude_file_names_regex.as_deref();
        Some(Self {
            placeholder: Regex::new(&format!(r"{open}[\pZ\t]*([A-Za-z_][\w.-]*)[\pZ\t]*{close}")).ok()?,
            placeholder_with_default: Regex::new(&format!(r"{open}[A-Za-z_]\w*:[-=]")).ok()?,
            excluded_files: excluded_files.and_then(|pattern| whole_match(pattern).ok()),
            file_encodings,
        })
    }

    /// Decodes a file of the source folder `dir`, and replaces its placeholders with markers. Returns `None` if the
    /// file can be used as it is.
    pub fn mark(&self, dir: &RepoPath, path: &RepoPath, bytes: &[u8]) -> Result<Option<MarkedFile>> {
        let relative_path = path.below(dir).unwrap_or(path.as_str());
        let matches_file = |pattern: &Regex| pattern.is_match(path.name()) || pattern.is_match(relative_path);
        let is_excluded = self.excluded_files.as_ref().is_some_and(matches_file);
        let encoding = self
            .file_encodings
            .iter()
            .find(|(pattern, _)| matches_file(pattern))
            .map(|(_, encoding)| *encoding);

        let Some(text) = decode(bytes, encoding) else {
            // A binary file is fine, but a file whose placeholders would silently stay unfilled is not.
            let may_have_placeholders = encoding.is_some() || self.placeholder.is_match(&yaml::searchable_text(bytes));
            if is_excluded || !may_have_placeholders {
                return Ok(None);
            }
            let message = format!("the file is not {}", encoding.map_or("UTF-8", Encoding::name));
            return Err(Diagnostic::error(Code::Encoding, message)
                .help("save it as UTF-8, name its encoding under `placeholders.fileEncodings`, or exclude it"));
        };

        let marker_prefix = format!("slot{}x", Digest::of_bytes(bytes).short());
        let (text, slots) = if is_excluded {
            (text.into_owned(), Vec::new())
        } else {
            self.reject_defaults(&text)?;
            self.insert_markers(&text, &marker_prefix)
        };
        // A manifest must be converted to UTF-8, whether or not it has placeholders.
        let needs_conversion = encoding.is_some() && path.is_yaml_or_json();
        if slots.is_empty() && !needs_conversion {
            return Ok(None);
        }
        Ok(Some(MarkedFile {
            text,
            slots,
            marker_prefix,
            encoding,
        }))
    }

    fn reject_defaults(&self, text: &str) -> Result<()> {
        let Some(placeholder) = self.placeholder_with_default.find(text) else {
            return Ok(());
        };
        Err(
            Diagnostic::error(Code::Unsupported, "a placeholder cannot have a default")
                .help("give the variable that default in the spec, or exclude the file with `excludeFileNamesRegex`")
                .position(position_at(text, placeholder.start())),
        )
    }

    /// Returns the text with a marker in place of each placeholder, and the slots that the markers stand for.
    fn insert_markers(&self, text: &str, marker_prefix: &str) -> (String, Vec<Slot>) {
        let mut marked_text = String::with_capacity(text.len());
        let mut slots = Vec::new();
        // Each position is computed from the one before, because counting from the top each time would be quadratic.
        let mut position = Position { line: 1, column: 1 };
        let mut previous = 0..0;
        for captures in self.placeholder.captures_iter(text) {
            let placeholder = captures.get_match();
            position = position_after(position, &text[previous.start..placeholder.start()]);
            marked_text += &text[previous.end..placeholder.start()];
            marked_text += &format!("{marker_prefix}{}{MARKER_END}", slots.len());
            slots.push(Slot {
                reference: Reference(vec!["var".into(), captures[1].into()]),
                position,
                original_text: placeholder.as_str().into(),
            });
            previous = placeholder.range();
        }
        marked_text += &text[previous.end..];
        (marked_text, slots)
    }
}

fn decode<'b>(bytes: &'b [u8], encoding: Option<&'static Encoding>) -> Option<Cow<'b, str>> {
    match encoding {
        Some(encoding) => encoding.decode_without_bom_handling_and_without_replacement(bytes),
        None => yaml::decode(bytes).ok(),
    }
}

/// Returns the position at the end of `text`, given the position at its start.
fn position_after(start: Position, text: &str) -> Position {
    let relative = position_at(text, text.len());
    if relative.line == 1 {
        Position {
            line: start.line,
            column: start.column + relative.column - 1,
        }
    } else {
        Position {
            line: start.line + relative.line - 1,
            column: relative.column,
        }
    }
}

impl MarkedFile {
    /// Replaces the markers in `text` with their values. `text` is this file's text after its expressions have been
    /// evaluated.
    ///
    /// YAML and JSON are returned as UTF-8. Any other file keeps its encoding, which is detected from `original_bytes`
    /// if the spec names none.
    pub fn fill(
        &self,
        path: &RepoPath,
        text: &str,
        scope: &Scope,
        original_bytes: &[u8],
        limits: &Limits,
    ) -> Result<Vec<u8>> {
        let mut values = Vec::new();
        let mut total_size = 0;
        for slot in &self.slots {
            let value = slot.value(scope)?;
            total_size += value.expose_text().len();
            limits.check_render(total_size)?;
            values.push(value);
        }
        if !path.is_yaml_or_json() {
            return self.encode(&self.replace_markers(text, &values), original_bytes);
        }

        let filled = yaml::rewrite(text, limits, |scalar, is_key| {
            if !is_key && let Some(value) = self.value_of_lone_marker(scalar, &values) {
                return Ok(Some(infer_type(value.expose())));
            }
            if scalar.text.contains(&self.marker_prefix) {
                return Ok(Some(Json::String(self.replace_markers(&scalar.text, &values))));
            }
            Ok(None)
        })?;
        Ok(filled.into_bytes())
    }

    /// Returns the value for a scalar that is one marker and nothing else, without quotes.
    fn value_of_lone_marker<'v>(&self, scalar: &Scalar, values: &'v [Value]) -> Option<&'v Value> {
        if scalar.style != Style::Plain {
            return None;
        }
        let (value, after_marker) = read_marker(scalar.text.strip_prefix(&self.marker_prefix)?, values)?;
        after_marker.is_empty().then_some(value)
    }

    fn replace_markers(&self, text: &str, values: &[Value]) -> String {
        let mut pieces = text.split(&self.marker_prefix);
        let mut output = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            if let Some((value, after_marker)) = read_marker(piece, values) {
                output += &value.expose_text();
                output += after_marker;
            } else {
                output += &self.marker_prefix;
                output += piece;
            }
        }
        output
    }

    fn encode(&self, text: &str, original_bytes: &[u8]) -> Result<Vec<u8>> {
        let Some(encoding) = self.encoding else {
            return Ok(yaml::encode_like(original_bytes, text));
        };
        // encoding_rs decodes UTF-16, but does not encode it.
        if encoding == UTF_16LE {
            return Ok(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        }
        if encoding == UTF_16BE {
            return Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
        }
        let (bytes, _, has_unmappable_characters) = encoding.encode(text);
        if has_unmappable_characters {
            return Err(Diagnostic::error(
                Code::Encoding,
                "a value has a character that this file's encoding lacks",
            )
            .help("change the value, or save the file as UTF-8"));
        }
        Ok(bytes.into_owned())
    }
}

impl Slot {
    /// Returns the variable's value. Two values are special: `<ignore>` leaves the placeholder as it is written, and
    /// `<empty>` gives an empty string.
    fn value(&self, scope: &Scope) -> Result<Value> {
        let value = self
            .reference
            .read(scope)
            .map_err(|error| error.position(self.position))?;
        Ok(match value.expose().as_str() {
            Some("<ignore>") => self.original_text.as_str().into(),
            Some("<empty>") => "".into(),
            _ => value,
        })
    }
}

/// Reads the rest of a marker from the text that follows a marker prefix. Returns its value and the text after it.
fn read_marker<'v, 't>(after_prefix: &'t str, values: &'v [Value]) -> Option<(&'v Value, &'t str)> {
    let (index, after_marker) = after_prefix.split_once(MARKER_END)?;
    let value = values.get(index.parse::<usize>().ok()?)?;
    Some((value, after_marker))
}

/// Converts a string such as `3` or `true` to the integer or boolean that it would be if written without quotes.
/// Strings such as `1.10`, `007` and `no` stay strings, because converting them would change their text.
fn infer_type(value: Json) -> Json {
    if let Json::String(text) = &value
        && let Ok(parsed) = text.parse::<Json>()
        && (parsed.is_boolean() || parsed.is_i64())
        && plain(&parsed) == *text
    {
        return parsed;
    }
    value
}
