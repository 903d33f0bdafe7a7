//! Opt-in `{{ name }}` placeholders. Each becomes a plain word first, so that the file parses before it is filled.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use regex::{Captures, Regex};

use crate::base::text::position_at;
use crate::base::{Diagnostic, Digest, Json, Limits, Position, RepoPath, Result, Value};
use crate::expr::{Reference, Scope};
use crate::spec::{PlaceholderOptions, whole_match};
use crate::yaml::{self, Style};

#[derive(Clone, Debug)]
pub struct Placeholders {
    pattern: Regex,
    /// A placeholder with a default, as Flux and shells write it.
    defaulted: Regex,
    excluded: Option<Regex>,
    encodings: Vec<(Regex, &'static Encoding)>,
}

/// A file with a word in the place of each placeholder.
pub struct Marked {
    pub text: String,
    pub slots: Vec<Slot>,
    word: String,
    encoding: Option<&'static Encoding>,
}

pub struct Slot {
    pub reference: Reference,
    pub at: Position,
    written: String,
}

impl Placeholders {
    /// `None` unless they are enabled. The spec's reader has checked the options.
    pub fn new(options: &PlaceholderOptions) -> Option<Self> {
        let (open, close) = options.marks().filter(|_| options.enabled)?;
        let pattern = format!(r"{}[\pZ\t]*([A-Za-z_][\w.-]*)[\pZ\t]*{}", regex::escape(open), regex::escape(close));
        let encodings = options.file_encodings.iter().filter_map(|(files, label)| {
            Some((whole_match(files).ok()?, Encoding::for_label_no_replacement(label.as_bytes())?))
        });
        Some(Self {
            pattern: Regex::new(&pattern).ok()?,
            defaulted: Regex::new(&format!(r"{}[A-Za-z_]\w*:[-=]", regex::escape(open))).ok()?,
            excluded: options.exclude_file_names_regex.as_deref().and_then(|files| whole_match(files).ok()),
            encodings: encodings.collect(),
        })
    }

    /// `None` for a file that is to be read as it is. `dir` is the source folder.
    pub fn mark(&self, dir: &RepoPath, path: &RepoPath, bytes: &[u8]) -> Result<Option<Marked>> {
        let fits =
            |files: &Regex| files.is_match(path.name()) || files.is_match(path.below(dir).unwrap_or(path.as_str()));
        let encoding = self.encodings.iter().find(|(files, _)| fits(files)).map(|(_, encoding)| *encoding);
        let is_excluded = self.excluded.as_ref().is_some_and(fits);
        let text = match encoding {
            Some(encoding) => encoding.decode_without_bom_handling_and_without_replacement(bytes),
            None => yaml::decode(bytes).ok(),
        };
        let Some(text) = text else {
            let would_be_missed = encoding.is_some() || self.pattern.is_match(&String::from_utf8_lossy(bytes));
            let error =
                Diagnostic::error("encoding", format!("the file is not {}", encoding.map_or("UTF-8", Encoding::name)));
            return match would_be_missed && !is_excluded {
                true => Err(error.help("name its encoding under `placeholders.fileEncodings`, or exclude it")),
                false => Ok(None),
            };
        };
        if let Some(found) = self.defaulted.find(&text).filter(|_| !is_excluded) {
            let help = "give the variable that default in the spec, or exclude the file with `excludeFileNamesRegex`";
            let error = Diagnostic::error("unsupported", "a placeholder cannot have a default").help(help);
            return Err(error.position(position_at(&text, found.start())));
        }
        let (word, mut slots) = (format!("slot{}x", Digest::of_bytes(bytes).short()), Vec::new());
        let (mut at, mut seen) = (Position { line: 1, column: 1 }, 0);
        let marked = self.pattern.replacen(if is_excluded { "" } else { &text }, 0, |found: &Captures<'_>| {
            let start = found.get_match().start();
            let step = position_at(&text[seen..], start - seen);
            let column = if step.line == 1 { at.column + step.column - 1 } else { step.column };
            (at, seen) = (Position { line: at.line + step.line - 1, column }, start);
            slots.push(Slot {
                reference: Reference(vec!["var".into(), found[1].into()]),
                at,
                written: found[0].into(),
            });
            format!("{word}{}x", slots.len() - 1)
        });
        let text = if is_excluded { text.to_string() } else { marked.into_owned() };
        // A manifest must reach its reader as UTF-8, whether or not it has placeholders.
        let is_needed = !slots.is_empty() || (encoding.is_some() && path.is_yaml_or_json());
        Ok(is_needed.then_some(Marked { text, slots, word, encoding }))
    }
}

impl Marked {
    /// `text` is this file's, with its expressions evaluated. `original` gives the encoding where none is named.
    pub fn fill(
        &self,
        path: &RepoPath,
        text: &str,
        scope: &Scope,
        original: &[u8],
        limits: &Limits,
    ) -> Result<Vec<u8>> {
        let (mut values, mut size) = (Vec::new(), 0);
        for slot in &self.slots {
            let value = slot.value(scope)?;
            size += value.expose_text().len();
            limits.check_render(size)?;
            values.push(value);
        }
        if !path.is_yaml_or_json() {
            return self.encode(&self.join(text, &values), original);
        }
        let rewritten = yaml::rewrite(text, limits, |scalar, is_key| {
            let whole = scalar.text.strip_prefix(&self.word).and_then(|rest| slot_in(rest, &values));
            Ok(match whole.filter(|(_, rest)| rest.is_empty() && scalar.style == Style::Plain && !is_key) {
                Some((value, _)) => Some(typed(value.expose())),
                None => scalar.text.contains(&self.word).then(|| self.join(&scalar.text, &values).into()),
            })
        });
        rewritten.map(String::into_bytes)
    }

    fn join(&self, text: &str, values: &[Value]) -> String {
        let mut pieces = text.split(&self.word);
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |out, piece| match slot_in(piece, values) {
            Some((value, rest)) => out + &value.expose_text() + rest,
            None => out + &self.word + piece,
        })
    }

    fn encode(&self, text: &str, original: &[u8]) -> Result<Vec<u8>> {
        let wide = |unit: fn(u16) -> [u8; 2]| Ok(text.encode_utf16().flat_map(unit).collect());
        match self.encoding {
            None => Ok(yaml::encode_like(original, text)),
            Some(encoding) if encoding == UTF_16LE => wide(u16::to_le_bytes),
            Some(encoding) if encoding == UTF_16BE => wide(u16::to_be_bytes),
            Some(encoding) => match encoding.encode(text) {
                (bytes, _, false) => Ok(bytes.into_owned()),
                _ => Err(Diagnostic::error("encoding", "a value has a character that this file's encoding lacks")
                    .help("change the value, or save the file as UTF-8")),
            },
        }
    }
}

impl Slot {
    fn value(&self, scope: &Scope) -> Result<Value> {
        let value = self.reference.read(scope).map_err(|error| error.position(self.at))?;
        Ok(match value.expose().as_str() {
            Some("<ignore>") => self.written.as_str().into(),
            Some("<empty>") => "".into(),
            _ => value,
        })
    }
}

/// The value whose number `text` starts with, and the rest.
fn slot_in<'v, 't>(text: &'t str, values: &'v [Value]) -> Option<(&'v Value, &'t str)> {
    let (number, rest) = text.split_once('x')?;
    Some((values.get(number.parse::<usize>().ok()?)?, rest))
}

/// Without quotes, `3` and `true` are what they look like. `1.10`, `007` and `no` would change, so they stay text.
fn typed(json: Json) -> Json {
    let parsed = json
        .as_str()
        .and_then(|text| text.parse::<Json>().ok().filter(|value| crate::base::text::plain(value) == text));
    parsed.filter(|value| value.is_boolean() || value.is_i64()).unwrap_or(json)
}
