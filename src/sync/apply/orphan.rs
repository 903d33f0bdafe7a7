//! Leaves resources running and stops managing them, as `deletionPolicy: orphan` and `trueup forget` ask.

use std::collections::BTreeSet;

use super::intent;
use super::writer::Writer;
use crate::base::Result;
use crate::model::plan::Stop;
use crate::model::record::{Deployment, Owner, ReservedDeployment};
use crate::provider;
use crate::rules::suspected_rename;
use crate::sync::context::{Run, stored_record};
use crate::sync::plan::removal::{self, Unwanted};
use crate::sync::plan::rendering::waiting_rendering_id;
use crate::sync::progress::Halt;

pub fn leave_all_running(writer: &Writer<'_>, all: &[Unwanted]) -> Result<()> {
    for unwanted in all {
        if let Err(halt) = approve_and_leave(writer, unwanted) {
            writer.halt(&unwanted.owner.resource, halt)?;
        }
    }
    Ok(())
}

fn approve_and_leave(writer: &Writer<'_>, unwanted: &Unwanted) -> Result<(), Halt> {
    if unwanted.is_risky() {
        writer.store.check_not_rewound()?;
    }
    removal::approve_orphaning(writer.run, unwanted, writer.approve_all)?;
    // The removal waits for a resource that looks like a copy of this deployment. Once the deployment is forgotten,
    // nothing would make the creation of that copy wait for approval.
    if let Some(copy) = find_undeployed_copy(writer.run, &unwanted.deployment) {
        writer.run.summary().outcome.waits_for_others = true;
        return Err(Stop::wait(format!(
            "it is left running once {copy}, which looks like the same one, is deployed"
        ))
        .into());
    }
    writer.ensure_current()?;
    leave_running(writer, unwanted, "as `deletionPolicy` asks")?;
    Ok(())
}

/// Names a resource that Git declares, that is not deployed yet, and that looks like this deployment.
fn find_undeployed_copy(run: &Run<'_>, deployment: &Deployment) -> Option<String> {
    let generation = run.latest_generation();
    generation.envs.iter().find_map(|(id, want)| {
        let blueprint = generation.blueprint(id)?;
        let record = stored_record(run.store(), id, want);
        suspected_rename::find_successor(
            deployment,
            blueprint,
            record.as_ref(),
            &*run.tools().blobs,
            provider::capabilities,
        )
    })
}

/// Carries out a pending `trueup forget`, and takes the forgotten resources out of `all`.
pub fn forget_as_requested(writer: &Writer<'_>, all: &mut Vec<Unwanted>) -> Result<()> {
    let run = writer.run;
    let controls = writer.store.controls();
    let Some(request) = controls.forget_request(run.id, run.want) else {
        return Ok(());
    };
    let is_named =
        |unwanted: &mut Unwanted| request.resources.is_empty() || request.resources.contains(&unwanted.owner.resource);
    for unwanted in all.extract_if(.., is_named) {
        leave_running(writer, &unwanted, "and forgotten")?;
    }
    run.summary().actions.push("forget".into());
    writer.store.update_controls(|controls| {
        // A `forget` request that was made in the meantime is kept.
        controls.env_mut(run.id).forget.take_if(|newest| newest == request);
    })
}

/// Stops managing a deployment. Everything that it made stays as it is, including a module's state file.
fn leave_running(writer: &Writer<'_>, unwanted: &Unwanted, reason: &str) -> Result<()> {
    let owner = &unwanted.owner;
    let mut message = format!("left running, {reason}");
    if unwanted.is_whole && writer.store.vault(&owner.deployment).dir.exists() {
        let reserved = ReservedDeployment {
            deployment: owner.deployment.clone(),
            connection: Some(unwanted.deployment.inputs.connection.clone()),
        };
        writer
            .store
            .set_reserved_deployment(writer.run.id, &owner.resource, Some(reserved))?;
        message += "; its state is kept, for `trueup state pull` or for when it is declared again";
    }
    tracing::info!(resource = owner.resource, "{message}");
    writer.run.summary().has_orphaned = true;
    intent::release_claims(writer, owner, unwanted.items.keys())?;
    if unwanted.is_whole {
        forget_deployment(writer, owner)?;
    }
    Ok(())
}

/// Removes a deployment from the record, once it has been destroyed or left running.
pub fn forget_deployment(writer: &Writer<'_>, owner: &Owner) -> Result<()> {
    let run = writer.run;
    // The entry makes this run worth recording, even if it changed nothing on the target.
    run.summary().applied.entry(owner.resource.clone()).or_default();
    run.services.surveys.forget(owner);
    writer.store.retain_renderings(&owner.deployment, &[])?;
    writer.store.retain_renderings(&waiting_rendering_id(owner), &[])?;

    // A resource that comes back under one of these names is new, and no longer one that may predate the state folder.
    let mut names = BTreeSet::from([owner.resource.clone()]);
    if let Some(deployment) = run.record().deployments.get(&owner.deployment) {
        names.extend(deployment.names());
    }
    for name in names.intersection(&run.want.preexisting_resources) {
        writer.store.add_retired_resource(run.id, name)?;
    }
    writer.update(|record| {
        record.deployments.remove(&owner.deployment);
        record.work.journals.remove(&owner.deployment.0);
    })
}
