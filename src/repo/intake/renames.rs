//! Links an environment whose id has changed to the record that is stored under its old id.
//!
//! The `env_rename` rule makes the decisions. This module finds the old id, gathers the facts and records the result.

use std::collections::{BTreeMap, BTreeSet};

use super::environment_spec_id;
use crate::base::json::{self, text};
use crate::base::{Code, Diagnostic, Digest, EnvId};
use crate::model::catalog::Branch;
use crate::model::record::{EnvIntakeRecord, IntakeRecord};
use crate::model::resolve::{RemovalRisk, Wanted, WantedEnv};
use crate::model::spec::{Body, ProviderOptions, Spec};
use crate::rules::env_rename::{self, Obstacle, Outcome, RenameFacts, RevertFacts};

/// Maps a former name of an Environment to the names that replaced it.
pub type LaterNames = BTreeMap<EnvId, Vec<EnvId>>;

/// Returns the ids that an Environment lists in `previousNames`.
pub fn previous_ids(spec: &Spec) -> impl Iterator<Item = EnvId> {
    let names: &[String] = match &spec.body {
        Body::Environment(environment) => &environment.previous_names,
        _ => &[],
    };
    names.iter().map(|name| EnvId::new(&spec.id.project, name))
}

/// Returns an Environment's outline, which is a digest of what it deploys and where.
///
/// The outline leaves out the Environment's names, and the variables and Helm options that most commits edit.
pub fn outline_of(spec: &Spec) -> Option<Digest> {
    let Body::Environment(environment) = &spec.body else {
        return None;
    };
    let mut resources = serde_json::to_value(&environment.resources).ok()?;
    for resource in resources.as_array_mut()? {
        json::remove(resource, &["variables"]);
        if let Some(options) = resource.get_mut("providerOptions") {
            ProviderOptions::remove_release_settings(options);
        }
    }
    Some(Digest::of(&(&environment.template, &environment.target, resources)))
}

/// Returns every rename that the record remembers.
pub fn later_names(record: &IntakeRecord) -> LaterNames {
    let mut later_names = LaterNames::new();
    for (id, memo) in &record.envs {
        for former_name in memo.former_names.keys() {
            let former_id = EnvId::new(&id.project, former_name);
            later_names.entry(former_id).or_default().push(id.clone());
        }
    }
    later_names
}

/// Copies to an Environment that has no record what the intake record knows about that Environment under another name.
///
/// The Environment can then go on using a disabled version, and it is as old as it was under the other name.
pub fn inherit_memo(id: &EnvId, spec: &Spec, later_names: &LaterNames, branches: &[Branch], record: &mut IntakeRecord) {
    let is_on_every_branch = |id: &EnvId| branches.iter().all(|branch| branch.declares(&environment_spec_id(id)));
    let later_ids = later_names.get(id).into_iter().flatten();
    let reverted_ids = later_ids.filter(|later_id| !is_on_every_branch(later_id));
    let old_memo = previous_ids(spec)
        .chain(reverted_ids.cloned())
        .find_map(|old_id| record.envs.get(&old_id))
        .cloned();
    if let Some(old_memo) = old_memo {
        let memo = record.envs.entry(id.clone()).or_insert(EnvIntakeRecord {
            first_pass: old_memo.first_pass,
            ..EnvIntakeRecord::default()
        });
        memo.uses.extend(old_memo.uses);
        memo.predating.extend(old_memo.predating);
    }
    if previous_ids(spec).any(|old_id| record.predating.contains(&old_id)) {
        record.predating.insert(id.clone());
    }
}

/// Points each environment that has no record at the record that it continues, and returns the problems found.
///
/// That record is from a previous name, from before the Environment had copies, or from when it had copies. `specs` has
/// the valid Environment specs, and `removed_earlier` has the Environments that were gone before this intake.
pub fn link_records(
    envs: &mut BTreeMap<EnvId, WantedEnv>,
    specs: &BTreeMap<&EnvId, &Spec>,
    record: &mut IntakeRecord,
    recorded_envs: &BTreeSet<EnvId>,
    removed_earlier: &BTreeSet<EnvId>,
) -> Vec<(EnvId, Diagnostic)> {
    let mut linker = Linker {
        reverted: reverted_renames(envs, specs, record, removed_earlier),
        envs,
        record,
        recorded_envs,
        diagnostics: Vec::new(),
    };
    for id in linker.ids_that_may_have_changed(specs) {
        if let Some(spec) = specs.get(&id.declared()) {
            linker.link(id, spec);
        }
    }
    linker.diagnostics
}

/// Returns whether Git asks for the environment to exist, even if with errors.
fn is_declared(env: &WantedEnv) -> bool {
    matches!(env.wanted, Wanted::Present(_) | Wanted::Invalid(_))
}

fn has_declared_member(envs: &BTreeMap<EnvId, WantedEnv>, environment: &EnvId) -> bool {
    // A member's name starts with the name of its Environment, so only this range can contain members.
    envs.range(environment..)
        .take_while(|(id, _)| id.project == environment.project && id.name.starts_with(&environment.name))
        .any(|(id, env)| is_declared(env) && id.declared() == *environment)
}

/// Returns the former names that a revert has declared again, each with the names whose record it may take back.
fn reverted_renames(
    envs: &BTreeMap<EnvId, WantedEnv>,
    specs: &BTreeMap<&EnvId, &Spec>,
    record: &IntakeRecord,
    removed_earlier: &BTreeSet<EnvId>,
) -> LaterNames {
    let previous_names: BTreeSet<EnvId> = specs.values().flat_map(|spec| previous_ids(spec)).collect();
    let mut reverted = LaterNames::new();
    for (former_id, mut later_ids) in later_names(record) {
        let Some(spec) = specs.get(&former_id) else { continue };
        let outline = outline_of(spec);
        let former_memo = record.envs.get(&former_id);
        later_ids.retain(|later_id| {
            let later_memo = &record.envs[later_id];
            env_rename::is_revert(RevertFacts {
                has_same_outline: outline == later_memo.content_digest
                    || outline == later_memo.former_names[&former_id.name],
                is_same_stage: former_memo.is_some_and(|memo| memo.stage == later_memo.stage),
                later_is_declared: has_declared_member(envs, later_id),
                later_is_previous_name: previous_names.contains(later_id),
                later_was_removed_earlier: removed_earlier.contains(later_id),
                has_begun: former_memo.is_some_and(|memo| memo.former_names.contains_key(&later_id.name)),
            })
        });
        if !later_ids.is_empty() {
            reverted.insert(former_id, later_ids);
        }
    }
    reverted
}

/// The state that `link_records` reads and changes.
struct Linker<'a> {
    envs: &'a mut BTreeMap<EnvId, WantedEnv>,
    record: &'a mut IntakeRecord,
    recorded_envs: &'a BTreeSet<EnvId>,
    /// The result of `reverted_renames`.
    reverted: LaterNames,
    diagnostics: Vec<(EnvId, Diagnostic)>,
}

impl Linker<'_> {
    /// Returns the declared members of the Environments that have previous names, have copies, or revert a rename.
    fn ids_that_may_have_changed(&self, specs: &BTreeMap<&EnvId, &Spec>) -> Vec<EnvId> {
        let renamed = specs
            .iter()
            .filter(|(_, spec)| previous_ids(spec).next().is_some())
            .map(|(id, _)| (*id).clone());
        let with_copies = self.envs.keys().filter(|id| id.target().is_some()).map(EnvId::declared);
        let environments: BTreeSet<EnvId> = renamed
            .chain(with_copies)
            .chain(self.reverted.keys().cloned())
            .collect();
        if environments.is_empty() {
            return Vec::new();
        }
        self.envs
            .iter()
            .filter(|(id, env)| is_declared(env) && environments.contains(&id.declared()))
            .map(|(id, _)| id.clone())
            .collect()
    }

    fn link(&mut self, new_id: EnvId, spec: &Spec) {
        let Some(new_env) = self.envs.get(&new_id) else { return };
        let Some(old_id) = self.find_old_id(&new_id, new_env, spec) else {
            return;
        };
        let old_env = &self.envs[&old_id];
        let facts = RenameFacts {
            is_same_environment: old_id.declared() == new_id.declared(),
            is_same_stage: old_env.stage == new_env.stage,
            old_is_declared: is_declared(old_env),
            new_has_record: self.recorded_envs.contains(&new_id),
            new_is_invalid: matches!(new_env.wanted, Wanted::Invalid(_)),
        };
        let anchor = spec.origin.at("/spec/previousNames");
        match env_rename::decide(facts) {
            Outcome::Rename => self.rename(old_id, &new_id),
            Outcome::Postpone => {
                let invalid = new_env.wanted.clone();
                self.set_desired_state(&old_id, invalid);
            }
            Outcome::AlreadyRun => {
                self.mark_as_maybe_renamed(&old_id);
                if !facts.is_same_environment {
                    let warning = already_run_warning(&old_id, &new_id).at(anchor);
                    self.diagnostics.push((new_id, warning));
                }
            }
            Outcome::Refuse(obstacle) => {
                let error = refusal_error(&old_id, &new_id, obstacle).at(anchor);
                self.set_desired_state(&new_id, Wanted::Invalid(error.clone().into()));
                self.mark_as_maybe_renamed(&old_id);
                self.diagnostics.push((new_id, error));
            }
            Outcome::Ignore => {}
        }
    }

    /// Returns the first other id that this environment may have had, and that has a record nobody has continued.
    fn find_old_id(&self, id: &EnvId, env: &WantedEnv, spec: &Spec) -> Option<EnvId> {
        let target = match &env.wanted {
            Wanted::Present(blueprint) => Some(text(&blueprint.roots["target"]["name"])),
            _ => id.target(),
        };
        let reverted_names: &[EnvId] = match self.reverted.get(&id.declared()) {
            Some(later_ids) if !self.recorded_envs.contains(id) => later_ids,
            _ => &[],
        };
        let names = std::iter::once(id.declared())
            .chain(previous_ids(spec))
            .chain(reverted_names.iter().cloned());
        let is_available =
            |old_id: &EnvId| old_id != id && self.recorded_envs.contains(old_id) && self.envs.contains_key(old_id);
        for name in names {
            if let Some(copy_id) = target.map(|target| name.on(target))
                && is_available(&copy_id)
            {
                return Some(copy_id);
            }
            // A copy continues an Environment that had no copies only if both have the same target.
            let old_target = self.record.envs.get(&name).and_then(|memo| memo.target.as_deref());
            if (id.target().is_none() || old_target == target) && is_available(&name) {
                return Some(name);
            }
        }
        None
    }

    /// Makes `new_id` continue the record of `old_id`, which leaves the generation.
    fn rename(&mut self, old_id: EnvId, new_id: &EnvId) {
        let old_environment = old_id.declared();
        let new_environment = new_id.declared();
        let mut former_names = BTreeMap::new();
        let mut old_outline = None;
        if let Some(old_memo) = self.record.envs.get_mut(&old_environment) {
            old_memo.removed |= old_environment != new_environment;
            former_names.clone_from(&old_memo.former_names);
            old_outline = old_memo.content_digest;
        }
        former_names.insert(old_environment.name, old_outline);
        former_names.remove(&new_environment.name);
        if let Some(new_memo) = self.record.envs.get_mut(&new_environment) {
            new_memo.former_names.extend(former_names);
        }

        self.envs.remove(&old_id);
        if let Some(new_env) = self.envs.get_mut(new_id) {
            new_env.renamed_from = Some(old_id);
        }
    }

    fn set_desired_state(&mut self, id: &EnvId, wanted: Wanted) {
        if let Some(env) = self.envs.get_mut(id) {
            env.wanted = wanted;
        }
    }

    /// Makes the removal of an environment wait for approval, if it is being removed and has no other risk.
    fn mark_as_maybe_renamed(&mut self, id: &EnvId) {
        if let Some(env) = self.envs.get_mut(id)
            && let Wanted::Removed(risk) = &mut env.wanted
        {
            risk.get_or_insert(RemovalRisk::MaybeRenamed);
        }
    }
}

fn already_run_warning(old_id: &EnvId, new_id: &EnvId) -> Diagnostic {
    let message = format!("`{new_id}` has already run, so it cannot take over the state of `{old_id}`");
    let help = format!(
        "to keep that state, go back to the name `{old_id}`, sync until `{new_id}` is gone, and rename again; \
         or approve the removal of `{old_id}`"
    );
    Diagnostic::warning(Code::NotRenamed, message).help(help)
}

fn refusal_error(old_id: &EnvId, new_id: &EnvId, obstacle: Obstacle) -> Diagnostic {
    let error = |reason: &str| {
        let message = format!("`{new_id}` cannot take over a previous name: `{old_id}` {reason}");
        Diagnostic::error(Code::NotRenamed, message)
    };
    match obstacle {
        Obstacle::StillDeclared => error("is still declared").help("remove it from its file"),
        Obstacle::OtherStage => error("is in another stage").help("rename it first, and move it afterwards"),
    }
}
