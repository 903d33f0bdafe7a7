//! The routes with which a project's owners ask for changes to Git. Their summaries are published like those in `table`.

use super::bodies;
use super::request::ApiRequest;
use super::route::Handler::Report;
use super::route::{ParamType, QueryParam, Route, api_path, env_path};
use crate::app::{EnvironmentChange, Request, RequiredRole};
use crate::base::Result;
use crate::model::self_service::{InputChange, Launch, VersionChange};

const PROJECT: QueryParam = QueryParam {
    name: "project",
    value_type: ParamType::String,
    description: "The project. The default is the first that the caller owns",
};

pub fn routes() -> Vec<Route> {
    vec![
        Route::get(
            api_path("/catalog"),
            Report(catalog),
            "List the templates that a project may use, with their forms",
        )
        .with_query(&[PROJECT])
        .requiring(RequiredRole::Owner),
        Route::post::<Launch>(
            api_path("/launch"),
            Report(launch),
            "Propose a new environment from a template",
        ),
        Route::get(
            env_path("/inputs"),
            Report(|request| Ok(Request::Inputs { env: request.env() })),
            "Get the form of an environment's template, and the values that the environment has",
        )
        .requiring(RequiredRole::Owner),
        Route::post::<InputChange>(
            env_path("/change"),
            Report(change_inputs),
            "Propose new inputs, or another version of its template, for an environment",
        ),
        Route::post::<bodies::Reason>(
            env_path("/remove"),
            Report(|request| change_environment(request, EnvironmentChange::Remove)),
            "Propose to remove an environment from Git",
        ),
        Route::post::<bodies::Reason>(
            env_path("/promote"),
            Report(|request| change_environment(request, EnvironmentChange::Promote)),
            "Propose the newest release that has passed in the environments before this one",
        ),
        Route::post::<VersionChange>(
            api_path("/version-state"),
            Report(change_version),
            "Propose to activate, disable or enable a template's version",
        ),
    ]
}

fn catalog(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Catalog {
        project: request.param("project")?,
    })
}

fn launch(request: &ApiRequest) -> Result<Request> {
    let launch: Launch = request.json_body()?;
    let requester = request.requester(launch.reason.clone())?;
    Ok(Request::Launch { launch, requester })
}

fn change_inputs(request: &ApiRequest) -> Result<Request> {
    let change: InputChange = request.json_body()?;
    Ok(Request::ChangeEnvironment {
        env: request.env(),
        requester: request.requester(change.reason.clone())?,
        change: EnvironmentChange::Inputs(change),
    })
}

fn change_environment(request: &ApiRequest, change: EnvironmentChange) -> Result<Request> {
    Ok(Request::ChangeEnvironment {
        env: request.env(),
        change,
        requester: request.requester_with_reason()?,
    })
}

fn change_version(request: &ApiRequest) -> Result<Request> {
    let change: VersionChange = request.json_body()?;
    let requester = request.requester(change.reason.clone())?;
    Ok(Request::ChangeVersion { change, requester })
}
