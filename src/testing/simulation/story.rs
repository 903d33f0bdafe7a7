//! Turns a seed into a story: the steps that will happen to a daemon. The story is complete before the daemon starts.
//!
//! The writer draws a series of events, and turns each into a few steps. The order of its random draws must not change.

use super::declared::{Declared, STAGES};
use super::edits::{Edit, Editor, put_right};
use super::history::History;
use super::machine::Fault;
use super::rescues::Rescue;
use super::target::Meddling;

/// How many events a short story has.
const EVENTS: std::ops::RangeInclusive<usize> = 6..=14;
/// Stories with this seed or a higher one are four times as long.
pub const FIRST_LONG_SEED: u64 = 1000;
const MAX_ENVS: usize = 5;

/// One thing that the player does.
#[derive(Clone)]
pub enum Step {
    Push {
        stage: usize,
        commit: usize,
        /// What the commit does, for the log.
        said: String,
    },
    DeleteBranch(usize),
    /// Sets whether the repository can be reached.
    Reach(bool),
    Fetch,
    /// Lets this many calls to providers through, in a random order.
    Work(usize),
    /// Arms a fault, which strikes after it has let this many chances pass.
    Arm(Fault, usize),
    Kill,
    /// Changes the item with this name by hand.
    Meddle(Meddling, String),
    /// Suspends or resumes every environment.
    Suspend(bool),
    Approve,
    Reject,
    /// Moves the clock by this many minutes.
    Jump(i64),
    Rescue(Rescue),
}

pub struct Story {
    pub seed: u64,
    /// Whether the story is one of the `scripts`, in which a rollback covers every environment and not a random few.
    pub is_scripted: bool,
    pub history: History,
    pub steps: Vec<Step>,
    /// What both branches declare after the last step.
    pub ending: Declared,
}

/// Something that happens in a story, which takes one or more steps.
#[derive(Clone, Copy)]
enum Event {
    Commit(Edit),
    Merge,
    ForcePush,
    Revert,
    Outage,
    Fault(Fault),
    Kill,
    Meddle,
    Suspend,
    Approve,
    Reject,
    Jump,
    Rescue(Rescue),
    /// Somebody else puts an object into a container, such as a Namespace, and Git then asks to delete that container.
    ForeignObjectInContainer,
    /// An environment is given an object whose container is being deleted.
    AddToDeletedContainer,
    MoveAndRollBack,
    /// An object moves in a commit that also has an error.
    MoveAndBreak,
    RenameAndRevert,
}

/// The events that any story may have, each with its relative frequency.
const WEIGHTS: [(Event, usize); 30] = [
    (Event::Commit(Edit::AddEnv), 2),
    (Event::Commit(Edit::RemoveEnv), 4),
    (Event::Commit(Edit::RenameEnv), 3),
    (Event::Commit(Edit::AddResource), 2),
    (Event::Commit(Edit::RemoveResource), 3),
    (Event::Commit(Edit::RenameResource), 2),
    (Event::Commit(Edit::AddItem), 3),
    (Event::Commit(Edit::ChangeItem), 3),
    (Event::Commit(Edit::RemoveItem), 4),
    (Event::Commit(Edit::EmptyResource), 1),
    (Event::Commit(Edit::MoveObject), 6),
    (Event::Commit(Edit::MoveResource), 2),
    (Event::Commit(Edit::ChangeRules), 2),
    (Event::Commit(Edit::ChangeCluster), 1),
    (Event::Commit(Edit::Depend), 2),
    (Event::Commit(Edit::Break), 3),
    (Event::Commit(Edit::Mend), 3),
    (Event::Merge, 4),
    (Event::ForcePush, 3),
    (Event::Revert, 3),
    (Event::Outage, 2),
    (Event::Fault(Fault::Crash), 5),
    (Event::Fault(Fault::FullDisk), 1),
    (Event::Fault(Fault::ProviderError), 4),
    (Event::Kill, 1),
    (Event::Meddle, 5),
    (Event::Suspend, 1),
    (Event::Approve, 5),
    (Event::Reject, 1),
    (Event::Jump, 3),
];

/// The further events that a story with an even seed may have, each with its relative frequency.
const INCIDENTS: [(Event, usize); 17] = [
    (Event::AddToDeletedContainer, 4),
    (Event::MoveAndRollBack, 4),
    (Event::MoveAndBreak, 4),
    (Event::Commit(Edit::ChangeHook), 4),
    (Event::Commit(Edit::RenameCarelessly), 3),
    (Event::RenameAndRevert, 4),
    (Event::ForeignObjectInContainer, 6),
    (Event::Rescue(Rescue::ApproveUnread), 4),
    (Event::Rescue(Rescue::ApproveWhateverWaits), 4),
    (Event::Rescue(Rescue::RejectTooLate), 4),
    (Event::Rescue(Rescue::RollBack), 6),
    (Event::Rescue(Rescue::Resume), 3),
    (Event::Rescue(Rescue::Forget), 2),
    (Event::Rescue(Rescue::Snapshot), 2),
    (Event::Rescue(Rescue::Restore), 3),
    (Event::Rescue(Rescue::LoseState), 1),
    (Event::Rescue(Rescue::LoseStateAndMisread), 1),
];

struct Writer {
    editor: Editor,
    history: History,
    /// The newest commit of each stage.
    heads: [usize; 2],
    /// The stage that most of the story is about, so that its events affect each other.
    focus: usize,
    is_cut_off: bool,
    is_suspended: bool,
    steps: Vec<Step>,
}

impl Story {
    pub fn of(seed: u64) -> Self {
        let mut editor = Editor::new(seed);
        let focus = editor.rng.usize(..2);
        let mut writer = Writer {
            editor,
            history: History::default(),
            heads: [0, 0],
            focus,
            is_cut_off: false,
            is_suspended: false,
            steps: Vec::new(),
        };
        writer.begin();
        let events = writer.choose_possible_events();
        let length_factor = if seed < FIRST_LONG_SEED { 1 } else { 4 };
        let event_count = writer.editor.rng.usize(EVENTS) * length_factor;
        for _ in 0..event_count {
            let event = *writer.editor.rng.choice(&events).unwrap();
            writer.add_event(event);
        }
        let ending = writer.end();
        Self {
            seed,
            is_scripted: false,
            history: writer.history,
            steps: writer.steps,
            ending,
        }
    }
}

impl Writer {
    /// Starts both branches with two environments, which most stories then deploy.
    fn begin(&mut self) {
        let mut declared = Declared::new();
        let stages = [self.focus, self.editor.rng.usize(..2)];
        let said = stages
            .map(|stage| self.editor.edit(Edit::AddEnv, &mut declared, stage).unwrap())
            .join("; ");
        let first = self.history.add(Vec::new(), declared);
        self.push(0, first, said);
        self.push(1, first, "the same".into());
        self.steps.push(Step::Fetch);
        if self.editor.rng.u8(..5) > 0 {
            self.steps
                .extend([Step::Work(usize::MAX), Step::Approve, Step::Work(usize::MAX)]);
        }
        if self.editor.has_incidents {
            self.steps
                .extend([Step::Rescue(Rescue::Snapshot), Step::Fetch, Step::Work(usize::MAX)]);
        }
    }

    /// Moves both branches to one commit that has no errors, and returns what it declares.
    fn end(&mut self) -> Declared {
        let ending = put_right(self.history.merged(self.heads[1], self.heads[0]));
        let last = self.history.add(self.heads.to_vec(), ending.clone());
        self.steps.push(Step::Reach(true));
        self.push(1, last, "merge, and put right whatever is wrong".into());
        self.push(0, last, "the same".into());
        ending
    }

    /// Returns the events that this story draws from, each repeated by its weight.
    ///
    /// Each story leaves out about half of the kinds of event, so that events of one kind can pile up.
    fn choose_possible_events(&mut self) -> Vec<Event> {
        let mut kinds = WEIGHTS.to_vec();
        if self.editor.has_incidents {
            kinds.extend(INCIDENTS);
        }
        let mut events = Vec::new();
        for (event, weight) in kinds {
            if self.editor.rng.bool() {
                events.extend(std::iter::repeat_n(event, weight));
            }
        }
        events.push(Event::Approve);
        events
    }

    fn add_event(&mut self, event: Event) {
        let stage = if self.editor.rng.u8(..4) == 0 {
            1 - self.focus
        } else {
            self.focus
        };
        let has_happened = self.add_steps_of(event, stage).is_some();
        // A fault is only armed here, so that it strikes during a later event.
        if has_happened && !matches!(event, Event::Fault(_)) {
            self.let_daemon_react();
        }
    }

    /// Adds the steps of an event. Returns `None` if the event cannot happen, or stops partway.
    fn add_steps_of(&mut self, event: Event, stage: usize) -> Option<()> {
        let head = self.heads[stage];
        match event {
            Event::Commit(edit) => self.commit(edit, stage, head, "")?,
            Event::Merge => self.merge(1 - stage, stage)?,
            Event::ForcePush => self.force_push(stage)?,
            Event::Revert => self.revert(stage)?,
            Event::RenameAndRevert => self.rename_and_revert(stage)?,
            Event::ForeignObjectInContainer => self.put_foreign_object_in_container(stage)?,
            Event::AddToDeletedContainer => self.add_to_deleted_container(stage)?,
            Event::MoveAndRollBack => {
                self.release(Edit::MoveObject, stage);
                self.steps.push(Step::Rescue(Rescue::RollBack));
            }
            Event::MoveAndBreak => {
                self.commit(Edit::MoveObject, stage, head, "")?;
                self.release(Edit::Break, stage);
                self.commit(Edit::Mend, stage, self.heads[stage], "");
            }
            Event::Rescue(Rescue::RejectTooLate) => {
                let calls = self.editor.rng.usize(..6);
                self.steps
                    .extend([Step::Approve, Step::Work(calls), Step::Rescue(Rescue::RejectTooLate)]);
            }
            Event::Rescue(rescue) => self.steps.push(Step::Rescue(rescue)),
            Event::Outage => {
                if self.editor.rng.bool() {
                    self.steps.push(Step::DeleteBranch(stage));
                } else {
                    self.steps.extend([Step::Reach(false), Step::Fetch]);
                    self.is_cut_off = true;
                }
            }
            Event::Fault(fault) => {
                let chance_limit = if fault == Fault::ProviderError { 6 } else { 12 };
                let chances = self.editor.rng.usize(..chance_limit);
                self.steps.push(Step::Arm(fault, chances));
            }
            Event::Kill => self.steps.push(Step::Kill),
            Event::Meddle => self.meddle(stage)?,
            Event::Suspend => {
                self.steps.push(Step::Suspend(true));
                self.is_suspended = true;
            }
            Event::Approve => self.steps.push(Step::Approve),
            Event::Reject => self.steps.push(Step::Reject),
            Event::Jump => {
                let minutes = self.editor.rng.choice([1, 11, 60, 60 * 24 * 40, -1, -90])?;
                self.steps.push(Step::Jump(minutes));
            }
        }
        Some(())
    }

    /// Sometimes ends a suspension or an outage, usually fetches, and then lets the daemon do some or all of its work.
    fn let_daemon_react(&mut self) {
        let rng = &mut self.editor.rng;
        if self.is_suspended && rng.u8(..3) == 0 {
            self.steps.push(Step::Suspend(false));
            self.is_suspended = false;
        }
        if self.is_cut_off && rng.u8(..3) == 0 {
            self.steps.push(Step::Reach(true));
            self.is_cut_off = false;
        }
        if rng.u8(..5) > 0 {
            self.steps.push(Step::Fetch);
        }
        let calls = if rng.bool() { usize::MAX } else { rng.usize(..8) };
        self.steps.push(Step::Work(calls));
    }

    /// Moves a branch back to an older commit, with a new commit on top if the edit can be made.
    fn force_push(&mut self, stage: usize) -> Option<()> {
        let head = self.heads[stage];
        let older = self.editor.rng.choice(self.history.ancestors(head))?;
        if older == head {
            return None;
        }
        let edit = self
            .editor
            .rng
            .choice([Edit::RemoveEnv, Edit::MoveObject, Edit::Mend])?;
        let preface = format!("force-push, from commit {older}: ");
        if self.commit(edit, stage, older, &preface).is_none() {
            self.push(stage, older, "force-push".into());
        }
        Some(())
    }

    fn rename_and_revert(&mut self, stage: usize) -> Option<()> {
        let rename = self.editor.rng.choice([Edit::RenameResource, Edit::RenameEnv])?;
        self.commit(rename, stage, self.heads[stage], "")?;
        self.steps.extend([Step::Fetch, Step::Work(usize::MAX)]);
        self.revert(stage);
        self.revert(1 - stage);
        Some(())
    }

    fn put_foreign_object_in_container(&mut self, stage: usize) -> Option<()> {
        let (outer, inner) = self.editor.rng.choice([("space", "inner-z"), ("owner", "dependant")])?;
        self.release(Edit::Add(outer), stage);
        self.steps.push(Step::Meddle(Meddling::Make, inner.into()));
        self.commit(Edit::Drop(outer), stage, self.heads[stage], "")
    }

    fn add_to_deleted_container(&mut self, stage: usize) -> Option<()> {
        let calls = self.editor.rng.usize(..10);
        for edit in [Edit::Drop("inner-a"), Edit::Drop("inner-b"), Edit::Add("space")] {
            self.release(edit, stage);
        }
        self.commit(Edit::Drop("space"), stage, self.heads[stage], "")?;
        self.steps.extend([Step::Fetch, Step::Work(calls)]);
        self.release(Edit::Add("inner-a"), stage);
        Some(())
    }

    /// Edits, deletes or makes an item by hand, and sometimes moves the clock on so that a drift check is due.
    fn meddle(&mut self, stage: usize) -> Option<()> {
        let meddling = self
            .editor
            .rng
            .choice([Meddling::Edit, Meddling::Delete, Meddling::Make])?;
        let items: Vec<&str> = match meddling {
            Meddling::Make => self.editor.objects().into(),
            Meddling::Edit | Meddling::Delete => {
                let declared = &self.history.0[self.heads[stage]].declared;
                let resources = declared.values().flat_map(|env| env.resources.values());
                resources
                    .flat_map(|resource| resource.items.keys().map(String::as_str))
                    .collect()
            }
        };
        let item = self.editor.rng.choice(items)?;
        self.steps.push(Step::Meddle(meddling, item.into()));
        if self.editor.rng.bool() {
            self.steps.push(Step::Jump(11));
        }
        Some(())
    }

    /// Commits an edit on top of `parent`, and pushes it. Returns `None` if three tries find nothing to edit, or if the
    /// result has too many environments.
    fn commit(&mut self, edit: Edit, stage: usize, parent: usize, preface: &str) -> Option<()> {
        let mut declared = self.history.0[parent].declared.clone();
        let said = (0..3).find_map(|_| self.editor.edit(edit, &mut declared, stage))?;
        if declared.len() > MAX_ENVS {
            return None;
        }
        let commit = self.history.add(vec![parent], declared);
        self.push(stage, commit, format!("{preface}{said}"));
        // An environment is removed only when neither branch declares it.
        if matches!(edit, Edit::RemoveEnv | Edit::MoveResource | Edit::RenameEnv) && self.editor.rng.u8(..3) > 0 {
            self.merge(stage, 1 - stage);
        }
        Some(())
    }

    /// Commits an edit if it can be made, and lets the daemon do all that it can.
    fn release(&mut self, edit: Edit, stage: usize) {
        self.commit(edit, stage, self.heads[stage], "");
        self.steps.extend([Step::Fetch, Step::Work(usize::MAX)]);
    }

    fn revert(&mut self, stage: usize) -> Option<()> {
        let head = self.heads[stage];
        let before = self.history.0[*self.history.0[head].parents.first()?].declared.clone();
        let commit = self.history.add(vec![head], before);
        self.push(stage, commit, format!("revert commit {head}"));
        Some(())
    }

    fn merge(&mut self, from: usize, into: usize) -> Option<()> {
        let theirs = self.heads[from];
        let ours = self.heads[into];
        if self.history.ancestors(ours).contains(&theirs) {
            return None;
        }
        let merged = self.history.merged(ours, theirs);
        let (how, commit) = match self.editor.rng.u8(..3) {
            0 => ("squash", self.history.add(vec![ours], merged)),
            1 if self.history.ancestors(theirs).contains(&ours) => ("fast-forward to", theirs),
            _ => ("merge", self.history.add(vec![ours, theirs], merged)),
        };
        self.push(into, commit, format!("{how} {}", STAGES[from]));
        Some(())
    }

    fn push(&mut self, stage: usize, commit: usize, said: String) {
        self.heads[stage] = commit;
        self.steps.push(Step::Push { stage, commit, said });
    }
}
