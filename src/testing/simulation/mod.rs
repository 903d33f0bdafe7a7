//! Runs the real daemon through random stories in a deterministic simulation, and checks the safety rules.
//!
//! One seed decides a whole test, in three parts.
//!
//! 1. **The story** is written before the daemon starts. `story` draws its steps, such as pushes and crashes.
//!    `edits` makes the change in each commit, `declared` describes what a commit declares, and `history` stores the
//!    commits. `scripts` has fixed stories for cases that no seed reaches.
//! 2. **The player** in `play` performs the steps. It pushes to a Git `repository`, and runs the real `daemon` on a
//!    simulated `machine`, which has the clock and the faults. The mock in `mock_provider` replaces every provider, and
//!    changes an in-memory `target`. `rescues` performs what an operator does in an emergency.
//! 3. **The judge** in `judge` checks each apply and the final state. It shares no logic with the daemon, and knows Git
//!    only through a `view` of each fetch. `incidents` has its rules for containers, hooks, rollbacks and lost state.
//!
//! Some tests name a seed for the story that it gives. Adding, removing or reordering a random draw changes those
//! stories.

mod daemon;
mod declared;
mod edits;
mod history;
mod incidents;
mod judge;
mod machine;
mod mock_provider;
mod play;
mod repository;
mod rescues;
mod scripts;
mod story;
mod target;
mod tests;
mod view;
