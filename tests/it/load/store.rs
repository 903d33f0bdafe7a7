//! Tests of the state folder's size, and of runs that are cut short.

use serde_json::json;

use super::*;
use crate::tasks::{script, with_tasks};

#[test]
fn the_state_folder_stays_within_ten_times_its_backup() {
    let sandbox = Sandbox::new();
    let resources: Vec<String> = (0..100)
        .map(|number| format!("{{name: r{number}, {}}}", files("app")))
        .collect();
    let resources = format!("resources: [{}]", resources.join(", "));
    sandbox.write("a.yaml", spec("Environment", "a", &resources));
    for round in 0..4 {
        sandbox.write("app/f", round.to_string()).sync().exits(0);
    }
    sandbox.run("backup ../backup").exits(0);
    let backup = sandbox.path("backup").metadata().unwrap().len() as usize;
    let folder: usize = files_below(&sandbox.path("state")).values().map(Vec::len).sum();
    assert!(folder <= 10 * backup, "{folder} bytes, and a backup of {backup}");
}

/// Starts a daemon whose only task prints a secret and then waits. Returns once that line is in the store.
fn mid_task(sandbox: &Sandbox) -> Running {
    let more = json!({"env": {"KEY": "$(secret.key)$"}});
    let task = script(sandbox, "t", "echo first words and $KEY; sleep 300", more);
    with_tasks(sandbox, json!({"tasks": [task]}), json!({}))
        .set_env("KEY", "the-secret-key")
        .configure("secrets: {key: {env: KEY}}")
        .commit();
    let daemon = sandbox.serve();
    eventually("a backup has the line", || {
        let _ = fs::remove_file(sandbox.path("backup"));
        let _ = fs::remove_dir_all(sandbox.path("copy"));
        sandbox.run("backup ../backup").exits(0);
        sandbox
            .run("restore ../backup --state ../copy --key-file ../state.key")
            .exits(0);
        let log = sandbox.run("logs a --state ../copy").stdout;
        log.contains("first words")
    });
    daemon
}

#[track_caller]
fn assert_interrupted_with_its_log(sandbox: &Sandbox) {
    let runs = sandbox.json("runs a").exits(0).report()["runs"].clone();
    assert_eq!(runs.as_array().unwrap().len(), 1, "{runs}");
    assert_eq!(runs[0]["message"], "interrupted before it had finished");
    sandbox.run("logs a").exits(0).says("first words and (sensitive)");
    sandbox.assert_never_shown("the-secret-key");
}

#[test]
fn a_run_that_a_crash_ends_shows_as_interrupted_with_its_masked_log() {
    let sandbox = Sandbox::new();
    drop(mid_task(&sandbox));
    assert_interrupted_with_its_log(&sandbox);
}

#[test]
fn a_run_that_sigterm_ends_shows_as_interrupted_with_its_masked_log() {
    let sandbox = Sandbox::new();
    mid_task(&sandbox).stop().exits(0);
    assert_interrupted_with_its_log(&sandbox);
}
