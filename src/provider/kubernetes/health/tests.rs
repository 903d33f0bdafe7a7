//! Tests the rules of readiness, kind by kind.

use serde_json::json;

use super::{HealthRules, assess};
use crate::base::Json;
use crate::model::plan::Readiness;
use crate::model::spec::HealthCheck;
use crate::provider::kubernetes::object::Key;

/// Returns the verdict on an object at generation 2, as text.
fn verdict(group_kind: &str, spec: Json, status: Json, rules: &HealthRules, promises_status: bool) -> String {
    let live = json!({"metadata": {"generation": 2, "namespace": "ns"}, "spec": spec, "status": status});
    let key = Key::parse(&format!("{group_kind}/ns/x")).unwrap();
    match assess(&key, &live, rules, promises_status) {
        Readiness::Ready => "ready".into(),
        Readiness::Pending(reason) => format!("pending: {reason}"),
        Readiness::Unavailable(reason) => format!("unavailable: {reason}"),
        Readiness::Unknown(reason) => format!("unknown: {reason}"),
        Readiness::Failed(reason) => format!("failed: {reason}"),
    }
}

fn judge(group_kind: &str, spec: Json, status: Json) -> String {
    verdict(group_kind, spec, status, &HealthRules::default(), false)
}

/// Makes a status from conditions that are written as `Type=Status/Reason`.
fn conditions(texts: &[&str]) -> Json {
    let parse = |text: &&str| {
        let (name, rest) = text.split_once('=').unwrap();
        let (status, reason) = rest.split_once('/').unwrap_or((rest, ""));
        json!({"type": name, "status": status, "reason": reason})
    };
    json!({"conditions": Vec::from_iter(texts.iter().map(parse))})
}

#[test]
fn a_deployment_is_ready_only_when_every_replica_is_new_and_available() {
    for (observed, total, updated, available, expected) in [
        (1, 2, 2, 2, "pending: its controller has not seen this version yet"),
        (1, 2, 2, 0, "unavailable: its controller has not seen this version yet"),
        (2, 3, 1, 2, "pending: 1 of 2 replicas are updated"),
        (2, 3, 2, 2, "pending: old replicas are still running"),
        (2, 2, 2, 1, "pending: 1 of 2 replicas are available"),
        (2, 2, 2, 0, "unavailable: 0 of 2 replicas are available"),
        (2, 2, 2, 2, "ready"),
    ] {
        let status = json!({
            "observedGeneration": observed,
            "replicas": total,
            "updatedReplicas": updated,
            "availableReplicas": available,
        });
        assert_eq!(judge("apps/Deployment", json!({"replicas": 2}), status), expected);
    }
}

#[test]
fn a_deployment_that_is_scaled_to_zero_is_ready() {
    let status = json!({"observedGeneration": 2});
    assert_eq!(judge("apps/Deployment", json!({"replicas": 0}), status), "ready");
}

#[test]
fn a_deployment_fails_only_at_its_deadline() {
    let stopped = |condition: &str| {
        let mut status = conditions(&[condition]);
        status["observedGeneration"] = json!(2);
        status["availableReplicas"] = json!(1);
        judge("apps/Deployment", json!({}), status)
    };
    assert_eq!(
        stopped("Progressing=False/ReplicaSetCreateError"),
        "pending: ReplicaSetCreateError"
    );
    assert_eq!(
        stopped("Progressing=False/ProgressDeadlineExceeded"),
        "failed: ProgressDeadlineExceeded"
    );
}

#[test]
fn a_condition_about_an_earlier_generation_does_not_count() {
    let ready_at = |observed: u8| {
        let conditions = json!([{"type": "Ready", "status": "True", "observedGeneration": observed}]);
        judge("x.io/Widget", json!({}), json!({"conditions": conditions}))
    };
    assert_eq!(
        [1, 2].map(ready_at),
        ["pending: its controller has not seen this version yet", "ready"]
    );
}

#[test]
fn a_custom_object_without_a_status_is_ready_unless_its_crd_promises_one() {
    let fresh = |kind: &str, spec, promise| verdict(kind, spec, Json::Null, &HealthRules::default(), promise);
    assert_eq!(fresh("x.io/Widget", json!({}), false), "ready");
    assert_eq!(
        fresh("x.io/Widget", json!({}), true),
        "pending: its controller has not reported on it yet"
    );
    assert_eq!(fresh("networking.istio.io/VirtualService", json!({}), true), "ready");
    assert_eq!(fresh("aws.upbound.io/ProviderConfig", json!({}), true), "ready");
    let oci = json!({"type": "oci"});
    assert_eq!(fresh("source.toolkit.fluxcd.io/HelmRepository", oci, true), "ready");
}

#[test]
fn conditions_decide_for_these_kinds() {
    let cases: &[(&str, &[&str], &str)] = &[
        ("batch/Job", &[], "pending: it has not finished"),
        ("batch/Job", &["Complete=True"], "ready"),
        ("batch/Job", &["Failed=True/BackoffLimit"], "failed: BackoffLimit"),
        ("x.io/Widget", &["Ready=False/Why"], "unavailable: Why"),
        ("x.io/Widget", &["Stalled=True/Why"], "failed: Why"),
        ("cert-manager.io/Certificate", &["Ready=True", "Issuing=True"], "ready"),
        (
            "cert-manager.io/Certificate",
            &["Ready=False/DoesNotExist", "Issuing=False/Failed"],
            "failed: Failed",
        ),
        (
            "cert-manager.io/Issuer",
            &["Ready=False/ErrInit"],
            "unavailable: ErrInit",
        ),
        (
            "gateway.networking.k8s.io/Gateway",
            &["Accepted=True", "Programmed=False/AddressNotAssigned"],
            "pending: AddressNotAssigned",
        ),
        (
            "gateway.networking.k8s.io/Gateway",
            &["Accepted=False/InvalidParameters"],
            "unavailable: InvalidParameters",
        ),
        (
            "gateway.networking.k8s.io/Gateway",
            &["Accepted=True", "Programmed=True"],
            "ready",
        ),
        (
            "external-secrets.io/ExternalSecret",
            &["Ready=False/SecretSyncedError"],
            "unavailable: SecretSyncedError",
        ),
        (
            "pkg.crossplane.io/Provider",
            &["Installed=True", "Healthy=False/Unhealthy"],
            "unavailable: Unhealthy",
        ),
        (
            "s3.aws.upbound.io/Bucket",
            &["Synced=True/ReconcileSuccess", "Ready=False/Creating"],
            "pending: Creating",
        ),
        (
            "s3.aws.upbound.io/Bucket",
            &["Synced=False/ReconcileError", "Ready=True"],
            "unavailable: ReconcileError",
        ),
        (
            "serving.knative.dev/Service",
            &["Ready=False/RevisionFailed"],
            "failed: RevisionFailed",
        ),
        (
            "kafka.strimzi.io/Kafka",
            &["NotReady=True/Creating"],
            "pending: Creating",
        ),
        (
            "kafka.strimzi.io/Kafka",
            &["NotReady=True/TimeoutException"],
            "unavailable: TimeoutException",
        ),
        ("keda.sh/ScaledObject", &["Ready=True", "Active=False"], "ready"),
        (
            "keda.sh/ScaledObject",
            &["Ready=True", "Fallback=True/FallbackExists"],
            "pending: FallbackExists",
        ),
        (
            "external-secrets.io/ClusterExternalSecret",
            &["Ready=True", "PartiallyReady=True"],
            "unavailable: it is not ready in every namespace",
        ),
        ("cluster.x-k8s.io/Cluster", &["Available=True"], "ready"),
        (
            "cluster.x-k8s.io/Cluster",
            &["Ready=False/WaitingForControlPlane"],
            "pending: WaitingForControlPlane",
        ),
    ];
    for (kind, texts, expected) in cases {
        assert_eq!(judge(kind, json!({}), conditions(texts)), *expected, "{kind} {texts:?}");
    }
}

#[test]
fn phases_decide_for_these_kinds() {
    let rollout = "argoproj.io/Rollout";
    let postgres = "postgresql.cnpg.io/Cluster";
    for (kind, status, expected) in [
        (rollout, json!({"phase": "Healthy", "observedGeneration": "2"}), "ready"),
        (
            rollout,
            json!({"phase": "Healthy", "observedGeneration": "1"}),
            "pending: its controller has not seen this version yet",
        ),
        (
            rollout,
            json!({"phase": "Paused", "message": "CanaryPauseStep", "availableReplicas": 1}),
            "pending: Paused: CanaryPauseStep",
        ),
        (
            rollout,
            json!({"phase": "Degraded", "message": "RolloutAborted"}),
            "failed: RolloutAborted",
        ),
        (
            postgres,
            json!({"phase": "Cluster in healthy state", "readyInstances": 1}),
            "ready",
        ),
        (
            postgres,
            json!({"phase": "Switchover in progress", "readyInstances": 1}),
            "pending: Switchover in progress",
        ),
        (
            postgres,
            json!({"phase": "Failing over"}),
            "unavailable: 0 of 1 instances are ready: Failing over",
        ),
        (
            "cluster.x-k8s.io/Machine",
            json!({"phase": "Failed", "failureMessage": "no quota"}),
            "failed: no quota",
        ),
        (
            "controlplane.cluster.x-k8s.io/AWSManagedControlPlane",
            json!({"failureMessage": "no quota"}),
            "failed: no quota",
        ),
        (
            "gateway.networking.k8s.io/BackendTLSPolicy",
            json!({"ancestors": [conditions(&["Accepted=False/NoValidCACertificate"])]}),
            "unavailable: NoValidCACertificate",
        ),
    ] {
        assert_eq!(judge(kind, json!({}), status.clone()), expected, "{kind} {status}");
    }
}

#[test]
fn a_route_needs_each_of_its_present_parents_and_no_former_one() {
    let report = |name: &str, texts: &[&str]| {
        let mut report = conditions(texts);
        report["parentRef"] = json!({"name": name, "namespace": "ns"});
        report
    };
    let route = |reports: Vec<Json>| {
        let spec = json!({"parentRefs": [{"name": "public"}]});
        judge("gateway.networking.k8s.io/HTTPRoute", spec, json!({"parents": reports}))
    };
    let former = report("former", &["Accepted=False/NoMatchingParent"]);
    assert_eq!(route(vec![former.clone()]), "pending: public has not accepted it yet");
    assert_eq!(route(vec![former, report("public", &["Accepted=True"])]), "ready");
    let broken = report("public", &["Accepted=True", "ResolvedRefs=False/BackendNotFound"]);
    assert_eq!(route(vec![broken]), "unavailable: BackendNotFound");
}

#[test]
fn a_pod_names_its_reason() {
    let pod = |container: Json| {
        let status = json!({"phase": "Running", "containerStatuses": [container]});
        judge("core/Pod", json!({"restartPolicy": "Always"}), status)
    };
    assert_eq!(
        pod(json!({
            "name": "app",
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}},
        })),
        "failed: container app is in CrashLoopBackOff after OOMKilled (exit code 137)"
    );
    assert_eq!(
        pod(json!({"name": "app", "state": {"waiting": {"reason": "ImagePullBackOff", "message": "no such tag"}}})),
        "unavailable: container app is in ImagePullBackOff: no such tag"
    );
}

#[test]
fn a_teams_rule_wins_and_its_first_true_expression_decides() {
    let check = HealthCheck {
        api_version: "cert-manager.io/v1".into(),
        kind: Some("Issuer".into()),
        in_progress: Some("has(status.busy)".into()),
        failed: Some("status.state == 'broken'".into()),
        current: "status.state == 'up'".into(),
    };
    let rules = HealthRules {
        checks: vec![check],
        ..HealthRules::default()
    };
    let issuer = |status| verdict("cert-manager.io/Issuer", json!({}), status, &rules, true);
    assert_eq!(issuer(json!({"state": "up"})), "ready");
    assert_eq!(
        issuer(json!({"state": "broken"})),
        "failed: its health check `failed` is true"
    );
    assert_eq!(
        issuer(json!({"state": "broken", "busy": true})),
        "pending: its health check `inProgress` is true"
    );
    assert_eq!(
        issuer(json!({"state": "other"})),
        "pending: its health check `current` is false"
    );
    assert!(issuer(Json::Null).starts_with("pending: "));
    assert!(issuer(json!({"other": 1})).starts_with("unknown: its health check `failed`"));
}
