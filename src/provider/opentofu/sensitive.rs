//! Masks the values that a plan or a state marks as sensitive.
//!
//! The program's JSON has every secret in plain text. Beside each value it puts a structure of the same shape, the
//! "marks", which has `true` wherever the value is sensitive. Values that are not known yet are marked in the same way.

use serde_json::value::Index;

use super::changes::parse_outputs;
use crate::base::json::{entries, items, text};
use crate::base::{Json, Placeholder, Redactor};
use crate::model::plan::MASK_CHANGED;

/// Teaches `redactor` the sensitive outputs and attributes of a state, since a provider's error may quote them.
pub fn learn_from_state(state: &Json, redactor: &Redactor) {
    for output in parse_outputs(&state["outputs"]).values() {
        redactor.learn(output);
    }
    for resource in items(&state["resources"]) {
        for instance in items(&resource["instances"]) {
            for path in items(&instance["sensitive_attributes"]) {
                redactor.learn_json(attribute_at(&instance["attributes"], path));
            }
        }
    }
}

/// Returns the value that one of a state's `sensitive_attributes` paths leads to, or null.
fn attribute_at<'a>(attributes: &'a Json, path: &Json) -> &'a Json {
    let mut value = attributes;
    for step in items(path) {
        let key = if step["type"] == "index" {
            &step["value"]["value"]
        } else {
            &step["value"]
        };
        value = match key.as_u64() {
            Some(index) => &value[index as usize],
            None => &value[text(key)],
        };
    }
    value
}

/// Teaches `redactor` the sensitive attributes of the resources and data sources in a plan.
pub fn learn_from_plan(plan: &Json, redactor: &Redactor) {
    // A data source that has been read appears only in the prior state.
    learn_from_module(&plan["prior_state"]["values"]["root_module"], redactor);
    for resource in items(&plan["resource_changes"]) {
        let change = &resource["change"];
        learn_marked(&change["before"], &change["before_sensitive"], redactor);
        learn_marked(&change["after"], &change["after_sensitive"], redactor);
    }
}

fn learn_from_module(module: &Json, redactor: &Redactor) {
    for resource in items(&module["resources"]) {
        learn_marked(&resource["values"], &resource["sensitive_values"], redactor);
    }
    for child in items(&module["child_modules"]) {
        learn_from_module(child, redactor);
    }
}

fn learn_marked(value: &Json, marks: &Json, redactor: &Redactor) {
    match marks {
        Json::Bool(true) => redactor.learn_json(value),
        Json::Array(marks) => {
            for (index, mark) in marks.iter().enumerate() {
                learn_marked(&value[index], mark, redactor);
            }
        }
        Json::Object(marks) => {
            for (key, mark) in marks {
                learn_marked(&value[key], mark, redactor);
            }
        }
        _ => {}
    }
}

/// Returns the `before` value of a plan's `change` object, with placeholders for its sensitive parts.
pub fn masked_before(change: &Json) -> Json {
    let before = MarkedValue {
        value: &change["before"],
        previous: &Json::Null,
        before_sensitive: &change["before_sensitive"],
        after_sensitive: &change["after_sensitive"],
        unknown: &Json::Null,
    };
    before.masked()
}

/// Returns the `after` value of a plan's `change` object, with placeholders for its sensitive and unknown parts.
pub fn masked_after(change: &Json) -> Json {
    let after = MarkedValue {
        value: &change["after"],
        previous: &change["before"],
        before_sensitive: &change["before_sensitive"],
        after_sensitive: &change["after_sensitive"],
        unknown: &change["after_unknown"],
    };
    after.masked()
}

/// One side of a change, or a part of it, with the marks for the same part.
struct MarkedValue<'a> {
    value: &'a Json,
    /// The value that `value` replaces, or null if there is none.
    previous: &'a Json,
    before_sensitive: &'a Json,
    after_sensitive: &'a Json,
    unknown: &'a Json,
}

impl MarkedValue<'_> {
    fn child(&self, index: impl Index) -> Self {
        Self {
            value: &self.value[&index],
            previous: &self.previous[&index],
            before_sensitive: &self.before_sensitive[&index],
            after_sensitive: &self.after_sensitive[&index],
            unknown: &self.unknown[&index],
        }
    }

    /// Returns the value as a diff may show it. Null attributes are left out.
    fn masked(&self) -> Json {
        if *self.unknown == true {
            return Placeholder::Unknown.text().into();
        }
        // A mark on either side masks both sides, because the other side is the same secret's old or new value.
        let is_sensitive = *self.before_sensitive == true || *self.after_sensitive == true;
        if is_sensitive && !self.value.is_null() {
            let has_changed = !self.previous.is_null() && self.previous != self.value;
            let placeholder = if has_changed {
                MASK_CHANGED
            } else {
                Placeholder::Secret.text()
            };
            return placeholder.into();
        }
        match self.value {
            Json::Array(elements) => (0..elements.len()).map(|index| self.child(index).masked()).collect(),
            Json::Object(attributes) => {
                // An unknown attribute is missing from the value, and appears only in the marks.
                let unknown_keys = entries(self.unknown).map(|(key, _)| key);
                attributes
                    .keys()
                    .chain(unknown_keys)
                    .map(|key| (key.clone(), self.child(key).masked()))
                    .filter(|(_, value)| !value.is_null())
                    .collect()
            }
            _ => self.value.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_attributes_that_a_state_marks_are_masked() {
        let path = json!([
            {"type": "get_attr", "value": "keys"},
            {"type": "index", "value": {"value": 1, "type": "number"}},
        ]);
        let instance = json!({"attributes": {"keys": ["public", "private"]}, "sensitive_attributes": [path]});
        let redactor = Redactor::default();
        learn_from_state(&json!({"resources": [{"instances": [instance]}]}), &redactor);
        assert_eq!(redactor.redact("public private"), "public (sensitive)");
    }
}
