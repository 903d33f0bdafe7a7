//! Makes and loads checkpoints. A checkpoint keeps the inputs of a healthy run, so that a rollback can apply them again
//! without Git.

use std::collections::BTreeSet;

use crate::base::Result;
use crate::infra::store::Store;
use crate::model::record::{Checkpoint, CheckpointResource, EnvRecord, State};
use crate::provider::Tools;
use crate::rules::rollback;
use crate::sync::context::Run;

/// Returns a checkpoint if this run has found everything healthy, and as Git asks.
pub fn of_run(run: &Run<'_>, run_id: &str) -> Option<Checkpoint> {
    let has_converged = run.summary().outcome.tried_to_converge;
    if !has_converged || run.blueprint().is_none() {
        return None;
    }
    let record = run.record();
    if record.state != State::Success || record.reached != run.want.wanted.fingerprint() {
        return None;
    }
    let mut resources = Vec::new();
    let mut digests = Vec::new();
    let mut images = BTreeSet::new();
    for (id, deployment) in &record.deployments {
        let row = record.resources.iter().find(|row| row.name == deployment.name);
        let all_images = run.store().inventory(id).into_values().flat_map(|state| state.images);
        images.extend(all_images.map(|image| run.redactor.redact_value(&image)));
        digests.push((id, deployment.inputs.digest()));
        resources.push(CheckpointResource {
            deployment: id.clone(),
            name: deployment.name.clone(),
            version: row.and_then(|row| row.version.clone()),
            needs: deployment.needs.clone(),
            inputs: deployment.inputs.clone(),
            outputs: deployment.outputs.clone(),
        });
    }
    Some(Checkpoint {
        id: run.store().digest_key().digest(&digests),
        run: run_id.to_owned(),
        at: run.store().now(),
        commit: record.commit.clone(),
        cause: record.reached_cause.clone(),
        images,
        version: record.version.clone(),
        uses: record.uses.clone(),
        fingerprint: record.reached,
        secrets: run.known().secrets.clone(),
        resources,
        is_abandoned: false,
    })
}

/// Returns an environment's checkpoints, newest first, and its record. Both get the secrets' present values, so that a
/// rollback does not undo a rotation.
pub fn with_current_secrets(store: &Store, tools: &Tools, record: &EnvRecord) -> Result<(Vec<Checkpoint>, EnvRecord)> {
    let mut checkpoints = store.checkpoints(&record.id)?;
    let mut record = record.clone();
    rollback::refresh_secrets(&mut checkpoints, &mut record, &|name| {
        tools.connections.secret(name).ok().flatten()
    });
    Ok((checkpoints, record))
}

/// Checks that the config file still grants what a checkpoint uses. A secret that is missing now is an error, so that
/// its old value is never applied in its place.
pub fn check_grants(tools: &Tools, checkpoint: &Checkpoint, record: &EnvRecord) -> Result<()> {
    let stage = &record.stage;
    let project = &record.id.project;
    for name in checkpoint.secrets.keys() {
        tools.config.check_secret(name, stage, project)?;
        tools.connections.secret(name)?;
    }
    for resource in &checkpoint.resources {
        if !resource.inputs.connection.is_empty() {
            tools
                .config
                .check_connection(&resource.inputs.connection, stage, project)?;
        }
    }
    Ok(())
}
