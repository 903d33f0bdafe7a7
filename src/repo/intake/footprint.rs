//! Describes what a change to the repository touches, so that two changes can be shown not to affect each other.
//!
//! When a branch moves, a pull request whose footprint is independent of that move need not be merged and read again.
//! Only edits and additions of Environments, templates and their sources have a footprint. Any other change may affect
//! anything.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cache::{Cache, address_of};
use super::stage_cache::TreeLookup;
use super::walk::IGNORE_FILE;
use crate::base::{Digest, EnvId, RepoPath};
use crate::model::catalog::{Branch, Declared};
use crate::model::resolve::{Generation, Wanted};
use crate::model::spec::{Kind, SpecId};

/// A spec's kind and name. The project is left out, because a spec with the same name in another project can change
/// what a reference means.
type SpecName = (Kind, String);

/// What one intake found, on one side of a change.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub generation: &'a Generation,
    pub branches: &'a [Branch],
}

#[derive(Default)]
pub struct Footprint {
    /// The files that differ, and the folders that only one side has.
    changed_paths: BTreeSet<RepoPath>,
    /// The lookups whose answers those paths may have changed.
    changed_lookups: BTreeSet<TreeLookup>,
    /// The lookups that the sources of the changed specs and environments depend on.
    used_lookups: BTreeSet<TreeLookup>,
    /// The specs whose text or sources differ, and the Environments that resolve differently.
    changed_specs: BTreeSet<SpecName>,
    /// The specs that the changed environments depend on.
    used_specs: BTreeSet<SpecName>,
    changes_templates: bool,
}

impl Footprint {
    /// Returns the footprint of a change, or `None` if it may affect anything. `after` must come from the last intake
    /// that used `cache`.
    pub fn of(before: Side<'_>, after: Side<'_>, changed_paths: BTreeSet<RepoPath>, cache: &Cache) -> Option<Self> {
        let diagnostics = |side: Side<'_>| {
            side.generation
                .heads
                .iter()
                .map(|head| head.diagnostics.clone())
                .collect::<Vec<_>>()
        };
        if diagnostics(before) != diagnostics(after) || before.branches.len() != after.branches.len() {
            return None;
        }
        // A pattern that hides nothing yet may hide a spec that the other change adds.
        if changed_paths.iter().any(|path| path.name() == IGNORE_FILE) {
            return None;
        }
        let mut footprint = Self {
            changed_lookups: TreeLookup::changed_by(&changed_paths),
            changed_paths,
            ..Self::default()
        };
        // What a generator finds is combined with what the other change gives another generator.
        let mut stages = cache.stages.values();
        if stages.any(|stage| stage.sets.depend_on_any(&footprint.changed_lookups)) {
            return None;
        }
        footprint.add_environments(before.generation, after.generation)?;
        for (old, new) in before.branches.iter().zip(after.branches) {
            footprint.add_specs(old, new)?;
        }
        for branch in after.branches {
            footprint.add_lookups(branch, cache)?;
        }
        Some(footprint)
    }

    /// Returns whether each of two changes has the same effect with the other as without it.
    pub fn is_independent_of(&self, other: &Self) -> bool {
        // Templates refer to each other even if no environment uses them.
        let both_change_templates = self.changes_templates && other.changes_templates;
        !both_change_templates && !self.affects(other) && !other.affects(self)
    }

    fn affects(&self, other: &Self) -> bool {
        !self.changed_paths.is_disjoint(&other.changed_paths)
            || !self.changed_lookups.is_disjoint(&other.used_lookups)
            || !self.changed_specs.is_disjoint(&other.changed_specs)
            || !self.changed_specs.is_disjoint(&other.used_specs)
    }

    /// Returns `None` if an environment is removed, invalid or renamed, if its links change, or if it has a module that
    /// may read any file.
    fn add_environments(&mut self, before: &Generation, after: &Generation) -> Option<()> {
        if before.envs.keys().any(|id| !after.envs.contains_key(id)) {
            return None;
        }
        for (id, env) in &after.envs {
            let old = before.envs.get(id).map(|env| &env.wanted);
            if before.watched_modules_digest(id) != after.watched_modules_digest(id) {
                return None;
            }
            if old.is_some_and(|old| is_same(old, &env.wanted)) {
                continue;
            }
            let Wanted::Present(blueprint) = &env.wanted else {
                return None;
            };
            match old {
                Some(Wanted::Present(old)) if old.waits_for().eq(blueprint.waits_for()) => {
                    // An Override that selects nothing is a mistake, and only both changes together may make it so.
                    let overrides = old.targets_and_overrides.iter().filter(|id| id.kind == Kind::Override);
                    self.changed_specs.extend(overrides.map(name_of));
                }
                None if env.renamed_from.is_none() => {}
                _ => return None,
            }
            self.changed_specs.insert(environment_name(id));
            self.used_specs
                .extend(blueprint.waits_for().map(|other| environment_name(&other)));
            self.used_specs
                .extend(blueprint.templates.iter().map(|template| name_of(&template.spec.id)));
            self.used_specs
                .extend(blueprint.targets_and_overrides.iter().map(name_of));
        }
        Some(())
    }

    /// Returns `None` if a spec is removed, or if one changes that is neither an Environment nor a template.
    fn add_specs(&mut self, old: &Branch, new: &Branch) -> Option<()> {
        if old.specs.keys().any(|id| !new.specs.contains_key(id)) {
            return None;
        }
        for (id, declared) in &new.specs {
            let is_unchanged = old
                .specs
                .get(id)
                .is_some_and(|old| Arc::ptr_eq(old, declared) || digest_of(old) == digest_of(declared));
            match id.kind {
                _ if is_unchanged => continue,
                Kind::Environment => {}
                Kind::ResourceTemplate | Kind::EnvironmentTemplate => self.changes_templates = true,
                _ => return None,
            }
            self.changed_specs.insert(name_of(id));
        }
        Some(())
    }

    /// Returns `None` if it is not known what the sources of a changed or used spec depend on.
    fn add_lookups(&mut self, branch: &Branch, cache: &Cache) -> Option<()> {
        for (id, declared) in branch.specs.iter().filter(|(_, declared)| !declared.sources.is_empty()) {
            let name = name_of(id);
            if self.changed_specs.contains(&name) || self.used_specs.contains(&name) {
                let sources = cache
                    .stages
                    .get(&branch.stage)?
                    .sources
                    .get(&address_of(&declared.spec))?;
                self.used_lookups.extend(&sources.lookups);
            }
        }
        Some(())
    }
}

fn is_same(old: &Wanted, new: &Wanted) -> bool {
    match (old, new) {
        (Wanted::Present(old), Wanted::Present(new)) => old.fingerprint() == new.fingerprint(),
        (Wanted::Invalid(old), Wanted::Invalid(new)) => old == new,
        (Wanted::Removed(old), Wanted::Removed(new)) => old == new,
        (Wanted::Kept, Wanted::Kept) => true,
        _ => false,
    }
}

fn digest_of(declared: &Declared) -> Digest {
    let sources: Vec<_> = declared
        .sources
        .iter()
        .map(|(name, source)| (name, &source.dir, source.digest()))
        .collect();
    Digest::of(&(&declared.spec.metadata, &declared.spec.body, sources))
}

fn name_of(id: &SpecId) -> SpecName {
    (id.kind, id.name.clone())
}

fn environment_name(id: &EnvId) -> SpecName {
    (Kind::Environment, id.declared().name)
}
