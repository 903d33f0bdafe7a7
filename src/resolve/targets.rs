//! The targets that an Environment has a copy on.

use std::collections::BTreeSet;

use crate::base::Diagnostic;
use crate::catalog::Catalog;
use crate::expr::CLUSTER_NAME_LABEL;
use crate::spec::{Body, Kind, Labels, Spec};

/// Their names, in the order of a rollout. `None` for an Environment with one target, and so no copies.
pub fn targets(catalog: Catalog<'_>, spec: &Spec) -> Result<Option<Vec<String>>, Vec<Diagnostic>> {
    let Body::Environment(environment) = &spec.body else { return Ok(None) };
    let Some(wanted) = environment.target.as_ref().filter(|target| target.fans_out()) else { return Ok(None) };
    let (home, at) = (&spec.id.project, spec.origin.at("/spec/target"));
    let mut names = wanted.names.clone();
    if let Some(name) = names.iter().find(|name| name.contains(['/', '@']) || name.starts_with('.') || name.is_empty())
    {
        let error = Diagnostic::error("invalid-name", format!("`{name}` cannot name a copy"));
        return Err(error.help("give the target's own name, with no project").at(at.child("names")).into());
    }
    if wanted.labels.is_empty() && wanted.tags.is_empty() {
        return Ok(Some(names));
    }
    // A Target with errors might match.
    let broken = catalog.branch.broken.iter().filter(|(id, _)| id.kind == Kind::Target && id.project == *home);
    let errors: Vec<Diagnostic> = broken.flat_map(|(_, errors)| errors.clone()).collect();
    if !errors.is_empty() {
        return Err(errors);
    }
    let mut matching = BTreeSet::new();
    for target in catalog.branch.of_kind(Kind::Target).map(|declared| &*declared.spec) {
        let (Body::Target(body), labels) = (&target.body, labels_of(&target.id.name, &target.metadata.labels)) else {
            continue;
        };
        if wanted.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && wanted.tags.iter().all(|tag| body.tags.contains(tag))
            && catalog.is_visible(&target.id, home)
            && catalog.identify(Kind::Target, &target.id.name, home, &at)?.as_ref() == Some(&target.id)
        {
            matching.insert(target.id.name.clone());
        }
    }
    if matching.is_empty() {
        let error = Diagnostic::error("no-target", "no Target has all of these labels and tags");
        return Err(error
            .help("correct them, or declare a Target that has them; until then nothing is removed")
            .at(at)
            .into());
    }
    names.extend(matching.into_iter().filter(|name| !wanted.names.contains(name)));
    Ok(Some(names))
}

/// What selectors see of a target.
pub fn labels_of(name: &str, own: &Labels) -> Labels {
    own.clone().into_iter().chain([(CLUSTER_NAME_LABEL.to_owned(), name.to_owned())]).collect()
}
