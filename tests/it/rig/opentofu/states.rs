//! Tests moving state into and out of trueup, and a module's own backend.

use std::sync::{Arc, Mutex};

use super::*;
use crate::mock_server::{self, Answer};

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_state_moves_in_before_the_first_sync_and_out_again_and_has_versions() {
    let sandbox = with_tofu(Sandbox::new());
    fs::write(sandbox.world("main.tf"), marker(&sandbox, "1")).unwrap();
    output_of(
        Command::new("tofu")
            .args(["apply", "-auto-approve"])
            .current_dir(sandbox.world("")),
    );
    sandbox
        .write("a.yaml", env("a", "deletionPolicy: orphan,"))
        .write("module/main.tf", marker(&sandbox, "1"))
        .commit();
    sandbox
        .run("state push a infra ../world/main.tf")
        .exits(1)
        .says("this is not a state");
    sandbox.run("state push a infra ../world/terraform.tfstate").exits(0);
    assert_eq!((sandbox.json("sync").exits(0).changes().len(), made(&sandbox)), (0, 1));

    sandbox
        .write("module/more.tf", "resource \"terraform_data\" \"y\" {}")
        .sync()
        .exits(0);
    let old = fs::read_to_string(sandbox.world("terraform.tfstate")).unwrap();
    assert_eq!(
        sandbox.json("state versions a infra").report()["stateVersions"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(sandbox.run("state pull a infra --version 1").exits(0).stdout, old);
    sandbox
        .run("state push a infra ../world/terraform.tfstate")
        .exits(1)
        .says("is already");
    fs::write(
        sandbox.world("other"),
        old.replace("\"lineage\":\"", "\"lineage\":\"x")
            .replace("\"lineage\": \"", "\"lineage\": \"x"),
    )
    .unwrap();
    sandbox
        .run("state push a infra ../world/other")
        .exits(1)
        .says("another lineage");
    sandbox
        .run("state push a infra ../world/terraform.tfstate --force")
        .exits(0);
    assert_eq!(sandbox.json("sync").exits(0).changes(), ["create terraform_data.y"]);

    let declared = sandbox.read("a.yaml");
    sandbox.remove("a.yaml").sync().exits(0);
    sandbox.run("state pull a infra").exits(0).says("\"y\"");
    assert_eq!(
        (
            sandbox.write("a.yaml", declared).sync().exits(0).changes().len(),
            made(&sandbox)
        ),
        (0, 1)
    );
    sandbox.run("audit a").says("state push").says("state pull");
}

#[derive(Default)]
struct Backend {
    state: Vec<u8>,
    holder: Option<Vec<u8>>,
    refuses: bool,
    unlocks: usize,
}

/// Starts a mock of OpenTofu's `http` backend, and puts its settings in `backendConfigs`.
fn with_backend(sandbox: &Sandbox, options: &str) -> Arc<Mutex<Backend>> {
    let shared = Arc::<Mutex<Backend>>::default();
    let backend = shared.clone();
    let address = mock_server::serve(None, move |asked| {
        let backend = &mut *backend.lock().unwrap();
        match (asked.method.as_str(), &backend.holder) {
            _ if !asked.headers.contains_key("authorization") => return Answer::new(401, ""),
            ("GET", _) => return Answer::new(200, backend.state.clone()),
            ("LOCK", Some(holder)) => return Answer::new(423, holder.clone()),
            ("LOCK", None) => backend.holder = Some(asked.body),
            ("UNLOCK", _) => (backend.holder, backend.unlocks) = (None, backend.unlocks + 1),
            _ if backend.refuses => return Answer::new(403, ""),
            _ => backend.state = asked.body,
        }
        Answer::new(200, "")
    });
    let addresses = ["address", "lock_address", "unlock_address"]
        .map(|key| format!("{key} = \"http://{address}\"\n"))
        .concat();
    sandbox
        .configure("secrets: {pw: {env: PW}}")
        .set_env("PW", "backend-borne-secret")
        .write("backend.hcl", addresses);
    sandbox.write(
        "a.yaml",
        with_options(
            &format!("backendConfigs: [../backend.hcl, username=u, 'password=$(secret.pw)$'], {options}"),
            "",
        ),
    );
    sandbox.write(
        "module/main.tf",
        format!("terraform {{\n backend \"http\" {{}}\n}}\n{}", marker(sandbox, "1")),
    );
    shared
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_lock_that_another_holds_is_reported_and_never_forced() {
    let sandbox = started();
    let backend = with_backend(&sandbox, "lockTimeoutSeconds: 1");
    backend.lock().unwrap().holder = Some(json!({"ID": "lock-7", "Who": "ana@laptop"}).to_string().into());
    sandbox.sync().exits(1).says("lock-7").says("never broken for you");
    assert_eq!(sandbox.json("plan").exits(0).changes(), ["create terraform_data.x"]);
    assert_eq!((made(&sandbox), backend.lock().unwrap().unlocks), (0, 0));
    sandbox
        .edit("a.yaml", "lockTimeoutSeconds: 1", "lock: false")
        .sync()
        .exits(0);
    assert!(String::from_utf8_lossy(&backend.lock().unwrap().state).contains("terraform_data"));
    sandbox.run("state pull a infra").exits(1).says("its own backend");
    sandbox.assert_never_shown("backend-borne-secret");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_state_that_its_backend_refuses_is_kept_and_nothing_is_made_again() {
    let sandbox = started();
    let backend = with_backend(&sandbox, "");
    backend.lock().unwrap().refuses = true;
    sandbox.sync().exits(1);
    backend.lock().unwrap().refuses = false;
    sandbox
        .json("sync --yes")
        .exits(1)
        .says("its backend refused the state");
    backend.lock().unwrap().state = sandbox.run("state pull a infra").exits(0).stdout.into();
    sandbox.json("sync").exits(0);
    backend.lock().unwrap().state = json!({"version": 4, "serial": 1, "lineage": "new", "resources": []})
        .to_string()
        .into();
    sandbox
        .run("run a deploy --wait")
        .exits(1)
        .says("state is empty, although it was applied before");
    assert_eq!(made(&sandbox), 1);
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn an_approval_does_not_outlast_a_change_of_the_state() {
    let sandbox = started();
    let backend = with_backend(&sandbox, "");
    sandbox.sync().exits(0);
    sandbox.edit("module/main.tf", "= \"1\"", "= \"2\"").sync().exits(3);
    sandbox.run("approve a --yes").exits(0);
    let mut state: Value = serde_json::from_slice(&backend.lock().unwrap().state).unwrap();
    state["resources"][0]["instances"][0]["attributes"]["id"] = "made-since".into();
    backend.lock().unwrap().state = state.to_string().into();
    sandbox.json("sync").exits(3).says("made-since");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_state_is_never_left_in_a_workspace_or_passed_over() {
    let backend = |path: &str| format!("terraform {{\n backend \"local\" {{ path = {path} }}\n}}\n");
    let sandbox = started();
    let absolute = format!("\"{}\"", sandbox.world("own.tfstate").display());
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/r.tf", "resource \"terraform_data\" \"x\" {}");
    sandbox.write(
        "module/main.tf",
        backend("local.at") + &format!("locals {{ at = {absolute} }}"),
    );
    sandbox.sync().exits(1).says("backendType: system");

    sandbox
        .write("module/main.tf", backend(&absolute))
        .write("module/override.tf", backend("\"here.tfstate\""));
    sandbox.sync().exits(0);
    sandbox.json("drift").exits(0);
    assert!(!sandbox.world("own.tfstate").exists());
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn the_resources_of_a_module_are_listed_wherever_its_state_is() {
    let own = applied_with_own_backend();
    assert_eq!(own.json("objects a").exits(0).object_ids("a"), ["terraform_data.x"]);

    let kept = started();
    kept.write("a.yaml", env("a", ""))
        .write("module/main.tf", "module \"m\" {\n source = \"./m\"\n}\n")
        .write(
            "module/m/main.tf",
            "resource \"terraform_data\" \"x\" {\n for_each = toset([\"k\"])\n}\n",
        );
    kept.sync().exits(0);
    assert_eq!(
        kept.json("objects a").exits(0).object_ids("a"),
        ["module.m.terraform_data.x[\"k\"]"]
    );
}
