use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HandlerRef, KubernetesOptions, Task, Volume};
use crate::base::Json;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProviderKind {
    #[default]
    Kubernetes,
    OpenShift,
    OpenTofu,
    Terraform,
    HcpTerraform,
    Heat,
    Rancher,
    Custom,
    System,
}

impl fmt::Display for ProviderKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Where a source folder is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RepositoryOptions {
    /// A Repository. Without it: this repository, at the same commit.
    pub name: Option<String>,
    /// That Repository's branch or tag. Default: its default branch.
    pub branch: Option<String>,
    /// The folder, from the repository's root; `./x` and `../x` start from this file.
    pub directory_path: Option<String>,
}

/// Settings for the resource's provider.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ProviderOptions {
    /// For `provider: kubernetes`.
    pub kubernetes: Option<KubernetesOptions>,
    /// For `provider: openshift`.
    pub openshift: Option<KubernetesOptions>,
    /// For `provider: opentofu`. `opentofu` is read as this key too.
    pub open_tofu: Option<Box<TofuOptions>>,
    /// For `provider: terraform`.
    pub terraform: Option<Box<TofuOptions>>,
    /// For `provider: hcpterraform`.
    pub hcp_terraform: Option<Box<TofuOptions>>,
    /// For `provider: heat`.
    pub heat: Option<HeatOptions>,
    /// For `provider: custom`.
    pub custom: Option<CustomOptions>,
    /// For `provider: system`.
    pub system: Option<SystemOptions>,
    /// A handler that runs in place of the provider's program.
    #[schemars(extend("x-unsupported" = "handlers are not run"))]
    pub driver: Option<HandlerRef>,
    /// A handler that runs in place of the provider's program.
    #[schemars(extend("x-unsupported" = "handlers are not run"))]
    pub workflow_handler: Option<HandlerRef>,
}

impl ProviderOptions {
    /// The settings of either provider that applies Kubernetes objects.
    pub fn for_objects(&self, provider: ProviderKind) -> Option<&KubernetesOptions> {
        match provider {
            ProviderKind::Kubernetes => self.kubernetes.as_ref(),
            ProviderKind::OpenShift => self.openshift.as_ref(),
            _ => None,
        }
    }

    /// Each provider that has settings here, with their key.
    pub fn given(&self) -> impl Iterator<Item = (ProviderKind, &'static str)> {
        let all = [
            (self.kubernetes.is_some(), ProviderKind::Kubernetes, "kubernetes"),
            (self.openshift.is_some(), ProviderKind::OpenShift, "openshift"),
            (self.open_tofu.is_some(), ProviderKind::OpenTofu, "openTofu"),
            (self.terraform.is_some(), ProviderKind::Terraform, "terraform"),
            (self.hcp_terraform.is_some(), ProviderKind::HcpTerraform, "hcpTerraform"),
            (self.heat.is_some(), ProviderKind::Heat, "heat"),
            (self.custom.is_some(), ProviderKind::Custom, "custom"),
            (self.system.is_some(), ProviderKind::System, "system"),
        ];
        all.into_iter().filter(|(given, ..)| *given).map(|(_, provider, key)| (provider, key))
    }
}

/// Settings for a module.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct TofuOptions {
    /// The program's version.
    #[schemars(extend("x-ignored" = "the operator's `tofu` is used; set `required_version` in the module"))]
    pub version: Option<String>,
    /// `system` has trueup keep the state even if the module has a backend. Default: the module's backend, if any.
    pub backend_type: Option<BackendType>,
    /// The same as `backendType: system`.
    pub use_system_state_store: bool,
    /// Settings for the module's own backend: `key=value`, or a file in the module.
    pub backend_configs: Vec<String>,
    /// Read real objects before planning a change. Drift checks always do. Default: true.
    pub refresh: Option<bool>,
    /// Lock the state. Default: true.
    pub lock: Option<bool>,
    /// How long to wait for the lock. Default: 60.
    pub lock_timeout_seconds: Option<u32>,
    /// How long each of init, plan and apply may take. Default: 3600.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u32>,
    /// Variable files in the module. Variables from specs beat them.
    pub var_files: Vec<String>,
    /// Limit plans to these addresses. A destroy ignores it.
    pub target_resources: Vec<String>,
    /// Folders of provider plugins.
    #[schemars(extend("x-unsupported" = "set a mirror in the file that TF_CLI_CONFIG_FILE names"))]
    pub plugin_dirs: Vec<String>,
    /// Run in HCP Terraform.
    #[schemars(extend("x-unsupported" = "runs are local"))]
    pub with_terraform_cloud: bool,
    /// Folders that are kept between runs.
    #[schemars(extend("x-unsupported" = "each run gets a fresh folder"))]
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BackendType {
    System,
    Custom,
    TerraformCloud,
}

/// Settings for a Heat stack.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct HeatOptions {
    /// The HOT file in the source folder.
    pub template: Option<String>,
}

/// A resource made of tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct CustomOptions {
    /// The tasks.
    pub tasks: Vec<Task>,
    /// Run them in reverse order on destroy.
    pub reverse_on_destroy: bool,
    /// Values that the tasks give.
    pub outputs: Option<Json>,
}

/// Settings for what trueup makes itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SystemOptions {
    /// `files` renders the source folder into a folder under the operator's `files.root`.
    pub kind: Option<SystemKind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SystemKind {
    Files,
    Credential,
    Cluster,
}
