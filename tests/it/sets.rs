//! Tests of EnvironmentSets.

use crate::sandbox::*;

const APPS_AND_TIERS: &str = "app: {directories: [apps/*]}, tier: {list: [staging, prod]}";

/// Returns a set of files environments named `APP-TIER`. `more` and `more_in_spec` have keys that end with a comma.
fn set(each: &str, more: &str, more_in_spec: &str) -> String {
    let resources = format!("resources: [{{name: app, {}}}]", files("$(each.app.path)$"));
    let environment =
        format!("metadata: {{name: $(each.app.name)$-$(each.tier.name)$}}, spec: {{{more_in_spec} {resources}}}");
    spec(
        "EnvironmentSet",
        "apps",
        &format!("each: {{{each}}}, {more} environment: {{{environment}}}"),
    )
}

fn fleet(more: &str, more_in_spec: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("apps/web/a", "web").write("apps/api/a", "api");
    sandbox.write("set.yaml", set(APPS_AND_TIERS, more, more_in_spec));
    sandbox
}

#[test]
fn a_set_makes_an_environment_for_each_combination_and_a_removal_waits() {
    let sandbox = fleet("exclude: [{app: api, tier: stag*}],", "deletionPolicy: destroy,");
    assert_eq!(
        sandbox.sync().exits(0).states(),
        ["api-prod success", "web-prod success", "web-staging success"]
    );
    sandbox.assert_settled();
    assert_eq!(
        sandbox.write("apps/api/a", "two").sync().exits(0).changes(),
        ["update a"]
    );

    let sandbox = fleet("", "");
    sandbox.sync().exits(0);
    sandbox.remove("apps/api").sync().exits(3);
    assert_eq!(sandbox.applied("api-prod/app/a").unwrap(), "api");
}

#[test]
fn a_generator_that_fails_or_finds_nothing_removes_nothing() {
    let sandbox = fleet("", "deletionPolicy: destroy,");
    sandbox.write("other.yaml", files_env("other", "tiers", ""));
    sandbox.write("tiers/all.yml", "[{name: staging}, {name: prod}]");
    sandbox.edit("set.yaml", "list: [staging, prod]", "files: [tiers/*.yml]");
    sandbox.sync().exits(0);
    for broken in ["[{name: staging", "", "[]", "[staging]", "[{nmae: x, name: null}]"] {
        sandbox.write("tiers/all.yml", broken).sync().exits(1);
        assert_eq!(sandbox.applied("web-prod/app/a").unwrap(), "web", "{broken}");
    }
    sandbox.write("tiers/all.yml", "[{name: staging}, {name: prod}]");
    sandbox
        .remove("apps")
        .sync()
        .exits(1)
        .says("no folder matches `apps/*`");
    assert_eq!(sandbox.applied("web-prod/app/a").unwrap(), "web");
}

#[test]
fn moving_an_environment_into_or_out_of_a_set_changes_nothing() {
    let sandbox = Sandbox::new();
    let by_hand = files_env("web-prod", "apps/web", "");
    sandbox
        .write("apps/web/a", "web")
        .write("envs.yaml", &by_hand)
        .sync()
        .exits(0);
    let as_set = set("app: {directories: [apps/*]}, tier: {list: [prod]}", "", "");
    for text in [&as_set, &by_hand] {
        let out = sandbox.write("envs.yaml", text).sync().exits(0);
        assert_eq!((out.states(), out.changes()), (vec!["web-prod success".into()], vec![]));
    }
    sandbox.write("set.yaml", as_set).sync().exits(1).says("web-prod");
}

#[test]
fn an_error_points_at_the_set_and_names_the_combination() {
    let sandbox = fleet("", "variables: [{name: size, value: $(each.tier.size)$}],");
    sandbox.edit(
        "set.yaml",
        "[staging, prod]",
        "[{name: staging, size: 1}, {name: prod}]",
    );
    let out = sandbox.run("validate").exits(1);
    out.says("set.yaml:5")
        .says("app=apps/web, tier=prod")
        .says("`each.tier` has no `size`");
}

#[test]
fn a_set_past_the_limit_is_refused_before_it_is_expanded() {
    let hundred: Vec<String> = (0..100).map(|number| format!("n{number}")).collect();
    let list = format!("{{list: [{}]}}", hundred.join(", "));
    let each = format!("{APPS_AND_TIERS}, a: {list}, b: {list}, c: {list}, d: {list}, e: {list}");
    let sandbox = fleet("", "");
    sandbox.write("set.yaml", set(&each, "", ""));
    sandbox.run("validate").exits(1).says("more than 10000 combinations");
}

#[test]
fn an_items_text_cannot_become_yaml_structure() {
    let sandbox = fleet("", "variables: [{name: note, value: 'is $(each.tier.note)$'}],");
    let item = r#"[{name: prod, note: "x'}], deletionPolicy: destroy #\n1.10"}]"#;
    sandbox.edit("set.yaml", "[staging, prod]", item);
    sandbox.write("apps/web/a", "$(var.note)$").sync().exits(0);
    assert_eq!(
        sandbox.applied("web-prod/app/a").unwrap(),
        "is x'}], deletionPolicy: destroy #\n1.10"
    );
}

#[test]
fn targets_are_items() {
    let sandbox = fleet("", "");
    let target = |name: &str, tags: &str| spec("Target", name, &format!("tags: [{tags}]"));
    sandbox.write("targets.yaml", target("east", "live") + &target("lab", ""));
    sandbox.edit("set.yaml", "list: [staging, prod]", "targets: {tags: [live]}");
    assert_eq!(
        sandbox.sync().exits(0).states(),
        ["api-east success", "web-east success"]
    );
}

#[test]
fn promote_writes_to_the_list_entry_or_the_file_that_the_value_came_from() {
    let in_spec = "variables: [{name: image, value: 'shop:$(each.tier.tag)$'}], promotion: {variables: [image]},";
    let tiers = "[{name: staging, tag: '1.10'}, {name: prod, tag: '1.9'}]";
    let sandbox = fleet("promoteAlong: tier,", in_spec);
    sandbox.remove("apps/api").write("apps/web/a", "$(var.image)$");
    sandbox
        .edit("set.yaml", "[staging, prod]", &tiers.replace("1.10", "1.9"))
        .sync()
        .exits(0);
    sandbox
        .edit("set.yaml", "staging, tag: '1.9'", "staging, tag: '1.10'")
        .sync()
        .exits(0);
    sandbox.run("promote web-prod").exits(0);
    assert!(sandbox.read("set.yaml").contains(&tiers.replace("1.9", "1.10")));
    sandbox.sync().exits(0);
    assert_eq!(sandbox.applied("web-prod/app/a").unwrap(), "shop:1.10");

    let in_spec =
        "variables: [{name: image, value: '$(each.app.images[each.tier.name])$'}], promotion: {variables: [image]},";
    let sandbox = Sandbox::new();
    let each = "app: {files: [config/*.yaml]}, tier: {list: [staging, prod]}";
    sandbox.write("set.yaml", set(each, "promoteAlong: tier,", in_spec));
    let config =
        |staging: &str, prod: &str| format!("path: site\nimages:\n  staging: {staging} # new\n  prod: {prod}\n");
    sandbox
        .write("site/a", "$(var.image)$")
        .write("config/web.yaml", config("a1", "a1"))
        .sync()
        .exits(0);
    sandbox.write("config/web.yaml", config("a2", "a1")).sync().exits(0);
    sandbox.run("promote web-prod").exits(0);
    assert_eq!(sandbox.read("config/web.yaml"), config("a2", "a2"));
}
