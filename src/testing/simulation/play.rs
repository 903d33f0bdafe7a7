//! Performs a story's steps against a daemon, and then stops all faults and checks that the daemon settles.

use std::fmt;

use chrono::TimeDelta;
use tempfile::TempDir;

use super::daemon::{Daemon, REPOSITORY};
use super::declared::STAGES;
use super::judge::{Rule, difference};
use super::machine::{self, Condition, Tally, world};
use super::repository::Repository;
use super::rescues::{Rescue, Snapshot};
use super::story::{Step, Story};
use super::view::View;
use crate::app::ApprovalDecision;
use crate::base::{Limits, Timestamp};
use crate::model::record::State;

/// A daemon that makes more calls to providers than this, with no outside event, is in an endless loop.
const MAX_CALLS: usize = 1000;
/// The daemon must settle within this many rounds. Each round is an approval or a wait for the longest retry delay.
const MAX_ROUNDS: usize = 12;
const LONGEST_RETRY_MINUTES: i64 = 31;

/// The outcome of one story.
pub struct Verdict {
    pub seed: u64,
    pub breach: Option<(Rule, String)>,
    pub log: Vec<String>,
    pub tally: Tally,
}

/// Plays a story on a new thread, because the simulated machine is thread-local.
///
/// With `sabotage`, the mock provider makes the daemon break that rule, which shows that the judge notices a breach.
pub fn play(story: &Story, sabotage: Option<Rule>) -> Verdict {
    let run = || {
        machine::install(story.seed, sabotage);

        if std::panic::catch_unwind(|| Player::new(story).play()).is_err() {
            world(|world| world.judge.record_breach(Rule::Settles, "a panic".into()));
        }
        world(|world| Verdict {
            seed: story.seed,
            breach: world.judge.breach.take(),
            log: std::mem::take(&mut world.log),
            tally: world.tally,
        })
    };
    let thread = std::thread::Builder::new().stack_size(Limits::STACK_BYTES);
    std::thread::scope(|scope| thread.spawn_scoped(scope, run).unwrap().join().unwrap())
}

pub struct Player<'s> {
    pub story: &'s Story,
    pub daemon: Option<Daemon>,
    pub repository: Repository,
    /// Each branch's commit when the daemon last found it.
    pub fetched: [Option<usize>; 2],
    /// The plans that were last approved, each with its environment.
    pub approved: Vec<(String, String)>,
    pub snapshot: Option<Snapshot>,
    /// Whether a snapshot of the state folder has been restored, and no daemon has started on that folder since.
    pub is_restore_unnoticed: bool,
    /// The latest time that the clock has shown.
    latest: Timestamp,
    pub home: TempDir,
}

/// Adds a line to the log that a failed story prints.
pub fn say(text: impl fmt::Display) {
    world(|world| world.log.push(text.to_string()));
}

fn has_breach() -> bool {
    world(|world| world.judge.breach.is_some())
}

impl<'s> Player<'s> {
    fn new(story: &'s Story) -> Self {
        // Prefer a folder in memory, because on a disk most of the time would go to fsync.
        let home = tempfile::tempdir_in("/dev/shm")
            .or_else(|_| tempfile::tempdir())
            .unwrap();
        Daemon::configure(home.path(), "");
        let repository = Repository::new(&home.path().join(REPOSITORY));
        Self {
            story,
            daemon: None,
            repository,
            fetched: [None; 2],
            approved: Vec::new(),
            snapshot: None,
            is_restore_unnoticed: false,
            latest: Timestamp::default(),
            home,
        }
    }

    fn play(mut self) {
        for step in &self.story.steps {
            if has_breach() {
                return;
            }
            self.perform(step);
        }
        if !has_breach() {
            self.settle();
        }
    }

    fn perform(&mut self, step: &Step) {
        match step {
            Step::Push { stage, commit, said } => {
                say(format_args!("push commit {commit} to {}: {said}", STAGES[*stage]));
                self.repository.push(&self.story.history, *stage, *commit);
            }
            Step::DeleteBranch(stage) => {
                say(format_args!("delete the branch {}", STAGES[*stage]));
                self.repository.delete_branch(*stage);
            }
            Step::Reach(is_reachable) => {
                say(if *is_reachable {
                    "the repository is up"
                } else {
                    "the repository is down"
                });
                self.repository.is_reachable = *is_reachable;
            }
            Step::Fetch => self.fetch(),
            Step::Work(calls) => self.work(*calls),
            Step::Arm(fault, chances) => world(|world| world.armed.push((*fault, *chances))),
            Step::Kill if self.daemon.is_none() => {}
            Step::Kill => {
                say("kill -9");
                world(|world| world.condition = Condition::Dead);
            }
            Step::Meddle(meddling, item) => {
                if let Some(place) = world(|world| world.target.meddle(*meddling, item)) {
                    say(format_args!("by hand: {meddling:?} {place}"));
                }
            }
            Step::Suspend(is_suspended) => self.suspend(*is_suspended),
            Step::Approve => _ = self.decide(ApprovalDecision::Approve),
            Step::Reject => _ = self.decide(ApprovalDecision::Reject),
            Step::Jump(minutes) => self.jump(*minutes),
            Step::Rescue(rescue) => self.rescue(*rescue),
        }
        self.drop_dead_daemon();
    }

    /// Drops the daemon if it has died. It stays down until the next fetch, so that Git can move on without it.
    fn drop_dead_daemon(&mut self) {
        if world(|world| world.condition == Condition::Dead) {
            self.daemon = None;
            world(|world| {
                world.condition = Condition::Sound;
                world.tally.crashes += 1;
            });
        }
    }

    /// Starts the daemon if it is down. Returns false if a fault killed it as it started.
    fn ensure_started(&mut self) -> bool {
        while self.daemon.is_none() || self.declare_restore() {
            say("start");
            match Daemon::start(self.home.path()) {
                Ok(daemon) => self.daemon = Some(daemon),
                Err(error) => {
                    assert!(world(|world| world.condition != Condition::Sound), "{error}");
                    world(|world| world.condition = Condition::Dead);
                    return false;
                }
            }
        }
        true
    }

    /// Makes the daemon fetch, and shows the judge what it found.
    fn fetch(&mut self) {
        if !self.ensure_started() {
            return;
        }
        say("fetch");
        let daemon = self.daemon.as_ref().unwrap();
        let history = &self.story.history;
        let has_recorded =
            self.repository.offer(|| daemon.fetch()) || world(|world| world.condition == Condition::Sound);
        let heads = if has_recorded && self.repository.is_reachable {
            self.repository.heads
        } else {
            [None; 2]
        };
        let mut is_rewritten = false;
        for (head, fetched) in heads.iter().zip(&mut self.fetched) {
            let Some(new) = *head else { continue };
            if let Some(old) = *fetched
                && !history.ancestors(new).contains(&old)
            {
                is_rewritten = true;
            }
            *fetched = Some(new);
        }
        let view = View {
            branches: heads.map(|head| Some(history.0[head?].declared.clone())),
        };
        world(|world| world.judge.note_fetch(view, is_rewritten));
        daemon.run_until_idle();
    }

    /// Answers up to `calls` of the calls that the daemon makes to providers.
    fn work(&mut self, calls: usize) {
        for made in 0..calls {
            self.drop_dead_daemon();
            if made > MAX_CALLS {
                world(|world| world.judge.record_breach(Rule::Settles, "calls never stop".into()));
            }
            if has_breach() || !world(|world| world.answer_one()) {
                return;
            }
            if let Some(daemon) = &self.daemon {
                daemon.run_until_idle();
            }
        }
    }

    fn jump(&mut self, minutes: i64) {
        say(format_args!("the clock jumps {minutes} minutes"));
        world(|world| {
            self.latest = self.latest.max(world.now);
            world.now += TimeDelta::minutes(minutes);
        });
        if let Some(daemon) = &self.daemon {
            daemon.wake();
        }
    }

    fn suspend(&mut self, is_suspended: bool) {
        let Some(daemon) = &self.daemon else { return };
        if daemon.suspend(is_suspended) {
            say(if is_suspended { "suspend --all" } else { "resume --all" });
            world(|world| world.judge.is_suspended = is_suspended);
        } else if !is_suspended {
            // A request whose write fails is reported as an error, but may take effect once the disk works again.
            world(|world| world.judge.is_suspended = false);
        }
        daemon.run_until_idle();
    }

    /// Approves or rejects every plan that `status` shows. Returns whether there was one.
    fn decide(&mut self, decision: ApprovalDecision) -> bool {
        let Some(daemon) = &self.daemon else { return false };
        let mut has_decided = false;
        self.approved.clear();
        for env in daemon.status() {
            for resource in &env.resources {
                for plan in &resource.plans {
                    say(format_args!(
                        "{decision:?} {}/{}: {}",
                        env.name, resource.name, resource.message
                    ));
                    let is_recorded = daemon.decide(&env.name, plan, decision);
                    world(|world| match decision {
                        ApprovalDecision::Reject if !is_recorded => {}
                        ApprovalDecision::Reject => world.judge.note_rejection(&env.name, plan),
                        _ => {
                            world.tally.approvals += 1;
                            self.approved.push((env.name.clone(), plan.clone()));
                            world.judge.note_approval(&env.name, plan, resource.changes.clone());
                        }
                    });
                    daemon.run_until_idle();
                    has_decided = true;
                }
            }
        }
        has_decided
    }

    /// Checks that the daemon settles. The daemon now gets only approvals and time, so a run that it forgot stays
    /// undone.
    fn settle(&mut self) {
        say("peace");
        let minutes_behind = world(|world| {
            world.armed.clear();
            if world.condition == Condition::DiskFailed {
                world.condition = Condition::Sound;
            }
            (self.latest - world.now).num_minutes()
        });
        self.drop_dead_daemon();
        self.fetch();
        self.suspend(false);
        self.request_for_each_env(Rescue::Resume);
        let mut unsettled = None;
        for round in 0..MAX_ROUNDS {
            self.work(usize::MAX);
            unsettled = self.unsettled();
            if unsettled.is_none() || has_breach() {
                break;
            }
            // If the daemon finds an unknown stamp only after it has started, it stops with an error that asks for a
            // restart.
            let asks_for_restart = unsettled
                .as_ref()
                .is_some_and(|(_, what)| what.contains("start trueup again"));
            if asks_for_restart && world(|world| world.judge.incidents.has_lost_memory) {
                self.stop();
                self.fetch();
            } else if !self.decide(ApprovalDecision::Approve) {
                // A clock that was set back may have to catch up before a retry is due.
                let catch_up = if round < 2 { 0 } else { minutes_behind.max(0) };
                self.jump(LONGEST_RETRY_MINUTES + catch_up);
            }
        }
        if let Some((rule, what)) = unsettled.or_else(|| self.sync_again()) {
            world(|world| world.judge.record_breach(rule, what));
        }
    }

    /// Returns the rule that would be broken if the story ended now.
    fn unsettled(&self) -> Option<(Rule, String)> {
        let status = self.daemon.as_ref().unwrap().status();
        let mut stuck = Vec::new();
        for env in &status {
            if env.state != State::Success || env.drifted {
                stuck.push(format!(
                    "{} stays {}, drifted: {}; {}",
                    env.name, env.state, env.drifted, env.message
                ));
            }
        }
        if !stuck.is_empty() {
            return Some((Rule::Settles, stuck.join("\n")));
        }
        for name in self.story.ending.keys() {
            if !status.iter().any(|env| env.name == *name) {
                return Some((Rule::Settles, format!("`status` lacks {name}")));
            }
        }
        let (rule, what) = world(|world| difference(&self.story.ending, &world.target))?;
        if rule == Rule::NotOrphaned && world(|world| world.judge.incidents.may_leave_orphans()) {
            return None;
        }
        Some((rule, what))
    }

    /// Syncs once more, and returns a breach if that sync changes anything.
    fn sync_again(&mut self) -> Option<(Rule, String)> {
        say("a second sync");
        let effects_before = world(|world| world.tally.effects);
        let sync = self.daemon.as_ref().unwrap().begin_sync();
        self.work(usize::MAX);
        let is_quiet = sync.is_finished() && world(|world| world.tally.effects) == effects_before;
        if is_quiet {
            self.unsettled()
        } else {
            Some((Rule::Settles, "a second sync changed something".into()))
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in &self.log {
            writeln!(f, "  {line}")?;
        }
        match &self.breach {
            Some((rule, what)) => write!(f, "seed {} breaks {rule:?}: {what}", self.seed),
            None => write!(f, "seed {} is clean", self.seed),
        }
    }
}
