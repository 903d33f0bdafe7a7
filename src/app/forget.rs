//! Checks and records a request to stop managing something without deleting it.
//!
//! Only what is on its way out can be forgotten. Anything that Git still declares would be created a second time.

use std::collections::BTreeSet;

use serde_json::json;

use super::{RequestScope, Requester, select_by_name};
use crate::base::text::suggest;
use crate::base::{Code, Diagnostic, EnvId, Result};
use crate::model::plan::Action;
use crate::model::record::{EnvRecord, ForgetRequest};
use crate::model::resolve::{Blueprint, Generation, Wanted};
use crate::provider::capabilities;
use crate::view::Report;

impl RequestScope<'_> {
    /// Records that `resources` are to be forgotten, or the whole environment if there are none.
    ///
    /// Copies of the Environment that have nothing to forget are skipped. The request fails only if every copy does.
    pub(super) async fn forget(
        &self,
        env_name: &str,
        resources: &BTreeSet<String>,
        requester: &Requester,
    ) -> Result<Report> {
        let generation = self.generation().await?;
        let mut accepted = Vec::new();
        let mut errors = Vec::new();
        for id in select_by_name(&generation, env_name)? {
            match self.prepare_forget(&generation, &id, resources) {
                Ok(forget) => accepted.push((id, forget)),
                Err(error) => errors.push(error),
            }
        }
        if accepted.is_empty()
            && let Some(first_error) = errors.into_iter().next()
        {
            return Err(first_error);
        }

        let audited_resources = if resources.is_empty() { None } else { Some(resources) };
        let mut envs = BTreeSet::new();
        for (id, forget) in accepted {
            self.audit(requester, "forget", &id, json!({"resources": audited_resources}))?;
            self.store()
                .update_controls(|controls| controls.env_mut(&id).forget = Some(forget))?;
            envs.insert(id);
        }
        Ok(self.report_and_interrupt(&generation, envs))
    }

    fn prepare_forget(
        &self,
        generation: &Generation,
        id: &EnvId,
        resources: &BTreeSet<String>,
    ) -> Result<ForgetRequest> {
        self.require_following_git(generation, id)?;
        let desired = &generation.envs[id].wanted;
        let (Some(fingerprint), Some(record)) = (desired.fingerprint(), self.store().env(id)) else {
            return Err(nothing_to_forget(format!("`{id}` is held, or has nothing recorded")));
        };

        let deployed: Vec<&str> = record
            .deployments
            .values()
            .map(|deployment| deployment.name.as_str())
            .collect();
        if let Some(name) = resources.iter().find(|name| !deployed.contains(&name.as_str())) {
            let error = Diagnostic::error(Code::UnknownReference, format!("`{id}` has no resource `{name}`"));
            return Err(error.help(suggest(name, deployed, "correct the name")));
        }

        if let Wanted::Present(blueprint) = desired {
            if resources.is_empty() {
                let error = nothing_to_forget(format!("Git still declares `{id}`"));
                return Err(error.help("remove it there first, or name a resource"));
            }
            if let Some(name) = resources
                .iter()
                .find(|name| !has_pending_removal(name, blueprint, &record))
            {
                return Err(nothing_to_forget(format!("Git still declares `{name}` of `{id}`")));
            }
        }
        Ok(ForgetRequest {
            resources: resources.clone(),
            declared_fingerprint: fingerprint,
        })
    }
}

/// Whether some or all of a resource is due to be removed, in an environment that Git still declares.
fn has_pending_removal(resource_name: &str, blueprint: &Blueprint, record: &EnvRecord) -> bool {
    let is_declared = blueprint.nodes.iter().any(|node| node.name == resource_name);
    let deployments: Vec<_> = record
        .deployments
        .values()
        .filter(|deployment| deployment.name == resource_name)
        .collect();
    // A resource that has changed its provider or connection keeps its old deployment until that is removed.
    let has_old_deployment = deployments.len() > 1;

    let has_waiting_delete = record
        .resources
        .iter()
        .filter(|resource| resource.name == resource_name)
        .flat_map(|resource| &resource.waiting_changes)
        .any(|change| change.action == Action::Delete);
    let is_stateless = deployments
        .iter()
        .any(|deployment| !capabilities(deployment.inputs.provider).is_stateful);
    let has_waiting_prune = has_waiting_delete && is_stateless;

    !is_declared || has_old_deployment || has_waiting_prune
}

fn nothing_to_forget(message: String) -> Diagnostic {
    Diagnostic::error(Code::NothingToForget, message)
        .help("only what is waiting to be removed, or fails to be, can be forgotten")
}
