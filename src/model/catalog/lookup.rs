//! Finds the object that a name refers to, in the user's own project or among those shared with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Branch, Declared, Ledger, VersionId};
use crate::base::text::{list, suggest};
use crate::base::{Anchor, Code, Diagnostic};
use crate::model::spec::{Kind, SpecId};

/// The most names that are compared with an unknown one to find a suggestion.
const MAX_SUGGESTION_CANDIDATES: usize = 2000;

pub(super) type Lookup<T> = Result<T, Vec<Diagnostic>>;

/// The objects that one stage can use.
///
/// In the methods, `home` is the project of the spec that makes a reference, and `at` is where the reference is
/// written.
#[derive(Clone, Copy)]
pub struct Catalog<'a> {
    pub ledger: &'a Ledger,
    /// The stage's own branch.
    pub branch: &'a Branch,
    pub trunk: &'a Branch,
    /// Whether to assume that environments already run every version, because it is not known which ones they run. No
    /// use of a version then counts as new.
    pub assume_in_use: bool,
}

impl<'a> Catalog<'a> {
    /// Returns the object that `name` or `project/name` refers to, or `None` if there is no such object.
    ///
    /// An object in `home` wins over one that another project shares with it.
    pub fn identify(&self, kind: Kind, reference: &str, home: &str, at: &Anchor) -> Lookup<Option<SpecId>> {
        let (project, name) = reference.split_once('/').unwrap_or((home, reference));
        let named = SpecId::new(kind, project, name);
        if project == home && self.exists(&named) {
            return Ok(Some(named));
        }

        let mut candidates = self.ids_in_any_project(kind, name);
        if reference.contains('/') {
            candidates.retain(|id| **id == named);
        }
        let Some(first) = candidates.first() else {
            return Ok(None);
        };
        let shared: Vec<&SpecId> = candidates
            .iter()
            .copied()
            .filter(|id| self.is_shared(id, home))
            .collect();
        match shared[..] {
            [] => Err(self.not_shared(first, home, at)),
            [only] => Ok(Some(only.clone())),
            _ => {
                let choices = list(shared.iter().map(|id| format!("{}/{name}", id.project)), 5);
                let error = Diagnostic::error(Code::AmbiguousName, format!("several projects share a {kind} `{name}`"))
                    .help(format!("write one of: {choices}"))
                    .at(at.clone());
                Err(error.into())
            }
        }
    }

    /// Returns the object that a reference means, for a kind that has no versions.
    pub fn find(&self, kind: Kind, reference: &str, home: &str, at: &Anchor) -> Lookup<&'a Arc<Declared>> {
        match self.identify(kind, reference, home, at)? {
            Some(id) => self.declared(&id, at),
            None => Err(self.unknown_reference(kind, reference, home, at)),
        }
    }

    /// Returns whether specs in `home` may use an object.
    pub fn is_visible(&self, id: &SpecId, home: &str) -> bool {
        id.project == home || self.is_shared(id, home)
    }

    /// Returns the errors for a reference that matches no object.
    pub fn unknown_reference(&self, kind: Kind, reference: &str, home: &str, at: &Anchor) -> Vec<Diagnostic> {
        // The object may be declared in a file that cannot be read, so that file's errors are the likely cause.
        if !self.branch.unreadable.is_empty() {
            return self.branch.unreadable.clone();
        }
        let known_names: Vec<&str> = self
            .branch
            .of_kind(kind)
            .map(|declared| &declared.spec.id)
            .filter(|id| id.project == home)
            .take(MAX_SUGGESTION_CANDIDATES)
            .map(|id| id.name.as_str())
            .collect();
        Diagnostic::error(
            Code::UnknownReference,
            format!("there is no {kind} `{reference}` in the project `{home}`"),
        )
        .help(suggest(
            reference,
            known_names.iter().copied(),
            "declare it, or correct the name",
        ))
        .at(at.clone())
        .into()
    }

    /// Returns the object as the stage's branch declares it, or its errors if it has any.
    pub(super) fn declared(&self, id: &SpecId, at: &Anchor) -> Lookup<&'a Arc<Declared>> {
        if let Some(declared) = self.branch.specs.get(id) {
            return Ok(declared);
        }
        match self.branch.broken.get(id) {
            Some(errors) => Err(errors.clone()),
            None => Err(self.unknown_reference(id.kind, &id.name, &id.project, at)),
        }
    }

    fn exists(&self, id: &SpecId) -> bool {
        self.branch.declares(id) || self.ledger.versions_of(id).next().is_some()
    }

    /// Returns every object with this kind and name, whether it is valid, has errors or is only in the ledger.
    fn ids_in_any_project(&self, kind: Kind, name: &str) -> BTreeSet<&'a SpecId> {
        let first = SpecId::new(kind, "", name);
        let valid = self.branch.specs.range(&first..).map(|(id, _)| id);
        let broken = self.branch.broken.range(&first..).map(|(id, _)| id);
        let frozen = self
            .ledger
            .0
            .range(VersionId::new(&first, "")..)
            .map(|(id, _)| &id.template);

        let has_name = |id: &&SpecId| id.kind == kind && id.name == name;
        let mut ids = BTreeSet::new();
        ids.extend(valid.take_while(has_name));
        ids.extend(broken.take_while(has_name));
        ids.extend(frozen.take_while(has_name));
        ids
    }

    /// Returns whether an object is shared with `project`. Sharing is read from the trunk, so that an earlier stage
    /// cannot grant itself another project's object.
    fn is_shared(&self, id: &SpecId, project: &str) -> bool {
        match self.trunk.specs.get(id) {
            Some(declared) => declared.spec.is_shared_with(project),
            None => self
                .ledger
                .versions_of(id)
                .any(|(_, version)| version.declared.spec.is_shared_with(project)),
        }
    }

    fn not_shared(&self, id: &SpecId, home: &str, at: &Anchor) -> Vec<Diagnostic> {
        // If the object has errors, those errors may be the reason that the object is not shared.
        if let Some(errors) = self.branch.broken.get(id) {
            return errors.clone();
        }
        Diagnostic::error(Code::NotShared, format!("{id} is not shared with the project `{home}`"))
            .help("add the project to its `spec.sharing`, on the trunk")
            .at(at.clone())
            .into()
    }
}
