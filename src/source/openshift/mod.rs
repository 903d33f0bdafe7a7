//! OpenShift's Templates, and the kinds that once had no group.

mod generate;
mod template;

pub use generate::generate;
pub use template::{Parameter, is_template, parameters, process};

use crate::base::Json;

const GROUPS: [(&str, &[&str]); 9] = [
    ("apps", &["DeploymentConfig"]),
    ("authorization", &["Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "RoleBindingRestriction"]),
    ("build", &["Build", "BuildConfig"]),
    ("image", &["ImageStream", "ImageStreamTag"]),
    ("project", &["Project", "ProjectRequest"]),
    ("route", &["Route"]),
    ("security", &["SecurityContextConstraints"]),
    ("template", &["Template"]),
    ("user", &["User", "Group"]),
];

pub const DISPLAY_NAME: &str = "openshift.io/display-name";
pub const DESCRIPTION: &str = "openshift.io/description";

/// Gives an old `v1` kind its group, drops a Route's empty settings, and turns a request for a project into the project that it asks for.
pub fn modernise(object: &mut Json) {
    let group = GROUPS.iter().find(|(_, kinds)| kinds.iter().any(|kind| object["kind"] == *kind));
    if let Some((group, _)) = group.filter(|_| object["apiVersion"] == "v1") {
        object["apiVersion"] = format!("{group}.openshift.io/v1").into();
    }
    // Templates give an empty host to have one generated. Sent as it is, it would be refused, or fight with that one.
    if object["apiVersion"] == "route.openshift.io/v1" {
        let spec = object.get_mut("spec").and_then(Json::as_object_mut);
        spec.into_iter().for_each(|spec| spec.retain(|_, value| value != ""));
    }
    if object["apiVersion"] != "project.openshift.io/v1" || object["kind"] != "ProjectRequest" {
        return;
    }
    object["kind"] = "Project".into();
    for (key, annotation) in [("displayName", DISPLAY_NAME), ("description", DESCRIPTION)] {
        if let Some(value) = object.as_object_mut().and_then(|map| map.remove(key)) {
            crate::base::json::set(object, &["metadata", "annotations", annotation], value);
        }
    }
}
