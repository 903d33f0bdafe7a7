//! Which of the permissions that a resource needs its connection lacks.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use serde_json::json;

use super::Cluster;
use super::api::{Api, JSON, parse};
use super::apply::first_failure;
use crate::base::text::list;
use crate::base::{Diagnostic, Json};
use crate::plan::Stop;
use crate::spec::{Describe, UpdateMethod};

/// Without these only something beside the sync itself is lost.
const OPTIONAL: [(&str, &str); 3] =
    [("list", "checks are slower"), ("watch", "drift is found on schedule only"), ("get", "a failure shows no logs")];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Right<'a> {
    group: &'a str,
    plural: &'a str,
    namespace: Option<&'a str>,
    verb: &'a str,
}

impl Cluster {
    pub(super) async fn check_rights(&self) -> Result<Vec<Diagnostic>, Stop> {
        let (mut needed, mut found) = (BTreeSet::new(), Vec::new());
        for object in self.objects.iter().chain(&self.hooks) {
            let (group, namespace) = (object.key.group.as_str(), object.key.namespace.as_deref());
            let Some(endpoint) = &object.endpoint else {
                let message = format!(
                    "the cluster has no kind {} in {}",
                    object.key.kind,
                    crate::base::json::text(&object.json["apiVersion"])
                );
                found.push(Diagnostic::warning("unknown-kind", message).help("apply its CRD first"));
                continue;
            };
            if object.key.is_project() {
                needed.insert(Right { group, plural: "projectrequests", namespace, verb: "create" });
                continue;
            }
            let change = if object.settings.method == UpdateMethod::Replace { "update" } else { "patch" };
            let verbs = ["get", "list", "watch", "create", change, "delete"];
            needed.extend(verbs.map(|verb| Right { group, plural: &endpoint.plural, namespace, verb }));
            if object.json["spec"]["template"].is_object() && self.options.describe != Some(Describe::Never) {
                let reads = [("pods", "list"), ("events", "list"), ("pods/log", "get")];
                needed.extend(reads.map(|(plural, verb)| Right { group: "", plural, namespace, verb }));
            }
        }
        if !self.is_openshift && self.namespace_is_missing().await? {
            needed.insert(Right { group: "", plural: "namespaces", namespace: None, verb: "create" });
        }
        let answers = first_failure(self.api.all(needed.iter().map(|right| right.is_held(&self.api)).collect()).await)?;
        let mut missing: BTreeMap<(String, Option<&str>), Vec<&str>> = BTreeMap::new();
        for (right, _) in needed.iter().zip(answers).filter(|(_, is_held)| !is_held) {
            let place =
                right.namespace.map_or("in the whole cluster".to_owned(), |name| format!("in the namespace {name}"));
            let name = [right.plural, right.group].join(".");
            let cost =
                OPTIONAL.iter().find(|(verb, _)| *verb == right.verb && (*verb != "get" || right.plural == "pods/log"));
            let cost =
                cost.map(|(_, cost)| if matches!(right.plural, "pods" | "events") { OPTIONAL[2].1 } else { *cost });
            missing.entry((format!("{} {place}", name.trim_end_matches('.')), cost)).or_default().push(right.verb);
        }
        found.extend(missing.into_iter().map(|((what, cost), verbs)| {
            let message = format!("the account may not {} {what}", list(verbs, 10));
            match cost {
                Some(cost) => Diagnostic::warning("missing-permission", format!("{message}, so {cost}")),
                None => Diagnostic::error("missing-permission", message),
            }
            .help("grant it in a Role, or a ClusterRole")
        }));
        Ok(found)
    }
}

impl Right<'_> {
    async fn is_held(&self, api: &Api) -> Result<bool, Stop> {
        let (resource, subresource) = self.plural.split_once('/').unwrap_or((self.plural, ""));
        let attributes = json!({"group": self.group, "resource": resource, "subresource": subresource, "namespace": self.namespace, "verb": self.verb});
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
        let body = Some((JSON, review.to_string().into_bytes()));
        let reply =
            api.send(Method::POST, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", JSON, body).await?;
        Ok(parse::<Json>(&reply, "ask about permissions")?["status"]["allowed"] == true)
    }
}
