//! Defines `Writer`, the handle through which a sync saves records and changes targets. A preview never has one.

use super::recording;
use crate::base::{EnvId, Json, Result, Timestamp};
use crate::infra::store::Store;
use crate::model::plan::{Inputs, Rendered, Stop};
use crate::model::record::{AuditEntry, Deployment, DeploymentId, EnvRecord, Owner, RunMode};
use crate::provider::{ResourceContext, Session};
use crate::sync::context::Run;
use crate::sync::engine::Turn;
use crate::sync::plan::rendering;
use crate::sync::progress::{self, Halt};
use crate::sync::read_only::PlanningSession;
use crate::sync::services::Services;

/// A run, together with the right to write.
pub struct Writer<'a> {
    pub run: &'a Run<'a>,
    pub store: &'a Store,
    pub services: &'a Services,
    /// Whether `sync --yes` was given.
    pub approve_all: bool,
    /// The run's place among those that may work at once. The run gives the place up while it waits for health.
    pub turn: Turn,
}

impl Writer<'_> {
    /// Saves the run's record as it is now.
    pub fn save(&self) -> Result<()> {
        self.update(|_| {})
    }

    /// Changes the run's record, and saves it.
    pub fn update(&self, change: impl FnOnce(&mut EnvRecord)) -> Result<()> {
        let mut record = self.run.record();
        change(&mut record);
        if self.pending_rename().is_some() {
            // If the record were stored under both names, its deployments would have two owners.
            return Ok(());
        }
        self.store.save_env(&record)
    }

    /// Waits until the record, the claims and the run itself are on disk. Call this method just before an effect.
    pub async fn save_intent(&self) -> Result<()> {
        recording::save_before_effect(self)?;
        self.store.saved().await
    }

    pub fn update_deployment(&self, id: &DeploymentId, change: impl FnOnce(&mut Deployment)) -> Result<()> {
        self.update(|record| {
            if let Some(deployment) = record.deployment_mut(id) {
                change(deployment);
            }
        })
    }

    /// Returns the environment's previous id, if its record is still stored under that one.
    pub fn pending_rename(&self) -> Option<&EnvId> {
        let previous = self.run.want.renamed_from.as_ref()?;
        if self.store.env(self.run.id).is_none() && self.store.env(previous).is_some() {
            return Some(previous);
        }
        None
    }

    /// Records that a resource has stopped, and tells the engine when to try again.
    pub fn halt(&self, resource: &str, halt: Halt) -> Result<()> {
        let status = progress::note_stop(self.run, &halt.stop);
        progress::record_halt(self.run, resource, halt, status);
        self.save()
    }

    pub fn audit(&self, by: &str, action: &str, details: Json) -> Result<()> {
        self.store
            .audit(&AuditEntry::new(self.store.now(), by, action, self.run.id, details))
    }

    /// Asks the engine for another run at `time`, unless an earlier one has been asked for.
    pub fn wake_by(&self, time: Option<Timestamp>) {
        self.run.summary().outcome.wake_by(time);
    }

    /// Stops if a newer commit has changed this environment, or the run has been cancelled. Call this method just
    /// before an effect.
    pub fn ensure_current(&self) -> Result<(), Stop> {
        let run = self.run;
        let latest = run.latest_generation();
        let is_current = match (run.mode, latest.envs.get(run.id)) {
            // A rollback does not depend on Git, which may go down or come back while the rollback runs.
            (RunMode::RollBack(_), Some(want)) => self.store.controls().run_mode(run.id, want) == run.mode,
            _ => latest.fingerprint(run.id) == run.want.wanted.fingerprint(),
        };
        if !is_current || self.is_cancelled() {
            return Err(Stop::Superseded);
        }
        Ok(())
    }

    /// Returns whether the run should end. A suspension counts as soon as it is stored, even before the engine has
    /// heard of it.
    pub fn is_cancelled(&self) -> bool {
        let run = self.run;
        run.superseded.is_cancelled() || self.store.controls().run_mode(run.id, run.want) != run.mode
    }

    /// Renders a resource, and stores the result if it replaces an outdated rendering.
    pub async fn render(
        &self,
        owner: &Owner,
        inputs: &Inputs,
        last: Option<&Deployment>,
        cx: &ResourceContext,
    ) -> Result<Rendered, Stop> {
        let rendering = rendering::render(self.run, owner, inputs, last, cx).await?;
        if let Some(place) = &rendering.replaces {
            let digest = inputs.digest();
            let sealed = self.store.seal_rendering(digest, &rendering.rendered)?;
            self.store.save_rendering(place, digest, &sealed)?;
        }
        Ok(rendering.rendered)
    }

    /// Opens a session for inputs that were applied before.
    pub async fn reopen(&self, owner: &Owner, inputs: &Inputs, cx: &ResourceContext) -> Result<PlanningSession, Stop> {
        let rendered = self.render(owner, inputs, None, cx).await?;
        PlanningSession::open(inputs, rendered, cx).await
    }

    /// Returns the whole of a session, which can apply as well as plan.
    pub fn unlock<'s>(&self, session: &'s mut PlanningSession) -> &'s mut dyn Session {
        session.unlock(self.store)
    }
}
