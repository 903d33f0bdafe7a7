//! Runs a module here with its driver, through the OpenTofu provider. The HCP Terraform workspace is only its backend.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::Settings;
use super::api::Api;
use crate::base::Value;
use crate::model::plan::{Inputs, Rendered, Stop};
use crate::provider::opentofu::OpenTofu;
use crate::provider::{Provider, Session};

/// Opens a session of the OpenTofu provider, with a `cloud` block and a token for the named workspace added to the
/// inputs.
pub async fn open(
    api: &Api,
    workspace_name: &str,
    settings: &Settings,
    inputs: &Inputs,
) -> Result<Box<dyn Session>, Stop> {
    let mut inputs = inputs.clone();
    inputs.options = json!({"terraform": settings.options.for_driver()}).into();

    let host = api.site_url().split("://").nth(1).unwrap_or_default();
    let cloud = json!({"hostname": host, "organization": api.organization, "workspaces": {"name": workspace_name}});
    let encoded_override = STANDARD.encode(json!({"terraform": {"cloud": cloud}}).to_string());
    inputs
        .files
        .insert("zz_trueup_override.tf.json".into(), encoded_override.as_str().into());
    Arc::make_mut(&mut inputs.source).own_backend = true;

    // Terraform looks for a host's token in an environment variable with this name.
    let token_variable = format!("TF_TOKEN_{}", host.replace('-', "__").replace('.', "_"));
    let token = api.remote.token().await?;
    inputs
        .env
        .insert(token_variable, Value::from(token.as_str()).secret_if(true));

    // A workspace that the resource no longer uses is destroyed while the session for the current one is open. Each
    // session locks its vault, so the former workspace needs a vault of its own.
    let mut cx = api.cx().clone();
    if !settings.declares_workspace(workspace_name) {
        cx.vault = cx.vault.moved_to(&cx.vault.dir.join(workspace_name));
    }
    OpenTofu.open(&inputs, Rendered::default(), cx).await
}
