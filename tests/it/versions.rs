//! Tests of the life cycle of a template version.

use crate::sandbox::*;

pub fn template(version: &str, more: &str) -> String {
    spec(
        "ResourceTemplate",
        "app",
        &format!("version: {version}, {}, {more}", files("app")),
    )
}

pub fn user(name: &str, version: &str, more: &str) -> String {
    spec(
        "Environment",
        name,
        &format!("resources: [{{name: app, resourceOptions: {{version: {version}}}}}], {more}"),
    )
}

/// Returns a sandbox in which `v1` is active, and runs in the environments `follows` and `pinned`.
fn on_v1() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("app.yaml", template("v1", "")).write("app/f", "one");
    sandbox
        .write("follows.yaml", user("follows", "latest", ""))
        .write("pinned.yaml", user("pinned", "v1", ""))
        .sync()
        .exits(0);
    sandbox
}

fn running(sandbox: &Sandbox) -> [String; 2] {
    ["follows", "pinned"].map(|env| sandbox.applied(&format!("{env}/app/f")).unwrap())
}

#[test]
fn an_active_version_is_frozen_with_its_sources() {
    let sandbox = on_v1();
    sandbox.write("app/f", "two");
    assert_eq!(
        sandbox.json("validate --base main").exits(1).errors(),
        ["version-frozen"]
    );
    assert_eq!(
        sandbox.sync().exits(1).says("`app/f` has changed").states(),
        ["follows held", "pinned held"]
    );
    sandbox
        .write("app/f", "one")
        .write("app.yaml", template("v1", "variables: [{name: x}]"))
        .sync()
        .exits(1)
        .says("its spec has changed");

    // A version's content includes neither the spec's path, nor the source folder's path, nor the spec's comments.
    sandbox.remove("app.yaml").remove("app").write("moved/site/f", "one");
    sandbox.write(
        "moved/app.yaml",
        format!(
            "# moved\n{}",
            template("v1", "versionState: draft").replace("Path: app", "Path: ./site")
        ),
    );
    assert_eq!(
        sandbox.sync().exits(0).says("cannot be a draft again").versions(),
        ["app v1 active"]
    );
    assert_eq!(running(&sandbox), ["one", "one"]);
}

/// Returns a template whose one task records its environment variable `description`. That variable is unrelated to the
/// `description` key of a spec.
pub fn recording_template(sandbox: &Sandbox, description: &str, more: &str) -> String {
    let script = format!("echo $description >> {}", sandbox.world("ran").display());
    let task =
        format!("{{name: t, options: {{script: {{script: '{script}', envVars: {{description: {description}}}}}}}}}");
    spec(
        "ResourceTemplate",
        "app",
        &format!("provider: custom, providerOptions: {{custom: {{tasks: [{task}]}}}}, {more}"),
    )
}

#[test]
fn a_users_key_named_description_is_frozen() {
    let sandbox = Sandbox::new();
    let template = |description: &str| recording_template(&sandbox, description, "version: v1");
    sandbox
        .write("app.yaml", template("one"))
        .write("a.yaml", user("a", "latest", ""))
        .sync()
        .exits(0);
    sandbox
        .write("app.yaml", template("two"))
        .sync()
        .exits(1)
        .says("version-frozen")
        .says("its spec has changed");
    sandbox
        .write(
            "app.yaml",
            template("one").replace("{name: t,", "{name: t, description: ours,"),
        )
        .sync()
        .exits(0);
    assert_eq!(sandbox.lines("ran"), ["one"]);
}

#[test]
fn a_kustomize_base_and_a_local_module_are_frozen_too() {
    let sandbox = Sandbox::new();
    let template = |name: &str, provider: &str| {
        spec(
            "ResourceTemplate",
            name,
            &format!("version: v1, provider: {provider}, repositoryOptions: {{directoryPath: {name}}}"),
        )
    };
    sandbox.write(
        "all.yaml",
        template("overlay", "kubernetes") + &template("root", "opentofu"),
    );
    sandbox
        .write("overlay/kustomization.yaml", "resources: [../base]")
        .write(
            "base/kustomization.yaml",
            "configMapGenerator: [{name: c, files: [k=c.txt]}]",
        );
    sandbox
        .write("root/main.tf", "module \"m\" { source = \"../module\" }")
        .write("module/main.tf", "")
        .write("base/c.txt", "")
        .commit();
    sandbox
        .write("base/unused.txt", "")
        .run("validate --base main")
        .exits(0);
    sandbox
        .write("base/c.txt", "x")
        .write("module/main.tf", "# x")
        .run("validate --base main")
        .exits(1)
        .says("`base/c.txt` has")
        .says("`module/main.tf` has");
}

#[test]
fn latest_follows_the_trunk_forward_and_back() {
    let sandbox = on_v1();
    sandbox.git("checkout -qb change");
    sandbox
        .write("app.yaml", template("v2", ""))
        .write("app/f", "half-way")
        .commit();
    sandbox.write("app/f", "two").commit();
    assert_eq!(sandbox.json("sync").exits(0).versions(), ["app v1 active"]);
    assert_eq!(
        sandbox.json("plan").exits(0).says("activates and freezes").versions(),
        ["app v1 active", "app v2 draft"]
    );
    sandbox.git("checkout -q main");
    sandbox.git("merge -q --ff-only change");
    assert_eq!(
        sandbox.json("sync").exits(0).versions(),
        ["app v1 active", "app v2 active"]
    );
    assert_eq!(running(&sandbox), ["two", "one"]);
    sandbox.git("revert --no-edit HEAD HEAD~1");
    sandbox.json("sync").exits(0);
    assert_eq!(running(&sandbox), ["one", "one"]);
}

#[test]
fn a_draft_on_the_trunk_is_editable_and_moves_nobody() {
    let sandbox = on_v1();
    sandbox
        .write("app.yaml", template("v2", "versionState: draft"))
        .write("trial.yaml", user("trial", "v2", ""));
    for content in ["draft", "edited"] {
        assert_eq!(
            sandbox.write("app/f", content).sync().exits(0).versions(),
            ["app v1 active", "app v2 draft"]
        );
        assert_eq!(
            (running(&sandbox), sandbox.applied("trial/app/f").unwrap()),
            (["one".into(), "one".into()], content.into())
        );
    }
    sandbox.write("app.yaml", template("v2", "")).sync().exits(0);
    assert_eq!(running(&sandbox), ["edited", "one"]);
}

#[test]
fn a_disabled_version_carries_on_and_takes_no_new_user() {
    let sandbox = on_v1();
    sandbox
        .write(
            "app.yaml",
            template("v2", "versionState: disabled, disabledVersions: [v1]"),
        )
        .write("app/f", "two");
    let out = sandbox.write("new.yaml", user("new", "v1", "")).sync().exits(1);
    assert_eq!(out.versions(), ["app v1 disabled", "app v2 disabled"]);
    assert_eq!(
        (out.errors(), running(&sandbox)),
        (vec!["version-disabled".into()], ["one".into(), "one".into()])
    );
    assert_eq!(
        sandbox.write("app.yaml", template("v2", "")).sync().exits(0).versions(),
        ["app v1 active", "app v2 active"]
    );
}

#[test]
fn a_version_is_deleted_only_when_unused_and_its_name_is_never_reused() {
    let sandbox = on_v1();
    let out = sandbox
        .write("app.yaml", template("v2", "deletedVersions: [v1]"))
        .write("app/f", "two")
        .sync()
        .exits(1);
    assert_eq!(
        (out.errors(), out.versions()),
        (
            vec!["version-in-use".into()],
            vec!["app v1 active".into(), "app v2 active".into()]
        )
    );
    assert_eq!(
        sandbox
            .edit("pinned.yaml", "version: v1", "version: v2")
            .sync()
            .exits(0)
            .versions(),
        ["app v1 deleted", "app v2 active"]
    );
    assert_eq!(
        sandbox.write("app.yaml", template("v1", "")).sync().exits(1).errors(),
        ["version-frozen"]
    );
    assert_eq!(
        sandbox.write("app/f", "one").sync().exits(0).versions(),
        ["app v1 active", "app v2 active"]
    );
    assert!(
        sandbox
            .remove("app.yaml")
            .sync()
            .exits(1)
            .errors()
            .contains(&"version-in-use".into())
    );
}

#[test]
fn an_invalid_version_does_not_freeze() {
    let sandbox = on_v1();
    assert_eq!(
        sandbox
            .write("app.yaml", template("v2", ""))
            .write("app/f", "$(var.typo)$")
            .sync()
            .exits(1)
            .states(),
        ["follows held", "pinned success"]
    );
    sandbox.write("app/f", "two").sync().exits(0);
    assert_eq!(running(&sandbox), ["two", "one"]);
}

#[test]
fn an_environment_template_freezes_the_versions_that_it_resolved() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "shop.yaml",
        spec("EnvironmentTemplate", "shop", "version: s1, resources: [app]")
            + &spec("Environment", "a", "template: shop"),
    );
    assert_eq!(
        sandbox
            .write("app.yaml", template("v1", "versionState: draft"))
            .write("app/f", "one")
            .sync()
            .exits(1)
            .errors(),
        ["version-not-active"]
    );
    sandbox.write("app.yaml", template("v1", "")).sync().exits(0);
    sandbox
        .write("app.yaml", template("v2", ""))
        .write("app/f", "two")
        .sync()
        .exits(0)
        .says("version-kept");
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
    assert_eq!(
        sandbox.edit("shop.yaml", "s1", "s2").sync().exits(0).env("a")["version"],
        "s2"
    );
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "two");
}

#[test]
fn an_old_version_comes_from_history_and_survives_a_force_push() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "shop.yaml",
        spec("EnvironmentTemplate", "shop", "version: s1, resources: [app]"),
    );
    sandbox
        .write("app.yaml", template("v1", ""))
        .write("app/f", "early")
        .commit();
    sandbox.write("app/f", "last").commit();
    sandbox
        .write("app.yaml", template("v2", ""))
        .write("app/f", "two")
        .edit("shop.yaml", "s1", "s2")
        .commit();
    sandbox
        .write(
            "a.yaml",
            spec("Environment", "a", "template: {name: shop, version: s1}"),
        )
        .run("validate")
        .exits(0);
    sandbox.sync().exits(0);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "last");

    sandbox.git("checkout -q --orphan fresh");
    sandbox.write("b.yaml", user("b", "v1", "")).commit();
    sandbox.git("branch -M main");
    sandbox.json("sync").exits(0);
    sandbox.git("--git-dir ../state/mirror.git gc -q --prune=now");
    sandbox.write("c.yaml", user("c", "v1", "")).sync().exits(0);
    assert_eq!(sandbox.applied("c/app/f").unwrap(), "last");
    assert_eq!(
        sandbox.write("d.yaml", user("d", "v9", "")).sync().exits(1).errors(),
        ["unknown-version"]
    );
}

#[test]
fn a_shallow_clone_that_lacks_the_base_fails_instead_of_finding_no_change() {
    let sandbox = on_v1();
    let base = sandbox.git("rev-parse HEAD");
    (0..50).for_each(|number| _ = sandbox.git(&format!("commit -q --allow-empty -m {number}")));
    sandbox.write("app/f", "two").commit();
    sandbox.git(&format!(
        "clone -q --depth 1 file://{} ../shallow",
        sandbox.path("repo").display()
    ));
    for command in ["validate", "plan --offline"] {
        assert_eq!(
            sandbox
                .json(&format!("{command} ../shallow --base {base}"))
                .exits(1)
                .errors(),
            ["unknown-revision"]
        );
        assert_eq!(
            sandbox.json(&format!("{command} . --base {base}")).exits(1).errors(),
            ["version-frozen"]
        );
    }
}
