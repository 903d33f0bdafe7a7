//! Lists and reads what an environment runs, for a person to look at. Nothing here changes a target or the store.

use std::collections::BTreeSet;

use super::plan::secrets;
use super::services::Services;
use crate::base::{Code, Diagnostic, Redactor, Result};
use crate::model::plan::{Item, LiveObject, ObjectDetails, Stop};
use crate::model::record::{DeploymentId, EnvRecord};
use crate::provider::{ObjectQuery, Purpose, ResourceContext};

/// Returns what a provider is given for a deployment outside any run.
pub fn context(services: &Services, record: &EnvRecord, id: &DeploymentId) -> Option<ResourceContext> {
    let deployment = record.deployments.get(id)?;
    let redactor = secrets::redactor_for(services.read_only(), record);
    let mut cx = ResourceContext::offline(&services.tools, &record.id, &record.stage, &deployment.name, &redactor);
    cx.purpose = Purpose::Drift;
    cx.vault = services.store.vault(id);
    if let Some(original_name) = &deployment.original_name {
        cx.first_name = original_name.clone();
    }
    Some(cx)
}

/// Lists a deployment's objects, masked, and marks those that have drifted.
pub async fn list_objects(services: &Services, record: &EnvRecord, id: &DeploymentId) -> Result<Vec<LiveObject>> {
    let Some(cx) = context(services, record, id) else {
        return Ok(Vec::new());
    };
    let deployment = &record.deployments[id];
    let provider = services.tools.provider(deployment.inputs.provider);
    let listed = provider
        .list_objects(&deployment.inputs, &services.store.inventory(id), &cx)
        .await;
    let mut objects = listed.map_err(|stop| to_error(stop, &cx.redactor))?;

    let rows = record.resources.iter().filter(|row| row.name == deployment.name);
    let drifted: BTreeSet<&String> = rows
        .flat_map(|row| &row.drift.changes)
        .map(|change| &change.id)
        .collect();
    for object in &mut objects {
        mask(object, &cx.redactor);
        object.drifted = drifted.contains(&object.id);
    }
    Ok(objects)
}

fn mask(object: &mut LiveObject, redactor: &Redactor) {
    object.id = redactor.redact_value(&object.id);
    object.message = redactor.redact(&object.message);
    for image in &mut object.images {
        *image = redactor.redact_value(image);
    }
    for child in &mut object.children {
        mask(child, redactor);
    }
}

/// Reads one of the objects that `list_objects` gives for any of an environment's deployments.
pub async fn read_object(services: &Services, record: &EnvRecord, query: &ObjectQuery<'_>) -> Result<ObjectDetails> {
    let is_claimed = |item: &Item| item.key == query.id;
    let mut candidates: Vec<_> = record
        .deployments
        .keys()
        .map(|id| (id, services.store.inventory(id)))
        .collect();
    candidates.sort_by_key(|(_, inventory)| !inventory.keys().any(is_claimed));

    let mut first_error = None;
    for (id, inventory) in candidates {
        let inputs = &record.deployments[id].inputs;
        if let Some(inspector) = services.tools.provider(inputs.provider).inspector()
            && let Some(cx) = context(services, record, id)
        {
            match inspector.read_object(query, inputs, &inventory, &cx).await {
                Ok(Some(details)) => return Ok(details),
                Ok(None) => {}
                Err(stop) => first_error = first_error.or(Some(to_error(stop, &cx.redactor))),
            }
        }
    }
    Err(first_error.unwrap_or_else(|| {
        let message = format!("`{}` has no Kubernetes object `{}` now", record.id, query.id);
        Diagnostic::error(Code::NotFound, message)
            .help(format!("`trueup objects {}` lists those that it has", record.id))
    }))
}

/// Returns the ids and the images of an environment's objects that contain `word`, which must be in lower case.
pub fn search(services: &Services, record: &EnvRecord, word: &str) -> BTreeSet<String> {
    let contains_word = |text: &String| text.to_lowercase().contains(word);
    let mut found = BTreeSet::new();
    for id in record.deployments.keys() {
        for (item, state) in services.store.inventory(id) {
            let texts = [item.key].into_iter().chain(state.images).chain(state.addresses);
            found.extend(texts.filter(contains_word));
        }
    }
    if found.is_empty() {
        return found;
    }
    // The masked text must match too, or a search could spell out a secret.
    let redactor = secrets::redactor_for(services.read_only(), record);
    found
        .iter()
        .map(|text| redactor.redact_value(text))
        .filter(contains_word)
        .collect()
}

fn to_error(stop: Stop, redactor: &Redactor) -> Diagnostic {
    match stop {
        Stop::Fail(error) | Stop::Retry(error) => error.redacted(redactor),
        _ => Diagnostic::error(Code::Interrupted, "its target cannot be asked just now").help("try again"),
    }
}
