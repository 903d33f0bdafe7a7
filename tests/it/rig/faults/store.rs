//! Tests what happens when the store is cut short, or the state folder is lost.

use super::*;

fn copy(sandbox: &Sandbox, from: &str, to: &str) {
    let _ = fs::remove_dir_all(sandbox.path(to));
    output_of(
        Command::new("cp")
            .arg("-a")
            .arg(sandbox.path(from))
            .arg(sandbox.path(to)),
    );
}

fn cut(sandbox: &Sandbox, length: u64) {
    fs::File::options()
        .write(true)
        .open(sandbox.path("state/store/records.db"))
        .unwrap()
        .set_len(length)
        .unwrap();
}

fn length(sandbox: &Sandbox) -> u64 {
    sandbox.path("state/store/records.db").metadata().unwrap().len()
}

/// A store that opened as if it were complete would forget the suspension.
#[test]
fn a_store_that_is_cut_anywhere_is_refused_or_has_lost_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", files_env("a", "app", ""));
    // These syncs write enough to fill many pages of the database, and to reuse some.
    for edition in 0..4 {
        (0..150).for_each(|number| _ = sandbox.write(&format!("app/{number}"), edition.to_string()));
        sandbox.sync().exits(0);
    }
    sandbox.run("suspend a").exits(0);
    sandbox.write("app/0", "suspended").commit();
    copy(&sandbox, "state", "whole");
    let commands = ["status", "runs", "sync"];
    let (length, whole, mut refusals) = (
        length(&sandbox),
        commands.map(|command| sandbox.json(command).stdout),
        0,
    );
    for left in (0..8).map(|part| length * part / 8).chain([length - 1]) {
        let _cut = Shown(format!("with {left} of {length} bytes"));
        copy(&sandbox, "whole", "state");
        cut(&sandbox, left);
        for (command, usual) in commands.iter().zip(&whole) {
            let out = sandbox.json(command);
            if out.stdout != *usual {
                out.exits(1).says("`trueup restore`");
                refusals += 1;
            }
        }
        assert_eq!(sandbox.applied("a/app/0").unwrap(), "3");
    }
    assert!(refusals > 0);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn after_lost_writes_a_backup_or_what_is_left_goes_on_and_deletes_nothing_unasked() {
    let (sandbox, namespace) = synced("kept=1 pruned=1");
    sandbox.run("backup ../backup").exits(0);
    copy(&sandbox, "state/store", "earlier");
    sandbox
        .write("a/all.yaml", manifests("kept=1 later=1 pruned=1"))
        .sync()
        .exits(0);
    sandbox.write("a/all.yaml", manifests("kept=1 later=1")).commit();
    let before = objects(&namespace);
    copy(&sandbox, "earlier", "state/store");
    for command in ["sync", "serve"] {
        sandbox
            .run(command)
            .exits(1)
            .says("has lost its last")
            .says("state/writes");
    }

    sandbox
        .run("restore ../backup --state ../restored --key-file ../state.key")
        .exits(0);
    sandbox
        .json("sync --state ../restored")
        .exits(3)
        .says("restored from a backup");
    fs::remove_file(sandbox.path("state/writes")).unwrap();
    sandbox.json("sync").exits(3).says("restored from a backup");
    assert_eq!(objects(&namespace), before);
    sandbox.json("sync --yes").exits(0);
    assert_eq!(values(&namespace), ["kept=1", "later=1"]);
    sandbox.assert_settled();
}

#[test]
#[ignore = "needs Kubernetes and OpenTofu: tests/run"]
fn without_its_state_folder_it_stops_and_a_new_one_asks_before_it_takes_over() {
    let (sandbox, namespace) = synced("dropped=1 kept=1");
    let sandbox = with_tofu(sandbox);
    declare_things(&sandbox, ["one"], "true");
    sandbox.sync().exits(0);
    let (before, state, daemon) = (
        objects(&namespace),
        sandbox.run("state pull infra things").stdout,
        sandbox.serve(),
    );
    sandbox.json("status --wait").exits(0);

    eventually("it is gone", || fs::remove_dir_all(sandbox.path("state")).is_ok());
    sandbox.write("a/all.yaml", manifests("kept=2")).commit();
    eventually("it notices", || daemon.log().contains("was removed while trueup ran"));
    daemon.stop().exits(0);
    assert!(!sandbox.path("state").exists());

    let out = sandbox
        .json("sync")
        .exits(3)
        .says("another trueup instance has marked it")
        .says("the state folder is new");
    assert_eq!(out.states(), ["a waiting", "infra waiting"]);
    assert_eq!(objects(&namespace), before);
    fs::write(sandbox.path("saved.tfstate"), state).unwrap();
    sandbox.run("state push infra things ../saved.tfstate").exits(0);
    sandbox.run("approve a").exits(0);
    sandbox.json("sync").exits(0);
    assert_eq!(
        (values(&namespace), things(&sandbox)),
        (vec!["dropped=1".into(), "kept=2".into()], vec!["one".into()])
    );
    assert_eq!(objects(&namespace)["kept"].uid, before["kept"].uid);
}
