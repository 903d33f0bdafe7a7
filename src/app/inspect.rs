//! Answers the requests for an environment's stored data: runs, logs and outputs.

use std::collections::BTreeSet;

use serde_json::json;

use super::{RequestScope, Requester, select_by_name};
use crate::base::text::{list, suggest};
use crate::base::{Code, Diagnostic, EnvId, Result, locked};
use crate::model::record::RunRecord;
use crate::view::{EnvView, LogView, Report};

impl RequestScope<'_> {
    /// Resolves a name to exactly one environment id.
    ///
    /// The environment does not have to be declared, as long as its project is in scope. A removed environment still
    /// has runs, and a state can be pushed for one that is yet to be declared.
    pub(super) async fn resolve_single_env(&self, env_name: &str) -> Result<EnvId> {
        let selected = match self.generation().await {
            Ok(generation) => select_by_name(&generation, env_name),
            Err(error) => Err(error),
        };
        match selected {
            Ok(copies) => match Vec::from_iter(&copies)[..] {
                [id] => Ok(id.clone()),
                _ => {
                    let message = format!("`{env_name}` has a copy on each of several targets");
                    let help = format!("write one of: {}", list(&copies, 5));
                    Err(Diagnostic::error(Code::AmbiguousName, message).help(help))
                }
            },
            Err(error) => {
                let undeclared = EnvId::from(env_name.to_owned());
                if error.code == Code::AmbiguousName || !self.includes_env(&undeclared) {
                    return Err(error);
                }
                Ok(undeclared)
            }
        }
    }

    /// Fails if no environment has this name. When nothing is stored under a name, this tells a typo from an
    /// environment that has no history yet.
    pub(super) async fn require_env_exists(&self, env_name: &str) -> Result<()> {
        let generation = self.generation().await?;
        select_by_name(&generation, env_name)?;
        Ok(())
    }

    /// Lists the runs of one environment, or of all that are in scope, the newest first.
    pub(super) async fn runs(
        &self,
        env_name: Option<&str>,
        run_id: Option<&str>,
        limit: Option<usize>,
        is_brief: bool,
    ) -> Result<Report> {
        let only_env = match env_name {
            Some(env_name) => Some(self.resolve_single_env(env_name).await?),
            None => None,
        };
        let is_selected = |id: &EnvId| match &only_env {
            Some(only_env) => id == only_env,
            None => self.includes_env(id),
        };
        let mut runs = self.store().newest_runs(&is_selected, limit.unwrap_or(usize::MAX))?;
        if let Some(env_name) = env_name
            && runs.is_empty()
        {
            self.require_env_exists(env_name).await?;
        }

        if let Some(run_id) = run_id {
            runs.retain(|run| run.id == run_id);
            if runs.is_empty() {
                return Err(
                    Diagnostic::error(Code::UnknownRun, format!("there is no run `{run_id}`"))
                        .help("it may still be under way, or no longer be kept"),
                );
            }
        }
        if is_brief {
            for run in &mut runs {
                for change in run.changes.values_mut().flatten() {
                    change.clear_details();
                }
            }
        }
        let generation = self.generation().await?;
        Ok(Report {
            runs: Some(runs.into_iter().map(Into::into).collect()),
            ..self.report_without_diagnostics(&generation, &BTreeSet::new())
        })
    }

    /// Returns a run's log from the line `from_line` on. Without `run_id`, that is the run under way, or else the last.
    ///
    /// In place of a run's id, `run_id` may be that of a queued action, or the digest of a plan that the run applied.
    ///
    /// With `wait_for_queued_action`, the log is empty and open while an action is about to start. That lets
    /// `logs --follow` show the action's run, and not the run before it.
    pub(super) async fn logs(
        &self,
        env_name: &str,
        run_id: Option<String>,
        from_line: usize,
        wait_for_queued_action: bool,
    ) -> Result<Report> {
        let id = self.resolve_single_env(env_name).await?;
        let store = self.store();
        let queue = store.queued_actions(&id)?;
        let is_any_action_waiting = store
            .env(&id)
            .is_some_and(|record| !record.work.waiting_actions.is_empty());
        let is_action_due = match &run_id {
            Some(run_id) => queue.iter().any(|queued| queued.id == *run_id),
            None => wait_for_queued_action && !queue.is_empty() && !is_any_action_waiting,
        };

        let log = if let Some(log) = self.live_log(&id, run_id.as_deref(), from_line) {
            log
        } else if is_action_due && self.app.is_daemon {
            LogView::default()
        } else {
            self.stored_log(&id, run_id, from_line)?
        };
        Ok(Report {
            log: Some(log),
            ..Report::default()
        })
    }

    /// Returns the log of the run under way. Returns `None` if there is no such run, if `run_id` names another
    /// run, or if the run has logged nothing yet.
    fn live_log(&self, id: &EnvId, run_id: Option<&str>, from_line: usize) -> Option<LogView> {
        let recording = locked(&self.services.recordings).get(id).cloned()?;
        if run_id.is_some_and(|run_id| run_id != recording.id && !recording.orders.iter().any(|order| order == run_id))
        {
            return None;
        }
        let (lines, next) = recording.log.since(from_line);
        if next == 0 {
            return None;
        }
        Some(LogView {
            run: Some(recording.id),
            lines,
            next,
            ended: false,
        })
    }

    /// Returns the log of a run that has ended, by default the last one.
    fn stored_log(&self, id: &EnvId, run_id: Option<String>, from_line: usize) -> Result<LogView> {
        let mut runs = self.store().runs(id)?.into_iter();
        if let Some(run) = runs.rfind(|run| run_id.as_ref().is_none_or(|run_id| is_known_as(run, run_id))) {
            let (lines, next) = self.store().log(&run)?.since(from_line);
            return Ok(LogView {
                run: Some(run.id),
                lines,
                next,
                ended: true,
            });
        }
        if from_line > 0 {
            // The caller was following a run that did nothing in the end, and such a run is not recorded.
            return Ok(LogView {
                run: run_id,
                ended: true,
                ..LogView::default()
            });
        }
        let message = match run_id {
            Some(run_id) => format!("`{id}` has no run `{run_id}`"),
            None => format!("`{id}` has no runs"),
        };
        Err(Diagnostic::error(Code::UnknownRun, message).help("`trueup runs` lists those that are kept"))
    }

    /// Shows the outputs of an environment, or of one of its resources. Secrets are masked unless `reveal_to` is given.
    pub(super) async fn outputs(
        &self,
        env_name: &str,
        resource_name: Option<&str>,
        reveal_to: Option<&Requester>,
    ) -> Result<Report> {
        let generation = self.generation().await?;
        let envs = select_by_name(&generation, env_name)?;
        let mut report = self.report_without_diagnostics(&generation, &envs);
        for view in &mut report.environments {
            if let Some(resource_name) = resource_name {
                keep_only_resource(view, resource_name)?;
            }
            let id = view.id();
            if let Some(requester) = reveal_to
                && let Some(record) = self.store().env(&id)
            {
                self.audit(requester, "reveal", &id, json!({"resource": resource_name}))?;
                let mut outputs_by_resource = record.outputs();
                for resource in &mut view.resources {
                    let outputs = outputs_by_resource.remove(&resource.name).unwrap_or_default();
                    resource.outputs = outputs
                        .into_iter()
                        .map(|(name, value)| (name, value.expose()))
                        .collect();
                }
            }
        }
        Ok(report)
    }
}

fn is_known_as(run: &RunRecord, id: &str) -> bool {
    run.id == id
        || run.orders.iter().any(|order| order == id)
        || run.approvals.iter().any(|approval| approval.plan.short() == id)
}

fn keep_only_resource(view: &mut EnvView, resource_name: &str) -> Result<()> {
    if !view.resources.iter().any(|resource| resource.name == resource_name) {
        let message = format!("`{}` has no resource `{resource_name}`", view.id());
        let existing_names = view.resources.iter().map(|resource| resource.name.as_str());
        let help = suggest(resource_name, existing_names, "correct the name");
        return Err(Diagnostic::error(Code::UnknownReference, message).help(help));
    }
    view.resources.retain(|resource| resource.name == resource_name);
    Ok(())
}
