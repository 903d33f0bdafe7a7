//! Decides what must change in a template and its revisions. Nothing here writes to Rancher.

use serde_json::json;

use super::api::LiveTemplate;
use super::compare::{as_declared, config_digest, normalise};
use super::metadata::{MAP_FIELDS, MetadataComparison};
use super::session::TemplateSession;
use super::source::Revision;
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Digest, Json};
use crate::model::plan::{Action, Change, Goal, Inventory, Item, ItemState, Stop};

/// What to do with a template and its declared revisions.
pub struct TemplatePlan {
    /// The template as Rancher has it, or `None` if it must be created.
    pub live: Option<Json>,
    /// Whether the template existed before trueup took it over.
    pub is_adopted: bool,
    /// The change to the template itself.
    pub change: Option<Change>,
    /// One plan for each declared revision, in the same order.
    pub revisions: Vec<RevisionPlan>,
    /// The index of the revision to make the default, or `None` to leave the default as it is.
    pub default_revision: Option<usize>,
}

impl TemplatePlan {
    /// Returns the change to the template, followed by those to its revisions.
    pub fn changes(&self) -> Vec<Change> {
        let revision_changes = self.revisions.iter().filter_map(|revision| revision.change.as_ref());
        self.change.iter().chain(revision_changes).cloned().collect()
    }
}

/// What to do with one declared revision.
pub struct RevisionPlan {
    /// The revision as Rancher has it, or `None` if it must be created.
    pub live: Option<Json>,
    /// Whether the whole revision must be sent. Merely enabling or disabling a revision does not require that.
    pub needs_write: bool,
    /// The `config_digest` that the revision had after trueup last wrote it.
    pub recorded_digest: Option<Digest>,
    /// Whether the revision existed before trueup took it over.
    pub is_adopted: bool,
    pub change: Option<Change>,
}

/// A declared revision that Rancher already has.
struct ExistingRevision<'a> {
    desired: &'a Revision,
    live: &'a Json,
    /// The revision's entry in the inventory, if that entry is for this very object and not an earlier one.
    state: Option<&'a ItemState>,
    is_ours: bool,
    /// The names of the clusters that use the revision.
    clusters: Vec<&'a str>,
    metadata: MetadataComparison,
}

/// Returns the id that Rancher gave an item, if the inventory has recorded one.
pub fn recorded_id<'i>(inventory: &'i Inventory, item: &Item) -> Option<&'i str> {
    inventory.get(item)?.uid.as_deref()
}

impl TemplateSession {
    /// Plans a deploy or a repair.
    pub(super) async fn plan_template(&self, goal: &Goal, inventory: &Inventory) -> Result<TemplatePlan, Stop> {
        let item = self.template_item();
        let state = inventory.get(&item);
        let existing = self
            .api
            .find_template(&self.name, recorded_id(inventory, &item))
            .await?;
        let mut revisions = Vec::new();
        for revision in &self.desired.revisions {
            revisions.push(self.plan_revision(revision, existing.as_ref(), goal, inventory)?);
        }
        let current_default = existing.as_ref().and_then(LiveTemplate::default_revision);
        let default_revision = self.choose_default(current_default, &revisions, inventory);

        let live = existing.as_ref().map_or(&Json::Null, |existing| &existing.template);
        let MetadataComparison {
            live: mut before,
            desired: mut after,
        } = MetadataComparison::new(live, &self.desired.body);
        before["name"] = live["name"].clone();
        after["name"] = json!(self.name);
        if let Some(index) = default_revision {
            before["default"] = current_default.map_or(Json::Null, |revision| revision["name"].clone());
            after["default"] = json!(self.desired.revisions[index].name);
        }
        let before = normalise(&before);

        let is_ours = self.is_ours(live, state);
        let change = if existing.is_none() {
            Some(self.change(Action::Create, &item, None, Some(&after)))
        } else if !is_ours {
            let mut change = self.change(Action::Adopt, &item, Some(&before), Some(&after));
            let adds_revisions = revisions.iter().any(|revision| revision.live.is_none());
            change.takes_over = self.is_marked_by_another_instance(live) || before != after || adds_revisions;
            Some(change)
        } else if before != after {
            Some(self.change(Action::Update, &item, Some(&before), Some(&after)))
        } else {
            None
        };
        Ok(TemplatePlan {
            is_adopted: existing.is_some() && (!is_ours || state.is_some_and(|state| state.adopted)),
            live: existing.map(|existing| existing.template),
            change,
            revisions,
            default_revision,
        })
    }

    /// Returns the index of the revision to make the default, or `None` to keep the current one.
    ///
    /// If Git marks no revision as the default, the current one stays. If there is none, or it is about to be pruned,
    /// the first enabled revision is chosen.
    fn choose_default(&self, current: Option<&Json>, plans: &[RevisionPlan], inventory: &Inventory) -> Option<usize> {
        let revisions = &self.desired.revisions;
        if let Some(index) = revisions.iter().position(|revision| revision.is_default) {
            return Some(index);
        }
        if let Some(current) = current {
            let is_in_inventory = inventory
                .values()
                .any(|state| state.uid.as_deref() == current["id"].as_str());
            let is_declared = plans.iter().any(|plan| plan.live.as_ref() == Some(current));
            if is_declared || !is_in_inventory {
                return None;
            }
        }
        revisions.iter().position(|revision| revision.is_enabled)
    }

    fn plan_revision(
        &self,
        desired: &Revision,
        template: Option<&LiveTemplate>,
        goal: &Goal,
        inventory: &Inventory,
    ) -> Result<RevisionPlan, Stop> {
        let item = self.revision_item(&desired.name);
        if let Some(template) = template
            && let Some(live) = template.find_revision(&desired.name, recorded_id(inventory, &item))?
        {
            let state = inventory.get(&item);
            let existing = ExistingRevision {
                desired,
                live,
                state: state.filter(|state| state.uid.as_deref() == live["id"].as_str()),
                is_ours: self.is_ours(live, state),
                clusters: template.clusters_using(live),
                metadata: MetadataComparison::new(live, &desired.body),
            };
            return Ok(self.plan_existing_revision(&item, &existing, goal));
        }
        let mut after = normalise(&desired.body);
        after["enabled"] = desired.is_enabled.into();
        Ok(RevisionPlan {
            live: None,
            needs_write: true,
            recorded_digest: None,
            is_adopted: false,
            change: Some(self.change(Action::Create, &item, None, Some(&after))),
        })
    }

    fn plan_existing_revision(&self, item: &Item, revision: &ExistingRevision<'_>, goal: &Goal) -> RevisionPlan {
        let cx = self.cx();
        let ExistingRevision {
            desired,
            live,
            state,
            is_ours,
            ..
        } = *revision;
        let mut after = normalise(&desired.body);
        let needs_write = self.needs_write(revision, &after, goal);
        let mut before = if needs_write {
            self.live_side_of_diff(revision, &after)
        } else {
            after.clone()
        };
        before["enabled"] = (live["enabled"] != false).into();
        after["enabled"] = desired.is_enabled.into();
        let differs = needs_write || before != after;

        let action = if is_ours { Action::Update } else { Action::Adopt };
        let mut change = self.change(action, item, Some(&before), Some(&after));
        change.takes_over = differs && !is_ours;
        if needs_write && let Some(reason) = revision.why_immutable() {
            let message = format!("the revision `{}` cannot change: {reason}", desired.name);
            let help = "restore it, and add a revision with a new name";
            change = change.with_note(&reason, cx);
            change.refusal = Some(Diagnostic::error(Code::RevisionFixed, message).help(help));
        }
        if !is_ours && !needs_write && desired.has_secrets() {
            change = change.with_note("it keeps the credentials that it has, which may not be Git's", cx);
        }
        RevisionPlan {
            live: Some(live.clone()),
            needs_write,
            recorded_digest: state.and_then(|state| state.live_digest),
            is_adopted: !is_ours || state.is_some_and(|state| state.adopted),
            change: if differs || !is_ours { Some(change) } else { None },
        }
    }

    /// Returns whether the whole revision must be sent again. `desired_body` is its normalised body.
    fn needs_write(&self, revision: &ExistingRevision<'_>, desired_body: &Json, goal: &Goal) -> bool {
        let ExistingRevision {
            desired, live, state, ..
        } = *revision;
        if live["name"] != desired.name || revision.metadata.differs() {
            return true;
        }
        let is_in_use = !revision.clusters.is_empty();
        let declared_keys_match = as_declared(live, desired, None) == *desired_body;
        match state.and_then(|state| state.applied_digest) {
            // The revision has changed in Git.
            Some(sent) if sent != Digest::of(&desired.body) => true,
            // An edit in Rancher cannot be undone once the revision is in use. If it touches no declared key, only a
            // drift check reports it, so that it does not block the deploy of other revisions.
            Some(_) => {
                let was_edited = state.and_then(|state| state.live_digest) != Some(config_digest(live));
                was_edited && (!is_in_use || !declared_keys_match || *goal == Goal::Repair)
            }
            // There is no record of what was sent, and credentials cannot be compared, so they are sent if possible.
            None => {
                let should_send_credentials = !is_in_use && desired.has_secrets() && self.cx().tools.instance.is_some();
                !declared_keys_match || should_send_credentials
            }
        }
    }

    /// Returns the live revision as the diff shows it, for a revision that will be overwritten by `desired_body`.
    fn live_side_of_diff(&self, revision: &ExistingRevision<'_>, desired_body: &Json) -> Json {
        let ExistingRevision { desired, live, .. } = *revision;
        let last_applied = self
            .last_applied
            .as_ref()
            .and_then(|template| template.revisions.iter().find(|revision| revision.name == desired.name));
        let mut shown = as_declared(live, desired, last_applied);
        // The write also resets keys that Git does not set. They are shown if they are the only difference, or if
        // somebody else made the revision.
        if shown == *desired_body || !revision.is_ours {
            shown = normalise(&json!({"clusterConfig": live["clusterConfig"], "questions": live["questions"]}));
        }
        for field in MAP_FIELDS {
            let managed_keys = &revision.metadata.live[field];
            if !managed_keys.is_null() {
                shown[field] = managed_keys.clone();
            }
        }
        shown
    }
}

impl ExistingRevision<'_> {
    /// Returns why the revision cannot be overwritten by the desired one, or `None` if it can.
    fn why_immutable(&self) -> Option<String> {
        let prefers_windows = |revision: &Json| revision["clusterConfig"]["windowsPreferedCluster"] == true;
        if !self.clusters.is_empty() {
            Some(format!(
                "it is in use by {}, so it is never changed",
                list(&self.clusters, 5)
            ))
        } else if prefers_windows(self.live) != prefers_windows(&self.desired.body) {
            Some("Rancher takes `windowsPreferedCluster` only for a new revision".into())
        } else {
            None
        }
    }
}
