//! The addresses of Services, Ingresses and Routes.

use std::collections::BTreeMap;

use super::object::Key;
use super::{Cluster, Step};
use crate::base::json::text;
use crate::base::{Json, Value};
use crate::plan::Outputs;

const ADDRESSED: [((&str, &str), &str); 3] = [
    (("", "Service"), "services"),
    (("networking.k8s.io", "Ingress"), "ingresses"),
    (("route.openshift.io", "Route"), "routes"),
];

impl Cluster {
    /// With `planned`, whatever the saved plan changes is unknown.
    pub(super) fn read_outputs(&self, planned: bool) -> Outputs {
        let mut addresses: BTreeMap<&str, BTreeMap<String, Value>> = BTreeMap::new();
        for (index, object) in self.objects.iter().enumerate() {
            let Some((_, output)) = ADDRESSED.iter().find(|(class, _)| *class == object.key.class()) else { continue };
            let known = self.owned.get(&index).and_then(|owned| owned.address.as_deref()).map(Value::from);
            let value = match self.work.steps.get(&index).filter(|_| planned) {
                Some(Step::Create | Step::Replace(_)) => Some(Value::Unknown),
                Some(_) if self.work.changed.contains(&object.key.to_string()) => Some(Value::Unknown),
                _ => known,
            };
            let elsewhere = object.key.namespace.as_ref().filter(|own| **own != self.namespace);
            let name = elsewhere.map_or(object.key.name.clone(), |own| format!("{own}/{}", object.key.name));
            addresses.entry(output).or_default().extend(value.map(|value| (name, value)));
        }
        let addresses = addresses.into_iter().map(|(output, all)| (output.to_owned(), Value::Map(all)));
        let message = self.message.as_deref().map(|message| ("message".to_owned(), message.into()));
        addresses.chain(message).chain([("namespace".to_owned(), self.namespace.as_str().into())]).collect()
    }
}

/// What can be said with no cluster.
pub fn ahead(namespace: &str) -> Outputs {
    let later = ADDRESSED
        .iter()
        .map(|(_, output)| *output)
        .chain(["message"])
        .map(|output| (output.to_owned(), Value::Unknown));
    later.chain([("namespace".to_owned(), namespace.into())]).collect()
}

/// `None` for another kind, or while there is none.
pub fn address(key: &Key, live: &Json) -> Option<String> {
    let (spec, status) = (&live["spec"], &live["status"]);
    let balancer = &status["loadBalancer"]["ingress"][0];
    let balancer = balancer["hostname"].as_str().or(balancer["ip"].as_str());
    match ADDRESSED.iter().find(|(class, _)| *class == key.class())?.1 {
        "services" if spec["type"] == "LoadBalancer" => balancer.map(str::to_owned),
        "services" if spec["clusterIP"] == "None" => Some(format!("{}.{}.svc", key.name, key.namespace.as_ref()?)),
        "services" => spec["externalName"].as_str().or(spec["clusterIP"].as_str()).map(str::to_owned),
        "ingresses" => {
            spec["rules"][0]["host"].as_str().filter(|host| !host.starts_with('*')).or(balancer).map(str::to_owned)
        }
        _ => {
            let host =
                [&spec["host"], &status["ingress"][0]["host"]].into_iter().map(text).find(|host| !host.is_empty())?;
            Some(format!("{}://{host}{}", if spec["tls"].is_object() { "https" } else { "http" }, text(&spec["path"])))
        }
    }
}
