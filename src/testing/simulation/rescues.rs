//! Performs what an operator does in a hurry, or after a disaster.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::daemon::{Daemon, STATE};
use super::declared::WRONG_PATH;
use super::machine::{Condition, world};
use super::play::{Player, say};
use crate::app::{ApprovalDecision, Request};
use crate::model::plan::{Action, Change};

const SNAPSHOT: &str = "snapshot";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rescue {
    /// Runs `trueup approve ENV` as somebody who expects no delete.
    ApproveUnread,
    /// Runs `trueup approve ENV --yes`.
    ApproveWhateverWaits,
    /// Rejects the plans that were last approved.
    RejectTooLate,
    /// Rolls back a random choice of the environments.
    RollBack,
    /// Resumes each environment.
    Resume,
    /// Forgets each environment that Git no longer declares.
    Forget,
    /// Stops the daemon, and copies its state folder.
    Snapshot,
    /// Puts the copy from `Snapshot` back.
    Restore,
    LoseState,
    /// Loses the state folder, and gives the first daemon on the new folder a `source.path` with no specs.
    LoseStateAndMisread,
}

/// What the world was like when the state folder was copied.
#[derive(Clone)]
pub struct Snapshot {
    rolled_back: BTreeSet<String>,
    newest_object: u32,
    fetched: [Option<usize>; 2],
}

impl Player<'_> {
    pub fn rescue(&mut self, rescue: Rescue) {
        match rescue {
            Rescue::ApproveUnread => self.approve_unnamed(ApprovalDecision::Approve, |change| {
                !matches!(change.action, Action::Replace | Action::Delete)
            }),
            Rescue::ApproveWhateverWaits => {
                self.approve_unnamed(ApprovalDecision::ApproveWhateverWaits, |change| {
                    change.deleted_with.is_none()
                });
            }
            Rescue::RejectTooLate => self.reject_already_approved_plans(),
            Rescue::RollBack | Rescue::Resume | Rescue::Forget => self.request_for_each_env(rescue),
            Rescue::Snapshot => self.take_snapshot(),
            Rescue::Restore => self.restore(),
            Rescue::LoseState => self.lose_state(),
            Rescue::LoseStateAndMisread => {
                self.lose_state();
                say("a sync with the wrong `source.path`");
                Daemon::configure(self.home.path(), WRONG_PATH);
                if let Ok(daemon) = Daemon::start(self.home.path()) {
                    self.repository.offer(|| daemon.fetch());
                }
                Daemon::configure(self.home.path(), "");
                self.stop();
            }
        }
    }

    /// Approves without naming a plan. `is_meant` says which changes the operator agrees to without reading them.
    fn approve_unnamed(&self, decision: ApprovalDecision, is_meant: fn(&Change) -> bool) {
        let Some(daemon) = &self.daemon else { return };
        for env in daemon
            .status()
            .iter()
            .filter(|env| env.resources.iter().any(|one| !one.plans.is_empty()))
        {
            let is_taken = daemon.ask(|requester| Request::ApproveOrReject {
                env: env.name.clone(),
                plans: Vec::new(),
                decision,
                requester,
            });
            say(format_args!(
                "{decision:?} {}, naming no plan; taken: {is_taken}",
                env.name
            ));
            for resource in &env.resources {
                let meant: Vec<Change> = resource
                    .changes
                    .iter()
                    .filter(|change| is_meant(change))
                    .cloned()
                    .collect();
                for plan in &resource.plans {
                    world(|world| world.judge.note_approval(&env.name, plan, meant.clone()));
                }
            }
        }
        daemon.run_until_idle();
    }

    fn reject_already_approved_plans(&mut self) {
        let Some(daemon) = &self.daemon else { return };
        for (env, plan) in std::mem::take(&mut self.approved) {
            if daemon.decide(&env, &plan, ApprovalDecision::Reject) {
                say(format_args!("Reject {env}, after its approval"));
                world(|world| world.judge.note_rejection(&env, &plan));
            }
        }
        daemon.run_until_idle();
    }

    pub fn request_for_each_env(&self, rescue: Rescue) {
        let Some(daemon) = &self.daemon else { return };
        for view in daemon.status() {
            let env = view.name.clone();
            let resources = Default::default();
            let is_taken = match rescue {
                Rescue::RollBack if self.story.is_scripted || world(|world| world.rng.u8(..3) > 0) => {
                    daemon.ask(|requester| Request::Rollback {
                        env,
                        to: None,
                        resources,
                        requester,
                    })
                }
                Rescue::Resume => daemon.ask(|requester| Request::Resume {
                    env: Some(env),
                    requester,
                }),
                Rescue::Forget if view.removed => daemon.ask(|requester| Request::Forget {
                    env,
                    resources,
                    requester,
                }),
                _ => false,
            };
            if is_taken {
                say(format_args!("{rescue:?} {}", view.name));
                world(|world| {
                    world.tally.rescues += 1;
                    match rescue {
                        Rescue::RollBack => world.judge.incidents.note_rollback(&view.name),
                        // One environment can be resumed while `suspend --all` is in force.
                        Rescue::Resume => {
                            world.judge.is_suspended = false;
                            world.judge.incidents.note_resume(&view.name);
                        }
                        _ => world.judge.incidents.note_left_running(),
                    }
                });
            }
        }
        daemon.run_until_idle();
    }

    fn take_snapshot(&mut self) {
        self.stop();
        let (state, copy) = (self.home.path().join(STATE), self.home.path().join(SNAPSHOT));
        if state.exists() {
            say("a snapshot of the state folder");
            replace_folder(&copy, &state);
            let (newest_object, rolled_back) =
                world(|world| (world.target.newest(), world.judge.incidents.rolled_back.clone()));
            self.snapshot = Some(Snapshot {
                rolled_back,
                newest_object,
                fetched: self.fetched,
            });
        }
    }

    fn restore(&mut self) {
        let Some(Snapshot {
            rolled_back,
            newest_object,
            fetched,
        }) = self.snapshot.clone()
        else {
            return;
        };
        say("the snapshot is put back");
        self.stop();
        replace_folder(&self.home.path().join(STATE), &self.home.path().join(SNAPSHOT));
        self.fetched = fetched;
        self.is_restore_unnoticed = true;
        world(|world| {
            world.tally.rescues += 1;
            world.shows_rewind = false;
            world.target.lose_states_after(newest_object);
            world.judge.lose_memory();
            world.judge.incidents.rolled_back = rolled_back;
        });
    }

    /// Tells trueup, as an operator would, that the state folder was restored from a snapshot, unless a stamp has
    /// already revealed that. Returns whether the daemon must start again.
    pub fn declare_restore(&mut self) -> bool {
        if !std::mem::take(&mut self.is_restore_unnoticed) || world(|world| world.shows_rewind) {
            return false;
        }
        say("no stamp shows that, so the operator does");
        self.stop();
        fs::remove_file(self.home.path().join(STATE).join("writes")).unwrap();
        true
    }

    fn lose_state(&mut self) {
        say("the state folder is lost");
        self.stop();
        let _ = fs::remove_dir_all(self.home.path().join(STATE));
        self.fetched = [None; 2];
        self.snapshot = None;
        self.is_restore_unnoticed = false;
        world(|world| {
            world.tally.rescues += 1;
            world.target.lose_states_after(0);
            world.judge.lose_memory();
        });
    }

    /// Ends the daemon at once, with no cleanup.
    pub fn stop(&mut self) {
        world(|world| world.condition = Condition::Dead);
        self.daemon = None;
        world(|world| world.condition = Condition::Sound);
    }
}

fn replace_folder(to: &Path, from: &Path) {
    let _ = fs::remove_dir_all(to);
    for entry in ignore::WalkBuilder::new(from).standard_filters(false).build().flatten() {
        let copy = to.join(entry.path().strip_prefix(from).unwrap());
        if entry.path().is_dir() {
            fs::create_dir_all(&copy).unwrap();
            fs::set_permissions(copy, entry.metadata().unwrap().permissions()).unwrap();
        } else {
            fs::copy(entry.path(), copy).unwrap();
        }
    }
}
