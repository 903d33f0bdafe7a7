//! Tests of the safety rules that need no external service.

use std::fs;

use crate::sandbox::*;

/// Returns a sandbox with two environments that only the safety rules protect.
fn unguarded() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["a", "b"] {
        sandbox
            .write(
                &format!("{name}.yaml"),
                files_env(name, name, "approval: never, deletionPolicy: destroy,"),
            )
            .write(&format!("{name}/f"), "one");
    }
    sandbox.sync().exits(0);
    sandbox
}

#[test]
fn an_error_holds_what_it_touches_and_the_others_go_on() {
    type Mistake = fn(&Sandbox) -> &Sandbox;
    let mistakes: [(&str, Mistake); 7] = [
        ("yaml-syntax", |s| s.write("a.yaml", "<html>502: [bad")),
        ("missing-folder", |s| s.remove("a")),
        ("api-version", |s| s.edit("a.yaml", "trueup/v1", "trueup/v2")),
        ("unknown-kind", |s| s.edit("a.yaml", "Environment", "Enviroment")),
        ("unknown-key", |s| s.edit("a.yaml", "resources", "resourcez")),
        ("unknown-variable", |s| s.write("a/f", "$(var.nothing)$")),
        ("duplicate-name", |s| s.write("copy.yaml", s.read("a.yaml"))),
    ];
    let sandbox = unguarded();
    for (code, mistake) in mistakes {
        let out = mistake(&sandbox).write("b/f", code).sync().exits(1);
        assert!(out.errors().contains(&code.into()), "{code}: {}", out.stdout);
        assert_eq!(out.states(), ["a held", "b success"]);
        assert_eq!(
            [sandbox.applied("a/app/f").unwrap(), sandbox.applied("b/app/f").unwrap()],
            ["one", code]
        );
        sandbox.git("revert --no-edit HEAD");
        sandbox.json("sync").exits(0);
    }
}

#[test]
fn a_failed_fetch_or_missing_branch_deletes_nothing() {
    let sandbox = unguarded();
    fs::rename(sandbox.path("repo/.git"), sandbox.path("away")).unwrap();
    let out = sandbox.json("sync").exits(1);
    assert_eq!(
        (out.errors(), out.states()),
        (vec!["fetch-failed".into()], vec!["a held".into(), "b held".into()])
    );
    fs::remove_file(sandbox.path("files/default/a/app/f")).unwrap();
    sandbox.run("drift --repair").exits(0);
    fs::rename(sandbox.path("away"), sandbox.path("repo/.git")).unwrap();
    sandbox.git("branch -m main renamed");
    assert_eq!(sandbox.json("sync").exits(1).errors(), ["missing-branch"]);
    sandbox.git("branch -m renamed main");
    fs::write(sandbox.path("state/mirror.git/refs/trueup/left.lock"), "").unwrap();
    sandbox.assert_settled();
    assert!(sandbox.applied("a/app/f").is_some());
}

#[test]
fn removal_follows_the_stricter_of_the_applied_and_the_newest_policy() {
    let sandbox = Sandbox::new();
    let all = [
        ("ask", ""),
        ("go", "deletionPolicy: destroy,"),
        ("stay", "deletionPolicy: orphan,"),
    ];
    sandbox
        .write(
            "all.yaml",
            all.map(|(name, more)| files_env(name, "app", more)).concat(),
        )
        .write("app/f", "")
        .sync()
        .exits(0);
    // The looser deletion policy never takes effect, because its commit cannot be applied.
    fs::write(sandbox.path("files/default/ask/app/theirs"), "theirs").unwrap();
    sandbox
        .edit(
            "all.yaml",
            "spec: { resources",
            "spec: {deletionPolicy: destroy, resources",
        )
        .write("app/theirs", "")
        .sync()
        .exits(3);
    let out = sandbox.remove("all.yaml").remove("app").sync().exits(3);
    assert_eq!(out.states(), ["ask waiting", "go success", "stay success"]);
    assert_eq!(
        ["ask", "go", "stay"].map(|env| sandbox.applied(&format!("{env}/app/f")).is_some()),
        [true, false, true]
    );
    sandbox.run("approve ask --yes").exits(0);
    assert_eq!(sandbox.json("sync").exits(0).changes(), ["delete f"]);
    assert!(sandbox.json("status").exits(0).states().is_empty());
}

#[test]
fn a_history_rewrite_and_a_mass_removal_always_wait() {
    let sandbox = unguarded();
    sandbox.git("rm -q a.yaml");
    sandbox.git("commit -q --amend -m rewritten");
    sandbox.json("sync").exits(3).says("history rewrite");
    sandbox.sync().exits(3);
    sandbox.run("sync --yes").exits(0);
    sandbox
        .write(
            "many.yaml",
            ["c", "d", "e", "f"]
                .map(|name| files_env(name, "b", "deletionPolicy: destroy,"))
                .concat(),
        )
        .sync()
        .exits(0);
    sandbox.remove("many.yaml").sync().exits(3).says("more than three");
    assert!(sandbox.applied("c/app/f").is_some());
}

#[test]
fn pruning_more_than_max_deletes_waits() {
    let sandbox = Sandbox::new();
    (0..21).for_each(|number| _ = sandbox.write(&format!("app/old/{number}"), ""));
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "")
        .sync()
        .exits(0);
    sandbox
        .remove("app/old")
        .edit("a.yaml", "spec: {", "spec: {maxDeletes: 99,")
        .sync()
        .exits(3)
        .says("`maxDeletes` is 20");
    assert!(sandbox.applied("a/app/old/0").is_some());
}

#[test]
fn an_approval_is_for_one_plan_and_is_used_once() {
    let sandbox = Sandbox::new();
    let waiting = sandbox
        .write("a.yaml", files_env("a", "app", "approval: always,"))
        .write("app/f", "one")
        .sync()
        .exits(3);
    let first = waiting.env("a")["resources"][0]["plans"][0]
        .as_str()
        .unwrap()
        .to_owned();
    sandbox.run(&format!("approve a --plan {first}")).exits(0);
    sandbox.write("app/f", "two").sync().exits(3);
    assert_eq!(sandbox.applied("a/app/f"), None);
    sandbox
        .run(&format!("approve a --plan {first}"))
        .exits(1)
        .says("has no waiting plan");
    sandbox.write("app/f", "one").sync().exits(3);
    sandbox.run("sync --yes").exits(0);
    for (content, code) in [("two", 0), ("one", 0), ("two", 3)] {
        sandbox.write("app/f", content).sync().exits(3);
        if code == 0 {
            sandbox.run("approve a").exits(0);
        }
        sandbox.json("sync").exits(code);
    }
}

#[test]
fn repair_restores_what_was_applied_and_not_what_is_gated() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("a", "app", "approval: always,"))
        .write("app/f", "applied")
        .commit();
    sandbox.run("sync --yes").exits(0);
    sandbox.write("app/f", "gated").sync().exits(3);
    fs::write(sandbox.path("files/default/a/app/f"), "damaged").unwrap();
    sandbox.json("sync").exits(3);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "applied");
}

#[test]
fn secrets_appear_in_no_output_and_a_change_shows_as_one() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("secret"), "first-operator-secret\n").unwrap();
    sandbox.configure("secrets: {db: {file: secret}}");
    let variables = "variables: [{name: pw, value: first-spec-secret, options: {sensitive: true}}, {name: db, value: 'sealed://db'}],";
    sandbox
        .write("a.yaml", files_env("a", "app", variables))
        .write("app/f", "pw=$(var.pw)$\nurl=pg://u:$(var.db)$@host\n")
        .sync()
        .exits(0);
    assert_eq!(
        sandbox.applied("a/app/f").unwrap(),
        "pw=first-spec-secret\nurl=pg://u:first-operator-secret@host\n"
    );

    fs::write(sandbox.path("secret"), "second-operator-secret").unwrap();
    sandbox.edit("a.yaml", "first-spec", "second-spec");
    for command in ["plan", "plan --offline"] {
        sandbox.run(command).exits(0).says("+pw=(sensitive, changed)");
    }
    sandbox.run("render --env a --explain").exits(0).says("pw=(sensitive)");
    sandbox.sync().exits(0).says("u:(sensitive, changed)@host");
    fs::write(
        sandbox.path("files/default/a/app/f"),
        "restored from a backup: first-spec-secret first-operator-secret",
    )
    .unwrap();
    sandbox.run("drift").exits(3).says("restored from a backup");
    sandbox.json("runs").exits(0);
    sandbox
        .edit("a.yaml", "name: pw,", "name: pw, valuetype: text,")
        .run("validate")
        .exits(1)
        .says("value: (sensitive)");
    sandbox
        .edit("a.yaml", "name: pw,", "name: [pw,")
        .run("validate")
        .exits(1)
        .says("yaml-syntax");
    for secret in [
        "first-spec-secret",
        "second-spec-secret",
        "first-operator-secret",
        "second-operator-secret",
    ] {
        sandbox.assert_never_shown(secret);
    }
}

#[test]
fn a_secret_is_limited_to_its_stages_and_projects() {
    let sandbox = Sandbox::new();
    sandbox
        .set_env("DB", "value")
        .configure("secrets: {db: {env: DB, projects: [shop]}}")
        .write("app/f", "$(secret.db)$");
    let out = sandbox
        .write(
            "all.yaml",
            files_env("blog/a", "app", "") + &files_env("shop/b", "app", ""),
        )
        .sync()
        .exits(1);
    assert_eq!(
        (out.errors(), out.states()),
        (vec!["not-granted".into()], vec!["a held".into(), "b success".into()])
    );
}

#[test]
fn a_missing_program_or_cluster_fails_its_own_environment_only() {
    let sandbox = unguarded();
    let closed = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let kubeconfig = format!(
        "current-context: c\nclusters: [{{name: c, cluster: {{server: 'http://{closed}'}}}}]\nusers: [{{name: u, user: {{token: t}}}}]\n\
         contexts: [{{name: c, context: {{cluster: c, user: u}}}}]"
    );
    fs::write(sandbox.path("kubeconfig"), kubeconfig).unwrap();
    sandbox.configure("connections: {default: {kubernetes: {kubeconfig: kubeconfig}}}\nprograms: {tofu: no-such-tofu}");
    let env = |name: &str| {
        spec(
            "Environment",
            name,
            &format!("resources: [{{name: r, provider: {name}, repositoryOptions: {{directoryPath: {name}}}}}]"),
        )
    };
    sandbox
        .write("more.yaml", env("kubernetes") + &env("opentofu"))
        .write("opentofu/main.tf", "");
    sandbox
        .write(
            "kubernetes/c.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}",
        )
        .write("a/f", "two");
    let out = sandbox
        .sync()
        .exits(1)
        .says("cannot reach the cluster at")
        .says("set `programs.tofu`");
    assert_eq!(
        out.states(),
        ["a success", "b success", "kubernetes failed", "opentofu failed"]
    );
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "two");
}

#[test]
fn rules_bind_from_the_first_apply_even_if_the_environment_never_succeeded() {
    let sandbox = Sandbox::new();
    let resources = format!(
        "resources: [{{name: app, {}}}, {{name: bad, {}}}]",
        files("app"),
        files("bad")
    );
    sandbox
        .write("bad/f", "$(resource.app.output.nothing.value)$")
        .write("app/f", "")
        .write("app/g", "");
    sandbox
        .write(
            "a.yaml",
            spec("Environment", "a", &format!("maxDeletes: 0, {resources}")),
        )
        .sync()
        .exits(1);
    sandbox
        .write("a.yaml", files_env("a", "app", "approval: never,"))
        .remove("app/g")
        .sync()
        .exits(3)
        .says("`maxDeletes` is 0");
}

#[test]
fn a_folder_that_becomes_a_file_counts_towards_max_deletes() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("a", "app", "maxDeletes: 1,"))
        .write("app/d/1", "")
        .write("app/d/2", "")
        .sync()
        .exits(0);
    sandbox
        .remove("app/d")
        .write("app/d", "")
        .sync()
        .exits(3)
        .says("it prunes 2 items");
}

#[test]
fn a_removal_that_may_be_a_slip_waits_whatever_the_policy() {
    unguarded()
        .write(".trueupignore", "*.yaml")
        .sync()
        .exits(3)
        .says("began to hide specs");

    let sandbox = unguarded();
    sandbox
        .edit("a.yaml", "deletionPolicy: destroy", "deletionPolicy: orphan")
        .remove("a")
        .remove("b")
        .sync()
        .exits(1);
    assert_eq!(
        sandbox
            .remove("a.yaml")
            .remove("b.yaml")
            .sync()
            .exits(3)
            .says("never took effect")
            .states(),
        ["a waiting", "b success"]
    );

    let sandbox = unguarded();
    sandbox
        .edit("a.yaml", "deletionPolicy: destroy", "deletionPolicy: orphan")
        .sync()
        .exits(0);
    sandbox.git("rm -q a.yaml");
    sandbox.git("commit -q --amend -m rewritten");
    sandbox.json("sync").exits(3).says("no longer managed");
    sandbox.run("approve a --yes").exits(0);
    sandbox.json("sync").exits(0);
    assert!(sandbox.applied("a/app/f").is_some());
}
