//! Tests of how Heat Orchestration Templates (HOT) are checked and planned offline, without a Heat server.

use super::*;

const STACK: &str = "heat_template_version: 2016-10-14
parameters:
  size: {type: number, default: 2, constraints: [{range: {min: 1, max: 4}, description: Four is all that fits.}]}
  protocol: {type: string, default: HTTP}
  admin: {type: string, hidden: true, default: hidden-default}
resources:
  zone:
    type: Rackspace::Cloud::DNS
    properties: {name: example.com, emailAddress: a@example.com}
  lb:
    type: Rackspace::Cloud::LoadBalancer
    properties:
      port: '80'
      protocol: {get_param: protocol}
      virtualIps: [{type: PUBLIC, ipVersion: IPV4}]
      errorPage: {get_file: lib/page.html}
      nodes: []
  web:
    type: lib/web.yaml
    properties: {zone: {get_resource: zone}, admin: {get_param: admin}}
outputs:
  ip: {value: {get_attr: [lb, PublicIp]}}
";

const WEB: &str = "heat_template_version: 2016-10-14
parameters: {zone: {type: string}, admin: {type: string}}
resources:
  server:
    type: OS::Nova::Server
    properties: {user_data: {get_file: ../../boot.sh}}
  hook:
    type: Rackspace::AutoScale::WebHook
    properties: {name: {get_param: admin}, policy: {get_param: zone}}
";

fn written() -> Sandbox {
    let sandbox = Sandbox::new();
    declare(&sandbox, "heat", json!({}), json!({}));
    sandbox
        .write("r/stack.yaml", STACK)
        .write("r/lib/web.yaml", WEB)
        .write("r/lib/page.html", "sorry")
        .write("boot.sh", "one");
    sandbox
}

fn faults(out: &Out) -> Vec<String> {
    let all = out.report()["diagnostics"].as_array().unwrap().clone();
    let errors = all.iter().filter(|one| one["severity"] == "error");
    errors
        .map(|one| {
            format!(
                "{} {}:{}",
                one["code"].as_str().unwrap(),
                one["file"].as_str().unwrap(),
                one["line"]
            )
        })
        .collect()
}

#[test]
fn a_mistake_in_a_template_has_its_file_and_line() {
    let sandbox = written();
    sandbox.run("validate").exits(0).says("no schema for OS::Nova::Server");
    for (file, from, to, fault) in [
        (
            "r/stack.yaml",
            "port: '80'",
            "port: eighty",
            "wrong-type r/stack.yaml:13",
        ),
        (
            "r/stack.yaml",
            "type: PUBLIC",
            "type: OPEN",
            "invalid-value r/stack.yaml:15",
        ),
        (
            "r/stack.yaml",
            "nodes: []",
            "nodes: []\n      httpsRedirect: true",
            "invalid-value r/stack.yaml:18",
        ),
        ("r/stack.yaml", "errorPage", "erorPage", "unknown-key r/stack.yaml:16"),
        (
            "r/stack.yaml",
            "get_param: protocol",
            "get_param: protcol",
            "unknown-reference r/stack.yaml:14",
        ),
        (
            "r/stack.yaml",
            "get_resource: zone",
            "get_resource: zoen",
            "unknown-reference r/stack.yaml:20",
        ),
        (
            "r/stack.yaml",
            "PublicIp",
            "PublicIP",
            "unknown-reference r/stack.yaml:22",
        ),
        (
            "r/stack.yaml",
            "type: lib/web.yaml",
            "type: lib/web.yaml\n    depends_on: [db]",
            "unknown-reference r/stack.yaml:20",
        ),
        (
            "r/stack.yaml",
            "type: lib/web.yaml",
            "type: https://example.com/web.yaml",
            "unsupported r/stack.yaml:19",
        ),
        (
            "r/stack.yaml",
            "lib/page.html",
            "../../page.html",
            "path-outside r/stack.yaml:16",
        ),
        (
            "r/stack.yaml",
            "name: example.com",
            "name: {get_resource: web}",
            "cycle r/stack.yaml:6",
        ),
        (
            "r/stack.yaml",
            "zone: {get_resource: zone}, ",
            "",
            "missing-key r/stack.yaml:20",
        ),
        (
            "r/stack.yaml",
            "hidden-default",
            "hidden-default, constraints: [{length: {max: 3}}]",
            "invalid-value r/stack.yaml:5",
        ),
        (
            "r/stack.yaml",
            "{get_param: protocol}",
            "{Ref: protocol}",
            "invalid-template r/stack.yaml:14",
        ),
        (
            "r/stack.yaml",
            "2016-10-14",
            "2016-10-15",
            "invalid-value r/stack.yaml:1",
        ),
        ("r/stack.yaml", "  lb:", "\tlb:", "yaml-tab r/stack.yaml:10"),
        (
            "r/lib/web.yaml",
            "../../boot.sh",
            "boot.sh",
            "missing-file r/lib/web.yaml:6",
        ),
        (
            "r/lib/web.yaml",
            "OS::Nova::Server",
            "web.yaml",
            "cycle r/lib/web.yaml:5",
        ),
    ] {
        let before = sandbox.read(file);
        assert_eq!(
            faults(&sandbox.edit(file, from, to).json("validate").exits(1)),
            [fault],
            "{to}"
        );
        sandbox.write(file, before);
    }
    sandbox.assert_never_shown("hidden-default");
    sandbox
        .edit("r/stack.yaml", "port: '80'", "port: [80]")
        .run("validate --schema-only r/stack.yaml")
        .exits(1)
        .says("stack.yaml:13");
}

#[test]
fn variables_and_environment_files_are_held_to_the_parameters() {
    let sandbox = written();
    declare(&sandbox, "heat", json!({}), json!({"size": "5"}))
        .run("validate")
        .exits(1)
        .says("at most 4")
        .says("Four is all");
    let out = declare(&sandbox, "heat", json!({}), json!({"protocol": "HTPP"}))
        .json("validate")
        .exits(1);
    assert_eq!(faults(&out), ["invalid-value r/stack.yaml:14"]);
    declare(&sandbox, "heat", json!({}), json!({"sise": "3"}))
        .run("validate")
        .says("`sise` reaches no resource");
    let options = json!({"environmentFiles": ["env/all.yaml", "env/$(environment.name)$.yaml"]});
    declare(&sandbox, "heat", options, json!({"size": "4"}));
    sandbox.write(
        "r/env/all.yaml",
        "parameters: {size: 1, protocol: FTP, admin: from-a-file}",
    );
    sandbox.write("r/env/a.yaml", "parameters: {protocol: HTTPS}");
    sandbox
        .run("render --env a")
        .exits(0)
        .says("size: \"4\"")
        .says("protocol: HTTPS");
    assert_eq!(
        faults(&sandbox.edit("r/env/all.yaml", "size: 1", "sise: 1").json("validate")),
        ["unknown-reference r/env/all.yaml:1"]
    );
    sandbox.assert_never_shown("from-a-file");
    sandbox.edit("r/stack.yaml", ", default: HTTP", "");
    declare(&sandbox, "heat", json!({}), json!({}))
        .run("validate")
        .exits(1)
        .says("`protocol` has no value");
    let group =
        "resources:\n  g: {type: OS::Heat::ResourceGroup, properties: {resource_def: {type: {get_param: protocol}}}}";
    sandbox.edit("r/stack.yaml", "resources:", group);
    declare(&sandbox, "heat", json!({}), json!({"protocol": "x.yaml"}))
        .run("validate")
        .exits(1)
        .says("named by a parameter")
        .says("; and resource `lb`");
}

#[test]
fn an_offline_plan_names_what_is_replaced_and_why() {
    let sandbox = written();
    sandbox.commit();
    let plan = || sandbox.json("plan --offline --base HEAD").exits(0);
    sandbox
        .edit("r/stack.yaml", "port: '80'", "port: 80")
        .write("r/lib/page.html", "so sorry");
    assert_eq!(plan().changes(), ["update stack/a-r/lb"]);
    assert!(plan().diff("stack/a-r/lb").contains("+  errorPage: so sorry"));
    sandbox.commit();

    let out = sandbox
        .edit("r/stack.yaml", "name: example.com", "name: example.org")
        .json("plan --offline --base HEAD");
    assert_eq!(
        out.changes(),
        [
            "update stack/a-r/web",
            "replace stack/a-r/web/hook",
            "replace stack/a-r/zone"
        ]
    );
    assert!(out.diff("stack/a-r/zone").starts_with("@@ replaced because of name @@"));
    assert!(
        out.diff("stack/a-r/web/hook")
            .starts_with("@@ replaced because of policy @@")
    );
    sandbox.commit();

    let out = sandbox.write("boot.sh", "two").json("plan --offline --base HEAD");
    assert!(
        out.diff("stack/a-r/web/server")
            .starts_with("@@ replaced because of user_data @@")
    );
    let out =
        declare(&sandbox, "heat", json!({}), json!({"admin": "new-hidden-value"})).json("plan --offline --base HEAD");
    assert!(
        out.diff("stack/a-r").contains("+  admin: (sensitive, changed)"),
        "{}",
        out.stdout
    );
    ["hidden-default", "new-hidden-value"]
        .iter()
        .for_each(|secret| sandbox.assert_never_shown(secret));
}

#[test]
fn init_finds_templates_and_the_example_is_valid() {
    let sandbox = Sandbox::new();
    sandbox
        .copy_example()
        .run("validate services")
        .exits(1)
        .says("no connection `cloud`");
    sandbox.configure("connections: {cloud: {}, rancher: {}, hcp: {}}\nsecrets: {registry_password: {env: P}}");
    sandbox
        .run("validate services")
        .exits(0)
        .says("3 specs checked: 0 errors, 0 warnings");
    let sandbox = written();
    sandbox
        .remove("a.yaml")
        .write(
            "k/c.yaml",
            "rancher_kubernetes_engine_config: {network: {plugin: canal}}",
        )
        .run("init")
        .exits(0);
    assert!(
        sandbox.read("trueup/r.yaml").contains("provider: heat")
            && sandbox.read("trueup/k.yaml").contains("provider: rancher")
    );
    sandbox.run("validate").exits(0).says("2 specs checked");
}
