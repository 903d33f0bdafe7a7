//! Tests of access to the daemon: roles, open routes, cookies, TLS and sign-in.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};

use serde_json::json;

use super::*;

const E: &str = "/api/v1/environments/{project}/{name}";

/// The callers, from the fewest rights to the most. `stranger` is in no project, and `other` owns only another project.
const CALLERS: [&str; 7] = ["nobody", "stranger", "other", "reader", "watcher", "owner", "admin"];

/// Each route, with its request body and the expected status for each of `CALLERS`. A 409 or 404 for an authorized
/// caller is about the request, and not about the caller's rights.
const ROUTES: [(&str, &str, [u16; 7]); 49] = [
    ("GET /api/v1/me", "", [401, 200, 200, 200, 200, 200, 200]),
    ("GET /api/v1/openapi.json", "", [401, 200, 200, 200, 200, 200, 200]),
    ("GET /metrics", "", READ_ANY),
    ("GET /api/v1/environments", "", READ_ANY),
    ("GET /api/v1/wait", "", READ_ANY),
    ("GET /api/v1/versions", "", READ_ANY),
    ("GET /api/v1/releases", "", READ_ANY),
    ("GET /api/v1/pulls", "", READ_ANY),
    ("GET /api/v1/pulls/{number}", "", [401, 403, 404, 404, 404, 404, 404]),
    ("GET /api/v1/runs", "", READ_ANY),
    ("GET /api/v1/audit", "", READ_ANY),
    ("GET /api/v1/events", "", READ_ANY),
    ("GET /api/v1/search", "", READ_ANY),
    ("GET E", "", READ_OWN),
    ("GET E/objects", "", READ_OWN),
    ("GET E/object", "", [401, 403, 404, 404, 404, 404, 404]),
    ("GET E/object/logs", "", own(404)),
    ("POST E/rollback/preview", "", own(409)),
    ("POST E/resume/preview", "", own(200)),
    ("GET E/runs", "", READ_OWN),
    ("GET E/runs/{run}", "", READ_OWN),
    ("GET E/log", "", READ_OWN),
    ("GET E/outputs", "", READ_OWN),
    ("GET E/states/{resource}", "", READ_OWN),
    ("POST E/reveal", "", own(200)),
    ("POST E/states/{resource}/pull", "", own(200)),
    ("PUT E/states/{resource}", STATE, own(200)),
    ("POST E/approve", "", own(409)),
    ("POST E/reject", "", own(409)),
    ("POST E/run", r#"{"action": "deploy"}"#, own(200)),
    ("POST E/replace", r#"{"resource": "db", "target": "a.b"}"#, own(404)),
    ("POST E/unlock", r#"{"resource": "db", "target": "1"}"#, own(404)),
    (
        "POST /api/v1/plan",
        r#"{"branch": "main"}"#,
        [401, 403, 400, 403, 403, 400, 400],
    ),
    ("GET /api/v1/catalog", "", [401, 403, 200, 403, 403, 200, 200]),
    (
        "POST /api/v1/launch",
        r#"{"project": "shop", "name": "new", "template": "none"}"#,
        owners_of_shop(404),
    ),
    (
        "POST /api/v1/version-state",
        r#"{"project": "shop", "kind": "ResourceTemplate", "name": "none", "version": "v1", "action": "disable"}"#,
        owners_of_shop(404),
    ),
    ("GET E/inputs", "", own(400)),
    ("POST E/change", "{}", own(400)),
    ("POST E/promote", "", own(400)),
    ("POST E/remove", "", own(200)),
    ("POST E/rollback", "", own(409)),
    ("POST E/forget", "", own(409)),
    ("POST E/resume", "", own(409)),
    ("POST /api/v1/sync", r#"{"environments": ["shop/checkout"]}"#, own(200)),
    ("POST /api/v1/drift", r#"{"environments": ["checkout"]}"#, own(200)),
    ("POST E/suspend", "", own(200)),
    ("POST /api/v1/suspend", "", ADMINS),
    ("POST /api/v1/resume", "", ADMINS),
    ("POST /api/v1/backup", "", ADMINS),
];

const READ_ANY: [u16; 7] = [401, 403, 200, 200, 200, 200, 200];
const READ_OWN: [u16; 7] = [401, 403, 404, 200, 200, 200, 200];
const ADMINS: [u16; 7] = [401, 403, 403, 403, 403, 403, 200];
const STATE: &str = r#"{"version": 4, "lineage": "l", "serial": 1, "resources": []}"#;

const fn own(status: u16) -> [u16; 7] {
    [401, 403, 404, 403, 403, status, status]
}

/// The statuses of a request that names the project `shop` in its body.
const fn owners_of_shop(status: u16) -> [u16; 7] {
    [401, 403, 403, 403, 403, status, status]
}

fn token_of(caller: &str) -> String {
    if caller == "nobody" {
        String::new()
    } else {
        format!("the-token-of-the-{caller}")
    }
}

/// Requests a stream and reads only the start of the answer, because the stream never ends.
fn first_of_stream(served: &Served, path: &str, token: &str) -> Reply {
    let mut stream = std::net::TcpStream::connect(served.url.trim_start_matches("http://")).unwrap();
    write!(
        stream,
        "GET {path} HTTP/1.1\r\nHost: trueup\r\nAuthorization: Bearer {token}\r\n\r\n"
    )
    .unwrap();
    let head = BufReader::new(stream).lines().next().unwrap().unwrap();
    Reply {
        status: head[9..12].parse().unwrap(),
        head,
        body: Vec::new(),
    }
}

fn two_projects() -> (Sandbox, Served) {
    let sandbox = Sandbox::new();
    let mut tokens = String::new();
    for caller in &CALLERS[1..6] {
        fs::write(sandbox.path(&format!("{caller}.token")), token_of(caller)).unwrap();
        tokens += &format!(
            ", {caller}: {{file: {caller}.token{}}}",
            if *caller == "watcher" { ", role: read-only" } else { "" }
        );
    }
    let shop = spec(
        "Project",
        "shop",
        "members: [{name: owner, role: owner}, {name: reader}]",
    ) + &spec(
        "ResourceTemplate",
        "shop/checkout-app",
        &format!("version: v1, {}", files("app")),
    ) + &spec("Environment", "shop/checkout", "resources: [{name: checkout-app}]");
    sandbox
        .write("shop.yaml", shop)
        .write("broken.yaml", files_env("shop/checkout-old", "nowhere", ""))
        .write("app/f", "");
    let blog = spec("Project", "blog", "members: [{name: other, role: owner}]") + &files_env("blog/posts", "app", "");
    sandbox
        .write("blog.yaml", blog)
        .configure(&listening(&sandbox, &tokens))
        .sync()
        .exits(1);
    let served = Served::start(&sandbox);
    (sandbox, served)
}

#[test]
fn each_role_may_do_just_so_much_on_every_route() {
    let (_sandbox, served) = two_projects();
    let document = served.get("openapi.json").json();
    let paths = document["paths"].as_object().unwrap();
    let published: BTreeSet<String> = paths
        .iter()
        .flat_map(|(path, own)| {
            own.as_object()
                .unwrap()
                .keys()
                .map(move |method| format!("{} {}", method.to_uppercase(), path.replace(E, "E")))
        })
        .collect();
    assert_eq!(published, ROUTES.iter().map(|(route, ..)| route.to_string()).collect());
    let schema = json!({"$ref": "#/components/schemas/Report", "components": document["components"]});
    let validator = jsonschema::validator_for(&schema).unwrap();

    assert_eq!(
        served
            .call(ADMIN, "PUT", "environments/shop/checkout/states/db", STATE)
            .status,
        200
    );
    let run = served.get("environments/shop/checkout/runs").json()["runs"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    for (route, body, expected) in ROUTES {
        let (method, template) = route
            .split_once(' ')
            .map(|(method, path)| (method, path.replacen('E', E, 1)))
            .unwrap();
        let parts = [
            ("{project}", "shop"),
            ("{name}", "checkout"),
            ("{resource}", "db"),
            ("{run}", &run),
            ("{number}", "7"),
        ];
        let path = parts
            .iter()
            .fold(template.clone(), |path, (name, value)| path.replace(name, value));
        let replies = CALLERS.map(|caller| match path.ends_with("events") {
            true => first_of_stream(&served, &path, &token_of(caller)),
            false => served.call(&token_of(caller), method, &path, body),
        });
        let texts = replies.each_ref().map(Reply::text);
        assert_eq!(
            replies.each_ref().map(|reply| reply.status),
            expected,
            "{route}: {texts:#?}"
        );
        let is_report =
            |reply: &&Reply| reply.header("content-type") == Some("application/json") && !path.ends_with(".json");
        for reply in replies.iter().filter(is_report).filter(|reply| !reply.body.is_empty()) {
            validator
                .validate(&reply.json())
                .unwrap_or_else(|error| panic!("{route}: {error}"));
        }
        let asked = usize::from(path.contains("checkout") || body.contains("checkout"));
        assert!(
            texts[2].matches("checkout").count() <= asked && !texts[3].contains("posts"),
            "{route}: {texts:#?}"
        );
        let least = expected.iter().position(|status| ![401, 403].contains(status)).unwrap();
        let role = if expected[3] == 403 && least < 6 {
            "owner"
        } else {
            ["", "none", "read-only", "", "", "", "admin"][least]
        };
        assert_eq!(paths[&template][method.to_lowercase()]["x-role"], role, "{route}");
    }
    let seen = |caller: &str, path: &str| served.call(&token_of(caller), "GET", path, "").text();
    assert!(
        seen("reader", "environments").contains("broken.yaml")
            && !seen("other", "environments").contains("broken.yaml")
    );
    assert!(seen("reader", "audit").contains(r#""by":"owner","event":"suspend""#));
    assert!(seen("watcher", "/metrics").contains("posts") && seen("watcher", "/metrics").contains("checkout"));
    let synced = served
        .call(&token_of("other"), "POST", "sync", r#"{"yes": true}"#)
        .json();
    assert_eq!(synced["environments"].as_array().unwrap().len(), 1);
    assert!(seen("other", "audit").contains("sync --yes") && !seen("reader", "audit").contains("sync --yes"));
    served.call(ADMIN, "POST", "suspend", "");
    assert_eq!(
        served
            .call(&token_of("owner"), "POST", "environments/shop/checkout/rollback", "")
            .status,
        403
    );
    let resume = |caller: &str| {
        served
            .call(&token_of(caller), "POST", "environments/shop/checkout/resume", "")
            .status
    };
    assert_eq!(["owner", "admin"].map(resume), [403, 200]);
}

#[test]
fn only_probes_and_the_empty_page_are_open_and_mistakes_are_named() {
    let (sandbox, served) = two_projects();
    let status = |token: &str, method: &str, path: &str, body: &str| served.call(token, method, path, body).status;
    assert_eq!(
        ["/healthz", "/readyz", "/", "/auth/methods"].map(|path| status("", "GET", path, "")),
        [200; 4]
    );
    assert_eq!(
        [
            status("", "GET", "nothing", ""),
            status("wrong-but-long-enough", "GET", "me", "")
        ],
        [401; 2]
    );
    assert_eq!(
        [status(ADMIN, "GET", "nothing", ""), status(ADMIN, "GET", "sync", "")],
        [404, 405]
    );
    for path in ["runs?limt=1", "runs?limit=x", "runs?limit=1&limit=2", "pulls/x"] {
        assert_eq!(status(ADMIN, "GET", path, ""), 400, "{path}");
    }
    let mistaken = served.call(
        ADMIN,
        "POST",
        "environments/-/checkout/run",
        r#"{"action": "a", "values": "hunter2"}"#,
    );
    assert!(mistaken.status == 400 && !mistaken.text().contains("hunter2"));
    assert!(
        served
            .call(ADMIN, "POST", "suspend", r#"{"reasn": ""}"#)
            .text()
            .contains("unknown field `reasn`")
    );
    fs::write(sandbox.path("large"), " ".repeat((1 << 20) + 1)).unwrap();
    assert_eq!(
        status(
            ADMIN,
            "POST",
            "suspend",
            &format!("@{}", sandbox.path("large").display())
        ),
        413
    );
    assert!(
        served
            .call("", "GET", "/", "")
            .header("content-security-policy")
            .unwrap()
            .starts_with("default-src 'none'")
    );

    replace(&sandbox, "owner.token", "short");
    replace(&sandbox, "reader.token", token_of("other"));
    assert_eq!(
        ["short", &token_of("owner"), &token_of("other")].map(|token| status(token, "GET", "me", "")),
        [401; 3]
    );
}

#[test]
fn a_cookie_acts_only_with_its_csrf_token_and_ends_with_its_rights() {
    let (sandbox, served) = two_projects();
    let sign_in = |kind: &str, token: &str| {
        curl(
            &served.address("/auth/token"),
            &["-H", kind, "-d", &json!({"token": token}).to_string()],
        )
    };
    assert_eq!(sign_in("Content-Type: text/plain", &token_of("owner")).status, 400);
    assert_eq!(sign_in("Content-Type: application/json", "wrong").status, 401);
    let cookies = [0, 1].map(|_| {
        sign_in("Content-Type: application/json", &token_of("owner"))
            .header("set-cookie")
            .unwrap()
            .to_owned()
    });
    assert!(cookies[0].contains("HttpOnly; SameSite=Strict"));
    let with = |at: usize, method: &str, path: &str, csrf: &str| {
        let cookie = cookies[at].split(';').next().unwrap();
        curl(
            &served.address(path),
            &["-X", method, "-b", cookie, "-H", &format!("X-Trueup-CSRF: {csrf}")],
        )
    };
    let csrf = [0, 1].map(|at| {
        with(at, "GET", "me", "").json()["me"]["csrf"]
            .as_str()
            .unwrap()
            .to_owned()
    });
    assert_eq!(
        ["", &csrf[1], &csrf[0]].map(|csrf| with(0, "POST", "environments/shop/checkout/suspend", csrf).status),
        [403, 403, 200]
    );
    assert_eq!(
        [
            with(0, "POST", "/auth/logout", &csrf[0]).status,
            with(0, "GET", "me", "").status
        ],
        [204, 401]
    );

    sandbox.edit("shop.yaml", "role: owner", "role: read-only").commit();
    eventually("the role is gone", || {
        with(1, "POST", "environments/shop/checkout/reveal", &csrf[1]).status == 403
    });
    replace(&sandbox, "owner.token", "another-token-for-the-owner");
    assert_eq!(with(1, "GET", "me", "").status, 401);
}

#[test]
fn commands_go_through_server_over_tls_whose_certificate_can_be_rotated() {
    let sandbox = Sandbox::new();
    let certify = |name: &str| {
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out";
        output_of(
            Command::new("openssl")
                .args(request.split(' '))
                .args([name, "-subj", &format!("/CN={name}")])
                .current_dir(sandbox.path("")),
        );
        replace(&sandbox, "tls.pem", fs::read(sandbox.path(name)).unwrap());
    };
    certify("first.pem");
    sandbox.configure(&(listening(&sandbox, "") + "tls: {certificate: tls.pem, key: {file: tls.key}}"));
    sandbox
        .write("a.yaml", files_env("a", "app", ""))
        .write("app/f", "one")
        .commit();
    let served = Served::start(&sandbox);
    // The state folder does not exist for these commands, so every answer must come from the server.
    sandbox
        .set_env("TRUEUP_STATE", "/nonexistent")
        .set_env("TRUEUP_SERVER", &served.url)
        .set_env("TRUEUP_TOKEN", ADMIN);
    assert_eq!(sandbox.json("status").exits(1).errors(), ["server"]);
    sandbox
        .set_env("TRUEUP_SERVER_CA", "../first.pem")
        .json("status --wait")
        .exits(0);
    sandbox.write("app/f", "two").commit();
    assert_eq!(
        sandbox.json("status a --wait").exits(0).env("a")["commit"],
        sandbox.git("rev-parse HEAD")
    );
    for command in [
        "sync --yes",
        "drift",
        "versions",
        "runs a",
        "logs a",
        "outputs a --reveal",
        "run a deploy --wait",
        "rollback a",
        "resume a",
        "suspend --all",
        "resume --all",
        "backup ../backup",
    ] {
        sandbox.json(command).exits(0).report();
    }
    assert!(
        sandbox.json("audit a").report()["audit"]
            .as_array()
            .unwrap()
            .iter()
            .all(|entry| entry["by"] == "admin")
    );
    assert!(
        fs::read(sandbox.path("backup"))
            .unwrap()
            .starts_with(b"trueup backup 2\n")
    );
    for (command, code) in [
        ("status nope", "unknown-environment"),
        ("reject a", "nothing-to-approve"),
        ("plan", "invalid-config"),
        ("restore ../backup", "not-remote"),
    ] {
        assert_eq!(sandbox.json(command).exits(1).errors(), [code]);
    }
    certify("second.pem");
    eventually("the new certificate is served", || {
        sandbox.json("versions --server-ca ../second.pem").code == 0
    });
    assert_eq!(
        sandbox
            .set_env("TRUEUP_TOKEN", "wrong")
            .json("status --server-ca ../second.pem")
            .exits(1)
            .errors(),
        ["unauthorized"]
    );
    sandbox.assert_never_shown(ADMIN);
}

#[test]
fn the_demo_prints_a_link_that_signs_in() {
    let sandbox = Sandbox::new();
    let demo = sandbox.start("demo --dir ../demo");
    eventually("the demo invites", || demo.printed().contains("Ctrl-C"));
    let printed = demo.printed();
    let (url, token) = printed
        .split_whitespace()
        .find_map(|word| word.split_once("/#/sign-in/"))
        .unwrap();
    let body = json!({"token": token}).to_string();
    assert_eq!(
        curl(
            &format!("{url}/auth/token"),
            &["-H", "Content-Type: application/json", "-d", &body]
        )
        .status,
        204
    );
    assert_eq!(curl(&format!("{url}/api/v1/environments"), &[]).status, 401);
    demo.stop().exits(0);
}
