//! Times `trueup validate` against a bare serde_yaml parse of the same files, and on ten times as many files.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::measure::{Cost, summary, time, trueup};

const ROUNDS: usize = 9;

/// Writes one file for each spec. Of every ten specs, two are resource templates, one is an environment template and
/// seven are environments.
fn generate(root: &Path, specs: usize) -> std::io::Result<()> {
    fs::create_dir_all(root.join("app"))?;
    let manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: app\ndata:\n  image: $(var.image)$\n";
    fs::write(root.join("app/config.yaml"), manifest)?;
    for team in 0..specs / 10 {
        let dir = root.join(format!("teams/{team}"));
        fs::create_dir_all(&dir)?;
        let write = |kind: &str, name: &str, spec: &str| {
            let head = format!(
                "apiVersion: trueup/v1\nkind: {kind}\nmetadata:\n  name: {name}-{team}\n  labels:\n    team: t{team}\n"
            );
            fs::write(dir.join(format!("{name}.yaml")), format!("{head}spec:\n{spec}"))
        };
        let resource = "  version: v1\n  provider: kubernetes\n  providerOptions:\n    kubernetes:\n      namespace: $(environment.name)$\n  \
            repositoryOptions:\n    directoryPath: app\n  variables:\n    - name: image\n      options:\n        required: true\n    \
            - name: replicas\n      valueType: json\n      value: \"1\"\n      options:\n        override:\n          type: restricted\n          \
            restrictedValues: [\"1\", \"3\"]\n";
        write("ResourceTemplate", "db", resource)?;
        write("ResourceTemplate", "web", resource)?;
        let entry = |name: &str| {
            format!("    - name: {name}\n      template: {name}-{team}\n      resourceOptions:\n        version: v1\n")
        };
        write(
            "EnvironmentTemplate",
            "shop",
            &format!(
                "  version: v1\n  resources:\n{}{}      dependsOn: [db]\n",
                entry("db"),
                entry("web")
            ),
        )?;
        for number in 0..7 {
            let spec = format!(
                "  template:\n    name: shop-{team}\n    version: v1\n  variables:\n    - name: image\n      value: shop:1.{number}\n    \
                 - name: replicas\n      value: \"3\"\n  drift:\n    schedule: \"*/10 * * * *\"\n    mode: repair\n  approval: destructive\n"
            );
            write("Environment", &format!("env{number}"), &spec)?;
        }
    }
    Ok(())
}

/// Reads each file and parses it into a value, which is the least that any validation must do.
pub fn parse_all(dir: &Path) {
    for entry in fs::read_dir(dir).expect("the folder exists").flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            parse_all(&entry.path());
        } else {
            let value: serde_yaml::Value =
                serde_yaml::from_slice(&fs::read(entry.path()).expect("a file")).expect("valid YAML");
            std::hint::black_box(value);
        }
    }
}

pub fn run() {
    let work = tempfile::tempdir().expect("a temporary folder");
    let [small, large] = [1_000, 10_000].map(|specs| {
        let root = work.path().join(specs.to_string());
        generate(&root, specs).map(|()| root).expect("the folder is writable")
    });
    let validate = |root: &Path| time(trueup("validate").arg(root));
    let parse = |root: &Path| {
        time(
            Command::new(std::env::current_exe().expect("this program"))
                .arg("parse")
                .arg(root),
        )
    };
    let rounds: Vec<[Cost; 3]> = (0..ROUNDS)
        .map(|_| [validate(&small), validate(&large), parse(&large)])
        .collect();
    let [small, large, floor] =
        [0, 1, 2].map(|which| summary(&rounds.iter().map(|round| round[which]).collect::<Vec<_>>()));
    for (name, cost) in [
        ("validate, 1,000 specs", small),
        ("validate, 10,000 specs", large),
        ("serde_yaml, 10,000 specs", floor),
    ] {
        println!(
            "{name:25} {:.3} s {:4.0} MiB   (median of {ROUNDS})",
            cost.seconds, cost.peak_mib
        );
    }
    println!(
        "validate takes {:.1} times the bare parse",
        large.seconds / floor.seconds
    );
    println!(
        "ten times the specs take {:.1} times as long",
        large.seconds / small.seconds
    );
}
