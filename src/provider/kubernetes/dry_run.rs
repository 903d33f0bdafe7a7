//! Interprets the server's response to a dry run: the object is valid, cannot be checked yet, or must be replaced.

use http::StatusCode;

use super::api::{WriteMode, is_not_found, parse};
use super::errors::{ALREADY_ALLOCATED, request_failed, validation_errors};
use super::object::Object;
use super::request::Request;
use super::session::ClusterSession;
use crate::base::{Json, Placeholder};
use crate::infra::connect::Reply;
use crate::model::plan::Stop;
use crate::provider::Purpose;

/// The phrases with which the server's validators say that a field cannot change.
const IMMUTABLE_PHRASES: [&str; 8] = [
    "immutable",
    "may not change",
    "cannot change",
    "can not be less than",
    "updates to statefulset spec",
    "are forbidden",
    "may not be changed",
    "cannot be changed",
];

/// Whether the server validates an object against the schema that will be in force when the object is applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Schema {
    Current,
    /// The same apply first changes the kind's CRD, so a refusal under the present schema means nothing.
    Changing,
}

/// What a dry run has shown about a write.
pub enum DryRunResult {
    /// The server accepted the write, and would store this object.
    Accepted(Json),
    /// The server could not check the write, because it lacks something that an earlier step will bring.
    Unchecked,
    /// The manifest is valid, but the live object cannot be updated to it because these fields are immutable.
    NeedsReplacement(Vec<String>),
}

impl ClusterSession {
    /// Interprets the response to a dry run of `object`. Fails if the response shows that the real write would fail.
    pub async fn interpret_dry_run(&self, object: &Object, reply: Reply, schema: Schema) -> Result<DryRunResult, Stop> {
        let action = format!("apply {}", object.key);
        if reply.status.is_success() {
            return parse(&reply, &action).map(DryRunResult::Accepted);
        }
        if schema == Schema::Changing || self.is_refusal_premature(object, &reply) {
            return Ok(DryRunResult::Unchecked);
        }
        let immutable_fields = immutable_fields(&reply);
        if immutable_fields.is_empty() {
            return Err(request_failed(&reply, &action, Some(&object.json)));
        }

        // A replacement deletes the live object, so first make sure that the server would accept the new one. It
        // validates an object before it looks at the name, so a conflict means that the object is valid.
        let create = Request::create(self.manifest_to_send(object));
        let create_reply = self.api.write(object, create, WriteMode::DryRun).await?;
        if create_reply.status == StatusCode::CONFLICT || reports_only_port_conflicts(&create_reply) {
            return Ok(DryRunResult::NeedsReplacement(immutable_fields));
        }
        let refusal = if create_reply.status.is_success() {
            &reply
        } else {
            &create_reply
        };
        Err(request_failed(refusal, &action, Some(&object.json)))
    }

    /// Returns whether the server may have refused a dry run only because something else has not been applied yet.
    fn is_refusal_premature(&self, object: &Object, reply: &Reply) -> bool {
        let awaits_port =
            self.saved_plan.services_awaiting_ports.contains(&object.key) && reports_only_port_conflicts(reply);
        // In a preview, the resources that come before this one have not been applied either.
        let awaits_other_object =
            self.cx.purpose == Purpose::Preview && String::from_utf8_lossy(&reply.body).contains("not found");
        let awaits_output = Placeholder::Unknown.is_in_json(&object.json);
        is_not_found(reply) || awaits_port || awaits_other_object || awaits_output
    }
}

/// Returns the fields that the server refused to change because they are immutable.
fn immutable_fields(reply: &Reply) -> Vec<String> {
    let mut fields: Vec<String> = validation_errors(reply)
        .into_iter()
        .filter(|error| says_immutable(&error.message))
        .map(|error| error.field)
        .collect();
    fields.dedup();
    fields
}

fn says_immutable(message: &str) -> bool {
    // Most messages start by quoting the user's value, which could contain any words, so only their last part counts.
    let explanation = if message.starts_with("Forbidden") {
        message
    } else {
        message.rsplit(": ").next().unwrap_or_default()
    };
    IMMUTABLE_PHRASES.iter().any(|phrase| explanation.contains(phrase))
}

/// Returns whether the server refused a Service for no other reason than that its ports or addresses are in use.
fn reports_only_port_conflicts(reply: &Reply) -> bool {
    let errors = validation_errors(reply);
    !errors.is_empty() && errors.iter().all(|error| error.message.contains(ALREADY_ALLOCATED))
}
