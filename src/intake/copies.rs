//! From one declared Environment to what it wants on each of its targets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Intake;
use super::environments::Standing;
use super::recall::Recalled;
use crate::base::json::text;
use crate::base::parallel;
use crate::base::{Diagnostic, EnvId, has_errors};
use crate::catalog::{Branch, Catalog, Declared, Ledger, VersionId};
use crate::record::{EnvMemo, IntakeRecord};
use crate::resolve::{Blueprint, Resolver, Wanted, targets};

/// An environment with one target, or its copy on one of many.
#[derive(Clone)]
pub struct Member {
    pub id: EnvId,
    pub blueprint: Option<Arc<Blueprint>>,
    diagnostics: Vec<Diagnostic>,
}

/// An error is one that hides which members there are.
pub type Resolved = Result<Vec<Member>, Vec<Diagnostic>>;

impl Intake<'_> {
    /// One for each of `standings` that is declared, in their order.
    pub(super) fn resolve_all(
        &mut self,
        standings: &BTreeMap<EnvId, (usize, Standing)>,
        branches: &[Branch],
        ledger: &Ledger,
        record: &IntakeRecord,
    ) -> Vec<Resolved> {
        let (trusting, grants, blank) = (self.trusting, self.check_grants.then_some(self.config), EnvMemo::default());
        let catalog =
            |at: usize| Catalog { ledger, branch: &branches[at], trunk: &branches[branches.len() - 1], trusting };
        let (mut environments, mut copies, mut declared) = (Vec::new(), BTreeMap::new(), Vec::new());
        for (id, (at, standing)) in standings.iter().filter(|(_, (_, standing))| !matches!(standing, Standing::Gone)) {
            let memo = record.envs.get(id).unwrap_or(&blank);
            let own: Option<&Arc<Declared>> = if let Standing::Declared(own, _) = standing { Some(own) } else { None };
            let placed = own.map(|own| doubts(memo, &branches[*at]).and_then(|()| targets(catalog(*at), &own.spec)));
            let ids: Vec<EnvId> = match &placed {
                Some(Ok(names)) => names.iter().flatten().map(|name| id.on(name)).collect(),
                _ => memo.members.iter().filter(|member| *member != id).cloned().collect(),
            };
            let own_copies: Option<Arc<[EnvId]>> = (!ids.is_empty()).then(|| ids.into());
            copies.extend(own_copies.clone().map(|all| (id.clone(), all)));
            environments.push((id.clone(), own.cloned()));
            if let (Standing::Declared(own, stage), Some(placed)) = (standing, placed) {
                let in_use = &memo.uses;
                declared.push(Asked { id, at: *at, own, stage, in_use, copies: own_copies, unplaced: placed.err() });
            }
        }
        let (environments, recall) = (environments.into_iter().collect(), &mut self.cache.recall);
        let resolver =
            |at: usize| Resolver { catalog: catalog(at), grants, environments: &environments, copies: &copies };
        recall.move_to(branches, ledger, trusting);
        let known = declared.iter().map(|one| recall.take(&resolver(one.at), one.own, one.members(), one.in_use));
        let known: Vec<Option<Recalled>> = known.collect();
        let unknown = declared.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(one, _)| one);
        let mut fresh = parallel::map(&Vec::from_iter(unknown), |one| one.resolve(&resolver(one.at))).into_iter();
        let all: Vec<Recalled> = known.into_iter().filter_map(|known| known.or_else(|| fresh.next())).collect();
        let resolved = declared.into_iter().zip(&all);
        let resolved =
            resolved.map(|(one, known)| one.unplaced.map_or_else(|| Ok(known.members.clone()), Err)).collect();
        recall.keep(all);
        resolved
    }
}

/// An Environment that is to be resolved.
struct Asked<'a> {
    id: &'a EnvId,
    at: usize,
    own: &'a Arc<Declared>,
    stage: &'a str,
    in_use: &'a BTreeSet<VersionId>,
    copies: Option<Arc<[EnvId]>>,
    /// Why its targets are not known.
    unplaced: Option<Vec<Diagnostic>>,
}

impl<'a> Asked<'a> {
    fn members(&self) -> &[EnvId] {
        match self.unplaced {
            Some(_) => &[],
            None => self.copies.as_deref().unwrap_or(std::slice::from_ref(self.id)),
        }
    }

    fn resolve(&self, resolver: &Resolver<'a>) -> Recalled {
        let members = self.members().iter().map(|id| {
            let (blueprint, diagnostics) = resolver.environment(id, self.own, self.stage, self.in_use);
            Member { id: id.clone(), blueprint: blueprint.map(Arc::new), diagnostics }
        });
        Recalled::new(resolver, self.own, self.in_use, members.collect())
    }
}

/// A Target or Override that an error now hides must not be taken for removed.
fn doubts(memo: &EnvMemo, branch: &Branch) -> Result<(), Vec<Diagnostic>> {
    let lost = memo.relies.iter().filter(|id| !branch.specs.contains_key(id));
    let errors: Vec<Diagnostic> = lost.flat_map(|id| branch.broken.get(id).unwrap_or(&branch.opaque).clone()).collect();
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

/// What each member wants. `binding` are errors that hold them all.
pub fn settle(
    members: Vec<Member>,
    binding: &[Diagnostic],
    memo: &mut EnvMemo,
    is_first_pass: bool,
    found: &mut Vec<Diagnostic>,
) -> Vec<(EnvId, Wanted)> {
    let ids: BTreeSet<EnvId> = members.iter().map(|member| member.id.clone()).collect();
    if !is_first_pass && !memo.members.is_empty() {
        memo.later.extend(ids.difference(&memo.members).cloned());
    }
    memo.later.retain(|id| ids.contains(id));
    memo.leaving.retain(|id, _| !ids.contains(id));
    memo.members = ids;
    if !has_errors(binding) && members.iter().all(|member| member.blueprint.is_some()) {
        (memo.uses, memo.relies) = Default::default();
    }
    let wants = members.into_iter().map(|Member { id, blueprint, diagnostics }| {
        let errors: Vec<Diagnostic> =
            diagnostics.iter().chain(binding).filter(|found| found.is_error()).cloned().collect();
        found.extend(diagnostics);
        let Some(blueprint) = blueprint.filter(|_| errors.is_empty()) else { return (id, Wanted::Held(errors)) };
        memo.uses.extend(blueprint.uses.iter().cloned());
        memo.relies.extend(blueprint.relies.iter().cloned());
        if id.target().is_none() {
            memo.target = Some(text(&blueprint.roots["target"]["name"]).to_owned());
        }
        (id, Wanted::Present(blueprint))
    });
    wants.collect()
}
