//! Splits text into lines, and describes a line as fixed text around *holes*, which are the parts that vary.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::{certificates, probe};

/// The minimum length of a difference that counts as a draw. A shorter one can look like a probe's constant by
/// coincidence, as when two hashes differ in a single `q`.
const MIN_DRAW_LENGTH: usize = 3;

/// Matches one token: a word, or any other single character.
///
/// A certificate, a key and a UUID are one token each, since their parts mean nothing alone.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let pem = r"-----BEGIN [A-Z0-9 ]+-----.*?-----END [A-Z0-9 ]+-----|LS0tLS1CRUdJTi[A-Za-z0-9+/]+=*";
    let uuid = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
    Regex::new(&format!("(?s){pem}|{uuid}|[A-Za-z0-9]+|.")).expect("a fixed pattern")
});

pub fn tokens(text: &str) -> Vec<&str> {
    TOKEN.find_iter(text).map(|token| token.as_str()).collect()
}

/// Returns the parts of `text` between the characters in `separators`. No token is cut, and empty parts are left out.
pub fn split(text: &str, separators: &str) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    let mut start = 0;
    for token in TOKEN.find_iter(text) {
        if token.len() == 1 && separators.contains(token.as_str()) {
            parts.push(start..token.start());
            start = token.end();
        }
    }
    parts.push(start..text.len());
    parts.retain(|part| !part.is_empty());
    parts
}

/// A line in which fixed text and holes alternate.
#[derive(Debug)]
pub struct Pattern {
    /// The text before each hole, and then the text after the last hole. The first and the last entry may be empty.
    fixed_texts: Vec<String>,
    /// For each hole, whether it contains a certificate or a key.
    is_pem_hole: Vec<bool>,
}

impl Pattern {
    /// Creates a pattern with a hole wherever two renderings of one line differ.
    ///
    /// Returns `None` if the two have different numbers of tokens.
    pub fn between(first: &str, second: &str) -> Option<Self> {
        let first_tokens = tokens(first);
        let second_tokens = tokens(second);
        if first_tokens.len() != second_tokens.len() {
            return None;
        }
        let mut fixed_texts = Vec::new();
        let mut is_pem_hole = Vec::new();
        let mut text_since_hole = String::new();
        for (first_token, second_token) in first_tokens.into_iter().zip(second_tokens) {
            if first_token == second_token {
                text_since_hole.push_str(first_token);
                continue;
            }
            let affixes = Affixes::around_draw(first_token, second_token).unwrap_or_default();
            text_since_hole.push_str(affixes.prefix);
            let extends_previous_hole = text_since_hole.is_empty() && !fixed_texts.is_empty();
            if !extends_previous_hole {
                fixed_texts.push(std::mem::take(&mut text_since_hole));
                is_pem_hole.push(certificates::is_pem(first_token));
            }
            text_since_hole.push_str(affixes.suffix);
        }
        fixed_texts.push(text_since_hole);
        Some(Self {
            fixed_texts,
            is_pem_hole,
        })
    }

    /// Creates a pattern in which the whole line is one hole.
    pub fn anything() -> Self {
        Self {
            fixed_texts: vec![String::new(); 2],
            is_pem_hole: vec![false],
        }
    }

    pub fn hole_count(&self) -> usize {
        self.is_pem_hole.len()
    }

    /// Returns a measure of how much a line must have in common with the pattern to match. With 0, any line matches.
    pub fn strictness(&self) -> usize {
        let fixed_length: usize = self.fixed_texts.iter().map(String::len).sum();
        let pem_holes = self.is_pem_hole.iter().filter(|is_pem| **is_pem).count();
        fixed_length + pem_holes
    }

    /// Returns the last word before a hole, such as `password` in `password=…`.
    pub fn word_before(&self, hole: usize) -> &str {
        self.fixed_texts[hole]
            .rsplit(|c: char| !c.is_alphanumeric() && c != '_')
            .find(|word| !word.is_empty())
            .unwrap_or_default()
    }

    /// Returns the range of each hole in `line`, or `None` if the line does not match. No hole may be empty.
    pub fn match_line(&self, line: &str) -> Option<Vec<Range<usize>>> {
        let [prefix, inner_texts @ .., suffix] = &self.fixed_texts[..] else {
            return None;
        };
        let middle = line.strip_prefix(prefix)?.strip_suffix(suffix)?;
        let end = prefix.len() + middle.len();

        let mut holes = Vec::new();
        let mut hole_start = prefix.len();
        for (text_after_hole, &is_pem) in inner_texts.iter().zip(&self.is_pem_hole) {
            // The fixed text may be a dash or a space, which PEM contains too, so the search begins after the PEM.
            let mut search_start = hole_start;
            if is_pem {
                search_start += TOKEN.find(&line[hole_start..end])?.end();
            }
            let hole_end = search_start + line[search_start..end].find(text_after_hole)?;
            holes.push(hole_start..hole_end);
            hole_start = hole_end + text_after_hole.len();
        }
        holes.push(hole_start..end);

        for (hole, &is_pem) in holes.iter().zip(&self.is_pem_hole) {
            if hole.is_empty() || (is_pem && !certificates::is_pem(&line[hole.clone()])) {
                return None;
            }
        }
        Some(holes)
    }
}

/// The fixed text around a random value within one word, such as `admin` in `admin{{ randNumeric 4 }}`.
#[derive(Default)]
struct Affixes<'a> {
    prefix: &'a str,
    suffix: &'a str,
}

impl<'a> Affixes<'a> {
    /// Compares one token of the two probes. Returns `None` unless the part in which they differ is a plain draw.
    ///
    /// Anything else, such as a hash, may begin or end like its counterpart by coincidence.
    fn around_draw(first: &'a str, second: &str) -> Option<Self> {
        if !first.is_ascii() || !second.is_ascii() {
            return None;
        }
        let prefix_length = count_equal(first.bytes(), second.bytes());
        let (prefix, rest) = first.split_at(prefix_length);
        let suffix_length = count_equal(rest.bytes().rev(), second[prefix_length..].bytes().rev());
        let (middle, suffix) = rest.split_at(rest.len() - suffix_length);
        let is_draw = middle.len() >= MIN_DRAW_LENGTH && probe::is_plain_draw(middle);
        is_draw.then_some(Self { prefix, suffix })
    }
}

/// Counts the bytes before the first difference.
fn count_equal(first: impl Iterator<Item = u8>, second: impl Iterator<Item = u8>) -> usize {
    first.zip(second).take_while(|(left, right)| left == right).count()
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed, TestRunner};

    use super::*;

    fn hole_texts<'a>(pattern: &Pattern, line: &'a str) -> Option<Vec<&'a str>> {
        Some(pattern.match_line(line)?.into_iter().map(|hole| &line[hole]).collect())
    }

    #[test]
    fn a_draw_is_found_whatever_characters_it_has() {
        let pattern = Pattern::between("pg://adminqwzx:\"qwzxqw\"@one/db", "pg://adminjkvy:\"jkvyjk\"@one/db").unwrap();
        let mut runner = TestRunner::new(Config {
            cases: 200,
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Config::default()
        });
        let result = runner.run(&"[!-~]{16}", |password| {
            let line = format!("pg://admin1234:\"{password}\"@one/db");
            assert_eq!(hole_texts(&pattern, &line), Some(vec!["1234", &password]));
            assert_eq!(hole_texts(&pattern, &line.replace("@one/db", "@two/db")), None);
            Ok(())
        });
        if let Err(failure) = result {
            panic!("{failure}");
        }
    }
}
