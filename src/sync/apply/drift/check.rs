//! Compares one deployment with its target, and repairs the differences if the check asks for a repair.

use std::collections::BTreeSet;

use super::Check;
use crate::base::{Code, Diagnostic, Timestamp};
use crate::model::plan::{Change, Goal, Inventory, Plan, Readiness, Stop};
use crate::model::record::{DriftRecord, Owner};
use crate::provider::{self, Purpose, ResourceContext, Session};
use crate::rules::drift::DriftJob;
use crate::rules::repair_loop;
use crate::sync::apply::writer::Writer;
use crate::sync::apply::{approvals, effect, hooks};
use crate::sync::plan::{approval, secrets};
use crate::sync::progress::Halt;

/// A check whose provider's session is open.
struct OpenCheck<'c> {
    writer: &'c Writer<'c>,
    check: &'c Check<'c>,
    owner: Owner,
    cx: ResourceContext,
    inventory: Inventory,
    session: &'c mut dyn Session,
}

/// Compares a deployment with its target, and repairs it if the check asks for that. Leaves in `found` what still
/// differs. Returns whether the environment now needs to converge.
pub async fn compare_and_repair(writer: &Writer<'_>, check: &Check<'_>, found: &mut DriftRecord) -> Result<bool, Halt> {
    let run = writer.run;
    let deployment = check.deployment;
    let owner = run.owner(&deployment.name, check.id);
    let cx = run.resource_context(&owner, Purpose::Drift);
    secrets::allow_item_names(run, check.id, deployment);
    let mut session = writer.reopen(&owner, &deployment.inputs, &cx).await?;
    let inventory = writer.store.inventory(check.id);
    if inventory.keys().any(|item| item.realm != session.realm()) {
        return report_moved_connection(writer, check);
    }
    let mut open = OpenCheck {
        writer,
        check,
        owner,
        cx,
        inventory,
        session: writer.unlock(&mut session),
    };

    let plan = open.compare().await?;
    found.changes.clone_from(&plan.changes);
    let mut obstacle = open.session.obstacle();
    let mut has_repaired = false;
    if check.repairs {
        obstacle = obstacle.or(plan
            .changes
            .iter()
            .find_map(|change| change.refusal.clone())
            .map(Stop::Fail));
        if let Some(repairable) = open.repairable_part(plan, found).await? {
            open.repair(repairable, found).await?;
            has_repaired = true;
        }
    }
    if let Some(obstacle) = obstacle {
        return Err(obstacle.into());
    }
    open.refresh_health_and_outputs(!found.changes.is_empty(), has_repaired)
        .await
}

/// Reports a connection that now leads to another target, where a repair must not recreate everything. A convergence
/// plans that as a move, which needs approval.
fn report_moved_connection(writer: &Writer<'_>, check: &Check<'_>) -> Result<bool, Halt> {
    writer.update_deployment(check.id, |deployment| deployment.healthy = false)?;
    if check.repairs {
        return Ok(true);
    }
    let error = Diagnostic::error(
        Code::Moved,
        "the connection now leads to another place than at the last apply",
    );
    Err(error
        .help("restore the connection, or run `trueup sync` and approve the move")
        .into())
}

impl OpenCheck<'_> {
    async fn compare(&mut self) -> Result<Plan, Stop> {
        if let Some(keys) = &self.check.only {
            self.session.narrow(keys.clone());
        }
        hooks::resource::prepare_for_drift_check(self.writer, self.check.deployment, self.session, &self.cx).await?;
        let plan = self.session.plan(Goal::Repair, &self.inventory).await?;
        effect::save_journal(self.writer, &self.owner, &self.cx, &[])?;
        Ok(plan)
    }

    /// Returns the plan without the changes that are refused, or that something else keeps undoing. Returns `None` if
    /// no change is left.
    async fn repairable_part(&mut self, plan: Plan, found: &mut DriftRecord) -> Result<Option<Plan>, Stop> {
        found.paused_until = plan
            .changes
            .iter()
            .filter_map(|change| self.paused_until(change, found))
            .min();
        let is_repairable = |change: &Change| change.refusal.is_none() && self.paused_until(change, found).is_none();
        let repairable: BTreeSet<String> = plan
            .changes
            .iter()
            .filter(|change| is_repairable(change))
            .map(|change| change.id.clone())
            .collect();
        if repairable.is_empty() {
            return Ok(None);
        }
        if plan.changes.iter().all(is_repairable) {
            return Ok(Some(plan));
        }
        self.session.narrow(repairable);
        Ok(Some(self.session.plan(Goal::Repair, &self.inventory).await?))
    }

    /// Returns when the pause in repairing `change` ends, if there is a pause. Only the daemon's own checks back off,
    /// so a repair that somebody asks for is never paused.
    fn paused_until(&self, change: &Change, found: &DriftRecord) -> Option<Timestamp> {
        if !self.check.job.is_background() || !self.applies_objects() {
            return None;
        }
        let repairs = found
            .repair_loops
            .get(&self.writer.run.redactor.redact_value(&change.id))?;
        repair_loop::paused_until(*repairs, self.writer.store.now())
    }

    async fn repair(&mut self, plan: Plan, found: &mut DriftRecord) -> Result<(), Halt> {
        let writer = self.writer;
        let deployment = self.check.deployment;
        let approved = approvals::approve(
            writer,
            plan,
            &approval::situation(writer.run, &deployment.name, &deployment.inputs),
        )?;
        let has_handed_items_over = writer.store.inventory(self.check.id).len() != self.inventory.len();
        if writer.is_cancelled() || has_handed_items_over {
            return Err(Stop::Superseded.into());
        }
        let repairs = &approved.plan().changes;
        for change in repairs {
            let id = writer.run.redactor.redact_value(&change.id);
            let counted = repair_loop::after_repair(found.repair_loops.get(&id).copied(), writer.store.now());
            found.repair_loops.insert(id, counted);
        }
        effect::apply(writer, self.session, &approved, &self.owner, &self.cx).await?;
        found
            .changes
            .retain(|change| repairs.iter().all(|repair| repair.id != change.id));
        Ok(())
    }

    /// Returns whether the environment needs to converge, because the resource is no longer healthy or has new outputs.
    async fn refresh_health_and_outputs(&mut self, has_drift: bool, has_repaired: bool) -> Result<bool, Halt> {
        let deployment = self.check.deployment;
        let has_become_unhealthy =
            deployment.healthy && !has_drift && !matches!(self.session.health().await?, Readiness::Ready);
        effect::save_journal(self.writer, &self.owner, &self.cx, &[])?;

        // An output such as a load balancer's address can appear, or change, long after the apply.
        let follows_outputs = self.applies_objects() && !has_drift && self.check.job != DriftJob::Report;
        let outputs = if has_repaired || follows_outputs {
            secrets::mark_secret_outputs(self.session.outputs().await?, &self.writer.run.redactor)
        } else {
            deployment.outputs.clone()
        };
        let has_new_outputs = deployment.healthy && outputs != deployment.outputs;
        self.writer.update_deployment(self.check.id, |deployment| {
            deployment.healthy &= !has_become_unhealthy;
            deployment.outputs = outputs;
        })?;
        Ok(has_become_unhealthy || has_new_outputs)
    }

    fn applies_objects(&self) -> bool {
        provider::capabilities(self.check.deployment.inputs.provider).applies_objects
    }
}
