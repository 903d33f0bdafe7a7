//! The settings of the providers that drive a service's API.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{TofuOptions, Volume};

/// Settings for a Heat stack.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct HeatOptions {
    /// The HOT file, from the source folder. Default: the one there that no other includes.
    pub template: Option<String>,
    /// Heat environment files, from the source folder. A later one wins, and variables beat them all.
    pub environment_files: Vec<String>,
    /// Default: `[PROJECT-]ENVIRONMENT-RESOURCE`. Another name is another stack.
    pub stack_name: Option<String>,
    /// Heat undoes a create or an update that fails.
    pub rollback: bool,
    /// A drift check has Heat check each resource. Default: true.
    pub check: Option<bool>,
    /// Outputs to treat as secrets, beyond those that trueup can tell.
    pub sensitive_outputs: Vec<String>,
    /// How long an operation may take. Default: 3600.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u32>,
}

/// Settings for a Rancher cluster template.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RancherOptions {
    /// The file, from the source folder. Default: the only cluster template there.
    pub template: Option<String>,
}

/// Settings for a module that runs in HCP Terraform.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct HcpOptions {
    /// Default: `[PROJECT-]ENVIRONMENT-RESOURCE`. Another name is another workspace.
    pub workspace: Option<String>,
    /// The HCP Terraform project that the workspace belongs in. Default: the organization's.
    pub project: Option<String>,
    /// The workspace's Terraform version: `1.9.8`, or the newest `1.9`. Default, and `latest`: as the service chooses.
    pub version: Option<String>,
    /// Read real objects before planning a change. Drift checks always do. Default: true.
    pub refresh: Option<bool>,
    /// With a driver: lock the state. Default: true. A remote run always does.
    pub lock: Option<bool>,
    /// How long to wait for the workspace. Default: 600, or 60 with a driver.
    pub lock_timeout_seconds: Option<u32>,
    /// How long each of plan and apply may take. Default: 3600.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u32>,
    /// Variable files, from the module. Variables from specs, and the workspace's, beat them.
    pub var_files: Vec<String>,
    /// Limit plans to these addresses. A destroy ignores it.
    pub target_resources: Vec<String>,
    /// With a driver: the only folders that provider plugins come from.
    pub plugin_dirs: Vec<String>,
    /// With a driver: folders that are kept between runs.
    pub volumes: Vec<Volume>,
}

impl HcpOptions {
    /// What they mean to a program that runs the module here.
    pub fn for_driver(&self) -> TofuOptions {
        let Self { version, refresh, lock, lock_timeout_seconds, timeout_seconds, .. } = self.clone();
        let Self { var_files, target_resources, plugin_dirs, volumes, .. } = self.clone();
        TofuOptions {
            version,
            refresh,
            lock,
            lock_timeout_seconds,
            timeout_seconds,
            var_files,
            target_resources,
            plugin_dirs,
            volumes,
            ..TofuOptions::default()
        }
    }
}

/// What is wrong with the name of a stack or a workspace, if anything.
pub fn remote_name_fault(name: &str, is_stack: bool) -> Option<&'static str> {
    let is_made_of = |more: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c));
    match is_stack {
        true if !is_made_of("_-.") || !name.starts_with(char::is_alphabetic) || name.len() > 255 => {
            Some("use up to 255 letters, digits, `_`, `-` and `.`, and start with a letter")
        }
        false if !is_made_of("_-") || !(1..=90).contains(&name.len()) => {
            Some("use up to 90 letters, digits, `_` and `-`")
        }
        _ => None,
    }
}
