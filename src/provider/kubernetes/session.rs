//! Defines the session that takes one resource on one cluster from its plan to its outputs.
//!
//! This file has the session's state and its `Session` implementation. Each stage of the work adds its own methods to
//! `ClusterSession` in its own module.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;

use super::api::Api;
use super::apply::summarize_failures;
use super::collateral::PlannedCollateral;
use super::health::{HealthRules, is_completed_job};
use super::hooks::{HookPlan, Phase};
use super::object::{
    CRD, Endpoint, INSTANCE_ANNOTATION, Key, Object, STAMP_ANNOTATION, images_of, without_system_fields,
};
use super::outputs;
use super::remove::Deletion;
use super::request::UpdateKind;
use crate::base::{Diagnostic, Digest, Json, json};
use crate::model::plan::{
    Change, ChartRelease, Goal, Inventory, Item, ItemState, Outputs, Plan, Readiness, RefreshFailure, Stop,
};
use crate::model::spec::{Describe, KubernetesOptions};
use crate::provider::{Purpose, ResourceContext, Session};
use crate::rules::ApprovedPlan;

const DEFAULT_TIMEOUT_SECONDS: u32 = 180;

/// The state of one resource on one cluster during one run.
pub struct ClusterSession {
    pub api: Api,
    /// The identity of the cluster. See `Api::realm`.
    pub realm: String,
    pub is_openshift: bool,
    pub is_chart: bool,
    /// What the rendering says about the Helm release. It is empty unless the source is a chart.
    pub chart: ChartRelease,
    /// The objects that must not be applied, because the stored rendering needed a refresh and the refresh failed.
    pub outdated: Option<RefreshFailure>,
    pub options: KubernetesOptions,
    pub health_rules: HealthRules,
    /// The custom kinds whose objects are not ready before their first status. `plan` finds them.
    pub kinds_with_status: BTreeSet<Endpoint>,
    /// The namespace for objects that name none.
    pub namespace: String,
    /// The name of the Helm release. A source that is not a chart gets a generated name, since it may have hooks too.
    pub release_name: String,
    /// The declared objects other than hooks, sorted by key. Other fields refer to an object by its index here.
    pub objects: Vec<Object>,
    /// The declared objects that are Helm or Argo CD hooks.
    pub hooks: Vec<Object>,
    /// A digest of all objects and hooks, including any object that is later left to another resource.
    pub rendering_digest: Digest,
    /// The `message` of an OpenShift Template.
    pub template_message: Option<String>,
    /// The keys of the Secrets that contain generated values, which could not be restored after a delete.
    pub generated_secrets: BTreeSet<String>,
    /// If this is set, plans consider only the objects with these keys.
    pub selected_keys: Option<BTreeSet<String>>,
    /// The items that the environment removes from this cluster in this run, whichever resource owns them, by key.
    pub leaving: BTreeMap<String, ItemState>,
    pub saved_plan: SavedPlan,
    /// The latest known state of each object, by index.
    pub item_states: BTreeMap<usize, ItemState>,
    /// The indexes of the objects that were not ready at the last health check.
    pub unready: Vec<usize>,
    /// The description of a hook that failed. It is captured at once, since the hook's delete policy may remove it.
    pub failed_hook_description: Option<String>,
    pub cx: ResourceContext,
}

/// What `plan` has decided, and `apply` carries out.
#[derive(Default)]
pub struct SavedPlan {
    /// Whether the resource's namespace must be created first.
    pub create_namespace: bool,
    /// How to write each object that needs a write, by index.
    pub steps: BTreeMap<usize, Step>,
    /// The indexes of the objects whose steps have been carried out.
    pub applied: BTreeSet<usize>,
    /// The ids of the changes that the plan shows.
    pub change_ids: BTreeSet<String>,
    pub hooks: HookPlan,
    pub deletions: Vec<Deletion>,
    pub collateral: PlannedCollateral,
    /// The items that leave the inventory without a request, because their objects are gone, out of reach, no longer
    /// ours, or marked to be kept.
    pub items_to_forget: Vec<Item>,
    /// The Services that want a node port or an address that another Service of this resource still has.
    pub services_awaiting_ports: BTreeSet<Key>,
    /// The reasons why some objects were left out of the plan.
    pub obstacles: Vec<Stop>,
}

/// How one object is written.
pub enum Step {
    Create,
    /// Send the manifest as a server-side apply, without reading the live object first.
    Apply,
    /// Read the live object, and build the request from it.
    Update(UpdateKind),
    /// Delete the live object that has this UID, and create the object again.
    Replace {
        uid: String,
    },
}

impl ClusterSession {
    /// Returns the inventory item for an object in this cluster.
    pub fn item(&self, key: &Key) -> Item {
        Item {
            realm: self.realm.clone(),
            key: key.to_string(),
        }
    }

    /// Returns the id of this trueup instance, or `None` for a plan that is made without a state folder.
    pub fn instance(&self) -> Option<&str> {
        self.cx.tools.instance.as_deref()
    }

    /// Records the state of the object at `index`, both in the journal and in this session.
    pub fn record_state(&mut self, index: usize, state: ItemState) {
        let item = self.item(&self.objects[index].key);
        self.cx.journal.record(&item, Some(state.clone()));
        self.item_states.insert(index, state);
    }

    /// Reads the live object. Returns `None` if it does not exist, or if its kind is unknown.
    pub async fn read_live(&self, object: &Object) -> Result<Option<Json>, Stop> {
        let Some(endpoint) = &object.endpoint else {
            return Ok(None);
        };
        self.api.get(&endpoint.path(&object.key), &object.key.to_string()).await
    }

    /// Returns the object's manifest with trueup's instance and stamp annotations added.
    pub fn manifest_to_send(&self, object: &Object) -> Json {
        let mut manifest = object.json.clone();
        if let Some(instance) = self.instance() {
            json::set(
                &mut manifest,
                &["metadata", "annotations", INSTANCE_ANNOTATION],
                instance.into(),
            );
        }
        if let Some(stamp) = self.cx.tools.timeline.stamp() {
            json::set(
                &mut manifest,
                &["metadata", "annotations", STAMP_ANNOTATION],
                stamp.into(),
            );
        }
        manifest
    }

    /// Returns the state to record for a live object that matches the declared `object`.
    pub fn state_of(&self, live: &Json, object: &Object, was_adopted: bool) -> ItemState {
        let metadata_field = |name: &str| live["metadata"][name].as_str().map(str::to_owned);
        let mut state = ItemState {
            uid: metadata_field("uid"),
            applied_digest: Some(object.digest),
            revision: None,
            live_digest: None,
            adopted: was_adopted,
            has_generated_values: self.generated_secrets.contains(&object.key.to_string()),
            finished: is_completed_job(live),
            failure: None,
            ready: self.readiness_of(object, live) == Readiness::Ready,
            address: outputs::address(&object.key, live),
            defined_kind: live["spec"]["names"]["kind"].as_str().map(str::to_owned),
            never_pruned: self.is_from_crds_folder(&object.key),
            images: images_of(&object.json),
            addresses: Vec::new(),
        };
        // These two fields let the next plan skip an untouched object. An object with an external autoscaler must be
        // compared in full every time, so that the plan notices when the autoscaler has gone.
        if !object.ignored.has_external_autoscaler {
            state.revision = metadata_field("resourceVersion");
            state.live_digest = Some(Digest::of(&without_system_fields(live.clone())));
        }
        state
    }

    /// Returns whether the object comes from a chart's `crds/` folder, whose objects are never pruned.
    ///
    /// Returns `None` if the rendering has no record of a Helm release. Also returns `None` for an object outside that
    /// folder that is not a CRD, because such an object is pruned by default.
    pub fn is_from_crds_folder(&self, key: &Key) -> Option<bool> {
        let has_release_record = self.chart.revision > 0;
        if !has_release_record {
            None
        } else if matches_any_id(key, &self.chart.crds) {
            Some(true)
        } else if key.group_kind() == CRD {
            Some(false)
        } else {
            None
        }
    }

    async fn plan_changes(&mut self, goal: &Goal, inventory: &Inventory) -> Result<Vec<Change>, Stop> {
        match goal {
            Goal::Remove(items) => self.plan_removal(items, inventory).await,
            Goal::Converge | Goal::Repair => {
                self.health_rules.validate()?;
                if self.cx.purpose == Purpose::Preview {
                    // A preview waits for nothing, so it has no reason to evaluate a rule that is not merged yet.
                    self.health_rules.checks.clear();
                } else {
                    self.find_kinds_with_status().await?;
                }
                self.plan_apply(goal, inventory).await
            }
        }
    }

    /// Returns the objects that `describe: always` shows after a successful apply.
    fn workloads(&self) -> Vec<&Object> {
        let runs_pods = |object: &&Object| object.json["spec"]["template"].is_object() || object.key.kind == "Pod";
        self.objects.iter().filter(runs_pods).collect()
    }

    fn unready_objects(&self) -> Vec<&Object> {
        self.objects
            .iter()
            .enumerate()
            .filter(|(index, _)| self.unready.contains(index))
            .map(|(_, object)| object)
            .collect()
    }
}

/// Returns whether one of the `ids` from a rendering refers to the object with this key.
///
/// A rendering has to guess which kinds have a namespace, so namespaces are compared only if both sides have one.
pub fn matches_any_id<'i>(key: &Key, ids: impl IntoIterator<Item = &'i String>) -> bool {
    ids.into_iter().filter_map(|id| Key::parse(id)).any(|rendered| {
        let namespaces_differ =
            key.namespace.is_some() && rendered.namespace.is_some() && key.namespace != rendered.namespace;
        rendered.group_kind() == key.group_kind() && rendered.name == key.name && !namespaces_differ
    })
}

#[async_trait]
impl Session for ClusterSession {
    fn realm(&self) -> &str {
        &self.realm
    }

    fn wants(&self) -> Vec<Item> {
        let mut items: Vec<Item> = self.objects.iter().map(|object| self.item(&object.key)).collect();
        if let Some(release_item) = self.release_item() {
            items.push(release_item);
        }
        items.sort();
        items
    }

    fn shared_items(&self) -> Vec<Item> {
        self.objects
            .iter()
            .filter(|object| matches_any_id(&object.key, &self.chart.crds))
            .map(|object| self.item(&object.key))
            .collect()
    }

    fn leave_to_others(&mut self, items: &[Item]) {
        let is_listed = |object: &mut Object| items.iter().any(|item| item.key == object.key.to_string());
        for object in self.objects.extract_if(.., is_listed) {
            self.cx
                .note(&format!("{} is left to the resource that has it already", object.key));
        }
    }

    fn note_leaving(&mut self, items: &Inventory) {
        self.leaving = items
            .iter()
            .filter(|(item, _)| item.realm == self.realm)
            .map(|(item, state)| (item.key.clone(), state.clone()))
            .collect();
    }

    fn narrow(&mut self, keys: BTreeSet<String>) {
        self.selected_keys = Some(keys);
    }

    async fn plan(&mut self, goal: Goal, inventory: &Inventory) -> Result<Plan, Stop> {
        self.saved_plan = SavedPlan::default();
        if let Some(outdated) = &self.outdated {
            self.saved_plan.obstacles.push(Stop::Retry(outdated.error.clone()));
        }
        let superseded = self.cx.superseded.clone();
        let changes = match superseded
            .run_until_cancelled(self.plan_changes(&goal, inventory))
            .await
        {
            Some(result) => result?,
            None => return Err(Stop::Superseded),
        };
        self.saved_plan.change_ids = changes.iter().map(|change| change.id.clone()).collect();
        Ok(Plan {
            goal,
            changes,
            outputs: self.planned_outputs(),
        })
    }

    async fn apply(&mut self, approved: &ApprovedPlan) -> Result<(), Stop> {
        match approved.plan().goal {
            Goal::Remove(_) => self.apply_removal().await?,
            Goal::Converge => self.apply_in_order().await?,
            Goal::Repair => self.repair().await?,
        }
        // Kubernetes deletes collateral objects itself, so no request has marked their changes as done.
        for change in &approved.plan().changes {
            if change.deleted_with.is_some() {
                self.cx.journal.done(&change.id);
            }
        }
        Ok(())
    }

    fn obstacle(&self) -> Option<Stop> {
        summarize_failures(self.saved_plan.obstacles.clone())
    }

    async fn health(&mut self) -> Result<Readiness, Stop> {
        if let Some(obstacle) = self.obstacle() {
            return Err(obstacle);
        }
        if self.options.wait == Some(false) {
            return Ok(Readiness::Ready);
        }
        self.check_health((0..self.objects.len()).collect()).await
    }

    fn health_timeout(&self) -> Duration {
        Duration::from_secs(self.options.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into())
    }

    async fn explain(&self) -> Option<String> {
        self.explain_unready(&self.unready_objects()).await
    }

    async fn finish(&mut self) -> Result<(), Stop> {
        self.run_hooks(Phase::After).await
    }

    async fn describe(&mut self, failed: bool) -> Option<String> {
        if let Some(description) = &self.failed_hook_description {
            return Some(description.clone());
        }
        let objects = if failed {
            self.unready_objects()
        } else if self.options.describe == Some(Describe::Always) {
            self.workloads()
        } else {
            Vec::new()
        };
        self.cx
            .superseded
            .run_until_cancelled(self.describe_objects(&objects))
            .await?
    }

    async fn outputs(&mut self) -> Result<Outputs, Stop> {
        Ok(self.current_outputs())
    }

    async fn missing_rights(&self) -> Result<Vec<Diagnostic>, Stop> {
        self.check_permissions().await
    }
}
