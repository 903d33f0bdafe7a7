//! Prepares a workspace in which a module is ready for `init`: its files, program, variables, plugin cache and backend.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;

use super::apply_record::{ApplyRecord, OWNER_FILE};
use super::command::{AUTO_VARIABLES_FILE, StateCopy, Tofu};
use super::trace::MessageMask;
use super::{Settings, git_modules, job, program};
use crate::base::{Code, Diagnostic, Digest, Json, Result, Secret};
use crate::infra::exec::{Workspace, WorkspaceTurn};
use crate::model::plan::{Inputs, Stop};
use crate::model::source::{Source, hcl_value};
use crate::model::spec::{BackendType, TofuOptions};
use crate::provider::launch::{Launch, LaunchSite};
use crate::provider::{Purpose, ResourceContext};

pub const PLUGIN_CACHE_VARIABLE: &str = "TF_PLUGIN_CACHE_DIR";
const STATE_FILE: &str = "terraform.tfstate";
const BACKEND_OVERRIDE_FILE: &str = "zz_trueup_override.tf.json";

/// The environment variables that stop the program from prompting and from checking for a newer release.
const AUTOMATION_ENV: [(&str, &str); 3] = [
    ("TF_IN_AUTOMATION", "1"),
    ("TF_INPUT", "0"),
    ("CHECKPOINT_DISABLE", "1"),
];

/// Where to preview a module whose plan may depend on the path of its workspace.
#[derive(Clone, Copy)]
pub enum PreviewPath {
    /// The preview uses the same path as the resource's syncs, any of which may interrupt it.
    SharedWithSyncs,
    /// The preview uses a temporary path, and may show that path as a change.
    Private,
}

/// Returns the values of the variables that the module declares, as a JSON object. Secrets are not masked.
pub fn declared_variables(inputs: &Inputs) -> Json {
    inputs
        .variables()
        .filter(|(name, _)| inputs.source.declared_variables.contains_key(*name))
        .map(|(name, value)| (name.clone(), value.expose()))
        .collect()
}

/// Writes the module into a workspace, and returns the program that is set up to run there.
pub async fn prepare(
    inputs: &Inputs,
    settings: &Settings,
    preview_path: PreviewPath,
    cx: &ResourceContext,
) -> Result<Tofu, Stop> {
    let options = &settings.options;
    let source = &inputs.source;
    // A sync that needs the workspace cancels this child token. That stops the preview's program, but not the rest of
    // the preview.
    let cx = &ResourceContext {
        superseded: cx.superseded.child_token(),
        ..cx.clone()
    };
    let workspace = acquire_workspace(source, preview_path, cx).await?;
    cx.check_out_source(&workspace, source, inputs.checkout.as_ref())?;
    git_modules::write_mirrors(&workspace, &source.git_modules, &*cx.tools.blobs)?;
    workspace.write(OWNER_FILE, cx.vault.id().as_bytes())?;

    let place = LaunchSite {
        workspace: &workspace,
        dir: &source.dir,
        connection: &inputs.connection,
        name: "",
    };
    let (flavor, mut launch) = program::choose(inputs, settings.flavor, options.version.as_deref(), place, cx).await?;
    job::check_no_unknown_apply(&launch.program, cx).await?;
    cx.add_env_and_files(&mut launch, place, &inputs.env, &inputs.files)?;
    for volume in &options.volumes {
        cx.mount_volume(&mut launch, volume, place)?;
    }
    for (key, value) in AUTOMATION_ENV {
        launch.env.insert(key.into(), value.into());
    }

    check_paths_stay_in_repository(source, options)?;
    let mut init_flags: Vec<String> = options
        .plugin_dirs
        .iter()
        .map(|dir| format!("-plugin-dir={dir}"))
        .collect();
    let plugin_cache = set_up_plugin_cache(&mut launch, source, options, cx);

    let state_copy = if is_state_in_vault(source, options)? {
        let state_copy = copy_state_to_workspace(source, options, &workspace, cx)?;
        force_default_tf_workspace(&mut launch)?;
        Some(state_copy)
    } else {
        for (index, entry) in options.backend_configs.iter().enumerate() {
            init_flags.push(backend_config_flag(index, entry, source, &workspace)?);
        }
        None
    };

    let variables = declared_variables(inputs).to_string();
    if source.reads_beyond_plan {
        workspace.write_source(&source.dir.child(AUTO_VARIABLES_FILE), variables.as_bytes(), false)?;
    }
    let variables_file = workspace.write("variables.tfvars.json", variables.as_bytes())?;
    Ok(Tofu {
        flavor,
        launch,
        workspace: Arc::new(workspace),
        module_dir: source.dir.clone(),
        variables_file,
        auto_variables: source.reads_beyond_plan.then(|| Secret::new(variables)),
        state_copy,
        init_flags,
        plugin_cache,
        timeout: settings.timeout,
        message_mask: MessageMask::default(),
        cx: cx.clone(),
    })
}

/// Returns an empty workspace. Syncs and drift checks of a resource always get the same path.
///
/// A module that can see the path of its workspace is previewed at that path too, or every preview would show a change.
/// Any other module is previewed at a temporary path, so that it does not wait for syncs.
async fn acquire_workspace(source: &Source, preview_path: PreviewPath, cx: &ResourceContext) -> Result<Workspace> {
    let runner = &cx.tools.runner;
    let name = Digest::of(&(&cx.tools.instance, &cx.env.project, &cx.first_name)).short();
    if cx.purpose != Purpose::Preview {
        return Workspace::named(&runner.bounds, WorkspaceTurn::for_run(&name).await);
    }
    if source.depends_on_workspace_path && cx.tools.instance.is_some() {
        let turn = match preview_path {
            PreviewPath::SharedWithSyncs => WorkspaceTurn::for_preview(&name, &cx.superseded).await,
            PreviewPath::Private => None,
        };
        // The workspace of an unfinished apply must not be overwritten, since the next sync recovers the state from it.
        if let Some(turn) = turn
            && !ApplyRecord::is_unfinished(&cx.vault)?
        {
            return Workspace::named(&runner.bounds, turn);
        }
        cx.warn("its workspace is in use, so this plan is made at another path, which may show as a change");
    }
    runner.workspace()
}

/// Fails if a variable file or a relative plugin folder is outside the repository.
fn check_paths_stay_in_repository(source: &Source, options: &TofuOptions) -> Result<()> {
    let relative_plugin_dirs = options.plugin_dirs.iter().filter(|dir| !dir.starts_with('/'));
    for path in options.var_files.iter().chain(relative_plugin_dirs) {
        source.dir.join(path)?;
    }
    Ok(())
}

/// Points the program at trueup's plugin cache, and returns the cache's folder. Returns `None` if the user has chosen
/// where plugins come from, if the program runs in a Kubernetes Job, or if the folder cannot be created.
fn set_up_plugin_cache(
    launch: &mut Launch,
    source: &Source,
    options: &TofuOptions,
    cx: &ResourceContext,
) -> Option<PathBuf> {
    let is_chosen_by_user = !options.plugin_dirs.is_empty()
        || launch.env.contains_key(PLUGIN_CACHE_VARIABLE)
        || std::env::var_os(PLUGIN_CACHE_VARIABLE).is_some();
    if is_chosen_by_user || launch.is_job() {
        return None;
    }
    // A module decides where its plugins come from, so a cache is shared only by modules that already trust each other.
    let trust_group = Digest::of(&(&cx.env.project, &cx.stage, cx.purpose == Purpose::Preview));
    let work_dir = cx.tools.runner.bounds.work.as_ref()?;
    let cache = work_dir.join("plugins").join(trust_group.short());
    std::fs::create_dir_all(&cache).ok()?;

    launch
        .env
        .insert(PLUGIN_CACHE_VARIABLE.into(), cache.display().to_string());
    // Without this variable, a module with no lock file downloads its plugins every time. A module with a lock file
    // does not get the variable, so that its checksums are still verified.
    if !source.files.contains_key(&source.dir.child(".terraform.lock.hcl")) {
        launch
            .env
            .insert("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE".into(), "1".into());
    }
    Some(cache)
}

/// Returns whether trueup stores the module's state. Fails if the options configure a backend that the module lacks.
pub fn is_state_in_vault(source: &Source, options: &TofuOptions) -> Result<bool> {
    if asks_for_state_in_vault(options) {
        return Ok(true);
    }
    let configures_backend = options.backend_type.is_some() || !options.backend_configs.is_empty();
    if configures_backend && !source.own_backend {
        let message = "`backendType` or `backendConfigs` is set, but the module has no `backend` block";
        let help = "add the block, or remove them to have trueup keep the state";
        return Err(Diagnostic::error(Code::InvalidValue, message).help(help));
    }
    Ok(!source.own_backend)
}

fn asks_for_state_in_vault(options: &TofuOptions) -> bool {
    options.use_system_state_store || options.backend_type == Some(BackendType::System)
}

/// Copies the newest state from the vault into the workspace, and overrides the module's backend to use the copy.
///
/// The program needs a copy because it may not open the state folder, and because it rewrites its state file in place.
fn copy_state_to_workspace(
    source: &Source,
    options: &TofuOptions,
    workspace: &Workspace,
    cx: &ResourceContext,
) -> Result<StateCopy> {
    let state = if cx.tools.instance.is_some() {
        cx.vault.newest_state()?
    } else {
        None
    };
    // The module may already have a state at the computed path. Starting without it would create everything again.
    if state.is_none() && source.has_computed_state_path && !asks_for_state_in_vault(options) {
        let message = "the `path` of the module's `local` backend is an expression";
        let help = "give an absolute path as plain text, or set `backendType: system` to have trueup keep the state";
        return Err(Diagnostic::error(Code::InvalidValue, message).help(help));
    }
    if let Some(bytes) = &state {
        workspace.write(STATE_FILE, bytes)?;
    }
    let path = workspace.path().join(STATE_FILE);
    let backend = json!({"terraform": {"backend": {"local": {"path": path}}}}).to_string();
    workspace.write_source(&source.dir.child(BACKEND_OVERRIDE_FILE), backend.as_bytes(), false)?;
    Ok(StateCopy {
        path,
        initial_digest: state.as_deref().map(Digest::of_bytes),
    })
}

/// Selects the Terraform workspace `default`, and fails if the spec selects another. Any other Terraform workspace has
/// a state file of its own, which trueup would not save.
fn force_default_tf_workspace(launch: &mut Launch) -> Result<()> {
    let requested = launch.env.insert("TF_WORKSPACE".into(), "default".into());
    if requested.is_some_and(|name| name != "default") {
        let message = "TF_WORKSPACE is set, but the module has no backend of its own";
        return Err(Diagnostic::error(Code::InvalidValue, message).help("remove it; each resource has its own state"));
    }
    Ok(())
}

/// Returns the `-backend-config` flag for an entry of `backendConfigs`, which is a file name or `key=value`.
///
/// A `key=value` entry is written to a file, because it often contains a credential and anyone on the machine can read
/// a command line.
fn backend_config_flag(index: usize, entry: &str, source: &Source, workspace: &Workspace) -> Result<String> {
    let Some((key, value)) = entry.split_once('=') else {
        // The join fails if the file is outside the repository.
        source.dir.join(entry)?;
        return Ok(format!("-backend-config={entry}"));
    };
    let value = value.trim();
    let value = if value.starts_with(['{', '[']) {
        hcl_value(value)?
    } else {
        let unquoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        unquoted.unwrap_or(value).into()
    };
    let setting = json!({key.trim(): value}).to_string();
    let file = workspace.write(&format!("backend-{index}.json"), setting.as_bytes())?;
    Ok(format!("-backend-config={}", file.display()))
}
