//! Tests of what fetching costs, and of repositories that cannot be fetched.

use std::io::Write;
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use super::*;
use crate::mock_server::{Answer, Asked, serve};

/// Answers a request as `git http-backend` does, for the repositories in `root`.
fn answer_with_git(root: &std::path::Path, asked: &Asked) -> Answer {
    let (path, query) = asked.path.split_once('?').unwrap_or((&asked.path, ""));
    let header = |name: &str| asked.headers.get(name).cloned().unwrap_or_default();
    let mut git = Command::new("git")
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .env("REQUEST_METHOD", &asked.method)
        .env("PATH_INFO", path)
        .env("QUERY_STRING", query)
        .env("CONTENT_TYPE", header("content-type"))
        .env("GIT_PROTOCOL", header("git-protocol"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    git.stdin.take().unwrap().write_all(&asked.body).unwrap();
    let output = git.wait_with_output().unwrap().stdout;
    let end = output.windows(4).position(|four| four == b"\r\n\r\n").unwrap();
    let head = String::from_utf8_lossy(&output[..end]);
    let content_type = head.lines().find_map(|line| line.strip_prefix("Content-Type: "));
    let mut answer = Answer::new(200, &output[end + 4..]);
    answer.headers.push(("Content-Type", content_type.unwrap().to_owned()));
    answer
}

#[test]
fn an_idle_poll_is_small_however_many_refs_the_remote_has() {
    let sandbox = with_app();
    let first = sandbox.commit();
    let refs: String = (1..=20_000)
        .map(|number| format!("{first} refs/pull/{number}/head\n"))
        .collect();
    sandbox.write(".git/packed-refs", refs);
    let sizes = Arc::new(Mutex::new(Vec::new()));
    let (root, noted) = (sandbox.path(""), sizes.clone());
    let address = serve(None, move |asked| {
        let answer = answer_with_git(&root, &asked);
        noted.lock().unwrap().push(answer.body.len());
        answer
    });
    sandbox.configure(&format!(
        "source: {{url: 'http://{address}/repo/.git', interval: 20ms}}"
    ));
    let _daemon = sandbox.serve();

    for text in ["two", "three"] {
        await_applied(&sandbox, text);
        let before = sizes.lock().unwrap().len();
        eventually("it has polled ten times", || sizes.lock().unwrap().len() >= before + 10);
        let sizes = sizes.lock().unwrap();
        assert!(sizes[0] > 1_000_000);
        assert!(sizes[before..].iter().all(|bytes| *bytes < 200), "{sizes:?}");
    }
}

#[test]
fn a_silent_repository_delays_only_what_reads_it() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let sandbox = with_app();
    // The fetch outlasts the test's patience, so a commit that waited for it would never be applied in time.
    sandbox.configure("source: {url: repo, interval: 50ms, timeout: 10m}");
    sandbox.sync().exits(0);
    let _daemon = sandbox.serve();
    let endpoint = format!("endpoint: 'http://{}/r.git'", silent.local_addr().unwrap());
    let reader = files_env("reader", "app", "").replace("{directoryPath", "{name: other, branch: main, directoryPath");
    sandbox
        .write("other.yaml", spec("Repository", "other", &endpoint) + &reader)
        .commit();
    let _connection = silent.accept().unwrap();

    await_applied(&sandbox, "two");
    await_applied(&sandbox, "three");
    let states = sandbox.json("status").states();
    assert!(!states.contains(&"reader success".to_owned()), "{states:?}");
    assert_eq!(sandbox.applied("reader/app/f"), None);
}

#[test]
fn each_fetch_adds_a_pack_but_not_an_open_file() {
    let sandbox = with_app();
    sandbox.commit();
    let daemon = sandbox.start_under(&["prlimit", "--nofile=128:128"], "serve --interval 5ms");
    for round in 0..40 {
        await_applied(&sandbox, &round.to_string());
    }
    let open_packs = fs::read_dir(format!("/proc/{}/fd", daemon.id()))
        .unwrap()
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
        .filter(|file| file.extension().is_some_and(|extension| extension == "pack"))
        .count();
    assert!(open_packs <= 20, "{open_packs}");
}

#[test]
fn a_repository_in_a_format_that_cannot_be_read_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.git("init -q -b main --object-format sha256 ../long");
    sandbox.git("-C ../long commit -q --allow-empty -m first");
    let root = sandbox.path("");
    let address = serve(None, move |asked| answer_with_git(&root, &asked));
    for url in ["long".to_owned(), format!("http://{address}/long/.git")] {
        sandbox.configure(&format!("source: {{url: '{url}'}}"));
        sandbox.run("sync").exits(1).says("it uses SHA-256 object ids");
        fs::remove_dir_all(sandbox.path("state")).unwrap();
    }

    // Not every Git can make such a repository, but these settings are what identifies one.
    sandbox.configure("").commit();
    let settings = "[core]\nrepositoryformatversion = 1\n[extensions]\nrefstorage = reftable\n";
    sandbox.write(".git/config", settings);
    sandbox.run("sync").exits(1).says("it uses the reftable format");
}

#[test]
fn a_commit_is_not_read_with_an_older_fetch_of_a_slow_repository() {
    let sandbox = with_app();
    let publish = |text: &str| {
        sandbox.write("../other/app/f", text).git("-C ../other add -A");
        sandbox.git("-C ../other commit -qm change");
    };
    sandbox.git("init -q -b main ../other");
    publish("old");
    let gate = Arc::new(Mutex::new(()));
    let (root, server_gate) = (sandbox.path(""), gate.clone());
    let address = serve(None, move |asked| {
        drop(server_gate.lock());
        answer_with_git(&root, &asked)
    });
    let repository = spec(
        "Repository",
        "other",
        &format!("endpoint: 'http://{address}/other/.git'"),
    );
    let source = files("app").replace("{directoryPath", "{name: other, branch: main, directoryPath");
    let template = |version: &str| spec("ResourceTemplate", "app", &format!("version: {version}, {source}"));
    sandbox
        .write(
            "other.yaml",
            repository + &spec("Environment", "reader", "resources: [app]"),
        )
        .write("template.yaml", template("v1"))
        .configure("source: {url: repo, interval: 50ms, timeout: 10m}")
        .commit();
    let _daemon = sandbox.serve();
    sandbox.json("status --wait").exits(0);

    let closed = gate.lock().unwrap();
    publish("new");
    await_applied(sandbox.write("template.yaml", template("v2")), "two");
    assert_eq!(sandbox.json("status").env("reader")["state"], "pending");
    sandbox.json("sync a");
    drop(closed);
    sandbox.json("sync reader").exits(0);
    assert_eq!(sandbox.applied("reader/app/f").unwrap(), "new");
}
