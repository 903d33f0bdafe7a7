//! Tests of variables and other values, and of the graph that they flow through.

use serde_json::json;

use crate::sandbox::*;

/// Renders an Environment whose template uses a resource template with one file, `content`. The array has further spec
/// keys for each of the three.
fn stack(sandbox: &Sandbox, content: &str, [resource, template, environment]: [&str; 3]) -> Out {
    let specs = [
        spec("ResourceTemplate", "app", &format!("{}, {resource}", files("app"))),
        spec("EnvironmentTemplate", "shop", &format!("resources: [app], {template}")),
        spec("Environment", "a", &format!("template: shop, {environment}")),
    ];
    sandbox
        .write("all.yaml", specs.concat())
        .write("app/f", content)
        .json("render --env a")
}

fn rendered(out: Out) -> String {
    out.exits(0).env("a")["resources"][0]["objects"][0]["content"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn each_level_beats_those_below_and_render_says_which() {
    let sandbox = Sandbox::new();
    let set = |names: &str, value: &str| {
        format!(
            "variables: [{}]",
            names
                .chars()
                .map(|name| format!("{{name: {name}, value: {value}}}"))
                .collect::<Vec<_>>()
                .join(",")
        )
    };
    sandbox.write(
        "contexts.yaml",
        spec("ConfigContext", "base", &set("abcde", "1")) + &spec("ConfigContext", "for-a", &set("cde", "3")),
    );
    let levels = [
        format!("contexts: [base], {}", set("bcde", "2")),
        format!("contexts: ['for-$(environment.name)$'], {}", set("de", "4")),
        set("e", "5"),
    ];
    let out = stack(
        &sandbox,
        "$(var.a)$$(var.b)$$(var.c)$$(var.d)$$(var.e)$",
        [&levels[0], &levels[1], &levels[2]],
    );
    assert_eq!(rendered(out), "12345");
    sandbox
        .run("render --env a --explain")
        .says("c = \"3\", from ConfigContext `for-a`")
        .says("e = \"5\", from Environment `a`");
}

#[test]
fn a_weaker_levels_rules_bind_the_stronger() {
    let sandbox = Sandbox::new();
    let restricted = "override: {type: restricted, restrictedValues: [a, b]}";
    let several = "override: {type: restricted, restrictedValues: [a, b], multiSelect: true}";
    let by_key = "override: {type: restricted_key_values, restrictedKeyValues: {small: t3.micro}}";
    for (options, value, expected) in [
        ("override: {type: notallowed}", "b", Err("override-not-allowed")),
        (restricted, "b", Ok("b")),
        (restricted, "c", Err("override-restricted")),
        (restricted, "$(environment.project.name)$", Err("override-restricted")),
        (several, "[\"a\",\"b\"]", Ok("[\"a\",\"b\"]")),
        (several, "[\"a\",\"c\"]", Err("override-restricted")),
        (by_key, "small", Ok("t3.micro")),
        (by_key, "large", Err("override-restricted")),
        ("sensitive: true", "hidden", Ok("(sensitive)")),
    ] {
        let resource = format!("variables: [{{name: x, value: a, options: {{{options}}}}}]");
        let environment =
            format!("variables: [{{name: x, value: '{value}', options: {{override: {{type: allowed}}}}}}]");
        let out = stack(&sandbox, "$(var.x)$", [&resource, "", &environment]);
        match expected {
            Ok(content) => assert_eq!(rendered(out), content),
            Err(code) => assert_eq!(out.exits(1).errors(), [code], "{options} {value}"),
        }
    }
}

#[test]
fn mistakes_in_values_are_named() {
    let sandbox = Sandbox::new();
    for (levels, code) in [
        (
            ["variables: [{name: x, options: {required: true}}]", "", ""],
            "required-variable",
        ),
        (
            [
                "variables: [{name: x, value: a}]",
                "",
                "variables: [{name: z, value: b}]",
            ],
            "unused-variable",
        ),
        (["", "", ""], "unknown-variable"),
        (
            [
                "variables: [{name: x, value: a}]",
                "variables: [{name: l, value: b, options: {selectors: [resource.app.z]}}]",
                "",
            ],
            "unused-variable",
        ),
        (["contexts: [nothing]", "", ""], "unknown-reference"),
        (
            ["variables: [{name: x, valueType: json, value: '{a'}]", "", ""],
            "invalid-value",
        ),
        (
            [
                "variables: [{name: x, value: '$(var.z)$'}, {name: z, value: '$(var.x)$'}]",
                "",
                "",
            ],
            "cycle",
        ),
        (
            [
                "variables: [{name: x, value: '$(resource.db.output.a.value)$'}]",
                "",
                "",
            ],
            "unknown-reference",
        ),
        (
            ["variables: [{name: x, value: '$(environment.labels.tier)$'}]", "", ""],
            "unknown-reference",
        ),
    ] {
        assert_eq!(
            stack(&sandbox, "$(var.x)$", levels).exits(1).errors(),
            [code],
            "{levels:?}"
        );
    }
}

#[test]
fn typed_values_and_selectors_reach_a_resource() {
    let sandbox = Sandbox::new();
    let resource =
        "variables: [{name: size, valueType: json, value: '1'}, {name: tags, valueType: hcl, value: '{ a = [true] }'}]";
    let template = "variables: [{name: App Size, options: {override: {selectors: ['resource.*.size']}}}]";
    let out = stack(
        &sandbox,
        "$(var.size > 2 && var.tags.a[0])$",
        [resource, template, "variables: [{name: App Size, value: 3}]"],
    );
    assert_eq!(rendered(out), "true");
}

#[test]
fn an_immutable_value_cannot_change_once_applied() {
    let sandbox = Sandbox::new();
    stack(
        &sandbox,
        "$(var.x)$",
        [
            "variables: [{name: x, options: {immutable: true}}]",
            "",
            "variables: [{name: x, value: one}]",
        ],
    );
    sandbox.sync().exits(0);
    sandbox
        .edit("all.yaml", "value: one", "value: two")
        .sync()
        .exits(1)
        .says("`x` is immutable");
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
}

#[test]
fn outputs_cross_resources_and_environments() {
    let sandbox = Sandbox::new();
    let entries = format!(
        "{{name: net, kind: resource}}, {{name: base, kind: environment}}, {{name: app, {}}}",
        files("app")
    );
    let specs = [
        spec("Resource", "net", "variables: [{name: cidr, value: 10.0.0.0/8}]"),
        spec("Environment", "a", &format!("resources: [{entries}]")),
        files_env("base", "base", "approval: always,"),
    ];
    sandbox.write("all.yaml", specs.concat()).write("base/f", "");
    sandbox.write(
        "app/f",
        "$(resource.net.output.cidr.value)$ $(resource.base.resource.app.output.path.value)$",
    );
    let expected = format!("10.0.0.0/8 {}", sandbox.path("files/default/base/app").display());
    sandbox.run("plan").exits(0).says(&expected);
    assert_eq!(
        sandbox
            .sync()
            .exits(3)
            .says("waiting for the environment `base`")
            .states(),
        ["a waiting", "base waiting"]
    );
    sandbox.run("sync --yes").exits(0);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), expected);
    sandbox
        .edit("all.yaml", "approval: always,", "dependsOn: [a],")
        .run("validate")
        .exits(1)
        .says("a -> base -> a");
}

#[test]
fn a_dedicated_resource_has_an_instance_for_each_workload() {
    let sandbox = Sandbox::new();
    let dedicated = |name: &str| {
        format!(
            "{{name: {name}, resourceOptions: {{dedicated: true}}, {}}}",
            files(name)
        )
    };
    sandbox.write(
        "a.yaml",
        spec(
            "Environment",
            "a",
            &format!(
                "workloads: [web, api], resources: [{}, {}]",
                dedicated("db"),
                dedicated("app")
            ),
        ),
    );
    sandbox
        .write("db/f", "$(workload.name)$")
        .write("app/f", "$(resource.db.output.path.value)$")
        .sync()
        .exits(0);
    assert_eq!(sandbox.applied("a/db@api/f").unwrap(), "api");
    assert!(sandbox.applied("a/app@web/f").unwrap().ends_with("/a/db@web"));
    assert_eq!(
        sandbox.edit("a.yaml", "web, api", "web").sync().exits(0).changes(),
        ["delete f", "delete f"]
    );
    sandbox
        .write("db/f", "$(resource.app.output.path.value)$")
        .run("validate")
        .exits(1)
        .says("app -> db -> app");
}

#[test]
fn a_resource_shows_its_templates_status_message() {
    let sandbox = Sandbox::new();
    let messages = "annotations: {eaas.envmgmt.io/waiting: 'ask $(environment.name)$', eaas.envmgmt.io/success: 'in $(resource.app.output.path.value)$'}";
    sandbox.write(
        "a.yaml",
        files_env("a", "app", "approval: always,").replace("{name: app,", &format!("{{name: app, {messages},")),
    );
    sandbox.write("app/f", "").sync().exits(3).says("ask a: needs approval");
    let message = &sandbox.json("sync --yes").exits(0).env("a")["resources"][0]["message"];
    assert_eq!(
        *message,
        json!(format!("in {}", sandbox.path("files/default/a/app").display()))
    );
}

#[test]
fn another_project_may_use_only_what_is_shared_and_active() {
    let sandbox = Sandbox::new();
    sandbox
        .write("app/f", "")
        .write("env.yaml", spec("Environment", "shop/a", "resources: [app]"));
    for (more, errors) in [
        ("", &["not-shared"][..]),
        ("versionState: draft, SHARING", &["version-draft"]),
        ("SHARING", &[]),
    ] {
        let more = more.replace("SHARING", "sharing: {enabled: true, projects: [shop]}");
        sandbox.write(
            "app.yaml",
            spec(
                "ResourceTemplate",
                "platform/app",
                &format!("version: v1, {}, {more}", files("app")),
            ),
        );
        assert_eq!(sandbox.json("validate").errors(), errors);
    }
    sandbox
        .write(
            "projects.yaml",
            spec("Project", "platform", "") + &spec("Project", "shops", ""),
        )
        .run("validate")
        .exits(1)
        .says("did you mean `shops`?");
}

#[test]
fn policies_cover_specs_and_rendered_objects() {
    let sandbox = Sandbox::new();
    let resources = "resources: [{name: app, provider: kubernetes, repositoryOptions: {directoryPath: app}}]";
    sandbox.write(
        "a.yaml",
        spec(
            "Environment",
            "a",
            &format!("variables: [{{name: n, valueType: json, value: 1}}], {resources}"),
        ),
    );
    sandbox.write(
        "app/d.yaml",
        "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: d}\nspec:\n  selector: {}\n  template: {}\n  replicas: $(var.n)$\n",
    );
    let over_specs = spec(
        "Policy",
        "drift",
        "severity: warning, match: {kinds: [Environment]}, schema: {properties: {spec: {required: [drift]}}}",
    );
    let rule = "match: {kinds: [Deployment]}, message: run two, schema: {properties: {spec: {properties: {replicas: {minimum: 2}}}}}";
    sandbox.write("policies.yaml", over_specs + &spec("Policy", "ha", rule));
    sandbox
        .run("validate")
        .exits(1)
        .says("warning[policy]: Policy `drift`")
        .says("apps/Deployment/d: Policy `ha`")
        .says("help: run two");
    sandbox.sync().exits(1).says("Policy `ha`");
    sandbox.edit("a.yaml", "value: 1", "value: 2").run("validate").exits(0);
    assert_eq!(
        sandbox
            .edit("policies.yaml", "severity: warning", "severity: error")
            .sync()
            .exits(1)
            .states(),
        ["a held"]
    );
}
