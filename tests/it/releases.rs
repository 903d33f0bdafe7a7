//! Tests of the direction of a promotion, and of what the API says about releases and template versions.

use serde_json::{Value, json};

use crate::sandbox::*;
use crate::self_service::{OTHER, OWNER, two_projects};
use crate::serving::{Served, listening};

/// Writes `stg` and `prod` with these tags. `prod` is promoted after `stg` has run a tag for `soak`.
fn declare<'a>(sandbox: &'a Sandbox, [early, late]: [&str; 2], soak: &str) -> &'a Sandbox {
    let tag = |tag: &str| format!("variables: [{{name: tag, value: {tag}}}],");
    let promotion = format!("promotion: {{after: [stg], variables: [tag], soak: {soak}}},");
    sandbox
        .write("app/f", "$(var.tag)$")
        .write("stg.yaml", files_env("stg", "app", &tag(early)))
        .write("prod.yaml", files_env("prod", "app", &(tag(late) + &promotion)))
}

/// Starts a daemon whose two environments run `t1`.
fn on_t1() -> (Sandbox, Served) {
    let sandbox = Sandbox::new();
    sandbox.configure(&listening(&sandbox, ""));
    declare(&sandbox, ["t1", "t1"], "0s").sync().exits(0);
    let served = Served::start(&sandbox);
    (sandbox, served)
}

/// Returns the step of a tag's release in an environment, or null if there is none.
pub fn step(served: &Served, label: &str, env: &str) -> Value {
    let report = served.get("releases").json();
    let releases = report["pipelines"][0]["releases"].as_array().into_iter().flatten();
    let mut steps = releases
        .filter(|release| release["label"] == label)
        .flat_map(|release| release["steps"].as_array().unwrap());
    steps.find(|step| step["name"] == env).cloned().unwrap_or_default()
}

fn time(value: &Value) -> chrono::DateTime<chrono::Utc> {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn promote_never_goes_back_but_overwrites_a_value_that_never_ran() {
    let sandbox = Sandbox::new();
    declare(&sandbox, ["t1", "t1"], "0s").sync().exits(0);
    std::thread::sleep(std::time::Duration::from_millis(3100));
    declare(&sandbox, ["t2", "t2"], "3s").sync();
    sandbox.run("promote prod").exits(0);
    assert_eq!(sandbox.git("status --porcelain"), "");

    // The earlier environment declares `t3`, but has not run it yet.
    declare(&sandbox, ["t3", "t3"], "0s").edit("stg.yaml", "spec: {", "spec: {approval: always, ");
    sandbox.sync().exits(3);
    sandbox.run("promote prod").exits(0).says("declares a newer release");
    assert_eq!(sandbox.git("status --porcelain"), "");

    sandbox.edit("prod.yaml", "t3", "typo").sync().exits(3);
    sandbox.run("promote prod").exits(0).says("tag typo -> t2");
}

#[test]
fn a_release_soaks_and_is_then_ready() {
    let (sandbox, served) = on_t1();
    declare(&sandbox, ["t2", "t1"], "1h").sync().exits(0);
    let soaking = step(&served, "tag=t2", "prod");
    assert_eq!(soaking["state"], "soaking");
    assert_eq!((time(&soaking["until"]) - time(&soaking["since"])).num_minutes(), 60);
    assert_eq!(step(&served, "tag=t1", "prod")["state"], "running");

    declare(&sandbox, ["t2", "t1"], "0s").sync().exits(0);
    assert_eq!(step(&served, "tag=t2", "prod")["state"], "ready");
    declare(&sandbox, ["t2", "t2"], "0s").sync().exits(0);
    assert_eq!(step(&served, "tag=t2", "prod")["state"], "running");
    assert_eq!(step(&served, "tag=t1", "prod")["state"], "past");
}

#[test]
fn a_rollback_ends_one_release_and_starts_the_other_again() {
    let (sandbox, served) = on_t1();
    declare(&sandbox, ["t2", "t1"], "0s").sync().exits(0);
    sandbox.run("rollback stg").exits(0);
    eventually("it is rolled back", || {
        step(&served, "tag=t1", "stg")["state"] == "running"
    });
    let (restored, undone) = (step(&served, "tag=t1", "stg"), step(&served, "tag=t2", "stg"));
    assert_eq!(undone["state"], "failed");
    assert!(restored["until"].is_null(), "{restored}");
    let times = [&undone["since"], &undone["until"], &restored["since"]].map(time);
    assert!(times.is_sorted(), "{undone} {restored}");
    assert!(step(&served, "tag=t2", "prod").is_null());
}

#[test]
fn a_suspension_and_a_typo_keep_the_pipeline() {
    let (sandbox, served) = on_t1();
    sandbox.run("suspend prod").exits(0);
    assert_eq!(step(&served, "tag=t1", "prod")["state"], "suspended");
    sandbox.run("resume prod").exits(0);
    for file in ["prod.yaml", "stg.yaml"] {
        declare(&sandbox, ["t1", "t1"], "0s")
            .edit(file, "resources:", "resorces:")
            .sync()
            .exits(1);
        for env in ["stg", "prod"] {
            assert_eq!(step(&served, "tag=t1", env)["state"], "running", "{file} {env}");
        }
    }
}

#[test]
fn a_half_applied_environment_is_not_said_to_run_its_old_release() {
    let sandbox = Sandbox::new();
    let script = json!({"script": "test $TAG = t1", "envVars": {"TAG": "$(var.tag)$"}});
    let task = json!({"name": "check", "options": {"script": script}});
    let options = json!({"custom": {"tasks": [task]}});
    let check = format!("{{name: check, dependsOn: [app], provider: custom, providerOptions: {options}}}");
    declare(&sandbox, ["t1", "t1"], "0s")
        .edit("stg.yaml", "resources: [", &format!("resources: [{check}, "))
        .configure(&listening(&sandbox, ""))
        .sync()
        .exits(0);
    sandbox.edit("stg.yaml", "value: t1", "value: t2").sync().exits(1);
    assert_eq!(sandbox.applied("stg/app/f").unwrap(), "t2");
    let served = Served::start(&sandbox);
    assert_eq!(step(&served, "tag=t1", "stg")["state"], "partial");
    assert!(step(&served, "tag=t2", "prod").is_null());
}

#[test]
fn versions_are_in_order_of_activation_and_say_who_is_behind() {
    let sandbox = Sandbox::new();
    sandbox
        .configure(&two_projects(&sandbox))
        .remove("stack.yaml")
        .write("app/f", "");
    let template = |version: &str, state: &str| {
        let sharing = "sharing: {enabled: true, projects: [blog]}";
        let keys = format!("version: {version}, versionState: {state}, {sharing}, {}", files("app"));
        sandbox.write("app.yaml", spec("ResourceTemplate", "shop/app", &keys));
    };
    let user = |name: &str, version: &str| {
        let resource = format!("{{name: app, template: shop/app, resourceOptions: {{version: {version}}}}}");
        spec("Environment", name, &format!("resources: [{resource}]"))
    };
    for version in ["v9", "v10", "b"] {
        template(version, "active");
        sandbox.sync().exits(0);
    }
    sandbox
        .write("mine.yaml", user("shop/mine", "v9"))
        .write("posts.yaml", user("blog/posts", "v10"))
        .sync()
        .exits(0);
    let served = Served::start(&sandbox);
    let reply = served.call(OWNER, "GET", "versions", "");
    let keys = ["version", "latest", "behind", "usedByOtherProjects"];
    let report = reply.json();
    let versions = report["versions"].as_array().unwrap();
    let rows: Vec<Value> = versions.iter().map(|view| json!(keys.map(|key| &view[key]))).collect();
    assert_eq!(
        json!(rows),
        json!([
            ["v9", null, true, null],
            ["v10", null, null, true],
            ["b", true, null, null]
        ])
    );
    assert!(versions.iter().map(|view| time(&view["activated"])).is_sorted());
    assert!(!reply.text().contains("posts") && !served.call(OTHER, "GET", "versions", "").text().contains("mine"));

    template("a", "draft");
    sandbox.sync().exits(0);
    let report = served.get("versions").json();
    let draft = &report["versions"][3];
    assert_eq!(json!([draft["version"], draft["activated"]]), json!(["a", null]));
    assert_eq!(report["versions"][1]["behind"], true, "{report}");
}
