//! Gives templates new versions, and moves the references to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Checkout;
use super::read::{Basis, Reading};
use crate::base::text::{list, suggest};
use crate::base::{Diagnostic, Result, has_errors};
use crate::catalog::{Branch, Catalog, VersionId};
use crate::config::Config;
use crate::git::Mirror;
use crate::revise::Editor;
use crate::spec::{Body, Kind, Spec, SpecId};
use crate::store::Store;
use crate::view::Report;
use crate::yaml::Step;

/// With no `names`, every template that has changed since it froze: by the store's ledger if there is one, and
/// against the base. It blocks.
pub fn bump(
    config: Arc<Config>,
    store: Option<Arc<Store>>,
    mut checkout: Checkout,
    names: &[String],
) -> Result<Report> {
    checkout.base = checkout.base.take().or_else(|| usual_trunk(&config, &checkout));
    if names.is_empty() && checkout.base.is_none() {
        return Err(Diagnostic::error("unknown-revision", "there is no commit to compare with")
            .help("name the templates, or pass `--base REF`"));
    }
    let reading = Basis { config, check_grants: false, mirror: None, store, lists_names: true }.read(&checkout)?;
    let branch = &reading.taken.branches[0];
    if let Some(error) = branch.opaque.first() {
        return Ok(reading_error(reading.taken.generation.heads[0].diagnostics.clone(), error));
    }
    // A template also carries the errors of those that it uses.
    let has_changed = |id: &&SpecId| {
        let frozen = branch.specs.get(id).map(|declared| reading.taken.ledger.check_frozen(declared));
        frozen.is_some_and(|found| has_errors(&found))
    };
    let chosen: BTreeSet<&SpecId> = match names {
        [] => branch.refused.keys().filter(has_changed).collect(),
        _ => names.iter().map(|name| find(branch, name)).collect::<Result<_>>()?,
    };
    let catalog = Catalog { ledger: &reading.taken.ledger, branch, trunk: branch, trusting: true };
    let mut bumper =
        Bumper { reading: &reading, catalog, editor: Editor::new(reading.blobs.clone()), moved: BTreeMap::new() };
    // Each kind refers only to those before it.
    for kind in [Kind::ResourceTemplate, Kind::EnvironmentTemplate, Kind::Environment] {
        for spec in branch.of_kind(kind).map(|declared| &*declared.spec) {
            let follows = bumper.move_references(spec)?;
            if chosen.contains(&spec.id) || (follows && bumper.is_frozen(spec)) {
                bumper.rename(spec)?;
            }
        }
    }
    super::save::save(&checkout.root, bumper.editor)
}

struct Bumper<'a> {
    reading: &'a Reading,
    catalog: Catalog<'a>,
    editor: Editor,
    /// Each bumped template's old version and new one.
    moved: BTreeMap<SpecId, (Option<String>, String)>,
}

impl Bumper<'_> {
    fn is_frozen(&self, spec: &Spec) -> bool {
        let before = self.reading.ledger_before.as_ref();
        spec.version().is_some_and(|version| before.is_none_or(|ledger| ledger.get(&spec.id, version).is_some()))
    }

    fn rename(&mut self, spec: &Spec) -> Result<()> {
        let Some(versioning) = spec.versioning() else { return Ok(()) };
        let is_taken = |name: &String| {
            let id = VersionId::new(&spec.id, name);
            self.reading.names_taken.contains(&id)
                || self.catalog.ledger.0.contains_key(&id)
                || versioning.disabled.contains(name)
                || versioning.deleted.contains(name)
        };
        let mut candidates =
            std::iter::successors(Some(successor(versioning.version.unwrap_or("v0"))), |name| Some(successor(name)));
        let new = candidates.find(|name| !is_taken(name)).unwrap_or_default();
        let change = format!("{}: {} -> {new}", spec.id, versioning.version.unwrap_or("no version"));
        self.editor.set(&spec.origin, &[Step::Key("version")], &new, change)?;
        self.moved.insert(spec.id.clone(), (versioning.version.map(str::to_owned), new));
        Ok(())
    }

    /// Pins of a version that was just replaced move with it. Returns whether the spec uses any such version.
    fn move_references(&mut self, spec: &Spec) -> Result<bool> {
        let mut references = Vec::new();
        if let Body::Environment(environment) = &spec.body {
            // Its pins are for `promote` to move, once the release has passed.
            if environment.promotion.as_ref().is_some_and(|promotion| !promotion.after.is_empty()) {
                return Ok(false);
            }
            let path = vec![Step::Key("template"), Step::Key("version")];
            references.extend(
                environment
                    .template
                    .as_ref()
                    .map(|named| (Kind::EnvironmentTemplate, &*named.name, named.pinned_version(), path)),
            );
        }
        for entry in spec.resources().iter().filter(|entry| entry.uses_template()) {
            let path = vec![
                Step::Key("resources"),
                Step::Named(&entry.name),
                Step::Key("resourceOptions"),
                Step::Key("version"),
            ];
            references.push((Kind::ResourceTemplate, entry.refers_to(), entry.pinned_version(), path));
        }
        let mut follows = false;
        for (kind, reference, pinned, path) in references {
            let id = self.catalog.identify(kind, reference, &spec.id.project, &spec.origin.at("")).ok().flatten();
            // Another project chooses for itself when to take a shared template's new version.
            let moved = id.filter(|id| id.project == spec.id.project).and_then(|id| self.moved.get(&id));
            let Some((_, new)) = moved.filter(|(old, _)| pinned.is_none() || pinned == old.as_deref()) else {
                continue;
            };
            follows = true;
            if let Some(old) = pinned {
                self.editor.set(&spec.origin, &path, new, format!("{} uses `{reference}`: {old} -> {new}", spec.id))?;
            }
        }
        Ok(follows)
    }
}

fn reading_error(mut located: Vec<Diagnostic>, cause: &Diagnostic) -> Report {
    located.retain(|found| found.is_error() && found.file == cause.file);
    Report { diagnostics: located, ..Report::default() }
}

/// `name`, `project/name`, or either after `KIND/` where a resource template and an environment template share a name.
fn find<'b>(branch: &'b Branch, name: &str) -> Result<&'b SpecId> {
    let (kind, path) =
        name.split_once('/').and_then(|(kind, path)| Some((Some(Kind::find(kind)?), path))).unwrap_or((None, name));
    let is_template = |id: &&SpecId| matches!(id.kind, Kind::ResourceTemplate | Kind::EnvironmentTemplate);
    let all = branch.specs.keys().chain(branch.broken.keys()).filter(is_template);
    let found: Vec<&SpecId> = all
        .clone()
        .filter(|id| {
            kind.is_none_or(|kind| kind == id.kind)
                && (id.name == path || format!("{}/{}", id.project, id.name) == path)
        })
        .collect();
    match found[..] {
        [only] => {
            branch.broken.get(only).and_then(|errors| errors.first()).map_or(Ok(only), |error| Err(error.clone()))
        }
        [] => Err(Diagnostic::error("unknown-reference", format!("there is no template `{name}`")).help(suggest(
            path,
            all.map(|id| id.name.as_str()),
            "correct the name",
        ))),
        _ => Err(Diagnostic::error("ambiguous-name", format!("several templates are named `{name}`")).help(format!(
            "write one of: {}",
            list(found.iter().map(|id| format!("{}/{}/{}", id.kind, id.project, id.name)), 5)
        ))),
    }
}

fn usual_trunk(config: &Config, checkout: &Checkout) -> Option<String> {
    let (local, _) = Mirror::discover(&checkout.root)?;
    let listed =
        config.stages.last().into_iter().flat_map(|trunk| [format!("origin/{}", trunk.branch), trunk.branch.clone()]);
    listed
        .chain(["origin/HEAD", "origin/main", "main", "origin/master", "master", "HEAD"].map(str::to_owned))
        .find(|name| local.resolve(name).is_some())
}

/// The last number goes up by one, and keeps its width.
fn successor(version: &str) -> String {
    let end = version.rfind(|c: char| c.is_ascii_digit()).map_or(0, |last| last + 1);
    let start = version[..end].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    match version[start..end].parse::<u64>().ok().and_then(|number| number.checked_add(1)) {
        Some(next) => format!("{}{next:0width$}{}", &version[..start], &version[end..], width = end - start),
        None => format!("{version}-2"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_successor_keeps_the_style() {
        let all = ["v9", "1.10", "r007", "2-beta", "stable"].map(super::successor);
        assert_eq!(all, ["v10", "1.11", "r008", "3-beta", "stable-2"]);
    }
}
