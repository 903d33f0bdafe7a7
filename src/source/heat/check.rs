//! What Heat would refuse in a stack, found with no Heat.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::functions::{CONDITIONS, version_of};
use super::parameters;
use super::scope::Scope;
use super::stack::{Assembly, Stack, is_address, names_template};
use super::types::{self, TYPES};
use crate::base::json::{entries, items, text};
use crate::base::text::{list, nearest, pointer_segment, suggest};
use crate::base::{Diagnostic, Json, Origin, graph};
use crate::source::conform::Published;
use crate::source::stands_in;

static TEMPLATE: LazyLock<Published> =
    LazyLock::new(|| Published::new(include_bytes!("../../../schemas/heat/template.json")));
static ENVIRONMENT: LazyLock<Published> =
    LazyLock::new(|| Published::new(include_bytes!("../../../schemas/heat/environment.json")));

/// With `has_values`, the stack has its variables, and is judged as it would be created.
pub fn check(assembly: &Assembly, has_values: bool) -> Vec<Diagnostic> {
    let (stack, mut found) = (&assembly.stack, assembly.errors.clone());
    if let Some((origin, _)) = assembly.templates.first().filter(|_| stack.is_endless()) {
        let error = Diagnostic::error("limit-exceeded", "the stack's conditions or nested templates expand too far");
        return vec![error.help("look for a condition that names itself, or make it flatter").at(origin.at(""))];
    }
    for (index, (origin, template)) in assembly.templates.iter().enumerate() {
        let scope = (has_values && index == 0).then(|| Scope::root(stack));
        Checker { stack, origin, document: template, scope, found: &mut found }.template();
    }
    for (origin, environment) in &assembly.environments {
        Checker { stack, origin, document: environment, scope: None, found: &mut found }.environment();
    }
    found
}

pub(super) struct Checker<'c> {
    pub stack: &'c Stack,
    origin: &'c Origin,
    pub document: &'c Json,
    scope: Option<Scope<'c>>,
    found: &'c mut Vec<Diagnostic>,
}

impl Checker<'_> {
    pub(super) fn report(&mut self, pointer: &str, found: Diagnostic) {
        self.found.push(found.at(self.origin.at(pointer)));
    }

    /// Whether it has the shape that the other checks take for granted.
    fn conforms(&mut self, schema: &Published) -> bool {
        let mut document = self.document.clone();
        if let Some(sections) = document.as_object_mut() {
            sections.retain(|_, section| !section.is_null() && section.as_array().is_none_or(|all| !all.is_empty()));
        }
        let declared = document.get_mut("parameters").and_then(Json::as_object_mut).into_iter().flatten();
        declared.filter_map(|(_, one)| one.as_object_mut()).for_each(|one| one.retain(|_, value| !value.is_null()));
        let faults = schema.check(&document, |value| value.as_str().is_some_and(stands_in));
        let is_sound = faults.iter().all(|(fault, _)| fault.code == "unknown-key");
        faults.into_iter().for_each(|(fault, pointer)| self.report(&pointer, fault));
        is_sound
    }

    fn template(&mut self) {
        if !self.conforms(&TEMPLATE) {
            return;
        }
        let template = self.document;
        entries(&template["parameters"]).for_each(|(name, declared)| self.parameter(name, declared));
        self.groups();
        let (mut needs, mut unknown) = (BTreeMap::new(), BTreeMap::new());
        for section in ["resources", "outputs", "conditions"] {
            for (name, body) in entries(&template[section]) {
                let at = format!("/{section}/{}", pointer_segment(name));
                let read = self.references(body, &at);
                if section == "resources" {
                    needs.insert(name.clone(), read);
                    unknown.extend(self.resource(name, body, &at).map(|kind| (kind, at + "/type")));
                }
            }
        }
        if version_of(template) < CONDITIONS && !template["conditions"].is_null() {
            self.too_old("/conditions", "`conditions`", CONDITIONS);
        }
        if let Err(cycle) = graph::order(&needs) {
            let error = Diagnostic::error("cycle", format!("resources need each other: {}", graph::show_cycle(&cycle)));
            self.report("/resources", error.help("remove one of the references"));
        }
        if let Some(at) = unknown.values().next() {
            let message =
                format!("there is no schema for {}, so Heat alone checks their properties", list(unknown.keys(), 6));
            self.report(at, Diagnostic::notice("not-checked", message));
        }
    }

    pub(super) fn too_old(&mut self, at: &str, what: &str, since: &str) {
        let error =
            Diagnostic::error("invalid-template", format!("{what} needs `heat_template_version` {since} or later"));
        self.report(at, error.help("raise the version"));
    }

    pub(super) fn exists(&mut self, at: &str, (what, section): (&str, &str), name: &str) -> bool {
        let known: Vec<&str> = entries(&self.document[section]).map(|(name, _)| name.as_str()).collect();
        let exists = known.contains(&name);
        if !exists && !stands_in(name) {
            let error = Diagnostic::error("unknown-reference", format!("the template has no {what} `{name}`"));
            self.report(at, error.help(suggest(name, known.iter().copied(), &format!("add it under `{section}`"))));
        }
        exists
    }

    fn parameter(&mut self, name: &str, declared: &Json) {
        let at = format!("/parameters/{}", pointer_segment(name));
        let misplaced = parameters::misplaced(declared);
        for (index, kind) in &misplaced {
            let error = Diagnostic::error(
                "invalid-template",
                format!("a {} parameter has no `{kind}`", text(&declared["type"])),
            );
            self.report(&format!("{at}/constraints/{index}"), error.help("remove the constraint, or correct the type"));
        }
        let has_modulo = items(&declared["constraints"]).iter().any(|one| one.get("modulo").is_some());
        for (key, is_used, since) in
            [("modulo", has_modulo, "2017-02-24"), ("tags", !declared["tags"].is_null(), "2018-03-02")]
        {
            if is_used && version_of(self.document) < since {
                self.too_old(&at, &format!("`{key}`"), since);
            }
        }
        let (default, given) = (&declared["default"], self.scope.as_ref().map(|scope| scope.values.get(name).cloned()));
        let value = match given {
            _ if !misplaced.is_empty() => return,
            Some(None) => {
                let error = Diagnostic::error("missing-value", format!("the parameter `{name}` has no value"));
                return self.report(&at, error.help("set a variable of that name, or give it a `default`"));
            }
            Some(Some(value)) => Some(("value", at.clone(), value)),
            None => None,
        };
        let default = (!default.is_null()).then(|| ("default", format!("{at}/default"), default.clone()));
        let mut breaches = default
            .into_iter()
            .chain(value)
            .filter_map(|(what, at, value)| Some((what, at, parameters::breach(declared, &value)?)));
        if let Some((what, at, (wanted, words))) = breaches.next() {
            let error =
                Diagnostic::error("invalid-value", format!("the {what} of the parameter `{name}` must be {wanted}"));
            self.report(&at, error.help(words.unwrap_or_else(|| "correct it".into())));
        }
    }

    fn groups(&mut self) {
        let mut grouped = BTreeSet::new();
        for (group, members) in items(&self.document["parameter_groups"]).iter().enumerate() {
            for (index, name) in items(&members["parameters"]).iter().map(text).enumerate() {
                let at = format!("/parameter_groups/{group}/parameters/{index}");
                if self.exists(&at, ("parameter", "parameters"), name) && !grouped.insert(name) {
                    let error = Diagnostic::error("invalid-template", format!("`{name}` is in a group already"));
                    self.report(&at, error.help("list it once"));
                }
            }
        }
    }

    /// Returns its type, if that has no schema.
    fn resource(&mut self, name: &str, resource: &Json, at: &str) -> Option<String> {
        let (kind, at_type) = (self.stack.type_of(self.document, name, resource), format!("{at}/type"));
        let properties = match &self.scope {
            Some(scope) if scope.exists(resource) == Some(false) => return None,
            Some(scope) => scope.resolve(&resource["properties"]),
            None => resource["properties"].clone(),
        };
        let members = ["resource_def", "resource"]
            .map(|key| (text(&properties[key]["type"]), format!("{at}/properties/{key}/type")));
        for (kind, at_type) in members.into_iter().chain([(kind.as_str(), at_type.clone())]) {
            self.refuse_address(&at_type, kind);
            if self.scope.is_some() && names_template(kind) && !is_address(kind) && !self.stack.files.contains_key(kind)
            {
                let error = Diagnostic::error(
                    "unsupported",
                    format!("`{kind}` is named by a parameter, so it would not be sent"),
                );
                self.report(
                    &at_type,
                    error.help("name the file here, or map a type to it in an environment file's `resource_registry`"),
                );
            }
            if kind.ends_with(".yml") || kind.ends_with(".json") {
                let error =
                    Diagnostic::error("invalid-template", "Heat takes only `.yaml` and `.template` files for a type");
                self.report(&at_type, error.help("rename the file"));
            }
        }
        let faults = match (TYPES.get(&kind), self.stack.nested(&kind)) {
            (Some(schema), _) => types::check(schema, &properties),
            (_, Some(nested)) => types::check(&Published::of(as_schema(&nested, self.stack)), &properties),
            _ if names_template(&kind) || is_address(&kind) || stands_in(&kind) => return None,
            _ => {
                let is_slip = |near: &&str| similar::TextDiff::from_chars(*near, &*kind).ratio() > 0.94;
                if let Some(near) = nearest(&kind, TYPES.keys().map(String::as_str)).filter(is_slip) {
                    let warning = Diagnostic::warning("unknown-kind", format!("there is no schema for {kind}"));
                    self.report(&at_type, warning.help(format!("did you mean `{near}`?")));
                }
                return Some(kind);
            }
        };
        for (fault, pointer) in faults {
            let mut fault = fault.context(format!("resource `{name}`"));
            fault.message = fault.message.replace(": the document ", " ");
            self.report(&format!("{at}/properties{pointer}"), fault);
        }
        None
    }

    fn environment(&mut self) {
        if !self.conforms(&ENVIRONMENT) {
            return;
        }
        let (environment, declared) = (self.document, &self.stack.template["parameters"]);
        for pointer in ["/parameter_merge_strategies", "/resource_registry/base_url", "/encrypted_param_names"] {
            if environment
                .pointer(pointer)
                .is_some_and(|value| value.is_string() || crate::base::json::children(value).count() > 0)
            {
                let error = Diagnostic::error("unsupported", format!("`{}` is not supported", &pointer[1..]));
                self.report(pointer, error.help("remove it; trueup merges the files itself, and a later one wins"));
            }
        }
        let registry = &environment["resource_registry"];
        let own = entries(&registry["resources"]).flat_map(|(_, mappings)| entries(mappings));
        for (_, kind) in entries(registry).chain(own).filter(|(key, _)| *key != "base_url") {
            self.refuse_address("/resource_registry", text(kind));
        }
        // Alone, it has no template to be held to.
        for (name, value) in entries(&environment["parameters"]).filter(|_| !self.stack.template.is_null()) {
            let known: Vec<&str> = entries(declared).map(|(name, _)| name.as_str()).collect();
            let error = match declared.get(name).map(|own| parameters::breach(own, value).filter(|_| !value.is_null()))
            {
                None => Diagnostic::error("unknown-reference", format!("the template has no parameter `{name}`"))
                    .help(suggest(name, known.iter().copied(), "remove it")),
                Some(Some((wanted, words))) => Diagnostic::error("invalid-value", format!("`{name}` must be {wanted}"))
                    .help(words.unwrap_or_else(|| "correct it".into())),
                Some(None) => continue,
            };
            self.report(&format!("/parameters/{}", pointer_segment(name)), error);
        }
    }
}

/// A nested template's parameters are its resource's properties.
fn as_schema(nested: &Json, stack: &Stack) -> Json {
    let (declared, defaults) = (&nested["parameters"], &stack.environment["parameter_defaults"]);
    let required = entries(declared).filter(|(name, one)| one["default"].is_null() && defaults.get(name).is_none());
    serde_json::json!({
        "additionalProperties": false,
        "properties": entries(declared).map(|(name, _)| (name.clone(), serde_json::json!({}))).collect::<Json>(),
        "required": required.map(|(name, _)| name).collect::<Vec<_>>(),
    })
}
