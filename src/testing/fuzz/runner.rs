//! Runs property tests with `proptest`. Every run has a fixed seed, and writes no file.

use std::cell::Cell;
use std::sync::Once;

use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestError, TestRunner};

use super::Case;
use crate::base::Limits;

const MAX_SHRINK_STEPS: u32 = 100_000;
const MAX_SHRINK_MILLISECONDS: u32 = 30_000;

thread_local! {
    /// Whether proptest is searching for a failure, or shrinking one, on this thread.
    static IS_SEARCHING: Cell<bool> = const { Cell::new(false) };
}

pub fn is_searching() -> bool {
    IS_SEARCHING.get()
}

/// Runs `test` on at least `quick_count` cases, on a stack as large as the daemon's.
///
/// `test` returns whether the parser accepted its input. At least one input in twenty must be accepted.
pub fn run(name: &str, quick_count: u32, test: fn(&mut Case) -> bool) {
    let run_cases = move || {
        let accepted = Cell::new(0);
        let count = check(quick_count, |mut case| {
            if test(&mut case) {
                accepted.set(accepted.get() + 1);
            }
        });
        (count, accepted.get())
    };
    let thread = std::thread::Builder::new().stack_size(Limits::STACK_BYTES);
    let (count, accepted): (u32, u32) = match thread.spawn(run_cases).unwrap().join() {
        Ok(counts) => counts,
        Err(panic) => std::panic::resume_unwind(panic),
    };
    println!("{name}: {count} inputs, {accepted} accepted");
    assert!(
        accepted >= count / 20,
        "too few inputs get past the syntax to show anything"
    );
}

/// Runs `test` on `quick_count` times `TRUEUP_FUZZ_TIMES` inputs, and returns that number. The inputs are generated
/// from the seed in `TRUEUP_FUZZ_SEED`.
///
/// If `test` panics, the input is shrunk and printed, and `test` runs on it once more to report its own failure.
fn check(quick_count: u32, test: impl Fn(Case)) -> u32 {
    let count = quick_count * setting("TRUEUP_FUZZ_TIMES", 1);
    let seed = setting("TRUEUP_FUZZ_SEED", 0);
    let mut runner = TestRunner::new(Config {
        cases: count,
        rng_seed: RngSeed::Fixed(seed),
        // The default algorithm is a cipher, which is slow in a debug build.
        rng_algorithm: RngAlgorithm::XorShift,
        failure_persistence: None,
        max_shrink_iters: MAX_SHRINK_STEPS,
        max_shrink_time: MAX_SHRINK_MILLISECONDS,
        ..Config::default()
    });

    hide_panics_while_searching();
    IS_SEARCHING.set(true);
    let result = runner.run(&Case::strategy(), |input| {
        test(input);
        Ok(())
    });
    IS_SEARCHING.set(false);

    match result {
        Ok(()) => count,
        Err(TestError::Abort(reason)) => panic!("proptest gave up: {reason}"),
        Err(TestError::Fail(reason, input)) => {
            println!("With TRUEUP_FUZZ_SEED={seed}, the smallest failing input is:");
            test(input);
            panic!("the input failed once, and passed when it was tried again: {reason}");
        }
    }
}

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    match std::env::var(name) {
        Ok(text) => text.parse().unwrap_or_else(|_| panic!("{name} must be a number")),
        Err(_) => default,
    }
}

/// Hides panic messages while proptest searches or shrinks. Shrinking fails a test thousands of times, and those
/// messages would bury the one that matters.
fn hide_panics_while_searching() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let print_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !is_searching() {
                print_panic(panic);
            }
        }));
    });
}
