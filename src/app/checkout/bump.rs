//! Gives templates new versions, and updates the references to them, for `trueup bump`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Checkout;
use super::edit::write_edits;
use super::read::{CheckoutLoader, LoadedCheckout};
use crate::base::text::{list, suggest};
use crate::base::yaml::Step;
use crate::base::{Code, Diagnostic, Result, has_errors};
use crate::infra::git::Mirror;
use crate::infra::store::Store;
use crate::model::catalog::{Branch, Catalog, Ledger, VersionId};
use crate::model::config::Config;
use crate::model::spec::{Body, Kind, Spec, SpecId};
use crate::repo::revise::Editor;
use crate::view::Report;

/// The revisions that are tried as the base after the trunk that the config file names.
const USUAL_TRUNKS: [&str; 6] = ["origin/HEAD", "origin/main", "main", "origin/master", "master", "HEAD"];

/// Bumps the named templates in the working tree, and every frozen template that uses them. This blocks.
///
/// With no `names`, it bumps every template that differs from its frozen version, going by the checkout's base and by
/// the store if there is one.
pub fn bump(
    config: Arc<Config>,
    store: Option<Arc<Store>>,
    mut checkout: Checkout,
    names: &[String],
) -> Result<Report> {
    if checkout.base.is_none() {
        checkout.base = guess_trunk(&config, &checkout);
    }
    if names.is_empty() && checkout.base.is_none() {
        return Err(
            Diagnostic::error(Code::UnknownRevision, "there is no commit to compare with")
                .help("name the templates, or pass `--base REF`"),
        );
    }
    let loader = CheckoutLoader {
        config,
        check_grants: false,
        mirror: None,
        store,
        search_history: true,
    };
    let loaded = loader.read(&checkout)?;
    let branch = &loaded.intake.branches[0];
    let ledger = &loaded.intake.ledger;
    // A file that cannot be read may contain references that would have to be updated.
    if let Some(read_error) = branch.unreadable.first() {
        return Ok(report_unreadable_file(&loaded, read_error));
    }

    let selected: BTreeSet<&SpecId> = if names.is_empty() {
        changed_templates(branch, ledger)
    } else {
        names
            .iter()
            .map(|name| find_template(branch, name))
            .collect::<Result<_>>()?
    };
    let mut bumper = Bumper {
        loaded: &loaded,
        catalog: Catalog {
            ledger,
            branch,
            trunk: branch,
            assume_in_use: true,
        },
        editor: Editor::new(loaded.blobs.clone()),
        bumped: BTreeMap::new(),
    };
    // Each kind refers only to the kinds before it, so one pass in this order is enough.
    for kind in [Kind::ResourceTemplate, Kind::EnvironmentTemplate, Kind::Environment] {
        for declared in branch.of_kind(kind) {
            let spec = &*declared.spec;
            let uses_bumped_template = bumper.update_references(spec)?;
            if selected.contains(&spec.id) || (uses_bumped_template && bumper.is_frozen(spec)) {
                bumper.bump_version(spec)?;
            }
        }
    }
    write_edits(&checkout.root, bumper.editor)
}

/// Collects the edits for one `bump` command.
struct Bumper<'a> {
    loaded: &'a LoadedCheckout,
    catalog: Catalog<'a>,
    editor: Editor,
    /// The templates that have been given a new version so far.
    bumped: BTreeMap<SpecId, VersionChange>,
}

struct VersionChange {
    /// This is `None` if the template had no version.
    old: Option<String>,
    new: String,
}

/// A place where a spec refers to a template.
struct TemplateReference<'a> {
    kind: Kind,
    name: &'a str,
    pinned_version: Option<&'a str>,
    /// The location of the pinned version in the spec.
    version_path: Vec<Step<'a>>,
}

impl Bumper<'_> {
    /// Whether the spec's version is frozen. If the frozen versions are unknown, every version counts as frozen.
    fn is_frozen(&self, spec: &Spec) -> bool {
        let Some(version) = spec.version() else {
            return false;
        };
        match &self.loaded.ledger_before {
            Some(ledger) => ledger.get(&spec.id, version).is_some(),
            None => true,
        }
    }

    /// Gives a template the next version that has never been used. Other kinds of spec are left alone.
    fn bump_version(&mut self, spec: &Spec) -> Result<()> {
        let Some(versioning) = spec.versioning() else {
            return Ok(());
        };
        let is_used = |version: &String| {
            let id = VersionId::new(&spec.id, version);
            self.loaded.versions_in_history.contains(&id)
                || self.catalog.ledger.0.contains_key(&id)
                || versioning.disabled.contains(version)
                || versioning.deleted.contains(version)
        };
        let mut new = next_version(versioning.version.unwrap_or("v0"));
        while is_used(&new) {
            new = next_version(&new);
        }

        let description = format!("{}: {} -> {new}", spec.id, versioning.version.unwrap_or("no version"));
        self.editor.set(spec, &[Step::Key("version")], &new, description)?;
        let old = versioning.version.map(str::to_owned);
        self.bumped.insert(spec.id.clone(), VersionChange { old, new });
        Ok(())
    }

    /// Moves the spec's pins from versions that were just bumped to their new versions. Returns whether the spec uses a
    /// bumped version, either by such a pin or by a reference with no pin.
    fn update_references(&mut self, spec: &Spec) -> Result<bool> {
        // An Environment that is promoted after others gets its new pins from `promote`, once the release has passed.
        if let Body::Environment(environment) = &spec.body
            && let Some(promotion) = &environment.promotion
            && !promotion.after.is_empty()
        {
            return Ok(false);
        }

        let project = &spec.id.project;
        let mut uses_bumped_template = false;
        for reference in template_references(spec) {
            let identified = self
                .catalog
                .identify(reference.kind, reference.name, project, &spec.origin.at(""));
            let Ok(Some(template_id)) = identified else {
                continue;
            };
            // A project decides for itself when to take a new version of a template that another project shares.
            if template_id.project != *project {
                continue;
            }
            let Some(VersionChange { old, new }) = self.bumped.get(&template_id) else {
                continue;
            };
            match reference.pinned_version {
                None => uses_bumped_template = true,
                Some(pinned) if Some(pinned) == old.as_deref() => {
                    uses_bumped_template = true;
                    let description = format!("{} uses `{}`: {pinned} -> {new}", spec.id, reference.name);
                    self.editor.set(spec, &reference.version_path, new, description)?;
                }
                Some(_other_version) => {}
            }
        }
        Ok(uses_bumped_template)
    }
}

fn template_references(spec: &Spec) -> Vec<TemplateReference<'_>> {
    let mut references = Vec::new();
    if let Body::Environment(environment) = &spec.body
        && let Some(template) = &environment.template
    {
        references.push(TemplateReference {
            kind: Kind::EnvironmentTemplate,
            name: &template.name,
            pinned_version: template.pinned_version(),
            version_path: vec![Step::Key("template"), Step::Key("version")],
        });
    }
    for resource in spec.resources().iter().filter(|resource| resource.uses_template()) {
        references.push(TemplateReference {
            kind: Kind::ResourceTemplate,
            name: resource.refers_to(),
            pinned_version: resource.pinned_version(),
            version_path: vec![
                Step::Key("resources"),
                Step::Named(&resource.name),
                Step::Key("resourceOptions"),
                Step::Key("version"),
            ],
        });
    }
    references
}

/// Returns the templates that differ from their frozen versions.
fn changed_templates<'b>(branch: &'b Branch, ledger: &Ledger) -> BTreeSet<&'b SpecId> {
    // A template is also refused if a template that it uses has changed, so each one is checked by itself.
    let has_changed = |id: &SpecId| {
        let declared = branch.specs.get(id);
        declared.is_some_and(|declared| has_errors(&ledger.check_frozen(declared)))
    };
    branch.refused_versions.keys().filter(|id| has_changed(id)).collect()
}

/// Finds a template by `name` or `project/name`. Either can have the prefix `KIND/`, for when a resource template and
/// an environment template share a name.
fn find_template<'b>(branch: &'b Branch, query: &str) -> Result<&'b SpecId> {
    let (kind, name) = split_kind(query);
    let templates = branch
        .specs
        .keys()
        .chain(branch.broken.keys())
        .filter(|id| matches!(id.kind, Kind::ResourceTemplate | Kind::EnvironmentTemplate));
    let matches: Vec<&SpecId> = templates
        .clone()
        .filter(|id| kind.is_none_or(|kind| kind == id.kind))
        .filter(|id| id.name == name || format!("{}/{}", id.project, id.name) == name)
        .collect();
    match matches[..] {
        [id] => match branch.broken.get(id).and_then(|errors| errors.first()) {
            Some(error) => Err(error.clone()),
            None => Ok(id),
        },
        [] => {
            let help = suggest(name, templates.map(|id| id.name.as_str()), "correct the name");
            Err(Diagnostic::error(Code::UnknownReference, format!("there is no template `{query}`")).help(help))
        }
        _ => {
            let full_names = matches
                .iter()
                .map(|id| format!("{}/{}/{}", id.kind, id.project, id.name));
            let help = format!("write one of: {}", list(full_names, 5));
            Err(Diagnostic::error(Code::AmbiguousName, format!("several templates are named `{query}`")).help(help))
        }
    }
}

/// Splits off a leading `KIND/`, if the text before the first slash is a kind.
fn split_kind(query: &str) -> (Option<Kind>, &str) {
    if let Some((prefix, rest)) = query.split_once('/')
        && let Some(kind) = Kind::find(prefix)
    {
        return (Some(kind), rest);
    }
    (None, query)
}

/// Reports the errors in the file that `read_error` is about. They come from the generation, where they have their line
/// numbers.
fn report_unreadable_file(loaded: &LoadedCheckout, read_error: &Diagnostic) -> Report {
    let errors = loaded.intake.generation.heads[0]
        .diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.is_error() && diagnostic.file == read_error.file);
    Report {
        diagnostics: errors.cloned().collect(),
        ..Report::default()
    }
}

/// Returns the first revision that exists in the checkout's repository and is likely to be the trunk.
fn guess_trunk(config: &Config, checkout: &Checkout) -> Option<String> {
    let (repository, _) = Mirror::discover(&checkout.root)?;
    let mut candidates = Vec::new();
    if let Some(trunk) = config.stages.last() {
        candidates.push(format!("origin/{}", trunk.branch));
        candidates.push(trunk.branch.clone());
    }
    candidates.extend(USUAL_TRUNKS.map(str::to_owned));
    candidates
        .into_iter()
        .find(|revision| repository.resolve(revision).is_some())
}

/// Adds one to the last number in a version, and keeps that number's width. If there is no number, or it is too large,
/// `-2` is appended instead.
fn next_version(version: &str) -> String {
    let through_number = version.trim_end_matches(|c: char| !c.is_ascii_digit());
    let prefix = through_number.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = &through_number[prefix.len()..];
    let suffix = &version[through_number.len()..];
    match digits.parse::<u64>().ok().and_then(|number| number.checked_add(1)) {
        Some(next) => format!("{prefix}{next:0width$}{suffix}", width = digits.len()),
        None => format!("{version}-2"),
    }
}

#[cfg(test)]
mod tests {
    use super::next_version;

    #[test]
    fn the_next_version_has_the_same_format() {
        assert_eq!(next_version("v9"), "v10");
        assert_eq!(next_version("1.10"), "1.11");
        assert_eq!(next_version("r007"), "r008");
        assert_eq!(next_version("2-beta"), "3-beta");
        assert_eq!(next_version("stable"), "stable-2");
    }
}
