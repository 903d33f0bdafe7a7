//! Identifies Kubernetes objects, builds their API paths, and says what each kind means for ordering and data loss.

use std::collections::BTreeSet;
use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::ignore::IgnoredFields;
use super::settings::Settings;
use crate::base::{Digest, Json, json};

/// The annotation that says which trueup instance, that is, which state folder, applied an object.
pub const INSTANCE_ANNOTATION: &str = "trueup/instance";
/// The annotation that says how many writes the instance's store had seen when it applied an object. See `Timeline`.
pub const STAMP_ANNOTATION: &str = "trueup/stamp";
/// The annotation on a Namespace that trueup created for the `namespace` option, although no manifest declares it.
pub const IMPLICIT_ANNOTATION: &str = "trueup/implicit";
/// The annotation in which `kubectl apply` keeps a complete copy of the manifest.
pub const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The API group in the keys of items that exist only in the inventory, and not in the cluster.
pub const INTERNAL_GROUP: &str = "trueup";

/// The note on a change that makes a StatefulSet delete its PersistentVolumeClaims.
pub const DELETES_VOLUME_CLAIMS_NOTE: &str = "its `persistentVolumeClaimRetentionPolicy` deletes claims with this";

/// An API group and a kind, in that order. The core group is the empty string.
pub type GroupKind<'a> = (&'a str, &'a str);

pub const CRD: GroupKind<'static> = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub const DEPLOYMENT: GroupKind<'static> = ("apps", "Deployment");
pub const REPLICA_SET: GroupKind<'static> = ("apps", "ReplicaSet");
pub const REPLICATION_CONTROLLER: GroupKind<'static> = ("", "ReplicationController");
pub const JOB: GroupKind<'static> = ("batch", "Job");
pub const NAMESPACE: GroupKind<'static> = ("", "Namespace");
pub const POD: GroupKind<'static> = ("", "Pod");
pub const SECRET: GroupKind<'static> = ("", "Secret");
pub const SERVICE: GroupKind<'static> = ("", "Service");
pub const STATEFUL_SET: GroupKind<'static> = ("apps", "StatefulSet");
pub const VOLUME_CLAIM: GroupKind<'static> = ("", "PersistentVolumeClaim");
pub const DEPLOYMENT_CONFIG: GroupKind<'static> = ("apps.openshift.io", "DeploymentConfig");
pub const ROUTE: GroupKind<'static> = ("route.openshift.io", "Route");
const PROJECT: GroupKind<'static> = ("project.openshift.io", "Project");
const VOLUME: GroupKind<'static> = ("", "PersistentVolume");

/// The characters that are percent-encoded in a segment of a URL.
const ESCAPED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

/// The well-known kinds that have no namespace. This list is used only when the cluster cannot be asked.
const CLUSTER_SCOPED_KINDS: [&str; 19] = [
    "SecurityContextConstraints",
    "Namespace",
    "Node",
    "PersistentVolume",
    "CustomResourceDefinition",
    "APIService",
    "StorageClass",
    "CSIDriver",
    "PriorityClass",
    "RuntimeClass",
    "IngressClass",
    "GatewayClass",
    "VolumeSnapshotClass",
    "FlowSchema",
    "PriorityLevelConfiguration",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
];

/// The identity of an object. As text it is `GROUP/KIND/NAME` or `GROUP/KIND/NAMESPACE/NAME`, with `core` for the core
/// group.
///
/// The API version is left out, so that moving from v1beta1 to v1 does not look like a delete and a create.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub group: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

impl Key {
    /// Returns the key of a manifest.
    ///
    /// `namespaced` says whether the kind has a namespace; with `None`, that is guessed from the manifest.
    /// `default_namespace` is used if the kind has a namespace and the manifest names none.
    pub fn of(manifest: &Json, namespaced: Option<bool>, default_namespace: Option<&str>) -> Self {
        let api_version = json::text(&manifest["apiVersion"]);
        let kind = json::text(&manifest["kind"]);
        let metadata = &manifest["metadata"];
        let declared_namespace = metadata["namespace"].as_str().filter(|name| !name.is_empty());
        let is_namespaced = namespaced.unwrap_or_else(|| looks_namespaced(api_version, kind, declared_namespace));
        let namespace = if is_namespaced {
            declared_namespace.or(default_namespace)
        } else {
            None
        };
        Self {
            group: group_of(api_version).to_owned(),
            kind: kind.to_owned(),
            namespace: namespace.map(str::to_owned),
            name: json::text(&metadata["name"]).to_owned(),
        }
    }

    /// Returns the key of the Namespace with this name.
    pub fn namespace(name: &str) -> Self {
        let (group, kind) = NAMESPACE;
        Self {
            group: group.into(),
            kind: kind.into(),
            namespace: None,
            name: name.into(),
        }
    }

    /// Parses the text form of a key.
    pub fn parse(text: &str) -> Option<Self> {
        let (group, kind, namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [group, kind, name] => (group, kind, None, name),
            [group, kind, namespace, name] => (group, kind, Some(namespace.to_owned()), name),
            _ => return None,
        };
        let group = if group == "core" { "" } else { group };
        Some(Self {
            group: group.into(),
            kind: kind.into(),
            namespace,
            name: name.into(),
        })
    }

    pub fn group_kind(&self) -> GroupKind<'_> {
        (&self.group, &self.kind)
    }

    /// Returns whether the object is an OpenShift Project.
    pub fn is_project(&self) -> bool {
        self.group_kind() == PROJECT
    }

    /// Returns whether the object is a Namespace, or an OpenShift Project, which is another view of a Namespace.
    pub fn is_namespace(&self) -> bool {
        matches!(self.group_kind(), NAMESPACE | PROJECT)
    }

    /// Returns whether the object is the Namespace or the Project with this name.
    pub fn is_namespace_named(&self, name: &str) -> bool {
        self.is_namespace() && self.name == name
    }

    /// Returns whether the object is a Namespace, a Project or a CRD. Deleting such a container deletes every object in
    /// the namespace, or every object of the kind.
    pub fn is_container(&self) -> bool {
        matches!(self.group_kind(), NAMESPACE | PROJECT | CRD)
    }

    /// Returns whether every part of the key can be used as one segment of a URL path. A part that contains `/`, or
    /// that is `.` or `..`, would send the request to a different part of the API.
    pub fn is_addressable(&self) -> bool {
        let is_segment = |part: &String| !part.contains('/') && !matches!(part.as_str(), "." | "..");
        [&self.group, &self.kind, &self.name]
            .into_iter()
            .chain(&self.namespace)
            .all(is_segment)
    }

    /// Returns whether this object is a container that has `inner` in it.
    ///
    /// For a CRD, `defined_kind` is the kind that it defines. If that is unknown, the CRD is assumed to contain every
    /// kind in its API group.
    pub fn contains(&self, defined_kind: Option<&str>, inner: &Self) -> bool {
        match self.group_kind() {
            NAMESPACE | PROJECT => inner.namespace.as_ref() == Some(&self.name),
            CRD => {
                let Some((_plural, group)) = self.name.split_once('.') else {
                    return false;
                };
                group == inner.group && defined_kind.is_none_or(|kind| kind == inner.kind)
            }
            _ => false,
        }
    }

    /// Returns whether the object is a container, a volume or a volume claim. Deleting any of these can lose data.
    pub fn is_data_kind(&self) -> bool {
        self.is_container() || matches!(self.group_kind(), VOLUME | VOLUME_CLAIM)
    }

    /// Returns the position of the object's kind among objects that have the same order. Objects are applied from the
    /// lowest rank to the highest, and deleted in reverse. Only containers have rank 0.
    pub fn kind_rank(&self) -> u8 {
        match self.group_kind() {
            NAMESPACE | PROJECT | CRD => 0,
            // Kubernetes deletes a token's Secret whose ServiceAccount does not exist yet.
            ("", "ServiceAccount") => 1,
            ("image.openshift.io", _) => 2,
            ("rbac.authorization.k8s.io" | "authorization.openshift.io", "RoleBinding" | "ClusterRoleBinding") => 3,
            ("", "Pod" | "ReplicationController") => 4,
            ("" | "rbac.authorization.k8s.io" | "storage.k8s.io" | "scheduling.k8s.io" | "node.k8s.io", _) => 2,
            ("networking.k8s.io", "IngressClass" | "NetworkPolicy") => 2,
            // A webhook or an APIService whose server is not running yet makes the API server refuse other objects.
            ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => 6,
            ("apps" | "batch" | "apps.openshift.io", _) => 4,
            _ => 5,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = if self.group.is_empty() { "core" } else { &self.group };
        write!(f, "{group}/{}/", self.kind)?;
        if let Some(namespace) = &self.namespace {
            write!(f, "{namespace}/")?;
        }
        f.write_str(&self.name)
    }
}

/// Guesses whether a kind has a namespace, for when the cluster cannot be asked.
fn looks_namespaced(api_version: &str, kind: &str, declared_namespace: Option<&str>) -> bool {
    let (project_group, _) = PROJECT;
    if CLUSTER_SCOPED_KINDS.contains(&kind) || api_version.starts_with(project_group) || kind.starts_with("ClusterRole")
    {
        return false;
    }
    // A kind such as `ClusterIssuer` is cluster-scoped by convention, but a database's `Cluster` is not.
    !kind.starts_with("Cluster") || declared_namespace.is_some()
}

/// Returns the group of an API version: `apps` for `apps/v1`, and the empty string for `v1`.
pub fn group_of(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _version)| group)
}

/// Where the API serves one version of a kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub api_version: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Endpoint {
    /// Returns the URL path of the kind's objects in a namespace, or with `None`, in the whole cluster.
    pub fn collection(&self, namespace: Option<&str>) -> String {
        let prefix = version_path(&self.api_version);
        let plural = encode(&self.plural);
        match namespace {
            Some(namespace) => format!("{prefix}/namespaces/{}/{plural}", encode(namespace)),
            None => format!("{prefix}/{plural}"),
        }
    }

    /// Returns the URL path of one object.
    pub fn path(&self, key: &Key) -> String {
        format!("{}/{}", self.collection(key.namespace.as_deref()), encode(&key.name))
    }
}

/// Returns the URL path under which an API version is served, such as `/apis/apps/v1`.
pub fn version_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", encode(group), encode(version)),
        None => format!("/api/{}", encode(api_version)),
    }
}

/// Percent-encodes a segment of a URL path, or a value in a query.
pub fn encode(segment: &str) -> String {
    utf8_percent_encode(segment, ESCAPED_CHARACTERS).to_string()
}

/// An object as Git declares it, together with where and how to apply it.
pub struct Object {
    pub key: Key,
    /// The rendered manifest.
    pub json: Json,
    /// The digest of the manifest and of the ignored fields. It is recorded as `ItemState::applied_digest`.
    pub digest: Digest,
    /// Where the kind is served, or will be once the resource's CRDs are applied. It is `None` for a kind that neither
    /// the server nor those CRDs define.
    pub endpoint: Option<Endpoint>,
    /// Whether the server already serves this version of the kind.
    pub served: bool,
    pub settings: Settings,
    pub ignored: IgnoredFields,
}

impl Object {
    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.json["metadata"]["annotations"][name].as_str()
    }

    /// Returns an object with the same identity and settings, but with another manifest and no ignored fields.
    pub fn with_manifest(&self, manifest: Json) -> Self {
        Self {
            key: self.key.clone(),
            endpoint: self.endpoint.clone(),
            json: manifest,
            ignored: IgnoredFields::default(),
            ..*self
        }
    }
}

/// Returns the images of the containers in a pod, a workload or a CronJob, sorted.
pub fn images_of(object: &Json) -> Vec<String> {
    let spec = &object["spec"];
    let pod_specs = [
        spec,
        &spec["template"]["spec"],
        &spec["jobTemplate"]["spec"]["template"]["spec"],
    ];
    let mut images = BTreeSet::new();
    for pod_spec in pod_specs {
        for container in json::items(&pod_spec["initContainers"])
            .iter()
            .chain(json::items(&pod_spec["containers"]))
        {
            images.extend(container["image"].as_str().map(str::to_owned));
        }
    }
    Vec::from_iter(images)
}

/// Returns the trueup instance that applied a live object, according to the object's annotation.
pub fn instance_of(live: &Json) -> Option<&str> {
    live["metadata"]["annotations"][INSTANCE_ANNOTATION].as_str()
}

/// Returns whether deleting `live` also deletes PersistentVolumeClaims, because it is a StatefulSet that asks for that.
pub fn delete_drops_volume_claims(key: &Key, live: &Json) -> bool {
    has_volume_claim_templates(key, live)
        && live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
}

/// Returns whether updating `live` to `updated` deletes PersistentVolumeClaims, because it is a StatefulSet that loses
/// pods and asks for their volume claims to be deleted.
pub fn update_drops_volume_claims(key: &Key, live: &Json, updated: &Json) -> bool {
    has_volume_claim_templates(key, live)
        && updated["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"
        && loses_ordinals(live, updated)
}

fn has_volume_claim_templates(key: &Key, live: &Json) -> bool {
    key.group_kind() == STATEFUL_SET && live["spec"]["volumeClaimTemplates"][0].is_object()
}

/// Returns whether some pod of the live StatefulSet has an ordinal outside the range of the updated one.
fn loses_ordinals(live: &Json, updated: &Json) -> bool {
    let first_ordinal = |set: &Json| set["spec"]["ordinals"]["start"].as_i64().unwrap_or(0);
    let old_replicas = live["spec"]["replicas"].as_i64().unwrap_or(1);
    let new_replicas = updated["spec"]["replicas"].as_i64().unwrap_or(old_replicas);
    let old_start = first_ordinal(live);
    let new_start = first_ordinal(updated);
    let old_end = old_start.saturating_add(old_replicas);
    let new_end = new_start.saturating_add(new_replicas);
    old_replicas > 0 && (new_start > old_start || new_end < old_end)
}

/// Returns an object without its status, and without the metadata that the server, kubectl and trueup add for their own
/// purposes. What remains can be compared with a manifest, and shown in a diff.
pub fn without_system_fields(mut object: Json) -> Json {
    const SERVER_FIELDS: [&str; 6] = [
        "managedFields",
        "resourceVersion",
        "generation",
        "uid",
        "creationTimestamp",
        "selfLink",
    ];
    const TOOL_ANNOTATIONS: [&str; 4] = [
        INSTANCE_ANNOTATION,
        STAMP_ANNOTATION,
        IMPLICIT_ANNOTATION,
        LAST_APPLIED_ANNOTATION,
    ];

    json::remove(&mut object, &["status"]);
    let Some(metadata) = object.get_mut("metadata").and_then(Json::as_object_mut) else {
        return object;
    };
    for field in SERVER_FIELDS {
        metadata.remove(field);
    }
    if let Some(annotations) = metadata.get_mut("annotations").and_then(Json::as_object_mut) {
        annotations.retain(|name, _| !TOOL_ANNOTATIONS.contains(&name.as_str()));
    }
    // An empty `annotations` must compare as equal to a missing one.
    metadata.retain(|field, value| field != "annotations" || value.as_object().is_some_and(|map| !map.is_empty()));
    object
}
