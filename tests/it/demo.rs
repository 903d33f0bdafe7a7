//! Tests of `trueup demo`: its tour, and the things that it leaves to try.

use std::fs;

use serde_json::{Value, json};

use crate::sandbox::*;
use crate::serving::Served;

/// A demo that has finished its tour.
struct Demo {
    served: Served,
    token: String,
}

impl Demo {
    fn start(sandbox: &Sandbox) -> Self {
        let daemon = sandbox.start("demo --dir ../demo");
        eventually("the tour ends", || daemon.printed().contains("Ctrl-C"));
        let printed = daemon.printed();
        let mut words = printed.split_whitespace();
        let (url, token) = words.find_map(|word| word.split_once("/#/sign-in/")).unwrap();
        Self {
            token: token.to_owned(),
            served: Served {
                daemon,
                url: url.to_owned(),
            },
        }
    }

    #[track_caller]
    fn call(&self, method: &str, path: &str, body: &str) -> Value {
        let reply = self.served.call(&self.token, method, path, body);
        assert!((200..300).contains(&reply.status), "{path}: {}", reply.text());
        reply.json()
    }

    /// Returns an environment as the API shows it, or null if there is none of that name.
    fn env(&self, name: &str) -> Value {
        let report = self.call("GET", "environments", "");
        let mut environments = report["environments"].as_array().unwrap().iter();
        environments
            .find(|env| env["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    /// Returns whether each of the things to try is ticked off.
    fn ticks(&self) -> Vec<bool> {
        let me = self.call("GET", "me", "");
        let tasks = me["me"]["demo"]["toTry"].as_array().unwrap();
        tasks.iter().map(|task| task["done"] == true).collect()
    }
}

fn page_of(sandbox: &Sandbox, env: &str) -> String {
    fs::read_to_string(sandbox.path(&format!("demo/files/default/{env}/site/index.html"))).unwrap_or_default()
}

#[test]
fn the_demo_leaves_a_plan_to_approve_a_release_to_promote_and_a_template_to_launch() {
    let sandbox = Sandbox::new();
    let demo = Demo::start(&sandbox);
    assert_eq!(demo.ticks(), [false, false, false]);

    let waiting = demo.env("wholesale");
    assert_eq!(waiting["state"], "waiting");
    demo.call("POST", "environments/default/wholesale/approve", "{}");
    eventually("the plan is applied", || demo.env("wholesale")["state"] == "success");
    assert_eq!(demo.ticks(), [true, false, false]);

    let releases = demo.call("GET", "releases", "");
    assert_eq!(releases["pipelines"][0]["releases"][0]["steps"][1]["state"], "ready");
    demo.call("POST", "environments/default/production/promote", "{}");
    eventually("production runs the release", || {
        page_of(&sandbox, "production").contains("shop:1.1.0") && demo.env("production")["state"] == "success"
    });
    assert_eq!(demo.ticks(), [true, true, false]);

    assert!(demo.call("GET", "catalog", "").to_string().contains("Web shop"));
    let values = json!({"domain": "outlet.shop.example", "currency": "GBP"});
    let launch = json!({"name": "outlet", "template": "shop", "values": values});
    demo.call("POST", "launch", &launch.to_string());
    eventually("the new environment runs", || demo.env("outlet")["state"] == "success");
    assert!(page_of(&sandbox, "outlet").contains("prices in GBP"));
    assert_eq!(demo.ticks(), [true, true, true]);

    // The stand-in forge merges only trueup's own pull requests.
    assert_eq!(demo.env("pr-1")["pull"], 1);
    assert!(page_of(&sandbox, "pr-1").contains("Shipping is free."));
    assert!(!page_of(&sandbox, "staging").contains("Shipping is free."));
    demo.served.daemon.stop().exits(0);
}

#[test]
fn the_demo_reaches_its_stand_ins_without_a_proxy() {
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let sandbox = Sandbox::new();
    sandbox
        .set_env("HTTP_PROXY", &format!("http://{}", proxy.local_addr().unwrap()))
        .run("demo --once")
        .exits(0)
        .says("stand-in")
        .says("shop:1.1.0");
    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_err());
}
