use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError};

use chrono::Utc;
use serde::{Deserialize, Serialize};

use super::checkout::{self, Checkout};
use super::{App, blocking, interrupted};
use crate::base::text::{list, suggest};
use crate::base::{DEFAULT_PROJECT, Diagnostic, EnvId, Result};
use crate::git::{Mirror, local_path};
use crate::record::{Approval, State};
use crate::resolve::Generation;
use crate::run::{DriftJob, Job};
use crate::view::{EnvView, Report};

/// An empty `envs` means every environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Status { envs: Vec<String> },
    Runs { env: Option<String> },
    Sync { envs: Vec<String>, approve_all: bool },
    Drift { envs: Vec<String>, repair: bool },
    Approve { env: String, plans: Vec<String>, by: String },
    Plan { checkout: Checkout, envs: Vec<String> },
    Promote { checkout: Checkout, env: String },
    Bump { checkout: Checkout, templates: Vec<String> },
}

impl App {
    pub async fn answer(self: &Arc<Self>, request: Request) -> Result<Report> {
        if self.services.observed.is_some()
            && matches!(request, Request::Sync { .. } | Request::Drift { .. } | Request::Approve { .. })
        {
            let error = Diagnostic::error("observing", "the daemon on this state folder only observes");
            return Err(
                error.help("`trueup status` shows what it would do; start it without `--observe` to apply that")
            );
        }
        match request {
            Request::Status { envs } => {
                let generation = self.current().await?;
                Ok(self.report(&generation, &select(&generation, &envs)?))
            }
            Request::Runs { env } => {
                let generation = self.current().await?;
                // A removed environment's runs are kept, so its name need not be known.
                let id = env.map(|name| {
                    select(&generation, std::slice::from_ref(&name))
                        .ok()
                        .and_then(|mut one| one.pop_first())
                        .unwrap_or_else(|| name.into())
                });
                let runs = self.services.store.runs(id.as_ref())?.into_iter().rev().map(Into::into).collect();
                Ok(Report { runs: Some(runs), diagnostics: Vec::new(), ..self.report(&generation, &BTreeSet::new()) })
            }
            Request::Sync { envs, approve_all } => {
                self.pass(Job { converge: true, drift: Some(DriftJob::Sync), approve_all }, &envs).await
            }
            Request::Drift { envs, repair } => {
                self.pass(
                    Job { drift: Some(if repair { DriftJob::Repair } else { DriftJob::Report }), ..Job::default() },
                    &envs,
                )
                .await
            }
            Request::Approve { env, plans, by } => self.approve(&env, &plans, &by).await,
            Request::Plan { checkout, envs } => {
                checkout::plan(&self.services, &self.tracker.mirror, checkout, &envs).await
            }
            Request::Bump { checkout, templates } => {
                let (config, store) = (self.services.tools.config.clone(), self.services.store.clone());
                blocking(self.shutdown(), move || checkout::bump(config, Some(store), checkout, &templates)).await?
            }
            Request::Promote { checkout, env } => {
                checkout::promote(&self.services, &self.tracker.mirror, checkout, &env).await
            }
        }
    }

    async fn current(&self) -> Result<Arc<Generation>> {
        let tracker = self.tracker.clone();
        blocking(self.shutdown(), move || tracker.current()).await?
    }

    async fn pass(&self, job: Job, names: &[String]) -> Result<Report> {
        let (started, tracker, store) = (Utc::now(), self.tracker.clone(), &self.services.store);
        // A drift check is about what was applied, so it neither needs the remote nor activates anything.
        let generation =
            blocking(
                self.shutdown(),
                move || if job.converge { Ok(tracker.refresh()) } else { tracker.publish_current() },
            )
            .await??;
        let envs = select(&generation, names)?;
        if !self.engine.pass(job, envs.clone()).await {
            return Err(interrupted());
        }
        let newest = self.tracker.generations().borrow().clone();
        let overtaken =
            envs.iter().any(|id| newest.envs.contains_key(id) && newest.fingerprint(id) != generation.fingerprint(id));
        let mut report = self.report(if overtaken { &newest } else { &generation }, &envs);
        for view in &mut report.environments {
            store.runs_since(&view.id(), started)?.iter().rev().for_each(|run| view.add_applied(&run.changes));
        }
        if !job.converge {
            // Only the checks' own failures: an error in Git is not a finding of theirs.
            report.diagnostics.clear();
            for record in envs.iter().filter_map(|id| store.env(id)) {
                let errors = record.resources.iter().filter_map(|row| {
                    Some(row.drift.error.clone()?.context(format!("`{}`, resource `{}`", record.id, row.name)))
                });
                report.add(errors);
            }
        }
        let local = self.config().source.url.as_deref().and_then(local_path).filter(|_| job.converge);
        if let Some(path) =
            blocking(self.shutdown(), move || local.filter(|path| Mirror::has_uncommitted_changes(path))).await?
        {
            let notice = Diagnostic::notice(
                "uncommitted",
                format!("{} has uncommitted changes, which were not synced", path.display()),
            );
            report.add([notice.help("commit them; `trueup plan` shows what they would do")]);
        }
        if let Some(reporter) = self.reporter.as_ref().filter(|_| job.converge && !self.is_daemon) {
            report.add(reporter.flush().await.err().map(|mut error| {
                error.severity = crate::base::Severity::Warning;
                error
            }));
        }
        Ok(report)
    }

    async fn approve(&self, name: &str, prefixes: &[String], by: &str) -> Result<Report> {
        let generation = self.current().await?;
        let (mut envs, store) = (select(&generation, &[name.to_owned()])?, &self.services.store);
        // Among an Environment's copies, only those with such a plan are meant.
        let waits = |id: &&EnvId| {
            let is_named = |plan: &crate::base::Digest| {
                prefixes.is_empty() || prefixes.iter().any(|prefix| plan.to_string().starts_with(prefix))
            };
            store.env(id).is_some_and(|record| record.awaited_plans().any(is_named))
        };
        let waiting: BTreeSet<EnvId> = envs.iter().filter(waits).cloned().collect();
        if !waiting.is_empty() {
            envs = waiting;
        }
        for id in &envs {
            let record = store.env(id);
            let mut plans: Vec<_> = record.iter().flat_map(|record| record.awaited_plans()).copied().collect();
            if plans.is_empty() {
                let waits = record
                    .filter(|record| record.state == State::Waiting)
                    .map(|record| format!("it waits for something else: {}", record.message));
                return Err(Diagnostic::error(
                    "nothing-to-approve",
                    format!("`{id}` has no plan that waits for approval"),
                )
                .help(waits.unwrap_or_else(|| "`trueup status` shows what waits".into())));
            }
            let names =
                |prefix: &String, plan: &crate::base::Digest| prefix.len() >= 6 && plan.to_string().starts_with(prefix);
            if let Some(unknown) = prefixes.iter().find(|prefix| !plans.iter().any(|plan| names(prefix, plan))) {
                return Err(Diagnostic::error("plan-changed", format!("`{id}` has no waiting plan `{unknown}`")).help(
                    format!(
                        "the plan may have changed, so look at `trueup status` again; waiting now: {}",
                        list(plans.iter().map(|plan| plan.short()), 5)
                    ),
                ));
            }
            plans.retain(|plan| prefixes.is_empty() || prefixes.iter().any(|prefix| names(prefix, plan)));
            store.update_approvals(id, |approvals| {
                approvals.retain(|approval| !plans.contains(&approval.plan));
                approvals.extend(plans.iter().map(|plan| Approval { plan: *plan, by: by.to_owned(), at: Utc::now() }));
            })?;
            tracing::info!(env = %id, "approved by {by}: {}", list(plans.iter().map(|plan| plan.short()), 5));
        }
        let report = Report { diagnostics: Vec::new(), ..self.report(&generation, &envs) };
        envs.into_iter().for_each(|id| self.engine.nudge(id));
        Ok(report)
    }

    fn report(&self, generation: &Generation, envs: &BTreeSet<EnvId>) -> Report {
        let records = self.services.store.envs();
        let observed = self.services.observed.as_ref().map(|all| all.lock().unwrap_or_else(PoisonError::into_inner));
        let views = envs.iter().filter_map(|id| {
            let want = generation.envs.get(id)?;
            let Some(observed) = &observed else {
                return Some(EnvView::of(id, want, records.get(id).map(|record| &**record), generation));
            };
            let current = observed.get(id).filter(|(of, _)| of.is_some() && *of == want.wanted.fingerprint());
            Some(current.map_or_else(|| EnvView::of(id, want, None, generation), |(_, view)| view.clone()))
        });
        Report { environments: views.collect(), observing: observed.is_some(), ..Report::of(generation, &records) }
    }
}

/// The environments that `name` or `project/name` mean, with all of their copies; every one for no names.
pub fn select(generation: &Generation, names: &[String]) -> Result<BTreeSet<EnvId>> {
    if names.is_empty() {
        return Ok(generation.envs.keys().cloned().collect());
    }
    let mut chosen = BTreeSet::new();
    for name in names {
        let exact = EnvId::parse(name, DEFAULT_PROJECT);
        let is_namesake = |id: &&EnvId| {
            (id.name == exact.name || id.declared().name == exact.name)
                && (!name.contains('/') || id.project == exact.project)
        };
        let namesakes: Vec<&EnvId> = generation.envs.keys().filter(is_namesake).collect();
        let projects: BTreeSet<&String> = namesakes.iter().map(|id| &id.project).collect();
        if projects.is_empty() {
            let known: Vec<String> = generation.envs.keys().map(EnvId::to_string).collect();
            let unreadable = generation
                .heads
                .iter()
                .filter(|head| head.opaque)
                .flat_map(|head| &head.diagnostics)
                .find(|found| found.is_error());
            return Err(unreadable.cloned().unwrap_or_else(|| {
                Diagnostic::error("unknown-environment", format!("there is no environment `{name}`")).help(suggest(
                    name,
                    known.iter().map(String::as_str),
                    "correct the name",
                ))
            }));
        }
        if projects.len() > 1 && !projects.contains(&exact.project) {
            return Err(Diagnostic::error("ambiguous-name", format!("several projects have an environment `{name}`"))
                .help(format!("write one of: {}", list(namesakes, 5))));
        }
        chosen.extend(
            namesakes.iter().filter(|id| projects.len() == 1 || id.project == exact.project).map(|id| (*id).clone()),
        );
    }
    Ok(chosen)
}
