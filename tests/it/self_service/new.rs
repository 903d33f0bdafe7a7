//! Tests of `trueup new` in a working tree.

use super::*;

fn with_inputs(variables: Value, content: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .configure("secrets: {db: {env: DB}, theirs: {env: DB, projects: [blog]}}")
        .set_env("DB", "the-real-password")
        .write("t.yaml", templates(variables))
        .write("site/f", content)
        .commit();
    sandbox
}

fn password() -> Value {
    json!({"name": "password", "options": {"required": true, "sensitive": true}})
}

#[track_caller]
fn assert_refuses(sandbox: &Sandbox, arguments: &str, message: &str) {
    sandbox.run(&format!("new {arguments}")).exits(1).says(message);
    assert_eq!(sandbox.git("status --porcelain"), "", "{arguments}");
}

#[test]
fn wrong_input_writes_nothing_and_right_input_runs() {
    let schema = json!({"jsonschema": {"type": "integer", "maximum": 5}});
    let inputs = json!([
        size(),
        {"name": "count", "value": "1", "options": {"schema": schema}},
        {"name": "tags", "value": "{}", "valueType": "json"},
        {"name": "zone", "value": "eu", "options": {"override": {"type": "notallowed", "displayOverridden": true}}},
    ]);
    let sandbox = with_inputs(inputs, "$(var.size)$ $(var.count)$");
    assert_refuses(&sandbox, "mine --template stack", "`size` (one of: small, large)");
    assert_refuses(
        &sandbox,
        "mine --template stack --set size=huge",
        "one of: small, large",
    );
    assert_refuses(&sandbox, "mine --template stak", "use one of: stack");
    assert_refuses(&sandbox, "a@b --template stack --set size=small", "not a valid name");
    for (flag, message) in [
        ("--set cuont=2", "did you mean `count`"),
        ("--set count=9", "maximum of 5"),
        ("--set count=many", "integer"),
        ("--set tags={", "not JSON"),
        ("--set zone=us", "the template fixes `zone`"),
        ("--secret count=db", "takes no secret"),
        ("--target nowhere", "no target `nowhere`"),
        ("--stage staging", "no stage `staging`"),
    ] {
        assert_refuses(
            &sandbox,
            &format!("mine --template stack --set size=small {flag}"),
            message,
        );
    }

    let launch = "mine --template stack --set size=large --set count=3";
    sandbox
        .run(&format!("new {launch}"))
        .exits(0)
        .says("environments/mine.yaml");
    sandbox.sync().exits(0);
    assert_eq!(sandbox.applied("mine/site/f").unwrap(), "large 3");
    assert_refuses(&sandbox, launch, "already");
}

#[test]
fn a_terminal_asks_until_each_answer_is_allowed() {
    let sandbox = with_inputs(json!([size(), password()]), "$(var.size)$");
    sandbox.configure("secrets: {db: {env: DB}}\nstages: [{name: test, branch: test}, {name: live, branch: main}]");
    sandbox
        .run_on_terminal("new mine --template stack", r"nope\nlive\nhuge\nlarge\nunknown\ndb\n")
        .exits(0)
        .says("stage (one of: test, live): ")
        .says("`size` (one of: small, large): ")
        .says("this value is not allowed")
        .says("`password` (the name of a secret) [db]: ");
    let written = sandbox.read("environments/mine.yaml");
    for line in ["stage: live", "value: large", "value: sealed://db"] {
        assert!(written.contains(line), "{written}");
    }
}

#[test]
fn a_sensitive_input_takes_only_the_name_of_a_secret() {
    let inputs = json!([password(), {"name": "key", "value": "sealed://db"}]);
    let sandbox = with_inputs(inputs, "$(var.password)$");
    for (flags, message) in [
        ("--set password=typed-by-mistake", "must not be written into Git"),
        (
            "--secret password=db --set key=typed-by-mistake",
            "must not be written into Git",
        ),
        ("--secret password=typed-by-mistake", "known here: db\n"),
        ("--secret password=theirs", "names no secret that the project may use"),
    ] {
        assert_refuses(&sandbox, &format!("mine --template stack {flags}"), message);
    }
    sandbox.run("new mine --template stack --secret password=db").exits(0);
    sandbox.run("new yours --template stack --set password=db").exits(0);
    sandbox.sync().exits(0);
    for name in ["mine", "yours"] {
        assert_eq!(sandbox.applied(&format!("{name}/site/f")).unwrap(), "the-real-password");
    }
    sandbox.assert_never_shown("typed-by-mistake");
    sandbox.assert_never_shown("the-real-password");
}

#[test]
fn text_stays_text_in_every_type_of_input() {
    let inputs = json!([
        {"name": "text"},
        {"name": "expression", "valueType": "expression"},
        {"name": "json", "valueType": "json"},
        {"name": "hcl", "valueType": "hcl"},
        {"name": "copy", "value": "$(var.text)$"},
    ]);
    let content = "$(var.text)$|$(var.expression)$|$(var.json.a[0])$|$(var.hcl.a)$|$(var.copy)$";
    let sandbox = with_inputs(inputs, content);
    for (index, text) in TRICKY_TEXTS.iter().enumerate() {
        let values = [
            format!("text={text}"),
            format!("expression={text}"),
            format!("json={}", json!({"a": [text]})),
            format!("hcl={{ a = {} }}", json!(text)),
        ];
        new_with(&sandbox, &format!("e{index}"), &values).exits(0);
    }
    assert_eq!(sandbox.sync().exits(0).states().len(), TRICKY_TEXTS.len());
    for (index, text) in TRICKY_TEXTS.iter().enumerate() {
        assert_eq!(
            sandbox.applied(&format!("e{index}/site/f")).unwrap(),
            [*text; 5].join("|")
        );
    }
}

#[test]
fn text_stays_text_for_a_resource_that_reads_it_as_json() {
    let sandbox = with_inputs(json!([]), "$(var.shared)$");
    let resource = |name: &str| {
        let variables = format!("variables: [{{name: shared, valueType: {name}}}]");
        format!("{{name: {name}, {variables}, {}}}", files("site"))
    };
    let resources = format!("resources: [{}, {}]", resource("json"), resource("text"));
    sandbox.write("t.yaml", spec("EnvironmentTemplate", "stack", &resources));
    new_with(&sandbox, "mine", &[r#"shared="\u0024(secret.db)$""#.to_owned()]).exits(0);
    sandbox.sync().exits(0);
    for resource in ["json", "text"] {
        let applied = sandbox.applied(&format!("mine/{resource}/f")).unwrap();
        assert!(applied.contains("(secret.db)$"), "{applied}");
    }
}

#[test]
fn selectors_and_choices_reach_the_resource() {
    let sandbox = with_inputs(json!([]), "$(var.machine)$ $(var.zones[1])$");
    let plans = json!({
        "type": "restricted_key_values",
        "restrictedKeyValues": {"Small": "t3.micro", "Large": "m5.large"},
        "selectors": ["resource.site.machine"],
    });
    let zones = json!({"type": "restricted", "restrictedValues": ["a", "b", "c"], "multiSelect": true});
    let variables = json!([
        {"name": "plan", "options": {"required": true, "override": plans}},
        {"name": "zones", "valueType": "json", "options": {"required": true, "override": zones}},
    ]);
    let site = spec(
        "ResourceTemplate",
        "site",
        &format!("variables: [{{name: machine}}, {{name: zones}}], {}", files("site")),
    );
    let stack = json!({"variables": variables, "resources": [{"name": "site"}]});
    sandbox
        .write("t.yaml", site)
        .write("stack.yaml", document("EnvironmentTemplate", "stack", stack))
        .commit();
    let missing = "`plan` (one of: Large, Small), `zones` (a JSON list of: a, b, c)";
    assert_refuses(&sandbox, "mine --template stack", missing);
    assert_refuses(
        &sandbox,
        r#"mine --template stack --set plan=Large --set zones=["a","d"]"#,
        "not allowed",
    );
    assert_refuses(&sandbox, "mine --template stack --set machine=x", "no input `machine`");
    sandbox
        .run(r#"new mine --template stack --set plan=Large --set zones=["a","c"]"#)
        .exits(0);
    sandbox.sync().exits(0);
    assert_eq!(sandbox.applied("mine/site/f").unwrap(), "m5.large c");
}

#[test]
fn the_stage_and_the_target_are_checked_and_the_file_goes_beside_the_others() {
    let sandbox = with_inputs(json!([]), "$(target.name)$");
    sandbox
        .configure("stages: [{name: test, branch: test}, {name: live, branch: main}]")
        .write("eu.yaml", spec("Target", "eu", "connection: default"))
        .write("envs/old.yaml", files_env("old", "site", "stage: live, target: eu,"))
        .commit();
    sandbox.git("branch test");
    assert_refuses(&sandbox, "mine --template stack", "use one of: test, live");
    assert_refuses(
        &sandbox,
        "mine --template stack --stage live --target america",
        "known here: eu",
    );
    sandbox
        .run("new mine --template stack --stage live --target eu")
        .exits(0)
        .says("envs/mine.yaml");
    assert_eq!(sandbox.sync().exits(0).env("mine")["stage"], "live");
    assert_eq!(sandbox.applied("mine/site/f").unwrap(), "eu");
}
