//! The settings of the providers that call a service's API: Heat, Rancher and HCP Terraform.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{TofuOptions, Volume};

/// The settings for an OpenStack Heat stack.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct HeatOptions {
    /// The HOT file, relative to the source folder. Default: the template there that no other template includes.
    pub template: Option<String>,
    /// Heat environment files, relative to the source folder. A later file overrides an earlier one, and variables
    /// override them all.
    pub environment_files: Vec<String>,
    /// The stack's name. A different name means a different stack. Default: `[PROJECT-]ENVIRONMENT-RESOURCE`.
    pub stack_name: Option<String>,
    /// Whether Heat rolls back a create or an update that fails.
    pub rollback: bool,
    /// Whether a drift check asks Heat to check each of the stack's resources. Default: true.
    pub check: Option<bool>,
    /// Outputs to treat as secrets, in addition to those that trueup detects.
    pub sensitive_outputs: Vec<String>,
    /// The time limit for one stack operation. Default: 3600.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u32>,
}

/// The settings for a Rancher cluster template.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RancherOptions {
    /// The cluster template's file, relative to the source folder. Default: the only cluster template there.
    pub template: Option<String>,
}

/// The settings for a module that runs in HCP Terraform.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct HcpOptions {
    /// The workspace's name. A different name means a different workspace. Default: `[PROJECT-]ENVIRONMENT-RESOURCE`.
    pub workspace: Option<String>,
    /// The HCP Terraform project that the workspace belongs to. Default: the organization's default project.
    pub project: Option<String>,
    /// The workspace's Terraform version, such as `1.9.8`, or `1.9` for the newest 1.9 release. With `latest`, or by
    /// default, HCP Terraform chooses.
    pub version: Option<String>,
    /// Whether to refresh the state from the real objects before planning a change. Drift checks always do. Default:
    /// true.
    pub refresh: Option<bool>,
    /// Whether a driver locks the state. A remote run always locks it. Default: true.
    pub lock: Option<bool>,
    /// How long to wait for the workspace to be free. Default: 600, or 60 with a driver.
    pub lock_timeout_seconds: Option<u32>,
    /// The time limit for the plan, and again for the apply. Default: 3600.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u32>,
    /// Variable files, relative to the module. Variables from specs and from the workspace override them.
    pub var_files: Vec<String>,
    /// Resource addresses to limit plans to. A destroy ignores this list.
    pub target_resources: Vec<String>,
    /// The only folders that provider plugins are installed from. This applies only with a driver.
    pub plugin_dirs: Vec<String>,
    /// Folders that are kept between runs. This applies only with a driver.
    pub volumes: Vec<Volume>,
}

impl HcpOptions {
    /// Returns the settings for a driver, which runs the module locally in place of HCP Terraform.
    pub fn for_driver(&self) -> TofuOptions {
        TofuOptions {
            version: self.version.clone(),
            refresh: self.refresh,
            lock: self.lock,
            lock_timeout_seconds: self.lock_timeout_seconds,
            timeout_seconds: self.timeout_seconds,
            var_files: self.var_files.clone(),
            target_resources: self.target_resources.clone(),
            plugin_dirs: self.plugin_dirs.clone(),
            volumes: self.volumes.clone(),
            ..TofuOptions::default()
        }
    }
}

/// Returns advice if Heat would refuse this name for a stack.
pub fn stack_name_problem(name: &str) -> Option<&'static str> {
    if is_alphanumeric_or(name, "_-.") && name.starts_with(char::is_alphabetic) && name.len() <= 255 {
        return None;
    }
    Some("use up to 255 letters, digits, `_`, `-` and `.`, and start with a letter")
}

/// Returns advice if HCP Terraform would refuse this name for a workspace.
pub fn workspace_name_problem(name: &str) -> Option<&'static str> {
    if is_alphanumeric_or(name, "_-") && (1..=90).contains(&name.len()) {
        return None;
    }
    Some("use up to 90 letters, digits, `_` and `-`")
}

fn is_alphanumeric_or(name: &str, punctuation: &str) -> bool {
    name.chars()
        .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
