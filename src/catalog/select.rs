use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Branch, Declared, Ledger, Standing, Version, VersionId};
use crate::base::text::{list, suggest};
use crate::base::{Anchor, Diagnostic};
use crate::spec::{Kind, SpecId, VersionState};

/// The objects as one stage sees them.
#[derive(Clone, Copy)]
pub struct Catalog<'a> {
    pub ledger: &'a Ledger,
    pub branch: &'a Branch,
    pub trunk: &'a Branch,
    /// Nothing is known of what environments already run, so no use is taken for a new one.
    pub trusting: bool,
}

/// The content that a reference to a template means.
#[derive(Clone)]
pub struct Selected<'a> {
    pub declared: &'a Arc<Declared>,
    pub version: Option<VersionId>,
    /// `None` for a draft, or a template with no version.
    pub frozen: Option<&'a Version>,
}

type Lookup<T> = Result<T, Vec<Diagnostic>>;

impl<'a> Catalog<'a> {
    /// The object that `name` or `project/name` means in the project `home`: its own, or else one shared with it.
    pub fn identify(&self, kind: Kind, reference: &str, home: &str, at: &Anchor) -> Lookup<Option<SpecId>> {
        let exists = |id: &SpecId| self.branch.declares(id) || self.ledger.versions_of(id).next().is_some();
        let (project, name) = reference.split_once('/').unwrap_or((home, reference));
        let named = SpecId::new(kind, project, name);
        if project == home && exists(&named) {
            return Ok(Some(named));
        }
        let first = SpecId::new(kind, "", name);
        let namesake = |id: &&SpecId| id.kind == kind && id.name == name;
        let mut others: BTreeSet<&SpecId> =
            self.branch.specs.range(&first..).map(|(id, _)| id).take_while(namesake).collect();
        others.extend(self.branch.broken.range(&first..).map(|(id, _)| id).take_while(namesake));
        others
            .extend(self.ledger.0.range(VersionId::new(&first, "")..).map(|(id, _)| &id.template).take_while(namesake));
        others.retain(|id| !reference.contains('/') || **id == named);
        let shared: Vec<&SpecId> = others.iter().copied().filter(|id| self.is_shared(id, home)).collect();
        match (&shared[..], others.first()) {
            ([only], _) => Ok(Some((*only).clone())),
            ([], None) => Ok(None),
            ([], Some(other)) => Err(self.branch.broken.get(other).cloned().unwrap_or_else(|| {
                let error = Diagnostic::error("not-shared", format!("{other} is not shared with the project `{home}`"));
                error.help("add the project to its `spec.sharing`, on the trunk").at(at.clone()).into()
            })),
            _ => Err(Diagnostic::error("ambiguous-name", format!("several projects share a {kind} `{name}`"))
                .help(format!("write one of: {}", list(shared.iter().map(|id| format!("{}/{name}", id.project)), 5)))
                .at(at.clone())
                .into()),
        }
    }

    pub fn is_visible(&self, id: &SpecId, home: &str) -> bool {
        id.project == home || self.is_shared(id, home)
    }

    /// An object of a kind that has no versions.
    pub fn find(&self, kind: Kind, reference: &str, home: &str, at: &Anchor) -> Lookup<&'a Arc<Declared>> {
        let id = self.identify(kind, reference, home, at)?.ok_or_else(|| self.unknown(kind, reference, home, at))?;
        self.declared(&id, at)
    }

    /// `in_use` is what the asking environment already runs: it may carry on with a version that takes no new users.
    pub fn select(
        &self,
        id: &SpecId,
        pinned: Option<&str>,
        home: &str,
        in_use: &BTreeSet<VersionId>,
        at: &Anchor,
    ) -> Lookup<Selected<'a>> {
        let refuse =
            |code, message: String, help: &str| Err(Diagnostic::error(code, message).help(help).at(at.clone()).into());
        let here = self.branch.specs.get(id);
        let version = match pinned {
            Some(version) => version,
            None => match self.declared(id, at)? {
                declared if declared.spec.version().is_none() => {
                    return self.unless_refused(id).map(|()| Selected { declared, version: None, frozen: None });
                }
                declared => self.latest(declared, in_use),
            },
        };
        let wanted = VersionId::new(id, version);
        let here = here.filter(|declared| declared.spec.version() == Some(version));
        if here.is_some() {
            self.unless_refused(id)?;
        }
        let withdrawn = self.trunk.specs.get(id).and_then(|declared| declared.spec.versioning());
        let withdrawn = withdrawn.is_some_and(|versioning| versioning.deleted.iter().any(|deleted| deleted == version));
        let is_new_use = !self.trusting && !in_use.contains(&wanted);
        match (self.ledger.0.get(&wanted), here) {
            (Some(frozen), _) if frozen.standing == Standing::Disabled && is_new_use => refuse(
                "version-disabled",
                format!("{wanted} is disabled"),
                "use another version, or enable this one again",
            ),
            (frozen, None)
                if (withdrawn && is_new_use) || frozen.is_some_and(|frozen| frozen.standing == Standing::Deleted) =>
            {
                refuse(
                    "version-deleted",
                    format!("{wanted} is deleted"),
                    "use another version, or commit the same content again",
                )
            }
            (Some(frozen), _) => {
                Ok(Selected { declared: &frozen.declared, version: Some(wanted), frozen: Some(frozen) })
            }
            (None, Some(_)) if id.project != home => refuse(
                "version-draft",
                format!("{wanted} is a draft, so only its own project may use it"),
                "use an active version",
            ),
            (None, Some(declared)) => Ok(Selected { declared, version: Some(wanted), frozen: None }),
            (None, None) if self.branch.broken.contains_key(id) => Err(self.branch.broken[id].clone()),
            (None, None) => {
                let mut known: BTreeSet<&str> =
                    self.ledger.versions_of(id).map(|(id, _)| id.version.as_str()).collect();
                known.extend(self.branch.specs.get(id).and_then(|declared| declared.spec.version()));
                let help = match known.is_empty() {
                    true => "the template has no versions; remove `version` here".to_owned(),
                    false => {
                        format!("use `latest`, a version from the trunk's history, or one of: {}", list(known, 12))
                    }
                };
                refuse("unknown-version", format!("there is no {wanted}"), &help)
            }
        }
    }

    pub fn unknown(&self, kind: Kind, reference: &str, home: &str, at: &Anchor) -> Vec<Diagnostic> {
        // An unreadable file may be where it is declared.
        if !self.branch.opaque.is_empty() {
            return self.branch.opaque.clone();
        }
        let known = self.branch.of_kind(kind).map(|declared| &declared.spec.id).filter(|id| id.project == home);
        let known: Vec<&str> = known.take(2000).map(|id| id.name.as_str()).collect();
        Diagnostic::error("unknown-reference", format!("there is no {kind} `{reference}` in the project `{home}`"))
            .help(suggest(reference, known.iter().copied(), "declare it, or correct the name"))
            .at(at.clone())
            .into()
    }

    /// What the branch declares, unless that would move an environment from a frozen version to one that is not ready.
    fn latest<'v>(&self, declared: &'v Declared, in_use: &'v BTreeSet<VersionId>) -> &'v str {
        let spec = &declared.spec;
        let version = spec.version().unwrap_or_default();
        let on_trunk = std::ptr::eq(self.branch, self.trunk);
        let not_ready = match self.ledger.get(&spec.id, version) {
            Some(frozen) => frozen.standing == Standing::Disabled,
            None => on_trunk && spec.versioning().is_some_and(|versioning| versioning.state == VersionState::Draft),
        };
        let mut current = in_use.iter().filter(|used| used.template == spec.id && self.ledger.0.contains_key(used));
        match current.next() {
            Some(used) if not_ready && !in_use.contains(&VersionId::new(&spec.id, version)) => &used.version,
            _ => version,
        }
    }

    fn declared(&self, id: &SpecId, at: &Anchor) -> Lookup<&'a Arc<Declared>> {
        match (self.branch.specs.get(id), self.branch.broken.get(id)) {
            (Some(declared), _) => Ok(declared),
            (None, Some(errors)) => Err(errors.clone()),
            (None, None) => Err(self.unknown(id.kind, &id.name, &id.project, at)),
        }
    }

    fn unless_refused(&self, id: &SpecId) -> Lookup<()> {
        self.branch.refused.get(id).map_or(Ok(()), |errors| Err(errors.clone()))
    }

    /// The trunk decides, so that an earlier stage cannot grant itself another project's object.
    fn is_shared(&self, id: &SpecId, project: &str) -> bool {
        match self.trunk.specs.get(id) {
            Some(declared) => declared.spec.is_shared_with(project),
            None => self.ledger.versions_of(id).any(|(_, version)| version.declared.spec.is_shared_with(project)),
        }
    }
}
