//! A module that a driver runs here, as for OpenTofu. The workspace is its backend, and only keeps the state.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::Settings;
use super::api::Api;
use crate::base::Value;
use crate::plan::{Inputs, Rendered, Stop};
use crate::provider::opentofu::OpenTofu;
use crate::provider::{Provider, Session};

pub async fn open(api: &Api, workspace: &str, settings: &Settings, inputs: &Inputs) -> Result<Box<dyn Session>, Stop> {
    let (mut inputs, mut cx) = (inputs.clone(), api.remote.cx.clone());
    let host = api.site().split("://").nth(1).unwrap_or_default();
    let cloud = json!({"hostname": host, "organization": api.organization, "workspaces": {"name": workspace}});
    let block = json!({"terraform": {"cloud": cloud}}).to_string();
    inputs.files.insert("zz_trueup_override.tf.json".into(), STANDARD.encode(block).as_str().into());
    // Terraform finds a host's token under this name.
    let variable = format!("TF_TOKEN_{}", host.replace('-', "__").replace('.', "_"));
    inputs.env.insert(variable, Value::from(api.remote.token().await?.as_str()).secret_if(true));
    inputs.options = json!({"terraform": settings.options.for_driver()}).into();
    Arc::make_mut(&mut inputs.source).own_backend = true;
    // One that the resource has left is destroyed beside the present one, and each needs its own lock.
    if !workspace.eq_ignore_ascii_case(&settings.workspace) {
        cx.vault = cx.vault.moved_to(&cx.vault.dir.join(workspace));
    }
    OpenTofu.open(&inputs, Rendered::default(), cx).await
}
