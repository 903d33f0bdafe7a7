//! Processes OpenShift Templates, and converts OpenShift's legacy forms of objects to forms that can be applied.

mod generate;
mod template;

pub use generate::generate;
pub use template::{Parameter, is_template, parameters, process};

use crate::base::{Json, json};

/// The kinds that old manifests write with `apiVersion: v1`, by the `GROUP.openshift.io` API group that serves them.
const LEGACY_KINDS_BY_GROUP: [(&str, &[&str]); 9] = [
    ("apps", &["DeploymentConfig"]),
    (
        "authorization",
        &[
            "Role",
            "RoleBinding",
            "ClusterRole",
            "ClusterRoleBinding",
            "RoleBindingRestriction",
        ],
    ),
    ("build", &["Build", "BuildConfig"]),
    ("image", &["ImageStream", "ImageStreamTag"]),
    ("project", &["Project", "ProjectRequest"]),
    ("route", &["Route"]),
    ("security", &["SecurityContextConstraints"]),
    ("template", &["Template"]),
    ("user", &["User", "Group"]),
];

/// The annotation that contains a project's display name.
pub const DISPLAY_NAME: &str = "openshift.io/display-name";
/// The annotation that contains a project's description.
pub const DESCRIPTION: &str = "openshift.io/description";

/// Rewrites an OpenShift object so that a current cluster accepts it and it can be applied repeatedly.
pub fn modernise(object: &mut Json) {
    if object["apiVersion"] == "v1" {
        add_api_group(object);
    }
    if object["apiVersion"] == "route.openshift.io/v1" {
        remove_empty_route_settings(object);
    }
    if object["apiVersion"] == "project.openshift.io/v1" && object["kind"] == "ProjectRequest" {
        convert_project_request(object);
    }
}

fn add_api_group(object: &mut Json) {
    for (group, kinds) in LEGACY_KINDS_BY_GROUP {
        if kinds.iter().any(|kind| object["kind"] == *kind) {
            object["apiVersion"] = format!("{group}.openshift.io/v1").into();
            return;
        }
    }
}

/// Removes the empty strings in a Route's `spec`. Templates set an empty `host` to have one generated. If that were
/// applied, the server would reject it, or it would conflict with the generated host.
fn remove_empty_route_settings(route: &mut Json) {
    if let Some(Json::Object(spec)) = route.get_mut("spec") {
        spec.retain(|_, value| value != "");
    }
}

/// Turns a ProjectRequest into the Project that it asks for.
fn convert_project_request(object: &mut Json) {
    object["kind"] = "Project".into();
    for (key, annotation) in [("displayName", DISPLAY_NAME), ("description", DESCRIPTION)] {
        if let Some(value) = json::remove(object, &[key]) {
            json::set(object, &["metadata", "annotations", annotation], value);
        }
    }
}
