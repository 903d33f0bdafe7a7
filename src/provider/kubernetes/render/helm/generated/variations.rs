//! Describes the text that varies between renderings of a chart, and reads and writes that text in objects.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::layout::{FieldLayout, Span};
use super::leaves::{Encoding, Leaves, Location, ObjectLabeller};
use super::probe;
use crate::base::{Digest, Json};

/// The minimum length of a checksum, which is the length of an MD5 digest in hex.
const MIN_CHECKSUM_LENGTH: usize = 32;

/// Why a piece of text differs between renderings.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// The text comes from a random function. The fields are the corresponding texts in the two probes.
    Random { first: String, second: String },
    /// The chart cannot be probed, and the text counts as random because it differed in each real rendering.
    Unprobed,
    /// The text is a certificate or a key. The field is the corresponding text in the first probe.
    Pem { first: String },
    /// The text varies although the random functions are fixed, so it comes from the time or from an unstable order.
    NotRandom,
}

/// A piece of text that differs between renderings.
#[derive(Clone, Debug)]
pub struct VaryingText {
    pub location: Location,
    /// The last fixed word before the text, such as `password` in `password=…`.
    pub word_before: String,
    /// The digest of the fixed text in the same list item or section. It tells one user's password from the next.
    pub context: Digest,
    pub cause: Cause,
    /// The text in the real rendering, and where it is.
    pub span: Span,
    /// The index of the field's layout in `Variations::layouts`.
    pub layout_index: usize,
    /// The index of the text among the holes of that layout.
    pub hole_index: usize,
}

impl VaryingText {
    /// Returns the digest of everything, apart from the draws, that the chart and its values put into the text.
    ///
    /// Only text that the probes show to be random has a recipe.
    pub fn recipe(&self) -> Option<Digest> {
        match &self.cause {
            Cause::Random { first, .. } => Some(Digest::of(first)),
            _ => None,
        }
    }

    /// Returns the corresponding text in the first probe.
    pub fn probe_text(&self) -> Option<&String> {
        match &self.cause {
            Cause::Random { first, .. } | Cause::Pem { first } => Some(first),
            Cause::Unprobed | Cause::NotRandom => None,
        }
    }

    /// Whether the text is exactly what a random function returned, with nothing computed from it.
    pub fn is_plain_draw(&self) -> bool {
        matches!(&self.cause, Cause::Random { first, .. } if probe::is_plain_draw(first))
    }

    /// Whether the text is in an annotation on a pod template, where charts put varying text to restart the pods.
    pub fn is_pod_annotation(&self) -> bool {
        self.location.field.contains("template/metadata/annotations/")
    }

    pub fn is_checksum(&self) -> bool {
        let text = &self.span.text;
        text.len() >= MIN_CHECKSUM_LENGTH && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }
}

/// All the varying text of a chart, with the means to find the same pieces in another rendering.
pub struct Variations {
    pub values: Vec<VaryingText>,
    /// Whether the chart could be rendered as a probe.
    pub is_probed: bool,
    /// The layout of each field that varies.
    pub layouts: Vec<FieldLayout>,
    pub labeller: ObjectLabeller,
}

impl Variations {
    /// Returns the text that `objects` have in place of each of `self.values`.
    pub fn read(&self, objects: &[Json]) -> Vec<Option<String>> {
        let leaves = self.leaves_of_varying_objects(objects);
        let holes: Vec<Vec<Option<Span>>> = self.layouts.iter().map(|layout| layout.read_holes(&leaves)).collect();
        let mut texts = Vec::new();
        for value in &self.values {
            let span = holes[value.layout_index][value.hole_index].as_ref();
            texts.push(span.map(|span| span.text.clone()));
        }
        texts
    }

    /// Returns the locations at which `objects` have any scalar. Only objects that have varying text are searched.
    pub fn locations_in(&self, objects: &[Json]) -> BTreeSet<Location> {
        self.leaves_of_varying_objects(objects).into_keys().collect()
    }

    fn leaves_of_varying_objects(&self, objects: &[Json]) -> Leaves {
        let labels = self
            .layouts
            .iter()
            .map(|layout| layout.location.object.clone())
            .collect();
        self.labeller.leaves(objects, &labels)
    }

    /// Writes one of `texts` in place of each of `self.values`. `objects` must be the unmodified real rendering.
    pub fn write(&self, objects: &mut [Json], texts: &[String]) {
        let mut edits_by_scalar: BTreeMap<(usize, &str), Vec<Edit<'_>>> = BTreeMap::new();
        for (value, new_text) in self.values.iter().zip(texts) {
            let span = &value.span;
            let edits = edits_by_scalar.entry((span.object_index, &span.pointer)).or_default();
            edits.push(Edit { span, new_text });
        }
        for ((object_index, pointer), edits) in edits_by_scalar {
            if let Some(scalar) = objects[object_index].pointer_mut(pointer) {
                apply_edits(scalar, edits);
            }
        }
    }
}

struct Edit<'a> {
    span: &'a Span,
    new_text: &'a str,
}

/// Applies one or more edits to the same scalar.
fn apply_edits(scalar: &mut Json, mut edits: Vec<Edit<'_>>) {
    let encoding = edits[0].span.encoding;
    let Some(mut content) = encoding.text_of(scalar) else {
        return;
    };
    // Editing from the end keeps the ranges of the remaining edits valid.
    edits.sort_by_key(|edit| Reverse(edit.span.range.start));
    for edit in edits {
        content.replace_range(edit.span.range.clone(), edit.new_text);
    }
    *scalar = match content.parse::<Json>() {
        // A generated number stays a number.
        Ok(number) if !scalar.is_string() => number,
        _ if encoding == Encoding::Base64 => STANDARD.encode(content).into(),
        _ => content.into(),
    };
}
