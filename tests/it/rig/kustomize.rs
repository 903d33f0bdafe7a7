//! Compares trueup's rendering of kustomizations with what `kustomize build` makes of a checkout.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;

use super::kubernetes::{cluster, config, env};
use super::*;

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: NAME}, data: {k: VALUE}}";
const PLAIN: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: NAME}, data: {k: plain}}";
const PATCHER: &str =
    "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, path: ../../shared/NAME/p.yaml}";

/// A `Way` is one way to refer to files: a kustomization in `parts/NAME`, and its other files, whose paths are relative
/// to `shared/NAME`. Content that starts with `-> ` makes a symlink.
type Way = (&'static str, &'static [(&'static str, &'static str)]);

const WAYS: [Way; 19] = [
    ("resources: [../../shared/NAME/c.yaml]", &[("c.yaml", MAP)]),
    ("Resources: [../../shared/NAME/c]", &[("c", MAP)]),
    (
        "resources: [gone.yaml]\nresources: [../../shared/NAME/c.yaml]",
        &[("c.yaml", MAP)],
    ),
    (
        "bases: [../../shared/NAME]",
        &[
            ("c.yaml", MAP),
            ("kustomization.yml", "resources: [c.yaml]\nhelmCharts: []"),
        ],
    ),
    (
        "components: [../../shared/NAME]",
        &[
            ("c.yaml", MAP),
            (
                "Kustomization",
                "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [c.yaml]}",
            ),
        ],
    ),
    (
        "resources: [c.yaml]",
        &[
            ("c.yaml", MAP),
            ("../../parts/NAME/c.yaml", "-> ../../shared/NAME/c.yaml"),
        ],
    ),
    (
        "resources: [base]",
        &[
            ("c.yaml", MAP),
            ("b/kustomization.yaml", "resources: [../c.yaml]"),
            ("../../parts/NAME/base", "-> ../../shared/NAME/b"),
        ],
    ),
    (
        "configMapGenerator: [{name: NAME, files: [k=../../shared/NAME/v]}]",
        &[("v", "VALUE")],
    ),
    (
        "configMapGenerator: [{name: NAME, files: &f [../../shared/NAME/k]}, {name: NAME-b, files: *f}]",
        &[("k", "VALUE")],
    ),
    (
        "configMapGenerator: [{name: NAME, envs: [../../shared/NAME/v.env]}]",
        &[("v.env", "k=VALUE")],
    ),
    (
        "resources: [PLAIN]\npatches: [{path: ../../shared/NAME/p.yaml}]",
        &[("p.yaml", MAP)],
    ),
    (
        "resources: [PLAIN]\npatchesStrategicMerge: [../../shared/NAME/p.yaml]",
        &[("p.yaml", MAP)],
    ),
    (
        "resources: [PLAIN]\npatchesJson6902: [{target: {version: v1, kind: ConfigMap, name: NAME}, path: ../../shared/NAME/p.json}]",
        &[("p.json", r#"[{"op": "add", "path": "/data/k", "value": "VALUE"}]"#)],
    ),
    (
        "resources: [PLAIN]\nreplacements: [{path: ../../shared/NAME/r.yaml}]",
        &[(
            "r.yaml",
            "{source: {name: NAME}, targets: [{select: {name: NAME}, fieldPaths: [data.VALUE], options: {create: true}}]}",
        )],
    ),
    (
        "resources: [PLAIN]\ntransformers: [../../shared/NAME/t.yaml]",
        &[("p.yaml", MAP), ("t.yaml", PATCHER)],
    ),
    (
        "resources: [PLAIN]\ntransformers:\n- |\n  apiVersion: builtin\n  kind: PatchTransformer\n  metadata: {name: p}\n  path: ../../shared/NAME/p.yaml",
        &[("p.yaml", MAP)],
    ),
    (
        "resources: [PLAIN]\ntransformers: [../../shared/NAME/t]",
        &[
            ("other.yaml", MAP),
            ("t/t.yaml", PATCHER),
            (
                "t/kustomization.yaml",
                "resources: [t.yaml]\npatches: [{target: {name: p}, patch: '- {op: replace, path: /path, value: ../../shared/NAME/other.yaml}'}]",
            ),
        ],
    ),
    (
        "generators: [../../shared/NAME/g.yaml]",
        &[
            ("k", "VALUE"),
            (
                "g.yaml",
                "{apiVersion: builtin, kind: ConfigMapGenerator, metadata: {name: NAME}, files: [../../shared/NAME/k]}",
            ),
        ],
    ),
    (
        "resources: [PLAIN]\nnamePrefix: x-\nconfigurations: [../../shared/NAME/c.yaml]",
        &[(
            "c.yaml",
            "namePrefix: [{kind: ConfigMap, path: data/VALUE, create: true}]",
        )],
    ),
];

fn write_way(sandbox: &Sandbox, name: &str, (kustomization, files): Way, value: &str) {
    let fill = |text: &str| {
        text.replace("PLAIN", "plain.yaml")
            .replace("NAME", name)
            .replace("VALUE", value)
    };
    sandbox.write(&format!("parts/{name}/kustomization.yaml"), fill(kustomization));
    sandbox.write(&format!("parts/{name}/plain.yaml"), fill(PLAIN));
    for (file, text) in files {
        let file = fill(&format!("shared/{name}/{file}"));
        match text.strip_prefix("-> ") {
            Some(target) => _ = symlink(fill(target), sandbox.path("repo").join(file)),
            None => _ = sandbox.write(&file, fill(text)),
        }
    }
}

fn data_by_name(objects: impl Iterator<Item = Value>) -> BTreeMap<String, Value> {
    objects
        .map(|one| {
            (
                one["metadata"]["name"].as_str().unwrap().to_owned(),
                one["data"].clone(),
            )
        })
        .collect()
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn every_way_to_name_a_file_gives_what_kustomize_gives() {
    let seed = std::env::var("TRUEUP_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let (sandbox, namespace) = cluster();
    let parts: Vec<String> = (0..WAYS.len()).map(|index| format!("../parts/w{index}")).collect();
    sandbox
        .write("a.yaml", env("a", &namespace, ""))
        .write("a/kustomization.yaml", json!({"resources": parts}).to_string());
    for (index, way) in WAYS.into_iter().enumerate() {
        write_way(&sandbox, &format!("w{index}"), way, "first");
    }
    // Each commit changes one `Way`, so that no other change can hide one that trueup misses.
    let mut order: Vec<usize> = (0..WAYS.len()).collect();
    random.shuffle(&mut order);
    sandbox.sync().exits(0);
    for index in order {
        write_way(
            &sandbox,
            &format!("w{index}"),
            WAYS[index],
            &format!("v{}", random.u32(..)),
        );
        sandbox.commit();
        sandbox.json("sync --yes").exits(0);
        let mut build = Command::new("kustomize");
        let built = output_of(
            build
                .args(["build", "--load-restrictor=LoadRestrictionsNone"])
                .arg(sandbox.path("repo/a")),
        );
        let wanted = data_by_name(built.split("\n---\n").map(|text| serde_yaml::from_str(text).unwrap()));
        let mut applied = data_by_name(
            live(&namespace, "configmaps")["items"]
                .as_array()
                .unwrap()
                .iter()
                .cloned(),
        );
        applied.remove("kube-root-ca.crt");
        assert_eq!(applied, wanted, "seed {seed}: {}", WAYS[index].0);
    }
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn an_overlay_names_a_file_in_a_sibling_folder_whatever_lies_beside_it() {
    let (sandbox, namespace) = cluster();
    sandbox
        .write("a.yaml", env("a", &namespace, ""))
        .write("base/c.yaml", config("c", "one"));
    sandbox
        .write("a/kustomization.yaml", "resources: [../base/c.yaml]")
        .write("a/draft.yaml", "{{ not: yaml");
    sandbox.write("a/diagram.png", "version https://git-lfs.github.com/spec/v1\n");
    for (link, target) in [("out", "../../world"), ("gone", "nothing"), ("loop", ".")] {
        symlink(target, sandbox.path("repo/a").join(link)).unwrap();
    }
    sandbox.sync().exits(0);
    assert_eq!(live(&namespace, "configmap/c")["data"]["k"], "one");
    sandbox.assert_settled();
}

#[test]
#[ignore = "needs Kubernetes: tests/run"]
fn no_file_outside_the_repository_is_read() {
    let (sandbox, namespace) = cluster();
    let private = sandbox.world("private").display().to_string();
    std::fs::write(&private, "not-the-repositorys").unwrap();
    let generator = |file: &str| json!({"apiVersion": "builtin", "kind": "ConfigMapGenerator", "metadata": {"name": "g"}, "files": [file]});
    let patch = json!([{"op": "replace", "path": "/files/0", "value": private}]).to_string();
    let climbing = format!("{}{private}", "../".repeat(20));
    sandbox
        .write("base/c.yaml", config("c", "one"))
        .write("base/g.yaml", generator(&private).to_string());
    sandbox.write("made/g.yaml", generator("kustomization.yaml").to_string());
    let made = json!({"resources": ["g.yaml"], "patches": [{"target": {"name": "g"}, "patch": patch}]});
    sandbox.write("made/kustomization.yaml", made.to_string());
    let variable = format!("variables: [{{name: file, value: {private}}}], resources:");
    sandbox.write("a.yaml", env("a", &namespace, "").replace("resources:", &variable));
    sandbox.write("base/v.yaml", generator("$(var.file)$").to_string());
    for more in [
        format!("configMapGenerator: [{{name: g, files: [{private}]}}]"),
        format!("CONFIGMAPGENERATOR: [{{name: g, Files: [k={climbing}]}}]"),
        format!("generators: ['{}']", generator(&climbing)),
        "generators: [../base/g.yaml]".to_owned(),
        "generators: [../base/v.yaml]".to_owned(),
        "generators: [../made]".to_owned(),
    ] {
        sandbox.write("a/kustomization.yaml", format!("resources: [../base/c.yaml]\n{more}"));
        sandbox.sync().exits(1).says("leaves the repository");
    }
    sandbox.assert_never_shown("not-the-repositorys");
}
