//! Sends requests to the API server. Objects stay untyped JSON, because typed structs silently drop unknown keys.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use http::{Method, StatusCode};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions};
use serde::de::DeserializeOwned;

use super::errors::{request_failed, unexpected_response, unknown_kind};
use super::fields::OUR_MANAGER;
use super::object::Object;
use super::request::{APPLY_PATCH, Request};
use crate::base::{Json, yaml};
use crate::infra::connect::{Call, Cluster, Reply};
use crate::model::config::Identity;
use crate::model::plan::Stop;
use crate::model::spec::PropagationPolicy;
use crate::provider::Tools;

/// The media type of JSON.
pub const JSON: &str = "application/json";

/// Whether the server stores a write, or only reports what the result would be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    Persist,
    DryRun,
}

/// A client for one cluster, which acts on behalf of one project.
pub struct Api {
    pub cluster: Arc<Cluster>,
    /// The user to impersonate, if the config file names one for the project.
    pub identity: Option<Identity>,
}

impl Api {
    pub async fn connect(tools: &Tools, connection: &str, project: &str) -> Result<Self, Stop> {
        let identity = tools.config.identity(connection, project)?;
        let cluster = tools.connections.cluster(connection).await.map_err(Stop::Retry)?;
        Ok(Self { cluster, identity })
    }

    /// Returns the identity of the cluster, which is the UID of its `kube-system` Namespace. That UID is the same
    /// through any address, connection or impersonated user.
    pub async fn realm(&self) -> Result<String, Stop> {
        const ACTION: &str = "identify the cluster";
        let call = Call {
            method: Method::GET,
            path: "/api/v1/namespaces/kube-system",
            accept: JSON,
            identity: None,
        };
        let reply = self.cluster.get_recent(&call).await.map_err(Stop::Retry)?;
        // An account that is limited to its own namespaces cannot read `kube-system`, so fall back to the address.
        if reply.status == StatusCode::FORBIDDEN {
            return Ok(self.cluster.server.clone());
        }
        let namespace: Json = parse(&reply, ACTION)?;
        match namespace["metadata"]["uid"].as_str() {
            Some(uid) => Ok(uid.to_owned()),
            None => Err(unexpected_response(ACTION)),
        }
    }

    /// Sends a request and returns the response, whatever its status. `body` is a content type and the content.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, Vec<u8>)>,
    ) -> Result<Reply, Stop> {
        let call = Call {
            method,
            path,
            accept,
            identity: self.identity.as_ref(),
        };
        let mut reply = self.cluster.send(&call, body).await.map_err(Stop::Retry)?;
        // OpenShift answers 403 to an ordinary user for any Project that is not theirs, even one that does not exist.
        if call.method == Method::GET
            && reply.status == StatusCode::FORBIDDEN
            && path.starts_with("/apis/project.openshift.io/v1/projects/")
        {
            reply.status = StatusCode::NOT_FOUND;
        }
        Ok(reply)
    }

    /// Sends `body` as JSON in a POST request, and returns the response whatever its status.
    pub async fn post(&self, path: &str, body: &Json) -> Result<Reply, Stop> {
        let content = body.to_string().into_bytes();
        self.send(Method::POST, path, JSON, Some((JSON, content))).await
    }

    /// Passes each line of a streaming response to `on_line`, until the response ends or `time_limit` has passed.
    pub async fn stream(
        &self,
        path: &str,
        accept: &str,
        time_limit: Duration,
        on_line: impl FnMut(&[u8]),
    ) -> Result<StatusCode, Stop> {
        let call = Call {
            method: Method::GET,
            path,
            accept,
            identity: self.identity.as_ref(),
        };
        self.cluster
            .stream(&call, time_limit, on_line)
            .await
            .map_err(Stop::Retry)
    }

    /// Reads and parses the document at `path`, or returns `None` if there is none. `description` names the document in
    /// an error.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, description: &str) -> Result<Option<T>, Stop> {
        let reply = self.send(Method::GET, path, JSON, None).await?;
        parse_if_found(&reply, description)
    }

    /// Reads a document as `get` does, but may reuse a reply from the last second. See [`Cluster::get_recent`].
    pub async fn get_recent<T: DeserializeOwned>(&self, path: &str, description: &str) -> Result<Option<T>, Stop> {
        let call = Call {
            method: Method::GET,
            path,
            accept: JSON,
            identity: self.identity.as_ref(),
        };
        let reply = self.cluster.get_recent(&call).await.map_err(Stop::Retry)?;
        parse_if_found(&reply, description)
    }

    /// Sends a request that creates or changes `object`, and returns the response whatever its status.
    pub async fn write(&self, object: &Object, request: Request, mode: WriteMode) -> Result<Reply, Stop> {
        let Some(endpoint) = &object.endpoint else {
            return Err(unknown_kind(object));
        };
        let path = if request.method == Method::POST {
            endpoint.collection(object.key.namespace.as_deref())
        } else {
            endpoint.path(&object.key)
        };
        // A server-side apply always rejects a misspelt key. Any other request would drop the key unless it is strict.
        let option = if request.content_type == APPLY_PATCH {
            "force=true"
        } else {
            "fieldValidation=Strict"
        };
        let dry_run = match mode {
            WriteMode::Persist => "",
            WriteMode::DryRun => "&dryRun=All",
        };
        let path = format!("{path}?fieldManager={OUR_MANAGER}&{option}{dry_run}");
        // The server parses an apply as YAML, which rejects some characters that a JSON encoder leaves unescaped.
        let content = yaml::inline(&request.body).into_bytes();
        self.send(request.method, &path, JSON, Some((request.content_type, content)))
            .await
    }

    /// Deletes the object at `path` only if it has this UID, so that a newer object of the same name is never deleted.
    pub async fn delete(&self, path: &str, uid: &str, propagation: PropagationPolicy) -> Result<Reply, Stop> {
        let options = DeleteOptions {
            preconditions: Some(Preconditions {
                uid: Some(uid.to_owned()),
                resource_version: None,
            }),
            // The variants are spelt exactly as the API spells the policies.
            propagation_policy: Some(format!("{propagation:?}")),
            ..DeleteOptions::default()
        };
        let content = serde_json::to_vec(&options).unwrap_or_default();
        self.send(Method::DELETE, path, JSON, Some((JSON, content))).await
    }

    /// Runs requests concurrently, up to the connection's limit, and returns their results in the order given.
    pub async fn concurrently<T>(&self, requests: Vec<impl Future<Output = T>>) -> Vec<T> {
        let numbered = requests
            .into_iter()
            .enumerate()
            .map(async |(index, request)| (index, request.await))
            .collect::<Vec<_>>();
        let mut results: Vec<(usize, T)> = stream::iter(numbered)
            .buffer_unordered(self.cluster.requests)
            .collect()
            .await;
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

pub fn is_not_found(reply: &Reply) -> bool {
    reply.status == StatusCode::NOT_FOUND
}

fn parse_if_found<T: DeserializeOwned>(reply: &Reply, description: &str) -> Result<Option<T>, Stop> {
    if is_not_found(reply) {
        return Ok(None);
    }
    parse(reply, &format!("read {description}")).map(Some)
}

/// Parses the body of a successful response, and turns any other response into an error. `action` completes the phrase
/// "cannot …" in that error.
pub fn parse<T: DeserializeOwned>(reply: &Reply, action: &str) -> Result<T, Stop> {
    if !reply.status.is_success() {
        return Err(request_failed(reply, action, None));
    }
    serde_json::from_slice(&reply.body).map_err(|_| unexpected_response(action))
}
