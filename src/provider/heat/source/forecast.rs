//! Predicts what a stack update would do to each resource, and because of which properties, without a Heat server.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::functions::is_unknown;
use super::parameters::as_number;
use super::scope::Scope;
use super::stack::{MAX_NESTING, Stack};
use super::types::{TYPE_SCHEMAS, effective_properties};
use crate::base::Json;
use crate::base::json::entries;

/// What an update does to a resource. The variants are ordered from the mildest to the most severe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Impact {
    Added,
    /// The resource is updated in place.
    Updated,
    /// The resource changes, and no schema says whether that replaces it.
    MayBeReplaced,
    /// The resource is a separate stack and it changes. Not even Heat's preview shows what happens inside it.
    RemoteStackUpdated,
    Replaced,
    Removed,
}

impl Impact {
    /// Returns whether the resource changes, and is not known to be replaced.
    pub fn is_update(self) -> bool {
        matches!(self, Self::Updated | Self::MayBeReplaced | Self::RemoteStackUpdated)
    }

    /// Returns whether the resource, or something inside it, may be destroyed.
    pub fn may_lose_data(self) -> bool {
        !matches!(self, Self::Added | Self::Updated)
    }

    pub fn is_added_or_removed(self) -> bool {
        matches!(self, Self::Added | Self::Removed)
    }

    /// Returns whether this is worse than `MayBeReplaced`.
    fn outweighs_possible_replacement(self) -> bool {
        matches!(self, Self::RemoteStackUpdated | Self::Replaced | Self::Removed)
    }
}

/// The predicted change to one resource.
#[derive(Debug)]
pub struct Forecast {
    pub impact: Impact,
    /// The properties and other keys whose change has that impact.
    pub causes: Vec<String>,
    /// The resource's definition before the update, with parameters and files filled in.
    pub before: Option<Json>,
    /// The resource's definition after the update, with parameters and files filled in.
    pub after: Option<Json>,
}

/// The forecast for each resource that changes, by its path. A resource in a nested template has the path
/// `PARENT/NAME`, and the members of a group share the path `GROUP/*`.
pub type Forecasts = BTreeMap<String, Forecast>;

/// The last segment of the path for the members that a group loses when its `count` is lowered.
pub const REMOVED_MEMBERS: &str = "(members)";

/// Predicts the update from `before` to `after`. `replaced` names the resources that Heat is known to replace.
pub fn forecast(before: &Stack, after: &Stack, replaced: &BTreeSet<String>) -> Forecasts {
    let forecast_assuming = |changing: BTreeSet<String>| {
        let mut after = Scope::root(after);
        after.changing = changing;
        compare_templates(&Scope::root(before), after, 0).forecasts
    };
    let mut forecasts = forecast_assuming(replaced.clone());

    // An update in place may change any attribute of a resource, and so replace a resource that reads the attribute.
    // A second comparison finds those resources, by assuming that all such attributes change.
    let mut attributes_at_risk = BTreeSet::new();
    for (path, forecast) in &forecasts {
        if forecast.impact.is_update() {
            let top_level_resource = path.split('/').next().unwrap_or_default();
            attributes_at_risk.insert(format!("{top_level_resource}/*"));
        }
    }
    if attributes_at_risk.is_empty() {
        return forecasts;
    }
    for (path, mut worst_case) in forecast_assuming(replaced | &attributes_at_risk) {
        let is_already_worse = forecasts
            .get(&path)
            .is_some_and(|forecast| forecast.impact.outweighs_possible_replacement());
        if worst_case.impact == Impact::Replaced && !is_already_worse {
            worst_case.impact = Impact::MayBeReplaced;
            forecasts.insert(path, worst_case);
        }
    }
    forecasts
}

/// The result of comparing two versions of a template, or of one resource.
#[derive(Default)]
struct Comparison {
    forecasts: Forecasts,
    /// The template's outputs or the resource's attributes that change. `*` means all of them.
    changed_attributes: Vec<String>,
}

impl Comparison {
    fn replaces(&self, path: &str) -> bool {
        self.forecasts
            .get(path)
            .is_some_and(|forecast| forecast.impact == Impact::Replaced)
    }
}

fn compare_templates(before: &Scope<'_>, mut after: Scope<'_>, depth: usize) -> Comparison {
    let old_resources = evaluate_resources(before);
    // A replacement changes the values that other resources read, which may replace those in turn. The comparison is
    // therefore repeated until it finds nothing more that changes.
    loop {
        let new_resources = evaluate_resources(&after);
        let comparer = ResourceComparer {
            before,
            after: &after,
            depth,
        };
        let mut forecasts = Forecasts::new();
        let mut changing = after.changing.clone();
        let names: BTreeSet<&String> = old_resources.keys().chain(new_resources.keys()).collect();
        for name in names {
            let comparison = comparer.compare(name, old_resources.get(name), new_resources.get(name));
            for attribute in &comparison.changed_attributes {
                changing.insert(format!("{name}/{attribute}"));
            }
            if comparison.replaces(name) {
                changing.insert(name.clone());
            }
            forecasts.extend(comparison.forecasts);
        }
        if changing == after.changing {
            return Comparison {
                forecasts,
                changed_attributes: changed_outputs(before, &after),
            };
        }
        after.changing = changing;
    }
}

fn changed_outputs(before: &Scope<'_>, after: &Scope<'_>) -> Vec<String> {
    let old = before.evaluate(&before.template["outputs"]);
    let new = after.evaluate(&after.template["outputs"]);
    changed_keys(&old, &new)
        .filter(|name| old[name]["value"] != new[name]["value"])
        .collect()
}

/// Returns the definition of each resource that may exist, in a form that can be compared.
fn evaluate_resources(scope: &Scope<'_>) -> BTreeMap<String, Json> {
    let mut definitions = BTreeMap::new();
    for (name, resource) in scope.resources() {
        let mut definition = json!({});
        for (key, value) in entries(resource) {
            let value = match key.as_str() {
                "type" => scope.resolve_type(name, resource).into(),
                // A condition that is known to be true makes no difference to the resource.
                "condition" if scope.is_enabled(resource).is_some() => continue,
                "condition" => scope.expand_condition(value, 0),
                _ => scope.evaluate(value),
            };
            if !value.is_null() && key != "description" {
                definition[key] = value;
            }
        }
        definitions.insert(name.clone(), definition);
    }
    definitions
}

/// The impact of the change to one key or property of a resource.
struct KeyImpact {
    key: String,
    impact: Impact,
}

/// Compares resources between two versions of one template.
#[derive(Clone, Copy)]
struct ResourceComparer<'a> {
    before: &'a Scope<'a>,
    after: &'a Scope<'a>,
    depth: usize,
}

impl ResourceComparer<'_> {
    /// Compares two definitions of a resource. A definition is `None` if the resource does not exist in that version.
    fn compare(self, name: &str, old: Option<&Json>, new: Option<&Json>) -> Comparison {
        let may_descend = self.depth < MAX_NESTING && self.before.spend(1) && self.after.spend(1);
        let mut comparison = Comparison::default();
        let (impact, causes) = match (old, new) {
            (None, _) => (Impact::Added, Vec::new()),
            (_, None) => (Impact::Removed, Vec::new()),
            (Some(old), Some(new)) => {
                let (key_impacts, children) = self.compare_definitions(name, old, new, may_descend);
                comparison.changed_attributes = children.changed_attributes;
                for (path, forecast) in children.forecasts {
                    comparison.forecasts.insert(format!("{name}/{path}"), forecast);
                }
                let Some(worst) = key_impacts.iter().map(|change| change.impact).max() else {
                    return comparison;
                };
                let causes = key_impacts
                    .into_iter()
                    .filter(|change| change.impact == worst && change.key != "properties")
                    .map(|change| change.key);
                (worst, causes.collect())
            }
        };
        let forecast = Forecast {
            impact,
            causes,
            before: old.cloned(),
            after: new.cloned(),
        };
        comparison.forecasts.insert(name.to_owned(), forecast);
        comparison
    }

    /// Returns the impact of each key that changes, and the comparison of the resource's nested template or members.
    fn compare_definitions(
        self,
        name: &str,
        old: &Json,
        new: &Json,
        may_descend: bool,
    ) -> (Vec<KeyImpact>, Comparison) {
        let old_type = self.before.resolve_type(name, old);
        let new_type = self.after.resolve_type(name, new);
        let old_properties = &old["properties"];
        let new_properties = &new["properties"];
        let mut key_impacts: Vec<KeyImpact> = changed_keys(old, new).map(impact_of_resource_key).collect();
        let mut children = Comparison::default();

        if may_descend
            && let Some(old_template) = self.before.stack.nested_template(&old_type)
            && let Some(new_template) = self.after.stack.nested_template(&new_type)
        {
            let before = self.before.nested(&old_template, old_properties);
            let after = self.after.nested(&new_template, new_properties);
            children = compare_templates(&before, after, self.depth + 1);
        } else if old_type != new_type {
            key_impacts.push(KeyImpact {
                key: "type".into(),
                impact: Impact::Replaced,
            });
        } else {
            let member_property = if may_descend { member_property(&new_type) } else { None };
            if let Some(property) = member_property {
                children = self.compare_members(&old_properties[property], &new_properties[property]);
                if let Some(forecast) = removed_members(&new_type, old_properties, new_properties) {
                    children.forecasts.insert(REMOVED_MEMBERS.into(), forecast);
                }
            }
            key_impacts.extend(property_impacts(
                &new_type,
                old_properties,
                new_properties,
                member_property,
            ));
        }
        (key_impacts, children)
    }

    /// Compares the definitions of a group's members.
    fn compare_members(self, old: &Json, new: &Json) -> Comparison {
        let comparer = Self {
            depth: self.depth + 1,
            ..self
        };
        let mut members = comparer.compare("*", Some(old), Some(new));
        // A group's attributes are collected from its members, so any of them may change when a member does.
        if !members.changed_attributes.is_empty() || members.replaces("*") {
            members.changed_attributes = vec!["*".into()];
        }
        members
    }
}

/// Returns the keys whose values differ between two maps, in sorted order.
fn changed_keys<'j>(old: &'j Json, new: &'j Json) -> impl Iterator<Item = String> + 'j {
    let keys: BTreeSet<&String> = entries(old).chain(entries(new)).map(|(key, _)| key).collect();
    keys.into_iter().filter(move |key| old[key] != new[key]).cloned()
}

/// Returns the impact of a change to a top-level key of a resource's definition.
fn impact_of_resource_key(key: String) -> KeyImpact {
    let impact = match key.as_str() {
        "condition" | "external_id" => Impact::MayBeReplaced,
        _ => Impact::Updated,
    };
    KeyImpact { key, impact }
}

/// Returns the property in which a group defines its members, or `None` if the type is not a group.
fn member_property(type_name: &str) -> Option<&'static str> {
    match type_name {
        "OS::Heat::ResourceGroup" => Some("resource_def"),
        "OS::Heat::AutoScalingGroup" => Some("resource"),
        _ => None,
    }
}

/// Returns the size of a ResourceGroup. Returns `None` for another type, or if the size is not known.
fn member_count(type_name: &str, properties: &Json) -> Option<i64> {
    if type_name != "OS::Heat::ResourceGroup" {
        return None;
    }
    match properties.get("count") {
        Some(count) => as_number(count)?.as_i64(),
        None => Some(1),
    }
}

/// Returns the forecast for the members that a group loses, if it shrinks.
fn removed_members(type_name: &str, old_properties: &Json, new_properties: &Json) -> Option<Forecast> {
    let old_count = member_count(type_name, old_properties)?;
    let new_count = member_count(type_name, new_properties)?;
    if new_count >= old_count {
        return None;
    }
    Some(Forecast {
        impact: Impact::Removed,
        causes: Vec::new(),
        before: Some(json!({"count": old_count})),
        after: Some(json!({"count": new_count})),
    })
}

/// Returns the impact of each property that changes. Like Heat, it compares top-level properties as wholes.
///
/// `member_property` is the property that defines a group's members, if those have been compared separately.
fn property_impacts(type_name: &str, old: &Json, new: &Json, member_property: Option<&str>) -> Vec<KeyImpact> {
    if is_unknown(old) || is_unknown(new) {
        if old == new {
            return Vec::new();
        }
        return vec![KeyImpact {
            key: "properties".into(),
            impact: Impact::MayBeReplaced,
        }];
    }
    let schema = TYPE_SCHEMAS.get(type_name).map_or(&Json::Null, |schema| &schema.json);
    let old = effective_properties(schema, old);
    let new = effective_properties(schema, new);
    let has_known_counts = member_count(type_name, &old).is_some() && member_count(type_name, &new).is_some();
    let is_remote_stack = matches!(type_name, "OS::Heat::Stack" | "AWS::CloudFormation::Stack");
    let impacts = changed_keys(&old, &new).map(|name| {
        let impact = match schema["properties"][&name]["x-update"].as_str() {
            _ if is_replaced_during_update(type_name, &name, &old, &new) => Impact::Replaced,
            Some("in-place") => Impact::Updated,
            Some(_) => Impact::Replaced,
            None if member_property == Some(&name) => Impact::Updated,
            None if name == "count" && has_known_counts => Impact::Updated,
            None if is_remote_stack => Impact::RemoteStackUpdated,
            None => Impact::MayBeReplaced,
        };
        KeyImpact { key: name, impact }
    });
    impacts.collect()
}

/// Returns whether a change to `property` is one that the type turns into a replacement only once the update is
/// running. Heat's own preview wrongly reports such a change as an update in place.
fn is_replaced_during_update(type_name: &str, property: &str, old: &Json, new: &Json) -> bool {
    let policy_key = format!("{property}_update_policy");
    let policy = new.get(&policy_key).or(old.get(&policy_key)).and_then(Json::as_str);
    match (type_name, property) {
        ("OS::Heat::TestResource", "value") => new["update_replace"] == true,
        ("OS::Heat::Stack", "context") => old[property]["region_name"] != new[property]["region_name"],
        ("AWS::EC2::EIPAssociation", "EIP" | "AllocationId") => true,
        (_, "user_data") if type_name.ends_with("Server") && !type_name.ends_with("DeployedServer") => {
            !matches!(policy, Some("IGNORE" | "REBUILD"))
        }
        _ => policy == Some("REPLACE"),
    }
}
