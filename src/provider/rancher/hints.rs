//! Chooses the advice that follows a write that Rancher refused.
//!
//! Rancher answers 422 for a mistake in a template, and also for an action that the object's present state forbids.
//! The `code` in the response tells them apart.

use crate::base::Json;
use crate::base::json::text;
use crate::model::plan::Stop;

const QUOTA: &str = "free some of the quota in Rancher, or have it raised";
const TEMPLATE: &str = "correct the cluster template or its variables";

/// The codes with which Rancher rejects the content of a request.
const CONTENT_CODES: [&str; 14] = [
    "InvalidBodyContent",
    "InvalidCharacters",
    "InvalidDateFormat",
    "InvalidFormat",
    "InvalidOption",
    "InvalidReference",
    "InvalidType",
    "MaxLengthExceeded",
    "MaxLimitExceeded",
    "MinLengthExceeded",
    "MinLimitExceeded",
    "MissingRequired",
    "NotNullable",
    "NotUnique",
];

/// Corrects the advice in the error for a rejected request, which `Remote` chose from the HTTP `status` alone.
pub fn for_refusal(status: u16, body: &Json, mut stop: Stop) -> Stop {
    let Stop::Fail(error) = &mut stop else { return stop };
    if text(&body["message"]).contains("exceeded quota") {
        error.help = Some(QUOTA.to_owned());
    } else if CONTENT_CODES.contains(&text(&body["code"])) {
        error.help = Some(TEMPLATE.to_owned());
    } else if matches!(status, 400 | 413 | 422) {
        error.help = None;
    }
    stop
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::{Code, Diagnostic};

    #[test]
    fn a_hint_matches_the_error_code_or_is_left_out() {
        for (status, code, message, hint) in [
            (
                422,
                "InvalidFormat",
                "kubernetesVersion 1 is not of valid semver format",
                Some(TEMPLATE),
            ),
            (
                422,
                "InvalidAction",
                "Cannot delete the template until Clusters referring it are removed",
                None,
            ),
            (422, "InvalidCSRFToken", "", None),
            (400, "", "The plain HTTP request was sent to HTTPS port", None),
            (
                403,
                "Forbidden",
                "secrets \"s\" is forbidden: exceeded quota: objects",
                Some(QUOTA),
            ),
            (
                403,
                "PermissionDenied",
                "can not create clusterTemplate",
                Some("by status"),
            ),
        ] {
            let refusal = Stop::Fail(Diagnostic::error(Code::Refused, message).help("by status"));
            let stop = for_refusal(status, &json!({"code": code, "message": message}), refusal);
            let Stop::Fail(error) = stop else {
                panic!("a refusal stays a failure")
            };
            assert_eq!(error.help.as_deref(), hint, "{code}");
        }
    }
}
