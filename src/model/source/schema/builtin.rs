//! Provides the schemas that need no CRD: those of Kubernetes' stable kinds, from k8s-openapi, and OpenShift's.

use std::sync::LazyLock;

use k8s_openapi::api::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, json};

use super::openapi::convert_to_json_schema;
use super::{ApiKind, Schema};
use crate::base::Json;
use crate::base::json::{entries, items};

/// OpenShift's schemas. Under `$defs`, a key of the form `API_VERSION KIND` is a kind, and any other is a definition.
const OPENSHIFT_SCHEMAS: &str = include_str!("../../../../schemas/openshift/kinds.json");

static BUILTIN: LazyLock<BuiltinSchemas> = LazyLock::new(BuiltinSchemas::load);

struct BuiltinSchemas {
    kinds: Vec<(ApiKind, Schema)>,
    /// The definitions that `$ref` can point to, by name.
    definitions: Map<String, Json>,
}

impl BuiltinSchemas {
    fn load() -> Self {
        let mut generator = SchemaGenerator::default();
        let mut kinds = kubernetes_kinds(&mut generator);
        let mut definitions = generator.take_definitions(false);

        let openshift: Json = serde_json::from_str(OPENSHIFT_SCHEMAS).expect("a unit test parses the embedded file");
        for (name, schema) in entries(&openshift["$defs"]) {
            if let Some((api_version, kind)) = name.split_once(' ') {
                kinds.push((ApiKind::new(api_version, kind), Schema::new(schema)));
            } else {
                definitions.insert(name.clone(), schema.clone());
            }
        }

        for (name, schema) in &mut definitions {
            // These types accept any JSON, or one of several types, but their generated definitions do not say so.
            let type_name = name.rsplit('.').next().unwrap_or_default();
            if type_name == "JSON" || type_name.starts_with("JSONSchemaPropsOr") {
                *schema = json!({});
            }
            convert_to_json_schema(schema);
        }
        Self { kinds, definitions }
    }
}

/// Generates the schemas of Kubernetes' stable kinds. The definitions that they refer to are left in `generator`.
fn kubernetes_kinds(generator: &mut SchemaGenerator) -> Vec<(ApiKind, Schema)> {
    macro_rules! schemas_of {
        ($($group:ident::$version:ident: $($kind:ident)*;)*) => {
            vec![$($(generate_schema::<$group::$version::$kind>(generator)),*),*]
        };
    }
    schemas_of! {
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
    }
}

fn generate_schema<T: k8s_openapi::Resource + JsonSchema>(generator: &mut SchemaGenerator) -> (ApiKind, Schema) {
    let schema = Schema::new(generator.subschema_for::<T>().as_value());
    (ApiKind::new(T::API_VERSION, T::KIND), schema)
}

/// Returns every kind that has a built-in schema.
pub fn kinds() -> impl Iterator<Item = &'static ApiKind> {
    BUILTIN.kinds.iter().map(|(api_kind, _)| api_kind)
}

/// Returns whether `api_version` is in the core API group, or in another group that has built-in schemas.
pub fn has_group(api_version: &str) -> bool {
    let Some((group, _)) = api_version.split_once('/') else {
        return true;
    };
    kinds().any(|builtin| builtin.api_version.split('/').next() == Some(group))
}

pub fn schema(wanted: &ApiKind) -> Option<&'static Schema> {
    let (_, schema) = BUILTIN.kinds.iter().find(|(api_kind, _)| api_kind == wanted)?;
    Some(schema)
}

/// Returns the schema of any object's `metadata`.
pub fn metadata_schema() -> Json {
    json!({"$ref": "#/$defs/io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"})
}

/// Returns the built-in definition that a schema refers to, or the schema itself if it refers to none.
pub fn follow_reference(schema: &Json) -> &Json {
    let reference = schema.get("$ref").or(schema["allOf"][0].get("$ref"));
    match reference.and_then(find_definition) {
        Some((_, definition)) => definition,
        None => schema,
    }
}

/// Returns the built-in definitions that a schema refers to, directly or indirectly. Compiling every definition for
/// each kind would be slow.
pub fn definitions_used_by(schema: &Json) -> Map<String, Json> {
    let mut used = Map::new();
    let mut pending = vec![schema];
    while let Some(json) = pending.pop() {
        if let Some((name, definition)) = find_definition(&json["$ref"])
            && !used.contains_key(name)
        {
            used.insert(name.clone(), definition.clone());
            pending.push(definition);
        }
        pending.extend(entries(json).map(|(_, value)| value));
        pending.extend(items(json));
    }
    used
}

/// Returns the name and schema of the definition that the value of a `$ref` key points to.
fn find_definition(reference: &Json) -> Option<(&'static String, &'static Json)> {
    let name = reference.as_str()?.strip_prefix("#/$defs/")?;
    BUILTIN.definitions.get_key_value(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_schema_compiles() {
        for (api_kind, schema) in &BUILTIN.kinds {
            assert!(schema.validator().is_some(), "{api_kind:?}");
        }
    }
}
