//! Defines the specs that one stage's branch declares, and the errors in them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::{CommitId, Diagnostic, has_errors};
use crate::model::source::Source;
use crate::model::spec::{Kind, Spec, SpecId, Versioning};

/// The key of a resource template's source in [`Declared::sources`].
pub const OWN_SOURCE: &str = "";

/// A spec together with the source folders that it names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Declared {
    pub spec: Arc<Spec>,
    /// The spec's sources. The key is [`OWN_SOURCE`] for a resource template, and the resource's name for an inline
    /// resource.
    pub sources: BTreeMap<String, Arc<Source>>,
}

/// What one stage's branch declares at one commit.
#[derive(Clone, Debug, Default)]
pub struct Branch {
    pub stage: String,
    pub commit: Option<CommitId>,
    /// The specs that have no errors.
    pub specs: BTreeMap<SpecId, Arc<Declared>>,
    /// The errors of each spec that has some. None of these specs is in `specs`.
    pub broken: BTreeMap<SpecId, Vec<Diagnostic>>,
    /// The errors of each template that is well formed, but whose declared version may not be used.
    pub refused_versions: BTreeMap<SpecId, Vec<Diagnostic>>,
    /// The errors that hide which other objects the branch declares, such as a file that does not parse.
    pub unreadable: Vec<Diagnostic>,
    /// Whether a file that used to have specs still exists, but is no longer searched for them.
    pub hides_specs: bool,
    /// The Environments that ask to be destroyed without approval when they are removed from Git.
    pub disposable: BTreeSet<SpecId>,
    /// The pull request that each such Environment is made for, even if its sources have errors.
    pub pull_environments: BTreeMap<SpecId, u64>,
    /// For each `sealed://` key, the specs that use it and name a Rafay sealed file of their own.
    pub sealed: BTreeMap<String, BTreeSet<SpecId>>,
    pub diagnostics: Vec<Diagnostic>,
}

impl Declared {
    /// Returns the key under which a pull request's Environment keeps its own reading of a template's source.
    pub fn template_source_key(template: &Spec, key: &str) -> String {
        format!("{} {:?} {key}", template.id, template.version())
    }
}

impl Branch {
    /// Returns the valid specs of one kind.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Arc<Declared>> {
        let first = SpecId {
            kind,
            name: String::new(),
            project: String::new(),
        };
        self.specs
            .range(first..)
            .take_while(move |(id, _)| id.kind == kind)
            .map(|(_, declared)| declared)
    }

    /// Returns whether the branch declares an object, with or without errors.
    pub fn declares(&self, id: &SpecId) -> bool {
        self.specs.contains_key(id) || self.broken.contains_key(id)
    }

    /// Returns the versioning settings of a template that the branch declares without errors.
    pub(super) fn versioning_of(&self, template: &SpecId) -> Option<Versioning<'_>> {
        self.specs.get(template)?.spec.versioning()
    }

    /// Adds diagnostics about a spec. An error takes the spec out of use.
    pub fn report(&mut self, id: &SpecId, diagnostics: Vec<Diagnostic>) {
        if has_errors(&diagnostics) {
            self.specs.remove(id);
            self.broken
                .entry(id.clone())
                .or_default()
                .extend(errors_in(&diagnostics));
        }
        // What is wrong with unmerged code is no fault of this branch, and shows only on its own environment.
        if !self.pull_environments.contains_key(id) {
            self.diagnostics.extend(diagnostics);
        }
    }

    /// Adds diagnostics about the version that a template declares. An error refuses that version, and no other.
    pub fn report_version(&mut self, id: &SpecId, diagnostics: Vec<Diagnostic>) {
        if has_errors(&diagnostics) {
            self.refused_versions
                .entry(id.clone())
                .or_default()
                .extend(errors_in(&diagnostics));
        }
        self.diagnostics.extend(diagnostics);
    }
}

fn errors_in(diagnostics: &[Diagnostic]) -> impl Iterator<Item = Diagnostic> {
    diagnostics.iter().filter(|diagnostic| diagnostic.is_error()).cloned()
}
