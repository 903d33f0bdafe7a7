//! Tests `serve` as a container's first process.

use super::*;

/// Starts a container in which an apply waits for the file `go`.
fn mid_apply(sandbox: &Sandbox) -> Container<'_> {
    let world = sandbox.world("").display().to_string();
    let wait = format!("echo begun >> {world}/begun; until [ -e {world}/go ]; do sleep 0.05; done");
    let module =
        format!("resource \"terraform_data\" \"x\" {{\n provisioner \"local-exec\" {{ command = \"{wait}\" }}\n}}");
    let resources = "resources: [{name: infra, provider: opentofu, repositoryOptions: {directoryPath: module}}]";
    // An empty first sync means that later creates need no approval.
    sandbox.sync().exits(0);
    sandbox
        .write("a.yaml", spec("Environment", "a", resources))
        .write("module/main.tf", module)
        .commit();
    let options = [
        "--network=none".to_owned(),
        "--tmpfs=/tmp".to_owned(),
        format!("--volume={0}:{0}", sandbox.path("").display()),
        format!("--volume={}:/usr/local/bin/tofu:ro", program("tofu")),
        format!("--env=TRUEUP_CONFIG={}", sandbox.path("trueup.yaml").display()),
    ];
    let container = Container::start(sandbox, &options, &[TRUEUP.to_owned(), "serve".to_owned()]);
    container.await_log("x: create started");
    eventually("the apply is under way", || sandbox.lines("begun").len() == 1);
    container
}

/// Returns the pid and the command line of each child of process 1.
fn children_of_pid_one(container: &Container) -> Vec<(String, String)> {
    let lines = container.exec("ps -o ppid,pid,args").exits(0).stdout;
    let children = lines
        .lines()
        .filter_map(|line| line.trim().strip_prefix("1 ")?.trim().split_once(' '));
    children
        .map(|(pid, command)| (pid.to_owned(), command.to_owned()))
        .collect()
}

fn daemon(container: &Container) -> String {
    children_of_pid_one(container)
        .into_iter()
        .find(|(_, command)| command.ends_with("serve"))
        .unwrap()
        .0
}

#[test]
#[ignore = "needs podman and OpenTofu: tests/run"]
fn an_apply_outlives_the_daemon_in_a_container_and_its_supervisor_is_reaped() {
    let sandbox = Sandbox::new();
    let container = mid_apply(&sandbox);
    container.exec(&format!("kill -9 {}", daemon(&container))).exits(0);
    container.await_log("waiting for an earlier apply");
    assert!(
        children_of_pid_one(&container)
            .iter()
            .any(|(_, command)| command.contains("__supervise"))
    );
    fs::write(sandbox.world("go"), "").unwrap();
    assert_eq!(
        container.exec("trueup sync --format json").exits(0).states(),
        ["a success"]
    );
    assert_eq!(sandbox.lines("begun").len(), 1);
    eventually("only the daemon is left", || children_of_pid_one(&container).len() == 1);

    // With no apply to keep alive, the container ends with the daemon, and whatever runs the container must restart it.
    container.exec(&format!("kill -9 {}", daemon(&container)));
    container.wait().exits(137);
}

#[test]
#[ignore = "needs podman and OpenTofu: tests/run"]
fn signals_reach_the_daemon_and_opentofu_saves_its_state_before_the_container_ends() {
    let sandbox = Sandbox::new();
    let container = mid_apply(&sandbox);
    container.signal("HUP");
    container.await_log("was reloaded");
    container.signal("TERM");
    container.wait().exits(0).says("stopping");
    sandbox.run("state pull a infra").exits(0).says("terraform_data");
}

#[test]
#[ignore = "needs podman: tests/run"]
fn a_daemon_that_cannot_start_ends_its_container_with_its_error() {
    let sandbox = Sandbox::new();
    let command = [TRUEUP, "serve", "--config=/missing.yaml"].map(str::to_owned);
    Container::start(&sandbox, &["--network=none".to_owned()], &command)
        .wait()
        .exits(1)
        .says("/missing.yaml");
}
