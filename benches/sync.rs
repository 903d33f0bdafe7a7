//! `trueup sync` of 1,000 objects beside `kubectl apply --server-side --validate=false`. Run it with `benches/run`.

mod measure;

use std::path::Path;
use std::process::Command;

use measure::{Cost, run, summary};

const ROUNDS: usize = 5;

const SPEC: &str = "apiVersion: trueup/v1\nkind: Environment\nmetadata: {name: bench}\nspec:\n  resources:\n    - name: all\n      \
                    provider: kubernetes\n      providerOptions: {kubernetes: {wait: false}}\n      repositoryOptions: {directoryPath: objects}\n";

/// A first run into new namespaces, and a second with nothing to change.
fn twice(tool: &str, work: &Path, kubeconfig: &str) -> [Cost; 2] {
    let prefix = format!("{tool}-{:06x}", fastrand::u32(..1 << 24));
    let (repo, objects) = (work.join(&prefix), work.join(&prefix).join("objects"));
    run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/gen-objects"))
        .arg(&objects)
        .args(["--prefix", &prefix]));
    std::fs::write(repo.join("bench.yaml"), SPEC).expect("the folder is writable");
    for step in
        ["init -q -b main", "add -A", "-c user.name=bench -c user.email=bench@example.invalid commit -qm objects"]
    {
        run(Command::new("git").args(step.split(' ')).current_dir(&repo));
    }
    let mut command = Command::new(if tool == "trueup" { env!("CARGO_BIN_EXE_trueup") } else { "kubectl" });
    if tool == "trueup" {
        command.args(["sync", "--quiet", "--repo"]).arg(&repo).arg("--state").arg(work.join(format!("{prefix}-state")));
    } else {
        command
            .args(["apply", "--server-side", "--validate=false", "--cache-dir"])
            .arg(work.join("cache"))
            .arg("-f")
            .arg(&objects);
    }
    command.env("KUBECONFIG", kubeconfig).env_remove("TRUEUP_CONFIG");
    let costs = [run(&mut command), run(&mut command)];
    let last = ["get", "deployment/app-3", "--namespace", &format!("{prefix}-049")];
    run(Command::new("kubectl").args(last).env("KUBECONFIG", kubeconfig));
    costs
}

fn main() {
    let kubeconfig =
        std::env::var("RIG_KUBE_CA").expect("run this through benches/run").replace("ca.crt", "kubeconfig");
    let work = tempfile::tempdir().expect("a temporary folder");
    let (tools, mut costs) = (["trueup", "kubectl"], [Vec::new(), Vec::new()]);
    for round in 0..ROUNDS {
        // The cluster grows with each run, so the two take turns to go first.
        for turn in [round % 2, 1 - round % 2] {
            costs[turn].push(twice(tools[turn], work.path(), &kubeconfig));
        }
    }
    println!("1,000 objects, median of {ROUNDS}    trueup            kubectl           trueup is faster by");
    for (pass, name) in ["first sync", "nothing to change"].iter().enumerate() {
        let [ours, theirs] =
            costs.each_ref().map(|all| summary(&all.iter().map(|both| both[pass]).collect::<Vec<_>>()));
        let show = |cost: Cost| format!("{:.2} s {:4.0} MiB", cost.seconds, cost.peak_mib);
        println!("{name:29} {}   {}   {:.2} times", show(ours), show(theirs), theirs.seconds / ours.seconds);
    }
}
