use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Branch, Declared};
use crate::base::text::list;
use crate::base::{CommitId, Diagnostic, EnvId};
use crate::spec::{SpecId, VersionState};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VersionId {
    pub template: SpecId,
    pub version: String,
}

impl VersionId {
    pub fn new(template: &SpecId, version: &str) -> Self {
        Self { template: template.clone(), version: version.to_owned() }
    }
}

impl fmt::Display for VersionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version `{}` of {}", self.version, self.template)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Draft,
    Active,
    Disabled,
    Deleted,
}

/// A frozen version. Only its standing ever changes, and even a deleted one keeps its content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    pub declared: Arc<Declared>,
    pub standing: Standing,
    /// Disabled by `versionState` while it was the file's version, which leaves no trace once the file moves on.
    pub disabled_in_place: bool,
    /// For an environment template: what each entry resolved to when it froze.
    pub resolved: BTreeMap<String, VersionId>,
    pub commit: Option<CommitId>,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger(pub BTreeMap<VersionId, Version>);

impl Ledger {
    pub fn get(&self, template: &SpecId, version: &str) -> Option<&Version> {
        self.0.get(&VersionId::new(template, version))
    }

    pub fn versions_of<'a>(&'a self, template: &SpecId) -> impl Iterator<Item = (&'a VersionId, &'a Version)> {
        self.0.range(VersionId::new(template, "")..).take_while(move |(id, _)| id.template == *template)
    }

    /// Freezes the version that a valid template declares, unless it is a draft or already frozen.
    pub fn freeze(
        &mut self,
        declared: &Arc<Declared>,
        resolved: BTreeMap<String, VersionId>,
        commit: Option<&CommitId>,
    ) {
        let Some(versioning) = declared.spec.versioning().filter(|versioning| versioning.state != VersionState::Draft)
        else {
            return;
        };
        let Some(version) = versioning.version else { return };
        let (standing, commit) = (Standing::Active, commit.cloned());
        let frozen = Version { declared: declared.clone(), standing, disabled_in_place: false, resolved, commit };
        self.0.entry(VersionId::new(&declared.spec.id, version)).or_insert(frozen);
    }

    /// What is wrong with declaring this content under its version's name.
    pub fn check_frozen(&self, declared: &Declared) -> Vec<Diagnostic> {
        let spec = &declared.spec;
        let Some((versioning, version)) = spec.versioning().zip(spec.version()) else { return Vec::new() };
        let Some(frozen) = self.get(&spec.id, version) else { return Vec::new() };
        let id = VersionId::new(&spec.id, version);
        let same_text = frozen.declared.spec.origin.blob == spec.origin.blob;
        let change = if same_text || frozen.declared.spec.meaning() == spec.meaning() {
            // Another repository's branch moves on; the frozen version keeps the commit that it had.
            let local =
                declared.sources.iter().filter(|(_, source)| source.foreign_commit.is_none() && !source.unfetched);
            let mut pairs = local.filter_map(|(name, source)| Some((source, frozen.declared.sources.get(name)?)));
            let moved = declared.sources.iter().any(|(name, now)| {
                let then = frozen.declared.sources.get(name).filter(|then| then.foreign_commit.is_some());
                now.foreign_commit.is_some() && then.is_some_and(|then| then.dir != now.dir)
            });
            let file = pairs
                .find(|(now, then)| now.digest() != then.digest())
                .and_then(|(now, then)| now.first_difference(then));
            file.map(|file| format!("`{file}`")).or_else(|| moved.then(|| "its folder".to_owned()))
        } else {
            Some("its spec".to_owned())
        };
        let mut found = Vec::new();
        if let Some(change) = change {
            let help = format!("give it a new `version`, as `trueup bump {}` does, or undo the change", spec.id.path());
            let error = Diagnostic::error("version-frozen", format!("{id} is frozen, but {change} has changed"));
            found.push(error.help(help).at(spec.origin.at("/spec/version")));
        } else if versioning.state == VersionState::Draft {
            let warning =
                Diagnostic::warning("version-not-draft", format!("{id} is frozen, and cannot be a draft again"));
            found.push(warning.help("start the draft under a new `version`").at(spec.origin.at("/spec/versionState")));
        }
        found
    }

    /// Disables, enables and revives the versions of a template as its file on the trunk says.
    pub fn apply_standings(&mut self, declared: &Declared, content_matches: bool) {
        let Some(versioning) = declared.spec.versioning() else { return };
        let template = &declared.spec.id;
        let versions = self.0.range_mut(VersionId::new(template, "")..).take_while(|(id, _)| id.template == *template);
        for (id, version) in versions {
            let is_current = versioning.version == Some(id.version.as_str());
            if version.standing == Standing::Deleted && !(is_current && content_matches) {
                continue;
            }
            let disabled =
                versioning.disabled.contains(&id.version) || (is_current && versioning.state == VersionState::Disabled);
            let stays = !is_current && version.standing == Standing::Disabled && version.disabled_in_place;
            version.disabled_in_place =
                if is_current { versioning.state == VersionState::Disabled } else { stays && !disabled };
            version.standing = if disabled || stays { Standing::Disabled } else { Standing::Active };
        }
    }

    /// Deletes the versions that the trunk withdraws, and refuses for those in use.
    pub fn delete_withdrawn(&mut self, trunk: &Branch, users: &dyn Fn(&VersionId) -> Vec<EnvId>) -> Vec<Diagnostic> {
        let withdrawn =
            |id: &VersionId| match trunk.specs.get(&id.template).and_then(|declared| declared.spec.versioning()) {
                Some(versioning) => versioning.deleted.contains(&id.version),
                None => !trunk.declares(&id.template) && trunk.opaque.is_empty(),
            };
        let live = self.0.iter().filter(|(_, version)| version.standing != Standing::Deleted);
        let (leaving, staying): (Vec<_>, Vec<_>) = live.partition(|(id, _)| withdrawn(id));
        let mut found = Vec::new();
        let mut deleted = Vec::new();
        for (id, _) in leaving {
            // A template that the trunk still offers would break if what it froze went.
            let offered = |user: &VersionId| {
                trunk.specs.get(&user.template).and_then(|d| d.spec.version()) == Some(&user.version)
            };
            let templates = staying
                .iter()
                .filter(|(user, version)| version.resolved.values().any(|used| used == id) && offered(user));
            let mut names: Vec<String> = users(id).iter().map(|env| format!("Environment `{env}`")).collect();
            names.extend(templates.map(|(user, _)| user.template.to_string()));
            if names.is_empty() {
                deleted.push(id.clone());
                continue;
            }
            let error = Diagnostic::error(
                "version-in-use",
                format!("{id} cannot be deleted: it is used by {}", list(names, 5)),
            )
            .help("move its users to another version first, or bring it back");
            found.push(match trunk.specs.get(&id.template) {
                Some(declared) => error.at(declared.spec.origin.at("/spec/deletedVersions")),
                None => error,
            });
        }
        for id in deleted {
            self.0.entry(id).and_modify(|version| version.standing = Standing::Deleted);
        }
        found
    }
}
