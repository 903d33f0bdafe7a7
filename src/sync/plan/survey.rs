//! Asks the environments that have changed which items they want, so that an item which moves is never deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;

use super::resource::deployment_of;
use super::{inputs, rendering};
use crate::base::{Digest, EnvId, locked};
use crate::model::plan::{Inputs, Item, Stop};
use crate::model::record::{DeploymentId, EnvRecord, Owner, RunMode, State};
use crate::model::resolve::{Binding, Blueprint, Generation, Node, RuntimeValues, Wanted};
use crate::provider::{self, Purpose};
use crate::rules::prune::{OwnershipSurvey, UnreadableDeclaration};
use crate::rules::rename;
use crate::sync::context::{Run, stored_record};
use crate::sync::read_only::PlanningSession;
use crate::sync::services::WantedItems;

/// An environment whose resources must be rendered to know what it wants.
struct Question<'q> {
    blueprint: &'q Blueprint,
    record: Option<&'q EnvRecord>,
}

/// The items that one resource wants, or `None` if it cannot be rendered.
struct Answer<'q> {
    resource: &'q String,
    items: Option<Arc<[Item]>>,
}

/// Surveys the newest generation. A resource that is known to be outside `realms` is not rendered.
pub async fn survey(run: &Run<'_>, realms: &[String]) -> OwnershipSurvey {
    let generation = run.latest_generation();
    let records = records_after_renames(run, &generation);
    let mut survey = OwnershipSurvey::default();
    if generation.heads.iter().any(|head| head.is_incomplete) {
        survey.unreadable.push(UnreadableDeclaration {
            env: None,
            description: "a file that cannot be read".into(),
            realms: Vec::new(),
        });
    }
    let questions = choose_questions(run, &generation, &records, &mut survey);
    let answers = join_all(questions.iter().map(|question| ask(run, question, realms))).await;
    for (question, answers) in questions.iter().zip(answers) {
        let env = &question.blueprint.id;
        for answer in answers {
            let Some(items) = answer.items else {
                survey.unreadable.push(cannot_answer(run, env, question.record));
                continue;
            };
            for item in items.iter() {
                survey
                    .declared_by
                    .entry(item.clone())
                    .or_default()
                    .push((env.clone(), answer.resource.clone()));
            }
        }
    }
    survey
}

/// Returns every record as it will be once its environment has taken its new names.
fn records_after_renames(run: &Run<'_>, generation: &Generation) -> BTreeMap<EnvId, Arc<EnvRecord>> {
    let mut records = run.store().envs();
    for (id, want) in &generation.envs {
        let Some(blueprint) = generation.blueprint(id) else {
            continue;
        };
        let has_renames = want.renamed_from.is_some()
            || records
                .get(id)
                .is_some_and(|record| rename::has_renames(record, blueprint));
        if has_renames && let Some(mut record) = stored_record(run.store(), id, want) {
            rename::rename_resources(&mut record, blueprint);
            records.insert(id.clone(), Arc::new(record));
        }
    }
    records.insert(run.id.clone(), Arc::new(run.record().clone()));
    records
}

/// Notes in `survey` what is known about each environment without rendering, and returns those that must be rendered.
fn choose_questions<'q>(
    run: &Run<'_>,
    generation: &'q Generation,
    records: &'q BTreeMap<EnvId, Arc<EnvRecord>>,
    survey: &mut OwnershipSurvey,
) -> Vec<Question<'q>> {
    let controls = run.store().controls();
    let is_rolling_back = run.mode != RunMode::FollowGit;
    let mut questions = Vec::new();
    for (id, want) in &generation.envs {
        let record = records.get(id).map(Arc::as_ref);
        let is_own = id == run.id;
        if !is_own && controls.run_mode(id, want) != RunMode::FollowGit {
            survey.suspended.insert(id.clone());
            if is_rolling_back && let Some(record) = record {
                for deployment in record.deployments.values() {
                    survey.retained_items.extend(deployment.retained_items.iter().cloned());
                }
            }
        }
        match &want.wanted {
            // In a rollback the old inputs win, over Git and over whichever of its resources has an item now.
            _ if is_own && is_rolling_back => {}
            Wanted::Kept => continue,
            Wanted::Removed(_) => {}
            Wanted::Invalid(_) => survey.unreadable.push(cannot_answer(run, id, record)),
            // An environment that an action has destroyed wants nothing.
            Wanted::Present(blueprint)
                if record.is_some_and(|record| record.work.is_destroyed_by_action(blueprint)) => {}
            Wanted::Present(blueprint) => {
                if !is_own && record.is_some_and(|record| wants_what_it_owns(run, record, blueprint)) {
                    continue;
                }
                questions.push(Question { blueprint, record });
            }
        }
        survey.surveyed.insert(id.clone());
    }
    questions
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
async fn ask<'q>(run: &Run<'_>, question: &Question<'q>, realms: &[String]) -> Vec<Answer<'q>> {
    let mut known = last_known_values(run, question);
    let mut answers = Vec::new();
    for node in &question.blueprint.nodes {
        let shares_items = node.managed().is_some_and(|managed| managed.capabilities.shares_items);
        let items = match inputs::bind(run, question.blueprint, node, &mut known) {
            Ok(Binding::Fixed(outputs)) => {
                known.outputs.insert(node.name.clone(), outputs);
                continue;
            }
            _ if !shares_items => continue,
            Ok(Binding::Managed(inputs)) => wanted_items(run, question, node, &inputs, realms).await.ok(),
            Err(_) => None,
        };
        answers.push(Answer {
            resource: &node.name,
            items,
        });
    }
    answers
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
    if question.blueprint.id == *run.id {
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
    realms: &[String],
) -> Result<Arc<[Item]>, Stop> {
    let digest = inputs.digest();
    let existing = question
        .record
        .and_then(|record| deployment_of(record, &node.name, inputs));
    if let Some((id, last)) = existing {
        let owned: Vec<Item> = run.store().inventory(id).into_keys().collect();
        let is_elsewhere = owned.first().is_some_and(|item| !realms.contains(&item.realm));
        if is_elsewhere || (last.inputs.digest() == digest && last.desired_items_digest == Digest::of(&owned)) {
            return Ok(owned.into());
        }
    }
    let key = (question.blueprint.id.clone(), node.name.clone());
    if let Some(cached) = locked(run.services.wanted_items).get(&key)
        && cached.inputs == digest
    {
        return Ok(cached.items.clone());
    }

    let owner = Owner {
        env: question.blueprint.id.clone(),
        resource: node.name.clone(),
        deployment: existing.map_or(DeploymentId("none".into()), |(id, _)| id.clone()),
    };
    let last = existing.map(|(_, last)| last);
    let first_name = last.and_then(|last| last.original_name.clone());
    let cx = run.context_in_stage(&question.blueprint.stage, first_name, &owner, Purpose::Drift);
    // If this refreshes a stored rendering, the result is not stored. The resource's own deploy or drift check does that.
    let rendering = rendering::render(run, &owner, inputs, last, &cx).await?;
    let session = PlanningSession::open(inputs, rendering.rendered, &cx).await?;
    let items: Arc<[Item]> = session.wants().into();
    locked(run.services.wanted_items).insert(
        key,
        WantedItems {
            inputs: digest,
            items: items.clone(),
        },
    );
    Ok(items)
}

/// Names another environment that may be about to take over a state that a module keeps in its own backend.
///
/// Which state a module leads to is known only once it has been applied, so any such module that is not applied counts.
pub fn possible_successor(run: &Run<'_>) -> Option<String> {
    let is_applied = |id: &EnvId, node: &Node| {
        let record = run.store().env(id);
        record.is_some_and(|record| {
            record
                .deployments
                .values()
                .any(|deployment| deployment.name == node.name && deployment.complete)
        })
    };
    let generation = run.latest_generation();
    let (successor, _) = generation.envs.iter().find(|(id, want)| match &want.wanted {
        Wanted::Present(other) => {
            *id != run.id
                && other
                    .managed()
                    .any(|(node, managed)| managed.source.own_backend && !is_applied(id, node))
        }
        Wanted::Invalid(_) => true,
        Wanted::Kept | Wanted::Removed(_) => false,
    })?;
    Some(format!("`{successor}`, which is not yet applied,"))
}
