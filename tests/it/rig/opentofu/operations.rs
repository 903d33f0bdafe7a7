//! Tests the work on a module that needs no commit: `replace`, `unlock` and the built-in `destroy`.

use std::sync::{Arc, Mutex};

use super::*;
use crate::mock_server::{Answer, serve};

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn a_replacement_waits_is_audited_and_happens_once() {
    let sandbox = started();
    sandbox.write("a.yaml", env("a", "")).write(
        "module/main.tf",
        data(&[("x", "1"), ("y", "2")]) + "output \"id\" { value = terraform_data.x.id }",
    );
    let id = |out: Out| out.outputs("infra")["id"].clone();
    let first = id(sandbox.sync().exits(0));
    sandbox
        .run("replace a infra terraform_data.z")
        .exits(1)
        .says("has no `terraform_data.z`");

    let ask = || {
        sandbox
            .json("replace a infra terraform_data.x --wait --reason worn")
            .exits(3)
    };
    assert_eq!(
        ask().says("somebody asked for it").changes(),
        ["replace terraform_data.x"]
    );
    sandbox.run("reject a").exits(0);
    assert_eq!(id(sandbox.json("sync").exits(0)), first);

    ask();
    sandbox.approve("a");
    assert_ne!(id(sandbox.json("sync").exits(0)), first);
    assert_eq!(sandbox.json("run a deploy --wait").exits(0).changes(), [""; 0]);
    sandbox.run("audit").says("`terraform_data.x` in `infra`").says("worn");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn unlock_removes_a_lock_from_the_modules_own_backend() {
    // This is the state and the lock of OpenTofu's `http` backend.
    let held = Arc::new(Mutex::new((Vec::new(), Value::Null)));
    let backend = held.clone();
    let address = serve(None, move |asked| {
        let (state, lock) = &mut *backend.lock().unwrap();
        let sent: Value = serde_json::from_slice(&asked.body).unwrap_or_default();
        match asked.method.as_str() {
            "GET" => return Answer::new(if state.is_empty() { 404 } else { 200 }, state.clone()),
            "POST" => *state = asked.body,
            "LOCK" if lock.is_null() => *lock = sent,
            "UNLOCK" if sent["ID"] == lock["ID"] => *lock = Value::Null,
            _ => return Answer::new(423, lock.to_string()),
        }
        Answer::new(200, "")
    });
    let settings = ["address", "lock_address", "unlock_address"].map(|key| format!("{key} = \"http://{address}/\"\n"));
    let module = format!("terraform {{\nbackend \"http\" {{\n{}}}\n}}\n", settings.concat());
    let sandbox = started();
    sandbox
        .write("a.yaml", env("a", ""))
        .write("module/main.tf", module + &data(&[("x", "1")]))
        .sync()
        .exits(0);

    held.lock().unwrap().1 = json!({"ID": "left-behind"});
    sandbox.run("unlock a infra another --wait").exits(1);
    assert_eq!(held.lock().unwrap().1["ID"], "left-behind");
    sandbox.run("unlock a infra left-behind --wait").exits(0);
    assert_eq!(held.lock().unwrap().1, Value::Null);
    sandbox.run("audit").says("`left-behind` in `infra`");
}

#[test]
#[ignore = "needs OpenTofu: tests/run"]
fn the_built_in_destroy_waits_whatever_the_spec_says() {
    let sandbox = started();
    sandbox.write("a.yaml", env("a", "approval: never, deletionPolicy: destroy,"));
    sandbox.write("module/main.tf", marker(&sandbox, "1")).sync().exits(0);
    assert_eq!(
        sandbox.json("run a destroy --wait").exits(3).changes(),
        ["delete terraform_data.x"]
    );
    assert_eq!(made(&sandbox), 1);
    sandbox.approve("a").json("sync").exits(0);
    assert_eq!(made(&sandbox), 0);
    sandbox.json("run a deploy --wait").exits(0);
    assert_eq!(made(&sandbox), 1);
}
