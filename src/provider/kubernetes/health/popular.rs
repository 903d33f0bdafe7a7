//! The readiness of popular custom kinds, after each project's own description of its API.

use super::built_in::check_paused;
use super::conditions::{
    Requirements, counter, find, forbid, has_reason, is_true, require, require_any_replica, require_replicas,
    require_true, wanted_replicas,
};
use super::verdict::{NO_STATUS, OUTDATED};
use crate::base::Json;
use crate::base::json::{items, text};
use crate::model::plan::Readiness::{Failed, Pending, Unavailable};
use crate::provider::kubernetes::object::Key;

/// Checks an object. Returns `None` if this file has no rule for its kind.
pub fn check(key: &Key, live: &Json) -> Option<Requirements> {
    let status = &live["status"];
    Some(match key.group_kind() {
        ("argoproj.io", "Rollout") => check_rollout(live),
        ("argoproj.io", "AnalysisRun" | "Experiment") => check_analysis(status),

        ("cert-manager.io", "Certificate") => check_certificate(status),
        ("cert-manager.io", "CertificateRequest") => check_certificate_request(status),
        ("cert-manager.io", "Issuer" | "ClusterIssuer") => require_true(status, "Ready", Unavailable),

        ("gateway.networking.k8s.io", "GatewayClass") => require_current(live, status, "Accepted"),
        ("gateway.networking.k8s.io", "Gateway") => check_gateway(live),
        ("gateway.networking.k8s.io", "HTTPRoute" | "GRPCRoute" | "TLSRoute" | "TCPRoute" | "UDPRoute") => {
            check_gateway_route(live)
        }

        ("gateway.networking.k8s.io", "BackendTLSPolicy") => check_gateway_policy(live),

        ("external-secrets.io", "ClusterExternalSecret") => check_cluster_external_secret(status),
        ("external-secrets.io", "ExternalSecret") => check_external_secret(live),
        ("external-secrets.io", "SecretStore" | "ClusterSecretStore" | "PushSecret") => {
            require_true(status, "Ready", Unavailable)
        }

        ("pkg.crossplane.io", "Provider" | "Configuration" | "Function") => check_crossplane_package(status),
        ("apiextensions.crossplane.io", "CompositeResourceDefinition") => require_true(status, "Established", Pending),

        ("serving.knative.dev", "Service" | "Configuration" | "Revision") => require_true(status, "Ready", Failed),
        ("serving.knative.dev", "Route" | "DomainMapping") | ("eventing.knative.dev", "Broker" | "Trigger") => {
            require_true(status, "Ready", Unavailable)
        }

        ("postgresql.cnpg.io", "Cluster") => check_postgres_cluster(live),
        ("postgresql.cnpg.io", "Backup") => check_postgres_backup(status),
        ("postgresql.cnpg.io", "Database" | "Publication" | "Subscription") => check_postgres_object(status),

        // A node pool's conditions are only warnings. The Kafka that it belongs to reports the readiness.
        ("kafka.strimzi.io", "KafkaNodePool") => Ok(()),
        ("kafka.strimzi.io", _) => check_strimzi(status),

        ("keda.sh", "ScaledObject" | "ScaledJob") => check_keda(status),

        ("cluster.x-k8s.io", "Cluster") => check_capi_cluster(live),
        ("cluster.x-k8s.io", "Machine") => check_capi_machine(status),
        ("cluster.x-k8s.io", "MachineDeployment" | "MachineSet" | "MachinePool")
        | ("controlplane.cluster.x-k8s.io", "KubeadmControlPlane") => check_capi_replicas(&live["spec"], status),

        (group, _) if group.ends_with(".cluster.x-k8s.io") && status["failureMessage"].is_string() => {
            forbid_capi_failure(status)
        }

        _ if is_crossplane_resource(status) => check_crossplane_resource(status),
        _ => return None,
    })
}

/// Returns whether an object never gets a status, although its CRD suggests that it will.
pub fn stays_without_status(key: &Key, live: &Json) -> bool {
    let is_crossplane = key.group.ends_with(".crossplane.io") || key.group.ends_with(".upbound.io");
    match key.group_kind() {
        // Flux does not reconcile a repository of this type.
        ("source.toolkit.fluxcd.io", "HelmRepository") => live["spec"]["type"] == "oci",
        // These are settings, which get a status only while something uses them.
        (_, kind) if is_crossplane => kind.ends_with("Config") || kind == "Composition",
        // Istio writes a status only if that is turned on.
        (group, _) => group.ends_with(".istio.io"),
    }
}

/// Returns the status's `message`, or `otherwise` if it has none.
fn message_or(status: &Json, otherwise: &str) -> String {
    let message = status["message"].as_str().filter(|message| !message.is_empty());
    message.unwrap_or(otherwise).to_owned()
}

fn check_rollout(live: &Json) -> Requirements {
    let spec = &live["spec"];
    let status = &live["status"];
    // A Rollout may take its pods' template from a Deployment, which has a generation of its own.
    if let Some(generation) = live["metadata"]["annotations"]["rollout.argoproj.io/workload-generation"].as_str() {
        require(status["workloadObservedGeneration"] == generation, Pending, OUTDATED)?;
    }
    let phase = text(&status["phase"]);
    match phase {
        "Healthy" => Ok(()),
        "Degraded" => Err(Failed(message_or(status, "it is degraded"))),
        "" => Err(Pending(NO_STATUS.into())),
        _ if spec["paused"] == true => check_paused(status),
        // A canary that is paused at one of its steps has not been rolled out yet.
        _ => {
            require_any_replica(status, "availableReplicas", wanted_replicas(spec), "available")?;
            Err(Pending(format!(
                "{phase}: {}",
                message_or(status, "its rollout has not finished")
            )))
        }
    }
}

fn check_analysis(status: &Json) -> Requirements {
    match text(&status["phase"]) {
        "Successful" => Ok(()),
        phase @ ("Failed" | "Error" | "Inconclusive") => Err(Failed(message_or(status, phase))),
        _ => Err(Pending("it has not finished".into())),
    }
}

/// A certificate that is being renewed is still ready. One whose issuance failed is retried only after an hour.
fn check_certificate(status: &Json) -> Requirements {
    if !is_true(status, "Ready") && has_reason(status, "Failed") {
        forbid(status, "Issuing", "False", Failed)?;
    }
    require_true(status, "Ready", Unavailable)
}

fn check_certificate_request(status: &Json) -> Requirements {
    forbid(status, "Denied", "True", Failed)?;
    forbid(status, "InvalidRequest", "True", Failed)?;
    require_true(
        status,
        "Ready",
        if has_reason(status, "Failed") { Failed } else { Pending },
    )
}

/// Requires a condition of the Gateway API to be true for the object's present generation. `holder` has the conditions.
fn require_current(live: &Json, holder: &Json, condition_type: &str) -> Requirements {
    let condition = find(holder, condition_type).unwrap_or(&Json::Null);
    if let Some(observed) = condition["observedGeneration"].as_i64() {
        require(observed >= counter(&live["metadata"], "generation"), Pending, OUTDATED)?;
    }
    let is_on_its_way = matches!(text(&condition["reason"]), "Pending" | "AddressNotAssigned");
    require_true(
        holder,
        condition_type,
        if is_on_its_way { Pending } else { Unavailable },
    )
}

fn check_gateway(live: &Json) -> Requirements {
    let status = &live["status"];
    require_current(live, status, "Accepted")?;
    require_current(live, status, "Programmed")?;
    forbid(status, "ResolvedRefs", "False", Unavailable)?;
    for listener in items(&status["listeners"]) {
        forbid(listener, "Accepted", "False", Unavailable)?;
        forbid(listener, "ResolvedRefs", "False", Unavailable)?;
    }
    Ok(())
}

/// A route has a status for each of its parents. The status of a former parent may linger, and does not count.
fn check_gateway_route(live: &Json) -> Requirements {
    let own_namespace = &live["metadata"]["namespace"];
    let identity = |parent: &Json| {
        let namespace = parent.get("namespace").unwrap_or(own_namespace);
        [&parent["name"], namespace, &parent["sectionName"]].map(Json::clone)
    };
    for parent in items(&live["spec"]["parentRefs"]) {
        let mut reports = items(&live["status"]["parents"]).iter();
        let Some(report) = reports.find(|report| identity(&report["parentRef"]) == identity(parent)) else {
            return Err(Pending(format!("{} has not accepted it yet", text(&parent["name"]))));
        };
        require_current(live, report, "Accepted")?;
        forbid(report, "ResolvedRefs", "False", Unavailable)?;
        forbid(report, "Programmed", "False", Pending)?;
    }
    Ok(())
}

/// A policy has a status for each Gateway that uses it, and may be used by none.
fn check_gateway_policy(live: &Json) -> Requirements {
    for report in items(&live["status"]["ancestors"]) {
        require_current(live, report, "Accepted")?;
        forbid(report, "ResolvedRefs", "False", Unavailable)?;
    }
    Ok(())
}

/// Older releases add a true condition for each new state, and the last one counts.
fn check_cluster_external_secret(status: &Json) -> Requirements {
    match items(&status["conditions"]).last() {
        Some(last) if last["type"] != "Ready" && last["status"] == "True" => {
            Err(Unavailable(message_or(last, "it is not ready in every namespace")))
        }
        _ => require_true(status, "Ready", Unavailable),
    }
}

fn check_external_secret(live: &Json) -> Requirements {
    let spec = &live["spec"];
    let status = &live["status"];
    require_true(status, "Ready", Unavailable)?;
    // The synced version starts with a generation. A secret that is fetched only once never catches up with it.
    let is_fetched_once =
        spec["refreshPolicy"] == "CreatedOnce" || matches!(text(&spec["refreshInterval"]), "0" | "0s" | "0m" | "0h");
    let synced = text(&status["syncedResourceVersion"]).split('-').next();
    match synced.and_then(|generation| generation.parse::<i64>().ok()) {
        Some(generation) if !is_fetched_once => require(
            generation >= counter(&live["metadata"], "generation"),
            Pending,
            OUTDATED,
        ),
        _ => Ok(()),
    }
}

fn check_crossplane_package(status: &Json) -> Requirements {
    require_true(status, "Installed", Unavailable)?;
    require_true(status, "Healthy", Unavailable)
}

/// Crossplane's managed resources, composites and claims are in any group, and are known by their `Synced` condition.
fn is_crossplane_resource(status: &Json) -> bool {
    find(status, "Synced").is_some_and(|synced| {
        matches!(
            text(&synced["reason"]),
            "ReconcileSuccess" | "ReconcileError" | "ReconcilePaused"
        )
    })
}

fn check_crossplane_resource(status: &Json) -> Requirements {
    if has_reason(status, "ReconcileError") {
        forbid(status, "Synced", "False", Unavailable)?;
    }
    let is_being_made = has_reason(status, "Creating") || has_reason(status, "Waiting");
    require_true(status, "Ready", if is_being_made { Pending } else { Unavailable })
}

fn check_postgres_cluster(live: &Json) -> Requirements {
    if live["metadata"]["annotations"]["cnpg.io/hibernation"] == "on" {
        return Ok(());
    }
    let status = &live["status"];
    let phase = text(&status["phase"]);
    require(!phase.is_empty(), Pending, NO_STATUS)?;
    require(!phase.contains("unrecoverable"), Failed, phase)?;
    let wanted = live["spec"]["instances"].as_i64().unwrap_or(1);
    if counter(status, "readyInstances") == 0 {
        return Err(Unavailable(format!("0 of {wanted} instances are ready: {phase}")));
    }
    require(phase == "Cluster in healthy state", Pending, phase)?;
    require_replicas(status, "readyInstances", wanted, "ready")
}

fn check_postgres_backup(status: &Json) -> Requirements {
    match text(&status["phase"]) {
        "completed" => Ok(()),
        "failed" => Err(Failed(status["error"].as_str().unwrap_or("it failed").into())),
        _ => Err(Pending("it has not finished".into())),
    }
}

fn check_postgres_object(status: &Json) -> Requirements {
    match status["applied"].as_bool() {
        Some(true) => Ok(()),
        Some(false) => Err(Unavailable(message_or(status, "it could not be applied"))),
        None => Err(Pending(message_or(status, NO_STATUS))),
    }
}

/// Strimzi reports trouble with a true `NotReady` condition, and only for topics with a false `Ready`.
fn check_strimzi(status: &Json) -> Requirements {
    if is_true(status, "ReconciliationPaused") || is_true(status, "ProposalReady") {
        return Ok(());
    }
    let verdict = if has_reason(status, "Creating") {
        Pending
    } else {
        Unavailable
    };
    forbid(status, "NotReady", "True", verdict)?;
    require_true(status, "Ready", Unavailable)
}

/// `Active` only says whether there is load, so it is no part of health.
fn check_keda(status: &Json) -> Requirements {
    if is_true(status, "Paused") {
        return Ok(());
    }
    forbid(status, "Fallback", "True", Pending)?;
    require_true(status, "Ready", Unavailable)
}

fn forbid_capi_failure(status: &Json) -> Requirements {
    match status["failureMessage"].as_str() {
        Some(message) => Err(Failed(message.into())),
        None => require(status["phase"] != "Failed", Failed, "it has failed"),
    }
}

fn check_capi_cluster(live: &Json) -> Requirements {
    let status = &live["status"];
    forbid_capi_failure(status)?;
    if live["spec"]["paused"] == true {
        return Ok(());
    }
    // The API's version v1beta2 has `Available` in place of `Ready`.
    let condition_type = if find(status, "Available").is_some() {
        "Available"
    } else {
        "Ready"
    };
    // In v1beta1, the severities `Info` and `Warning` mark a step that is under way, such as adding a machine.
    let is_under_way = find(status, condition_type)
        .is_some_and(|condition| matches!(text(&condition["severity"]), "Info" | "Warning"));
    let is_down = status["phase"] == "Provisioned" && !is_under_way;
    require_true(status, condition_type, if is_down { Unavailable } else { Pending })
}

fn check_capi_machine(status: &Json) -> Requirements {
    forbid_capi_failure(status)?;
    require(status["phase"] == "Running", Pending, "it is not running yet")?;
    forbid(status, "Ready", "False", Unavailable)
}

fn check_capi_replicas(spec: &Json, status: &Json) -> Requirements {
    forbid_capi_failure(status)?;
    if spec["paused"] == true {
        return Ok(());
    }
    require(status.is_object(), Pending, NO_STATUS)?;
    let wanted = wanted_replicas(spec);
    require_any_replica(status, "readyReplicas", wanted, "ready")?;
    require_replicas(status, "readyReplicas", wanted, "ready")?;
    for field in ["upToDateReplicas", "updatedReplicas"] {
        if status[field].is_number() {
            require_replicas(status, field, wanted, "updated")?;
        }
    }
    require(
        counter(status, "replicas") <= wanted,
        Pending,
        "old machines are still running",
    )
}
