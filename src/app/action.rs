//! Checks and queues the actions that `trueup run` asks for. The environment's next run carries them out.

use std::collections::BTreeSet;

use serde_json::json;

use super::{ActionRequest, RequestScope, Requester, select_by_name};
use crate::base::text::{list, suggest};
use crate::base::{Code, Diagnostic, EnvId, Result};
use crate::model::plan::Outputs;
use crate::model::record::{ModuleOperation, QueuedAction};
use crate::model::resolve::{Blueprint, DESTROY, Generation, REDEPLOY, Routine};
use crate::sync::{Job, inspect};
use crate::view::{Report, masked_outputs};

/// An [`ActionRequest`] that has been checked against the actions that the environment declares.
struct ResolvedAction {
    /// The resource that the action runs for, or `None` for the whole environment.
    resource: Option<String>,
    values: Outputs,
}

impl RequestScope<'_> {
    /// Queues the action for every copy of the Environment. If any copy cannot take it, nothing is queued.
    pub(super) async fn queue_action(&self, request: &ActionRequest, requester: &Requester) -> Result<Report> {
        let generation = self.generation().await?;
        let envs = select_by_name(&generation, &request.env)?;

        let mut actions = Vec::new();
        for id in &envs {
            self.check_takes_actions(&generation, id)?;
            let ResolvedAction { resource, values } = match &request.operation {
                Some(operation) => self.resolve_operation(&generation, id, request, operation).await?,
                None => resolve_action(&generation, id, request)?,
            };
            let action = QueuedAction {
                id: self.store().new_id()?,
                action: request.action.clone(),
                resource,
                values,
                by: requester.by.clone(),
                keeps_values: request.keep_values,
                operation: request.operation.clone(),
            };
            actions.push((id, action));
        }
        let orders = actions.iter().map(|(_, action)| action.id.clone()).collect();
        for (id, action) in actions {
            let mut details = json!({
                "action": action.action,
                "resource": action.resource,
                "inputs": masked_outputs(&action.values),
                "order": action.id,
            });
            let event = action.operation.as_ref().map_or("run", ModuleOperation::name);
            if let Some(ModuleOperation::Replace(target) | ModuleOperation::Unlock(target)) = &action.operation {
                details = json!({"resource": action.resource, "target": target, "order": action.id});
            }
            self.audit(requester, event, id, details)?;
            self.store().update_queued_actions(id, |queue| queue.push(action))?;
        }
        Ok(Report {
            orders,
            ..self.report_and_wake(&generation, envs)
        })
    }

    /// Checks that the resource is a module that trueup runs, and that the operation makes sense for it.
    async fn resolve_operation(
        &self,
        generation: &Generation,
        id: &EnvId,
        request: &ActionRequest,
        operation: &ModuleOperation,
    ) -> Result<ResolvedAction> {
        let blueprint = require_blueprint(generation, id)?;
        let resource = request.resource.as_deref().unwrap_or_default();
        require_resource(blueprint, id, resource)?;
        let refuse = |message: String, help: &str| Err(Diagnostic::error(Code::InvalidValue, message).help(help));
        let mut modules = blueprint
            .managed()
            .filter(|(_, managed)| managed.capabilities.keeps_state_file);
        let Some((_, module)) = modules.find(|(node, _)| node.name == resource) else {
            return refuse(
                format!("`{resource}` is not a module that trueup runs"),
                "name an `opentofu` or `terraform` resource",
            );
        };
        match operation {
            ModuleOperation::Unlock(_) if !module.source.own_backend => {
                return refuse(
                    format!("trueup keeps the state of `{resource}`, and its lock ends with the process"),
                    "nothing needs to be unlocked",
                );
            }
            ModuleOperation::Unlock(lock_id) if lock_id.is_empty() || lock_id.starts_with('-') => {
                return refuse(
                    format!("`{lock_id}` is not the id of a lock"),
                    "copy the `ID` from the error about the lock",
                );
            }
            ModuleOperation::Unlock(_) => {}
            ModuleOperation::Replace(address) => self.require_address(id, resource, address).await?,
        }
        Ok(ResolvedAction {
            resource: request.resource.clone(),
            values: Outputs::new(),
        })
    }

    /// Fails unless the module has this address. The program itself would ignore an address that it does not have.
    async fn require_address(&self, id: &EnvId, resource: &str, address: &str) -> Result<()> {
        let mut objects = Vec::new();
        if let Some(record) = self.store().env(id) {
            for (deployment, _) in record
                .deployments
                .iter()
                .filter(|(_, deployment)| deployment.name == resource)
            {
                objects.extend(inspect::list_objects(&self.services, &record, deployment).await?);
            }
        }
        if objects.iter().any(|object| object.id == address) {
            return Ok(());
        }
        let help = suggest(
            address,
            objects.iter().map(|object| object.id.as_str()),
            &format!("name an address that `trueup objects {id}` lists; a destroyed environment has none"),
        );
        Err(Diagnostic::error(Code::NotFound, format!("`{resource}` of `{id}` has no `{address}`")).help(help))
    }

    /// Fails if an environment would refuse any action now.
    pub(super) fn check_takes_actions(&self, generation: &Generation, id: &EnvId) -> Result<()> {
        self.require_following_git(generation, id)?;
        require_blueprint(generation, id)?;
        Ok(())
    }

    /// Queues the action and syncs the environment, so that the report shows how the action went.
    pub(super) async fn run_action_and_wait(&self, request: ActionRequest, requester: &Requester) -> Result<Report> {
        // A daemon can start the action as soon as it is queued, so the report must cover that time too.
        let started = self.store().now();
        self.queue_action(&request, requester).await?;
        let job = Job {
            converge: true,
            ..Job::default()
        };
        self.run_pass(job, &[request.env], started).await
    }
}

/// Finds the action that the request names, and checks the values of its inputs.
fn resolve_action(generation: &Generation, id: &EnvId, request: &ActionRequest) -> Result<ResolvedAction> {
    let blueprint = require_blueprint(generation, id)?;
    let same_name: Vec<&Routine> = blueprint
        .routines
        .iter()
        .filter(|routine| routine.name == request.action)
        .collect();
    let (exact_matches, on_other_resources): (Vec<&Routine>, Vec<&Routine>) = same_name
        .into_iter()
        .partition(|routine| routine.resource == request.resource);
    let resolve_to = |routine: &Routine| {
        Ok(ResolvedAction {
            resource: routine.resource.clone(),
            values: routine.parse_inputs(&request.values)?,
        })
    };
    if let [routine] = exact_matches[..] {
        return resolve_to(routine);
    }

    if let Some(resource) = &request.resource {
        require_resource(blueprint, id, resource)?;
    } else if exact_matches.is_empty() {
        // `--resource` may be left out if only one resource has an action of this name.
        match on_other_resources[..] {
            [] => {}
            [routine] => return resolve_to(routine),
            _ => return Err(ambiguous_action(&request.action, &on_other_resources)),
        }
    }

    let is_built_in = request.action == REDEPLOY || (request.action == DESTROY && request.resource.is_none());
    if !is_built_in || !on_other_resources.is_empty() {
        return Err(unknown_action(blueprint, id, request));
    }
    if !request.values.is_empty() {
        return Err(Diagnostic::error(
            Code::UnknownVariable,
            format!("the built-in `{}` takes no inputs", request.action),
        )
        .help("declare an action of `type: deploy`, with a `context`"));
    }
    Ok(ResolvedAction {
        resource: request.resource.clone(),
        values: Outputs::new(),
    })
}

fn require_blueprint<'g>(generation: &'g Generation, id: &EnvId) -> Result<&'g Blueprint> {
    if let Some(blueprint) = generation.blueprint(id) {
        return Ok(blueprint);
    }
    let message = if generation.is_stale {
        format!("`{id}` cannot be read from Git just now")
    } else {
        format!("`{id}` has errors, or is no longer declared")
    };
    Err(Diagnostic::error(Code::Held, message).help("`trueup status` says why"))
}

fn require_resource(blueprint: &Blueprint, id: &EnvId, resource: &str) -> Result<()> {
    let resources: Vec<&str> = blueprint.managed().map(|(node, _)| node.name.as_str()).collect();
    if resources.contains(&resource) {
        return Ok(());
    }
    let message = format!("`{id}` has no resource `{resource}`");
    Err(Diagnostic::error(Code::UnknownReference, message).help(suggest(resource, resources, "correct the name")))
}

fn ambiguous_action(action: &str, candidates: &[&Routine]) -> Diagnostic {
    let resources = candidates.iter().flat_map(|routine| &routine.resource);
    let message = format!("several resources have an action `{action}`");
    Diagnostic::error(Code::AmbiguousName, message)
        .help(format!("add `--resource` with one of: {}", list(resources, 10)))
}

fn unknown_action(blueprint: &Blueprint, id: &EnvId, request: &ActionRequest) -> Diagnostic {
    let action = &request.action;
    let message = match &request.resource {
        Some(resource) => format!("`{id}` has no action `{action}` for `{resource}`"),
        None => format!("`{id}` has no action `{action}`"),
    };
    let declared = blueprint.routines.iter().map(|routine| routine.name.as_str());
    let available: BTreeSet<&str> = declared.chain([REDEPLOY, DESTROY]).collect();
    Diagnostic::error(Code::UnknownAction, message).help(format!("its actions are: {}", list(available, 20)))
}
