//! A repository of 1,000 objects in 50 new namespaces, and commands for it.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::measure::run;

const SPEC: &str = "apiVersion: trueup/v1\nkind: Environment\nmetadata: {name: bench}\nspec:\n  drift: {schedule: '@every 500h'}\n  resources:\n    \
    - name: all\n      provider: kubernetes\n      providerOptions: {kubernetes: {wait: false}}\n      repositoryOptions: {directoryPath: objects}\n";

pub struct Fleet {
    prefix: String,
    work: PathBuf,
}

impl Fleet {
    pub fn new(name: &str, work: &Path) -> Self {
        let fleet = Self { prefix: format!("{name}-{:06x}", fastrand::u32(..1 << 24)), work: work.to_owned() };
        let generator = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/gen-objects");
        run(Command::new(generator).arg(fleet.objects()).args(["--prefix", &fleet.prefix]));
        std::fs::write(fleet.repository().join("bench.yaml"), SPEC).expect("the folder is writable");
        for step in
            ["init -q -b main", "add -A", "-c user.name=bench -c user.email=bench@example.invalid commit -qm objects"]
        {
            run(Command::new("git").args(step.split(' ')).current_dir(fleet.repository()));
        }
        fleet
    }

    pub fn objects(&self) -> PathBuf {
        self.repository().join("objects")
    }

    pub fn namespace(&self, number: usize) -> String {
        format!("{}-{number:03}", self.prefix)
    }

    pub fn trueup(&self, verb: &str) -> Command {
        let mut command = for_the_rig(env!("CARGO_BIN_EXE_trueup"));
        command
            .args([verb, "--quiet", "--repo"])
            .arg(self.repository())
            .arg("--state")
            .arg(self.work.join(format!("{}-state", self.prefix)));
        command
    }

    pub fn kubectl(&self, arguments: &str) -> Command {
        let mut command = for_the_rig("kubectl");
        command.arg("--cache-dir").arg(self.work.join("cache")).args(arguments.split(' '));
        command
    }

    fn repository(&self) -> PathBuf {
        self.work.join(&self.prefix)
    }
}

fn for_the_rig(program: &str) -> Command {
    let kubeconfig =
        std::env::var("RIG_KUBE_CA").expect("run this through benches/run").replace("ca.crt", "kubeconfig");
    let mut command = Command::new(program);
    command.env("KUBECONFIG", kubeconfig).env_remove("TRUEUP_CONFIG");
    command
}
