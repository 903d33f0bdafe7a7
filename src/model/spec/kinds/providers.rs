//! A resource's provider and source folder, and the settings of the module, `custom` and `system` providers.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HandlerRef, HcpOptions, HeatOptions, KubernetesOptions, RancherOptions, Task, Volume};
use crate::base::{Json, json};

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

impl ProviderKind {
    /// Returns whether the provider's source is an OpenTofu or Terraform module.
    pub fn runs_module(self) -> bool {
        matches!(self, Self::OpenTofu | Self::Terraform | Self::HcpTerraform)
    }

    /// Returns whether the hooks under `hooks.provider.KEY` are for this provider.
    ///
    /// Rafay writes `terraform` for every module, so the module providers accept that key and `opentofu`.
    pub fn matches_hook_key(self, key: &str) -> bool {
        let key = key.to_lowercase();
        key == self.to_string() || (self.runs_module() && matches!(key.as_str(), "opentofu" | "terraform"))
    }
}

impl fmt::Display for ProviderKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The location of a source folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RepositoryOptions {
    /// The name of a Repository. Default: this repository, at the same commit as the spec.
    pub name: Option<String>,
    /// The branch, tag or commit of that Repository, or an OCI artifact's tag or digest. Default: the default branch,
    /// or the tag `latest`.
    pub branch: Option<String>,
    /// The folder's path, relative to the repository's root. A path that starts with `./` or `../` is relative to this
    /// file.
    pub directory_path: Option<String>,
    /// Other files and folders that the source reads, written like `directoryPath`. If this key is set, even to an
    /// empty list, a module is planned only when these or the files that it is known to read change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub include: Option<Vec<String>>,
}

impl RepositoryOptions {
    /// Returns whether the options name a source, by a folder or by a Repository.
    pub fn names_folder(&self) -> bool {
        self.directory_path.is_some() || self.name.is_some()
    }
}

/// The settings of a resource's provider.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ProviderOptions {
    /// The settings for `provider: kubernetes`.
    pub kubernetes: Option<KubernetesOptions>,
    /// The settings for `provider: openshift`.
    pub openshift: Option<KubernetesOptions>,
    /// The settings for `provider: opentofu`. This key may also be spelt `opentofu`.
    pub open_tofu: Option<Box<TofuOptions>>,
    /// The settings for `provider: terraform`.
    pub terraform: Option<Box<TofuOptions>>,
    /// The settings for `provider: hcpterraform`.
    pub hcp_terraform: Option<Box<HcpOptions>>,
    /// The settings for `provider: heat`.
    pub heat: Option<Box<HeatOptions>>,
    /// The settings for `provider: rancher`.
    pub rancher: Option<RancherOptions>,
    /// The settings for `provider: custom`.
    pub custom: Option<CustomOptions>,
    /// The settings for `provider: system`.
    pub system: Option<SystemOptions>,
    /// A Driver whose container or script runs in place of a module's program, and receives that program's arguments.
    pub driver: Option<HandlerRef>,
    /// A WorkflowHandler whose container or script runs in place of a module's program, and receives that program's
    /// arguments.
    pub workflow_handler: Option<HandlerRef>,
}

impl ProviderOptions {
    /// Returns the settings of `provider`, if it is one of the two that apply Kubernetes objects.
    pub fn for_kubernetes(&self, provider: ProviderKind) -> Option<&KubernetesOptions> {
        match provider {
            ProviderKind::Kubernetes => self.kubernetes.as_ref(),
            ProviderKind::OpenShift => self.openshift.as_ref(),
            _ => None,
        }
    }

    /// Returns the settings of `provider`, if it is one that runs a module.
    pub fn for_module(&self, provider: ProviderKind) -> Option<TofuOptions> {
        match provider {
            ProviderKind::OpenTofu => self.open_tofu.as_deref().cloned(),
            ProviderKind::Terraform => self.terraform.as_deref().cloned(),
            ProviderKind::HcpTerraform => self.hcp_terraform.as_deref().map(HcpOptions::for_driver),
            _ => None,
        }
    }

    /// Returns the tasks and outputs of `provider`, if it is the one that consists of tasks.
    pub fn for_tasks(&self, provider: ProviderKind) -> Option<&CustomOptions> {
        match provider {
            ProviderKind::Custom => self.custom.as_ref(),
            _ => None,
        }
    }

    /// Returns the options that go into a resource's inputs, given the ones that are `written` in its spec.
    pub fn for_inputs(provider: ProviderKind, written: Option<&Self>) -> Option<Self> {
        let runs_terraform = provider == ProviderKind::Terraform;
        if written.is_none() && !runs_terraform {
            return None;
        }
        let mut options = written.cloned().unwrap_or_default();

        // These three describe tasks, which go into the resource's workflow.
        options.custom = None;
        options.driver = None;
        options.workflow_handler = None;

        // The provider runs Terraform in place of OpenTofu exactly when the `terraform` key is present.
        if runs_terraform {
            options.terraform.get_or_insert_default();
        } else {
            options.terraform = None;
        }
        Some(options)
    }

    /// Returns the settings in which a value may be written as `sealed://KEY`.
    pub fn sealable_settings(&mut self) -> Option<&mut SystemOptions> {
        self.system.as_mut().filter(|system| system.cluster.is_some())
    }

    /// Returns whether serialized options set `allowReplace`.
    pub fn allows_replace(options: &Json) -> bool {
        options["kubernetes"]["allowReplace"] == true || options["openshift"]["allowReplace"] == true
    }

    /// Removes from serialized options the settings that an ordinary release edits, which are those of a Helm chart.
    ///
    /// A stored digest is made of what remains, so removing more would make existing environments look different.
    pub fn remove_release_settings(options: &mut Json) {
        json::remove(options, &["kubernetes", "helm"]);
    }

    /// Returns each provider that has settings here, with the key that they are under.
    pub fn configured_providers(&self) -> impl Iterator<Item = (ProviderKind, &'static str)> {
        let providers = [
            (self.kubernetes.is_some(), ProviderKind::Kubernetes, "kubernetes"),
            (self.openshift.is_some(), ProviderKind::OpenShift, "openshift"),
            (self.open_tofu.is_some(), ProviderKind::OpenTofu, "openTofu"),
            (self.terraform.is_some(), ProviderKind::Terraform, "terraform"),
            (self.hcp_terraform.is_some(), ProviderKind::HcpTerraform, "hcpTerraform"),
            (self.heat.is_some(), ProviderKind::Heat, "heat"),
            (self.rancher.is_some(), ProviderKind::Rancher, "rancher"),
            (self.custom.is_some(), ProviderKind::Custom, "custom"),
            (self.system.is_some(), ProviderKind::System, "system"),
        ];
        providers
            .into_iter()
            .filter(|(is_set, ..)| *is_set)
            .map(|(_, provider, key)| (provider, key))
    }
}

/// The settings for an OpenTofu or Terraform module.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct TofuOptions {
    /// Which of the programs in the config file to run: a version such as `1.7.2`, `1.7` for the newest 1.7 release, or
    /// `latest`. Default: the first one listed.
    pub version: Option<String>,
    /// With `system`, trueup keeps the state even if the module declares a backend. Default: the module's backend, if
    /// it has one.
    pub backend_type: Option<BackendType>,
    /// Another way to write `backendType: system`.
    pub use_system_state_store: bool,
    /// Settings for the module's own backend. Each is `key=value`, or the path of a file in the module.
    pub backend_configs: Vec<String>,
    /// Whether to refresh the state from the real objects before planning a change. Drift checks always do. Default:
    /// true.
    pub refresh: Option<bool>,
    /// Whether to lock the state. Default: true.
    pub lock: Option<bool>,
    /// How long to wait for the state lock. Default: 60.
    pub lock_timeout_seconds: Option<u32>,
    /// The time limit for each of init, plan and apply. Default: 3600.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<u32>,
    /// Variable files, relative to the module. Variables from specs override them.
    pub var_files: Vec<String>,
    /// Resource addresses to limit plans to. A destroy ignores this list.
    pub target_resources: Vec<String>,
    /// The only folders that provider plugins are installed from. Each path is absolute, or relative to the module.
    pub plugin_dirs: Vec<String>,
    /// Whether the module runs in HCP Terraform.
    #[schemars(extend("x-unsupported" = "use `provider: hcpterraform`"))]
    pub with_terraform_cloud: bool,
    /// Folders that are kept between runs.
    pub volumes: Vec<Volume>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BackendType {
    System,
    Custom,
    TerraformCloud,
}

/// The settings for a `custom` resource, which is made of tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct CustomOptions {
    /// The tasks that deploy the resource. A destroy runs them again.
    pub tasks: Vec<Task>,
    /// Whether a destroy runs the tasks in reverse order.
    pub reverse_on_destroy: bool,
    /// The resource's outputs by name, such as `$(current.task.NAME.output.id)$`. Each task that has outputs also adds
    /// one.
    pub outputs: BTreeMap<String, Json>,
}

/// The settings for a resource that trueup creates itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SystemOptions {
    /// `files` renders the source folder under the config file's `files.root`. `credential` generates a secret.
    /// `cluster` builds a target from other resources' outputs.
    pub kind: Option<SystemKind>,
    /// The settings for `kind: credential`.
    pub credential: Option<CredentialOptions>,
    /// The settings for `kind: cluster`.
    pub cluster: Option<ClusterOptions>,
}

/// A generated secret, available as the output `secret`. Changing any of these settings generates a new one.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct CredentialOptions {
    /// The number of characters in the secret. Default: 32.
    #[schemars(range(min = 8, max = 4096))]
    pub length: Option<u32>,
    /// The characters to choose from. Default: letters and digits.
    #[schemars(length(min = 2, max = 256))]
    pub characters: Option<String>,
    /// Any text. Change it to generate a new secret.
    pub rotation: Option<String>,
}

/// A Kubernetes cluster, given either by `kubeconfig` or by `server`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ClusterOptions {
    /// The text of a kubeconfig. Its current context is used, and must not refer to any file or program.
    pub kubeconfig: Option<String>,
    /// The API server's address.
    pub server: Option<String>,
    /// The API server's CA certificate, as PEM or base64-encoded PEM.
    pub ca_cert: Option<String>,
    /// A bearer token for the API server.
    pub token: Option<String>,
    /// A client certificate, as PEM or base64-encoded PEM.
    pub client_certificate: Option<String>,
    /// The client certificate's private key.
    pub client_key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SystemKind {
    Files,
    Credential,
    Cluster,
}
