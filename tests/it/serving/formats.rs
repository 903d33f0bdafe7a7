//! Tests of the stored formats of other releases. `tests/formats/README.md` describes the fixtures.

use std::path::{Path, PathBuf};

use super::*;

fn project_path(below: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(below)
}

/// Returns a sandbox with a fixture's state folder, and with the commit that the folder last synced.
fn unpacked(format: &Path) -> Sandbox {
    let sandbox = Sandbox::new();
    output_of(
        Command::new("tar")
            .arg("-xzf")
            .arg(format.join("state.tar.gz"))
            .current_dir(sandbox.path("")),
    );
    sandbox.git("fetch -q ../state/mirror.git refs/trueup/heads/*:refs/old/*");
    let commit = sandbox.git("for-each-ref --format=%(objectname) refs/old");
    sandbox.git(&format!("reset -q --hard {commit}"));
    sandbox
        .set_env("KEY", "the-key-of-the-fixture")
        .configure("key: {env: KEY}");
    sandbox
}

#[track_caller]
fn assert_whole(sandbox: &Sandbox, format: &Path) {
    let out = sandbox.json("sync").exits(3);
    assert_eq!(
        out.states(),
        ["back suspended", "gone waiting", "stopped suspended", "well success"]
    );
    assert_eq!(out.changes(), ["delete tasks"]);
    assert_eq!(out.versions(), ["job v1 active", "job v2 active"]);
    let expected: Value = serde_json::from_slice(&fs::read(format.join("expected.json")).unwrap()).unwrap();
    for (command, text) in expected.as_object().unwrap() {
        sandbox.run(command).exits(0).says(text.as_str().unwrap());
    }
    sandbox.run("resume back").exits(0);
    sandbox.json("sync back").exits(0);
    sandbox.run("rollback back").exits(0);
    assert_eq!(sandbox.json("sync back").exits(3).outputs("job")["said"], "v1");
}

#[test]
fn a_store_from_a_newer_release_is_left_untouched() {
    let sandbox = Sandbox::new();
    sandbox.sync().exits(0);
    fs::write(sandbox.path("state/format"), "3\n").unwrap();
    let before = files_below(&sandbox.path("state"));
    for command in ["sync", "status", "serve", "backup ../backup"] {
        assert_eq!(sandbox.json(command).exits(1).errors(), ["store-format"]);
    }
    assert!(files_below(&sandbox.path("state")) == before);
}

#[test]
fn every_stored_format_still_opens_whole() {
    let formats: Vec<PathBuf> = fs::read_dir(project_path("tests/formats"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect();
    assert!(!formats.is_empty());
    for format in &formats {
        assert_whole(&unpacked(format), format);

        let sandbox = unpacked(format);
        fs::remove_dir_all(sandbox.path("state")).unwrap();
        let backup = format.join("backup");
        sandbox.run(&format!("restore {}", backup.display())).exits(0);
        assert_whole(&sandbox, format);
    }
}

#[test]
fn a_migration_that_is_killed_at_any_step_loses_nothing() {
    let format = project_path("tests/formats/1");
    let tools = Sandbox::new();
    let library = tools.path("disk-faults.so");
    output_of(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .arg(&library)
            .arg(project_path("tests/disk-faults.c")),
    );
    let preload = format!("LD_PRELOAD={}", library.display());
    let mut halfway = 0;
    for step in 1.. {
        let sandbox = unpacked(&format);
        let wrapper = ["env", &preload, &format!("KILL_AT_STEP={step}")];
        if sandbox.start_under(&wrapper, "status").wait().code != -1 {
            break;
        }
        if sandbox.path("state/store").exists() && sandbox.path("state/logs").exists() {
            halfway += 1;
        }
        println!("killed at step {step}");
        assert_whole(&sandbox, &format);
        assert!(!sandbox.path("state/db").exists() && !sandbox.path("state/logs").exists());
    }
    assert!(halfway >= 10, "only {halfway} kills were in the migration");
}

#[test]
fn a_wrong_key_leaves_an_old_format_as_it_is() {
    let format = project_path("tests/formats/1");
    let sandbox = unpacked(&format);
    let out = sandbox.start_under(&["env", "KEY=another-key-altogether"], "status --format json");
    assert_eq!(out.wait().exits(1).errors(), ["store-key"]);
    assert_eq!(fs::read_to_string(sandbox.path("state/format")).unwrap().trim(), "1");
    assert_whole(&sandbox, &format);
}
