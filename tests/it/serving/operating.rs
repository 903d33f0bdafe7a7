//! Tests of operating a daemon: reloads, metrics, logs, shared repositories, disk use and the published schemas.

use std::sync::{Arc, Mutex};

use serde_json::json;

use super::*;
use crate::mock_server::{Answer, serve};

#[test]
fn edits_and_rotated_secrets_are_taken_up_and_a_bad_edit_keeps_the_old_settings() {
    let sandbox = Sandbox::new();
    let base = format!("source: {{url: repo}}\nstate: state\n{}", listening(&sandbox, ""));
    let good = format!("{base}secrets: {{key: {{file: key}}}}\n");
    replace(&sandbox, "trueup.yaml", &base);
    replace(&sandbox, "key", "the-first-key");
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "$(secret.key)$")
        .commit();
    let served = Served::start(&sandbox);
    assert_eq!(sandbox.json("status --wait").states(), ["a held"]);
    replace(&sandbox, "trueup.yaml", &good);
    eventually("the grant counts", || sandbox.applied("a/app/f").is_some());

    for (edit, said) in [
        (format!("{base}secrest: {{}}"), "trueup.yaml:5"),
        (String::new(), "it is empty"),
    ] {
        replace(&sandbox, "trueup.yaml", edit);
        eventually("the edit is refused", || served.daemon.log().contains(said));
        if said.starts_with("trueup.yaml") {
            eventually("commands still work, and say so", || {
                sandbox.json("status").exits(0).stdout.contains("secrest")
            });
        }
    }
    eventually("it shows", || {
        served.get("/metrics").text().contains("trueup_config_valid 0")
    });
    assert!(served.get("environments").text().contains("old settings stand"));
    replace(&sandbox, "key", "the-second-key");
    eventually("the secret is deployed", || {
        sandbox.applied("a/app/f").unwrap() == "the-second-key"
    });

    replace(
        &sandbox,
        "trueup.yaml",
        format!("{good}stages: [{{name: x, branch: gone}}]"),
    );
    eventually("a restart is asked for", || {
        served
            .get("environments")
            .text()
            .contains("the edit to stages is not in force")
    });
    assert!(served.get("/metrics").text().contains("trueup_config_valid 1"));
    assert_eq!(sandbox.json("status --wait").states(), ["a success"]);
    let reloads = || served.daemon.log().matches("file was reloaded").count();
    let before = reloads();
    output_of(Command::new("kill").args(["-HUP", &served.daemon.id().to_string()]));
    eventually("SIGHUP reloads", || reloads() > before);
    served.daemon.stop().exits(0);
    ["the-first-key", "the-second-key"]
        .into_iter()
        .for_each(|secret| sandbox.assert_never_shown(secret));
}

/// Starts a mock forge that accepts statuses, and reports how many requests its rate limit still allows.
fn counting_forge(posted: Arc<Mutex<Vec<Value>>>) -> String {
    let address = serve(None, move |asked| {
        if asked.method == "GET" {
            return Answer::new(200, "[]");
        }
        posted
            .lock()
            .unwrap()
            .push(serde_json::from_slice(&asked.body).unwrap());
        let headers = vec![
            ("X-RateLimit-Remaining", "4321".into()),
            ("X-RateLimit-Limit", "5000".into()),
        ];
        Answer {
            headers,
            ..Answer::new(201, "")
        }
    });
    format!("forge: {{type: gitea, url: 'http://{address}', repository: a/b, reviews: false, token: {{env: TOKEN}}}}\n")
}

#[test]
fn metrics_logs_releases_and_statuses_say_how_things_stand() {
    let (sandbox, posted) = (Sandbox::new(), Arc::new(Mutex::new(Vec::new())));
    let settings = listening(&sandbox, "") + &counting_forge(posted.clone()) + "url: https://trueup.example.com";
    let env = |name: &str, tag: &str, more: &str| {
        files_env(
            name,
            "app",
            &format!("variables: [{{name: tag, value: {tag}}}], {more}"),
        )
    };
    let envs =
        |tag: &str| env("stg", tag, "") + &env("prod", tag, "promotion: {after: [stg], variables: [tag], soak: 1h},");
    sandbox
        .set_env("TOKEN", "token")
        .configure(&settings)
        .write("envs.yaml", envs("one"))
        .write("app/f", "$(var.tag)$")
        .commit();
    let served = Served::of(sandbox.start("serve --log-format json"));
    sandbox.json("status --wait").exits(3);
    sandbox.write("envs.yaml", envs("two")).commit();
    sandbox.json("status --wait").exits(3);

    eventually("the forge has answered", || {
        served
            .get("/metrics")
            .text()
            .contains("trueup_forge_quota_remaining 4321")
    });
    let metrics = served.get("/metrics").text();
    let value = |start: &str| -> f64 {
        let line = metrics
            .lines()
            .find(|line| line.starts_with(&format!("trueup_{start}")))
            .unwrap_or_else(|| panic!("no {start} in {metrics}"));
        line.rsplit(' ').next().unwrap().parse().unwrap()
    };
    let of = |name: &str, env: &str| value(&format!("{name}{{project=\"default\",environment=\"{env}\""));
    assert!(
        of("sync_lag_seconds", "prod") > 0.0
            && of("sync_lag_seconds", "stg") == 0.0
            && of("environment_drifted", "stg") == 0.0
    );
    assert_eq!(
        [
            value("environments{state=\"waiting\"}"),
            value("environments{state=\"failed\"}")
        ],
        [1.0, 0.0]
    );
    assert!(value("runs_total{kind=\"sync\",state=\"success\"}") >= 2.0 && value("last_fetch_timestamp_seconds") > 0.0);
    assert_eq!(
        value("run_duration_seconds_bucket{kind=\"sync\",le=\"+Inf\"}"),
        value("run_duration_seconds_count{kind=\"sync\"}")
    );

    let releases = served.get("releases").json()["pipelines"][0]["releases"].clone();
    let ways = releases.as_array().unwrap().iter().map(|release| {
        let steps = release["steps"]
            .as_array()
            .unwrap()
            .iter()
            .map(|step| format!("{} {}", step["name"], step["state"]));
        format!("{}: {}", release["label"], steps.collect::<Vec<_>>().join(", ")).replace('"', "")
    });
    assert_eq!(
        ways.collect::<Vec<_>>(),
        ["tag=two: stg running, prod soaking", "tag=one: stg past"]
    );

    sandbox.run("rollback stg --reason errors").exits(0);
    let is_told = |status: &Value| {
        status["context"] == "trueup/sync/default/stg"
            && status["state"] == "failure"
            && status["description"].to_string().contains("rolled back")
    };
    eventually("the commit is no longer green", || {
        posted.lock().unwrap().iter().any(is_told)
    });
    let link = posted.lock().unwrap().iter().find(|status| is_told(status)).unwrap()["target_url"].clone();
    assert_eq!(link, "https://trueup.example.com/#/environments/default/stg");
    let lines: Vec<Value> = served
        .daemon
        .stop()
        .exits(0)
        .stderr
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    assert!(
        lines
            .iter()
            .all(|line| line["time"].is_string() && line["level"].is_string() && line["message"].is_string())
    );
    assert!(
        lines
            .iter()
            .any(|line| line["env"] == "stg" && line["resource"] == "app")
    );
}

#[test]
fn daemons_share_a_repository_by_project_under_their_own_status_names() {
    let (sandbox, posted) = (Sandbox::new(), Arc::new(Mutex::new(Vec::new())));
    let forge = counting_forge(posted.clone());
    sandbox
        .set_env("TOKEN", "token")
        .write("app/f", "one")
        .write("shop.yaml", files_env("shop/a", "app", "deletionPolicy: destroy,"));
    sandbox
        .write("blog.yaml", files_env("blog/b", "app", "deletionPolicy: destroy,"))
        .sync()
        .exits(0);
    sandbox
        .write("app/f", "two")
        .write("blog.yaml", files_env("blog/b", "nowhere", ""))
        .commit();
    let out = sandbox
        .configure(&format!("{forge}projects: [shop]"))
        .json("sync")
        .exits(0);
    assert_eq!(out.states(), ["a success"]);
    assert_eq!(fs::read_to_string(sandbox.path("files/blog/b/app/f")).unwrap(), "one");
    let out = sandbox
        .configure(&format!("{forge}projects: [blog]\nname: second"))
        .json("sync --state ../second")
        .exits(1);
    assert_eq!(out.states(), ["b held"]);
    let last = |context: &str| {
        posted
            .lock()
            .unwrap()
            .iter()
            .rfind(|status| status["context"] == context)
            .map(|status| status["state"].clone())
    };
    assert_eq!(
        ["trueup/shop/sync", "trueup/second/sync", "trueup/sync"].map(last),
        [Some(json!("success")), Some(json!("failure")), None]
    );

    sandbox
        .write("blog.yaml", files_env("blog/b", "app", ""))
        .write("shop.yaml", files_env("shop/a", "app", "dependsOn: [blog/b],"));
    sandbox
        .configure("projects: [shop, blgo]")
        .sync()
        .exits(1)
        .says("which this daemon does not serve")
        .says("`projects` lists `blgo`");
}

#[test]
fn the_mirror_and_the_runs_level_off_and_what_is_needed_outlives_its_commit() {
    let sandbox = Sandbox::new();
    sandbox
        .configure("retention: {runs: 3}")
        .write("b.yaml", files_env("b", "other", ""))
        .write("other/f", "")
        .commit();
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "only in a lost commit")
        .sync()
        .exits(0);
    sandbox.write("app/f", "two").git("commit -qa --amend -m rewritten");
    sandbox.json("sync").exits(0);
    let pins = sandbox.path("state/mirror.git/refs/trueup/pins");
    let count = |dir: &str| fs::read_dir(sandbox.path(dir)).unwrap().count();
    for pin in fs::read_dir(&pins).unwrap() {
        fs::File::open(pin.unwrap().path())
            .unwrap()
            .set_modified(std::time::UNIX_EPOCH)
            .unwrap();
    }
    assert_eq!(count("state/mirror.git/refs/trueup/pins"), 1);
    for round in 0..51 {
        sandbox.write("other/f", round.to_string()).sync().exits(0);
    }
    assert!(count("state/mirror.git/objects/pack") < 12);
    assert_eq!(sandbox.json("runs b").report()["runs"].as_array().unwrap().len(), 3);
    assert!(!pins.exists() || count("state/mirror.git/refs/trueup/pins") == 0);
    sandbox.git("-C ../state/mirror.git fsck --no-dangling");
    sandbox.run("rollback a").exits(0);
    sandbox.json("sync").exits(3);
    assert_eq!(sandbox.applied("a/app/f").unwrap(), "only in a lost commit");
}

#[test]
fn the_published_schemas_completions_and_man_page_cover_what_there_is() {
    let sandbox = Sandbox::new();
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    for name in ["config", "openapi"] {
        let (file, fresh) = (
            root.join(format!("schemas/{name}.json")),
            sandbox.run(&format!("schema {name}")).exits(0).stdout,
        );
        std::env::var_os("UPDATE")
            .iter()
            .for_each(|_| fs::write(&file, &fresh).unwrap());
        assert!(
            fs::read_to_string(&file).is_ok_and(|old| old == fresh),
            "{file:?} is stale: run `UPDATE=1 cargo test`"
        );
    }
    let validator = jsonschema::validator_for(&sandbox.run("schema config").report()).unwrap();
    let example: Value = serde_yaml::from_slice(&fs::read(root.join("deploy/trueup.yaml")).unwrap()).unwrap();
    validator.validate(&example).unwrap();
    assert!(!validator.is_valid(&json!({"access": {"tokens": {"a": {"env": "A", "role": "root"}}}})));

    fs::write(sandbox.path("script"), sandbox.run("completions bash").exits(0).stdout).unwrap();
    let complete = "source ./script; COMP_WORDS=(trueup rollback --re); COMP_CWORD=2; _trueup trueup --re rollback; echo ${COMPREPLY[*]}";
    assert_eq!(
        output_of(
            Command::new("bash")
                .args(["-c", complete])
                .current_dir(sandbox.path(""))
        ),
        "--resource --reason --repo"
    );
    sandbox
        .run("man")
        .exits(0)
        .says(".SS \"trueup state push\"")
        .says("\\-\\-key\\-file")
        .says("EXIT STATUS")
        .says("trueup suspend [OPTIONS]");
}
