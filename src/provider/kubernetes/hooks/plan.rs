//! Decides which hooks a sync or a removal runs, and shows them in its plan.

use super::record::ReleaseRecord;
use super::{HookPlan, Operation, Phase, runs_to_completion};
use crate::base::{Digest, Json};
use crate::model::plan::{Action, Change, Inventory, Item, Stop};
use crate::provider::kubernetes::compare::{declared_parts, differs_only_in_tracking_metadata};
use crate::provider::kubernetes::object::{Key, Object, instance_of, without_system_fields};
use crate::provider::kubernetes::session::ClusterSession;
use crate::provider::kubernetes::settings::is_protected;

impl ClusterSession {
    /// Plans the hooks of a sync, and puts their changes before and after `changes`. Returns whether any hook is due.
    pub async fn plan_hooks(&mut self, inventory: &Inventory, changes: &mut Vec<Change>) -> Result<bool, Stop> {
        let Some(release_item) = self.release_item() else {
            return Ok(false);
        };
        let last_record = inventory
            .get(&release_item)
            .map(ReleaseRecord::from_state)
            .unwrap_or_default();
        let rendering = self.rendering_for_hooks(last_record);
        let has_applied_objects = self
            .objects
            .iter()
            .any(|object| is_sign_of_release(&object.key) && self.was_applied(object, inventory));
        let is_upgrade = self.is_upgrade(last_record, has_applied_objects, changes);

        // If the release is adopted as it is, whoever installed it has already run its hooks.
        let is_adopted_unchanged = last_record.before_ran_for.is_none()
            && is_upgrade
            && !has_applied_objects
            && changes
                .iter()
                .all(|change| change.action == Action::Adopt && !change.takes_over);
        let due_phases = if is_adopted_unchanged {
            Vec::new()
        } else {
            self.phases_still_to_run(last_record, rendering)
        };

        let converted = self
            .hooks
            .iter()
            .filter(|hook| self.was_applied(hook, inventory))
            .map(|hook| hook.key.clone())
            .collect();
        self.saved_plan.hooks = HookPlan {
            operation: if is_upgrade {
                Operation::Upgrade
            } else {
                Operation::Install
            },
            due_phases,
            record: Some(ReleaseRecord {
                before_ran_for: Some(rendering),
                after_ran_for: None,
                has_started: true,
                is_installed: is_upgrade,
            }),
            converted,
        };
        self.add_hook_changes(changes).await
    }

    /// Returns the digest of the rendering that the hooks run for.
    fn rendering_for_hooks(&self, last_record: ReleaseRecord) -> Digest {
        // A repair may have refreshed the rendering of inputs that were already applied, and that is not an upgrade.
        match last_record.before_ran_for {
            Some(last_rendering) if !self.cx.is_new_deploy => last_rendering,
            _ => self.rendering_digest,
        }
    }

    /// Returns whether the inventory records that the object was applied, and not merely claimed.
    fn was_applied(&self, object: &Object, inventory: &Inventory) -> bool {
        inventory
            .get(&self.item(&object.key))
            .is_some_and(|state| state.uid.is_some())
    }

    /// Returns whether the release is already installed, so that the upgrade hooks run in place of the install hooks.
    fn is_upgrade(&self, last_record: ReleaseRecord, has_applied_objects: bool, changes: &[Change]) -> bool {
        if last_record.is_installed {
            return true;
        }
        let adopts_objects = changes.iter().any(|change| {
            change.action == Action::Adopt && Key::parse(&change.id).is_some_and(|key| is_sign_of_release(&key))
        });
        let release_exists = has_applied_objects || adopts_objects || self.chart.is_upgrade;
        if release_exists && !last_record.has_started {
            return true;
        }
        // Without a state folder there is no inventory, so only the live objects can tell.
        let has_live_objects = self
            .item_states
            .iter()
            .any(|(index, state)| state.uid.is_some() && is_sign_of_release(&self.objects[*index].key));
        self.instance().is_none() && has_live_objects
    }

    /// Returns the phases whose hooks have not yet run for `rendering`.
    fn phases_still_to_run(&self, last_record: ReleaseRecord, rendering: Digest) -> Vec<Phase> {
        // Inputs that were already applied start no hooks. They can only finish a run that has begun.
        if !self.cx.is_new_deploy && last_record.before_ran_for.is_none() {
            return Vec::new();
        }
        let mut phases = if last_record.before_ran_for != Some(rendering) {
            vec![Phase::Before, Phase::After]
        } else if last_record.after_ran_for != Some(rendering) {
            vec![Phase::After]
        } else {
            return Vec::new();
        };
        // `Sync` hooks are part of the apply, so they are due until one apply has run to its end.
        if self.cx.is_new_deploy {
            phases.push(Phase::During);
        }
        phases
    }

    /// Plans the delete hooks if removing `items` ends the release, and puts their changes before and after `changes`.
    pub async fn plan_delete_hooks(&mut self, items: &[Item], changes: &mut Vec<Change>) -> Result<(), Stop> {
        let removes_release = self
            .release_item()
            .is_some_and(|release_item| items.contains(&release_item));
        if !removes_release || self.has_release_moved(items).await? {
            return Ok(());
        }
        // If all the objects have already gone, an earlier run has got past the pre-delete hooks.
        let objects_have_gone = self.saved_plan.deletions.is_empty() && !self.objects.is_empty();
        let due_phases = if objects_have_gone {
            vec![Phase::After]
        } else {
            vec![Phase::Before, Phase::After]
        };
        self.saved_plan.hooks = HookPlan {
            operation: Operation::Delete,
            due_phases,
            ..HookPlan::default()
        };
        self.add_hook_changes(changes).await?;
        Ok(())
    }

    /// Returns whether an object of the release lives on although it is not marked to be kept. Such an object has
    /// another owner, which means that the release has moved and is not ending.
    async fn has_release_moved(&self, removed_items: &[Item]) -> Result<bool, Stop> {
        for object in &self.objects {
            if removed_items.contains(&self.item(&object.key)) {
                continue;
            }
            if let Some(live) = self.read_live(object).await?
                && !is_protected(&live)
                && is_sign_of_release(&object.key)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Puts the changes of the due hooks before and after `changes`, and returns whether there are any.
    async fn add_hook_changes(&self, changes: &mut Vec<Change>) -> Result<bool, Stop> {
        let leading = self.changes_for_phase(Phase::Before).await?;
        let mut trailing = self.changes_for_phase(Phase::During).await?;
        trailing.extend(self.changes_for_phase(Phase::After).await?);
        let has_due_hooks = !leading.is_empty() || !trailing.is_empty();
        changes.splice(0..0, leading);
        changes.extend(trailing);
        Ok(has_due_hooks)
    }

    async fn changes_for_phase(&self, phase: Phase) -> Result<Vec<Change>, Stop> {
        let note = format!("a {} hook", self.saved_plan.hooks.event(phase));
        let mut changes = Vec::new();
        for hook in self.due_hooks(phase) {
            let mut change = match self.object_displaced_by(hook).await? {
                Some(live) => self.displacement_change(hook, live),
                None => Change::new(
                    Action::Create,
                    hook.key.to_string(),
                    self.diff(None, &hook.json),
                    hook.digest,
                ),
            };
            change.diff = change.diff.with_note(&note, &self.cx.redactor);
            changes.push(change);
        }
        Ok(changes)
    }

    /// Returns the live object with the hook's name, if losing that object could matter to somebody. A Job, a Pod, or a
    /// hook that trueup ran earlier does not matter.
    async fn object_displaced_by(&self, hook: &Object) -> Result<Option<Json>, Stop> {
        if runs_to_completion(hook) {
            return Ok(None);
        }
        let Some(live) = self.read_live(hook).await? else {
            return Ok(None);
        };
        let is_earlier_hook = instance_of(&live).is_some() && !self.saved_plan.hooks.converted.contains(&hook.key);
        Ok(if is_earlier_hook { None } else { Some(live) })
    }

    /// Returns the change for a hook that takes the place of the object `live`.
    fn displacement_change(&self, hook: &Object, live: Json) -> Change {
        let was_applied_by_trueup = instance_of(&live).is_some();
        let action = if was_applied_by_trueup {
            Action::Replace
        } else {
            Action::Adopt
        };
        let before = without_system_fields(live);
        let changes_data = ["data", "binaryData"]
            .iter()
            .any(|field| before[field] != hook.json[field]);
        let changes_declared_fields =
            !differs_only_in_tracking_metadata(&declared_parts(&before, &hook.json), &hook.json);
        let diff = self.diff(Some(&before), &hook.json);
        Change {
            takes_over: action == Action::Adopt && (changes_data || changes_declared_fields),
            ..Change::new(action, hook.key.to_string(), diff, Digest::of(&(hook.digest, &before)))
        }
    }
}

/// Returns whether the existence of this object shows that its release exists. Namespaces and CRDs do not, because they
/// are applied before the first hook and may be shared.
fn is_sign_of_release(key: &Key) -> bool {
    !key.is_container()
}
