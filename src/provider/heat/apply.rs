//! Carries out an approved plan by creating, updating or deleting a stack, and waits for Heat to finish.

use http::Method;

use super::api::Baseline;
use super::desired::DesiredStack;
use super::live::LiveStack;
use super::session::{StackSession, changed_concurrently};
use crate::model::plan::{ItemState, Stop};

impl StackSession {
    /// Creates the stack, or updates the one that the plan found. Returns the stack once it is healthy.
    pub(super) async fn create_or_update(&self, desired: &DesiredStack) -> Result<LiveStack, Stop> {
        let api = &self.api;
        let body = self.request_body(desired, self.live.as_ref());
        let (path, baseline) = match &self.live {
            Some(live) => {
                let baseline = self.ensure_unchanged(live).await?;
                api.send("update the stack", Method::PUT, &live.path(), Some(&body))
                    .await?;
                self.record_ownership(live.id());
                (live.path(), baseline)
            }
            None => {
                let operation = "create the stack";
                let response = api.send(operation, Method::POST, "/stacks", Some(&body)).await?;
                let Some(id) = response["stack"]["id"].as_str() else {
                    return Err(api.remote.unexpected_response(operation));
                };
                self.record_ownership(id);
                (format!("/stacks/{}/{id}", desired.name), Baseline::default())
            }
        };
        let result = api
            .wait_for_operation(&path, baseline, &self.cx().tools.shutdown)
            .await?;
        let live = match result.live {
            Some(live) if live.is_healthy() => live,
            _ => return Err(result.to_error().into()),
        };
        // A different tag means that the operation which succeeded was somebody else's.
        if live.content_tag().is_some_and(|tag| tag != self.fingerprint(desired)) {
            return Err(changed_concurrently());
        }
        Ok(live)
    }

    /// Deletes the stacks that the plan chose, and removes each item from the inventory.
    pub(super) async fn apply_removals(&self) -> Result<(), Stop> {
        for removal in &self.removals {
            if let Some(live) = &removal.stack_to_delete {
                self.delete(live).await?;
            }
            self.cx().journal.record(&removal.item, None);
        }
        Ok(())
    }

    async fn delete(&self, live: &LiveStack) -> Result<(), Stop> {
        let path = live.path();
        let baseline = self.ensure_unchanged(live).await?;
        self.api.send("delete the stack", Method::DELETE, &path, None).await?;
        let result = self
            .api
            .wait_for_operation(&path, baseline, &self.cx().tools.shutdown)
            .await?;
        if result.live.is_some() {
            return Err(result.to_error().into());
        }
        Ok(())
    }

    /// Fails if the stack has changed since it was planned, because the approval covers only the stack that the plan
    /// saw. Returns the baseline for the operation that is about to start.
    async fn ensure_unchanged(&self, planned: &LiveStack) -> Result<Baseline, Stop> {
        let baseline = self.api.baseline(planned).await;
        match self.api.read(&planned.path()).await? {
            Some(current) if current.is_unchanged_since(planned) => Ok(baseline),
            _ => Err(changed_concurrently()),
        }
    }

    /// Writes to the journal that the stack with this id belongs to the resource.
    pub(super) fn record_ownership(&self, stack_id: &str) {
        let state = ItemState {
            uid: Some(stack_id.to_owned()),
            adopted: self.is_adopted,
            ..ItemState::default()
        };
        self.cx().journal.record(&self.item, Some(state));
    }
}
