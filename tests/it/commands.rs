//! Tests of what each command prints, and how it exits.

use serde_json::json;

use crate::sandbox::*;

#[test]
fn the_demo_needs_no_other_program() {
    let sandbox = Sandbox::new();
    let out = sandbox
        .set_env("PATH", "")
        .run("demo --once")
        .exits(0)
        .says("version-frozen")
        .says("+<p>The winter sale is on.</p>");
    assert!(!out.says("-<p>Everything is free!</p>").stdout.contains('\x1b'));
}

#[test]
fn both_parts_of_the_example_are_valid() {
    let sandbox = Sandbox::new();
    sandbox
        .copy_example()
        .run("validate")
        .exits(0)
        .says("5 specs checked: 0 errors, 0 warnings");
    sandbox
        .run("validate cluster")
        .exits(0)
        .says("4 specs checked: 0 errors, 0 warnings");
}

#[test]
fn validate_shows_every_error_with_its_line_and_a_hint() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.yaml",
        "apiVersion: trueup/v1\nkind: Environment\nmetadata: {name: a}\nspec:\n  template: t\n  aproval: never\n",
    );
    sandbox.write("b.yaml", files_env("b", "aps", "")).write("apps/x", "");
    let text = sandbox.run("validate").exits(1).stdout;
    let first = "error[unknown-key]: unknown key `aproval`\n  --> a.yaml:6:3\n    6 |   aproval: never\n      |   ^\n  help: did you mean `approval`?\n";
    assert!(
        text.starts_with(first) && text.contains("did you mean `apps`?") && text.ends_with("2 errors, 0 warnings\n"),
        "{text}"
    );

    let found = &sandbox.json("validate").report()["diagnostics"][0];
    assert_eq!(
        [
            &found["severity"],
            &found["code"],
            &found["file"],
            &found["line"],
            &found["column"]
        ],
        [
            &json!("error"),
            &json!("unknown-key"),
            &json!("a.yaml"),
            &json!(6),
            &json!(3)
        ]
    );
    assert_eq!(sandbox.json("validate b.yaml").errors(), ["missing-folder"]);
    sandbox
        .run("validate --format github")
        .says("::error file=a.yaml,line=6,col=3,title=unknown-key::unknown key `aproval`%0Adid you mean");
    let sarif = sandbox.run("validate --format sarif").report();
    assert_eq!(
        sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"]["region"]["startLine"],
        6
    );
    assert!(
        sandbox
            .set_env("CLICOLOR_FORCE", "1")
            .run("validate")
            .stdout
            .contains("\x1b[")
    );
}

#[test]
fn the_caret_allows_for_what_is_masked() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.yaml",
        spec(
            "ConfigContext",
            "c",
            "variables: [{name: a, value: x, options: {sensitive: true}}], oops: 1",
        ),
    );
    let text = sandbox.run("validate").exits(1).stdout;
    let lines: Vec<&str> = text.lines().collect();
    assert!(
        lines[2].contains("(sensitive)") && lines[2].find("oops") == lines[3].find('^'),
        "{text}"
    );
}

#[test]
fn a_spec_reads_the_same_however_it_was_saved() {
    let clean = "apiVersion: trueup/v1\nkind: Environment\nmetadata: {name: a}\nspec:\n  variables:\n  - &v {name: x, value: 1.10}\n  \
                 - {<<: *v, name: y, value: no}\n  resources:\n  - {name: app, FILES}\n"
        .replace("FILES", &files("app"));
    let utf16: Vec<u8> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let sandbox = Sandbox::new();
    sandbox.write("app/f", "$(var.x)$ $(var.y)$");
    for saved in [
        clean.clone().into_bytes(),
        format!("\u{feff}---\n{clean}---\n").replace('\n', "\r\n").into_bytes(),
        utf16,
    ] {
        let rendered = sandbox.write("a.yaml", saved).json("render --env a").exits(0).env("a");
        assert_eq!(
            rendered["resources"][0]["objects"],
            json!([{"path": "f", "content": "1.10 no"}])
        );
    }
    let without_mark: Vec<u8> = clean.encode_utf16().flat_map(u16::to_le_bytes).collect();
    sandbox.write("a.yaml", without_mark);
    assert_eq!(sandbox.json("validate").exits(1).errors(), ["encoding"]);
    sandbox.run("validate").exits(1).says("save it as UTF-8");
}

#[test]
fn schema_only_follows_no_reference() {
    let sandbox = Sandbox::new();
    let function = "hooks: {onInit: [{name: f, type: function}]}";
    let template = format!("provider: hcpterraform, repositoryOptions: {{name: nowhere}}, {function}");
    sandbox.write("a.yaml", spec("ResourceTemplate", "a", &template));
    sandbox
        .run("validate --schema-only a.yaml")
        .exits(0)
        .says("warning[unsupported]");
    assert_eq!(sandbox.json("validate").exits(1).errors(), ["unsupported"]);
    sandbox
        .write("b.yaml", "a:\n\tb: 1\n")
        .run("validate --schema-only b.yaml")
        .exits(1)
        .says("yaml-tab");
    assert_eq!(sandbox.run("schema environment").report()["title"], "Environment");
    let every_kind = jsonschema::validator_for(&sandbox.run("schema").report()).unwrap();
    let document =
        |spec| json!({"apiVersion": "trueup/v1", "kind": "Environment", "metadata": {"name": "a"}, "spec": spec});
    assert!(
        every_kind.is_valid(&document(json!({"template": "t"})))
            && !every_kind.is_valid(&document(json!({"provider": "heat"})))
    );
}

#[test]
fn watch_checks_again_after_a_save() {
    let sandbox = Sandbox::new();
    let watching = sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .start("validate --watch");
    eventually("it reports the error", || watching.printed().contains("1 error"));
    sandbox.write("app/f", "");
    eventually("it reports the fix", || watching.printed().contains("0 errors"));
    watching.stop().exits(0);
}

#[test]
fn plan_shows_the_working_tree_and_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "one\n")
        .write("app/g", "")
        .sync()
        .exits(0);
    sandbox.run("plan --exit-code").exits(0).says("1 environment unchanged");
    sandbox.write("app/f", "two\n").remove("app/g");
    for mode in ["plan", "plan --offline"] {
        assert_eq!(sandbox.json(mode).exits(0).changes(), ["update f", "delete g"]);
        sandbox
            .run(&format!("{mode} --exit-code"))
            .exits(3)
            .says("-one\n")
            .says("+two\n");
    }
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one\n");
    sandbox.assert_settled();
    sandbox.commit();
    sandbox
        .run("plan --offline")
        .says("1 environment unchanged")
        .says("comparing with HEAD, and not with what runs");
    sandbox
        .run("plan --offline --base HEAD~")
        .says("+two\n")
        .says("comparing with HEAD~,");
}

#[test]
fn check_says_that_it_did_not_ask_the_server() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "")
        .commit();
    assert_eq!(sandbox.json("check").exits(0).report()["diagnostics"], json!([]));
    sandbox
        .run("--server http://daemon.invalid check")
        .exits(0)
        .says("nothing of the daemon at http://daemon.invalid");
}

#[test]
fn a_listener_that_nobody_may_use_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox.configure("listen: 127.0.0.1:0").commit();
    let daemon = sandbox.serve();
    eventually("it warns", || {
        daemon.log().contains("nobody can use the page or the API")
    });
}

#[test]
fn the_state_folder_remembers_its_repository_and_refuses_another() {
    let (sandbox, other) = (Sandbox::new(), Sandbox::new());
    sandbox
        .configure("source: {}")
        .write("a.yaml", files_env("a", "app", "deletionPolicy: destroy,"))
        .write("app/f", "")
        .commit();
    sandbox.run("status").exits(1).says("nothing has been synced");
    sandbox
        .write("../old", "{}")
        .run("state push a app ../old")
        .exits(1)
        .says("add `--repo URL|PATH`");
    sandbox.run("sync --repo .").exits(0);
    assert_eq!(sandbox.json("status").exits(0).states(), ["a success"]);
    other.write("unrelated", "").commit();
    assert_eq!(
        sandbox
            .json(&format!("sync --repo {}", other.path("repo").display()))
            .exits(1)
            .errors(),
        ["other-repository"]
    );
    sandbox.assert_settled();
    assert!(sandbox.applied("a/app/f").is_some());
}

#[test]
fn a_state_folder_that_began_with_a_push_knows_its_repository() {
    let sandbox = Sandbox::new();
    let state = json!({"version": 4, "serial": 1, "lineage": "one", "resources": []});
    sandbox
        .write("../old", state.to_string())
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "")
        .commit();
    // An empty config file selects the default state folder, which `plan` uses only for that folder's own repository.
    std::fs::write(sandbox.path("trueup.yaml"), "{}").unwrap();
    sandbox.run("plan").exits(0).says("no-state");
    sandbox.run("state push a module ../old --repo .").exits(0);
    assert_eq!(sandbox.json("plan").exits(0).report()["diagnostics"], json!([]));
    assert_eq!(sandbox.json("sync").exits(0).states(), ["a success"]);
}

#[test]
fn wrong_usage_exits_with_2_and_a_wrong_name_with_1() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("staging", "app", ""))
        .write("app/f", "")
        .sync()
        .exits(0);
    sandbox.run("render").exits(2);
    sandbox.run("sync --no-such-flag").exits(2);
    sandbox.run("status stagng").exits(1).says("did you mean `staging`?");
    sandbox.run("approve staging").exits(1).says("no plan that waits");
    sandbox.run("runs staging").exits(0).says("success");
}

#[test]
fn a_users_text_cannot_drive_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "\x1b]0;owned\x07\n")
        .set_env("CLICOLOR_FORCE", "1");
    assert!(!sandbox.run("plan").exits(0).says("owned").stdout.contains("\x1b]"));
}

#[test]
fn a_key_that_its_neighbours_make_idle_is_reported() {
    let sandbox = Sandbox::new();
    sandbox
        .write("app/f", "")
        .write("module/main.tf", "terraform {\n  backend \"s3\" {}\n}\n");
    let module = |options: &str| {
        let source = "repositoryOptions: {directoryPath: module}";
        format!("resources: [{{name: m, provider: opentofu, {source}, providerOptions: {{openTofu: {{{options}}}}}}}]")
    };
    let beside = |keys: &str| format!("{}, {keys}", module(""));
    let rule = |rule: &str| beside(&format!("variables: [{rule}]"));
    for (keys, idle) in [
        (
            module("backendType: system, backendConfigs: [a=b]"),
            Some("backendConfigs"),
        ),
        (
            module("useSystemStateStore: true, backendType: custom"),
            Some("backendType"),
        ),
        (module("backendType: custom, backendConfigs: [a=b]"), None),
        (beside("promotion: {propose: true}"), Some("propose")),
        (
            beside("schedules: [{name: s, type: deploy, cadence: {timeToLive: 1h, cronTimezone: UTC}}]"),
            Some("cronTimezone"),
        ),
        (
            rule("{name: a, options: {override: {multiSelect: true}}}"),
            Some("multiSelect"),
        ),
        (
            rule("{name: a, options: {override: {type: restricted, restrictedValues: [x], multiSelect: true}}}"),
            None,
        ),
    ] {
        let report = sandbox
            .write("a.yaml", spec("Environment", "a", &keys))
            .json("validate")
            .exits(0)
            .report();
        let ignored = report["diagnostics"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|found| found["code"] == "ignored-key");
        let named: Vec<_> = ignored
            .filter_map(|found| found["message"].as_str()?.split('`').nth(1))
            .collect();
        assert_eq!(named, Vec::from_iter(idle), "{keys}");
    }
}
