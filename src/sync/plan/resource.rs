//! Plans the deploy of one resource: finds its deployment, opens its provider, and settles which items it may own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{approval, rendering, secrets, survey};
use crate::base::{Code, Diagnostic, Digest, Result};
use crate::model::plan::{Inputs, Inventory, Item, ItemState, Rendered, Stop};
use crate::model::record::{Deployment, DeploymentId, EnvRecord, Owner, RunMode};
use crate::model::resolve::{Blueprint, Node};
use crate::model::spec::Operation;
use crate::provider::{self, Purpose, ResourceContext};
use crate::rules::deploy::{self, DeployAction, DeployFacts, Placement};
use crate::rules::{self, Situation, first_pass, rename, suspected_rename};
use crate::sync::context::Run;
use crate::sync::read_only::PlanningSession;

/// A resource whose inputs are known, and that is about to be planned.
pub struct Resource<'r> {
    /// The environment's blueprint. A rollback has none, since it takes its inputs from a checkpoint and not from Git.
    pub blueprint: Option<&'r Blueprint>,
    pub node: &'r Node,
    pub owner: Owner,
    pub inputs: Inputs,
    /// The deployment that these inputs continue. A new resource has none.
    pub last: Option<Deployment>,
    /// Whether the deployment id was made just now, and is not stored anywhere yet.
    pub has_new_id: bool,
    /// Whether the inputs have not been applied to their end, or somebody asks for them to be applied again.
    pub is_new_deploy: bool,
}

/// The items that a resource is to own from now on, and those that it is to let go.
pub struct Ownership {
    /// What the inputs ask for, sorted.
    pub wanted: Vec<Item>,
    /// The wanted items that another resource owns and is giving up.
    pub handed_over: BTreeMap<Item, (Owner, ItemState)>,
    /// The items in a place that the connection no longer leads to.
    pub left_behind: Vec<Item>,
    /// What the resource owns now, together with what is handed over to it.
    pub inventory: Inventory,
    /// Whether the resource owned every wanted item before this run.
    pub owned_all_wanted: bool,
}

/// Returns the deployment that `inputs` continue. A change of provider or connection makes a new deployment.
pub fn deployment_of<'r>(
    record: &'r EnvRecord,
    name: &str,
    inputs: &Inputs,
) -> Option<(&'r DeploymentId, &'r Deployment)> {
    let (id, deployment) = record.deployments.iter().find(|(_, deployment)| {
        deployment.name == name
            && deployment.inputs.provider == inputs.provider
            && deployment.inputs.connection == inputs.connection
    })?;
    Some((id, deployment))
}

/// Returns the digest that identifies, in a task journal, the deploy or the destroy of these inputs.
pub fn hooks_goal(operation: Operation, inputs: &Inputs) -> Digest {
    Digest::of(&(operation.name(), inputs.digest()))
}

/// Matches a resource's inputs with its deployment. Fails if these inputs were rolled back before.
pub fn prepare<'r>(
    run: &Run<'_>,
    blueprint: Option<&'r Blueprint>,
    node: &'r Node,
    inputs: Inputs,
) -> Result<Resource<'r>> {
    let existing = deployment_of(&run.record(), &node.name, &inputs).map(|(id, last)| (id.clone(), last.clone()));
    let mut has_new_id = false;
    let (id, last) = if let Some((id, last)) = existing {
        (id, Some(last))
    } else if let Some(id) = reserved_id(run, &node.name, &inputs)? {
        (id, None)
    } else {
        has_new_id = true;
        (DeploymentId(run.store().new_id()?), None)
    };
    run.summary().deployments_in_use.insert(id.clone());

    let digest = inputs.digest();
    let rollback = last
        .as_ref()
        .and_then(|last| last.rolled_back_inputs.as_ref())
        .filter(|(rolled_back, _)| *rolled_back == digest);
    let action = deploy::decide(&DeployFacts {
        is_forced: run.record().work.forced_redeploys.contains_key(&node.name),
        are_inputs_applied: last
            .as_ref()
            .is_some_and(|last| last.complete && last.inputs.digest() == digest),
        were_inputs_rolled_back: rollback.is_some(),
    });
    if action == DeployAction::Refuse
        && let Some((_, error)) = rollback
    {
        return Err(error.clone());
    }
    Ok(Resource {
        blueprint,
        node,
        owner: run.owner(&node.name, &id),
        inputs,
        last,
        has_new_id,
        is_new_deploy: action == DeployAction::Deploy,
    })
}

/// Returns the id that was reserved for a new deployment. Its folder may have a pushed state, or its hooks' volumes.
fn reserved_id(run: &Run<'_>, name: &str, inputs: &Inputs) -> Result<Option<DeploymentId>> {
    let Some(reserved) = run.store().reserved_deployment(run.id, name)? else {
        return Ok(None);
    };
    let fits_connection = reserved
        .connection
        .is_none_or(|connection| connection == inputs.connection);
    if fits_connection && !run.record().deployments.contains_key(&reserved.deployment) {
        return Ok(Some(reserved.deployment));
    }
    Ok(None)
}

impl Resource<'_> {
    /// Returns what the resource's provider is given.
    pub fn context(&self, run: &Run<'_>) -> ResourceContext {
        let mut cx = run.resource_context(&self.owner, run.purpose);
        cx.is_new_deploy = self.is_new_deploy;
        if run.mode == RunMode::FollowGit {
            cx.replacements = run
                .record()
                .work
                .replacements
                .get(&self.node.name)
                .cloned()
                .unwrap_or_default();
        }
        if let Some(last) = &self.last {
            secrets::allow_item_names(run, &self.owner.deployment, last);
            cx.last_inputs = Some(Arc::new(last.inputs.clone()));
            cx.last_outputs = last.outputs.clone();
        }
        cx
    }

    /// Fails if a variable that is marked immutable has changed.
    pub fn check_immutable(&self) -> Result<()> {
        match &self.last {
            Some(last) => rules::check_immutable(&last.inputs, &self.inputs),
            None => Ok(()),
        }
    }
}

/// Checks a rendering against the policies, and opens the provider's session for it.
pub async fn open(
    run: &Run<'_>,
    resource: &Resource<'_>,
    rendered: Rendered,
    cx: &ResourceContext,
) -> Result<PlanningSession, Stop> {
    if let Some(blueprint) = resource.blueprint {
        rendering::enforce_policies(run, blueprint, &rendered, cx)?;
    }
    PlanningSession::open(&resource.inputs, rendered, cx).await
}

/// Works out which items the resource will own. Fails if it wants an item that another resource keeps.
pub async fn settle_ownership(
    run: &Run<'_>,
    resource: &Resource<'_>,
    session: &mut PlanningSession,
) -> Result<Ownership, Stop> {
    let id = &resource.owner.deployment;
    note_for_surveys(run, resource, session);
    let shared_with_others = run.store().claims_of_others(&session.shared_items(), id);
    session.leave_to_others(&Vec::from_iter(shared_with_others.into_keys()));

    let wanted = session.wants();
    run.summary().wanted_items.insert(id.clone(), wanted.clone());
    let handed_over = items_handed_over(run, &resource.owner, &wanted).await?;

    let mut inventory = run.store().inventory(id);
    let left_behind = inventory
        .keys()
        .filter(|item| item.realm != session.realm())
        .cloned()
        .collect();
    let owned_all_wanted = wanted.iter().all(|item| inventory.contains_key(item));
    for (item, (_, state)) in &handed_over {
        inventory.insert(item.clone(), state.clone());
    }
    Ok(Ownership {
        wanted,
        handed_over,
        left_behind,
        inventory,
        owned_all_wanted,
    })
}

/// Tells the surveys what the resource wants, if they would otherwise have to render it. Once the resource owns exactly
/// what it wants, its inventory answers them.
fn note_for_surveys(run: &Run<'_>, resource: &Resource<'_>, session: &PlanningSession) {
    if run.purpose != Purpose::Sync || !provider::capabilities(resource.inputs.provider).shares_items {
        return;
    }
    let wanted = session.wants();
    let inventory = run.store().inventory(&resource.owner.deployment);
    if inventory.keys().any(|item| wanted.binary_search(item).is_err()) {
        run.services
            .surveys
            .note(&resource.owner, resource.inputs.digest(), wanted.into());
    }
}

/// Returns the wanted items that other resources own and are giving up.
async fn items_handed_over(
    run: &Run<'_>,
    owner: &Owner,
    wanted: &[Item],
) -> Result<BTreeMap<Item, (Owner, ItemState)>, Stop> {
    let claims = run.store().claims_of_others(wanted, &owner.deployment);
    let Some(first) = claims.keys().next() else {
        return Ok(claims);
    };
    if run.want.pull.is_some()
        && let Some((item, (other, _))) = claims.iter().find(|(_, (other, _))| other.env != owner.env)
    {
        let message = format!(
            "{} belongs to `{}`, and a pull request's environment takes nothing over",
            item.key, other.env
        );
        let error = Diagnostic::error(Code::Confined, message);
        return Err(error
            .help("put the pull request's number in its name or its namespace")
            .into());
    }
    let is_relevant = |item: &Item| claims.contains_key(item);
    let survey = survey::survey(run, std::slice::from_ref(&first.realm), &is_relevant).await;
    if run.superseded.is_cancelled() {
        return Err(Stop::Superseded);
    }
    for (item, (previous_owner, _)) in &claims {
        survey.check_handover(item, previous_owner, owner)?;
    }
    // The live objects still contain their previous owner's secrets.
    let previous_envs: BTreeSet<_> = claims.values().map(|(previous_owner, _)| &previous_owner.env).collect();
    for env in previous_envs {
        if let Some(record) = run.store().env(env) {
            secrets::learn_recorded(&record, &run.redactor);
        }
    }
    Ok(claims)
}

/// Returns what the approval rule must know about this deploy.
pub fn situation<'s>(run: &Run<'s>, resource: &'s Resource<'_>, ownership: &Ownership) -> Result<Situation<'s>> {
    let mut situation = approval::situation(run, &resource.node.name, &resource.inputs);
    situation.connection_moved = !ownership.left_behind.is_empty();
    if has_made_nothing(run, resource) {
        situation.may_predate_state = may_predate_state(run, resource.node)?;
    }
    if resource.last.is_none() {
        situation.suspected_rename = find_suspected_rename(run, &resource.inputs);
        situation.replaces_deployment = is_replacement(&run.record(), &resource.node.name, &resource.inputs);
    }
    Ok(situation)
}

/// Returns whether the record has another deployment of this resource that replaces, or is replaced by, the one with
/// `inputs`.
pub fn is_replacement(record: &EnvRecord, name: &str, inputs: &Inputs) -> bool {
    let is_stateful = provider::capabilities(inputs.provider).is_stateful;
    let mut same_name = record.deployments.values().filter(|other| other.name == name);
    same_name.any(|other| deploy::is_replacement(placement(inputs), placement(&other.inputs), is_stateful))
}

fn placement(inputs: &Inputs) -> Placement<'_> {
    Placement {
        provider: inputs.provider,
        connection: &inputs.connection,
    }
}

/// Returns whether the resource is new, or is a module that has been applied and has had nothing to create so far.
fn has_made_nothing(run: &Run<'_>, resource: &Resource<'_>) -> bool {
    let Some(last) = &resource.last else {
        return true;
    };
    last.complete
        && provider::capabilities(last.inputs.provider).runs_module
        && run
            .store()
            .inventory(&resource.owner.deployment)
            .values()
            .all(|state| state.uid.is_none())
}

/// Returns whether Git may have declared a resource before the state folder was made, so that it may exist already.
fn may_predate_state(run: &Run<'_>, node: &Node) -> Result<bool> {
    let predating = &run.want.preexisting_resources - &run.store().retired(run.id)?;
    let record = run.record();
    // Until the environment's first success, any of its resources may be an old one under a new name.
    if (run.want.first_pass || !predating.is_empty()) && !record.has_succeeded {
        return Ok(true);
    }
    let mut in_use = BTreeSet::new();
    for deployment in record.deployments.values() {
        in_use.extend(deployment.names());
    }
    if let Some(declared) = run.declared() {
        in_use.extend(declared.nodes.iter().flat_map(rename::names_of));
    }
    let own = rename::names_of(node);
    Ok(first_pass::may_predate_state(&first_pass::ResourceNames {
        predating: &predating,
        in_use: &in_use,
        of_new_resource: &own,
    }))
}

/// Names a stateful resource that Git has dropped, in any environment, and that looks like this new one.
fn find_suspected_rename(run: &Run<'_>, inputs: &Inputs) -> Option<String> {
    if !provider::capabilities(inputs.provider).is_stateful {
        return None;
    }
    let blobs = &*run.tools().blobs;
    let in_this_env = suspected_rename::find_predecessor(
        run.id,
        inputs,
        &run.record(),
        &run.want.wanted,
        blobs,
        provider::capabilities,
    );
    let predecessor = in_this_env.or_else(|| {
        let mut others = run.generation.envs.iter().filter(|(id, _)| *id != run.id);
        others.find_map(|(id, want)| {
            let record = run.store().env(id)?;
            suspected_rename::find_predecessor(run.id, inputs, &record, &want.wanted, blobs, provider::capabilities)
        })
    })?;
    // The wait ends by itself once the other resource has gone.
    run.summary().outcome.waits_for_others = true;
    Some(predecessor)
}
