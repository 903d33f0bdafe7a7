//! Turns the environment names that a user typed into environment ids.

use std::collections::BTreeSet;

use crate::base::text::{list, suggest, wildcard};
use crate::base::{Code, DEFAULT_PROJECT, Diagnostic, EnvId, Result};
use crate::model::resolve::Generation;

/// Returns the environments that `names` refer to, or every environment if `names` is empty. A name may be a pattern.
pub fn select(generation: &Generation, names: &[String]) -> Result<BTreeSet<EnvId>> {
    if names.is_empty() {
        return Ok(generation.envs.keys().cloned().collect());
    }
    let mut selected = BTreeSet::new();
    for name in names {
        if name.contains('*') {
            selected.extend(select_by_pattern(generation, name)?);
        } else {
            selected.extend(select_by_name(generation, name)?);
        }
    }
    Ok(selected)
}

/// Returns the environments that match a pattern in which `*` stands for any text. The result is never empty.
///
/// A pattern with no `/` is matched against the names in every project.
fn select_by_pattern(generation: &Generation, pattern: &str) -> Result<BTreeSet<EnvId>> {
    let (project, name) = pattern.split_once('/').unwrap_or(("*", pattern));
    let matches_name = |id: &EnvId| wildcard(name, &id.name) || wildcard(name, &id.declared().name);
    let ids = generation
        .envs
        .keys()
        .filter(|id| wildcard(project, &id.project) && matches_name(id));
    let matches: BTreeSet<EnvId> = ids.cloned().collect();
    if matches.is_empty() {
        return Err(not_found(generation, pattern));
    }
    Ok(matches)
}

/// Returns the environments that `name` or `project/name` refers to. The result is never empty.
///
/// An Environment with several targets has a copy for each. Its plain name selects every copy, and `name@target`
/// selects one. If several projects use a name, the name means the default project's environment.
pub fn select_by_name(generation: &Generation, name: &str) -> Result<BTreeSet<EnvId>> {
    let parsed = EnvId::parse(name, DEFAULT_PROJECT);
    let names_a_project = name.contains('/');
    let mut matches: BTreeSet<EnvId> = generation
        .envs
        .keys()
        .filter(|id| id.name == parsed.name || id.declared().name == parsed.name)
        .filter(|id| !names_a_project || id.project == parsed.project)
        .cloned()
        .collect();
    if matches.is_empty() {
        return Err(not_found(generation, name));
    }

    let projects: BTreeSet<&String> = matches.iter().map(|id| &id.project).collect();
    if projects.len() > 1 {
        if !projects.contains(&parsed.project) {
            let message = format!("several projects have an environment `{name}`");
            return Err(
                Diagnostic::error(Code::AmbiguousName, message).help(format!("write one of: {}", list(&matches, 5)))
            );
        }
        matches.retain(|id| id.project == parsed.project);
    }
    Ok(matches)
}

/// Explains why nothing matches `name`. If part of a branch could not be read, the environment may be declared in that
/// part, so the read error is returned.
fn not_found(generation: &Generation, name: &str) -> Diagnostic {
    let read_error = generation
        .heads
        .iter()
        .filter(|head| head.is_incomplete)
        .flat_map(|head| &head.diagnostics)
        .find(|diagnostic| diagnostic.is_error());
    if let Some(error) = read_error {
        return error.clone();
    }
    let existing_names: Vec<String> = generation.envs.keys().map(EnvId::to_string).collect();
    let help = suggest(name, existing_names.iter().map(String::as_str), "correct the name");
    Diagnostic::error(Code::UnknownEnvironment, format!("there is no environment `{name}`")).help(help)
}
