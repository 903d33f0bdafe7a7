//! Writes the newest release that has passed into an Environment's file.

use chrono::Utc;

use super::Editor;
use crate::base::text::list;
use crate::base::{Diagnostic, EnvId, Result};
use crate::catalog::Catalog;
use crate::gate::promotion::{newest_passed, soaking_until};
use crate::intake::Taken;
use crate::record::Release;
use crate::resolve::Wanted;
use crate::spec::{Body, Kind, SpecId};
use crate::yaml::Step;

/// A notice if a newer release is soaking, or else the errors that hold the environment.
type Promoted = Result<Option<Diagnostic>, Vec<Diagnostic>>;

/// `histories` are those of the environments that go before it.
pub fn promote(taken: &Taken, id: &EnvId, histories: &[Vec<Release>], editor: &mut Editor) -> Result<Promoted> {
    let not_declared = || Diagnostic::error("unknown-environment", format!("this folder does not declare `{id}`"));
    let blueprint = match taken.generation.envs.get(id).map(|want| &want.wanted) {
        Some(Wanted::Present(blueprint)) => blueprint,
        Some(Wanted::Held(errors)) => return Ok(Err(errors.clone())),
        _ => return Err(not_declared()),
    };
    let trunk = taken.branches.last().ok_or_else(not_declared)?;
    let branch = taken.branches.iter().find(|branch| branch.stage == blueprint.stage).unwrap_or(trunk);
    let spec = &branch
        .specs
        .get(&SpecId::new(Kind::Environment, &id.project, &id.declared().name))
        .ok_or_else(not_declared)?
        .spec;
    let (Body::Environment(environment), Some(promotion)) =
        (&spec.body, blueprint.promotion.as_ref().filter(|rules| !rules.after.is_empty()))
    else {
        return Err(Diagnostic::error("no-promotion", format!("`{id}` has no `promotion.after`"))
            .help("name the environments that go before it"));
    };
    let (now, first) = (Utc::now(), list(blueprint.promoted_after().take(1), 1));
    let soaking = soaking_until(promotion, histories, now)?.map(|until| {
        format!("the newest release is soaking in `{first}` until {}", until.format("%Y-%m-%d %H:%M:%S UTC"))
    });
    let release = newest_passed(promotion, histories, now)?.ok_or_else(|| {
        let message =
            format!("no release has been healthy for the whole `soak` in {}", list(blueprint.promoted_after(), 5));
        Diagnostic::error("nothing-passed", message)
            .help(soaking.as_deref().unwrap_or("`trueup status` shows how it stands"))
    })?;

    let catalog = Catalog { ledger: &taken.ledger, branch, trunk, trusting: true };
    let template = environment
        .template
        .iter()
        .map(|named| (Kind::EnvironmentTemplate, &*named.name, named.pinned_version(), vec![Step::Key("template")]));
    let entries = environment.resources.iter().filter(|entry| entry.uses_template()).map(|entry| {
        (
            Kind::ResourceTemplate,
            entry.refers_to(),
            entry.pinned_version(),
            vec![Step::Key("resources"), Step::Named(&entry.name), Step::Key("resourceOptions")],
        )
    });
    // A reference to `latest` is promoted by merging, and stays as it is.
    for (kind, reference, pinned, path) in template.chain(entries) {
        let template = catalog.identify(kind, reference, &id.project, &spec.origin.at("")).ok().flatten();
        let passed = release.uses.iter().find(|used| Some(&used.template) == template.as_ref());
        if let Some((old, new)) = pinned.zip(passed).filter(|(old, new)| *old != new.version) {
            let change = format!("`{id}` uses `{reference}`: {old} -> {}", new.version);
            editor.set(&spec.origin, &[&path[..], &[Step::Key("version")]].concat(), &new.version, change)?;
        }
    }
    for name in &promotion.variables {
        let Some(new) = release.values.get(name).filter(|new| blueprint.values.get(name) != Some(new)) else {
            continue;
        };
        let is_secret =
            blueprint.nodes.iter().flat_map(|node| &node.variables).any(|bound| bound.sensitive && bound.name == *name)
                || !blueprint.nodes.iter().flat_map(|node| &node.variables).any(|bound| bound.name == *name);
        let old = blueprint.values.get(name).map_or("", String::as_str);
        let change =
            if is_secret { format!("`{id}`: `{name}` changed") } else { format!("`{id}`: {name} {old} -> {new}") };
        editor.set(&spec.origin, &[Step::Key("variables"), Step::Named(name), Step::Key("value")], new, change)?;
    }
    Ok(Ok(soaking.map(|message| Diagnostic::notice("soaking", message))))
}
