//! Builds the Job and the Secret for one program.
//!
//! Neither contains the program's arguments or variables. The pod fetches those from the gateway with its token.

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::time::Duration;

use serde_json::json;

use super::follow::MAX_UPLOAD_TIME;
use super::wire::{self, Assignment};
use super::{APPLY_LABEL, Agent, INSTANCE_LABEL, JOB_LABEL};
use crate::base::{Code, Diagnostic, Json, Result};
use crate::infra::exec::Container;
use crate::model::config::{PodVolume, Resources, quantity};

/// The path of the binary in trueup's own image.
const HELPER_BINARY: &str = "/usr/local/bin/trueup";
const DOCKER_CONFIG_KEY: &str = ".dockerconfigjson";

/// An apply's pod keeps its state for this long while the daemon is down.
const STATE_RETENTION: Duration = Duration::from_secs(7 * 86_400);
/// The cluster deletes a finished Job after this long, in case no daemon is left to do so.
const TTL_SECONDS_AFTER_FINISHED: u32 = 600;
/// An evicted pod has this long, after its program's grace period, to send what the program left.
const UPLOAD_GRACE: Duration = Duration::from_secs(60);

pub struct Manifests<'a> {
    /// The Job and its Secret have the same name.
    pub name: &'a str,
    pub agent: &'a Agent,
    pub container: &'a Container,
    pub assignment: &'a Assignment,
    pub workspace: &'a Path,
    pub gateway_url: &'a str,
    /// The CA certificates by which the pod verifies the gateway.
    pub ca_pem: Option<String>,
}

/// The settings in which the pod's two containers differ.
struct PodContainer<'a> {
    /// The name of the step, which is both the container's name and trueup's argument.
    step: &'a str,
    image: &'a str,
    binary: &'a str,
    mounts: Vec<Json>,
}

impl Manifests<'_> {
    pub fn job(&self) -> Result<Json> {
        let labels = self.labels();
        let mut job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.name, "labels": labels, "annotations": self.agent.annotations},
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": self.max_lifetime().as_secs(),
                "ttlSecondsAfterFinished": TTL_SECONDS_AFTER_FINISHED,
                "template": {
                    "metadata": {"labels": labels, "annotations": self.pod_annotations()},
                    "spec": self.pod_spec()?,
                },
            },
        });
        remove_nulls(&mut job);
        Ok(job)
    }

    /// Builds the Job's Secret. The Job owns the Secret, so the cluster deletes them together.
    pub fn secret(&self, job_uid: &str, token: &str) -> Json {
        let docker_config = self.container.docker_config();
        let mut secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": self.name,
                "labels": {JOB_LABEL: self.name},
                "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": job_uid}],
            },
            "type": if docker_config.is_some() { "kubernetes.io/dockerconfigjson" } else { "Opaque" },
            "immutable": true,
            "stringData": {wire::TOKEN_FILE: token, wire::CA_FILE: self.ca_pem, DOCKER_CONFIG_KEY: docker_config},
        });
        remove_nulls(&mut secret);
        secret
    }

    fn is_apply(&self) -> bool {
        self.assignment.kept.is_some()
    }

    fn labels(&self) -> BTreeMap<String, String> {
        let mut labels = self.agent.config.labels.clone();
        labels.insert(JOB_LABEL.into(), self.name.into());
        if let Some(instance) = &self.agent.instance {
            labels.insert(INSTANCE_LABEL.into(), instance.clone());
        }
        if self.is_apply() {
            labels.insert(APPLY_LABEL.into(), self.agent.resource.clone());
        }
        labels
    }

    fn pod_annotations(&self) -> BTreeMap<String, String> {
        let mut annotations = self.agent.annotations.clone();
        if self.is_apply() {
            annotations.insert("cluster-autoscaler.kubernetes.io/safe-to-evict".into(), "false".into());
            annotations.insert("karpenter.sh/do-not-disrupt".into(), "true".into());
        }
        annotations.extend(self.agent.config.annotations.clone());
        annotations
    }

    fn max_lifetime(&self) -> Duration {
        let lifetime =
            self.agent.config.start_timeout + self.assignment.timeout + self.assignment.grace + MAX_UPLOAD_TIME;
        if self.is_apply() {
            lifetime + STATE_RETENTION
        } else {
            lifetime
        }
    }

    fn pod_spec(&self) -> Result<Json> {
        let config = &self.agent.config;
        let resources = self.resources()?;
        let init = PodContainer {
            step: wire::PREPARE,
            image: config.helper_image.as_ref().unwrap_or(&config.image),
            binary: HELPER_BINARY,
            mounts: self.shared_mounts(),
        };
        let main = PodContainer {
            step: wire::RUN,
            image: &self.container.image,
            binary: &format!("{}/trueup", wire::SHARED_DIR),
            mounts: self.main_mounts()?,
        };
        let mut main = self.container_spec(main, &resources);
        main["env"] = config
            .env
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();

        let user = config.run_as_user;
        let mut spec = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": (self.assignment.grace + UPLOAD_GRACE).as_secs(),
            "enableServiceLinks": false,
            "serviceAccountName": config.service_account,
            "imagePullSecrets": self.pull_secrets(),
            "nodeSelector": config.node_selector,
            "tolerations": config.tolerations,
            "priorityClassName": config.priority_class,
            "runtimeClassName": config.runtime_class,
            "securityContext": {
                "runAsUser": user,
                "runAsGroup": user,
                "fsGroup": user,
                "runAsNonRoot": user != 0,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumes": self.volumes(),
            "initContainers": [self.container_spec(init, &resources)],
            "containers": [main],
        });
        if config.service_account.is_none() {
            spec["automountServiceAccountToken"] = json!(false);
        }
        Ok(spec)
    }

    fn container_spec(&self, container: PodContainer<'_>, resources: &Resources) -> Json {
        let config = &self.agent.config;
        let capabilities = if config.run_as_user == 0 {
            Json::Null
        } else {
            json!({"drop": ["ALL"]})
        };
        json!({
            "name": container.step,
            "image": container.image,
            "imagePullPolicy": config.image_pull_policy,
            "command": [container.binary, wire::IN_POD, container.step, self.gateway_url, self.workspace],
            "resources": resources,
            "volumeMounts": container.mounts,
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "capabilities": capabilities,
                "readOnlyRootFilesystem": self.agent.is_root_read_only,
            },
        })
    }

    fn pull_secrets(&self) -> Vec<Json> {
        let configured = &self.agent.config.image_pull_secrets;
        let mut secrets: Vec<Json> = configured.iter().map(|name| json!({"name": name})).collect();
        // A task's own login is in the Job's Secret.
        if self.container.login.is_some() {
            secrets.push(json!({"name": self.name}));
        }
        secrets
    }

    fn volumes(&self) -> Vec<Json> {
        let mut secret_items = vec![json!({"key": wire::TOKEN_FILE, "path": wire::TOKEN_FILE})];
        if self.ca_pem.is_some() {
            secret_items.push(json!({"key": wire::CA_FILE, "path": wire::CA_FILE}));
        }
        let mut volumes = vec![
            json!({"name": "workspace", "emptyDir": {}}),
            json!({"name": "trueup", "emptyDir": {}}),
            json!({"name": "token", "secret": {"secretName": self.name, "items": secret_items}}),
        ];
        for (index, volume) in self.agent.config.volumes.iter().enumerate() {
            volumes.push(agent_volume(&agent_volume_name(index), volume));
        }
        volumes
    }

    /// Returns the mounts that both containers have.
    fn shared_mounts(&self) -> Vec<Json> {
        vec![
            json!({"name": "workspace", "mountPath": self.workspace}),
            json!({"name": "trueup", "mountPath": wire::SHARED_DIR}),
            json!({"name": "token", "mountPath": wire::SECRET_DIR, "readOnly": true}),
        ]
    }

    /// Returns the shared mounts, then the agent's volumes, and then the task's own mounts.
    fn main_mounts(&self) -> Result<Vec<Json>> {
        let mut mounts = self.shared_mounts();
        for (index, volume) in self.agent.config.volumes.iter().enumerate() {
            let name = agent_volume_name(index);
            mounts.push(json!({"name": name, "mountPath": volume.mount_path, "readOnly": volume.read_only}));
        }
        let reserved: Vec<&str> = mounts.iter().filter_map(|mount| mount["mountPath"].as_str()).collect();
        let mut task_mounts = Vec::new();
        for (source, target) in &self.container.mounts {
            task_mounts.push(self.task_mount(source, target, &reserved)?);
        }
        mounts.extend(task_mounts);
        Ok(mounts)
    }

    fn task_mount(&self, source: &Path, target: &str, reserved: &[&str]) -> Result<Json> {
        let path = Path::new(target);
        let is_normal = path.is_absolute() && path.components().all(|part| part != Component::ParentDir);
        let is_reserved = reserved.iter().any(|mount_path| path.starts_with(mount_path));
        match source.strip_prefix(self.workspace) {
            Ok(sub_path) if is_normal && !is_reserved => {
                Ok(json!({"name": "workspace", "mountPath": target, "subPath": sub_path}))
            }
            _ => Err(
                Diagnostic::error(Code::InvalidValue, format!("nothing can be mounted at `{target}`"))
                    .help("use an absolute path with no `..`, outside the workspace and the agent's volumes"),
            ),
        }
    }

    /// Returns the agent's requests and limits, lowered to the task's own limits.
    fn resources(&self) -> Result<Resources> {
        let mut resources = self.agent.config.resources.clone();
        if let Some(milli) = self.container.cpu_milli {
            lower_limit(&mut resources, "cpu", format!("{milli}m"), "cpuLimitMilli")?;
        }
        if let Some(megabytes) = self.container.memory_mb {
            lower_limit(&mut resources, "memory", format!("{megabytes}Mi"), "memoryLimitMb")?;
        }
        Ok(resources)
    }
}

/// Sets a limit, and lowers the request to fit it. `option` is the task's key that asked for the limit.
fn lower_limit(resources: &mut Resources, resource: &str, limit: String, option: &str) -> Result<()> {
    if let Some(agent_limit) = resources.limits.get(resource)
        && quantity(agent_limit) < quantity(&limit)
    {
        let message = format!("`{option}` is above the agent's limit of {agent_limit}");
        return Err(Diagnostic::error(Code::NotGranted, message)
            .help("lower it, or ask the operator to raise the agent's `resources.limits`"));
    }
    if let Some(request) = resources.requests.get_mut(resource)
        && quantity(request) > quantity(&limit)
    {
        request.clone_from(&limit);
    }
    resources.limits.insert(resource.into(), limit);
    Ok(())
}

fn agent_volume_name(index: usize) -> String {
    format!("agent-{index}")
}

fn agent_volume(name: &str, volume: &PodVolume) -> Json {
    if let Some(claim) = &volume.claim {
        json!({"name": name, "persistentVolumeClaim": {"claimName": claim}})
    } else if let Some(config_map) = &volume.config_map {
        json!({"name": name, "configMap": {"name": config_map}})
    } else if let Some(secret) = &volume.secret {
        json!({"name": name, "secret": {"secretName": secret}})
    } else {
        json!({"name": name, "emptyDir": {}})
    }
}

fn remove_nulls(json: &mut Json) {
    match json {
        Json::Object(map) => {
            map.retain(|_, value| !value.is_null());
            for value in map.values_mut() {
                remove_nulls(value);
            }
        }
        Json::Array(items) => {
            for item in items {
                remove_nulls(item);
            }
        }
        _ => {}
    }
}
