//! Decides which deployment a renamed resource takes over, and renames it in an environment's record.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::EnvId;
use crate::model::plan::OriginalName;
use crate::model::record::EnvRecord;
use crate::model::resolve::{Blueprint, Node};

/// A resource that has been deployed.
struct Deployed<'a> {
    name: &'a String,
    /// Whether this resource once had the name of the resource that is being looked up.
    had_this_name: bool,
}

/// Returns the name of the deployment that `node` takes over, if `node` has none under its own name.
///
/// That is one which `node` lists in `previousNames`. Failing that, it is one that had `node`'s name before, as
/// happens when a rename is reverted.
fn name_to_take(node: &Node, declared: &[Node], deployed: &[Deployed<'_>]) -> Option<String> {
    let is_deployed = |name: &String| deployed.iter().any(|deployment| deployment.name == name);
    if is_deployed(&node.name) {
        return None;
    }
    let is_listed = |name: &String| declared.iter().any(|other| other.previous_names.contains(name));
    let mut candidates: Vec<&String> = node.previous_names.iter().collect();
    for deployment in deployed {
        if deployment.had_this_name && !is_listed(deployment.name) {
            candidates.push(deployment.name);
        }
    }
    let is_declared = |name: &String| declared.iter().any(|other| other.name == *name);
    candidates
        .into_iter()
        .find(|name| is_deployed(name) && !is_declared(name))
        .cloned()
}

fn previous_name(record: &EnvRecord, blueprint: &Blueprint, node: &Node) -> Option<String> {
    let deployed: Vec<Deployed<'_>> = record
        .deployments
        .values()
        .map(|deployment| Deployed {
            name: &deployment.name,
            had_this_name: deployment.was_named(&node.name),
        })
        .collect();
    name_to_take(node, &blueprint.nodes, &deployed)
}

pub fn has_renames(record: &EnvRecord, blueprint: &Blueprint) -> bool {
    blueprint
        .nodes
        .iter()
        .any(|node| previous_name(record, blueprint, node).is_some())
}

/// Gives the record's resources the names that the blueprint has for them. Returns whether any was renamed.
pub fn rename_resources(record: &mut EnvRecord, blueprint: &Blueprint) -> bool {
    let mut has_renamed = false;
    for node in &blueprint.nodes {
        if let Some(old) = previous_name(record, blueprint, node) {
            rename_resource(record, &old, &node.name);
            has_renamed = true;
        }
    }
    has_renamed
}

fn rename_resource(record: &mut EnvRecord, old: &str, new: &str) {
    for deployment in record.deployments.values_mut().map(Arc::make_mut) {
        if deployment.needs.remove(old) {
            deployment.needs.insert(new.to_owned());
        }
        if deployment.name == old {
            deployment.original_name.get_or_insert(OriginalName {
                env: record.id.name.clone(),
                resource: old.to_owned(),
            });
            deployment.former_names.insert(old.to_owned());
            deployment.name = new.to_owned();
        }
    }
    if let Some(values) = record.work.action_values.remove(old) {
        record.work.action_values.insert(new.to_owned(), values);
    }
    record.resources.retain(|row| row.name != new);
    for row in &mut record.resources {
        if row.name == old {
            row.name = new.to_owned();
        }
    }
}

/// Gives a record a new id. Its deployments remember their first names, from which names on the target derive.
pub fn rename_environment(record: &mut EnvRecord, id: &EnvId) {
    let old = std::mem::replace(&mut record.id, id.clone());
    for deployment in record.deployments.values_mut().map(Arc::make_mut) {
        deployment.original_name.get_or_insert(OriginalName {
            env: old.name.clone(),
            resource: deployment.name.clone(),
        });
    }
}

/// Returns the name of a resource together with its `previousNames`.
pub fn names_of(node: &Node) -> BTreeSet<String> {
    node.previous_names.iter().chain([&node.name]).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_takes_over_only_a_deployment_that_nothing_else_is_declared_for() {
        let node = |name: &str, previous: &[&str]| Node {
            previous_names: previous.iter().map(|name| name.to_string()).collect(),
            ..Node::named(name)
        };
        // The first declared resource is looked up. The only deployment is called `old`.
        let name = &"old".to_owned();
        let cases = [
            (vec![node("new", &["old"])], false, Some("old")),
            (vec![node("new", &[])], false, None),
            (vec![node("old", &["older"])], false, None),
            (vec![node("new", &["old"]), node("old", &[])], false, None),
            (vec![node("new", &[])], true, Some("old")),
            (vec![node("new", &[]), node("third", &["old"])], true, None),
        ];
        for (declared, had_this_name, expected) in cases {
            let deployed = [Deployed { name, had_this_name }];
            assert_eq!(
                name_to_take(&declared[0], &declared, &deployed).as_deref(),
                expected,
                "{declared:?}"
            );
        }
    }
}
