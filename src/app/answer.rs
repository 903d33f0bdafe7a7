use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::Utc;
use serde::{Deserialize, Serialize};

use super::checkout::{self, Checkout};
use super::{ActionRequest, App, Asker, StateRequest, blocking, interrupted};
use crate::base::text::{list, suggest};
use crate::base::{DEFAULT_PROJECT, Diagnostic, EnvId, Result, Timestamp, locked};
use crate::git::{Mirror, local_path};
use crate::record::State;
use crate::resolve::Generation;
use crate::run::{DriftJob, Job};
use crate::view::{EnvView, Report};

/// An empty `envs` means every environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Status {
        envs: Vec<String>,
    },
    Runs {
        env: Option<String>,
    },
    Sync {
        envs: Vec<String>,
        approve_all: bool,
    },
    Drift {
        envs: Vec<String>,
        repair: bool,
    },
    Decide {
        env: String,
        plans: Vec<String>,
        approves: bool,
        asker: Asker,
    },
    /// With `waits`, the answer is that of the pass that carries it out.
    Run {
        request: ActionRequest,
        waits: bool,
        asker: Asker,
    },
    Logs {
        env: String,
        run: Option<String>,
        from: usize,
        awaits: bool,
    },
    Outputs {
        env: String,
        resource: Option<String>,
        reveals: Option<Asker>,
    },
    Audit {
        env: Option<String>,
    },
    State {
        env: String,
        resource: String,
        request: StateRequest,
        asker: Asker,
    },
    Plan {
        checkout: Checkout,
        envs: Vec<String>,
    },
    Promote {
        checkout: Checkout,
        env: String,
    },
    Bump {
        checkout: Checkout,
        templates: Vec<String>,
    },
}

impl App {
    pub async fn answer(self: &Arc<Self>, request: Request) -> Result<Report> {
        if self.services.observed.is_some()
            && matches!(
                request,
                Request::Sync { .. } | Request::Drift { .. } | Request::Decide { .. } | Request::Run { .. }
            )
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
                let id = match &env {
                    Some(name) => Some(self.one(name).await?),
                    None => None,
                };
                let runs: Vec<_> = self.services.store.runs(id.as_ref())?.into_iter().rev().map(Into::into).collect();
                self.refuse_stranger(env.as_deref().filter(|_| runs.is_empty())).await?;
                Ok(Report { runs: Some(runs), diagnostics: Vec::new(), ..self.report(&generation, &BTreeSet::new()) })
            }
            Request::Sync { envs, approve_all } => {
                self.pass(Job { converge: true, drift: Some(DriftJob::Sync), approve_all }, &envs, Utc::now()).await
            }
            Request::Drift { envs, repair } => {
                self.pass(
                    Job { drift: Some(if repair { DriftJob::Repair } else { DriftJob::Report }), ..Job::default() },
                    &envs,
                    Utc::now(),
                )
                .await
            }
            Request::Decide { env, plans, approves, asker } => self.decide(&env, &plans, approves, asker).await,
            Request::Run { request, waits, asker } => {
                let (started, ordered) = (Utc::now(), self.order(&request, &asker).await?);
                if waits {
                    self.pass(Job { converge: true, ..Job::default() }, &[request.env], started).await
                } else {
                    Ok(ordered)
                }
            }
            Request::Logs { env, run, from, awaits } => self.logs(&env, run, from, awaits).await,
            Request::Outputs { env, resource, reveals } => self.outputs(&env, resource.as_deref(), reveals).await,
            Request::Audit { env } => self.audit_log(env.as_deref()).await,
            Request::State { env, resource, request, asker } => self.state(&env, &resource, request, &asker).await,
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

    pub(super) async fn current(&self) -> Result<Arc<Generation>> {
        let tracker = self.tracker.clone();
        blocking(self.shutdown(), move || tracker.current()).await?
    }

    /// The answer has what was done since `started`.
    async fn pass(&self, job: Job, names: &[String], started: Timestamp) -> Result<Report> {
        let (tracker, store) = (self.tracker.clone(), &self.services.store);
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
        let mut failures = Vec::new();
        for view in &mut report.environments {
            for run in store.runs_since(&view.id(), started)?.iter().rev() {
                view.add_applied(&run.changes);
                let action = run.action.as_ref().filter(|_| run.state == State::Failed && run.message != view.message);
                failures.extend(action.map(|action| {
                    Diagnostic::error("action-failed", format!("`{}`, `{action}`: {}", run.env, run.message))
                }));
            }
        }
        report.add(failures);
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

    pub(super) fn report(&self, generation: &Generation, envs: &BTreeSet<EnvId>) -> Report {
        let records = self.services.store.envs();
        let observed = self.services.observed.as_ref().map(|all| locked(all));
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
