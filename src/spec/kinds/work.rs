//! The settings of each type of task. Text in them may hold expressions, or be `sealed://NAME`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Labels;
use crate::base::{Json, Result};

/// A container to run. The workspace is mounted in it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["image"]))]
pub struct Container {
    /// Its image.
    pub image: String,
    /// Its entry point. Default: the image's.
    pub commands: Vec<String>,
    /// Its arguments. Anyone on the machine can read them, so a secret here is an error.
    pub arguments: Vec<String>,
    /// Its environment variables.
    pub env_vars: Labels,
    /// Files by absolute path, in base64.
    pub files: Labels,
    /// Its working folder. Default: the source folder.
    pub working_dir_path: Option<String>,
    /// Thousandths of a core.
    pub cpu_limit_milli: Option<String>,
    /// Memory, in MB.
    pub memory_limit_mb: Option<String>,
    /// When it counts as a success. Default: `status.container.exitCode == 0`.
    pub success_condition: Option<String>,
    /// For pulling the image.
    pub image_pull_credentials: Option<PullCredentials>,
    /// The cluster that runs it.
    #[schemars(extend("x-ignored" = "the operator's agent decides where a container runs"))]
    pub kube_config_options: Option<Json>,
    /// For its pod, on a `kubernetes` agent.
    pub kube_options: Option<KubeOptions>,
    /// Folders that are kept between its runs.
    pub volumes: Vec<Volume>,
    /// One more such folder.
    pub volume_options: Option<Volume>,
}

/// What a container asks of its pod. The agent's `allow` must list each label, namespace, account and taint.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct KubeOptions {
    /// The pod's labels.
    pub labels: Labels,
    /// Its namespace. Default: the agent's.
    pub namespace: Option<String>,
    /// Labels that its node must have.
    pub node_selector: Labels,
    /// Its service account. Default: the agent's.
    pub service_account_name: Option<String>,
    /// Taints that it puts up with.
    pub tolerations: Vec<Toleration>,
    /// What its containers may do.
    pub security_context: SecurityContext,
    /// Rules for choosing its node.
    #[schemars(extend("x-ignored" = "use `nodeSelector`"))]
    pub affinity: Option<Json>,
    /// Its requests and limits.
    #[schemars(extend("x-ignored" = "use `cpuLimitMilli` and `memoryLimitMb`"))]
    pub resources: Option<Json>,
}

impl KubeOptions {
    /// With each value that may hold an expression replaced.
    pub fn map_texts(mut self, change: impl Fn(&String) -> Result<String>) -> Result<Self> {
        let of_taints = self
            .tolerations
            .iter_mut()
            .flat_map(|one| [&mut one.key, &mut one.operator, &mut one.value, &mut one.effect]);
        let optional = [&mut self.namespace, &mut self.service_account_name].into_iter().chain(of_taints);
        for text in optional.flatten().chain(self.labels.values_mut()).chain(self.node_selector.values_mut()) {
            *text = change(text)?;
        }
        Ok(self)
    }
}

/// A taint that a pod puts up with.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Toleration {
    /// The taint's key.
    pub key: Option<String>,
    /// `Equal` or `Exists`.
    pub operator: Option<String>,
    /// The taint's value.
    pub value: Option<String>,
    /// The taint's effect.
    pub effect: Option<String>,
    /// How long a `NoExecute` taint is put up with.
    pub toleration_seconds: Option<i64>,
}

/// What a pod's containers may do.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SecurityContext {
    /// Give them the node's devices and every capability.
    #[schemars(extend("x-ignored" = "no container is privileged"))]
    pub privileged: bool,
    /// They can write only to the workspace and to volumes.
    pub read_only_root_file_system: bool,
}

/// A login for a registry.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PullCredentials {
    /// Its host. Default: the image's.
    pub registry: Option<String>,
    /// The user.
    pub username: String,
    /// The password.
    pub password: String,
}

/// A folder that is kept between runs, sealed, until its resource is destroyed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["mountPath"]))]
pub struct Volume {
    /// Where it is, from the source folder. In a container it may be an absolute path.
    pub mount_path: String,
    /// Back it with a claim.
    #[serde(rename = "usePVC")]
    #[schemars(extend("x-ignored" = "trueup keeps the volume itself, and makes no claim"))]
    pub use_pvc: bool,
    /// The most that it may hold. Default: 1.
    #[serde(rename = "pvcSizeGB")]
    #[schemars(range(min = 1))]
    pub pvc_size_gb: Option<u32>,
    /// The claim's storage class.
    #[schemars(extend("x-ignored" = "trueup keeps the volume itself, and makes no claim"))]
    pub pvc_storage_class: Option<String>,
    /// Keep it in the state folder. Otherwise it is a cache, in the operator's `work` folder.
    pub enable_backup_and_restore: bool,
}

/// An HTTP request. Redirects are not followed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["endpoint"]))]
pub struct Http {
    /// Its URL. A value in its path or query is percent-encoded.
    pub endpoint: String,
    /// Its method. Default: POST with a body, and GET without.
    pub method: Option<String>,
    /// Its headers.
    pub headers: Labels,
    /// Its body. A value in JSON or in a form is quoted as that needs.
    pub body: Option<String>,
    /// A CA to trust, in PEM.
    pub ca_cert: Option<String>,
    /// Do not check the server's certificate.
    pub insecure: bool,
    /// When it counts as a success. Default: a status from 200 to 299.
    pub success_condition: Option<String>,
    /// How often to try again after a failure.
    pub max_retry_count: Option<u32>,
    /// Ask again until it succeeds.
    pub polling_config: Option<PollingConfig>,
}

/// How a task is repeated until its success condition holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["repeat", "until"]))]
pub struct PollingConfig {
    /// The pause between tries, such as `15s`.
    pub repeat: String,
    /// When to give up, such as `1h`.
    pub until: String,
}

/// A script, which runs in the source folder. Text alone is the script.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["script"], "x-shorthand" = "script"))]
pub struct Script {
    /// Its text, for `sh -e` unless it starts with `#!`. It holds no expressions.
    pub script: String,
    /// Its environment variables.
    pub env_vars: Labels,
    /// When it counts as a success. Default: `status.script.exitCode == 0`.
    pub success_condition: Option<String>,
}

/// A wait for `trueup approve`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ApprovalOptions {
    /// Who decides.
    pub r#type: Option<ApprovalType>,
    /// Who is told.
    pub internal: Approvers,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalType {
    Internal,
}

/// Who is told that an approval waits.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Approvers {
    /// Each gets a mail, if the operator has set `smtp`.
    pub emails: Vec<String>,
}

/// A message to send.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["email"]))]
pub struct Notification {
    /// How it is sent.
    pub r#type: Option<NotificationType>,
    /// The e-mail.
    pub email: Email,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NotificationType {
    Email,
}

/// An e-mail, with at least one recipient. Secrets in it are masked.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Email {
    /// From. Default: the operator's `smtp.sender`.
    pub sender: Option<String>,
    /// To. An entry may hold several, with commas between them.
    pub receivers: Vec<String>,
    /// Copies.
    pub ccs: Vec<String>,
    /// Blind copies.
    pub bccs: Vec<String>,
    /// Its subject.
    pub subject: String,
    /// Its text.
    pub body: String,
}
