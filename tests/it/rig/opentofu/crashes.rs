//! The daemon, OpenTofu and the supervisor are each killed in the middle of an apply.

use super::*;

/// Starts an apply, and waits until `x` is made and `slow` is being made. Returns the daemon and OpenTofu's pid.
fn begin_apply(sandbox: &Sandbox, declared: &str) -> (Running, String) {
    let world = sandbox.world("").display().to_string();
    let wait =
        format!("echo slow >> {world}/slow; echo $PPID > {world}/tofu; until [ -e {world}/go ]; do sleep 0.05; done");
    let slow = format!(
        "resource \"terraform_data\" \"slow\" {{\n depends_on = [terraform_data.x]\n provisioner \"local-exec\" {{ command = \"{wait}\" }}\n}}"
    );
    sandbox
        .write("a.yaml", declared)
        .write("module/main.tf", marker(sandbox, "1") + &slow)
        .commit();
    let daemon = sandbox.serve();
    eventually("the apply is under way", || {
        sandbox.lines("tofu").len() == 1 && daemon.log().contains("slow: create started")
    });
    (daemon, sandbox.lines("tofu").remove(0))
}

/// Starts an apply like `begin_apply`. Returns the daemon, and the pids of the supervisor and OpenTofu.
fn mid_apply(sandbox: &Sandbox) -> (Running, [String; 2]) {
    let (daemon, tofu) = begin_apply(sandbox, &env("a", "approval: never,"));
    let supervisor = output_of(Command::new("ps").args(["-o", "ppid=", "-p", &tofu]));
    assert_eq!(
        output_of(Command::new("ps").args(["-o", "ppid=", "-p", &supervisor])),
        daemon.id().to_string()
    );
    (daemon, [supervisor, tofu])
}

fn kill(pid: &str) {
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap(),
        rustix::process::Signal::KILL,
    )
    .unwrap();
    eventually("it has gone", || !is_running(pid));
}

fn let_go(sandbox: &Sandbox) {
    fs::write(sandbox.world("go"), "").unwrap();
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn an_apply_outlives_the_daemon_and_the_next_one_waits_for_it() {
    let sandbox = started();
    drop(mid_apply(&sandbox));
    let next = sandbox.start("sync --format json");
    eventually("it waits", || next.log().contains("waiting for an earlier apply"));
    let_go(&sandbox);
    assert_eq!(
        next.wait().exits(0).changes(),
        ["create terraform_data.slow", "create terraform_data.x"]
    );
    assert_eq!((made(&sandbox), sandbox.lines("slow").len()), (1, 1));
    sandbox.assert_settled();
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn what_a_killed_opentofu_made_is_listed_and_not_made_again_unasked() {
    let sandbox = started();
    let (daemon, [_, tofu]) = mid_apply(&sandbox);
    kill(&tofu);
    eventually("it is held", || daemon.log().contains("held: "));
    daemon.stop().exits(0);
    let_go(&sandbox);
    let held = sandbox
        .json("sync --yes")
        .exits(1)
        .says("terraform_data.slow may have been created");
    // On a slow machine, OpenTofu may have had time to save `x`.
    let is_saved = !held.changes().contains(&"create terraform_data.x".into());
    assert!(is_saved || held.stdout.contains("terraform_data.x was created, with id "));
    assert_eq!(
        (held.states(), made(&sandbox), sandbox.lines("slow").len()),
        (vec!["a held".into()], 1, 1)
    );

    // The warning about `slow` stays even when its environment is removed.
    let declared = sandbox.read("a.yaml");
    sandbox.remove("a.yaml").commit();
    sandbox.json("sync --yes").exits(1).says("may have been created");
    sandbox.write("a.yaml", declared).sync().exits(1);
    sandbox.run("approve a").exits(0);
    sandbox.json("sync").exits(0);
    assert_eq!(sandbox.lines("slow").len(), 2);
    sandbox.run("run a deploy --wait").exits(0);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn an_apply_that_outlives_its_supervisor_too_is_taken_from_its_workspace() {
    let sandbox = started();
    let (daemon, [supervisor, _]) = mid_apply(&sandbox);
    drop(daemon);
    kill(&supervisor);
    let next = sandbox.start("sync");
    eventually("it waits", || next.log().contains("waiting for an earlier apply"));
    let_go(&sandbox);
    next.wait().exits(0);
    assert_eq!((made(&sandbox), sandbox.lines("slow").len()), (1, 1));
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn when_everything_dies_with_its_workspace_an_import_settles_what_was_made() {
    let sandbox = started();
    let (daemon, others) = mid_apply(&sandbox);
    drop(daemon);
    others.iter().for_each(|pid| kill(pid));
    let_go(&sandbox);
    eventually("the workspace is gone", || {
        fs::remove_dir_all(sandbox.path("state.work")).is_ok()
    });
    let held = sandbox
        .json("sync --yes")
        .exits(1)
        .says("terraform_data.slow may have been created");
    let lost = held
        .changes()
        .into_iter()
        .filter_map(|change| Some(change.strip_prefix("create ")?.to_owned()));
    let imports: String = lost
        .map(|address| format!("import {{\n to = {address}\n id = \"found\"\n}}\n"))
        .collect();
    sandbox
        .write("module/imports.tf", imports)
        .edit("module/main.tf", " triggers_replace = \"1\"\n", "")
        .sync()
        .exits(0);
    assert_eq!(sandbox.lines("slow").len(), 1);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_hung_apply_is_interrupted_at_its_deadline_with_its_children() {
    let sandbox = started();
    let hang = format!(
        "setsid sleep 500 >/dev/null 2>&1 & echo $! > {}; sleep 500",
        sandbox.world("pid").display()
    );
    sandbox.write(
        "module/main.tf",
        format!("resource \"terraform_data\" \"x\" {{\n provisioner \"local-exec\" {{ command = \"{hang}\" }}\n}}"),
    );
    sandbox
        .write("a.yaml", with_options("timeoutSeconds: 15", ""))
        .sync()
        .exits(1)
        .says("tofu apply did not finish in 15 s");
    assert!(!is_running(&sandbox.lines("pid")[0]));
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn opentofu_behind_a_driver_script_still_gets_its_interrupt_and_saves_its_state() {
    let sandbox = started();
    let options = "providerOptions: {driver: {data: {config: {script: 'tofu \"$@\" || exit $?'}}}},";
    let (daemon, tofu) = begin_apply(
        &sandbox,
        &env("a", "approval: never,").replace("repositoryOptions", &format!("{options} repositoryOptions")),
    );
    daemon.stop().exits(0);
    assert!(!is_running(&tofu));
    sandbox.run("state pull a infra").exits(0).says("\"x\"");
}
