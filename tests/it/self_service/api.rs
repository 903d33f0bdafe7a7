//! Tests of the catalog, and of requests to a daemon that has no forge.

use super::*;

const MINE: &str = "environments/shop/mine";

/// Starts a daemon with `two_projects`, and with what `prepare` adds to them.
fn serving(prepare: impl FnOnce(&Sandbox)) -> (Sandbox, Served) {
    let sandbox = Sandbox::new();
    let secrets = "secrets: {db: {env: DB, projects: [shop]}, theirs: {env: DB, projects: [blog]}}";
    sandbox
        .configure(&(two_projects(&sandbox) + secrets))
        .set_env("DB", "the-real-password");
    prepare(&sandbox);
    sandbox.sync().exits(0);
    let served = Served::start(&sandbox);
    (sandbox, served)
}

fn mine(variables: Value) -> String {
    let keys = format!("template: {{name: stack, version: v1}}, variables: {variables}");
    spec("Environment", "shop/mine", &keys)
}

/// Commits the files that an answer offers, and waits until the daemon has synced them.
#[track_caller]
fn commit_offer(sandbox: &Sandbox, served: &Served, reply: Reply) {
    assert_eq!(reply.status, 200, "{}", reply.text());
    for file in reply.json()["proposal"]["files"].as_array().unwrap() {
        let path = file["path"].as_str().unwrap();
        match file["content"].as_str() {
            Some(content) => sandbox.write(path, content),
            None => sandbox.remove(path),
        };
    }
    sandbox.commit();
    sandbox.json("sync").exits(0);
    served.get("wait");
}

fn applied(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.path("files/shop/mine/site/f")).unwrap()
}

fn catalog(served: &Served, token: &str, path: &str) -> Value {
    let reply = served.call(token, "GET", path, "");
    assert_eq!(reply.status, 200, "{}", reply.text());
    reply.json()["catalog"].take()
}

#[test]
fn the_form_shows_what_rafays_keys_say() {
    let plans = json!({"type": "restricted_key_values", "restrictedKeyValues": {"Small": "t3.micro"}});
    let schema = json!({"jsonschema": {"properties": {"port": {"type": "integer", "title": "Port"}}}});
    let variables = json!([
        {"name": "port", "value": "80", "options": {"schema": schema}},
        {"name": "plan", "value": "t3.micro", "options": {
            "override": plans,
            "displayMetadata": {"alias": "Plan", "tooltip": "What it costs", "section": "Size", "weight": "2"},
        }},
        {"name": "zone", "value": "a", "options": {
            "override": {"type": "restricted", "restrictedValues": ["a", "b", "b"]},
            "displayMetadata": {"weight": 1, "disabled": true},
        }},
        {"name": "hidden", "value": "x", "options": {"override": {"type": "notallowed"}}},
        {"name": "password", "value": "a-default-in-git", "options": {"sensitive": true}},
    ]);
    let keys = format!(
        "readme: Read me, variables: {variables}, resources: [{{name: site, {}}}]",
        files("empty")
    );
    let template = spec("EnvironmentTemplate", "shop/app", &keys).replace("project:", "displayName: An app, project:");
    let (sandbox, served) = serving(|sandbox| _ = sandbox.write("app.yaml", template).write("empty/f", ""));
    assert!(!sandbox.run("validate").exits(0).stderr.contains("ignored-key"));

    let catalog = catalog(&served, OWNER, "catalog");
    let app = &catalog["templates"][0];
    assert_eq!(
        json!([
            app["displayName"],
            app["readme"],
            catalog["secrets"],
            catalog["opensPullRequests"]
        ]),
        json!(["An app", "Read me", ["db"], false])
    );
    let inputs = app["forms"][0]["inputs"].as_array().unwrap();
    let keys = ["name", "title", "section", "default", "choices", "fixed"];
    let rows: Vec<Value> = inputs.iter().map(|input| json!(keys.map(|key| &input[key]))).collect();
    assert_eq!(
        json!(rows),
        json!([
            ["zone", null, null, "a", ["a", "b"], true],
            ["plan", "Plan", "Size", "Small", ["Small"], false],
            ["port", "Port", null, "80", [], false],
            ["password", null, null, null, [], false],
        ])
    );
    assert_eq!(inputs[2]["schema"]["type"], "integer");
}

#[test]
fn with_no_forge_each_request_is_answered_with_its_files() {
    let (sandbox, served) = serving(|_| {});
    let launch = json!({"project": "shop", "name": "mine", "template": "stack", "values": {"size": "small"}});
    commit_offer(&sandbox, &served, post(&served, "launch", launch));
    assert_eq!(applied(&sandbox), "v1 small none");

    // A draft is on offer, but a launch takes it only by its name.
    sandbox.write("stack.yaml", stack("v2", "draft")).sync().exits(0);
    let default_version = || catalog(&served, OWNER, "catalog")["templates"][0]["forms"][0]["version"].take();
    assert_eq!(default_version(), "v1");
    let version_state = |version: &str, action: &str| {
        let body = json!({"project": "shop", "kind": "EnvironmentTemplate", "name": "stack", "version": version, "action": action});
        post(&served, "version-state", body)
    };
    assert_refused(version_state("v2", "disable"), 400, "is draft");
    commit_offer(&sandbox, &served, version_state("v2", "activate"));
    assert_eq!(default_version(), "v2");

    // The version that the catalog offers first is the one that a launch pins.
    commit_offer(&sandbox, &served, version_state("v2", "disable"));
    assert_eq!(default_version(), "v1");
    let launch = json!({"project": "shop", "name": "more", "template": "stack", "values": {"size": "small"}});
    assert!(post(&served, "launch", launch).text().contains("version: v1"));
    let change = |body: Value| post(&served, &format!("{MINE}/change"), body);
    assert_refused(change(json!({"version": "v2"})), 400, "is disabled");
    commit_offer(&sandbox, &served, version_state("v2", "enable"));

    commit_offer(
        &sandbox,
        &served,
        change(json!({"version": "latest", "values": {"note": "$(secret.db)$"}})),
    );
    assert_eq!(applied(&sandbox), "v2 small $(secret.db)$");
    let current = catalog(&served, OWNER, &format!("{MINE}/inputs"))["current"].take();
    assert_eq!(current["values"], json!({"size": "small", "note": "$(secret.db)$"}));
    assert!(
        change(json!({"values": current["values"]}))
            .text()
            .contains("Git has this already")
    );
    assert_refused(change(json!({"unset": ["noet"]})), 400, "did you mean `note`");
    assert_refused(change(json!({"unset": ["size"]})), 400, "required-variable");
    assert_refused(
        change(json!({"unset": ["note"], "values": {"note": "x"}})),
        400,
        "both set and unset",
    );
    commit_offer(&sandbox, &served, change(json!({"unset": ["note"]})));
    assert_eq!(applied(&sandbox), "v2 small none");

    let removal = post(&served, &format!("{MINE}/remove"), json!({})).json();
    let file = &removal["proposal"]["files"][0];
    assert_eq!(
        json!([file["path"], file["content"]]),
        json!(["environments/mine.yaml", null])
    );
}

#[test]
fn a_change_respects_what_the_environment_says_about_its_own_variables() {
    let variables = json!([
        {"name": "size", "value": "small", "options": {"immutable": true}},
        {"name": "note", "value": "\"in $(environment.name)$\"", "valueType": "json"},
    ]);
    let (sandbox, served) = serving(|sandbox| _ = sandbox.write("mine.yaml", mine(variables)));
    let change = |body: Value| post(&served, &format!("{MINE}/change"), body);
    let current = || catalog(&served, OWNER, &format!("{MINE}/inputs"))["current"].take();
    assert!(
        change(json!({"values": current()["values"]}))
            .text()
            .contains("Git has this already")
    );
    assert_refused(change(json!({"values": {"size": "large"}})), 400, "cannot change");
    commit_offer(
        &sandbox,
        &served,
        change(json!({"values": {"note": r#""\u0024(secret.db)$""#}})),
    );
    assert_eq!(applied(&sandbox), "v1 small $(secret.db)$");
    assert_eq!(current()["values"]["note"], r#""$(secret.db)$""#);

    let variables = json!([
        {"name": "size", "value": "small"},
        {"name": "note", "value": "written-by-hand", "options": {"sensitive": true}},
    ]);
    sandbox.write("mine.yaml", mine(variables)).sync().exits(0);
    assert_eq!(current()["secrets"], json!({"note": ""}));
    let typed = change(json!({"values": {"note": "typed-by-mistake"}}));
    assert!(typed.status == 400 && !typed.text().contains("typed-by-mistake"));
    assert_refused(change(json!({"secrets": {"note": "theirs"}})), 400, "names no secret");
    commit_offer(&sandbox, &served, change(json!({"secrets": {"note": "db"}})));
    assert_eq!(applied(&sandbox), "v1 small the-real-password");
    sandbox.assert_never_shown("typed-by-mistake");
}

#[test]
fn an_input_is_unset_in_any_layout() {
    let (size, note) = ("{name: size, value: small}", "{name: note, value: x, options: {}}");
    let block = "\n    - name: note\n      value: x\n      options: {required: false} # why";
    let layouts = [
        (format!(" [{note}, {size}]"), format!(" [{size}]")),
        (format!(" [{size}, {note}] # kept"), format!(" [{size}] # kept")),
        (format!("\n    - {note}\n    - {size}"), format!("\n    - {size}")),
        (
            format!("{block}\n    # kept\n    - {size}"),
            format!("\n    # kept\n    - {size}"),
        ),
    ];
    let file = |index: usize, variables: &str| {
        let head = format!("apiVersion: trueup/v1\nkind: Environment\nmetadata: {{name: e{index}, project: shop}}");
        format!("{head}\nspec:\n  variables:{variables}\n  template: stack\n")
    };
    let (_sandbox, served) = serving(|sandbox| {
        for (index, (before, _)) in layouts.iter().enumerate() {
            sandbox.write(&format!("e{index}.yaml"), file(index, before));
        }
    });
    for (index, (_, after)) in layouts.iter().enumerate() {
        let reply = post(
            &served,
            &format!("environments/shop/e{index}/change"),
            json!({"unset": ["note"]}),
        );
        assert_eq!(
            reply.json()["proposal"]["files"][0]["content"],
            file(index, after),
            "{}",
            reply.text()
        );
    }
}

#[test]
fn a_reader_and_another_projects_owner_can_do_and_learn_nothing() {
    let both = mine(json!([{"name": "size", "value": "small"}])) + &files_env("blog/posts", "posts", "");
    let (_sandbox, served) = serving(|sandbox| _ = sandbox.write("both.yaml", both).write("posts/f", ""));
    let launch = json!({"project": "shop", "name": "more", "template": "stack", "values": {"size": "small"}});
    let disable = json!({"project": "shop", "kind": "EnvironmentTemplate", "name": "stack", "version": "v1", "action": "disable"});
    let requests = [
        ("GET", "catalog?project=shop".to_owned(), String::new()),
        ("GET", format!("{MINE}/inputs"), String::new()),
        ("POST", "launch".to_owned(), launch.to_string()),
        ("POST", "version-state".to_owned(), disable.to_string()),
        (
            "POST",
            format!("{MINE}/change"),
            json!({"values": {"size": "large"}}).to_string(),
        ),
        ("POST", format!("{MINE}/remove"), String::new()),
        ("POST", format!("{MINE}/promote"), String::new()),
    ];
    for (method, path, body) in &requests {
        for token in [READER, OTHER] {
            let reply = served.call(token, method, path, body);
            let text = reply.text();
            assert!([403, 404].contains(&reply.status), "{path}: {text}");
            assert!(!text.contains("small") && !text.contains("stack"), "{path}: {text}");
        }
    }

    let theirs = catalog(&served, OTHER, "catalog");
    assert_eq!(
        json!([theirs["projects"], theirs["templates"], theirs["secrets"]]),
        json!([["blog"], [], ["theirs"]])
    );
    let answer_about = |template: &str| {
        let body = json!({"project": "blog", "name": "x", "template": format!("shop/{template}")});
        let reply = served.call(OTHER, "POST", "launch", &body.to_string());
        (reply.status, reply.text().replace(template, "NAME"))
    };
    assert_eq!(answer_about("stack"), answer_about("missing"));

    // The file that would be offered has another project's Environment too.
    let refusal = served.call(OTHER, "POST", "environments/blog/posts/remove", "");
    assert!(
        refusal.status == 403 && !refusal.text().contains("small"),
        "{}",
        refusal.text()
    );
}

#[test]
fn new_and_promote_write_the_daemons_files_into_the_working_tree() {
    let later = "template: {name: stack}, variables: [{name: size, value: small}, {name: note, value: old}]";
    let (sandbox, served) = serving(|_| {});
    sandbox.set_env("TRUEUP_TOKEN", OWNER);
    let remote = |command: &str| sandbox.run(&format!("{command} --server {}", served.url));
    remote("new shop/mine --template stack")
        .exits(1)
        .says("one of: small, large");
    remote("new shop/mine --template stack --set size=small --set note=old")
        .exits(0)
        .says("commit it to `main`");
    let promotion = "promotion: {after: [mine], variables: [note]}";
    sandbox
        .write(
            "prod.yaml",
            spec("Environment", "shop/prod", &format!("{later}, {promotion}")),
        )
        .sync()
        .exits(0);
    remote("promote shop/prod").exits(0).says("nothing was proposed");
    sandbox
        .edit("environments/mine.yaml", "value: old", "value: new")
        .sync()
        .exits(0);

    sandbox.edit("prod.yaml", "small", "large");
    remote("promote shop/prod").exits(1).says("nothing was written");
    sandbox.edit("prod.yaml", "large", "small");
    remote("promote shop/prod").exits(0).says("note old -> new");
    assert!(sandbox.read("prod.yaml").contains("value: new"));
}
