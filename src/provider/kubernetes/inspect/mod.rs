//! Shows what runs in a cluster, outside any run. `tree` lists a resource's objects, and `details` reads one of them.

mod details;
mod tree;

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::timeout;

use super::api::Api;
use super::health::{HealthRules, has_readiness, pods};
use super::object::{CRD, INTERNAL_GROUP, JOB, Key};
use super::{Kubernetes, discovery, watch};
use crate::base::{Code, Diagnostic, Json};
use crate::model::plan::{Inputs, Inventory, Item, ItemState, LiveObject, ObjectDetails, Readiness, Stop};
use crate::provider::{
    Followed, Inspector, ObjectQuery, ResourceContext, Tools, WatchDepth, WatchListener, WatchSelector,
};

pub const OTHER_CLUSTER: &str = "the connection now leads to another cluster";

/// How long a cluster may take to give its first answer. Somebody is usually waiting for the result.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

#[async_trait]
impl Inspector for Kubernetes {
    fn followed(&self, inputs: &Inputs, inventory: &Inventory) -> Followed {
        let rules = HealthRules::of(inputs);
        let mut items = Vec::new();
        let mut first_object = None;
        for (item, key) in objects_in(inventory) {
            first_object.get_or_insert(item);
            let depth = depth_for(&key, &rules);
            if depth != WatchDepth::Metadata {
                items.push((item.clone(), depth));
            }
        }
        // If nothing has a health of its own, one object is followed to see that the cluster answers.
        if items.is_empty()
            && let Some(item) = first_object
        {
            items.push((item.clone(), WatchDepth::Metadata));
        }
        Followed {
            items,
            counts: rules.waits,
            rules_digest: rules.digest(),
        }
    }

    fn readiness_of_missing(&self, item: &Item, state: &ItemState) -> Readiness {
        let is_job = Key::parse(&item.key).is_some_and(|key| key.group_kind() == JOB);
        match &state.failure {
            Some(reason) => Readiness::Failed(reason.clone()),
            // Kubernetes may delete a Job once it has ended.
            None if is_job => Readiness::Ready,
            None => Readiness::Unavailable("it does not exist".into()),
        }
    }

    async fn look(
        &self,
        selector: &WatchSelector,
        keys: &[String],
        tools: &Tools,
        listener: &dyn WatchListener,
    ) -> Result<(), Stop> {
        let api = connect(tools, &selector.connection, &selector.project, &selector.realm).await?;
        watch::look(&api, selector, keys, listener).await
    }

    async fn explain(&self, item: &Item, inputs: &Inputs, cx: &ResourceContext) -> Option<String> {
        let key = Key::parse(&item.key)?;
        let api = connect_for(inputs, &item.realm, cx).await.ok()?;
        let endpoint = discovery::find_endpoint(&api, &key.group, &key.kind).await.ok()??;
        let live: Json = api.get(&endpoint.path(&key), &item.key).await.ok()??;
        let problem = pods::explain(&api, &live).await?;
        Some(format!("in a pod, {problem}"))
    }

    async fn read_object(
        &self,
        query: &ObjectQuery<'_>,
        inputs: &Inputs,
        inventory: &Inventory,
        cx: &ResourceContext,
    ) -> Result<Option<ObjectDetails>, Stop> {
        let Some(first) = inventory.keys().next() else {
            return Ok(None);
        };
        let api = connect_for(inputs, &first.realm, cx).await?;
        let roots = tree::read(&api, inputs, inventory, cx).await?;
        let mut nodes = roots.iter().flat_map(tree::Node::with_descendants);
        match nodes.find(|node| cx.redactor.redact_value(&node.key.to_string()) == query.id) {
            Some(node) => details::read(&api, node, inventory, query, cx).await,
            None => Ok(None),
        }
    }
}

/// Lists a resource's objects, each with what its controllers have made for it.
pub async fn list_objects(
    inputs: &Inputs,
    inventory: &Inventory,
    cx: &ResourceContext,
) -> Result<Vec<LiveObject>, Stop> {
    let Some(first) = inventory.keys().next() else {
        return Ok(Vec::new());
    };
    let api = connect_for(inputs, &first.realm, cx).await?;
    let roots = tree::read(&api, inputs, inventory, cx).await?;
    Ok(roots.iter().map(tree::Node::to_object).collect())
}

/// Returns the items that are objects in the cluster, each with its key.
fn objects_in(inventory: &Inventory) -> impl Iterator<Item = (&Item, Key)> {
    inventory
        .keys()
        .filter_map(|item| Some((item, Key::parse(&item.key)?)))
        .filter(|(_, key)| key.group != INTERNAL_GROUP)
}

/// Returns how much of an object must be read to know its health.
fn depth_for(key: &Key, rules: &HealthRules) -> WatchDepth {
    if let Some(check) = rules.check_for(key) {
        let api_version = Some(check.api_version.clone());
        return WatchDepth::Whole { api_version };
    }
    // A CRD stays established once its run has seen that, and CRDs are too large to list for nothing.
    if has_readiness(key, rules) && key.group_kind() != CRD {
        return WatchDepth::Whole { api_version: None };
    }
    WatchDepth::Metadata
}

async fn connect_for(inputs: &Inputs, realm: &str, cx: &ResourceContext) -> Result<Api, Stop> {
    connect(&cx.tools, &cx.tools.cluster_connection(inputs)?, &cx.env.project, realm).await
}

/// Connects to a cluster. Fails unless it answers soon, and is the cluster `realm`.
async fn connect(tools: &Tools, connection: &str, project: &str, realm: &str) -> Result<Api, Stop> {
    let api = Api::connect(tools, connection, project).await?;
    let Ok(found) = timeout(FIRST_ANSWER_TIMEOUT, api.realm()).await else {
        let message = format!("the cluster at {} does not answer", api.cluster.server);
        return Err(Stop::Retry(Diagnostic::error(Code::ClusterUnreachable, message)));
    };
    if found? != realm {
        return Err(Diagnostic::error(Code::Moved, OTHER_CLUSTER).into());
    }
    Ok(api)
}
