//! The settings of each type of task. Text in them may contain expressions, or be `sealed://NAME`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Labels;
use crate::base::{Json, Result};

/// A task that runs a container. The workspace is mounted in the container.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["image"]))]
pub struct Container {
    /// The container image.
    pub image: String,
    /// The container's entry point. Default: the image's entry point.
    pub commands: Vec<String>,
    /// The container's arguments. Anyone on the machine can read them, so a secret here is an error.
    pub arguments: Vec<String>,
    /// The container's environment variables.
    pub env_vars: Labels,
    /// Files to place in the container. Each key is an absolute path, and each value is the content in base64.
    pub files: Labels,
    /// The container's working directory. Default: the source folder.
    pub working_dir_path: Option<String>,
    /// The CPU limit, in thousandths of a core.
    pub cpu_limit_milli: Option<String>,
    /// The memory limit, in MB.
    pub memory_limit_mb: Option<String>,
    /// An expression that is true when the task has succeeded. Default: `status.container.exitCode == 0`.
    pub success_condition: Option<String>,
    /// The registry login for pulling the image.
    pub image_pull_credentials: Option<PullCredentials>,
    /// The cluster that runs the container.
    #[schemars(extend("x-ignored" = "the operator's agent decides where a container runs"))]
    pub kube_config_options: Option<Json>,
    /// The settings for the container's pod, when it runs on a `kubernetes` agent.
    pub kube_options: Option<KubeOptions>,
    /// Folders that are kept between the container's runs.
    pub volumes: Vec<Volume>,
    /// One more volume, in addition to `volumes`.
    pub volume_options: Option<Volume>,
}

/// The settings for a container's pod. The agent's `allow` must list each label, namespace, service account and taint
/// that is used here.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct KubeOptions {
    /// The pod's labels.
    pub labels: Labels,
    /// The pod's namespace. Default: the agent's namespace.
    pub namespace: Option<String>,
    /// Labels that the pod's node must have.
    pub node_selector: Labels,
    /// The pod's service account. Default: the agent's service account.
    pub service_account_name: Option<String>,
    /// The taints that the pod tolerates.
    pub tolerations: Vec<Toleration>,
    /// The security settings of the pod's containers.
    pub security_context: SecurityContext,
    /// Affinity rules for choosing the pod's node.
    #[schemars(extend("x-ignored" = "use `nodeSelector`"))]
    pub affinity: Option<Json>,
    /// The pod's resource requests and limits.
    #[schemars(extend("x-ignored" = "use `cpuLimitMilli` and `memoryLimitMb`"))]
    pub resources: Option<Json>,
}

impl KubeOptions {
    /// Applies `change` to each value that may contain an expression.
    pub fn map_texts(mut self, change: impl Fn(&String) -> Result<String>) -> Result<Self> {
        let mut texts: Vec<&mut String> = Vec::new();
        texts.extend(&mut self.namespace);
        texts.extend(&mut self.service_account_name);
        for toleration in &mut self.tolerations {
            texts.extend(&mut toleration.key);
            texts.extend(&mut toleration.operator);
            texts.extend(&mut toleration.value);
            texts.extend(&mut toleration.effect);
        }
        texts.extend(self.labels.values_mut());
        texts.extend(self.node_selector.values_mut());
        for text in texts {
            *text = change(text)?;
        }
        Ok(self)
    }
}

/// A node taint that a pod tolerates.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Toleration {
    /// The taint's key.
    pub key: Option<String>,
    /// How the taint is matched: `Equal` or `Exists`.
    pub operator: Option<String>,
    /// The taint's value.
    pub value: Option<String>,
    /// The taint's effect.
    pub effect: Option<String>,
    /// How long the pod tolerates a `NoExecute` taint.
    pub toleration_seconds: Option<i64>,
}

/// The security settings of a pod's containers.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct SecurityContext {
    /// Whether the containers get the node's devices and every capability.
    #[schemars(extend("x-ignored" = "no container is privileged"))]
    pub privileged: bool,
    /// Whether the containers can write only to the workspace and to volumes.
    pub read_only_root_file_system: bool,
}

/// A login for a container registry.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PullCredentials {
    /// The registry's host. Default: the host in the image's name.
    pub registry: Option<String>,
    /// The user name for the registry.
    pub username: String,
    /// The password for the registry.
    pub password: String,
}

/// A folder that is kept, encrypted, between runs until its resource is destroyed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["mountPath"]))]
pub struct Volume {
    /// The folder's path, relative to the source folder. In a container, it may be an absolute path.
    pub mount_path: String,
    /// Whether a PersistentVolumeClaim backs the volume.
    #[serde(rename = "usePVC")]
    #[schemars(extend("x-ignored" = "trueup keeps the volume itself, and makes no claim"))]
    pub use_pvc: bool,
    /// The volume's size limit, in GB. Default: 1.
    #[serde(rename = "pvcSizeGB")]
    #[schemars(range(min = 1))]
    pub pvc_size_gb: Option<u32>,
    /// The storage class of the PersistentVolumeClaim.
    #[schemars(extend("x-ignored" = "trueup keeps the volume itself, and makes no claim"))]
    pub pvc_storage_class: Option<String>,
    /// Whether the volume is kept in the state folder. Otherwise it is a cache, kept in the config file's `work`
    /// folder.
    pub enable_backup_and_restore: bool,
}

/// A task that sends an HTTP request. Redirects are not followed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["endpoint"]))]
pub struct Http {
    /// The request's URL. An expression's value in the path or the query is percent-encoded.
    pub endpoint: String,
    /// The request's method. Default: POST if there is a body, and otherwise GET.
    pub method: Option<String>,
    /// The request's headers.
    pub headers: Labels,
    /// The request's body. In JSON or form data, an expression's value is escaped as the format requires.
    pub body: Option<String>,
    /// A CA certificate to trust, in PEM.
    pub ca_cert: Option<String>,
    /// Whether to skip verifying the server's certificate.
    pub insecure: bool,
    /// An expression that is true when the task has succeeded. Default: the status is from 200 to 299.
    pub success_condition: Option<String>,
    /// How many times to retry after a failure.
    pub max_retry_count: Option<u32>,
    /// Repeats the request until it succeeds.
    pub polling_config: Option<PollingConfig>,
}

/// How a task is repeated until its success condition is true.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["repeat", "until"]))]
pub struct PollingConfig {
    /// The pause between attempts, such as `15s`.
    pub repeat: String,
    /// How long to keep trying, such as `1h`.
    pub until: String,
}

/// A task that runs a script in the source folder. A plain string is short for `script`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["script"], "x-shorthand" = "script"))]
pub struct Script {
    /// The script's text. It runs with `sh -e` unless it starts with `#!`. It cannot contain expressions, so pass
    /// values in `envVars`.
    pub script: String,
    /// The script's environment variables.
    pub env_vars: Labels,
    /// An expression that is true when the task has succeeded. Default: `status.script.exitCode == 0`.
    pub success_condition: Option<String>,
}

/// A task that waits for `trueup approve`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ApprovalOptions {
    /// The system that takes the approval.
    pub r#type: Option<ApprovalType>,
    /// The people to notify.
    pub internal: Approvers,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalType {
    Internal,
}

/// The people who are notified that an approval is waiting.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Approvers {
    /// The addresses that each get an e-mail, if the config file sets `smtp`.
    pub emails: Vec<String>,
}

/// A task that sends a message.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["email"]))]
pub struct Notification {
    /// How the message is sent.
    pub r#type: Option<NotificationType>,
    /// The e-mail to send.
    pub email: Email,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NotificationType {
    Email,
}

/// An e-mail, which needs at least one recipient. Secrets in it are masked.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Email {
    /// The From address. Default: `smtp.sender` in the config file.
    pub sender: Option<String>,
    /// The To addresses. One entry may list several, separated by commas.
    pub receivers: Vec<String>,
    /// The Cc addresses.
    pub ccs: Vec<String>,
    /// The Bcc addresses.
    pub bccs: Vec<String>,
    /// The e-mail's subject.
    pub subject: String,
    /// The e-mail's text.
    pub body: String,
}
