//! Helps a provider to find the text that a program has made from a secret, however it was transformed.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::{Match, Regex};

use super::MIN_SUBSTRING_BYTES;

static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\p{Alphabetic}\p{Number}]+").expect("a fixed pattern"));

/// Returns a stand-in for a secret, with which a second run shows what output depends on the secret.
///
/// Each letter and digit is replaced with the next one. Its length and punctuation stay, so it splits as the secret
/// does.
pub fn decoy(secret: &str) -> String {
    let next = |c: char| match c {
        'z' => 'a',
        'Z' => 'A',
        // A number must not begin with a zero.
        '9' => '1',
        _ if c.is_ascii_alphanumeric() => char::from(c as u8 + 1),
        _ if c.is_alphanumeric() => 'x',
        _ => c,
    };
    secret.chars().map(next).collect()
}

/// The words of texts that contain no secret, such as a module's code or a render with decoys. Case is ignored.
#[derive(Clone, Default)]
pub struct PublicWords(HashSet<String>);

impl PublicWords {
    pub fn of(text: &str) -> Self {
        let mut words = Self::default();
        words.add(text);
        words
    }

    pub fn add(&mut self, text: &str) {
        self.0
            .extend(WORD.find_iter(text).map(|word| word.as_str().to_lowercase()));
    }

    /// Whether every word of the text is public.
    pub fn cover(&self, text: &str) -> bool {
        WORD.find_iter(text).all(|word| self.has(word.as_str()))
    }

    fn has(&self, word: &str) -> bool {
        self.0.contains(&word.to_lowercase())
    }

    /// For each line with words that are not public, returns the text from the first such word to the last.
    pub fn other_text(&self, text: &str) -> Vec<String> {
        text.lines().filter_map(|line| self.other_text_in_line(line)).collect()
    }

    fn other_text_in_line(&self, line: &str) -> Option<String> {
        let words: Vec<Match<'_>> = WORD.find_iter(line).collect();
        let mut first = words.iter().position(|word| !self.has(word.as_str()))?;
        let mut last = words.iter().rposition(|word| !self.has(word.as_str()))?;
        // Almost any single letter is public, so those next to the other words are taken with them.
        while first > 0 && words[first - 1].len() == 1 {
            first -= 1;
        }
        while words.get(last + 1).is_some_and(|word| word.len() == 1) {
            last += 1;
        }
        worth_masking(line, &words[first..=last])
    }

    /// Returns the text in `real` that differs in `decoy`, which is the same program's output for a decoy of the
    /// secret.
    pub fn differences(&self, real: &str, decoy: &str) -> Vec<String> {
        let mut found = if real.lines().count() == decoy.lines().count() {
            differences_by_line(real, decoy)
        } else {
            Self::of(decoy).other_text(real)
        };
        // A secret may only choose between two public texts. Those are not masked, unless all their words are so short
        // that they may be public by chance.
        found.retain(|text| !self.cover(text) || WORD.find_iter(text).all(|word| word.len() < MIN_SUBSTRING_BYTES));
        found
    }
}

fn differences_by_line(real: &str, decoy: &str) -> Vec<String> {
    let decoy_lines: HashSet<&str> = decoy.lines().collect();
    let mut found = Vec::new();
    for (real_line, decoy_line) in real.lines().zip(decoy.lines()) {
        if !decoy_lines.contains(real_line) {
            found.extend(difference_in_line(real_line, decoy_line));
        }
    }
    found
}

/// Returns the real line without the words that both lines begin and end with. A change of order alone is no
/// difference.
fn difference_in_line(real: &str, decoy: &str) -> Option<String> {
    let matches: Vec<Match<'_>> = WORD.find_iter(real).collect();
    let mut real_words: Vec<&str> = matches.iter().map(Match::as_str).collect();
    let mut decoy_words: Vec<&str> = WORD.find_iter(decoy).map(|word| word.as_str()).collect();
    let prefix = count_shared(real_words.iter(), decoy_words.iter());
    let suffix = count_shared(real_words[prefix..].iter().rev(), decoy_words.iter().rev());
    real_words.sort_unstable();
    decoy_words.sort_unstable();
    if real_words == decoy_words {
        return None;
    }
    worth_masking(real, &matches[prefix..matches.len() - suffix])
}

/// Counts the items that two sequences have in common at their start.
fn count_shared<T: PartialEq>(left: impl Iterator<Item = T>, right: impl Iterator<Item = T>) -> usize {
    left.zip(right).take_while(|(left, right)| left == right).count()
}

/// Returns the part of a line that `words` span, unless it is a very short part of a longer line. Masking such a part
/// everywhere would garble a plan.
fn worth_masking(line: &str, words: &[Match<'_>]) -> Option<String> {
    let text = &line[words.first()?.start()..words.last()?.end()];
    if text.len() < MIN_SUBSTRING_BYTES && line.trim().len() > MIN_SUBSTRING_BYTES {
        return None;
    }
    Some(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_text_that_a_decoy_changes_is_found() {
        let url = |password: &str| format!("[db]\nurl = pg://app:{}@db/shop\n", password.to_uppercase());
        let public = PublicWords::of(&url(&decoy("p4ss-word")));
        assert_eq!(public.other_text(&url("p4ss-word")), ["P4SS-WORD"]);
        assert_eq!(public.differences("a=b.c.d.e;z", "a=c.d.e.f;z"), ["b.c.d.e"]);
        assert!(public.differences("one=1, two=2", "two=2, one=1").is_empty());
        assert!(public.cover("app@db") && !public.cover("app@elsewhere"));
    }
}
