//! The settings that change which objects a Kubernetes source gives, and what is in them.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Labels;
use crate::base::Json;
use crate::base::json::text;
use crate::base::text::wildcard;

/// Settings that are written into the source folder's kustomization before it is built. A folder that has none gets
/// one, which lists its manifests and the kustomizations below it. For a chart, `patches`, `images` and `replicas`
/// change what Helm rendered.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct KustomizeOptions {
    /// Whether a folder with no kustomization gets one even though no other key here is set.
    pub generate: bool,
    /// The namespace of every object, in place of any that the object names.
    pub namespace: Option<String>,
    /// Text to put before each object's name, in place of the kustomization's own prefix.
    pub name_prefix: Option<String>,
    /// Text to put after each object's name, in place of the kustomization's own suffix.
    pub name_suffix: Option<String>,
    /// Folders of kustomize components, relative to the source folder. They follow the kustomization's own.
    pub components: Vec<String>,
    /// Patches, which follow the kustomization's own.
    pub patches: Vec<KustomizePatch>,
    /// Image replacements. Each takes the place of the kustomization's entry with the same `name`.
    pub images: Vec<KustomizeImage>,
    /// Replica counts. Each takes the place of the kustomization's entry with the same `name`.
    pub replicas: Vec<KustomizeReplicas>,
    /// Labels for every object, which can reach selectors and pod templates too.
    pub labels: Vec<KustomizeLabels>,
    /// Annotations for every object and pod template.
    pub common_annotations: Labels,
}

/// A patch, as a kustomization has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["patch"]))]
pub struct KustomizePatch {
    /// The text of a strategic merge patch or a JSON patch.
    pub patch: String,
    /// The objects to patch. Default: the object that a strategic merge patch names.
    pub target: Option<PatchTarget>,
}

/// The objects that a patch applies to. The first five keys are regular expressions.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PatchTarget {
    /// The objects' API group.
    pub group: Option<String>,
    /// The objects' API version.
    pub version: Option<String>,
    /// The objects' kind.
    pub kind: Option<String>,
    /// The objects' namespace.
    pub namespace: Option<String>,
    /// The objects' name.
    pub name: Option<String>,
    /// A label selector, such as `tier=web`.
    pub label_selector: Option<String>,
    /// A selector on annotations.
    pub annotation_selector: Option<String>,
}

/// A replacement for a container image.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"]))]
pub struct KustomizeImage {
    /// The image's name in the manifests, without a tag.
    pub name: String,
    /// The name to use instead.
    pub new_name: Option<String>,
    /// The tag to use.
    pub new_tag: Option<String>,
    /// The digest to use.
    pub digest: Option<String>,
}

/// The replica count of a workload.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name", "count"]))]
pub struct KustomizeReplicas {
    /// The workload's name.
    pub name: String,
    /// The number of replicas.
    pub count: u32,
}

/// Labels that kustomize adds.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["pairs"]))]
pub struct KustomizeLabels {
    /// The labels.
    pub pairs: Labels,
    /// Whether selectors and pod templates get them too.
    pub include_selectors: bool,
    /// Whether pod templates get them too.
    pub include_templates: bool,
}

/// Labels and annotations for each object's own metadata. They override the object's, and do not reach selectors or pod
/// templates.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct CommonMetadata {
    /// The labels.
    pub labels: Labels,
    /// The annotations.
    pub annotations: Labels,
}

/// Which files of a folder are manifests. A pattern is matched against the path from that folder. In it, `*` is any
/// text, including `/`, and `{a,b}` is either.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct DirectoryOptions {
    /// Whether subfolders are read. Default: true.
    pub recurse: Option<bool>,
    /// Patterns for the only files to read. Default: all YAML and JSON files.
    pub include: Vec<String>,
    /// Patterns for files to leave out, even if `include` matches them.
    pub exclude: Vec<String>,
}

/// The settings for replacing `${NAME}` and `${NAME:=default}` in the rendered objects, as Flux does.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Substitution {
    /// The values by name. They override those in `from`.
    pub variables: Labels,
    /// ConfigMaps and Secrets whose keys are variables. A later one overrides an earlier one.
    pub from: Vec<ValueSource>,
    /// Whether a variable with no value and no default becomes empty text. If not, it is an error.
    pub allow_unset: bool,
    /// Whether to substitute, and so to fill in defaults, even if there is no variable at all.
    pub always: bool,
}

/// A ConfigMap or a Secret to take values from. A plain string is short for `name`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["name"], "x-shorthand" = "name"))]
pub struct ValueSource {
    /// The object's kind.
    pub kind: ValueSourceKind,
    /// The object's name.
    pub name: String,
    /// The object's namespace in the cluster. Default: the resource's namespace.
    pub namespace: Option<String>,
    /// A file that has the object's manifest, relative to the source folder. Default: the object is read from the
    /// cluster.
    pub file: Option<String>,
    /// Whether the object, or its `key`, may be missing.
    #[serde(skip_serializing_if = "Not::not")]
    pub optional: bool,
    /// For Helm values, the key to read. Default: `values.yaml`.
    pub key: Option<String>,
    /// For Helm values, the one value to set, such as `db.password`. The key's text is then read as by `helm --set`.
    pub target_path: Option<String>,
    /// With `targetPath`, whether the key's text stays text, whatever it looks like.
    #[serde(skip_serializing_if = "Not::not")]
    pub literal: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ValueSourceKind {
    #[default]
    ConfigMap,
    Secret,
}

/// Rendered objects to leave out. An object must match every key that is set, and `*` is any text. A plain string is
/// short for `group`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("x-shorthand" = "group"))]
pub struct ObjectFilter {
    /// The objects' API group, such as `*.fluxcd.io`.
    pub group: Option<String>,
    /// The objects' kind.
    pub kind: Option<String>,
    /// The objects' name.
    pub name: Option<String>,
    /// Labels that the objects have.
    pub labels: Labels,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CrdPolicy {
    #[default]
    Update,
    Create,
    Skip,
}

impl KustomizeOptions {
    /// Returns the first key that is set and that cannot be used on a chart's objects, because Helm has named them.
    pub fn key_unfit_for_charts(&self) -> Option<&'static str> {
        let keys = [
            ("generate", self.generate),
            ("namespace", self.namespace.is_some()),
            ("namePrefix", self.name_prefix.is_some()),
            ("nameSuffix", self.name_suffix.is_some()),
            ("components", !self.components.is_empty()),
            ("labels", !self.labels.is_empty()),
            ("commonAnnotations", !self.common_annotations.is_empty()),
        ];
        keys.into_iter().find(|(_, is_set)| *is_set).map(|(key, _)| key)
    }
}

impl ObjectFilter {
    pub fn matches(&self, object: &Json) -> bool {
        let allows =
            |pattern: &Option<String>, value: &str| pattern.as_ref().is_none_or(|pattern| wildcard(pattern, value));
        let (group, _version) = text(&object["apiVersion"]).rsplit_once('/').unwrap_or_default();
        let metadata = &object["metadata"];
        let has_label = |(key, pattern): (&String, &String)| {
            metadata["labels"][key]
                .as_str()
                .is_some_and(|value| wildcard(pattern, value))
        };
        // The group with no name is `core` in an object's id, so that is accepted too.
        let is_in_group = allows(&self.group, group) || (group.is_empty() && self.group.as_deref() == Some("core"));
        is_in_group
            && allows(&self.kind, text(&object["kind"]))
            && allows(&self.name, text(&metadata["name"]))
            && self.labels.iter().all(has_label)
    }
}
