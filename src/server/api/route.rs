//! The types that describe one API route, to both the router and the OpenAPI document.

use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::request::ApiRequest;
use crate::app::{Request, RequiredRole};
use crate::base::Result;

pub const API_PREFIX: &str = "/api/v1";

/// The path of one environment. Most routes are below it.
pub const ENVIRONMENT_PATH: &str = "/api/v1/environments/{project}/{name}";

/// One method on one path.
pub struct Route {
    pub method: Method,
    /// The path, with `{name}` for a parameter. axum and OpenAPI share this syntax.
    pub path: String,
    /// The role that the caller must have in at least one project. The app then checks the role in the project that the
    /// request is about.
    pub required_role: RequiredRole,
    /// The description in the OpenAPI document.
    pub summary: &'static str,
    /// The query parameters that the route accepts. Any other is refused.
    pub query_params: Vec<QueryParam>,
    /// Generates the JSON Schema of the body, if the route has one.
    pub body_schema: Option<fn(&mut SchemaGenerator) -> Schema>,
    pub handler: Handler,
}

#[derive(Clone, Copy)]
pub enum Method {
    Get,
    Post,
    Put,
}

impl Method {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Post => "POST",
            Self::Put => "PUT",
        }
    }
}

#[derive(Clone, Copy)]
pub struct QueryParam {
    pub name: &'static str,
    pub value_type: ParamType,
    /// The description in the OpenAPI document.
    pub description: &'static str,
}

#[derive(Clone, Copy)]
pub enum ParamType {
    Boolean,
    /// An integer that is not negative.
    Count,
    String,
    /// A string parameter that may be repeated.
    Strings,
}

/// How a route produces its response.
#[derive(Clone, Copy)]
pub enum Handler {
    /// Converts the HTTP request to a request for the app, and returns the app's report as JSON.
    Report(fn(&ApiRequest) -> Result<Request>),
    /// Makes a backup, and streams the file.
    Backup,
    /// Streams server-sent events.
    Events,
    /// Returns metrics in Prometheus's text format.
    Metrics,
    /// Returns the OpenAPI document.
    OpenApi,
}

impl Route {
    /// Describes a `GET` route. By default it requires a reader.
    pub fn get(path: String, handler: Handler, summary: &'static str) -> Self {
        Self {
            method: Method::Get,
            path,
            required_role: RequiredRole::Reader,
            summary,
            query_params: Vec::new(),
            body_schema: None,
            handler,
        }
    }

    /// Describes a `POST` route with a JSON body. By default it requires an owner.
    pub fn post<Body: JsonSchema>(path: String, handler: Handler, summary: &'static str) -> Self {
        Self {
            method: Method::Post,
            required_role: RequiredRole::Owner,
            body_schema: Some(SchemaGenerator::subschema_for::<Body>),
            ..Self::get(path, handler, summary)
        }
    }

    /// Describes a `PUT` route with a JSON body. By default it requires an owner.
    pub fn put<Body: JsonSchema>(path: String, handler: Handler, summary: &'static str) -> Self {
        Self {
            method: Method::Put,
            ..Self::post::<Body>(path, handler, summary)
        }
    }

    pub fn requiring(self, required_role: RequiredRole) -> Self {
        Self { required_role, ..self }
    }

    pub fn with_query(self, query_params: &[QueryParam]) -> Self {
        Self {
            query_params: query_params.to_vec(),
            ..self
        }
    }
}

/// Returns the full path for a path below `/api/v1`.
pub fn api_path(path: &str) -> String {
    format!("{API_PREFIX}{path}")
}

/// Returns the full path for a path below one environment.
pub fn env_path(path: &str) -> String {
    format!("{ENVIRONMENT_PATH}{path}")
}
