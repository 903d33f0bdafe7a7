//! Tests that each set of inputs is rendered once, and only when it has changed.

use super::*;

/// Makes trueup count its runs of `program` in the file `world/runs`.
fn count_runs(sandbox: &Sandbox, program: &str) {
    let real = output_of(Command::new("sh").args(["-c", &format!("command -v {program}")]));
    let counter = sandbox.world("runs");
    sandbox.write(
        "../counted.txt",
        format!("#!/bin/sh\necho $1 >> {}\nexec {real} \"$@\"\n", counter.display()),
    );
    output_of(
        Command::new("install")
            .arg(sandbox.path("counted.txt"))
            .arg(sandbox.path("counted")),
    );
    sandbox.configure(&format!("programs: {{{program}: ./counted}}"));
}

/// Commits and syncs, and returns how many times the counted program built or rendered something.
#[track_caller]
fn renders_in_sync(sandbox: &Sandbox) -> usize {
    std::fs::write(sandbox.world("runs"), "").unwrap();
    sandbox.sync().exits(0);
    let runs = sandbox.lines("runs");
    runs.iter().filter(|command| *command != "version").count()
}

fn config_maps(namespace: &str) -> Vec<String> {
    let listed = kubectl(&format!("get -n {namespace} configmaps -o json"));
    let listed: Value = listed.parse().unwrap();
    let items = listed["items"].as_array().unwrap().iter();
    items
        .filter_map(|item| item["data"]["k"].as_str().map(str::to_owned))
        .collect()
}

/// Writes a chart with `count` releases, each with its own values file in the chart's folder.
fn write_releases(sandbox: &Sandbox, namespace: &str, count: usize, template: &str) {
    sandbox
        .write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}")
        .write("chart/templates/c.yaml", template);
    for name in (0..count).map(|number| format!("e{number}")) {
        let helm = format!("helm: {{releaseName: {name}, valuesFiles: [{name}.yaml]}}");
        let spec = env(&name, namespace, &helm).replace(&format!("directoryPath: {name}"), "directoryPath: chart");
        sandbox
            .write(&format!("{name}.yaml"), spec)
            .write(&format!("chart/{name}.yaml"), "v: one");
    }
}

fn config_template(name: &str, value: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  k: {{{{ {value} | quote }}}}\n")
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_change_to_a_base_that_prunes_builds_each_overlay_once() {
    let (sandbox, namespace) = cluster();
    count_runs(&sandbox, "kustomize");
    // There are more overlays than runs at a time, so some prune before others have begun.
    let count = 30;
    for name in (0..count).map(|number| format!("e{number}")) {
        sandbox
            .write(&format!("{name}.yaml"), env(&name, &namespace, ""))
            .write(
                &format!("{name}/kustomization.yaml"),
                format!("{{resources: [../base], namePrefix: {name}-}}"),
            );
    }
    for value in ["one", "two"] {
        let base = format!("configMapGenerator: [{{name: config, literals: [k={value}]}}]");
        assert_eq!(renders_in_sync(sandbox.write("base/kustomization.yaml", base)), count);
        assert_eq!(config_maps(&namespace), vec![value; count]);
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_plain_chart_takes_one_helm_run_and_a_values_file_renders_only_its_release() {
    let (sandbox, namespace) = cluster();
    count_runs(&sandbox, "helm");
    write_releases(
        &sandbox,
        &namespace,
        4,
        &config_template("{{ .Release.Name }}", ".Values.v"),
    );
    assert_eq!(renders_in_sync(&sandbox), 4);
    assert_eq!(renders_in_sync(sandbox.write("chart/e0.yaml", "v: two")), 1);
    assert_eq!(config_maps(&namespace), ["two", "one", "one", "one"]);

    sandbox.edit("chart/templates/c.yaml", "Name }}", "Name }}-renamed");
    assert_eq!(renders_in_sync(&sandbox), 4);
    assert_eq!(config_maps(&namespace), ["two", "one", "one", "one"]);
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_values_file_that_a_template_can_read_reaches_every_release() {
    let reads = [
        r#"(.Files.Get "e0.yaml" | fromYaml).v"#,
        r#"(.Files.Get (print "e" 0 ".yaml") | fromYaml).v"#,
        r#"((.Files.Glob "e?.yaml").Get "e0.yaml" | fromYaml).v"#,
        "tpl .Values.text .",
    ];
    for read in reads {
        let (sandbox, namespace) = cluster();
        write_releases(&sandbox, &namespace, 2, &config_template("{{ .Release.Name }}", read));
        let values = r#"text: '{{ (.Files.Get "e0.yaml" | fromYaml).v }}'"#;
        sandbox.write("chart/values.yaml", values).sync().exits(0);
        sandbox.write("chart/e0.yaml", "v: two").sync().exits(0);
        assert_eq!(config_maps(&namespace), ["two", "two"], "{read}");
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_crd_file_that_helm_once_printed_is_still_never_pruned() {
    let (sandbox, namespace) = cluster();
    let group = format!("{namespace}.example.com");
    write_releases(&sandbox, &namespace, 1, &config_template("c", ".Values.v"));
    let printed = |kind: &str| crd(&group, kind, "Namespaced").replace("---\n", "---\n# Source: up/templates/a.yaml\n");
    sandbox.write("chart/crds/all.yaml", printed("One") + &printed("Two"));
    sandbox.sync().exits(0);
    sandbox.remove("chart/crds").commit();
    sandbox.json("sync --yes").exits(0);
    kubectl(&format!("get crd ones.{group} twos.{group}"));
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn a_template_sees_the_cluster_whatever_its_file_is_named() {
    let version: Value = kubectl("get --raw /version").parse().unwrap();
    let reads_version = config_template("c", ".Capabilities.KubeVersion.Version");
    let through_files = r#"{{ tpl (.Files.Get "notes.md") . }}"#;
    for (template, file) in [("", "chart/templates/notes.md"), (through_files, "chart/notes.md")] {
        let (sandbox, namespace) = cluster();
        write_releases(&sandbox, &namespace, 1, template);
        sandbox.write(file, &reads_version).sync().exits(0);
        assert_eq!(
            live(&namespace, "configmap/c")["data"]["k"],
            version["gitVersion"],
            "{file}"
        );
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn values_files_of_their_own_do_not_block_a_promotion_and_dropping_a_shared_one_soaks() {
    let (sandbox, namespace) = cluster();
    write_releases(
        &sandbox,
        &namespace,
        2,
        &config_template("{{ .Release.Name }}", ".Values.v"),
    );
    for name in ["e0", "e1"] {
        let own_and_shared = format!("[../values/{name}.yaml, ../values/shared.yaml]");
        sandbox
            .write(&format!("values/{name}.yaml"), format!("v: {name}"))
            .edit(&format!("{name}.yaml"), &format!("[{name}.yaml]"), &own_and_shared);
    }
    sandbox.write("values/shared.yaml", "v: shared").edit(
        "e1.yaml",
        "resources:",
        "promotion: {after: [e0]}, resources:",
    );
    assert_eq!(sandbox.sync().states(), ["e0 success", "e1 success"]);

    sandbox.edit("e1.yaml", "[e0]", "[e0], soak: 1h");
    for file in ["e0.yaml", "e1.yaml"] {
        sandbox.edit(file, ", ../values/shared.yaml", "");
    }
    sandbox.sync().says("this release is soaking in `e0`");
    assert_eq!(config_maps(&namespace), ["e0", "shared"]);
}
