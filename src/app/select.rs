use std::collections::BTreeSet;

use crate::base::text::{list, suggest};
use crate::base::{DEFAULT_PROJECT, Diagnostic, EnvId, Result};
use crate::resolve::Generation;

/// The environments that `name` or `project/name` mean, with all of their copies; every one for no names.
pub fn select(generation: &Generation, names: &[String]) -> Result<BTreeSet<EnvId>> {
    if names.is_empty() {
        return Ok(generation.envs.keys().cloned().collect());
    }
    let mut chosen = BTreeSet::new();
    for name in names {
        let exact = EnvId::parse(name, DEFAULT_PROJECT);
        let is_namesake = |id: &&EnvId| {
            (id.name == exact.name || id.declared().name == exact.name)
                && (!name.contains('/') || id.project == exact.project)
        };
        let namesakes: Vec<&EnvId> = generation.envs.keys().filter(is_namesake).collect();
        let projects: BTreeSet<&String> = namesakes.iter().map(|id| &id.project).collect();
        if projects.is_empty() {
            let known: Vec<String> = generation.envs.keys().map(EnvId::to_string).collect();
            let unreadable = generation
                .heads
                .iter()
                .filter(|head| head.opaque)
                .flat_map(|head| &head.diagnostics)
                .find(|found| found.is_error());
            return Err(unreadable.cloned().unwrap_or_else(|| {
                Diagnostic::error("unknown-environment", format!("there is no environment `{name}`")).help(suggest(
                    name,
                    known.iter().map(String::as_str),
                    "correct the name",
                ))
            }));
        }
        if projects.len() > 1 && !projects.contains(&exact.project) {
            return Err(Diagnostic::error("ambiguous-name", format!("several projects have an environment `{name}`"))
                .help(format!("write one of: {}", list(namesakes, 5))));
        }
        chosen.extend(
            namesakes.iter().filter(|id| projects.len() == 1 || id.project == exact.project).map(|id| (*id).clone()),
        );
    }
    Ok(chosen)
}
