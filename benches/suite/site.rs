//! Sets up a site for a benchmark: a repository in the rig's Gitea, and a daemon that follows it.

use std::fs::File;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::{Value, json};

use crate::measure::{git, output, setting, trueup, until, write};

pub const WEBHOOK_SECRET: &str = "hook";

pub struct Site {
    pub name: String,
    /// The daemon listens at this address.
    pub address: String,
    work: tempfile::TempDir,
    daemon: Option<Child>,
}

fn api(path: &str, body: Option<Value>) -> String {
    let mut curl = Command::new("curl");
    curl.args([
        "-sS",
        "--noproxy",
        "*",
        "-H",
        &format!("Authorization: token {}", setting("RIG_GITEA_TOKEN")),
    ]);
    body.iter().for_each(|body| {
        _ = curl.args([
            "--fail",
            "--retry",
            "5",
            "--retry-all-errors",
            "--json",
            &body.to_string(),
        ])
    });
    output(curl.arg(format!("{}/api/v1/{path}", setting("RIG_GITEA_URL"))))
}

impl Site {
    pub fn new() -> Self {
        let address = TcpListener::bind("127.0.0.1:0")
            .and_then(|free| free.local_addr())
            .expect("a free port");
        let site = Self {
            name: format!("bench-{:06x}", fastrand::u32(..1 << 24)),
            address: address.to_string(),
            work: tempfile::tempdir().expect("a temporary folder"),
            daemon: None,
        };
        api(
            "user/repos",
            Some(json!({"name": site.name, "private": true, "default_branch": "main"})),
        );
        let url = format!("{}/rig/{}.git", setting("RIG_GITEA_URL"), site.name);
        let source = format!("source: {{url: '{url}', token: {{env: RIG_GITEA_TOKEN}}}}");
        let rest = format!("forge: {{type: gitea, webhookSecret: {{env: HOOK}}}}\nstate: state\nlisten: {address}");
        site.write("trueup.yaml", &format!("{source}\n{rest}"));
        git(&site.path(""), "init -q -b main repo");
        site.git(&format!("remote add origin {}", site.url()));
        site
    }

    /// Returns the repository's URL, which includes the token.
    pub fn url(&self) -> String {
        let server = setting("RIG_GITEA_URL").replace("://", &format!("://rig:{}@", setting("RIG_GITEA_TOKEN")));
        format!("{server}/rig/{}.git", self.name)
    }

    pub fn path(&self, below: &str) -> PathBuf {
        self.work.path().join(below)
    }

    pub fn write(&self, file: &str, text: &str) {
        write(&self.path(file), text);
    }

    pub fn git(&self, arguments: &str) -> String {
        git(&self.path("repo"), arguments)
    }

    pub fn commit(&self) -> String {
        self.git("add -A");
        self.git("commit -qm change");
        self.git("rev-parse HEAD")
    }

    pub fn ask(&self, path: &str, body: Option<Value>) -> String {
        api(&format!("repos/rig/{}/{path}", self.name), body)
    }

    pub fn trueup(&self, arguments: &str) -> Command {
        let mut command = trueup(arguments);
        command
            .arg("--config")
            .arg(self.path("trueup.yaml"))
            .env("HOOK", WEBHOOK_SECRET);
        command
    }

    /// Starts the daemon, and returns its pid once everything is in sync.
    pub fn serve(&mut self) -> u32 {
        let daemon = self
            .trueup("serve")
            .stderr(File::create(self.path("log")).expect("a log"))
            .spawn();
        let pid = self.daemon.insert(daemon.expect("the daemon starts")).id();
        self.await_sync(&self.git("rev-parse main"));
        pid
    }

    pub fn await_sync(&self, commit: &str) {
        until(1000, || {
            let statuses = self.ask(&format!("commits/{commit}/statuses?limit=50&sort=leastindex"), None);
            assert!(!statuses.contains(r#""status":"failure""#), "{statuses}");
            statuses.contains("environments in sync") || statuses.contains("environment in sync")
        });
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.daemon
            .iter_mut()
            .for_each(|daemon| drop(daemon.kill().and_then(|()| daemon.wait())));
    }
}
