//! Works out what belongs to which project, for access control and for a daemon that serves only some projects.

use std::collections::{BTreeMap, BTreeSet};

use super::Locator;
use crate::base::text::suggest;
use crate::base::{Code, DEFAULT_PROJECT, Diagnostic, RepoPath};
use crate::model::catalog::Branch;
use crate::model::resolve::{Generation, Head, ProjectsByFile, Wanted};
use crate::model::spec::{Body, Kind, Member, SpecId};

/// Returns the members of each Project on the trunk. A Project with an error is left out, and so has no members.
pub fn members_by_project(branches: &[Branch]) -> BTreeMap<String, Vec<Member>> {
    let Some(trunk) = branches.last() else {
        return BTreeMap::new();
    };
    let projects = trunk
        .of_kind(Kind::Project)
        .filter_map(|declared| match &declared.spec.body {
            Body::Project(project) => Some((declared.spec.id.name.clone(), project.members.clone())),
            _ => None,
        });
    projects.collect()
}

/// Returns the projects that use each file that has a diagnostic. `spec_files` has the file that declares each spec.
pub fn projects_by_file(
    heads: &[Head],
    branches: &[Branch],
    spec_files: &BTreeMap<SpecId, RepoPath>,
) -> ProjectsByFile {
    let files_with_diagnostics: BTreeSet<&str> = heads
        .iter()
        .flat_map(|head| &head.diagnostics)
        .filter_map(|diagnostic| diagnostic.file.as_deref())
        .collect();
    let mut projects = ProjectsByFile::new();
    if files_with_diagnostics.is_empty() {
        return projects;
    }
    let mut note_use = |id: &SpecId, file: &str| {
        if files_with_diagnostics.contains(file) {
            let project = id.owning_project();
            projects.entry(file.to_owned()).or_default().insert(project.clone());
        }
    };
    for (id, file) in spec_files {
        note_use(id, file.as_str());
    }
    for branch in branches {
        for (id, declared) in &branch.specs {
            for file in declared.sources.values().flat_map(|source| source.files.keys()) {
                note_use(id, file.as_str());
            }
        }
        for (id, errors) in branch.broken.iter().chain(&branch.refused_versions) {
            for file in errors.iter().filter_map(|error| error.file.as_deref()) {
                note_use(id, file);
            }
        }
    }
    projects
}

/// Restricts a generation to the projects that this daemon serves.
///
/// The environments of other projects are left out. That is not a removal, so their records stay untouched.
pub fn restrict_to(generation: &mut Generation, served_projects: &[String], locator: &mut Locator) {
    let is_served = |project: &str| served_projects.iter().any(|served| served == project);
    let warnings = unknown_project_warnings(generation, served_projects);
    if let Some(trunk) = generation.heads.last_mut() {
        trunk.diagnostics.extend(warnings);
    }
    invalidate_unserved_dependencies(generation, &is_served, locator);
    generation.restrict_to_projects(&is_served, &|projects_of_file| {
        projects_of_file.is_none_or(|projects| projects.iter().any(|project| is_served(project)))
    });
}

fn unknown_project_warnings(generation: &Generation, served_projects: &[String]) -> Vec<Diagnostic> {
    let existing_projects: BTreeSet<&str> = generation
        .envs
        .keys()
        .map(|id| &id.project)
        .chain(generation.members.keys())
        .map(String::as_str)
        .collect();
    served_projects
        .iter()
        .filter(|name| *name != DEFAULT_PROJECT && !existing_projects.contains(name.as_str()))
        .map(|name| {
            let message = format!("`projects` lists `{name}`, which the repository does not have");
            let help = suggest(name, existing_projects.iter().copied(), "correct the config file");
            Diagnostic::warning(Code::UnknownProject, message).help(help)
        })
        .collect()
}

/// Makes a served environment invalid if it waits for an environment whose state only another daemon knows.
fn invalidate_unserved_dependencies(
    generation: &mut Generation,
    is_served: &dyn Fn(&str) -> bool,
    locator: &mut Locator,
) {
    let heads = &mut generation.heads;
    for (id, env) in &mut generation.envs {
        if !is_served(&id.project) {
            continue;
        }
        let Wanted::Present(blueprint) = &env.wanted else {
            continue;
        };
        let Some(unserved) = blueprint.waits_for().find(|upstream| !is_served(&upstream.project)) else {
            continue;
        };
        let message = format!(
            "`{}` waits for `{unserved}`, which this daemon does not serve",
            blueprint.id
        );
        let error = Diagnostic::error(Code::OtherDaemon, message)
            .help("list both projects under one daemon's `projects`")
            .at(blueprint.origin.at("/spec"));
        let mut errors = vec![error];
        locator.locate(&mut errors);
        let trunk_index = heads.len().saturating_sub(1);
        let index = heads
            .iter()
            .position(|head| head.stage == env.stage)
            .unwrap_or(trunk_index);
        if let Some(head) = heads.get_mut(index) {
            head.diagnostics.extend(errors.iter().cloned());
        }
        env.wanted = Wanted::Invalid(errors);
    }
}
