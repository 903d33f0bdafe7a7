//! Finds the targets of an Environment that has a copy on each of several targets.

use std::collections::BTreeSet;

use crate::base::expr::CLUSTER_NAME_LABEL;
use crate::base::{Anchor, Code, Diagnostic};
use crate::model::catalog::Catalog;
use crate::model::spec::{Body, Kind, Labels, Spec, TargetRef, TargetSelector};

/// Returns the names of the targets that an Environment has a copy on, in rollout order: first the listed `names`, then
/// the Targets that match its labels and tags. Returns `None` if the Environment has a single target, and so no copies.
pub fn targets(catalog: Catalog<'_>, spec: &Spec) -> Result<Option<Vec<String>>, Vec<Diagnostic>> {
    let Body::Environment(environment) = &spec.body else {
        return Ok(None);
    };
    let Some(selector) = environment.target.as_ref().filter(|target| target.fans_out()) else {
        return Ok(None);
    };
    let anchor = spec.origin.at("/spec/target");
    if let Some(name) = selector.names.iter().find(|name| !can_name_a_copy(name)) {
        let error = Diagnostic::error(Code::InvalidName, format!("`{name}` cannot name a copy"))
            .help("give the target's own name, with no project");
        return Err(error.at(anchor.child("names")).into());
    }

    let mut names = selector.names.clone();
    if !selector.labels.is_empty() || !selector.tags.is_empty() {
        let matching = matching_targets(catalog, selector, &spec.id.project, &anchor)?;
        names.extend(matching.into_iter().filter(|name| !selector.names.contains(name)));
    }
    Ok(Some(names))
}

/// Returns whether a target's name can be used in a copy's name, `ENVIRONMENT@TARGET`.
fn can_name_a_copy(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '@'])
}

/// Returns the names of the Targets that `project` can use and that have all the selector's labels and tags.
///
/// An incomplete or empty result would remove copies, so both are errors.
fn matching_targets(
    catalog: Catalog<'_>,
    selector: &TargetRef,
    project: &str,
    anchor: &Anchor,
) -> Result<BTreeSet<String>, Vec<Diagnostic>> {
    // A Target that has errors might have matched.
    let errors = errors_in_specs(catalog, Kind::Target, project);
    if !errors.is_empty() {
        return Err(errors);
    }

    let wanted = TargetSelector {
        labels: selector.labels.clone(),
        tags: selector.tags.clone(),
    };
    let mut names = BTreeSet::new();
    for declared in catalog.branch.of_kind(Kind::Target) {
        let spec = &*declared.spec;
        let Body::Target(target) = &spec.body else {
            continue;
        };
        let labels = target_labels(&spec.id.name, &spec.metadata.labels);
        if !wanted.matches(&labels, &target.tags) || !catalog.is_visible(&spec.id, project) {
            continue;
        }
        // A copy looks its Target up by name, and the project's own Target hides a shared Target of the same name.
        if catalog.identify(Kind::Target, &spec.id.name, project, anchor)?.as_ref() == Some(&spec.id) {
            names.insert(spec.id.name.clone());
        }
    }
    if names.is_empty() {
        let error = Diagnostic::error(Code::NoTarget, "no Target has all of these labels and tags")
            .help("correct them, or declare a Target that has them; until then nothing is removed");
        return Err(error.at(anchor.clone()).into());
    }
    Ok(names)
}

/// Returns the errors in all of a project's specs of one kind.
pub fn errors_in_specs(catalog: Catalog<'_>, kind: Kind, project: &str) -> Vec<Diagnostic> {
    catalog
        .branch
        .broken
        .iter()
        .filter(|(id, _)| id.kind == kind && id.project == project)
        .flat_map(|(_, errors)| errors.iter().cloned())
        .collect()
}

/// Returns the labels that selectors see on a target: its declared labels, and Rafay's label for its name.
pub fn target_labels(name: &str, declared_labels: &Labels) -> Labels {
    let mut labels = declared_labels.clone();
    labels.insert(CLUSTER_NAME_LABEL.to_owned(), name.to_owned());
    labels
}
