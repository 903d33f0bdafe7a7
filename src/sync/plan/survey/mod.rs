//! Asks the environments that have changed which items they want, so that an item which moves is never deleted.
//!
//! A change to a shared base makes every environment prune at once. Those runs share one survey, and each then answers
//! for its own environment alone. `answers` finds what one environment wants.

mod answers;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};

use self::answers::{Asker, EnvAnswer, WantedItems};
use crate::base::{Digest, EnvId, locked};
use crate::model::plan::{Item, Stop};
use crate::model::record::{Owner, RunMode};
use crate::model::resolve::{Generation, Node, Wanted};
use crate::provider::{Purpose, SharedWork};
use crate::rules::prune::{OwnershipSurvey, UnreadableDeclaration};
use crate::sync::context::Run;

/// How many environments one survey renders at once.
const CONCURRENT_QUESTIONS: usize = 8;

/// What the surveys of different runs share.
#[derive(Default)]
pub struct Surveys {
    /// The surveys that are under way, by the realms that they are about.
    under_way: SharedWork<Vec<String>, Arc<AllAnswers>>,
    /// The renderings that are under way to answer a survey, by environment, resource and the digest of the inputs.
    renderings: SharedWork<(EnvId, String, Digest), Arc<[Item]>>,
    /// The last answer of each resource, by environment and resource name.
    wanted_items: Mutex<HashMap<(EnvId, String), WantedItems>>,
}

impl Surveys {
    /// Notes what a resource's own deploy has found its inputs to want, so that no survey need render them again.
    pub fn note(&self, owner: &Owner, inputs: Digest, items: Arc<[Item]>) {
        let key = (owner.env.clone(), owner.resource.clone());
        locked(&self.wanted_items).insert(key, WantedItems { inputs, items });
    }

    pub fn forget(&self, owner: &Owner) {
        locked(&self.wanted_items).remove(&(owner.env.clone(), owner.resource.clone()));
    }
}

/// What every environment of one generation wants.
struct AllAnswers {
    generation: Arc<Generation>,
    /// The answers, apart from those of the environments that want exactly what they own.
    answers: BTreeMap<EnvId, EnvAnswer>,
}

/// Surveys the newest generation. A resource that is known to be outside `realms` is not rendered.
///
/// The survey has the declarations of only those items for which `is_relevant` is true.
pub async fn survey(run: &Run<'_>, realms: &[String], is_relevant: &(dyn Fn(&Item) -> bool + Sync)) -> OwnershipSurvey {
    let ask = Box::pin(async { Ok(Arc::new(ask_all(run, realms).await)) });
    // Each preview has a generation of its own, so only syncs can share a survey.
    let all = if run.purpose == Purpose::Sync {
        let under_way = &run.services.surveys.under_way;
        under_way.join_next(realms.to_vec(), &run.superseded, ask).await
    } else {
        ask.await
    };
    let mut survey = OwnershipSurvey::default();
    let Ok(all): Result<_, Stop> = all else {
        survey.unreadable.push(unknown("an environment that was not asked"));
        return survey;
    };
    if all.generation.heads.iter().any(|head| head.is_incomplete) {
        survey.unreadable.push(unknown("a file that cannot be read"));
    }

    let own_answer = answers::ask(run, &all.generation, run.id, Asker::Itself, realms).await;
    let others = all.answers.iter().filter(|(id, _)| *id != run.id);
    for (id, answer) in others.chain(own_answer.iter().map(|answer| (run.id, answer))) {
        add_answer(&mut survey, id, answer, is_relevant);
    }
    if run.mode == RunMode::FollowGit {
        // Only a rollback may take what another rollback has kept.
        survey.retained_items.clear();
    }
    survey
}

/// Asks every environment as an outsider would, even the run's own, so that other runs can use the answers too.
async fn ask_all(run: &Run<'_>, realms: &[String]) -> AllAnswers {
    let generation = run.latest_generation();
    let ids: Vec<EnvId> = generation.envs.keys().cloned().collect();
    let answers = stream::iter(ids)
        .map(|id| {
            let generation = &generation;
            async move {
                let answer = Box::pin(answers::ask(run, generation, &id, Asker::Other, realms)).await;
                answer.map(|answer| (id, answer))
            }
        })
        .buffer_unordered(CONCURRENT_QUESTIONS)
        .collect::<Vec<_>>()
        .await;
    AllAnswers {
        answers: answers.into_iter().flatten().collect(),
        generation,
    }
}

fn add_answer(survey: &mut OwnershipSurvey, id: &EnvId, answer: &EnvAnswer, is_relevant: &dyn Fn(&Item) -> bool) {
    if answer.is_surveyed {
        survey.surveyed.insert(id.clone());
    }
    if answer.is_suspended {
        survey.suspended.insert(id.clone());
    }
    survey.retained_items.extend(answer.retained_items.iter().cloned());
    survey.unreadable.extend(answer.unreadable.clone());
    for (resource, items) in &answer.items_by_resource {
        for item in items.iter().filter(|item| is_relevant(item)) {
            let declarers = survey.declared_by.entry(item.clone()).or_default();
            declarers.push((id.clone(), resource.clone()));
        }
    }
}

/// Describes something that could declare any item.
fn unknown(description: &str) -> UnreadableDeclaration {
    UnreadableDeclaration {
        env: None,
        description: description.to_owned(),
        realms: Vec::new(),
    }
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
        Wanted::Invalid(_) => want.pull.is_none(),
        Wanted::Kept | Wanted::Removed(_) => false,
    })?;
    Some(format!("`{successor}`, which is not yet applied,"))
}
