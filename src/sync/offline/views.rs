//! Turns offline renderings into what `trueup render` and `trueup plan --offline` show.

use super::rendering::{self, RenderedResource, Selection};
use crate::base::{Diagnostic, EnvId, Redactor, UNKNOWN};
use crate::model::record::State;
use crate::model::resolve::{Generation, Wanted};
use crate::provider::Tools;
use crate::view::{EnvView, Objects, ResourceView, VariableView, masked_outputs};

/// Returns an environment with each resource's objects and variables, and the problems that rendering has found.
pub async fn render(tools: &Tools, generation: &Generation, id: &EnvId) -> (EnvView, Vec<Diagnostic>) {
    let Some(blueprint) = generation.blueprint(id) else {
        return (env_view(id, generation, Vec::new()), Vec::new());
    };
    let redactor = Redactor::default();
    let resources = rendering::render_all(tools, blueprint, &redactor, Selection::All).await;
    let mut views = Vec::new();
    for resource in &resources {
        let items = resource.rendered.iter().flat_map(|rendered| &rendered.items);
        let mut view = resource_view(resource, &redactor);
        view.objects = Some(Objects::Rendered(items.map(|item| item.masked(&redactor)).collect()));
        view.variables = Some(variable_views(resource, &redactor));
        views.push(view);
    }
    (
        env_view(id, generation, views),
        rendering::problems(generation, blueprint, &resources, &redactor),
    )
}

fn variable_views(resource: &RenderedResource<'_>, redactor: &Redactor) -> Vec<VariableView> {
    let mut views = Vec::new();
    for variable in &resource.node.variables {
        if let Some(value) = resource.variables.get(&variable.name) {
            views.push(VariableView {
                name: variable.name.clone(),
                value: redactor.redact_json(&value.masked()),
                from: variable.level.to_string(),
            });
        }
    }
    views
}

pub fn env_view(id: &EnvId, generation: &Generation, resources: Vec<ResourceView>) -> EnvView {
    let worst = resources
        .iter()
        .map(|resource| resource.state)
        .max()
        .unwrap_or(State::Success);
    let want = generation.envs.get(id);
    let mut view = EnvView {
        project: id.project.clone(),
        name: id.name.clone(),
        stage: want.map(|want| want.stage.clone()).unwrap_or_default(),
        state: worst,
        resources,
        ..EnvView::default()
    };
    match want.map(|want| &want.wanted) {
        Some(Wanted::Present(blueprint)) => view.version = blueprint.version.clone(),
        Some(Wanted::Invalid(errors)) => view.mark_held(errors.first()),
        Some(Wanted::Removed(_) | Wanted::Kept) | None => {
            view.removed = true;
            view.message = "it is no longer declared".into();
        }
    }
    view
}

pub fn resource_view(resource: &RenderedResource<'_>, redactor: &Redactor) -> ResourceView {
    let mut view = ResourceView {
        name: resource.node.name.clone(),
        version: resource.node.version.clone(),
        state: State::Success,
        ..ResourceView::default()
    };
    if let Err(problem) = &resource.rendered {
        view.state = if problem.is_error() {
            State::Failed
        } else {
            State::Pending
        };
        view.message = problem.clone().redacted(redactor).to_string();
    }
    for (name, value) in resource.outputs.iter().flat_map(masked_outputs) {
        if value != UNKNOWN {
            view.outputs.insert(name, redactor.redact_json(&value));
        }
    }
    view
}
