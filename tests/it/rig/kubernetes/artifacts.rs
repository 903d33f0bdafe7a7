//! Tests a Repository of type OCI, with a real registry and artifacts that `flux` pushes.

use super::settings::config_names;
use super::*;

pub const PASSWORD: &str = "registry-password";

/// Starts a registry that asks for the user `ci` and `PASSWORD`, and returns it with its host and port.
pub fn start_registry(sandbox: &Sandbox) -> (Running, String) {
    let users = sandbox.path("htpasswd");
    std::fs::write(&users, format!("ci:{}\n", bcrypt::hash(PASSWORD, 4).unwrap())).unwrap();
    let settings = json!({
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": sandbox.path("registry")}},
        "http": {"addr": "127.0.0.1:0"},
        "auth": {"htpasswd": {"realm": "test", "path": users}},
    });
    std::fs::write(sandbox.path("registry.yaml"), settings.to_string()).unwrap();
    let registry = sandbox.start_program(
        Command::new("docker-registry")
            .arg("serve")
            .arg(sandbox.path("registry.yaml")),
    );
    let listening = regex::Regex::new(r#"listening on ([0-9.:]+)""#).unwrap();
    eventually("the registry is up", || listening.is_match(&registry.log()));
    let host = listening.captures(&registry.log()).unwrap()[1].to_owned();
    (registry, host)
}

/// Pushes an artifact whose folder `a` has these manifests, and returns its digest.
pub fn push_artifact(address: &str, manifests: &str) -> String {
    let content = Sandbox::new();
    content.write("a/all.yaml", manifests).remove(".git");
    let mut flux = Command::new("flux");
    flux.args([
        "push",
        "artifact",
        address,
        "--source=test",
        "--revision=test",
        "--output=json",
    ]);
    flux.args(["--insecure-registry", &format!("--creds=ci:{PASSWORD}"), "--path"]);
    let pushed: Value = output_of(flux.arg(content.path("repo"))).parse().unwrap();
    pushed["digest"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs Kubernetes and docker-registry: tests/run"]
fn an_artifact_is_followed_by_tag_or_pinned_by_digest_and_a_failed_fetch_prunes_nothing() {
    let (sandbox, ns) = cluster();
    let (registry, host) = start_registry(&sandbox);
    let url = format!("oci://{host}/shop/manifests");
    let first = push_artifact(&format!("{url}:stable"), &config("c", "one"));
    let sync_at = |reference: &str| {
        let source = format!("name: bundle, branch: '{reference}', directoryPath");
        let repository = spec("Repository", "bundle", &format!("type: OCI, endpoint: '{url}'"));
        sandbox
            .write(
                "a.yaml",
                env("a", &ns, "").replace("directoryPath", &source) + &repository,
            )
            .sync()
    };
    let access = |more: &str| format!("repositories: {{'{url}': {{plainHttp: true, {more}}}}}");
    sandbox.configure(&access("")).set_env("PASSWORD", PASSWORD);
    sync_at("stable").exits(1).says("cannot fetch the artifact");
    sandbox.run("validate").exits(0).says("not checked offline");

    sandbox.configure(&access("username: ci, token: {env: PASSWORD}"));
    sync_at("stable").exits(0);
    assert_eq!(live(&ns, "configmap/c")["data"]["k"], "one");
    sandbox.assert_settled();
    sandbox.run("check").exits(0);
    push_artifact(&format!("{url}:stable"), &config("c", "two"));
    sandbox.json("sync").exits(0);
    assert_eq!(live(&ns, "configmap/c")["data"]["k"], "two");
    sync_at(&first).exits(0);
    assert_eq!(live(&ns, "configmap/c")["data"]["k"], "one");

    sync_at("missing").exits(1).says("cannot fetch the artifact");
    drop(registry);
    sync_at("other").exits(1).says("cannot fetch the artifact");
    assert_eq!(config_names(&ns), ["c"]);
    sandbox.assert_never_shown(PASSWORD);
}
