//! Reads and checks a HOT (Heat Orchestration Template), its environment files and the files that they refer to.
//!
//! Nothing in this folder does I/O or needs a Heat server, so intake and the offline commands can use all of it.

mod assemble;
mod check;
mod forecast;
mod functions;
mod parameters;
mod property_rules;
mod scope;
mod secrets;
mod stack;
#[cfg(test)]
mod tests;
mod types;
mod yaml;

pub use assemble::{Assembler, Assembly};
pub use check::{Variables, check};
pub use forecast::{Forecast, Forecasts, Impact, REMOVED_MEMBERS, forecast};
pub use parameters::as_text;
pub use scope::Scope;
pub use secrets::is_hidden;
use stack::VERSION_KEY;
pub use stack::{Stack, is_template};

use crate::base::expr::Template;
use crate::base::json::entries;
use crate::base::{Diagnostic, Json, Limits, Origin, RepoPath, Result};
use crate::model::source::gather::{SourceSettings, TemplateFormat, Walk};
use crate::model::spec::{ProviderKind, ProviderOptions};

const FORMAT: TemplateFormat = TemplateFormat {
    options_key: "heat",
    identifying_key: VERSION_KEY,
    is_template,
};

/// No key identifies an environment file, so a file counts as an environment file if it has only these sections.
const ENVIRONMENT_SECTIONS: [&str; 3] = ["resource_registry", "parameters", "parameter_defaults"];

/// Extracts the `template` and `environmentFiles` settings.
pub fn settings(_kind: ProviderKind, options: &ProviderOptions) -> SourceSettings {
    match &options.heat {
        Some(heat) => SourceSettings::for_template(heat.template.clone(), heat.environment_files.clone()),
        None => SourceSettings::default(),
    }
}

/// Gathers and checks a stack's template, its environment files and the files that they refer to.
pub fn gather(walk: &mut Walk<'_>, dir: &RepoPath, settings: &SourceSettings) -> Result<()> {
    let limits = walk.limits();
    let template = walk.find_main_template(settings.template.as_deref(), &FORMAT)?;
    for environment_files in add_environment_files(walk, dir, &settings.environment_files)? {
        let mut load = |path: &RepoPath| walk.add_and_read(path);
        let assembly = Assembler::new(dir, &mut load, limits).assemble(&template, &environment_files)?;
        walk.source.declared_variables = entries(&assembly.stack.template["parameters"])
            .map(|(name, declaration)| (name.clone(), is_hidden(declaration)))
            .collect();
        walk.report_all(check(&assembly, Variables::NotSet));
        for (origin, _) in assembly.templates.iter().chain(&assembly.environments) {
            walk.reject_expressions_outside_yaml(origin);
        }
    }
    Ok(())
}

/// Adds the environment files to the source, and returns the combinations of them that must be checked.
///
/// A name with an expression can select one of several files, and an environment file decides what the resource types
/// mean. Each such file is therefore checked separately, together with the files that have fixed names.
fn add_environment_files(walk: &mut Walk<'_>, dir: &RepoPath, names: &[String]) -> Result<Vec<Vec<RepoPath>>> {
    let mut fixed = Vec::new();
    let mut alternatives = Vec::new();
    for name in names {
        let files = walk.add_named(dir, name, "environmentFiles")?;
        if Template::may_be_in(name) {
            alternatives.extend(files);
        } else {
            fixed.extend(files);
        }
    }
    if alternatives.is_empty() {
        return Ok(vec![fixed]);
    }
    let combinations = alternatives.into_iter().map(|alternative| {
        let mut files = fixed.clone();
        files.push(alternative);
        files
    });
    Ok(combinations.collect())
}

/// Checks one template or environment file on its own. Returns `None` if the file is neither.
pub fn check_file(origin: &Origin, bytes: &[u8], limits: &Limits) -> Result<Option<Vec<Diagnostic>>> {
    let document = match yaml::parse_document(bytes, limits) {
        Ok(document) => document,
        Err(error) if is_template(bytes) => return Err(error),
        Err(_) => return Ok(None),
    };
    let mut assembly = Assembly::default();
    if document.get(VERSION_KEY).is_some() {
        assembly.templates.push((origin.clone(), document));
    } else if is_environment_file(&document) {
        assembly.environments.push((origin.clone(), document));
    } else {
        return Ok(None);
    }
    Ok(Some(check(&assembly, Variables::NotSet)))
}

fn is_environment_file(document: &Json) -> bool {
    entries(document).next().is_some() && entries(document).all(|(key, _)| ENVIRONMENT_SECTIONS.contains(&key.as_str()))
}
