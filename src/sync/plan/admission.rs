//! Gathers the facts for the rules that say whether an environment may start to change, or may be removed.

use crate::base::EnvId;
use crate::model::plan::Stop;
use crate::model::record::{RunMode, State};
use crate::model::resolve::{Blueprint, Wanted};
use crate::rules::removal::{self, Dependent};
use crate::rules::{admission, rollout};
use crate::sync::context::Run;

/// Makes the outputs of the environments that this one depends on readable, as they were last recorded or, in
/// a preview, as the same change would leave them.
pub fn load_dependency_outputs(run: &Run<'_>, blueprint: &Blueprint) {
    for id in &blueprint.depends_on {
        if let Some(record) = run.store().env(id)
            && record.has_succeeded
        {
            run.known().environments.insert(id.clone(), record.outputs());
        }
        if let Some(outputs) = run.merge.new_outputs.and_then(|new_outputs| new_outputs.get(id)) {
            run.known().environments.insert(id.clone(), outputs.clone());
        }
    }
}

/// Waits until each environment that this one depends on is healthy and up to date, and makes its outputs readable.
pub fn await_dependencies(run: &Run<'_>, blueprint: &Blueprint) -> Result<(), Stop> {
    let controls = run.store().controls();
    for id in &blueprint.depends_on {
        // The outputs must come from the same record that is judged, since the dependency may be running just now.
        let record = run.store().env(id);
        if let Some(record) = &record
            && record.has_succeeded
        {
            run.known().environments.insert(id.clone(), record.outputs());
        }
        let follows_git = run
            .generation
            .envs
            .get(id)
            .is_some_and(|want| controls.run_mode(id, want) == RunMode::FollowGit);
        admission::check_dependency(id, record.as_deref(), follows_git, run.generation)?;
    }
    Ok(())
}

/// Waits until it is this copy's turn, if the environment is rolled out to several targets.
pub fn await_rollout_turn(run: &Run<'_>, blueprint: &Blueprint) -> Result<(), Stop> {
    if has_begun(run, blueprint) {
        return Ok(());
    }
    rollout::check_turn(blueprint, run.generation, &|id| run.store().env(id))
}

/// Returns whether the environment has passed its gates for this blueprint, and has not finished it.
pub fn has_begun(run: &Run<'_>, blueprint: &Blueprint) -> bool {
    let record = run.record();
    record.attempted == Some(blueprint.fingerprint()) && (record.state == State::InProgress || record.state.is_error())
}

/// Returns the copies that come before this one in its rollout.
pub fn earlier_copies(blueprint: &Blueprint) -> &[EnvId] {
    let copies = &blueprint.rollout.copies;
    let position = copies.iter().position(|copy| *copy == blueprint.id);
    &copies[..position.unwrap_or(0)]
}

/// Waits until no other environment depends on this one.
pub fn await_dependents(run: &Run<'_>) -> Result<(), Stop> {
    let records = run.store().records();
    let mut dependents = Vec::new();
    for other in records.iter().filter(|other| other.depends_on.contains(run.id)) {
        let wanted = run.generation.envs.get(&other.id).map(|want| &want.wanted);
        dependents.push(Dependent {
            id: &other.id,
            is_removed: matches!(wanted, Some(Wanted::Removed(_))),
            is_mutual: run.record().depends_on.contains(&other.id),
        });
    }
    removal::may_remove(&dependents)
}

/// Returns whether there is a change to make, once the modules have been planned again.
///
/// `had_differences` says whether a module was known to differ before that. If it was not, and one differs now, a new
/// attempt begins, as it does for a new fingerprint.
pub fn has_change(run: &Run<'_>, blueprint: &Blueprint, had_differences: bool) -> bool {
    let mut record = run.record();
    if record.has_reached(blueprint) {
        return false;
    }
    if record.has_module_changes() && !had_differences {
        record.attempted = None;
    }
    true
}

/// Returns whether a wait can go unreported. An environment that already runs what Git asks for does not show a
/// dependency's trouble as its own.
pub fn can_wait_quietly(run: &Run<'_>, blueprint: &Blueprint) -> bool {
    let is_blocked = |id| run.store().env(id).is_none_or(|record| record.state.is_blocked());
    let has_blocked_dependency = blueprint.depends_on.iter().any(is_blocked);
    let record = run.record();
    let would_stay_queued = has_blocked_dependency && record.awaits_replan(run.generation);
    record.has_reached(blueprint)
        && record.work.forced_redeploys.is_empty()
        && record.attempted == run.want.wanted.fingerprint()
        && !would_stay_queued
}
