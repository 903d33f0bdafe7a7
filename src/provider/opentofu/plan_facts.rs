//! Answers questions about a plan as a whole, from its JSON form.

use super::changes::has_action;
use super::constraint;
use crate::base::Json;
use crate::base::json::{entries, items};

/// Returns whether applying this destroy plan needs `-suppress-forget-errors`. From release 1.12, OpenTofu otherwise
/// reports an error for a destroy that forgets a resource rather than deleting it.
pub fn destroy_fails_on_forget(plan: &Json) -> bool {
    let forgets_resource = items(&plan["resource_changes"])
        .iter()
        .any(|resource| has_action(&resource["change"], "forget"));
    let version = plan["terraform_version"].as_str();
    forgets_resource && version.is_some_and(|version| constraint::allows(">= 1.12", version))
}

/// Returns whether the plan found drift on the target, while every data source still has the values that it has in
/// `state`. The plan's changes then come from the drift, and not from anything that the module reads.
pub fn shows_only_drift(plan: &Json, state: &Json) -> bool {
    let has_drift = !items(&plan["resource_drift"]).is_empty();
    let reads_data_during_apply = items(&plan["resource_changes"]).iter().any(is_data_source);
    has_drift && !reads_data_during_apply && data_sources_are_unchanged(plan, state)
}

fn is_data_source(resource: &Json) -> bool {
    resource["mode"] == "data"
}

/// Returns whether each data source that the plan has read equals some data source in `state`.
fn data_sources_are_unchanged(plan: &Json, state: &Json) -> bool {
    let recorded: Vec<&Json> = items(&state["resources"])
        .iter()
        .filter(|resource| is_data_source(resource))
        .flat_map(|resource| items(&resource["instances"]))
        .map(|instance| &instance["attributes"])
        .collect();
    let is_recorded = |values: &Json| recorded.iter().any(|attributes| attributes_match(attributes, values));

    let mut modules = vec![&plan["prior_state"]["values"]["root_module"]];
    while let Some(module) = modules.pop() {
        modules.extend(items(&module["child_modules"]));
        for resource in items(&module["resources"]) {
            if is_data_source(resource) && !is_recorded(&resource["values"]) {
                return false;
            }
        }
    }
    true
}

/// Returns whether every attribute in a plan has the same value in a state. A state wraps an attribute of dynamic type
/// as `{value, type}`, and a plan does not.
fn attributes_match(in_state: &Json, in_plan: &Json) -> bool {
    entries(in_plan).all(|(name, value)| {
        let recorded = &in_state[name];
        recorded == value || (recorded.get("type").is_some() && recorded["value"] == *value)
    })
}

/// Returns whether the plan sets an argument or an output to a value that is not known yet, with no drift to explain
/// it.
///
/// A module that calls `timestamp()` makes such plans. Two of them can be equal and still apply different values.
pub fn sets_unknown_values(plan: &Json) -> bool {
    if !items(&plan["resource_drift"]).is_empty() {
        return false;
    }
    let changed_resources: Vec<&Json> = items(&plan["resource_changes"])
        .iter()
        .filter(|resource| resource["change"]["actions"][0] != "no-op")
        .collect();
    if changed_resources.is_empty() {
        return entries(&plan["output_changes"]).any(|(_, change)| has_mark(&change["after_unknown"]));
    }
    // Only the arguments that the code sets count. Attributes that a provider computes, such as an id, do not.
    let blocks = resource_blocks(plan);
    changed_resources.iter().any(|resource| {
        blocks
            .iter()
            .filter(|block| block["type"] == resource["type"] && block["name"] == resource["name"])
            .flat_map(|block| entries(&block["expressions"]))
            .any(|(argument, _)| has_mark(&resource["change"]["after_unknown"][argument]))
    })
}

/// Returns the resource blocks in the code of the root module and of every module that it calls.
fn resource_blocks(plan: &Json) -> Vec<&Json> {
    let mut blocks = Vec::new();
    let mut modules = vec![&plan["configuration"]["root_module"]];
    while let Some(module) = modules.pop() {
        blocks.extend(items(&module["resources"]));
        modules.extend(entries(&module["module_calls"]).map(|(_, call)| &call["module"]));
    }
    blocks
}

/// Returns whether `marks` has `true` at any depth.
fn has_mark(marks: &Json) -> bool {
    match marks {
        Json::Array(elements) => elements.iter().any(has_mark),
        Json::Object(attributes) => attributes.values().any(has_mark),
        scalar => *scalar == true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_destroy_fails_on_forget_only_from_release_1_12() {
        let plan = |version: &str, action: &str| {
            let resource = json!({"change": {"actions": [action]}});
            json!({"terraform_version": version, "resource_changes": [resource]})
        };
        assert!(destroy_fails_on_forget(&plan("1.12.0", "forget")));
        assert!(!destroy_fails_on_forget(&plan("1.11.5", "forget")));
        assert!(!destroy_fails_on_forget(&plan("1.12.0", "delete")));
    }
}
