//! Answers the requests for current status: environments, and the caller's roles.

use std::collections::BTreeSet;

use super::{RequestScope, RequiredRole, as_warning, select, select_by_name};
use crate::base::{Code, Diagnostic, EnvId, Result, locked};
use crate::model::record::{Controls, EnvRecord, State};
use crate::model::resolve::{Blueprint, Generation, Wanted, WantedEnv};
use crate::model::spec::{Kind, Role};
use crate::provider::capabilities;
use crate::rules::rollback;
use crate::sync;
use crate::view::{
    ActionValueView, ActionView, ApprovalView, CheckpointView, EnvView, MeView, QueuedActionView, Report, ResourceView,
    StageView,
};

impl RequestScope<'_> {
    /// Builds a report with the state of `envs`, and with the generation's stages, versions and diagnostics.
    pub(super) fn report(&self, generation: &Generation, envs: &BTreeSet<EnvId>) -> Report {
        let mut records = self.store().envs();
        let controls = self.store().controls();
        records.retain(|id, _| self.includes_env(id));
        // A daemon that only observes shows its last preview of each environment instead of the record.
        let previews = self.services.observed.as_ref().map(|previews| locked(previews));

        let mut environments = Vec::new();
        for id in envs {
            let Some(desired) = generation.envs.get(id) else {
                continue;
            };
            let view = match &previews {
                Some(previews) => match previews.get(id) {
                    Some((Some(previewed), view)) if desired.wanted.fingerprint() == Some(*previewed) => view.clone(),
                    _ => EnvView::of(id, desired, None, generation),
                },
                None => {
                    let record = records.get(id).map(|record| &**record);
                    self.env_view(generation, id, desired, record, &controls)
                }
            };
            environments.push(view);
        }

        let stages = generation
            .heads
            .iter()
            .filter(|head| !head.stage.is_empty())
            .map(|head| StageView {
                name: head.stage.clone(),
                commit: head.commit.clone(),
            });
        Report {
            environments,
            observing: previews.is_some(),
            stages: stages.collect(),
            suspension: controls.global_suspension.clone(),
            ..Report::of(generation, &records)
        }
    }

    /// Builds the same report as [`Self::report`], for a request that errors in the specs should not fail.
    pub(super) fn report_without_diagnostics(&self, generation: &Generation, envs: &BTreeSet<EnvId>) -> Report {
        Report {
            diagnostics: Vec::new(),
            ..self.report(generation, envs)
        }
    }

    /// Describes an environment from its record, corrected by what this process is really running.
    fn env_view(
        &self,
        generation: &Generation,
        id: &EnvId,
        desired: &WantedEnv,
        record: Option<&EnvRecord>,
        controls: &Controls,
    ) -> EnvView {
        let mut view = EnvView::with_controls(controls, id, desired, record, generation);
        view.add_live_state(record, self.store().health(id).as_deref());
        if matches!(desired.wanted, Wanted::Invalid(_)) && !generation.is_stale {
            view.cause = self.cause_of_spec_error(generation, &view);
        }
        if view.state == State::Waiting {
            view.gate = self.promotion_gate_id(generation, id);
        }

        // If the approvals cannot be read, the plans are only shown as still waiting.
        if view.resources.iter().any(|resource| !resource.plans.is_empty())
            && let Ok(approvals) = self.store().approvals(id)
        {
            for resource in &mut view.resources {
                let given = approvals.iter().map(ApprovalView::of);
                resource.approvals = given
                    .filter(|approval| resource.plans.contains(&approval.plan))
                    .collect();
            }
        }

        let has_run_under_way = || locked(&self.services.recordings).contains_key(id);
        let is_recorded_in_progress = record.is_some_and(|record| record.state == State::InProgress);
        if view.state == State::Suspended && is_recorded_in_progress && has_run_under_way() {
            view.message += "; a step that had begun is still running";
        }
        // The process that started the run was killed, and there is no daemon to continue it.
        if view.state == State::InProgress && !self.app.is_daemon && !has_run_under_way() {
            view.mark_interrupted();
        }
        view
    }

    /// Returns an id for the release that waits at the environment's promotion gate, or `None` if none waits.
    /// `approve --now --plan ID` passes the gate for that release only.
    pub(super) fn promotion_gate_id(&self, generation: &Generation, id: &EnvId) -> Option<String> {
        let store = self.store();
        let blueprint = generation.blueprint(id)?;
        let waits_at_gate = blueprint.promotion.is_some()
            && store.env(id).is_none_or(|record| !record.has_reached(blueprint))
            && self.follows_git(generation, id)
            && sync::admit_release(store.into(), generation, blueprint).is_err();
        if !waits_at_gate {
            return None;
        }
        Some(store.digest_key.digest(&(id, blueprint.fingerprint())).short())
    }

    pub(super) async fn status(&self, env_names: &[String], is_brief: bool) -> Result<Report> {
        let generation = self.generation().await?;
        self.status_of(&generation, &select(&generation, env_names)?, is_brief)
            .await
    }

    pub(super) async fn status_of(
        &self,
        generation: &Generation,
        envs: &BTreeSet<EnvId>,
        is_brief: bool,
    ) -> Result<Report> {
        if !self.app.is_daemon {
            sync::health::look_at(&self.services, envs).await?;
        }
        let mut report = self.report(generation, envs);
        report.add_diagnostics(self.forge_problem());
        if self.includes_all_projects()
            && let Some(updater) = &self.app.background().updater
        {
            report.add_diagnostics(updater.problems().into_iter().map(as_warning));
        }
        let reload_problem = self.app.reload_problem.borrow().clone();
        if let Some(problem) = reload_problem
            && self.permissions.is_admin()
        {
            report.add_diagnostics([as_warning(problem)]);
        }
        if is_brief {
            report.versions.clear();
            for view in &mut report.environments {
                view.clear_details();
            }
        } else {
            self.explain_health(&mut report).await;
        }
        Ok(report)
    }

    /// Returns a warning while the forge cannot be read or written. Its error may be about any project's commit.
    fn forge_problem(&self) -> Option<Diagnostic> {
        let problem = self.app.background().forge_problem()?;
        if self.includes_all_projects() {
            return Some(as_warning(problem));
        }
        let message = "requests to the forge fail, so statuses and comments may be missing";
        Some(Diagnostic::warning(Code::Forge, message).help("an admin can see why"))
    }

    /// Shows one environment in full, with its resource graph, actions and checkpoints.
    pub(super) async fn environment(&self, env_name: &str) -> Result<Report> {
        let generation = self.generation().await?;
        let mut report = self.report(&generation, &select_by_name(&generation, env_name)?);
        report.versions.clear();
        for view in &mut report.environments {
            let id = view.id();
            let record = self.store().env(&id);
            let blueprint = generation.blueprint(&id).map(|blueprint| &**blueprint);
            for resource in &mut view.resources {
                add_provider_and_dependencies(resource, blueprint, record.as_deref());
            }
            if let Some(blueprint) = blueprint {
                view.depends_on = blueprint.depends_on.iter().cloned().map(String::from).collect();
                let mut templates = blueprint.templates.iter();
                view.is_inline = !templates.any(|template| template.spec.id.kind == Kind::EnvironmentTemplate);
                view.is_from_set = blueprint.origin.combination.is_some();
                view.actions = blueprint.routines.iter().map(ActionView::of).collect();
            }
            if let Some(record) = &record {
                view.checkpoints = self.checkpoint_views(record)?;
                view.action_values = ActionValueView::all_of(record);
            }
            view.actions_refused = self
                .check_takes_actions(&generation, &id)
                .err()
                .map(|error| error.message.clone());
            let running = locked(&self.services.recordings)
                .get(&id)
                .map(|recording| recording.orders.clone());
            for queued in self.store().queued_actions(&id)? {
                let is_running = running.as_ref().is_some_and(|orders| orders.contains(&queued.id));
                view.queued.push(QueuedActionView::of(queued, is_running));
            }
        }
        Ok(report)
    }

    fn checkpoint_views(&self, record: &EnvRecord) -> Result<Vec<CheckpointView>> {
        let (checkpoints, record) =
            sync::checkpoints::with_current_secrets(&self.services.store, &self.services.tools, record)?;
        let default_id = rollback::default_checkpoint(&checkpoints, &record).map(|checkpoint| checkpoint.id);
        let views = checkpoints.iter().map(|checkpoint| CheckpointView {
            is_default: Some(checkpoint.id) == default_id,
            is_running: rollback::is_running(checkpoint, &record),
            ..CheckpointView::of(checkpoint)
        });
        Ok(views.collect())
    }

    /// Shows the caller's name and their role in each project, and what is wrong with the daemon as a whole.
    pub(super) fn me(&self) -> Report {
        let admin = self.permissions.is_admin();
        let projects = if self.includes_all_projects() {
            let role = if admin { Role::Owner } else { Role::ReadOnly };
            let generation = self.app.published_generation();
            generation.envs.keys().map(|id| (id.project.clone(), role)).collect()
        } else {
            self.permissions.project_roles.clone()
        };
        // These concern every view, so the page shows them above each.
        let mut diagnostics = Vec::new();
        if self.permissions.require_in_some_project(RequiredRole::Reader).is_ok() {
            let generation = self.app.published_generation();
            let trunk = generation.heads.last().filter(|_| generation.is_stale);
            diagnostics.extend(trunk.and_then(|trunk| trunk.diagnostics.last()).cloned());
            diagnostics.extend(self.forge_problem());
        }
        Report {
            diagnostics,
            me: Some(MeView {
                name: self.permissions.name.clone(),
                admin,
                projects,
                csrf: None,
                demo: self.app.demo_story.get().map(|story| story()),
            }),
            observing: self.services.observed.is_some(),
            suspension: self.store().controls().global_suspension.clone(),
            ..Report::default()
        }
    }
}

/// Fills in a resource's provider and dependencies from what Git declares, or else from what was last applied.
fn add_provider_and_dependencies(
    resource: &mut ResourceView,
    blueprint: Option<&Blueprint>,
    record: Option<&EnvRecord>,
) {
    let node = blueprint.and_then(|blueprint| blueprint.nodes.iter().find(|node| node.name == resource.name));
    let deployment = record.and_then(|record| {
        let mut deployments = record.deployments.values();
        deployments.find(|deployment| deployment.name == resource.name)
    });

    let declared_provider = node.and_then(|node| node.managed()).map(|managed| managed.provider);
    let provider = declared_provider.or(deployment.map(|deployment| deployment.inputs.provider));
    resource.provider = provider.map(|provider| provider.to_string());
    resource.stateful = provider.is_some_and(|provider| capabilities(provider).is_stateful);

    let declared_needs = node.map(|node| &node.needs);
    let needs = declared_needs.or(deployment.map(|deployment| &deployment.needs));
    resource.needs = needs.into_iter().flatten().cloned().collect();
}
