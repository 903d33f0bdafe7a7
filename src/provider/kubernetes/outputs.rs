//! Builds a resource's outputs: its namespace, a Template's message, and the addresses of its Services, Ingresses and
//! Routes.

use std::collections::BTreeMap;

use super::object::{GroupKind, Key, ROUTE, SERVICE};
use super::session::{ClusterSession, Step};
use crate::base::json::text;
use crate::base::{Json, Value};
use crate::model::plan::Outputs;

const INGRESS: GroupKind<'static> = ("networking.k8s.io", "Ingress");

/// Each kind that has an address, with the name of the output that lists those addresses.
const ADDRESS_OUTPUTS: [(GroupKind<'static>, &str); 3] =
    [(SERVICE, "services"), (INGRESS, "ingresses"), (ROUTE, "routes")];

const MESSAGE_OUTPUT: &str = "message";
const NAMESPACE_OUTPUT: &str = "namespace";

impl ClusterSession {
    /// Returns the outputs according to the latest known states of the objects.
    pub fn current_outputs(&self) -> Outputs {
        self.build_outputs(|index| self.known_address(index))
    }

    /// Returns the outputs as they will be after the saved plan. The address of an object that the plan changes is
    /// unknown.
    pub fn planned_outputs(&self) -> Outputs {
        self.build_outputs(|index| {
            if self.plan_may_change_address(index) {
                Some(Value::Unknown)
            } else {
                self.known_address(index)
            }
        })
    }

    fn known_address(&self, index: usize) -> Option<Value> {
        self.item_states.get(&index)?.address.as_deref().map(Value::from)
    }

    fn plan_may_change_address(&self, index: usize) -> bool {
        match self.saved_plan.steps.get(&index) {
            None => false,
            Some(Step::Create | Step::Replace { .. }) => true,
            // A write for which the plan shows no change only affects which fields trueup manages.
            Some(Step::Apply | Step::Update(_)) => self
                .saved_plan
                .change_ids
                .contains(&self.objects[index].key.to_string()),
        }
    }

    /// Builds the outputs. `address_of` returns the address of the object at an index, if that object has one.
    fn build_outputs(&self, address_of: impl Fn(usize) -> Option<Value>) -> Outputs {
        let mut addresses_by_output: BTreeMap<&str, BTreeMap<String, Value>> = BTreeMap::new();
        for (index, object) in self.objects.iter().enumerate() {
            let Some((_, output)) = ADDRESS_OUTPUTS
                .iter()
                .find(|(kind, _)| *kind == object.key.group_kind())
            else {
                continue;
            };
            // The output exists as soon as the resource has an object of the kind, even one without an address.
            let addresses = addresses_by_output.entry(output).or_default();
            if let Some(address) = address_of(index) {
                addresses.insert(self.name_in_output(&object.key), address);
            }
        }

        let mut outputs = Outputs::new();
        for (output, addresses) in addresses_by_output {
            outputs.insert(output.to_owned(), Value::Map(addresses));
        }
        if let Some(message) = &self.template_message {
            outputs.insert(MESSAGE_OUTPUT.to_owned(), message.as_str().into());
        }
        outputs.insert(NAMESPACE_OUTPUT.to_owned(), self.namespace.as_str().into());
        outputs
    }

    /// Returns `NAME` for an object in the resource's namespace, and `NAMESPACE/NAME` for one in another.
    fn name_in_output(&self, key: &Key) -> String {
        match &key.namespace {
            Some(namespace) if *namespace != self.namespace => format!("{namespace}/{}", key.name),
            _ => key.name.clone(),
        }
    }
}

/// Returns the outputs that can be given without a cluster, where only the namespace is known.
pub fn without_cluster(namespace: &str) -> Outputs {
    let mut outputs = Outputs::new();
    for (_, output) in ADDRESS_OUTPUTS {
        outputs.insert(output.to_owned(), Value::Unknown);
    }
    outputs.insert(MESSAGE_OUTPUT.to_owned(), Value::Unknown);
    outputs.insert(NAMESPACE_OUTPUT.to_owned(), namespace.into());
    outputs
}

/// Returns the address of a live Service, Ingress or Route. Returns `None` for any other kind, and for an object that
/// has no address yet.
pub fn address(key: &Key, live: &Json) -> Option<String> {
    match key.group_kind() {
        SERVICE => service_address(key, live),
        INGRESS => ingress_address(live),
        ROUTE => route_url(live),
        _ => None,
    }
}

fn service_address(key: &Key, live: &Json) -> Option<String> {
    let spec = &live["spec"];
    if spec["type"] == "LoadBalancer" {
        return load_balancer_address(live);
    }
    // A headless Service has no IP, but it has a DNS name.
    if spec["clusterIP"] == "None" {
        return Some(format!("{}.{}.svc", key.name, key.namespace.as_ref()?));
    }
    spec["externalName"]
        .as_str()
        .or(spec["clusterIP"].as_str())
        .map(str::to_owned)
}

fn ingress_address(live: &Json) -> Option<String> {
    match live["spec"]["rules"][0]["host"].as_str() {
        Some(host) if !host.starts_with('*') => Some(host.to_owned()),
        _ => load_balancer_address(live),
    }
}

fn route_url(live: &Json) -> Option<String> {
    let spec = &live["spec"];
    let hosts = [text(&spec["host"]), text(&live["status"]["ingress"][0]["host"])];
    let host = hosts.into_iter().find(|host| !host.is_empty())?;
    let scheme = if spec["tls"].is_object() { "https" } else { "http" };
    Some(format!("{scheme}://{host}{}", text(&spec["path"])))
}

fn load_balancer_address(live: &Json) -> Option<String> {
    let ingress = &live["status"]["loadBalancer"]["ingress"][0];
    ingress["hostname"]
        .as_str()
        .or(ingress["ip"].as_str())
        .map(str::to_owned)
}
