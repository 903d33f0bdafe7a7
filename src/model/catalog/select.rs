//! Chooses which version of a template a reference means, and whether that version may be used.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::lookup::Lookup;
use super::{Catalog, Declared, Standing, Version, VersionId};
use crate::base::text::list;
use crate::base::{Anchor, Code, Diagnostic};
use crate::model::spec::{Spec, SpecId};

/// The content that a reference to a template means.
#[derive(Clone)]
pub struct Selected<'a> {
    pub declared: &'a Arc<Declared>,
    /// The version, or `None` for a template that has no version.
    pub version: Option<VersionId>,
    /// The ledger's entry, or `None` for a draft or a template that has no version.
    pub frozen: Option<&'a Version>,
}

impl<'a> Catalog<'a> {
    /// Selects the `pinned` version of a template, or else its latest.
    ///
    /// `in_use` lists the versions that the environment already runs. The environment may keep such a version even if
    /// the version accepts no new users.
    pub fn select(
        &self,
        id: &SpecId,
        pinned: Option<&str>,
        home: &str,
        in_use: &BTreeSet<VersionId>,
        at: &Anchor,
    ) -> Lookup<Selected<'a>> {
        if let Some(version) = pinned {
            return self.select_version(VersionId::new(id, version), home, in_use, at);
        }
        let declared = self.declared(id, at)?;
        let Some(version) = declared.spec.version() else {
            self.check_not_refused(id)?;
            return Ok(Selected {
                declared,
                version: None,
                frozen: None,
            });
        };
        let latest = self.latest(&declared.spec, VersionId::new(id, version), in_use);
        self.select_version(latest, home, in_use, at)
    }

    /// Returns the version that `latest` means. That is the version that the branch declares, unless this would move an
    /// environment from a frozen version to a disabled version or to a draft on the trunk.
    fn latest(&self, spec: &Spec, declared_version: VersionId, in_use: &BTreeSet<VersionId>) -> VersionId {
        let is_trunk = std::ptr::eq(self.branch, self.trunk);
        let is_ready = match self.ledger.0.get(&declared_version) {
            Some(frozen) => frozen.standing != Standing::Disabled,
            None => !(is_trunk && spec.is_draft()),
        };
        if is_ready || in_use.contains(&declared_version) {
            return declared_version;
        }
        let running = in_use
            .iter()
            .find(|used| used.template == spec.id && self.ledger.0.contains_key(used));
        running.cloned().unwrap_or(declared_version)
    }

    fn select_version(
        &self,
        wanted: VersionId,
        home: &str,
        in_use: &BTreeSet<VersionId>,
        at: &Anchor,
    ) -> Lookup<Selected<'a>> {
        let template = &wanted.template;
        let on_branch = self
            .branch
            .specs
            .get(template)
            .filter(|declared| declared.spec.version() == Some(wanted.version.as_str()));
        if on_branch.is_some() {
            self.check_not_refused(template)?;
        }
        let frozen = self.ledger.0.get(&wanted);
        let standing = frozen.map(|frozen| frozen.standing);
        let is_new_use = !self.assume_in_use && !in_use.contains(&wanted);

        if standing == Some(Standing::Disabled) && is_new_use {
            let error = Diagnostic::error(Code::VersionDisabled, format!("{wanted} is disabled"))
                .help("use another version, or enable this one again");
            return Err(error.at(at.clone()).into());
        }
        // The ledger keeps a withdrawn version while it is in use, but the version must not gain new users meanwhile.
        let is_withdrawn = self
            .trunk
            .versioning_of(template)
            .is_some_and(|versioning| versioning.deletes(&wanted.version));
        let is_deleted = standing == Some(Standing::Deleted) || (is_withdrawn && is_new_use);
        if is_deleted && on_branch.is_none() {
            let error = Diagnostic::error(Code::VersionDeleted, format!("{wanted} is deleted"))
                .help("use another version, or commit the same content again");
            return Err(error.at(at.clone()).into());
        }

        if let Some(frozen) = frozen {
            return Ok(Selected {
                declared: &frozen.declared,
                version: Some(wanted),
                frozen: Some(frozen),
            });
        }
        let Some(draft) = on_branch else {
            return Err(self.unknown_version(&wanted, at));
        };
        if template.project != home {
            let message = format!("{wanted} is a draft, so only its own project may use it");
            let error = Diagnostic::error(Code::VersionDraft, message).help("use an active version");
            return Err(error.at(at.clone()).into());
        }
        Ok(Selected {
            declared: draft,
            version: Some(wanted),
            frozen: None,
        })
    }

    fn check_not_refused(&self, template: &SpecId) -> Lookup<()> {
        match self.branch.refused_versions.get(template) {
            Some(errors) => Err(errors.clone()),
            None => Ok(()),
        }
    }

    fn unknown_version(&self, wanted: &VersionId, at: &Anchor) -> Vec<Diagnostic> {
        let template = &wanted.template;
        // A template with errors may be declaring the wanted version.
        if let Some(errors) = self.branch.broken.get(template) {
            return errors.clone();
        }
        let mut known: BTreeSet<&str> = self
            .ledger
            .versions_of(template)
            .map(|(id, _)| id.version.as_str())
            .collect();
        known.extend(
            self.branch
                .versioning_of(template)
                .and_then(|versioning| versioning.version),
        );
        let help = if known.is_empty() {
            "the template has no versions; remove `version` here".to_owned()
        } else {
            format!(
                "use `latest`, a version from the trunk's history, or one of: {}",
                list(known, 12)
            )
        };
        Diagnostic::error(Code::UnknownVersion, format!("there is no {wanted}"))
            .help(help)
            .at(at.clone())
            .into()
    }
}
