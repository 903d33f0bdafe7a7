//! Works out what a run would do. These functions read the record and the target, and return a value.
//!
//! They are given a `Run`, which cannot write. A sync passes their results on to `apply`, and a preview only shows them.

pub mod admission;
pub mod approval;
pub mod inputs;
pub mod promotion;
pub mod removal;
pub mod rendering;
pub mod replan;
pub mod resource;
mod reviewed;
pub mod schedules;
pub mod secrets;
pub mod settings;
pub mod survey;
