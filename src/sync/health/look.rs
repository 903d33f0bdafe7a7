//! Reads environments' health from their targets now, instead of relying on a watch.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::{Selectors, Sighting, Source, refresh};
use crate::base::{EnvId, Result};
use crate::model::plan::Stop;
use crate::model::record::{Deployment, Owner};
use crate::model::spec::ProviderId;
use crate::provider::{WatchEvent, WatchListener, WatchSelector};
use crate::sync::inspect;
use crate::sync::services::Services;

/// For how many environments at most one report or one message asks `explain`.
pub const MAX_EXPLAINED: usize = 10;

/// How long `explain` waits. Its answer is only an addition to a report.
const EXPLAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// The items of one class that one look reads, by key.
type Targets = BTreeMap<String, (Owner, Arc<Deployment>)>;

/// Reads the followed items of these environments, and refreshes their health. Items of one class are read together.
///
/// A target that cannot be read makes health unknown. Only the store can make this function fail.
pub async fn look_at(services: &Services, ids: &BTreeSet<EnvId>) -> Result<()> {
    if services.observed.is_some() {
        return Ok(());
    }
    let started = services.sightings.tick();
    let mut looks = Vec::new();
    for ((provider, selector), targets) in group_items(services, ids) {
        let look = Look {
            services,
            targets,
            source: Source::Look { started },
        };
        looks.push(look.run(provider, selector));
    }
    if services
        .tools
        .shutdown
        .run_until_cancelled(join_all(looks))
        .await
        .is_none()
    {
        return Ok(());
    }
    ids.iter().try_for_each(|id| refresh(services, id))
}

/// Makes sure that nothing which was seen during a rollout counts as an outage once the run has found it healthy.
pub async fn catch_up(services: &Services, owner: &Owner) -> Result<()> {
    let counts = services.store.health(&owner.env).is_some_and(|health| {
        let mut resources = health.resources.iter();
        resources.any(|resource| resource.deployment == owner.deployment && resource.counts)
    });
    if counts && services.sightings.has_unready_item(&owner.deployment) {
        look_at(services, &BTreeSet::from([owner.env.clone()])).await?;
    }
    Ok(())
}

fn group_items(services: &Services, ids: &BTreeSet<EnvId>) -> BTreeMap<(ProviderId, WatchSelector), Targets> {
    let mut groups: BTreeMap<_, Targets> = BTreeMap::new();
    for record in ids.iter().filter_map(|id| services.store.env(id)) {
        for (id, deployment) in &record.deployments {
            let provider = deployment.inputs.provider;
            let Some(inspector) = services.tools.provider(provider).inspector() else {
                continue;
            };
            let Some(selectors) = Selectors::of(services, &record, deployment) else {
                continue;
            };
            let owner = Owner {
                env: record.id.clone(),
                resource: deployment.name.clone(),
                deployment: id.clone(),
            };
            for (item, depth) in inspector
                .followed(&deployment.inputs, &services.store.inventory(id))
                .items
            {
                if let Some(selector) = selectors.covering(&item, depth) {
                    let for_all_scopes = WatchSelector {
                        scope: None,
                        ..selector
                    };
                    let targets = groups.entry((provider, for_all_scopes)).or_default();
                    targets.insert(item.key, (owner.clone(), deployment.clone()));
                }
            }
        }
    }
    groups
}

struct Look<'a> {
    services: &'a Services,
    targets: Targets,
    source: Source,
}

impl Look<'_> {
    async fn run(self, provider: ProviderId, selector: WatchSelector) {
        let tools = &self.services.tools;
        let Some(inspector) = tools.provider(provider).inspector() else {
            return;
        };
        let keys: Vec<String> = self.targets.keys().cloned().collect();
        if let Err(Stop::Fail(error) | Stop::Retry(error)) = inspector.look(&selector, &keys, tools, &self).await {
            for key in &keys {
                self.record(key, Sighting::Unreadable(error.message.clone()));
            }
        }
    }

    fn record(&self, key: &str, sighting: Sighting) {
        if let Some((owner, _)) = self.targets.get(key) {
            self.services.sightings.record(owner, key, sighting, self.source);
        }
    }
}

impl WatchListener for Look<'_> {
    fn owner_of(&self, key: &str) -> Option<Arc<Deployment>> {
        self.targets.get(key).map(|(_, deployment)| deployment.clone())
    }

    fn on_item(&self, key: &str, event: Option<WatchEvent>) {
        self.record(key, Sighting::of(event.as_ref()));
    }

    fn on_full_list(&self, keys: &HashSet<String>) {
        for key in self.targets.keys().filter(|key| !keys.contains(*key)) {
            self.record(key, Sighting::Missing);
        }
    }
}

/// Asks the target why an environment is degraded. Returns the name of a resource, and its deeper reason, masked.
///
/// This takes requests for the one object, so it is done only when a person is about to read the answer.
pub async fn explain(services: &Services, id: &EnvId) -> Option<(String, String)> {
    let health = services.store.health(id).filter(|health| health.is_degraded())?;
    let worst = health.worst()?;
    let record = services.store.env(id)?;
    let inputs = &record.deployments.get(&worst.deployment)?.inputs;
    let cx = inspect::context(services, &record, &worst.deployment)?;
    let inspector = services.tools.provider(inputs.provider).inspector()?;
    let reason = timeout(
        EXPLAIN_TIMEOUT,
        inspector.explain(worst.worst_item.as_ref()?, inputs, &cx),
    )
    .await
    .ok()??;
    Some((worst.name.clone(), cx.redactor.redact(&reason)))
}
