//! Tests of hooks, tasks, actions and schedules, which use scripts and a mock server on loopback.

mod actions;
mod hooks;
mod http;
mod mistakes;
mod programs;
mod providers;

use serde_json::{Value, json};

use crate::sandbox::*;

/// Returns a task that runs `script` with `$WORLD` set to the sandbox's folder `world`.
pub fn script(sandbox: &Sandbox, name: &str, script: &str, more: Value) -> Value {
    let mut task =
        json!({"name": name, "options": {"script": {"script": script, "envVars": {"WORLD": sandbox.world("")}}}});
    for (key, value) in more.as_object().into_iter().flatten() {
        match key.as_str() {
            "env" => task["options"]["script"]["envVars"]
                .as_object_mut()
                .unwrap()
                .extend(value.as_object().unwrap().clone()),
            "successCondition" => task["options"]["script"][key] = value.clone(),
            _ => task[key] = value.clone(),
        }
    }
    task
}

/// Returns a task that appends `$TRUEUP_ACTION` and its own name to the file `world/ran`.
pub fn noting(sandbox: &Sandbox, name: &str, more: Value) -> Value {
    script(
        sandbox,
        name,
        &format!("echo \"$TRUEUP_ACTION {name}\" >> $WORLD/ran"),
        more,
    )
}

/// Returns the lines that `noting` tasks have written since the last call.
pub fn ran(sandbox: &Sandbox) -> Vec<String> {
    let lines = sandbox.lines("ran");
    let _ = std::fs::remove_file(sandbox.world("ran"));
    lines
}

pub fn document(kind: &str, name: &str, spec: Value) -> String {
    format!(
        "---\n{}\n",
        json!({"apiVersion": "trueup/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    )
}

/// Writes the Environment `a`, with the keys of `more` and one files resource, `app`, that has these hooks.
pub fn with_hooks(sandbox: &Sandbox, hooks: Value, mut more: Value) -> &Sandbox {
    more["resources"] = json!([{
        "name": "app", "provider": "system", "providerOptions": {"system": {"kind": "files"}},
        "repositoryOptions": {"directoryPath": "app"}, "hooks": hooks,
    }]);
    if !sandbox.path("repo/app").exists() {
        sandbox.write("app/f", "one");
    }
    sandbox.write("a.yaml", document("Environment", "a", more))
}

/// Writes the Environment `a`, with the keys of `more` and one custom resource, `job`.
pub fn with_tasks(sandbox: &Sandbox, custom: Value, mut more: Value) -> &Sandbox {
    more["resources"] = json!([{"name": "job", "provider": "custom", "providerOptions": {"custom": custom}}]);
    sandbox.write("a.yaml", document("Environment", "a", more))
}

/// Returns hooks with a `noting` task at every hook point. Each task is named after its point.
pub fn every_hook(sandbox: &Sandbox, provider: &str) -> Value {
    let mut hooks = lifecycle(sandbox, "");
    for (goal, steps) in [
        ("deploy", &["init", "plan", "apply", "output"][..]),
        ("destroy", &["init", "plan", "destroy"]),
    ] {
        for (step, side) in steps.iter().flat_map(|step| [(step, "before"), (step, "after")]) {
            hooks["provider"][provider][goal][step][side] =
                json!([noting(sandbox, &format!("{step}.{side}"), json!({}))]);
        }
    }
    hooks
}

fn lifecycle(sandbox: &Sandbox, prefix: &str) -> Value {
    let points = ["onInit", "onSuccess", "onFailure", "onCompletion"].into_iter();
    points
        .map(|point| (point, json!([noting(sandbox, &format!("{prefix}{point}"), json!({}))])))
        .collect()
}

pub fn each(action: &str, names: &str) -> Vec<String> {
    names.split(' ').map(|name| format!("{action} {name}")).collect()
}
