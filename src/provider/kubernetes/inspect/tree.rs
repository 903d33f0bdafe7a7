//! Reads a resource's objects, and below each the workloads and pods that it owns.
//!
//! A child is found by its owner reference, and never by its labels, which any other object could have too.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::value::RawValue;

use super::{depth_for, objects_in};
use crate::base::Json;
use crate::base::json::{items, text};
use crate::model::plan::{Inputs, Inventory, ItemState, LiveObject, Readiness, Stop};
use crate::provider::kubernetes::Kubernetes;
use crate::provider::kubernetes::api::Api;
use crate::provider::kubernetes::collection::{Collection, Listed};
use crate::provider::kubernetes::health::{HealthRules, assess, definitions};
use crate::provider::kubernetes::object::{
    DEPLOYMENT, Endpoint, GroupKind, JOB, Key, POD, REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET, images_of,
    instance_of,
};
use crate::provider::{Inspector, ResourceContext, WatchDepth};

/// The kinds that lie between an object and its pods.
const CHILD_KINDS: [GroupKind<'static>; 7] = [
    DEPLOYMENT,
    STATEFUL_SET,
    ("apps", "DaemonSet"),
    REPLICA_SET,
    REPLICATION_CONTROLLER,
    JOB,
    POD,
];

/// One object, with what it owns.
pub struct Node {
    pub key: Key,
    pub readiness: Readiness,
    /// Where the object is. It is `None` if the object does not exist, cannot be read, or is somebody else's.
    pub location: Option<Location>,
    images: Vec<String>,
    children: Vec<Node>,
}

pub struct Location {
    pub endpoint: Endpoint,
    pub uid: String,
}

impl Node {
    fn absent(key: Key, readiness: Readiness) -> Self {
        Self {
            key,
            readiness,
            location: None,
            images: Vec::new(),
            children: Vec::new(),
        }
    }

    fn present(key: Key, readiness: Readiness, live: &Json, endpoint: &Endpoint) -> Self {
        let location = Location {
            endpoint: endpoint.clone(),
            uid: text(&live["metadata"]["uid"]).to_owned(),
        };
        Self {
            location: Some(location),
            images: images_of(live),
            ..Self::absent(key, readiness)
        }
    }

    /// Returns this node, followed by all the nodes below it.
    pub fn with_descendants(&self) -> Vec<&Self> {
        let mut nodes = vec![self];
        nodes.extend(self.children.iter().flat_map(Self::with_descendants));
        nodes
    }

    pub fn to_object(&self) -> LiveObject {
        LiveObject {
            id: self.key.to_string(),
            health: self.readiness.health(),
            message: self.readiness.reason().to_owned(),
            drifted: false,
            images: self.images.clone(),
            readable: self.location.is_some(),
            children: self.children.iter().map(Self::to_object).collect(),
        }
    }

    /// Moves the nodes that this node owns out of `by_owner`, and then theirs.
    fn take_children(&mut self, by_owner: &mut HashMap<String, Vec<Self>>) {
        let Some(location) = &self.location else { return };
        self.children = by_owner.remove(&location.uid).unwrap_or_default();
        for child in &mut self.children {
            child.take_children(by_owner);
        }
    }

    fn may_own_pods(&self) -> bool {
        let group = self.key.group.as_str();
        let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
        let is_workload = matches!(group, "apps" | "batch") || self.key.group_kind() == REPLICATION_CONTROLLER;
        self.location.is_some() && (is_custom || is_workload)
    }
}

/// Returns the resource's objects, sorted by key.
pub async fn read(api: &Api, inputs: &Inputs, inventory: &Inventory, cx: &ResourceContext) -> Result<Vec<Node>, Stop> {
    let reader = Reader {
        api,
        inventory,
        rules: HealthRules::of(inputs),
        instance: cx.tools.instance.as_deref(),
    };
    let mut keys_by_kind: BTreeMap<(String, String), Vec<Key>> = BTreeMap::new();
    for (_, key) in objects_in(inventory) {
        keys_by_kind
            .entry((key.group.clone(), key.kind.clone()))
            .or_default()
            .push(key);
    }
    let requests: Vec<_> = keys_by_kind
        .values()
        .map(|keys| reader.read_kind_or_explain(keys))
        .collect();
    let mut roots: Vec<Node> = api.concurrently(requests).await.into_iter().flatten().collect();
    roots.sort_by(|a, b| a.key.cmp(&b.key));

    let owners = roots.iter().filter(|node| node.may_own_pods());
    let namespaces: BTreeSet<String> = owners.filter_map(|node| node.key.namespace.clone()).collect();
    let mut by_owner = HashMap::new();
    for namespace in &namespaces {
        reader.read_owned(namespace, &mut by_owner).await?;
    }
    for root in &mut roots {
        root.take_children(&mut by_owner);
    }
    Ok(roots)
}

struct Reader<'a> {
    api: &'a Api,
    inventory: &'a Inventory,
    rules: HealthRules,
    instance: Option<&'a str>,
}

impl Reader<'_> {
    /// Reads objects of one kind. If that fails, each is given with the error, so that the other kinds are still shown.
    async fn read_kind_or_explain(&self, keys: &[Key]) -> Vec<Node> {
        let reason = match self.read_kind(keys).await {
            Ok(nodes) => return nodes,
            Err(Stop::Fail(error) | Stop::Retry(error)) => error.message.clone(),
            Err(_) => "it cannot be read".to_owned(),
        };
        let unreadable = |key: &Key| Node::absent(key.clone(), Readiness::Unknown(reason.clone()));
        keys.iter().map(unreadable).collect()
    }

    async fn read_kind(&self, keys: &[Key]) -> Result<Vec<Node>, Stop> {
        let first = &keys[0];
        let depth = depth_for(first, &self.rules);
        let claims: BTreeMap<Key, _> = objects_in(self.inventory)
            .filter(|(_, key)| key.group_kind() == first.group_kind())
            .map(|(item, key)| (key, (item, &self.inventory[item])))
            .collect();
        let mut found = BTreeMap::new();
        if let Some(collection) = Collection::find(self.api, &first.group, &first.kind, &depth).await? {
            let promises_status =
                collection.is_whole && definitions::promises_status(self.api, &collection.endpoint).await?;
            let mut add = |key: Key, object: &RawValue| {
                if let Some((_, state)) = claims.get(&key) {
                    let node = self.node_for(
                        key.clone(),
                        &collection.parse(object),
                        state,
                        &collection,
                        promises_status,
                    );
                    found.insert(key, node);
                }
            };
            collection.read(keys, &mut add).await?;
        }

        let mut nodes = Vec::new();
        for (key, (item, state)) in claims {
            let if_missing = match depth {
                WatchDepth::Metadata => Readiness::Unknown("it does not exist".into()),
                WatchDepth::Whole { .. } => Kubernetes.readiness_of_missing(item, state),
            };
            nodes.push(found.remove(&key).unwrap_or_else(|| Node::absent(key, if_missing)));
        }
        Ok(nodes)
    }

    fn node_for(
        &self,
        key: Key,
        live: &Json,
        state: &ItemState,
        collection: &Collection<'_>,
        promises_status: bool,
    ) -> Node {
        let is_ours = state.uid.as_deref() == live["metadata"]["uid"].as_str()
            || (self.instance.is_some() && instance_of(live) == self.instance);
        if !is_ours {
            return Node::absent(key, Readiness::Unknown("somebody else's object has this name".into()));
        }
        if collection.is_whole {
            let readiness = assess(&key, live, &self.rules, promises_status);
            return Node::present(key, readiness, live, &collection.endpoint);
        }
        Node {
            images: state.images.clone(),
            ..Node::present(key, Readiness::Ready, live, &collection.endpoint)
        }
    }

    /// Adds a namespace's workloads and pods to `by_owner`, under the UIDs of their owners. A kind that the account may
    /// not list is left out.
    async fn read_owned(&self, namespace: &str, by_owner: &mut HashMap<String, Vec<Node>>) -> Result<(), Stop> {
        let depth = WatchDepth::Whole { api_version: None };
        for (group, kind) in CHILD_KINDS {
            let Some(collection) = Collection::find(self.api, group, kind, &depth).await? else {
                continue;
            };
            let mut add = |key: Key, object: &RawValue| {
                let live = collection.parse(object);
                let owners = items(&live["metadata"]["ownerReferences"]);
                let controller = owners.iter().find(|owner| owner["controller"] == true);
                if let Some(owner) = controller.or(owners.first())
                    && !is_retired(&key, &live)
                {
                    let readiness = assess(&key, &live, &HealthRules::default(), false);
                    let node = Node::present(key, readiness, &live, &collection.endpoint);
                    by_owner.entry(text(&owner["uid"]).to_owned()).or_default().push(node);
                }
            };
            let _: Listed = collection.list(Some(namespace), &mut add).await?;
        }
        Ok(())
    }
}

/// Returns whether an object is an old revision with no pods, which is kept only as history.
fn is_retired(key: &Key, live: &Json) -> bool {
    matches!(key.group_kind(), REPLICA_SET | REPLICATION_CONTROLLER)
        && live["spec"]["replicas"] == 0
        && live["status"]["replicas"].as_i64().unwrap_or(0) == 0
}
