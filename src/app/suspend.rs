//! Suspends and resumes environments.
//!
//! Each request is first audited, then saved in the store's controls, and then the runs under way are interrupted. A
//! suspension takes effect even if it cannot be audited, so that an operator can stop a daemon whose disk is full.

use std::collections::BTreeSet;

use serde_json::json;

use super::{RequestScope, Requester, RequiredRole, select, select_by_name};
use crate::base::text::list;
use crate::base::{Code, Diagnostic, EnvId, Result};
use crate::model::record::{Controls, RunMode};
use crate::model::resolve::Generation;
use crate::view::Report;

impl RequestScope<'_> {
    /// Suspends every environment, including those that are declared later.
    pub(super) async fn suspend_all(&self, requester: &Requester) -> Result<Report> {
        // Save the suspension before loading the generation, so that a slow repository cannot delay it.
        let store = self.store();
        let audited = self.audit_global(requester, "suspend");
        store.update_controls(|controls| controls.suspend(None, requester.attribution(store.now())))?;
        tracing::warn!("everything is suspended by {}", requester.by);

        let generation = self.generation().await?;
        let envs = select(&generation, &[])?;
        let report = self.report_and_interrupt(&generation, envs);
        audited.map_err(suspended_without_audit)?;
        Ok(report)
    }

    pub(super) async fn suspend(&self, env_name: &str, requester: &Requester) -> Result<Report> {
        let store = self.store();
        let generation = self.generation().await?;
        let envs = select_by_name(&generation, env_name)?;
        // A suspension under the Environment's own id also covers the copies that it gets later.
        let ids_to_suspend: BTreeSet<EnvId> = if names_all_copies(env_name) {
            envs.iter().map(EnvId::declared).collect()
        } else {
            envs.clone()
        };
        let mut audited = Ok(());
        for id in &ids_to_suspend {
            audited = audited.and(self.audit(requester, "suspend", id, json!({})));
            store.update_controls(|controls| controls.suspend(Some(id), requester.attribution(store.now())))?;
            tracing::warn!(env = %id, "suspended by {}", requester.by);
        }
        let report = self.report_and_interrupt(&generation, envs);
        audited.map_err(suspended_without_audit)?;
        Ok(report)
    }

    /// Ends `suspend --all`. An environment that was suspended by name stays suspended.
    pub(super) async fn resume_all(&self, requester: &Requester) -> Result<Report> {
        let generation = self.generation().await?;
        let envs = select(&generation, &[])?;
        let controls = self.store().controls();
        let stopped = suspended_or_rolled_back(&envs, &controls, &generation);
        if controls.global_suspension.is_none() {
            let help = if stopped.is_empty() {
                "nothing is suspended".to_owned()
            } else {
                format!("resume by name: {}", list(&stopped, 10))
            };
            return Err(Diagnostic::error(Code::NotSuspended, "`suspend --all` is not in force").help(help));
        }

        self.audit_global(requester, "resume")?;
        self.store().update_controls(|controls| controls.resume_all())?;
        tracing::info!("resumed by {}", requester.by);
        Ok(self.report_and_restart(&generation, stopped))
    }

    /// Ends an environment's suspension or rollback, so that it follows Git again.
    pub(super) async fn resume(&self, env_name: &str, requester: &Requester) -> Result<Report> {
        let generation = self.generation().await?;
        let envs = select_by_name(&generation, env_name)?;
        let stopped = suspended_or_rolled_back(&envs, &self.store().controls(), &generation);
        if stopped.is_empty() {
            let message = format!("`{env_name}` is neither suspended nor rolled back");
            return Err(Diagnostic::error(Code::NotSuspended, message).help("`trueup status` shows its state"));
        }
        self.require_admin_under_global_suspension(&generation, &envs)?;

        for id in &stopped {
            let approvers: BTreeSet<String> = self
                .store()
                .approvals(id)?
                .into_iter()
                .map(|approval| approval.by)
                .collect();
            let details = if approvers.is_empty() {
                json!({})
            } else {
                json!({"approved": approvers})
            };
            self.audit(requester, "resume", id, details)?;
        }
        self.store().update_controls(|controls| {
            for id in &envs {
                controls.resume(id, &generation.envs[id], names_all_copies(env_name));
            }
        })?;
        for id in &stopped {
            tracing::info!(env = %id, "resumed by {}", requester.by);
        }
        Ok(self.report_and_restart(&generation, stopped))
    }

    /// Fails if `suspend --all` covers one of `envs` and the caller is not an admin. Only an admin can suspend
    /// everything, so only an admin can make an exception to that.
    pub(super) fn require_admin_under_global_suspension(
        &self,
        generation: &Generation,
        envs: &BTreeSet<EnvId>,
    ) -> Result<()> {
        let controls = self.store().controls();
        if !self.permissions.is_admin()
            && envs
                .iter()
                .any(|id| controls.is_globally_suspended(id, &generation.envs[id]))
        {
            let error = self.permissions.forbidden(RequiredRole::Admin);
            return Err(error.context("everything is suspended"));
        }
        Ok(())
    }

    fn report_and_restart(&self, generation: &Generation, resumed: BTreeSet<EnvId>) -> Report {
        let report = self.report_and_interrupt(generation, resumed.clone());
        // Without this, drift from the time of the suspension would wait for the next scheduled check.
        for id in resumed {
            self.app.engine.request_sync(id);
        }
        report
    }
}

fn suspended_without_audit(error: Diagnostic) -> Diagnostic {
    error.context("the suspension is in force, but is not in the audit log, and may be lost if trueup stops now")
}

fn suspended_or_rolled_back(envs: &BTreeSet<EnvId>, controls: &Controls, generation: &Generation) -> BTreeSet<EnvId> {
    envs.iter()
        .filter(|id| controls.run_mode(id, &generation.envs[*id]) != RunMode::FollowGit)
        .cloned()
        .collect()
}

/// Whether the name is that of a whole Environment, and not `name@target` for one of its copies.
fn names_all_copies(env_name: &str) -> bool {
    !env_name.contains('@')
}
