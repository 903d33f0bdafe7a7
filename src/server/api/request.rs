//! Parses the path, query and body of an API request. Parsing is strict: an unknown parameter or key is an error.

use std::collections::BTreeMap;
use std::str::FromStr;

use axum::body::Bytes;
use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::request::Parts;
use axum::response::Response;
use serde::de::DeserializeOwned;

use super::route::Route;
use super::{bodies, no_such_route};
use crate::app::Requester;
use crate::base::text::clip;
use crate::base::{Diagnostic, Result};
use crate::server::reply::{bad_request, error_response};

/// In a path, this stands for whichever project has an environment of the given name.
pub const ANY_PROJECT: &str = "-";

/// The percent-decoded parameters in a request's path, by name.
///
/// As an argument of a handler, it answers 404 if a parameter is empty, is not UTF-8, or contains an encoded slash. A
/// slash in an environment's name would be read as the end of a project's name.
pub struct PathParams(BTreeMap<String, String>);

impl<S: Send + Sync> FromRequestParts<S> for PathParams {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Response> {
        // Despite its name, `RawPathParams` has percent-decoded values.
        let Ok(decoded) = RawPathParams::from_request_parts(parts, state).await else {
            return Err(error_response(no_such_route()));
        };
        let mut params = BTreeMap::new();
        for (name, value) in &decoded {
            if value.is_empty() || value.contains('/') {
                return Err(error_response(no_such_route()));
            }
            params.insert(name.to_owned(), value.to_owned());
        }
        Ok(Self(params))
    }
}

/// A request that has been matched to a route, and whose body has been read.
pub struct ApiRequest {
    path_params: BTreeMap<String, String>,
    query: Vec<(String, String)>,
    body: Bytes,
    caller_name: String,
}

impl ApiRequest {
    /// Parses the query string. Fails if it has a parameter that the route does not declare.
    pub fn new(
        route: &Route,
        path_params: PathParams,
        query_string: Option<&str>,
        body: Bytes,
        caller_name: &str,
    ) -> Result<Self> {
        let query: Vec<(String, String)> = url::form_urlencoded::parse(query_string.unwrap_or_default().as_bytes())
            .into_owned()
            .collect();
        for (name, _) in &query {
            if !route.query_params.iter().any(|declared| declared.name == name) {
                return Err(bad_request(format!("this route takes no `{}`", clip(name, 40))));
            }
        }
        Ok(Self {
            path_params: path_params.0,
            query,
            body,
            caller_name: caller_name.to_owned(),
        })
    }

    /// Returns a parameter of the path, or an empty string if the route's path has none of this name.
    pub fn path_param(&self, name: &str) -> String {
        self.path_params.get(name).cloned().unwrap_or_default()
    }

    /// Returns the environment that the path names, as `name` or `project/name`.
    pub fn env(&self) -> String {
        let project = self.path_param("project");
        let name = self.path_param("name");
        if project == ANY_PROJECT {
            name
        } else {
            format!("{project}/{name}")
        }
    }

    /// Returns every value of a query parameter that may be repeated.
    pub fn query_values(&self, name: &str) -> Vec<String> {
        self.query
            .iter()
            .filter(|(param_name, _)| param_name == name)
            .map(|(_, value)| value.clone())
            .collect()
    }

    /// Parses an optional parameter from the query or the path. Fails if it is given more than once.
    pub fn param<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let mut values = self.query_values(name);
        if let Some(value) = self.path_params.get(name) {
            values.push(value.clone());
        }
        let invalid = || bad_request(format!("`{name}` is given twice, or is not of its type"));
        match &values[..] {
            [] => Ok(None),
            [value] => value.parse().map(Some).map_err(|_| invalid()),
            _ => Err(invalid()),
        }
    }

    /// Parses a boolean parameter that is false by default.
    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.param(name)?.unwrap_or(false))
    }

    /// Parses the body as JSON. An empty body counts as `{}`.
    pub fn json_body<T: DeserializeOwned>(&self) -> Result<T> {
        let json: &[u8] = if self.body.is_empty() { b"{}" } else { &self.body };
        serde_json::from_slice(json).map_err(|error| invalid_json(&error))
    }

    pub fn text_body(&self) -> Result<String> {
        String::from_utf8(self.body.to_vec()).map_err(|_| bad_request("the body is not UTF-8"))
    }

    /// Returns the caller as a requester, for the audit log.
    pub fn requester(&self, reason: Option<String>) -> Result<Requester> {
        Requester::new(self.caller_name.clone(), reason)
    }

    /// Returns the caller as a requester, for a route whose body has nothing but a reason.
    pub fn requester_with_reason(&self) -> Result<Requester> {
        let body: bodies::Reason = self.json_body()?;
        self.requester(body.reason)
    }
}

/// Describes a JSON error without quoting any value from the body, because a value may be a secret.
fn invalid_json(error: &serde_json::Error) -> Diagnostic {
    let message = error.to_string();
    let quotes_only_keys = message.starts_with("unknown field") || message.starts_with("missing field");
    if quotes_only_keys {
        return bad_request(clip(&message, 200));
    }
    bad_request(format!(
        "the body is not as expected at line {}, column {}",
        error.line(),
        error.column()
    ))
}
