//! Defines the coordinator, the task that starts every run. It owns the slots and the timers, and it never waits for
//! I/O.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{self, JoinError, JoinSet};

use super::Meter;
use super::queue::Queues;
use super::slot::{Running, Slot};
use super::timers::{Timers, next_drift_check};
use super::waiter::Waiter;
use crate::base::{EnvId, Timestamp};
use crate::model::plan::Item;
use crate::model::record::{Controls, RunMode, State};
use crate::model::resolve::{Generation, Wanted, WantedEnv};
use crate::rules::clock::is_from_the_future;
use crate::rules::drift::DriftJob;
use crate::rules::retry::Retry;
use crate::sync::apply::{self, RunRequest};
use crate::sync::job::{Job, Outcome, TouchedItems};
use crate::sync::observe::observe;
use crate::sync::progress;
use crate::sync::services::Services;

/// The longest time that the coordinator sleeps before it reads the wall clock again, because that clock can jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

/// A message to the coordinator. The methods of `Engine` that send the first three variants document them.
pub enum Message {
    RunAndWait {
        job: Job,
        envs: BTreeSet<EnvId>,
        done: oneshot::Sender<()>,
    },
    Sync(EnvId),
    Interrupt(EnvId),
    /// An environment's health has changed, in a way that can open or close a gate.
    HealthChanged(EnvId),
    /// A watch saw an item at this revision, or saw it deleted.
    Touched {
        env: EnvId,
        item: Item,
        revision: Option<String>,
    },
}

pub struct Coordinator {
    services: Services,
    reloaded_services: watch::Receiver<Services>,
    generation: Arc<Generation>,
    generations: watch::Receiver<Arc<Generation>>,
    meter: Arc<Meter>,
    is_daemon: bool,
    slots: HashMap<EnvId, Slot>,
    /// What watches saw of environments that have no slot yet. Watches start before the first commit has been read,
    /// and they report each item only once.
    touched_before_start: HashMap<EnvId, TouchedItems>,
    /// The slots that may have a job to start.
    ready: BTreeSet<EnvId>,
    timers: Timers,
    /// What the clock said when the timers were last looked at.
    last_time: Timestamp,
    /// For each environment, those that depend on it or are promoted after it.
    dependents: HashMap<EnvId, Vec<EnvId>>,
    /// The environments that wait for another environment, without knowing which. They run again when any environment
    /// makes progress.
    blocked: BTreeSet<EnvId>,
    /// A counter that goes up with each new generation and each run that made progress. It shows whether either
    /// happened during a run.
    epoch: u64,
    waiters: Vec<Waiter>,
    queues: Queues,
    runs: JoinSet<Outcome>,
    env_of_run: HashMap<task::Id, EnvId>,
}

impl Coordinator {
    pub fn new(
        services: watch::Receiver<Services>,
        generations: watch::Receiver<Arc<Generation>>,
        meter: Arc<Meter>,
        is_daemon: bool,
    ) -> Self {
        let current_services = services.borrow().clone();
        Self {
            last_time: current_services.store.now(),
            services: current_services,
            reloaded_services: services,
            generation: Arc::default(),
            generations,
            meter,
            is_daemon,
            slots: HashMap::new(),
            touched_before_start: HashMap::new(),
            ready: BTreeSet::new(),
            timers: Timers::default(),
            dependents: HashMap::new(),
            blocked: BTreeSet::new(),
            epoch: 0,
            waiters: Vec::new(),
            queues: Queues::default(),
            runs: JoinSet::new(),
            env_of_run: HashMap::new(),
        }
    }

    pub async fn run(mut self, mut messages: mpsc::UnboundedReceiver<Message>) {
        let shutdown = self.services.tools.shutdown.clone();
        while !shutdown.is_cancelled() {
            self.adopt_newest_generation();
            if self.reloaded_services.has_changed().unwrap_or(false) {
                self.services = self.reloaded_services.borrow_and_update().clone();
            }
            self.fire_timers();
            self.start_runs();
            self.release_waiters();
            let pause = self.time_to_next_timer();
            tokio::select! {
                () = shutdown.cancelled() => {}
                Ok(()) = self.generations.changed() => {}
                Some(message) = messages.recv() => self.receive(message),
                Some(ended) = self.runs.join_next_with_id() => self.finish_run(ended),
                () = tokio::time::sleep(pause) => {}
            }
        }
        // A run may own a child process, so it is awaited and never dropped.
        while self.runs.join_next().await.is_some() {}
    }

    fn time_to_next_timer(&self) -> Duration {
        match self.timers.next() {
            Some(time) => (time - self.services.store.now())
                .to_std()
                .unwrap_or_default()
                .min(LONGEST_SLEEP),
            None => LONGEST_SLEEP,
        }
    }

    fn receive(&mut self, message: Message) {
        self.adopt_newest_generation();
        match message {
            Message::RunAndWait { job, envs, done } => {
                if !job.is_empty() {
                    for id in &envs {
                        self.request(id, job);
                    }
                }
                self.waiters.push(Waiter {
                    job,
                    envs,
                    generation: self.generation.clone(),
                    done,
                });
            }
            Message::Sync(id) => {
                if self.is_daemon {
                    self.request(
                        &id,
                        Job {
                            converge: true,
                            drift: Some(DriftJob::Sync),
                            approve_all: false,
                        },
                    );
                }
            }
            Message::Interrupt(id) => {
                if let Some(slot) = self.slots.get(&id) {
                    slot.cancel_run_if(|_| true);
                }
                // An environment that waited for this one may now wait for another reason, or not at all.
                self.epoch += 1;
                self.wake_blocked();
                self.wake(&id);
            }
            Message::HealthChanged(id) => self.wake_gated_by(&id),
            Message::Touched { env, item, revision } => self.touch(env, item, revision),
        }
    }

    fn touch(&mut self, id: EnvId, item: Item, revision: Option<String>) {
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.touch(item, revision);
            self.ready.insert(id);
        } else {
            self.touched_before_start.entry(id).or_default().insert(item, revision);
        }
    }

    fn request(&mut self, id: &EnvId, job: Job) {
        if let Some(slot) = self.slots.get_mut(id) {
            slot.request(job);
            self.ready.insert(id.clone());
        }
    }

    /// Asks for a convergence because something has changed. Without a daemon, only the environments that a command
    /// has named may run.
    fn wake(&mut self, id: &EnvId) {
        if self.is_daemon
            || self
                .waiters
                .iter()
                .any(|waiter| waiter.job.converge && waiter.envs.contains(id))
        {
            self.request(
                id,
                Job {
                    converge: true,
                    ..Job::default()
                },
            );
        }
    }

    /// Wakes the environments that may be waiting at a gate for this one's health.
    fn wake_gated_by(&mut self, id: &EnvId) {
        let mut others = self.dependents.get(id).cloned().unwrap_or_default();
        if let Some(blueprint) = self.generation.blueprint(id) {
            others.extend(
                blueprint
                    .rollout
                    .copies
                    .iter()
                    .skip_while(|copy| *copy != id)
                    .skip(1)
                    .cloned(),
            );
        }
        for other in &others {
            let is_waiting = self
                .services
                .store
                .env(other)
                .is_some_and(|record| record.state == State::Waiting);
            // A run that is under way may be about to wait because of what it saw before this change.
            let is_running = self.slots.get(other).is_some_and(|slot| {
                slot.running
                    .as_ref()
                    .is_some_and(|running| running.job.converge && !running.is_background)
            });
            if is_waiting || is_running {
                self.wake(other);
            }
        }
    }

    fn wake_blocked(&mut self) {
        for id in std::mem::take(&mut self.blocked) {
            self.wake(&id);
        }
    }

    fn adopt_newest_generation(&mut self) {
        let generation = self.generations.borrow_and_update().clone();
        if Arc::ptr_eq(&generation, &self.generation) {
            return;
        }
        let old_policies = self.generation.policies.iter().map(|policy| &policy.origin);
        let have_policies_changed = generation.policies.iter().map(|policy| &policy.origin).ne(old_policies);
        let previous = std::mem::replace(&mut self.generation, generation.clone());
        self.epoch += 1;
        self.meter.note_generation(&generation, self.services.store.now());

        self.dependents.clear();
        let controls = self.services.store.controls();
        for (id, want) in &generation.envs {
            self.update_slot(id, want, &controls, have_policies_changed);
            // A removal that looked like an accident goes ahead once it no longer does, as when its pull request closes.
            if matches!(want.wanted, Wanted::Removed(None))
                && let Some(Wanted::Removed(Some(_))) = previous.envs.get(id).map(|env| &env.wanted)
            {
                self.wake(id);
            }
            if let Some(blueprint) = generation.blueprint(id) {
                for other in blueprint.waits_for() {
                    self.dependents.entry(other).or_default().push(id.clone());
                }
            }
        }
        if self.slots.len() > generation.envs.len() {
            self.drop_unwanted_slots();
        }
        self.wake_blocked();
    }

    fn update_slot(&mut self, id: &EnvId, want: &WantedEnv, controls: &Controls, have_policies_changed: bool) {
        let is_new = !self.slots.contains_key(id);
        let slot = self.slots.entry(id.clone()).or_default();

        let fingerprint = want.wanted.fingerprint();
        let has_changed = fingerprint.is_some() && fingerprint != slot.fingerprint;
        slot.fingerprint = fingerprint;
        if has_changed {
            slot.failures = 0;
            slot.cancel_run_if(|running| running.job.converge);
        }
        // A change to other files cancels no run, since most such commits turn out to change nothing.
        let surroundings = self.generation.watched_modules_digest(id);
        let may_have_changed = surroundings.is_some() && surroundings != slot.surroundings;
        slot.surroundings = surroundings;

        // A pending rollback runs even if the spec has errors.
        let has_pending_rollback = is_new && matches!(controls.run_mode(id, want), RunMode::RollBack(_));
        let may_pass_now = have_policies_changed && slot.failures > 0;
        if has_changed || may_have_changed || has_pending_rollback || may_pass_now {
            self.wake(id);
        }
        if is_new {
            self.schedule_drift_check(id);
            for (item, revision) in self.touched_before_start.remove(id).unwrap_or_default() {
                self.touch(id.clone(), item, revision);
            }
        }
    }

    /// Drops the slots of environments that the generation does not have. A slot stays until its run ends, because the
    /// run must end before a rename moves the record to its new name.
    fn drop_unwanted_slots(&mut self) {
        self.slots.retain(|id, slot| {
            if self.generation.envs.contains_key(id) {
                return true;
            }
            slot.cancel_run_if(|_| true);
            // If the environment comes back as it was, that counts as a change.
            slot.fingerprint = None;
            slot.running.is_some()
        });
    }

    fn schedule_drift_check(&mut self, id: &EnvId) {
        if !self.is_daemon {
            return;
        }
        let Some(slot) = self.slots.get_mut(id) else {
            return;
        };
        // Under `--observe` nothing is recorded, so the drift settings come from Git.
        let drift = if self.services.observed.is_some() {
            self.generation.blueprint(id).map(|blueprint| blueprint.drift.clone())
        } else {
            self.services.store.env(id).map(|record| record.drift.clone())
        };
        slot.drift_at = drift.and_then(|drift| next_drift_check(id, &drift, self.services.store.now()));
        self.timers.set(id, slot.drift_at);
    }

    fn fire_timers(&mut self) {
        let now = self.services.store.now();
        if is_from_the_future(std::mem::replace(&mut self.last_time, now), now) {
            self.restart_timers();
        }
        while let Some((time, id)) = self.timers.pop_due(now) {
            if let Some(slot) = self.slots.get_mut(&id) {
                slot.fire_timer(time);
                self.ready.insert(id);
            }
        }
    }

    /// Runs every environment once, because its timers were set by a clock that was far ahead. Each run sets new ones.
    fn restart_timers(&mut self) {
        self.timers = Timers::default();
        let ids: Vec<EnvId> = self.slots.keys().cloned().collect();
        for id in &ids {
            self.wake(id);
        }
    }

    fn start_runs(&mut self) {
        for id in std::mem::take(&mut self.ready) {
            if self.is_running_under_previous_name(&id) {
                self.ready.insert(id);
                continue;
            }
            let Some(slot) = self.slots.get_mut(&id).filter(|slot| slot.running.is_none()) else {
                continue;
            };
            let Some(mut running) = slot.take_job(self.epoch, self.services.tools.shutdown.child_token()) else {
                continue;
            };
            running.job.approve_all = self
                .waiters
                .iter()
                .any(|waiter| waiter.approves_all(&id, &self.generation));
            slot.running = Some(running.clone());
            self.spawn_run(id, running);
        }
    }

    fn is_running_under_previous_name(&self, id: &EnvId) -> bool {
        let previous = self.generation.envs.get(id).and_then(|want| want.renamed_from.as_ref());
        previous
            .and_then(|previous| self.slots.get(previous))
            .is_some_and(|slot| slot.running.is_some())
    }

    fn spawn_run(&mut self, id: EnvId, running: Running) {
        let services = self.services.clone();
        let generation = self.generation.clone();
        let latest = self.generations.clone();
        let queue = self.queues.queue_for(generation.blueprint(&id), running.is_background);
        let env = id.clone();
        let run = self.runs.spawn(async move {
            let Running {
                job,
                touched,
                superseded,
                ..
            } = running;
            let Some(turn) = superseded.run_until_cancelled(queue.wait_for_turn()).await else {
                return Outcome {
                    tried_to_converge: job.converge,
                    ..Outcome::default()
                };
            };
            // The work is boxed, so that a run which only waits for its turn takes little memory.
            if services.observed.is_some() {
                return turn.run(Box::pin(observe(&services, &generation, &env))).await;
            }
            let request = RunRequest {
                id: &env,
                job,
                generation: &generation,
                latest,
                touched: &touched,
                superseded,
                turn: turn.clone(),
            };
            turn.run(Box::pin(apply::attempt(&services, request))).await
        });
        self.env_of_run.insert(run.id(), id);
    }

    fn finish_run(&mut self, ended: Result<(task::Id, Outcome), JoinError>) {
        let task = match &ended {
            Ok((task, _)) => *task,
            Err(error) => error.id(),
        };
        let Some(id) = self.env_of_run.remove(&task) else {
            return;
        };
        let outcome = match ended {
            Ok((_, outcome)) => outcome,
            Err(_) => self.record_panic(&id),
        };
        let Some(running) = self.slots.get_mut(&id).and_then(|slot| slot.running.take()) else {
            return;
        };
        let state = self
            .services
            .store
            .env(&id)
            .map_or(State::Success, |record| record.state);
        let kind = if running.job.converge { "sync" } else { "drift" };
        self.meter.note_run(kind, state, running.started.elapsed());

        self.schedule_next_run(&id, &running, &outcome);
        self.wake_others(&id, &running, &outcome);
        self.schedule_drift_check(&id);
        self.ready.insert(id);
    }

    fn schedule_next_run(&mut self, id: &EnvId, running: &Running, outcome: &Outcome) {
        let Some(slot) = self.slots.get_mut(id) else {
            return;
        };
        slot.requeue_if_preempted(running, outcome);
        if outcome.tried_to_converge && !running.was_preempted() {
            let retry_at = outcome
                .retry
                .map(|retry| self.services.store.now() + retry.delay(slot.failures));
            slot.failures = if outcome.retry.is_some() { slot.failures + 1 } else { 0 };
            if self.is_daemon {
                slot.retry_at = [retry_at, outcome.wake_at].into_iter().flatten().min();
                self.timers.set(id, slot.retry_at);
            }
            self.blocked.remove(id);
        }
        if self.is_daemon {
            slot.recheck_at = outcome.recheck_at;
            self.timers.set(id, slot.recheck_at);
        }
    }

    fn wake_others(&mut self, id: &EnvId, running: &Running, outcome: &Outcome) {
        if outcome.waits_for_others {
            if running.epoch == self.epoch {
                self.blocked.insert(id.clone());
            } else {
                // What the run waits for may have happened during the run.
                self.wake(id);
            }
        }
        if outcome.progressed {
            self.epoch += 1;
            let mut others: Vec<EnvId> = self.blocked.extract_if(.., |other| other != id).collect();
            others.extend(self.dependents.get(id).into_iter().flatten().cloned());
            for other in &others {
                self.wake(other);
            }
        }
    }

    /// Records a run's panic as a failure. A panic fails only the run in which it happened.
    fn record_panic(&self, id: &EnvId) -> Outcome {
        let store = &self.services.store;
        if self.services.observed.is_none()
            && let Some(record) = store.env(id)
        {
            let mut record = Arc::unwrap_or_clone(record);
            progress::set_state(
                &mut record,
                State::Failed,
                "the run met a fault in trueup itself; please report it",
            );
            let _ = store.save_env(&record);
        }
        Outcome {
            retry: Some(Retry::Seldom),
            ..Outcome::converging()
        }
    }

    fn release_waiters(&mut self) {
        let is_finished = |waiter: &mut Waiter| {
            let mut slots = waiter.envs.iter().filter_map(|id| self.slots.get(id));
            waiter.is_abandoned() || !slots.any(|slot| waiter.waits_for(slot))
        };
        for waiter in self.waiters.extract_if(.., is_finished) {
            let _ = waiter.done.send(());
        }
    }
}
