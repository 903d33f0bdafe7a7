//! The API's client, which commands use with `--server`. It does the reverse of `table.rs`: it turns a [`Request`] into
//! an HTTP request.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::{Deserialize, Serialize};

use super::bodies;
use super::request::ANY_PROJECT;
use super::route::API_PREFIX;
use crate::app::ActionRequest;
use crate::app::{ApprovalDecision, EnvironmentChange, Request, Requester, StateRequest};
use crate::base::text::causes;
use crate::base::{Code, Diagnostic, Result, Secret};
use crate::infra::connect::http_client;
use crate::model::record::ModuleOperation;
use crate::view::Report;

const GET_TIMEOUT: Duration = Duration::from_secs(120);

/// The timeout for `POST` and `PUT`. It is long because a sync gets its response only when it has ended.
const WRITE_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// A client for the API of a daemon on another machine.
pub struct ApiClient {
    base_url: String,
    token: Secret<String>,
    http: reqwest::Client,
}

impl ApiClient {
    pub fn new(url: &str, token: Secret<String>, ca_file: Option<&Path>) -> Result<Self> {
        Ok(Self {
            base_url: url.trim_end_matches('/').to_owned(),
            token,
            http: http_client(ca_file)?,
        })
    }

    /// Sends a request, and returns the daemon's report or its error.
    pub async fn request(&self, request: Request) -> Result<Report> {
        let response = self.send(request).await?;
        self.read_report(response).await
    }

    /// Has the daemon make a backup, and downloads it to `destination`. Returns its size in bytes.
    pub async fn download_backup(&self, requester: Requester, destination: &mut (dyn Write + Send)) -> Result<u64> {
        let mut response = self.send(Request::Backup { requester }).await?;
        let content_type = response.headers().get(CONTENT_TYPE);
        if content_type.is_none_or(|content_type| content_type != "application/octet-stream") {
            return Err(self.unexpected_response(response.status()));
        }
        let mut total_bytes = 0;
        while let Some(chunk) = response.chunk().await.map_err(|error| self.no_response(&error))? {
            destination
                .write_all(&chunk)
                .map_err(|error| Diagnostic::io("write", Path::new("the backup"), error))?;
            total_bytes += chunk.len() as u64;
        }
        Ok(total_bytes)
    }

    /// Sends a request. If the response is an error, returns the diagnostic in its body.
    async fn send(&self, request: Request) -> Result<Response> {
        let http_request = self.to_http(request)?;
        let response = http_request.send().await.map_err(|error| self.no_response(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let report = self.read_report(response).await?;
        match report.diagnostics.into_iter().next() {
            Some(error) => Err(error),
            None => Err(self.unexpected_response(status)),
        }
    }

    async fn read_report(&self, response: Response) -> Result<Report> {
        let status = response.status();
        let body = response.bytes().await.map_err(|error| self.no_response(&error))?;
        let mut deserializer = serde_json::Deserializer::from_slice(&body);
        // The values in a report can be nested more deeply than serde_json allows by default.
        deserializer.disable_recursion_limit();
        Report::deserialize(&mut deserializer).map_err(|_| self.unexpected_response(status))
    }

    fn no_response(&self, error: &reqwest::Error) -> Diagnostic {
        let message = format!("no answer from {}: {}", self.base_url, causes(error));
        Diagnostic::error(Code::Server, message)
            .help("check `--server`, and `--server-ca` if it has its own CA; the request may still be carried out")
    }

    fn unexpected_response(&self, status: StatusCode) -> Diagnostic {
        let message = format!("{} answered {status}, and not as trueup does", self.base_url);
        Diagnostic::error(Code::Server, message).help("check `--server`, and any proxy in front of it")
    }

    /// Builds the HTTP request for a request. A requester's name is not sent, since the daemon uses the token's name.
    fn to_http(&self, request: Request) -> Result<RequestBuilder> {
        let http_request = match request {
            Request::Me => self.get("me", Query::default()),
            Request::Status { envs, is_brief } => self.get(
                "environments",
                Query::default().with("env", envs).flag("brief", is_brief),
            ),
            Request::Wait { envs, fetch_first } => {
                self.get("wait", Query::default().with("env", envs).flag("fetch", fetch_first))
            }
            Request::Environment { env } => self.get(env_path(&env, "").trim_end_matches('/'), Query::default()),
            Request::Search { text, envs, is_brief } => self.get(
                "search",
                Query::default()
                    .with("q", [text])
                    .with("env", envs)
                    .flag("brief", is_brief),
            ),
            Request::Objects { env } => self.get(&env_path(&env, "objects"), Query::default()),
            Request::Object { env, id, with_logs } => {
                let path = if with_logs { "object/logs" } else { "object" };
                self.get(&env_path(&env, path), Query::default().with("id", [id]))
            }
            Request::PreviewRollback { env, to, resources } => self.post(
                &env_path(&env, "rollback/preview"),
                &bodies::Rollback {
                    to,
                    resources,
                    reason: None,
                },
            ),
            Request::PreviewResume { env } => self.post(&env_path(&env, "resume/preview"), &bodies::Reason::default()),
            Request::Versions => self.get("versions", Query::default()),
            Request::Releases => self.get("releases", Query::default()),
            Request::PullRequests { number: None } => self.get("pulls", Query::default()),
            Request::PullRequests { number: Some(number) } => self.get(&format!("pulls/{number}"), Query::default()),
            Request::Runs {
                env,
                run,
                limit,
                is_brief,
            } => {
                let path = env_or_global_path(env, "runs");
                match run {
                    Some(run) => self.get(&format!("{path}/{}", encode_segment(&run)), Query::default()),
                    None => self.get(&path, Query::default().with("limit", limit).flag("brief", is_brief)),
                }
            }
            Request::Logs {
                env,
                run,
                from_line,
                wait_for_queued_action,
            } => {
                let query = Query::default()
                    .with("run", run)
                    .with("from", [from_line])
                    .flag("await", wait_for_queued_action);
                self.get(&env_path(&env, "log"), query)
            }
            Request::Outputs {
                env,
                resource,
                reveal_to,
            } => match reveal_to {
                None => self.get(&env_path(&env, "outputs"), Query::default().with("resource", resource)),
                Some(Requester { reason, .. }) => {
                    self.post(&env_path(&env, "reveal"), &bodies::Reveal { resource, reason })
                }
            },
            Request::Audit { env, search, limit } => {
                let search = Some(search).filter(|search| !search.is_empty());
                self.get(
                    "audit",
                    Query::default().with("env", env).with("q", search).with("limit", limit),
                )
            }
            Request::Sync { envs, approve_all_by } => {
                let body = bodies::Sync {
                    environments: envs,
                    yes: approve_all_by.is_some(),
                };
                self.post("sync", &body)
            }
            Request::Drift {
                envs,
                repair,
                requester,
            } => {
                let body = bodies::Drift {
                    environments: envs,
                    repair,
                    reason: requester.and_then(|requester| requester.reason),
                };
                self.post("drift", &body)
            }
            Request::ApproveOrReject {
                env,
                plans,
                decision,
                requester,
            } => self.approve_or_reject(&env, plans, decision, requester.reason),
            Request::RunAction {
                request:
                    ActionRequest {
                        env,
                        resource,
                        operation: Some(operation),
                        ..
                    },
                wait,
                requester,
            } => {
                let path = env_path(&env, operation.name());
                let (ModuleOperation::Replace(target) | ModuleOperation::Unlock(target)) = operation;
                let body = bodies::ModuleOperation {
                    resource: resource.unwrap_or_default(),
                    target,
                    wait,
                    reason: requester.reason,
                };
                self.post(&path, &body)
            }
            Request::PlanBranch {
                branch,
                commit,
                base,
                envs,
            } => self.post(
                "plan",
                &bodies::Plan {
                    branch,
                    commit,
                    base,
                    environments: envs,
                },
            ),
            Request::RunAction {
                request,
                wait,
                requester,
            } => {
                let body = bodies::RunAction {
                    action: request.action,
                    resource: request.resource,
                    values: request.values,
                    keep_values: request.keep_values,
                    wait,
                    reason: requester.reason,
                };
                self.post(&env_path(&request.env, "run"), &body)
            }
            Request::Suspend { env, requester } => self.post_reason(&env_or_global_path(env, "suspend"), requester),
            Request::Resume { env, requester } => self.post_reason(&env_or_global_path(env, "resume"), requester),
            Request::Rollback {
                env,
                to,
                resources,
                requester: Requester { reason, .. },
            } => self.post(&env_path(&env, "rollback"), &bodies::Rollback { to, resources, reason }),
            Request::Forget {
                env,
                resources,
                requester: Requester { reason, .. },
            } => self.post(&env_path(&env, "forget"), &bodies::Forget { resources, reason }),
            Request::State {
                env,
                resource,
                request,
                requester,
            } => self.module_state(&env, &resource, request, requester.reason),
            Request::Backup { requester } => self.post_reason("backup", requester),
            Request::Catalog { project } => self.get("catalog", Query::default().with("project", project)),
            Request::Inputs { env } => self.get(&env_path(&env, "inputs"), Query::default()),
            Request::Launch { launch, .. } => self.post("launch", &launch),
            Request::ChangeEnvironment { env, change, requester } => match change {
                EnvironmentChange::Inputs(change) => self.post(&env_path(&env, "change"), &change),
                EnvironmentChange::Remove => self.post_reason(&env_path(&env, "remove"), requester),
                EnvironmentChange::Promote => self.post_reason(&env_path(&env, "promote"), requester),
            },
            Request::ChangeVersion { change, .. } => self.post("version-state", &change),
            Request::Plan { .. } | Request::Promote { .. } | Request::Bump { .. } | Request::Update { .. } => {
                return Err(needs_state_folder());
            }
        };
        Ok(http_request)
    }

    fn approve_or_reject(
        &self,
        env: &str,
        plans: Vec<String>,
        decision: ApprovalDecision,
        reason: Option<String>,
    ) -> RequestBuilder {
        if decision == ApprovalDecision::Reject {
            return self.post(&env_path(env, "reject"), &bodies::Reject { plans, reason });
        }
        let body = bodies::Approve {
            plans,
            yes: decision == ApprovalDecision::ApproveWhateverWaits,
            now: decision == ApprovalDecision::PassPromotionGate,
            reason,
        };
        self.post(&env_path(env, "approve"), &body)
    }

    fn module_state(&self, env: &str, resource: &str, request: StateRequest, reason: Option<String>) -> RequestBuilder {
        let path = env_path(env, &format!("states/{}", encode_segment(resource)));
        match request {
            StateRequest::Versions => self.get(&path, Query::default()),
            StateRequest::Pull { version } => self.post(&format!("{path}/pull"), &bodies::Pull { version, reason }),
            StateRequest::Push { state, force } => {
                let query = Query::default().flag("force", force);
                self.new_request(Method::PUT, &path, query).body(state)
            }
        }
    }

    fn get(&self, path: &str, query: Query) -> RequestBuilder {
        self.new_request(Method::GET, path, query)
    }

    fn post(&self, path: &str, body: &impl Serialize) -> RequestBuilder {
        self.new_request(Method::POST, path, Query::default()).json(body)
    }

    fn post_reason(&self, path: &str, requester: Requester) -> RequestBuilder {
        let reason = requester.reason;
        self.post(path, &bodies::Reason { reason })
    }

    /// Starts an authenticated request for a path below `/api/v1/`.
    fn new_request(&self, method: Method, path: &str, query: Query) -> RequestBuilder {
        let url = format!("{}{API_PREFIX}/{path}{}", self.base_url, query.encode());
        let timeout = if method == Method::GET {
            GET_TIMEOUT
        } else {
            WRITE_TIMEOUT
        };
        self.http
            .request(method, url)
            .bearer_auth(self.token.expose())
            .timeout(timeout)
    }
}

/// The query parameters of a request.
#[derive(Default)]
struct Query(Vec<(&'static str, String)>);

impl Query {
    /// Adds the parameter once for each value. `values` can be a list, or an `Option` for an optional parameter.
    fn with(mut self, name: &'static str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        for value in values {
            self.0.push((name, value.to_string()));
        }
        self
    }

    /// Adds a boolean parameter if it is true.
    fn flag(self, name: &'static str, is_set: bool) -> Self {
        if is_set { self.with(name, ["true"]) } else { self }
    }

    /// Returns the query string with its leading `?`, or an empty string if there are no parameters.
    fn encode(self) -> String {
        if self.0.is_empty() {
            return String::new();
        }
        let encoded = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(self.0)
            .finish();
        format!("?{encoded}")
    }
}

/// Returns the error for a command that cannot be used with `--server`.
pub fn needs_state_folder() -> Diagnostic {
    let message = "this command needs the state folder itself, and cannot go through `--server`";
    Diagnostic::error(Code::NotRemote, message)
        .help("run it where the daemon runs; for a plan, open a pull request or use `--offline`")
}

/// Returns a path below an environment that is given as `name` or `project/name`.
fn env_path(env: &str, path: &str) -> String {
    let (project, name) = env.split_once('/').unwrap_or((ANY_PROJECT, env));
    format!(
        "environments/{}/{}/{path}",
        encode_segment(project),
        encode_segment(name)
    )
}

/// Returns the path for a route that exists both for one environment and for all of them.
fn env_or_global_path(env: Option<String>, path: &str) -> String {
    match env {
        Some(env) => env_path(&env, path),
        None => path.to_owned(),
    }
}

fn encode_segment(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
