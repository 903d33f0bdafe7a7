//! Defines what a provider finds when somebody asks what is running. These types are part of the public JSON.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Health;

/// One thing that runs on a target: a Kubernetes object, or a resource of a module or a stack.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct LiveObject {
    pub id: String,
    pub health: Health,
    /// Why the object is not healthy.
    pub message: String,
    /// Whether the last drift check found the object changed.
    pub drifted: bool,
    /// The images of the object's containers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<String>,
    /// Whether the object's YAML and events can be asked for.
    pub readable: bool,
    /// The objects that controllers have made for this object, such as ReplicaSets and pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<LiveObject>,
}

impl LiveObject {
    /// Creates an object of which only the id is known.
    pub fn named(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            ..Self::default()
        }
    }
}

/// One Kubernetes object as the cluster has it now, with secrets masked.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ObjectDetails {
    pub id: String,
    pub health: Health,
    /// Why the object is not healthy.
    pub message: String,
    pub yaml: String,
    /// The latest events of the object and its pods, oldest first.
    pub events: Vec<ObjectEvent>,
    /// Whether the object is a pod or has pods, so that logs can be asked for.
    #[serde(rename = "hasPods")]
    pub has_pods: bool,
    /// The ends of the containers' logs. Only the answer to a request for logs has this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logs: Option<Vec<ContainerLog>>,
    /// What was left out, or could not be read.
    pub notes: Vec<String>,
}

/// A Kubernetes event.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ObjectEvent {
    /// When the event last occurred, as the cluster gives it.
    pub at: String,
    /// The kind and the name of the object that the event is about.
    pub object: String,
    /// `Normal` or `Warning`.
    pub r#type: String,
    pub reason: String,
    pub message: String,
}

/// The end of one container's log.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ContainerLog {
    pub pod: String,
    pub container: String,
    /// Whether the log is from before the container's last restart.
    pub previous: bool,
    pub text: String,
}
