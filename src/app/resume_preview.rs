//! Shows what an environment would do if it were resumed now: its plans, the approvals that they use, and its actions.

use super::{RequestScope, select_by_name};
use crate::base::{Digest, Result};
use crate::model::plan::Change;
use crate::model::record::State;
use crate::model::resolve::{Blueprint, DESTROY};
use crate::model::spec::WorkType;
use crate::sync::{self, SCHEDULE};
use crate::view::{EnvView, QueuedActionView, Report, ResourceView};

impl RequestScope<'_> {
    pub(super) async fn preview_resume(&self, env_name: &str) -> Result<Report> {
        let generation = self.generation().await?;
        // Who owns an item is decided among all projects.
        let whole_generation = self.app.load_generation().await?;
        let envs = select_by_name(&generation, env_name)?;
        let mut report = Report::default();
        for current in self.report(&generation, &envs).environments {
            let id = current.id();
            let preview = sync::preview(
                self.services.read_only(),
                &whole_generation,
                &id,
                sync::MergeContext::default(),
            );
            let Some(previewed) = Box::pin(preview).await else {
                continue;
            };
            let mut view = previewed.view;
            add_approvals(&mut view, &current, &previewed.plans);
            if let Some(blueprint) = generation.blueprint(&id) {
                view.queued = self.actions_to_run(blueprint)?;
            }
            if view.state == State::Success && !view.queued.is_empty() {
                view.state = State::Pending;
            }
            report.environments.push(view);
            report.add_diagnostics(previewed.diagnostics);
        }
        Ok(report)
    }

    /// Returns the actions that are queued, and those of the schedules that have come due.
    fn actions_to_run(&self, blueprint: &Blueprint) -> Result<Vec<QueuedActionView>> {
        let queue = self.store().queued_actions(&blueprint.id)?;
        let mut views: Vec<_> = queue
            .into_iter()
            .map(|queued| QueuedActionView::of(queued, false))
            .collect();
        if let Some(record) = self.store().env(&blueprint.id) {
            for (_, action) in sync::schedules_at(self.store().now(), &record, blueprint)?.due {
                views.push(QueuedActionView {
                    action,
                    by: SCHEDULE.into(),
                    ..QueuedActionView::default()
                });
            }
        }
        for view in &mut views {
            let mut routines = blueprint.routines.iter();
            view.destroys = match routines.find(|routine| routine.name == view.action) {
                Some(routine) => routine.kind == WorkType::Destroy,
                None => view.action == DESTROY,
            };
        }
        Ok(views)
    }
}

/// Gives each previewed resource the approvals that it would use. `still_waiting` has the plans that none covers.
///
/// If a resource would apply an approved plan and then wait with a prune, it is listed twice, once for each.
fn add_approvals(preview: &mut EnvView, current: &EnvView, still_waiting: &[Digest]) {
    let mut split_off = Vec::new();
    for resource in &mut preview.resources {
        let Some(approved) = current.resources.iter().find(|other| other.name == resource.name) else {
            continue;
        };
        let mut approvals = approved.approvals.clone();
        approvals.retain(|approval| still_waiting.iter().all(|plan| plan.short() != approval.plan));
        if resource.state == State::Pending {
            resource.approvals = approvals;
        } else if !approvals.is_empty() {
            let is_approved = |change: &mut Change| {
                let mut known = approved.changes.iter();
                known.any(|known| known.action == change.action && known.id == change.id)
            };
            let changes: Vec<Change> = resource.changes.extract_if(.., is_approved).collect();
            split_off.push(ResourceView {
                name: resource.name.clone(),
                state: State::Pending,
                changes,
                approvals,
                ..ResourceView::default()
            });
        }
    }
    split_off.retain(|resource| !resource.changes.is_empty());
    preview.resources.splice(0..0, split_off);
}
