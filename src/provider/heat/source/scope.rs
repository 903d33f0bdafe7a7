//! Evaluates a template's functions and conditions, as far as that is possible without a Heat server.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde_json::json;

use super::functions::{CONDITIONS_VERSION, Call, is_unknown, version_of};
use super::parameters::convert;
use super::stack::{MAX_NESTING, Stack};
use crate::base::json::{children, entries, items, text};
use crate::base::text::plain;
use crate::base::{Json, Placeholder};

/// How many JSON nodes one evaluation may visit. No real stack comes close, since Heat limits a request to 1 MiB.
const WORK_BUDGET: usize = 2_000_000;

/// The length of text that costs as much of the budget as one node.
const BYTES_PER_NODE: usize = 32;

/// A template together with the values of its parameters.
pub struct Scope<'s> {
    pub stack: &'s Stack,
    pub template: &'s Json,
    /// The value of each parameter that has one.
    pub parameters: BTreeMap<&'s str, Json>,
    /// What an update is about to change, so that a function which reads it evaluates to a placeholder. An entry is
    /// `RESOURCE` for a replaced resource, `RESOURCE/ATTRIBUTE` for one attribute, or `RESOURCE/*` for all attributes.
    pub changing: BTreeSet<String>,
    /// The work that is left for this scope and its nested scopes. Conditions and nested templates can expand
    /// exponentially, so a limit on depth alone is not enough.
    budget: Rc<Cell<usize>>,
}

impl<'s> Scope<'s> {
    /// Returns the scope of a stack's main template.
    pub fn root(stack: &'s Stack) -> Self {
        let budget = Rc::new(Cell::new(WORK_BUDGET));
        Self::new(stack, &stack.template, &stack.environment["parameters"], budget)
    }

    /// Returns the scope of a nested template, whose parameters are the `properties` of the resource that uses it.
    pub fn nested<'n>(&'n self, template: &'n Json, properties: &Json) -> Scope<'n> {
        self.spend(total_cost(template));
        Scope::new(self.stack, template, properties, self.budget.clone())
    }

    fn new(stack: &'s Stack, template: &'s Json, arguments: &Json, budget: Rc<Cell<usize>>) -> Self {
        let mut parameters = BTreeMap::new();
        for (name, declaration) in entries(&template["parameters"]) {
            let by_precedence = [
                &arguments[name],
                &stack.environment["parameter_defaults"][name],
                &declaration["default"],
            ];
            let Some(value) = by_precedence.into_iter().find(|value| !value.is_null()) else {
                continue;
            };
            let value = match convert(declaration, value) {
                Ok(converted) if !is_unknown(value) => converted,
                _ => value.clone(),
            };
            parameters.insert(name.as_str(), value);
        }
        Self {
            stack,
            template,
            parameters,
            changing: BTreeSet::new(),
            budget,
        }
    }

    /// Takes `work` from the budget, and returns whether any budget is left.
    pub fn spend(&self, work: usize) -> bool {
        let remaining = self.budget.get().saturating_sub(work);
        self.budget.set(remaining);
        remaining > 0
    }

    /// Returns the type of a resource in this template, after following the `resource_registry`.
    pub fn resolve_type(&self, resource_name: &str, resource: &Json) -> String {
        self.stack.resolve_type(self.template, resource_name, resource)
    }

    /// Returns the resources whose condition is not known to be false.
    pub fn resources(&self) -> impl Iterator<Item = (&'s String, &'s Json)> {
        entries(&self.template["resources"]).filter(|(_, resource)| self.is_enabled(resource) != Some(false))
    }

    /// Returns whether a resource's condition is true, or `None` if only Heat can evaluate it.
    pub fn is_enabled(&self, resource: &Json) -> Option<bool> {
        match resource.get("condition") {
            Some(condition) => self.evaluate_condition(condition, 0),
            None => Some(true),
        }
    }

    /// Replaces the function calls in `json` by their values. A call that only Heat can evaluate stays, with its
    /// arguments evaluated. Once the budget has run out, everything evaluates to a placeholder.
    pub fn evaluate(&self, json: &Json) -> Json {
        self.evaluate_at_depth(json, 0)
    }

    /// `depth` counts the conditions that are being expanded, because they may refer to each other in a cycle.
    fn evaluate_at_depth(&self, json: &Json, depth: usize) -> Json {
        if !self.spend(node_cost(json)) {
            return unknown();
        }
        let evaluated: Json = match json {
            Json::Array(items) => items.iter().map(|item| self.evaluate_at_depth(item, depth)).collect(),
            Json::Object(map) => map
                .iter()
                .map(|(key, value)| (key.clone(), self.evaluate_at_depth(value, depth)))
                .collect(),
            _ => return json.clone(),
        };
        match Call::parse(&evaluated).and_then(|call| self.evaluate_call(&call, depth)) {
            Some(result) if self.spend(total_cost(&result)) => result,
            Some(_) => unknown(),
            None => evaluated,
        }
    }

    /// Returns the result of a call whose arguments have been evaluated, or `None` if the call must stay as it is.
    fn evaluate_call(&self, call: &Call<'_>, depth: usize) -> Option<Json> {
        match call.name {
            "get_resource" | "get_attr" | "Ref" if self.changing.contains(call.target()?) => Some(unknown()),
            "get_attr" => {
                let resource = text(&call.arguments[0]);
                let attribute = call.arguments[1].as_str().unwrap_or("*");
                let is_changing = self.changing.contains(&format!("{resource}/{attribute}"))
                    || self.changing.contains(&format!("{resource}/*"));
                is_changing.then(unknown)
            }
            "get_file" => Some(self.stack.files.get(call.target()?)?.as_str().into()),
            "get_param" | "Ref" => self.evaluate_get_param(call),
            "if" if version_of(self.template) >= CONDITIONS_VERSION => self.evaluate_if(call, depth),
            _ => None,
        }
    }

    /// Any arguments after the parameter's name are a path of keys and indexes into its value.
    fn evaluate_get_param(&self, call: &Call<'_>) -> Option<Json> {
        let arguments = items(call.arguments);
        let mut value = self.parameters.get(call.target()?)?;
        for (index, step) in arguments.iter().enumerate().skip(1) {
            let key = plain(step);
            match value.get(&key).or_else(|| value.get(key.parse::<usize>().ok()?)) {
                Some(child) => value = child,
                // The unfinished call keeps the value, so that a change to the parameter shows in a comparison.
                None => return Some(json!({"get_param": [value, &arguments[index..]]})),
            }
        }
        Some(value.clone())
    }

    fn evaluate_if(&self, call: &Call<'_>, depth: usize) -> Option<Json> {
        let (condition, branches) = items(call.arguments).split_first()?;
        let result = match self.evaluate_condition(condition, depth) {
            Some(true) => call.arguments[1].clone(),
            Some(false) => call.arguments[2].clone(),
            None => json!({"if": [self.expand_condition(condition, depth), branches]}),
        };
        Some(result)
    }

    /// Returns a condition with its parameters and the conditions that it names filled in, so that two conditions can
    /// be compared even if neither can be evaluated. A part that is nested too deeply becomes null.
    pub fn expand_condition(&self, condition: &Json, depth: usize) -> Json {
        if depth > MAX_NESTING || !self.spend(1) {
            return Json::Null;
        }
        if let Some(name) = condition.as_str()
            && let Some(definition) = self.template["conditions"].get(name)
        {
            return self.expand_condition(definition, depth + 1);
        }
        if let Some((operator, operands)) = entries(condition).next()
            && matches!(operator.as_str(), "not" | "and" | "or")
        {
            let operands = match operands {
                Json::Array(operands) => operands.as_slice(),
                single_operand => std::slice::from_ref(single_operand),
            };
            let expanded: Json = operands
                .iter()
                .map(|operand| self.expand_condition(operand, depth + 1))
                .collect();
            return json!({ operator: expanded });
        }
        self.evaluate_at_depth(condition, depth + 1)
    }

    fn evaluate_condition(&self, condition: &Json, depth: usize) -> Option<bool> {
        truth_value(&self.expand_condition(condition, depth))
    }
}

fn unknown() -> Json {
    Placeholder::Unknown.text().into()
}

/// Returns the budget that one node costs, without its children.
fn node_cost(json: &Json) -> usize {
    1 + text(json).len() / BYTES_PER_NODE
}

fn total_cost(json: &Json) -> usize {
    let map_values = entries(json).map(|(_, value)| value);
    node_cost(json) + items(json).iter().chain(map_values).map(total_cost).sum::<usize>()
}

/// Returns the value of an expanded condition, or `None` if only Heat can evaluate it.
fn truth_value(condition: &Json) -> Option<bool> {
    let Some((operator, operands)) = entries(condition).next() else {
        return condition.as_bool();
    };
    let operand_values = || items(operands).iter().map(truth_value).collect::<Option<Vec<bool>>>();
    match (operator.as_str(), items(operands)) {
        ("not", [operand]) => Some(!truth_value(operand)?),
        ("and", _) => Some(!operand_values()?.contains(&false)),
        ("or", _) => Some(operand_values()?.contains(&true)),
        ("equals", [left, right]) if is_fully_known(operands) => {
            Some(left == right || (left.is_number() && left.as_f64() == right.as_f64()))
        }
        ("contains", [item, Json::Array(list)]) if is_fully_known(operands) => Some(list.contains(item)),
        _ => None,
    }
}

fn is_fully_known(json: &Json) -> bool {
    !is_unknown(json) && children(json).all(|(_, child)| is_fully_known(child))
}
