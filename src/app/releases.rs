//! Answers the requests for releases and for template versions.

use std::collections::BTreeSet;

use chrono::DateTime;

use super::{RequestScope, select};
use crate::base::{CommitId, EnvId, Result};
use crate::feedback::review::promotion_branch;
use crate::model::catalog::{Standing, VersionId};
use crate::model::record::EnvRecord;
use crate::model::resolve::{Blueprint, Generation, Wanted};
use crate::model::spec::{Kind, SpecId};
use crate::rules::promotion_offer::{Direction, direction};
use crate::rules::{promotion, settings};
use crate::view::pipelines::{EnvReleases, PullLink, pipelines};
use crate::view::{EnvView, Report, VersionView};

impl RequestScope<'_> {
    /// Shows how far each release has been promoted through the environments.
    pub(super) async fn releases(&self) -> Result<Report> {
        let generation = self.generation().await?;
        let store = self.store();
        let mut report = self.report(&generation, &select(&generation, &[])?);
        let mut views = std::mem::take(&mut report.environments);
        views.sort_by_key(|view| generation.heads.iter().position(|head| head.stage == view.stage));

        let mut envs = Vec::new();
        for view in views {
            let id = view.id();
            let want = &generation.envs[&id];
            let record = store.env(&id);
            let mut env = self.history_of(view, record.as_deref())?;
            match (&want.wanted, &record) {
                _ if want.pull.is_some() => continue,
                (Wanted::Present(blueprint), _) => self.add_declared(&mut env, blueprint, &generation)?,
                (Wanted::Invalid(_) | Wanted::Kept, Some(record)) => add_last_applied(&mut env, record, &generation),
                _ => continue,
            }
            envs.push(env);
        }
        Ok(Report {
            pipelines: Some(pipelines(&envs, &store.digest_key)),
            versions: Vec::new(),
            ..report
        })
    }

    fn history_of(&self, view: EnvView, record: Option<&EnvRecord>) -> Result<EnvReleases> {
        let branch = promotion_branch(&view.id().declared());
        let mut reviews = self.store().reviews().into_values();
        let open_pull = reviews.find(|review| review.branch == branch && !review.is_finished && review.merge.is_none());
        Ok(EnvReleases {
            history: self.store().releases(&view.id())?,
            view,
            template: None,
            after: Vec::new(),
            promoted_variables: Vec::new(),
            sensitivity: Default::default(),
            desired: None,
            is_half_applied: record.is_some_and(|record| record.applying.is_some()),
            soaking: Vec::new(),
            offer: None,
            promotion_pull: open_pull.map(|review| PullLink {
                number: review.number,
                url: review.url.clone(),
            }),
        })
    }

    fn add_declared(&self, env: &mut EnvReleases, blueprint: &Blueprint, generation: &Generation) -> Result<()> {
        let now = self.store().now();
        let mut template_ids = blueprint.templates.iter().map(|template| &template.spec.id);
        let template = template_ids.find(|id| id.kind == Kind::EnvironmentTemplate);
        env.template = template.map(|id| id.name.clone());
        env.after = blueprint.promoted_after().collect();
        env.desired = Some(promotion::release_of(blueprint, now));
        for variable in blueprint.nodes.iter().flat_map(|node| &node.variables) {
            *env.sensitivity.entry(variable.name.clone()).or_default() |= variable.sensitive;
        }
        let Some(rules) = &blueprint.promotion else {
            return Ok(());
        };
        env.promoted_variables.clone_from(&rules.variables);
        // The releases of another project's environment may have values that the caller must not see.
        if !env.after.iter().all(|upstream| self.includes_env(upstream)) {
            return Ok(());
        }
        let histories = self.store().upstream_releases(Some(blueprint))?;
        let direction_of = |release| direction(blueprint, release, &histories, generation);
        for (release, start, end) in promotion::soaks_under_way(rules, &histories, now)? {
            if direction_of(release) != Direction::Back {
                env.soaking.push((release.clone(), start, end));
            }
        }
        let passed = promotion::newest_passed(rules, &histories, now)?;
        env.offer = passed
            .filter(|release| direction_of(release) == Direction::Forward)
            .cloned();
        // A pull request that was written before the offered release had passed proposes an older one.
        if let Some(offer) = &env.offer {
            let passed_at = offer.healthy_from + promotion::soak_time(rules)?;
            let is_older = |written_at: i64| written_at < passed_at.timestamp();
            env.promotion_pull
                .take_if(|pull| self.time_of_head(pull).is_some_and(is_older));
        }
        Ok(())
    }

    /// Returns when a pull request's newest commit was made, in seconds since 1970.
    fn time_of_head(&self, pull: &PullLink) -> Option<i64> {
        let mut reviews = self.store().reviews().into_values();
        let review = reviews.find(|review| review.number == pull.number)?;
        self.app.tracker.mirror.commit_time(&review.head)
    }

    /// Lists each template's versions in the order of their activation, with drafts last.
    pub(super) async fn versions(&self) -> Result<Report> {
        let generation = self.generation().await?;
        let mut report = self.report(&generation, &BTreeSet::new());
        let records = self.store().envs();
        let mirror = &self.app.tracker.mirror;
        for view in &mut report.versions {
            let id = version_id(view);
            let seconds = generation
                .frozen_at
                .get(&id)
                .and_then(|commit| mirror.commit_time(commit));
            view.activated = seconds.and_then(|seconds| DateTime::from_timestamp(seconds, 0));
            view.latest = generation.latest_versions.contains(&id);
            let is_hidden_user = |record: &&EnvRecord| !self.includes_env(&record.id) && record.uses.contains(&id);
            view.used_by_other_projects = records.values().any(|record| is_hidden_user(&&**record));
        }

        // Commits have whole seconds, so the history decides between those of the same second.
        let dated: Vec<_> = report
            .versions
            .iter()
            .map(|view| (version_id(view), view.activated))
            .collect();
        report.versions.sort_by_cached_key(|view| {
            let id = version_id(view);
            let commit = generation.frozen_at.get(&id);
            let comes_after = |other: &CommitId| commit.is_some_and(|commit| mirror.descends_from(commit, other));
            let earlier_in_same_second = dated
                .iter()
                .filter(|(other, time)| other.template == id.template && *other != id && *time == view.activated)
                .filter(|(other, _)| generation.frozen_at.get(other).is_some_and(comes_after))
                .count();
            let is_draft = view.state == Standing::Draft;
            (id.template.clone(), is_draft, view.activated, earlier_in_same_second)
        });
        for versions in report
            .versions
            .chunk_by_mut(|one, other| version_id(one).template == version_id(other).template)
        {
            // While the trunk declares a draft, the version that was activated last is the latest.
            if versions.iter().all(|view| !view.latest)
                && let Some(view) = versions.iter_mut().rfind(|view| view.state == Standing::Active)
            {
                view.latest = true;
            }
            let latest = versions.iter().position(|view| view.latest).unwrap_or(0);
            for view in &mut versions[..latest] {
                view.behind = !view.environments.is_empty();
            }
        }
        Ok(report)
    }
}

fn version_id(view: &VersionView) -> VersionId {
    VersionId::new(&SpecId::new(view.kind, &view.project, &view.name), &view.version)
}

/// Describes an environment whose spec cannot be read by what it last applied, so that it stays in its pipeline.
fn add_last_applied(env: &mut EnvReleases, record: &EnvRecord, generation: &Generation) {
    env.template = env.history.last().and_then(promotion::environment_template_of);
    for deployment in record.deployments.values() {
        for (name, value) in deployment.inputs.variables() {
            *env.sensitivity.entry(name.clone()).or_default() |= value.has_secret();
        }
    }
    let rules = settings::accepted_promotion(record);
    let upstreams: Vec<EnvId> = rules
        .after
        .iter()
        .map(|upstream| EnvId::parse(&upstream.name, &record.id.project))
        .collect();
    let is_upstream = |id: &&EnvId| upstreams.contains(id) || upstreams.contains(&id.declared());
    env.after = generation.envs.keys().filter(is_upstream).cloned().collect();
    env.promoted_variables = rules.variables;
}
