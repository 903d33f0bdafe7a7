//! Tests rollbacks, and state folders that have gone back in time.

use super::*;

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_object_that_moved_keeps_its_uid_through_rollbacks() {
    for order in [["b", "a"], ["a", "b"]] {
        let (sandbox, ns) = cluster();
        sandbox.write("envs.yaml", env("a", &ns, "") + &env("b", &ns, ""));
        sandbox
            .write("a/own.yaml", config("a", "1"))
            .write("b/own.yaml", config("b", "1"));
        sandbox.write("a/moved.yaml", config("moved", "1")).sync().exits(0);
        let first = uid(&ns, "configmap/moved");
        sandbox
            .remove("a/moved.yaml")
            .write("b/moved.yaml", config("moved", "2"));
        sandbox.write("b/new.yaml", config("new", "1")).sync().exits(0);
        for name in order {
            sandbox.run(&format!("rollback {name}"));
            sandbox.run("sync");
            assert_eq!(uid(&ns, "configmap/moved"), first);
        }
        // If `a` ran before `b` released the object, `a` takes the object at this next sync.
        sandbox.run("sync");
        assert_eq!(
            (uid(&ns, "configmap/moved"), &live(&ns, "configmap/moved")["data"]["k"]),
            (first, &json!("1"))
        );
        assert!(live(&ns, "configmap/new").is_null());
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_approval_in_a_snapshot_is_void_once_a_target_shows_that_it_is_one() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("b.yaml", env("b", &ns, ""))
        .write("b/c.yaml", config("c", "1"));
    sandbox
        .write("a.yaml", files_env("a", "app", "approval: always,"))
        .write("app/f", "one")
        .sync()
        .exits(3);
    sandbox.approve("a").copy_folder("state", "snapshot");
    sandbox.run("reject a").exits(0);
    sandbox.write("b/c.yaml", config("c", "2")).sync();
    sandbox
        .copy_folder("snapshot", "state")
        .json("sync")
        .exits(3)
        .says("gone back in time");
    assert_eq!(sandbox.applied("a/app/f"), None);
    assert!(
        !sandbox
            .approve("a")
            .json("sync")
            .exits(0)
            .stderr
            .contains("gone back in time")
    );
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_object_that_moved_into_a_new_resource_is_given_back() {
    let (sandbox, ns) = cluster();
    sandbox
        .write("a.yaml", env("a", &ns, ""))
        .write("b.yaml", env("b", &ns, ""))
        .write("b/own.yaml", config("b", "1"));
    sandbox
        .write("a/own.yaml", config("a", "1"))
        .write("a/moved.yaml", config("moved", "1"))
        .sync()
        .exits(0);
    let first = uid(&ns, "configmap/moved");
    let options =
        format!("providerOptions: {{kubernetes: {{namespace: {ns}}}}}, repositoryOptions: {{directoryPath: new}}");
    sandbox.edit(
        "b.yaml",
        "resources: [",
        &format!("resources: [{{name: new, provider: kubernetes, {options}}}, "),
    );
    sandbox
        .remove("a/moved.yaml")
        .write("new/moved.yaml", config("moved", "2"));
    sandbox.write("b/own.yaml", config("b", "2")).sync().exits(0);
    for command in ["rollback b", "sync", "rollback a", "sync"] {
        sandbox.run(command);
    }
    assert_eq!(
        (uid(&ns, "configmap/moved"), &live(&ns, "configmap/moved")["data"]["k"]),
        (first, &json!("1"))
    );
}
