//! Tests of a daemon that listens on HTTP: access, the API, metrics, alerts, reloads and backups.

mod access;
mod alerts;
mod backups;
mod formats;
mod operating;
mod sign_in;

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::sandbox::*;

pub const ADMIN: &str = "the-token-of-the-admin";

pub struct Served {
    pub daemon: Running,
    pub url: String,
}

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

/// Returns the config file's keys for a listener and the token `admin`. Any further `tokens` must start with a comma.
pub fn listening(sandbox: &Sandbox, tokens: &str) -> String {
    fs::write(sandbox.path("admin.token"), ADMIN).unwrap();
    format!("listen: 127.0.0.1:0\naccess: {{tokens: {{admin: {{file: admin.token, role: admin}}{tokens}}}}}\n")
}

pub fn curl(url: &str, arguments: &[&str]) -> Reply {
    let output = Command::new("curl")
        .args(["-si", "--noproxy", "*", "-m", "100", url])
        .args(arguments)
        .output()
        .unwrap();
    let end = output
        .stdout
        .windows(4)
        .position(|four| four == b"\r\n\r\n")
        .unwrap_or_default();
    let head = String::from_utf8_lossy(&output.stdout[..end]).into_owned();
    let status = head.split(' ').nth(1).map_or(0, |status| status.parse().unwrap());
    Reply {
        status,
        head,
        body: output.stdout.get(end + 4..).unwrap_or_default().to_vec(),
    }
}

impl Served {
    pub fn start(sandbox: &Sandbox) -> Self {
        Self::of(sandbox.serve())
    }

    pub fn of(daemon: Running) -> Self {
        let address = || {
            Some(
                daemon
                    .log()
                    .split("listening on ")
                    .nth(1)?
                    .split_once(['\n', '"'])?
                    .0
                    .to_owned(),
            )
        };
        eventually("it listens", || address().is_some());
        Self {
            url: address().unwrap(),
            daemon,
        }
    }

    /// Sends a request to the daemon. A path that does not start with `/` is relative to `/api/v1`.
    pub fn call(&self, token: &str, method: &str, path: &str, body: &str) -> Reply {
        let (url, bearer) = (self.address(path), format!("Authorization: Bearer {token}"));
        let mut arguments = vec!["-X", method];
        arguments.extend(["-H", &bearer].into_iter().filter(|_| !token.is_empty()));
        arguments.extend(
            ["-H", "Expect:", "--data-binary", body]
                .into_iter()
                .filter(|_| !body.is_empty()),
        );
        curl(&url, &arguments)
    }

    pub fn address(&self, path: &str) -> String {
        format!(
            "{}{}{path}",
            self.url,
            if path.starts_with('/') { "" } else { "/api/v1/" }
        )
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        let reply = self.call(ADMIN, "GET", path, "");
        assert_eq!(reply.status, 200, "{path}: {}", reply.text());
        reply
    }
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}\n{}", self.head, self.text()))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head
            .lines()
            .filter_map(|line| line.split_once(": "))
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }
}

/// Replaces a file in the sandbox atomically, as a careful operator or Kubernetes would.
pub fn replace(sandbox: &Sandbox, file: &str, content: impl AsRef<[u8]>) {
    fs::write(sandbox.path("next"), content).unwrap();
    fs::rename(sandbox.path("next"), sandbox.path(file)).unwrap();
}
