//! Works out how one object is applied and deleted. The object's `trueup/` annotations override the resource's options.

use serde::de::DeserializeOwned;

use super::object::{IMPLICIT_ANNOTATION, INSTANCE_ANNOTATION, Key, STAMP_ANNOTATION};
use super::peers;
use crate::base::json::entries;
use crate::base::text::suggest;
use crate::base::{Code, Diagnostic, Json, Result};
use crate::model::spec::{KubernetesOptions, PatchType, PropagationPolicy, UpdateMethod};

const PREFIX: &str = "trueup/";

/// The annotation on a pod template with a digest of the ConfigMaps and Secrets that the pods use. A new digest
/// restarts the pods.
pub const CONFIG_DIGEST: &str = "trueup/config";

/// The annotations that trueup writes itself.
const GENERATED_ANNOTATIONS: [&str; 4] = [
    INSTANCE_ANNOTATION,
    STAMP_ANNOTATION,
    IMPLICIT_ANNOTATION,
    CONFIG_DIGEST,
];

/// The annotations that users may write, without their prefix.
const USER_ANNOTATIONS: [&str; 10] = [
    "order",
    "create-order",
    "modify-order",
    "destroy-order",
    "update-method",
    "patch-type",
    "propagation-policy",
    "replace",
    "restart-on-config-change",
    "prune",
];

/// The default order in which Namespaces and CRDs are applied. It is lower than any order that an annotation can give,
/// and it can be negated without overflow.
pub const FIRST_ORDER: i64 = i64::MIN + 1;

/// The default order in which Namespaces and CRDs are deleted. No order is higher.
pub const LAST_ORDER: i64 = -FIRST_ORDER;

/// How one object is applied and deleted. For each of the three orders, the object with the lowest value goes first.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub create_order: i64,
    pub modify_order: i64,
    pub destroy_order: i64,
    pub update_method: UpdateMethod,
    pub patch_type: PatchType,
    pub propagation: PropagationPolicy,
    /// Whether the object may be deleted and created again in order to change an immutable field.
    pub may_replace: bool,
    /// Whether a workload is restarted when a ConfigMap or a Secret that it uses changes.
    pub restart_on_config_change: bool,
}

impl Settings {
    /// Returns the settings of an object, and an error for its first invalid or unknown annotation. The settings are
    /// usable even with an error, because an invalid annotation is treated as absent.
    pub fn of(object: &Json, key: &Key, options: &KubernetesOptions) -> (Self, Result<()>) {
        let annotations = &object["metadata"]["annotations"];
        let mut reader = AnnotationReader {
            annotations,
            first_error: None,
        };
        let default_order = if key.is_container() { FIRST_ORDER } else { 0 };
        let order = reader
            .read_order("order")
            .or(argo_sync_wave(annotations))
            .unwrap_or(default_order);
        let settings = Self {
            create_order: reader.read_order("create-order").unwrap_or(order),
            modify_order: reader.read_order("modify-order").unwrap_or(order),
            destroy_order: reader.read_order("destroy-order").unwrap_or(-order),
            update_method: reader
                .read("update-method", "apply, patch or replace")
                .or(options.update_method)
                .unwrap_or_default(),
            patch_type: reader
                .read("patch-type", "json, merge or strategic")
                .or(options.patch_type)
                .unwrap_or_default(),
            propagation: reader
                .read("propagation-policy", "Foreground, Background or Orphan")
                .or(options.propagation_policy)
                .unwrap_or_default(),
            may_replace: reader.read_flag("replace").or(options.allow_replace).unwrap_or(false),
            restart_on_config_change: reader
                .read_flag("restart-on-config-change")
                .or(options.restart_on_config_change)
                .unwrap_or(false),
        };
        // `prune` is only validated here. `is_protected` reads its value from the live object.
        reader.read_flag("prune");

        let validation = match reader.first_error.or_else(|| find_unknown_annotation(annotations)) {
            Some(error) => Err(error.context(key)),
            None => Ok(()),
        };
        (settings, validation)
    }
}

fn argo_sync_wave(annotations: &Json) -> Option<i64> {
    let wave = annotations["argocd.argoproj.io/sync-wave"].as_str()?;
    wave.trim().parse::<i32>().ok().map(i64::from)
}

/// Returns an error for the first annotation that has trueup's prefix and means nothing to trueup.
fn find_unknown_annotation(annotations: &Json) -> Option<Diagnostic> {
    let name = entries(annotations)
        .filter(|(name, _)| !GENERATED_ANNOTATIONS.contains(&name.as_str()))
        .filter_map(|(name, _)| name.strip_prefix(PREFIX))
        .find(|name| !USER_ANNOTATIONS.contains(name))?;
    let error = Diagnostic::error(Code::UnknownKey, format!("unknown annotation `{PREFIX}{name}`"));
    Some(error.help(suggest(name, USER_ANNOTATIONS, "remove it")))
}

/// Returns whether a live object is marked to be kept when Git drops it. The annotations of Helm, Flux and Argo CD
/// count as well as trueup's own.
pub fn is_protected(live: &Json) -> bool {
    let annotations = &live["metadata"]["annotations"];
    let labels = &live["metadata"]["labels"];
    annotations["trueup/prune"] == "false"
        || labels["trueup/prune"] == "false"
        || annotations["helm.sh/resource-policy"] == "keep"
        || peers::is_never_pruned(live)
}

/// Parses the values of `trueup/` annotations, and remembers the first one that is invalid.
struct AnnotationReader<'a> {
    annotations: &'a Json,
    first_error: Option<Diagnostic>,
}

impl AnnotationReader<'_> {
    /// Returns the value of an annotation, or `None` if it is absent or invalid. `expected` describes the valid values.
    fn read<T: DeserializeOwned>(&mut self, name: &str, expected: &str) -> Option<T> {
        let value = self.annotations.get(format!("{PREFIX}{name}"))?;
        // An annotation is always a string. It either spells a JSON value, such as `true`, or names an enum variant.
        if let Some(text) = value.as_str()
            && let Ok(parsed) = serde_json::from_str(text).or_else(|_| T::deserialize(value))
        {
            return Some(parsed);
        }
        let error = Diagnostic::error(Code::InvalidValue, format!("`{PREFIX}{name}` has a wrong value"));
        self.first_error
            .get_or_insert(error.help(format!("write {expected}, in quotes")));
        None
    }

    fn read_order(&mut self, name: &str) -> Option<i64> {
        self.read::<i32>(name, "a whole number").map(i64::from)
    }

    fn read_flag(&mut self, name: &str) -> Option<bool> {
        self.read(name, "true or false")
    }
}
