//! Tests of launching and changing environments with no YAML edited by hand. `forges::requests` has those with a forge.

mod api;
mod new;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::sandbox::*;
use crate::serving::{Reply, Served, listening};
use crate::tasks::document;

pub const OWNER: &str = "the-token-of-the-owner";
pub const READER: &str = "the-token-of-the-reader";
pub const OTHER: &str = "the-token-of-the-other";

/// Texts that would be an expression, a secret or YAML structure if they were written as they are.
pub const TRICKY_TEXTS: [&str; 12] = [
    "$(secret.db)$",
    "a #{ secret.db }# b",
    "{{{ .global.Rafay.ClusterName }}}",
    "sealed://db",
    "one\n---\nkind: Environment\n  - name: x\n",
    "a: {b: [c]} # d",
    "\")$ $(secret.db)$ $(\"",
    "\\(secret.db) \\ $$( $(",
    "\"\\u0024(secret.db)$\"",
    " 007 ",
    "null",
    "*a &b !c é\t🚀",
];

/// Returns the ResourceTemplate `site` and the EnvironmentTemplate `stack`, which uses it.
fn templates(variables: Value) -> String {
    let site = format!("variables: {variables}, {}", files("site"));
    spec("ResourceTemplate", "site", &site) + &spec("EnvironmentTemplate", "stack", "resources: [{name: site}]")
}

fn size() -> Value {
    let sizes = json!({"type": "restricted", "restrictedValues": ["small", "large"]});
    json!({"name": "size", "options": {"required": true, "override": sizes}})
}

/// Returns a version of the template `shop/stack`, whose one file shows its inputs and its version.
pub fn stack(version: &str, state: &str) -> String {
    let variables = json!([
        size(),
        {"name": "note", "value": "none"},
        {"name": "made", "value": version, "options": {"override": {"type": "notallowed"}}},
    ]);
    let resources = format!("resources: [{{name: site, {}}}]", files("site"));
    let keys = format!("version: {version}, versionState: {state}, variables: {variables}, {resources}");
    spec("EnvironmentTemplate", "shop/stack", &keys)
}

/// Writes the projects `shop` and `blog` and the template `shop/stack`. Returns the config keys for their members.
pub fn two_projects(sandbox: &Sandbox) -> String {
    let mut tokens = String::new();
    for (name, token) in [("owner", OWNER), ("reader", READER), ("other", OTHER)] {
        fs::write(sandbox.path(&format!("{name}.token")), token).unwrap();
        tokens += &format!(", {name}: {{file: {name}.token}}");
    }
    let shop = spec(
        "Project",
        "shop",
        "members: [{name: owner, role: owner}, {name: reader}]",
    );
    let blog = spec("Project", "blog", "members: [{name: other, role: owner}]");
    sandbox
        .write("projects.yaml", shop + &blog)
        .write("stack.yaml", stack("v1", "active"))
        .write("site/f", "$(var.made)$ $(var.size)$ $(var.note)$");
    listening(sandbox, &tokens)
}

/// Sends a request as the owner of `shop`.
pub fn post(served: &Served, path: &str, body: Value) -> Reply {
    served.call(OWNER, "POST", path, &body.to_string())
}

/// Asserts that a request was refused with this status, and that the answer contains `text`.
#[track_caller]
pub fn assert_refused(reply: Reply, status: u16, text: &str) {
    assert!(
        reply.status == status && reply.text().contains(text),
        "{} {}",
        reply.status,
        reply.text()
    );
}

/// Runs `trueup new NAME --template stack` with a `--set` for each of `values`, which may contain spaces.
pub fn new_with(sandbox: &Sandbox, name: &str, values: &[String]) -> Out {
    let mut command = Command::new(env!("CARGO_BIN_EXE_trueup"));
    command
        .args(["new", name, "--template", "stack"])
        .args(values.iter().flat_map(|value| ["--set", value]))
        .current_dir(sandbox.path("repo"))
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", sandbox.path("home"))
        .env("TRUEUP_CONFIG", sandbox.path("trueup.yaml"));
    sandbox.start_program(&mut command).wait()
}
