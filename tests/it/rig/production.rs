//! Tests with real services that no secret gets out, that a module's state survives a restore, and that sign-in works.

use std::fs;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::*;
use crate::mock_server::{Answer, serve};
use crate::serving::{ADMIN, Served, curl, listening, replace};
use crate::tasks::{document, script};

const CANARIES: [&str; 2] = ["canary-before-0f3a9c51", "canary-after-77d2e4b08"];

/// Returns whether `bytes` contains `secret`, either plain or in base64 at any offset.
fn holds(bytes: &[u8], secret: &str) -> bool {
    let encoded = (0..3).map(|skip| STANDARD_NO_PAD.encode(&secret[skip..][..18]));
    let text = String::from_utf8_lossy(bytes);
    encoded.chain([secret.to_owned()]).any(|form| text.contains(&form))
}

#[test]
#[ignore = "needs Kubernetes, Gitea and OpenTofu: tests/run"]
fn a_rotated_canary_gets_through_failures_and_previews_into_nothing() {
    let (sandbox, namespace) = (with_tofu(Sandbox::new()), unique("canary"));
    let (hosted, alerts) = (Hosted::new(&sandbox), Arc::new(Mutex::new(Vec::new())));
    let heard = alerts.clone();
    let receiver = serve(None, move |asked| {
        heard.lock().unwrap().extend(asked.body);
        Answer::new(200, "")
    });
    sandbox
        .set_env("KUBECONFIG", &kubeconfig())
        .set_env("HOOK", &format!("http://{receiver}/"));
    let more = "secrets: {canary: {file: canary}}\nalerts: [{url: {env: HOOK}}]";
    sandbox.configure(&format!("{}\n{}{more}", hosted.config(""), listening(&sandbox, "")));
    replace(&sandbox, "canary", CANARIES[0]);
    push(&sandbox);
    let served = Served::start(&sandbox);

    let print = "echo \"seen $KEY\"; printf %s \"$KEY\" | base64; echo \"x$KEY\" | base64 >&2; [ ! -e $WORLD/fail ]";
    let resources = [
        (
            "hooked",
            json!({"provider": "custom", "providerOptions": {"custom": {"tasks": [script(&sandbox, "print", print, json!({"env": {"KEY": "$(var.key)$"}}))]}}}),
        ),
        (
            "objects",
            json!({"provider": "kubernetes", "providerOptions": {"kubernetes": {"namespace": namespace}}, "repositoryOptions": {"directoryPath": "objects"}}),
        ),
        (
            "module",
            json!({"provider": "opentofu", "repositoryOptions": {"directoryPath": "module"}}),
        ),
    ];
    let envs = resources.map(|(name, mut resource)| {
        resource["name"] = "app".into();
        document("Environment", name, json!({"approval": "never", "variables": [{"name": "key", "value": "$(secret.canary)$"}], "resources": [resource]}))
    });
    let objects = |label: &str| {
        format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: s}}, stringData: {{key: '$(var.key)$'}}}}\n---\n\
             {{apiVersion: v1, kind: ConfigMap, metadata: {{name: c, labels: {{l: '{label}'}}}}, data: {{url: 'db://$(var.key)$@host'}}}}"
        )
    };
    let module = |command: &str| {
        format!(
            "variable \"key\" {{}}\noutput \"key\" {{ value = var.key }}\nresource \"terraform_data\" \"x\" {{\n input = var.key\n \
             triggers_replace = \"{command}\"\n provisioner \"local-exec\" {{ command = \"echo ${{var.key}}; {command}\" }}\n}}\n"
        )
    };
    sandbox.json("status --wait").exits(0);
    push(
        sandbox
            .write("envs.yaml", envs.concat())
            .write("objects/all.yaml", objects("fine"))
            .write("module/main.tf", module("true")),
    );
    sandbox.json("status --wait").exits(0);
    fs::write(sandbox.world("fail"), "").unwrap();
    replace(&sandbox, "canary", CANARIES[1]);
    eventually("the rotation is deployed", || {
        holds(live(&namespace, "secret/s").to_string().as_bytes(), CANARIES[1])
    });
    sandbox.json("status --wait").exits(1);

    sandbox.git("checkout -qb change");
    push(
        sandbox
            .write("objects/all.yaml", objects("no label! $(var.key)$"))
            .write("module/main.tf", module("false")),
    );
    api(
        &format!("repos/rig/{}/pulls", hosted.name),
        Some(json!({"title": "Change", "head": "change", "base": "main"})),
    );
    let comments = || api(&format!("repos/rig/{}/issues/1/comments", hosted.name), None).to_string();
    eventually("the preview is posted", || comments().contains("terraform_data.x"));
    let preview = served.get("pulls/1");
    assert!(preview.json()["pulls"][0]["title"] == "Change" && preview.text().contains("terraform_data.x"));
    sandbox.run("plan").exits(1);
    sandbox.git("push -q origin HEAD:main");
    assert_eq!(
        sandbox.json("status --wait").exits(1).states(),
        ["hooked failed", "module failed", "objects failed"]
    );
    eventually("all three are alerted", || {
        String::from_utf8_lossy(&alerts.lock().unwrap()).contains("\"objects\"")
    });

    let mut seen = vec![
        ("preview".to_owned(), preview.body),
        ("comments".into(), comments().into()),
        ("alerts".into(), alerts.lock().unwrap().clone()),
    ];
    for commit in sandbox.git("rev-list HEAD").lines() {
        seen.push((
            "statuses".into(),
            api(&format!("repos/rig/{}/statuses/{commit}?limit=50", hosted.name), None)
                .to_string()
                .into(),
        ));
    }
    let mut paths = Vec::from(
        [
            "environments",
            "runs",
            "audit",
            "releases",
            "versions",
            "pulls",
            "/metrics",
            "/",
        ]
        .map(String::from),
    );
    for run in served.get("runs").json()["runs"].as_array().unwrap() {
        let env = format!("environments/default/{}", run["name"].as_str().unwrap());
        paths.extend([
            format!("{env}/log?run={}", run["id"].as_str().unwrap()),
            format!("{env}/outputs"),
            env,
        ]);
    }
    seen.extend(paths.into_iter().map(|path| (path.clone(), served.get(&path).body)));
    assert!(
        seen.iter()
            .any(|(_, bytes)| String::from_utf8_lossy(bytes).contains("seen (sensitive)"))
    );
    assert!(holds(
        &served
            .call(ADMIN, "POST", "environments/default/module/states/app/pull", "")
            .body,
        CANARIES[1]
    ));
    for command in [
        "status",
        "drift",
        "runs",
        "logs module",
        "outputs module",
        "backup ../backup",
    ] {
        sandbox.run(command);
    }
    served.daemon.stop().exits(0);

    sandbox
        .run("restore ../backup --state ../restored --key-file ../state.key")
        .exits(0);
    let is_own = |name: &str| ["/canary", "/admin.token"].iter().any(|own| name.ends_with(own));
    seen.extend(
        files_below(&sandbox.path(""))
            .into_iter()
            .filter(|(name, _)| !is_own(name)),
    );
    assert!(
        seen.iter()
            .any(|(name, _)| name.contains("restored/resources/") && name.contains("state-"))
    );
    for (secret, (name, bytes)) in CANARIES
        .iter()
        .flat_map(|secret| seen.iter().map(move |one| (secret, one)))
    {
        assert!(
            !holds(bytes, secret),
            "{secret} is in {name}:\n{:.4000}",
            String::from_utf8_lossy(bytes)
        );
    }
}

#[test]
#[ignore = "needs OpenTofu and Kubernetes: tests/run"]
fn a_restored_folder_has_the_modules_state_and_the_objects_and_changes_neither() {
    let (sandbox, namespace) = (with_tofu(Sandbox::new()), unique("restored"));
    let resources = format!(
        "resources: [{{name: infra, provider: opentofu, repositoryOptions: {{directoryPath: module}}}}, {{name: app, provider: kubernetes, \
         providerOptions: {{kubernetes: {{namespace: {namespace}}}}}, repositoryOptions: {{directoryPath: app}}}}]"
    );
    sandbox
        .set_env("KUBECONFIG", &kubeconfig())
        .write("a.yaml", spec("Environment", "a", &resources));
    sandbox.write("app/c.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}");
    sandbox
        .write("module/main.tf", "resource \"terraform_data\" \"x\" {}")
        .commit();
    sandbox.json("sync --yes").exits(0);
    let (state, writes) = (sandbox.run("state pull a infra").exits(0).stdout, writes_in(&namespace));
    sandbox.run("backup ../backup").exits(0);
    ["state", "state.work"]
        .into_iter()
        .for_each(|dir| fs::remove_dir_all(sandbox.path(dir)).unwrap());
    sandbox.run("restore ../backup").exits(0);
    sandbox.assert_settled();
    sandbox.json("drift").exits(0);
    assert_eq!(
        (sandbox.run("state pull a infra").stdout, writes_in(&namespace)),
        (state, writes)
    );
}

#[test]
#[ignore = "needs Gitea: tests/run"]
fn people_sign_in_through_a_real_provider_and_get_their_groups_roles() {
    let (sandbox, user, group) = (Sandbox::new(), unique("person"), unique("team"));
    let (gitea, home, password) = (
        setting("RIG_GITEA_URL"),
        "http://localhost/trueup",
        "a-long-enough-password",
    );
    api(
        "admin/users",
        Some(
            json!({"username": user, "email": format!("{user}@example.com"), "password": password, "must_change_password": false}),
        ),
    );
    api_as(&user, "POST", "orgs", Some(json!({"username": group}))).unwrap();
    let client = json!({"name": unique("app"), "redirect_uris": [format!("{home}/auth/callback")], "confidential_client": true, "skip_secondary_authorization": true});
    let client = api("user/applications/oauth2", Some(client));
    let issuer = curl(&format!("{gitea}/.well-known/openid-configuration"), &[]).json()["issuer"].clone();
    let oidc = format!(
        "{{issuer: {issuer}, clientId: {}, clientSecret: {{env: CLIENT}}, scopes: [email, groups]}}",
        client["client_id"]
    );
    sandbox.set_env("CLIENT", client["client_secret"].as_str().unwrap());
    sandbox.configure(&format!("listen: 127.0.0.1:0\nurl: {home}\naccess: {{oidc: {oidc}}}"));
    let project = spec(
        "Project",
        "shop",
        &format!("members: [{{name: 'group:{group}', role: owner}}]"),
    );
    sandbox
        .write(
            "all.yaml",
            project + &files_env("shop/a", "app", "") + &files_env("b", "app", ""),
        )
        .write("app/f", "")
        .commit();
    sandbox.run("check").exits(0).says("sign-in");
    let served = Served::start(&sandbox);

    let jar = sandbox.path("cookies").display().to_string();
    let browse = |url: &str, more: &[&str]| curl(url, &[&["-b", &jar, "-c", &jar], more].concat());
    let form = |url: &str, action: &str, mut fields: String| {
        let page = browse(url, &[]).text();
        for input in page.split("<input type=\"hidden\" name=\"").skip(1) {
            let quoted: Vec<&str> = input.split('"').collect();
            fields += &format!(
                "&{}",
                url::form_urlencoded::Serializer::new(String::new())
                    .append_pair(quoted[0], quoted[2])
                    .finish()
            );
        }
        browse(&format!("{gitea}{action}"), &["-d", &fields])
    };
    form(
        &format!("{gitea}/user/login"),
        "/user/login",
        format!("user_name={user}&password={password}"),
    );
    let away = browse(&served.address("/auth/login"), &[])
        .header("location")
        .unwrap()
        .to_owned();
    let granted = Some(browse(&away, &[])).filter(|reply| reply.header("location").is_some());
    let granted = granted.unwrap_or_else(|| form(&away, "/login/oauth/grant", "granted=true".into()));
    let back = granted
        .header("location")
        .unwrap_or_else(|| panic!("{}", granted.text()))
        .replace(home, &served.url);
    assert_eq!(
        [
            curl(&back, &[]).status,
            browse(&back.replace("state=", "state=0"), &[]).status
        ],
        [401; 2]
    );
    let arrived = browse(&back, &[]);
    assert_eq!(
        arrived.header("location"),
        Some(&*format!("{home}/")),
        "{}",
        arrived.text()
    );
    assert_eq!(browse(&back, &[]).status, 401);

    sandbox.json("status --wait").exits(0);
    let me = browse(&served.address("me"), &[]).json()["me"].clone();
    assert_eq!(
        (&me["name"], &me["projects"]),
        (&json!(format!("{user}@example.com")), &json!({"shop": "owner"}))
    );
    let csrf = format!("X-Trueup-CSRF: {}", me["csrf"].as_str().unwrap());
    let suspend = |env: &str| {
        browse(
            &served.address(&format!("environments/{env}/suspend")),
            &["-X", "POST", "-H", &csrf],
        )
        .status
    };
    assert_eq!([suspend("shop/a"), suspend("default/b")], [200, 404]);
    assert_eq!(sandbox.json("audit").report()["audit"][0]["by"], me["name"]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_rollback_takes_an_object_back_from_the_resource_that_it_moved_to() {
    let (sandbox, namespace) = (Sandbox::new(), unique("back"));
    let resource = |name: &str| {
        format!(
            "{{name: {name}, provider: kubernetes, providerOptions: {{kubernetes: {{namespace: {namespace}}}}}, repositoryOptions: {{directoryPath: {name}}}}}"
        )
    };
    let object = |name: &str, value: &str| {
        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{v: {value}}}}}")
    };
    sandbox
        .set_env("KUBECONFIG", &kubeconfig())
        .write("first/stays.yaml", object("stays", "old"));
    sandbox.write(
        "a.yaml",
        spec("Environment", "a", &format!("resources: [{}]", resource("first"))),
    );
    sandbox
        .write("first/moves.yaml", object("moves", "old"))
        .sync()
        .exits(0);
    let uid = live(&namespace, "configmap/moves")["metadata"]["uid"].clone();
    sandbox.write(
        "a.yaml",
        spec(
            "Environment",
            "a",
            &format!("resources: [{}, {}]", resource("first"), resource("second")),
        ),
    );
    sandbox
        .remove("first/moves.yaml")
        .write("second/moves.yaml", object("moves", "new"));
    sandbox
        .write("first/extra.yaml", object("extra", "new"))
        .sync()
        .exits(0);
    for (command, code, value) in [("rollback a", 3, "old"), ("resume a", 0, "new")] {
        sandbox.run(command).exits(0);
        sandbox.json("sync").exits(code);
        let moved = live(&namespace, "configmap/moves");
        assert_eq!((&moved["metadata"]["uid"], &moved["data"]["v"]), (&uid, &json!(value)));
        assert_eq!(live(&namespace, "configmap/extra").is_null(), value == "old");
    }
}
