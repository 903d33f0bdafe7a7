//! Checks each request against the caller's permissions, and passes it to its handler.

use std::collections::BTreeSet;

use super::{
    App, Permissions, Request, RequestScope, RequiredRole, checkout, interrupted, run_blocking, select_by_name,
};
use crate::base::{Code, Diagnostic, EnvId, Result};
use crate::model::resolve::Generation;
use crate::rules::drift::DriftJob;
use crate::view::Report;

impl App {
    /// Answers a request from a command on the daemon's own machine, which has an admin's permissions.
    pub async fn answer(&self, request: Request) -> Result<Report> {
        self.answer_as(&Permissions::local(), request).await
    }

    /// Answers a request from a caller that has the given permissions.
    pub async fn answer_as(&self, permissions: &Permissions, request: Request) -> Result<Report> {
        let (required_role, env_names) = request.required_role();
        let scope = RequestScope::new(self, permissions, required_role)?;
        if !scope.includes_all_projects() {
            // A caller who can see an environment but lacks the role is told so. An environment that the caller cannot
            // see is left to the handler, which reports that it does not exist.
            let widest_scope = RequestScope::new(self, permissions, RequiredRole::None)?;
            let visible = widest_scope.generation().await?;
            for name in env_names {
                let envs = select_by_name(&visible, name).unwrap_or_default();
                if envs.iter().any(|id| !scope.includes_env(id)) {
                    return Err(permissions.forbidden(required_role));
                }
            }
        }

        let observe_only = scope.services.observed.is_some();
        if observe_only && request.can_cause_apply() {
            return Err(
                Diagnostic::error(Code::Observing, "the daemon on this state folder only observes")
                    .help("`trueup status` shows what it would do; start it without `--observe` to apply that"),
            );
        }
        if request.needs_rewind_check() {
            let checked = self.shutdown.run_until_cancelled(self.check_for_rewind()).await;
            checked.ok_or_else(interrupted)??;
        }
        if !request.records_a_decision() {
            return scope.dispatch(request).await;
        }
        // A suspension stops applies even before it is on disk, so it is never refused.
        if !matches!(request, Request::Suspend { .. }) && self.store.check_writable().is_err() {
            self.store.saved().await?;
        }
        let report = scope.dispatch(request).await?;
        self.store
            .saved()
            .await
            .map_err(|error| error.context("the request was taken, but is lost if trueup stops now"))?;
        Ok(report)
    }
}

impl RequestScope<'_> {
    async fn dispatch(&self, request: Request) -> Result<Report> {
        let mut report = self.handle(request).await?;
        self.describe_commits(&mut report);
        Ok(report)
    }

    async fn handle(&self, request: Request) -> Result<Report> {
        let services = &self.services;
        let mirror = &self.app.tracker.mirror;
        match request {
            Request::Me => Ok(self.me()),
            Request::Status { envs, is_brief } => self.status(&envs, is_brief).await,
            Request::Wait { envs, fetch_first } => self.wait(&envs, fetch_first).await,
            Request::Environment { env } => self.environment(&env).await,
            Request::Search { text, envs, is_brief } => self.search(&text, &envs, is_brief).await,
            Request::Objects { env } => self.objects(&env).await,
            Request::Object { env, id, with_logs } => self.object(&env, &id, with_logs).await,
            Request::PreviewRollback { env, to, resources } => {
                self.preview_rollback(&env, to.as_deref(), &resources).await
            }
            Request::PreviewResume { env } => self.preview_resume(&env).await,
            Request::Versions => self.versions().await,
            Request::Releases => self.releases().await,
            Request::PullRequests { number } => self.pull_requests(number),
            Request::Runs {
                env,
                run,
                limit,
                is_brief,
            } => self.runs(env.as_deref(), run.as_deref(), limit, is_brief).await,
            Request::Logs {
                env,
                run,
                from_line,
                wait_for_queued_action,
            } => self.logs(&env, run, from_line, wait_for_queued_action).await,
            Request::Outputs {
                env,
                resource,
                reveal_to,
            } => self.outputs(&env, resource.as_deref(), reveal_to.as_ref()).await,
            Request::Audit { env, search, limit } => self.audit_log(env.as_deref(), &search, limit).await,
            Request::Sync { envs, approve_all_by } => self.sync(&envs, approve_all_by.as_ref()).await,
            Request::Drift {
                envs,
                repair,
                requester,
            } => {
                if repair && let Some(requester) = &requester {
                    self.audit_repair(&envs, requester).await?;
                }
                let drift_job = if repair { DriftJob::Repair } else { DriftJob::Report };
                self.check_drift(&envs, drift_job).await
            }
            Request::ApproveOrReject {
                env,
                plans,
                decision,
                requester,
            } => self.approve_or_reject(&env, &plans, decision, &requester).await,
            Request::RunAction {
                request,
                wait,
                requester,
            } => {
                if wait {
                    self.run_action_and_wait(request, &requester).await
                } else {
                    self.queue_action(&request, &requester).await
                }
            }
            Request::Suspend { env, requester } => match env {
                Some(env) => self.suspend(&env, &requester).await,
                None => self.suspend_all(&requester).await,
            },
            Request::Resume { env, requester } => match env {
                Some(env) => self.resume(&env, &requester).await,
                None => self.resume_all(&requester).await,
            },
            Request::Rollback {
                env,
                to,
                resources,
                requester,
            } => self.roll_back(&env, to.as_deref(), &resources, &requester).await,
            Request::Forget {
                env,
                resources,
                requester,
            } => self.forget(&env, &resources, &requester).await,
            Request::State {
                env,
                resource,
                request,
                requester,
            } => self.module_state(&env, &resource, request, &requester).await,
            Request::Backup { requester } => self.app.back_up(&requester).await,
            Request::Plan { checkout, envs } => checkout::plan(services, mirror, checkout, &envs).await,
            Request::PlanBranch {
                branch,
                commit,
                base,
                envs,
            } => {
                self.plan_branch(&branch, commit.as_deref(), base.as_deref(), &envs)
                    .await
            }
            Request::Bump { checkout, templates } => {
                let config = services.tools.config.clone();
                let store = services.store.clone();
                let bump = move || checkout::bump(config, Some(store), checkout, &templates);
                run_blocking(self.shutdown(), bump).await?
            }
            Request::Promote { checkout, env } => checkout::promote(services, mirror, checkout, &env).await,
            Request::Update { checkout, envs } => checkout::update(services, mirror, checkout, envs).await,
            Request::Catalog { project } => self.catalog(project).await,
            Request::Inputs { env } => self.inputs(&env).await,
            Request::Launch { launch, requester } => self.launch(launch, &requester).await,
            Request::ChangeEnvironment { env, change, requester } => {
                self.change_environment(&env, change, &requester).await
            }
            Request::ChangeVersion { change, requester } => self.change_version(change, &requester).await,
        }
    }

    /// Ends a request that recorded work for `envs`: reports their state, and has the engine look at them again.
    pub(super) fn report_and_wake(&self, generation: &Generation, envs: BTreeSet<EnvId>) -> Report {
        let report = self.report_without_diagnostics(generation, &envs);
        for id in envs {
            self.app.engine.request_sync(id);
        }
        report
    }

    /// Ends a request that changed what `envs` should be doing: reports their state, and stops their runs at the next
    /// safe point.
    pub(super) fn report_and_interrupt(&self, generation: &Generation, envs: BTreeSet<EnvId>) -> Report {
        let report = self.report_without_diagnostics(generation, &envs);
        for id in envs {
            self.app.engine.interrupt(id);
        }
        report
    }
}
