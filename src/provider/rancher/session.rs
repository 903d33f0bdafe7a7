//! The session for one cluster template. Its steps are in `plan.rs`, `apply.rs` and `remove.rs`.

use async_trait::async_trait;

use super::api::Api;
use super::metadata::instance_of;
use super::plan::TemplatePlan;
use super::remove::Removal;
use super::source::ClusterTemplate;
use crate::base::{Digest, Json, Value};
use crate::model::plan::{Action, Change, Goal, Inventory, Item, ItemState, MaskedDiff, Outputs, Plan, Stop};
use crate::provider::{ResourceContext, Session};
use crate::rules::ApprovedPlan;

// The key of an item is `template/NAME` for a template, and `template/NAME/revision/NAME` for a revision.
pub const TEMPLATE_PREFIX: &str = "template/";
pub const REVISION_SEPARATOR: &str = "/revision/";

pub fn template_key(template: &str) -> String {
    format!("{TEMPLATE_PREFIX}{template}")
}

pub fn revision_key(template: &str, revision: &str) -> String {
    format!("{TEMPLATE_PREFIX}{template}{REVISION_SEPARATOR}{revision}")
}

/// The state that one resource's template needs from its plan to its outputs.
pub struct TemplateSession {
    pub(super) api: Api,
    pub(super) realm: String,
    /// The template's name. For a removal, this and `desired` are empty.
    pub(super) name: String,
    pub(super) desired: ClusterTemplate,
    pub(super) last_applied: Option<ClusterTemplate>,
    /// What the last plan for a deploy or a repair decided.
    template_plan: Option<TemplatePlan>,
    /// What the last plan for a removal decided.
    pub(super) removals: Vec<Removal>,
    /// The outputs as of the last plan or apply.
    outputs: Outputs,
}

impl TemplateSession {
    pub fn new(api: Api, name: String, desired: ClusterTemplate, last_applied: Option<ClusterTemplate>) -> Self {
        Self {
            realm: format!("rancher {}", api.remote.base_url),
            api,
            name,
            desired,
            last_applied,
            template_plan: None,
            removals: Vec::new(),
            outputs: Outputs::new(),
        }
    }

    pub(super) fn cx(&self) -> &ResourceContext {
        &self.api.remote.cx
    }

    pub(super) fn template_item(&self) -> Item {
        Item {
            realm: self.realm.clone(),
            key: template_key(&self.name),
        }
    }

    pub(super) fn revision_item(&self, revision_name: &str) -> Item {
        Item {
            realm: self.realm.clone(),
            key: revision_key(&self.name, revision_name),
        }
    }

    /// Returns a change to `item` that shows the masked difference between `before` and `after`.
    pub(super) fn change(&self, action: Action, item: &Item, before: Option<&Json>, after: Option<&Json>) -> Change {
        let diff = MaskedDiff::of_objects(before, after, &self.cx().redactor);
        Change::new(action, &item.key, diff, Digest::of(&(before, after)))
    }

    /// Returns whether a live template or revision belongs to this resource. `state` is its entry in the inventory.
    pub(super) fn is_ours(&self, live: &Json, state: Option<&ItemState>) -> bool {
        // A plan with no state folder has no inventory, so it cannot tell.
        let Some(instance) = self.cx().tools.instance.as_deref() else {
            return true;
        };
        // If a create was interrupted, the claim has no id. The annotation then shows whether the create got through.
        state.is_some_and(|state| state.uid.as_deref() == live["id"].as_str() || instance_of(live) == Some(instance))
    }

    /// Returns whether another trueup instance last wrote this template or revision.
    pub(super) fn is_marked_by_another_instance(&self, live: &Json) -> bool {
        instance_of(live).is_some_and(|instance| Some(instance) != self.cx().tools.instance.as_deref())
    }

    /// Returns the ids of the template and its revisions. The id of one that does not exist yet is unknown.
    fn outputs_of(&self, plan: &TemplatePlan) -> Outputs {
        let field = |live: &Option<Json>, key: &str| match live {
            Some(live) => Value::from(live[key].clone()),
            None => Value::Unknown,
        };
        let default_revision_id = match plan.default_revision {
            Some(index) => field(&plan.revisions[index].live, "id"),
            None => field(&plan.live, "defaultRevisionId"),
        };
        let revision_ids = self
            .desired
            .revisions
            .iter()
            .zip(&plan.revisions)
            .map(|(revision, revision_plan)| (revision.name.clone(), field(&revision_plan.live, "id")));
        Outputs::from([
            ("id".into(), field(&plan.live, "id")),
            ("defaultRevisionId".into(), default_revision_id),
            ("revisionIds".into(), Value::map(revision_ids)),
        ])
    }
}

#[async_trait]
impl Session for TemplateSession {
    fn realm(&self) -> &str {
        &self.realm
    }

    fn wants(&self) -> Vec<Item> {
        let mut items = vec![self.template_item()];
        for revision in &self.desired.revisions {
            items.push(self.revision_item(&revision.name));
        }
        items.sort();
        items
    }

    async fn plan(&mut self, goal: Goal, inventory: &Inventory) -> Result<Plan, Stop> {
        let changes = if let Goal::Remove(items) = &goal {
            let (changes, removals) = self.plan_removal(items, inventory).await?;
            self.removals = removals;
            changes
        } else {
            let plan = self.plan_template(&goal, inventory).await?;
            let changes = plan.changes();
            self.outputs = self.outputs_of(&plan);
            self.template_plan = Some(plan);
            changes
        };
        Ok(Plan {
            goal,
            changes,
            outputs: self.outputs.clone(),
        })
    }

    async fn apply(&mut self, approved: &ApprovedPlan) -> Result<(), Stop> {
        let is_removal = matches!(approved.plan().goal, Goal::Remove(_));
        match self.template_plan.take() {
            Some(mut plan) if !is_removal => {
                self.apply_template(&mut plan).await?;
                self.outputs = self.outputs_of(&plan);
                Ok(())
            }
            _ => self.apply_removals().await,
        }
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        Ok(self.outputs.clone())
    }
}
