//! `trueup sync` of 1,000 objects beside `kubectl apply --server-side --validate=false`. Run it with `benches/run`.

mod fleet;
mod measure;

use std::path::Path;

use fleet::Fleet;
use measure::{Cost, run, summary};

const ROUNDS: usize = 5;

/// A first run into new namespaces, and a second with nothing to change.
fn twice(tool: &str, work: &Path) -> [Cost; 2] {
    let fleet = Fleet::new(tool, work);
    let mut command = fleet.trueup("sync");
    if tool == "kubectl" {
        command = fleet.kubectl("apply --server-side --validate=false -f");
        command.arg(fleet.objects());
    }
    let costs = [run(&mut command), run(&mut command)];
    run(&mut fleet.kubectl(&format!("get deployment/app-3 --namespace {}", fleet.namespace(49))));
    costs
}

fn main() {
    let work = tempfile::tempdir().expect("a temporary folder");
    let (tools, mut costs) = (["trueup", "kubectl"], [Vec::new(), Vec::new()]);
    for round in 0..ROUNDS {
        // The cluster grows with each run, so the two take turns to go first.
        for turn in [round % 2, 1 - round % 2] {
            costs[turn].push(twice(tools[turn], work.path()));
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
