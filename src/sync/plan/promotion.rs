//! Gathers the releases that environments have run, for the rule that says whether a release may be promoted.

use crate::base::{EnvId, Result, Timestamp};
use crate::model::plan::{Health, Stop};
use crate::model::record::{EnvRecord, RunMode};
use crate::model::resolve::{Blueprint, Generation, Wanted};
use crate::rules::promotion::{self, Upstream};
use crate::rules::{admission, health};
use crate::sync::context::Run;
use crate::sync::read_only::ReadOnlyStore;

/// Checks that an environment's promotion rules let it take this release now.
pub fn admit_release(store: ReadOnlyStore<'_>, generation: &Generation, blueprint: &Blueprint) -> Result<(), Stop> {
    admit(store, generation, blueprint, |_| {})
}

/// Checks the same, as if the earlier environments had stayed healthy since their runs.
pub fn admit_despite_outages(
    store: ReadOnlyStore<'_>,
    generation: &Generation,
    blueprint: &Blueprint,
) -> Result<(), Stop> {
    admit(store, generation, blueprint, Upstream::disregard_outages)
}

fn admit(
    store: ReadOnlyStore<'_>,
    generation: &Generation,
    blueprint: &Blueprint,
    adjust: fn(&mut Upstream),
) -> Result<(), Stop> {
    let Some(rules) = &blueprint.promotion else {
        return Ok(());
    };
    if store.controls().bypasses_gate(&blueprint.id, blueprint.fingerprint()) {
        return Ok(());
    }
    let now = store.now();
    let own_history = store.releases(&blueprint.id)?;
    let mut upstreams = Vec::new();
    for id in blueprint.promoted_after() {
        upstreams.push(upstream(store, generation, blueprint, id, now)?);
    }
    upstreams.iter_mut().for_each(adjust);
    promotion::check_release(blueprint, &own_history, &upstreams, now)?;

    let record = store.env(&blueprint.id);
    if record
        .as_ref()
        .is_none_or(|record| !has_current_modules(record, generation, blueprint))
    {
        let has_difference = record.is_some_and(|record| record.has_module_changes());
        for upstream in &upstreams {
            promotion::check_modules(rules, &own_history, upstream, has_difference, now)?;
        }
    }
    admission::check_windows(&rules.windows, now)
}

/// Describes the environment `id`, which must run a release before `downstream` does.
fn upstream(
    store: ReadOnlyStore<'_>,
    generation: &Generation,
    downstream: &Blueprint,
    id: EnvId,
    now: Timestamp,
) -> Result<Upstream> {
    let controls = store.controls();
    let want = generation.envs.get(&id);
    let blueprint = generation.blueprint(&id);

    let mut history = store.releases(&id)?;
    // A rollback withdraws releases from the moment that it is requested, even if its run has not begun.
    if let Some(rollback) = want.and_then(|want| controls.rollback(&id, want)) {
        promotion::record_rollback(&mut history, rollback.checkpoint_at, rollback.attribution.at);
    }

    let upstream_modules = blueprint.map(|blueprint| generation.watched_modules(blueprint));
    let is_shared = |name: &str| {
        upstream_modules
            .as_ref()
            .is_none_or(|modules| modules.iter().any(|(other, _)| other == name))
    };
    let shared_modules = generation
        .watched_modules(downstream)
        .into_iter()
        .filter(|(name, _)| is_shared(name));

    let follows_git = want.is_some_and(|want| controls.run_mode(&id, want) == RunMode::FollowGit);
    Ok(Upstream {
        history,
        desired: blueprint.map(|blueprint| promotion::release_of(blueprint, now)),
        shared_modules: shared_modules.map(|(_, digest)| digest).collect(),
        module_parts: blueprint
            .map(|blueprint| promotion::module_parts(blueprint))
            .unwrap_or_default(),
        is_behind: follows_git
            && store
                .env(&id)
                .is_some_and(|record| !record.modules_are_current(generation)),
        // A gate looks at its upstreams before it opens, so only a preview or a status finds no health here.
        health: store
            .health(&id)
            .map_or(Health::Healthy, |known| health::for_promotion(&known)),
        id,
    })
}

/// Returns whether each module was applied with the files that it may read now, or was found to be unchanged by them.
fn has_current_modules(record: &EnvRecord, generation: &Generation, blueprint: &Blueprint) -> bool {
    let mut modules = blueprint
        .managed()
        .filter(|(_, managed)| managed.reads_beyond_known_files());
    modules.all(|(node, managed)| {
        let checkout = generation.checkout(&blueprint.stage, managed);
        record.deployments.values().any(|deployment| {
            deployment.name == node.name
                && deployment.module_change.is_none()
                && deployment.inputs.source.git_modules == managed.source.git_modules
                && (!managed.may_read_any_file || deployment.inputs.checkout.as_ref() == Some(&checkout))
        })
    })
}

/// Returns whether the environment is promoted after another, or another may be promoted after it.
pub fn takes_part_in_promotion(run: &Run<'_>, blueprint: &Blueprint) -> bool {
    if blueprint.promotion.is_some() {
        return true;
    }
    run.generation.envs.values().any(|want| match &want.wanted {
        Wanted::Present(other) => other.promoted_after().any(|id| id == *run.id),
        // An environment whose specs cannot be read just now may be promoted after this one too.
        Wanted::Invalid(_) | Wanted::Kept => true,
        Wanted::Removed(_) => false,
    })
}
