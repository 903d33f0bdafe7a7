//! Gives a pull request's environment the sources of its head, and limits what that unmerged code may do.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::Composer;
use super::graph::Graph;
use crate::base::{Code, DEFAULT_PROJECT, Diagnostic, Digest, Json, json};
use crate::model::catalog::{Declared, OWN_SOURCE};
use crate::model::resolve::{Managed, Node, NodeBody};
use crate::model::source::Source;
use crate::model::spec::{Allowance, Confinement, ProviderId, ResourceEntry, Spec};

/// The name of the resource that trueup adds to make the namespace, and so to delete it with the environment.
const NAMESPACE_RESOURCE: &str = "pull-request-namespace";

const MAX_NAMESPACE_CHARS: usize = 63;

impl<'a> Composer<'_, 'a> {
    /// Returns a template's source as the pull request has it, if the environment is that of a pull request.
    pub(super) fn source_in_pull_request(&self, template: &Spec, entry: &ResourceEntry) -> Option<&'a Arc<Source>> {
        let environment = self.environment?.declared;
        environment.spec.pull()?;
        let key = if entry.provider.is_some() {
            &entry.name
        } else {
            OWN_SOURCE
        };
        environment.sources.get(&Declared::template_source_key(template, key))
    }

    /// Confines each resource of a pull request's environment to a namespace, and refuses what cannot be confined.
    pub(super) fn confine_pull_request(&mut self, spec: &Spec, graph: &mut Graph) {
        let Some(pull) = spec.pull() else { return };
        let mut refuse = |what: String, key: &str| {
            let error = Diagnostic::error(
                Code::Confined,
                format!("a pull request's environment may not have {what}"),
            );
            let help = format!("to let unmerged code do that, set `allow.{key}` in the set's `pullRequests`");
            self.report(error.help(help).at(spec.origin.at("/spec")));
        };
        if graph.has_tasks() && !pull.allow.tasks {
            refuse("tasks".to_owned(), "tasks");
        }
        for managed in graph.managed() {
            let is_harmless = matches!(
                managed.provider,
                ProviderId::Files | ProviderId::Credential | ProviderId::Custom
            );
            if options_key(managed.provider).is_none() && !is_harmless && !pull.allow.other_providers {
                refuse(
                    format!("a resource of the provider `{}`", managed.provider),
                    "otherProviders",
                );
            }
        }

        // The resource that makes each namespace, by the namespace's unevaluated name and its cluster.
        let mut makers: BTreeMap<(String, Option<String>), String> = BTreeMap::new();
        let mut nodes = Vec::new();
        for mut node in std::mem::take(&mut graph.nodes) {
            if let NodeBody::Managed(managed) = &mut node.body
                && let Some(namespace) = confine(managed, spec, &pull.allow)
            {
                let key = (namespace, managed.cluster.clone());
                if !makers.contains_key(&key) {
                    let suffix = if makers.is_empty() {
                        String::new()
                    } else {
                        format!("-{}", makers.len() + 1)
                    };
                    let name = format!("{NAMESPACE_RESOURCE}{suffix}");
                    nodes.push(namespace_node(&name, &node, &key.0));
                    makers.insert(key.clone(), name);
                }
                node.needs.insert(makers[&key].clone());
            }
            nodes.push(node);
        }
        graph.nodes = nodes;
    }
}

fn options_key(provider: ProviderId) -> Option<&'static str> {
    match provider {
        ProviderId::Kubernetes => Some("kubernetes"),
        ProviderId::OpenShift => Some("openshift"),
        _ => None,
    }
}

/// Confines a resource that applies Kubernetes objects. Returns its namespace, if that is to be made for it.
fn confine(managed: &mut Managed, spec: &Spec, allow: &Allowance) -> Option<String> {
    let key = options_key(managed.provider)?;
    let written = managed.options[key]["namespace"].as_str();
    let namespace: String = written.map_or_else(|| default_namespace(spec), str::to_owned);
    let confinement = Confinement {
        makes_namespace: false,
        namespaces: allow.namespaces.clone(),
        cluster_objects: allow.cluster_objects,
    };
    let options = &mut managed.options[key];
    options["namespace"] = namespace.as_str().into();
    options["confinement"] = json!(confinement);
    // A Namespace's labels decide what its pods may do, so the pull request's own manifest for it is left out.
    let own_namespace = json!({"group": "core", "kind": "Namespace", "name": namespace});
    options["skip"] = Json::Array([json::items(&options["skip"]), &[own_namespace]].concat());

    // Only an exact name marks a namespace as shared, since a pattern such as `pr-*` matches the environment's own too.
    (!allow.namespaces.contains(&namespace)).then_some(namespace)
}

/// Names a namespace after the Environment.
fn default_namespace(spec: &Spec) -> String {
    let id = &spec.id;
    let path = if id.project == DEFAULT_PROJECT {
        id.name.clone()
    } else {
        format!("{}-{}", id.project, id.name)
    };
    let name = path.to_lowercase().replace(['.', '_'], "-");
    if name.len() <= MAX_NAMESPACE_CHARS {
        name.trim_end_matches('-').to_owned()
    } else {
        format!("{name:.54}-{:.8}", Digest::of(&name).to_string())
    }
}

/// Returns the resource that makes the namespace of `user`. It reads what `user` reads, since the name may too.
fn namespace_node(name: &str, user: &Node, namespace: &str) -> Node {
    let mut node = Node {
        name: name.to_owned(),
        previous_names: Vec::new(),
        messages: BTreeMap::new(),
        version: None,
        flow: None,
        ..user.clone()
    };
    if let NodeBody::Managed(managed) = &mut node.body {
        let confinement = Confinement {
            makes_namespace: true,
            ..Confinement::default()
        };
        let key = options_key(managed.provider).unwrap_or_default();
        managed.options = json!({key: {"namespace": namespace, "confinement": confinement}});
        managed.source = Arc::default();
        managed.overrides.clear();
    }
    node
}
