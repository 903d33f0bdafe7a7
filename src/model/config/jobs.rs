//! The keys for agents that run programs as Kubernetes Jobs, and for the gateway that their pods call.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::address::is_plain_address;
use super::check::{Checked, refuse};
use super::keys::duration;
use super::{AgentConfig, Config, DEFAULT_CONNECTION, TlsConfig};
use crate::model::spec::Toleration;

/// The prefix of the labels by which trueup finds its Jobs.
pub const OWN_LABELS: &str = "trueup/";

type StringMap = BTreeMap<String, String>;

/// Runs each program as a Job.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["namespace", "image"]))]
pub struct JobsConfig {
    /// The connection whose account makes the Jobs. Default: `default`.
    pub connection: String,
    /// Where the Jobs are made. It must exist.
    pub namespace: String,
    /// The image that scripts and modules run in. It needs their interpreter, or `tofu`.
    pub image: String,
    /// An image with a static `/usr/local/bin/trueup` of this release, for the init container. Default: `image`.
    pub helper_image: Option<String>,
    /// The pull policy of every container. Default: the cluster's.
    pub image_pull_policy: Option<PullPolicy>,
    /// Names of Secrets in the namespace.
    pub image_pull_secrets: Vec<String>,
    /// The pods' service account. With none, they get no token for the cluster.
    pub service_account: Option<String>,
    /// The pods' user and group. Default: 65532. With 0 they also keep the runtime's default capabilities.
    pub run_as_user: u32,
    /// Labels that a pod's node must have.
    pub node_selector: StringMap,
    /// Taints that the pods tolerate.
    pub tolerations: Vec<Toleration>,
    /// The pods' PriorityClass.
    pub priority_class: Option<String>,
    /// The pods' RuntimeClass, such as a sandbox.
    pub runtime_class: Option<String>,
    /// Labels for the Jobs and their pods.
    pub labels: StringMap,
    /// Annotations for the pods.
    pub annotations: StringMap,
    /// Requests and limits for each pod. A task may set lower limits, and no higher ones.
    pub resources: Resources,
    /// Variables for every program. They are in the Job's spec, so give secrets in a connection's `env`.
    pub env: StringMap,
    /// Volumes that are mounted for every program.
    pub volumes: Vec<PodVolume>,
    /// What a container task's `kubeOptions` may ask for.
    pub allow: Allowed,
    /// How long a pod may take to be scheduled, be pulled and get its workspace. Default: 5m.
    #[serde(deserialize_with = "duration")]
    #[schemars(with = "String", extend("default" = "5m"))]
    pub start_timeout: Duration,
}

impl Default for JobsConfig {
    fn default() -> Self {
        Self {
            connection: DEFAULT_CONNECTION.into(),
            namespace: String::new(),
            image: String::new(),
            helper_image: None,
            image_pull_policy: None,
            image_pull_secrets: Vec::new(),
            service_account: None,
            run_as_user: 65532,
            node_selector: StringMap::new(),
            tolerations: Vec::new(),
            priority_class: None,
            runtime_class: None,
            labels: StringMap::new(),
            annotations: StringMap::new(),
            resources: Resources::default(),
            env: StringMap::new(),
            volumes: Vec::new(),
            allow: Allowed::default(),
            start_timeout: Duration::from_secs(300),
        }
    }
}

/// When an image is pulled.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

/// Requests and limits, as in a container's spec.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Resources {
    /// Quantities by name, such as `cpu: 250m`.
    pub requests: StringMap,
    /// Quantities by name, such as `memory: 1Gi`.
    pub limits: StringMap,
}

/// One of a claim, a ConfigMap and a Secret in the namespace. With none, it is an empty folder.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
#[schemars(extend("required" = ["mountPath"]))]
pub struct PodVolume {
    /// An absolute path.
    pub mount_path: String,
    /// A PersistentVolumeClaim's name.
    pub claim: Option<String>,
    /// A ConfigMap's name.
    pub config_map: Option<String>,
    /// A Secret's name.
    pub secret: Option<String>,
    /// Programs cannot write to it.
    pub read_only: bool,
}

/// Anything that is not listed is refused.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Allowed {
    /// Other namespaces.
    pub namespaces: Vec<String>,
    /// Other service accounts.
    pub service_accounts: Vec<String>,
    /// Keys of pod labels. `*` stands for any text.
    pub labels: Vec<String>,
    /// Keys of node labels. `*` stands for any text.
    pub node_selector: Vec<String>,
    /// Keys of taints. `*` stands for any text.
    pub tolerations: Vec<String>,
}

/// The listener from which pods get their workspaces, and to which they send output and state.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GatewayConfig {
    /// The address and port that the gateway listens on.
    pub listen: SocketAddr,
    /// The URL at which pods reach the gateway.
    pub url: String,
    /// The gateway's certificate. With none, trueup makes a certificate, and each Job trusts that one alone.
    pub tls: Option<TlsConfig>,
    /// The CA by which pods check `url`, in PEM. Default: those of the helper image.
    pub ca_file: Option<PathBuf>,
}

impl GatewayConfig {
    /// Whether trueup generates the gateway's certificate. It does not if `tls` gives one, or if a proxy in front of
    /// the gateway has one. An https `url` together with `caFile` or a loopback listener means that there is such a
    /// proxy.
    pub fn makes_certificate(&self) -> bool {
        let has_proxy = self.url.starts_with("https:") && (self.ca_file.is_some() || self.listen.ip().is_loopback());
        self.tls.is_none() && !has_proxy
    }

    /// Returns the address that pods are given. Pods never use plain HTTP, so `http` becomes `https` on the same port.
    pub fn url_for_pods(&self) -> String {
        if self.url.starts_with("http://")
            && let Ok(url) = url::Url::parse(&self.url)
        {
            let host = url.host_str().unwrap_or_default();
            let port = url.port_or_known_default().unwrap_or_default();
            return format!("https://{host}:{port}{}", url.path().trim_end_matches('/'));
        }
        self.url.clone()
    }
}

/// Parses a Kubernetes quantity, such as `250m` or `1Gi`, into cores or bytes.
pub fn quantity(text: &str) -> Option<f64> {
    let (digits, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let number: f64 = digits.parse().ok()?;
    if number >= 0.0 {
        Some(number * suffix_factor(suffix)?)
    } else {
        None
    }
}

fn suffix_factor(suffix: &str) -> Option<f64> {
    let exponent = match suffix {
        "" => return Some(1.0),
        "m" => return Some(0.001),
        "k" | "Ki" => 1,
        "M" | "Mi" => 2,
        "G" | "Gi" => 3,
        "T" | "Ti" => 4,
        "P" | "Pi" => 5,
        "E" | "Ei" => 6,
        _ => return None,
    };
    let base: f64 = if suffix.ends_with('i') { 1024.0 } else { 1000.0 };
    Some(base.powi(exponent))
}

/// Checks `gateway`, and each agent that runs Jobs.
pub(super) fn check(config: &Config) -> Checked {
    if let Some(gateway) = &config.gateway {
        check_gateway(gateway)?;
    }
    for (name, agent) in &config.agents {
        check_agent(config, name, agent)?;
    }
    Ok(())
}

fn check_gateway(gateway: &GatewayConfig) -> Checked {
    if !is_plain_address(&gateway.url) {
        return refuse(
            "/gateway",
            "`url` must be an http(s) address with no user",
            "correct it",
        );
    }
    if gateway.listen.port() == 0 {
        return refuse("/gateway", "pods could not know the port", "name one in `listen`");
    }
    if gateway.url.starts_with("http:") && (gateway.tls.is_some() || gateway.ca_file.is_some()) {
        return refuse(
            "/gateway",
            "with `tls` or `caFile`, `url` must be an https address",
            "correct it",
        );
    }
    Ok(())
}

fn check_agent(config: &Config, name: &str, agent: &AgentConfig) -> Checked {
    let Some(jobs) = &agent.kubernetes else {
        return Ok(());
    };
    let fail = |message, help| refuse(&format!("/agents/{name}/kubernetes"), message, help);
    if agent.local || agent.container.is_some() {
        return fail(
            "an agent with `kubernetes` runs everything as Jobs",
            "give `local` or `container` to another agent",
        );
    }
    if config.gateway.is_none() {
        return fail("Jobs need a gateway to call", "set `gateway.listen` and `gateway.url`");
    }
    let has_cluster = config
        .connections
        .get(&jobs.connection)
        .is_some_and(|connection| connection.kubernetes.is_some());
    if !has_cluster && jobs.connection != DEFAULT_CONNECTION {
        return fail(
            "`connection` names no cluster",
            "use a name from `connections` that has `kubernetes`",
        );
    }
    if !is_namespace_name(&jobs.namespace) || !jobs.allow.namespaces.iter().all(|name| is_namespace_name(name)) {
        return fail(
            "a namespace's name is missing or not valid",
            "set `namespace`, in lower-case letters, digits and `-`",
        );
    }
    if jobs.image.is_empty() {
        return fail("`image` is missing", "name trueup's image, or one that is built on it");
    }
    if jobs.labels.keys().any(|key| key.starts_with(OWN_LABELS)) {
        return fail(
            "labels that start with `trueup/` are trueup's own",
            "use another prefix",
        );
    }
    let mut quantities = jobs.resources.limits.values().chain(jobs.resources.requests.values());
    if quantities.any(|text| quantity(text).is_none()) {
        return fail(
            "a value under `resources` is not a quantity",
            "write it as in 500m, 2 or 1Gi",
        );
    }
    if !jobs.volumes.iter().all(is_valid_volume) {
        let message = "a volume needs an absolute `mountPath`, and at most one source";
        return fail(message, "keep one of `claim`, `configMap` and `secret`");
    }
    Ok(())
}

fn is_namespace_name(name: &str) -> bool {
    (1..=63).contains(&name.len()) && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

fn is_valid_volume(volume: &PodVolume) -> bool {
    let sources = [&volume.claim, &volume.config_map, &volume.secret]
        .into_iter()
        .flatten()
        .count();
    volume.mount_path.starts_with('/') && sources <= 1
}

#[cfg(test)]
mod tests {
    use super::quantity;

    #[test]
    fn quantities_have_decimal_and_binary_suffixes() {
        let read = ["500m", "2", "1.5k", "1Ki", "64Mi", "1e3"].map(|text| quantity(text).unwrap());
        assert_eq!(read, [0.5, 2.0, 1500.0, 1024.0, 67_108_864.0, 1000.0]);
        assert_eq!(["", "Gi", "1GB", "1i", "-1", "inf"].map(quantity), [None; 6]);
    }

    #[test]
    fn an_agent_that_could_not_work_is_refused() {
        let gateway = "gateway: {listen: '127.0.0.1:1', url: 'http://g'}";
        for (agent, more, said) in [
            ("namespace: a, image: i}", "", "need a gateway"),
            ("namespace: a, image: i}, local: true", gateway, "everything as Jobs"),
            ("namespace: a/../b, image: i}", gateway, "namespace's name"),
            ("namespace: a}", gateway, "`image` is missing"),
            ("namespace: a, image: i, connection: b}", gateway, "names no cluster"),
            (
                "namespace: a, image: i, resources: {limits: {memory: 1GB}}}",
                gateway,
                "not a quantity",
            ),
            (
                "namespace: a, image: i}",
                &gateway.replace('}', ", caFile: ca}"),
                "an https address",
            ),
        ] {
            let text = format!("agents: {{a: {{kubernetes: {{{agent}}}}}\n{more}");
            let error = crate::model::config::parse(text.as_bytes(), "t.yaml".as_ref()).unwrap_err();
            assert!(error.message.contains(said), "{error}");
        }
    }
}
