//! Applies an approved plan. Every change to a target goes through `apply`, whether it is a deploy, a repair or a delete.

use async_trait::async_trait;

use super::hooks::{self, Tasks};
use super::writer::Writer;
use super::{approvals, intent};
use crate::base::Result;
use crate::base::text::{count, list};
use crate::model::plan::{Action, Change, Goal, Outputs, Plan, Stop};
use crate::model::record::Owner;
use crate::model::spec::HookPoint;
use crate::provider::{OwnTasks, Purpose, ResourceContext, Session};
use crate::rules::ApprovedPlan;
use crate::sync::progress;

pub async fn apply(
    writer: &Writer<'_>,
    session: &mut dyn Session,
    approved: &ApprovedPlan,
    owner: &Owner,
    cx: &ResourceContext,
) -> Result<(), Stop> {
    // If the store cannot be written, fail before the approval is used up.
    if writer.store.check_writable().is_err() {
        writer.store.saved().await?;
    }
    // The approval is used up before the effect, so that a failure or a crash cannot lead to its use a second time.
    if let Some(digest) = approved.approval() {
        approvals::use_up(writer, digest, &approved.plan().changes, cx)?;
    }
    let changes = &approved.plan().changes;
    intent::prepare_claims(writer, owner, session, changes)?;
    if !changes.is_empty() {
        let message = announcement(approved.plan(), cx.purpose);
        tracing::info!("{}", writer.run.redactor.redact(&message));
        cx.record(&message);
    }
    writer.save_intent().await?;
    let result = session.apply(approved).await;
    save_journal(writer, owner, cx, changes)?;
    result
}

fn announcement(plan: &Plan, purpose: Purpose) -> String {
    if plan.goal == Goal::Repair && purpose == Purpose::Drift {
        return format!("repairing drift: {}", list(plan.changes.iter().map(Change::summary), 3));
    }
    let applying = format!("applying {}", count(plan.changes.len(), "change"));
    let deleted: Vec<&String> = plan
        .changes
        .iter()
        .filter(|change| change.action == Action::Delete)
        .map(|change| &change.id)
        .collect();
    if deleted.is_empty() {
        applying
    } else {
        format!("{applying}; it deletes {}", list(deleted, 5))
    }
}

/// Lets the provider run the resource's own tasks, if its effect consists of tasks, and then applies the plan.
pub async fn apply_with_tasks(
    writer: &Writer<'_>,
    tasks: Option<&Tasks>,
    session: &mut dyn Session,
    approved: &ApprovedPlan,
    owner: &Owner,
    cx: &ResourceContext,
) -> Result<(), Stop> {
    if let Some(tasks) = tasks {
        hooks::journal::update_attempt(writer, tasks, |attempt| attempt.has_applied = true)?;
        if let Err(stop) = session.run_own_tasks(approved, &ResourceTasks { writer, tasks }).await {
            // Tasks that failed may have had effects, so a retry needs an approval of its own.
            if matches!(stop, Stop::Fail(_) | Stop::Retry(_))
                && let Some(digest) = approved.approval()
            {
                approvals::use_up(writer, digest, &approved.plan().changes, cx)?;
            }
            return Err(stop);
        }
    }
    apply(writer, session, approved, owner, cx).await
}

struct ResourceTasks<'a> {
    writer: &'a Writer<'a>,
    tasks: &'a Tasks,
}

#[async_trait]
impl OwnTasks for ResourceTasks<'_> {
    async fn run(&self) -> Result<(), Stop> {
        hooks::run_at(self.writer, Some(self.tasks), HookPoint::Tasks).await
    }

    fn outputs(&self) -> Result<Outputs> {
        hooks::resource::task_outputs(self.writer, self.tasks)
    }
}

/// Saves what a session has written to its journal, and counts those of the `planned` changes that it has made.
pub fn save_journal(writer: &Writer<'_>, owner: &Owner, cx: &ResourceContext, planned: &[Change]) -> Result<()> {
    let entries = cx.journal.take();
    let made: Vec<Change> = planned
        .iter()
        .filter(|change| entries.done.contains(&change.id))
        .cloned()
        .collect();
    if cx.purpose == Purpose::Drift {
        writer.run.summary().repairs += made.len();
    }
    progress::count_as_applied(writer.run, &owner.resource, made);
    if !entries.secrets.is_empty() {
        writer.update_deployment(&owner.deployment, |deployment| {
            for secret in entries.secrets {
                if !deployment.rendered_secrets.contains(&secret) {
                    deployment.rendered_secrets.push(secret);
                }
            }
        })?;
    }
    writer.store.update_claims(owner, entries.items)
}
