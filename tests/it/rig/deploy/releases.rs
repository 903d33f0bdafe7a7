//! Tests a release's files, and the GitHub Action that installs a release. A folder mocks GitHub's downloads.

use std::os::unix::fs::PermissionsExt;

use super::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn script(sandbox: &Sandbox, name: &str, arguments: &[&str]) -> Out {
    sandbox
        .start_program(
            Command::new(in_checkout(name))
                .args(arguments)
                .current_dir(sandbox.path("")),
        )
        .wait()
}

/// Builds a release and returns its archive. The `trueup` in the archive is a script that starts the real binary,
/// because the binary is slow to compress.
fn release(sandbox: &Sandbox) -> PathBuf {
    let dir = sandbox.path(&format!("server/owner/trueup/releases/download/v{VERSION}"));
    fs::write(
        sandbox.path("built"),
        format!("#!/bin/sh\nexec '{}' \"$@\"\n", env!("CARGO_BIN_EXE_trueup")),
    )
    .unwrap();
    fs::set_permissions(sandbox.path("built"), fs::Permissions::from_mode(0o755)).unwrap();
    script(sandbox, "deploy/release/archive", &["built", dir.to_str().unwrap()]).exits(0);
    output_of(
        Command::new("sh")
            .args(["-c", "sha256sum trueup-* >SHA256SUMS"])
            .current_dir(&dir),
    );
    dir.join(format!("trueup-{VERSION}-linux-{}.tar.gz", std::env::consts::ARCH))
}

/// Runs the steps of `action.yml` as a runner would, up to the first that fails.
fn action(sandbox: &Sandbox, given: Value) -> Out {
    let action: Value = serde_yaml::from_str(&fs::read_to_string(in_checkout("action.yml")).unwrap()).unwrap();
    let expression = regex::Regex::new(r"\$\{\{ (.*?) \}\}").unwrap();
    let input = |name: &str| {
        let default = action["inputs"][name]["default"].as_str().unwrap();
        given[name].as_str().map_or(
            default.replace("${{ github.event.repository.default_branch }}", "main"),
            str::to_owned,
        )
    };
    let evaluate = |found: &regex::Captures| {
        let mut values = found[1].split(" || ").map(|name| match name {
            "github.action_repository" => "owner/trueup".to_owned(),
            _ => input(name.strip_prefix("inputs.").unwrap()),
        });
        values.find(|value| !value.is_empty()).unwrap_or_default()
    };
    let (temporary, mut last) = (sandbox.path(&unique("runner")), None);
    fs::create_dir(&temporary).unwrap();
    for step in action["runs"]["steps"].as_array().unwrap() {
        let added = fs::read_to_string(temporary.join("path"))
            .unwrap_or_default()
            .replace('\n', ":");
        let mut bash = Command::new("bash");
        bash.args(["-e", "-c", step["run"].as_str().unwrap()])
            .current_dir(sandbox.path("repo"))
            .env_clear();
        bash.env("PATH", added + &setting("PATH"))
            .env("HOME", sandbox.path("home"));
        bash.env("GITHUB_ACTION_PATH", in_checkout(""))
            .env("GITHUB_PATH", temporary.join("path"));
        bash.env("RUNNER_TEMP", &temporary).env(
            "GITHUB_SERVER_URL",
            format!("file://{}", sandbox.path("server").display()),
        );
        for (name, value) in step["env"].as_object().unwrap() {
            bash.env(name, &*expression.replace_all(value.as_str().unwrap(), evaluate));
        }
        if last.insert(sandbox.start_program(&mut bash).wait()).code != 0 {
            break;
        }
    }
    last.unwrap()
}

fn with_trunk() -> Sandbox {
    let sandbox = Sandbox::new();
    let template = spec("ResourceTemplate", "app", &format!("version: v1, {}", files("app")));
    sandbox
        .write("my specs/app.yaml", template)
        .write("app/f", "one")
        .commit();
    sandbox.git("update-ref refs/remotes/origin/main HEAD");
    sandbox
}

#[test]
#[ignore = "needs curl: tests/run"]
fn the_action_installs_its_release_and_marks_faults() {
    let sandbox = with_trunk();
    release(&sandbox);
    action(&sandbox, json!({})).exits(0);
    sandbox.write("app/f", "two").commit();
    action(&sandbox, json!({}))
        .exits(1)
        .says("::error file=my specs/app.yaml")
        .says("version-frozen");
    action(&sandbox, json!({"base": "", "version": format!("v{VERSION}")})).exits(0);

    sandbox.write("-b.yaml", spec("Environment", "b", "resourcs: []"));
    action(&sandbox, json!({"base": "", "paths": "my specs\n\napp\n"})).exits(0);
    action(&sandbox, json!({"base": "", "paths": "my specs\n-b.yaml"}))
        .exits(1)
        .says("unknown-key");
    action(&sandbox, json!({"base": "", "config": "none.yaml"}))
        .exits(1)
        .says("none.yaml");
    fs::write(sandbox.path("repo/.git/shallow"), sandbox.git("rev-parse HEAD") + "\n").unwrap();
    action(&sandbox, json!({})).exits(1).says("fetch-depth: 0");
}

#[test]
#[ignore = "needs curl: tests/run"]
fn the_action_runs_nothing_that_has_another_checksum() {
    let sandbox = with_trunk();
    let archive = release(&sandbox);
    let genuine = fs::read(&archive).unwrap();
    action(&sandbox, json!({"sha256": hex::encode(openssl::sha::sha256(&genuine))})).exits(0);
    action(&sandbox, json!({"sha256": "0".repeat(64)}))
        .exits(1)
        .says("has the checksum");
    action(&sandbox, json!({"version": "99.0.0"}))
        .exits(1)
        .says("is there such a release?");
    action(&sandbox, json!({"version": "latest"}))
        .exits(1)
        .says("a whole version");
    fs::write(&archive, [&genuine[..], b"\0"].concat()).unwrap();
    action(&sandbox, json!({})).exits(1).says("has the checksum");
    fs::write(archive.with_file_name("SHA256SUMS"), "").unwrap();
    action(&sandbox, json!({})).exits(1).says("does not list");
}

#[test]
#[ignore = "needs helm: tests/run"]
fn a_released_chart_has_the_crates_version_and_names_its_image() {
    let sandbox = Sandbox::new();
    script(&sandbox, "deploy/release/version", &[&format!("v{VERSION}")]).exits(0);
    script(&sandbox, "deploy/release/version", &["v99.0.0"])
        .exits(1)
        .says("Cargo.toml has");
    script(&sandbox, "deploy/release/chart", &["localhost/owner/trueup", "."]).exits(0);
    helm(
        &sandbox,
        &format!("template trueup-{VERSION}.tgz --set config.source.url=x"),
    )
    .exits(0)
    .says(&format!("image: \"localhost/owner/trueup:{VERSION}\""));
}
