//! Checks templates, and freezes the trunk's valid ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Intake;
use crate::base::{Diagnostic, has_errors};
use crate::catalog::{Branch, Catalog, Declared, Ledger, VersionId};
use crate::resolve::{Resolver, check_resource_template};
use crate::spec::{Kind, VersionState};

impl Intake<'_> {
    pub(super) fn settle_versions(&mut self, branches: &mut [Branch], ledger: &mut Ledger) {
        // An environment template freezes its resources' versions, so those must be settled first.
        for kind in [Kind::ResourceTemplate, Kind::EnvironmentTemplate] {
            let Some((trunk, earlier)) = branches.split_last_mut() else { return };
            settle_branch(kind, trunk, None, ledger);
            self.recover_pinned(kind, trunk, earlier, ledger);
            for declared in trunk.of_kind(kind) {
                ledger.apply_standings(declared, !trunk.refused.contains_key(&declared.spec.id));
            }
            earlier.iter_mut().for_each(|branch| settle_branch(kind, branch, Some(trunk), ledger));
        }
    }
}

/// `trunk` is `None` when `branch` is the trunk.
fn settle_branch(kind: Kind, branch: &mut Branch, trunk: Option<&Branch>, ledger: &mut Ledger) {
    let templates: Vec<Arc<Declared>> = branch.of_kind(kind).cloned().collect();
    for declared in &templates {
        let spec = &declared.spec;
        let is_frozen = spec.version().is_some_and(|version| ledger.get(&spec.id, version).is_some());
        let mut found = ledger.check_frozen(declared);
        if is_frozen && !has_errors(&found) {
            found.extend(left_behind(declared, branch, ledger));
        } else {
            let (resolved, problems) = check(declared, branch, trunk, ledger);
            found.extend(problems);
            if trunk.is_none() && !has_errors(&found) {
                ledger.freeze(declared, resolved, branch.commit.as_ref());
            }
        }
        branch.report_version(&spec.id, found);
    }
}

/// What is wrong with a template, and the resource versions that it would freeze.
pub(super) fn check(
    declared: &Arc<Declared>,
    branch: &Branch,
    trunk: Option<&Branch>,
    ledger: &Ledger,
) -> (BTreeMap<String, VersionId>, Vec<Diagnostic>) {
    let catalog = Catalog { ledger, branch, trunk: trunk.unwrap_or(branch), trusting: true };
    let resolver = Resolver { catalog, grants: None, environments: &BTreeMap::new(), copies: &BTreeMap::new() };
    let spec = &declared.spec;
    if spec.id.kind == Kind::ResourceTemplate {
        return (BTreeMap::new(), check_resource_template(&resolver, declared));
    }
    let (selected, mut found) = resolver.environment_template(declared);
    let activates =
        trunk.is_none() && spec.versioning().is_some_and(|v| v.version.is_some() && v.state != VersionState::Draft);
    for (index, entry) in spec.resources().iter().enumerate().filter(|_| activates) {
        let Some((version, frozen)) =
            selected.get(&entry.name).and_then(|used| Some((used.version.as_ref()?, used.frozen)))
        else {
            continue;
        };
        let withdrawn = branch
            .specs
            .get(&version.template)
            .and_then(|d| d.spec.versioning())
            .is_some_and(|v| v.deleted.contains(&version.version));
        // With no ledger before it, a template and a version that it froze earlier are met together.
        let was_disabled = frozen.is_some_and(|frozen| {
            frozen.standing == crate::catalog::Standing::Disabled
                && frozen.commit != branch.commit
                && ledger.versions_of(&spec.id).next().is_some()
        });
        if frozen.is_none() || withdrawn || was_disabled {
            let error = Diagnostic::error(
                "version-not-active",
                format!("{} cannot become active, since {version} is not", spec.id),
            )
            .help("use an active version, or mark this one `versionState: draft`");
            found.push(error.at(spec.origin.at(format!("/spec/resources/{index}"))));
        }
    }
    (selected.into_iter().filter_map(|(entry, used)| Some((entry, used.version?))).collect(), found)
}

/// A frozen environment template does not follow its resources' `latest`, which surprises people.
fn left_behind(declared: &Declared, branch: &Branch, ledger: &Ledger) -> Vec<Diagnostic> {
    let spec = &declared.spec;
    let frozen = spec.version().and_then(|version| ledger.get(&spec.id, version));
    let entries = spec.resources().iter().enumerate().filter(|(_, entry)| entry.pinned_version().is_none());
    let notices = entries.filter_map(|(index, entry)| {
        let kept = frozen?.resolved.get(&entry.name)?;
        let newest = branch.specs.get(&kept.template)?.spec.version().filter(|newest| *newest != kept.version)?;
        let notice = Diagnostic::notice("version-kept", format!("{} is frozen on {kept}, not `{newest}`", spec.id));
        Some(
            notice
                .help(format!("`trueup bump {}` moves it on", spec.id.path()))
                .at(spec.origin.at(format!("/spec/resources/{index}"))),
        )
    });
    notices.collect()
}
