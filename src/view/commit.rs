//! The `trueup/sync` status of a stage's commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::EnvView;
use crate::base::EnvId;
use crate::base::text::{clip, count};
use crate::record::{CommitStatus, EnvRecord, State, Verdict};
use crate::resolve::{Generation, Head, Wanted};

/// The shortest limit among forges.
const DESCRIPTION_CHARS: usize = 140;

/// `heads` are the stages whose branches point at the commit.
pub fn commit_status(
    heads: &[&Head],
    generation: &Generation,
    records: &BTreeMap<EnvId, Arc<EnvRecord>>,
) -> CommitStatus {
    let wants = generation.envs.iter().filter(|(_, want)| heads.iter().any(|head| head.stage == want.stage));
    let wants = wants.filter(|(_, want)| !matches!(want.wanted, Wanted::Kept));
    let views: Vec<EnvView> =
        wants.map(|(id, want)| EnvView::of(id, want, records.get(id).map(|record| &**record), generation)).collect();
    let first_in = |state: State| views.iter().find(|view| view.state == state);
    let error = heads.iter().flat_map(|head| &head.diagnostics).find(|diagnostic| diagnostic.is_error());
    let (verdict, description) = if let Some(error) = error {
        (
            Verdict::Failure,
            [error.place(), Some(error.message.clone())].into_iter().flatten().collect::<Vec<_>>().join(": "),
        )
    } else if let Some(view) = first_in(State::Failed).or(first_in(State::Held)) {
        (Verdict::Failure, format!("{} {}: {}", view.id(), view.state, view.message))
    } else if first_in(State::Pending).or(first_in(State::InProgress)).is_some() {
        return CommitStatus::syncing();
    } else if let Some(view) = first_in(State::Waiting) {
        (Verdict::Pending, format!("{}: {}", view.id(), view.message))
    } else {
        (
            Verdict::Success,
            format!("{} in sync", count(views.iter().filter(|view| !view.removed).count(), "environment")),
        )
    };
    CommitStatus {
        verdict,
        description: clip(&description.split_whitespace().collect::<Vec<_>>().join(" "), DESCRIPTION_CHARS),
    }
}

/// The end of a pending status whose commit is no longer a head. It is neither a success nor a failure.
pub fn overtaken() -> CommitStatus {
    CommitStatus { verdict: Verdict::Error, description: "superseded by a newer commit before it finished".into() }
}

impl CommitStatus {
    pub fn syncing() -> Self {
        Self { verdict: Verdict::Pending, description: "syncing".into() }
    }
}
