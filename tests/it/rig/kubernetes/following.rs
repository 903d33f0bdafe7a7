//! Tests `follow` against a real registry, and its ranges against the real Helm.

use super::artifacts::{PASSWORD, push_artifact, start_registry};
use super::import_flux::{add, checkout, flux_object, rendered};
use super::*;
use crate::updates::Registry;

/// Pushes a version of the chart `shop`, whose one object shows its version.
fn push_chart(sandbox: &Sandbox, host: &str, version: &str) {
    let helm = |arguments: &str| {
        let mut helm = Command::new("helm");
        helm.env("HOME", sandbox.path("helm-home"))
            .current_dir(sandbox.path(""));
        output_of(helm.args(arguments.split(' ')))
    };
    helm(&format!("package repo/chart --version {version}"));
    helm(&format!(
        "push shop-{version}.tgz oci://{host}/charts --plain-http --username ci --password {PASSWORD}"
    ));
}

fn log_in(sandbox: &Sandbox, host: &str) {
    let access = "plainHttp: true, username: ci, token: {env: PASSWORD}";
    sandbox
        .set_env("PASSWORD", PASSWORD)
        .configure(&format!("repositories: {{'oci://{host}': {{{access}}}}}"));
}

#[test]
#[ignore = "needs Kubernetes and docker-registry: tests/run"]
fn tags_and_digests_come_from_a_real_registry() {
    let sandbox = Sandbox::new();
    let (registry, host) = start_registry(&sandbox);
    let push = |tag: &str| push_artifact(&format!("oci://{host}/shop:{tag}"), &config("c", tag));
    let [_, newest, _] = ["1.9.0", "1.10.0", "2.0.0"].map(push);
    let variable = format!("{{name: image, value: '{host}/shop:1.9.0', follow: {{range: 1.x, digest: true}}}}");
    sandbox
        .write("a.yaml", files_env("a", "app", &format!("variables: [{variable}],")))
        .write("app/f", "$(var.image)$")
        .commit();
    log_in(&sandbox, &host);
    sandbox.run("update").exits(0);
    sandbox.sync().exits(0);
    assert_eq!(sandbox.applied("a/app/f"), Some(format!("{host}/shop:1.10.0@{newest}")));

    drop(registry);
    sandbox.run("update").exits(1).says("cannot list the versions");
    assert_eq!(sandbox.git("status --porcelain"), "");
    sandbox.assert_never_shown(PASSWORD);
}

#[test]
#[ignore = "needs Kubernetes and docker-registry: tests/run"]
fn the_range_and_filter_of_an_imported_oci_chart_are_followed() {
    let sandbox = checkout();
    let (_registry, host) = start_registry(&sandbox);
    log_in(&sandbox, &host);
    for version in ["1.0.0", "1.1.0-rc.1", "1.1.0-test.1"] {
        push_chart(&sandbox, &host, version);
    }
    for (name, reference) in [
        ("stable", json!({"semver": "1.x"})),
        ("early", json!({"semver": ">=1.0.0-0", "semverFilter": "-(rc|beta)"})),
    ] {
        let source = json!({"url": format!("oci://{host}/charts/shop"), "ref": reference});
        add(&sandbox, &flux_object("OCIRepository", name, source));
        let release = json!({"chartRef": {"kind": "OCIRepository", "name": name}});
        add(&sandbox, &flux_object("HelmRelease", name, release));
    }
    sandbox.run("import").exits(0);
    let versions = || ["stable", "early"].map(|env| rendered(&sandbox, env)[0]["data"]["version"].clone());
    assert_eq!(versions(), ["1.0.0", "1.1.0-rc.1"]);

    for version in ["1.2.0+b5", "1.2.0-rc.2"] {
        push_chart(&sandbox, &host, version);
    }
    sandbox.run("update").exits(0);
    assert_eq!(versions(), ["1.2.0+b5", "1.2.0-rc.2"]);
    sandbox.assert_never_shown(PASSWORD);
}

fn random_bound(rng: &mut fastrand::Rng) -> String {
    let count = rng.choice([1, 2, 3, 3]).unwrap();
    let parts: Vec<&str> = (0..count)
        .map(|_| rng.choice(["0", "0", "1", "1", "2", "2", "x", "*"]).unwrap())
        .collect();
    let prefix = rng.choice(["", "", "v"]).unwrap();
    let suffix = rng.choice(["", "", "", "", "-0", "-rc.1", "-rc.2"]).unwrap();
    format!("{prefix}{}{suffix}", parts.join("."))
}

fn random_range(rng: &mut fastrand::Rng) -> String {
    const OPERATORS: [&str; 13] = ["", "=", "!=", ">", "<", ">=", "<=", "~", "^", "~>", "=>", "=<", ">= "];
    let [first, second] = [(); 2].map(|()| format!("{}{}", rng.choice(OPERATORS).unwrap(), random_bound(rng)));
    match rng.u8(..8) {
        0 => format!("{} - {}", random_bound(rng), random_bound(rng)),
        1 => format!("{first} {second}"),
        2 => format!("{first}, {second}"),
        3 => format!("{first} || {second}"),
        _ => first,
    }
}

#[test]
#[ignore = "needs Kubernetes and docker-registry: tests/run"]
fn a_range_means_what_it_means_to_helm() {
    let (sandbox, registry, mut rng) = (Sandbox::new(), Registry::start(), fastrand::Rng::with_seed(1));
    // Each version is the only tag of an image, so an update shows whether the version is in the range.
    let mut versions = Vec::new();
    for number in 0..27 {
        for suffix in ["", "-rc.1"] {
            let version = format!("{}.{}.{}{suffix}", number / 9, number / 3 % 3, number % 3);
            registry.push(&version, &version);
            versions.push(version);
        }
    }
    let cases: Vec<[String; 2]> = (0..1500)
        .map(|_| [random_range(&mut rng), rng.choice(&versions).unwrap().clone()])
        .collect();
    for (index, [range, version]) in cases.iter().enumerate() {
        let env = registry.env(
            &format!("e{index}"),
            &format!("{version}:none"),
            &format!("range: '{range}'"),
        );
        sandbox.write(&format!("e{index}.yaml"), env);
    }
    sandbox.write("app/f", "").configure(&registry.config(""));
    sandbox.run("update").exits(0);

    let template = "a: b\n{{ range .Values.cases }}#= {{ semverCompare (first .) (last .) }}\n{{ end }}";
    sandbox
        .write("../chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}")
        .write("../chart/values.yaml", json!({"cases": cases}).to_string())
        .write("../chart/templates/a.yaml", template);
    let printed = output_of(Command::new("helm").arg("template").arg(sandbox.path("chart")));
    let verdicts: Vec<&str> = printed.lines().filter_map(|line| line.strip_prefix("#= ")).collect();
    assert_eq!(verdicts.len(), cases.len());
    for (index, verdict) in verdicts.into_iter().enumerate() {
        let has_moved = !sandbox.read(&format!("e{index}.yaml")).contains(":none");
        assert_eq!(has_moved.to_string(), verdict, "{:?}", cases[index]);
    }
}
