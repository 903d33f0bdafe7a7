//! Finds the Environments that Git may have declared before the state folder was made.
//!
//! What such an environment would create may exist already. The first intake does not see them all, because
//! `source.path` or the branch may be wrong, and `.trueupignore` may hide some.

use std::collections::BTreeSet;

use super::cache::FileKey;
use super::{Intake, declared_environments, environment_id};
use crate::base::{Digest, Entry, EntryKind, EnvId, RepoPath, Result, Tree};
use crate::model::catalog::Branch;
use crate::model::record::{EnvIntakeRecord, IntakeRecord};
use crate::model::resolve::Wanted;
use crate::rules::predating::{Visibility, applies_to_all_declared};

impl Intake<'_> {
    /// Adds to `record.predating` each Environment that, according to this intake, may predate the state folder.
    pub(super) fn note_predating(&mut self, branches: &[Branch], record: &mut IntakeRecord) {
        if self.is_working_tree {
            return;
        }
        let visibility = Visibility {
            is_first_pass: !record.past_first_pass,
            settings: self.visibility_settings(),
            previous_settings: record.scope_digest,
        };
        if applies_to_all_declared(&visibility) {
            record.predating.extend(declared_environments(branches));
        }
        if branches.iter().all(|branch| branch.unreadable.is_empty()) {
            record.scope_digest = Some(visibility.settings);
        }
        for (commit, tree) in std::mem::take(&mut self.first_heads) {
            record.predating.extend(self.environments_in_tree(&tree));
            record.searched_heads.insert(commit);
        }
    }

    /// Returns a digest of the settings that decide which specs are read.
    fn visibility_settings(&self) -> Digest {
        let stages: Vec<_> = self
            .config
            .stages
            .iter()
            .map(|stage| (&stage.name, &stage.branch))
            .collect();
        Digest::of(&(&self.scope, stages, &self.config.projects))
    }

    /// Returns the Environments in all of a tree, regardless of `source.path` and `.trueupignore`.
    ///
    /// A file or folder that cannot be read is skipped, because nothing in it can have been applied.
    fn environments_in_tree(&mut self, tree: &dyn Tree) -> BTreeSet<EnvId> {
        let mut ids = BTreeSet::new();
        let mut pending_dirs = vec![RepoPath::root()];
        while let Some(dir) = pending_dirs.pop() {
            let Ok(entries) = tree.entries(&dir) else { continue };
            for entry in entries.iter() {
                let path = dir.child(&entry.name);
                match entry.kind {
                    EntryKind::Dir => pending_dirs.push(path),
                    EntryKind::File { .. } if path.is_yaml_or_json() => {
                        ids.extend(self.environments_in_file(tree, &path, entry).unwrap_or_default());
                    }
                    _ => {}
                }
            }
        }
        ids
    }

    fn environments_in_file(&mut self, tree: &dyn Tree, path: &RepoPath, entry: &Entry) -> Result<Vec<EnvId>> {
        let key = FileKey::unexpected(path, tree.blob(path, entry)?);
        let file = self.cache.files.parse_and_cache(tree, key, &self.config.limits)?;
        let valid = file.specs.iter().map(|spec| &spec.id);
        let invalid = file.broken.iter().map(|(id, _)| id);
        Ok(valid.chain(invalid).filter_map(environment_id).collect())
    }
}

/// If the Environment is in `predating_envs`, notes its stateful resources in its memo.
///
/// The Environment leaves `predating_envs` once all of its members are valid, because all its resources are then known.
pub fn note_resources(
    id: &EnvId,
    members: &[(EnvId, Wanted)],
    memo: &mut EnvIntakeRecord,
    predating_envs: &mut BTreeSet<EnvId>,
) {
    if !predating_envs.contains(id) {
        return;
    }
    memo.later_members.clear();
    let mut knows_all_resources = !members.is_empty();
    for (_, wanted) in members {
        let Wanted::Present(blueprint) = wanted else {
            knows_all_resources = false;
            continue;
        };
        for (node, managed) in blueprint.managed() {
            if managed.capabilities.is_stateful {
                memo.predating.insert(node.name.clone());
            }
        }
    }
    if knows_all_resources {
        predating_envs.remove(id);
    }
}

/// Drops the memo of an Environment that is gone, but remembers whether it may predate the state folder if it returns.
pub fn forget_environment(record: &mut IntakeRecord, id: EnvId) {
    if let Some(memo) = record.envs.remove(&id)
        && !memo.predating.is_empty()
    {
        record.predating.insert(id);
    }
}
