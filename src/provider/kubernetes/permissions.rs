//! Asks the cluster which of the permissions that a resource needs are missing from its connection's account.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::api::{Api, parse};
use super::apply::first_failure;
use super::object::{Endpoint, Object};
use super::session::ClusterSession;
use crate::base::json::text;
use crate::base::text::list;
use crate::base::{Code, Diagnostic, Json};
use crate::model::plan::Stop;
use crate::model::spec::{Describe, UpdateMethod};

/// The permission to use one verb on one API resource.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Permission<'a> {
    group: &'a str,
    /// The plural name of the kind, optionally followed by a subresource, as in `pods/log`.
    resource: &'a str,
    /// `None` stands for the whole cluster.
    namespace: Option<&'a str>,
    verb: &'a str,
}

/// What some missing permissions have in common, so that one diagnostic can report them together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Gap {
    /// The API resource and its scope, as they appear in the message.
    target: String,
    /// What is lost, or `None` if the sync itself needs the permissions.
    consequence: Option<&'static str>,
}

impl ClusterSession {
    /// Returns diagnostics for the kinds that the cluster does not know, and for the permissions that are missing.
    pub async fn check_permissions(&self) -> Result<Vec<Diagnostic>, Stop> {
        let mut diagnostics = Vec::new();
        let mut needed = BTreeSet::new();
        for object in self.objects.iter().chain(&self.hooks) {
            match &object.endpoint {
                Some(endpoint) => needed.extend(self.permissions_for(object, endpoint)),
                None => diagnostics.push(unknown_kind_warning(object)),
            }
        }
        if !self.is_openshift && self.must_create_namespace().await? {
            needed.insert(Permission {
                group: "",
                resource: "namespaces",
                namespace: None,
                verb: "create",
            });
        }

        let requests: Vec<_> = needed
            .iter()
            .map(|permission| permission.is_granted(&self.api))
            .collect();
        let answers = first_failure(self.api.concurrently(requests).await)?;
        let mut missing_verbs: BTreeMap<Gap, Vec<&str>> = BTreeMap::new();
        for (permission, is_granted) in needed.iter().zip(answers) {
            if !is_granted {
                let gap = Gap {
                    target: permission.describe_target(),
                    consequence: permission.consequence_if_missing(),
                };
                missing_verbs.entry(gap).or_default().push(permission.verb);
            }
        }
        for (gap, verbs) in missing_verbs {
            diagnostics.push(gap.to_diagnostic(verbs));
        }
        Ok(diagnostics)
    }

    /// Returns the permissions that trueup uses to manage one object.
    fn permissions_for<'a>(&self, object: &'a Object, endpoint: &'a Endpoint) -> Vec<Permission<'a>> {
        let group = object.key.group.as_str();
        let namespace = object.key.namespace.as_deref();
        if object.key.is_project() {
            return vec![Permission {
                group,
                resource: "projectrequests",
                namespace,
                verb: "create",
            }];
        }
        let update_verb = if object.settings.update_method == UpdateMethod::Replace {
            "update"
        } else {
            "patch"
        };
        let mut permissions = Vec::new();
        for verb in ["get", "list", "watch", "create", update_verb, "delete"] {
            permissions.push(Permission {
                group,
                resource: &endpoint.plural,
                namespace,
                verb,
            });
        }
        // The description of a failed workload shows its pods, with their events and logs.
        if object.json["spec"]["template"].is_object() && self.options.describe != Some(Describe::Never) {
            for (resource, verb) in [("pods", "list"), ("events", "list"), ("pods/log", "get")] {
                permissions.push(Permission {
                    group: "",
                    resource,
                    namespace,
                    verb,
                });
            }
        }
        permissions
    }
}

impl Permission<'_> {
    async fn is_granted(&self, api: &Api) -> Result<bool, Stop> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let attributes = json!({
            "group": self.group,
            "resource": resource,
            "subresource": subresource,
            "namespace": self.namespace,
            "verb": self.verb,
        });
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": attributes},
        });
        let reply = api
            .post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review)
            .await?;
        let answer: Json = parse(&reply, "ask about permissions")?;
        Ok(answer["status"]["allowed"] == true)
    }

    /// Returns a phrase such as "deployments.apps in the namespace web".
    fn describe_target(&self) -> String {
        let qualified_name = format!("{}.{}", self.resource, self.group);
        let name = qualified_name.trim_end_matches('.');
        match self.namespace {
            Some(namespace) => format!("{name} in the namespace {namespace}"),
            None => format!("{name} in the whole cluster"),
        }
    }

    /// Returns what is lost without this permission, or `None` if a sync cannot do without it.
    fn consequence_if_missing(&self) -> Option<&'static str> {
        match (self.verb, self.resource) {
            ("list", "pods" | "events") | ("get", "pods/log") => Some("a failure shows no logs"),
            ("list", _) => Some("checks are slower"),
            ("watch", _) => Some("drift is found on schedule only"),
            _ => None,
        }
    }
}

impl Gap {
    fn to_diagnostic(&self, verbs: Vec<&str>) -> Diagnostic {
        let message = format!("the account may not {} {}", list(verbs, 10), self.target);
        let diagnostic = match self.consequence {
            Some(consequence) => Diagnostic::warning(Code::MissingPermission, format!("{message}, so {consequence}")),
            None => Diagnostic::error(Code::MissingPermission, message),
        };
        diagnostic.help("grant it in a Role, or a ClusterRole")
    }
}

fn unknown_kind_warning(object: &Object) -> Diagnostic {
    let api_version = text(&object.json["apiVersion"]);
    let message = format!("the cluster has no kind {} in {api_version}", object.key.kind);
    Diagnostic::warning(Code::UnknownKind, message).help("apply its CRD first")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_and_events_are_listed_for_logs_and_watched_for_drift() {
        for resource in ["pods", "events"] {
            let consequence_without = |verb| {
                let permission = Permission {
                    group: "",
                    resource,
                    namespace: None,
                    verb,
                };
                permission.consequence_if_missing()
            };
            assert_eq!(consequence_without("list"), Some("a failure shows no logs"));
            assert_eq!(consequence_without("watch"), Some("drift is found on schedule only"));
        }
    }
}
