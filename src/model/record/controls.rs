//! Defines the manual controls that people use during an incident: suspensions, rollbacks, bypassed promotion gates,
//! and requests to forget.
//!
//! Controls are stored apart from an environment's record, which only the environment's own run may write.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::{CommitId, Digest, EnvId, Timestamp};
use crate::model::resolve::WantedEnv;

/// The message for an environment or resource that was forgotten or orphaned instead of deleted.
pub const LEFT_RUNNING: &str = "left running, and no longer managed";

/// Who made a request, why, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Deed")]
pub struct Attribution {
    pub by: String,
    pub reason: Option<String>,
    #[schemars(with = "String")]
    pub at: Timestamp,
}

/// All manual controls that are in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Controls {
    /// The suspension that `suspend --all` made.
    #[serde(rename = "all")]
    pub global_suspension: Option<Attribution>,
    /// The controls by environment. A suspension under an Environment's own id covers all of its copies, including
    /// copies that are added later.
    pub envs: BTreeMap<EnvId, EnvControls>,
}

/// The manual controls of one environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvControls {
    pub suspension: Option<Attribution>,
    /// Whether the environment was resumed by name while a wider suspension remains in force.
    pub is_exempt: bool,
    pub rollback: Option<Rollback>,
    /// The fingerprint of the blueprint that may bypass the environment's promotion gate.
    #[serde(rename = "pass")]
    pub gate_bypass: Option<Digest>,
    pub forget: Option<ForgetRequest>,
    /// Whether the environment's removal left its items running. This is shown only until the next commit, so it is not
    /// stored.
    #[serde(skip)]
    pub was_left_running: bool,
}

/// A request to return an environment to a checkpoint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollback {
    #[serde(rename = "deed")]
    pub attribution: Attribution,
    /// The id of the checkpoint to return to.
    pub checkpoint: Digest,
    /// The id of the run whose inputs the checkpoint contains.
    pub run: String,
    /// The commit of the checkpoint.
    pub commit: Option<CommitId>,
    /// When the checkpoint was made. Every later release counts as failed.
    #[serde(rename = "since")]
    pub checkpoint_at: Timestamp,
    /// The stateful resources to roll back too. All other stateful resources stay as they are.
    pub resources: BTreeSet<String>,
    /// The fingerprint that Git declared at the time of the request. The rollback ends when Git declares another.
    #[serde(rename = "over")]
    pub declared_fingerprint: Option<Digest>,
}

/// A request to stop managing what is due for removal, without deleting it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForgetRequest {
    /// The resources to forget. An empty set means everything that is due for removal.
    pub resources: BTreeSet<String>,
    /// The fingerprint that Git declared at the time of the request. The request ends when Git declares another.
    #[serde(rename = "over")]
    pub declared_fingerprint: Digest,
}

/// What an environment's runs work towards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunMode {
    /// Runs apply what Git declares.
    FollowGit,
    /// Runs change nothing.
    Suspended,
    /// Runs carry out the rollback that was requested at this time.
    RollBack(Timestamp),
}

impl Controls {
    /// Returns the narrowest suspension that covers an environment.
    pub fn suspension(&self, id: &EnvId, declared: &WantedEnv) -> Option<&Attribution> {
        self.covering_suspensions(id, declared).first().copied()
    }

    /// Returns the suspensions that cover an environment, from the narrowest to the widest. An exemption hides every
    /// suspension that is wider than itself.
    fn covering_suspensions(&self, id: &EnvId, declared: &WantedEnv) -> Vec<&Attribution> {
        let mut suspensions = Vec::new();
        // Building the ids allocates, and usually there are no controls to look them up in.
        if !self.envs.is_empty() {
            for controls in covering_ids(id, declared).filter_map(|covering_id| self.envs.get(&covering_id)) {
                if let Some(suspension) = &controls.suspension {
                    suspensions.push(suspension);
                }
                if controls.is_exempt {
                    return suspensions;
                }
            }
        }
        if let Some(global) = &self.global_suspension {
            suspensions.push(global);
        }
        suspensions
    }

    /// Returns whether `suspend --all` is in force and covers the environment.
    pub fn is_globally_suspended(&self, id: &EnvId, declared: &WantedEnv) -> bool {
        self.global_suspension
            .as_ref()
            .is_some_and(|global| self.covering_suspensions(id, declared).contains(&global))
    }

    /// Returns the environment's rollback, unless Git has changed the environment since the rollback was requested. An
    /// error in Git does not change an environment, so it does not end a rollback.
    pub fn rollback(&self, id: &EnvId, declared: &WantedEnv) -> Option<&Rollback> {
        let rollback = self.envs.get(id)?.rollback.as_ref()?;
        match declared.wanted.fingerprint() {
            Some(fingerprint) if Some(fingerprint) != rollback.declared_fingerprint => None,
            _ => Some(rollback),
        }
    }

    /// Returns what the environment's runs must work towards. A rollback is carried out despite an earlier suspension,
    /// and is stopped by a later one.
    pub fn run_mode(&self, id: &EnvId, declared: &WantedEnv) -> RunMode {
        let suspensions = self.covering_suspensions(id, declared);
        let last_suspended_at = suspensions.iter().map(|suspension| suspension.at).max();
        if let Some(rollback) = self.rollback(id, declared)
            && last_suspended_at.is_none_or(|suspended_at| suspended_at < rollback.attribution.at)
        {
            RunMode::RollBack(rollback.attribution.at)
        } else if last_suspended_at.is_some() {
            RunMode::Suspended
        } else {
            RunMode::FollowGit
        }
    }

    /// Returns whether somebody has let the blueprint with this fingerprint bypass the environment's promotion gate.
    pub fn bypasses_gate(&self, id: &EnvId, fingerprint: Digest) -> bool {
        self.envs
            .get(id)
            .is_some_and(|controls| controls.gate_bypass == Some(fingerprint))
    }

    /// Returns the environment's request to forget, if Git still declares what it did at the time of the request.
    pub fn forget_request(&self, id: &EnvId, declared: &WantedEnv) -> Option<&ForgetRequest> {
        let request = self.envs.get(id)?.forget.as_ref();
        request.filter(|request| Some(request.declared_fingerprint) == declared.wanted.fingerprint())
    }

    /// Returns the controls of an environment for editing, and creates them if there are none.
    pub fn env_mut(&mut self, id: &EnvId) -> &mut EnvControls {
        self.envs.entry(id.clone()).or_default()
    }

    /// Suspends one environment, or all environments if `id` is `None`, and ends the exemptions within that scope. If
    /// the request gives no reason, the reason of the suspension that it replaces is kept.
    pub fn suspend(&mut self, id: Option<&EnvId>, mut attribution: Attribution) {
        let previous = match id {
            Some(id) => self.envs.get(id).and_then(|controls| controls.suspension.as_ref()),
            None => self.global_suspension.as_ref(),
        };
        if attribution.reason.is_none() {
            attribution.reason = previous.and_then(|previous| previous.reason.clone());
        }
        for (covered_id, controls) in &mut self.envs {
            if id.is_none_or(|id| covered_id.declared() == *id) {
                controls.is_exempt = false;
            }
        }
        match id {
            Some(id) => {
                let controls = self.env_mut(id);
                controls.suspension = Some(attribution);
                controls.is_exempt = false;
            }
            None => self.global_suspension = Some(attribution),
        }
    }

    /// Ends an environment's suspension and its rollback. If a wider suspension still covers the environment, the
    /// environment becomes exempt from it.
    ///
    /// `includes_all_copies` says that the request named the Environment, and not only this copy of it.
    pub fn resume(&mut self, id: &EnvId, declared: &WantedEnv, includes_all_copies: bool) {
        for covering_id in covering_ids(id, declared) {
            if includes_all_copies || covering_id.target().is_some() {
                let controls = self.env_mut(&covering_id);
                controls.suspension = None;
                controls.is_exempt = false;
            }
        }
        self.env_mut(id).rollback = None;

        let is_still_suspended = self.suspension(id, declared).is_some();
        let resumed_id = if includes_all_copies { id.declared() } else { id.clone() };
        self.env_mut(&resumed_id).is_exempt = is_still_suspended;
    }

    /// Ends `suspend --all`. Environments that were suspended by name stay suspended.
    pub fn resume_all(&mut self) {
        self.global_suspension = None;
        // A copy keeps its exemption, which may be from the suspension of its Environment.
        for (id, controls) in &mut self.envs {
            if id.target().is_none() {
                controls.is_exempt = false;
            }
        }
    }
}

/// Returns the ids under which a suspension covers an environment, the narrowest first: the environment's own id, and
/// then the id of the Environment that declares it. The previous name counts too, so a rename does not end a
/// suspension.
fn covering_ids<'a>(id: &'a EnvId, declared: &'a WantedEnv) -> impl Iterator<Item = EnvId> + 'a {
    let current_and_previous = std::iter::once(id).chain(declared.renamed_from.as_ref());
    let declaring_ids = current_and_previous.clone().map(EnvId::declared);
    current_and_previous.cloned().chain(declaring_ids)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::resolve::Wanted;

    fn attribution() -> Attribution {
        Attribution {
            by: "a".into(),
            reason: None,
            at: Timestamp::default(),
        }
    }

    #[test]
    fn the_narrowest_suspension_or_exemption_wins() {
        let declared = WantedEnv {
            stage: String::new(),
            wanted: Wanted::Kept,
            first_pass: false,
            preexisting_resources: BTreeSet::new(),
            renamed_from: None,
            pull: None,
        };
        let prod = EnvId::new("p", "prod");
        let prod_eu = prod.on("eu");
        let prod_us = prod.on("us");
        let staging = EnvId::new("p", "staging");
        let suspended = |controls: &Controls| {
            [&prod_eu, &prod_us, &staging].map(|id| controls.run_mode(id, &declared) == RunMode::Suspended)
        };
        let mut controls = Controls::default();

        controls.suspend(Some(&prod), attribution());
        assert_eq!(suspended(&controls), [true, true, false]);

        let renamed_from_prod_eu = WantedEnv {
            renamed_from: Some(prod_eu.clone()),
            ..declared.clone()
        };
        assert_eq!(controls.run_mode(&staging, &renamed_from_prod_eu), RunMode::Suspended);

        controls.resume(&prod_eu, &declared, false);
        assert_eq!(suspended(&controls), [false, true, false]);

        controls.suspend(None, attribution());
        assert_eq!(suspended(&controls), [true, true, true]);

        controls.resume(&staging, &declared, true);
        assert_eq!(suspended(&controls), [true, true, false]);

        controls.resume_all();
        assert_eq!(suspended(&controls), [true, true, false]);

        controls.resume(&prod_eu, &declared, true);
        controls.resume(&prod_us, &declared, true);
        assert_eq!(suspended(&controls), [false; 3]);
    }
}
