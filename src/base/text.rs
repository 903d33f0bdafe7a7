//! Helpers for text: the wording that messages share, positions, wildcards and JSON pointers.

use std::fmt::Display;

use super::{Json, Position};

/// Returns the candidate of which `word` is most likely a misspelling. The first candidate wins a tie.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const MIN_SIMILARITY: f32 = 0.65;
    // Comparing two words is slow, so these three bound the work.
    const MAX_WORD_CHARS: usize = 80;
    const MAX_LENGTH_DIFFERENCE: usize = 12;
    const MAX_CANDIDATES: usize = 2000;

    let typed = clip(word, MAX_WORD_CHARS).to_lowercase();
    let comparable = candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(typed.len()) <= MAX_LENGTH_DIFFERENCE)
        .take(MAX_CANDIDATES);
    let mut best = None;
    let mut best_similarity = 0.0;
    for candidate in comparable {
        let similarity = similar::TextDiff::from_chars(&typed, candidate.to_lowercase()).ratio();
        if similarity >= MIN_SIMILARITY && similarity > best_similarity {
            best = Some(candidate);
            best_similarity = similarity;
        }
    }
    best
}

/// Returns the help for a name that does not exist: the nearest candidate, or else `otherwise` and the choices.
pub fn suggest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str> + Clone, otherwise: &str) -> String {
    match nearest(word, candidates.clone()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if candidates.clone().into_iter().next().is_none() => otherwise.to_owned(),
        None => format!("{otherwise}; known here: {}", list(candidates, 12)),
    }
}

/// Lists the first `limit` items, and says how many more there are.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, limit: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(limit).map(|item| item.to_string()).collect();
    let shown = shown.join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Writes a number with its noun, as in "1 line" or "2 lines".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Shortens `text` to `limit` characters. If any were cut, the last is an ellipsis.
pub fn clip(text: &str, limit: usize) -> String {
    if text.chars().nth(limit).is_none() {
        return text.to_owned();
    }
    let mut clipped: String = text.chars().take(limit.saturating_sub(1)).collect();
    clipped.push('…');
    clipped
}

/// Returns a string without quotes, and any other value as compact JSON.
pub fn plain(json: &Json) -> String {
    match json {
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Converts a byte offset in `text` to a line and a column.
pub fn position_at(text: &str, offset: usize) -> Position {
    let before = &text[..text.floor_char_boundary(offset)];
    let line = before.rsplit('\n').next().unwrap_or_default();
    Position {
        line: before.matches('\n').count() + 1,
        column: line.chars().count() + 1,
    }
}

/// Formats an error with its causes, since libraries tend to keep the useful part in the last cause.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}

/// Whether `text` matches a pattern in which `*` stands for any text.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(mut rest) = text.strip_prefix(parts.next().unwrap_or_default()) else {
        return false;
    };
    let Some(last) = parts.next_back() else {
        return rest.is_empty();
    };
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            return false;
        };
        rest = after;
    }
    rest.ends_with(last)
}

/// Escapes a key for use as one segment of a JSON pointer.
pub fn pointer_segment(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}
