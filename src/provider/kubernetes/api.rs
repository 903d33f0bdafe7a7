//! Requests to the API server. Objects stay JSON, since typed ones silently drop unknown keys.

use std::sync::Arc;

use futures::{StreamExt, stream};
use http::{Method, StatusCode};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, Preconditions, Status};
use serde::de::DeserializeOwned;

use super::object::{INSTANCE, Object};
use crate::base::text::clip;
use crate::base::{Diagnostic, Json, Redactor};
use crate::connect::{Cluster, Reply};
use crate::plan::Stop;

pub const JSON: &str = "application/json";
const FIELD_MANAGER: &str = "trueup";

pub struct Api {
    pub cluster: Arc<Cluster>,
}

impl Api {
    /// The cluster's identity, which stays the same through any address or connection.
    pub async fn realm(&self) -> Result<String, Stop> {
        let reply = self.send(Method::GET, "/api/v1/namespaces/kube-system", JSON, None).await?;
        // An account that is limited to its namespaces cannot read that, so the address must do.
        if reply.status == StatusCode::FORBIDDEN {
            return Ok(self.cluster.server.clone());
        }
        let namespace: Json = parse(&reply, "identify the cluster")?;
        let uid = namespace["metadata"]["uid"].as_str().map(str::to_owned);
        uid.ok_or_else(|| unexpected("identify the cluster"))
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, Vec<u8>)>,
    ) -> Result<Reply, Stop> {
        self.cluster.send(method, path, accept, body).await.map_err(Stop::Retry)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, what: &str) -> Result<Option<T>, Stop> {
        let reply = self.send(Method::GET, path, JSON, None).await?;
        if is_absent(&reply) { Ok(None) } else { parse(&reply, &format!("read {what}")).map(Some) }
    }

    pub async fn apply(&self, object: &Object, instance: Option<&str>, dry_run: bool) -> Result<Reply, Stop> {
        let Some(endpoint) = &object.endpoint else { return Err(unknown_kind(object)) };
        let mut json = object.json.clone();
        if let Some(instance) = instance {
            json["metadata"]["annotations"][INSTANCE] = instance.into();
        }
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let path = format!("{}?fieldManager={FIELD_MANAGER}&force=true{dry_run}", endpoint.path(&object.key));
        // The server reads this as YAML, which refuses some characters that JSON leaves raw.
        self.send(
            Method::PATCH,
            &path,
            JSON,
            Some(("application/apply-patch+yaml", crate::yaml::inline(&json).into_bytes())),
        )
        .await
    }

    /// With a UID, a later object of the same name is never the one deleted.
    pub async fn delete(&self, path: &str, uid: &str) -> Result<Reply, Stop> {
        let options = DeleteOptions {
            preconditions: Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None }),
            propagation_policy: Some("Background".into()),
            ..DeleteOptions::default()
        };
        self.send(Method::DELETE, path, JSON, Some((JSON, serde_json::to_vec(&options).unwrap_or_default()))).await
    }

    /// The results of many requests, in order. They share the connection's permits.
    pub async fn all<T>(&self, requests: Vec<impl Future<Output = T>>) -> Vec<T> {
        let numbered =
            requests.into_iter().enumerate().map(async |(index, request)| (index, request.await)).collect::<Vec<_>>();
        let mut results: Vec<(usize, T)> =
            stream::iter(numbered).buffer_unordered(self.cluster.requests).collect().await;
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

pub fn is_absent(reply: &Reply) -> bool {
    reply.status == StatusCode::NOT_FOUND
}

/// `action` completes "cannot …".
pub fn parse<T: DeserializeOwned>(reply: &Reply, action: &str) -> Result<T, Stop> {
    if !reply.status.is_success() {
        return Err(refusal(reply, action, None));
    }
    serde_json::from_slice(&reply.body).map_err(|_| unexpected(action))
}

/// `sent` is the object in the request. The server quotes values, so those of a Secret are masked.
pub fn refusal(reply: &Reply, action: &str, sent: Option<&Json>) -> Stop {
    let status = serde_json::from_slice::<Status>(&reply.body).ok().and_then(|status| status.message);
    let mut said = status.unwrap_or_else(|| format!("the server answered {}", reply.status));
    if let Some(secret) = sent.filter(|object| object["kind"] == "Secret") {
        let redactor = Redactor::default();
        [&secret["data"], &secret["stringData"]].into_iter().for_each(|values| redactor.learn_json(values));
        said = redactor.redact(&said);
    }
    // An unknown field comes back as a 500, and no retry will mend it.
    let is_ours =
        said.contains("failed to create typed patch object") || matches!(reply.status.as_u16(), 400 | 413 | 415 | 422);
    let help = match reply.status.as_u16() {
        _ if said.contains("immutable") => {
            "that field cannot change: give the object a new name, or delete it yourself and sync"
        }
        _ if is_ours => "correct the manifest",
        403 => "grant the connection's account this right, or see which admission rule refused it",
        404 if said.contains("namespaces") => {
            "add the Namespace to the manifests, or name it in `providerOptions.kubernetes.namespace`"
        }
        _ => "it is tried again",
    };
    let error = Diagnostic::error("kubernetes", format!("cannot {action}: {said}")).help(help);
    if is_ours { Stop::Fail(error) } else { Stop::Retry(error) }
}

pub fn unknown_kind(object: &Object) -> Stop {
    let version = clip(object.json["apiVersion"].as_str().unwrap_or_default(), 100);
    Stop::Retry(
        Diagnostic::error(
            "unknown-kind",
            format!("the cluster has no kind {} in {version}, for {}", object.key.kind, object.key),
        )
        .help("correct it, or apply its CRD first; `dependsOn` orders resources"),
    )
}

fn unexpected(action: &str) -> Stop {
    let error = Diagnostic::error("kubernetes", format!("cannot {action}: the answer is not a Kubernetes API's"));
    Stop::Retry(error.help("check the server's address in the kubeconfig"))
}
