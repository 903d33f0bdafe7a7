//! Writes the `follow` settings that take the place of another tool's ranges and image policies.

use regex::Regex;
use serde_json::json;

use super::draft::Notes;
use crate::base::Json;
use crate::model::follow::Policy;

/// A tag that becomes a variable. Until the spec is written, `stand_in` takes its place in the resource's options.
#[derive(Clone)]
pub struct FollowedTag {
    pub stand_in: String,
    /// The name of the policy, after which the variable is named.
    pub name: String,
    pub value: String,
    pub follow: Json,
}

/// Reads `follow` settings as a spec's would be read. The error says what is wrong with them.
pub fn policy_of(follow: &Json) -> Result<Policy, String> {
    let follow = serde_json::from_value(follow.clone()).map_err(|error| error.to_string())?;
    Policy::new(&follow).map_err(|error| error.message.clone())
}

/// Returns the settings for a range of versions, among the tags that match `filter`.
pub fn for_range(range: &str, filter: Option<&str>) -> Json {
    match filter {
        Some(filter) => json!({"range": range, "pattern": comparing_whole_tags(filter)}),
        None => json!({"range": range}),
    }
}

/// Returns a pattern that only filters. `follow` would compare a pattern's first group, so that becomes the whole tag.
pub fn comparing_whole_tags(pattern: &str) -> String {
    if Regex::new(pattern).is_ok_and(|regex| regex.captures_len() > 1) {
        format!("^(.*(?:{pattern}).*)$")
    } else {
        pattern.to_owned()
    }
}

/// Makes the chart in the `helm` options follow.
pub fn follow_chart(helm: &mut Json, follow: Json, notes: &mut Notes) {
    match policy_of(&follow) {
        Ok(_) => helm["follow"] = follow,
        Err(reason) => notes.problem(format!("trueup cannot follow the chart's versions: {reason}")),
    }
}

/// Returns the variables, and the name of the one for each tag. Tags with the same settings and value share one.
pub fn variables_for(tags: &[FollowedTag]) -> (Vec<Json>, Vec<String>) {
    let mut variables: Vec<Json> = Vec::new();
    let mut names = Vec::new();
    for tag in tags {
        let is_same = |variable: &&Json| variable["value"] == tag.value && variable["follow"] == tag.follow;
        if let Some(name) = variables.iter().find(is_same).and_then(|same| same["name"].as_str()) {
            names.push(name.to_owned());
            continue;
        }
        let wish = format!("tag_{}", tag.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        let mut name = wish.clone();
        let mut number = 1;
        while names.contains(&name) {
            number += 1;
            name = format!("{wish}_{number}");
        }
        variables.push(json!({"name": name, "value": tag.value, "follow": tag.follow}));
        names.push(name);
    }
    (variables, names)
}

/// Replaces each tag's stand-in by an expression that reads its variable, whose name has the same index in `names`.
pub fn read_from_variables(resources: &mut Json, tags: &[FollowedTag], names: &[String]) {
    let mut text = resources.to_string();
    for (tag, name) in tags.iter().zip(names) {
        text = text.replace(&tag.stand_in, &format!("$(var.{name})$"));
    }
    if let Ok(replaced) = serde_json::from_str(&text) {
        *resources = replaced;
    }
}
