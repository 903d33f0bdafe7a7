//! Combines trueup's own forecast with what Heat reports, to make the changes of a plan.
//!
//! Heat's preview contains live attributes, which may be secret. It decides the actions, but none of it is shown.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::source::{Forecast, Forecasts, Impact, REMOVED_MEMBERS, Scope, Stack, forecast};
use crate::base::json::{drop_unset, entries, items, text};
use crate::base::text::{list, wildcard};
use crate::base::{Code, Diagnostic, Digest, Json, Placeholder};
use crate::model::plan::{Action, Change, MaskedDiff};
use crate::model::source::is_unresolved;
use crate::provider::ResourceContext;

/// What Heat has reported about a stack, other than its definition. It is empty for an offline plan.
#[derive(Default)]
pub struct Evidence {
    pub preview: Option<Preview>,
    /// The stack's top-level resources, as Heat lists them.
    pub resources: Vec<Json>,
    /// The reasons why the stack needs an update even if its definition has not changed.
    pub notes: Vec<String>,
}

/// Heat's preview of an update.
pub struct Preview {
    /// The lists of added, updated, replaced and deleted resources.
    pub resource_changes: Json,
    pub covers_nested_stacks: bool,
}

impl Preview {
    /// Returns the impact on each resource that changes. The path of a nested resource has only its direct parent.
    fn impacts(&self) -> BTreeMap<String, Impact> {
        let mut impacts = BTreeMap::new();
        // If a resource is in several lists, the last of these wins.
        for (list_name, impact) in [
            ("updated", Impact::Updated),
            ("added", Impact::Added),
            ("deleted", Impact::Removed),
            ("replaced", Impact::Replaced),
        ] {
            for resource in items(&self.resource_changes[list_name]) {
                // Heat lists every resource that has a nested stack as updated, whether or not it changes.
                if impact == Impact::Updated && !resource["nested_stack_id"].is_null() {
                    continue;
                }
                let segments: Vec<&str> = [&resource["parent_resource"], &resource["resource_name"]]
                    .into_iter()
                    .filter_map(Json::as_str)
                    .collect();
                impacts.insert(segments.join("/"), impact);
            }
        }
        impacts
    }

    /// Returns whether the preview would have listed the replacement of this resource, if there were one.
    fn would_show_replacement(&self, path: &str, forecast: &Forecast) -> bool {
        let definition = forecast.after.as_ref().unwrap_or(&Json::Null);
        // The preview uses the current ids, so it misses what follows from the replacement of another resource.
        if Placeholder::Unknown.is_in_json(definition) {
            return false;
        }
        let is_nested_or_group = path.contains('/') || text(&definition["type"]).ends_with("Group");
        self.covers_nested_stacks || !is_nested_or_group
    }
}

/// Returns the status and reason of each resource that has failed, by its name.
pub fn failed_resources(resources: &[Json]) -> BTreeMap<&str, String> {
    let mut failed = BTreeMap::new();
    for resource in resources {
        let status = text(&resource["resource_status"]);
        if status.ends_with("_FAILED") {
            let reason = text(&resource["resource_status_reason"]);
            failed.insert(text(&resource["resource_name"]), format!("{status}: {reason}"));
        }
    }
    failed
}

/// Returns the changes that create a stack and its resources.
pub fn describe_create(name: &str, stack: &Stack, evidence: &Evidence, cx: &ResourceContext) -> Vec<Change> {
    let create = StackChange {
        name,
        action: Action::Create,
        before: &Stack::default(),
        after: stack,
    };
    create.describe(evidence, cx)
}

/// Returns the changes that delete a stack and its resources.
pub fn describe_delete(name: &str, stack: &Stack, evidence: &Evidence, cx: &ResourceContext) -> Vec<Change> {
    let delete = StackChange {
        name,
        action: Action::Delete,
        before: stack,
        after: &Stack::default(),
    };
    delete.describe(evidence, cx)
}

/// A change from one definition of a stack to another.
pub struct StackChange<'a> {
    pub name: &'a str,
    /// What happens to the stack as a whole.
    pub action: Action,
    pub before: &'a Stack,
    pub after: &'a Stack,
}

impl StackChange<'_> {
    /// Returns the change to the stack itself, followed by one for each resource that changes.
    ///
    /// For an update, the first of these is left out if nothing but resources changes.
    pub fn describe(&self, evidence: &Evidence, cx: &ResourceContext) -> Vec<Change> {
        let old_secrets = self.before.secrets(self.after);
        let new_secrets = self.after.secrets(self.before);
        for secret in old_secrets.iter().chain(&new_secrets) {
            cx.redactor.learn_json(secret);
        }

        let failed = failed_resources(&evidence.resources);
        let mut changes = Vec::new();
        for (path, forecast) in self.forecast_with_evidence(evidence, &failed) {
            let live_resource = evidence
                .resources
                .iter()
                .find(|resource| resource["resource_name"] == path);
            let physical_id = live_resource.map(|resource| &resource["physical_resource_id"]);
            let id = format!("stack/{}/{path}", self.name);
            let mut change = resource_change(&id, &forecast, physical_id, cx);
            if let Some(status) = failed.get(path.as_str()) {
                change = change.with_note(&format!("it is {status}"), cx);
            }
            changes.push(change);
        }
        if let Some(change) = self.change_to_stack_itself(&changes, &evidence.notes, cx) {
            changes.insert(0, change);
        }
        changes
    }

    /// Returns the forecast for each resource, corrected by Heat's preview and by the state of the live resources.
    fn forecast_with_evidence(&self, evidence: &Evidence, failed: &BTreeMap<&str, String>) -> Forecasts {
        let declared: BTreeSet<&str> = Scope::root(self.after)
            .resources()
            .map(|(name, _)| name.as_str())
            .collect();
        let mut reported = evidence.preview.as_ref().map(Preview::impacts).unwrap_or_default();
        let mut replaced: BTreeSet<String> = reported
            .iter()
            .filter(|(_, impact)| **impact == Impact::Replaced)
            .map(|(path, _)| path.clone())
            .collect();
        // Heat replaces a failed resource at the next update. If there is a preview, it already says so.
        for &name in failed.keys().filter(|name| declared.contains(*name)) {
            replaced.insert(name.to_owned());
            if evidence.preview.is_none() {
                reported.insert(name.to_owned(), Impact::Replaced);
            }
        }
        // After a failed update, Heat has the new template but may still have resources from the old one.
        for resource in &evidence.resources {
            let name = text(&resource["resource_name"]);
            if !declared.contains(name) {
                reported.insert(name.to_owned(), Impact::Removed);
            }
        }

        let mut forecasts = forecast(self.before, self.after, &replaced);
        if let Some(preview) = &evidence.preview {
            settle_doubts(&mut forecasts, preview);
        }
        merge_reported_impacts(&mut forecasts, &reported);
        forecasts
    }

    /// Returns the change to the stack's parameters, outputs and environment. Returns `None` if this is an update and
    /// `resource_changes` describe all of it.
    fn change_to_stack_itself(
        &self,
        resource_changes: &[Change],
        notes: &[String],
        cx: &ResourceContext,
    ) -> Option<Change> {
        let Self { before, after, .. } = *self;
        let old = summarise(before);
        let new = summarise(after);
        let diff = MaskedDiff::of_objects(non_empty(&old), non_empty(&new), &cx.redactor);
        let id = format!("stack/{}", self.name);
        let mut change = Change::new(self.action, id, diff, Digest::of(&(&old, &new)));
        for note in notes {
            change = change.with_note(note, cx);
        }
        change.refusal = immutable_parameter_error(before, after);
        let mut is_needed = self.action != Action::Update || old != new || !notes.is_empty();

        // An edit that affects no resource must still be sent, so it is shown here.
        if resource_changes.is_empty() {
            if old == new && before.template != after.template {
                change.diff = MaskedDiff::of_objects(Some(&before.template), Some(&after.template), &cx.redactor);
                is_needed = true;
            }
            let edited_files: Vec<&String> = after
                .files
                .keys()
                .filter(|key| before.files.get(*key) != after.files.get(*key))
                .collect();
            if !edited_files.is_empty() {
                let note = format!(
                    "these files change, and no resource with them: {}",
                    list(edited_files, 5)
                );
                change = change.with_note(&note, cx);
                is_needed = true;
            }
        }
        is_needed.then_some(change)
    }
}

/// Uses the preview to settle what the forecast could not tell. A replacement that the forecast is sure of stays,
/// because the preview misses some.
fn settle_doubts(forecasts: &mut Forecasts, preview: &Preview) {
    // A preview that covers nested stacks lists each removed member of a group by name.
    if preview.covers_nested_stacks {
        forecasts.retain(|path, _| !path.ends_with(REMOVED_MEMBERS));
    }
    for (path, forecast) in forecasts {
        if forecast.impact == Impact::MayBeReplaced && preview.would_show_replacement(path, forecast) {
            forecast.impact = Impact::Updated;
        }
    }
}

/// Raises each forecast to the impact that Heat reports for the resource, and adds the resources that only Heat names.
fn merge_reported_impacts(forecasts: &mut Forecasts, reported: &BTreeMap<String, Impact>) {
    let mut unmatched = reported.clone();
    for (path, forecast) in forecasts.iter_mut() {
        let pattern = last_two_segments(path);
        let predicted = forecast.impact;
        for (reported_path, &impact) in reported {
            // `GROUP/*` also matches members that are added or removed, but those are changes of their own.
            let is_compatible =
                impact == predicted || !(impact.is_added_or_removed() || predicted.is_added_or_removed());
            let is_same_resource =
                || wildcard(pattern, reported_path) && pattern.contains('/') == reported_path.contains('/');
            if is_compatible && is_same_resource() {
                unmatched.remove(reported_path);
                forecast.impact = forecast.impact.max(impact);
            }
        }
    }
    for (path, impact) in unmatched {
        if follows_its_parent(&path, impact, reported) {
            continue;
        }
        let forecast = forecasts.entry(path).or_insert(Forecast {
            impact,
            causes: Vec::new(),
            before: None,
            after: None,
        });
        forecast.impact = forecast.impact.max(impact);
    }
}

/// Shortens a path to `PARENT/NAME`, which is how Heat's preview identifies a nested resource.
fn last_two_segments(path: &str) -> &str {
    match path.rmatch_indices('/').nth(1) {
        Some((slash, _)) => &path[slash + 1..],
        None => path,
    }
}

/// Returns whether a resource's parent is itself nested and has the same impact. The resources inside a member of a
/// group come and go with that member, so they are not listed separately.
fn follows_its_parent(path: &str, impact: Impact, reported: &BTreeMap<String, Impact>) -> bool {
    let Some((parent, _)) = path.split_once('/') else {
        return false;
    };
    let parent_suffix = format!("/{parent}");
    reported
        .iter()
        .any(|(other_path, other_impact)| other_path.ends_with(&parent_suffix) && *other_impact == impact)
}

fn resource_change(id: &str, forecast: &Forecast, physical_id: Option<&Json>, cx: &ResourceContext) -> Change {
    let Forecast {
        impact, before, after, ..
    } = forecast;
    let action = match impact {
        Impact::Added => Action::Create,
        Impact::Updated | Impact::MayBeReplaced | Impact::RemoteStackUpdated => Action::Update,
        Impact::Replaced => Action::Replace,
        Impact::Removed => Action::Delete,
    };
    let diff = MaskedDiff::of_objects(before.as_ref(), after.as_ref(), &cx.redactor);
    let mut change = Change::new(action, id, diff, Digest::of(&(before, after, physical_id)));
    change.loses_data = impact.may_lose_data();
    match explain_impact(forecast) {
        Some(note) => change.with_note(&note, cx),
        None => change,
    }
}

/// Returns a note for what the diff alone does not make clear.
fn explain_impact(forecast: &Forecast) -> Option<String> {
    let because = if forecast.causes.is_empty() {
        String::new()
    } else {
        format!(" because of {}", list(&forecast.causes, 5))
    };
    let note = match forecast.impact {
        Impact::Updated if forecast.before == forecast.after => "what it reads of other resources has changed".into(),
        Impact::MayBeReplaced => format!("it may be replaced{because}; only Heat can tell"),
        Impact::RemoteStackUpdated => "what this deletes or replaces in the other stack cannot be seen".into(),
        Impact::Replaced => format!("replaced{because}"),
        Impact::Added | Impact::Updated | Impact::Removed => return None,
    };
    Some(note)
}

/// Returns everything about a stack but its resources: its parameters, outputs and environment, where not empty.
fn summarise(stack: &Stack) -> Json {
    let scope = Scope::root(stack);
    let mut environment: Json = entries(&stack.environment)
        .filter(|(key, _)| *key != "parameters")
        .map(|(key, section)| (key.clone(), section.clone()))
        .collect();
    drop_unset(&mut environment, &["parameter_defaults"]);
    let outputs: Json = entries(&stack.template["outputs"])
        .map(|(name, output)| (name.clone(), scope.evaluate(output)))
        .collect();
    let parts = [
        ("parameters", json!(scope.parameters)),
        ("outputs", outputs),
        ("environment", environment),
    ];
    parts
        .into_iter()
        .filter(|(_, part)| non_empty(part).is_some())
        .collect()
}

fn non_empty(map: &Json) -> Option<&Json> {
    if entries(map).next().is_some() { Some(map) } else { None }
}

/// Returns an error if the value of a parameter that is declared `immutable` is known to change.
fn immutable_parameter_error(before: &Stack, after: &Stack) -> Option<Diagnostic> {
    let old_values = Scope::root(before).parameters;
    let new_values = Scope::root(after).parameters;
    for (name, new_value) in &new_values {
        if after.template["parameters"][name]["immutable"] == true
            && let Some(old_value) = old_values.get(name)
            && old_value != new_value
            && !is_unresolved(text(old_value))
            && !is_unresolved(text(new_value))
        {
            let message = format!("the parameter `{name}` is immutable, and its value has changed");
            let help = "restore the value, or give the stack another `stackName`";
            return Some(Diagnostic::error(Code::ImmutableVariable, message).help(help));
        }
    }
    None
}
