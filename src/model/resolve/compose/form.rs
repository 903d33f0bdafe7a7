//! Works out a template's form: the variables that an Environment can set, and what all their definitions require.

use std::collections::{BTreeMap, BTreeSet};

use super::{Composer, Resolver};
use crate::base::text::plain;
use crate::base::{Diagnostic, Json, has_errors};
use crate::model::catalog::Selected;
use crate::model::resolve::definitions::{Definition, Definitions};
use crate::model::self_service::{Form, Input, part_of_form_schema};
use crate::model::source::Source;
use crate::model::spec::{OverrideType, SEALED};

/// What one resource declares about its variables.
pub(super) struct ResourceVariables<'a> {
    pub resource: &'a str,
    pub definitions: Definitions<'a>,
    pub source: &'a Source,
}

/// All the definitions that a value of one name would override, weakest first.
struct Group<'d, 'a> {
    name: &'a str,
    definitions: Vec<&'d Definition<'a>>,
    /// Whether a module declares any variable that receives the value as sensitive.
    is_sensitive_in_module: bool,
}

impl<'a> Resolver<'a> {
    /// Returns the form of an environment template, or its errors.
    pub fn form(&self, template: &Selected<'a>) -> Result<Form, Vec<Diagnostic>> {
        let no_versions = BTreeSet::new();
        let spec = &template.declared.spec;
        let mut composer = Composer::new(self, spec, &self.catalog.branch.stage, &no_versions);
        composer.resource_variables = Some(Vec::new());
        composer.apply_environment_template(template.declared);
        composer.build_graph(std::slice::from_ref(template));
        if has_errors(&composer.diagnostics) {
            return Err(composer.diagnostics);
        }

        let resources = composer.resource_variables.take().unwrap_or_default();
        let groups = group_definitions(&composer.shared_definitions, &resources);
        let mut unlisted: BTreeMap<String, bool> = BTreeMap::new();
        for (name, is_sensitive) in resources
            .iter()
            .flat_map(|resource| &resource.source.declared_variables)
        {
            let is_defined = |group: &Group<'_, '_>| group.definitions.iter().any(|definition| definition.name == name);
            if !groups.iter().any(is_defined) {
                *unlisted.entry(name.clone()).or_default() |= is_sensitive;
            }
        }
        let mut inputs: Vec<(Option<i64>, Input)> = groups.iter().filter_map(Group::input).collect();
        inputs.sort_by_key(|(weight, _)| (weight.is_none(), *weight));
        Ok(Form {
            version: spec.version().map(str::to_owned),
            inputs: inputs.into_iter().map(|(_, input)| input).collect(),
            unlisted,
        })
    }
}

/// Groups the definitions by the name that an Environment would set. The template's own variables come first.
fn group_definitions<'d, 'a>(
    shared: &'d Definitions<'a>,
    resources: &'d [ResourceVariables<'a>],
) -> Vec<Group<'d, 'a>> {
    let shared_variables = || shared.iter().filter(|definition| definition.is_variable());
    // A selector may send one of the template's variables to a resource under another name.
    let input_name = |resource: &str, name: &'a str| {
        let sends_it = |definition: &&Definition<'a>| definition.names_in_resource(resource).any(|sent| sent == name);
        match shared_variables().filter(sends_it).last() {
            Some(definition) => Some(definition.name),
            None if shared_variables().any(|definition| definition.name == name) => None,
            None => Some(name),
        }
    };

    let mut groups: Vec<Group<'d, 'a>> = Vec::new();
    for definition in shared_variables() {
        group_named(&mut groups, definition.name);
    }
    for ResourceVariables {
        resource, definitions, ..
    } in resources
    {
        for definition in definitions.iter().filter(|definition| definition.is_variable()) {
            for name in definition
                .names_in_resource(resource)
                .filter_map(|name| input_name(resource, name))
            {
                group_named(&mut groups, name).definitions.push(definition);
            }
        }
    }
    for definition in shared_variables() {
        group_named(&mut groups, definition.name).definitions.push(definition);
    }
    for resource in resources {
        for (name, _) in resource
            .source
            .declared_variables
            .iter()
            .filter(|(_, is_sensitive)| **is_sensitive)
        {
            let input = input_name(resource.resource, name);
            for group in groups.iter_mut().filter(|group| Some(group.name) == input) {
                group.is_sensitive_in_module = true;
            }
        }
    }
    groups
}

fn group_named<'g, 'd, 'a>(groups: &'g mut Vec<Group<'d, 'a>>, name: &'a str) -> &'g mut Group<'d, 'a> {
    let index = groups.iter().position(|group| group.name == name).unwrap_or_else(|| {
        groups.push(Group {
            name,
            definitions: Vec::new(),
            is_sensitive_in_module: false,
        });
        groups.len() - 1
    });
    &mut groups[index]
}

impl<'a> Group<'_, 'a> {
    /// Returns the input with its weight, or `None` if the form does not show it.
    fn input(&self) -> Option<(Option<i64>, Input)> {
        let is_locked = self.any(|definition| definition.options.r#override.r#type == OverrideType::NotAllowed);
        if is_locked && !self.any(|definition| definition.options.r#override.display_overridden) {
            return None;
        }
        let hint =
            |key: &str| self.strongest(|definition| definition.options.display_metadata.as_ref()?.get(key).map(plain));
        let schema_part = |key: &str| {
            self.strongest(|definition| part_of_form_schema(definition.options.schema.as_ref()?, key, definition.name))
        };
        let schema = schema_part("jsonschema");
        let in_schema = |key: &str| schema.as_ref()?.get(key).and_then(Json::as_str).map(str::to_owned);
        let default = self.strongest(|definition| definition.value);
        let sensitive = self.is_sensitive_in_module
            || self.any(|definition| definition.sensitive)
            || default.is_some_and(|text| text.starts_with(SEALED));
        let required = default.is_none() && self.any(|definition| definition.options.required);
        let choices = self.choices();
        let has_no_choice = choices.as_ref().is_some_and(Vec::is_empty);
        let choices = choices.filter(|_| !sensitive).unwrap_or_default();
        // A template may write its default as the value of a choice, which the form knows by its key.
        let default = default.map(|text| match choices.iter().find(|(_, value)| *value == text) {
            Some((shown, _)) => shown.as_str(),
            None => text,
        });
        let description = self.strongest(|definition| definition.options.description.clone());
        let input = Input {
            name: self.name.to_owned(),
            title: hint("alias").or_else(|| in_schema("title")),
            description: description.or_else(|| in_schema("description")),
            tooltip: hint("tooltip"),
            section: hint("section"),
            section_description: hint("sectionDescription"),
            value_type: self.strongest(|definition| definition.value_type).unwrap_or_default(),
            default: default.filter(|_| !sensitive).map(str::to_owned),
            required,
            choices: choices.iter().map(|(shown, _)| (*shown).clone()).collect(),
            multiple: self.any(|definition| definition.options.r#override.multi_select),
            sensitive,
            immutable: self.any(|definition| definition.options.immutable),
            fixed: is_locked || has_no_choice || (hint("disabled").as_deref() == Some("true") && !required),
            ui_schema: schema_part("uischema"),
            schema: schema.filter(|_| !sensitive),
        };
        Some((hint("weight").and_then(|weight| weight.parse().ok()), input))
    }

    /// Returns the choices of the strongest restriction that the weaker restrictions allow too, each as the text
    /// to show and its value. Returns `None` if there is no restriction.
    fn choices(&self) -> Option<Vec<(&String, &String)>> {
        let mut choices: Option<Vec<(&String, &String)>> = None;
        for definition in &self.definitions {
            let rule = &definition.options.r#override;
            let mut keys_and_values: Vec<(&String, &String)> = match rule.r#type {
                OverrideType::Restricted => rule.restricted_values.iter().map(|value| (value, value)).collect(),
                OverrideType::RestrictedKeyValues => rule.restricted_key_values.iter().collect(),
                OverrideType::Allowed | OverrideType::NotAllowed => continue,
            };
            if let Some(weaker) = &choices {
                keys_and_values
                    .retain(|(_, value)| weaker.iter().any(|(key, allowed)| value == key || value == allowed));
            }
            choices = Some(keys_and_values);
        }
        // A key stands for its value only as a variable's whole value, so a list must have the values themselves.
        let is_list = self.any(|definition| definition.options.r#override.multi_select);
        let mut distinct = Vec::new();
        for (key, value) in choices? {
            let choice = (if is_list { value } else { key }, value);
            if !distinct.contains(&choice) {
                distinct.push(choice);
            }
        }
        Some(distinct)
    }

    fn any(&self, test: impl Fn(&Definition<'a>) -> bool) -> bool {
        self.definitions.iter().any(|definition| test(definition))
    }

    fn strongest<T>(&self, read: impl Fn(&Definition<'a>) -> Option<T>) -> Option<T> {
        self.definitions.iter().rev().find_map(|definition| read(definition))
    }
}
