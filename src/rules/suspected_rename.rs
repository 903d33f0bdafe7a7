//! Decides whether a new stateful resource is probably a renamed version of a resource that Git has dropped.
//!
//! Such a pair is usually a rename that lacks `previousNames`. Creating the new resource would then create everything a
//! second time.

use std::collections::HashSet;

use crate::base::{Blobs, EnvId};
use crate::model::plan::Inputs;
use crate::model::record::{Deployment, EnvRecord};
use crate::model::resolve::{Blueprint, Node, Wanted};
use crate::model::source::{CapabilitiesOf, Source};

/// Lines that are shorter than this, such as a closing brace, occur in every source and are not compared.
const MIN_COMPARED_LINE_LEN: usize = 8;

/// Searches one environment for a deployment that may be about to be removed, and that looks like a new resource.
///
/// The new resource has the inputs `new_inputs` and belongs to `new_env`. The searched environment has the record
/// `record`, and `declared` is what Git declares for it. Returns the start of a sentence that names the deployment and
/// says why it may be removed.
pub fn find_predecessor(
    new_env: &EnvId,
    new_inputs: &Inputs,
    record: &EnvRecord,
    declared: &Wanted,
    blobs: &dyn Blobs,
    capabilities: CapabilitiesOf,
) -> Option<String> {
    let has_similar_content = |old_inputs: &Inputs| {
        if capabilities(new_inputs.provider).needs_source {
            return are_similar(&old_inputs.source, &new_inputs.source, blobs);
        }
        // Resources without a source, such as generated credentials, often have equal options. In another environment,
        // equal options therefore count only if that environment has been deleted from its branch.
        old_inputs.options == new_inputs.options
            && (record.id == *new_env || matches!(declared, Wanted::Removed(_) | Wanted::Kept))
    };
    let predecessor = record.deployments.values().find(|deployment| {
        deployment.inputs.provider == new_inputs.provider
            && deployment.inputs.connection == new_inputs.connection
            && may_be_dropped(deployment, declared, capabilities)
            && has_similar_content(&deployment.inputs)
    })?;
    let status = match declared {
        Wanted::Invalid(_) => "is held by an error, may have been dropped,",
        _ => "is being removed",
    };
    Some(format!(
        "the resource `{}` of `{}` {status}",
        predecessor.name, record.id
    ))
}

/// Searches `blueprint` for a resource that has never been deployed and that looks like the deployment `old`. `record` is
/// the record of the blueprint's environment. Returns a phrase that names the resource.
pub fn find_successor(
    old: &Deployment,
    blueprint: &Blueprint,
    record: Option<&EnvRecord>,
    blobs: &dyn Blobs,
    capabilities: CapabilitiesOf,
) -> Option<String> {
    let provider = capabilities(old.inputs.provider);
    if !provider.is_stateful || !provider.needs_source || old.inputs.connection != blueprint.connection {
        return None;
    }
    let is_deployed =
        |name: &str| record.is_some_and(|record| record.deployments.values().any(|deployment| deployment.name == name));
    let (successor, _) = blueprint.managed().find(|(node, managed)| {
        managed.provider == old.inputs.provider
            && !is_deployed(&node.name)
            && are_similar(&old.inputs.source, &managed.source, blobs)
    })?;
    Some(format!("the resource `{}` of `{}`", successor.name, blueprint.id))
}

/// Returns whether Git may have dropped a deployment. An environment without a valid blueprint may have dropped anything.
fn may_be_dropped(deployment: &Deployment, declared: &Wanted, capabilities: CapabilitiesOf) -> bool {
    let Wanted::Present(blueprint) = declared else {
        return true;
    };
    let continues_deployment = |node: &Node| {
        node.name == deployment.name
            || node.previous_names.contains(&deployment.name)
            || deployment.was_named(&node.name)
    };
    let has_changed_connection =
        capabilities(deployment.inputs.provider).needs_source && deployment.inputs.connection != blueprint.connection;
    has_changed_connection || !blueprint.nodes.iter().any(continues_deployment)
}

/// Returns whether two sources are in the same folder, have the same content, or share more than half of the lines of
/// the smaller source. Lines are compared because a folder is often moved and edited in one commit.
fn are_similar(old: &Source, new: &Source, blobs: &dyn Blobs) -> bool {
    if old.dir == new.dir || old.digest() == new.digest() {
        return true;
    }
    let old_lines = distinctive_lines(old, blobs);
    let new_lines = distinctive_lines(new, blobs);
    let shared_lines = old_lines.intersection(&new_lines).count();
    shared_lines * 2 > old_lines.len().min(new_lines.len())
}

/// Returns the longer lines of the files directly in a source's folder. Modules that the source calls are left out,
/// because unrelated sources may call them too.
fn distinctive_lines(source: &Source, blobs: &dyn Blobs) -> HashSet<String> {
    let mut lines = HashSet::new();
    for (path, file) in &source.files {
        if path.parent() == source.dir
            && let Ok(bytes) = blobs.read(file.blob)
        {
            let text = String::from_utf8_lossy(&bytes);
            let long_lines = text
                .lines()
                .map(str::trim)
                .filter(|line| line.len() >= MIN_COMPARED_LINE_LEN);
            lines.extend(long_lines.map(str::to_owned));
        }
    }
    lines
}
