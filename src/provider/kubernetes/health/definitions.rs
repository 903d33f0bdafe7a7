//! Finds out from a kind's CRD whether its objects will report their readiness.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::base::Json;
use crate::model::plan::Stop;
use crate::provider::kubernetes::api::{Api, JSON, parse};
use crate::provider::kubernetes::object::{Endpoint, encode, group_of};

// A CRD can take megabytes, so only the few fields that matter here are parsed.

#[derive(Default, Deserialize)]
#[serde(default)]
struct Definition {
    spec: DefinitionSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DefinitionSpec {
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Version {
    name: String,
    additional_printer_columns: Option<Vec<Column>>,
    schema: Validation,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Column {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Validation {
    #[serde(rename = "openAPIV3Schema")]
    root: Schema<RootProperties>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Schema<P: Default> {
    properties: P,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RootProperties {
    status: Schema<StatusProperties>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatusProperties {
    conditions: Option<IgnoredAny>,
}

impl Definition {
    /// A status subresource alone shows nothing, since many CRDs have one that is never written.
    fn promises_status(&self, endpoint: &Endpoint) -> bool {
        let name = endpoint.api_version.rsplit('/').next().unwrap_or_default();
        let Some(version) = self.spec.versions.iter().find(|version| version.name == name) else {
            return false;
        };
        let mut columns = version.additional_printer_columns.iter().flatten();
        columns.any(|column| column.name.eq_ignore_ascii_case("Ready"))
            || version.schema.root.properties.status.properties.conditions.is_some()
    }
}

/// Returns the name that a kind's CRD has, if the kind can have one.
pub fn name_of(endpoint: &Endpoint) -> Option<String> {
    let group = group_of(&endpoint.api_version);
    group.contains('.').then(|| format!("{}.{group}", endpoint.plural))
}

/// Returns whether a CRD's manifest shows that its objects will report their readiness.
pub fn manifest_promises_status(manifest: &Json, endpoint: &Endpoint) -> bool {
    Definition::deserialize(manifest).is_ok_and(|definition| definition.promises_status(endpoint))
}

/// Asks the cluster the same. The answer is no for a kind that has no CRD, or whose CRD the account may not read.
pub async fn promises_status(api: &Api, endpoint: &Endpoint) -> Result<bool, Stop> {
    let Some(name) = name_of(endpoint) else {
        return Ok(false);
    };
    let question = format!("{name} {} promises a status", endpoint.api_version);
    if let Some(answer) = api.cluster.recall(&question) {
        return Ok(answer);
    }
    let path = format!(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}",
        encode(&name)
    );
    let reply = api.send(http::Method::GET, &path, JSON, None).await?;
    if reply.status.is_client_error() {
        return Ok(false);
    }
    let definition: Definition = parse(&reply, &format!("read the CRD {name}"))?;
    let answer = definition.promises_status(endpoint);
    api.cluster.remember(question, answer);
    Ok(answer)
}
