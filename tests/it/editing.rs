//! Tests of the commands that write files.

use crate::sandbox::*;
use crate::versions::{template, user};

#[test]
fn bump_moves_references_keeps_layout_and_skips_names_in_use() {
    let sandbox = Sandbox::new();
    sandbox
        .copy_example()
        .write(
            "templates/site.yaml",
            sandbox.read("templates/site.yaml").replace('\n', "\r\n"),
        )
        .commit();
    sandbox.git("checkout -qb staging");
    sandbox
        .edit("templates/site.yaml", "version: v1", "version: v2")
        .commit();
    sandbox.git("checkout -q main");
    let before = ["site", "shop", "proxy"].map(|name| sandbox.read(&format!("templates/{name}.yaml")));
    sandbox
        .run("bump --changed")
        .exits(0)
        .says("no frozen template has changed");
    sandbox
        .write("sources/site/new.html", "")
        .run("bump --changed")
        .exits(0);
    assert_eq!(
        sandbox.read("templates/site.yaml"),
        before[0].replace("version: v1", "version: v3")
    );
    assert_eq!(
        sandbox.read("templates/shop.yaml"),
        before[1]
            .replacen("version: v1", "version: v2", 1)
            .replacen("version: v1", "version: v3", 1)
    );
    assert_eq!(sandbox.read("templates/proxy.yaml"), before[2]);
    sandbox.run("validate --base main").exits(0);
    // The environment template already has a version that is not frozen.
    assert!(!sandbox.run("bump proxy").exits(0).stdout.contains("`shop`: "));
    sandbox.run("bump prxy").exits(1).says("did you mean `proxy`?");
}

#[test]
fn promote_writes_the_newest_release_that_passed() {
    let sandbox = Sandbox::new();
    let tag = |tag: &str| format!("variables: [{{name: tag, value: '{tag}'}}]");
    sandbox
        .write("app.yaml", template("v1", &tag("0")))
        .write("app/f", "$(var.tag)$")
        .write("stg.yaml", user("stg", "latest", &tag("1.0")));
    let prod = user(
        "prod",
        "v1",
        &format!("promotion: {{after: [stg], variables: [tag]}}, {}", tag("1.0")),
    ) + "# keep me\n";
    sandbox.write("prod.yaml", &prod).sync().exits(0);
    sandbox.run("promote prod").exits(0).says("no newer release");
    sandbox.run("bump app").exits(0);
    sandbox.edit("stg.yaml", "1.0", "1.10").sync().exits(0);
    sandbox
        .edit("stg.yaml", "1.10", "unapproved")
        .edit("stg.yaml", "spec: {", "spec: {approval: always, ")
        .sync()
        .exits(3);
    sandbox.run("promote prod").exits(0).says("tag 1.0 -> 1.10");
    assert_eq!(
        sandbox.read("prod.yaml"),
        prod.replace("version: v1", "version: v2").replace("'1.0'", "'1.10'")
    );
    sandbox.sync().exits(3);
    assert_eq!(sandbox.applied("prod/app/f").unwrap(), "1.10");
    sandbox.run("versions").exits(0).says("latest").says("  prod, stg");
}

#[test]
fn init_writes_specs_that_validate_and_never_writes_twice() {
    let sandbox = Sandbox::new();
    let manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}";
    sandbox
        .write("plain/c.yaml", manifest)
        .write("plain/more/d.yaml", manifest.replace("c}", "d}"))
        .write("base/c.yaml", manifest.replace("c}", "base}"));
    sandbox
        .write("base/kustomization.yaml", "resources: [c.yaml]")
        .write("overlays/prod/kustomization.yaml", "resources: [../../base]");
    sandbox
        .write(
            "infra/main.tf",
            "variable \"size\" {}\nmodule \"m\" { source = \"../modules/m\" }",
        )
        .write("modules/m/main.tf", "");
    sandbox
        .write("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}")
        .write("chart/templates/c.yaml", manifest.replace("c}", "chart}"))
        .write("infra/a.auto.tfvars", "")
        .write("infra/prod.tfvars", "")
        .run("init")
        .exits(0)
        .says("`trueup state push infra infra FILE --repo .`");
    assert!(
        sandbox
            .read("trueup/infra.yaml")
            .contains("# providerOptions: {openTofu: {varFiles: [prod.tfvars]}}")
    );
    assert_eq!(
        sandbox.git("ls-files -o trueup"),
        "trueup/.schemas/Environment.json\ntrueup/chart.yaml\ntrueup/infra.yaml\ntrueup/overlays-prod.yaml\ntrueup/plain.yaml"
    );
    assert!(
        sandbox
            .read("trueup/plain.yaml")
            .starts_with("# yaml-language-server: $schema=.schemas/Environment.json\n")
    );
    sandbox
        .run("validate")
        .exits(0)
        .says("4 specs checked: 0 errors, 0 warnings");
    sandbox.run("init").exits(0).says("nothing new");

    let empty = Sandbox::new();
    empty.run("init").exits(0);
    empty
        .run("render --env hello")
        .exits(0)
        .says("greeting: Hello from hello");
}

#[test]
fn bump_finds_a_frozen_edit_that_is_already_on_the_trunk() {
    let sandbox = Sandbox::new();
    sandbox
        .write("app.yaml", template("v1", ""))
        .write("a.yaml", user("a", "latest", ""))
        .write("app/f", "one");
    assert_eq!(sandbox.json("plan --offline").exits(0).changes(), ["create f"]);
    sandbox.sync().exits(0);
    sandbox.write("app/f", "two").sync().exits(1);
    sandbox.run("bump --changed").exits(0).says("v1 -> v2");
    sandbox.run("sync").exits(1).says("has uncommitted changes");
    sandbox.sync().exits(0);
}

#[test]
fn init_gives_each_chart_its_own_release_name() {
    let sandbox = Sandbox::new();
    for name in ["one", "two"] {
        sandbox.write(
            &format!("{name}/Chart.yaml"),
            "{apiVersion: v2, name: c, version: 1.0.0}",
        );
    }
    sandbox.run("init").exits(0);
    for name in ["one", "two"] {
        let options = format!("providerOptions: {{kubernetes: {{helm: {{releaseName: {name}}}}}}}");
        assert!(sandbox.read(&format!("trueup/{name}.yaml")).contains(&options));
    }
}

#[test]
fn init_says_what_it_skips_and_leaves_another_tools_folders_to_import() {
    let sandbox = Sandbox::new();
    let config_map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}";
    let flux = "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: web}, \
                spec: {path: ./apps/web, targetNamespace: shop}}";
    sandbox
        .write("clusters/prod/web.yaml", flux)
        .write("apps/web/c.yaml", config_map);
    sandbox
        .write("mine/c.yaml", config_map)
        .write("modules/unused/main.tf", "");
    sandbox
        .write("live/prod/terragrunt.hcl", "")
        .write("live/prod/main.tf", "");
    sandbox.write(
        "common/Chart.yaml",
        "{apiVersion: v2, name: common, version: 1.0.0, type: library}",
    );
    sandbox
        .write("atlantis.yaml", "{version: 3, projects: [{dir: net}]}")
        .write("net/main.tf", "");
    sandbox
        .run("init")
        .exits(0)
        .says("trueup import")
        .says("`apps/web` is skipped: Flux may deploy it")
        .says("`clusters/prod` is skipped: `clusters/prod/web.yaml` has Flux's own objects")
        .says("`common` is skipped: it is a library chart")
        .says("`live/prod` is skipped: Terragrunt")
        .says("`modules/unused` is skipped")
        .says("`net` is skipped: Atlantis may deploy it");
    assert_eq!(
        sandbox.git("ls-files -o trueup"),
        "trueup/.schemas/Environment.json\ntrueup/mine.yaml"
    );
}
