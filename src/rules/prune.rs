//! Decides what happens to an item that its owner no longer declares: whether it is deleted, kept, or handed over to
//! another resource.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{Code, Diagnostic, EnvId};
use crate::model::plan::{Inventory, Item, ItemState, Stop};
use crate::model::record::Owner;

/// The items that the changed environments declare. A run collects them before a prune or a handover, so that an item
/// which moves to another resource is never deleted.
#[derive(Default)]
pub struct OwnershipSurvey {
    /// For each declared item, the environments and resources that declare it.
    pub declared_by: BTreeMap<Item, Vec<(EnvId, String)>>,
    /// The environments and files whose items could not be determined.
    pub unreadable: Vec<UnreadableDeclaration>,
    /// The environments that were surveyed. Every other environment declares exactly the items that it owns.
    pub surveyed: BTreeSet<EnvId>,
    /// The environments that are suspended or rolled back. They hand over nothing but `retained_items`.
    pub suspended: BTreeSet<EnvId>,
    /// The items that a rolled-back environment no longer declares, and keeps only because it did not create them.
    pub retained_items: BTreeSet<Item>,
}

/// An environment or spec file whose items cannot be determined, because it cannot be read or rendered.
#[derive(Clone)]
pub struct UnreadableDeclaration {
    /// The environment, or `None` for a file that could declare any environment.
    pub env: Option<EnvId>,
    /// Names the environment or file, as the subject of a sentence.
    pub description: String,
    /// The realms in which the environment owns items. If there are none, it could declare items in any realm.
    pub realms: Vec<String>,
}

impl OwnershipSurvey {
    /// Checks that `new_owner` may take an item from its current owner. If both declare the item, the owner keeps it.
    pub fn check_handover(&self, item: &Item, owner: &Owner, new_owner: &Owner) -> Result<(), Stop> {
        let Owner { env, resource, .. } = owner;
        let is_same_resource = *env == new_owner.env && *resource == new_owner.resource;
        if is_same_resource || self.retained_items.contains(item) {
            return Ok(());
        }

        let key = &item.key;
        if self.is_declared_by(item, owner) || !self.surveyed.contains(env) {
            let error = Diagnostic::error(
                Code::Disputed,
                format!("{key} belongs to `{env}`, resource `{resource}`"),
            );
            return Err(Stop::Fail(
                error.help("declare it in one place only; removing it there hands it over"),
            ));
        }
        if self.suspended.contains(env) {
            return Err(Stop::wait(format!(
                "{key} belongs to `{env}`, which is suspended or rolled back"
            )));
        }
        if self
            .unreadable
            .iter()
            .any(|unreadable| unreadable.env.as_ref() == Some(env))
        {
            return Err(Stop::wait(format!(
                "{key} belongs to `{env}`, which cannot say whether it still wants it"
            )));
        }
        Ok(())
    }

    fn is_declared_by(&self, item: &Item, owner: &Owner) -> bool {
        let Some(declarers) = self.declared_by.get(item) else {
            return false;
        };
        declarers
            .iter()
            .any(|(env, resource)| *env == owner.env && *resource == owner.resource)
    }

    /// Describes the first unreadable environment or file that might declare any of `items`.
    pub fn possible_new_owner(&self, items: &[Item]) -> Option<String> {
        self.unreadable
            .iter()
            .find(|unreadable| items.iter().any(|item| unreadable.might_declare(item)))
            .map(|unreadable| unreadable.description.clone())
    }
}

impl UnreadableDeclaration {
    fn might_declare(&self, item: &Item) -> bool {
        self.realms.is_empty() || self.realms.contains(&item.realm)
    }
}

/// What happens to each of the items that a deployment no longer declares.
#[derive(Debug, Default, PartialEq)]
pub struct PruneDecision {
    /// The items to delete from the target.
    pub delete: Vec<Item>,
    /// The items whose claim is dropped without a delete, because the same object is also owned under another key, or
    /// because the resource does not prune.
    pub release: Vec<Item>,
    /// A message for each item that stays claimed until its next owner takes it.
    pub awaiting_handover: Vec<String>,
    /// A message for each item that stays claimed because it contains items that must stay.
    pub blocked: Vec<String>,
}

/// Decides what happens to each item in `undeclared`.
///
/// `staying` has every claimed item that is not about to be removed, with its UID. `contains` says whether deleting its
/// first item would also delete its second item. Unless `may_delete` is true, what nobody takes over is left running.
pub fn decide(
    undeclared: &Inventory,
    staying: &[(Item, Option<String>)],
    survey: &OwnershipSurvey,
    contains: &dyn Fn(&Item, &ItemState, &Item) -> bool,
    may_delete: bool,
) -> PruneDecision {
    let staying_realms_and_uids: BTreeSet<(&str, &str)> = staying
        .iter()
        .filter_map(|(item, uid)| Some((item.realm.as_str(), uid.as_deref()?)))
        .collect();
    let items_to_keep = || staying.iter().map(|(item, _)| item).chain(survey.declared_by.keys());

    let mut decision = PruneDecision::default();
    for (item, state) in undeclared {
        if let Some(uid) = &state.uid
            && staying_realms_and_uids.contains(&(item.realm.as_str(), uid.as_str()))
        {
            decision.release.push(item.clone());
        } else if let Some((env, resource)) = survey.declared_by.get(item).and_then(|declarers| declarers.first()) {
            let message = format!("{} is to be handed over to `{env}`, resource `{resource}`", item.key);
            decision.awaiting_handover.push(message);
        } else if !may_delete {
            decision.release.push(item.clone());
        } else if let Some(inner) = items_to_keep().find(|kept| kept.realm == item.realm && contains(item, state, kept))
        {
            decision.blocked.push(format!(
                "{} is not deleted, since that would take {} with it; declare it again, or remove what it contains",
                item.key, inner.key
            ));
        } else {
            decision.delete.push(item.clone());
        }
    }
    decision
}
