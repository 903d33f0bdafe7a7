//! Keeps a resource that runs a pull request's unmerged code within the namespace that was made for it.

use serde_json::json;

use super::object::{Key, Object};
use crate::base::text::{list, wildcard};
use crate::base::{Code, Diagnostic, EnvId, Json, Result};
use crate::model::spec::KubernetesOptions;

const MAX_OBJECTS_NAMED: usize = 5;

/// Names the environment that a hook belongs to. No inventory says that, and a hook replaces an earlier one of its name.
const HOOK_OWNER_ANNOTATION: &str = "trueup/pull-request-environment";

pub fn makes_namespace(options: &KubernetesOptions) -> bool {
    options
        .confinement
        .as_ref()
        .is_some_and(|confinement| confinement.makes_namespace)
}

/// Returns the manifest of the namespace, for the resource that makes it.
pub fn namespace_manifest(options: &KubernetesOptions) -> Option<Json> {
    let name = options.namespace.as_ref().filter(|_| makes_namespace(options))?;
    Some(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
}

/// Fails if any object, or hook, is outside what a confined resource may write.
pub fn check_objects(objects: &[Object], options: &KubernetesOptions, own_namespace: &str) -> Result<()> {
    let Some(confinement) = options
        .confinement
        .as_ref()
        .filter(|confinement| !confinement.makes_namespace)
    else {
        return Ok(());
    };
    let is_allowed = |key: &&Key| match &key.namespace {
        Some(namespace) => {
            namespace == own_namespace
                || confinement
                    .namespaces
                    .iter()
                    .any(|allowed| wildcard(allowed, namespace))
        }
        None => confinement.cluster_objects,
    };
    let outside: Vec<&Key> = objects
        .iter()
        .map(|object| &object.key)
        .filter(|key| !is_allowed(key))
        .collect();
    if outside.is_empty() {
        return Ok(());
    }
    let names = list(outside, MAX_OBJECTS_NAMED);
    let message =
        format!("a pull request's environment may write only in the namespace `{own_namespace}`, and not {names}");
    Err(Diagnostic::error(Code::Confined, message).help(
        "move them there, as `kustomize.namespace` does, or allow them under `allow` in the set's `pullRequests`",
    ))
}

/// Marks the hooks of a confined resource as those of its environment.
pub fn mark_hooks(hooks: &mut [Object], options: &KubernetesOptions, env: &EnvId) {
    if options.confinement.is_some() {
        for hook in hooks {
            hook.json["metadata"]["annotations"][HOOK_OWNER_ANNOTATION] = env.to_string().into();
        }
    }
}

/// Returns whether `hook` is a confined resource's, and the hook `live` of the same name is somebody else's.
pub fn is_hook_of_another(hook: &Object, live: &Json) -> bool {
    let live_owner = live["metadata"]["annotations"][HOOK_OWNER_ANNOTATION].as_str();
    hook.annotation(HOOK_OWNER_ANNOTATION)
        .is_some_and(|owner| live_owner != Some(owner))
}

/// Returns the error for an object that exists, and that the confined resource did not make.
pub fn refuse_takeover(key: &Key) -> Diagnostic {
    let message = format!("{key} exists already, and a pull request's environment takes nothing over");
    Diagnostic::error(Code::Confined, message).help("put the pull request's number in its name or its namespace")
}
