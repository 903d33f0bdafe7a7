//! Tests of the Rancher and HCP Terraform providers against mocks, and of Heat templates without a Heat server.

mod hcp;
pub mod hcp_model;
pub mod hcp_server;
mod hot;
pub mod identity_server;
mod rancher;
pub mod rancher_server;

use serde_json::{Value, json};

use crate::sandbox::*;
use crate::tasks::document;

/// Returns a sandbox that has synced once. It has the secret `s`, and a default connection with the given keys.
pub fn connected(connection: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.configure(&format!(
        "connections: {{default: {{{connection}}}}}\nsecrets: {{s: {{file: secret}}}}"
    ));
    sandbox
        .set_env("RANCHER", rancher_server::TOKEN)
        .set_env("HCP", hcp_server::TOKEN);
    sandbox.write("../secret", "first-secret").sync().exits(0);
    sandbox
}

/// Writes the Environment `a`, with the resource `r` from the folder `r`. A variable whose value is `secret` reads the
/// secret `s`.
pub fn declare<'s>(sandbox: &'s Sandbox, provider: &str, options: Value, variables: Value) -> &'s Sandbox {
    let key = if provider == "hcpterraform" {
        "hcpTerraform"
    } else {
        provider
    };
    let resource = json!({"name": "r", "provider": provider, "providerOptions": {key: options}, "repositoryOptions": {"directoryPath": "r"}});
    let variables = variables.as_object().unwrap().iter().map(|(name, value)| match value {
        _ if value == "secret" => json!({"name": name, "valueType": "expression", "value": "$(secret.s)$"}),
        Value::String(_) => json!({"name": name, "value": value}),
        _ => json!({"name": name, "valueType": "json", "value": value.to_string()}),
    });
    sandbox.write(
        "a.yaml",
        document(
            "Environment",
            "a",
            json!({"variables": Vec::from_iter(variables), "resources": [resource]}),
        ),
    )
}

pub fn approve(sandbox: &Sandbox) -> Out {
    sandbox.approve("a").json("sync")
}

pub fn to_rancher(rancher: &rancher_server::Rancher) -> String {
    format!("rancher: {{url: '{}', token: {{env: RANCHER}}}}", rancher.url)
}

pub fn to_hcp(hcp: &hcp_server::Hcp) -> String {
    format!(
        "hcpTerraform: {{url: '{}', organization: acme, token: {{env: HCP}}}}",
        hcp.url
    )
}
