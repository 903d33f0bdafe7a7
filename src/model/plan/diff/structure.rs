//! Compares two values by their structure, and writes the difference as lines of YAML. Nothing here masks a secret.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, json};
use similar::{Algorithm, ChangeTag, DiffOp, TextDiff, capture_diff_slices};

use super::{CONTEXT_LINES, DIFF_TIMEOUT, DiffLine};
use crate::base::{Json, Redactor, yaml};

/// The attributes that say which thing a map is about. They are shown even if they are unchanged.
const IDENTIFYING_KEYS: [&str; 5] = ["id", "name", "Sid", "key", "description"];

/// Longer lists are shown as removed and added, because matching their elements would take too long.
const MAX_MATCHED_ELEMENTS: usize = 2000;

/// A list of at most this many plain values is shown whole.
const MAX_SHORT_LIST: usize = 8;

pub fn compare(before: &Json, after: &Json, redactor: &Redactor) -> Vec<DiffLine> {
    let mut comparison = Comparison {
        lines: Vec::new(),
        redactor,
    };
    match (before, after) {
        _ if before == after => {}
        (Json::Object(old), Json::Object(new)) => comparison.maps(old, new, 0),
        _ => comparison.entry("value", before, after, 0),
    }
    comparison.lines
}

/// Returns a value in which each string that is JSON has been parsed.
pub fn with_json_expanded(value: &Json, redactor: &Redactor) -> Json {
    match value {
        Json::Array(items) => items.iter().map(|item| with_json_expanded(item, redactor)).collect(),
        Json::Object(entries) => entries
            .iter()
            .map(|(key, value)| (key.clone(), with_json_expanded(value, redactor)))
            .collect(),
        _ => parse_json_text(value, redactor).unwrap_or_else(|| value.clone()),
    }
}

/// Parses a string that is a JSON object or list. One with a secret stays text, since its parts would not be masked.
fn parse_json_text(value: &Json, redactor: &Redactor) -> Option<Json> {
    let text = value
        .as_str()
        .filter(|text| text.trim_start().starts_with(['{', '[']))?;
    if redactor.redact_value(text) != text {
        return None;
    }
    serde_json::from_str(text).ok()
}

struct Comparison<'a> {
    lines: Vec<DiffLine>,
    redactor: &'a Redactor,
}

impl Comparison<'_> {
    fn push(&mut self, tag: ChangeTag, depth: usize, text: &str) {
        for line in text.lines() {
            let text = format!("{}{line}", "  ".repeat(depth));
            self.lines.push(DiffLine { tag, text });
        }
    }

    fn push_whole(&mut self, tag: ChangeTag, depth: usize, value: &Json) {
        self.push(tag, depth, &yaml::emit(&with_json_expanded(value, self.redactor)));
    }

    fn push_unchanged_count(&mut self, depth: usize, count: usize) {
        if count > 0 {
            self.push(ChangeTag::Equal, depth, &format!("# {count} unchanged"));
        }
    }

    fn maps(&mut self, old: &Map<String, Json>, new: &Map<String, Json>, depth: usize) {
        let mut unchanged = 0;
        let mut keys = Vec::from_iter(old.keys().chain(new.keys()).collect::<BTreeSet<_>>());
        keys.sort_by_key(|key| !IDENTIFYING_KEYS.contains(&key.as_str()));
        for key in keys {
            match (old.get(key), new.get(key)) {
                (Some(before), Some(after)) if before != after => self.entry(key, before, after, depth),
                (Some(value), Some(_)) if is_identifying(key, value) => {
                    self.push_whole(ChangeTag::Equal, depth, &json!({key: value}));
                }
                (Some(value), None) => self.push_whole(ChangeTag::Delete, depth, &json!({key: value})),
                (None, Some(value)) => self.push_whole(ChangeTag::Insert, depth, &json!({key: value})),
                _ => unchanged += 1,
            }
        }
        self.push_unchanged_count(depth, unchanged);
    }

    /// Compares two different values of one key.
    fn entry(&mut self, key: &str, before: &Json, after: &Json, depth: usize) {
        if let (Some(old), Some(new)) = (
            parse_json_text(before, self.redactor),
            parse_json_text(after, self.redactor),
        ) && old != new
        {
            return self.nested(&format!("{key}: # JSON"), key, &old, &new, depth);
        }
        self.nested(&format!("{key}:"), key, before, after, depth);
    }

    fn nested(&mut self, heading: &str, key: &str, before: &Json, after: &Json, depth: usize) {
        match (before, after) {
            (Json::Object(old), Json::Object(new)) => {
                self.push(ChangeTag::Equal, depth, heading);
                self.maps(old, new, depth + 1);
            }
            (Json::Array(old), Json::Array(new)) if old.len().max(new.len()) <= MAX_MATCHED_ELEMENTS => {
                self.push(ChangeTag::Equal, depth, heading);
                self.lists(old, new, depth + 1);
            }
            _ => self.texts(
                &yaml::emit(&json!({key: before})),
                &yaml::emit(&json!({key: after})),
                depth,
            ),
        }
    }

    /// Compares two texts line by line. The first line is kept, since it has the key.
    fn texts(&mut self, before: &str, after: &str, depth: usize) {
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(before, after);
        for (index, hunk) in diff.grouped_ops(CONTEXT_LINES).iter().enumerate() {
            let skips_lines = hunk.first().is_some_and(|op| op.old_range().start > 0);
            if index == 0 && skips_lines {
                self.push(ChangeTag::Equal, depth, before.lines().next().unwrap_or_default());
            }
            if skips_lines {
                self.push(ChangeTag::Equal, depth + 1, "# …");
            }
            for line in hunk.iter().flat_map(|op| diff.iter_changes(op)) {
                self.push(line.tag(), depth, line.value());
            }
        }
    }

    fn lists(&mut self, old: &[Json], new: &[Json], depth: usize) {
        let as_texts = |items: &[Json]| Vec::from_iter(items.iter().map(Json::to_string));
        let is_short = old.len() <= MAX_SHORT_LIST && old.iter().all(|item| !item.is_object() && !item.is_array());
        let ops = capture_diff_slices(Algorithm::Myers, &as_texts(old), &as_texts(new));
        let successors = match_elements(&ops, old, new);
        let matched: BTreeSet<&usize> = successors.values().collect();
        for op in ops {
            match op {
                DiffOp::Equal { .. } if is_short => {
                    self.push_whole(ChangeTag::Equal, depth, &json!(old[op.old_range()]))
                }
                DiffOp::Equal { len, .. } => self.push_unchanged_count(depth, len),
                _ => {
                    for index in op.old_range() {
                        self.removed_or_changed(&old[index], successors.get(&index).map(|index| &new[*index]), depth);
                    }
                    for index in op.new_range().filter(|index| !matched.contains(index)) {
                        self.push_whole(ChangeTag::Insert, depth, &json!([new[index]]));
                    }
                }
            }
        }
    }

    fn removed_or_changed(&mut self, before: &Json, after: Option<&Json>, depth: usize) {
        let (Json::Object(old), Some(Json::Object(new))) = (before, after) else {
            return self.push_whole(ChangeTag::Delete, depth, &json!([before]));
        };
        let first_line = self.lines.len();
        self.maps(old, new, depth + 1);
        self.mark_as_element(first_line, depth);
    }

    /// Puts a list's dash before a map. A changed line cannot take it, since it must begin as its counterpart does for a
    /// former secret to be masked.
    fn mark_as_element(&mut self, first_line: usize, depth: usize) {
        match self.lines.get_mut(first_line) {
            Some(line) if line.tag == ChangeTag::Equal => line.text.replace_range(2 * depth..=2 * depth, "-"),
            _ => {
                let text = format!("{}- # changed", "  ".repeat(depth));
                self.lines.insert(
                    first_line,
                    DiffLine {
                        tag: ChangeTag::Equal,
                        text,
                    },
                );
            }
        }
    }
}

/// Returns the index of the added element that each removed one has become, if it has become one. That may be anywhere in
/// the list, since a set is ordered by its values. An element that has only moved is not matched, so that the move shows.
fn match_elements(ops: &[DiffOp], old: &[Json], new: &[Json]) -> BTreeMap<usize, usize> {
    let changes = || ops.iter().filter(|op| !matches!(op, DiffOp::Equal { .. }));
    let mut unmatched = Vec::from_iter(changes().flat_map(DiffOp::new_range));
    let mut successors = BTreeMap::new();
    for op in changes() {
        for index in op.old_range() {
            let is_successor = |other: &usize| {
                let is_only_pair = op.old_range().len() == 1 && op.new_range() == (*other..other + 1);
                old[index] != new[*other] && is_same_thing(&old[index], &new[*other], is_only_pair)
            };
            if let Some(position) = unmatched.iter().position(is_successor) {
                successors.insert(index, unmatched.remove(position));
            }
        }
    }
    successors
}

fn is_identifying(key: &str, value: &Json) -> bool {
    IDENTIFYING_KEYS.contains(&key)
        && value
            .as_str()
            .is_some_and(|text| !text.is_empty() && !text.contains('\n'))
}

/// Returns whether two elements are versions of one thing. Elements with no name are only if nothing else has changed
/// near them.
fn is_same_thing(before: &Json, after: &Json, is_only_pair: bool) -> bool {
    if !before.is_object() || !after.is_object() {
        return false;
    }
    match IDENTIFYING_KEYS
        .into_iter()
        .find(|key| is_identifying(key, &before[key]))
    {
        Some(key) => before[key] == after[key],
        None => is_only_pair,
    }
}

#[cfg(test)]
mod tests {
    use super::super::MaskedDiff;
    use super::*;

    fn diff(before: Json, after: Json, secret: &str) -> String {
        let redactor = Redactor::default();
        redactor.learn_text(secret);
        MaskedDiff::of_values(Some(&before), Some(&after), &redactor).0
    }

    #[test]
    fn a_policy_is_compared_as_json() {
        let policy = |actions: Json| {
            let statements = json!([
                {"Sid": "List", "Effect": "Allow", "Action": "s3:ListBucket"},
                {"Sid": "Read", "Effect": "Allow", "Action": actions},
            ]);
            json!({"name": "reader", "path": "/", "policy": json!({"Statement": statements}).to_string()})
        };
        let expected = [
            " name: reader",
            " policy: # JSON",
            "   Statement:",
            "     # 1 unchanged",
            "     - Sid: Read",
            "       Action:",
            "         - s3:GetObject",
            "+        - s3:DeleteObject",
            "       # 1 unchanged",
            " # 1 unchanged",
        ];
        let shown = diff(
            policy(json!(["s3:GetObject"])),
            policy(json!(["s3:GetObject", "s3:DeleteObject"])),
            "unused",
        );
        assert_eq!(shown.replace('"', ""), expected.join("\n") + "\n");
    }

    #[test]
    fn the_elements_of_a_set_are_matched_and_not_interleaved() {
        let rule = |name: &str, port: u16, cidr: &str| json!({"description": name, "port": port, "cidr": cidr});
        // The AWS provider orders the rules by their values, so the changed one is at another position.
        let before =
            json!({"ingress": [rule("web", 80, "all"), rule("ssh", 22, "office"), rule("db", 5432, "private")]});
        let after = json!({"ingress": [rule("ssh", 22, "all"), rule("tls", 443, "all"), rule("web", 80, "all")]});
        let expected = [
            " ingress:",
            "+  - cidr: all",
            "+    description: tls",
            "+    port: 443",
            "   # 1 unchanged",
            "   - description: ssh",
            "-    cidr: office",
            "+    cidr: all",
            "     # 1 unchanged",
            "-  - cidr: private",
            "-    description: db",
            "-    port: 5432",
        ];
        assert_eq!(diff(before, after, "unused"), expected.join("\n") + "\n");
    }

    #[test]
    fn a_long_text_shows_only_the_lines_near_its_change() {
        let script = |last: &str| json!({"user_data": format!("first\n{}{last}\n", "same\n".repeat(50))});
        let shown = diff(script("old"), script("new"), "unused");
        assert!(
            shown.starts_with(" user_data:") && shown.ends_with("-  old\n+  new\n"),
            "{shown}"
        );
        assert!(shown.lines().count() < 10, "{shown}");
    }

    #[test]
    fn a_former_secret_at_the_start_of_an_element_is_masked() {
        let logins = |password: &str| json!({"logins": [{"password": password, "user": "admin"}]});
        let shown = diff(
            logins("the-old-password"),
            logins("the-new-password"),
            "the-new-password",
        );
        assert!(!shown.contains("-password"), "{shown}");
    }

    #[test]
    fn json_that_is_or_was_a_secret_is_not_taken_apart() {
        let secret = r#"{"user":"the-admin","password":"the-new-password"}"#;
        let former = r#"{"user":"the-admin","password":"the-old-password"}"#;
        let shown = diff(json!({"login": former}), json!({"login": secret}), secret);
        assert!(!shown.contains("password"), "{shown}");
    }
}
