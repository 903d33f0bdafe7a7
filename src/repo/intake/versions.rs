//! Checks templates, and keeps the ledger of frozen versions in step with the trunk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Intake;
use crate::base::{Code, CommitId, Diagnostic, has_errors};
use crate::model::catalog::{Branch, Catalog, Declared, Ledger, Selected, Standing, Version, VersionId};
use crate::model::record::IntakeRecord;
use crate::model::resolve::{Resolver, check_resource_template};
use crate::model::spec::{Kind, Spec, VersionState};
use crate::provider;

impl Intake<'_> {
    /// Checks the templates of every branch. Freezes the trunk's valid versions, and those that a spec pins from history.
    pub(super) fn update_versions(&mut self, branches: &mut [Branch], ledger: &mut Ledger) {
        let Some((trunk, earlier_stages)) = branches.split_last_mut() else {
            return;
        };
        // An EnvironmentTemplate freezes the versions of its resources, so ResourceTemplates come first.
        for kind in [Kind::ResourceTemplate, Kind::EnvironmentTemplate] {
            check_and_freeze(kind, trunk, None, ledger);
            self.recover_pinned_versions(kind, trunk, earlier_stages, ledger);
            for template in trunk.of_kind(kind) {
                let content_matches = !trunk.refused_versions.contains_key(&template.spec.id);
                ledger.update_standings(template, content_matches);
            }
            for branch in earlier_stages.iter_mut() {
                check_and_freeze(kind, branch, Some(trunk), ledger);
            }
        }
    }
}

/// Returns whether the ledger has the version that a spec declares.
pub fn is_frozen(spec: &Spec, ledger: &Ledger) -> bool {
    frozen_version(spec, ledger).is_some()
}

fn frozen_version<'l>(spec: &Spec, ledger: &'l Ledger) -> Option<&'l Version> {
    ledger.get(&spec.id, spec.version()?)
}

/// Returns whether a spec declares a version that is not a draft.
pub fn asks_to_be_frozen(spec: &Spec) -> bool {
    spec.versioning()
        .is_some_and(|versioning| versioning.version.is_some() && versioning.state != VersionState::Draft)
}

/// Returns the id of the version that a spec declares, if it declares one.
pub fn version_id(spec: &Spec) -> Option<VersionId> {
    Some(VersionId::new(&spec.id, spec.version()?))
}

/// Checks a branch's templates of one kind. `trunk` is `None` if `branch` is the trunk, whose valid versions are frozen.
fn check_and_freeze(kind: Kind, branch: &mut Branch, trunk: Option<&Branch>, ledger: &mut Ledger) {
    let is_trunk = trunk.is_none();
    let templates: Vec<Arc<Declared>> = branch.of_kind(kind).cloned().collect();
    for template in &templates {
        let mut diagnostics = ledger.check_frozen(template);
        if is_frozen(&template.spec, ledger) && !has_errors(&diagnostics) {
            diagnostics.extend(outdated_resource_notices(&template.spec, branch, ledger));
        } else {
            let checked = check_template(template, branch, trunk, ledger);
            diagnostics.extend(checked.diagnostics);
            if is_trunk && !has_errors(&diagnostics) {
                ledger.freeze(template, checked.resource_versions, branch.commit.as_ref());
            }
        }
        branch.report_version(&template.spec.id, diagnostics);
    }
}

/// The result of checking a template.
pub struct CheckedTemplate {
    /// The version that each resource of an EnvironmentTemplate would be frozen with, by resource name.
    pub resource_versions: BTreeMap<String, VersionId>,
    pub diagnostics: Vec<Diagnostic>,
}

/// Checks a template on its own, outside any Environment. `trunk` is `None` if `branch` is the trunk.
pub fn check_template(
    template: &Arc<Declared>,
    branch: &Branch,
    trunk: Option<&Branch>,
    ledger: &Ledger,
) -> CheckedTemplate {
    let resolver = Resolver {
        capabilities: provider::capabilities,
        catalog: Catalog {
            ledger,
            branch,
            trunk: trunk.unwrap_or(branch),
            assume_in_use: true,
        },
        grants: None,
        environments: &BTreeMap::new(),
        copies: &BTreeMap::new(),
    };
    let spec = &template.spec;
    if spec.id.kind == Kind::ResourceTemplate {
        return CheckedTemplate {
            resource_versions: BTreeMap::new(),
            diagnostics: check_resource_template(&resolver, template),
        };
    }
    let (resources, mut diagnostics) = resolver.environment_template(template);
    if trunk.is_none() && asks_to_be_frozen(spec) {
        diagnostics.extend(inactive_resource_errors(spec, &resources, branch, ledger));
    }
    let resource_versions = resources
        .into_iter()
        .filter_map(|(name, selected)| Some((name, selected.version?)))
        .collect();
    CheckedTemplate {
        resource_versions,
        diagnostics,
    }
}

/// Returns an error for each resource whose version stops an EnvironmentTemplate on the trunk from becoming active.
fn inactive_resource_errors(
    spec: &Spec,
    resources: &BTreeMap<String, Selected<'_>>,
    trunk: &Branch,
    ledger: &Ledger,
) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for (index, entry) in spec.resources().iter().enumerate() {
        let Some(selected) = resources.get(&entry.name) else {
            continue;
        };
        let Some(version) = &selected.version else { continue };
        let is_draft = selected.frozen.is_none();
        let is_deleted = trunk
            .specs
            .get(&version.template)
            .and_then(|declared| declared.spec.versioning())
            .is_some_and(|versioning| versioning.deleted.contains(&version.version));
        // A disabled version is allowed if it was frozen at this commit, or if the ledger has never seen this template.
        // A new ledger sees the template and the disabled version at once, although the template may have been frozen
        // before the version was disabled.
        let was_disabled_before = selected.frozen.is_some_and(|frozen| {
            frozen.standing == Standing::Disabled
                && frozen.commit != trunk.commit
                && ledger.versions_of(&spec.id).next().is_some()
        });
        if is_draft || is_deleted || was_disabled_before {
            let message = format!("{} cannot become active, since {version} is not active", spec.id);
            let error = Diagnostic::error(Code::VersionNotActive, message)
                .help("use an active version, or mark this one `versionState: draft`")
                .at(spec.origin.at(format!("/spec/resources/{index}")));
            errors.push(error);
        }
    }
    errors
}

/// Returns a notice for each unpinned resource of a frozen EnvironmentTemplate that has a newer version.
///
/// A frozen template does not follow the `latest` version of its resources, which surprises people.
fn outdated_resource_notices(spec: &Spec, branch: &Branch, ledger: &Ledger) -> Vec<Diagnostic> {
    let Some(frozen) = frozen_version(spec, ledger) else {
        return Vec::new();
    };
    let mut notices = Vec::new();
    for (index, entry) in spec.resources().iter().enumerate() {
        if entry.pinned_version().is_none()
            && let Some(frozen_with) = frozen.resolved.get(&entry.name)
            && let Some(resource_template) = branch.specs.get(&frozen_with.template)
            && let Some(latest) = resource_template.spec.version()
            && latest != frozen_with.version
        {
            let message = format!("{} is frozen on {frozen_with}, not `{latest}`", spec.id);
            let notice = Diagnostic::notice(Code::VersionKept, message)
                .help(format!(
                    "`trueup bump {}` makes a new version that uses the latest",
                    spec.id.path()
                ))
                .at(spec.origin.at(format!("/spec/resources/{index}")));
            notices.push(notice);
        }
    }
    notices
}

/// Deletes the versions that the trunk withdraws, and reports an error for each that is still in use.
pub fn delete_withdrawn(branches: &mut [Branch], ledger: &mut Ledger, record: &IntakeRecord) {
    let Some(trunk) = branches.last_mut() else { return };
    let users_of = |version: &VersionId| {
        record
            .envs
            .iter()
            .filter(|(_, memo)| !memo.removed && memo.uses.contains(version))
            .map(|(id, _)| id.clone())
            .collect()
    };
    let errors = ledger.delete_withdrawn(trunk, &users_of);
    trunk.diagnostics.extend(errors);
}

/// Returns the standing of every version. A version that a branch declares and the ledger lacks is a draft.
pub fn standings(branches: &[Branch], ledger: &Ledger) -> BTreeMap<VersionId, Standing> {
    let mut standings: BTreeMap<VersionId, Standing> = branches
        .iter()
        .flat_map(|branch| branch.specs.values())
        .filter_map(|declared| version_id(&declared.spec))
        .map(|id| (id, Standing::Draft))
        .collect();
    standings.extend(ledger.0.iter().map(|(id, version)| (id.clone(), version.standing)));
    standings
}

pub fn freezing_commits(ledger: &Ledger) -> BTreeMap<VersionId, CommitId> {
    let versions = ledger.0.iter();
    versions
        .filter_map(|(id, version)| Some((id.clone(), version.commit.clone()?)))
        .collect()
}

/// Returns the frozen versions that the trunk's files declare.
pub fn latest(branches: &[Branch], ledger: &Ledger) -> BTreeSet<VersionId> {
    let is_declared = |id: &&VersionId| {
        let declared = branches.last().and_then(|trunk| trunk.specs.get(&id.template));
        declared.is_some_and(|declared| declared.spec.version() == Some(&id.version))
    };
    ledger.0.keys().filter(is_declared).cloned().collect()
}
