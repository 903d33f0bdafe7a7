//! Contains the tests against the rig, which is a set of real services. `tests/run` lists what each module needs.

mod containers;
mod deploy;
mod driven;
mod faults;
mod gitea;
mod heat;
mod jobs;
mod kubernetes;
mod kustomize;
mod mail;
mod opentofu;
mod page;
mod production;
mod providers;
mod pull_environments;
mod readme;
mod spine;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::sandbox::*;

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this test through tests/run"))
}

/// Returns a name that no other test, or earlier run, has.
fn unique(prefix: &str) -> String {
    format!("{prefix}-{:08x}", fastrand::u32(..))
}

/// Returns a secret with the characters that encodings treat differently.
fn random_secret(seed: u64) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut parts = Vec::new();
    for separator in ["-", "@", ": ", "'", "\"", "<&", "/", "\\", "é", "+%"] {
        if separator == "-" || rng.bool() {
            parts.push((0..rng.usize(9..12)).map(|_| rng.alphanumeric()).collect::<String>() + separator);
        }
    }
    parts.concat() + &(0..10).map(|_| rng.alphanumeric()).collect::<String>()
}

/// Asserts that `printed` shows no eight consecutive characters of any TEXT in `made`. `made` has the values that a
/// program derived from secrets, each as `pg://app:TEXT@db`.
#[track_caller]
fn assert_none_shown(made: &[(String, Value)], printed: &[Out]) {
    let printed: String = printed
        .iter()
        .flat_map(|out| [out.stdout.as_str(), &out.stderr])
        .collect();
    for (name, value) in made {
        let text = value
            .as_str()
            .unwrap()
            .strip_prefix("pg://app:")
            .unwrap()
            .strip_suffix("@db")
            .unwrap();
        // Every gzip stream begins with these characters, so they reveal nothing.
        let text = text.trim_start_matches("H4sIAAAAAAAA/");
        for window in text.chars().collect::<Vec<_>>().windows(8) {
            let fragment: String = window.iter().collect();
            let is_telling = window.iter().filter(|c| c.is_alphanumeric()).count() >= 4;
            assert!(
                !is_telling || !printed.contains(&fragment),
                "{fragment} of {name} is in:\n{printed}"
            );
        }
    }
}

fn with_tofu(sandbox: Sandbox) -> Sandbox {
    std::env::var("TF_CLI_CONFIG_FILE")
        .iter()
        .for_each(|file| _ = sandbox.set_env("TF_CLI_CONFIG_FILE", file));
    sandbox
}

/// Returns the path of the rig's own kubeconfig, and never a developer's `KUBECONFIG`.
fn kubeconfig() -> String {
    setting("RIG_KUBE_CA").replace("ca.crt", "kubeconfig")
}

fn kubectl(arguments: &str) -> String {
    output_of(
        Command::new("kubectl")
            .env("KUBECONFIG", kubeconfig())
            .args(arguments.split(' ')),
    )
}

fn kubectl_with(arguments: &str, input: &str) -> std::process::Output {
    let mut command = Command::new("kubectl");
    command
        .env("KUBECONFIG", kubeconfig())
        .args(arguments.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

/// Returns an object from the cluster, or null if there is no such object.
fn live(namespace: &str, object: &str) -> Value {
    kubectl(&format!("get -n {namespace} {object} --ignore-not-found -o json"))
        .parse()
        .unwrap_or_default()
}

/// Marks a Deployment's rollout as finished. The rig has no kubelet, so the tests must do this.
fn make_ready(namespace: &str, name: &str) {
    let deployment = live(namespace, &format!("deployment/{name}"));
    let (generation, count) = (&deployment["metadata"]["generation"], &deployment["spec"]["replicas"]);
    let status = json!({"status": {"observedGeneration": generation, "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count}});
    kubectl(&format!(
        "patch -n {namespace} deployment/{name} --subresource status --type merge -p {status}"
    ));
}

/// Returns trueup's requests about a namespace, from the audit log. A watch is listed as soon as it starts.
fn requests_in(namespace: &str) -> Vec<Value> {
    let log = std::fs::read_to_string(setting("RIG_KUBE_AUDIT")).unwrap();
    let ours = log
        .lines()
        .filter(|line| line.contains(namespace) && line.contains("\"userAgent\":\"trueup/"));
    ours.filter_map(|line| line.parse().ok()).collect()
}

fn is_read(request: &Value) -> bool {
    ["get", "list", "watch"].iter().any(|verb| request["verb"] == *verb)
}

/// Counts trueup's writes in a namespace, including dry runs.
fn writes_in(namespace: &str) -> usize {
    requests_in(namespace)
        .iter()
        .filter(|request| !is_read(request))
        .count()
}

/// This private repository in Gitea is the sandbox's `origin`.
struct Hosted {
    name: String,
}

impl Hosted {
    fn new(sandbox: &Sandbox) -> Self {
        let hosted = Self { name: unique("repo") };
        api(
            "user/repos",
            Some(json!({"name": hosted.name, "private": true, "default_branch": "main"})),
        );
        let token = setting("RIG_GITEA_TOKEN");
        sandbox.git(&format!(
            "remote add origin {}",
            hosted.url().replace("://", &format!("://rig:{token}@"))
        ));
        sandbox.set_env("TOKEN", &token);
        hosted
    }

    fn url(&self) -> String {
        format!("{}/rig/{}.git", setting("RIG_GITEA_URL"), self.name)
    }

    /// Returns a config file for this repository. `source` adds keys to the `source` section, and ends in a comma.
    fn config(&self, source: &str) -> String {
        let forge = format!(
            "forge: {{type: gitea, url: '{}', repository: rig/{}}}",
            setting("RIG_GITEA_URL"),
            self.name
        );
        format!(
            "source: {{{source} url: '{}', token: {{env: TOKEN}}, interval: 300ms}}\n{forge}",
            self.url()
        )
    }

    /// Returns the states of the commit's `trueup/sync` statuses, oldest first.
    fn statuses(&self, commit: &str) -> Vec<String> {
        let mut all = api(&format!("repos/rig/{}/statuses/{commit}", self.name), None)
            .as_array()
            .cloned()
            .unwrap_or_default();
        all.sort_by_key(|status| status["id"].as_u64());
        all.iter()
            .filter(|status| status["context"] == "trueup/sync")
            .map(|status| status["status"].as_str().unwrap().to_owned())
            .collect()
    }
}

fn push(sandbox: &Sandbox) -> String {
    let commit = sandbox.commit();
    sandbox.git("push -q origin HEAD");
    commit
}

fn api(path: &str, body: Option<Value>) -> Value {
    api_as("rig", if body.is_some() { "POST" } else { "GET" }, path, body).unwrap()
}

/// Calls Gitea's API as `user`. An error is curl's message.
fn api_as(user: &str, method: &str, path: &str, body: Option<Value>) -> Result<Value, String> {
    let mut curl = Command::new("curl");
    curl.args([
        "-sS",
        "--noproxy",
        "*",
        "-H",
        &format!("Authorization: token {}", setting("RIG_GITEA_TOKEN")),
    ]);
    curl.args(["-X", method, "-H", &format!("Sudo: {user}")]);
    body.iter().for_each(|body| {
        _ = curl.args([
            "--fail-with-body",
            "-H",
            "Content-Type: application/json",
            "-d",
            &body.to_string(),
        ])
    });
    let output = curl
        .arg(format!("{}/api/v1/{path}", setting("RIG_GITEA_URL")))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    if output.status.success() {
        Ok(text.parse().unwrap_or_default())
    } else {
        Err(format!("{path}: {text}"))
    }
}
