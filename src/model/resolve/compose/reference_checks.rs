//! Checks that a node refers only to things that exist and that it may use: resources, outputs, secrets, and the values
//! under `environment`, `target` and `trigger`.
//!
//! References to variables are checked in `resource_values`, and references within a flow in `task_references`.

use super::Composer;
use super::entries::DraftNode;
use super::graph::DraftsByName;
use crate::base::expr::{Reference, Scope};
use crate::base::json::text;
use crate::base::text::suggest;
use crate::base::{Code, Diagnostic, Result, Value};
use crate::model::resolve::{Node, NodeBody};

impl<'a> Composer<'_, 'a> {
    /// Reports each invalid reference in a draft, including the references in its status messages.
    pub(super) fn check_references(&mut self, draft: &DraftNode<'a>, drafts: &DraftsByName<'a>) {
        for located in draft.references.iter().chain(&draft.message_references) {
            if let Err(error) = self.check_reference(&located.reference, draft, drafts) {
                self.report(located.locate(error));
            }
        }
    }

    fn check_reference(&self, reference: &Reference, reader: &DraftNode<'a>, drafts: &DraftsByName<'a>) -> Result<()> {
        match (reference.root(), reference.segment(1)) {
            ("var" | "resource" | "secret", None) => {
                Err(invalid_reference(format!("`{reference}` needs a name after it")).help("write it as in `var.NAME`"))
            }
            ("current", _) => Err(invalid_reference("`current` exists only in a task").help("read `var.NAME` instead")),
            ("workload", _) if !reader.is_dedicated() => {
                Err(invalid_reference("`workload` exists only in a dedicated resource")
                    .help("set `resourceOptions.dedicated: true`"))
            }
            ("workload", Some(key)) if key != "name" => {
                Err(invalid_reference(format!("`workload` has no `{key}`")).help("read `workload.name`"))
            }
            ("secret", Some(name)) if self.environment.is_some() => self.check_secret(name),
            ("resource", Some(name)) => check_resource_reference(reference, name, reader, drafts),
            _ => self.check_root_reference(reference),
        }
    }

    /// Checks that the config file grants a secret. Without a config file, the `Err` is only a notice.
    fn check_secret(&self, name: &str) -> Result<()> {
        match self.resolver.grants {
            Some(config) => config.check_secret(name, self.stage, self.project),
            None => {
                let message = format!("the operator must supply the secret `{name}`");
                Err(Diagnostic::notice(Code::OperatorSupplies, message)
                    .help("add it under `secrets` in the config file; `validate --config` checks that"))
            }
        }
    }

    /// Checks a path under `environment`, `target` or `trigger`, whose values are already known. Other roots pass.
    fn check_root_reference(&self, reference: &Reference) -> Result<()> {
        let root = reference.root();
        let Some(root_value) = self.roots.get(root) else {
            return Ok(());
        };
        let scope = Scope::from([(root.to_owned(), Value::from(root_value.clone()))]);
        match reference.read(&scope) {
            Ok(_) => Ok(()),
            // One Environment can have many targets, so say which target lacks the value.
            Err(error) if root == "target" => {
                Err(error.context(format!("on the target `{}`", text(&root_value["name"]))))
            }
            Err(error) => Err(error),
        }
    }
}

/// Checks a reference that starts with `resource.NAME`.
fn check_resource_reference(
    reference: &Reference,
    name: &str,
    reader: &DraftNode<'_>,
    drafts: &DraftsByName<'_>,
) -> Result<()> {
    let resource = match drafts.get(name) {
        Some(Some(resource)) => resource,
        // The resource has errors of its own, which have been reported.
        Some(None) => return Ok(()),
        None => return Err(unknown_resource(name, drafts)),
    };
    if resource.is_dedicated() && !reader.is_dedicated() {
        let message = format!("`{name}` has an instance for each workload, so a shared resource cannot read it");
        return Err(invalid_reference(message).help("make this resource dedicated too"));
    }
    check_output_path(reference, &resource.node)
}

/// Checks that the part of a reference after `resource.NAME` has the form of an output of `node`. Only a static node's
/// output names are known before a run, so only they are checked.
fn check_output_path(reference: &Reference, node: &Node) -> Result<()> {
    let is_environment = matches!(node.body, NodeBody::Environment(_));
    let output_path = if is_environment && reference.segment(2) == Some("resource") {
        // Skip `resource.NAME.resource.INNER_NAME`, which selects one resource of the other environment.
        reference.0.get(4..).unwrap_or_default()
    } else {
        &reference.0[2..]
    };
    let output_name = match output_path {
        [first, name, third, ..] if first == "output" && third == "value" => name,
        [first, name, third, ..] if first == "task" && third == "output" => name,
        _ => {
            let help = format!("write resource.\"{}\".output.NAME.value", node.name);
            return Err(invalid_reference(format!("`{reference}` is not an output's value")).help(help));
        }
    };

    if matches!(node.body, NodeBody::Static) && node.variable(output_name).is_none() {
        let variable_names = node.variables.iter().map(|variable| variable.name.as_str());
        let help = suggest(output_name, variable_names, "add it to the Resource's `variables`");
        return Err(invalid_reference(format!("the resource `{}` has no value `{output_name}`", node.name)).help(help));
    }
    Ok(())
}

/// Checks that an entry with `cluster` applies Kubernetes objects, and that the resource it names provides a cluster.
pub(super) fn check_cluster(draft: &DraftNode<'_>, drafts: &DraftsByName<'_>) -> Result<()> {
    let Some(cluster_name) = draft.entry.cluster.as_deref() else {
        return Ok(());
    };
    // An unknown name is reported through the reference to that resource's `kubeconfig` output.
    let Some(Some(cluster)) = drafts.get(cluster_name) else {
        return Ok(());
    };
    let applies_objects = draft
        .node
        .managed()
        .is_some_and(|managed| managed.capabilities.applies_objects);
    let provides_cluster = cluster
        .node
        .managed()
        .is_some_and(|managed| managed.capabilities.provides_cluster);
    if applies_objects && provides_cluster {
        return Ok(());
    }
    let message = "`cluster` sends Kubernetes objects to a `system` resource of `kind: cluster`";
    let error = Diagnostic::error(Code::InvalidValue, message).help("name such a resource, or remove it");
    Err(error.at(draft.anchor.child("cluster")))
}

pub(super) fn unknown_resource(name: &str, drafts: &DraftsByName<'_>) -> Diagnostic {
    let help = suggest(name, drafts.keys().copied(), "add it to `resources`");
    invalid_reference(format!("there is no resource `{name}` in this environment")).help(help)
}

fn invalid_reference(message: impl Into<String>) -> Diagnostic {
    Diagnostic::error(Code::UnknownReference, message)
}
