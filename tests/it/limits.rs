//! Tests that input past each default limit is refused by name, within a cap on memory and on processor time.

use std::fs::File;
use std::process::Command;

use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use serde_json::json;

use crate::sandbox::*;
use crate::serving::{ADMIN, Served, curl, listening};
use crate::tasks::{script, with_tasks};

const MIB: usize = 1 << 20;

/// The cap on memory includes the 64 MiB that each thread reserves for its stack.
const MEMORY_BYTES: usize = 768 * MIB;
const CPU_SECONDS: u32 = 60;

fn start_capped(sandbox: &Sandbox, arguments: &str) -> Running {
    // With one core, the number of threads is the same on every machine.
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    let script = format!(
        "ulimit -d {} && ulimit -t {CPU_SECONDS} && exec \"$0\" {arguments}",
        MEMORY_BYTES / 1024
    );
    let mut command = Command::new("sh");
    command
        .args(["-c", &script, env!("CARGO_BIN_EXE_trueup")])
        .current_dir(sandbox.path("repo"))
        .env_clear();
    command
        .env("HOME", sandbox.path("home"))
        .env("TRUEUP_CONFIG", sandbox.path("trueup.yaml"));
    let all = rustix::thread::sched_getaffinity(None).unwrap();
    sched_setaffinity(None, &one).unwrap();
    let running = sandbox.start_program(command.env("PATH", std::env::var_os("PATH").unwrap()));
    sched_setaffinity(None, &all).unwrap();
    running
}

#[track_caller]
fn assert_refused(sandbox: &Sandbox, command: &str, setting: &str) {
    let out = start_capped(sandbox, &format!("{command} --format json"))
        .wait()
        .exits(1);
    let all = out.report()["diagnostics"].as_array().unwrap().clone();
    let is_it = |one: &serde_json::Value| {
        one["code"] == "limit-exceeded" && one["help"].as_str().unwrap().contains(&format!("`limits.{setting}`"))
    };
    assert!(all.iter().any(is_it), "{setting}: {:.2000}", out.stdout);
}

fn with_manifests() -> Sandbox {
    let sandbox = Sandbox::new();
    let resource = "resources: [{name: app, provider: kubernetes, repositoryOptions: {directoryPath: app}}]";
    sandbox.write("a.yaml", spec("Environment", "a", resource));
    sandbox
}

fn with_files() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", files_env("a", "app", "")).write("app/f", "one");
    sandbox
}

/// Extends a file in the repository to `bytes` bytes, with zeros that take no room on the disk.
fn lengthen(sandbox: &Sandbox, file: &str, bytes: usize) {
    File::options()
        .create(true)
        .append(true)
        .open(sandbox.path("repo").join(file))
        .unwrap()
        .set_len(bytes as u64)
        .unwrap();
}

fn object(name: impl std::fmt::Display, more: &str) -> String {
    format!("---\n{{apiVersion: x.io/v1, kind: W, metadata: {{name: n{name}}}, {more}}}\n")
}

#[test]
fn a_spec_file_at_its_limit_is_read_and_a_longer_one_deletes_nothing() {
    let sandbox = with_files();
    sandbox.write("a.yaml", files_env("a", "app", "deletionPolicy: destroy,") + "#");
    let padded = sandbox.read("a.yaml") + &"x".repeat(4 * MIB - sandbox.read("a.yaml").len());
    sandbox.write("a.yaml", &padded).sync().exits(0);
    sandbox.write("a.yaml", padded + "x").commit();
    assert_refused(&sandbox, "sync --yes", "specFileBytes");
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "one");
}

#[test]
fn files_larger_than_the_memory_are_refused_unread() {
    let sandbox = with_files();
    lengthen(&sandbox, "app/f", 1024 * MIB + 1);
    assert_refused(&sandbox, "validate", "sourceBytes");
    let sandbox = with_manifests();
    sandbox.write("app/m.yaml", object(1, ""));
    for bytes in [64 * MIB + 1, MEMORY_BYTES] {
        lengthen(&sandbox, "app/m.yaml", bytes);
        assert_refused(&sandbox, "validate", "manifestBytes");
    }
}

#[test]
fn links_that_multiply_a_folder_meet_its_limit() {
    let sandbox = with_files();
    for level in 0..30 {
        let dir = if level == 0 { "app".into() } else { format!("d{level}") };
        (0..50).for_each(|number| _ = sandbox.write(&format!("{dir}/{number}"), ""));
        for name in ["a", "b"] {
            let link = sandbox.path("repo").join(&dir).join(name);
            std::os::unix::fs::symlink(format!("../d{}", level + 1), link).unwrap();
        }
    }
    sandbox.write("d30/f", "");
    assert_refused(&sandbox, "validate", "sourceFiles");
}

#[test]
fn yaml_bombs_are_refused_in_specs_and_manifests() {
    let levels = (1..30).map(|level| format!("a{level}: &a{level} [{}], ", format!("*a{}, ", level - 1).repeat(9)));
    let aliases = format!("a0: &a0 x, {}", levels.collect::<String>());
    let nested = |depth: usize| format!("a: {}{}", "[".repeat(depth), "]".repeat(depth));
    for (bomb, setting) in [
        (aliases, "yamlAliasNodes"),
        (nested(256), "yamlDepth"),
        (nested(MIB), "yamlDepth"),
    ] {
        let sandbox = with_manifests();
        assert_refused(sandbox.write("app/m.yaml", object(1, &bomb)), "validate", setting);
        assert_refused(
            sandbox.remove("app").write("a.yaml", spec("Environment", "a", &bomb)),
            "validate",
            setting,
        );
    }
    with_manifests()
        .write("app/m.yaml", object(1, &nested(255)))
        .run("render --env a")
        .exits(0);
}

#[test]
fn long_and_deep_expressions_are_refused_in_specs_and_sources() {
    let chain = |count: usize| format!("$(var.a{})$", "||a".repeat(count));
    let nested = |depth: usize| format!("$({}var.a{})$", "(".repeat(depth), ")".repeat(depth));
    let all = [
        (chain(22_000), "expressionBytes"),
        (nested(64), "expressionDepth"),
        (nested(MIB), "expressionDepth"),
    ];
    for (expression, setting) in all {
        assert_refused(with_files().write("app/f", &expression), "validate", setting);
        let variables = format!("variables: [{{name: v, valueType: expression, value: '{expression}'}}],");
        assert_refused(
            with_files().write("a.yaml", files_env("a", "app", &variables)),
            "validate",
            setting,
        );
    }
    assert_refused(
        with_files().write("app/f", chain(10 * MIB)),
        "validate",
        "expressionBytes",
    );
}

#[test]
fn a_render_that_values_blow_up_is_refused_before_it_is_made() {
    let variables = format!("variables: [{{name: v, value: {}}}], resources", "x".repeat(MIB));
    let many = "$(var.v)$ ".repeat(2000);
    for (sandbox, file, content) in [
        (with_files(), "app/f", many.clone()),
        (with_manifests(), "app/m.yaml", object(1, &format!("a: '{many}'"))),
    ] {
        sandbox.edit("a.yaml", "resources", &variables).write(file, content);
        assert_refused(&sandbox, "render --env a", "manifestBytes");
    }
}

#[test]
fn yaml_that_is_small_only_as_text_is_refused() {
    let dense = |name: usize, bytes: usize| object(name, &format!("spec: [{}]", "{a: 1},".repeat(bytes / 7)));
    let sandbox = with_manifests();
    assert_refused(
        sandbox.write("app/m.yaml", dense(1, 20 * MIB)),
        "validate",
        "documentMemory",
    );

    // Parsing enough to reach the default takes a debug build too long.
    sandbox.configure("limits: {renderMemory: 10000000}");
    let many: String = (0..20).map(|name| dense(name, MIB / 16)).collect();
    assert_refused(sandbox.write("app/m.yaml", many), "render --env a", "renderMemory");
}

#[test]
fn too_many_objects_are_refused() {
    let sandbox = with_manifests();
    let list = format!(
        "{{kind: List, items: [&o {}{}]}}",
        &object(1, "")[4..].trim(),
        ", *o".repeat(50_000)
    );
    assert_refused(sandbox.write("app/m.yaml", list), "render --env a", "objects");
}

#[test]
fn bodies_are_refused_by_a_daemon_that_goes_on() {
    let sandbox = with_files();
    sandbox.configure(&listening(&sandbox, "")).commit();
    let served = Served::of(start_capped(&sandbox, "serve"));
    let (body, bearer) = (
        format!("@{}", sandbox.path("body").display()),
        format!("Authorization: Bearer {ADMIN}"),
    );
    for (path, limit, setting, at_the_limit) in [
        ("/webhook", 25 * MIB, "webhookBytes", 401),
        ("suspend", MIB, "apiBytes", 400),
    ] {
        let post = |bytes: usize, header: &str| {
            File::create(sandbox.path("body"))
                .unwrap()
                .set_len(bytes as u64)
                .unwrap();
            curl(
                &served.address(path),
                &["-H", &bearer, "-H", "Expect:", "-H", header, "--data-binary", &body],
            )
        };
        assert_eq!(post(limit, "X: 1").status, at_the_limit);
        for reply in [post(limit + 1, "X: 1"), post(limit + 1, "Transfer-Encoding: chunked")] {
            assert!(reply.status == 413 && reply.text().contains(setting), "{}", reply.head);
        }
    }
    served.get("environments");
    served.daemon.stop().exits(0);
}

#[test]
fn a_long_log_keeps_its_head_and_its_tail() {
    let sandbox = Sandbox::new();
    // Masking 32 MiB takes a debug build too long, so this one limit is lowered.
    let task = script(&sandbox, "t", "echo the-first; seq 100000; echo the-last", json!({}));
    with_tasks(
        sandbox.configure("limits: {runLogBytes: 20000}"),
        json!({"tasks": [task]}),
        json!({}),
    )
    .commit();
    start_capped(&sandbox, "sync --yes").wait().exits(0);
    let log = sandbox
        .run("logs a")
        .says("the-first")
        .says("the-last")
        .says("see `limits.runLogBytes`")
        .stdout;
    assert!(log.len() < 25_000, "{}", log.len());
}
