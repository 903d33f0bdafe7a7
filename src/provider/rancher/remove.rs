//! Plans and carries out the deletion of templates and revisions.

use chrono::{TimeDelta, Utc};
use http::Method;
use serde_json::json;

use super::api::{LiveTemplate, REVISIONS, TEMPLATES, path_of};
use super::plan::recorded_id;
use super::session::{REVISION_SEPARATOR, TEMPLATE_PREFIX, TemplateSession, template_key};
use crate::base::json::text;
use crate::base::text::list;
use crate::base::{Digest, Json};
use crate::model::plan::{Action, Change, Inventory, Item, Stop};

/// How long to wait before checking again whether a cluster still uses a revision that is to be deleted.
const RECHECK_INTERVAL: TimeDelta = TimeDelta::minutes(5);

/// An item that is to leave the inventory.
pub struct Removal {
    item: Item,
    /// The API path to delete first. It is `None` if the object is gone, out of reach or not ours, or if it is a
    /// revision that is deleted together with its template.
    path_to_delete: Option<String>,
}

/// The names in an item's key.
struct ItemNames<'i> {
    template: &'i str,
    /// The revision's name, or `None` if the item is the template itself.
    revision: Option<&'i str>,
}

impl<'i> ItemNames<'i> {
    fn parse(item: &'i Item) -> Self {
        let names = item.key.trim_start_matches(TEMPLATE_PREFIX);
        match names.split_once(REVISION_SEPARATOR) {
            Some((template, revision)) => Self {
                template,
                revision: Some(revision),
            },
            None => Self {
                template: names,
                revision: None,
            },
        }
    }
}

/// The deletion of a template or revision that exists and is ours.
struct Deletion {
    change: Change,
    path: String,
}

impl TemplateSession {
    /// Plans the removal of `items`. Fails with `Stop::Wait` while a cluster uses a revision that would be deleted.
    pub(super) async fn plan_removal(
        &self,
        items: &[Item],
        inventory: &Inventory,
    ) -> Result<(Vec<Change>, Vec<Removal>), Stop> {
        let mut changes = Vec::new();
        let mut removals: Vec<Removal> = Vec::new();
        for item in items {
            let names = ItemNames::parse(item);
            let template_item = Item {
                realm: item.realm.clone(),
                key: template_key(names.template),
            };
            let template_id = recorded_id(inventory, &template_item);
            let mut path_to_delete = None;
            if item.realm != self.realm {
                changes.push(self.cx().out_of_reach(item));
            } else if let Some(template) = self.api.find_template(names.template, template_id).await?
                && let Some(deletion) = self.plan_deletion(item, &template, names.revision, inventory)?
            {
                changes.push(deletion.change);
                // Deleting a template deletes its revisions, and is the only way to delete the default revision.
                let goes_with_template = removals
                    .iter()
                    .any(|removal| removal.item == template_item && removal.path_to_delete.is_some());
                if !goes_with_template {
                    path_to_delete = Some(deletion.path);
                }
            }
            removals.push(Removal {
                item: item.clone(),
                path_to_delete,
            });
        }
        Ok((changes, removals))
    }

    /// Plans the deletion of the revision `revision_name`, or of the whole template if that is `None`.
    /// Returns `None` if there is nothing of ours to delete.
    fn plan_deletion(
        &self,
        item: &Item,
        template: &LiveTemplate,
        revision_name: Option<&str>,
        inventory: &Inventory,
    ) -> Result<Option<Deletion>, Stop> {
        let live;
        let collection;
        let deleted_revisions;
        if let Some(name) = revision_name {
            let Some(revision) = template.find_revision(name, recorded_id(inventory, item))? else {
                return Ok(None);
            };
            live = revision;
            collection = REVISIONS;
            deleted_revisions = std::slice::from_ref(revision);
        } else {
            live = &template.template;
            collection = TEMPLATES;
            deleted_revisions = template.revisions.as_slice();
        }
        let state = inventory.get(item);
        if !self.is_ours(live, state) {
            return Ok(None);
        }
        ensure_unused(template, deleted_revisions)?;

        let foreign_revisions: Vec<&str> = deleted_revisions
            .iter()
            .filter(|revision| !self.is_in_inventory(revision, inventory))
            .map(|revision| text(&revision["name"]))
            .collect();
        let identity = json!({"id": live["id"], "name": live["name"]});
        let mut change = self.change(Action::Delete, item, Some(&identity), None);
        if !foreign_revisions.is_empty() {
            let names = list(&foreign_revisions, 10);
            let note = format!("these revisions, which trueup did not make, go with it: {names}");
            change = change.with_note(&note, self.cx());
            change.needs_digest = Some("it has revisions that somebody else made".to_owned());
        }
        // The fingerprint covers the foreign revisions, so that an approval does not extend to one that is added later.
        change.fingerprint = Digest::of(&(identity, &foreign_revisions));
        change.loses_data = true;
        change.takes_over = self.is_marked_by_another_instance(live) || state.is_some_and(|state| state.adopted);
        Ok(Some(Deletion {
            change,
            path: path_of(collection, live),
        }))
    }

    /// Returns whether a live revision is one of this resource's items.
    fn is_in_inventory(&self, revision: &Json, inventory: &Inventory) -> bool {
        let key_suffix = format!("{REVISION_SEPARATOR}{}", text(&revision["name"]));
        inventory
            .iter()
            .any(|(item, state)| item.key.ends_with(&key_suffix) && self.is_ours(revision, Some(state)))
    }

    /// Deletes what the plan chose, and removes each item from the inventory.
    pub(super) async fn apply_removals(&self) -> Result<(), Stop> {
        let journal = &self.cx().journal;
        for Removal { item, path_to_delete } in &self.removals {
            if let Some(path) = path_to_delete {
                let operation = format!("delete {}", item.key);
                self.api.send(&operation, Method::DELETE, path, None).await?;
            }
            journal.record(item, None);
            journal.done(&item.key);
        }
        Ok(())
    }
}

/// Fails with `Stop::Wait` if a cluster uses any of these revisions.
fn ensure_unused(template: &LiveTemplate, revisions: &[Json]) -> Result<(), Stop> {
    for revision in revisions {
        let clusters = template.clusters_using(revision);
        if !clusters.is_empty() {
            let name = text(&revision["name"]);
            let clusters = list(clusters, 5);
            return Err(Stop::Wait {
                why: format!("the revision `{name}` is not deleted while it is in use by {clusters}"),
                until: Some(Utc::now() + RECHECK_INTERVAL),
            });
        }
    }
    Ok(())
}
