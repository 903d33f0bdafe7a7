//! A workspace in which the module is ready to plan.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::command::Tofu;
use crate::base::{Diagnostic, Digest, Json, Result};
use crate::exec::{Workspace, find_program};
use crate::plan::{Inputs, Stop};
use crate::provider::{Cx, Purpose};
use crate::spec::{BackendType, TofuOptions};

pub const STATE_FILE: &str = "terraform.tfstate";

const DEFAULT_TIMEOUT_SECONDS: u32 = 3600;

/// The least that OpenTofu accepts. The passphrase is 256 random bits, so more would only cost time.
const KEY_ITERATIONS: u32 = 200_000;

/// Those that the module declares, with secrets in the clear.
pub fn variables(inputs: &Inputs) -> Json {
    let declared = inputs.variables().filter(|(name, _)| inputs.source.declares.contains_key(*name));
    declared.map(|(name, value)| (name.clone(), value.expose())).collect()
}

pub async fn prepare(inputs: &Inputs, options: &TofuOptions, cx: &Cx) -> Result<Tofu, Stop> {
    let program = find_program("tofu", cx.tools.config.programs.tofu.as_deref()).ok_or_else(|| {
        Diagnostic::error("missing-program", "the `tofu` program was not found")
            .help("install OpenTofu 1.7 or later on PATH, or set `programs.tofu` in the operator's file")
    })?;
    // A preview runs beside syncs, and must not take their place.
    let name = Digest::of(&(&cx.tools.instance, &cx.env.project, &cx.first_name)).short();
    let workspace = if cx.purpose == Purpose::Preview { Workspace::new() } else { Workspace::named(&name) }?;
    let source = &inputs.source;
    for (path, file) in &source.files {
        workspace.write_source(path, &cx.tools.blobs.read(file.blob)?, file.executable)?;
    }
    for (name, data) in &inputs.files {
        workspace.write_source(
            &source.dir.join(name)?,
            &STANDARD.decode(data.expose_text()).unwrap_or_default(),
            false,
        )?;
    }
    for file in &options.var_files {
        source.dir.join(file)?;
    }
    let variables_file = workspace.write("variables.tfvars.json", variables(inputs).to_string().as_bytes())?;

    // The operator's values win, so that a spec cannot point a connection's credentials at another endpoint.
    let granted = cx.tools.connections.env(&inputs.connection)?;
    granted.values().for_each(|value| cx.redactor.learn(value));
    let mut env: BTreeMap<String, String> =
        inputs.env.iter().chain(&granted).map(|(key, value)| (key.clone(), value.expose_text())).collect();
    env.extend([("TF_IN_AUTOMATION", "1"), ("TF_INPUT", "0")].map(|(key, value)| (key.to_owned(), value.to_owned())));

    let mut init_flags = Vec::new();
    let asks_for_ours = options.use_system_state_store || options.backend_type == Some(BackendType::System);
    let asks_for_own = options.backend_type.is_some() || !options.backend_configs.is_empty();
    if source.own_backend && !asks_for_ours {
        init_flags = backend_flags(inputs, options, &workspace)?;
    } else if asks_for_own && !asks_for_ours {
        return Err(Diagnostic::error(
            "invalid-value",
            "`backendType` or `backendConfigs` is set, but the module has no `backend` block",
        )
        .help("add the block, or remove them to have trueup keep the state")
        .into());
    } else {
        keep_state(inputs, &workspace, &mut env, cx)?;
    }
    let timeout = Duration::from_secs(options.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into());
    let tofu = Tofu { program, dir: source.dir.clone(), workspace, variables_file, env, timeout, cx: cx.clone() };
    cx.note("initialising");
    tofu.init(&init_flags).await?;
    Ok(tofu)
}

/// Points the module at a state file of ours, which OpenTofu itself encrypts.
fn keep_state(inputs: &Inputs, workspace: &Workspace, env: &mut BTreeMap<String, String>, cx: &Cx) -> Result<()> {
    let kept = cx.state_dir.join(STATE_FILE);
    let path = if cx.purpose == Purpose::Preview {
        let copy = workspace.path().join(STATE_FILE);
        match fs::copy(&kept, &copy) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(Diagnostic::io("copy", &kept, error)),
            _ => copy,
        }
    } else {
        fs::create_dir_all(&cx.state_dir).map_err(|error| Diagnostic::io("make", &cx.state_dir, error))?;
        kept
    };
    let backend =
        json!({"terraform": {"backend": {"local": {"path": path, "workspace_dir": cx.state_dir.join("workspaces")}}}});
    workspace.write_source(
        &inputs.source.dir.child("zz_trueup_override.tf.json"),
        backend.to_string().as_bytes(),
        false,
    )?;
    let passphrase = cx.state_key.expose();
    cx.redactor.learn_text(passphrase);
    let method = "{\n method = method.aes_gcm.trueup\n enforced = true\n}";
    let encryption = format!(
        "key_provider \"pbkdf2\" \"trueup\" {{\n passphrase = \"{passphrase}\"\n iterations = {KEY_ITERATIONS}\n hash_function = \"sha256\"\n}}\n\
         method \"aes_gcm\" \"trueup\" {{\n keys = key_provider.pbkdf2.trueup\n}}\nstate {method}\nplan {method}\n"
    );
    env.insert("TF_ENCRYPTION".into(), encryption);
    // Another workspace would be another state file, which nothing would ever destroy.
    env.remove("TF_WORKSPACE");
    Ok(())
}

/// Settings go through a file, since they often hold credentials.
fn backend_flags(inputs: &Inputs, options: &TofuOptions, workspace: &Workspace) -> Result<Vec<String>> {
    let flags = options.backend_configs.iter().enumerate().map(|(index, entry)| {
        let Some((key, value)) = entry.split_once('=') else {
            return inputs.source.dir.join(entry).map(|_| format!("-backend-config={entry}"));
        };
        let value = value.trim();
        let text = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value);
        let value = if value.starts_with(['{', '[']) { crate::source::hcl_value(value)? } else { text.into() };
        let file =
            workspace.write(&format!("backend-{index}.json"), json!({key.trim(): value}).to_string().as_bytes())?;
        Ok(format!("-backend-config={}", file.display()))
    });
    flags.collect()
}
