//! Fetches the Git repositories that the code of an OpenTofu or Terraform module names.
//!
//! trueup fetches them in the program's place for two reasons. The credentials under `repositories` then reach no
//! program, and a frozen version can keep the commit that a branch had. Any other repository is left to the program.

use std::collections::BTreeSet;

use super::{Intake, versions};
use crate::base::{Anchor, Code, Diagnostic, Result, Severity};
use crate::model::catalog::Ledger;
use crate::model::source::{FetchedTree, GitAddress, GitModule, Source};
use crate::model::spec::Spec;

/// The prefixes with which `git checkout` accepts the name of a branch or tag in a fresh clone.
const REF_PREFIXES: [&str; 5] = ["refs/heads/", "refs/tags/", "heads/", "tags/", "origin/"];

impl Intake<'_> {
    /// Returns the Git modules that a source calls directly and that trueup fetches itself.
    pub(super) fn git_modules_to_fetch(&self, spec: &Spec, source: &Source, ledger: &Ledger) -> Vec<GitAddress> {
        // A frozen version runs the ledger's copy of the source, which already has its commits.
        if versions::is_frozen(spec, ledger) {
            return Vec::new();
        }
        source
            .git_addresses
            .iter()
            .filter(|address| self.should_fetch_module(spec, source, address))
            .cloned()
            .collect()
    }

    fn should_fetch_module(&self, spec: &Spec, source: &Source, address: &GitAddress) -> bool {
        // The program would use trueup's copy for every `ref` of the repository, but that copy has only the refs that
        // are known here. A module `source` that is an expression may ask for any other.
        let may_need_other_refs = source
            .computed_modules
            .iter()
            .any(|prefix| address.may_be_named_by(prefix));
        if may_need_other_refs {
            return false;
        }
        versions::asks_to_be_frozen(spec) || self.config.lists_repository(&address.url, &spec.id.project)
    }

    /// Returns `source` with the commits of the `pending` modules, and of the Git modules that those call in turn.
    pub(super) fn fetch_git_modules(
        &self,
        spec: &Spec,
        source: &Source,
        mut pending: Vec<GitAddress>,
        anchor: &Anchor,
    ) -> Result<Source> {
        let project = &spec.id.project;
        let mut source = source.clone();
        let mut visited = BTreeSet::new();
        while let Some(address) = pending.pop() {
            if !self.should_fetch_module(spec, &source, &address) || !visited.insert(address.clone()) {
                continue;
            }
            match self.fetch_module(&address, project).map_err(with_module_help) {
                Ok(Some(fetched)) => {
                    pending.extend(address.called_git_modules(&*fetched.tree)?);
                    let module = GitModule {
                        url: address.url,
                        reference: address.reference,
                        commit: fetched.commit,
                    };
                    if !source.git_modules.contains(&module) {
                        source.git_modules.push(module);
                    }
                }
                Ok(None) => {}
                Err(error) if self.config.lists_repository(&address.url, project) => return Err(error),
                // This is only a warning, because the program may have credentials from a context or a connection.
                Err(error) => {
                    let mut warning = error.context("this version does not pin a Git module");
                    warning.severity = Severity::Warning;
                    source.warnings.push(warning.at(anchor.clone()));
                }
            }
        }
        Ok(source)
    }

    /// Fetches a module's `ref`. If the repository has no such name, tries it without any of the `REF_PREFIXES`.
    fn fetch_module(&self, address: &GitAddress, project: &str) -> Result<Option<FetchedTree>> {
        let reference = address.reference.as_deref();
        let short_name = REF_PREFIXES.iter().find_map(|prefix| reference?.strip_prefix(prefix));
        match self.fetcher.tree(&address.url, reference, project) {
            Err(error) if error.code == Code::MissingBranch && short_name.is_some() => {
                self.fetcher.tree(&address.url, short_name, project)
            }
            result => result,
        }
    }
}

/// Replaces the help of a missing-branch error, which points at a spec, with help that points at the module's code.
fn with_module_help(error: Diagnostic) -> Diagnostic {
    if error.code == Code::MissingBranch {
        error.help("correct `ref` in the module's `source`, or push it")
    } else {
        error
    }
}
