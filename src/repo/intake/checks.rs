//! Checks what no single spec file can show: projects, policies, stages, unused Overrides and dependency cycles.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Intake;
use crate::base::text::suggest;
use crate::base::{Blobs, Code, DEFAULT_PROJECT, Diagnostic, EnvId, graph};
use crate::model::catalog::Branch;
use crate::model::resolve::{Wanted, WantedEnv};
use crate::model::spec::{Body, Kind, PolicySubject, Spec, normalised};
use crate::rules::policy::Policies;

impl Intake<'_> {
    /// Checks every spec, except the Policies themselves, against the Policies that cover specs.
    pub(super) fn check_policies(&self, branches: &mut [Branch], policies: &[Arc<Spec>], blobs: &dyn Blobs) {
        let policies = Policies::compile(PolicySubject::Specs, policies);
        if policies.is_empty() {
            return;
        }
        for branch in branches {
            let specs: Vec<Arc<Spec>> = branch.specs.values().map(|declared| declared.spec.clone()).collect();
            for spec in specs.iter().filter(|spec| spec.id.kind != Kind::Policy) {
                let document = normalised(spec, blobs, &self.config.limits).unwrap_or_default();
                let stage = document["spec"]["stage"].as_str().unwrap_or(&branch.stage);
                let violations = policies
                    .check(&document, &spec.id.project, stage)
                    .into_iter()
                    .map(|(violation, pointer)| violation.at(spec.origin.at(pointer)))
                    .collect();
                branch.report(&spec.id, violations);
            }
        }
    }

    /// Checks each Environment's `stage` against the stages in the config file.
    pub(super) fn check_stages(&self, branches: &mut [Branch]) {
        for branch in branches {
            let mut problems = Vec::new();
            for declared in branch.of_kind(Kind::Environment) {
                let spec = &declared.spec;
                if let Body::Environment(environment) = &spec.body
                    && let Some(problem) = self.stage_problem(environment.stage.as_deref())
                {
                    problems.push((spec.id.clone(), problem.at(spec.origin.at("/spec/stage"))));
                }
            }
            for (id, problem) in problems {
                branch.report(&id, problem.into());
            }
        }
    }

    fn stage_problem(&self, stage: Option<&str>) -> Option<Diagnostic> {
        let stage_names = || self.config.stages.iter().map(|stage| stage.name.as_str());
        match (stage, self.config.stages.len()) {
            (Some(_), 0) if self.check_grants => {
                let message = "`stage` has no effect: the config file lists no stages";
                let help = "every Environment is read from the default branch";
                Some(Diagnostic::warning(Code::IgnoredKey, message).help(help))
            }
            (None, 2..) => {
                let message = "an Environment needs `stage` when there are several";
                let help = suggest("", stage_names(), "add it");
                Some(Diagnostic::error(Code::MissingKey, message).help(help))
            }
            (Some(stage), 1..) if !stage_names().any(|name| name == stage) => {
                let message = format!("there is no stage `{stage}`");
                let help = suggest(stage, stage_names(), "use one from the config file");
                Some(Diagnostic::error(Code::UnknownStage, message).help(help))
            }
            _ => None,
        }
    }
}

/// Checks that every spec is in a declared project, if the trunk declares any Project at all.
///
/// Without this check, a typo in a project's name would create a second environment.
pub fn check_projects(branches: &mut [Branch]) {
    let Some(trunk) = branches.last().filter(|trunk| trunk.unreadable.is_empty()) else {
        return;
    };
    let projects: BTreeSet<String> = trunk
        .specs
        .keys()
        .chain(trunk.broken.keys())
        .filter(|id| id.kind == Kind::Project)
        .map(|id| id.name.clone())
        .collect();
    if projects.is_empty() {
        return;
    }
    for branch in branches {
        let in_unknown_project: Vec<Arc<Spec>> = branch
            .specs
            .values()
            .map(|declared| &declared.spec)
            .filter(|spec| spec.id.project != DEFAULT_PROJECT && !projects.contains(&spec.id.project))
            .cloned()
            .collect();
        for spec in in_unknown_project {
            let project = &spec.id.project;
            let error = Diagnostic::error(
                Code::UnknownProject,
                format!("the trunk declares no Project `{project}`"),
            )
            .help(suggest(project, projects.iter().map(String::as_str), "declare it"))
            .at(spec.origin.at("/metadata/project"));
            // The spec may be meant for another project, where it must not count as removed.
            branch.unreadable.push(error.clone());
            branch.report(&spec.id, error.into());
        }
    }
}

/// Warns about each Override that applies to no resource, because a typo in a selector would otherwise go unnoticed.
pub fn check_overrides(branches: &mut [Branch], envs: &BTreeMap<EnvId, WantedEnv>) {
    let Some(trunk) = branches.last_mut() else { return };
    if trunk.of_kind(Kind::Override).next().is_none() {
        return;
    }
    let mut used = BTreeSet::new();
    for env in envs.values() {
        match &env.wanted {
            Wanted::Present(blueprint) => used.extend(&blueprint.targets_and_overrides),
            // An environment without a blueprint might use any Override.
            Wanted::Invalid(_) | Wanted::Kept => return,
            Wanted::Removed(_) => {}
        }
    }
    let warnings: Vec<Diagnostic> = trunk
        .of_kind(Kind::Override)
        .map(|declared| &declared.spec)
        .filter(|spec| !used.contains(&spec.id))
        .map(|spec| {
            Diagnostic::warning(Code::UnusedOverride, format!("{} applies to no resource", spec.id))
                .help("check its `resource.selector`, `placement` and `type`")
                .at(spec.origin.at("/spec/resource"))
        })
        .collect();
    trunk.diagnostics.extend(warnings);
}

/// Makes every environment in a dependency cycle invalid, and returns each of them with its error.
pub fn invalidate_cycles(envs: &mut BTreeMap<EnvId, WantedEnv>) -> Vec<(EnvId, Diagnostic)> {
    let mut dependencies: BTreeMap<EnvId, BTreeSet<EnvId>> = BTreeMap::new();
    for (id, env) in envs.iter() {
        if let Wanted::Present(blueprint) = &env.wanted {
            let awaited: BTreeSet<EnvId> = blueprint.waits_for().collect();
            if !awaited.is_empty() {
                dependencies.insert(id.clone(), awaited);
            }
        }
    }
    let mut errors = Vec::new();
    while let Err(cycle) = graph::order(&dependencies) {
        // A cycle starts and ends with the same environment.
        for id in &cycle[1..] {
            dependencies.remove(id);
            if let Some(env) = envs.get_mut(id)
                && let Wanted::Present(blueprint) = &env.wanted
            {
                let message = format!("environments wait for each other: {}", graph::show_cycle(&cycle));
                let error = Diagnostic::error(Code::Cycle, message)
                    .help("remove a `dependsOn`, a `promotion.after` or a resource of `kind: environment`")
                    .at(blueprint.origin.at("/spec/dependsOn"));
                env.wanted = Wanted::Invalid(error.clone().into());
                errors.push((id.clone(), error));
            }
        }
    }
    errors
}
