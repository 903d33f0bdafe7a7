//! Works out the desired state of every environment, and updates each Environment's memo, which is its entry in the
//! intake record.
//!
//! The decisions are made by the `presence`, `removal_risk` and `predating` rules. This module gathers their facts and
//! records their results.

use std::collections::{BTreeMap, BTreeSet};

use super::presence::{Decisions, RecordedMembers, StagedSpec, group_by_environment};
use super::resolve::{Member, Resolution};
use super::{Intake, StageInput, checks, environment_spec_id, predating, renames};
use crate::base::json::text;
use crate::base::{Code, Diagnostic, EnvId, has_errors};
use crate::model::catalog::{Branch, Ledger};
use crate::model::record::{EnvIntakeRecord, IntakeRecord};
use crate::model::resolve::{Blueprint, RemovalRisk, Wanted, WantedEnv};
use crate::model::spec::Spec;
use crate::rules::predating::{NewMemberFacts, is_added_later, member_age};
use crate::rules::presence::{self, Decision, Presence};
use crate::rules::removal_risk::{self, CommitFacts, KnownRisks, SpecState};

impl Intake<'_> {
    /// Returns the desired state of each environment that is declared or may have run.
    pub(super) fn desired_environments(
        &mut self,
        branches: &mut [Branch],
        inputs: &[StageInput],
        ledger: &Ledger,
        record: &mut IntakeRecord,
        recorded_envs: &BTreeSet<EnvId>,
    ) -> BTreeMap<EnvId, WantedEnv> {
        let recorded = group_by_environment(recorded_envs);
        let removed_earlier = removed_environments(record);
        let decisions = self.decide_presence(branches, record, &recorded);
        let resolutions = self.resolve_declared(&decisions, branches, ledger, record);

        let mut collector = Collector::new(branches, inputs, &recorded, record, resolutions);
        for (id, decision) in &decisions {
            collector.add_environment(id, decision, record);
        }
        let mut envs = collector.envs.into_iter().collect();
        let mut diagnostics = collector.diagnostics;

        diagnostics.extend(checks::invalidate_cycles(&mut envs));
        let specs = valid_specs(&decisions);
        diagnostics.extend(renames::link_records(
            &mut envs,
            &specs,
            record,
            recorded_envs,
            &removed_earlier,
        ));
        let new_invalid = new_invalid_environments(&decisions, &recorded, record);
        add_fleet_wide_risks(&mut envs, inputs, record, &new_invalid);
        report(diagnostics, &decisions, record, branches);
        record.past_first_pass |= branches.iter().all(|branch| branch.unreadable.is_empty());
        envs
    }
}

/// Collects the desired state of the members of one Environment after another.
struct Collector<'a> {
    branches: &'a [Branch],
    inputs: &'a [StageInput],
    /// Why the trunk cannot be read, if it cannot.
    trunk_error: Option<&'a Diagnostic>,
    recorded: &'a RecordedMembers<'a>,
    /// The risk of every removal that these commits cause.
    commit_risk: Option<RemovalRisk>,
    is_first_pass: bool,
    /// The resolution of each declared Environment that has not been added yet, in the order of their ids.
    resolutions: std::vec::IntoIter<Resolution>,
    envs: Vec<(EnvId, WantedEnv)>,
    /// Each diagnostic, with the environment that it is about.
    diagnostics: Vec<(EnvId, Diagnostic)>,
}

/// The desired state of one Environment's members.
struct Members {
    /// The members that the Environment's spec lists. There are none unless the spec is valid.
    listed: Vec<(EnvId, Wanted)>,
    /// The other members that the store or the last intake knows.
    unlisted: BTreeSet<EnvId>,
    /// The desired state of every member in `unlisted`.
    unlisted_state: Wanted,
}

impl Members {
    fn none_listed(unlisted: BTreeSet<EnvId>, unlisted_state: Wanted) -> Self {
        Self {
            listed: Vec::new(),
            unlisted,
            unlisted_state,
        }
    }
}

impl<'a> Collector<'a> {
    fn new(
        branches: &'a [Branch],
        inputs: &'a [StageInput],
        recorded: &'a RecordedMembers<'a>,
        record: &IntakeRecord,
        resolutions: Vec<Resolution>,
    ) -> Self {
        let commit_facts = CommitFacts {
            is_history_rewritten: inputs.iter().any(|input| input.is_rewritten),
            hides_specs: branches.iter().any(|branch| branch.hides_specs),
        };
        Self {
            branches,
            inputs,
            trunk_error: inputs.last().and_then(|trunk| trunk.tree.as_ref().err()),
            recorded,
            commit_risk: removal_risk::of_commits(&commit_facts),
            is_first_pass: !record.past_first_pass,
            resolutions: resolutions.into_iter(),
            envs: Vec::new(),
            diagnostics: Vec::new(),
        }
    }

    /// Adds the members of one Environment, and updates its memo.
    fn add_environment(&mut self, id: &EnvId, decision: &Decision<StagedSpec>, record: &mut IntakeRecord) {
        let branch = &self.branches[decision.branch];
        let memo = record.envs.entry(id.clone()).or_insert_with(|| EnvIntakeRecord {
            first_pass: self.is_first_pass,
            ..EnvIntakeRecord::default()
        });
        let spec_id = environment_spec_id(id);
        if branch.specs.contains_key(&spec_id) || branch.pull_environments.contains_key(&spec_id) {
            memo.pull = branch.pull_environments.get(&spec_id).copied();
        }
        let known_members = self.known_members(id, memo);
        let mut members = match &decision.presence {
            Presence::Declared(staged) => {
                note_spec(staged, memo);
                self.members_of_declared(id, known_members, memo, &mut record.predating)
            }
            Presence::Invalid(errors) => Members::none_listed(known_members, Wanted::Invalid(errors.clone())),
            Presence::Kept => {
                let stage = memo.stage.as_deref().unwrap_or(&branch.stage);
                self.diagnostics.push((id.clone(), kept_notice(id, stage)));
                Members::none_listed(known_members, Wanted::Kept)
            }
            Presence::Removed => Members::none_listed(known_members, Wanted::Removed(None)),
        };
        // An Environment whose members are not known appears in the generation under its own id.
        if members.listed.is_empty() && members.unlisted.is_empty() {
            members.unlisted.insert(id.clone());
        }

        let spec_state = spec_state(id, &decision.presence, &members, branch);
        memo.removal_risk = removal_risk::of_environment(spec_state, self.known_risks(memo));
        memo.removed = matches!(decision.presence, Presence::Removed);
        memo.member_removal_risks
            .retain(|member, _| members.unlisted.contains(member));

        for (member, wanted) in members.listed {
            self.add_member(member, wanted, memo, branch);
        }
        for member in members.unlisted {
            let wanted = match &members.unlisted_state {
                Wanted::Removed(_) if has_pull_request_ended(memo.pull, self.inputs) => Wanted::Removed(None),
                Wanted::Removed(_) => Wanted::Removed(removal_risk::recorded_for(&member, memo)),
                state => state.clone(),
            };
            self.add_member(member, wanted, memo, branch);
        }
    }

    /// Returns the ids of an Environment's copies, or its own id, that have a record or were declared at the last intake.
    fn known_members(&self, id: &EnvId, memo: &EnvIntakeRecord) -> BTreeSet<EnvId> {
        let recorded = self.recorded.get(id).into_iter().flatten().copied();
        recorded.chain(&memo.members).cloned().collect()
    }

    fn known_risks(&self, memo: &EnvIntakeRecord) -> KnownRisks {
        KnownRisks {
            of_commits: self.commit_risk,
            remembered: memo.removal_risk,
        }
    }

    /// Returns the members of an Environment that has a valid spec, taking the next of `self.resolutions`.
    fn members_of_declared(
        &mut self,
        id: &EnvId,
        known_members: BTreeSet<EnvId>,
        memo: &mut EnvIntakeRecord,
        predating_envs: &mut BTreeSet<EnvId>,
    ) -> Members {
        let trunk = &self.branches[self.branches.len() - 1];
        let project_errors = presence::project_wide_errors(trunk, self.trunk_error, &id.project);
        self.add_diagnostics(id, project_errors.iter().cloned());
        let resolved = match self.resolutions.next().unwrap_or(Err(Vec::new())) {
            Ok(resolved) => resolved,
            Err(errors) => {
                self.add_diagnostics(id, errors.iter().cloned());
                return Members::none_listed(known_members, Wanted::Invalid(errors));
            }
        };

        self.note_member_ids(&resolved, memo);
        let listed = self.listed_members(id, resolved, &project_errors, memo);
        predating::note_resources(id, &listed, memo, predating_envs);

        let mut unlisted = known_members;
        unlisted.retain(|member| !memo.members.contains(member));
        if let Some(risk) = removal_risk::of_unlisted_member(self.known_risks(memo)) {
            memo.member_removal_risks
                .extend(unlisted.iter().map(|member| (member.clone(), risk)));
        }
        Members {
            unlisted_state: presence::of_unlisted_members(&listed),
            listed,
            unlisted,
        }
    }

    /// Records which members an Environment has, and which of them are younger than the state folder.
    fn note_member_ids(&self, resolved: &[Member], memo: &mut EnvIntakeRecord) {
        let ids: BTreeSet<EnvId> = resolved.iter().map(|member| member.id.clone()).collect();
        let facts = NewMemberFacts {
            is_first_pass: self.is_first_pass,
            had_members: !memo.members.is_empty(),
        };
        if is_added_later(&facts) {
            memo.later_members.extend(ids.difference(&memo.members).cloned());
        }
        memo.later_members.retain(|id| ids.contains(id));
        memo.member_removal_risks.retain(|id, _| !ids.contains(id));
        memo.members = ids;
    }

    /// Returns the desired state of each resolved member, and records what the valid members use.
    fn listed_members(
        &mut self,
        id: &EnvId,
        resolved: Vec<Member>,
        project_errors: &[Diagnostic],
        memo: &mut EnvIntakeRecord,
    ) -> Vec<(EnvId, Wanted)> {
        // An invalid member goes on running what it used before, so the old entries stay until all members are valid.
        if !has_errors(project_errors) && resolved.iter().all(|member| member.blueprint.is_some()) {
            memo.uses.clear();
            memo.targets_and_overrides.clear();
        }
        let mut listed = Vec::with_capacity(resolved.len());
        for member in resolved {
            let wanted = presence::of_listed_member(member.blueprint, &member.diagnostics, project_errors);
            if let Wanted::Present(blueprint) = &wanted {
                note_blueprint(&member.id, blueprint, memo);
            }
            self.add_diagnostics(id, member.diagnostics);
            listed.push((member.id, wanted));
        }
        listed
    }

    fn add_member(&mut self, member: EnvId, wanted: Wanted, memo: &EnvIntakeRecord, branch: &Branch) {
        let age = member_age(&member, memo);
        let env = WantedEnv {
            stage: memo.stage.as_ref().unwrap_or(&branch.stage).clone(),
            wanted,
            first_pass: age.is_from_first_pass,
            preexisting_resources: age.predating_resources,
            renamed_from: None,
            pull: memo.pull,
        };
        self.envs.push((member, env));
    }

    fn add_diagnostics(&mut self, id: &EnvId, diagnostics: impl IntoIterator<Item = Diagnostic>) {
        for diagnostic in diagnostics {
            self.diagnostics.push((id.clone(), diagnostic));
        }
    }
}

/// Records an Environment's stage, and what is needed to recognise a later rename or revert.
fn note_spec(staged: &StagedSpec, memo: &mut EnvIntakeRecord) {
    let spec = &staged.declared.spec;
    memo.stage = Some(staged.stage.clone());
    memo.content_digest = renames::outline_of(spec);
    for previous_id in renames::previous_ids(spec) {
        memo.former_names.entry(previous_id.name).or_default();
    }
}

/// Records the versions, Targets and Overrides that a member uses, and its target unless the member is a copy.
fn note_blueprint(member: &EnvId, blueprint: &Blueprint, memo: &mut EnvIntakeRecord) {
    memo.uses.extend(blueprint.template_versions.iter().cloned());
    memo.targets_and_overrides
        .extend(blueprint.targets_and_overrides.iter().cloned());
    if member.target().is_none() {
        memo.target = Some(text(&blueprint.roots["target"]["name"]).to_owned());
    }
}

/// Describes an Environment's spec on `branch`, its authoritative branch, for the removal risk rule.
fn spec_state(id: &EnvId, presence: &Presence<StagedSpec>, members: &Members, branch: &Branch) -> SpecState {
    let is_declared = matches!(presence, Presence::Declared(_));
    if !is_declared && !branch.declares(&environment_spec_id(id)) {
        SpecState::Missing
    } else if matches!(members.unlisted_state, Wanted::Invalid(_)) {
        SpecState::Invalid {
            is_disposable: branch.disposable.contains(&environment_spec_id(id)),
        }
    } else if is_declared {
        SpecState::Valid
    } else {
        SpecState::ForOtherStage
    }
}

fn kept_notice(id: &EnvId, stage: &str) -> Diagnostic {
    let message = format!("the branch of `{stage}` no longer declares `{id}`, so it stays as it is");
    Diagnostic::notice(Code::EnvironmentKept, message).help("to remove it, delete it from every stage's branch")
}

/// Returns the Environments that the record marks as removed.
fn removed_environments(record: &IntakeRecord) -> BTreeSet<EnvId> {
    let removed = record.envs.iter().filter(|(_, memo)| memo.removed);
    removed.map(|(id, _)| id.clone()).collect()
}

fn valid_specs(decisions: &Decisions) -> BTreeMap<&EnvId, &Spec> {
    let specs = decisions.iter().filter_map(|(id, decision)| match &decision.presence {
        Presence::Declared(staged) => Some((id, &*staged.declared.spec)),
        _ => None,
    });
    specs.collect()
}

/// Returns the Environments that have no record and whose spec cannot be read.
fn new_invalid_environments<'d>(
    decisions: &'d Decisions,
    recorded: &RecordedMembers<'_>,
    record: &IntakeRecord,
) -> Vec<&'d EnvId> {
    decisions
        .iter()
        .filter(|(id, _)| record.envs.get(id).is_none_or(|memo| memo.pull.is_none()))
        .filter(|(id, decision)| matches!(decision.presence, Presence::Invalid(_)) && !recorded.contains_key(id))
        .map(|(id, _)| id)
        .collect()
}

/// Returns whether an Environment was made for a pull request that is to have none any more. Its removal is then no
/// accident, whatever else the commit does.
fn has_pull_request_ended(pull: Option<u64>, inputs: &[StageInput]) -> bool {
    let mut admitted = inputs.iter().flat_map(|input| &input.pulls);
    pull.is_some_and(|number| !admitted.any(|pull| pull.number == number && !pull.is_expired))
}

/// Adds the removal risks that depend on other environments. A removal that already has a risk keeps that risk.
fn add_fleet_wide_risks(
    envs: &mut BTreeMap<EnvId, WantedEnv>,
    inputs: &[StageInput],
    record: &mut IntakeRecord,
    new_invalid: &[&EnvId],
) {
    let removals: Vec<(&EnvId, &mut Option<RemovalRisk>)> = envs
        .iter_mut()
        .filter(|(_, env)| !has_pull_request_ended(env.pull, inputs))
        .filter_map(|(id, env)| match &mut env.wanted {
            Wanted::Removed(risk) => Some((id, risk)),
            _ => None,
        })
        .collect();
    let is_mass_removal = removal_risk::is_mass_removal(removals.len());
    for (id, risk) in removals {
        // The risk is recorded, so that the last few removals still wait after the others have been approved.
        if is_mass_removal && let Some(memo) = record.envs.get_mut(&id.declared()) {
            let recorded_risk = memo
                .member_removal_risks
                .entry(id.clone())
                .or_insert(RemovalRisk::ManyRemoved);
            risk.get_or_insert(*recorded_risk);
        }
        if removal_risk::may_be_renamed(id, new_invalid) {
            risk.get_or_insert(RemovalRisk::MaybeRenamed);
        }
    }
}

/// Adds each diagnostic to the authoritative branch of the environment that it is about.
fn report(
    diagnostics: Vec<(EnvId, Diagnostic)>,
    decisions: &Decisions,
    record: &IntakeRecord,
    branches: &mut [Branch],
) {
    for (id, diagnostic) in diagnostics {
        // An environment that looked kept, but whose record has moved to a new name, needs no notice.
        let was_renamed = diagnostic.code == Code::EnvironmentKept && record.envs[&id].removed;
        let is_unmerged = record.envs.get(&id.declared()).is_some_and(|memo| memo.pull.is_some());
        if !was_renamed && !is_unmerged {
            let branch = decisions[&id.declared()].branch;
            branches[branch].diagnostics.push(diagnostic);
        }
    }
}
