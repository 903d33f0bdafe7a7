//! Builds the requests that create and update objects.
//!
//! Whichever update method is used, the request removes the fields that Git no longer declares. The server does that
//! for a server-side apply. For the other methods, the removals are worked out here from the object's `managedFields`.

use std::collections::BTreeSet;

use http::Method;
use serde_json::json;

use super::api::JSON;
use super::fields::{self, Manager, OUR_MANAGER, Path};
use super::ignore::Omission;
use super::object::Object;
use super::{peers, strategic_patch};
use crate::base::Json;
use crate::base::json::{self, items};
use crate::model::spec::{PatchType, UpdateMethod};

pub const APPLY_PATCH: &str = "application/apply-patch+yaml";
pub const MERGE_PATCH: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

/// A request that writes one object.
pub struct Request {
    pub method: Method,
    pub content_type: &'static str,
    pub body: Json,
}

impl Request {
    /// Returns a plain create, which fails if the object exists.
    pub fn create(manifest: Json) -> Self {
        Self {
            method: Method::POST,
            content_type: JSON,
            body: manifest,
        }
    }

    /// Returns a request that overwrites the whole object.
    fn replace(object: Json) -> Self {
        Self {
            method: Method::PUT,
            content_type: JSON,
            body: object,
        }
    }

    pub fn patch(content_type: &'static str, body: Json) -> Self {
        Self {
            method: Method::PATCH,
            content_type,
            body,
        }
    }

    /// Returns a JSON patch that turns `live` into `target`. The server refuses it if the object has changed since.
    pub fn json_patch(live: &Json, target: &Json) -> Self {
        let mut operations = items(&json!(json_patch::diff(live, target))).to_vec();
        let live_version = &live["metadata"]["resourceVersion"];
        operations.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": live_version}));
        Self::patch(JSON_PATCH, operations.into())
    }

    /// Returns a merge patch that turns `live` into `target`. The server refuses it if the object has changed since.
    fn merge_patch(live: &Json, target: &Json) -> Self {
        let mut patch = merge_patch_between(live, target);
        require_version_of(live, &mut patch);
        Self::patch(MERGE_PATCH, patch)
    }
}

/// Whether an update takes the object over from another tool.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UpdateKind {
    Ordinary,
    Adoption,
}

/// An update of a live object, from which the requests that carry it out are built.
///
/// Each request is valid only for this version of `live`. The server answers with a conflict if the object has changed.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    pub object: &'a Object,
    pub live: &'a Json,
    pub kind: UpdateKind,
}

impl Update<'_> {
    /// Returns the request for the object's own update method. `manifest` includes trueup's annotations.
    pub fn request(self, manifest: Json) -> Request {
        let settings = &self.object.settings;
        self.build(settings.update_method, settings.patch_type, manifest)
    }

    /// Returns the update as a merge patch. That sends each list whole, so a list may have two items with the same key.
    pub fn request_with_whole_lists(self, manifest: Json) -> Request {
        self.build(UpdateMethod::Patch, PatchType::Merge, manifest)
    }

    /// Returns the update as a patch that also removes the fields at `stale_paths`. The patch is strategic, unless a
    /// list has two items with the same name.
    pub fn request_removing(self, stale_paths: &[Path], mut manifest: Json) -> Request {
        for path in stale_paths {
            if let Some((name, parent_path)) = path.split_last()
                && let Some(parent) = fields::get_mut(&mut manifest, parent_path)
            {
                json::set(parent, &[name], Json::Null);
            }
        }
        let patch_type = if has_duplicate_names(&manifest) {
            PatchType::Merge
        } else {
            PatchType::Strategic
        };
        self.build(UpdateMethod::Patch, patch_type, manifest)
    }

    /// Returns a request that transfers the inherited fields to trueup's server-side apply, so that the apply can
    /// remove them. Returns `None` if there is nothing to transfer.
    pub fn inheritance_request(self) -> Option<Request> {
        let live = self.live;
        if !Manager::all(live).any(|manager| self.inherits_from(manager) && !manager.is_our_apply()) {
            return None;
        }
        let our_entry = json!({
            "manager": OUR_MANAGER,
            "operation": "Apply",
            "apiVersion": live["apiVersion"],
            "fieldsType": "FieldsV1",
            "fieldsV1": fields::field_set_of(live, |manager| self.inherits_from(manager)),
        });
        let mut entries: Vec<&Json> = Manager::all(live)
            .filter(|manager| !self.inherits_from(*manager))
            .map(|manager| manager.entry)
            .collect();
        entries.push(&our_entry);
        let mut patch = json!({"metadata": {"managedFields": entries}});
        require_version_of(live, &mut patch);
        Some(Request::patch(MERGE_PATCH, patch))
    }

    /// Returns whether the update treats a manager's fields as ours. That is always so for trueup's own fields, and for
    /// those of another deployment tool if the object is being adopted.
    pub fn inherits_from(self, manager: Manager<'_>) -> bool {
        if manager.is_ours() {
            return true;
        }
        let keeps_its_fields = manager.is_kubectl() && peers::keeps_kubectl_fields(&self.object.json);
        self.kind == UpdateKind::Adoption && manager.is_predecessor() && !keeps_its_fields
    }

    fn build(self, method: UpdateMethod, patch_type: PatchType, mut manifest: Json) -> Request {
        let live = self.live;
        // The replace method also undoes whatever people have added with kubectl.
        let is_ours = |manager: Manager<'_>| {
            self.inherits_from(manager) || (method == UpdateMethod::Replace && manager.is_kubectl())
        };
        let omission = if method == UpdateMethod::Apply {
            Omission::LeavesFieldToOthers
        } else {
            Omission::MayRemoveField
        };
        self.object
            .ignored
            .preserve_live_values(&mut manifest, live, &is_ours, omission);
        require_version_of(live, &mut manifest);
        if method == UpdateMethod::Apply {
            return Request::patch(APPLY_PATCH, manifest);
        }

        let our_fields = fields::field_set_of(live, is_ours);
        let other_fields = fields::field_set_of(live, |manager| !is_ours(manager));
        if method == UpdateMethod::Patch
            && patch_type == PatchType::Strategic
            && strategic_patch::is_supported(&self.object.key.group)
        {
            strategic_patch::add_removals(&mut manifest, &our_fields, &other_fields);
            return Request::patch(STRATEGIC_PATCH, manifest);
        }

        let mut target = live.clone();
        fields::remove_released(&mut target, &our_fields, &other_fields, &manifest);
        json_patch::merge(&mut target, &manifest);
        if method == UpdateMethod::Replace {
            Request::replace(target)
        } else if patch_type == PatchType::Json {
            Request::json_patch(live, &target)
        } else {
            Request::merge_patch(live, &target)
        }
    }
}

/// Puts the live object's resource version into a request's body, so that the server refuses the request if the object
/// has changed since it was read.
fn require_version_of(live: &Json, body: &mut Json) {
    let live_version = live["metadata"]["resourceVersion"].clone();
    json::set(body, &["metadata", "resourceVersion"], live_version);
}

/// Returns whether any list in `value`, at any depth, has two items with the same name.
fn has_duplicate_names(value: &Json) -> bool {
    let names: Vec<&str> = items(value).iter().filter_map(|item| item["name"].as_str()).collect();
    let distinct_names: BTreeSet<&str> = names.iter().copied().collect();
    distinct_names.len() < names.len() || json::children(value).any(|(_, child)| has_duplicate_names(child))
}

/// Returns the body of a JSON merge patch that turns `before` into `after`.
fn merge_patch_between(before: &Json, after: &Json) -> Json {
    let (Json::Object(old), Json::Object(new)) = (before, after) else {
        return after.clone();
    };
    old.keys()
        .chain(new.keys())
        .filter(|key| before[*key] != after[*key])
        .map(|key| (key.clone(), merge_patch_between(&before[key], &after[key])))
        .collect()
}
