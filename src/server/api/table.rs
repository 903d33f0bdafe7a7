//! The table of the routes that require authentication, and how each becomes a [`Request`] for the app.
//!
//! The summaries and descriptions here are published in `schemas/openapi.json`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::bodies;
use super::request::ApiRequest;
use super::route::Handler::{self, Report};
use super::route::{ParamType, QueryParam, Route, api_path, env_path};
use crate::app::{ActionRequest, ApprovalDecision, Request, RequiredRole, StateRequest};
use crate::base::{Json, Result};
use crate::model::record::ModuleOperation;

pub static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let mut routes = read_routes();
    routes.extend(control_routes());
    routes.extend(super::self_service::routes());
    routes.extend(stored_data_routes());
    routes
});

const ENVS: QueryParam = QueryParam {
    name: "env",
    value_type: ParamType::Strings,
    description: "Return only these environments, each as NAME or PROJECT/NAME, with * for any text",
};
const ENV: QueryParam = QueryParam {
    name: "env",
    value_type: ParamType::String,
    description: "Return only the entries of this environment, as NAME or PROJECT/NAME",
};
const BRIEF: QueryParam = QueryParam {
    name: "brief",
    value_type: ParamType::Boolean,
    description: "Leave out diffs, outputs and details",
};
const LIMIT: QueryParam = QueryParam {
    name: "limit",
    value_type: ParamType::Count,
    description: "Return at most this many entries, keeping the newest",
};
const FETCH: QueryParam = QueryParam {
    name: "fetch",
    value_type: ParamType::Boolean,
    description: "Fetch the repository first, so that a commit that was just pushed is included",
};
const RUN: QueryParam = QueryParam {
    name: "run",
    value_type: ParamType::String,
    description: "The id of the run, of a queued action or of an approved plan. The default is the run under way, or else the last run",
};
const FROM: QueryParam = QueryParam {
    name: "from",
    value_type: ParamType::Count,
    description: "Start at this line. To follow a log, pass the `next` of the previous response",
};
const AWAIT: QueryParam = QueryParam {
    name: "await",
    value_type: ParamType::Boolean,
    description: "While a queued action has yet to start, return an empty log instead of the last run's",
};
const RESOURCE: QueryParam = QueryParam {
    name: "resource",
    value_type: ParamType::String,
    description: "Return only the outputs of this resource",
};
const OBJECT: QueryParam = QueryParam {
    name: "id",
    value_type: ParamType::String,
    description: "The object's id, as the list of the environment's objects gives it",
};
const WORDS: QueryParam = QueryParam {
    name: "q",
    value_type: ParamType::String,
    description: "The words to search for. Each must occur, in any case",
};
const FORCE: QueryParam = QueryParam {
    name: "force",
    value_type: ParamType::Boolean,
    description: "Accept a state that has a different lineage, or an older serial, than the stored one",
};

/// Returns the routes that only read.
fn read_routes() -> Vec<Route> {
    vec![
        Route::get(
            api_path("/me"),
            Report(|_| Ok(Request::Me)),
            "Get the caller's name and roles",
        )
        .requiring(RequiredRole::None),
        Route::get(
            api_path("/environments"),
            Report(status),
            "List environments and their states",
        )
        .with_query(&[ENVS, BRIEF]),
        Route::get(
            api_path("/wait"),
            Report(wait),
            "List environments once their runs have finished, or after 20 seconds with `settled` false",
        )
        .with_query(&[ENVS, FETCH]),
        Route::get(
            env_path(""),
            Report(environment),
            "Get an environment with its resource graph, actions and checkpoints",
        ),
        Route::get(
            api_path("/search"),
            Report(search),
            "List the environments that have an object with these words in its id or image",
        )
        .with_query(&[WORDS, ENVS, BRIEF]),
        Route::get(
            env_path("/objects"),
            Report(objects),
            "List the objects of each resource, with their ReplicaSets and pods",
        ),
        Route::get(
            env_path("/object"),
            Report(object),
            "Get an object's live YAML and events, with secrets masked",
        )
        .with_query(&[OBJECT]),
        Route::get(
            env_path("/object/logs"),
            Report(object_logs),
            "Get an object with the logs of its containers",
        )
        .with_query(&[OBJECT])
        .requiring(RequiredRole::Owner),
        Route::get(
            api_path("/versions"),
            Report(|_| Ok(Request::Versions)),
            "List template versions, and the environments that run each one",
        ),
        Route::get(
            api_path("/releases"),
            Report(|_| Ok(Request::Releases)),
            "Show how far each release has been promoted",
        ),
        Route::get(
            api_path("/pulls"),
            Report(pull_requests),
            "List the pull requests that trueup is following",
        ),
        Route::get(
            api_path("/pulls/{number}"),
            Report(pull_requests),
            "Get a pull request with its preview",
        ),
        Route::get(api_path("/runs"), Report(all_runs), "List runs, newest first").with_query(&[LIMIT, BRIEF]),
        Route::get(env_path("/runs"), Report(env_runs), "List an environment's runs").with_query(&[LIMIT, BRIEF]),
        Route::get(env_path("/runs/{run}"), Report(env_runs), "Get a run that has ended"),
        Route::get(env_path("/log"), Report(log), "Get a run's log").with_query(&[RUN, FROM, AWAIT]),
        Route::get(
            env_path("/outputs"),
            Report(masked_outputs),
            "Get an environment's outputs, with secrets masked",
        )
        .with_query(&[RESOURCE]),
        Route::get(
            api_path("/audit"),
            Report(audit),
            "Get the audit log, oldest entry first",
        )
        .with_query(&[ENV, WORDS, LIMIT]),
        Route::get(
            api_path("/events"),
            Handler::Events,
            "Stream events: `change` when a response may have changed, and `ping` to keep the connection open",
        ),
        Route::get(api_path("/openapi.json"), Handler::OpenApi, "Get this document").requiring(RequiredRole::None),
        Route::get("/metrics".to_owned(), Handler::Metrics, "Get metrics for Prometheus"),
    ]
}

/// Returns the routes that control what the daemon applies.
fn control_routes() -> Vec<Route> {
    vec![
        Route::post::<bodies::Sync>(
            api_path("/sync"),
            Report(sync),
            "Fetch the repository, and reconcile until no environment can make more progress",
        ),
        Route::post::<bodies::Drift>(
            api_path("/drift"),
            Report(drift),
            "Check for drift, and repair it if asked",
        ),
        Route::post::<bodies::Approve>(
            env_path("/approve"),
            Report(approve),
            "Approve waiting plans, or pass a promotion gate",
        ),
        Route::post::<bodies::Reject>(
            env_path("/reject"),
            Report(reject),
            "Reject waiting plans, which blocks them until they change or are approved",
        ),
        Route::post::<bodies::RunAction>(env_path("/run"), Report(run_action), "Queue an action"),
        Route::post::<bodies::Reason>(
            env_path("/suspend"),
            Report(suspend),
            "Suspend an environment's applies and drift repairs",
        ),
        Route::post::<bodies::Reason>(env_path("/resume"), Report(resume), "End a suspension or a rollback"),
        Route::post::<bodies::Rollback>(
            env_path("/rollback"),
            Report(rollback),
            "Roll an environment back to an earlier healthy run, and keep it there",
        ),
        Route::post::<bodies::Rollback>(
            env_path("/rollback/preview"),
            Report(preview_rollback),
            "Show what a rollback would change",
        ),
        Route::post::<bodies::Reason>(
            env_path("/resume/preview"),
            Report(preview_resume),
            "Show what an environment would apply if it were resumed",
        ),
        Route::post::<bodies::ModuleOperation>(
            env_path("/replace"),
            Report(|request| operate_on_module(request, ModuleOperation::Replace)),
            "Replace one resource of a module",
        ),
        Route::post::<bodies::ModuleOperation>(
            env_path("/unlock"),
            Report(|request| operate_on_module(request, ModuleOperation::Unlock)),
            "Remove a lock from a module's backend",
        ),
        Route::post::<bodies::Plan>(
            api_path("/plan"),
            Report(plan_branch),
            "Preview the merge of a pushed branch",
        ),
        Route::post::<bodies::Forget>(
            env_path("/forget"),
            Report(forget),
            "Stop managing what was removed from Git, without deleting it",
        ),
        Route::post::<bodies::Reason>(api_path("/suspend"), Report(suspend_all), "Suspend every environment")
            .requiring(RequiredRole::Admin),
        Route::post::<bodies::Reason>(
            api_path("/resume"),
            Report(resume_all),
            "End the suspension of every environment",
        )
        .requiring(RequiredRole::Admin),
    ]
}

/// Returns the routes for secret outputs, modules' states and backups. Reading a secret writes to the audit log, so
/// those routes use `POST`.
fn stored_data_routes() -> Vec<Route> {
    vec![
        Route::post::<bodies::Reveal>(
            env_path("/reveal"),
            Report(reveal_outputs),
            "Get an environment's outputs, including secrets",
        ),
        Route::get(
            env_path("/states/{resource}"),
            Report(state_versions),
            "List the stored versions of a module's state",
        ),
        Route::post::<bodies::Pull>(
            env_path("/states/{resource}/pull"),
            Report(pull_state),
            "Get a module's state, including secrets, in the key `state`",
        ),
        Route::put::<BTreeMap<String, Json>>(
            env_path("/states/{resource}"),
            Report(push_state),
            "Store the request body as a module's state",
        )
        .with_query(&[FORCE]),
        Route::post::<bodies::Reason>(
            api_path("/backup"),
            Handler::Backup,
            "Download a backup of the state folder",
        )
        .requiring(RequiredRole::Admin),
    ]
}

fn status(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Status {
        envs: request.query_values("env"),
        is_brief: request.flag("brief")?,
    })
}

fn wait(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Wait {
        envs: request.query_values("env"),
        fetch_first: request.flag("fetch")?,
    })
}

fn environment(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Environment { env: request.env() })
}

fn search(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Search {
        text: request.param("q")?.unwrap_or_default(),
        envs: request.query_values("env"),
        is_brief: request.flag("brief")?,
    })
}

fn objects(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Objects { env: request.env() })
}

fn object(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Object {
        env: request.env(),
        id: request.param("id")?.unwrap_or_default(),
        with_logs: false,
    })
}

fn object_logs(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Object {
        env: request.env(),
        id: request.param("id")?.unwrap_or_default(),
        with_logs: true,
    })
}

fn pull_requests(request: &ApiRequest) -> Result<Request> {
    Ok(Request::PullRequests {
        number: request.param("number")?,
    })
}

fn all_runs(request: &ApiRequest) -> Result<Request> {
    runs(request, None)
}

fn env_runs(request: &ApiRequest) -> Result<Request> {
    runs(request, Some(request.env()))
}

fn runs(request: &ApiRequest, env: Option<String>) -> Result<Request> {
    Ok(Request::Runs {
        env,
        run: request.param("run")?,
        limit: request.param("limit")?,
        is_brief: request.flag("brief")?,
    })
}

fn log(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Logs {
        env: request.env(),
        run: request.param("run")?,
        from_line: request.param("from")?.unwrap_or(0),
        wait_for_queued_action: request.flag("await")?,
    })
}

fn masked_outputs(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Outputs {
        env: request.env(),
        resource: request.param("resource")?,
        reveal_to: None,
    })
}

fn reveal_outputs(request: &ApiRequest) -> Result<Request> {
    let body: bodies::Reveal = request.json_body()?;
    Ok(Request::Outputs {
        env: request.env(),
        resource: body.resource,
        reveal_to: Some(request.requester(body.reason)?),
    })
}

fn audit(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Audit {
        env: request.param("env")?,
        search: request.param("q")?.unwrap_or_default(),
        limit: request.param("limit")?,
    })
}

fn sync(request: &ApiRequest) -> Result<Request> {
    let body: bodies::Sync = request.json_body()?;
    let approve_all_by = if body.yes { Some(request.requester(None)?) } else { None };
    Ok(Request::Sync {
        envs: body.environments,
        approve_all_by,
    })
}

fn drift(request: &ApiRequest) -> Result<Request> {
    let body: bodies::Drift = request.json_body()?;
    Ok(Request::Drift {
        envs: body.environments,
        repair: body.repair,
        requester: Some(request.requester(body.reason)?),
    })
}

fn approve(request: &ApiRequest) -> Result<Request> {
    let body: bodies::Approve = request.json_body()?;
    Ok(Request::ApproveOrReject {
        env: request.env(),
        plans: body.plans,
        decision: ApprovalDecision::from_approve_flags(body.now, body.yes),
        requester: request.requester(body.reason)?,
    })
}

fn reject(request: &ApiRequest) -> Result<Request> {
    let body: bodies::Reject = request.json_body()?;
    Ok(Request::ApproveOrReject {
        env: request.env(),
        plans: body.plans,
        decision: ApprovalDecision::Reject,
        requester: request.requester(body.reason)?,
    })
}

fn run_action(request: &ApiRequest) -> Result<Request> {
    let body: bodies::RunAction = request.json_body()?;
    Ok(Request::RunAction {
        request: ActionRequest {
            env: request.env(),
            action: body.action,
            resource: body.resource,
            values: body.values,
            keep_values: body.keep_values,
            operation: None,
        },
        wait: body.wait,
        requester: request.requester(body.reason)?,
    })
}

fn operate_on_module(request: &ApiRequest, operation: fn(String) -> ModuleOperation) -> Result<Request> {
    let body: bodies::ModuleOperation = request.json_body()?;
    Ok(Request::RunAction {
        request: ActionRequest::for_module(request.env(), body.resource, operation(body.target)),
        wait: body.wait,
        requester: request.requester(body.reason)?,
    })
}

fn plan_branch(request: &ApiRequest) -> Result<Request> {
    let bodies::Plan {
        branch,
        commit,
        base,
        environments,
    } = request.json_body()?;
    Ok(Request::PlanBranch {
        branch,
        commit,
        base,
        envs: environments,
    })
}

fn suspend(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Suspend {
        env: Some(request.env()),
        requester: request.requester_with_reason()?,
    })
}

fn suspend_all(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Suspend {
        env: None,
        requester: request.requester_with_reason()?,
    })
}

fn resume(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Resume {
        env: Some(request.env()),
        requester: request.requester_with_reason()?,
    })
}

fn resume_all(request: &ApiRequest) -> Result<Request> {
    Ok(Request::Resume {
        env: None,
        requester: request.requester_with_reason()?,
    })
}

fn rollback(request: &ApiRequest) -> Result<Request> {
    let body: bodies::Rollback = request.json_body()?;
    Ok(Request::Rollback {
        env: request.env(),
        to: body.to,
        resources: body.resources,
        requester: request.requester(body.reason)?,
    })
}

fn preview_rollback(request: &ApiRequest) -> Result<Request> {
    let body: bodies::Rollback = request.json_body()?;
    Ok(Request::PreviewRollback {
        env: request.env(),
        to: body.to,
        resources: body.resources,
    })
}

fn preview_resume(request: &ApiRequest) -> Result<Request> {
    request.json_body::<bodies::Reason>()?;
    Ok(Request::PreviewResume { env: request.env() })
}

fn forget(request: &ApiRequest) -> Result<Request> {
    let body: bodies::Forget = request.json_body()?;
    Ok(Request::Forget {
        env: request.env(),
        resources: body.resources,
        requester: request.requester(body.reason)?,
    })
}

fn state_versions(request: &ApiRequest) -> Result<Request> {
    module_state(request, StateRequest::Versions, None)
}

fn pull_state(request: &ApiRequest) -> Result<Request> {
    let body: bodies::Pull = request.json_body()?;
    module_state(request, StateRequest::Pull { version: body.version }, body.reason)
}

fn push_state(request: &ApiRequest) -> Result<Request> {
    let push = StateRequest::Push {
        state: request.text_body()?,
        force: request.flag("force")?,
    };
    module_state(request, push, None)
}

fn module_state(request: &ApiRequest, state_request: StateRequest, reason: Option<String>) -> Result<Request> {
    Ok(Request::State {
        env: request.env(),
        resource: request.path_param("resource"),
        request: state_request,
        requester: request.requester(reason)?,
    })
}
