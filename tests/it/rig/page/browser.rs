//! Drives Chromium through chromedriver, by WebDriver's HTTP protocol.

use std::process::Command;
use std::time::Duration;

use base64::Engine;
use reqwest::Method;
use serde_json::{Value, json};

use crate::sandbox::*;

pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const TAB: &str = "\u{e004}";
pub const DOWN: &str = "\u{e015}";

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    runtime: tokio::runtime::Runtime,
    client: reqwest::Client,
    session: String,
    _driver: Running,
}

fn start_driver(sandbox: &Sandbox) -> Option<(Running, String)> {
    let mut command = Command::new("chromedriver");
    let driver = sandbox.start_program(command.arg("--port=0").env("HOME", sandbox.path("browser")));
    let port = || {
        Some(
            driver
                .printed()
                .split_once("successfully on port ")?
                .1
                .split_once('.')?
                .0
                .to_owned(),
        )
    };
    eventually("chromedriver listens", || {
        port().is_some() || driver.log().contains("Address already in use")
    });
    port().map(|port| (driver, port))
}

impl Browser {
    pub fn new(sandbox: &Sandbox) -> Self {
        // chromedriver picks a port that is free for IPv6, and gives up if that port is taken for IPv4.
        let (driver, port) = (0..5)
            .find_map(|_| start_driver(sandbox))
            .expect("chromedriver finds a free port");
        let mut browser = Self {
            runtime: tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap(),
            client: reqwest::Client::builder()
                .no_proxy()
                .timeout(Duration::from_secs(120))
                .build()
                .unwrap(),
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
        };
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
            --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --window-size=1280,900";
        let mut flags: Vec<String> = flags.split_whitespace().map(str::to_owned).collect();
        flags.push(format!("--user-data-dir={}", sandbox.path("browser/profile").display()));
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    fn send(&self, method: Method, path: &str, body: Value) -> Result<Value, String> {
        self.runtime.block_on(async {
            let request = self
                .client
                .request(method, format!("{}{path}", self.session))
                .json(&body);
            let answer = request.send().await.map_err(|error| error.to_string())?;
            let is_success = answer.status().is_success();
            let value = answer.json::<Value>().await.map_err(|error| error.to_string())?["value"].take();
            if is_success {
                Ok(value)
            } else {
                Err(value["message"].to_string())
            }
        })
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.send(Method::POST, path, body).unwrap()
    }

    pub fn open(&self, url: &str) -> &Self {
        self.post("/url", json!({"url": url}));
        self
    }

    pub fn back(&self) -> &Self {
        self.post("/back", json!({}));
        self
    }

    pub fn devtools(&self, command: &str, parameters: Value) -> &Self {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}));
        self
    }

    /// Returns a picture of the window, as PNG.
    pub fn screenshot(&self) -> Vec<u8> {
        let picture = self.post(
            "/goog/cdp/execute",
            json!({"cmd": "Page.captureScreenshot", "params": {}}),
        );
        let encoded = picture["data"].as_str().unwrap();
        base64::engine::general_purpose::STANDARD.decode(encoded).unwrap()
    }

    /// Evaluates JavaScript in the page. `$` is `querySelector`, and `$$` returns an array of all matches.
    fn try_eval(&self, expression: &str) -> Result<Value, String> {
        let script = format!(
            "const $ = (css) => document.querySelector(css), $$ = (css) => [...document.querySelectorAll(css)];
            return ({expression});"
        );
        self.send(Method::POST, "/execute/sync", json!({"script": script, "args": []}))
    }

    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.try_eval(expression).unwrap()
    }

    #[track_caller]
    fn retry(&self, what: &str, attempt: impl Fn() -> bool) -> &Self {
        eventually(what, || {
            attempt() || {
                std::thread::sleep(Duration::from_millis(40));
                false
            }
        });
        self
    }

    #[track_caller]
    pub fn until(&self, expression: &str) -> &Self {
        self.retry(expression, || {
            self.try_eval(&format!("Boolean({expression})")) == Ok(json!(true))
        })
    }

    /// Waits until an element that matches `css` shows `text`. Any run of white space counts as one space.
    #[track_caller]
    pub fn sees(&self, css: &str, text: &str) -> &Self {
        let (css, text) = (json!(css), json!(text));
        self.until(&format!(
            r"$$({css}).some((one) => (one.innerText ?? one.textContent).replace(/\s+/g, ' ').includes({text}))"
        ))
    }

    #[track_caller]
    pub fn count(&self, css: &str) -> u64 {
        self.eval(&format!("$$({}).length", json!(css))).as_u64().unwrap()
    }

    /// Sends the WebDriver command `verb` to the element, and retries until the element exists and accepts it.
    #[track_caller]
    fn operate(&self, element: &str, verb: &str, body: Value) -> &Self {
        self.retry(&format!("{verb} on {element}"), || {
            let found = self.try_eval(element).unwrap_or_default();
            let path = found[ELEMENT].as_str().map(|id| format!("/element/{id}/{verb}"));
            path.is_some_and(|path| self.send(Method::POST, &path, body.clone()).is_ok())
        })
    }

    /// Clicks the first element that matches `css`, contains `text` and is enabled.
    #[track_caller]
    pub fn click(&self, css: &str, text: &str) -> &Self {
        let (css, text) = (json!(css), json!(text));
        let element =
            format!("$$({css}).find((one) => one.textContent.includes({text}) && one.ariaDisabled !== 'true')");
        self.operate(&element, "click", json!({}))
    }

    #[track_caller]
    pub fn fill(&self, css: &str, text: &str) -> &Self {
        let element = format!("$({})", json!(css));
        self.operate(&element, "clear", json!({}))
            .operate(&element, "value", json!({"text": text}))
    }

    /// Presses each character of `keys` in turn, wherever the focus is.
    pub fn press(&self, keys: &str) -> &Self {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.post("/actions", json!({"actions": [keyboard]}));
        self
    }

    /// Asserts that the console has had no warning or error since the last call, including CSP violations. Messages
    /// that contain one of `expected` are allowed.
    #[track_caller]
    pub fn assert_quiet(&self, expected: &[&str]) {
        let log = self.post("/se/log", json!({"type": "browser"}));
        let messages = log
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["message"].as_str().unwrap());
        let others: Vec<_> = messages
            .filter(|message| !expected.iter().any(|text| message.contains(text)))
            .collect();
        assert_eq!(others, [""; 0]);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let shown = self
                .try_eval("location.hash + '\\n' + document.body.innerText")
                .unwrap_or_default();
            let console = self.send(Method::POST, "/se/log", json!({"type": "browser"}));
            eprintln!(
                "the page:\n{:.4000}\nits console: {console:#?}",
                shown.as_str().unwrap_or_default()
            );
        }
        let _ = self.send(Method::DELETE, "", json!({}));
    }
}
