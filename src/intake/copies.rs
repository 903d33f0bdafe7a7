//! From one declared Environment to what it wants on each of its targets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Intake;
use super::environments::Standing;
use crate::base::json::text;
use crate::base::parallel;
use crate::base::{Diagnostic, EnvId, has_errors};
use crate::catalog::{Branch, Catalog, Declared, Ledger};
use crate::record::{EnvMemo, IntakeRecord};
use crate::resolve::{Blueprint, Resolver, Wanted, targets};

/// An environment with one target, or its copy on one of many.
pub struct Member {
    id: EnvId,
    blueprint: Option<Arc<Blueprint>>,
    diagnostics: Vec<Diagnostic>,
}

/// An error is one that hides which members there are.
pub type Resolved = Result<Vec<Member>, Vec<Diagnostic>>;

impl Intake<'_> {
    pub(super) fn resolve_all(
        &self,
        standings: &BTreeMap<EnvId, (usize, Standing)>,
        branches: &[Branch],
        ledger: &Ledger,
        record: &IntakeRecord,
    ) -> BTreeMap<EnvId, Resolved> {
        let (trusting, grants, blank) = (self.trusting, self.check_grants.then_some(self.config), EnvMemo::default());
        let catalog =
            |at: usize| Catalog { ledger, branch: &branches[at], trunk: &branches[branches.len() - 1], trusting };
        let (mut environments, mut copies, mut declared) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for (id, (at, standing)) in standings.iter().filter(|(_, (_, standing))| !matches!(standing, Standing::Gone)) {
            let memo = record.envs.get(id).unwrap_or(&blank);
            let own: Option<&Arc<Declared>> = if let Standing::Declared(own, _) = standing { Some(own) } else { None };
            let placed = own.map(|own| doubts(memo, &branches[*at]).and_then(|()| targets(catalog(*at), &own.spec)));
            let ids: Vec<EnvId> = match &placed {
                Some(Ok(names)) => names.iter().flatten().map(|name| id.on(name)).collect(),
                _ => memo.members.iter().filter(|member| *member != id).cloned().collect(),
            };
            copies.extend((!ids.is_empty()).then(|| (id.clone(), Arc::from(ids))));
            environments.insert(id.clone(), own.cloned());
            if let (Standing::Declared(own, stage), Some(placed)) = (standing, placed) {
                declared.push((id, *at, own, stage, memo, placed));
            }
        }
        let resolved = parallel::map(&declared, |(id, at, own, stage, memo, placed)| {
            let resolver = Resolver { catalog: catalog(*at), grants, environments: &environments, copies: &copies };
            let members =
                copies.get(*id).map_or(std::slice::from_ref(*id), |all: &Arc<[EnvId]>| all).iter().map(|member| {
                    let (blueprint, diagnostics) = resolver.environment(member, own, stage, &memo.uses);
                    Member { id: member.clone(), blueprint: blueprint.map(Arc::new), diagnostics }
                });
            ((*id).clone(), placed.clone().map(|_| members.collect()))
        });
        resolved.into_iter().collect()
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
