//! Implements `serve --observe`, which previews an environment in place of a run and keeps the result in memory.

use std::sync::Arc;

use super::job::Outcome;
use super::preview::{self, Previewed};
use super::services::Services;
use crate::base::text::count;
use crate::base::{EnvId, locked};
use crate::model::plan::Change;
use crate::model::record::State;
use crate::model::resolve::Generation;
use crate::rules::retry::Retry;
use crate::sync::MergeContext;
use crate::view::EnvView;

pub async fn observe(services: &Services, generation: &Arc<Generation>, id: &EnvId) -> Outcome {
    let Some(observations) = &services.observed else {
        return Outcome::default();
    };
    let Some(Previewed { view, .. }) =
        preview::preview(services.read_only(), generation, id, MergeContext::default()).await
    else {
        return Outcome::default();
    };
    let last = locked(observations).insert(id.clone(), (generation.fingerprint(id), view.clone()));
    let is_same = last.is_some_and(|(_, last)| last.state == view.state && changes(&last) == changes(&view));
    if !is_same {
        services.store.notify_changed();
        let mut message = format!("observed: a sync would make {}", count(changes(&view).len(), "change"));
        if !view.message.is_empty() {
            message += &format!("; {}", view.message);
        }
        tracing::info!(env = %id, "{message}");
    }
    let mut outcome = Outcome::converging();
    if view.state == State::Failed {
        outcome.retry = Some(Retry::Seldom);
    }
    outcome
}

fn changes(view: &EnvView) -> Vec<&Change> {
    view.resources.iter().flat_map(|resource| &resource.changes).collect()
}
