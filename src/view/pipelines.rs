//! Each release's way through the environments that it passes.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::EnvView;
use crate::base::text::clip;
use crate::base::{DigestKey, EnvId, MASK, Timestamp, graph};
use crate::record::{Release, State};
use crate::resolve::Blueprint;
use crate::spec::Kind;

const RELEASES_SHOWN: usize = 10;

/// Environments that are promoted after each other, or else share a template.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PipelineView {
    pub name: String,
    /// In the order of promotion.
    pub environments: Vec<StationView>,
    /// The newest first.
    pub releases: Vec<ReleaseView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StationView {
    pub project: String,
    pub name: String,
    pub stage: String,
    pub after: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReleaseView {
    pub id: String,
    pub label: String,
    /// None for an environment that it never reached.
    pub steps: Vec<StepView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StepView {
    pub project: String,
    pub name: String,
    pub state: Progress,
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    Running,
    Past,
    Failed,
    Waiting,
    Pending,
}

/// One environment, with what it has run, oldest first, and what it is to run.
pub struct Station<'a> {
    pub blueprint: &'a Blueprint,
    pub view: EnvView,
    pub history: Vec<Release>,
    pub wanted: Release,
}

/// `stations` are in stage order.
pub fn pipelines(stations: &[Station<'_>], key: &DigestKey) -> Vec<PipelineView> {
    let places: BTreeMap<&EnvId, usize> =
        stations.iter().enumerate().map(|(at, one)| (&one.blueprint.id, at)).collect();
    let after = |one: &Station<'_>| one.blueprint.promoted_after().filter_map(|id| places.get(&id).copied()).collect();
    let needs: BTreeMap<usize, BTreeSet<usize>> = stations.iter().map(after).enumerate().collect();
    let mut leaders: Vec<usize> = (0..stations.len()).collect();
    let leader = |leaders: &[usize], at: usize| {
        std::iter::successors(Some(at), |at| Some(leaders[*at]).filter(|next| next != at)).last().unwrap_or(at)
    };
    let mut linked = BTreeSet::new();
    for (later, earlier) in needs.iter().flat_map(|(later, all)| all.iter().map(move |earlier| (*later, *earlier))) {
        let joined = leader(&leaders, later);
        leaders[joined] = leader(&leaders, earlier);
        linked.extend([later, earlier]);
    }
    let mut groups: BTreeMap<(String, Option<usize>), Vec<&Station<'_>>> = BTreeMap::new();
    for at in graph::order(&needs).unwrap_or_default() {
        let first = linked.contains(&at).then(|| leader(&leaders, at));
        groups.entry((name_of(stations[first.unwrap_or(at)].blueprint), first)).or_default().push(&stations[at]);
    }
    let shared = groups.into_iter().filter(|(_, group)| group.len() > 1);
    shared.map(|((name, _), group)| pipeline(name, &group, key)).collect()
}

fn name_of(blueprint: &Blueprint) -> String {
    let mut templates = blueprint.templates.iter().map(|declared| &declared.spec.id);
    let template = templates.find(|id| id.kind == Kind::EnvironmentTemplate);
    template.map_or_else(|| blueprint.id.declared(), |id| EnvId::new(&blueprint.id.project, &id.name)).to_string()
}

fn pipeline(name: String, group: &[&Station<'_>], key: &DigestKey) -> PipelineView {
    let promoted: BTreeSet<&String> =
        group.iter().flat_map(|one| &one.blueprint.promotion).flat_map(|rules| &rules.variables).collect();
    let is_common = |part: &&String| group.iter().all(|one| one.wanted.parts.contains_key(*part));
    let common: Vec<&String> = group[0].wanted.parts.keys().filter(is_common).collect();
    let id_of = |release: &Release| {
        let parts: Vec<_> = common.iter().map(|part| release.parts.get(*part)).collect();
        key.digest(&(parts, promoted.iter().map(|name| release.values.get(*name)).collect::<Vec<_>>())).short()
    };
    let mut releases: BTreeMap<String, (Timestamp, ReleaseView)> = BTreeMap::new();
    for station in group {
        for (release, step) in steps(station, &id_of) {
            let (first, shown) = releases.entry(id_of(release)).or_insert_with_key(|id| {
                let label = label(release, id, &promoted, group);
                (release.healthy_from, ReleaseView { id: id.clone(), label, steps: Vec::new() })
            });
            *first = release.healthy_from.min(*first);
            shown.steps.push(step);
        }
    }
    let mut releases: Vec<_> = releases.into_values().collect();
    releases.sort_by_key(|(first, _)| std::cmp::Reverse(*first));
    // However old, one that still runs somewhere is shown.
    let shown = releases.into_iter().map(|(_, release)| release).enumerate().filter(|(at, release)| {
        *at < RELEASES_SHOWN || release.steps.iter().any(|step| step.state == Progress::Running)
    });
    let environments = group.iter().map(|Station { blueprint, view, .. }| StationView {
        project: view.project.clone(),
        name: view.name.clone(),
        stage: view.stage.clone(),
        after: blueprint.promoted_after().map(String::from).collect(),
    });
    PipelineView { name, environments: environments.collect(), releases: shown.map(|(_, release)| release).collect() }
}

/// The last word on each release.
fn steps<'s>(station: &'s Station<'_>, id_of: &dyn Fn(&Release) -> String) -> Vec<(&'s Release, StepView)> {
    let (Station { view, history, wanted, .. }, mut all) = (station, BTreeMap::new());
    let step = |state: Progress, ran: Option<&Release>, until: Option<Timestamp>, message: &str| StepView {
        project: view.project.clone(),
        name: view.name.clone(),
        state,
        since: ran.map(|ran| ran.healthy_from),
        until,
        message: message.to_owned(),
    };
    // After a rollback, the releases that it left count as failed.
    let running = history.iter().rposition(|ran| !ran.failed || view.rollback.is_none());
    for (at, ran) in history.iter().enumerate() {
        let replaced = history.get(at + 1).map(|next| next.healthy_from);
        let own = match () {
            () if ran.failed => step(Progress::Failed, Some(ran), ran.healthy_until, ""),
            () if Some(at) == running => step(Progress::Running, Some(ran), None, ""),
            () => step(Progress::Past, Some(ran), replaced, ""),
        };
        all.insert(id_of(ran), (ran, own));
    }
    let has_run = all.get(&id_of(wanted)).is_some_and(|(_, own)| own.state == Progress::Running);
    let state = match view.state {
        State::Failed | State::Held => Some(Progress::Failed),
        _ if view.rollback.is_some() && !has_run => Some(Progress::Failed),
        _ if has_run => None,
        State::Success => Some(Progress::Running),
        State::Waiting | State::Suspended => Some(Progress::Waiting),
        State::Pending | State::InProgress => Some(Progress::Pending),
    };
    if let Some(state) = state {
        all.entry(id_of(wanted)).or_insert((wanted, step(state, None, None, ""))).1 =
            step(state, None, None, &view.message);
    }
    all.into_values().collect()
}

fn label(release: &Release, id: &str, promoted: &BTreeSet<&String>, group: &[&Station<'_>]) -> String {
    let of_environment = release.uses.iter().find(|used| used.template.kind == Kind::EnvironmentTemplate);
    let versions = match of_environment {
        Some(used) => vec![used.version.clone()],
        None => release.uses.iter().map(|used| format!("{} {}", used.template.name, used.version)).collect(),
    };
    let values = promoted.iter().filter_map(|name| {
        let nodes = group.iter().flat_map(|one| &one.blueprint.nodes);
        let mut bound = nodes.filter_map(|node| node.variable(name)).peekable();
        // One that reaches its resource under another name cannot be told from a secret.
        let is_plain = bound.peek().is_some() && bound.all(|bound| !bound.sensitive);
        Some(format!("{name}={}", clip(if is_plain { release.values.get(*name)? } else { MASK }, 60)))
    });
    let words: Vec<String> = versions.into_iter().chain(values).collect();
    if words.is_empty() { id[..7].to_owned() } else { words.join(", ") }
}
