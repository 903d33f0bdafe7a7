//! Amends the cluster's discovery documents, from which Helm fills in `.Capabilities`.
//!
//! `helm install` applies a chart's CRDs before it renders, so their kinds are in `.Capabilities`. A plan must not
//! apply anything, so it adds those kinds to the discovery documents that Helm reads. The settings `helm.kubeVersion`
//! and `helm.apiVersions` reach Helm in the same way.

use std::collections::BTreeMap;

use serde_json::json;

use crate::base::Json;
use crate::base::json::{items, text};
use crate::model::source::is_crd;
use crate::model::spec::HelmOptions;

/// How many API versions go into one flag. One argument of a program may be at most 128 KiB long, so a long list takes
/// several flags.
const API_VERSIONS_PER_FLAG: usize = 200;

/// What Helm is to see in addition to, or in place of, what the cluster reports.
pub struct ExtraCapabilities {
    /// The version to report in place of the cluster's.
    kube_version: Option<String>,
    /// The kinds to add, by API version, such as `example.com/v1`.
    kinds: BTreeMap<String, Vec<Kind>>,
}

struct Kind {
    name: String,
    plural: String,
    is_namespaced: bool,
}

impl ExtraCapabilities {
    /// Collects the capabilities from the resource's Helm settings and the objects in the chart's `crds/` folders.
    pub fn new<'a>(settings: &HelmOptions, crds: impl Iterator<Item = &'a Json>) -> Self {
        let mut capabilities = Self {
            kube_version: settings.kube_version.clone(),
            kinds: BTreeMap::new(),
        };
        for entry in &settings.api_versions {
            capabilities.add_setting(entry);
        }
        for crd in crds.filter(|crd| is_crd(crd)) {
            capabilities.add_crd(crd);
        }
        capabilities
    }

    /// Adds one entry of `helm.apiVersions`, such as `example.com/v1` or `example.com/v1/Widget`.
    fn add_setting(&mut self, entry: &str) {
        if let Some((api_version, kind)) = entry.rsplit_once('/')
            && kind.starts_with(char::is_uppercase)
        {
            self.kinds.entry(api_version.to_owned()).or_default().push(Kind {
                name: kind.to_owned(),
                plural: kind.to_lowercase() + "s",
                is_namespaced: true,
            });
        } else {
            self.kinds.entry(entry.to_owned()).or_default();
        }
    }

    fn add_crd(&mut self, crd: &Json) {
        let spec = &crd["spec"];
        for version in items(&spec["versions"])
            .iter()
            .filter(|version| version["served"] == true)
        {
            let api_version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
            self.kinds.entry(api_version).or_default().push(Kind {
                name: text(&spec["names"]["kind"]).to_owned(),
                plural: text(&spec["names"]["plural"]).to_owned(),
                is_namespaced: spec["scope"] != "Cluster",
            });
        }
    }

    /// Returns the capabilities as flags for `helm template`, which reads no cluster.
    pub fn template_flags(&self) -> Vec<String> {
        let mut api_versions = Vec::new();
        for (api_version, kinds) in &self.kinds {
            api_versions.push(api_version.clone());
            api_versions.extend(kinds.iter().map(|kind| format!("{api_version}/{}", kind.name)));
        }
        let mut flags = Vec::new();
        if let Some(version) = &self.kube_version {
            flags.push(format!("--kube-version={version}"));
        }
        for chunk in api_versions.chunks(API_VERSIONS_PER_FLAG) {
            flags.push(format!("--api-versions={}", chunk.join(",")));
        }
        flags
    }

    /// Amends the discovery document at `path`.
    ///
    /// `document` is null if the cluster has no such document, and stays null if there is nothing to add.
    pub fn amend(&self, path: &str, document: &mut Json) {
        match path {
            "/version" => self.amend_version(document),
            "/api" | "/apis" => {
                for (api_version, kinds) in &self.kinds {
                    // The core group has no name, and is the only one under `/api`.
                    let listed_at = if api_version.contains('/') { "/apis" } else { "/api" };
                    if path == listed_at {
                        add_to_groups(document, api_version, kinds);
                    }
                }
            }
            _ => {
                let api_version = path
                    .strip_prefix("/apis/")
                    .or(path.strip_prefix("/api/"))
                    .unwrap_or_default();
                if let Some(kinds) = self.kinds.get(api_version) {
                    add_to_resources(document, api_version, kinds);
                }
            }
        }
    }

    fn amend_version(&self, document: &mut Json) {
        let Some(version) = &self.kube_version else { return };
        let version = version.trim_start_matches('v');
        let mut numbers = version.split(|c: char| !c.is_ascii_digit());
        let major = numbers.next().unwrap_or("0");
        let minor = numbers.next().unwrap_or("0");
        *document = json!({"gitVersion": format!("v{version}"), "major": major, "minor": minor});
    }
}

/// Adds an API version to the server's list of groups.
///
/// From Kubernetes 1.30 on, that list is an `APIGroupDiscoveryList`, which includes the kinds. An older server sends an
/// `APIGroupList`, which has only the versions.
fn add_to_groups(document: &mut Json, api_version: &str, kinds: &[Kind]) {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let is_this_version = |entry: &Json| entry["version"] == version;
    if document["kind"] == "APIGroupList" {
        let new_version = json!({"groupVersion": api_version, "version": version});
        let new_group = json!({"name": group, "preferredVersion": new_version});
        let group_entry = find_or_add(document, "groups", new_group, |entry| entry["name"] == group);
        find_or_add(group_entry, "versions", new_version, is_this_version);
    } else if document["kind"] == "APIGroupDiscoveryList" {
        let is_this_group = |entry: &Json| text(&entry["metadata"]["name"]) == group;
        let group_entry = find_or_add(document, "items", json!({"metadata": {"name": group}}), is_this_group);
        let version_entry = find_or_add(group_entry, "versions", json!({"version": version}), is_this_version);
        for kind in kinds {
            let resource = json!({
                "resource": kind.plural,
                "responseKind": {"group": group, "version": version, "kind": kind.name},
                "scope": if kind.is_namespaced { "Namespaced" } else { "Cluster" },
                "verbs": ["get", "list"],
            });
            let is_this_kind = |entry: &Json| entry["responseKind"]["kind"] == kind.name;
            find_or_add(version_entry, "resources", resource, is_this_kind);
        }
    }
}

/// Adds kinds to the `APIResourceList` of one API version, and creates that list if the server has none.
fn add_to_resources(document: &mut Json, api_version: &str, kinds: &[Kind]) {
    if !document.is_object() {
        *document =
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": api_version, "resources": []});
    }
    for kind in kinds {
        let resource = json!({
            "name": kind.plural,
            "kind": kind.name,
            "namespaced": kind.is_namespaced,
            "verbs": ["get", "list"],
        });
        find_or_add(document, "resources", resource, |entry| entry["kind"] == kind.name);
    }
}

/// Returns the first matching entry of the list `parent[key]`. If none matches, appends `new_entry` and returns that.
fn find_or_add<'j>(parent: &'j mut Json, key: &str, new_entry: Json, matches: impl Fn(&Json) -> bool) -> &'j mut Json {
    let mut list = items(&parent[key]).to_vec();
    let index = match list.iter().position(|entry| entry.is_object() && matches(entry)) {
        Some(index) => index,
        None => {
            list.push(new_entry);
            list.len() - 1
        }
    };
    parent[key] = list.into();
    &mut parent[key][index]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_and_its_kinds_are_added_to_an_older_servers_discovery() {
        let settings = HelmOptions {
            api_versions: vec!["example.com/v1/Widget".into()],
            ..HelmOptions::default()
        };
        let capabilities = ExtraCapabilities::new(&settings, [].into_iter());

        let mut groups = json!({"kind": "APIGroupList", "groups": [{"name": "apps"}]});
        capabilities.amend("/apis", &mut groups);
        assert_eq!(
            groups["groups"][1]["versions"],
            json!([{"groupVersion": "example.com/v1", "version": "v1"}])
        );

        let mut added_version = Json::Null;
        capabilities.amend("/apis/example.com/v1", &mut added_version);
        assert_eq!(added_version["resources"][0]["kind"], json!("Widget"));

        let mut unknown_version = Json::Null;
        capabilities.amend("/apis/example.com/v2", &mut unknown_version);
        assert_eq!(unknown_version, Json::Null);
    }
}
