//! Works out the statuses of a commit on a stage's branch: one for all environments together, and one for each
//! environment that the commit changed or that is not in sync.

use std::cmp::Reverse;
use std::sync::Arc;

use super::EnvView;
use crate::base::text::{clip, count};
use crate::base::{Code, Diagnostic, EnvId};
use crate::model::record::{CommitState, CommitStatus, Controls, EnvRecord, SYNC_CONTEXT, State};
use crate::model::resolve::{Generation, Head, Wanted, WantedEnv};

/// The longest description that every forge accepts.
const MAX_DESCRIPTION_CHARS: usize = 140;

/// How many environments get a status of their own on one commit.
const MAX_ENVIRONMENT_STATUSES: usize = 20;

/// Returns the statuses that a commit should have, each with its context.
///
/// `heads` are the stages whose branches point at the commit. `records` must be sorted by id. `has_status` says whether
/// the commit already has a status with a given context.
pub fn commit_statuses(
    heads: &[&Head],
    generation: &Generation,
    records: &[Arc<EnvRecord>],
    controls: &Controls,
    has_status: &dyn Fn(&str) -> bool,
) -> Vec<(String, CommitStatus)> {
    let commit = StageCommit {
        heads,
        generation,
        records,
        controls,
        has_status,
    };
    let environments = commit.environments();
    let mut statuses = commit.environment_statuses(&environments.views);
    statuses.push((SYNC_CONTEXT.to_owned(), overall_status(heads, &environments)));
    statuses
}

/// A commit, with everything that its statuses depend on.
struct StageCommit<'a> {
    heads: &'a [&'a Head],
    generation: &'a Generation,
    records: &'a [Arc<EnvRecord>],
    controls: &'a Controls,
    has_status: &'a dyn Fn(&str) -> bool,
}

/// The environments of a commit's stages.
#[derive(Default)]
struct Environments {
    /// The environments that may need a status of their own.
    views: Vec<EnvView>,
    /// The number of other environments. They are all in sync.
    others_in_sync: usize,
}

impl StageCommit<'_> {
    /// Collects the environments of the commit's stages. Most are in sync and get no status of their own, so they are
    /// only counted, which is much cheaper than building their views.
    fn environments(&self) -> Environments {
        let mut environments = Environments::default();
        let mut synced_by_this_commit = 0;
        // The environments and the records are both sorted by id, so one pass over each matches them up.
        let mut records = self.records.iter().map(Arc::as_ref).peekable();
        for (id, declared) in &self.generation.envs {
            let is_in_stage = self.heads.iter().any(|head| head.stage == declared.stage);
            // A pull request's environment runs other code than this commit's.
            if !is_in_stage || declared.pull.is_some() || matches!(declared.wanted, Wanted::Kept) {
                continue;
            }
            while records.next_if(|record| record.id < *id).is_some() {}
            let record = records.next_if(|record| record.id == *id);

            if let Some(record) = record
                && is_in_sync(record, declared, self.generation)
                && !self.controls.envs.contains_key(id)
                && !(self.has_status)(&context_of(&id.project, &id.name))
            {
                if !self.changed(record) || synced_by_this_commit == MAX_ENVIRONMENT_STATUSES {
                    environments.others_in_sync += 1;
                    continue;
                }
                synced_by_this_commit += 1;
            }
            environments.views.push(self.view_of(id, declared, record));
        }
        environments
    }

    /// Returns whether this commit is the one that last changed an environment.
    fn changed(&self, record: &EnvRecord) -> bool {
        record.attempted_commit.is_some() && record.attempted_commit == self.heads[0].commit
    }

    /// Returns an environment's view, with its state adjusted to say how this commit fared there.
    fn view_of(&self, id: &EnvId, declared: &WantedEnv, record: Option<&EnvRecord>) -> EnvView {
        let mut view = EnvView::with_controls(self.controls, id, declared, record, self.generation);
        if view.rollback.is_some() {
            // The environment does not run this commit any more.
            view.state = State::Failed;
        } else if view.state == State::Suspended {
            // A suspension does not change a result that the commit already has.
            let without_suspension = EnvView::of(id, declared, record, self.generation);
            if without_suspension.state == State::Success || without_suspension.state.is_error() {
                return without_suspension;
            }
        }
        view
    }

    /// Returns the statuses of single environments. If there are too many, the statuses that already exist come first,
    /// because they must be kept up to date. The environments in the worst state come next.
    fn environment_statuses(&self, views: &[EnvView]) -> Vec<(String, CommitStatus)> {
        struct Candidate<'v> {
            view: &'v EnvView,
            context: String,
            already_exists: bool,
        }

        let mut candidates = Vec::new();
        for view in views {
            let context = context_of(&view.project, &view.name);
            let already_exists = (self.has_status)(&context);
            let was_changed = self.record_of(&view.id()).is_some_and(|record| self.changed(record));
            if already_exists || was_changed || view.removed || view.state != State::Success {
                candidates.push(Candidate {
                    view,
                    context,
                    already_exists,
                });
            }
        }
        candidates.sort_by_key(|candidate| Reverse((candidate.already_exists, candidate.view.state)));
        candidates
            .into_iter()
            .take(MAX_ENVIRONMENT_STATUSES)
            .map(|candidate| (candidate.context, environment_status(candidate.view)))
            .collect()
    }

    fn record_of(&self, id: &EnvId) -> Option<&EnvRecord> {
        let index = self.records.binary_search_by(|record| record.id.cmp(id)).ok()?;
        Some(&self.records[index])
    }
}

fn context_of(project: &str, name: &str) -> String {
    format!("{SYNC_CONTEXT}/{project}/{name}")
}

fn is_in_sync(record: &EnvRecord, declared: &WantedEnv, generation: &Generation) -> bool {
    let Wanted::Present(blueprint) = &declared.wanted else {
        return false;
    };
    record.attempted == Some(blueprint.fingerprint())
        && record.state == State::Success
        && record.rollback_requested_at.is_none()
        && !record.awaits_replan(generation)
}

/// Returns the status that covers all environments.
fn overall_status(heads: &[&Head], environments: &Environments) -> CommitStatus {
    let mut diagnostics = heads.iter().flat_map(|head| &head.diagnostics);
    let is_failure = |diagnostic: &&Diagnostic| diagnostic.is_error() && diagnostic.code != Code::StillFetching;
    if let Some(error) = diagnostics.find(is_failure) {
        return CommitStatus::of_error(error);
    }

    let views = &environments.views;
    let first_in = |state: State| views.iter().find(|view| view.state == state);
    if let Some(view) = first_in(State::Failed).or(first_in(State::Held)) {
        let description = if view.rollback.is_some() {
            format!("{}: {}", view.id(), view.message)
        } else {
            format!("{} {}: {}", view.id(), view.state, view.message)
        };
        return CommitStatus::new(CommitState::Failure, &description);
    }
    if views
        .iter()
        .any(|view| matches!(view.state, State::Pending | State::InProgress))
    {
        return CommitStatus::syncing();
    }
    if let Some(view) = first_in(State::Waiting).or(first_in(State::Suspended)) {
        return CommitStatus::new(CommitState::Pending, &format!("{}: {}", view.id(), view.message));
    }
    let running = environments.others_in_sync + views.iter().filter(|view| !view.removed).count();
    CommitStatus::new(
        CommitState::Success,
        &format!("{} in sync", count(running, "environment")),
    )
}

fn environment_status(view: &EnvView) -> CommitStatus {
    let (state, default_description) = match view.state {
        State::Success if view.removed => (CommitState::Success, view.message.as_str()),
        State::Success => (CommitState::Success, "in sync"),
        State::Pending | State::InProgress => (CommitState::Pending, "syncing"),
        State::Waiting | State::Suspended => (CommitState::Pending, view.message.as_str()),
        State::Held | State::Failed => (CommitState::Failure, view.message.as_str()),
    };
    let custom_description = template_status_messages(view);
    if custom_description.is_empty() {
        CommitStatus::new(state, default_description)
    } else {
        CommitStatus::new(state, &custom_description)
    }
}

/// Joins the status messages that an environment's templates declare for a rollout that is in progress or has succeeded.
/// Returns an empty string in any other state, because the environment's own `message` then includes them.
pub fn template_status_messages(view: &EnvView) -> String {
    if !matches!(view.state, State::Success | State::InProgress) {
        return String::new();
    }
    // The message of a drifted or unchecked resource can be about its drift.
    let messages: Vec<&str> = view
        .resources
        .iter()
        .filter(|resource| resource.state == view.state && !resource.drifted && !resource.unchecked)
        .map(|resource| resource.message.as_str())
        .filter(|message| !message.is_empty())
        .collect();
    messages.join("; ")
}

impl CommitStatus {
    /// Creates a status. The description is put on one line, and shortened to a length that every forge accepts.
    pub fn new(state: CommitState, description: &str) -> Self {
        let words: Vec<&str> = description.split_whitespace().collect();
        Self {
            state,
            description: clip(&words.join(" "), MAX_DESCRIPTION_CHARS),
        }
    }

    pub fn of_error(error: &Diagnostic) -> Self {
        Self::new(CommitState::Failure, &error.headline())
    }

    pub fn syncing() -> Self {
        Self::new(CommitState::Pending, "syncing")
    }

    /// Creates the status that replaces a pending status which nothing will finish. It is neither a success nor a failure.
    pub fn superseded(context: &str) -> Self {
        let cause = if context.starts_with(SYNC_CONTEXT) {
            "superseded by a newer commit"
        } else {
            "the pull request changed or ended"
        };
        Self::new(CommitState::Error, &format!("{cause} before it finished"))
    }
}
