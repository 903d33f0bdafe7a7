//! Promotes a release by writing its template versions and variable values into an Environment's spec.

use chrono::Utc;

use super::Editor;
use crate::base::text::list;
use crate::base::yaml::Step;
use crate::base::{Code, Diagnostic, EnvId, Result, Timestamp};
use crate::model::catalog::{Branch, Catalog};
use crate::model::record::Release;
use crate::model::resolve::{Blueprint, Wanted};
use crate::model::spec::{Body, Environment, Kind, Promotion, Spec, SpecId};
use crate::repo::intake::IntakeOutput;
use crate::rules::promotion::{newest_passed, soaking_until};
use crate::rules::promotion_offer::{Direction, direction};

/// On success, a notice if a newer release is still soaking. On failure, the errors that make the environment invalid.
type PromotionResult = Result<Option<Diagnostic>, Vec<Diagnostic>>;

/// A place where an Environment names a template.
struct TemplateReference<'a> {
    kind: Kind,
    name: &'a str,
    pinned_version: Option<&'a str>,
    /// The path of the `version` key, starting below `spec`.
    version_path: Vec<Step<'a>>,
}

/// Edits an Environment to use the newest release that has passed in all of its upstream environments.
///
/// `histories` has the releases of each environment in its `promotion.after`, in that order.
pub fn promote(
    loaded: &IntakeOutput,
    id: &EnvId,
    histories: &[Vec<Release>],
    editor: &mut Editor,
) -> Result<PromotionResult> {
    let not_declared = || Diagnostic::error(Code::UnknownEnvironment, format!("this folder does not declare `{id}`"));
    let blueprint = match loaded.generation.envs.get(id).map(|env| &env.wanted) {
        Some(Wanted::Present(blueprint)) => blueprint,
        Some(Wanted::Invalid(errors)) => return Ok(Err(errors.clone())),
        _ => return Err(not_declared()),
    };
    let trunk = loaded.branches.last().ok_or_else(not_declared)?;
    let stage_branch = loaded.branches.iter().find(|branch| branch.stage == blueprint.stage);
    let branch = stage_branch.unwrap_or(trunk);
    let spec_id = SpecId::new(Kind::Environment, &id.project, &id.declared().name);
    let spec = &branch.specs.get(&spec_id).ok_or_else(not_declared)?.spec;
    let promotion = blueprint
        .promotion
        .as_ref()
        .filter(|promotion| !promotion.after.is_empty());
    let (Body::Environment(environment), Some(promotion)) = (&spec.body, promotion) else {
        let error = Diagnostic::error(Code::NoPromotion, format!("`{id}` has no `promotion.after`"));
        return Err(error.help("name the environments that go before it"));
    };

    let now = Utc::now();
    let soaking = soaking_until(promotion, histories, now)?.map(|until| soaking_message(blueprint, until));
    let Some(release) = newest_passed(promotion, histories, now)? else {
        let upstreams = list(blueprint.promoted_after(), 5);
        let message = format!("no release has been healthy for the whole `soak` in {upstreams}");
        let help = soaking.as_deref().unwrap_or("`trueup status` shows how it stands");
        return Err(Diagnostic::error(Code::NothingPassed, message).help(help));
    };

    if direction(blueprint, release, histories, &loaded.generation) == Direction::Back {
        let message = format!("`{id}` declares a newer release than the newest that has passed");
        let help = soaking.as_deref().unwrap_or("to go back, edit its file");
        return Ok(Ok(Some(Diagnostic::notice(Code::Soaking, message).help(help))));
    }

    let catalog = Catalog {
        ledger: &loaded.ledger,
        branch,
        trunk,
        assume_in_use: true,
    };
    let promoted = PromotedEnvironment {
        id,
        spec,
        branch,
        release,
    };
    promoted.set_versions(environment, catalog, editor)?;
    promoted.set_variables(promotion, blueprint, editor)?;
    Ok(Ok(soaking.map(|message| Diagnostic::notice(Code::Soaking, message))))
}

fn soaking_message(blueprint: &Blueprint, until: Timestamp) -> String {
    let first_upstream = list(blueprint.promoted_after().take(1), 1);
    let until = until.format("%Y-%m-%d %H:%M:%S UTC");
    format!("the newest release is soaking in `{first_upstream}` until {until}")
}

/// An environment, and the release that is promoted to it.
struct PromotedEnvironment<'a> {
    id: &'a EnvId,
    spec: &'a Spec,
    branch: &'a Branch,
    release: &'a Release,
}

impl PromotedEnvironment<'_> {
    /// Sets one value. In a set, it must come from an item, since the set's own text is shared with the earlier tiers.
    fn set(&self, editor: &mut Editor, path: &[Step<'_>], value: &str, mut description: String) -> Result<()> {
        if let Some(combination) = &self.spec.combination {
            let edit = combination.item_edit(path, value).ok_or_else(|| {
                let message = format!(
                    "{description}: {} does not take this value from a list or a file",
                    combination.set
                );
                Diagnostic::error(Code::CannotEdit, message)
                    .help("give it to each tier's item, and read it as in $(each.tier.image)$")
            })?;
            let others: Vec<String> = self
                .branch
                .of_kind(Kind::Environment)
                .map(|declared| &declared.spec)
                .filter(|other| other.id != self.spec.id)
                .filter(|other| other.combination.as_ref().is_some_and(|other| edit.affects(other)))
                .map(|other| other.id.path())
                .collect();
            if !others.is_empty() {
                description += &format!(", which also changes {}", list(others, 5));
            }
        }
        editor.set(self.spec, path, value, description)
    }

    /// Changes each pinned template version to the version in the release.
    fn set_versions(&self, environment: &Environment, catalog: Catalog<'_>, editor: &mut Editor) -> Result<()> {
        let Self { id, spec, release, .. } = self;
        for reference in template_references(environment) {
            // A reference to `latest` is promoted by merging branches, so it is not edited.
            let Some(old_version) = reference.pinned_version else {
                continue;
            };
            let identified = catalog.identify(reference.kind, reference.name, &id.project, &spec.origin.at(""));
            let Ok(Some(template)) = identified else { continue };
            if let Some(released) = release.uses.iter().find(|used| used.template == template)
                && released.version != old_version
            {
                let description = format!(
                    "`{id}` uses `{}`: {old_version} -> {}",
                    reference.name, released.version
                );
                self.set(editor, &reference.version_path, &released.version, description)?;
            }
        }
        Ok(())
    }

    /// Changes each variable in `promotion.variables` to the value in the release.
    fn set_variables(&self, promotion: &Promotion, blueprint: &Blueprint, editor: &mut Editor) -> Result<()> {
        let Self { id, release, .. } = self;
        for name in &promotion.variables {
            let Some(new_value) = release.values.get(name) else {
                continue;
            };
            let old_value = blueprint.values.get(name);
            if old_value == Some(new_value) {
                continue;
            }
            let description = if may_be_secret(blueprint, name) {
                format!("`{id}`: `{name}` changed")
            } else {
                let old_value = old_value.map_or("", String::as_str);
                format!("`{id}`: {name} {old_value} -> {new_value}")
            };
            let path = [Step::Key("variables"), Step::Named(name), Step::Key("value")];
            self.set(editor, &path, new_value, description)?;
        }
        Ok(())
    }
}

fn template_references(environment: &Environment) -> Vec<TemplateReference<'_>> {
    let mut references = Vec::new();
    if let Some(template) = &environment.template {
        references.push(TemplateReference {
            kind: Kind::EnvironmentTemplate,
            name: &template.name,
            pinned_version: template.pinned_version(),
            version_path: vec![Step::Key("template"), Step::Key("version")],
        });
    }
    for entry in environment.resources.iter().filter(|entry| entry.uses_template()) {
        references.push(TemplateReference {
            kind: Kind::ResourceTemplate,
            name: entry.refers_to(),
            pinned_version: entry.pinned_version(),
            version_path: vec![
                Step::Key("resources"),
                Step::Named(&entry.name),
                Step::Key("resourceOptions"),
                Step::Key("version"),
            ],
        });
    }
    references
}

/// Returns whether a variable is sensitive. If no resource has the variable, nothing shows that it is safe to print.
fn may_be_secret(blueprint: &Blueprint, name: &str) -> bool {
    let mut bindings = blueprint
        .nodes
        .iter()
        .flat_map(|node| &node.variables)
        .filter(|variable| variable.name == name)
        .peekable();
    bindings.peek().is_none() || bindings.any(|variable| variable.sensitive)
}
