//! Finds the items that one environment wants: from its inventory if that is current, and otherwise by rendering it.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::{Digest, EnvId, locked};
use crate::model::plan::{Inputs, Item, Stop};
use crate::model::record::{Deployment, DeploymentId, EnvRecord, Owner, RunMode, State};
use crate::model::resolve::{Binding, Blueprint, Generation, Node, RuntimeValues, Wanted, WantedEnv};
use crate::provider::{self, Purpose};
use crate::rules::prune::UnreadableDeclaration;
use crate::rules::rename;
use crate::sync::context::{Run, stored_record};
use crate::sync::plan::resource::deployment_of;
use crate::sync::plan::{inputs, rendering};
use crate::sync::read_only::PlanningSession;

/// Who asks an environment what it wants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    /// The environment's own run, which knows more than the store does.
    Itself,
    Other,
}

/// One environment's part of an `OwnershipSurvey`, whose fields these are named after.
#[derive(Default)]
pub struct EnvAnswer {
    pub is_surveyed: bool,
    pub is_suspended: bool,
    pub retained_items: Vec<Item>,
    pub unreadable: Option<UnreadableDeclaration>,
    pub items_by_resource: Vec<(String, Arc<[Item]>)>,
}

/// The items that one resource asks for.
pub struct WantedItems {
    /// The digest of the inputs that the answer is for.
    pub inputs: Digest,
    pub items: Arc<[Item]>,
}

/// An environment whose resources may have to be rendered to know what it wants.
struct Question<'q> {
    blueprint: &'q Blueprint,
    record: Option<&'q EnvRecord>,
    asker: Asker,
    realms: &'q [String],
}

/// Returns `None` if there is nothing to say, as for an environment that wants exactly what it owns.
pub async fn ask(
    run: &Run<'_>,
    generation: &Generation,
    id: &EnvId,
    asker: Asker,
    realms: &[String],
) -> Option<EnvAnswer> {
    let want = generation.envs.get(id)?;
    let record = match asker {
        Asker::Itself => Some(Arc::new(run.record().clone())),
        Asker::Other => record_after_renames(run, id, want),
    };
    let record = record.as_deref();
    let mut answer = EnvAnswer {
        is_surveyed: true,
        is_suspended: asker == Asker::Other && run.store().controls().run_mode(id, want) != RunMode::FollowGit,
        ..EnvAnswer::default()
    };
    if answer.is_suspended {
        for deployment in record.iter().flat_map(|record| record.deployments.values()) {
            answer.retained_items.extend(deployment.retained_items.iter().cloned());
        }
    }
    match &want.wanted {
        // In a rollback the old inputs win, over Git and over whichever of its resources has an item now.
        _ if asker == Asker::Itself && run.mode != RunMode::FollowGit => {}
        // Unmerged code takes nothing over, so it must not hold up another environment's prune either.
        _ if asker == Asker::Other && want.pull.is_some() => {}
        Wanted::Kept => answer.is_surveyed = false,
        Wanted::Removed(_) => {}
        Wanted::Invalid(_) => answer.unreadable = Some(cannot_answer(run, id, record)),
        // An environment that an action has destroyed wants nothing.
        Wanted::Present(blueprint) if record.is_some_and(|record| record.work.is_destroyed_by_action(blueprint)) => {}
        Wanted::Present(blueprint)
            if asker == Asker::Other && record.is_some_and(|record| wants_what_it_owns(run, record, blueprint)) =>
        {
            answer.is_surveyed = false;
        }
        Wanted::Present(blueprint) => {
            let question = Question {
                blueprint,
                record,
                asker,
                realms,
            };
            ask_resources(run, &question, &mut answer).await;
        }
    }
    (answer.is_surveyed || answer.is_suspended).then_some(answer)
}

/// Returns an environment's record as it will be once the environment has taken its new names.
fn record_after_renames(run: &Run<'_>, id: &EnvId, want: &WantedEnv) -> Option<Arc<EnvRecord>> {
    let stored = run.store().env(id);
    let Wanted::Present(blueprint) = &want.wanted else {
        return stored;
    };
    let has_renames = want.renamed_from.is_some()
        || stored
            .as_ref()
            .is_some_and(|record| rename::has_renames(record, blueprint));
    if !has_renames {
        return stored;
    }
    let mut record = stored_record(run.store(), id, want)?;
    rename::rename_resources(&mut record, blueprint);
    Some(Arc::new(record))
}

fn wants_what_it_owns(run: &Run<'_>, record: &EnvRecord, blueprint: &Blueprint) -> bool {
    record.reached == Some(blueprint.fingerprint())
        && record.state == State::Success
        && record
            .deployments
            .iter()
            .all(|(id, deployment)| deployment.desired_items_digest == run.store().inventory_digest(id))
}

/// Describes an environment whose wanted items cannot be determined, with the realms in which it has items.
fn cannot_answer(run: &Run<'_>, id: &EnvId, record: Option<&EnvRecord>) -> UnreadableDeclaration {
    let mut realms = BTreeSet::new();
    for (deployment_id, deployment) in record.iter().flat_map(|record| &record.deployments) {
        if provider::capabilities(deployment.inputs.provider).shares_items
            && let Some(item) = run.store().inventory(deployment_id).into_keys().next()
        {
            realms.insert(item.realm);
        }
    }
    let problem = if run.latest.borrow().is_stale {
        "read from Git just now"
    } else {
        "rendered"
    };
    UnreadableDeclaration {
        env: Some(id.clone()),
        description: format!("`{id}`, which cannot be {problem},"),
        realms: realms.into_iter().collect(),
    }
}

/// Finds the wanted items of each of an environment's resources that can share items with others.
async fn ask_resources(run: &Run<'_>, question: &Question<'_>, answer: &mut EnvAnswer) {
    let blueprint = question.blueprint;
    let mut known = last_known_values(run, question);
    for node in &blueprint.nodes {
        let shares_items = node.managed().is_some_and(|managed| managed.capabilities.shares_items);
        let items = match inputs::bind(run, blueprint, node, &mut known) {
            Ok(Binding::Fixed(outputs)) => {
                known.outputs.insert(node.name.clone(), outputs);
                continue;
            }
            _ if !shares_items => continue,
            Ok(Binding::Managed(mut inputs)) => match inputs::read_from_target(run, blueprint, &mut inputs).await {
                Ok(()) => wanted_items(run, question, node, &inputs).await.ok(),
                Err(_) => None,
            },
            Err(_) => None,
        };
        match items {
            Some(items) => answer.items_by_resource.push((node.name.clone(), items)),
            None => answer.unreadable = Some(cannot_answer(run, &blueprint.id, question.record)),
        }
    }
}

/// Returns the outputs that an environment's expressions read, as they were last recorded.
fn last_known_values(run: &Run<'_>, question: &Question<'_>) -> RuntimeValues {
    let mut known = RuntimeValues::default();
    if let Some(record) = question.record {
        known.action_variables = record.work.current_action_values(question.blueprint);
        for deployment in record.deployments.values() {
            if !deployment.outputs.is_empty() {
                known
                    .outputs
                    .insert(deployment.name.clone(), deployment.outputs.clone());
            }
        }
    }
    for id in &question.blueprint.depends_on {
        if let Some(dependency) = run.store().env(id) {
            known.environments.insert(id.clone(), dependency.outputs());
        }
    }
    if question.asker == Asker::Itself {
        known.outputs.extend(run.known().outputs.clone());
    }
    known
}

/// Returns the items that a resource wants: from its inventory if that is current, from the cache, or by rendering it.
async fn wanted_items(
    run: &Run<'_>,
    question: &Question<'_>,
    node: &Node,
    inputs: &Inputs,
) -> Result<Arc<[Item]>, Stop> {
    let digest = inputs.digest();
    let existing = question
        .record
        .and_then(|record| deployment_of(record, &node.name, inputs));
    if let Some((id, last)) = existing {
        let owned: Vec<Item> = run.store().inventory(id).into_keys().collect();
        let is_elsewhere = owned.first().is_some_and(|item| !question.realms.contains(&item.realm));
        if is_elsewhere || (last.inputs.digest() == digest && last.desired_items_digest == Digest::of(&owned)) {
            return Ok(owned.into());
        }
    }
    let surveys = run.services.surveys;
    let env = &question.blueprint.id;
    if let Some(cached) = locked(&surveys.wanted_items).get(&(env.clone(), node.name.clone()))
        && cached.inputs == digest
    {
        return Ok(cached.items.clone());
    }

    let owner = Owner {
        env: env.clone(),
        resource: node.name.clone(),
        deployment: existing.map_or(DeploymentId("none".into()), |(id, _)| id.clone()),
    };
    let last = existing.map(|(_, last)| last);
    let rendering = Box::pin(render_for_items(run, &question.blueprint.stage, &owner, inputs, last));
    let key = (env.clone(), node.name.clone(), digest);
    surveys.renderings.join(key, &run.superseded, rendering).await
}

async fn render_for_items(
    run: &Run<'_>,
    stage: &str,
    owner: &Owner,
    inputs: &Inputs,
    last: Option<&Deployment>,
) -> Result<Arc<[Item]>, Stop> {
    let first_name = last.and_then(|last| last.original_name.clone());
    let cx = run.context_in_stage(stage, first_name, owner, Purpose::Drift);
    // If this refreshes a stored rendering, the result is not stored. The resource's own deploy or drift check does that.
    let rendering = rendering::render(run, owner, inputs, last, &cx).await?;
    let session = PlanningSession::open(inputs, rendering.rendered, &cx).await?;
    let items: Arc<[Item]> = session.wants().into();
    run.services.surveys.note(owner, inputs.digest(), items.clone());
    Ok(items)
}
