//! Tests that a pull request's environment stays within its namespace, and goes with it, on a real forge and cluster.

use super::*;
use crate::forges::{Act, Host, Who, World};

struct Previews {
    world: World<Hosted>,
    /// Each environment and its namespace are named `PREFIX-NUMBER`.
    prefix: String,
}

impl Previews {
    /// Writes a set whose environments have two resources, `a` and `b`. `options` is the inside of `pullRequests`.
    fn new(options: &str) -> Self {
        let (world, prefix) = (gitea::pulls::world(), unique("pr"));
        let resources = format!("[{}, {}]", resource("a", ""), resource("b", ""));
        let environment =
            format!("{{metadata: {{name: {prefix}-$(each.pr.number)$}}, spec: {{resources: {resources}}}}}");
        let body = format!("each: {{pr: {{pullRequests: {{{options}}}}}}}, environment: {environment}");
        world
            .sandbox
            .set_env("KUBECONFIG", &kubeconfig())
            .write("set.yaml", spec("EnvironmentSet", "previews", &body))
            .write("a/m.yaml", config_map("name: a", "main"))
            .write("b/m.yaml", config_map("name: b", "main"));
        Self { world, prefix }
    }

    /// Opens a pull request that adds a manifest to `a`.
    fn open(&self, manifest: &str) -> u64 {
        let branch = unique("change");
        self.world.on("main").write("a/new.yaml", manifest);
        self.world.push(&branch);
        self.world.host.open(Who::Author, &branch, "main")
    }

    /// Pushes another version of that manifest to the pull request that was opened last.
    fn push(&self, manifest: &str) {
        self.world.sandbox.write("a/new.yaml", manifest);
        self.world.push(&self.world.sandbox.git("branch --show-current"));
    }

    fn close(&self, pull: u64) {
        self.world.host.act(Who::Author, pull, Act::Close);
    }

    fn namespace(&self, pull: u64) -> String {
        format!("{}-{pull}", self.prefix)
    }

    fn has_namespace(&self, pull: u64) -> bool {
        let found = live("default", &format!("namespace/{}", self.namespace(pull)));
        found["status"]["phase"] == "Active"
    }

    #[track_caller]
    fn until_destroyed(&self, pull: u64) {
        eventually("the namespace is deleted", || !self.has_namespace(pull));
    }
}

fn resource(name: &str, options: &str) -> String {
    let options = format!("providerOptions: {{kubernetes: {{{options} wait: false}}}}");
    format!("{{name: {name}, provider: kubernetes, {options}, repositoryOptions: {{directoryPath: {name}}}}}")
}

fn config_map(metadata: &str, value: &str) -> String {
    format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{{metadata}}}, data: {{v: {value}}}}}\n")
}

fn cluster_role(name: &str) -> String {
    format!("---\n{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: {name}}}}}\n")
}

fn value_of(namespace: &str, name: &str) -> Value {
    live(namespace, &format!("configmap/{name}"))["data"]["v"].clone()
}

fn new_namespace() -> String {
    let name = unique("shared");
    kubectl(&format!("create namespace {name}"));
    name
}

#[test]
#[ignore = "needs Gitea and Kubernetes: tests/run"]
fn closing_or_merging_destroys_each_with_its_namespace() {
    let previews = Previews::new("");
    let world = &previews.world;
    let daemon = world.start("");
    let ingress = "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: {rules: [{host: pr.example.com}]}}";
    let pulls = [(); 6].map(|()| previews.open(ingress));
    for pull in pulls {
        world.until_comment(pull, "is running at <http://pr.example.com/>");
    }
    let first = previews.namespace(pulls[0]);
    assert!(value_of(&first, "a") == "main" && value_of(&first, "b") == "main");
    kubectl(&format!("create configmap by-hand -n {first}"));

    // The daemon finds five closed at once.
    daemon.stop().exits(0);
    let [closed @ .., last] = pulls;
    for pull in closed {
        previews.close(pull);
    }
    let daemon = world.sandbox.serve();
    for pull in closed {
        previews.until_destroyed(pull);
    }
    assert!(previews.has_namespace(last));
    world.host.act(Who::Writer, last, Act::Squash);
    previews.until_destroyed(last);
    daemon.stop().exits(0);
}

#[test]
#[ignore = "needs Gitea and Kubernetes: tests/run"]
fn it_writes_only_in_its_namespace_even_in_a_repair_or_a_rollback() {
    let (previews, other) = (Previews::new(""), new_namespace());
    let World { sandbox, .. } = &previews.world;
    let daemon = previews.world.start("");
    let role = previews.open(&cluster_role(&other));
    let pull = previews.open(&config_map("name: new", "one"));
    previews.world.until_comment(role, "may write only in the namespace");
    previews.world.until_comment(pull, "is running");
    assert!(live("default", &format!("clusterrole/{other}")).is_null());

    let own = previews.namespace(pull);
    previews.push(&config_map("name: new", "two"));
    eventually("the push is applied", || value_of(&own, "new") == "two");
    kubectl(&format!("delete configmap new -n {own}"));
    eventually("the drift is repaired", || value_of(&own, "new") == "two");

    // The pull request gives itself the right, which counts only once it is merged.
    let allowed = format!("pullRequests: {{allow: {{namespaces: [{other}]}}}}");
    sandbox.edit("set.yaml", "pullRequests: {}", &allowed);
    previews.push(&config_map(&format!("name: new, namespace: {other}"), "three"));
    previews.world.until_comment(pull, "may write only in the namespace");
    sandbox.run(&format!("rollback {own}")).exits(0);
    previews.world.until_comment(pull, "is suspended");
    assert!(value_of(&other, "new").is_null() && !value_of(&own, "new").is_null());

    sandbox.run(&format!("resume {own}")).exits(0);
    for pull in [role, pull] {
        previews.close(pull);
        previews.until_destroyed(pull);
    }
    daemon.stop().exits(0);
}

#[test]
#[ignore = "needs Gitea and Kubernetes: tests/run"]
fn it_may_be_allowed_more_but_takes_nothing_over() {
    let shared = new_namespace();
    let previews = Previews::new(&format!("allow: {{namespaces: [{shared}], clusterObjects: true}}"));
    let world = &previews.world;
    let hook = "annotations: {helm.sh/hook: 'pre-install,pre-upgrade', helm.sh/hook-delete-policy: 'before-hook-creation,hook-failed'}";
    let in_shared = |name: &str, value: &str| config_map(&format!("namespace: {shared}, name: {name}"), value);
    let resources = format!("resources: [{}]", resource("c", &format!("namespace: {shared},")));
    world
        .sandbox
        .write("e.yaml", spec("Environment", "staging", &resources))
        .write(
            "c/m.yaml",
            in_shared("owned", "theirs") + &in_shared(&format!("hook, {hook}"), "theirs"),
        );
    kubectl(&format!("create configmap foreign -n {shared} --from-literal v=theirs"));
    kubectl(&format!("create namespace {}", previews.namespace(1)));
    let daemon = world.start("");

    let refused = [
        previews.open(&config_map("name: new", "mine")),
        previews.open(&in_shared("owned", "mine")),
        previews.open(&in_shared("foreign", "mine")),
        previews.open(&in_shared(&format!("hook, {hook}"), "mine")),
    ];
    let own_objects = |value: &str| {
        in_shared("new", value) + &in_shared(&format!("own-hook, {hook}"), value) + &cluster_role(&shared)
    };
    let allowed = previews.open(&own_objects("one"));
    for pull in refused {
        world.until_comment(pull, "takes nothing over");
    }
    world.until_comment(allowed, "is running");
    assert!(!live("default", &format!("clusterrole/{shared}")).is_null());
    previews.push(&own_objects("two"));
    eventually("its own hook runs again", || {
        value_of(&shared, "own-hook") == "two" && value_of(&shared, "new") == "two"
    });

    for pull in refused.into_iter().chain([allowed]) {
        previews.close(pull);
    }
    for pull in 2..=allowed {
        previews.until_destroyed(pull);
    }
    assert!(previews.has_namespace(1) && value_of(&shared, "new").is_null());
    assert!(live("default", &format!("clusterrole/{shared}")).is_null());
    for name in ["owned", "foreign", "hook"] {
        assert_eq!(value_of(&shared, name), "theirs", "{name}");
    }
    daemon.stop().exits(0);
}

#[test]
#[ignore = "needs Gitea and Kubernetes: tests/run"]
fn what_is_protected_or_another_environments_keeps_the_namespace() {
    let previews = Previews::new("");
    let world = &previews.world;
    let daemon = world.start("");
    let protected = previews.open(&config_map(
        "name: new, annotations: {helm.sh/resource-policy: keep}",
        "kept",
    ));
    let lodged = previews.open(&config_map("name: new", "one"));
    for pull in [protected, lodged] {
        world.until_comment(pull, "is running");
    }
    let lodger = resource("c", &format!("namespace: {},", previews.namespace(lodged)));
    world
        .on("main")
        .write(
            "e.yaml",
            spec("Environment", "lodger", &format!("resources: [{lodger}]")),
        )
        .write("c/m.yaml", config_map("name: lodger", "kept"));
    world.until_status(&world.push("main"), "trueup/sync success");

    for (pull, name) in [(protected, "new"), (lodged, "lodger")] {
        let namespace = previews.namespace(pull);
        previews.close(pull);
        eventually("the removal waits", || {
            world.sandbox.json("status").env(&namespace)["state"] == "waiting"
        });
        assert!(previews.has_namespace(pull) && value_of(&namespace, name) == "kept");
    }
    world.sandbox.approve(&previews.namespace(protected));
    previews.until_destroyed(protected);
    daemon.stop().exits(0);
}
