//! Runs the README's first steps exactly as they are written.

use super::*;
use crate::manual::{blocks_of, shell};

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn the_readmes_spec_and_commands_deploy_and_go_on_doing_so() {
    let (sandbox, name) = (Sandbox::new(), unique("readme"));
    let manifest =
        |text: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"k": text}});
    let deployed = || live("default", &format!("configmap/{name}"))["data"]["k"].clone();
    let spec = blocks_of("README.md", "yaml")
        .into_iter()
        .find(|block| block.text.starts_with("# web.yaml"))
        .unwrap();
    sandbox
        .write("web.yaml", spec.text)
        .write("apps/web/c.json", manifest("one").to_string());
    sandbox.git("config user.name test");
    sandbox.git("config user.email test@example.invalid");

    let scripts: String = blocks_of("README.md", "sh")
        .into_iter()
        .map(|block| block.text)
        .filter(|text| text.starts_with("trueup "))
        .collect();
    let (before, last) = scripts.trim_end().rsplit_once('\n').unwrap();
    let start = |script: &str| sandbox.start_program(shell(&sandbox, script).env("KUBECONFIG", kubeconfig()));
    start(before)
        .wait()
        .exits(0)
        .says("0 errors, 0 warnings")
        .says("Plan: 1 to create");
    assert_eq!(deployed(), "one");

    // `exec` replaces the shell with the daemon, so that the stop signal reaches the daemon.
    let daemon = start(&last.replacen("trueup", "exec \"$TRUEUP\"", 1));
    sandbox.write("apps/web/c.json", manifest("two").to_string()).commit();
    eventually("the daemon applies the next commit", || deployed() == "two");
    start("trueup status").wait().exits(0).says("web");
    daemon.stop().exits(0);
}
