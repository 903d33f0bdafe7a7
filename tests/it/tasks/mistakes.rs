//! Tests that mistakes in tasks are found and explained offline.

use super::*;

#[test]
fn each_mistake_in_a_task_is_found_offline() {
    let sandbox = Sandbox::new();
    let task = |options: Value| json!({"onInit": [{"name": "t", "options": options}]});
    let reading = |text: &str| task(json!({"http": {"endpoint": text}}));
    let gate = |name: &str, after: &str| json!({"name": name, "type": "approval", "dependsOn": [after]});
    let hooks = [
        (
            task(json!({"script": "echo $(var.x)$"})),
            "no value is put into a script's text",
        ),
        (
            task(
                json!({"container": {"image": "i", "commands": ["/bin/sh", "-ec", "--"], "arguments": ["echo $(environment.name)$"]}}),
            ),
            "into a shell command",
        ),
        (
            task(json!({"container": {"image": "i", "memoryLimitMb": "1Gi"}})),
            "not a whole number",
        ),
        (
            task(json!({"notification": {"email": {"subject": "s"}}})),
            "has no recipient",
        ),
        (
            task(json!({"script": "true", "http": {"endpoint": "http://example.invalid"}})),
            "exactly one type",
        ),
        (
            task(
                json!({"http": {"endpoint": "http://example.invalid", "pollingConfig": {"repeat": "soon", "until": "1h"}}}),
            ),
            "not a duration",
        ),
        (
            task(
                json!({"http": {"endpoint": "http://example.invalid", "successCondition": "staus.http.statusCode == 200"}}),
            ),
            "did you mean `status`?",
        ),
        (reading("example.invalid/x"), "not an http(s) address"),
        (reading("$(current.plan.create)$"), "no plan yet"),
        (
            task(json!({"notification": {"email": {"ccs": ["ops"]}}})),
            "`ops` is not an address",
        ),
        (reading("$(var.nothing)$"), "`nothing` is not declared"),
        (reading("$(current.task.other.output.x)$"), "there is no task `other`"),
        (reading("$(current.input.x)$"), "cannot read `current.input.x`"),
        (
            reading("$(resource.app.artifact.workdir.url)$"),
            "no workspace to download",
        ),
        (
            json!({"onInit": [{"name": "t", "type": "http"}]}),
            "needs the settings `http`",
        ),
        (
            json!({"onInit": [{"name": "t", "workflowHandler": "gone"}]}),
            "there is no WorkflowHandler `gone`",
        ),
        (
            json!({"onInit": [gate("a", "b"), gate("b", "a")]}),
            "tasks need each other",
        ),
        (json!({"onInit": [gate("a", "c")]}), "no task `c` in this list"),
        (
            json!({"onFailure": [{"name": "t", "type": "approval"}]}),
            "nothing left to approve",
        ),
        (
            json!({"provider": {"terraform": {"deploy": {"plan": {"after": [{"name": "t", "type": "approval"}]}}}}}),
            "would never run",
        ),
        (
            json!({"provider": {"system": {"destroy": {"apply": {"before": [{"name": "t", "type": "approval"}]}}}}}),
            "there is no point",
        ),
    ];
    let daily = |rules: Value| json!([{"name": "s", "type": "destroy", "cadence": {"cronExpression": "@daily"}, "optOutOptions": rules}]);
    let others = [
        (
            json!({"schedules": daily(json!({})), "scheduleOptouts": ["s"]}),
            "allows no opt-out",
        ),
        (
            json!({"schedules": daily(json!({"allowOptOut": true, "maxAllowedDuration": "1d"})), "scheduleOptouts": [{"name": "s", "duration": "2d"}]}),
            "at most 1d",
        ),
        (
            json!({"schedules": [{"name": "s", "type": "deploy", "cadence": {"cronTimezone": "UTC"}}]}),
            "either `cronExpression` or `timeToLive`",
        ),
        (
            json!({"actions": [{"name": "x", "type": "deploy", "context": {"data": {"variables": [{"name": "v"}]}}}]}),
            "reaches no resource",
        ),
        (
            json!({"actions": [{"name": "x", "type": "deploy", "reconcileResources": ["ap"]}]}),
            "no resource `ap` to deploy",
        ),
    ];
    let all = hooks
        .map(|(hooks, said)| (hooks, json!({}), said))
        .into_iter()
        .chain(others.map(|(more, said)| (json!({}), more, said)));
    for (hooks, more, said) in all {
        with_hooks(&sandbox, hooks, more)
            .run("validate")
            .exits(1)
            .says(said)
            .says("a.yaml:2:");
    }
    // This expression is allowed, because its value is an argument of the shell and not part of the shell's code.
    let container =
        json!({"image": "i", "commands": ["sh", "-c", "echo \"$1\"", "-"], "arguments": ["$(environment.name)$"]});
    with_hooks(&sandbox, task(json!({"container": container})), json!({}))
        .configure("agents: {default: {container: {engine: podman}}}")
        .run("validate")
        .exits(0);
}

#[test]
fn a_request_says_that_it_is_not_sent_from_its_agent() {
    let sandbox = Sandbox::new();
    let on_agent = |options: Value| json!({"onInit": [{"name": "t", "agents": ["default"], "options": options}]});
    let request = on_agent(json!({"http": {"endpoint": "http://example.invalid"}}));
    with_hooks(&sandbox, request, json!({}))
        .run("validate")
        .exits(0)
        .says("`agents` has no effect");
    with_hooks(&sandbox, on_agent(json!({"script": "true"})), json!({}))
        .run("validate")
        .says("0 errors, 0 warnings");
}
