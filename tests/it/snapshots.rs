//! The whole output of the main commands, as a user sees it. The expected text is in `snapshots/`.
//!
//! After a change to the output, run `INSTA_UPDATE=always cargo test --test it snapshots` and review the difference.

use regex::Regex;

use crate::sandbox::{Sandbox, files_env};

/// A sandbox that writes down each command with its exit code, stdout and stderr.
struct Transcript {
    sandbox: Sandbox,
    text: String,
}

impl Transcript {
    /// Starts with two environments that are not yet committed. `prod` is promoted after `staging`.
    fn new() -> Self {
        let sandbox = Sandbox::new();
        sandbox.set_env("USER", "ana");
        let release = "variables: [{name: release, value: v1}],";
        let promotion = "promotion: {after: [staging], variables: [release]},";
        sandbox
            .write("site/index.txt", "Shop $(var.release)$ in $(environment.name)$\n")
            .write("staging.yaml", files_env("staging", "site", release))
            .write(
                "prod.yaml",
                files_env("prod", "site", &format!("{release} {promotion}")),
            );
        Self {
            sandbox,
            text: String::new(),
        }
    }

    fn synced() -> Self {
        let transcript = Self::new();
        transcript.sandbox.sync().exits(0);
        transcript
    }

    fn run(&mut self, arguments: &str) -> &mut Self {
        let out = self.sandbox.run(arguments);
        self.text += &format!("$ trueup {arguments}\n{}", out.stdout);
        for line in out.stderr.lines() {
            self.text += &format!("[stderr] {line}\n");
        }
        self.text += &format!("[exit {}]\n\n", out.code);
        self
    }

    /// Returns the text with placeholders for what differs from one test run to the next.
    fn masked(&self) -> String {
        let root = self.sandbox.path("").display().to_string();
        let mut text = self.text.replace(root.trim_end_matches('/'), "[sandbox]");
        for (pattern, placeholder) in [
            (r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d)?(\.\d+)?(Z| UTC)?", "[time]"),
            (r"\b\d\d:\d\d:\d\d\b", "[time]"),
            (r"\b[0-9a-f]{8,64}\b", "[id]"),
        ] {
            text = Regex::new(pattern)
                .unwrap()
                .replace_all(&text, placeholder)
                .into_owned();
        }
        text
    }
}

#[test]
fn help() {
    let mut transcript = Transcript::new();
    transcript.run("--help").run("approve --help").run("sync --help");
    insta::assert_snapshot!(transcript.masked());
}

#[test]
fn a_first_deploy() {
    let mut transcript = Transcript::new();
    transcript.run("validate").run("render --env staging").run("plan");
    transcript.sandbox.commit();
    transcript
        .run("sync staging")
        .run("sync prod")
        .run("status")
        .run("outputs staging")
        .run("plan");
    insta::assert_snapshot!(transcript.masked());
}

#[test]
fn a_mistake_in_a_spec() {
    let mut transcript = Transcript::synced();
    transcript.sandbox.edit("staging.yaml", "variables:", "varaibles:");
    transcript.run("validate");
    transcript.sandbox.commit();
    transcript.run("sync staging").run("status");
    insta::assert_snapshot!(transcript.masked());
}

#[test]
fn drift_and_its_repair() {
    let mut transcript = Transcript::synced();
    std::fs::write(
        transcript.sandbox.path("files/default/staging/app/index.txt"),
        "edited by hand\n",
    )
    .unwrap();
    transcript
        .run("drift staging")
        .run("drift staging --repair")
        .run("drift staging");
    insta::assert_snapshot!(transcript.masked());
}

#[test]
fn a_promotion_and_its_rollback() {
    let mut transcript = Transcript::synced();
    transcript
        .sandbox
        .edit("staging.yaml", "value: v1", "value: v2")
        .commit();
    transcript
        .run("sync staging")
        .run("promote prod")
        .run("plan --env prod");
    transcript.sandbox.commit();
    transcript
        .run("sync prod")
        .run("rollback prod --reason broken")
        .run("sync prod")
        .run("status")
        .run("resume prod");
    insta::assert_snapshot!(transcript.masked());
}

#[test]
fn an_approved_delete() {
    let mut transcript = Transcript::synced();
    transcript.sandbox.remove("prod.yaml").commit();
    transcript
        .run("sync prod")
        .run("approve prod")
        .run("approve prod --yes")
        .run("status prod")
        .run("sync prod")
        .run("audit");
    insta::assert_snapshot!(transcript.masked());
}
