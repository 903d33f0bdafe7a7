//! Which branch speaks for each environment, and what it wants. In doubt an environment is held, never removed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Input, Intake, parallel};
use crate::base::text::suggest;
use crate::base::{Diagnostic, EnvId, graph};
use crate::catalog::{Branch, Catalog, Declared, Ledger};
use crate::record::IntakeRecord;
use crate::resolve::{Blueprint, Caution, Resolver, Want, Wanted};
use crate::spec::{Body, Kind, SpecId};

/// Removing more than this many environments at once always waits.
const MANY: usize = 3;

enum Standing {
    Declared(Arc<Declared>),
    Held(Vec<Diagnostic>),
    /// Its own branch does not declare it, and another does.
    Elsewhere,
    Gone,
}

impl Intake<'_> {
    pub(super) fn settle_environments(
        &self,
        branches: &mut [Branch],
        inputs: &[Input],
        ledger: &Ledger,
        record: &mut IntakeRecord,
        existing: &BTreeSet<EnvId>,
    ) -> BTreeMap<EnvId, Want> {
        self.check_stages(branches);
        let declared = branches
            .iter()
            .flat_map(|branch| branch.specs.keys().chain(branch.broken.keys()))
            .filter(|id| id.kind == Kind::Environment);
        let mut ids: BTreeSet<EnvId> = declared.map(|id| EnvId::new(&id.project, &id.name)).collect();
        ids.extend(existing.iter().chain(record.envs.keys()).cloned());
        let mut standings: BTreeMap<EnvId, (usize, Standing)> = BTreeMap::new();
        for id in ids {
            let last_stage = record.envs.get(&id).and_then(|memo| memo.stage.as_deref());
            let own = branches.iter().position(|branch| Some(branch.stage.as_str()) == last_stage);
            let (at, standing) = self.standing(&id, own, branches);
            // One that is newly gone may have a first run under way, and no record yet.
            let has_run = existing.contains(&id)
                || record.envs.get(&id).is_some_and(|memo| memo.stage.is_some() && !memo.removed);
            let is_declared = || branches.iter().any(|branch| branch.declares(&spec_id(&id)));
            match standing {
                Standing::Elsewhere | Standing::Gone if !has_run => drop(record.envs.remove(&id)),
                Standing::Held(_) if !has_run && !is_declared() => drop(record.envs.remove(&id)),
                standing => drop(standings.insert(id, (at, standing))),
            }
        }
        let staying = standings.iter().filter(|(_, (_, standing))| !matches!(standing, Standing::Gone));
        let environments: BTreeMap<EnvId, Option<Arc<Declared>>> = staying
            .map(|(id, (_, standing))| {
                (id.clone(), if let Standing::Declared(declared) = standing { Some(declared.clone()) } else { None })
            })
            .collect();
        let many_gone = standings.len() - environments.len() > MANY;

        let mut resolved = self.resolve_all(&standings, &environments, branches, ledger, record);
        let mut wants = BTreeMap::new();
        let mut found: Vec<(usize, Diagnostic)> = Vec::new();
        for (id, (at, standing)) in &standings {
            let (branch, trunk) = (&branches[*at], &branches[branches.len() - 1]);
            let first_pass = !record.past_first_pass;
            let memo = record
                .envs
                .entry(id.clone())
                .or_insert_with(|| crate::record::EnvMemo { first_pass, ..Default::default() });
            let mut stage = memo.stage.clone().unwrap_or_else(|| branch.stage.clone());
            memo.removed = matches!(standing, Standing::Gone);
            let is_declared = branch.declares(&spec_id(id));
            if !is_declared && inputs.iter().any(|input| input.rewritten) {
                memo.caution = Some(Caution::HistoryRewritten);
            } else if !is_declared && branches.iter().any(|branch| branch.hides_specs) {
                memo.caution = Some(Caution::Hidden);
            }
            let wanted = match standing {
                Standing::Declared(declared) => {
                    stage = self.stage_of(declared).unwrap_or(&branch.stage).to_owned();
                    let (blueprint, mut diagnostics) = resolved.remove(id).unwrap_or_default();
                    diagnostics.extend(binding_everything(trunk, inputs, &id.project));
                    let errors: Vec<Diagnostic> =
                        diagnostics.iter().filter(|found| found.is_error()).cloned().collect();
                    found.extend(diagnostics.into_iter().map(|diagnostic| (*at, diagnostic)));
                    (memo.stage, memo.caution) = (Some(stage.clone()), None);
                    match blueprint.filter(|_| errors.is_empty()) {
                        Some(blueprint) => {
                            memo.uses = blueprint.uses.clone();
                            Wanted::Present(blueprint)
                        }
                        None => Wanted::Held(errors),
                    }
                }
                Standing::Held(errors) => Wanted::Held(errors.clone()),
                Standing::Elsewhere => {
                    let notice = Diagnostic::notice(
                        "environment-kept",
                        format!("the branch of `{stage}` no longer declares `{id}`, so it stays as it is"),
                    );
                    found.push((*at, notice.help("to remove it, delete it from every stage's branch")));
                    Wanted::Kept
                }
                Standing::Gone => {
                    memo.caution = memo.caution.or(many_gone.then_some(Caution::ManyRemoved));
                    Wanted::Removed(memo.caution)
                }
            };
            if is_declared && matches!(wanted, Wanted::Held(_)) {
                memo.caution = (!branch.disposable.contains(&spec_id(id))).then_some(Caution::LastHeld);
            }
            wants.insert(id.clone(), Want { stage, wanted, first_pass: memo.first_pass });
        }
        for (id, error) in hold_cycles(&mut wants) {
            found.push((standings[&id].0, error));
        }
        found.into_iter().for_each(|(at, diagnostic)| branches[at].diagnostics.push(diagnostic));
        record.past_first_pass |= branches.iter().all(|branch| branch.opaque.is_empty());
        wants
    }

    fn resolve_all(
        &self,
        standings: &BTreeMap<EnvId, (usize, Standing)>,
        environments: &BTreeMap<EnvId, Option<Arc<Declared>>>,
        branches: &[Branch],
        ledger: &Ledger,
        record: &IntakeRecord,
    ) -> BTreeMap<EnvId, (Option<Arc<Blueprint>>, Vec<Diagnostic>)> {
        let declared = standings.iter().filter_map(|(id, (at, standing))| {
            let Standing::Declared(declared) = standing else { return None };
            Some((id, &branches[*at], declared, self.stage_of(declared).unwrap_or(&branches[*at].stage)))
        });
        let (trusting, grants, nothing) = (self.trusting, self.check_grants.then_some(self.config), BTreeSet::new());
        let resolved = parallel::map(&declared.collect::<Vec<_>>(), |(id, branch, declared, stage)| {
            let catalog = Catalog { ledger, branch, trunk: &branches[branches.len() - 1], trusting };
            let in_use = record.envs.get(id).map_or(&nothing, |memo| &memo.uses);
            let (blueprint, diagnostics) =
                Resolver { catalog, grants, environments }.environment(declared, stage, in_use);
            ((*id).clone(), (blueprint.map(Arc::new), diagnostics))
        });
        resolved.into_iter().collect()
    }

    /// `own` is the branch that spoke for it last. Later stages are asked first, so an earlier one cannot claim it.
    fn standing(&self, id: &EnvId, own: Option<usize>, branches: &[Branch]) -> (usize, Standing) {
        let key = spec_id(id);
        for (at, branch) in branches.iter().enumerate().rev() {
            match (branch.specs.get(&key), branch.broken.get(&key)) {
                (Some(declared), _)
                    if self.any_stage || self.stage_of(declared).is_none_or(|stage| stage == branch.stage) =>
                {
                    return (at, Standing::Declared(declared.clone()));
                }
                (None, Some(errors)) if own.is_none_or(|own| own == at) => return (at, Standing::Held(errors.clone())),
                (None, None) if own == Some(at) => break,
                _ => {}
            }
        }
        let at = own.unwrap_or(branches.len() - 1);
        let is_declared = branches.iter().any(|branch| branch.declares(&key));
        let doubts = if is_declared { &branches[at..=at] } else { branches };
        match doubts.iter().find(|branch| !branch.opaque.is_empty()).filter(|_| own.is_some() || !is_declared) {
            Some(unreadable) => (at, Standing::Held(unreadable.opaque.clone())),
            None if is_declared => (at, Standing::Elsewhere),
            None => (at, Standing::Gone),
        }
    }

    /// `None` where the key decides nothing, since the operator lists no stages.
    fn stage_of<'d>(&self, declared: &'d Declared) -> Option<&'d str> {
        let Body::Environment(environment) = &declared.spec.body else { return None };
        environment.stage.as_deref().filter(|_| !self.config.stages.is_empty() || !self.check_grants)
    }

    fn check_stages(&self, branches: &mut [Branch]) {
        let stages = || self.config.stages.iter().map(|stage| stage.name.as_str());
        for branch in branches {
            let problems = branch.of_kind(Kind::Environment).filter_map(|declared| {
                let Body::Environment(environment) = &declared.spec.body else { return None };
                let problem = match (environment.stage.as_deref(), stages().count()) {
                    (Some(_), 0) if self.check_grants => {
                        Diagnostic::warning("ignored-key", "`stage` has no effect: the operator's file lists no stages")
                            .help("every Environment is read from the default branch")
                    }
                    (None, 2..) => {
                        Diagnostic::error("missing-key", "an Environment needs `stage` when there are several")
                            .help(suggest("", stages(), "add it"))
                    }
                    (Some(stage), 1..) if !stages().any(|known| known == stage) => Diagnostic::error(
                        "unknown-stage",
                        format!("there is no stage `{stage}`"),
                    )
                    .help(suggest(stage, stages(), "use one from the operator's file")),
                    _ => return None,
                };
                Some((declared.spec.id.clone(), problem.at(declared.spec.origin.at("/spec/stage"))))
            });
            problems.collect::<Vec<_>>().into_iter().for_each(|(id, problem)| branch.report(&id, problem.into()));
        }
    }
}

fn spec_id(id: &EnvId) -> SpecId {
    SpecId::new(Kind::Environment, &id.project, &id.name)
}

/// A policy that cannot be read must not be taken for no policy.
fn binding_everything(trunk: &Branch, inputs: &[Input], project: &str) -> Vec<Diagnostic> {
    let first = SpecId::new(Kind::Policy, "", "");
    let policies = trunk.broken.range(first..).take_while(|(id, _)| id.kind == Kind::Policy);
    let policies = policies.filter(|(id, _)| [crate::base::DEFAULT_PROJECT, project].contains(&id.project.as_str()));
    policies
        .flat_map(|(_, errors)| errors.clone())
        .chain(inputs.last().and_then(|trunk| trunk.tree.clone().err()))
        .collect()
}

fn hold_cycles(wants: &mut BTreeMap<EnvId, Want>) -> Vec<(EnvId, Diagnostic)> {
    let mut needs: BTreeMap<EnvId, BTreeSet<EnvId>> = BTreeMap::new();
    for (id, want) in wants.iter() {
        if let Wanted::Present(blueprint) = &want.wanted {
            let others: BTreeSet<EnvId> =
                blueprint.depends_on.iter().cloned().chain(blueprint.promoted_after()).collect();
            needs.extend((!others.is_empty()).then(|| (id.clone(), others)));
        }
    }
    let mut errors = Vec::new();
    while let Err(cycle) = graph::order(&needs) {
        for id in &cycle[1..] {
            needs.remove(id);
            let Some(Want { wanted, .. }) = wants.get_mut(id) else { continue };
            let Wanted::Present(blueprint) = wanted else { continue };
            let error =
                Diagnostic::error("cycle", format!("environments wait for each other: {}", graph::show_cycle(&cycle)))
                    .help("remove a `dependsOn`, a `promotion.after` or a resource of `kind: environment`")
                    .at(blueprint.origin.at("/spec/dependsOn"));
            *wanted = Wanted::Held(error.clone().into());
            errors.push((id.clone(), error));
        }
    }
    errors
}
