//! Lists the Environments that belong in a generation, and gathers the facts for the presence rule about each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::{Intake, declared_environments, environment_spec_id, predating, renames};
use crate::base::EnvId;
use crate::model::catalog::{Branch, Declared};
use crate::model::record::IntakeRecord;
use crate::model::spec::{Body, SpecId};
use crate::rules::presence::{self, BranchFacts, Decision, Declaration, Presence, RunEvidence};

/// A valid Environment spec, taken from the branch of its stage.
pub struct StagedSpec {
    pub declared: Arc<Declared>,
    pub stage: String,
}

/// The presence of each Environment that is declared or may have run.
pub type Decisions = BTreeMap<EnvId, Decision<StagedSpec>>;

/// The environments that have a record in the store, by the id of the Environment that declared them.
pub type RecordedMembers<'a> = HashMap<EnvId, Vec<&'a EnvId>>;

pub fn group_by_environment(recorded_envs: &BTreeSet<EnvId>) -> RecordedMembers<'_> {
    let mut recorded: RecordedMembers<'_> = HashMap::with_capacity(recorded_envs.len());
    for id in recorded_envs {
        recorded.entry(id.declared()).or_default().push(id);
    }
    recorded
}

impl Intake<'_> {
    /// Decides the presence of every Environment that the branches, the intake record or the store know.
    ///
    /// In `record`, a renamed Environment inherits from its former name, and a forgotten Environment loses its memo.
    pub(super) fn decide_presence(
        &self,
        branches: &[Branch],
        record: &mut IntakeRecord,
        recorded: &RecordedMembers<'_>,
    ) -> Decisions {
        let ids: BTreeSet<EnvId> = record
            .envs
            .keys()
            .cloned()
            .chain(declared_environments(branches))
            .collect();
        let only_in_store: Vec<EnvId> = recorded.keys().filter(|id| !ids.contains(id)).cloned().collect();
        let later_names = renames::later_names(record);
        // Building the map from a list that is nearly sorted is faster than inserting into it.
        let mut decisions = Vec::new();
        for id in ids.into_iter().chain(only_in_store) {
            let memo = record.envs.get(&id);
            let previous_stage = memo.and_then(|memo| memo.stage.as_ref());
            let previous_branch = branches.iter().position(|branch| Some(&branch.stage) == previous_stage);
            let spec_id = environment_spec_id(&id);
            let decision = presence::decide(branches.len(), previous_branch, |index| {
                self.branch_facts(&branches[index], &spec_id)
            });
            let has_record = recorded.contains_key(&id);
            if presence::should_forget(&decision, &RunEvidence { has_record, memo }) {
                predating::forget_environment(record, id);
                continue;
            }
            if !has_record && let Presence::Declared(staged) = &decision.presence {
                renames::inherit_memo(&id, &staged.declared.spec, &later_names, branches, record);
            }
            decisions.push((id, decision));
        }
        decisions.into_iter().collect()
    }

    fn branch_facts<'b>(&self, branch: &'b Branch, id: &SpecId) -> BranchFacts<'b, StagedSpec> {
        let declaration = if let Some(declared) = branch.specs.get(id) {
            let stage = self.declared_stage(declared).unwrap_or(&branch.stage);
            if self.is_working_tree || stage == branch.stage {
                Declaration::ForThisStage(StagedSpec {
                    declared: declared.clone(),
                    stage: stage.to_owned(),
                })
            } else {
                Declaration::ForOtherStage
            }
        } else if let Some(errors) = branch.broken.get(id) {
            Declaration::Invalid(errors)
        } else {
            Declaration::Missing
        };
        BranchFacts {
            declaration,
            read_errors: &branch.unreadable,
        }
    }

    /// Returns an Environment's `stage`. The key is ignored if a config file is in force and lists no stages.
    fn declared_stage<'d>(&self, declared: &'d Declared) -> Option<&'d str> {
        let is_ignored = self.check_grants && self.config.stages.is_empty();
        match &declared.spec.body {
            Body::Environment(environment) if !is_ignored => environment.stage.as_deref(),
            _ => None,
        }
    }
}
