//! Teaches a run's redactor which text is secret, and which names only look secret.

use std::collections::BTreeSet;

use crate::base::{Redactor, Value};
use crate::model::plan::{Item, Outputs};
use crate::model::record::{Deployment, DeploymentId, EnvRecord};
use crate::model::resolve::{Wanted, WantedEnv};
use crate::provider::Tools;
use crate::sync::context::Run;
use crate::sync::read_only::ReadOnlyStore;
use crate::sync::services::ReadOnlyServices;

/// Learns the secrets that an environment has, or has had.
pub fn learn_recorded(record: &EnvRecord, redactor: &Redactor) {
    for deployment in record.deployments.values() {
        learn_all(&deployment.secrets(), redactor);
    }
    learn_all(record.work.values(), redactor);
}

/// Learns every secret that the config file grants to an environment, whether or not the environment reads it now.
/// The target may still contain one that no record knows of.
pub fn learn_granted(tools: &Tools, project: &str, want: &WantedEnv, redactor: &Redactor) {
    learn_config_secrets(tools, project, &want.stage, redactor);
    if let Wanted::Present(blueprint) = &want.wanted {
        learn_connection(tools, &blueprint.connection, redactor);
    }
}

fn learn_config_secrets(tools: &Tools, project: &str, stage: &str, redactor: &Redactor) {
    for name in tools.config.secrets.keys() {
        let is_granted = tools.config.check_secret(name, stage, project).is_ok();
        // A secret that cannot be read is an error only where it is used.
        if is_granted && let Ok(Some(secret)) = tools.connections.secret(name) {
            redactor.learn(&secret);
        }
    }
}

fn learn_connection(tools: &Tools, connection: &str, redactor: &Redactor) {
    let variables = tools.connections.env(connection).unwrap_or_default();
    learn_all(variables.values(), redactor);
}

/// Returns a redactor for what is read from an environment's targets outside any run.
pub fn redactor_for(services: ReadOnlyServices<'_>, record: &EnvRecord) -> Redactor {
    let redactor = Redactor::default();
    learn_recorded(record, &redactor);
    learn_config_secrets(services.tools, &record.id.project, &record.stage, &redactor);
    for deployment in record.deployments.values() {
        learn_connection(services.tools, &deployment.inputs.connection, &redactor);
    }
    for (id, deployment) in &record.deployments {
        allow_names(services.store, &redactor, id, deployment);
    }
    redactor
}

/// Learns the secret parts of each value.
pub fn learn_all<'v>(values: impl IntoIterator<Item = &'v Value>, redactor: &Redactor) {
    for value in values {
        redactor.learn(value);
    }
}

/// Marks as secret each output that contains a secret, whatever its provider says.
pub fn mark_secret_outputs(outputs: Outputs, redactor: &Redactor) -> Outputs {
    learn_all(outputs.values(), redactor);
    let mut marked = Outputs::new();
    for (name, value) in outputs {
        let is_plain = !value.has_secret() && !value.has_unknown();
        let would_leak = is_plain && redactor.redact_json(&value.expose()) != value.expose();
        marked.insert(name, value.secret_if(would_leak));
    }
    marked
}

/// Lets the names of a deployment's items be shown unmasked, apart from those that came from a secret.
pub fn allow_item_names(run: &Run<'_>, id: &DeploymentId, deployment: &Deployment) {
    allow_names(run.store(), &run.redactor, id, deployment);
}

fn allow_names(store: ReadOnlyStore<'_>, redactor: &Redactor, id: &DeploymentId, deployment: &Deployment) {
    let Some(secret_names) = &deployment.secret_names else {
        return;
    };
    if redactor.is_empty() {
        return;
    }
    for item in store.inventory(id).keys() {
        if !secret_names.contains(&item.key) {
            redactor.allow(&item.key);
        }
    }
}

/// Returns the names that came from a secret, among the items that a deployment has or is about to claim.
pub fn secret_item_names(run: &Run<'_>, id: &DeploymentId, wanted: &[Item]) -> BTreeSet<String> {
    let inventory = run.store().inventory(id);
    let names = inventory.keys().chain(wanted).map(|item| &item.key);
    names
        .filter(|name| run.redactor.redact_value(name) != **name)
        .cloned()
        .collect()
}
