//! Finds the generated text in a chart's objects, by comparing several renderings of the same inputs.
//!
//! Objects are matched by kind and name, values by key, and lines by their text. The order of documents, list items
//! and lines is ignored, since Sprig's `keys` gives a different order each time.

use std::collections::{BTreeMap, BTreeSet};

use super::layout::{FieldLayout, LINE_SEPARATORS, SampleLeaves, Span};
use super::leaves::ObjectLabeller;
use super::variations::{Cause, Variations, VaryingText};
use super::{certificates, pattern};
use crate::base::text::plain;
use crate::base::{Digest, Json, json};

/// Several renderings of the same inputs.
pub struct Samples<'a> {
    /// The rendering that will be applied.
    pub real: &'a [Json],
    /// Another rendering of the unmodified chart.
    pub real_again: &'a [Json],
    /// The first probe, or one more real rendering if the chart cannot be probed.
    pub first: &'a [Json],
    /// The second probe, or one more real rendering if the chart cannot be probed.
    pub second: &'a [Json],
    /// The first probe rendered again, or `None` if the chart cannot be probed.
    pub first_again: Option<&'a [Json]>,
}

/// Compares the samples, and returns the text that varies in the real rendering.
pub fn compare(samples: &Samples<'_>, release_namespace: &str) -> Variations {
    let labeller = ObjectLabeller::new(samples.real, &[samples.real_again, samples.first], release_namespace);
    let differing_labels = differing_objects(samples, &labeller);
    let leaves_of = |objects: &[Json]| labeller.leaves(objects, &differing_labels);
    let leaves = SampleLeaves {
        real: leaves_of(samples.real),
        real_again: leaves_of(samples.real_again),
        first: leaves_of(samples.first),
        second: leaves_of(samples.second),
        first_again: samples.first_again.map(leaves_of),
    };
    let mut layouts = Vec::new();
    let mut values = Vec::new();
    for location in leaves.real.keys() {
        if let Some(layout) = FieldLayout::infer(location, &leaves) {
            values.extend(classify_holes(&layout, layouts.len(), &leaves));
            layouts.push(layout);
        }
    }
    set_contexts(&mut values, samples.real);
    Variations {
        values,
        is_probed: samples.first_again.is_some(),
        layouts,
        labeller,
    }
}

/// Returns the labels of the objects that differ between the real rendering and the first probe.
fn differing_objects(samples: &Samples<'_>, labeller: &ObjectLabeller) -> BTreeSet<String> {
    let probe_objects: BTreeMap<String, &Json> =
        labeller.labels(samples.first).into_iter().zip(samples.first).collect();
    let mut differing_labels = BTreeSet::new();
    for (label, object) in labeller.labels(samples.real).into_iter().zip(samples.real) {
        if probe_objects.get(&label) != Some(&object) {
            differing_labels.insert(label);
        }
    }
    differing_labels
}

/// Returns the holes of a layout whose text differs between two real renderings, each with the cause of that.
fn classify_holes(layout: &FieldLayout, layout_index: usize, leaves: &SampleLeaves) -> Vec<VaryingText> {
    let real = layout.read_holes(&leaves.real);
    let real_again = layout.read_holes(&leaves.real_again);
    let first_probe = layout.read_holes(&leaves.first);
    let second_probe = layout.read_holes(&leaves.second);
    let first_probe_again = leaves.first_again.as_ref().map(|leaves| layout.read_holes(leaves));
    let words_before = layout
        .patterns
        .iter()
        .flat_map(|pattern| (0..pattern.hole_count()).map(|hole| pattern.word_before(hole)));

    let mut values = Vec::new();
    for (hole_index, word_before) in words_before.enumerate() {
        let text_in = |holes: &[Option<Span>]| holes[hole_index].as_ref().map(|span| span.text.clone());
        let Some(span) = &real[hole_index] else { continue };
        let Some(first) = text_in(&first_probe) else { continue };
        let Some(second) = text_in(&second_probe) else { continue };
        if text_in(&real_again).as_ref() == Some(&span.text) {
            continue;
        }
        let cause = if certificates::is_pem(&span.text) {
            Cause::Pem { first }
        } else {
            match &first_probe_again {
                Some(holes) if text_in(holes).as_ref() == Some(&first) => Cause::Random { first, second },
                None if span.text != first && span.text != second => Cause::Unprobed,
                _ => Cause::NotRandom,
            }
        };
        values.push(VaryingText {
            location: layout.location.clone(),
            word_before: word_before.to_owned(),
            // `set_contexts` fills this in once all the varying text is known.
            context: Digest::default(),
            cause,
            span: span.clone(),
            layout_index,
            hole_index,
        });
    }
    values
}

/// Sets each value's `context` to the digest of the text around it, with all varying text removed.
fn set_contexts(values: &mut [VaryingText], objects: &[Json]) {
    let varying_texts: Vec<String> = values.iter().map(|value| value.span.text.clone()).collect();
    for value in values {
        let mut fixed_text = surrounding_text(value, objects);
        for varying_text in &varying_texts {
            fixed_text = fixed_text.replace(varying_text, "");
        }
        value.context = Digest::of(&fixed_text);
    }
}

/// Returns the text of the unnamed list item that a value is in, or of its section within a longer text.
fn surrounding_text(value: &VaryingText, objects: &[Json]) -> String {
    let span = &value.span;
    let object = &objects[span.object_index];
    let content = object
        .pointer(&span.pointer)
        .and_then(|scalar| span.encoding.text_of(scalar))
        .unwrap_or_default();
    let is_one_line = !content.trim().contains('\n');
    let is_in_unnamed_item = value.location.field.contains("*/");
    if is_one_line && is_in_unnamed_item {
        sibling_text(object, &span.pointer).unwrap_or_default()
    } else {
        section_at(&content, span.range.start)
    }
}

/// Joins all the values of the map that contains the scalar at `pointer`.
fn sibling_text(object: &Json, pointer: &str) -> Option<String> {
    let (parent_pointer, _key) = pointer.rsplit_once('/')?;
    let parent = object.pointer(parent_pointer)?;
    Some(json::entries(parent).map(|(_, sibling)| plain(sibling)).collect())
}

/// Returns the section of an embedded file that contains the byte at `offset`, without indentation and line breaks.
///
/// A section begins at a YAML list item, an INI heading, or a line that opens a block with `{`.
fn section_at(content: &str, offset: usize) -> String {
    let mut section = String::new();
    for line_range in pattern::split(content, LINE_SEPARATORS) {
        let line = content[line_range.clone()].trim();
        let starts_section = line.starts_with("- ") || line.starts_with('[') || line.ends_with('{');
        if starts_section {
            if line_range.start > offset {
                break;
            }
            section.clear();
        }
        // A JSON item gains a comma when another is added after it, and must still count as the same item.
        section.push_str(line.trim_end_matches(','));
    }
    section
}
