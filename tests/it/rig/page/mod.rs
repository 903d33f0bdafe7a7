//! Tests the web page in Chromium, against the real daemon.

mod acting;
mod browser;
mod delivery;
mod live;
mod on_call;
mod running;
mod self_service;
mod views;

use browser::*;
use serde_json::json;

use crate::sandbox::*;

const ADMIN: &str = "the-token-of-an-admin";
const OWNER: &str = "the-token-of-an-owner";
const READER: &str = "the-token-of-a-reader";

/// These lines go into the config file. A Project's members decide what `olga` and `rita` may do.
const ACCESS: &str = "listen: 127.0.0.1:0
access: {tokens: {ops: {env: ADMIN, role: admin}, olga: {env: OWNER}, rita: {env: READER}}}";

fn with_tokens(sandbox: &Sandbox) -> &Sandbox {
    sandbox
        .set_env("ADMIN", ADMIN)
        .set_env("OWNER", OWNER)
        .set_env("READER", READER)
}

struct Page {
    browser: Browser,
    root: String,
}

impl std::ops::Deref for Page {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl Page {
    fn new(sandbox: &Sandbox, daemon: &Running) -> Self {
        let address = || {
            Some(
                daemon
                    .log()
                    .split_once("listening on ")?
                    .1
                    .split_once('\n')?
                    .0
                    .trim()
                    .to_owned(),
            )
        };
        eventually("the daemon listens", || address().is_some());
        Self {
            browser: Browser::new(sandbox),
            root: address().unwrap(),
        }
    }

    fn signed_in(sandbox: &Sandbox, daemon: &Running, token: &str) -> Self {
        let page = Self::new(sandbox, daemon);
        page.go(&format!("sign-in/{token}")).sees(".connection", "Live");
        page
    }

    fn go(&self, path: &str) -> &Self {
        self.open(&format!("{}/#/{path}", self.root));
        self
    }
}

impl Browser {
    /// Asserts that the view and its dialog fit a phone. With `SCREENSHOTS` set to a folder, this also saves a picture of
    /// the view there for each theme and width.
    #[track_caller]
    fn fits(&self, name: &str) -> &Self {
        for (width, height) in [(360, 1500), (1280, 900)] {
            let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
            self.devtools("Emulation.setDeviceMetricsOverride", screen);
            let overflow = "$$('html, dialog[open] .body').map((one) => one.scrollWidth - one.clientWidth)";
            assert_eq!(self.eval(&format!("Math.max(...{overflow})")), 0, "{name} at {width}");
            let Ok(folder) = std::env::var("SCREENSHOTS") else {
                continue;
            };
            for theme in ["dark", "light"] {
                let features = json!({"features": [{"name": "prefers-color-scheme", "value": theme}]});
                self.devtools("Emulation.setEmulatedMedia", features);
                std::fs::write(format!("{folder}/{name}-{width}-{theme}.png"), self.screenshot()).unwrap();
            }
        }
        self
    }

    /// Gives a reason in the open dialog, submits the dialog, and waits until the daemon has accepted the action.
    #[track_caller]
    fn confirm(&self, reason: &str) -> &Self {
        self.fill("dialog [name=reason]", reason)
            .click("dialog [type=submit]", "")
            .until("!$('dialog').open");
        self
    }
}

/// Returns each audit log entry that has a reason, as `WHO EVENT REASON`.
fn audited(sandbox: &Sandbox) -> Vec<String> {
    let report = sandbox.json("audit").report();
    let entries = report["audit"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["reason"].is_string());
    entries
        .map(|entry| {
            ["by", "event", "reason"]
                .map(|key| entry[key].as_str().unwrap())
                .join(" ")
        })
        .collect()
}

#[test]
#[ignore = "needs Chromium"]
fn members_sign_in_see_only_their_projects_and_only_owners_get_buttons() {
    let sandbox = Sandbox::new();
    let members = "members: [{name: olga, role: owner}, {name: rita, role: read-only}]";
    let project = format!("apiVersion: trueup/v1\nkind: Project\nmetadata: {{name: shop}}\nspec: {{{members}}}\n");
    let all = project + &files_env("shop/web", "app", "approval: always,") + &files_env("ledger", "app", "");
    sandbox.write("all.yaml", all).write("app/f", "one\n").commit();
    let daemon = with_tokens(&sandbox).configure(ACCESS).serve();
    let page = Page::new(&sandbox, &daemon);

    page.go("environments/shop/web")
        .fill("#token", "not-anybody's-token")
        .press(ENTER);
    page.sees("[role=alert]", "That token is not valid");
    page.fill("#token", READER)
        .press(ENTER)
        .sees("h1", "shop/web")
        .sees(".waits", "+one");
    assert_eq!(page.count("button.act"), 0);
    page.go("").sees("h1", "1 of 1 environment needs attention");
    assert_eq!(page.count("button.act"), 0);
    page.go("environments/default/ledger").sees("h1", "Not found");

    page.click("[aria-label='Sign out']", "").sees("h1", "Sign in");
    page.go(&format!("sign-in/{OWNER}"))
        .sees(".me", "olga")
        .sees("h1", "1 of 1");
    assert_eq!((page.eval("location.hash"), page.count("button.act")), (json!("#/"), 0));
    assert_eq!(
        page.back().eval("location.hash"),
        "#/environments/default/ledger",
        "the token is in the history"
    );
    page.go("environments/shop/web")
        .sees("button.act", "Approve")
        .sees("button.act", "Suspend");

    sandbox.edit("all.yaml", "role: owner", "role: read-only").commit();
    page.until("$$('button.act').length === 0").sees(".waits", "+one");
    page.assert_quiet(&["status of 401", "status of 403", "status of 404"]);

    sandbox.configure(&ACCESS.replace("olga: {env: OWNER}, ", ""));
    page.sees("h1", "Sign in");
    assert_eq!(page.eval("document.body.textContent.includes('shop')"), false);
}
