//! Generates a repository of objects in new namespaces, 20 in each, and the commands that apply or compare them.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::measure::{git, output, setting, trueup, write};

const SPEC: &str = "apiVersion: trueup/v1\nkind: Environment\nmetadata: {name: bench}\nspec:\n  drift: {schedule: '@every 500h'}\n  resources:\n    \
    - name: all\n      provider: kubernetes\n      providerOptions: {kubernetes: {wait: false}}\n      repositoryOptions: {directoryPath: objects}\n";

/// Flux adds these labels, and would see every object that lacks them as changed.
const FLUX_LABELS: [&str; 2] = [
    "kustomize.toolkit.fluxcd.io/name=bench",
    "kustomize.toolkit.fluxcd.io/namespace=default",
];

const FLUX_SPEC: &str = "{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: bench, namespace: default}, \
    spec: {interval: 1h, path: ./objects, prune: false, sourceRef: {kind: GitRepository, name: bench}}}";

/// `flux diff` looks its Kustomization up, so the cluster must know the kind.
const FLUX_KIND: &str = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, \
    metadata: {name: kustomizations.kustomize.toolkit.fluxcd.io}, spec: {group: kustomize.toolkit.fluxcd.io, scope: Namespaced, \
    names: {kind: Kustomization, plural: kustomizations}, versions: [{name: v1, served: true, storage: true, \
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}";

pub struct Objects {
    prefix: String,
    work: PathBuf,
}

impl Objects {
    pub fn new(name: &str, count: usize, work: &Path) -> Self {
        let all = Self {
            prefix: format!("{name}-{:06x}", fastrand::u32(..1 << 24)),
            work: work.to_owned(),
        };
        let mut generator = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/gen-objects"));
        generator
            .arg(all.folder())
            .args(["--prefix", &all.prefix, "--namespaces", &(count / 20).to_string()]);
        output(
            generator
                .arg("--jsonl")
                .arg(all.beside("jsonl"))
                .arg("--labels")
                .args(FLUX_LABELS),
        );
        write(&all.repository().join("bench.yaml"), SPEC);
        ["init -q -b main", "add -A", "commit -qm objects"]
            .iter()
            .for_each(|step| _ = git(&all.repository(), step));
        all
    }

    pub fn namespace(&self, number: usize) -> String {
        format!("{}-{number:03}", self.prefix)
    }

    /// Edits one ConfigMap in the working tree.
    pub fn change_one(&self) {
        let file = self.folder().join(format!("{}.yaml", self.namespace(0)));
        write(
            &file,
            &std::fs::read_to_string(&file)
                .expect("a file")
                .replacen("-app-0-0", "-changed", 1),
        );
    }

    pub fn trueup(&self, verb: &str) -> Command {
        let mut command = trueup(verb);
        command
            .args(["--quiet", "--repo"])
            .arg(self.repository())
            .arg("--state")
            .arg(self.beside("state"));
        command.current_dir(self.repository());
        command
    }

    pub fn kubectl(&self, arguments: &str) -> Command {
        let mut command = Command::new("kubectl");
        command
            .arg("--cache-dir")
            .arg(self.work.join("cache"))
            .args(arguments.split(' '))
            .current_dir(self.repository());
        command
    }

    pub fn flux_diff(&self) -> Command {
        write(&self.beside("kind.yaml"), &format!("---\n{FLUX_KIND}"));
        write(&self.beside("flux.yaml"), &format!("---\n{FLUX_SPEC}"));
        output(self.kubectl("apply -f").arg(self.beside("kind.yaml")));
        output(
            self.kubectl("wait --for condition=Established -f")
                .arg(self.beside("kind.yaml")),
        );
        output(self.kubectl("apply -f").arg(self.beside("flux.yaml")));
        let mut command = Command::new("flux");
        command.args("diff kustomization bench -n default --progress-bar=false --timeout 30m --path".split(' '));
        command
            .arg(self.folder())
            .arg("--kustomization-file")
            .arg(self.beside("flux.yaml"));
        command
    }

    pub fn floor(&self) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/floor"));
        command.arg(self.beside("jsonl")).env("RIG_KUBE_TOKEN", admin_token());
        command
    }

    fn folder(&self) -> PathBuf {
        self.repository().join("objects")
    }

    fn repository(&self) -> PathBuf {
        self.work.join(&self.prefix)
    }

    fn beside(&self, name: &str) -> PathBuf {
        self.work.join(format!("{}.{name}", self.prefix))
    }
}

pub fn admin_token() -> String {
    let tokens = std::fs::read_to_string(setting("RIG_KUBE_CA").replace("ca.crt", "tokens.csv"));
    tokens
        .expect("the rig's tokens")
        .split(',')
        .next()
        .unwrap_or_default()
        .to_owned()
}
