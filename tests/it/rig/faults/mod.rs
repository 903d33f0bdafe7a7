//! Tests kills, outages, full disks and damage. Each must end in recovery or a clear message, with nothing lost.

mod disk;
mod kills;
mod mirror;
mod outages;
mod proxy;
mod rivals;
mod store;

use std::collections::BTreeMap;
use std::fs;

use proxy::{Link, Proxy};

use super::kubernetes::{cluster, config, env};
use super::*;

#[derive(Clone, Debug, PartialEq)]
struct Object {
    value: String,
    uid: String,
}

/// Returns a namespace's ConfigMaps, by name.
fn objects(namespace: &str) -> BTreeMap<String, Object> {
    let list: Value = kubectl(&format!("get --raw /api/v1/namespaces/{namespace}/configmaps"))
        .parse()
        .unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let all = list["items"].as_array().unwrap().iter().map(|item| {
        (
            text(&item["metadata"]["name"]),
            Object {
                value: text(&item["data"]["k"]),
                uid: text(&item["metadata"]["uid"]),
            },
        )
    });
    all.collect()
}

/// Returns each of a namespace's ConfigMaps as `NAME=VALUE`.
fn values(namespace: &str) -> Vec<String> {
    objects(namespace)
        .iter()
        .map(|(name, object)| format!("{name}={}", object.value))
        .collect()
}

/// Returns a ConfigMap manifest for each of `pairs`, which has the form `a=1 b=2`.
fn manifests(pairs: &str) -> String {
    pairs
        .split(' ')
        .map(|pair| pair.split_once('=').unwrap())
        .map(|(name, value)| config(name, value))
        .collect()
}

/// Returns an Environment that only the safety rules protect. `more` adds keys to its spec, and ends in a comma.
fn unguarded(name: &str, namespace: &str, more: &str) -> String {
    let loose = "approval: never, deletionPolicy: destroy,";
    env(name, namespace, "").replacen("spec: {", &format!("spec: {{{loose} {more} "), 1)
}

/// Returns a sandbox and a namespace in which the environment `a` has made these ConfigMaps, from `a/all.yaml`.
fn synced(pairs: &str) -> (Sandbox, String) {
    let (sandbox, namespace) = cluster();
    sandbox
        .write("a.yaml", unguarded("a", &namespace, ""))
        .write("a/all.yaml", manifests(pairs))
        .sync()
        .exits(0);
    (sandbox, namespace)
}

/// Declares `infra`, whose module makes a "thing" for each name. A thing is a file that gains a line each time it is
/// made.
fn declare_things(sandbox: &Sandbox, names: impl IntoIterator<Item = impl ToString>, afterwards: &str) {
    let (names, folder) = (
        json!(Vec::from_iter(names.into_iter().map(|name| name.to_string()))),
        sandbox.world("things"),
    );
    fs::create_dir_all(&folder).unwrap();
    let file = format!("{}/${{each.key}}", folder.display());
    let module = format!(
        "resource \"terraform_data\" \"thing\" {{\n for_each = toset({names})\n \
         provisioner \"local-exec\" {{ command = \"echo made >> {file}; {afterwards}\" }}\n \
         provisioner \"local-exec\" {{\n when = destroy\n command = \"rm {file}\"\n }}\n}}\n"
    );
    let resource = "{name: things, provider: opentofu, repositoryOptions: {directoryPath: module}}";
    sandbox.write(
        "infra.yaml",
        spec(
            "Environment",
            "infra",
            &format!("approval: never, resources: [{resource}]"),
        ),
    );
    sandbox.write("module/main.tf", module);
}

/// Returns the names of the things that `declare_things` has made. A thing that was made twice is listed twice.
fn things(sandbox: &Sandbox) -> Vec<String> {
    let files = files_below(&sandbox.world("things"));
    let each = |(path, content): (String, Vec<u8>)| {
        vec![path.rsplit('/').next().unwrap().to_owned(); content.iter().filter(|byte| **byte == b'\n').count()]
    };
    files.into_iter().flat_map(each).collect()
}

/// Returns the settings of a connection that reaches the API server through a proxy.
fn through(sandbox: &Sandbox, proxy: &Proxy) -> String {
    let proxied = fs::read_to_string(kubeconfig())
        .unwrap()
        .replace(&setting("RIG_KUBE_URL"), &proxy.url);
    fs::write(sandbox.path("proxied"), proxied).unwrap();
    "{kubernetes: {kubeconfig: proxied}}".into()
}

/// Waits until `status` has nothing to complain of at this commit.
#[track_caller]
fn await_success(sandbox: &Sandbox, commit: &str) {
    let mut last = Shown(String::new());
    seldom("all is in sync", || {
        let status = sandbox.json("status --wait");
        last.0.clone_from(&status.stdout);
        status.code == 0 && status.report()["commit"] == commit
    });
}

/// Waits until the output of `status` contains `text`.
#[track_caller]
fn await_status(sandbox: &Sandbox, text: &str) -> Out {
    let mut last = Shown(String::new());
    seldom(text, || {
        last.0 = sandbox.json("status").stdout;
        last.0.contains(text)
    });
    sandbox.json("status")
}

/// Waits like `eventually`, but checks less often. This suits a wait of many seconds whose check starts a program.
#[track_caller]
fn seldom(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || {
        holds() || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            false
        }
    });
}

/// This text is printed if the test fails.
struct Shown(String);

impl Drop for Shown {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}
