//! Validates and plans the environments that a merge affects. A result is reused for as long as its inputs are unchanged.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::merge::{Impact, policy_digests};
use super::preview::Preview;
use super::trust::Distrust;
use crate::base::{Diagnostic, Digest, EnvId, has_errors};
use crate::infra::store::Store;
use crate::model::plan::Stop;
use crate::model::record::State;
use crate::model::resolve::{Blueprint, Generation, Wanted};
use crate::provider::Tools;
use crate::repo::intake::Locator;
use crate::rules::retry::Retry;
use crate::sync::{self, EnvOutputs, MergeContext, Previewed, Services, fleet};
use crate::view::EnvView;

/// The most environments of one pull request that are planned at once.
const MAX_CONCURRENT_ENVIRONMENTS: usize = 4;

/// The inputs of one environment's plan. The plan is valid until either digest changes.
#[derive(Clone, Copy, PartialEq)]
pub struct PlanBasis {
    /// A digest of what the merge declares for the environment.
    desired: Digest,
    /// The result of `records_digest`.
    pub records: Digest,
}

/// The result of planning one affected environment.
#[derive(Clone)]
pub struct PlannedEnv {
    pub basis: PlanBasis,
    /// The preview, or `None` if planning the environment's modules showed that the merge does not change them.
    pub result: Option<Previewed>,
    /// When to plan again, if the plan failed.
    retry: Option<PlanRetry>,
}

#[derive(Clone, Copy)]
struct PlanRetry {
    /// How many retries have failed, not counting the first attempt.
    failed_retries: u32,
    not_before: Instant,
}

impl PlannedEnv {
    pub fn is_retry_due(&self) -> bool {
        self.retry.is_some_and(|retry| retry.not_before <= Instant::now())
    }
}

/// The result of the checks that need no target, such as those against schemas and policies.
pub struct OfflineChecks {
    /// A digest of what was checked.
    inputs: Digest,
    pub diagnostics: Vec<Diagnostic>,
}

/// Checks and plans the environments that one merge affects.
pub struct Planner<'a> {
    impact: &'a Impact,
    distrust: Option<Distrust>,
    /// The pull request's last preview.
    previous: Option<&'a Preview>,
    policy_digests: Vec<Digest>,
    /// The affected environments and those that read their outputs. Each comes after those that it reads.
    waves: Vec<Vec<EnvId>>,
    /// The basis of each environment in `waves`.
    bases: BTreeMap<EnvId, PlanBasis>,
    /// The results from `previous` that are still valid.
    reused_envs: BTreeMap<EnvId, PlannedEnv>,
    /// The affected environments that have no valid result yet.
    pub outdated_envs: BTreeSet<EnvId>,
}

impl<'a> Planner<'a> {
    /// Sorts the affected environments into those whose last result is still valid and those that must be planned.
    pub fn new(store: &Store, impact: &'a Impact, distrust: Option<Distrust>, previous: Option<&'a Preview>) -> Self {
        let mut planner = Self {
            impact,
            distrust,
            previous,
            policy_digests: policy_digests(&impact.generation),
            waves: match distrust {
                None => fleet::waves_with_readers(&impact.generation, &impact.affected),
                Some(_) => vec![impact.affected.iter().cloned().collect()],
            },
            bases: BTreeMap::new(),
            reused_envs: BTreeMap::new(),
            outdated_envs: BTreeSet::new(),
        };
        for id in planner.waves.concat() {
            let upstream = fleet::read_by(&impact.generation, &id);
            let upstream_bases: Vec<_> = upstream
                .iter()
                .filter_map(|other| planner.bases.get(*other))
                .map(|basis| basis.desired)
                .collect();
            let basis = PlanBasis {
                desired: Digest::of(&(
                    planner.desired_digest(&id),
                    impact.base.fingerprint(&id),
                    upstream_bases,
                )),
                records: records_digest(store, &impact.generation, &id),
            };
            planner.bases.insert(id.clone(), basis);
            let is_upstream_outdated = upstream.iter().any(|other| planner.outdated_envs.contains(*other));
            match planner.previous_with_same_basis(&id) {
                Some(planned) if !planned.is_retry_due() && !is_upstream_outdated => {
                    planner.reused_envs.insert(id, planned.clone());
                }
                _ => {
                    planner.outdated_envs.insert(id);
                }
            }
        }
        planner
    }

    /// Returns a digest of everything that the plans for a merge into `base` depend on.
    pub fn basis(&self, base: &str) -> Digest {
        let bases: BTreeMap<&EnvId, (Digest, Digest)> = self
            .bases
            .iter()
            .map(|(id, basis)| (id, (basis.desired, basis.records)))
            .collect();
        Digest::of(&(bases, base))
    }

    /// Returns a digest of what the merge declares for an environment, and of how far it is trusted.
    fn desired_digest(&self, id: &EnvId) -> Digest {
        let generation = &self.impact.generation;
        let errors: &[Diagnostic] = match generation.envs.get(id).map(|env| &env.wanted) {
            Some(Wanted::Invalid(errors)) => errors,
            _ => &[],
        };
        let specs = Digest::of(&(generation.fingerprint(id), &self.policy_digests, self.distrust, errors));
        match generation.watched_modules_digest(id) {
            Some(module_files) => Digest::of(&(specs, module_files)),
            None => specs,
        }
    }

    fn previous_with_same_basis(&self, id: &EnvId) -> Option<&'a PlannedEnv> {
        self.previous?
            .envs
            .get(id)
            .filter(|planned| planned.basis == self.bases[id])
    }

    /// Runs the offline checks, unless the previous preview has checked the same inputs.
    pub async fn check_offline(&self, tools: &Tools, locator: &mut Locator) -> OfflineChecks {
        let blueprints = self.blueprints_to_check();
        let inputs = self.check_inputs_digest(&blueprints);
        let previous = self.previous.map(|preview| &preview.offline_checks);
        // An error may be temporary, so the checks are repeated whenever something is planned again.
        let reusable = previous.filter(|checks| {
            checks.inputs == inputs && (self.outdated_envs.is_empty() || !has_errors(&checks.diagnostics))
        });
        let mut diagnostics = match reusable {
            Some(checks) => checks.diagnostics.clone(),
            None => sync::check_objects(tools, &self.impact.generation, &blueprints).await,
        };
        locator.locate(&mut diagnostics);
        OfflineChecks { inputs, diagnostics }
    }

    /// Returns the blueprints of the affected environments, or of all environments if the merge changes a Policy.
    fn blueprints_to_check(&self) -> Vec<&'a Blueprint> {
        let impact = self.impact;
        let mut blueprints = Vec::new();
        for id in impact.generation.envs.keys() {
            if (impact.changes_policies || impact.affected.contains(id))
                && let Some(blueprint) = impact.generation.blueprint(id)
                && (self.distrust.is_none() || !has_external_sources(blueprint))
            {
                blueprints.push(&**blueprint);
            }
        }
        blueprints
    }

    fn check_inputs_digest(&self, blueprints: &[&Blueprint]) -> Digest {
        let inputs: Vec<_> = blueprints
            .iter()
            .map(|blueprint| (self.desired_digest(&blueprint.id), &blueprint.origin))
            .collect();
        Digest::of(&inputs)
    }

    /// Plans the outdated environments, and returns the results of all affected environments.
    ///
    /// Returns `None` if `superseded` was cancelled, because an interrupted plan is not a result.
    pub async fn plan_all(
        mut self,
        services: &Services,
        locator: &mut Locator,
        superseded: &CancellationToken,
    ) -> Option<BTreeMap<EnvId, PlannedEnv>> {
        let mut envs = std::mem::take(&mut self.reused_envs);
        let mut new_outputs = EnvOutputs::new();
        for wave in &self.waves {
            let outdated = Vec::from_iter(wave.iter().filter(|id| self.outdated_envs.contains(id)));
            for batch in outdated.chunks(MAX_CONCURRENT_ENVIRONMENTS) {
                let plans: Vec<_> = batch.iter().map(|id| self.plan(services, id, &new_outputs)).collect();
                let results = join_all(plans).await;
                if superseded.is_cancelled() {
                    return None;
                }
                for (id, result) in batch.iter().copied().zip(results) {
                    envs.insert(id.clone(), self.to_planned_env(id, result, locator));
                }
            }
            for id in wave {
                let outputs = envs[id]
                    .result
                    .as_ref()
                    .and_then(|previewed| previewed.new_outputs.clone());
                new_outputs.extend(outputs.map(|outputs| (id.clone(), outputs)));
            }
        }
        if superseded.is_cancelled() { None } else { Some(envs) }
    }

    /// Previews one environment. Returns `None` if the merge turns out not to change it.
    async fn plan(&self, services: &Services, id: &EnvId, new_outputs: &EnvOutputs) -> Option<Previewed> {
        let generation = &self.impact.generation;
        if self.distrust.is_some() {
            return unplanned_preview(generation, id);
        }
        let is_uncertain = self.impact.uncertain.contains(id);
        let is_changed = self.impact.affected.contains(id)
            && (!is_uncertain || sync::modules_differ(services.read_only(), generation, id).await);
        if !is_changed && !fleet::reads_new_output(generation, id, new_outputs) {
            return None;
        }
        let merge = MergeContext {
            base: Some(&self.impact.base),
            new_outputs: Some(new_outputs),
        };
        let previewed = sync::preview(services.read_only(), generation, id, merge).await?;
        // A reader may use none of the outputs that change.
        (is_changed || previewed.view.state != State::Success).then_some(previewed)
    }

    /// Locates the diagnostics of a new result, and schedules a retry if the plan failed.
    fn to_planned_env(&self, id: &EnvId, mut result: Option<Previewed>, locator: &mut Locator) -> PlannedEnv {
        let mut retry = None;
        if let Some(previewed) = &mut result {
            locator.locate(&mut previewed.diagnostics);
            if previewed.view.state == State::Failed {
                let previous_retry = self.previous_with_same_basis(id).and_then(|planned| planned.retry);
                let failed_retries = previous_retry.map_or(0, |retry| retry.failed_retries + 1);
                retry = Some(PlanRetry {
                    failed_retries,
                    not_before: Instant::now() + Retry::Seldom.delay(failed_retries),
                });
            }
        }
        PlannedEnv {
            basis: self.bases[id],
            result,
            retry,
        }
    }
}

/// Describes an environment of an untrusted pull request from its specs alone, without reading its record or target.
fn unplanned_preview(generation: &Generation, id: &EnvId) -> Option<Previewed> {
    let mut view = EnvView::of(id, generation.envs.get(id)?, None, generation);
    view.resources.clear();
    view.version = generation.blueprint(id).and_then(|blueprint| blueprint.version.clone());
    if view.state != State::Held {
        view.state = State::Pending;
        view.message = if view.removed {
            "it would be removed".into()
        } else {
            String::new()
        };
    }
    Some(Previewed {
        view,
        diagnostics: Vec::new(),
        plans: Vec::new(),
        new_outputs: None,
        new_items: Vec::new(),
    })
}

/// Returns whether a blueprint has files from an external repository.
///
/// A frozen version has those files even if nothing is fetched, and an error could show them to an outsider.
fn has_external_sources(blueprint: &Blueprint) -> bool {
    blueprint.managed().any(|(_, managed)| managed.has_external_sources())
}

/// Returns a digest of everything in the store that an environment's preview depends on.
pub fn records_digest(store: &Store, generation: &Generation, id: &EnvId) -> Digest {
    let progress = store
        .env(id)
        .map(|record| (record.reached, record.attempted, record.state == State::Success));
    let dependencies = generation
        .blueprint(id)
        .into_iter()
        .flat_map(|blueprint| &blueprint.depends_on);
    let dependency_outputs: Vec<_> = dependencies
        .map(|dependency| store.env(dependency).map(|record| record.outputs()))
        .collect();
    Digest::of(&(progress, dependency_outputs, promotion_gate(store, generation, id)))
}

/// Returns whether an environment's promotion gate would let the release through, and if not, why.
///
/// Returns `None` if the environment has no gate, which means neither `promotion.after` nor `promotion.windows`.
pub fn promotion_gate(store: &Store, generation: &Generation, id: &EnvId) -> Option<Result<(), String>> {
    let blueprint = generation.blueprint(id)?;
    let promotion = blueprint.promotion.as_ref()?;
    if promotion.after.is_empty() && promotion.windows.is_empty() {
        return None;
    }
    let admission = sync::admit_release(store.into(), generation, blueprint);
    Some(admission.map_err(|stop| match stop {
        Stop::Wait { why, .. } => why,
        Stop::Fail(error) | Stop::Retry(error) => error.message.clone(),
        _ => "it waits".into(),
    }))
}
