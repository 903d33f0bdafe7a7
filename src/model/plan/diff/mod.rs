//! Makes the diffs that plans show, with every secret masked.

mod structure;

use std::fmt::Write;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use similar::{ChangeTag, DiffOp, TextDiff};

use crate::base::{Json, MASK, Redactor, yaml};

/// The text that replaces a secret whose value has changed.
pub const MASK_CHANGED: &str = "(sensitive, changed)";

/// The text with which both `MASK` and `MASK_CHANGED` begin.
const MASK_PREFIX: &str = "(sensitive";

/// The JSON pointer to the private key of an OpenShift Route.
const ROUTE_KEY: &str = "/spec/tls/key";

const CONTEXT_LINES: usize = 3;
const MAX_BYTES: usize = 64 * 1024;
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// A unified diff in which secrets are masked.
// The field is private and every constructor takes a redactor, so no code can make a diff that is not masked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct MaskedDiff(String);

struct DiffLine {
    tag: ChangeTag,
    text: String,
}

impl MaskedDiff {
    /// Compares two texts. Lines are compared before they are masked, so that a changed secret shows as changed.
    pub fn of_text(before: &str, after: &str, redactor: &Redactor) -> Self {
        let diff = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(before, after);
        let mut out = String::new();
        for (index, hunk) in diff.grouped_ops(CONTEXT_LINES).iter().enumerate() {
            let skips_lines = index > 0 || hunk.first().is_some_and(|op| op.old_range().start > 0);
            if skips_lines {
                let _ = writeln!(out, "@@ line {} @@", hunk[0].new_range().start + 1);
            }
            for op in hunk {
                let mut lines: Vec<DiffLine> = diff
                    .iter_changes(op)
                    .map(|line| DiffLine {
                        tag: line.tag(),
                        text: redactor.redact_value(line.value().trim_end_matches('\n')),
                    })
                    .collect();
                if matches!(op, DiffOp::Replace { .. }) {
                    mask_former_secrets(&mut lines);
                    mark_changed_secrets(&mut lines);
                }
                for DiffLine { tag, text } in lines {
                    if out.len() + text.len() > MAX_BYTES {
                        return Self(out + "@@ the rest is left out; `trueup render` shows it all @@\n");
                    }
                    let _ = writeln!(out, "{tag}{text}");
                }
            }
        }
        Self(out)
    }

    /// Compares two objects as YAML. `None` stands for an object that does not exist. The values of a Kubernetes Secret
    /// are masked even if the redactor does not know them.
    pub fn of_objects(before: Option<&Json>, after: Option<&Json>, redactor: &Redactor) -> Self {
        let old_yaml = before.map(|object| yaml::emit(&mask_secret_data(object, None)));
        let new_yaml = after.map(|object| yaml::emit(&mask_secret_data(object, before)));
        Self::of_text(&old_yaml.unwrap_or_default(), &new_yaml.unwrap_or_default(), redactor)
    }

    /// Compares two values by their structure, and shows only what differs. JSON in a string is compared as JSON, and
    /// the elements of a list are matched with each other. `None` stands for a value that does not exist.
    pub fn of_values(before: Option<&Json>, after: Option<&Json>, redactor: &Redactor) -> Self {
        let (Some(old), Some(new)) = (before, after) else {
            let expand = |value: &Json| structure::with_json_expanded(value, redactor);
            return Self::of_objects(before.map(expand).as_ref(), after.map(expand).as_ref(), redactor);
        };
        let mut lines = structure::compare(&mask_secret_data(old, None), &mask_secret_data(new, before), redactor);
        for line in &mut lines {
            line.text = redactor.redact_value(&line.text);
        }
        let is_changed = |line: &DiffLine| line.tag != ChangeTag::Equal;
        for run in lines.chunk_by_mut(|one, next| is_changed(one) == is_changed(next)) {
            mask_former_secrets(run);
            mark_changed_secrets(run);
        }
        let mut out = String::new();
        for DiffLine { tag, text } in lines {
            if out.len() + text.len() > MAX_BYTES {
                return Self(out + "@@ the rest is left out @@\n");
            }
            let _ = writeln!(out, "{tag}{text}");
        }
        Self(out)
    }

    /// Compares the contents of two files. If either is binary, the diff gives only their sizes.
    pub fn of_bytes(before: &[u8], after: &[u8], redactor: &Redactor) -> Self {
        if let (Some(old_text), Some(new_text)) = (as_text(before), as_text(after)) {
            return Self::of_text(old_text, new_text, redactor);
        }
        let note = format!(
            "binary content, {} bytes before and {} after",
            before.len(),
            after.len()
        );
        Self::default().with_note(&note, redactor)
    }

    /// Returns the diff with a one-line note above it.
    pub fn with_note(self, note: &str, redactor: &Redactor) -> Self {
        let note = redactor.redact(note).replace('\n', " ");
        Self(format!("@@ {note} @@\n{}", self.0))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Returns the bytes as text, or `None` if they are binary.
fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

/// Masks the value in each deleted line that was replaced by a line with a secret. That value may be an earlier secret
/// which the redactor never learned.
fn mask_former_secrets(lines: &mut [DiffLine]) {
    let prefixes_of_secrets: Vec<String> = lines
        .iter()
        .filter(|line| line.tag == ChangeTag::Insert)
        .filter_map(|line| line.text.split_once(MASK))
        .map(|(prefix, _)| prefix.trim_end_matches('"').to_owned())
        .collect();
    for line in lines {
        if line.tag == ChangeTag::Delete
            && !line.text.contains(MASK_PREFIX)
            && let Some(prefix) = prefixes_of_secrets.iter().find(|prefix| line.text.starts_with(*prefix))
        {
            line.text = format!("{prefix}{MASK}");
        }
    }
}

/// Uses `MASK_CHANGED` in each inserted line that equals a deleted line once both are masked. Such lines differ only in
/// a secret.
fn mark_changed_secrets(lines: &mut [DiffLine]) {
    let deleted_texts: Vec<String> = lines
        .iter()
        .filter(|line| line.tag == ChangeTag::Delete)
        .map(|line| line.text.clone())
        .collect();
    for line in lines {
        if line.tag == ChangeTag::Insert && deleted_texts.contains(&line.text) {
            line.text = line.text.replace(MASK, MASK_CHANGED);
        }
    }
}

/// Returns a copy of a Kubernetes object in which a Secret's values and a Route's private key are masked. A value that
/// differs from the one in `before` is marked as changed.
pub fn mask_secret_data(object: &Json, before: Option<&Json>) -> Json {
    let mut object = object.clone();
    if let Some(key) = object.pointer_mut(ROUTE_KEY) {
        mask_value(key, before.and_then(|before| before.pointer(ROUTE_KEY)));
    }
    // An OpenShift Template contains objects, which can be Secrets.
    if let Some(Json::Array(nested_objects)) = object.get_mut("objects") {
        for (index, nested) in nested_objects.iter_mut().enumerate() {
            *nested = mask_secret_data(nested, before.map(|before| &before["objects"][index]));
        }
    }
    if object["kind"] == "Secret" {
        mask_secret_values(&mut object, before);
        mask_copies_in_annotations(&mut object);
    }
    object
}

fn mask_secret_values(secret: &mut Json, before: Option<&Json>) {
    for field in ["data", "stringData"] {
        match secret.get_mut(field) {
            Some(Json::Object(values)) => {
                for (key, value) in values {
                    mask_value(value, before.and_then(|before| before[field].get(key)));
                }
            }
            Some(malformed) => *malformed = MASK.into(),
            None => {}
        }
    }
}

/// Masks the annotations in which kubectl and other tools keep a whole copy of a Secret.
fn mask_copies_in_annotations(secret: &mut Json) {
    let Some(Json::Object(annotations)) = secret.pointer_mut("/metadata/annotations") else {
        return;
    };
    for annotation in annotations.values_mut() {
        let text = annotation.as_str().unwrap_or_default();
        if text.contains("data\"") || text.contains("Data\"") {
            *annotation = MASK.into();
        }
    }
}

fn mask_value(value: &mut Json, old_value: Option<&Json>) {
    let has_changed = old_value.is_some_and(|old_value| old_value != value);
    let mask = if has_changed { MASK_CHANGED } else { MASK };
    *value = mask.into();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_changed_secret_shows_as_changed_and_its_unknown_former_value_is_hidden() {
        let redactor = Redactor::default();
        redactor.learn_text("new-password");
        let diff = MaskedDiff::of_text("a: 1\npw: old-password\n", "a: 2\npw: new-password\n", &redactor);
        assert_eq!(
            diff.as_str(),
            "-a: 1\n-pw: (sensitive)\n+a: 2\n+pw: (sensitive, changed)\n"
        );
    }

    #[test]
    fn secret_objects_show_which_keys_changed() {
        let secret = |value: &str| json!({"kind": "Secret", "data": {"a": "c2FtZQ==", "b": value}});
        let diff = MaskedDiff::of_objects(Some(&secret("b2xk")), Some(&secret("bmV3")), &Redactor::default());
        assert_eq!(
            diff.as_str(),
            " data:\n   a: (sensitive)\n-  b: (sensitive)\n+  b: (sensitive, changed)\n kind: Secret\n"
        );
    }

    #[test]
    fn a_huge_diff_is_truncated_with_a_note() {
        let diff = MaskedDiff::of_text("", &"é line\n".repeat(100_000), &Redactor::default());
        assert!(diff.as_str().len() < MAX_BYTES + 100);
        assert!(diff.as_str().ends_with("shows it all @@\n"));
    }
}
