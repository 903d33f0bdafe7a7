//! One attempt at one environment: converge, remove, check for drift, or preview. The engine decides when.

mod converge;
mod drift;
mod health;
mod offline;
mod order;
mod prepare;
mod preview;
mod remove;
mod rename;
mod resource;
mod rights;
mod survey;
mod tally;
mod validate;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chrono::Utc;
pub use converge::admit_release;
pub use drift::{DriftJob, Touched};
pub use offline::{plan_offline, render};
use order::in_graph_order;
pub use preview::{Previewed, observe, preview};
pub use rights::check_rights;
use tally::Tally;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
pub use validate::check_objects;

use crate::base::{Digest, EnvId, Redactor, Result, Timestamp};
use crate::gate::retry::Retry;
use crate::plan::{FirstName, Item, Stop};
use crate::provider::{Cx, Journal, Purpose, Tools};
use crate::record::{Deployment, DeploymentId, EnvRecord, Owner, RunRecord, State};
use crate::resolve::{Generation, Known, Want, Wanted};
use crate::store::Store;
use crate::view::EnvView;

type Wants = HashMap<(EnvId, String), (Digest, Arc<[Item]>)>;

type Observed = HashMap<EnvId, (Option<Digest>, EnvView)>;

#[derive(Clone)]
pub struct Services {
    pub store: Arc<Store>,
    pub tools: Tools,
    /// What each changed resource wants, for the inputs given, so that many prunes share one look at it.
    pub wants: Arc<Mutex<Wants>>,
    /// Set if nothing is ever applied: the last preview of each environment, with the fingerprint that it is of.
    pub observed: Option<Arc<Mutex<Observed>>>,
}

impl Services {
    pub fn new(store: Arc<Store>, tools: Tools) -> Self {
        Self { store, tools, wants: Arc::default(), observed: None }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Job {
    pub converge: bool,
    pub drift: Option<DriftJob>,
    pub approve_all: bool,
}

/// What the engine needs to know of a run that has ended.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    /// Whether it tried to converge. If not, the next three say nothing.
    pub converged: bool,
    pub retry: Option<Retry>,
    pub wake_at: Option<Timestamp>,
    /// It is held up by what another environment does or declares.
    pub watches_others: bool,
    /// Something changed that another environment may be waiting for.
    pub progressed: bool,
    /// When a repair that was held back may be made.
    pub recheck_at: Option<Timestamp>,
}

struct Run<'a> {
    services: &'a Services,
    id: &'a EnvId,
    want: &'a Want,
    generation: &'a Generation,
    /// Ownership is settled by the newest generation, whichever this run started with.
    latest: watch::Receiver<Arc<Generation>>,
    purpose: Purpose,
    approve_all: bool,
    superseded: CancellationToken,
    redactor: Redactor,
    record: Mutex<EnvRecord>,
    known: Mutex<Known>,
    tally: Mutex<Tally>,
}

pub async fn attempt(
    services: &Services,
    id: &EnvId,
    latest: watch::Receiver<Arc<Generation>>,
    generation: &Generation,
    job: Job,
    touched: &Touched,
    superseded: CancellationToken,
) -> Outcome {
    let Some(want) = generation.envs.get(id) else { return Outcome::default() };
    let (store, started) = (&services.store, Utc::now());
    let (before, stood) = (store.env(id), signal(store, id));
    if before.is_none() && want.previous.is_none() && !(job.converge && matches!(want.wanted, Wanted::Present(_))) {
        return Outcome::default();
    }
    let run = Run {
        approve_all: job.approve_all,
        superseded,
        ..Run::new(services, id, want, generation, latest, Purpose::Sync)
    };
    if let Err(error) = run.carry_out(job, touched).await {
        let message = error.redacted(&run.redactor).to_string();
        let _ = run.update(|record| (record.state, record.message) = (State::Failed, message));
        locked(&run.tally).outcome.retry = Some(Retry::Seldom);
    }
    let (record, tally) = (locked(&run.record), std::mem::take(&mut *locked(&run.tally)));
    let is_news = before.as_ref().is_none_or(|old| {
        (old.state, &old.message, old.attempted) != (record.state, &record.message, record.attempted)
    });
    if (is_news && record.state != State::InProgress) || !tally.applied.is_empty() {
        match record.state {
            State::Failed => tracing::error!(env = %id, "failed: {}", record.message),
            State::Waiting => tracing::warn!(env = %id, "waiting: {}", record.message),
            state => {
                tracing::info!(env = %id, "{}", if record.message.is_empty() { state.to_string() } else { record.message.clone() })
            }
        }
        let (commit, message) = (generation.commit(&want.stage).cloned(), record.message.clone());
        let (changes, approvals) = (tally.applied, tally.approvals);
        let run = RunRecord {
            env: id.clone(),
            commit,
            started,
            ended: Utc::now(),
            state: record.state,
            message,
            changes,
            approvals,
        };
        if let Err(error) = store.add_run(&run) {
            tracing::error!(env = %id, "{error}");
        }
    }
    let recheck_at = record.resources.iter().filter_map(|row| row.drift.resumes).filter(|at| *at > started).min();
    Outcome { progressed: signal(store, id) != stood, recheck_at, ..tally.outcome }
}

/// All that other environments can be waiting for.
fn signal(store: &Store, id: &EnvId) -> Option<Digest> {
    let record = store.env(id)?;
    let owned: Vec<Digest> = record.deployments.keys().map(|deployment| store.inventory_digest(deployment)).collect();
    Some(Digest::of(&(
        record.state == State::Failed,
        record.state == State::InProgress,
        record.reached,
        record.outputs(),
        owned,
    )))
}

impl<'a> Run<'a> {
    fn new(
        services: &'a Services,
        id: &'a EnvId,
        want: &'a Want,
        generation: &'a Generation,
        latest: watch::Receiver<Arc<Generation>>,
        purpose: Purpose,
    ) -> Self {
        let record = rename::record_of(&services.store, id, want).unwrap_or_else(|| EnvRecord::new(id, &want.stage));
        let redactor = Redactor::default();
        learn_secrets(&record, &redactor);
        Self {
            services,
            id,
            want,
            generation,
            latest,
            purpose,
            approve_all: false,
            superseded: services.tools.shutdown.child_token(),
            redactor,
            record: Mutex::new(record),
            known: Mutex::default(),
            tally: Mutex::default(),
        }
    }

    /// Fails only for what is no one resource's fault, such as the store.
    async fn carry_out(&self, job: Job, touched: &Touched) -> Result<()> {
        self.take_new_names()?;
        // A schedule also brings in what changes with no commit, such as a rotated secret.
        let is_settled = locked(&self.record).state == State::Success;
        if job.converge || (job.drift == Some(DriftJob::Scheduled) && is_settled) {
            self.converge().await?;
        }
        if let Some(drift) = job.drift.filter(|_| !matches!(self.want.wanted, Wanted::Removed(_))) {
            let unsettled = self.check_drift(drift, touched).await?;
            if unsettled && drift != DriftJob::Report {
                self.converge_after_drift(drift).await?;
            }
        }
        self.drop_stale_approvals()
    }

    /// An approval for a plan that no longer waits must not be there when the same plan comes round again.
    fn drop_stale_approvals(&self) -> Result<()> {
        let record = locked(&self.record);
        if record.state == State::InProgress {
            return Ok(());
        }
        self.store().update_approvals(self.id, |approvals| {
            approvals.retain(|approval| record.awaited_plans().any(|plan| *plan == approval.plan))
        })
    }

    fn store(&self) -> &'a Store {
        &self.services.store
    }

    /// Changes the record, and saves it unless this is a preview.
    fn update(&self, change: impl FnOnce(&mut EnvRecord)) -> Result<()> {
        let mut record = locked(&self.record);
        change(&mut record);
        if self.purpose == Purpose::Preview { Ok(()) } else { self.store().save_env(&record) }
    }

    fn update_deployment(&self, id: &DeploymentId, change: impl FnOnce(&mut Deployment)) -> Result<()> {
        self.update(|record| record.deployments.get_mut(id).map_or((), change))
    }

    /// Nothing is claimed for, or deleted by, a wish that a newer commit has replaced.
    fn ensure_current(&self) -> Result<(), Stop> {
        let is_current = self.latest.borrow().fingerprint(self.id) == self.want.wanted.fingerprint();
        if is_current && !self.superseded.is_cancelled() { Ok(()) } else { Err(Stop::Superseded) }
    }

    fn owner(&self, resource: &str, deployment: &DeploymentId) -> Owner {
        Owner { env: self.id.clone(), resource: resource.to_owned(), deployment: deployment.clone() }
    }

    fn cx(&self, owner: &Owner, purpose: Purpose) -> Cx {
        let first_name =
            locked(&self.record).deployments.get(&owner.deployment).and_then(|known| known.first_name.clone());
        self.cx_in(&self.want.stage, first_name, owner, purpose)
    }

    /// For a resource of any environment.
    fn cx_in(&self, stage: &str, first_name: Option<FirstName>, owner: &Owner, purpose: Purpose) -> Cx {
        Cx {
            stage: stage.to_owned(),
            first_name: first_name
                .unwrap_or_else(|| FirstName { env: owner.env.name.clone(), resource: owner.resource.clone() }),
            tools: self.services.tools.clone(),
            env: owner.env.clone(),
            resource: owner.resource.clone(),
            purpose,
            state_dir: self.store().path("resources").join(&owner.deployment.0),
            state_key: self.store().derive(&format!("resource {}", owner.deployment.0)),
            redactor: self.redactor.clone(),
            journal: Journal::default(),
            superseded: self.superseded.clone(),
        }
    }
}

fn learn_secrets(record: &EnvRecord, redactor: &Redactor) {
    record.deployments.values().flat_map(Deployment::secrets).for_each(|secret| redactor.learn(&secret));
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
