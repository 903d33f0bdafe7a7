//! Tests of `trueup serve`, and of the commands that run while the daemon does.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::mock_server::{Answer, serve};
use crate::sandbox::*;

#[test]
fn a_local_commit_is_seen_without_a_poll_and_commands_work_meanwhile() {
    let sandbox = Sandbox::new();
    sandbox.configure("source: {url: repo, interval: 1d}\nlisten: 127.0.0.1:0");
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "one")
        .commit();
    let daemon = sandbox.serve();
    eventually("it syncs", || sandbox.applied("a/app/f").is_some());
    sandbox.write("app/f", "two").commit();
    eventually("it sees the commit", || sandbox.applied("a/app/f").unwrap() == "two");
    for command in ["sync", "status", "versions", "drift", "plan", "runs"] {
        sandbox.json(command).exits(0).report();
    }
    sandbox.run("serve").exits(1).says("another trueup is already running");

    let address = daemon
        .log()
        .split("listening on http://")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .to_owned();
    let (mut probe, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    probe.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").unwrap();
    probe.read_to_string(&mut answer).unwrap();
    assert!(answer.contains(" 200 "), "{answer}");

    sandbox.remove("a.yaml").commit();
    eventually("the removal waits", || sandbox.json("status").states() == ["a waiting"]);
    sandbox.run("approve a --yes").exits(0);
    eventually("the approval is carried out", || sandbox.applied("a/app/f").is_none());
    daemon.stop().exits(0);
}

#[test]
fn drift_is_repaired_or_reported_on_schedule() {
    let sandbox = Sandbox::new();
    let env = |mode: &str| {
        files_env(
            &format!("mode-{mode}"),
            "app",
            &format!("drift: {{schedule: '@every 1s', mode: {mode}}},"),
        )
    };
    sandbox
        .write("envs.yaml", ["repair", "report", "off"].map(env).concat())
        .write("app/f", "good")
        .sync()
        .exits(0);
    let daemon = sandbox.serve();
    for mode in ["repair", "report", "off"] {
        fs::write(sandbox.path(&format!("files/default/mode-{mode}/app/f")), "bad").unwrap();
    }
    eventually("one is repaired", || {
        sandbox.applied("mode-repair/app/f").unwrap() == "good"
    });
    eventually("one is reported", || {
        sandbox.json("status").env("mode-report")["drifted"] == true
    });
    assert_eq!(sandbox.json("status").exits(3).env("mode-off")["drifted"], false);
    assert_eq!(sandbox.applied("mode-report/app/f").unwrap(), "bad");

    assert_eq!(sandbox.json("drift").exits(3).changes(), ["update f", "update f"]);
    sandbox.run("drift --repair").exits(0);
    assert_eq!(sandbox.applied("mode-off/app/f").unwrap(), "good");
    daemon.stop().exits(0);
}

#[test]
fn a_silent_server_meets_the_timeout() {
    let (sandbox, silent) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = silent.local_addr().unwrap();
    for scheme in ["http", "https", "ssh"] {
        sandbox.configure(&format!(
            "source: {{url: '{scheme}://git:hunter2@{address}/a.git', timeout: 1s}}"
        ));
        assert_eq!(sandbox.json("sync").exits(1).errors(), ["fetch-failed"]);
    }
    sandbox.assert_never_shown("hunter2");
}

/// Starts a mock forge that answers 429 while `limited` is set, and 201 otherwise. A real forge cannot be made to
/// refuse on demand.
fn flaky_forge(limited: Arc<Mutex<bool>>, posted: Arc<Mutex<Vec<String>>>) -> String {
    let address = serve(None, move |asked| {
        if *limited.lock().unwrap() {
            return Answer {
                headers: vec![("Retry-After", "1".into())],
                ..Answer::new(429, "")
            };
        }
        let (commit, body) = (
            asked.path.rsplit('/').next().unwrap(),
            serde_json::from_slice::<serde_json::Value>(&asked.body).unwrap(),
        );
        assert_eq!(asked.method, "POST");
        if body["context"] == "trueup/sync" {
            posted
                .lock()
                .unwrap()
                .push(format!("{commit} {}", body["state"].as_str().unwrap()));
        }
        Answer::new(201, "")
    });
    format!("http://{address}")
}

#[test]
fn a_forge_that_is_down_blocks_nothing_and_catches_up() {
    let (sandbox, limited, posted) = (
        Sandbox::new(),
        Arc::new(Mutex::new(true)),
        Arc::new(Mutex::new(Vec::new())),
    );
    let url = flaky_forge(limited.clone(), posted.clone());
    sandbox.set_env("TOKEN", "forge-token").configure(&format!(
        "forge: {{type: gitea, url: '{url}', repository: a/b, reviews: false, token: {{env: TOKEN}}}}"
    ));
    let first = sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "")
        .commit();
    sandbox.json("sync").exits(0).says("cannot post a commit status");
    let waits = sandbox.remove("a.yaml").commit();
    sandbox.json("sync").exits(3);
    let broken = sandbox.write("a.yaml", files_env("a", "nowhere", "")).commit();
    let daemon = sandbox.serve();
    *limited.lock().unwrap() = false;
    eventually("it catches up", || posted.lock().unwrap().len() == 4);
    daemon.stop().exits(0);
    sandbox.json("sync").exits(1);
    let expected = [
        format!("{first} pending"),
        format!("{first} success"),
        format!("{waits} error"),
        format!("{broken} failure"),
    ];
    assert_eq!(*posted.lock().unwrap(), expected);
    sandbox.assert_never_shown("forge-token");
}

#[test]
fn another_repository_that_stays_silent_holds_only_its_users() {
    let (sandbox, silent) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let repository = spec(
        "Repository",
        "other",
        &format!("endpoint: 'http://{}/a.git'", silent.local_addr().unwrap()),
    );
    sandbox.configure("source: {url: repo, timeout: 1s}").write("app/f", "");
    let out = sandbox
        .write(
            "all.yaml",
            repository + &files_env("a", "app, name: other", "") + &files_env("b", "app", ""),
        )
        .sync();
    assert_eq!(out.exits(1).states(), ["a held", "b success"]);
}
