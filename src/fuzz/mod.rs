//! Seeded fuzzing of the readers that take text from a repository or a stranger. See docs/testing.md.

mod documents;
mod expressions;
mod schedules;
mod sources;
mod webhooks;
mod yaml;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use crate::base::{Diagnostic, Limits};

/// One input. Its seed alone decides it.
struct Case {
    random: Rng,
    input: String,
}

/// Tries `quick` inputs, times `TRUEUP_FUZZ_TIMES`, from `TRUEUP_FUZZ_SEED` on. `check` says whether its input was accepted.
fn run(name: &str, quick: u64, check: fn(&mut Case) -> bool) {
    let setting = |name: &str, usual: u64| std::env::var(name).map_or(usual, |number| number.parse().unwrap());
    let (first, count) = (setting("TRUEUP_FUZZ_SEED", 0), quick * setting("TRUEUP_FUZZ_TIMES", 1));
    let all = move || {
        let (mut accepted, mut failures) = (0, Vec::new());
        for seed in first..first + count {
            let mut case = Case { random: Rng::with_seed(seed), input: String::new() };
            match catch_unwind(AssertUnwindSafe(|| check(&mut case))) {
                Ok(is_accepted) => accepted += u64::from(is_accepted),
                Err(panic) => {
                    let why =
                        panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
                    failures.push(format!("seed {seed}: {:?}\n    {:.600}", case.input, why.unwrap_or_default()));
                }
            }
        }
        (accepted, failures)
    };
    let (accepted, mut failures) =
        std::thread::Builder::new().stack_size(Limits::STACK_BYTES).spawn(all).unwrap().join().unwrap();
    println!("{name}: {count} inputs, {accepted} accepted");
    failures.sort_by_key(String::len);
    assert!(
        failures.is_empty(),
        "{} failed. The shortest:\n{}",
        failures.len(),
        failures[..failures.len().min(8)].join("\n")
    );
    assert!(accepted >= count / 20, "too few inputs get past the syntax to show anything");
}

impl Case {
    /// Keeps the input, for the report of a failure.
    fn about(&mut self, input: String) -> String {
        self.input.clone_from(&input);
        input
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.random.usize(..all.len())]
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.random.usize(..count) == 0
    }

    /// Up to `most` of the words, run together.
    fn words(&mut self, words: &[&str], most: usize) -> String {
        (0..self.random.usize(..=most)).map(|_| self.pick(words)).collect()
    }

    /// Up to three edits. Each adds one of the words, or drops, replaces, repeats or copies a piece.
    fn mutate(&mut self, mut text: String, words: &[&str]) -> String {
        for _ in 0..self.random.usize(..4) {
            let [from, elsewhere] = [(); 2].map(|()| text.floor_char_boundary(self.random.usize(..=text.len())));
            let length = self.pick(&[1, 1, 2, 5, 30]);
            let to = text.ceil_char_boundary(text.len().min(from + length));
            let piece = text[from..to].to_owned();
            match self.random.usize(..6) {
                0 | 1 => text.insert_str(from, self.pick(words)),
                2 => text.replace_range(from..to, ""),
                3 => text.replace_range(from..to, self.pick(words)),
                4 => text.insert_str(to, &piece.repeat(self.random.usize(1..12))),
                _ => text.insert_str(elsewhere, &piece),
            }
        }
        text
    }
}

/// An error says what to do next, and points no further than just past the text.
#[track_caller]
fn assert_helpful(error: &Diagnostic, text: &str) {
    assert!(error.help.is_some() || !error.is_error(), "no help: {error}");
    let lines = text.matches(['\n', '\r']).count() + 2;
    assert!(error.line.is_none_or(|line| (1..=lines).contains(&line)), "line {:?}: {error}", error.line);
    assert!(
        error.column.is_none_or(|column| (1..=text.len() + 1).contains(&column)),
        "column {:?}: {error}",
        error.column
    );
}
