//! Expands the EnvironmentSets of a branch into Environments.
//!
//! An Environment whose set and items are unchanged is the very same `Arc` as at the last intake, so the caches of
//! sources and blueprints keep working for it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::cache::{Address, address_of};
use super::generators::{Generators, ItemsByFile, pull_item};
use super::stage_cache::{RecordingTree, ScannedFile, TreeLookup};
use crate::base::text::pointer_segment;
use crate::base::{CommitId, Diagnostic, Digest, Limits, Tree, parallel};
use crate::model::catalog::Branch;
use crate::model::record::AdmittedPull;
use crate::model::spec::set::{self, Item};
use crate::model::spec::{Body, EnvironmentSet, Kind, Spec, SpecFile};

/// The expanded sets of one stage, by the address of each set's `Spec`.
#[derive(Default)]
pub struct Sets(HashMap<Address, Expansion>);

#[derive(Default)]
struct Expansion {
    /// Keeps the set alive, so that no other spec can get its address.
    spec: Option<Arc<Spec>>,
    /// The lookups that its generators made in the tree.
    lookups: Vec<TreeLookup>,
    files: ItemsByFile,
    /// A digest of all the items that `environments` were made from.
    items_digest: Digest,
    /// Each Environment, read like a file of its own, with the digest of its combination.
    environments: Vec<(Digest, ScannedFile)>,
    /// Why the set cannot be expanded. It then has no `environments`.
    errors: Vec<Diagnostic>,
}

impl Sets {
    /// Brings the expansions up to date with a branch that has only the specs which are written out.
    pub fn expand(&mut self, branch: &Branch, tree: &dyn Tree, pulls: &[AdmittedPull], limits: &Limits) {
        let mut previous = std::mem::take(&mut self.0);
        for declared in branch.of_kind(Kind::EnvironmentSet) {
            let spec = &declared.spec;
            if let Body::EnvironmentSet(set) = &spec.body {
                let mut expansion = previous.remove(&address_of(spec)).unwrap_or_default();
                expansion.update(spec, set, branch, tree, pulls, limits);
                self.0.insert(address_of(spec), expansion);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn environments(&self) -> impl Iterator<Item = &ScannedFile> {
        let environments = self.in_order().flat_map(|expansion| &expansion.environments);
        environments.map(|(_, environment)| environment)
    }

    pub fn errors(&self) -> impl Iterator<Item = &Diagnostic> {
        self.in_order().flat_map(|expansion| &expansion.errors)
    }

    /// Returns whether any generator may find something else, now that these lookups give other answers.
    pub fn depend_on_any(&self, changed: &BTreeSet<TreeLookup>) -> bool {
        let mut lookups = self.0.values().flat_map(|expansion| &expansion.lookups);
        lookups.any(|lookup| changed.contains(lookup))
    }

    fn in_order(&self) -> impl Iterator<Item = &Expansion> {
        let mut expansions: Vec<&Expansion> = self.0.values().collect();
        expansions.sort_by_key(|expansion| expansion.spec.as_ref().map(|spec| &spec.id));
        expansions.into_iter()
    }
}

impl Expansion {
    fn update(
        &mut self,
        spec: &Arc<Spec>,
        set: &EnvironmentSet,
        branch: &Branch,
        tree: &dyn Tree,
        pulls: &[AdmittedPull],
        limits: &Limits,
    ) {
        let tree = RecordingTree::new(tree);
        let mut generators = Generators {
            spec,
            set,
            tree: &tree,
            branch,
            pulls,
            limits,
            known_files: &self.files,
            read_files: ItemsByFile::new(),
        };
        let mut errors = Vec::new();
        let mut items = BTreeMap::new();
        for (name, generator) in &set.each {
            match generators.items(name, generator) {
                Ok(found) => {
                    items.insert(name.clone(), found);
                }
                Err(error) => {
                    let anchor = spec.origin.at(format!("/spec/each/{}", pointer_segment(name)));
                    errors.push(error.context(&spec.id).or_at(&anchor));
                }
            }
        }
        self.files = generators.read_files;
        self.spec = Some(spec.clone());
        self.lookups = tree.lookups();

        if errors.is_empty() {
            errors = errors_for_any_pull_request(spec, set, &items, limits);
        }
        if errors.is_empty() {
            errors.extend(self.update_environments(spec, set, &items, limits).err());
        }
        if !errors.is_empty() {
            self.environments.clear();
            self.items_digest = Digest::default();
        }
        self.errors = errors;
    }

    fn update_environments(
        &mut self,
        spec: &Spec,
        set: &EnvironmentSet,
        items: &BTreeMap<String, Vec<Arc<Item>>>,
        limits: &Limits,
    ) -> Result<(), Diagnostic> {
        let digests = |items: &Vec<Arc<Item>>| Vec::from_iter(items.iter().map(|item| item.digest));
        let items_digest = Digest::of(&Vec::from_iter(items.values().map(digests)));
        if items_digest == self.items_digest {
            return Ok(());
        }
        let combinations: Vec<_> = set::combinations(spec, set, items, limits)?
            .into_iter()
            .map(Arc::new)
            .collect();
        let known: HashMap<Digest, ScannedFile> = self.environments.drain(..).collect();
        self.environments = parallel::map(&combinations, |combination| {
            let digest = combination.digest();
            let read = || ScannedFile::new(Arc::new(SpecFile::of_combination(combination.clone(), limits)), false);
            (digest, known.get(&digest).cloned().unwrap_or_else(read))
        });
        self.items_digest = items_digest;
        Ok(())
    }
}

/// Makes a set's first Environment for a pull request that does not exist, so that a mistake in the set shows before
/// any is opened.
fn errors_for_any_pull_request(
    spec: &Spec,
    set: &EnvironmentSet,
    items: &BTreeMap<String, Vec<Arc<Item>>>,
    limits: &Limits,
) -> Vec<Diagnostic> {
    let Some((generator, options)) = set.pull_requests() else {
        return Vec::new();
    };
    let mut items = items.clone();
    items.insert(
        generator.clone(),
        vec![pull_item(options, 1, &CommitId("a".repeat(40)), "branch")],
    );
    let first = set::combinations(spec, set, &items, limits)
        .unwrap_or_default()
        .into_iter()
        .next();
    let files = first.map(|combination| SpecFile::of_combination(Arc::new(combination), limits));
    files
        .into_iter()
        .flat_map(|file| file.diagnostics)
        .filter(Diagnostic::is_error)
        .collect()
}
