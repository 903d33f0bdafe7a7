//! Tests two daemons that want the same objects, or the same state folder.

use super::*;

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn two_daemons_on_one_cluster_neither_fight_nor_delete_what_the_other_has() {
    let ((first, namespace), (second, _)) = (synced("own=first shared=first"), cluster());
    second
        .write("a.yaml", unguarded("a", &namespace, ""))
        .write("a/all.yaml", manifests("shared=second"))
        .commit();
    let (before, daemons) = (objects(&namespace), [first.serve(), second.serve()]);
    second
        .json("status --wait")
        .exits(3)
        .says("another trueup instance has marked it");
    assert_eq!(objects(&namespace), before);

    second.run("approve a").exits(0);
    second.json("status --wait").exits(0);
    await_status(&first, "another trueup instance has marked it").exits(3);
    first.json("sync").exits(3);
    assert_eq!(values(&namespace), ["own=first", "shared=second"]);

    await_success(&first, &first.remove("a.yaml").commit());
    assert_eq!(values(&namespace), ["shared=second"]);
    assert_eq!(objects(&namespace)["shared"].uid, before["shared"].uid);
    daemons.into_iter().for_each(|daemon| _ = daemon.stop().exits(0));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn of_daemons_that_start_together_on_one_new_state_folder_one_runs() {
    let (sandbox, namespace) = cluster();
    let commit = sandbox
        .write("a.yaml", unguarded("a", &namespace, ""))
        .write("a/all.yaml", manifests("x=1"))
        .commit();
    let all = [(); 3].map(|()| sandbox.start("serve"));
    let is_refused = |daemon: &Running| daemon.log().contains("another trueup is already running");
    eventually("two are refused", || {
        all.iter().filter(|daemon| is_refused(daemon)).count() == 2
    });
    let (refused, running): (Vec<_>, Vec<_>) = all.into_iter().partition(is_refused);
    refused
        .into_iter()
        .for_each(|daemon| _ = daemon.wait().exits(1).says("its own `--state` folder"));
    await_success(&sandbox, &commit);
    assert_eq!(values(&namespace), ["x=1"]);
    drop(running);
    sandbox.assert_settled();
}
