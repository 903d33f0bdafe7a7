//! Tests of `follow`, with `trueup update` and a mock registry.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;

use crate::mock_server::{Answer, Asked, serve};
use crate::sandbox::*;
use crate::serving::{Served, curl, listening};

const PASSWORD: &str = "registry-password";
/// The header for the user `ci` with `PASSWORD`.
const LOGIN: &str = "Basic Y2k6cmVnaXN0cnktcGFzc3dvcmQ=";
const BEARER_TOKEN: &str = "registry-bearer-token";
const TAGS_PER_PAGE: usize = 3;

/// A registry that lists its tags in pages.
pub struct Registry {
    pub host: String,
    state: Arc<Mutex<RegistryState>>,
}

#[derive(Default)]
pub struct RegistryState {
    tags: BTreeMap<String, Vec<String>>,
    /// Every tag has the digest that repeats this digit.
    digest_digit: u8,
    needs_token: bool,
    /// What is sent in place of the second page, the last one first.
    second_pages: Vec<Answer>,
    /// An image whose tags cannot be listed.
    pub broken_image: Option<&'static str>,
    pub listings: usize,
}

impl Registry {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(RegistryState::default()));
        let served = state.clone();
        let host = serve(None, move |asked| served.lock().unwrap().answer(&asked)).to_string();
        Self { host, state }
    }

    pub fn state(&self) -> MutexGuard<'_, RegistryState> {
        self.state.lock().unwrap()
    }

    /// Adds tags, which are split at each space.
    pub fn push(&self, image: &str, tags: &str) -> &Self {
        let tags = tags.split(' ').map(str::to_owned);
        self.state().tags.entry(image.into()).or_default().extend(tags);
        self
    }

    /// Returns the config file's key for this registry. `more` has further settings.
    pub fn config(&self, more: &str) -> String {
        format!("repositories: {{'oci://{}': {{plainHttp: true, {more}}}}}\n", self.host)
    }

    /// Returns an Environment that writes its variable `image` to the file `f` in the folder `app`.
    pub fn env(&self, name: &str, image: &str, follow: &str) -> String {
        let variable = format!("{{name: image, value: '{}/{image}', follow: {{{follow}}}}}", self.host);
        files_env(name, "app", &format!("variables: [{variable}],"))
    }
}

impl RegistryState {
    fn answer(&mut self, asked: &Asked) -> Answer {
        let with_header = |name, value: String, answer: Answer| Answer {
            headers: vec![(name, value)],
            ..answer
        };
        let authorization = asked.headers.get("authorization").cloned().unwrap_or_default();
        if asked.path.starts_with("/token") {
            let status = if authorization == LOGIN { 200 } else { 401 };
            return Answer::new(status, json!({"token": BEARER_TOKEN}).to_string());
        } else if self.needs_token && authorization != format!("Bearer {BEARER_TOKEN}") {
            let challenge = format!(
                r#"Bearer realm="http://{}/token",service="mock""#,
                asked.headers["host"]
            );
            return with_header("WWW-Authenticate", challenge, Answer::new(401, ""));
        } else if asked.path.contains("/manifests/") {
            return with_header("Docker-Content-Digest", digest(self.digest_digit), Answer::new(200, ""));
        }
        let Some((image, query)) = asked.path["/v2/".len()..].split_once("/tags/list") else {
            return Answer::new(404, "");
        };
        let page: usize = query.trim_start_matches("?page=").parse().unwrap_or(0);
        self.listings += 1;
        if page == 1
            && let Some(answer) = self.second_pages.pop()
        {
            return answer;
        }
        let Some(tags) = self.tags.get(image).filter(|_| self.broken_image != Some(image)) else {
            return Answer::new(404, "");
        };
        let pages: Vec<&[String]> = tags.chunks(TAGS_PER_PAGE).collect();
        let answer = Answer::new(200, json!({"tags": pages[page]}).to_string());
        if page + 1 == pages.len() {
            return answer;
        }
        let link = format!(r#"</v2/{image}/tags/list?page={}>; rel="next""#, page + 1);
        with_header("Link", link, answer)
    }
}

fn digest(digit: u8) -> String {
    format!("sha256:{}", digit.to_string().repeat(64))
}

/// Returns a sandbox whose environment `a` has `shop:1.2.0` and follows `1.x`, and a registry with these tags of it.
fn shop(tags: &str) -> (Sandbox, Registry) {
    let (sandbox, registry) = (Sandbox::new(), Registry::start());
    sandbox
        .configure(&registry.push("shop", tags).config(""))
        .write("a.yaml", registry.env("a", "shop:1.2.0", "range: 1.x"))
        .write("app/f", "$(var.image)$")
        .commit();
    (sandbox, registry)
}

#[track_caller]
fn assert_has(sandbox: &Sandbox, file: &str, text: &str) {
    assert!(sandbox.read(file).contains(text), "{}", sandbox.read(file));
}

#[test]
fn a_range_is_followed_across_pages() {
    let (sandbox, registry) = shop("1.10.0 1.2.0 1.9.0 1.11.0 1.12.0-rc1 2.0.0 20260101 latest");
    sandbox.run("update").exits(0);
    sandbox.sync().exits(0);
    assert_eq!(
        sandbox.applied("a/app/f"),
        Some(format!("{}/shop:1.11.0", registry.host))
    );
    sandbox.run("update").exits(0).says("nothing was updated");
}

#[test]
fn only_the_values_change_and_only_in_the_named_environment() {
    let (sandbox, registry) = shop("1.2.0 1.10.0 main-9 main-10 9 10");
    let text = "\
# The shop.\r
apiVersion: trueup/v1\r
kind: Environment\r
metadata:   {name: b}\r
spec:\r
  variables:\r
  - name: image\r
    value: \"HOST/shop:1.2.0\"   # It moves.\r
    follow: {range: 1.x}\r
\r
  - {name: build, value: main-9, follow: {image: 'HOST/shop', pattern: '^main-(.*)', order: numeric}}\r
  - {name: count, value: '9', follow: {image: 'HOST/shop', pattern: '^\\d+$', order: numeric}}\r
";
    let text = text.replace("HOST", &registry.host) + &format!("  resources: [{{name: app, {}}}]\r\n", files("app"));
    sandbox.write("b.yaml", &text).run("update b").exits(0);
    let expected = text.replace(":1.2.0", ":1.10.0").replace("main-9", "main-10");
    assert_eq!(sandbox.read("b.yaml"), expected.replace("'9'", "'10'"));
    assert_has(&sandbox, "a.yaml", "shop:1.2.0");
}

#[test]
fn a_list_that_fails_midway_changes_nothing_and_a_short_rate_limit_is_waited_out() {
    let (sandbox, registry) = shop("1.2.0 1.3.0 1.4.0 1.5.0");
    let with = |name, value: &str, status| Answer {
        headers: vec![(name, value.to_owned())],
        ..Answer::new(status, r#"{"tags": ["1.5.0"]}"#)
    };
    for (page, complaint) in [
        (Answer::new(500, ""), "500"),
        (Answer::new(429, ""), "429"),
        (with("Retry-After", "3600", 429), "429"),
        (Answer::new(200, r#"{"tags": ["1.5"#), "not JSON"),
        (Answer::new(200, "{}"), "no list of tags"),
        (with("Link", "<?page=1>; rel=next", 200), "in a circle"),
    ] {
        registry.state().second_pages = vec![page];
        sandbox.run("update").exits(1).says(complaint);
        assert_eq!(sandbox.git("status --porcelain"), "");
    }
    registry.state().second_pages = vec![with("Retry-After", "0", 429), with("Retry-After", "0", 429)];
    sandbox.run("update").exits(0).says("shop:1.5.0");
}

#[test]
fn the_login_comes_from_the_config_file_and_is_never_shown() {
    let (sandbox, registry) = shop("1.2.0 1.3.0 1.4.0 1.5.0");
    registry.state().needs_token = true;
    sandbox.run("update").exits(1).says("401").says("`repositories`");
    let login = "username: ci, token: {env: PASSWORD}";
    sandbox.set_env("PASSWORD", PASSWORD);
    sandbox.configure(&registry.config(&format!("{login}, projects: [other]")));
    sandbox.run("update").exits(1);
    sandbox.configure(&registry.config(login));
    sandbox.run("update").exits(0).says("shop:1.5.0");
    for secret in [PASSWORD, BEARER_TOKEN, &LOGIN["Basic ".len()..]] {
        sandbox.assert_never_shown(secret);
    }
}

#[test]
fn a_chart_follows_the_index_of_its_repository() {
    let address = serve(None, |asked| match asked.headers.get("authorization") {
        Some(login) if login == LOGIN && asked.path == "/charts/index.yaml" => Answer::new(
            200,
            "entries: {other: [{version: 1.9.0}], shop: [{version: 2.0.0}, {version: 1.4.0+b1}, {version: 1.0.0}]}",
        ),
        _ => Answer::new(401, ""),
    });
    let url = format!("http://{address}/charts");
    let helm = format!("repository: '{url}', chart: shop, version: 1.0.0, follow: {{range: ^1}}");
    let resource = format!("name: app, provider: kubernetes, providerOptions: {{kubernetes: {{helm: {{{helm}}}}}}}");
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.yaml",
        spec("Environment", "a", &format!("resources: [{{{resource}}}]")),
    );
    sandbox.set_env("PASSWORD", PASSWORD).commit();
    sandbox.run("update").exits(1).says("401");
    sandbox.configure(&format!(
        "repositories: {{'{url}': {{username: ci, token: {{env: PASSWORD}}}}}}"
    ));
    sandbox.run("update").exits(0).says("1.0.0 -> 1.4.0+b1");
    sandbox.assert_never_shown(PASSWORD);
}

#[test]
fn nothing_moves_back_and_a_revert_holds_until_a_newer_version() {
    let (sandbox, registry) = shop("1.0.0 1.1.0");
    sandbox.run("update").exits(0).says("nothing was updated");
    registry.push("shop", "1.3.0 1.4.0");
    sandbox.run("update").exits(0).says("shop:1.4.0");
    sandbox.commit();
    sandbox.edit("a.yaml", "shop:1.4.0", "shop:1.2.0").commit();
    sandbox.run("update").exits(0).says("an earlier commit had");
    assert_eq!(sandbox.git("status --porcelain"), "");

    sandbox.git("mv a.yaml moved.yaml");
    sandbox.commit();
    sandbox.run("update").exits(0).says("an earlier commit had");
    registry.push("shop", "1.4.1");
    sandbox.run("update").exits(0).says("shop:1.4.1");
}

#[test]
fn a_rollback_holds_until_it_is_resumed() {
    let (sandbox, registry) = shop("1.3.0");
    sandbox.sync().exits(0);
    sandbox.run("update").exits(0);
    sandbox.sync().exits(0);
    sandbox.run("rollback a").exits(0);
    registry.push("shop", "1.4.0");
    sandbox.run("update").exits(0).says("is rolled back");
    let daemon = sandbox.serve();
    sandbox.run("update").exits(0).says("is rolled back");
    daemon.stop();
    assert_eq!(sandbox.git("status --porcelain"), "");
    sandbox.run("resume a").exits(0);
    sandbox.run("update").exits(0).says("shop:1.4.0");
}

#[test]
fn a_digest_moves_with_its_tag_or_alone() {
    let (sandbox, registry) = shop("1.3.0");
    let pinned = format!("shop:1.2.0@{}", digest(9));
    sandbox
        .write("a.yaml", registry.env("a", &pinned, "range: 1.x"))
        .write("b.yaml", registry.env("b", "shop:stable", "digest: true"));
    for digit in [0, 1] {
        registry.state().digest_digit = digit;
        sandbox.run("update").exits(0);
        assert_has(&sandbox, "a.yaml", &format!("shop:1.3.0@{}'", digest(0)));
        assert_has(&sandbox, "b.yaml", &format!("shop:stable@{}'", digest(digit)));
    }
}

#[test]
fn a_set_is_updated_in_its_items_unless_its_environments_disagree() {
    let (sandbox, registry) = shop("1.3.0 2.0.0");
    registry.push("api", "1.7.0");
    let set = |range_of_prod: &str| {
        let apps = "app: {list: [{name: shop, tag: 1.0.0}, {name: api, tag: 1.0.0}]}";
        let tiers = format!("tier: {{list: [{{name: test, range: '*'}}, {{name: prod, range: '{range_of_prod}'}}]}}");
        let value = format!("{}/$(each.app.name)$:$(each.app.tag)$", registry.host);
        let variable = format!("{{name: image, value: '{value}', follow: {{range: $(each.tier.range)$}}}}");
        let body = format!("variables: [{variable}], resources: [{{name: app, {}}}]", files("app"));
        let environment = format!("metadata: {{name: $(each.app.name)$-$(each.tier.name)$}}, spec: {{{body}}}");
        let keys = format!("each: {{{apps}, {tiers}}}, environment: {{{environment}}}");
        spec("EnvironmentSet", "apps", &keys)
    };
    sandbox.write("a.yaml", set("1.x"));
    sandbox.run("update").exits(0).says("shares it");
    assert_has(&sandbox, "a.yaml", "{name: shop, tag: 1.0.0}, {name: api, tag: 1.7.0}");
    sandbox.write("a.yaml", set("*")).run("update").exits(0);
    assert_has(&sandbox, "a.yaml", "{name: shop, tag: 2.0.0}, {name: api, tag: 1.7.0}");
}

#[test]
fn a_registrys_webhook_makes_the_daemon_commit_if_it_may() {
    let (sandbox, registry) = shop("1.2.0");
    sandbox.git("clone -q --bare . ../origin.git");
    let updates = "updates: {commit: true, interval: 1h, webhookSecret: {env: HOOK}}";
    let keys = registry.config("") + &listening(&sandbox, "") + updates;
    sandbox
        .set_env("HOOK", "hook-secret")
        .configure(&format!("source: {{url: origin.git, interval: 200ms}}\n{keys}"));
    let served = Served::start(&sandbox);
    eventually("the registry is asked", || registry.state().listings > 0);
    registry.push("shop", "1.3.0");
    let deliver = |query: &str| curl(&format!("{}/webhook/registry{query}", served.url), &["-d", "{}"]).status;
    assert_eq!([deliver(""), deliver("?token=wrong")], [401, 401]);
    assert_eq!(deliver("?token=hook-secret"), 202);
    eventually("the new tag runs", || {
        sandbox.applied("a/app/f").is_some_and(|image| image.ends_with("1.3.0"))
    });
    assert_eq!(sandbox.git("-C ../origin.git rev-list --count main"), "2");
    served.daemon.stop().exits(0);
    sandbox.assert_never_shown("hook-secret");
}
