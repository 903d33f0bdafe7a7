//! Adds to an environment's view what is true of it now: its health, its failure, and the commits behind both.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::EnvView;
use crate::base::CommitId;
use crate::model::plan::Health;
use crate::model::record::{Cause, EnvHealth, EnvRecord, ResourceHealth, State};

/// A commit, as a person knows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CommitView {
    pub commit: CommitId,
    /// The author's name. It is null, like the subject, if the commit is gone or is not the caller's to see.
    pub author: Option<String>,
    pub subject: Option<String>,
    /// The commit's page on the forge.
    pub url: Option<String>,
    /// Whether the commit is in another repository than the specs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub external: bool,
    /// Whether the commit is only a branch's head, and so may be a commit to another project.
    #[serde(skip)]
    pub is_guess: bool,
}

impl CommitView {
    /// Creates the view of a commit that is yet to be described.
    pub fn bare(commit: CommitId) -> Self {
        Self {
            commit,
            ..Self::default()
        }
    }

    /// Returns the commit of a recorded cause. A record from before causes were kept has only `otherwise`.
    pub fn of_cause(cause: Option<&Cause>, otherwise: Option<&CommitId>) -> Option<Self> {
        let Some(cause) = cause else {
            return Some(Self {
                is_guess: true,
                ..Self::bare(otherwise?.clone())
            });
        };
        Some(Self {
            external: cause.is_external,
            is_guess: cause.is_guess,
            ..Self::bare(cause.commit.clone()?)
        })
    }
}

impl EnvView {
    /// Adds the health, the cause and the failure. A plan shows none of them, since it is about the future.
    pub fn add_live_state(&mut self, record: Option<&EnvRecord>, health: Option<&EnvHealth>) {
        self.add_health(health.map_or(&[], |health| &health.resources));
        let Some(record) = record else { return };
        let reached_by = CommitView::of_cause(record.reached_cause.as_ref(), record.commit.as_ref());
        let is_rolled_back = self.rollback.is_some() && record.state == State::Suspended;
        self.cause = if is_rolled_back {
            reached_by.clone()
        } else {
            CommitView::of_cause(record.cause.as_ref(), record.attempted_commit.as_ref())
        };

        self.last_error = record.error_behind_wait().map(str::to_owned);
        let failure = record
            .failure
            .as_ref()
            .filter(|_| record.state == State::Failed || self.last_error.is_some());
        let degraded_since = health
            .and_then(|health| health.degraded_since)
            .filter(|_| self.is_degraded());
        self.failed_run = failure.map(|failure| failure.run.clone());
        self.failing_since = failure
            .map(|failure| failure.since)
            .into_iter()
            .chain(degraded_since)
            .min();
        if record.state.is_error() || self.state.is_error() || self.is_degraded() {
            self.last_healthy = reached_by;
        }
    }

    fn add_health(&mut self, known: &[ResourceHealth]) {
        for resource in &mut self.resources {
            let own = worst(known.iter().filter(|health| health.name == resource.name));
            resource.health = Some(own.map_or(Health::Unknown, |own| own.health));
            resource.health_message = own.map(|own| own.message.clone()).unwrap_or_default();
            resource.health_ignored = own.is_some_and(|own| !own.counts);
        }
        let worst = worst(known.iter());
        self.health = Some(worst.map_or(Health::Unknown, |worst| worst.health));
        if let Some(worst) = worst.filter(|worst| worst.health != Health::Healthy) {
            self.health_message = format!("{}: {}", worst.name, worst.message);
        }
    }

    /// Adds the deeper reason for a resource's health, such as that its pods run out of memory.
    pub fn add_explanation(&mut self, resource_name: &str, reason: &str) {
        for resource in self
            .resources
            .iter_mut()
            .filter(|resource| resource.name == resource_name)
        {
            resource.health_message = format!("{}; {reason}", resource.health_message.trim_end_matches('.'));
            self.health_message = format!("{resource_name}: {}", resource.health_message);
        }
    }

    /// Returns whether a resource is degraded whose health counts.
    pub fn is_degraded(&self) -> bool {
        let mut counted = self.resources.iter().filter(|resource| !resource.health_ignored);
        counted.any(|resource| resource.health == Some(Health::Degraded))
    }

    /// Returns the health, if it is worth a word: it is followed, and is not `healthy`.
    pub fn notable_health(&self) -> Option<Health> {
        self.health.filter(|_| !self.health_message.is_empty())
    }

    /// Returns whether the environment matches Git, and has no drift and nothing that waits.
    pub fn is_in_sync(&self) -> bool {
        // An environment whose last run succeeded can still have an action that waits for approval.
        let has_waiting_plan = self.resources.iter().any(|resource| !resource.plans.is_empty());
        self.state == State::Success && !self.drifted && !has_waiting_plan
    }
}

/// Returns the first resource in the worst health. Of two in the same health, one that counts comes first.
fn worst<'h>(resources: impl DoubleEndedIterator<Item = &'h ResourceHealth>) -> Option<&'h ResourceHealth> {
    resources
        .rev()
        .max_by_key(|resource| (resource.health, resource.counts))
}
