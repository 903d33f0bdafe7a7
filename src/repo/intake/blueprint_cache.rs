//! Caches blueprints, and tells which Environments would resolve exactly as they did at the last intake.
//!
//! Specs are compared by address. The other caches return the same `Arc` for as long as a spec and its sources are
//! unchanged, and this cache keeps each `Arc` alive so that its address cannot be reused.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::cache::{Address, address_of};
use super::resolve::{EnvironmentIndex, Member};
use crate::base::{Diagnostic, EnvId};
use crate::model::catalog::{Branch, Declared, Ledger, VersionId};
use crate::model::resolve::{Blueprint, Resolver};
use crate::model::spec::{Kind, SpecId};

/// The resolved Environments of the last intake.
#[derive(Default)]
pub struct BlueprintCache {
    snapshot: CatalogSnapshot,
    /// The specs that differ between the last two snapshots, by kind and name. The project is left out, because a spec
    /// with the same name in another project can change what a reference means.
    changed_specs: BTreeSet<(Kind, String)>,
    /// The resolved Environments, by the address of their `Declared`.
    pub resolved: HashMap<Address, ResolvedEnvironment>,
    /// The index that the Environments were resolved with.
    pub index: EnvironmentIndex,
}

impl BlueprintCache {
    /// Compares these branches and this ledger with those of the last intake, and notes what has changed.
    ///
    /// A blueprint lists the templates that it uses, so a changed template invalidates only its users. Any other change
    /// empties the cache.
    pub fn advance_to(&mut self, branches: &[Branch], ledger: &Ledger, is_usage_unknown: bool) {
        let old = &self.snapshot;
        let new = CatalogSnapshot::of(branches, ledger, is_usage_unknown);
        self.changed_specs = old
            .specs
            .symmetric_difference(&new.specs)
            .map(|(id, _)| (id.kind, id.name.clone()))
            .collect();
        let only_templates_changed = old.is_usage_unknown == new.is_usage_unknown
            && old.read_errors == new.read_errors
            && old.sealed_keys == new.sealed_keys
            && self
                .changed_specs
                .iter()
                .all(|(kind, _)| matches!(kind, Kind::ResourceTemplate | Kind::EnvironmentTemplate));
        if !only_templates_changed {
            self.resolved.clear();
        }
        self.snapshot = new;
    }

    /// Removes an Environment from the cache, and returns it if resolving it again would give the same result.
    pub fn take_if_current(
        &mut self,
        resolver: &Resolver<'_>,
        declared: &Arc<Declared>,
        member_ids: &[EnvId],
        versions_in_use: &BTreeSet<VersionId>,
    ) -> Option<ResolvedEnvironment> {
        let cached = self.resolved.remove(&address_of(declared))?;
        let is_current = !self.uses_changed_template(&cached)
            && cached.versions_in_use == *versions_in_use
            && cached.members.iter().map(|member| &member.id).eq(member_ids)
            && cached.upstreams.iter().all(|upstream| upstream.is_unchanged(resolver));
        if is_current { Some(cached) } else { None }
    }

    fn uses_changed_template(&self, cached: &ResolvedEnvironment) -> bool {
        if self.changed_specs.is_empty() {
            return false;
        }
        blueprints(&cached.members)
            .flat_map(|blueprint| &blueprint.templates)
            .map(|template| &template.spec.id)
            .any(|id| self.changed_specs.contains(&(id.kind, id.name.clone())))
    }

    /// Replaces the cache's content. An Environment with an error is left out, because the error may be temporary.
    pub fn replace_all(&mut self, environments: Vec<ResolvedEnvironment>, index: EnvironmentIndex) {
        self.resolved.clear();
        for environment in environments {
            if environment.members.iter().all(|member| member.blueprint.is_some()) {
                self.resolved.insert(address_of(&environment.declared), environment);
            }
        }
        self.index = index;
    }
}

/// The members of an Environment, with the inputs that they were resolved from.
pub struct ResolvedEnvironment {
    declared: Arc<Declared>,
    versions_in_use: BTreeSet<VersionId>,
    upstreams: Vec<Upstream>,
    pub members: Vec<Member>,
}

impl ResolvedEnvironment {
    pub fn new(
        resolver: &Resolver<'_>,
        declared: &Arc<Declared>,
        versions_in_use: &BTreeSet<VersionId>,
        members: Vec<Member>,
    ) -> Self {
        let upstream_ids: BTreeSet<EnvId> = blueprints(&members)
            .flat_map(|blueprint| blueprint.waits_for())
            .map(|id| id.declared())
            .collect();
        let upstreams = upstream_ids
            .into_iter()
            .filter_map(|id| Upstream::look_up(resolver, id))
            .collect();
        // A new Environment uses no versions yet. At the next intake it uses those that it chose here, and resolves the
        // same with them, so recording them saves resolving it a second time.
        let versions_in_use = if versions_in_use.is_empty() {
            blueprints(&members)
                .flat_map(|blueprint| blueprint.template_versions.iter().cloned())
                .collect()
        } else {
            versions_in_use.clone()
        };
        Self {
            declared: declared.clone(),
            versions_in_use,
            upstreams,
            members,
        }
    }
}

fn blueprints(members: &[Member]) -> impl Iterator<Item = &Blueprint> {
    members.iter().filter_map(|member| member.blueprint.as_deref())
}

/// Another Environment that a blueprint waits for, as the resolver saw it.
struct Upstream {
    id: EnvId,
    /// The upstream's spec, or `None` if it had no valid spec.
    declared: Option<Arc<Declared>>,
    copies: Option<Arc<[EnvId]>>,
}

impl Upstream {
    fn look_up(resolver: &Resolver<'_>, id: EnvId) -> Option<Self> {
        Some(Self {
            declared: resolver.environments.get(&id)?.clone(),
            copies: resolver.copies.get(&id).cloned(),
            id,
        })
    }

    fn is_unchanged(&self, resolver: &Resolver<'_>) -> bool {
        let Some(declared) = resolver.environments.get(&self.id) else {
            return false;
        };
        declared.as_ref().map(address_of) == self.declared.as_ref().map(address_of)
            && resolver.copies.get(&self.id) == self.copies.as_ref()
    }
}

/// Everything that a resolver reads, apart from the Environments.
#[derive(Default)]
struct CatalogSnapshot {
    is_usage_unknown: bool,
    /// For each branch, the errors that hide part of what it declares.
    read_errors: Vec<Vec<Diagnostic>>,
    /// For each branch, the specs that provide each `sealed://` key.
    sealed_keys: Vec<BTreeMap<String, BTreeSet<SpecId>>>,
    specs: BTreeSet<(SpecId, SpecSnapshot)>,
    /// Keeps alive the specs whose addresses are in `specs`, so that no other spec can get the same address.
    _kept_alive: Vec<Arc<Declared>>,
}

/// The state of one spec on one branch, or of one frozen version in the ledger. `branch` is the branch's index.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SpecSnapshot {
    Valid { branch: usize, address: Address },
    Invalid { branch: usize, errors: Vec<Diagnostic> },
    VersionRefused { branch: usize, errors: Vec<Diagnostic> },
    Frozen { address: Address, standing: u8 },
}

impl CatalogSnapshot {
    fn of(branches: &[Branch], ledger: &Ledger, is_usage_unknown: bool) -> Self {
        let mut specs = Vec::new();
        let mut kept_alive = Vec::new();
        for (index, branch) in branches.iter().enumerate() {
            for (id, declared) in branch.specs.iter().filter(|(id, _)| id.kind != Kind::Environment) {
                let address = address_of(declared);
                specs.push((id.clone(), SpecSnapshot::Valid { branch: index, address }));
                kept_alive.push(declared.clone());
            }
            for (id, errors) in branch.broken.iter().filter(|(id, _)| id.kind != Kind::Environment) {
                let errors = errors.clone();
                specs.push((id.clone(), SpecSnapshot::Invalid { branch: index, errors }));
            }
            for (id, errors) in &branch.refused_versions {
                let errors = errors.clone();
                specs.push((id.clone(), SpecSnapshot::VersionRefused { branch: index, errors }));
            }
        }
        for (id, version) in &ledger.0 {
            let frozen = SpecSnapshot::Frozen {
                address: address_of(&version.declared),
                standing: version.standing as u8,
            };
            specs.push((id.template.clone(), frozen));
            kept_alive.push(version.declared.clone());
        }
        Self {
            is_usage_unknown,
            read_errors: branches.iter().map(|branch| branch.unreadable.clone()).collect(),
            sealed_keys: branches.iter().map(|branch| branch.sealed.clone()).collect(),
            specs: specs.into_iter().collect(),
            _kept_alive: kept_alive,
        }
    }
}
