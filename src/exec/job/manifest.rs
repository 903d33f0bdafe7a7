//! The Job and the Secret for one program. The program's arguments and variables are in neither: it gets them by its token.

use std::path::{Component, Path};
use std::time::Duration;

use serde_json::json;

use super::wire::{self, Order};
use super::{APPLY_LABEL, Agent, INSTANCE_LABEL, JOB_LABEL};
use crate::base::{Diagnostic, Json, Result};
use crate::config::{JobsConfig, PodVolume, Resources, quantity};
use crate::exec::Container;

/// Where trueup's image has the binary.
const HELPER: &str = "/usr/local/bin/trueup";
const LOGINS: &str = ".dockerconfigjson";

/// How long an apply's pod keeps its state for a daemon that is down.
const KEEPS_STATE_FOR: Duration = Duration::from_secs(7 * 86_400);
/// For a Job that no daemon is left to remove.
const SECONDS_AFTER_FINISH: u32 = 600;
/// After the program's own grace, to send what it left.
const SENDING: Duration = Duration::from_secs(60);

pub struct Draft<'a> {
    pub name: &'a str,
    pub agent: &'a Agent,
    pub container: &'a Container,
    pub order: &'a Order,
    pub workspace: &'a Path,
    pub gateway_url: &'a str,
    /// In PEM.
    pub authority: Option<String>,
}

impl Draft<'_> {
    pub fn job(&self) -> Result<Json> {
        let (config, is_apply) = (&self.agent.config, self.order.kept.is_some());
        let (mut labels, mut annotations) = (config.labels.clone(), self.agent.about.clone());
        labels.insert(JOB_LABEL.into(), self.name.into());
        labels.extend(self.agent.instance.clone().map(|instance| (INSTANCE_LABEL.into(), instance)));
        if is_apply {
            labels.insert(APPLY_LABEL.into(), self.agent.resource.clone());
            annotations.insert("cluster-autoscaler.kubernetes.io/safe-to-evict".into(), "false".into());
            annotations.insert("karpenter.sh/do-not-disrupt".into(), "true".into());
        }
        annotations.extend(config.annotations.clone());
        let lasts = config.start_timeout + self.order.timeout + self.order.grace + super::follow::LONGEST_SENDING;
        let mut job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.name, "labels": labels, "annotations": self.agent.about},
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": (if is_apply { lasts + KEEPS_STATE_FOR } else { lasts }).as_secs(),
                "ttlSecondsAfterFinished": SECONDS_AFTER_FINISH,
                "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": self.pod()?},
            },
        });
        without_nulls(&mut job);
        Ok(job)
    }

    /// It goes when its Job does.
    pub fn secret(&self, job_uid: &str, token: &str) -> Json {
        let logins = self.container.logins();
        let mut secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": self.name,
                "labels": {JOB_LABEL: self.name},
                "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": job_uid}],
            },
            "type": if logins.is_some() { "kubernetes.io/dockerconfigjson" } else { "Opaque" },
            "immutable": true,
            "stringData": {wire::TOKEN: token, wire::AUTHORITY: self.authority, LOGINS: logins},
        });
        without_nulls(&mut secret);
        secret
    }

    fn pod(&self) -> Result<Json> {
        let config = &self.agent.config;
        let (user, resources) = (config.run_as_user, resources(config, self.container)?);
        let keys = [wire::TOKEN].into_iter().chain(self.authority.as_ref().map(|_| wire::AUTHORITY));
        let keys: Vec<Json> = keys.map(|key| json!({"key": key, "path": key})).collect();
        let mut volumes = vec![
            json!({"name": "workspace", "emptyDir": {}}),
            json!({"name": "trueup", "emptyDir": {}}),
            json!({"name": "token", "secret": {"secretName": self.name, "items": keys}}),
        ];
        let shared = [
            json!({"name": "workspace", "mountPath": self.workspace}),
            json!({"name": "trueup", "mountPath": wire::OWN_DIR}),
            json!({"name": "token", "mountPath": wire::SECRET_DIR, "readOnly": true}),
        ];
        let mut mounts = shared.to_vec();
        for (index, volume) in config.volumes.iter().enumerate() {
            let name = format!("agent-{index}");
            mounts.push(json!({"name": name, "mountPath": volume.mount_path, "readOnly": volume.read_only}));
            volumes.push(volume_of(&name, volume));
        }
        for (path, inside) in &self.container.mounts {
            let taken = mounts.iter().filter_map(|mount| mount["mountPath"].as_str());
            let overlaps =
                taken.take(shared.len() + config.volumes.len()).any(|own| Path::new(inside).starts_with(own));
            let is_plain =
                inside.starts_with('/') && Path::new(inside).components().all(|step| step != Component::ParentDir);
            let below = path.strip_prefix(self.workspace).ok().filter(|_| is_plain && !overlaps);
            let below = below.ok_or_else(|| {
                Diagnostic::error("invalid-value", format!("nothing can be mounted at `{inside}`"))
                    .help("use an absolute path with no `..`, outside the workspace and the agent's volumes")
            })?;
            mounts.push(json!({"name": "workspace", "mountPath": inside, "subPath": below}));
        }
        let container = |name: &str, image: &str, program: &str, step: &str, mounts: &[Json]| {
            json!({
                "name": name,
                "image": image,
                "imagePullPolicy": config.image_pull_policy,
                "command": [program, wire::IN_POD, step, self.gateway_url, self.workspace],
                "resources": resources,
                "volumeMounts": mounts,
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": (user != 0).then(|| json!({"drop": ["ALL"]})),
                    "readOnlyRootFilesystem": self.agent.is_root_read_only,
                },
            })
        };
        let helper_image = config.helper_image.as_ref().unwrap_or(&config.image);
        let mut main =
            container("run", &self.container.image, &format!("{}/trueup", wire::OWN_DIR), wire::RUN, &mounts);
        main["env"] = config.env.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let own_login = self.container.login.as_ref().map(|_| self.name);
        let pull_secrets = config.image_pull_secrets.iter().map(String::as_str).chain(own_login);
        Ok(json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": (self.order.grace + SENDING).as_secs(),
            "enableServiceLinks": false,
            "serviceAccountName": config.service_account,
            "automountServiceAccountToken": config.service_account.is_none().then_some(false),
            "imagePullSecrets": pull_secrets.map(|name| json!({"name": name})).collect::<Json>(),
            "nodeSelector": config.node_selector,
            "tolerations": config.tolerations,
            "priorityClassName": config.priority_class,
            "runtimeClassName": config.runtime_class,
            "securityContext": {
                "runAsUser": user, "runAsGroup": user, "fsGroup": user, "runAsNonRoot": user != 0,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "volumes": volumes,
            "initContainers": [container("prepare", helper_image, HELPER, wire::PREPARE, &shared)],
            "containers": [main],
        }))
    }
}

fn volume_of(name: &str, volume: &PodVolume) -> Json {
    match volume {
        PodVolume { claim: Some(claim), .. } => json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}),
        PodVolume { config_map: Some(map), .. } => json!({"name": name, "configMap": {"name": map}}),
        PodVolume { secret: Some(secret), .. } => json!({"name": name, "secret": {"secretName": secret}}),
        _ => json!({"name": name, "emptyDir": {}}),
    }
}

/// The agent's, with the task's own limits.
fn resources(config: &JobsConfig, container: &Container) -> Result<Resources> {
    let mut all = config.resources.clone();
    let own =
        [("cpu", "cpuLimitMilli", container.cpu_milli, "m"), ("memory", "memoryLimitMb", container.memory_mb, "Mi")];
    for (name, key, number, unit) in own {
        let Some(limit) = number.map(|number| format!("{number}{unit}")) else { continue };
        if let Some(most) = all.limits.get(name).filter(|most| quantity(most) < quantity(&limit)) {
            return Err(Diagnostic::error("not-granted", format!("`{key}` is above the agent's limit of {most}"))
                .help("lower it, or ask the operator to raise the agent's `resources.limits`"));
        }
        if let Some(request) = all.requests.get_mut(name).filter(|request| quantity(request) > quantity(&limit)) {
            request.clone_from(&limit);
        }
        all.limits.insert(name.into(), limit);
    }
    Ok(all)
}

fn without_nulls(json: &mut Json) {
    match json {
        Json::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(without_nulls);
        }
        Json::Array(items) => items.iter_mut().for_each(without_nulls),
        _ => {}
    }
}
