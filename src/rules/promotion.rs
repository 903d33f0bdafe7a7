//! Decides whether a release may be promoted to an environment.
//!
//! A release is the templates, source files and variables that an environment runs. It may be promoted once each
//! environment in `promotion.after` has run it in unbroken health for the soak time. A release that has done so has *passed* in
//! that environment.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::health::SoakEffect;
use crate::base::{Digest, EnvId, Result, Timestamp};
use crate::model::plan::{Health, Stop};
use crate::model::record::Release;
use crate::model::resolve::{Blueprint, Managed};
use crate::model::spec::{Kind, Promotion, parse_duration};

/// For how many commits a release keeps its `module_digests`.
const COMMITS_REMEMBERED: usize = 50;

/// How the name of a part begins that says that a values file from outside the chart is in use.
const VALUES_FILE_PART: &str = "the use of the values file ";

/// An environment that must run a release before the downstream environment may.
pub struct Upstream {
    pub id: EnvId,
    /// The release that Git declares for the upstream, or `None` if the upstream has no valid blueprint.
    pub desired: Option<Release>,
    /// The releases that the upstream has run, oldest first.
    pub history: Vec<Release>,
    /// The downstream environment's digests from `Generation::watched_modules`, for the modules that both use.
    pub shared_modules: Vec<Digest>,
    /// The names of the upstream's release parts that stand for modules which may read more than their known files.
    pub module_parts: Vec<String>,
    /// Whether the upstream follows Git, but has not yet brought its modules up to date with its newest commit.
    pub is_behind: bool,
    /// What the upstream's targets last said about the release that it runs.
    pub health: Health,
}

impl Upstream {
    /// Makes the upstream look as if it had stayed healthy since its last run.
    pub fn disregard_outages(&mut self) {
        self.health = Health::Healthy;
        for release in &mut self.history {
            release.is_interrupted = false;
            release.recovered_at = None;
        }
    }
}

/// Returns the release that a blueprint declares, as if it had become healthy at `now`.
pub fn release_of(blueprint: &Blueprint, now: Timestamp) -> Release {
    let mut parts = BTreeMap::new();
    for template in &blueprint.templates {
        // An environment may use two versions of one template, so their digests are combined.
        let digest = parts.entry(template.spec.id.to_string()).or_default();
        *digest = Digest::of(&(*digest, template.spec.content_digest()));
    }
    for (_, managed) in blueprint.managed() {
        let prefix = part_name_prefix(managed);
        for (path, file) in &managed.source.files {
            parts.insert(format!("{prefix}file `{path}`"), Digest::of(file));
            if managed.source.values_files.contains(path) {
                parts.insert(format!("{VALUES_FILE_PART}{prefix}`{path}`"), Digest::default());
            }
        }
        // Each environment may have values files of its own, which must not make the folders differ.
        parts.insert(folder_part_name(managed), managed.source.digest_without_values_files());
    }
    Release {
        parts,
        values: blueprint.values.clone(),
        uses: blueprint.template_versions.clone(),
        healthy_from: now,
        healthy_until: None,
        failed: false,
        is_interrupted: false,
        recovered_at: None,
        restored_at: None,
        revisions: None,
        module_digests: Vec::new(),
    }
}

/// Returns the name of the environment template that is a part of a release.
pub fn environment_template_of(release: &Release) -> Option<String> {
    let prefix = format!("{} `", Kind::EnvironmentTemplate);
    let path = release.parts.keys().find_map(|part| part.strip_prefix(&prefix))?;
    Some(path.trim_end_matches('`').rsplit('/').next()?.to_owned())
}

/// Returns the names of the release parts that stand for modules which may read more than their known files.
pub fn module_parts(blueprint: &Blueprint) -> Vec<String> {
    blueprint
        .managed()
        .filter(|(_, managed)| managed.reads_beyond_known_files())
        .map(|(_, managed)| folder_part_name(managed))
        .collect()
}

// The names of release parts are stored, so the wording of this prefix must not change.
fn part_name_prefix(managed: &Managed) -> &'static str {
    if managed.source.external_commit.is_some() {
        "other repository's "
    } else {
        ""
    }
}

fn folder_part_name(managed: &Managed) -> String {
    format!("{}folder `{}`", part_name_prefix(managed), managed.source.dir)
}

/// Checks that the blueprint's release has passed in every upstream environment.
///
/// `downstream_history` is the history of the blueprint's own environment. That environment may always return to a
/// release that it has run before.
pub fn check_release(
    blueprint: &Blueprint,
    downstream_history: &[Release],
    upstreams: &[Upstream],
    now: Timestamp,
) -> Result<(), Stop> {
    let Some(promotion) = &blueprint.promotion else {
        return Ok(());
    };
    let soak = soak_time(promotion)?;
    let desired = release_of(blueprint, now);
    for upstream in upstreams {
        let comparison = Comparison {
            desired: &desired,
            promoted_variables: &promotion.variables,
            upstream_latest: upstream.desired.as_ref().or(upstream.history.last()),
            dropped_parts: values_files_dropped_by_both(&desired, downstream_history, upstream),
        };
        if downstream_history
            .iter()
            .any(|release| comparison.matches_downstream(release))
        {
            continue;
        }
        let matching_releases = upstream
            .history
            .iter()
            .filter(|release| comparison.upstream_difference(release).is_none());
        // An earlier release goes on soaking while the upstream runs a later one, and so depends on its health too.
        if let Some(newest) = matching_releases.clone().next_back()
            && (newest.healthy_until.is_none() || upstream.history.last() == Some(newest))
        {
            require_health(upstream, newest)?;
        }
        if matching_releases.clone().any(|release| has_passed(release, soak, now)) {
            continue;
        }
        if let Some(until) = earliest_end_of_soak(matching_releases, soak) {
            return Err(wait_for_soak(&upstream.id, until));
        }
        let mut reason = format!("`{}` has not run this release healthily", upstream.id);
        if let Some(last) = upstream.history.last()
            && let Some(difference) = comparison.upstream_difference(last)
        {
            reason += &format!("; it differs in {difference}");
        }
        return Err(Stop::wait(reason));
    }
    Ok(())
}

/// Checks that the upstream is healthy, and that the soak of `current` has not been interrupted.
fn require_health(upstream: &Upstream, current: &Release) -> Result<(), Stop> {
    let id = &upstream.id;
    let is_soak_interrupted = current.is_interrupted && current.healthy_until.is_none();
    let problem = match upstream.health {
        Health::Degraded => format!("`{id}` is degraded"),
        Health::Progressing => format!("`{id}` is not fully ready"),
        Health::Unknown => format!("the health of `{id}` cannot be read"),
        Health::Healthy if is_soak_interrupted => format!("`{id}` has not recovered yet"),
        Health::Healthy => return Ok(()),
    };
    let outlook = if is_soak_interrupted {
        "the soak starts again once it is healthy"
    } else {
        "this release waits until it is healthy"
    };
    Err(Stop::wait(format!("{problem}; {outlook}")))
}

/// Returns the parts for the values files that both environments have used, and that Git now gives to neither. No part
/// of the desired release shows such a change.
fn values_files_dropped_by_both<'a>(
    desired: &Release,
    downstream_history: &'a [Release],
    upstream: &Upstream,
) -> Vec<&'a String> {
    let (Some(last), Some(upstream_desired)) = (downstream_history.last(), &upstream.desired) else {
        return Vec::new();
    };
    last.parts
        .keys()
        .filter(|part| part.starts_with(VALUES_FILE_PART))
        .filter(|part| !desired.parts.contains_key(*part) && !upstream_desired.parts.contains_key(*part))
        .filter(|part| upstream.history.iter().any(|release| release.parts.contains_key(*part)))
        .collect()
}

/// Compares the downstream environment's desired release with earlier releases, on behalf of one upstream.
///
/// A part that only the downstream environment has is ignored, because the upstream could never run it.
struct Comparison<'a> {
    desired: &'a Release,
    promoted_variables: &'a [String],
    /// The upstream's newest release, which shows which parts the upstream has.
    upstream_latest: Option<&'a Release>,
    /// A release that still has one of these parts differs from the desired release.
    dropped_parts: Vec<&'a String>,
}

impl Comparison<'_> {
    /// Names the first promoted variable, or else the first part, in which a release of the upstream differs from the
    /// desired release. Returns `None` if they match.
    fn upstream_difference(&self, release: &Release) -> Option<String> {
        if let Some(name) = self.differing_variable(release) {
            return Some(format!("the variable `{name}`"));
        }
        self.differing_part(release, |part| {
            release.parts.contains_key(part) || self.upstream_has(part)
        })
        .cloned()
    }

    /// Returns whether a release of the downstream environment matches the desired release in everything that the
    /// upstream has too.
    fn matches_downstream(&self, release: &Release) -> bool {
        self.differing_variable(release).is_none()
            && self.differing_part(release, |part| self.upstream_has(part)).is_none()
    }

    /// Returns whether the upstream has a part. If nothing is known about the upstream, every part counts.
    fn upstream_has(&self, part: &str) -> bool {
        self.upstream_latest
            .is_none_or(|latest| latest.parts.contains_key(part))
    }

    fn differing_variable(&self, release: &Release) -> Option<&String> {
        self.promoted_variables
            .iter()
            .find(|name| release.values.get(*name) != self.desired.values.get(*name))
    }

    fn differing_part(&self, release: &Release, is_compared: impl Fn(&str) -> bool) -> Option<&String> {
        let changed = self
            .desired
            .parts
            .iter()
            .find(|(part, digest)| is_compared(part) && release.parts.get(*part) != Some(digest))
            .map(|(part, _)| part);
        let mut dropped_parts = self.dropped_parts.iter().copied();
        changed.or(dropped_parts.find(|part| release.parts.contains_key(*part)))
    }
}

/// Checks that the files which modules may read beyond their known files have passed in the upstream. No part of a
/// release stands for those files, so `check_release` does not cover them.
///
/// `has_module_change` says that planning the downstream modules again has shown a change.
pub fn check_modules(
    promotion: &Promotion,
    downstream_history: &[Release],
    upstream: &Upstream,
    has_module_change: bool,
    now: Timestamp,
) -> Result<(), Stop> {
    let id = &upstream.id;
    let soak = soak_time(promotion)?;
    let ran_with_these_files = |release: &Release| {
        upstream
            .shared_modules
            .iter()
            .all(|digest| release.module_digests.contains(digest))
    };
    if upstream.shared_modules.is_empty() || downstream_history.iter().any(ran_with_these_files) {
        return Ok(());
    }
    let relevant_history = match upstream.history.iter().rposition(ran_with_these_files) {
        Some(index) => &upstream.history[..=index],
        None if has_module_change || upstream.is_behind => {
            return Err(Stop::wait(format!(
                "`{id}` has not run this commit healthily, and a module may read any file of it"
            )));
        }
        None => &upstream.history[..],
    };

    // Any downstream deploy also applies the last module change that the upstream saw, so that change must have passed.
    let last_module_change = relevant_history
        .windows(2)
        .rposition(|pair| may_change_a_module(&pair[0], &pair[1], &upstream.module_parts));
    let Some(index_before_change) = last_module_change else {
        return Ok(());
    };
    let releases_with_change = &relevant_history[index_before_change + 1..];
    if has_module_change
        && relevant_history.len() == upstream.history.len()
        && let Some(current) = upstream.history.last()
    {
        require_health(upstream, current)?;
    }
    if releases_with_change
        .iter()
        .any(|release| has_passed(release, soak, now))
    {
        return Ok(());
    }
    match earliest_end_of_soak(releases_with_change.iter(), soak) {
        Some(until) => Err(wait_for_soak(id, until)),
        None => Err(Stop::wait(format!("`{id}` has not run this release healthily"))),
    }
}

/// Returns whether files outside a module's known files may have changed the module between two releases. A change to
/// the known files counts too, because nothing then shows whether the other files also made a difference.
fn may_change_a_module(before: &Release, after: &Release, module_parts: &[String]) -> bool {
    let has_new_revision = after.revisions.is_some() && after.revisions != before.revisions;
    has_new_revision
        || module_parts
            .iter()
            .any(|part| after.parts.get(part) != before.parts.get(part))
}

/// Records in an environment's history that it is healthy on `release`, or has failed on it. The history keeps at most
/// `max_releases` releases.
pub fn record_result(history: &mut Vec<Release>, release: Release, healthy: bool, max_releases: usize) {
    if !healthy {
        record_failure(history, &release);
    } else if let Some(last) = history.last_mut()
        && has_same_content(last, &release)
        && last.healthy_until.is_none()
    {
        add_module_digests(last, &release.module_digests);
    } else {
        history.push(release);
        keep_newest(history, max_releases);
    }
}

/// Records in an environment's history that it has lost its health, or has it again, with no run involved.
pub fn record_health(history: &mut [Release], effect: SoakEffect, now: Timestamp) {
    let Some((current, earlier)) = history.split_last_mut() else {
        return;
    };
    // As after a failed run, an earlier release keeps the time that it has soaked, and gains no more.
    let last_known_healthy = match effect {
        SoakEffect::Interrupt => Some(now),
        SoakEffect::InterruptUnseen => Some(current.healthy_from),
        SoakEffect::Resume => None,
    };
    for release in earlier {
        release.healthy_until = release.healthy_until.or(last_known_healthy);
    }
    if current.healthy_until.is_some() {
        return;
    }
    if effect == SoakEffect::Resume && current.is_interrupted {
        current.recovered_at = Some(now);
    }
    current.is_interrupted = effect != SoakEffect::Resume;
}

/// Ends the healthy period of every release, and marks the newest release as failed if it is the one that failed.
fn record_failure(history: &mut [Release], failed_release: &Release) {
    let failed_at = failed_release.healthy_from;
    for release in history.iter_mut() {
        release.healthy_until.get_or_insert(failed_at);
    }
    if let Some(last) = history.last_mut()
        && has_same_content(last, failed_release)
    {
        last.failed = true;
    }
}

/// Makes `digests`, which are those of one commit, the newest module digests of a release.
fn add_module_digests(release: &mut Release, digests: &[Digest]) {
    release.module_digests.retain(|digest| !digests.contains(digest));
    release.module_digests.extend(digests);
    keep_newest(&mut release.module_digests, COMMITS_REMEMBERED * digests.len());
}

fn keep_newest<T>(oldest_first: &mut Vec<T>, max_len: usize) {
    let excess = oldest_first.len().saturating_sub(max_len);
    oldest_first.drain(..excess);
}

fn has_same_content(left: &Release, right: &Release) -> bool {
    left.parts == right.parts && left.values == right.values && left.revisions == right.revisions
}

/// Records a rollback in an environment's history. Every soak ends at `rolled_back_at`, and every release that is newer
/// than the checkpoint counts as failed.
pub fn record_rollback(history: &mut [Release], checkpoint_at: Timestamp, rolled_back_at: Timestamp) {
    if let Some(restored) = history
        .iter_mut()
        .rfind(|release| release.healthy_from <= checkpoint_at)
    {
        restored.restored_at = Some(rolled_back_at);
    }
    for release in history {
        if release.healthy_from > checkpoint_at {
            release.failed = true;
        }
        release.healthy_until.get_or_insert(rolled_back_at);
    }
}

/// Returns the newest release of the first upstream that has passed in every upstream. `histories` has the history of
/// each upstream.
pub fn newest_passed<'h>(
    promotion: &Promotion,
    histories: &'h [Vec<Release>],
    now: Timestamp,
) -> Result<Option<&'h Release>> {
    let soak = soak_time(promotion)?;
    let Some(first_history) = histories.first() else {
        return Ok(None);
    };
    let has_passed_in = |history: &[Release], candidate: &Release| {
        history
            .iter()
            .rev()
            .any(|release| has_passed(release, soak, now) && agree_on_shared_content(promotion, candidate, release))
    };
    Ok(first_history.iter().rev().find(|candidate| {
        has_passed(candidate, soak, now) && histories.iter().all(|history| has_passed_in(history, candidate))
    }))
}

/// Returns whether two releases agree on the promoted variables, and on every part that both have.
fn agree_on_shared_content(promotion: &Promotion, left: &Release, right: &Release) -> bool {
    let has_same_value = |name: &String| left.values.get(name) == right.values.get(name);
    let has_same_part =
        |(part, digest): (&String, &Digest)| right.parts.get(part).is_none_or(|right_digest| right_digest == digest);
    promotion.variables.iter().all(has_same_value) && left.parts.iter().all(has_same_part)
}

/// Returns when the first upstream's current release will have soaked, or `None` if that release is not soaking.
pub fn soaking_until(promotion: &Promotion, histories: &[Vec<Release>], now: Timestamp) -> Result<Option<Timestamp>> {
    let soak = soak_time(promotion)?;
    let current_release = histories.first().and_then(|history| history.last());
    let end = current_release.and_then(|release| end_of_soak(release, soak));
    Ok(end.filter(|end| *end > now))
}

/// Returns the releases that are soaking in the first upstream, each with the start and the end of its soak.
pub fn soaks_under_way<'h>(
    promotion: &Promotion,
    histories: &'h [Vec<Release>],
    now: Timestamp,
) -> Result<Vec<(&'h Release, Timestamp, Timestamp)>> {
    let soak = soak_time(promotion)?;
    let releases = histories.first().into_iter().flatten();
    let soaks = releases.filter_map(|release| Some((release, start_of_soak(release), end_of_soak(release, soak)?)));
    Ok(soaks.filter(|(_, _, end)| *end > now).collect())
}

fn has_passed(release: &Release, soak: TimeDelta, now: Timestamp) -> bool {
    let healthy_for = release.healthy_until.unwrap_or(now) - start_of_soak(release);
    !release.failed && !release.is_interrupted && healthy_for >= soak
}

fn start_of_soak(release: &Release) -> Timestamp {
    release.recovered_at.unwrap_or(release.healthy_from)
}

/// Returns when a release will have soaked if it stays healthy, or `None` if it is not healthy now.
fn end_of_soak(release: &Release, soak: TimeDelta) -> Option<Timestamp> {
    if release.healthy_until.is_some() || release.is_interrupted {
        return None;
    }
    Some(start_of_soak(release) + soak)
}

fn earliest_end_of_soak<'r>(releases: impl Iterator<Item = &'r Release>, soak: TimeDelta) -> Option<Timestamp> {
    releases.filter_map(|release| end_of_soak(release, soak)).min()
}

fn wait_for_soak(upstream: &EnvId, until: Timestamp) -> Stop {
    let end = until.format("%Y-%m-%d %H:%M:%S UTC");
    Stop::Wait {
        why: format!("this release is soaking in `{upstream}` until {end}"),
        until: Some(until),
    }
}

pub fn soak_time(promotion: &Promotion) -> Result<TimeDelta> {
    match &promotion.soak {
        Some(duration) => parse_duration(duration),
        None => Ok(TimeDelta::zero()),
    }
}
