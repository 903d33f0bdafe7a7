//! Decides when each copy of an Environment with several targets may start to change.
//!
//! The order of the copies is set at intake, in `model/resolve/targets.rs`.

use std::sync::Arc;

use crate::base::EnvId;
use crate::model::plan::Stop;
use crate::model::record::{EnvRecord, State};
use crate::model::resolve::{Blueprint, Generation};

/// Checks that it is this copy's turn. Copies start in order. A copy may start when fewer than `maxParallel` of the
/// earlier copies are unfinished, and none of them has an error.
pub fn check_turn(
    blueprint: &Blueprint,
    generation: &Generation,
    record_of: &dyn Fn(&EnvId) -> Option<Arc<EnvRecord>>,
) -> Result<(), Stop> {
    let earlier_copies = blueprint
        .rollout
        .copies
        .iter()
        .take_while(|copy| **copy != blueprint.id);
    let mut unfinished = 0;
    for copy in earlier_copies {
        let Some(desired) = generation.fingerprint(copy) else {
            return Err(Stop::wait(format!("the rollout has stopped, since `{copy}` is held")));
        };
        let Some(record) = record_of(copy) else {
            unfinished += 1;
            continue;
        };
        if record.state.is_error() && record.attempted == Some(desired) {
            return Err(Stop::wait(format!("the rollout has stopped, since `{copy}` failed")));
        }
        let is_finished = record.reached == Some(desired)
            && record.modules_are_current(generation)
            && record.state != State::InProgress;
        if !is_finished {
            unfinished += 1;
        }
    }
    if unfinished >= blueprint.rollout.max_parallel {
        return Err(Stop::wait("waiting for its turn in the rollout"));
    }
    Ok(())
}
