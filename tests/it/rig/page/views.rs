//! Tests every view with text that looks like markup, in both themes and at the width of a phone.

use super::*;
use crate::forges::{Act, Host, Who, World, github};

const HOSTILE: &str = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>";

#[test]
#[ignore = "needs Chromium"]
fn every_view_shows_its_part_as_text_and_fits_a_phone() {
    let world = github::world();
    let World { sandbox, host } = &world;
    let long = "x".repeat(300);
    let resources = format!(
        "resources: [{{name: app}}, {{name: db, {0}}}, {{name: proxy, dependsOn: [app, db], {0}}}]",
        files("other")
    );
    let all = [
        spec("ResourceTemplate", "app", &format!("version: v1, {}", files("app"))),
        spec("Environment", "staging", &resources),
        spec(
            "Environment",
            "prod",
            "promotion: {after: [staging]}, resources: [{name: app}]",
        ),
    ];
    sandbox
        .write("all.yaml", all.concat())
        .write("other/f", "")
        .write("app/old", "x\n");
    with_tokens(sandbox)
        .write("app/f", format!("{HOSTILE}\n{long}\nleft\u{202e}right\n"))
        .write(&format!("app/<b>{long:.200}"), "");
    let daemon = world.start(ACCESS);

    sandbox
        .edit("all.yaml", "version: v1", "version: v2")
        .remove("app/old")
        .write("app/f", "new\n");
    let (head, _) = (world.push("change"), host.open(Who::Author, "change", "main"));
    world.until_status(&head, "trueup/plan success");
    world
        .on("main")
        .write("broken.yaml", spec("Environment", "broken", &format!("'{HOSTILE}': 1")));
    world.push("main");
    sandbox
        .run(&format!("suspend prod --reason {}", HOSTILE.replace(' ', "/")))
        .exits(0);
    let run = sandbox.json("runs staging").report()["runs"][0]["id"]
        .as_str()
        .unwrap()
        .to_owned();

    let views: [(&str, &[(&str, &str)]); 10] = [
        (
            "",
            &[
                ("h1", "2 of 3 environments need attention"),
                (".diagnostics", HOSTILE),
                (".stage", "1 of 3 in sync"),
            ],
        ),
        (
            "environments/default/staging",
            &[(".node", "proxy: In sync; needs app, db"), (".outputs", "staging/app")],
        ),
        (
            "environments/default/prod",
            &[(".callout", "<script>alert(2)</script>")],
        ),
        (
            &format!("environments/default/staging/runs/{run}"),
            &[(".diff", HOSTILE), (".diff", "left\u{fffd}right")],
        ),
        (
            "releases",
            &[("td.goes-on", "staging Running"), ("td", "prod Suspended")],
        ),
        ("runs", &[("tbody tr", "Succeeded")]),
        (
            "pulls/1",
            &[
                (".losses", "delete old in staging"),
                (".callout", "freezes app v2"),
                (".diff", HOSTILE),
            ],
        ),
        ("versions", &[("tbody tr", "app ResourceTemplate v1 latest Active")]),
        ("pulls", &[("tbody tr", "#1"), (".checks", "to delete")]),
        ("audit", &[("tbody tr", "suspend prod <img")]),
    ];
    let page = Page::signed_in(sandbox, &daemon, ADMIN);
    for width in [1280, 360] {
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        page.devtools("Emulation.setDeviceMetricsOverride", screen);
        for (path, expected) in views {
            page.go(path);
            expected.iter().for_each(|(css, text)| _ = page.sees(css, text));
            assert_eq!(
                page.count("main :is(img, script, .id b)"),
                0,
                "text became markup in #/{path}"
            );
            let overflow = page.eval("document.documentElement.scrollWidth - document.documentElement.clientWidth");
            assert!(
                overflow.as_i64().unwrap() <= 0,
                "#/{path} scrolls sideways by {overflow} at {width}"
            );
        }
    }
    page.go("environments/default/staging")
        .click(".node", "proxy: ")
        .sees(".resource:focus", "proxy");
    page.go("no/such/view").sees("h1", "Not found");

    let is_dark = || page.eval(r"getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128");
    for (system, other) in [("dark", "light"), ("light", "dark")] {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": system}]});
        page.devtools("Emulation.setEmulatedMedia", features);
        assert_eq!(is_dark(), system == "dark");
        page.click(&format!("[aria-label='Use the {other} theme']"), "")
            .open("about:blank");
        page.go("").sees("h1", "attention");
        assert_eq!(is_dark(), other == "dark");
        page.click(&format!("[aria-label='Use the {system} theme']"), "");
    }
    page.assert_quiet(&[]);
}

#[test]
#[ignore = "needs Chromium"]
fn a_member_sees_a_conflict_and_a_merged_pull_request_and_a_stranger_is_told_what_to_do() {
    let world = github::world();
    let World { sandbox, host } = &world;
    let project = spec("Project", "shop", "members: [{name: olga, role: owner}]");
    sandbox.write(
        "all.yaml",
        project + &files_env("shop/web", "app", "") + &files_env("ledger", "other", ""),
    );
    with_tokens(sandbox).write("app/f", "one\n").write("other/f", "");
    let daemon = world.start(ACCESS);
    let [merged, conflicting] = ["two", "clash"].map(|name| {
        world.on("main").write("app/f", name);
        let (head, pull) = (world.push(name), host.open(Who::Author, name, "main"));
        world.until_status(&head, "trueup/plan success");
        pull
    });
    host.act(Who::Writer, merged, Act::Squash);
    world.until_comment(merged, "Merged and rolled out");
    world.until_comment(conflicting, "conflicts");
    daemon.stop().exits(0);

    let daemon = sandbox.serve();
    let page = Page::signed_in(sandbox, &daemon, OWNER);
    page.go(&format!("pulls/{merged}"))
        .sees(".results", "Rolled out")
        .sees(".results", "update f")
        .sees(".diff", "+two")
        .fits("merged");
    page.go(&format!("pulls/{conflicting}"))
        .sees(".checks", "it conflicts with its base in app/f");
    page.click("[aria-label='Sign out']", "").sees("h1", "Sign in");
    page.go(&format!("sign-in/{READER}"))
        .sees("h1", "You are in no project")
        .fits("no-project");
    page.open(&format!("{}/auth/callback?error=access_denied", page.root))
        .sees("h1", "Signing in failed")
        .fits("sign-in-failed");
}
