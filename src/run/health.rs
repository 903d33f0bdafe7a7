//! After an apply: waits for health, runs what comes after it, and rolls back if that is asked for.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Run;
use super::tally::{Halt, row};
use crate::base::{Diagnostic, Digest};
use crate::plan::{Change, Goal, Stop};
use crate::provider::{self, Cx, Session};
use crate::record::{Deployment, Owner};

impl Run<'_> {
    /// `planned` are the changes of which some may be yet to come.
    pub(super) async fn see_through(
        &self,
        session: &mut dyn Session,
        owner: &Owner,
        cx: &Cx,
        planned: &[Change],
    ) -> Result<(), Stop> {
        let mut result = self.await_health(session, cx).await;
        if result.is_ok() {
            result = session.finish().await;
        }
        self.settle_journal(owner, cx, planned)?;
        result
    }

    async fn await_health(&self, session: &mut dyn Session, cx: &Cx) -> Result<(), Stop> {
        let (patience, started) = (session.patience(), Instant::now());
        let (mut pause, mut last) = (Duration::from_millis(100), String::new());
        loop {
            let health = self.superseded.run_until_cancelled(session.health()).await.ok_or(Stop::Superseded)??;
            let Some(why) = health.pending(started.elapsed(), patience)? else { return Ok(()) };
            self.turn.end();
            if why != last {
                cx.note(&format!("waiting for {why}"));
                last = why;
            }
            self.superseded.run_until_cancelled(sleep(pause)).await.ok_or(Stop::Superseded)?;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    pub(super) async fn describe(
        &self,
        session: &mut dyn Session,
        name: &str,
        result: &Result<(), Stop>,
    ) -> Result<(), Diagnostic> {
        if matches!(result, Err(Stop::Superseded)) {
            return Ok(());
        }
        let details = session.describe(result.is_err()).await;
        self.update(|record| row(record, name).details = details)
    }

    /// Applies the last healthy inputs again, and returns the error that the resource is left with.
    pub(super) async fn roll_back(
        &self,
        owner: &Owner,
        failed: Deployment,
        cause: Diagnostic,
    ) -> Result<Diagnostic, Halt> {
        let (id, Some(inputs)) = (&owner.deployment, failed.fallback.clone()) else { return Ok(cause) };
        let cx = self.cx(owner, self.purpose);
        cx.note("rolling back");
        let rendered = self.render(owner, &inputs, None, &cx).await?;
        let mut session = provider::get(inputs.provider).open(&inputs, rendered, cx.clone()).await?;
        let plan = session.plan(Goal::Repair, &self.store().inventory(id)).await?;
        let cleared = self.clear(plan, &self.situation(&owner.resource, &inputs))?;
        self.ensure_current()?;
        let error = cause
            .redacted(&self.redactor)
            .context("rolled back")
            .help("commit a fix; these inputs are not applied again");
        self.update(|record| {
            let deployment = Deployment {
                former_secrets: failed.secrets(),
                rejected: Some((failed.inputs.digest(), error.clone())),
                wants: Digest::of(&session.wants()),
                // From here a repair finishes the rollback, should this run end first.
                complete: true,
                was_healthy: true,
                fallback: None,
                inputs,
                ..failed
            };
            record.deployments.insert(id.clone(), deployment);
        })?;
        self.apply(&mut *session, &cleared, owner, &cx).await?;
        Ok(error)
    }
}
