//! Tests that nothing is created twice, and that an approval covers only the plan that was seen.

use super::*;

fn named(name: &str, more: &str) -> String {
    env("a", "").replace("name: infra,", &format!("name: {name}, {more}"))
}

fn deployed() -> Sandbox {
    let sandbox = started();
    sandbox
        .write("specs/a.yaml", named("db", ""))
        .write("module/main.tf", marker(&sandbox, "1"))
        .sync()
        .exits(0);
    sandbox
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_reverted_rename_renames_back() {
    let sandbox = deployed();
    let renamed_environment = named("db", "")
        .replace("name: a,", "name: b,")
        .replace("resources:", "previousNames: [a], resources:");
    for renamed in [named("database", "previousNames: [db],"), renamed_environment] {
        assert_eq!(
            sandbox.write("specs/a.yaml", renamed).sync().exits(0).changes(),
            [""; 0]
        );
        sandbox.git("revert --no-edit HEAD");
        assert_eq!(sandbox.json("sync").exits(0).changes(), [""; 0]);
    }
    assert_eq!(made(&sandbox), 1);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_create_waits_while_one_like_it_is_being_removed() {
    let sandbox = deployed();
    sandbox
        .write("specs/a.yaml", named("database", ""))
        .sync()
        .exits(3)
        .says("looks like the same one");
    sandbox
        .write("specs/a.yaml", named("db", "").replace("name: a,", "name: b,"))
        .sync()
        .exits(3)
        .says("looks like the same one");
    assert_eq!(made(&sandbox), 1);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_first_sync_that_sees_no_specs_keeps_the_first_pass_wait() {
    for wrong in [
        "source: {url: repo, path: module}",
        "stages: [{name: default, branch: empty}]",
    ] {
        let sandbox = deployed();
        sandbox.git("branch empty HEAD~");
        fs::remove_dir_all(sandbox.path("state")).unwrap();
        sandbox.configure(wrong).run("sync");
        sandbox
            .configure("")
            .json("sync")
            .exits(3)
            .says("the state folder is new");
        assert_eq!(made(&sandbox), 1);
    }
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn an_approval_fits_a_plan_that_differs_only_in_its_time() {
    let sandbox = deployed();
    let outside = sandbox.world("colour");
    fs::write(&outside, "blue").unwrap();
    let input = format!(
        "\"${{formatdate(\"hh-mm-ss\", plantimestamp())}} ${{file(\"{}\")}}\"",
        outside.display()
    );
    sandbox
        .write(
            "module/main.tf",
            format!("resource \"terraform_data\" \"tag\" {{ input = {input} }}"),
        )
        .sync()
        .exits(3);
    fs::write(&outside, "green").unwrap();
    sandbox
        .approve("a")
        .json("sync")
        .exits(3)
        .says("the diff of terraform_data.tag has changed");
    sandbox.approve("a");
    // OpenTofu's timestamps have only whole seconds, so the test waits for the next second.
    std::thread::sleep(std::time::Duration::from_millis(1100));
    let applied = sandbox.json("sync").exits(0);
    assert_eq!(
        applied.changes(),
        ["create terraform_data.tag", "delete terraform_data.x"]
    );
    assert!(
        !sandbox
            .run("state pull a db")
            .exits(0)
            .stdout
            .contains("04-05-06 green")
    );
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn so_does_one_whose_like_is_held_or_left_running() {
    let sandbox = deployed();
    sandbox.write("specs/b.yaml", named("db", "").replace("name: a,", "name: b,"));
    sandbox
        .edit("specs/a.yaml", "resources:", "resourcez:")
        .sync()
        .says("is held by an error");
    sandbox
        .remove("specs/b.yaml")
        .edit("specs/a.yaml", "resourcez:", "deletionPolicy: orphan, resources:")
        .sync()
        .exits(0);
    sandbox.edit("specs/a.yaml", "name: a,", "name: b,").sync().exits(3);
    sandbox.json("sync").exits(3).says("looks like the same one");
    assert_eq!(made(&sandbox), 1);
    sandbox.approve("b").json("sync").exits(0);
    assert_eq!(
        (made(&sandbox), sandbox.json("status").states()),
        (2, vec!["b success".to_owned()])
    );
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_script_that_a_hook_runs_without_naming_it_is_a_part_of_the_hook() {
    let sandbox = deployed();
    let hook = crate::tasks::script(&sandbox, "all", "for file in hooks/*; do sh $file; done", json!({}));
    let spec = named("db", &format!("hooks: {},", json!({"onSuccess": [hook]})));
    sandbox.write(
        "specs/a.yaml",
        spec.replace("resources:", "approval: always, resources:"),
    );
    sandbox.write("module/hooks/1.sh", "true").commit();
    sandbox.run("sync --yes").exits(0);
    let waiting = sandbox.write("module/hooks/2.sh", "touch $WORLD/ran").sync().exits(3);
    assert!(waiting.diff("hooks of db").contains("module/hooks/2.sh") && !sandbox.world("ran").exists());
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_module_that_makes_nothing_at_first_waits_at_its_first_create() {
    let sandbox = with_tofu(Sandbox::new());
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", "resource \"terraform_data\" \"x\" { count = 0 }");
    sandbox.sync().exits(0);
    sandbox
        .edit("module/main.tf", "count = 0", "count = 1")
        .sync()
        .exits(3)
        .says("the state folder is new");
    sandbox.approve("a").json("sync").exits(0);
    sandbox.edit("module/main.tf", "count = 1", "count = 2").sync().exits(0);
}
