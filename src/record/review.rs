//! What is kept about pull requests.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{CommitStatus, State};
use crate::base::{CommitId, Digest, EnvId, Timestamp};

/// The reporter writes `posted`, and the pull request's own review all else.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReviewRecord {
    pub number: u64,
    #[serde(default)]
    pub title: String,
    #[serde(default)]
    pub url: Option<String>,
    pub head: CommitId,
    pub base: String,
    /// The branch or ref that `head` is on.
    pub branch: String,
    /// For `head`, by context. A pull request that has ended has none.
    pub statuses: BTreeMap<String, CommitStatus>,
    /// All that the statuses were worked out from.
    pub basis: Digest,
    pub comment: Option<Draft>,
    pub posted: Option<Posted>,
    /// The newest comment that was read for commands.
    pub heard: u64,
    /// Why the last command was not taken.
    pub reply: Option<String>,
    /// A writer allowed `head` to be planned against `base`.
    pub is_allowed: bool,
    /// Each `/trueup approve` of `head`.
    pub assents: Vec<Assent>,
    pub merge: Option<Merged>,
    /// Nothing is left to do but post the comment.
    pub is_over: bool,
}

/// The comment as it should be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    pub head: CommitId,
    pub base: String,
    pub preview: String,
    /// What goes around the preview.
    pub before: String,
    pub after: String,
    pub envs: BTreeSet<EnvId>,
    /// The plans in it that would wait for approval.
    pub plans: BTreeMap<Digest, EnvId>,
}

/// The comment as the forge has it. Times are by the forge's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Posted {
    pub id: u64,
    pub draft: Digest,
    pub head: CommitId,
    pub base: String,
    /// Since when it has shown `head` against `base`, and each plan.
    pub since: Timestamp,
    pub plans: BTreeMap<Digest, Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Assent {
    pub by: String,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Merged {
    pub commit: CommitId,
    pub base: String,
    pub seen: Timestamp,
    /// The plans whose approval has been passed on.
    pub spent: BTreeSet<Digest>,
    pub results: BTreeMap<EnvId, Arrival>,
}

/// How a merge fared in one environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    pub fingerprint: Option<Digest>,
    /// `None` if a later commit changed the environment first.
    pub state: Option<State>,
    pub message: String,
}

/// The pull request that promotes an Environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProposalRecord {
    pub release: Digest,
    /// The edited files, before and after. It is set once the forge has them.
    pub content: Option<Digest>,
    /// The last few that we made, oldest first.
    pub commits: Vec<CommitId>,
}

impl ReviewRecord {
    /// The comment on the forge, if it is of this head and base.
    pub fn shown(&self) -> Option<&Posted> {
        self.posted.as_ref().filter(|posted| posted.head == self.head && posted.base == self.base)
    }

    /// The comment, if the forge does not have it yet.
    pub fn unposted(&self) -> Option<&Draft> {
        self.comment
            .as_ref()
            .filter(|draft| self.posted.as_ref().is_none_or(|posted| posted.draft != Digest::of(draft)))
    }
}

impl Arrival {
    pub fn is_final(&self) -> bool {
        self.state.is_none_or(|state| state == State::Success)
    }
}
