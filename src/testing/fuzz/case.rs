//! Supplies a generator's choices from a tape, which is a list of numbers that proptest generates and shrinks.
//!
//! A generator that follows a grammar is easier to write as a plain recursive function than as a proptest strategy.

use std::ops::{Bound, Range, RangeBounds};

use proptest::collection::vec;
use proptest::strategy::Strategy;

use super::runner::is_searching;

/// The number of random choices for one input. Nearly every input needs far fewer.
const TAPE_LENGTH: usize = 256;

/// The choices that make one input, read in order from a tape of numbers.
///
/// Proptest shrinks each number towards zero, and a tape that has run out gives zeros. A generator must therefore end
/// when it draws only zeros, and zero should mean its simplest choice.
#[derive(Debug)]
pub struct Case {
    tape: Vec<u32>,
    position: usize,
}

impl Case {
    pub fn strategy() -> impl Strategy<Value = Self> {
        vec(0..=u32::MAX, TAPE_LENGTH).prop_map(|tape| Self { tape, position: 0 })
    }

    /// Draws evenly from a range of at most 2^32 numbers. The result shrinks towards the start of the range.
    pub fn number(&mut self, range: impl RangeBounds<usize>) -> usize {
        let start = match range.start_bound() {
            Bound::Included(start) => *start,
            Bound::Excluded(start) => start + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => end + 1,
            Bound::Excluded(end) => *end,
            Bound::Unbounded => panic!("the range needs an end"),
        };
        let drawn = self.tape.get(self.position).copied().unwrap_or(0);
        self.position += 1;
        // Unlike a remainder, scaling turns a smaller number on the tape into a smaller result.
        let offset = (u64::from(drawn) * (end - start) as u64) >> u32::BITS;
        start + offset as usize
    }

    /// Draws an arm of a grammar's `match`. The result shrinks towards the last arm, which should not recurse.
    pub fn arm(&mut self, arms: Range<usize>) -> usize {
        arms.end - 1 - self.number(..arms.len())
    }

    /// Draws one of `choices`. The result shrinks towards the first.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.number(..choices.len())]
    }

    /// Returns true once in `count` times. The result shrinks towards false.
    pub fn one_in(&mut self, count: usize) -> bool {
        self.number(..count) == count - 1
    }

    /// Joins up to `most` of the words, with nothing between them.
    pub fn words(&mut self, words: &[&str], most: usize) -> String {
        (0..self.number(..=most)).map(|_| self.pick(words)).collect()
    }

    /// Makes up to three edits to `text`. Each adds one of the words, or drops, replaces, repeats or copies a piece.
    pub fn mutate(&mut self, mut text: String, words: &[&str]) -> String {
        for _ in 0..self.number(..4) {
            let from = text.floor_char_boundary(self.number(..=text.len()));
            let elsewhere = text.floor_char_boundary(self.number(..=text.len()));
            let length = self.pick(&[1, 1, 2, 5, 30]);
            let to = text.ceil_char_boundary(text.len().min(from + length));
            let piece = text[from..to].to_owned();
            match self.number(..6) {
                0 | 1 => text.insert_str(from, self.pick(words)),
                2 => text.replace_range(from..to, ""),
                3 => text.replace_range(from..to, self.pick(words)),
                4 => text.insert_str(to, &piece.repeat(self.number(1..12))),
                _ => text.insert_str(elsewhere, &piece),
            }
        }
        text
    }

    /// Returns `input`, which was built from the tape. Also prints `input` if this case is the shrunk failure.
    pub fn report(&self, input: String) -> String {
        if !is_searching() {
            println!("    {input:?}");
        }
        input
    }
}
