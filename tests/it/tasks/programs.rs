//! Tests of the programs that tasks run: deadlines, crashes, confinement and agents.

use super::*;

fn on_init(sandbox: &Sandbox, text: &str, more: Value) {
    with_hooks(
        sandbox,
        json!({"onInit": [script(sandbox, "it", text, more)]}),
        json!({}),
    )
    .commit();
}

#[test]
fn a_hung_script_gets_one_interrupt_and_ends_with_its_children() {
    let sandbox = Sandbox::new();
    let text = "setsid sleep 500 & echo $! >> $WORLD/pids; echo $$ >> $WORLD/pids; trap 'echo INT >> $WORLD/signals' INT; while :; do sleep 1 || :; done";
    on_init(&sandbox, text, json!({"timeoutSeconds": 2}));
    sandbox.json("sync").exits(1).says("did not finish in 2 s");
    let pids = sandbox.lines("pids");
    assert!(pids.len() == 2 && !pids.iter().any(|pid| is_running(pid)), "{pids:?}");
    assert_eq!(sandbox.lines("signals"), ["INT"]);
}

#[test]
fn a_task_that_a_crash_cut_short_runs_again_with_its_key_and_one_that_had_ended_does_not() {
    let sandbox = Sandbox::new();
    let text = "echo $$ $TRUEUP_IDEMPOTENCY_KEY >> $WORLD/tries; until [ -e $WORLD/go ]; do sleep 0.05; done";
    let tasks = json!([
        noting(&sandbox, "first", json!({})),
        script(&sandbox, "slow", text, json!({"dependsOn": ["first"]}))
    ]);
    with_tasks(&sandbox, json!({"tasks": tasks}), json!({})).commit();
    let daemon = sandbox.serve();
    eventually("it runs", || sandbox.lines("tries").len() == 1);
    drop(daemon);
    let first = sandbox.lines("tries").remove(0);
    let (pid, key) = first.split_once(' ').unwrap();
    eventually("it ends with the daemon", || !is_running(pid));
    std::fs::write(sandbox.world("go"), "").unwrap();
    sandbox.json("sync").exits(0);
    assert!(sandbox.lines("tries")[1].ends_with(key));
    assert_eq!(ran(&sandbox), ["deploy first"]);
    eventually("no workspace is left", || {
        std::fs::read_dir(sandbox.path("state.work")).unwrap().count() == 0
    });
}

#[test]
fn a_program_has_a_clean_environment_and_cannot_reach_the_operators_files() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("password"), "file-borne-secret").unwrap();
    std::fs::write(sandbox.path("granted"), "granted").unwrap();
    let config = format!(
        "secrets: {{a: {{file: password}}, b: {{file: granted}}}}\nconnections: {{default: {{env: {{GRANTED: '{}'}}}}}}",
        sandbox.path("granted").display()
    );
    sandbox.configure(&config).set_env("TOKEN", "env-borne-secret");
    let text = "env > $WORLD/env; cd $WORLD/..; for file in password state.key trueup.yaml state/binding.json state/socket.token /proc/$PPID/environ /proc/$(ps -o ppid= -p $PPID | tr -d ' ')/environ $GRANTED; do \
                if cat $file > /dev/null; then basename $file; fi; done > world/read; \
                if touch state/x || rm password; then echo written >> world/read; fi";
    on_init(&sandbox, text, json!({}));
    sandbox.json("sync").exits(0);
    assert_eq!(sandbox.lines("read"), ["granted"]);
    let env = sandbox.lines("env").concat();
    assert!(env.contains("PATH=") && !env.contains("env-borne-secret") && !env.contains("TRUEUP_CONFIG"));
    sandbox
        .configure(&format!("{config}\nprograms: {{unconfined: true}}"))
        .run("run a deploy --wait")
        .exits(0);
    assert!(sandbox.lines("read").contains(&"state.key".into()));
}

#[test]
fn trueup_follows_no_link_that_a_program_leaves() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path("private.json"), r#"{"key": "linked-secret"}"#).unwrap();
    let link = script(
        &sandbox,
        "link",
        "ln -sf $WORLD/../private.json $TRUEUP_OUTPUTS",
        json!({}),
    );
    let out = with_tasks(
        sandbox.configure("secrets: {a: {file: private.json}}"),
        json!({"tasks": [link]}),
        json!({}),
    )
    .sync()
    .exits(0);
    assert_eq!(out.outputs("job"), json!({}));
}

#[test]
fn the_socket_answers_nobody_who_lacks_its_token() {
    use std::io::{Read, Write};
    let sandbox = Sandbox::new();
    sandbox.commit();
    let _daemon = sandbox.serve();
    sandbox.json("status").exits(0);
    let answer = |token: &str| {
        let (mut socket, mut answer) = (
            std::os::unix::net::UnixStream::connect(sandbox.path("state/socket")).unwrap(),
            String::new(),
        );
        let _ = socket.write_all(format!("{token}\n{}\n", json!({"Status": {"envs": []}})).as_bytes());
        let _ = socket.read_to_string(&mut answer);
        answer
    };
    assert_eq!(answer(&"0".repeat(32)), "");
    assert!(answer(&std::fs::read_to_string(sandbox.path("state/socket.token")).unwrap()).contains("Answer"));
}

#[test]
fn nothing_runs_on_an_agent_that_is_not_configured_granted_and_active() {
    let sandbox = Sandbox::new();
    let hooks = json!({"onInit": [noting(&sandbox, "it", json!({}))]});
    with_hooks(&sandbox, hooks, json!({"agentPools": ["fleet"]}))
        .sync()
        .exits(1)
        .says("the config file has no agent `fleet`");
    let agents =
        "agents: {far: {local: true, projects: [other]}, boxes: {container: {engine: podman}}, near: {local: true}}";
    sandbox
        .configure(&format!("{agents}\nagentPools: {{fleet: [far, boxes]}}"))
        .json("sync")
        .exits(1)
        .says("may not use the agent `far`");
    sandbox.configure(&format!("{agents}\nagentPools: {{fleet: [near, far]}}"));
    sandbox
        .write("near.yaml", spec("Agent", "near", "active: false"))
        .sync()
        .exits(1)
        .says("is not active");
    assert_eq!(ran(&sandbox), [""; 0]);
    sandbox
        .configure(&format!("{agents}\nagentPools: {{fleet: [far, boxes, near]}}"))
        .remove("near.yaml")
        .sync()
        .exits(0);
    assert_eq!(ran(&sandbox), ["deploy it"]);

    // A destroy can use only the agent of the last apply, which the config file now lacks.
    sandbox.configure("").remove("a.yaml").commit();
    sandbox.json("sync --yes").exits(1).says("has no agent `near`");
    assert!(ran(&sandbox).is_empty() && sandbox.applied("a/app/f").is_some());
}

#[test]
fn a_tasks_agent_beats_its_environments() {
    let sandbox = Sandbox::new();
    sandbox.configure("agents: {boxes: {container: {engine: podman}}, near: {local: true}}");
    let declare = |task: Value| {
        with_hooks(
            &sandbox,
            json!({"onInit": [noting(&sandbox, "it", task)]}),
            json!({"agents": ["boxes"]}),
        )
        .sync()
    };
    declare(json!({}))
        .exits(1)
        .says("the agent `boxes` runs only container tasks");
    declare(json!({"agents": ["near"]})).exits(0);
    assert_eq!(ran(&sandbox), ["deploy it"]);
}

#[test]
fn a_handler_has_its_own_files_interpreter_deadline_and_retries() {
    let sandbox = Sandbox::new();
    let text = "#!/usr/bin/env bash\necho \"$(<note) ${BASH_VERSION:+bash}\" >> $WORLD/ran; [ $(wc -l < $WORLD/ran) = 2 ] || sleep 500";
    let config = json!({"script": {"script": text, "envVars": {"WORLD": sandbox.world("")}}, "timeoutSeconds": 3, "maxRetryCount": 1});
    let handler = json!({"config": config, "inputs": [{"data": {"files": [{"name": "note", "data": "bm90ZQ=="}]}}]});
    with_hooks(
        &sandbox,
        json!({"onInit": [{"name": "it", "workflowHandler": {"data": handler}}]}),
        json!({}),
    )
    .sync()
    .exits(0);
    assert_eq!(ran(&sandbox), ["note bash", "note bash"]);
}
