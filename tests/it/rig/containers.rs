//! Tests containers under podman and runc, with an image that contains only a static busybox.

use std::fs;
use std::sync::{Arc, Mutex, OnceLock};

use super::*;
use crate::mock_server::{self, Answer};
use crate::tasks::{document, script, with_tasks};

pub const IMAGE: &str = "localhost/trueup-test";

/// Returns podman's global flags, which give it storage that only the rig uses.
pub fn flags() -> Vec<String> {
    let dir = setting("RIG_DIR");
    // podman refuses a long path for `--runroot`.
    let running = format!(
        "/tmp/trueup-podman-{}",
        hex::encode(&openssl::sha::sha256(dir.as_bytes())[..4])
    );
    let storage = [
        format!("--root={dir}/podman"),
        format!("--runroot={running}"),
        "--storage-driver=vfs".into(),
    ];
    ["--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=file"]
        .map(str::to_owned)
        .into_iter()
        .chain(storage)
        .collect()
}

pub fn podman(arguments: &str) -> String {
    // conmon may leave a file `oom` in its working folder.
    output_of(
        Command::new("podman")
            .current_dir(setting("RIG_DIR"))
            .args(flags())
            .args(arguments.split(' ')),
    )
}

pub fn program(name: &str) -> String {
    output_of(Command::new("sh").args(["-c", &format!("command -v {name}")]))
}

pub fn build_image() {
    static BUILT: OnceLock<()> = OnceLock::new();
    BUILT.get_or_init(|| {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("bin")).unwrap();
        fs::copy(program("busybox"), dir.path().join("bin/busybox")).unwrap();
        for name in ["sh", "cat", "tail", "sleep", "head"] {
            std::os::unix::fs::symlink("busybox", dir.path().join("bin").join(name)).unwrap();
        }
        fs::write(
            dir.path().join("Containerfile"),
            "FROM scratch\nCOPY bin /bin\nENV BOXED=yes\n",
        )
        .unwrap();
        podman(&format!("build --quiet --tag {IMAGE} {}", dir.path().display()));
    });
}

/// Returns a sandbox whose agent `default` runs containers, and whose agent `boxed` runs everything in the image.
pub fn configured(run_flags: &[String]) -> Sandbox {
    build_image();
    let (sandbox, label) = (with_tofu(Sandbox::new()), unique("test"));
    let limits = [
        "--ulimit=nofile=4096:4096",
        "--ulimit=nproc=4096:4096",
        "--network=none",
        "--pull=never",
        &format!("--label={label}"),
    ];
    let engine = json!({"engine": "podman", "flags": flags(), "runFlags": ([&limits.map(str::to_owned)[..], run_flags].concat())});
    let mut boxed = engine.clone();
    boxed["image"] = IMAGE.into();
    let agents = json!({"default": {"local": true, "container": engine}, "boxed": {"container": boxed}});
    fs::write(sandbox.path("label"), label).unwrap();
    sandbox
        .configure(&format!("agents: {agents}\nsecrets: {{pw: {{env: PW}}}}"))
        .set_env("PW", "two-line\ncontainer-secret");
    sandbox
}

fn containers_of(sandbox: &Sandbox) -> String {
    podman(&format!(
        "ps --all --quiet --filter label={}",
        fs::read_to_string(sandbox.path("label")).unwrap()
    ))
}

fn run(sandbox: &Sandbox, code: &str, mut container: Value, timeout: u32) -> Out {
    (container["image"], container["commands"]) = (IMAGE.into(), json!(["/bin/sh", "-ec", code, "-"]));
    with_tasks(
        sandbox,
        json!({"tasks": [{"name": "box", "timeoutSeconds": timeout, "options": {"container": container}}]}),
        json!({}),
    )
    .sync()
}

#[test]
#[ignore = "needs podman: tests/run"]
fn a_container_gets_its_arguments_environment_files_folder_limits_and_volume() {
    let sandbox = configured(&[]);
    let code = r#"echo x >> /kept/runs; echo "$PW"; quota=$(cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us 2>/dev/null || :)
        echo "{\"all\": \"$1 $PLAIN ${#PW} $PWD $(cat /etc/note) ${quota% *}\", \"runs\": $(busybox wc -l < /kept/runs)}" > $TRUEUP_OUTPUTS"#;
    let container = json!({
        "arguments": ["$(environment.name)$;"], "envVars": {"PLAIN": "plain", "PW": "sealed://pw"}, "files": {"/etc/note": "bm90ZQ=="},
        "workingDirPath": "/bin", "cpuLimitMilli": "500", "volumes": [{"mountPath": "/kept"}],
    });
    assert_eq!(
        run(&sandbox, code, container, 600).exits(0).outputs("job")["box"],
        json!({"all": "a; plain 25 /bin note 50000", "runs": 1})
    );
    assert_eq!(
        sandbox.json("run a deploy --wait").exits(0).outputs("job")["box"]["runs"],
        2
    );
    sandbox.run("logs a").says("box: (sensitive)");
    run(&sandbox, "", json!({"arguments": ["$(secret.pw)$"]}), 600)
        .exits(1)
        .says("`arguments` holds a secret");
    sandbox.assert_never_shown("container-secret");
    assert_eq!(containers_of(&sandbox), "");
}

#[test]
#[ignore = "needs podman: tests/run"]
fn a_container_over_its_memory_limit_or_its_deadline_fails_with_that_reason() {
    let sandbox = configured(&[]);
    run(&sandbox, "exec tail /dev/zero", json!({"memoryLimitMb": "32"}), 600)
        .exits(1)
        .says("going over its memory limit of 32 MB");
    run(&sandbox, "sleep 500", json!({}), 2)
        .exits(1)
        .says("did not finish in 2 s");
    assert_eq!(containers_of(&sandbox), "");
    sandbox
        .edit("a.yaml", IMAGE, "localhost/missing")
        .sync()
        .exits(1)
        .says("the container did not start");
}

#[test]
#[ignore = "needs podman: tests/run"]
fn an_agents_image_runs_scripts_and_modules() {
    let tofu = fs::canonicalize(program("tofu")).unwrap().display().to_string();
    let libraries = ["/lib", "/lib64"]
        .into_iter()
        .filter(|dir| fs::exists(dir).unwrap())
        .map(|dir| format!("--volume={dir}:{dir}:ro"));
    let sandbox = configured(
        &libraries
            .chain([format!("--volume={tofu}:/bin/tofu:ro")])
            .collect::<Vec<_>>(),
    );
    let module =
        "resource \"terraform_data\" \"x\" {\n provisioner \"local-exec\" { command = \"echo module $BOXED\" }\n}";
    let hooks = json!({"onSuccess": [script(&sandbox, "it", "echo script $BOXED", json!({}))]});
    let mut resource = json!({"name": "infra", "provider": "opentofu", "repositoryOptions": {"directoryPath": "module"}, "hooks": hooks});
    sandbox
        .write("module/main.tf", module)
        .write(
            "a.yaml",
            document(
                "Environment",
                "a",
                json!({"agents": ["boxed"], "resources": [resource]}),
            ),
        )
        .commit();
    sandbox.json("sync --yes").exits(0);
    sandbox.run("logs a").says("x: module yes").says("it: script yes");
    sandbox.run("state pull a infra").exits(0).says("terraform_data");
    let driver =
        json!({"config": {"container": {"image": IMAGE, "commands": ["tofu"], "envVars": {"BOXED": "by its driver"}}}});
    resource["providerOptions"] = json!({"driver": "runner"});
    sandbox.write(
        "a.yaml",
        document("Environment", "a", json!({"resources": [resource]})) + &document("Driver", "runner", driver),
    );
    sandbox
        .edit("module/main.tf", "\"x\"", "\"y\"")
        .edit("a.yaml", "echo script", "echo local")
        .commit();
    sandbox.json("sync --yes").exits(0);
    assert!(
        !sandbox
            .run("logs a")
            .says("y: module by its driver")
            .says("it: local")
            .stdout
            .contains("local yes")
    );
    sandbox.run("check").exits(0).says("podman version");
}

#[test]
#[ignore = "needs podman: tests/run"]
fn a_pull_signs_in_to_its_registry() {
    let (sandbox, logins) = (
        configured(&["--pull=missing".into(), "--tls-verify=false".into()]),
        Arc::<Mutex<Vec<String>>>::default(),
    );
    let seen = logins.clone();
    let registry = mock_server::serve(None, move |asked| match asked.headers.get("authorization") {
        Some(login) => {
            seen.lock().unwrap().push(login.clone());
            Answer::new(404, r#"{"errors": [{"code": "MANIFEST_UNKNOWN"}]}"#)
        }
        None => Answer {
            headers: vec![("WWW-Authenticate", "Basic realm=\"test\"".into())],
            ..Answer::new(401, "")
        },
    });
    let container = json!({"image": format!("{registry}/none"), "imagePullCredentials": {"username": "user", "password": "sealed://pw"}});
    with_tasks(
        sandbox.set_env("PW", "registry-secret"),
        json!({"tasks": [{"name": "box", "options": {"container": container}}]}),
        json!({}),
    );
    sandbox.sync().exits(1).says("the container did not start");
    assert_eq!(logins.lock().unwrap()[0], "Basic dXNlcjpyZWdpc3RyeS1zZWNyZXQ=");
    sandbox.assert_never_shown("registry-secret");
}
