//! Tests the catalog, and the forms that ask for a change to Git.

use super::*;
use crate::forges::{Act, Host, Who, World, github};

const SECRETS: &str = "secrets: {db: {env: DB}, ledger: {env: DB, projects: [default]}}";

/// Writes the project `shop` and its template `store`.
fn write_store(sandbox: &Sandbox) -> &Sandbox {
    with_tokens(sandbox)
        .set_env("DB", "the-password-of-the-database")
        .write("store.yaml", include_str!("store.yaml"))
        .write("store/f", "$(var.team)$, $(var.replicas)$, $(var.motto)$\n")
}

fn environment_of_store(name: &str, variables: &str) -> String {
    let keys = format!("template: {{name: store, version: v1}}, variables: [{variables}]");
    spec("Environment", &format!("shop/{name}"), &keys)
}

/// Returns the selector of the control for one of a template's inputs.
fn input(name: &str) -> String {
    format!("[name='input:{name}']")
}

impl Browser {
    /// Picks an option of the drop-down list that matches `css`.
    #[track_caller]
    fn choose(&self, css: &str, text: &str) -> &Self {
        self.click(&format!("{css} option"), text)
    }

    /// Makes the page keep the body of the last request that it has posted, as `window.posted`.
    fn record_posts(&self) -> &Self {
        self.eval(
            "((send) => { window.fetch = (url, options) => {
                if (options?.body) window.posted = JSON.parse(options.body);
                return send(url, options);
            } })(window.fetch.bind(window))",
        );
        self
    }

    fn reload(&self) -> &Self {
        let address = self.eval("location.href");
        self.open("about:blank").open(address.as_str().unwrap())
    }
}

#[test]
#[ignore = "needs Chromium"]
fn a_template_is_launched_from_its_form_and_followed_to_its_outputs() {
    let world = github::world();
    let World { sandbox, host } = &world;
    write_store(sandbox).write("web.yaml", environment_of_store("web", "{name: team, value: web}"));
    let daemon = world.start(&format!("{ACCESS}\n{SECRETS}"));
    let page = Page::signed_in(sandbox, &daemon, OWNER);

    page.press("gc").sees(".template", "Web store v1 A storefront");
    page.fits("catalog").click(".template", "Web store");
    page.sees(".readme h3", "What you get")
        .sees(".readme", "not this or <img src=x onerror=alert(1)>")
        .sees(".locked", "standard");
    assert_eq!((page.count(".readme a"), page.count("main img")), (1, 0));
    let secrets = page.eval("$$('[name=\"input:password\"] option').map((one) => one.value)");
    assert_eq!(secrets, json!(["", "db"]));

    page.record_posts()
        .fill("[name=name]", "web")
        .fill(&input("team"), "Not valid");
    assert_eq!(page.count(&format!("{}:invalid", input("team"))), 1);
    page.fill(&input("motto"), "$(1 + 1)$\nsecond: line")
        .fill(&input("replicas"), "3")
        .choose(&input("size"), "large")
        .choose(&input("size"), "small")
        .choose(&input("password"), "db")
        .click(&format!("{}[value=c]", input("zones")), "")
        .click(&format!("{}[value=debug]", input("level")), "")
        .click(&input("public"), "")
        .fill("[name=reason]", "a load test")
        .fill(&input("team"), "check");

    // A live update leaves the focus and the text where they are.
    sandbox.edit("store.yaml", "for a demo or", "for");
    world.push("main");
    page.sees("main > p", "for a load test").press("out").press(ENTER);
    page.sees(".launch .problems", "already").fits("launch");
    page.fill("[name=name]", "load").press(ENTER);
    page.sees("h1", "#1").sees(".milestones", "Pull request opened");
    let values = json!({
        "team": "checkout", "motto": "$(1 + 1)$\nsecond: line", "replicas": "3",
        "zones": r#"["a","c"]"#, "level": "debug", "public": "true",
    });
    assert_eq!(page.eval("posted.values"), values);
    assert_eq!(page.eval("posted.secrets"), json!({"password": "db"}));

    page.reload()
        .sees(".milestones", "Waiting for the merge")
        .fits("progress-open");
    host.act(Who::Writer, 1, Act::Squash);
    page.sees(".milestones", "Deployed")
        .sees(".outputs", "load/app")
        .fits("progress-deployed");
    page.go("audit")
        .sees("tbody tr", "olga request-launch shop/load a load test")
        .sees("tbody tr", "Launch shop/load, in pull request 1")
        .click("a", "See its progress")
        .sees(".milestones", "Deployed");

    page.go(&format!("sign-in/{READER}")).sees(".me", "rita");
    assert_eq!(page.count("nav [href='#/catalog']"), 0);
    page.go("catalog/shop/store").sees(".empty", "Only a project's owners");
    page.go("versions").sees("tbody tr", "store");
    assert_eq!(page.count("button.act"), 0);
    page.assert_quiet(&["status of 4"]);
}

#[test]
#[ignore = "needs Chromium"]
fn an_environment_gets_new_inputs_and_a_new_version_and_is_removed() {
    let world = github::world();
    let World { sandbox, host } = &world;
    let variables = "{name: team, value: web}, {name: size, value: large}, {name: legacy, value: old}";
    write_store(sandbox)
        .write("web.yaml", environment_of_store("web", variables))
        .write("app/f", "")
        .write("other.yaml", files_env("shop/other", "app", ""));
    let daemon = world.start(&format!("{ACCESS}\n{SECRETS}"));
    sandbox.edit("store.yaml", "version: v1", "version: v2").edit(
        "store.yaml",
        "    - {name: legacy, value: \"no\"}\n",
        "",
    );
    world.until_status(&world.push("main"), "trueup/sync success");
    let page = Page::signed_in(sandbox, &daemon, OWNER);

    page.go("environments/shop/other").sees(".heading", "Remove");
    assert_eq!(page.eval("$('.heading').innerText.includes('Change inputs')"), false);
    page.go("environments/shop/web").sees("h1", "shop/web").record_posts();
    page.click("button", "Change inputs")
        .sees("dialog", "This cannot change after the launch")
        .confirm("nothing")
        .sees("#toast", "Git has this already");

    page.click("button", "Change inputs")
        .fill(&input("replicas"), "4")
        .choose(&input("size"), "Its default")
        .choose("dialog [name=version]", "v2")
        .sees("dialog .callout", "legacy")
        .fits("change-inputs")
        .confirm("more load");
    let expected = json!({
        "version": "v2", "values": {"replicas": "4"}, "secrets": {}, "unset": ["size", "legacy"], "reason": "more load",
    });
    assert_eq!(page.eval("posted"), expected);
    page.sees(".milestones", "Waiting for the merge");
    host.act(Who::Writer, 1, Act::Close);
    page.sees(".callout", "closed without a merge").fits("progress-closed");

    page.go("environments/shop/web").click("button", "Remove");
    page.fill("dialog [name=typed]", "other").press(ENTER);
    assert_eq!(page.count("dialog[open] [name=typed]:invalid"), 1);
    page.fill("dialog [name=typed]", "web").fits("remove").confirm("done");
    page.sees(".milestones", "Waiting for the merge");
    host.act(Who::Writer, 2, Act::Squash);
    page.sees(".milestones", "The removal is waiting")
        .click("a", "Review the plan")
        .sees(".waits", "delete");
    sandbox.run("approve shop/web --yes").exits(0);
    page.back().sees(".milestones", "Removed");
    page.assert_quiet(&["status of 4"]);
}

#[test]
#[ignore = "needs Chromium"]
fn with_no_forge_each_change_is_a_file_to_commit() {
    let sandbox = Sandbox::new();
    write_store(&sandbox)
        .write("web.yaml", environment_of_store("web", "{name: team, value: web}"))
        .commit();
    let daemon = sandbox.configure(&format!("{ACCESS}\n{SECRETS}")).serve();
    let page = Page::signed_in(&sandbox, &daemon, ADMIN);
    let downloads = json!({"behavior": "allow", "downloadPath": sandbox.path("downloads")});
    page.devtools("Browser.setDownloadBehavior", downloads);

    page.go("catalog")
        .sees(".empty", "has no template to launch")
        .choose("[name=project]", "shop")
        .click(".template", "Web store");
    page.fill("[name=name]", "load")
        .fill(&input("team"), "checkout")
        .click("button", "Write the file")
        .sees("dialog .file", "Add load.yaml")
        .fits("files")
        .click("dialog button", "Download");
    let downloaded = || std::fs::read_to_string(sandbox.path("downloads/load.yaml")).unwrap_or_default();
    eventually("the file is downloaded", || downloaded().contains("checkout"));
    sandbox.write("load.yaml", downloaded()).commit();

    page.go("").sees(".stage", "shop/load");
    page.go("environments/shop/load")
        .sees("h1", "In sync")
        .click("button", "Remove")
        .fill("dialog [name=typed]", "load")
        .press(ENTER)
        .sees("dialog", "Delete the file load.yaml");
    page.assert_quiet(&[]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_launch_must_name_one_of_several_stages_and_may_name_a_target() {
    let sandbox = Sandbox::new();
    write_store(&sandbox)
        .write("eu.yaml", spec("Target", "shop/eu", "connection: default"))
        .commit();
    sandbox.git("branch test");
    let stages = "stages: [{name: test, branch: test}, {name: live, branch: main}]";
    let daemon = sandbox.configure(&format!("{ACCESS}\n{stages}")).serve();
    let page = Page::signed_in(&sandbox, &daemon, ADMIN);

    page.go("catalog/shop/store")
        .sees(".field", "The project may use no secret")
        .fill("[name=name]", "load")
        .fill(&input("team"), "checkout")
        .press(ENTER)
        .until("$('[name=stage]:invalid:focus')");
    page.choose("[name=stage]", "test")
        .choose("[name=target]", "eu")
        .click("button", "Write the file")
        .sees("dialog", "until you commit this to test")
        .sees("dialog .block", "stage: test target: eu");
    page.assert_quiet(&[]);
}

#[test]
#[ignore = "needs Chromium"]
fn versions_are_in_order_of_activation_and_an_owner_changes_their_states() {
    let world = github::world();
    let World { sandbox, host } = &world;
    let project = spec("Project", "shop", "members: [{name: olga, role: owner}]");
    let template = |version: &str| {
        let keys = format!(
            "{version}, sharing: {{enabled: true, projects: [{{name: default}}]}}, {}",
            files("app")
        );
        project.clone() + &spec("ResourceTemplate", "shop/app", &keys)
    };
    let user = |name: &str, version: &str| {
        let resource = format!("{{name: app, template: shop/app, resourceOptions: {{version: {version}}}}}");
        spec("Environment", name, &format!("resources: [{resource}]"))
    };
    with_tokens(sandbox)
        .write("app/f", "one")
        .write("app.yaml", template("version: zebra"))
        .write("web.yaml", user("shop/web", "zebra"));
    let daemon = world.start(ACCESS);
    sandbox
        .write("app.yaml", template("version: apple"))
        .write("ledger.yaml", user("ledger", "apple"));
    world.until_status(&world.push("main"), "trueup/sync success");

    let page = Page::signed_in(sandbox, &daemon, OWNER);
    page.go("versions")
        .sees("tbody tr:nth-child(1)", "apple latest Active")
        .sees("tbody tr:nth-child(1)", "UTC Other projects use it")
        .sees("tbody tr:nth-child(2)", "UTC Behind shop/web")
        .fits("versions");
    let change = |row: &str, label: &str, pull: u64, state: &str| {
        let row = format!("tbody tr:{row}-child");
        page.click(&format!("{row} button"), label)
            .confirm("it is time")
            .sees(".milestones", "Waiting for the merge");
        host.act(Who::Writer, pull, Act::Squash);
        page.sees(".milestones", "Merged").back().sees(&row, state);
    };
    change("last", "Disable", 1, "zebra Disabled");
    change("last", "Enable", 2, "zebra Active");
    world
        .on("main")
        .write("app.yaml", template("version: mango, versionState: draft"));
    world.push("main");
    change("first", "Activate", 3, "mango latest Active");
    page.go("audit").sees(
        "tbody tr",
        "request-version-state The project shop it is time Activate mango",
    );
    page.assert_quiet(&["status of 404"]);
}

#[test]
#[ignore = "needs Chromium"]
fn an_environment_says_which_pull_request_it_belongs_to() {
    let world = github::world();
    let World { sandbox, host } = &world;
    let environment = format!(
        "{{metadata: {{name: 'pr-$(each.pull.number)$'}}, spec: {{resources: [{{name: app, {}}}]}}}}",
        files("app")
    );
    let each = "{pull: {pullRequests: {allow: {otherProviders: true}}}}";
    let set = spec(
        "EnvironmentSet",
        "previews",
        &format!("each: {each}, environment: {environment}"),
    );
    with_tokens(sandbox).write("set.yaml", set).write("app/f", "one");
    let daemon = world.start(ACCESS);
    sandbox.write("app/f", "two");
    world.push("change");
    host.open(Who::Author, "change", "main");

    let page = Page::signed_in(sandbox, &daemon, ADMIN);
    page.click(".stage a", "pr-1")
        .sees(".callout", "belongs to pull request #1")
        .fits("pull-environment");
    assert_eq!(page.eval("$('.heading').innerText.includes('Remove')"), false);
    page.click(".callout a", "#1").sees("h1", "#1");
}
