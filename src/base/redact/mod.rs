//! Masks secrets in text that others wrote.
//!
//! A redactor knows each secret in the spellings in which it tends to come back, and its longer fragments. Text that a
//! chart or a module has made from a secret is traced by its provider, and learnt as a secret of its own.

mod spellings;
mod trace;

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use aho_corasick::AhoCorasick;
pub use trace::{PublicWords, decoy};

use super::{Json, Value, locked};

pub const MASK: &str = "(sensitive)";

/// A shorter secret is masked only as a whole word, since masking every `1` would garble the text and reveal the
/// secret.
const MIN_SUBSTRING_BYTES: usize = 4;

/// From this length on, a secret is masked in upper and lower case alike.
const MIN_CASE_INSENSITIVE_BYTES: usize = 6;

/// Masks the secrets that it has learned. Clones share what they learn.
#[derive(Clone, Default)]
pub struct Redactor(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    secrets: BTreeSet<String>,
    spellings: Patterns,
    /// Both sets of fragments are in lower case.
    random_fragments: HashSet<[u8; spellings::RANDOM_FRAGMENT]>,
    long_fragments: HashSet<[u8; spellings::LONG_FRAGMENT]>,
    public_names: Patterns,
}

/// How much of a secret must be in a text for it to be masked.
#[derive(Clone, Copy)]
enum Extent {
    Whole,
    /// A fragment that looks random is masked too.
    RandomFragment,
    /// Any long fragment is masked too, as well as those that look random.
    AnyFragment,
}

impl Redactor {
    /// Learns the secret parts of a value.
    pub fn learn(&self, value: &Value) {
        for secret in value.secrets() {
            self.learn_json(&secret.expose());
        }
    }

    /// Learns every scalar in `json` as a secret.
    pub fn learn_json(&self, json: &Json) {
        match json {
            Json::Null | Json::Bool(_) => {}
            Json::Number(number) => self.learn_text(&number.to_string()),
            Json::String(text) => self.learn_text(text),
            Json::Array(items) => {
                for item in items {
                    self.learn_json(item);
                }
            }
            Json::Object(entries) => {
                for item in entries.values() {
                    self.learn_json(item);
                }
            }
        }
    }

    pub fn learn_text(&self, secret: &str) {
        let mut known = locked(&self.0);
        if secret.trim().is_empty() || !known.secrets.insert(secret.to_owned()) {
            return;
        }
        for spelling in spellings::of(secret) {
            known.spellings.add(spelling);
        }
        // An offline command replaces each secret with a placeholder that begins with the mask. Its fragments are no
        // secret.
        if !secret.contains(MASK) {
            known.random_fragments.extend(spellings::random_fragments(secret));
            known.long_fragments.extend(spellings::long_fragments(secret));
        }
    }

    /// Records a name as public. A secret that happens to be a part of the name is not masked inside that name.
    pub fn allow(&self, name: &str) {
        locked(&self.0).public_names.add(name.to_owned());
    }

    pub fn secret_count(&self) -> usize {
        locked(&self.0).secrets.len()
    }

    pub fn is_empty(&self) -> bool {
        locked(&self.0).secrets.is_empty()
    }

    /// Masks a message or a program's output, which may quote any part of a secret.
    pub fn redact(&self, text: &str) -> String {
        self.mask(text, Extent::AnyFragment)
    }

    /// Masks a name or a value. One that only shares ordinary words with a secret, such as a host's name, stays
    /// readable.
    pub fn redact_value(&self, text: &str) -> String {
        self.mask(text, Extent::RandomFragment)
    }

    pub fn redact_json(&self, json: &Json) -> Json {
        match json {
            Json::String(text) => self.redact_value(text).into(),
            Json::Number(number) if self.finds_secret_in(&number.to_string()) => MASK.into(),
            Json::Array(items) => items.iter().map(|item| self.redact_json(item)).collect(),
            Json::Object(map) => map
                .iter()
                .map(|(key, item)| (self.redact_value(key), self.redact_json(item)))
                .collect(),
            _ => json.clone(),
        }
    }

    /// Whether the text contains a whole secret, in any of its spellings. If the search fails, the answer is yes.
    pub fn finds_secret_in(&self, text: &str) -> bool {
        match locked(&self.0).find(text, Extent::Whole) {
            Some(found) => !found.is_empty(),
            None => true,
        }
    }

    fn mask(&self, text: &str, extent: Extent) -> String {
        let Some(found) = locked(&self.0).find(text, extent) else {
            return MASK.to_owned();
        };
        let mut masked = String::new();
        let mut consumed = 0;
        for (index, range) in found.into_iter().enumerate() {
            // Ranges that touch or overlap share one mask.
            if index == 0 || range.start > consumed {
                masked.push_str(&text[consumed..range.start]);
                masked.push_str(MASK);
            }
            consumed = consumed.max(range.end);
        }
        masked + &text[consumed..]
    }
}

impl Known {
    /// Finds the secret parts of a text, in order. Returns `None` if there are too many secrets to search for.
    fn find(&mut self, text: &str, extent: Extent) -> Option<Vec<Range<usize>>> {
        if self.secrets.is_empty() {
            return Some(Vec::new());
        }
        let mut found = Vec::new();
        for Hit { range, is_same_case } in self.spellings.find(text)? {
            let case_matches = is_same_case || range.len() >= MIN_CASE_INSENSITIVE_BYTES;
            if case_matches && (range.len() >= MIN_SUBSTRING_BYTES || is_word(text, &range)) {
                found.push(range);
            }
        }
        match extent {
            Extent::Whole => {}
            Extent::RandomFragment => found.extend(find_fragments(text, &self.random_fragments)),
            Extent::AnyFragment => {
                found.extend(find_fragments(text, &self.random_fragments));
                found.extend(find_fragments(text, &self.long_fragments));
            }
        }
        if !found.is_empty() {
            for name in self.public_names.find(text)? {
                if name.is_same_case {
                    found.retain(|range| !is_proper_part(range, &name.range));
                }
            }
        }
        found.sort_unstable_by_key(|range| range.start);
        Some(found)
    }
}

/// Whether `part` lies within `whole` without being all of it.
fn is_proper_part(part: &Range<usize>, whole: &Range<usize>) -> bool {
    whole.start <= part.start && part.end <= whole.end && part != whole
}

fn is_word(text: &str, range: &Range<usize>) -> bool {
    !text[..range.start].ends_with(char::is_alphanumeric) && !text[range.end..].starts_with(char::is_alphanumeric)
}

fn find_fragments<const N: usize>(text: &str, fragments: &HashSet<[u8; N]>) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if fragments.is_empty() {
        return found;
    }
    let lowercase = text.to_ascii_lowercase();
    for (start, window) in lowercase.as_bytes().windows(N).enumerate() {
        if fragments.contains(window) {
            found.push(text.floor_char_boundary(start)..text.ceil_char_boundary(start + N));
        }
    }
    found
}

/// A place where a pattern occurs, in any case.
struct Hit {
    range: Range<usize>,
    is_same_case: bool,
}

/// Texts to search for. The searcher is built when it is first needed after an addition.
#[derive(Default)]
struct Patterns {
    texts: BTreeSet<String>,
    searcher: Option<AhoCorasick>,
}

impl Patterns {
    fn add(&mut self, text: String) {
        if !text.trim().is_empty() && self.texts.insert(text) {
            self.searcher = None;
        }
    }

    /// Finds every occurrence of every pattern. Returns `None` if the searcher cannot be built.
    fn find(&mut self, text: &str) -> Option<Vec<Hit>> {
        if self.searcher.is_none() {
            self.searcher = AhoCorasick::builder()
                .ascii_case_insensitive(true)
                .build(&self.texts)
                .ok();
        }
        let matches = self.searcher.as_ref()?.find_overlapping_iter(text);
        let hits = matches.map(|found| Hit {
            range: found.range(),
            is_same_case: self.texts.contains(&text[found.range()]),
        });
        Some(hits.collect())
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    fn knowing(secrets: &[&str]) -> Redactor {
        let redactor = Redactor::default();
        secrets.iter().for_each(|secret| redactor.learn_text(secret));
        redactor
    }

    #[test]
    fn masks_plain_escaped_and_encoded_forms() {
        let redactor = knowing(&["p\"ss<word"]);
        for text in [
            "p\"ss<word",
            r#"p\"ss<word"#,
            r#"p\"ss\u003cword"#,
            "p%22ss%3Cword",
            "cCJzczx3b3Jk",
        ] {
            assert_eq!(redactor.redact(&format!("a {text} b")), "a (sensitive) b", "{text}");
        }
    }

    #[test]
    fn masks_a_secret_at_any_offset_of_a_base64_text() {
        let redactor = knowing(&["correct-horse"]);
        for prefix in ["", "u", "u:", "us:"] {
            let shown = redactor.redact(&STANDARD.encode(format!("{prefix}correct-horse@host")));
            assert!(shown.contains(MASK) && shown.len() < 27, "{shown}");
        }
    }

    #[test]
    fn overlapping_secrets_leave_no_part_of_either() {
        assert_eq!(knowing(&["abcdef", "defghi"]).redact("xabcdefghix"), "x(sensitive)x");
    }

    #[test]
    fn a_short_secret_is_masked_only_as_a_word() {
        assert_eq!(
            knowing(&["42"]).redact("pin 42, port 8420"),
            "pin (sensitive), port 8420"
        );
    }

    #[test]
    fn each_line_of_a_key_is_masked_when_indented() {
        assert_eq!(
            knowing(&["first-line\nsecond-line\n"]).redact("  second-line"),
            "  (sensitive)"
        );
    }

    #[test]
    fn a_secret_is_masked_in_another_case_in_a_query_and_in_yaml() {
        let redactor = knowing(&["p@ss-word: it's"]);
        for text in [
            "P@SS-WORD: IT'S",
            "p%40ss-word%3A+it%27s",
            "p%40ss-word%3A%20it%27s",
            "p@ss-word: it''s",
        ] {
            assert_eq!(redactor.redact_value(text), MASK, "{text}");
        }
    }

    #[test]
    fn a_random_fragment_is_masked_everywhere_and_an_ordinary_one_only_in_output() {
        let redactor = knowing(&["pg://app:Zq7canaryX9k@db1c9akciq32.example.com/shop"]);
        assert_eq!(redactor.redact_value("got q7canaryX…"), "got (sensitive)…");
        assert_eq!(
            redactor.redact_value("db1c9akciq32.example.com"),
            "db1c9akciq32.example.com"
        );
        assert_eq!(
            redactor.redact("no route to db1c9akciq32.example.com"),
            "no route to (sensitive)"
        );
        assert!(!redactor.finds_secret_in("q7canaryX"));
    }

    #[test]
    fn a_fragment_may_end_inside_a_character() {
        assert_eq!(knowing(&["ééééééééé-x"]).redact("èéééééééè"), "è(sensitive)");
    }

    #[test]
    fn a_public_name_stays_whole_and_hides_no_secret_beside_it() {
        let redactor = knowing(&["prod", "role.prod=hunter2"]);
        redactor.allow("role.prod");
        redactor.allow("prod");
        assert_eq!(
            redactor.redact("delete role.prod in prod"),
            "delete role.prod in (sensitive)"
        );
        assert_eq!(redactor.redact("role.prod=hunter2"), MASK);
    }

    #[test]
    fn debug_output_hides_a_secret() {
        assert_eq!(
            format!("{:?}", Value::from("hunter2").secret_if(true)),
            "Secret((sensitive))"
        );
    }
}
