//! Works out which parts of one field's text are fixed and which vary, and reads the varying parts of any rendering.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::leaves::{Encoding, Leaves, Location};
use super::pattern::{self, Pattern};
use crate::base::Json;

/// The separators that split text into lines.
pub const LINE_SEPARATORS: &str = "\n";
/// The separators that also split a line into its items, for a line whose items come in any order.
const ITEM_SEPARATORS: &str = "\n,;& {}[]";
/// With no separators, the whole text is one line.
const NO_SEPARATORS: &str = "";

/// A piece of text in one rendering.
#[derive(Clone, Debug)]
pub struct Span {
    pub text: String,
    /// The index of the text's object in the rendering.
    pub object_index: usize,
    /// The JSON pointer to the scalar that contains the text.
    pub pointer: String,
    /// Where the text is in the scalar, after any base64 is decoded.
    pub range: Range<usize>,
    pub encoding: Encoding,
}

impl Span {
    /// Returns the part of this span at `range`, which counts from the start of the span's text.
    fn slice(&self, range: Range<usize>) -> Self {
        let offset = self.range.start;
        Self {
            text: self.text[range.clone()].to_owned(),
            object_index: self.object_index,
            pointer: self.pointer.clone(),
            range: offset + range.start..offset + range.end,
            encoding: self.encoding,
        }
    }
}

/// The scalars of each rendering in a `find::Samples`, under the same field names.
pub struct SampleLeaves {
    pub real: Leaves,
    pub real_again: Leaves,
    pub first: Leaves,
    pub second: Leaves,
    pub first_again: Option<Leaves>,
}

/// How the text at one location is made up of fixed lines and of lines with varying holes.
pub struct FieldLayout {
    pub location: Location,
    encoding: Encoding,
    /// The characters at which the text is split into what this module calls lines.
    separators: &'static str,
    /// The lines that are the same in every rendering.
    fixed_lines: BTreeSet<String>,
    /// A pattern for each line that varies.
    pub patterns: Vec<Pattern>,
}

impl FieldLayout {
    /// Infers the layout of the text at `location` by comparing the two probes.
    ///
    /// Returns `None` if the text is the same in both, if it only changes its order, or if no layout fits it.
    pub fn infer(location: &Location, samples: &SampleLeaves) -> Option<Self> {
        let first_values = values_at(location, &samples.first)?;
        let second_values = values_at(location, &samples.second)?;
        if first_values == second_values {
            return None;
        }
        let real_values = values_at(location, &samples.real)?;
        let real_again_values = values_at(location, &samples.real_again)?;
        let is_single_scalar = real_values.len() == 1;
        let all_values = [real_values, real_again_values, first_values, second_values].concat();
        let is_base64 =
            location.is_secret_data() && all_values.iter().all(|value| Encoding::Base64.text_of(value).is_some());
        let encoding = if is_base64 { Encoding::Base64 } else { Encoding::Plain };

        let mut unsplit = Self::empty(location, encoding, NO_SEPARATORS);
        let varying_tokens = surplus_tokens(&unsplit.lines(&samples.first), &unsplit.lines(&samples.second));
        if varying_tokens.is_empty() {
            return None;
        }
        for separators in [LINE_SEPARATORS, ITEM_SEPARATORS] {
            if let Some(layout) = Self::empty(location, encoding, separators).with_patterns(samples, &varying_tokens) {
                return Some(layout);
            }
        }
        // As a last resort, the whole scalar counts as one generated value. Only its recipe can then show that Git has
        // changed a part of it, and there are no recipes without probes.
        let is_probed = samples.first_again.is_some();
        if !is_probed || !is_single_scalar {
            return None;
        }
        unsplit.patterns.push(Pattern::anything());
        Some(unsplit)
    }

    fn empty(location: &Location, encoding: Encoding, separators: &'static str) -> Self {
        Self {
            location: location.clone(),
            encoding,
            separators,
            fixed_lines: BTreeSet::new(),
            patterns: Vec::new(),
        }
    }

    /// Fills in the fixed lines and the patterns from the probes. Returns `None` if they do not fit the real rendering.
    fn with_patterns(mut self, samples: &SampleLeaves, varying_tokens: &BTreeSet<String>) -> Option<Self> {
        let first_lines = self.lines(&samples.first);
        let second_lines = self.lines(&samples.second);
        self.patterns = line_patterns(&first_lines, &second_lines, varying_tokens)?;
        for line in first_lines {
            if pattern::tokens(&line.text)
                .iter()
                .all(|token| !varying_tokens.contains(*token))
            {
                self.fixed_lines.insert(line.text);
            }
        }
        let fits_real_rendering = self.read_holes(&samples.real).iter().all(Option::is_some);
        fits_real_rendering.then_some(self)
    }

    /// Splits the text that one rendering has at this location into lines.
    fn lines(&self, leaves: &Leaves) -> Vec<Span> {
        let mut lines = Vec::new();
        for leaf in leaves.get(&self.location).into_iter().flatten() {
            let Some(content) = self.encoding.text_of(&leaf.value) else {
                continue;
            };
            for range in pattern::split(&content, self.separators) {
                lines.push(Span {
                    text: content[range.clone()].to_owned(),
                    object_index: leaf.object_index,
                    pointer: leaf.pointer.clone(),
                    range,
                    encoding: self.encoding,
                });
            }
        }
        lines
    }

    /// Returns the text that one rendering has in each hole of each pattern, in order.
    ///
    /// Each line is matched to at most one pattern, and the strictest patterns choose first. The holes of a pattern
    /// that matches no line are `None`.
    pub fn read_holes(&self, leaves: &Leaves) -> Vec<Option<Span>> {
        let mut unmatched_lines = self.lines(leaves);
        unmatched_lines.retain(|line| !self.fixed_lines.contains(&line.text));
        let mut strictest_first: Vec<usize> = (0..self.patterns.len()).collect();
        strictest_first.sort_by_key(|&index| Reverse(self.patterns[index].strictness()));

        let mut holes_by_pattern: Vec<Vec<Option<Span>>> = self
            .patterns
            .iter()
            .map(|pattern| vec![None; pattern.hole_count()])
            .collect();
        for (patterns_done, &pattern_index) in strictest_first.iter().enumerate() {
            let pattern = &self.patterns[pattern_index];
            let patterns_left = self.patterns.len() - patterns_done;
            // A pattern that matches anything cannot tell its own line from one that the chart has since dropped.
            if pattern.strictness() == 0 && unmatched_lines.len() > patterns_left {
                break;
            }
            let first_match = unmatched_lines
                .iter()
                .enumerate()
                .find_map(|(line_index, line)| Some((line_index, pattern.match_line(&line.text)?)));
            if let Some((line_index, hole_ranges)) = first_match {
                let line = unmatched_lines.remove(line_index);
                for (hole, range) in hole_ranges.into_iter().enumerate() {
                    holes_by_pattern[pattern_index][hole] = Some(line.slice(range));
                }
            }
        }
        holes_by_pattern.concat()
    }
}

fn values_at<'a>(location: &Location, leaves: &'a Leaves) -> Option<Vec<&'a Json>> {
    Some(leaves.get(location)?.iter().map(|leaf| &leaf.value).collect())
}

/// Returns the tokens that `first` has more often than `second`. Text that only changes its order has none.
fn surplus_tokens(first: &[Span], second: &[Span]) -> BTreeSet<String> {
    let mut surplus: BTreeMap<&str, isize> = BTreeMap::new();
    for token in first.iter().flat_map(|line| pattern::tokens(&line.text)) {
        *surplus.entry(token).or_default() += 1;
    }
    for token in second.iter().flat_map(|line| pattern::tokens(&line.text)) {
        *surplus.entry(token).or_default() -= 1;
    }
    surplus
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(token, _)| token.to_owned())
        .collect()
}

/// Returns a pattern for each line of `first` that has a varying token, made by comparing it with its line in `second`.
///
/// Returns `None` if such a line has no counterpart in `second`.
fn line_patterns(first: &[Span], second: &[Span], varying_tokens: &BTreeSet<String>) -> Option<Vec<Pattern>> {
    let mut unpaired: Vec<Vec<&str>> = second.iter().map(|line| pattern::tokens(&line.text)).collect();
    // The fixed lines are paired first, so that none is taken for the counterpart of a varying line.
    let mut varying_lines = Vec::new();
    for line in first {
        let tokens = pattern::tokens(&line.text);
        if tokens.iter().any(|token| varying_tokens.contains(*token)) {
            varying_lines.push((line, tokens));
        } else if let Some(index) = unpaired.iter().position(|candidate| *candidate == tokens) {
            unpaired.remove(index);
        }
    }
    let mut patterns = Vec::new();
    for (line, tokens) in varying_lines {
        let index = unpaired
            .iter()
            .position(|candidate| differ_only_in(&tokens, candidate, varying_tokens))?;
        let counterpart = unpaired.remove(index).concat();
        let pattern = Pattern::between(&line.text, &counterpart)?;
        if pattern.hole_count() > 0 {
            patterns.push(pattern);
        }
    }
    Some(patterns)
}

/// Whether two lines have the same tokens, except where `first` has a varying token.
fn differ_only_in(first: &[&str], second: &[&str], varying_tokens: &BTreeSet<String>) -> bool {
    first.len() == second.len()
        && first
            .iter()
            .zip(second)
            .all(|(first_token, second_token)| first_token == second_token || varying_tokens.contains(*first_token))
}
