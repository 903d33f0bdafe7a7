//! A stack as Heat reports it, and the tags by which trueup recognises its own stacks.

use crate::base::Json;
use crate::base::json::{items, text};
use crate::model::plan::{Health, LiveObject};

/// The prefix of the tag that names the trueup instance which last wrote the stack.
const INSTANCE_TAG: &str = "trueup-instance=";
/// The prefix of the tag with the fingerprint of the definition that was last sent.
const CONTENT_TAG: &str = "trueup-content=";

/// The `stack` object of a response from Heat.
#[derive(Clone)]
pub struct LiveStack {
    pub json: Json,
}

impl LiveStack {
    pub fn id(&self) -> &str {
        text(&self.json["id"])
    }

    /// Returns the stack's path below the API's root.
    pub fn path(&self) -> String {
        format!("/stacks/{}/{}", text(&self.json["stack_name"]), self.id())
    }

    /// Returns the last action and its state, such as `UPDATE_COMPLETE`.
    pub fn status(&self) -> &str {
        text(&self.json["stack_status"])
    }

    pub fn status_reason(&self) -> &str {
        text(&self.json["stack_status_reason"])
    }

    /// Returns the status, followed by its reason if there is one.
    pub fn describe_status(&self) -> String {
        format!("{}: {}", self.status(), self.status_reason())
            .trim_end_matches([':', ' '])
            .to_owned()
    }

    pub fn is_busy(&self) -> bool {
        self.status().ends_with("_IN_PROGRESS")
    }

    /// Returns whether the last action succeeded and left the stack running. A completed rollback is not healthy,
    /// because it means that the update failed.
    pub fn is_healthy(&self) -> bool {
        self.status()
            .strip_suffix("_COMPLETE")
            .is_some_and(|action| !matches!(action, "ROLLBACK" | "SUSPEND" | "DELETE"))
    }

    /// Returns whether the last action is a rollback, in any state.
    pub fn is_in_rollback(&self) -> bool {
        self.status().starts_with("ROLLBACK")
    }

    /// Returns whether a rollback is about to begin. Heat shows the failure for a moment before it starts one.
    pub fn is_about_to_roll_back(&self) -> bool {
        matches!(self.status(), "CREATE_FAILED" | "UPDATE_FAILED") && self.json["disable_rollback"] == false
    }

    pub fn is_suspended(&self) -> bool {
        self.status().starts_with("SUSPEND")
    }

    pub fn is_deleted(&self) -> bool {
        self.status() == "DELETE_COMPLETE" || self.json["deletion_time"].is_string()
    }

    /// Returns whether no operation has touched the stack since `earlier` was read.
    pub fn is_unchanged_since(&self, earlier: &Self) -> bool {
        self.id() == earlier.id()
            && self.status() == earlier.status()
            && self.json["updated_time"] == earlier.json["updated_time"]
            && self.json["tags"] == earlier.json["tags"]
    }

    /// Returns the id of the trueup instance that last wrote the stack.
    pub fn instance_tag(&self) -> Option<&str> {
        self.tags().find_map(|tag| tag.strip_prefix(INSTANCE_TAG))
    }

    /// Returns the fingerprint of the definition that trueup last sent.
    pub fn content_tag(&self) -> Option<&str> {
        self.tags().find_map(|tag| tag.strip_prefix(CONTENT_TAG))
    }

    fn tags(&self) -> impl Iterator<Item = &str> {
        items(&self.json["tags"]).iter().map(text)
    }
}

/// Returns the comma-separated tags for a request. An update replaces all tags, so those that others set are repeated.
pub fn tags_to_send(live: Option<&LiveStack>, instance: &str, fingerprint: &str) -> String {
    let mut tags = Vec::new();
    if let Some(live) = live {
        let foreign_tags = live
            .tags()
            .filter(|tag| !tag.starts_with(INSTANCE_TAG) && !tag.starts_with(CONTENT_TAG));
        tags.extend(foreign_tags.map(str::to_owned));
    }
    tags.push(format!("{INSTANCE_TAG}{instance}"));
    tags.push(format!("{CONTENT_TAG}{fingerprint}"));
    tags.join(",")
}

/// Describes one of a stack's resources. Heat knows only how its last operation ended, and not whether it works now.
pub fn describe_resource(resource: &Json) -> LiveObject {
    let status = resource["resource_status"].as_str().unwrap_or_default();
    let mut object = LiveObject::named(resource["resource_name"].as_str().unwrap_or_default());
    object.message = format!("{}, {status}", resource["resource_type"].as_str().unwrap_or_default());
    if status.ends_with("_FAILED") {
        object.health = Health::Degraded;
    } else if status.ends_with("_IN_PROGRESS") {
        object.health = Health::Progressing;
    }
    object
}
