//! Compares targets with what was last applied, never with what Git asks for and a gate still holds back.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use super::tally::{Halt, row};
use super::{Run, in_graph_order, locked};
use crate::base::Result;
use crate::base::text::list;
use crate::plan::{Change, Goal, Health, Stop};
use crate::provider::{self, Purpose};
use crate::record::{Deployment, DeploymentId, DriftRecord};
use crate::spec::DriftMode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DriftJob {
    /// Each resource by its mode.
    Scheduled,
    /// Part of a sync: repairs what may be repaired, and looks again at what had drifted.
    Sync,
    Report,
    /// Whatever the mode.
    Repair,
}

impl Run<'_> {
    /// Returns whether the environment now needs to converge.
    pub(super) async fn check_drift(&self, job: DriftJob) -> Result<bool> {
        let record = locked(&self.record).clone();
        // A sync has just compared whatever it planned and applied.
        let fresh: BTreeSet<DeploymentId> = locked(&self.tally).wants.keys().cloned().collect();
        let approvals = self.store().approvals(self.id)?;
        let is_approved = |plan| self.approve_all || approvals.iter().any(|approval| approval.plan == plan);
        let chosen =
            record.deployments.iter().filter(|(_, deployment)| deployment.complete).filter_map(|(id, deployment)| {
                let row = record.resources.iter().find(|row| row.name == deployment.name);
                let had_drifted = row.is_some_and(|row| !row.drift.changes.is_empty() || row.drift.error.is_some());
                let is_fresh = fresh.contains(id) && row.is_none_or(|row| row.plans.is_empty());
                let repairs = match (job, record.drift.mode.unwrap_or(deployment.inputs.provider.default_drift_mode()))
                {
                    (DriftJob::Report, _) => false,
                    (DriftJob::Repair, _) => true,
                    _ if is_fresh => return None,
                    // Somebody has approved the repair that `drift --repair` asked for.
                    _ if row.and_then(|row| row.drift.plan).is_some_and(is_approved) => true,
                    (_, DriftMode::Repair) => true,
                    (DriftJob::Scheduled, DriftMode::Report) => false,
                    (DriftJob::Sync, _) if had_drifted => false,
                    _ => return None,
                };
                Some((id, deployment, repairs, BTreeSet::new()))
            });
        let mut chosen: Vec<(&DeploymentId, &Deployment, bool, BTreeSet<String>)> = chosen.collect();
        let names: BTreeSet<String> = chosen.iter().map(|(_, deployment, ..)| deployment.name.clone()).collect();
        chosen.iter_mut().for_each(|(_, deployment, _, needs)| *needs = &deployment.needs & &names);
        let unsettled = AtomicBool::new(false);
        in_graph_order(
            &chosen,
            |(_, deployment, _, needs)| (&deployment.name, needs),
            |(id, deployment, repairs, _)| self.check_and_note(id, deployment, *repairs, &unsettled),
        )
        .await;
        self.update(|_| {})?;
        Ok(unsettled.into_inner())
    }

    async fn check_and_note(
        &self,
        id: &DeploymentId,
        deployment: &Deployment,
        repairs: bool,
        unsettled: &AtomicBool,
    ) -> bool {
        let (name, mut found) = (&deployment.name, DriftRecord::default());
        match self.check(id, deployment, repairs, &mut found.changes).await {
            Ok(needs_more) => unsettled.store(needs_more || unsettled.load(Ordering::Relaxed), Ordering::Relaxed),
            Err(Halt(Stop::Approval { digest, .. }, _)) => found.plan = Some(digest),
            Err(Halt(Stop::Fail(error) | Stop::Retry(error), _)) => found.error = Some(error.redacted(&self.redactor)),
            Err(_) => return true,
        }
        found.changes = self.masked(found.changes);
        let mut record = locked(&self.record);
        let last = &mut row(&mut record, name).drift;
        if found.error.is_some() && found.changes.is_empty() {
            // A check that failed does not show that the drift has gone.
            found.changes = last.changes.clone();
        }
        let is_same_drift = found.changes.iter().map(shown).eq(last.changes.iter().map(shown));
        if !repairs && is_same_drift {
            found.plan = last.plan;
        }
        if let Some(error) = found.error.as_ref().filter(|error| last.error.as_ref() != Some(error)) {
            tracing::error!(env = %self.id, resource = name, "the drift check failed: {error}");
        } else if !is_same_drift && !found.changes.is_empty() {
            tracing::warn!(env = %self.id, resource = name, "drifted: {}", list(found.changes.iter().map(|change| &change.id), 3));
        }
        *last = found;
        true
    }

    /// Leaves in `drifted` what still differs. Returns whether the environment now needs to converge.
    async fn check(
        &self,
        id: &DeploymentId,
        deployment: &Deployment,
        repairs: bool,
        drifted: &mut Vec<Change>,
    ) -> Result<bool, Halt> {
        let (inputs, owner) = (&deployment.inputs, self.owner(&deployment.name, id));
        let cx = self.cx(&owner, Purpose::Drift);
        let rendered = self.render(id, inputs, &cx).await?;
        let mut session = provider::get(inputs.provider).open(inputs, rendered, cx.clone()).await?;
        let owned = self.store().inventory(id);
        if owned.keys().any(|item| item.realm != session.realm()) {
            // Its connection leads somewhere else now, which is for a convergence to put to a person.
            self.update(|record| {
                drop(record.deployments.entry(id.clone()).and_modify(|deployment| deployment.healthy = false))
            })?;
            let error = crate::base::Diagnostic::error(
                "moved",
                "the connection now leads to another place than at the last apply",
            );
            return if repairs {
                Ok(true)
            } else {
                Err(error.help("restore the connection, or run `trueup sync` and approve the move").into())
            };
        }
        let plan = session.plan(Goal::Repair, &owned).await?;
        self.settle_journal(&owner, &cx, &[])?;
        drifted.clone_from(&plan.changes);
        let mut needs_more = false;
        if repairs && !drifted.is_empty() {
            let cleared = self.clear(plan, &self.situation(&deployment.name, inputs))?;
            if self.superseded.is_cancelled() || self.store().inventory(id).len() != owned.len() {
                return Err(Stop::Superseded.into());
            }
            self.apply(&mut *session, &cleared, &owner, &cx).await?;
            drifted.clear();
            let outputs = self.guard(session.outputs().await?);
            needs_more = outputs != deployment.outputs;
            self.update(|record| {
                drop(record.deployments.entry(id.clone()).and_modify(|deployment| deployment.outputs = outputs))
            })?;
        }
        let is_ready = !drifted.is_empty() || !deployment.healthy || matches!(session.health().await?, Health::Ready);
        self.settle_journal(&owner, &cx, &[])?;
        if !is_ready {
            self.update(|record| {
                drop(record.deployments.entry(id.clone()).and_modify(|deployment| deployment.healthy = false))
            })?;
        }
        Ok(needs_more || !is_ready)
    }
}

/// The part of a change that the record keeps.
fn shown(change: &Change) -> (&str, &str) {
    (&change.id, change.diff.as_str())
}
