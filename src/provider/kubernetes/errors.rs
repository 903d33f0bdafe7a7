//! Turns the API server's error responses into diagnostics, and decides which of them are worth a retry.

use http::StatusCode;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;

use super::object::Object;
use crate::base::json::text;
use crate::base::text::clip;
use crate::base::{Code, Diagnostic, Json, Redactor};
use crate::infra::connect::Reply;
use crate::model::plan::Stop;

/// The server's words for a node port or a cluster IP that another Service has.
pub const ALREADY_ALLOCATED: &str = "already allocated";

/// Returns the error for a request that the server refused.
///
/// `action` completes the phrase "cannot …". `sent` is the object in the request, if there was one. The server quotes
/// values in its messages, so the values of a Secret are masked.
pub fn request_failed(reply: &Reply, action: &str, sent: Option<&Json>) -> Stop {
    let mut message = parse_status(reply)
        .and_then(|status| status.message)
        .unwrap_or_else(|| format!("the server answered {}", reply.status));
    if let Some(secret) = sent.filter(|object| object["kind"] == "Secret") {
        let redactor = Redactor::default();
        redactor.learn_json(&secret["data"]);
        redactor.learn_json(&secret["stringData"]);
        message = redactor.redact(&message);
    }
    let mut error = Diagnostic::error(Code::Kubernetes, format!("cannot {action}: {message}"));
    error.help = help_for(reply.status, &message).map(str::to_owned);
    // A port conflict counts as an invalid request, but the other Service may give the port up.
    if is_invalid_request(reply.status, &message) && !message.contains(ALREADY_ALLOCATED) {
        Stop::Fail(error)
    } else {
        Stop::Retry(error)
    }
}

/// Returns whether the server refused the content of the request, so that sending it again would not help.
fn is_invalid_request(status: StatusCode, message: &str) -> bool {
    // A server-side apply reports an unknown field with the status 500.
    message.contains("failed to create typed patch object") || matches!(status.as_u16(), 400 | 413 | 415 | 422)
}

/// Returns advice for a refused request, if its status or its message shows what to do.
fn help_for(status: StatusCode, message: &str) -> Option<&'static str> {
    const POLICY_ERRORS: [&str; 4] = [
        "denied the request",
        "denied request",
        "violates PodSecurity",
        "failed quota",
    ];
    const MANIFEST_ERRORS: [&str; 6] = [
        "is invalid",
        "typed patch",
        "unknown field",
        "cannot be handled",
        "cannot unmarshal",
        "too large",
    ];

    let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if message.contains(ALREADY_ALLOCATED) {
        Some("another Service has that port or address; free it, or choose another")
    } else if message.contains("exceeded quota") {
        Some("raise the namespace's ResourceQuota, or ask for less")
    } else if message.contains("failed calling webhook") {
        Some("check that the webhook's server runs; it is tried again")
    } else if contains_any(&POLICY_ERRORS) {
        Some("change the object as that rule asks, or ask whoever runs the cluster")
    } else if message.contains("being terminated") {
        Some("it is tried again; if the namespace stays, look at the finalizers in it")
    } else if status == StatusCode::FORBIDDEN && contains_any(&["User \"", "RBAC"]) {
        Some("`trueup check` names the rights that are missing")
    } else if status == StatusCode::NOT_FOUND && message.contains("namespaces") {
        Some("add the Namespace to the manifests, or name it in `providerOptions.kubernetes.namespace`")
    } else if message.contains("range is full") {
        Some("the cluster has no free port or address left")
    } else if !is_invalid_request(status, message) {
        Some("it is tried again")
    } else if contains_any(&MANIFEST_ERRORS) {
        Some("correct the manifest")
    } else {
        None
    }
}

/// One reason for which the server found an object invalid.
pub struct ValidationError {
    /// The field in the server's notation, such as `spec.volumes[0].emptyDir`.
    pub field: String,
    pub message: String,
}

/// Returns the reasons in a 422 response. Returns an empty list for any other response.
pub fn validation_errors(reply: &Reply) -> Vec<ValidationError> {
    if reply.status != StatusCode::UNPROCESSABLE_ENTITY {
        return Vec::new();
    }
    let details = parse_status(reply).and_then(|status| status.details);
    let causes = details.and_then(|details| details.causes).unwrap_or_default();
    causes
        .into_iter()
        .map(|cause| ValidationError {
            field: cause.field.unwrap_or_default(),
            message: cause.message.unwrap_or_default(),
        })
        .collect()
}

fn parse_status(reply: &Reply) -> Option<Status> {
    serde_json::from_slice(&reply.body).ok()
}

/// Returns the error for an object whose kind the cluster does not serve.
pub fn unknown_kind(object: &Object) -> Stop {
    let key = &object.key;
    let api_version = clip(text(&object.json["apiVersion"]), 100);
    let message = format!("the cluster has no kind {} in {api_version}, for {key}", key.kind);
    let error = Diagnostic::error(Code::UnknownKind, message);
    Stop::Retry(error.help("correct it, or apply its CRD first; `dependsOn` orders resources"))
}

/// Returns the error for a successful response that a Kubernetes API server would not have sent.
pub fn unexpected_response(action: &str) -> Stop {
    let message = format!("cannot {action}: the answer is not from a Kubernetes API server");
    Stop::Retry(Diagnostic::error(Code::Kubernetes, message).help("check the server's address in the kubeconfig"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_server_error_gets_the_matching_help() {
        let cases = [
            (
                422,
                r#"Deployment.apps "web" is invalid: spec.selector: Required value"#,
                "correct the manifest",
            ),
            (
                422,
                r#"Service "a" is invalid: nodePort: provided port is already allocated"#,
                "another Service has",
            ),
            (
                403,
                r#"configmaps "a" is forbidden: exceeded quota: small, requested: configmaps=1"#,
                "ResourceQuota",
            ),
            (
                403,
                r#"secrets "a" is forbidden: User "ci" cannot patch resource "secrets""#,
                "`trueup check`",
            ),
            (
                400,
                r#"admission webhook "policy" denied the request: no owner"#,
                "as that rule asks",
            ),
            (
                500,
                r#"failed calling webhook "policy": connection refused"#,
                "webhook's server",
            ),
        ];
        for (status, message, expected) in cases {
            let body = serde_json::json!({"kind": "Status", "apiVersion": "v1", "message": message})
                .to_string()
                .into();
            let reply = Reply {
                status: StatusCode::from_u16(status).unwrap(),
                body,
            };
            let (Stop::Fail(error) | Stop::Retry(error)) = request_failed(&reply, "apply", None) else {
                panic!("{message}")
            };
            assert!(
                error.help.as_ref().is_some_and(|help| help.contains(expected)),
                "{message}: {:?}",
                error.help
            );
        }
    }
}
