//! Carries out `trueup unlock`, and ends a `trueup replace` that has been rejected.

use super::writer::Writer;
use super::{hooks, recording};
use crate::base::{Code, Diagnostic, Result};
use crate::model::plan::Stop;
use crate::model::record::State;
use crate::provider::Purpose;
use crate::rules::status::{self, Status};
use crate::sync::progress;

/// Removes a lock from the backend of a resource's module, and returns the result for the run's record.
pub async fn unlock(writer: &Writer<'_>, resource: &str, lock_id: &str) -> Status {
    match Box::pin(try_unlock(writer, resource, lock_id)).await {
        Ok(()) => Status::new(State::Success, format!("the lock {lock_id} is removed")),
        Err(stop) => Status::new(State::Failed, status::of_stop(&stop, &writer.run.redactor).message),
    }
}

async fn try_unlock(writer: &Writer<'_>, resource: &str, lock_id: &str) -> Result<(), Stop> {
    let run = writer.run;
    let deployments = run.record().deployments.clone();
    let Some((id, deployment)) = deployments.iter().find(|(_, deployment)| deployment.name == resource) else {
        let message = format!("`{resource}` has never been applied, so the lock is not trueup's");
        return Err(Diagnostic::error(Code::NotFound, message)
            .help("remove it where it was taken")
            .into());
    };
    let owner = run.owner(resource, id);
    // The module is prepared as for a drift check: with the inputs of its last apply, and only the hooks that it needs.
    let cx = run.resource_context(&owner, Purpose::Drift);
    let mut planning = writer.reopen(&owner, &deployment.inputs, &cx).await?;
    let session = writer.unlock(&mut planning);
    hooks::resource::prepare_for_drift_check(writer, deployment, session, &cx).await?;
    session.force_unlock(lock_id).await
}

/// Cancels each replacement whose plan has been rejected. Otherwise its environment would stay held for ever.
pub fn cancel_rejected_replacements(writer: &Writer<'_>) -> Result<()> {
    let run = writer.run;
    let resources = Vec::from_iter(run.record().work.replacements.keys().cloned());
    for resource in resources {
        let plans = progress::row(&mut run.record(), &resource).plans.clone();
        let rejections = writer.store.rejections(run.id)?;
        let Some(rejection) = rejections.iter().find(|rejection| plans.contains(&rejection.plan)) else {
            continue;
        };
        writer.update(|record| {
            record.work.replacements.remove(&resource);
            record.work.forced_redeploys.remove(&resource);
        })?;
        let status = Status::new(State::Held, format!("cancelled: rejected by {}", rejection.by));
        recording::record(writer, status, Some("replace".to_owned()), None)?;
    }
    Ok(())
}
