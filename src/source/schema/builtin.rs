//! The schemas that need no CRD: Kubernetes' stable kinds, from k8s-openapi, and OpenShift's.

use std::sync::LazyLock;

use k8s_openapi::api::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, json};

use super::{Class, Schema, convert};
use crate::base::Json;

const OPENSHIFT: &str = include_str!("../../../schemas/openshift/kinds.json");

struct Known {
    kinds: Vec<(Class, Schema)>,
    definitions: Map<String, Json>,
}

static KNOWN: LazyLock<Known> = LazyLock::new(|| {
    fn one<T: k8s_openapi::Resource + JsonSchema>(generator: &mut SchemaGenerator) -> (Class, Schema) {
        ((T::API_VERSION.into(), T::KIND.into()), Schema::new(generator.subschema_for::<T>().into()))
    }
    let mut generator = SchemaGenerator::default();
    macro_rules! all {
        ($($group:ident::$version:ident: $($kind:ident)*;)*) => {
            vec![$($(one::<$group::$version::$kind>(&mut generator)),*),*]
        };
    }
    let mut kinds = all! {
        admissionregistration::v1: MutatingWebhookConfiguration ValidatingAdmissionPolicy
            ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration;
        apiextensions::v1: CustomResourceDefinition;
        apiregistration::v1: APIService;
        apps::v1: DaemonSet Deployment ReplicaSet StatefulSet;
        autoscaling::v1: HorizontalPodAutoscaler;
        autoscaling::v2: HorizontalPodAutoscaler;
        batch::v1: CronJob Job;
        coordination::v1: Lease;
        core::v1: ConfigMap Endpoints LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod PodTemplate
            ReplicationController ResourceQuota Secret Service ServiceAccount;
        discovery::v1: EndpointSlice;
        flowcontrol::v1: FlowSchema PriorityLevelConfiguration;
        networking::v1: Ingress IngressClass NetworkPolicy;
        node::v1: RuntimeClass;
        policy::v1: PodDisruptionBudget;
        rbac::v1: ClusterRole ClusterRoleBinding Role RoleBinding;
        scheduling::v1: PriorityClass;
        storage::v1: CSIDriver StorageClass;
    };
    let mut definitions = generator.take_definitions(false);
    let openshift: Json = serde_json::from_str(OPENSHIFT).expect("a test reads it");
    for (name, schema) in openshift["$defs"].as_object().into_iter().flatten() {
        match name.split_once(' ') {
            Some((version, kind)) => kinds.push(((version.into(), kind.into()), Schema::new(schema.clone()))),
            None => drop(definitions.insert(name.clone(), schema.clone())),
        }
    }
    for (name, schema) in &mut definitions {
        // These hold any JSON, or one of several types, and their definitions do not say so.
        if name.rsplit('.').next().is_some_and(|name| name == "JSON" || name.starts_with("JSONSchemaPropsOr")) {
            *schema = json!({});
        }
        convert(schema);
    }
    Known { kinds, definitions }
});

pub fn classes() -> impl Iterator<Item = (&'static str, &'static str)> {
    KNOWN.kinds.iter().map(|((version, kind), _)| (version.as_str(), kind.as_str()))
}

pub fn has_group(version: &str) -> bool {
    !version.contains('/') || classes().any(|(known, _)| known.split('/').next() == version.split('/').next())
}

pub fn schema(version: &str, kind: &str) -> Option<&'static Schema> {
    KNOWN.kinds.iter().find(|(class, _)| class.0 == version && class.1 == kind).map(|(_, schema)| schema)
}

pub fn metadata() -> Json {
    json!({"$ref": "#/$defs/io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"})
}

pub fn resolve(schema: &Json) -> &Json {
    let reference = schema.get("$ref").or(schema["allOf"][0].get("$ref"));
    reference.and_then(definition).map_or(schema, |(_, schema)| schema)
}

/// The definitions that a schema needs. Compiling them all for each kind would be slow.
pub fn reachable_from(schema: &Json) -> Map<String, Json> {
    let (mut found, mut ahead) = (Map::new(), vec![schema]);
    while let Some(json) = ahead.pop() {
        if let Some((name, inner)) = definition(&json["$ref"]).filter(|(name, _)| !found.contains_key(*name)) {
            found.insert(name.clone(), inner.clone());
            ahead.push(inner);
        }
        ahead.extend(json.as_object().into_iter().flat_map(Map::values).chain(crate::base::json::items(json)));
    }
    found
}

fn definition(reference: &Json) -> Option<(&'static String, &'static Json)> {
    let name = reference.as_str()?.strip_prefix("#/$defs/")?;
    KNOWN.definitions.get_key_value(name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_schema_compiles() {
        for (class, schema) in &super::KNOWN.kinds {
            assert!(schema.validator().is_some(), "{class:?}");
        }
    }
}
