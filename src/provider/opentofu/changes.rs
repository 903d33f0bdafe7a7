//! Converts the JSON form of a plan into trueup's changes and outputs.

use super::plan_time::TimelessValues;
use super::{local_files, sensitive};
use crate::base::json::{entries, items};
use crate::base::text::{list, plain};
use crate::base::{Digest, Json, Redactor, Value};
use crate::model::plan::{Action, Change, ChangeKind, MaskedDiff, Outputs};

/// Converts the `outputs` object of a plan or a state. An output without a value is not known until the apply.
pub fn parse_outputs(outputs: &Json) -> Outputs {
    let mut parsed = Outputs::new();
    for (name, output) in entries(outputs) {
        let value = match output.get("value") {
            Some(value) => Value::from(value.clone()),
            None => Value::Unknown,
        };
        parsed.insert(name.clone(), value.secret_if(output["sensitive"] == true));
    }
    parsed
}

/// Returns whether a plan's `change` object lists the given action. A replacement lists both `delete` and `create`.
pub fn has_action(change: &Json, action: &str) -> bool {
    items(&change["actions"]).iter().any(|listed| listed == action)
}

/// Returns a change for each resource that the plan affects, and teaches `redactor` the plan's sensitive values.
///
/// `at_fixed_time` is the same plan made with a fixed time for `plantimestamp()`, if the module calls that function.
pub fn resource_changes(plan: &Json, at_fixed_time: Option<&Json>, redactor: &Redactor) -> Vec<Change> {
    let timeless = TimelessValues::new(plan, at_fixed_time);
    // Every sensitive value is learnt before any diff is made, since a provider may copy one into an unmarked
    // attribute.
    sensitive::learn_from_plan(plan, redactor);
    items(&plan["resource_changes"])
        .iter()
        // Every run opens and closes an ephemeral resource, which leaves nothing behind.
        .filter(|resource| resource["mode"] != "ephemeral")
        .filter(|resource| !local_files::is_identical_rewrite(resource, plan))
        .filter_map(|resource| resource_change(resource, &timeless, redactor))
        .collect()
}

/// Returns a change for each output that the plan affects. `at_fixed_time` is as for `resource_changes`.
pub fn output_changes(plan: &Json, at_fixed_time: Option<&Json>, redactor: &Redactor) -> Vec<Change> {
    let timeless = TimelessValues::new(plan, at_fixed_time);
    let mut changes = Vec::new();
    for (name, change) in entries(&plan["output_changes"]) {
        if change["actions"][0] == "no-op" {
            continue;
        }
        let before = sensitive::masked_before(change);
        let after = sensitive::masked_after(change);
        let diff = MaskedDiff::of_values(non_null(&before), non_null(&after), redactor);
        let fingerprint = Digest::of(&(&change["before"], timeless.of_output(name, change)));
        changes.push(Change::new(Action::Update, format!("output.{name}"), diff, fingerprint));
    }
    changes
}

fn non_null(value: &Json) -> Option<&Json> {
    if value.is_null() { None } else { Some(value) }
}

/// Converts one entry of a plan's `resource_changes`. Returns `None` if the entry changes nothing.
fn resource_change(resource: &Json, timeless: &TimelessValues<'_>, redactor: &Redactor) -> Option<Change> {
    let change = &resource["change"];
    let actions: Vec<&str> = change["actions"].as_array()?.iter().filter_map(Json::as_str).collect();
    let (action, kind) = classify(resource, &actions)?;

    let before = non_null(&change["before"]).map(|_| sensitive::masked_before(change));
    let after = non_null(&change["after"]).map(|_| sensitive::masked_after(change));
    let mut diff = if kind == Some(ChangeKind::Forget) {
        MaskedDiff::default()
    } else {
        MaskedDiff::of_values(before.as_ref(), after.as_ref(), redactor)
    };
    for note in notes(resource, action, kind) {
        diff = diff.with_note(&note, redactor);
    }

    // A deposed object is the old half of an unfinished replacement, and shares its address with the new half.
    let id_parts: Vec<&str> = ["address", "deposed"]
        .iter()
        .filter_map(|key| resource[key].as_str())
        .collect();
    let id = id_parts.join(", deposed ");
    let fingerprint = Digest::of(&(
        &actions,
        &change["before"],
        timeless.of_resource(resource),
        &change["after_unknown"],
    ));
    Some(Change {
        loses_data: action.is_destructive(),
        kind,
        ..Change::new(action, id, diff, fingerprint)
    })
}

/// Maps the plan's `actions` for a resource to trueup's action. Returns `None` if the resource does not change.
fn classify(resource: &Json, actions: &[&str]) -> Option<(Action, Option<ChangeKind>)> {
    Some(match actions {
        ["no-op" | "update"] if resource["change"]["importing"].is_object() => {
            (Action::Adopt, Some(ChangeKind::Import))
        }
        ["no-op"] if resource["previous_address"].is_string() => (Action::Update, Some(ChangeKind::Move)),
        ["no-op" | "read"] => return None,
        ["create"] => (Action::Create, None),
        ["update"] => (Action::Update, None),
        ["forget"] => (Action::Update, Some(ChangeKind::Forget)),
        ["delete"] => (Action::Delete, None),
        // This arm also takes any action that a later release adds, so that an unknown action counts as destructive.
        _ => (Action::Replace, None),
    })
}

/// Returns what a resource's diff does not show: where it comes from, and why it is replaced or deleted.
fn notes(resource: &Json, action: Action, kind: Option<ChangeKind>) -> Vec<String> {
    let change = &resource["change"];
    let mut notes = Vec::new();
    if let Some(id) = change["importing"]["id"].as_str() {
        notes.push(format!("imported with the id {id}"));
    }
    if let Some(address) = resource["previous_address"].as_str() {
        notes.push(format!("moved from {address}"));
    }
    if kind == Some(ChangeKind::Forget) {
        notes.push("it leaves the state, and is not destroyed".to_owned());
    }
    let dotted = |path: &Json| items(path).iter().map(plain).collect::<Vec<_>>().join(".");
    let attributes = list(items(&change["replace_paths"]).iter().map(dotted), 10);
    if action == Action::Replace && !attributes.is_empty() {
        notes.push(format!("replaced because of {attributes}"));
    }
    notes.extend(match resource["action_reason"].as_str() {
        Some("replace_because_tainted") => Some("replaced because it is tainted".to_owned()),
        Some("replace_by_request") => Some("replaced because somebody asked for it".to_owned()),
        Some("replace_by_triggers") => Some("replaced because of replace_triggered_by".to_owned()),
        Some("delete_because_count_index") => Some("its index is beyond `count`".to_owned()),
        Some("delete_because_each_key") => Some("its key is not in `for_each`".to_owned()),
        _ => None,
    });
    notes
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rewriting_a_file_in_the_checkout_with_the_same_content_is_no_change() {
        let count_changes = |filename: &str, content: &str| {
            let create = json!({"actions": ["create"], "after": {"filename": filename, "content": content}});
            let drift = json!({"before": {"filename": filename, "content": "old"}});
            let plan = json!({
                "resource_changes": [{"address": "local_file.a", "type": "local_file", "change": create}],
                "resource_drift": [{"address": "local_file.a", "change": drift}],
            });
            resource_changes(&plan, None, &Redactor::default()).len()
        };
        assert_eq!(count_changes("./a", "old"), 0);
        assert_eq!(count_changes("./a", "new"), 1);
        assert_eq!(count_changes("/etc/a", "old"), 1);
    }

    #[test]
    fn sensitive_values_are_masked_on_both_sides_and_wherever_they_are_copied() {
        let plan = json!({"resource_changes": [{"address": "db.main", "change": {
            "actions": ["delete", "create"],
            "replace_paths": [["password"]],
            "before": {"password": "old-secret", "url": "pg://old-secret@h", "id": "1"},
            "before_sensitive": {"password": true},
            "after": {"password": "new-secret", "url": "pg://new-secret@h"},
            "after_sensitive": {"password": true},
            "after_unknown": {"id": true},
        }}]});
        let [change] = &resource_changes(&plan, None, &Redactor::default())[..] else {
            panic!("expected exactly one change")
        };
        assert_eq!(change.action, Action::Replace);
        assert!(change.loses_data);
        let expected = "@@ replaced because of password @@\n\
                        -id: \"1\"\n\
                        +id: (known after apply)\n\
                        -password: (sensitive)\n\
                        +password: (sensitive, changed)\n\
                        -url: pg://(sensitive)@h\n\
                        +url: pg://(sensitive, changed)@h\n";
        assert_eq!(change.diff.as_str(), expected);
    }
}
