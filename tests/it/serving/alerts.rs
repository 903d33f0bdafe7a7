//! Tests that the daemon sends each alert once, in spite of retries and restarts.

use std::sync::{Arc, Mutex};

use super::*;
use crate::mock_server::{Answer, serve};

#[test]
fn each_trouble_is_told_once_whatever_the_retries_and_restarts() {
    let (sandbox, heard, refusals) = (
        Sandbox::new(),
        Arc::new(Mutex::new(Vec::<String>::new())),
        Mutex::new(1),
    );
    let ears = heard.clone();
    let address = serve(None, move |asked| {
        let body: Value = serde_json::from_slice(&asked.body).unwrap();
        if asked.path == "/plain-hook-secret" && std::mem::take(&mut *refusals.lock().unwrap()) > 0 {
            return Answer::new(503, "");
        }
        let each = body["alerts"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|one| format!("{} {}", one["event"], one["environment"]).replace('"', ""));
        ears.lock()
            .unwrap()
            .extend(each.chain(body["text"].as_str().map(str::to_owned)));
        Answer::new(200, "ok")
    });
    sandbox
        .set_env("PLAIN", &format!("http://{address}/plain-hook-secret"))
        .set_env("SLACK", &format!("http://{address}/slack"));
    sandbox.configure(
        "url: https://trueup.example.com/\nsecrets: {key: {file: key}}\nalerts:\n\
         - {url: {env: PLAIN}, events: [failed, waiting, drifted, recovered]}\n- {url: {env: SLACK}, format: slack, events: [waiting]}",
    );
    let expect = |told: &[&str]| {
        eventually(&format!("{told:?} is told"), || {
            heard.lock().unwrap().len() >= told.len()
        });
        let mut all = std::mem::take(&mut *heard.lock().unwrap());
        all.sort();
        assert_eq!(all, told);
    };
    let watched = files_env("b", "other", "drift: {schedule: '@every 1s', mode: report},");
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("b.yaml", watched)
        .write("other/f", "good");
    sandbox.write("app/f", "$(secret.key)$").commit();
    let daemon = sandbox.serve();
    expect(&["failed a"]);
    sandbox.json("sync").exits(1);
    daemon.stop().exits(0).says("503");

    let daemon = sandbox.serve();
    fs::write(sandbox.path("files/default/b/app/f"), "bad").unwrap();
    expect(&["drifted b"]);
    sandbox.write("app/g", "").commit();
    expect(&["failed a"]);
    replace(&sandbox, "key", "now-it-is-there");
    expect(&["recovered a"]);
    sandbox.remove("a.yaml").commit();
    let link = "<https://trueup.example.com/#/environments/default/a|Open>";
    expect(&[
        &format!("`a` waits for approval: `app: needs approval: the Environment was removed from Git` {link}"),
        "waiting a",
    ]);
    sandbox.run("drift b --repair").exits(0);
    expect(&["recovered b"]);
    daemon.stop().exits(0);
    sandbox.assert_never_shown("plain-hook-secret");
}
