//! Tests of backups and restores.

use serde_json::json;

use super::*;
use crate::tasks::{noting, ran, with_tasks};
use crate::versions::{template, user};

#[test]
fn a_backup_of_a_running_daemon_restores_with_no_change_and_its_pinned_versions() {
    let sandbox = Sandbox::new();
    sandbox
        .write("app.yaml", template("v1", ""))
        .write("app/f", "v1")
        .write("old.yaml", user("old", "v1", ""))
        .sync()
        .exits(0);
    sandbox
        .write("app.yaml", template("v2", ""))
        .write("app/f", "v2")
        .git("commit -qa --amend -m rewritten");
    let daemon = sandbox.serve();
    sandbox.json("status --wait").exits(0);
    sandbox.run("backup ../backup").exits(0);
    assert_eq!(sandbox.json("restore ../backup").exits(1).errors(), ["state-busy"]);
    daemon.stop().exits(0);
    assert_eq!(sandbox.json("restore ../backup").exits(1).errors(), ["not-empty"]);

    let whole = fs::read(sandbox.path("backup")).unwrap();
    fs::write(sandbox.path("short"), &whole[..whole.len() - 1]).unwrap();
    fs::write(sandbox.path("newer"), [b"trueup backup 3", &whole[15..]].concat()).unwrap();
    for (arguments, code) in [
        ("../backup", "store-key"),
        ("../backup --key-file ../trueup.yaml", "store-key"),
        ("../trueup.yaml --key-file ../state.key", "bad-backup"),
        ("../short --key-file ../state.key", "bad-backup"),
        ("../newer --key-file ../state.key", "store-format"),
    ] {
        assert_eq!(
            sandbox
                .json(&format!("restore --state ../new {arguments}"))
                .exits(1)
                .errors(),
            [code],
            "{arguments}"
        );
    }
    sandbox
        .run("restore ../backup --state ../new --key-file ../state.key")
        .exits(0);
    fs::remove_dir_all(sandbox.path("state")).unwrap();
    sandbox
        .set_env("TRUEUP_STATE", &sandbox.path("new").to_string_lossy())
        .assert_settled();
    sandbox.write("other.yaml", user("other", "v1", "")).sync().exits(0);
    assert_eq!(sandbox.applied("other/app/f").unwrap(), "v1");
    assert_eq!(sandbox.json("audit").report()["audit"][1]["event"], "restore");
}

#[test]
fn a_restore_voids_approvals_orders_and_deletes_and_keeps_suspensions() {
    let sandbox = Sandbox::new();
    with_tasks(
        &sandbox,
        json!({"tasks": [noting(&sandbox, "work", json!({}))]}),
        json!({}),
    )
    .write("app/f", "")
    .write("app/g", "");
    let kept = files_env("pruned", "app", "") + &files_env("stopped", "app", "");
    sandbox
        .write("kept.yaml", kept)
        .write("gone.yaml", files_env("gone", "app", ""))
        .sync()
        .exits(0);
    sandbox.remove("gone.yaml").sync().exits(3);
    for command in [
        "approve gone --yes",
        "run a deploy",
        "suspend stopped",
        "backup ../backup",
    ] {
        sandbox.run(command).exits(0);
    }
    fs::remove_dir_all(sandbox.path("state")).unwrap();
    sandbox.run("restore ../backup").exits(0);
    ran(&sandbox);
    let credential = "resources: [{name: pass, provider: system, providerOptions: {system: {kind: credential}}}]";
    let out = sandbox
        .remove("app/g")
        .write("later.yaml", spec("Environment", "later", credential))
        .sync()
        .exits(3);
    assert_eq!(
        out.states(),
        [
            "a success",
            "gone waiting",
            "later waiting",
            "pruned waiting",
            "stopped suspended"
        ]
    );
    assert!(
        ran(&sandbox).is_empty()
            && sandbox.applied("gone/app/f").is_some()
            && sandbox.applied("pruned/app/g").is_some()
    );
    sandbox.json("sync pruned --yes").exits(0);
    sandbox.write("app/h", "").remove("app/f").commit();
    assert_eq!(sandbox.json("sync pruned").exits(0).changes(), ["create h", "delete f"]);
}

#[test]
fn after_a_restore_no_repair_undoes_what_came_after_the_backup() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "one")
        .sync()
        .exits(0);
    sandbox.run("backup ../backup").exits(0);
    sandbox.write("app/f", "two").sync().exits(0);
    fs::remove_dir_all(sandbox.path("state")).unwrap();
    sandbox.run("restore ../backup").exits(0);
    sandbox
        .write("a.yaml", files_env("a", "nowhere", ""))
        .sync()
        .exits(1)
        .says("the repair needs approval");
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "two");
}

#[test]
fn a_backup_is_not_trusted_until_the_targets_agree_with_it() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "one")
        .sync()
        .exits(0);
    sandbox.run("backup ../backup").exits(0);
    fs::write(sandbox.path("files/default/a/app/f"), "later").unwrap();
    fs::remove_dir_all(sandbox.path("state")).unwrap();
    sandbox.run("restore ../backup").exits(0).says("repairs");
    (0..2).for_each(|_| _ = sandbox.json("sync").says("the repair needs approval"));
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "later");
    sandbox.json("sync --yes").exits(0);
    fs::write(sandbox.path("files/default/a/app/f"), "by hand").unwrap();
    sandbox.json("sync").exits(0);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
}
