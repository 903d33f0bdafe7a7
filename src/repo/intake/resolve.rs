//! Resolves each declared Environment into a blueprint for each of its members, reusing cached blueprints.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Intake;
use super::blueprint_cache::ResolvedEnvironment;
use super::presence::{Decisions, StagedSpec};
use crate::base::{Diagnostic, EnvId, parallel};
use crate::model::catalog::{Branch, Catalog, Declared, Ledger, VersionId};
use crate::model::record::{EnvIntakeRecord, IntakeRecord};
use crate::model::resolve::{Blueprint, Resolver, targets};
use crate::model::spec::Spec;
use crate::provider;
use crate::rules::presence::{Presence, errors_hiding};

/// The result of resolving an Environment with one target, or one copy of an Environment with several.
#[derive(Clone)]
pub struct Member {
    pub id: EnvId,
    /// The blueprint, or `None` if an error prevented it.
    pub blueprint: Option<Arc<Blueprint>>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Member {
    /// Resolves one member. `versions_in_use` are the template versions that the Environment runs already.
    pub fn resolve<'a>(
        resolver: &Resolver<'a>,
        id: &EnvId,
        declared: &'a Arc<Declared>,
        stage: &'a str,
        versions_in_use: &BTreeSet<VersionId>,
    ) -> Self {
        let (blueprint, diagnostics) = resolver.environment(id, declared, stage, versions_in_use);
        Self {
            id: id.clone(),
            blueprint: blueprint.map(Arc::new),
            diagnostics,
        }
    }
}

/// The members of an Environment, or the errors that hide which members it has.
pub type Resolution = Result<Vec<Member>, Vec<Diagnostic>>;

/// The ids of an Environment's copies in rollout order, or `None` if it has a single target.
type Copies = Option<Arc<[EnvId]>>;

/// A declared Environment that is to be resolved.
struct Request<'a> {
    id: &'a EnvId,
    /// The index of the Environment's authoritative branch.
    branch: usize,
    staged: &'a StagedSpec,
    versions_in_use: &'a BTreeSet<VersionId>,
    /// The Environment's copies, or the errors that hide its targets.
    copies: Result<Copies, Vec<Diagnostic>>,
}

impl<'a> Request<'a> {
    fn member_ids(&self) -> &[EnvId] {
        match &self.copies {
            Ok(Some(copies)) => copies,
            Ok(None) => std::slice::from_ref(self.id),
            Err(_) => &[],
        }
    }

    fn resolve(&self, resolver: &Resolver<'a>) -> ResolvedEnvironment {
        let StagedSpec { declared, stage } = self.staged;
        let members = self
            .member_ids()
            .iter()
            .map(|id| Member::resolve(resolver, id, declared, stage, self.versions_in_use))
            .collect();
        ResolvedEnvironment::new(resolver, declared, self.versions_in_use, members)
    }
}

/// What a resolver knows about the Environments that a spec may refer to.
#[derive(Default)]
pub struct EnvironmentIndex {
    /// Every Environment that is not removed, with its spec if that is valid.
    pub specs: BTreeMap<EnvId, Option<Arc<Declared>>>,
    /// The copies of each Environment that has any, in rollout order.
    pub copies: BTreeMap<EnvId, Arc<[EnvId]>>,
}

impl Intake<'_> {
    /// Returns a resolution for each Environment in `decisions` that is `Presence::Declared`, in the same order.
    pub(super) fn resolve_declared(
        &mut self,
        decisions: &Decisions,
        branches: &[Branch],
        ledger: &Ledger,
        record: &IntakeRecord,
    ) -> Vec<Resolution> {
        let is_usage_unknown = self.is_usage_unknown;
        let grants = self.grants();
        let catalog_of = |branch: usize| Catalog {
            ledger,
            branch: &branches[branch],
            trunk: &branches[branches.len() - 1],
            assume_in_use: is_usage_unknown,
        };
        let empty_memo = EnvIntakeRecord::default();
        let (requests, index) = make_requests(decisions, record, &empty_memo, catalog_of);
        let resolver_for = |request: &Request<'_>| Resolver {
            capabilities: provider::capabilities,
            catalog: catalog_of(request.branch),
            grants,
            environments: &index.specs,
            copies: &index.copies,
        };

        let cache = &mut self.cache.blueprints;
        cache.advance_to(branches, ledger, is_usage_unknown);
        let mut cached = Vec::with_capacity(requests.len());
        let mut cache_misses = Vec::new();
        for request in &requests {
            let resolver = resolver_for(request);
            let declared = &request.staged.declared;
            let entry = cache.take_if_current(&resolver, declared, request.member_ids(), request.versions_in_use);
            if entry.is_none() {
                cache_misses.push(request);
            }
            cached.push(entry);
        }
        let mut fresh = parallel::map(&cache_misses, |request| request.resolve(&resolver_for(request))).into_iter();
        let resolved: Vec<ResolvedEnvironment> = cached
            .into_iter()
            .filter_map(|entry| entry.or_else(|| fresh.next()))
            .collect();

        let resolutions = requests
            .into_iter()
            .zip(&resolved)
            .map(|(request, environment)| match request.copies {
                Ok(_) => Ok(environment.members.clone()),
                Err(errors) => Err(errors),
            })
            .collect();
        cache.replace_all(resolved, index);
        resolutions
    }
}

/// Returns a request for each declared Environment, and an index of all Environments that are not removed.
fn make_requests<'a>(
    decisions: &'a Decisions,
    record: &'a IntakeRecord,
    empty_memo: &'a EnvIntakeRecord,
    catalog_of: impl Fn(usize) -> Catalog<'a>,
) -> (Vec<Request<'a>>, EnvironmentIndex) {
    let mut requests = Vec::new();
    let mut specs = Vec::new();
    let mut copies_by_id = BTreeMap::new();
    for (id, decision) in decisions {
        let memo = record.envs.get(id).unwrap_or(empty_memo);
        let copies = match &decision.presence {
            Presence::Removed => continue,
            Presence::Invalid(_) | Presence::Kept => {
                specs.push((id.clone(), None));
                last_known_copies(id, memo)
            }
            Presence::Declared(staged) => {
                specs.push((id.clone(), Some(staged.declared.clone())));
                let request = Request {
                    id,
                    branch: decision.branch,
                    staged,
                    versions_in_use: &memo.uses,
                    copies: declared_copies(id, &staged.declared.spec, memo, catalog_of(decision.branch)),
                };
                let copies = match &request.copies {
                    Ok(copies) => copies.clone(),
                    Err(_) => last_known_copies(id, memo),
                };
                requests.push(request);
                copies
            }
        };
        if let Some(copies) = copies {
            copies_by_id.insert(id.clone(), copies);
        }
    }
    let index = EnvironmentIndex {
        specs: specs.into_iter().collect(),
        copies: copies_by_id,
    };
    (requests, index)
}

/// Returns the copies that an Environment's spec asks for, or the errors that hide its targets.
fn declared_copies(
    id: &EnvId,
    spec: &Spec,
    memo: &EnvIntakeRecord,
    catalog: Catalog<'_>,
) -> Result<Copies, Vec<Diagnostic>> {
    let errors = errors_hiding(&memo.targets_and_overrides, catalog.branch);
    if !errors.is_empty() {
        return Err(errors);
    }
    let target_names = targets(catalog, spec)?.unwrap_or_default();
    Ok(to_copies(target_names.iter().map(|name| id.on(name)).collect()))
}

/// Returns the copies that an Environment had when its targets were last known.
fn last_known_copies(id: &EnvId, memo: &EnvIntakeRecord) -> Copies {
    to_copies(memo.members.iter().filter(|member| *member != id).cloned().collect())
}

fn to_copies(ids: Vec<EnvId>) -> Copies {
    if ids.is_empty() { None } else { Some(ids.into()) }
}
