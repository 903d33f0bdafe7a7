//! A template with its parameters' values: as much of its functions as can be worked out with no Heat.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::functions::{CONDITIONS, Call, is_open, version_of};
use super::parameters::convert;
use super::stack::{MAX_NESTING, Stack};
use crate::base::json::{entries, items, text};
use crate::base::text::plain;
use crate::base::{Json, UNKNOWN};

/// In nodes. Heat takes a request of 1 MiB.
const FUEL: usize = 2_000_000;

pub struct Scope<'s> {
    pub stack: &'s Stack,
    pub template: &'s Json,
    /// Those that have one.
    pub values: BTreeMap<&'s str, Json>,
    /// What is about to change, so that nothing is known of it: a resource, its `NAME/ATTRIBUTE`, or its `NAME/*`.
    pub renewed: BTreeSet<String>,
    /// The work that is left for this scope and those inside it, since conditions and nesting multiply.
    fuel: Rc<Cell<usize>>,
}

impl<'s> Scope<'s> {
    pub fn root(stack: &'s Stack) -> Self {
        Self::new(stack, &stack.template, &stack.environment["parameters"], Rc::new(Cell::new(FUEL)))
    }

    /// A nested template is given its parent's properties.
    pub fn nested<'n>(&'n self, template: &'n Json, properties: &Json) -> Scope<'n> {
        self.spend(size(template));
        Scope::new(self.stack, template, properties, self.fuel.clone())
    }

    /// Returns whether there was that much left.
    pub fn spend(&self, work: usize) -> bool {
        self.fuel.replace(self.fuel.get().saturating_sub(work)) > work
    }

    pub fn type_of(&self, name: &str, resource: &Json) -> String {
        self.stack.type_of(self.template, name, resource)
    }

    fn new(stack: &'s Stack, template: &'s Json, given: &Json, fuel: Rc<Cell<usize>>) -> Self {
        let values = entries(&template["parameters"]).filter_map(|(name, declared)| {
            let choices = [&given[name], &stack.environment["parameter_defaults"][name], &declared["default"]];
            let value = choices.into_iter().find(|value| !value.is_null())?;
            let converted = convert(declared, value).ok().filter(|_| !is_open(value));
            Some((name.as_str(), converted.unwrap_or_else(|| value.clone())))
        });
        Self { stack, template, values: values.collect(), renewed: BTreeSet::new(), fuel }
    }

    /// Those whose condition is not known to be false.
    pub fn resources(&self) -> impl Iterator<Item = (&'s String, &'s Json)> {
        entries(&self.template["resources"]).filter(|(_, resource)| self.exists(resource) != Some(false))
    }

    /// `None` if only Heat can say.
    pub fn exists(&self, resource: &Json) -> Option<bool> {
        resource.get("condition").map_or(Some(true), |condition| self.holds(condition, 0))
    }

    pub fn resolve(&self, json: &Json) -> Json {
        self.resolve_at(json, 0)
    }

    /// `depth` counts conditions, which may name each other in a circle.
    fn resolve_at(&self, json: &Json, depth: usize) -> Json {
        let resolved: Json = match json {
            _ if !self.spend(1 + text(json).len() / 32) => return UNKNOWN.into(),
            Json::Array(all) => all.iter().map(|item| self.resolve_at(item, depth)).collect(),
            Json::Object(map) => map.iter().map(|(key, item)| (key.clone(), self.resolve_at(item, depth))).collect(),
            _ => return json.clone(),
        };
        match Call::of(&resolved).and_then(|call| self.call(&call, depth)) {
            Some(value) if self.spend(size(&value)) => value,
            Some(_) => UNKNOWN.into(),
            None => resolved,
        }
    }

    fn call(&self, call: &Call<'_>, depth: usize) -> Option<Json> {
        let arguments = items(call.arguments);
        match call.name {
            "get_resource" | "get_attr" | "Ref" if self.renewed.contains(call.subject()?) => Some(UNKNOWN.into()),
            "get_attr" => {
                let keys = [call.arguments[1].as_str().unwrap_or("*"), "*"]
                    .map(|attribute| format!("{}/{attribute}", text(&call.arguments[0])));
                keys.iter().any(|key| self.renewed.contains(key)).then(|| UNKNOWN.into())
            }
            "get_file" => self.stack.files.get(call.subject()?).map(|content| content.as_str().into()),
            "get_param" | "Ref" => {
                let mut value = self.values.get(call.subject()?)?;
                for (index, step) in arguments.iter().enumerate().skip(1) {
                    let key = plain(step);
                    match value.get(&key).or_else(|| value.get(key.parse::<usize>().ok()?)) {
                        Some(inner) => value = inner,
                        // The value stays in it, so that a change shows.
                        None => return Some(serde_json::json!({"get_param": [value, &arguments[index..]]})),
                    }
                }
                Some(value.clone())
            }
            "if" if version_of(self.template) >= CONDITIONS => match self.holds(arguments.first()?, depth) {
                Some(holds) => Some(call.arguments[if holds { 1 } else { 2 }].clone()),
                None => Some(serde_json::json!({"if": [self.spelt_out(&arguments[0], depth), &arguments[1..]]})),
            },
            _ => None,
        }
    }

    /// A condition with its values, and those of the conditions that it names, so that two can be compared.
    pub fn spelt_out(&self, condition: &Json, depth: usize) -> Json {
        let named = condition.as_str().and_then(|name| self.template["conditions"].get(name));
        match (named, entries(condition).next()) {
            _ if depth > MAX_NESTING || !self.spend(1) => Json::Null,
            (Some(named), _) => self.spelt_out(named, depth + 1),
            (_, Some((operator, operands))) if ["not", "and", "or"].contains(&operator.as_str()) => {
                let all = operands.as_array().map_or(std::slice::from_ref(operands), Vec::as_slice);
                serde_json::json!({operator: all.iter().map(|one| self.spelt_out(one, depth + 1)).collect::<Json>()})
            }
            _ => self.resolve_at(condition, depth + 1),
        }
    }

    fn holds(&self, condition: &Json, depth: usize) -> Option<bool> {
        truth(&self.spelt_out(condition, depth))
    }
}

fn size(json: &Json) -> usize {
    1 + text(json).len() / 32 + items(json).iter().chain(entries(json).map(|(_, inner)| inner)).map(size).sum::<usize>()
}

fn truth(condition: &Json) -> Option<bool> {
    fn is_known(json: &Json) -> bool {
        !is_open(json) && crate::base::json::children(json).all(|(_, inner)| is_known(inner))
    }
    let Some((operator, operands)) = entries(condition).next() else { return condition.as_bool() };
    let all = || items(operands).iter().map(truth).collect::<Option<Vec<bool>>>();
    match (operator.as_str(), items(operands)) {
        ("not", [only]) => truth(only).map(|holds| !holds),
        ("and", _) => Some(!all()?.contains(&false)),
        ("or", _) => Some(all()?.contains(&true)),
        ("equals", [a, b]) if is_known(operands) => Some(a == b || (a.is_number() && a.as_f64() == b.as_f64())),
        ("contains", [one, Json::Array(all)]) if is_known(operands) => Some(all.contains(one)),
        _ => None,
    }
}
