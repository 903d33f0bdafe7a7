//! Chooses the advice that follows an error from Heat.
//!
//! Heat passes on the errors of other services as text, and reports a full quota or a refused login with the same
//! status as a mistake in a template. Only the wording tells them apart, and unknown wording gets no advice.

use crate::model::plan::Stop;

const QUOTA: &str = "free some of the project's quota, or have it raised";
const CREDENTIALS: &str = "check the connection's credential, and its roles in the project";
const CLOUD: &str = "check the state of the cloud's services";
const TIMEOUT: &str = "raise `timeoutSeconds` if the stack is only slow";
const TEMPLATE: &str = "correct the template or its variables";

/// Each hint with the lowercase phrases that call for it. The first match wins, so the template comes last: Heat
/// reports a service that failed while it checked a property as a "Property error" too.
const HINTS: [(&str, &[&str]); 5] = [
    (
        QUOTA,
        &[
            "quota exceeded",
            "exceeded quota",
            "exceeded for quota",
            "overquota",
            "overlimit",
            "exceeds allowed",
            "stacks per tenant",
        ],
    ),
    (
        CREDENTIALS,
        &[
            "authorization failed",
            "unauthorized",
            "not authorized",
            "not authenticated",
            "requires authentication",
            "missing required credential",
            "forbidden:",
            "disallowed by policy",
            "policy doesn't allow",
        ],
    ),
    (
        CLOUD,
        &[
            "unable to establish connection",
            "connection refused",
            "connectfailure",
            "connecttimeout",
            "service unavailable",
            "gateway time",
            "no valid host",
            "endpoint is not in service catalog",
        ],
    ),
    (
        TIMEOUT,
        &[
            "create timed out",
            "update timed out",
            "delete timed out",
            "failed: timed out",
        ],
    ),
    (
        TEMPLATE,
        &[
            "property error",
            "unknown property",
            "the parameter (",
            "parameter '",
            "the resource type (",
            "the referenced attribute (",
            "the specified reference",
            "the template version is invalid",
            "the template section is invalid",
            "circular dependency",
            "cannot define the following properties",
            "at least one of the following properties",
            "cannot be specified without",
        ],
    ),
];

/// Returns the advice that fits Heat's error text, or `None` if the wording is not recognised.
pub fn for_reason(reason: &str) -> Option<&'static str> {
    let reason = reason.to_lowercase();
    let (hint, _) = HINTS
        .iter()
        .find(|(_, phrases)| phrases.iter().any(|phrase| reason.contains(phrase)))?;
    Some(hint)
}

/// Corrects the advice in the error for a rejected request, which `Remote` chose from the HTTP `status` alone.
pub fn for_refusal(status: u16, mut stop: Stop) -> Stop {
    if let Stop::Fail(error) = &mut stop {
        match status {
            400 | 413 | 422 => error.help = for_reason(&error.message).map(str::to_owned),
            403 if for_reason(&error.message) == Some(QUOTA) => error.help = Some(QUOTA.to_owned()),
            _ => {}
        }
    }
    stop
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{Code, Diagnostic};

    #[test]
    fn a_hint_matches_the_reason_or_is_left_out() {
        for (reason, hint) in [
            (
                "Forbidden: resources.web: Quota exceeded for cores: Requested 8 (HTTP 403)",
                Some(QUOTA),
            ),
            (
                "OverQuotaClient: resources.ip: Quota exceeded for resources: ['floatingip'].",
                Some(QUOTA),
            ),
            (
                "Request limit exceeded: You have reached the maximum stacks per tenant, 100.",
                Some(QUOTA),
            ),
            (
                "Property error: resources.web.properties.image: Authorization failed.",
                Some(CREDENTIALS),
            ),
            ("Missing required credential: X-Auth-Key", Some(CREDENTIALS)),
            (
                "Property error: resources.web.properties.flavor: Unable to establish connection to nova",
                Some(CLOUD),
            ),
            (
                "Went to status ERROR due to \"Message: No valid host was found. , Code: 500\"",
                Some(CLOUD),
            ),
            ("Create timed out", Some(TIMEOUT)),
            (
                "Property error: resources.quota.properties: Unknown Property cors",
                Some(TEMPLATE),
            ),
            ("The Resource Type (No::Such::Type) could not be found.", Some(TEMPLATE)),
            (
                "Error: resources.setup: Deployment to server failed: deploy_status_code: 1",
                None,
            ),
            ("", None),
        ] {
            assert_eq!(for_reason(reason), hint, "{reason}");
        }
    }

    #[test]
    fn a_rejected_request_keeps_its_advice_only_if_the_status_explains_it() {
        for (status, message, hint) in [
            (400, "You have reached the maximum stacks per tenant, 100.", Some(QUOTA)),
            (400, "The Parameter (size) was not provided.", Some(TEMPLATE)),
            (400, "Updating a stack when it is deleting is not supported.", None),
            (403, "Quota exceeded for instances", Some(QUOTA)),
            (403, "You are not authorized to use stacks:create.", Some("by status")),
        ] {
            let refusal = Stop::Fail(Diagnostic::error(Code::Refused, message).help("by status"));
            let Stop::Fail(error) = for_refusal(status, refusal) else {
                panic!("a refusal stays a failure")
            };
            assert_eq!(error.help.as_deref(), hint, "{message}");
        }
    }
}
