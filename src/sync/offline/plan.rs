//! Compares an environment's renderings in two generations, which is what `trueup plan --offline` shows.

use std::collections::BTreeMap;

use super::rendering::{self, RenderedResource, Selection};
use super::views::{env_view, resource_view};
use crate::base::{Code, Diagnostic, EnvId, Redactor};
use crate::model::plan::{Change, Inputs, RenderedItem, diff_renderings};
use crate::model::record::{EnvRecord, SETTINGS_ROW, State};
use crate::model::resolve::{Blueprint, Generation, Wanted};
use crate::provider::{ResourceContext, Tools};
use crate::rules::settings;
use crate::view::{EnvView, ResourceView};

/// Returns the changes from `base` to `head`, and the problems that rendering `head` has found.
pub async fn plan_offline(
    tools: &Tools,
    base: &Generation,
    head: &Generation,
    id: &EnvId,
) -> (EnvView, Vec<Diagnostic>) {
    if is_invalid(head, id) {
        return (env_view(id, head, Vec::new()), Vec::new());
    }
    let old_blueprint = base.blueprint(id);
    let new_blueprint = head.blueprint(id);
    let Some(blueprint) = new_blueprint.or(old_blueprint) else {
        return (env_view(id, head, Vec::new()), base_notice(base, id, &[]));
    };
    let redactor = Redactor::default();
    let old = render_if_declared(tools, base, id, &redactor).await;
    let new = render_if_declared(tools, head, id, &redactor).await;
    let mut problems = rendering::problems(head, blueprint, &new, &redactor);
    problems.extend(base_notice(base, id, &old));

    let mut removed: BTreeMap<&String, &RenderedResource<'_>> =
        old.iter().map(|resource| (&resource.node.name, resource)).collect();
    let mut views = Vec::new();
    for resource in &new {
        let before = removed.remove(&resource.node.name);
        let mut view = resource_view(resource, &redactor);
        if resource.rendered.is_ok() {
            let cx = rendering::context(tools, blueprint, resource.node, &redactor);
            show_changes(&mut view, changes(before, Some(resource), &cx));
        }
        views.push(view);
    }
    for resource in removed.into_values() {
        let cx = rendering::context(tools, blueprint, resource.node, &redactor);
        let mut view = resource_view(resource, &redactor);
        show_changes(&mut view, changes(Some(resource), None, &cx));
        views.push(view);
    }
    if let Some(new_blueprint) = new_blueprint {
        views.extend(settings_view(
            old_blueprint.map(AsRef::as_ref),
            new_blueprint,
            &redactor,
        ));
    }
    (env_view(id, head, views), problems)
}

fn is_invalid(generation: &Generation, id: &EnvId) -> bool {
    generation
        .envs
        .get(id)
        .is_some_and(|want| matches!(want.wanted, Wanted::Invalid(_)))
}

/// Returns a notice if the base could not be rendered in full. `old` is its rendering.
fn base_notice(base: &Generation, id: &EnvId, old: &[RenderedResource<'_>]) -> Vec<Diagnostic> {
    let has_errors = is_invalid(base, id) || old.iter().any(|resource| resource.rendered.is_err());
    if !has_errors {
        return Vec::new();
    }
    vec![Diagnostic::notice(
        Code::BaseUnreadable,
        format!("`{id}` has errors in the base, so what it lacks there shows as new"),
    )]
}

async fn render_if_declared<'g>(
    tools: &Tools,
    generation: &'g Generation,
    id: &EnvId,
    redactor: &Redactor,
) -> Vec<RenderedResource<'g>> {
    match generation.blueprint(id) {
        Some(blueprint) => rendering::render_all(tools, blueprint, redactor, Selection::All).await,
        None => Vec::new(),
    }
}

fn show_changes(view: &mut ResourceView, changes: Vec<Change>) {
    view.state = if changes.is_empty() {
        State::Success
    } else {
        State::Pending
    };
    view.changes = changes;
}

/// One side of a comparison. A resource that is missing there, or was not rendered, has no inputs and no items.
#[derive(Default)]
struct Side<'s> {
    inputs: Option<&'s Inputs>,
    items: &'s [RenderedItem],
}

impl<'s> Side<'s> {
    fn of(resource: Option<&'s RenderedResource<'_>>) -> Self {
        match resource {
            Some(RenderedResource {
                inputs: Some(inputs),
                rendered: Ok(rendered),
                ..
            }) => Self {
                inputs: Some(inputs),
                items: &rendered.items,
            },
            _ => Self::default(),
        }
    }
}

/// Lets the provider say what changes, if it is the same on both sides. Otherwise the two renderings are compared.
fn changes(
    before: Option<&RenderedResource<'_>>,
    after: Option<&RenderedResource<'_>>,
    cx: &ResourceContext,
) -> Vec<Change> {
    let before = Side::of(before);
    let after = Side::of(after);
    if let Some(first) = before.inputs.or(after.inputs)
        && after.inputs.is_none_or(|inputs| inputs.provider == first.provider)
        && let Some(changes) = cx
            .tools
            .provider(first.provider)
            .plan_offline(before.inputs, after.inputs, cx)
    {
        return changes;
    }
    diff_renderings(before.items, after.items, &cx.redactor)
}

fn settings_view(old: Option<&Blueprint>, new: &Blueprint, redactor: &Redactor) -> Option<ResourceView> {
    let before = match old {
        Some(old) => settings::declared_by(old),
        None => settings::accepted(&EnvRecord::new(&new.id, &new.stage), new),
    };
    let changes = settings::changes(&before, &settings::declared_by(new), new, redactor);
    if changes.is_empty() {
        return None;
    }
    Some(ResourceView {
        name: SETTINGS_ROW.into(),
        state: State::Pending,
        changes,
        ..ResourceView::default()
    })
}
