//! Works out which variables, environment variables and files one resource gets, and what their values read.

use std::collections::{BTreeMap, BTreeSet};

use super::VariableRules;
use super::definitions::{Definition, DefinitionKind, Definitions};
use super::precedence::{allowed_overrides, resolve_value};
use super::references::LocatedReference;
use super::sealed::SealedNames;
use crate::base::text::suggest;
use crate::base::{Code, Diagnostic, Origin, graph};
use crate::model::plan::ResolvedVariable;
use crate::model::source::Source;

/// Describes the resource whose values are to be resolved.
pub struct ValueRequest<'r, 'a> {
    pub resource_name: &'r str,
    /// The definitions in the resource's template and in its entry.
    pub own_definitions: &'r Definitions<'a>,
    /// The source folder, which may declare variables of its own, as a module does.
    pub source: Option<&'r Source>,
    /// Whether the resource runs a module or a task. If not, it gets no environment variables or files.
    pub runs_programs: bool,
}

impl<'r, 'a> ValueRequest<'r, 'a> {
    /// Describes a resource that has no source folder and runs no program.
    pub fn variables_only(resource_name: &'r str, own_definitions: &'r Definitions<'a>) -> Self {
        Self {
            resource_name,
            own_definitions,
            source: None,
            runs_programs: false,
        }
    }
}

/// The values of one resource after precedence has been applied.
pub struct ResourceValues<'a> {
    /// The variables. Each comes after the variables that it reads.
    pub variables: Vec<ResolvedVariable>,
    pub env: Vec<ResolvedVariable>,
    pub files: Vec<ResolvedVariable>,
    pub variable_rules: BTreeMap<String, VariableRules>,
    /// Every reference in the resource and in these values.
    pub references: Vec<LocatedReference<'a>>,
}

/// Resolves the values of one resource.
pub struct ValueResolver<'r, 'a> {
    pub request: ValueRequest<'r, 'a>,
    /// The definitions in the environment template and the Environment, which are stronger than the resource's own.
    pub shared_definitions: &'r Definitions<'a>,
    pub sealed_names: SealedNames<'a>,
    /// Where the Environment is written. This is `None` when a template is checked alone. A missing value is then not
    /// an error, because an Environment may supply it.
    pub environment_origin: Option<&'r Origin>,
    /// Receives the index of each shared definition that the resource uses.
    pub used_shared_indexes: &'r mut BTreeSet<usize>,
    pub diagnostics: &'r mut Vec<Diagnostic>,
}

/// A definition that applies to the resource.
struct Candidate<'r, 'a> {
    definition: &'r Definition<'a>,
    /// The index among the shared definitions, or `None` for one of the resource's own definitions.
    shared_index: Option<usize>,
}

/// The candidates for each name, weakest first.
type CandidatesByName<'r, 'a> = BTreeMap<&'a str, Vec<Candidate<'r, 'a>>>;

#[derive(Default)]
struct Candidates<'r, 'a> {
    variables: CandidatesByName<'r, 'a>,
    env: CandidatesByName<'r, 'a>,
    files: CandidatesByName<'r, 'a>,
    /// The variables that the resource's own definitions declare.
    own_variable_names: Vec<String>,
}

/// The result of resolving one name.
enum Outcome {
    Value(ResolvedVariable),
    /// No level gives the name a value.
    Unset,
    /// An error has been reported for the name.
    Failed,
}

/// The variables that a resource uses, before they are put in order.
#[derive(Default)]
struct UsedVariables {
    outcomes: BTreeMap<String, Outcome>,
    /// The names of the variables that each variable reads.
    dependencies: BTreeMap<String, BTreeSet<String>>,
}

impl<'r, 'a> ValueResolver<'r, 'a> {
    /// Resolves every value of the resource. `references` are those in its source, options and tasks.
    pub fn resolve(mut self, mut references: Vec<LocatedReference<'a>>) -> ResourceValues<'a> {
        let candidates = self.collect_candidates();
        let env = self.resolve_each(&candidates.env, &mut references);
        let files = self.resolve_each(&candidates.files, &mut references);
        let used = self.resolve_used_variables(&candidates.variables, candidates.own_variable_names, &mut references);
        if self.environment_origin.is_some() {
            self.check_variable_references(&references, &used, &candidates.variables);
        }
        ResourceValues {
            variables: self.order_variables(used, &candidates.variables),
            env,
            files,
            variable_rules: variable_rules(&candidates.variables),
            references,
        }
    }

    fn collect_candidates(&self) -> Candidates<'r, 'a> {
        let own = self.request.own_definitions.iter().map(|definition| (None, definition));
        let shared = self
            .shared_definitions
            .iter()
            .enumerate()
            .map(|(index, definition)| (Some(index), definition));

        let mut candidates = Candidates::default();
        for (shared_index, definition) in own.chain(shared) {
            if !definition.is_variable() && !self.request.runs_programs {
                continue;
            }
            let by_name = match definition.kind {
                DefinitionKind::Variable => &mut candidates.variables,
                DefinitionKind::Env => &mut candidates.env,
                DefinitionKind::File => &mut candidates.files,
            };
            for name in definition.names_in_resource(self.request.resource_name) {
                by_name.entry(name).or_default().push(Candidate {
                    definition,
                    shared_index,
                });
                if definition.is_variable() && shared_index.is_none() {
                    candidates.own_variable_names.push(name.to_owned());
                }
            }
        }
        candidates
    }

    /// Resolves every name in `by_name`, and returns the values of the names that have one.
    fn resolve_each(
        &mut self,
        by_name: &CandidatesByName<'_, 'a>,
        references: &mut Vec<LocatedReference<'a>>,
    ) -> Vec<ResolvedVariable> {
        let mut values = Vec::new();
        for (name, candidates) in by_name {
            if let Outcome::Value(value) = self.resolve_name(name, candidates, references) {
                values.push(value);
            }
        }
        values
    }

    /// Resolves the variables that the resource or its source declares, and those that it reads, directly or through
    /// another variable. Any other shared variable is left out, so changing it does not affect the resource.
    fn resolve_used_variables(
        &mut self,
        by_name: &CandidatesByName<'_, 'a>,
        own_variable_names: Vec<String>,
        references: &mut Vec<LocatedReference<'a>>,
    ) -> UsedVariables {
        let mut pending: Vec<String> = Vec::new();
        if let Some(source) = self.request.source {
            pending.extend(source.declared_variables.keys().cloned());
        }
        pending.extend(own_variable_names);
        pending.extend(variable_names_in(references));

        let mut used = UsedVariables::default();
        while let Some(name) = pending.pop() {
            if used.outcomes.contains_key(&name) {
                continue;
            }
            let Some(candidates) = by_name.get(name.as_str()) else {
                continue;
            };
            let first_new_reference = references.len();
            let outcome = self.resolve_name(&name, candidates, references);
            let dependencies = variable_names_in(&references[first_new_reference..]);
            pending.extend(dependencies.iter().cloned());
            used.outcomes.insert(name.clone(), outcome);
            used.dependencies.insert(name, dependencies);
        }
        used
    }

    /// Resolves one name, and appends the references in its value to `references`.
    fn resolve_name(
        &mut self,
        name: &str,
        candidates: &[Candidate<'_, 'a>],
        references: &mut Vec<LocatedReference<'a>>,
    ) -> Outcome {
        self.used_shared_indexes
            .extend(candidates.iter().filter_map(|candidate| candidate.shared_index));
        let definitions: Vec<&Definition<'a>> = candidates.iter().map(|candidate| candidate.definition).collect();
        match resolve_value(name, &definitions, self.sealed_names) {
            Ok(Some(resolved)) => {
                references.extend(resolved.references());
                Outcome::Value(resolved.bound)
            }
            Ok(None) => {
                if let Some(origin) = self.environment_origin
                    && let Some(required) = definitions.iter().find(|definition| definition.options.required)
                {
                    let error = required_value_missing(name, required);
                    self.diagnostics.push(error.at(origin.at("/spec/variables")));
                    return Outcome::Failed;
                }
                Outcome::Unset
            }
            Err(error) => {
                self.diagnostics.push(error);
                Outcome::Failed
            }
        }
    }

    /// Reports each reference to a variable that is not declared or has no value.
    fn check_variable_references(
        &mut self,
        references: &[LocatedReference<'a>],
        used: &UsedVariables,
        by_name: &CandidatesByName<'_, 'a>,
    ) {
        for located in references {
            let Some(name) = located.variable_name() else {
                continue;
            };
            let error = match used.outcomes.get(name) {
                None => unknown_variable(name, by_name.keys().copied()),
                Some(Outcome::Unset) => unset_variable(name, self.request.resource_name),
                Some(Outcome::Value(_) | Outcome::Failed) => continue,
            };
            self.diagnostics.push(located.locate(error));
        }
    }

    /// Returns the variables that have a value, each after the variables that it reads. If they read each other in a
    /// cycle, reports that and returns nothing.
    fn order_variables(
        &mut self,
        mut used: UsedVariables,
        by_name: &CandidatesByName<'_, 'a>,
    ) -> Vec<ResolvedVariable> {
        let order = match graph::order(&used.dependencies) {
            Ok(order) => order,
            Err(cycle) => {
                if let Some(strongest) = by_name.get(cycle[0].as_str()).and_then(|candidates| candidates.last()) {
                    let message = format!("variables read each other: {}", graph::show_cycle(&cycle));
                    let error = Diagnostic::error(Code::Cycle, message).help("give one of them a value of its own");
                    self.diagnostics.push(error.at(strongest.definition.anchor()));
                }
                return Vec::new();
            }
        };
        let mut variables = Vec::new();
        for name in order {
            if let Some(Outcome::Value(mut variable)) = used.outcomes.remove(&name) {
                variable.sensitive |= self.source_marks_sensitive(&name);
                variables.push(variable);
            }
        }
        variables
    }

    fn source_marks_sensitive(&self, name: &str) -> bool {
        self.request
            .source
            .is_some_and(|source| source.declared_variables.get(name) == Some(&true))
    }
}

fn variable_names_in(references: &[LocatedReference<'_>]) -> BTreeSet<String> {
    references
        .iter()
        .filter_map(LocatedReference::variable_name)
        .map(str::to_owned)
        .collect()
}

/// Returns the rules of each variable that has any.
fn variable_rules(by_name: &CandidatesByName<'_, '_>) -> BTreeMap<String, VariableRules> {
    let mut rules_by_name = BTreeMap::new();
    for (&name, candidates) in by_name {
        let definitions = || candidates.iter().map(|candidate| candidate.definition);
        let rules = VariableRules {
            limits: definitions().filter_map(allowed_overrides).collect(),
            value_type: definitions().rev().find_map(|definition| definition.value_type),
            sensitive: definitions().any(|definition| definition.sensitive),
        };
        if !rules.limits.is_empty() || rules.value_type.is_some() || rules.sensitive {
            rules_by_name.insert(name.to_owned(), rules);
        }
    }
    rules_by_name
}

/// Builds the error for a variable that is not declared, and suggests a similar name from `declared_names`.
pub fn unknown_variable<'a>(name: &str, declared_names: impl Iterator<Item = &'a str> + Clone) -> Diagnostic {
    let help = suggest(name, declared_names, "add it to `variables`");
    Diagnostic::error(Code::UnknownVariable, format!("the variable `{name}` is not declared")).help(help)
}

fn unset_variable(name: &str, resource_name: &str) -> Diagnostic {
    let message = format!("the resource `{resource_name}` reads `{name}`, which has no value");
    Diagnostic::error(Code::RequiredVariable, message)
        .help("give it a default, or set it in the Environment, its form or `trueup new`")
}

fn required_value_missing(name: &str, required: &Definition<'_>) -> Diagnostic {
    let message = format!("{} requires `{name}`, which has no value", required.level_label);
    let help = format!(
        "add `{{name: {}, value: …}}` to the Environment's `variables`",
        required.name
    );
    Diagnostic::error(Code::RequiredVariable, message).help(help)
}
