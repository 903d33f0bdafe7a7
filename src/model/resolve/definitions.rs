//! Collects the definitions of variables, environment variables and files from the levels that can set them.
//!
//! A level is one place that lists definitions, such as a ConfigContext, a template or the Environment. Levels are
//! added from the weakest to the strongest, and `precedence` picks the definition that wins.

use std::sync::Arc;

use crate::base::Anchor;
use crate::base::text::wildcard;
use crate::model::spec::{ContextFile, EnvVar, Spec, ValueType, Variable, VariableOptions};

/// A selector that starts with this prefix sends a value to hooks and not to resources.
pub const HOOK_SELECTOR_PREFIX: &str = "hook.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DefinitionKind {
    Variable,
    Env,
    File,
}

/// A place in a spec that lists definitions.
pub struct Level<'a> {
    /// What messages call the level, such as "ConfigContext `base`".
    pub label: Arc<str>,
    pub spec: &'a Spec,
    /// The JSON pointer of the map that contains the lists, such as `/spec`.
    pub pointer: String,
}

impl<'a> Level<'a> {
    /// Returns the level for the lists that are directly under a spec's `spec` key.
    pub fn of_spec(spec: &'a Spec) -> Self {
        Self {
            label: spec.id.to_string().into(),
            spec,
            pointer: "/spec".into(),
        }
    }
}

/// A variable, environment variable or file, as one level defines it.
#[derive(Clone)]
pub struct Definition<'a> {
    pub kind: DefinitionKind,
    pub name: &'a str,
    pub value: Option<&'a str>,
    pub value_type: Option<ValueType>,
    pub options: &'a VariableOptions,
    pub sensitive: bool,
    /// The definition's selectors. A definition without any inherits those of weaker levels' definitions of its name.
    pub selectors: Vec<&'a str>,
    /// What messages call the level that the definition belongs to.
    pub level_label: Arc<str>,
    pub spec: &'a Spec,
    /// The JSON pointer of the list that contains the definition.
    list_pointer: Arc<str>,
    index_in_list: usize,
}

impl<'a> Definition<'a> {
    /// Returns the place where the definition is written.
    pub fn anchor(&self) -> Anchor {
        self.spec
            .origin
            .at(format!("{}/{}", self.list_pointer, self.index_in_list))
    }

    pub fn is_variable(&self) -> bool {
        self.kind == DefinitionKind::Variable
    }

    /// Returns whether the definition is in a ConfigContext spec, as opposed to a context that is written inline.
    pub fn is_from_config_context(&self) -> bool {
        self.level_label.starts_with("ConfigContext")
    }

    /// Returns the names under which a resource receives the definition. Without selectors, every resource receives it
    /// under its own name.
    pub fn names_in_resource(&self, resource_name: &str) -> impl Iterator<Item = &'a str> {
        let selected_names = self
            .selectors
            .iter()
            .filter_map(move |selector| ResourceSelector::parse(selector)?.name_in(resource_name, self.name));
        let own_name = self.selectors.is_empty().then_some(self.name);
        selected_names.chain(own_name)
    }

    /// Returns the names under which the `hook.POINT.TASK.INPUT` selectors send the definition to a task.
    pub fn names_in_hook(&self, point: &str, task_name: &str) -> impl Iterator<Item = &'a str> {
        self.selectors.iter().filter_map(move |selector| {
            // The name of a hook point can contain dots, so split from the right.
            let (patterns, input_name) = selector.strip_prefix(HOOK_SELECTOR_PREFIX)?.rsplit_once('.')?;
            let (point_pattern, task_pattern) = patterns.rsplit_once('.')?;
            if !wildcard(&point_pattern.to_lowercase(), &point.to_lowercase()) || !wildcard(task_pattern, task_name) {
                return None;
            }
            Some(if input_name == "*" { self.name } else { input_name })
        })
    }
}

/// A selector of the form `resource.NAME.VARIABLE`.
#[derive(Clone, Copy)]
pub struct ResourceSelector<'s> {
    resource_pattern: &'s str,
    /// The variable that receives the value. `*` keeps the name that the value was defined with.
    pub variable: &'s str,
}

impl<'s> ResourceSelector<'s> {
    /// Parses a selector. Returns `None` if it has any other form.
    pub fn parse(selector: &'s str) -> Option<Self> {
        let path = selector
            .strip_prefix("resource.")
            .or_else(|| selector.strip_prefix("resources."))?;
        let (resource_pattern, variable) = path.rsplit_once('.')?;
        Some(Self {
            resource_pattern,
            variable,
        })
    }

    pub fn matches(self, resource_name: &str) -> bool {
        wildcard(self.resource_pattern, resource_name)
    }

    /// Returns the name under which a resource receives a value that was defined as `defined_name`. Returns `None` if
    /// the selector does not match the resource.
    pub fn name_in(self, resource_name: &str, defined_name: &'s str) -> Option<&'s str> {
        if !self.matches(resource_name) {
            return None;
        }
        Some(if self.variable == "*" {
            defined_name
        } else {
            self.variable
        })
    }
}

/// The definitions of several levels, from the weakest to the strongest.
#[derive(Clone, Default)]
pub struct Definitions<'a>(Vec<Definition<'a>>);

/// The keys that `Variable`, `EnvVar` and `ContextFile` have in common.
struct ListEntry<'a> {
    name: &'a str,
    value: Option<&'a str>,
    value_type: Option<ValueType>,
    options: &'a VariableOptions,
    /// The `sensitive` key beside `options`, which only environment variables and files have.
    sensitive: bool,
}

impl<'a> Definitions<'a> {
    pub fn iter(&self) -> impl Iterator<Item = &Definition<'a>> + Clone {
        self.0.iter()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Adds a definition that is stronger than all the others.
    pub fn push(&mut self, definition: Definition<'a>) {
        self.0.push(definition);
    }

    pub fn add_variables(&mut self, level: &Level<'a>, variables: &'a [Variable]) {
        let entries = variables.iter().map(|variable| ListEntry {
            name: &variable.name,
            value: variable.value.as_deref(),
            value_type: variable.value_type,
            options: &variable.options,
            sensitive: false,
        });
        self.add_list(DefinitionKind::Variable, level, "variables", entries);
    }

    /// Adds environment variables. `list_key` is `envVars` in an Environment and `envs` in a context.
    pub fn add_envs(&mut self, level: &Level<'a>, list_key: &str, envs: &'a [EnvVar]) {
        let entries = envs.iter().map(|env| ListEntry {
            name: &env.key,
            value: env.value.as_deref(),
            value_type: None,
            options: &env.options,
            sensitive: env.sensitive,
        });
        self.add_list(DefinitionKind::Env, level, list_key, entries);
    }

    pub fn add_files(&mut self, level: &Level<'a>, files: &'a [ContextFile]) {
        let entries = files.iter().map(|file| ListEntry {
            name: &file.name,
            value: file.data.as_deref(),
            value_type: None,
            options: &file.options,
            sensitive: file.sensitive,
        });
        self.add_list(DefinitionKind::File, level, "files", entries);
    }

    fn add_list(
        &mut self,
        kind: DefinitionKind,
        level: &Level<'a>,
        list_key: &str,
        entries: impl ExactSizeIterator<Item = ListEntry<'a>>,
    ) {
        if entries.len() == 0 {
            return;
        }
        let list_pointer: Arc<str> = format!("{}/{list_key}", level.pointer).into();
        // Collect these first, because the entries of one list do not inherit selectors from each other.
        let weaker_selectors: Vec<(&str, Vec<&str>)> = self
            .iter()
            .filter(|weaker| weaker.kind == kind && !weaker.selectors.is_empty())
            .map(|weaker| (weaker.name, weaker.selectors.clone()))
            .collect();

        for (index_in_list, entry) in entries.enumerate() {
            let mut selectors: Vec<&str> = entry.options.all_selectors().map(String::as_str).collect();
            if selectors.is_empty() {
                for (name, inherited) in &weaker_selectors {
                    if *name == entry.name {
                        selectors.extend(inherited);
                    }
                }
            }
            self.push(Definition {
                kind,
                name: entry.name,
                value: entry.value,
                value_type: entry.value_type,
                options: entry.options,
                sensitive: entry.sensitive || entry.options.is_sensitive(),
                selectors,
                level_label: level.label.clone(),
                spec: level.spec,
                list_pointer: list_pointer.clone(),
                index_in_list,
            });
        }
    }
}
