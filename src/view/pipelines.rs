//! Groups environments into promotion pipelines, and shows how far each release has come through its pipeline.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::EnvView;
use crate::base::text::clip;
use crate::base::{DigestKey, EnvId, MASK, Timestamp, graph};
use crate::model::record::{Release, State};
use crate::model::spec::Kind;

/// How many of the newest releases a pipeline shows. An older release is shown only while it still runs somewhere.
const RECENT_RELEASES: usize = 10;

/// The longest value of a variable that a release's label shows in full.
const MAX_LABEL_VALUE_CHARS: usize = 60;

/// How much of its id labels a release that has neither versions nor promoted variables.
const LABEL_ID_CHARS: usize = 7;

/// Environments that are linked by `promotion.after` or, failing that, share an environment template.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PipelineView {
    pub name: String,
    /// The environments, in the order of promotion.
    pub environments: Vec<PipelineEnvView>,
    /// The releases, newest first.
    pub releases: Vec<ReleaseView>,
}

/// An environment in a pipeline.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "StationView")]
pub struct PipelineEnvView {
    pub project: String,
    pub name: String,
    pub stage: String,
    /// The environments that must run a release before this environment does.
    pub after: Vec<String>,
}

/// A release, and its progress through a pipeline.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseView {
    pub id: String,
    pub label: String,
    /// One step for each environment that has run the release or is to run it.
    pub steps: Vec<StepView>,
}

/// The status of one release in one environment.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StepView {
    pub project: String,
    pub name: String,
    pub state: StepState,
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
    pub message: String,
    /// The open pull request that promotes the release to the environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull: Option<PullLink>,
}

/// A pull request.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PullLink {
    pub number: u64,
    pub url: Option<String>,
}

/// The state of a release in an environment. `past` means that a later release has replaced it, and `partial` that a
/// later one has replaced only a part of it. While it is `soaking`, `since` and `until` are the start and the end of the
/// soak in the environment before. Once it is `ready`, it can be promoted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Progress")]
pub enum StepState {
    Running,
    Suspended,
    Partial,
    Past,
    Failed,
    Waiting,
    Pending,
    Soaking,
    Ready,
}

/// An environment, with the releases that it has run and those that are on their way to it.
pub struct EnvReleases {
    pub view: EnvView,
    /// The name of its environment template.
    pub template: Option<String>,
    /// The environments that it is promoted after.
    pub after: Vec<EnvId>,
    pub promoted_variables: Vec<String>,
    /// Whether each variable of its resources is sensitive.
    pub sensitivity: BTreeMap<String, bool>,
    /// The releases that the environment has run, oldest first.
    pub history: Vec<Release>,
    /// The release that Git declares for the environment, or `None` while its spec has errors.
    pub desired: Option<Release>,
    /// Whether a change has been applied to only some of its resources, or has not become healthy.
    pub is_half_applied: bool,
    /// The releases that are soaking in the environment before it, each with the start and the end of its soak.
    pub soaking: Vec<(Release, Timestamp, Timestamp)>,
    /// The release that a promotion would write now.
    pub offer: Option<Release>,
    pub promotion_pull: Option<PullLink>,
}

impl EnvReleases {
    fn newest_release(&self) -> Option<&Release> {
        self.desired.as_ref().or(self.history.last())
    }
}

/// Returns every pipeline that has at least two environments. `envs` must be in the order of their stages.
pub fn pipelines(envs: &[EnvReleases], key: &DigestKey) -> Vec<PipelineView> {
    let upstreams = upstream_indexes(envs);
    let chains = PromotionChains::new(&upstreams);

    // A group is identified by its name and, if it is a promotion chain, by the index of the chain's root.
    let mut groups: BTreeMap<(String, Option<usize>), Vec<&EnvReleases>> = BTreeMap::new();
    for index in graph::order(&upstreams).unwrap_or_default() {
        let root = chains.root_if_linked(index);
        let name = pipeline_name(&envs[root.unwrap_or(index)]);
        groups.entry((name, root)).or_default().push(&envs[index]);
    }
    groups
        .into_iter()
        .filter(|(_, group)| group.len() > 1)
        .map(|((name, _), group)| Pipeline::new(&group, key).view(name))
        .collect()
}

/// Maps the index of each environment to the indexes of the environments that it is promoted after.
fn upstream_indexes(envs: &[EnvReleases]) -> BTreeMap<usize, BTreeSet<usize>> {
    let index_by_id: BTreeMap<EnvId, usize> = envs
        .iter()
        .enumerate()
        .map(|(index, env)| (env.view.id(), index))
        .collect();
    let mut upstreams = BTreeMap::new();
    for (index, env) in envs.iter().enumerate() {
        let indexes = env.after.iter().filter_map(|id| index_by_id.get(id).copied());
        upstreams.insert(index, indexes.collect());
    }
    upstreams
}

/// The sets of environments that `promotion.after` connects, as a union-find structure over their indexes.
struct PromotionChains {
    /// The parent of each environment. The root of a set is its own parent.
    parents: Vec<usize>,
    /// The environments that are promoted before or after any other.
    linked: BTreeSet<usize>,
}

impl PromotionChains {
    fn new(upstreams: &BTreeMap<usize, BTreeSet<usize>>) -> Self {
        let mut chains = Self {
            parents: (0..upstreams.len()).collect(),
            linked: BTreeSet::new(),
        };
        for (&downstream, upstream_indexes) in upstreams {
            for &upstream in upstream_indexes {
                let downstream_root = chains.root(downstream);
                chains.parents[downstream_root] = chains.root(upstream);
                chains.linked.extend([downstream, upstream]);
            }
        }
        chains
    }

    fn root(&self, mut index: usize) -> usize {
        while self.parents[index] != index {
            index = self.parents[index];
        }
        index
    }

    fn root_if_linked(&self, index: usize) -> Option<usize> {
        if self.linked.contains(&index) {
            Some(self.root(index))
        } else {
            None
        }
    }
}

/// Names a pipeline after an environment's template or, if it has none, after the Environment itself.
fn pipeline_name(env: &EnvReleases) -> String {
    match &env.template {
        Some(template) => EnvId::new(&env.view.project, template).to_string(),
        None => env.view.id().declared().to_string(),
    }
}

/// The environments of one pipeline, and what identifies a release among them.
struct Pipeline<'a> {
    envs: &'a [&'a EnvReleases],
    /// The variables that any of the environments lists in `promotion.variables`.
    promoted_variables: BTreeSet<&'a String>,
    /// The release parts that all of the environments have.
    common_parts: Vec<&'a String>,
    key: &'a DigestKey,
}

/// The status of a release in one environment, together with that environment's record of the release.
struct Step<'a> {
    release: &'a Release,
    view: StepView,
}

impl<'a> Pipeline<'a> {
    fn new(envs: &'a [&'a EnvReleases], key: &'a DigestKey) -> Self {
        let promoted_variables = envs.iter().flat_map(|env| &env.promoted_variables).collect();
        let newest: Vec<&Release> = envs.iter().filter_map(|env| env.newest_release()).collect();
        let is_common = |part: &&String| newest.iter().all(|release| release.parts.contains_key(*part));
        let parts = newest
            .first()
            .copied()
            .into_iter()
            .flat_map(|release| release.parts.keys());
        let common_parts = parts.filter(is_common).collect();
        Self {
            envs,
            promoted_variables,
            common_parts,
            key,
        }
    }

    fn view(&self, name: String) -> PipelineView {
        let environments = self.envs.iter().map(|env| PipelineEnvView {
            project: env.view.project.clone(),
            name: env.view.name.clone(),
            stage: env.view.stage.clone(),
            after: env.after.iter().cloned().map(String::from).collect(),
        });
        PipelineView {
            name,
            environments: environments.collect(),
            releases: self.releases(),
        }
    }

    /// Returns an id that is the same for the same release in every environment. The digest is keyed, because the value
    /// of a variable may be a secret.
    fn release_id(&self, release: &Release) -> String {
        let parts: Vec<_> = self.common_parts.iter().map(|part| release.parts.get(*part)).collect();
        let values: Vec<_> = self
            .promoted_variables
            .iter()
            .map(|name| release.values.get(*name))
            .collect();
        self.key.digest(&(parts, values)).short()
    }

    /// Returns the releases to show, newest first.
    fn releases(&self) -> Vec<ReleaseView> {
        struct DatedRelease {
            first_seen: Timestamp,
            view: ReleaseView,
        }

        let mut releases_by_id: BTreeMap<String, DatedRelease> = BTreeMap::new();
        for env in self.envs {
            for (id, step) in self.steps_in(env) {
                let release = releases_by_id.entry(id).or_insert_with_key(|id| DatedRelease {
                    first_seen: step.release.healthy_from,
                    view: ReleaseView {
                        id: id.clone(),
                        label: self.label(step.release, id),
                        steps: Vec::new(),
                    },
                });
                release.first_seen = release.first_seen.min(step.release.healthy_from);
                release.view.steps.push(step.view);
            }
        }

        let mut releases: Vec<DatedRelease> = releases_by_id.into_values().collect();
        releases.sort_by_key(|release| Reverse(release.first_seen));
        let mut shown = Vec::new();
        for (index, release) in releases.into_iter().enumerate() {
            let is_current = |step: &StepView| !matches!(step.state, StepState::Past | StepState::Failed);
            if index < RECENT_RELEASES || release.view.steps.iter().any(is_current) {
                shown.push(release.view);
            }
        }
        shown
    }

    /// Returns the latest status of each release in one environment, by release id.
    fn steps_in(&self, env: &'a EnvReleases) -> BTreeMap<String, Step<'a>> {
        let desired_id = env.desired.as_ref().map(|desired| self.release_id(desired));
        // A rollback marks the releases that it undoes as failed, so an earlier release is the one that runs.
        let running_index = env
            .history
            .iter()
            .rposition(|release| !release.failed || env.view.rollback.is_none());
        let mut running_id = None;
        let mut steps = BTreeMap::new();
        for (index, release) in env.history.iter().enumerate() {
            let id = self.release_id(release);
            let view = if Some(index) == running_index && !release.failed {
                running_id = Some(id.clone());
                running_step(env, release, desired_id.as_ref() == Some(&id))
            } else {
                ended_step(env, release)
            };
            // The release that runs may have run before too, with a rollback in between.
            if Some(index) <= running_index || running_id.as_ref() != Some(&id) {
                steps.insert(id, Step { release, view });
            }
        }

        let is_running = |id: &String| running_id.as_ref() == Some(id);
        if let (Some(desired), Some(id)) = (&env.desired, &desired_id)
            && let Some(state) = state_of_desired_release(&env.view, is_running(id))
        {
            let step = steps.entry(id.clone()).or_insert(Step {
                release: desired,
                view: step_view(env, state),
            });
            if step.view.state != state {
                step.view = step_view(env, state);
            }
            step.view.message.clone_from(&env.view.message);
        }

        for (release, start, end) in &env.soaking {
            let id = self.release_id(release);
            let is_open = steps.get(&id).is_none_or(|step| step.view.state == StepState::Waiting);
            if is_open && env.view.state != State::Suspended {
                let mut view = step_view(env, StepState::Soaking);
                (view.since, view.until) = (Some(*start), Some(*end));
                steps.insert(id, Step { release, view });
            }
        }
        if let Some(release) = &env.offer {
            let mut view = step_view(env, StepState::Ready);
            view.pull.clone_from(&env.promotion_pull);
            let id = self.release_id(release);
            if !is_running(&id) && desired_id.as_ref() != Some(&id) {
                steps.insert(id, Step { release, view });
            }
        }
        steps
    }

    /// Labels a release with its template versions and its promoted variables.
    fn label(&self, release: &Release, id: &str) -> String {
        let environment_template = release
            .uses
            .iter()
            .find(|used| used.template.kind == Kind::EnvironmentTemplate);
        let mut words: Vec<String> = match environment_template {
            Some(used) => vec![used.version.clone()],
            None => release
                .uses
                .iter()
                .map(|used| format!("{} {}", used.template.name, used.version))
                .collect(),
        };
        for name in &self.promoted_variables {
            if !self.is_known_not_to_be_sensitive(name) {
                words.push(format!("{name}={MASK}"));
            } else if let Some(value) = release.values.get(*name) {
                words.push(format!("{name}={}", shortened(value)));
            }
        }
        if words.is_empty() {
            id[..LABEL_ID_CHARS].to_owned()
        } else {
            words.join(", ")
        }
    }

    /// Returns whether some resource has a variable of this name, and no resource marks it sensitive. A variable that
    /// reaches its resource under another name cannot be checked, so it is treated as a secret.
    fn is_known_not_to_be_sensitive(&self, name: &str) -> bool {
        let mut marks = self.envs.iter().filter_map(|env| env.sensitivity.get(name)).peekable();
        marks.peek().is_some() && marks.all(|is_sensitive| !is_sensitive)
    }
}

/// Shortens a variable's value for a label. A long image loses its registry first, because its tag names the release.
fn shortened(value: &str) -> String {
    match value.rsplit_once('/') {
        Some((_, name)) if value.chars().count() > MAX_LABEL_VALUE_CHARS && name.contains(':') => {
            clip(&format!("…/{name}"), MAX_LABEL_VALUE_CHARS)
        }
        _ => clip(value, MAX_LABEL_VALUE_CHARS),
    }
}

fn step_view(env: &EnvReleases, state: StepState) -> StepView {
    StepView {
        project: env.view.project.clone(),
        name: env.view.name.clone(),
        state,
        since: None,
        until: None,
        message: String::new(),
        pull: None,
    }
}

/// Describes the last release that an environment ran healthily, or was rolled back to.
fn running_step(env: &EnvReleases, release: &Release, is_desired: bool) -> StepView {
    let is_rolled_back = env.view.rollback.is_some();
    let state = if env.is_half_applied && !is_desired && !is_rolled_back {
        StepState::Partial
    } else if env.view.suspension.is_some() {
        StepState::Suspended
    } else {
        StepState::Running
    };
    let mut view = step_view(env, state);
    view.since = Some(release.restored_at.unwrap_or(release.healthy_from));
    if env.desired.is_none() || state == StepState::Suspended {
        view.message.clone_from(&env.view.message);
    }
    view
}

/// Describes the last period in which a release ran, up to the start of the next release or to its failure.
fn ended_step(env: &EnvReleases, release: &Release) -> StepView {
    let since = release.restored_at.unwrap_or(release.healthy_from);
    let starts = env
        .history
        .iter()
        .flat_map(|other| [Some(other.healthy_from), other.restored_at]);
    let failure = release.healthy_until.filter(|_| release.failed);
    let state = if release.failed {
        StepState::Failed
    } else {
        StepState::Past
    };
    StepView {
        since: Some(since),
        until: starts.chain([failure]).flatten().filter(|time| *time > since).min(),
        ..step_view(env, state)
    }
}

/// Returns the state of the release that Git declares for an environment, or `None` if the environment's history already
/// shows it correctly. `is_running` says that the history shows the release as running.
fn state_of_desired_release(env: &EnvView, is_running: bool) -> Option<StepState> {
    match env.state {
        State::Failed | State::Held => Some(StepState::Failed),
        _ if is_running => None,
        _ if env.rollback.is_some() => Some(StepState::Failed),
        State::Success => Some(StepState::Running),
        State::Waiting | State::Suspended => Some(StepState::Waiting),
        State::Pending | State::InProgress => Some(StepState::Pending),
    }
}
