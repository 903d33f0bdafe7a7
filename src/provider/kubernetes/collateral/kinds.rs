//! Says which kinds of object represent data, and which can be deleted without losing anything.

use crate::base::text::wildcard;
use crate::provider::kubernetes::object::Key;

/// Patterns for the groups and kinds that represent data or infrastructure outside the cluster, whether or not their
/// objects have finalizers.
const DATA_KINDS: [(&str, &str); 25] = [
    ("provisioning.cattle.io", "Cluster"),
    ("management.cattle.io", "Cluster"),
    ("*cluster.x-k8s.io", "*Cluster"),
    ("*cluster.x-k8s.io", "*ControlPlane"),
    ("cluster.x-k8s.io", "Machine*"),
    ("hive.openshift.io", "ClusterDeployment"),
    ("hypershift.openshift.io", "HostedCluster"),
    ("*.crossplane.io", "*"),
    ("*.upbound.io", "*"),
    ("*.services.k8s.aws", "*"),
    ("*.cnrm.cloud.google.com", "*"),
    ("*.azure.com", "*"),
    ("postgresql.cnpg.io", "Cluster"),
    ("postgresql.cnpg.io", "Database"),
    ("acid.zalan.do", "postgresql"),
    ("postgres-operator.crunchydata.com", "PostgresCluster"),
    ("*.percona.com", "*"),
    ("k8s.mariadb.com", "MariaDB"),
    ("k8s.mariadb.com", "Database"),
    ("mongodbcommunity.mongodb.com", "*"),
    ("elasticsearch.k8s.elastic.co", "Elasticsearch"),
    ("kafka.strimzi.io", "Kafka"),
    ("kafka.strimzi.io", "KafkaTopic"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot"),
    ("kubevirt.io", "VirtualMachine"),
];

/// Patterns for the groups whose finalizers only clean up things that the next apply would create again.
const HARMLESS_GROUPS: [&str; 17] = [
    "",
    "apps",
    "autoscaling",
    "batch",
    "policy",
    "admissionregistration.k8s.io",
    "*networking.k8s.io",
    "rbac.authorization.k8s.io",
    "*cert-manager.io",
    "external-secrets.io",
    "*.istio.io",
    "keda.sh",
    "monitoring.coreos.com",
    "route.openshift.io",
    "source.toolkit.fluxcd.io",
    "notification.toolkit.fluxcd.io",
    "image.toolkit.fluxcd.io",
];

/// The finalizers of Kubernetes' garbage collector. They can be on any object, and say nothing about its kind.
const GARBAGE_COLLECTOR_FINALIZERS: [&str; 2] = ["foregroundDeletion", "orphan"];

/// Returns whether deleting a custom object may destroy data or infrastructure outside the cluster.
///
/// For a kind that is not listed here, a finalizer is taken as a sign that a controller has something to destroy.
pub fn represents_data<'f>(key: &Key, finalizers: impl IntoIterator<Item = &'f str>) -> bool {
    let is_data_kind = DATA_KINDS
        .iter()
        .any(|(group, kind)| wildcard(group, &key.group) && wildcard(kind, &key.kind));
    if is_data_kind {
        return true;
    }
    let is_harmless = HARMLESS_GROUPS.iter().any(|group| wildcard(group, &key.group));
    !is_harmless
        && finalizers
            .into_iter()
            .any(|name| !GARBAGE_COLLECTOR_FINALIZERS.contains(&name))
}

/// Returns whether the search for collateral skips a kind. Events are numerous and expire anyway. OpenShift's Projects
/// and authorization kinds are only a second view of Namespaces and of RBAC objects.
pub fn is_never_listed(group: &str, kind: &str) -> bool {
    matches!(
        (group, kind),
        ("" | "events.k8s.io", "Event") | ("project.openshift.io" | "authorization.openshift.io", _)
    )
}

/// Returns whether Kubernetes, OpenShift or a service mesh creates the object by itself. For a Secret,
/// `service_account` is the ServiceAccount that the Secret belongs to, if any.
pub fn is_created_automatically(key: &Key, service_account: Option<&str>) -> bool {
    let is_default_account = |name: &str| ["default", "builder", "deployer"].contains(&name);
    match key.group_kind() {
        ("", "Endpoints") | ("discovery.k8s.io", "EndpointSlice") | ("coordination.k8s.io", "Lease") => true,
        ("", "ServiceAccount") => is_default_account(&key.name),
        ("", "Secret") => service_account.is_some_and(is_default_account),
        ("", "ConfigMap") => {
            ["kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert"].contains(&key.name.as_str())
        }
        ("rbac.authorization.k8s.io", "RoleBinding") => {
            ["system:deployers", "system:image-builders", "system:image-pullers"].contains(&key.name.as_str())
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finalizer_indicates_data_unless_its_kind_is_known_to_be_harmless() {
        let cases = [
            ("provisioning.cattle.io/Cluster/n/a", "", true),
            ("rds.aws.upbound.io/Instance/a", "", true),
            ("example.com/Db/n/a", "example.com/cleanup", true),
            ("example.com/Db/n/a", "foregroundDeletion", false),
            ("example.com/Db/n/a", "", false),
            ("keda.sh/ScaledObject/n/a", "finalizer.keda.sh", false),
            ("core/Service/n/a", "service.kubernetes.io/load-balancer-cleanup", false),
        ];
        for (id, finalizers, expected) in cases {
            let key = Key::parse(id).unwrap();
            assert_eq!(represents_data(&key, finalizers.split_whitespace()), expected, "{id}");
        }
    }
}
