//! What belongs to which project: for its members, and for a daemon that serves only some.

use std::collections::{BTreeMap, BTreeSet};

use super::Locator;
use crate::base::text::suggest;
use crate::base::{DEFAULT_PROJECT, Diagnostic, RepoPath};
use crate::catalog::Branch;
use crate::resolve::{Generation, Head, Homes, Wanted};
use crate::spec::{Body, Kind, Member, SpecId};

/// A Project that has an error has none.
pub fn members(branches: &[Branch]) -> BTreeMap<String, Vec<Member>> {
    let declared = branches.last().into_iter().flat_map(|trunk| trunk.of_kind(Kind::Project));
    let projects = declared.filter_map(|declared| match &declared.spec.body {
        Body::Project(project) => Some((declared.spec.id.name.clone(), project.members.clone())),
        _ => None,
    });
    projects.collect()
}

pub fn homes(heads: &[Head], branches: &[Branch], files: &BTreeMap<SpecId, RepoPath>) -> Homes {
    let diagnostics = heads.iter().flat_map(|head| &head.diagnostics);
    let troubled: BTreeSet<&str> = diagnostics.filter_map(|found| found.file.as_deref()).collect();
    let mut homes = Homes::new();
    if troubled.is_empty() {
        return homes;
    }
    let sources = branches.iter().flat_map(|branch| &branch.specs).flat_map(|(id, declared)| {
        declared.sources.values().flat_map(|source| source.files.keys()).map(move |file| (id, file.as_str()))
    });
    let broken = branches.iter().flat_map(|branch| branch.broken.iter().chain(&branch.refused));
    let broken = broken.flat_map(|(id, errors)| errors.iter().filter_map(move |one| Some((id, one.file.as_deref()?))));
    let all = files.iter().map(|(id, file)| (id, file.as_str())).chain(sources).chain(broken);
    for (id, file) in all.filter(|(_, file)| troubled.contains(file)) {
        let project = if id.kind == Kind::Project { &id.name } else { &id.project };
        homes.entry(file.to_owned()).or_default().insert(project.clone());
    }
    homes
}

/// The others' environments are left out, which is no removal: what was recorded of them stays, untouched.
pub fn keep_share(generation: &mut Generation, projects: &[String], locator: &mut Locator) {
    let is_ours = |project: &str| projects.iter().any(|own| own == project);
    let known: BTreeSet<&str> =
        generation.envs.keys().map(|id| &id.project).chain(generation.members.keys()).map(String::as_str).collect();
    let unknown =
        projects.iter().filter(|name| *name != DEFAULT_PROJECT && !known.contains(name.as_str())).map(|name| {
            Diagnostic::warning(
                "unknown-project",
                format!("`projects` lists `{name}`, which the repository does not have"),
            )
            .help(suggest(name, known.iter().copied(), "correct the operator's file"))
        });
    let mut found: Vec<(Option<String>, Diagnostic)> = unknown.map(|warning| (None, warning)).collect();
    for want in generation.envs.iter_mut().filter(|(id, _)| is_ours(&id.project)).map(|(_, want)| want) {
        let Wanted::Present(blueprint) = &want.wanted else { continue };
        let mut others = blueprint.waits_for();
        let Some(other) = others.find(|other| !is_ours(&other.project)) else { continue };
        drop(others);
        let message = format!("`{}` waits for `{other}`, which this daemon does not serve", blueprint.id);
        let error = Diagnostic::error("other-daemon", message).help("list both projects under one daemon's `projects`");
        let mut errors = vec![error.at(blueprint.origin.at("/spec"))];
        locator.locate(&mut errors);
        found.push((Some(want.stage.clone()), errors[0].clone()));
        want.wanted = Wanted::Held(errors);
    }
    for (stage, diagnostic) in found {
        let own = generation.heads.iter().position(|head| Some(&head.stage) == stage.as_ref());
        let at = own.unwrap_or(generation.heads.len().saturating_sub(1));
        generation.heads.get_mut(at).into_iter().for_each(|head| head.diagnostics.push(diagnostic.clone()));
    }
    generation.narrow(&is_ours, &|home| home.is_none_or(|home| home.iter().any(|project| is_ours(project))));
}
