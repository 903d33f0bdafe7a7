//! Defines the ledger of frozen template versions, and how the trunk freezes, disables and deletes those versions.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Branch, Declared};
use crate::base::text::list;
use crate::base::{Code, CommitId, Diagnostic, EnvId};
use crate::model::spec::{SpecId, VersionState};

/// One version of one template.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VersionId {
    pub template: SpecId,
    pub version: String,
}

impl VersionId {
    pub fn new(template: &SpecId, version: &str) -> Self {
        Self {
            template: template.clone(),
            version: version.to_owned(),
        }
    }
}

impl fmt::Display for VersionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version `{}` of {}", self.version, self.template)
    }
}

/// Where a template version is in its life cycle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Draft,
    Active,
    Disabled,
    Deleted,
}

/// A frozen version. Its content never changes, and is kept even after the version is deleted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub declared: Arc<Declared>,
    pub standing: Standing,
    /// Whether `versionState` disabled this version while the template's file still declared it.
    ///
    /// The ledger has to remember this, because the file no longer shows it once the file declares another version.
    pub disabled_in_place: bool,
    /// For an environment template, the version that each resource resolved to when the template froze.
    pub resolved: BTreeMap<String, VersionId>,
    /// The commit at which the version froze.
    pub commit: Option<CommitId>,
}

/// Every version that has ever been frozen.
#[derive(Clone, Debug, Default)]
pub struct Ledger(pub BTreeMap<VersionId, Version>);

impl Ledger {
    pub fn get(&self, template: &SpecId, version: &str) -> Option<&Version> {
        self.0.get(&VersionId::new(template, version))
    }

    pub fn versions_of<'a>(&'a self, template: &SpecId) -> impl Iterator<Item = (&'a VersionId, &'a Version)> {
        self.0
            .range(VersionId::new(template, "")..)
            .take_while(move |(id, _)| id.template == *template)
    }

    /// Returns the versions that are new since `earlier`, or whose standing has changed.
    pub fn changes_from<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = (&'a VersionId, &'a Version)> {
        self.0.iter().filter(move |(id, now)| match earlier.0.get(id) {
            Some(before) => before.standing != now.standing || before.disabled_in_place != now.disabled_in_place,
            None => true,
        })
    }

    /// Freezes the version that a valid template declares, unless it is a draft or is already frozen.
    pub fn freeze(
        &mut self,
        declared: &Arc<Declared>,
        resolved: BTreeMap<String, VersionId>,
        commit: Option<&CommitId>,
    ) {
        let Some(versioning) = declared.spec.versioning() else {
            return;
        };
        let Some(version) = versioning.version else { return };
        if versioning.state == VersionState::Draft {
            return;
        }
        let frozen = Version {
            declared: declared.clone(),
            standing: Standing::Active,
            disabled_in_place: false,
            resolved,
            commit: commit.cloned(),
        };
        self.0
            .entry(VersionId::new(&declared.spec.id, version))
            .or_insert(frozen);
    }

    /// Disables, enables and restores a template's versions as its file on the trunk says.
    ///
    /// A deleted version is restored only if the file declares it again and `content_matches` what was frozen.
    pub fn update_standings(&mut self, declared: &Declared, content_matches: bool) {
        let Some(versioning) = declared.spec.versioning() else {
            return;
        };
        let template = &declared.spec.id;
        let versions = self
            .0
            .range_mut(VersionId::new(template, "")..)
            .take_while(|(id, _)| id.template == *template);
        for (id, version) in versions {
            let is_declared = versioning.version == Some(id.version.as_str());
            let is_restored = is_declared && content_matches;
            if version.standing == Standing::Deleted && !is_restored {
                continue;
            }
            let is_listed_as_disabled = versioning.disabled.contains(&id.version);
            version.disabled_in_place = if is_declared {
                versioning.state == VersionState::Disabled
            } else {
                // Once `disabledVersions` lists the version, that list decides: removing the entry enables the version.
                version.disabled_in_place && version.standing == Standing::Disabled && !is_listed_as_disabled
            };
            version.standing = if is_listed_as_disabled || version.disabled_in_place {
                Standing::Disabled
            } else {
                Standing::Active
            };
        }
    }

    /// Deletes the versions that the trunk withdraws, and returns an error for each one that is kept because it is
    /// in use. `environments_using` lists the environments that run a version.
    pub fn delete_withdrawn(
        &mut self,
        trunk: &Branch,
        environments_using: &dyn Fn(&VersionId) -> Vec<EnvId>,
    ) -> Vec<Diagnostic> {
        let mut errors = Vec::new();
        let mut unused = Vec::new();
        for (id, version) in &self.0 {
            if version.standing == Standing::Deleted || !is_withdrawn(id, trunk) {
                continue;
            }
            let mut users: Vec<String> = environments_using(id)
                .iter()
                .map(|env| format!("Environment `{env}`"))
                .collect();
            users.extend(self.offered_templates_using(id, trunk).iter().map(ToString::to_string));
            if users.is_empty() {
                unused.push(id.clone());
            } else {
                errors.push(version_in_use(id, users, trunk));
            }
        }
        for id in unused {
            if let Some(version) = self.0.get_mut(&id) {
                version.standing = Standing::Deleted;
            }
        }
        errors
    }

    /// Returns the environment templates that would break if `used` were deleted. These are the templates whose current
    /// version on the trunk resolved a resource to `used` when that version froze.
    fn offered_templates_using(&self, used: &VersionId, trunk: &Branch) -> Vec<&SpecId> {
        let mut templates = Vec::new();
        for (id, version) in &self.0 {
            if version.standing == Standing::Deleted || !version.resolved.values().any(|resolved| resolved == used) {
                continue;
            }
            let trunk_version = trunk
                .versioning_of(&id.template)
                .and_then(|versioning| versioning.version);
            if trunk_version == Some(id.version.as_str()) && !is_withdrawn(id, trunk) {
                templates.push(&id.template);
            }
        }
        templates
    }
}

/// Returns whether the trunk lists a version in `deletedVersions`, or no longer has its template.
fn is_withdrawn(id: &VersionId, trunk: &Branch) -> bool {
    match trunk.versioning_of(&id.template) {
        Some(versioning) => versioning.deletes(&id.version),
        // A template with errors, or one that may be in an unreadable file, has not been removed.
        None => !trunk.declares(&id.template) && trunk.unreadable.is_empty(),
    }
}

fn version_in_use(id: &VersionId, users: Vec<String>, trunk: &Branch) -> Diagnostic {
    let message = format!("{id} cannot be deleted: it is used by {}", list(users, 5));
    let error = Diagnostic::error(Code::VersionInUse, message)
        .help("move its users to another version first, or bring it back");
    match trunk.specs.get(&id.template) {
        Some(declared) => error.at(declared.spec.origin.at("/spec/deletedVersions")),
        None => error,
    }
}
