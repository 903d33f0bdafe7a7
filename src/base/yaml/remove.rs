//! Removes one item of a list, or one document, from a file, and leaves every other byte as it is.
//!
//! Each result is parsed again, so a removal that would change anything else fails.

use std::ops::Range;

use super::edit::{Step, cannot_edit, find, has_name, to_untyped_json};
use super::{Content, Node, parse};
use crate::base::{Json, Limits, Result};

/// Removes the item called `name` from the list under `key` in a document's `spec`. A list that would be left empty is
/// removed with its key. Nothing changes if there is no such item.
pub fn remove_item(text: &str, document: usize, key: &str, name: &str) -> Result<String> {
    let before = parse(text, &Limits::default())?;
    let spec = before.get(document).and_then(|root| find(root, &[Step::Key("spec")]));
    let Some((key_node, list)) = spec.and_then(|spec| spec.entry(key)) else {
        return Ok(text.to_owned());
    };
    let Some(index) = list.items().iter().position(|item| has_name(item, name)) else {
        return Ok(text.to_owned());
    };

    let mut expected: Vec<Json> = before.iter().map(to_untyped_json).collect();
    let written_key = key_node.text().unwrap_or(key);
    let fields = expected[document]["spec"].as_object_mut().ok_or_else(cannot_edit)?;
    let range = if list.items().len() == 1 {
        fields.remove(written_key);
        key_node.bytes.start..end_of(text, list)
    } else {
        fields[written_key]
            .as_array_mut()
            .ok_or_else(cannot_edit)?
            .remove(index);
        let item = &list.items()[index];
        item.bytes.start..end_of(text, item)
    };
    // Which of these is right depends on whether the parent is written in block or in flow style.
    let attempts = [whole_lines(text, &range), with_comma(text, &range)];
    for attempt in attempts {
        let edited = without(text, attempt).ok_or_else(cannot_edit)?;
        if documents_of(&edited).is_some_and(|after| after == expected) {
            return Ok(edited);
        }
    }
    Err(cannot_edit())
}

/// Removes one document, with the comments in it. Returns `None` if the file has no other document.
pub fn remove_document(text: &str, document: usize) -> Result<Option<String>> {
    let mut expected = documents_of(text).ok_or_else(cannot_edit)?;
    let root = parse(text, &Limits::default())?.swap_remove(document);
    expected.remove(document);
    expected.retain(|document| !document.is_null());
    if expected.is_empty() {
        return Ok(None);
    }

    let mut separators = text.match_indices("---").map(|(offset, _)| offset);
    let starts_line = |offset: &usize| *offset == 0 || text[..*offset].ends_with('\n');
    let start = separators
        .clone()
        .filter(starts_line)
        .filter(|offset| *offset <= root.bytes.start)
        .last();
    let end = separators.find(|offset| starts_line(offset) && *offset > root.bytes.start);
    let edited = without(text, start.unwrap_or(0)..end.unwrap_or(text.len())).ok_or_else(cannot_edit)?;
    let mut after = documents_of(&edited).ok_or_else(cannot_edit)?;
    after.retain(|document| !document.is_null());
    if after == expected {
        Ok(Some(edited))
    } else {
        Err(cannot_edit())
    }
}

fn documents_of(text: &str) -> Option<Vec<Json>> {
    Some(
        parse(text, &Limits::default())
            .ok()?
            .iter()
            .map(to_untyped_json)
            .collect(),
    )
}

fn without(text: &str, range: Range<usize>) -> Option<String> {
    Some([text.get(..range.start)?, text.get(range.end..)?].concat())
}

/// Returns the offset after a node's last character. The range of a map or a list has only its start.
fn end_of(text: &str, node: &Node) -> usize {
    let last_child = match &node.content {
        Content::List(items) => items.last(),
        Content::Map(entries) => entries.last().map(|(key, value)| {
            let is_omitted = value.is_null() && value.bytes.is_empty();
            if is_omitted { key } else { value }
        }),
        Content::Scalar(_) => {
            let before_end = text.get(..node.bytes.end);
            return before_end.map_or(node.bytes.end, |before| before.trim_end().len());
        }
    };
    let end_of_content = last_child.map_or(node.bytes.start, |child| end_of(text, child));
    let is_flow = text
        .get(node.bytes.start..)
        .is_some_and(|rest| rest.starts_with(['{', '[']));
    if is_flow {
        after_closing_bracket(text, end_of_content)
    } else {
        end_of_content
    }
}

/// Returns the offset after the first closing bracket from `start` on that is not in a comment.
fn after_closing_bracket(text: &str, start: usize) -> usize {
    let mut is_in_comment = false;
    for (distance, character) in text[start..].char_indices() {
        match character {
            '#' => is_in_comment = true,
            '\n' => is_in_comment = false,
            ']' | '}' if !is_in_comment => return start + distance + 1,
            _ => {}
        }
    }
    text.len()
}

fn whole_lines(text: &str, range: &Range<usize>) -> Range<usize> {
    let start = text[..range.start].rfind('\n').map_or(0, |offset| offset + 1);
    let end = text[range.end..]
        .find('\n')
        .map_or(text.len(), |distance| range.end + distance + 1);
    start..end
}

/// Widens a range to the comma after it, or else to the comma before it.
fn with_comma(text: &str, range: &Range<usize>) -> Range<usize> {
    if let Some(rest) = text[range.end..].trim_start().strip_prefix(',') {
        return range.start..text.len() - rest.trim_start().len();
    }
    match text[..range.start].trim_end().strip_suffix(',') {
        Some(before) => before.len()..range.end,
        None => range.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_goes_and_the_layout_stays() {
        for (before, after) in [
            ("spec: {list: [a, b, c], k: v}", "spec: {list: [a, c], k: v}"),
            ("spec: {list: [a, b]}", "spec: {list: [a]}"),
            ("spec: {list: [b], k: v}", "spec: {k: v}"),
            ("spec:\n  k: v\n  list: [b] # old\n", "spec:\n  k: v\n"),
            (
                "spec:\r\n  list:\r\n    - a # first\r\n    - b\r\n",
                "spec:\r\n  list:\r\n    - a # first\r\n",
            ),
            (
                "spec:\n  list:\n  - name: b\n    value: |\n      x\n  # kept\n  - {name: c}\n",
                "spec:\n  list:\n  # kept\n  - {name: c}\n",
            ),
            ("spec:\n  list:\n    - {name: b, value: x}\n  k: v\n", "spec:\n  k: v\n"),
            ("spec: {k: v}", "spec: {k: v}"),
        ] {
            assert_eq!(remove_item(before, 0, "list", "b").unwrap(), after);
        }
    }

    #[test]
    fn a_document_goes_unless_it_is_the_only_one() {
        let text = "a: 1 # first\n---\n# second\nb: 2\n---\nc: 3\n";
        assert_eq!(remove_document(text, 1).unwrap().unwrap(), "a: 1 # first\n---\nc: 3\n");
        assert_eq!(
            remove_document(text, 2).unwrap().unwrap(),
            "a: 1 # first\n---\n# second\nb: 2\n"
        );
        assert_eq!(remove_document("---\na: 1\n---\n", 0).unwrap(), None);
    }
}
