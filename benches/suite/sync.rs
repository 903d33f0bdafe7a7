//! Times `trueup sync` of 1,000 objects against `kubectl apply --server-side --validate=false`, and against the bare
//! API requests.

use std::path::Path;

use crate::measure::{Cost, output, summary, time};
use crate::objects::Objects;

const ROUNDS: usize = 3;
const TOOLS: [&str; 3] = ["trueup", "kubectl", "floor"];

/// Times a first run of `tool` into new namespaces, and a second run with nothing to change.
fn twice(tool: &str, work: &Path) -> [Cost; 2] {
    let objects = Objects::new(tool, 1000, work);
    let mut command = match tool {
        "trueup" => objects.trueup("sync"),
        "kubectl" => objects.kubectl("apply --server-side --validate=false -f objects"),
        _ => objects.floor(),
    };
    let costs = [time(&mut command), time(&mut command)];
    output(&mut objects.kubectl(&format!("get deployment/app-3 --namespace {}", objects.namespace(49))));
    costs
}

pub fn run() {
    let (work, mut costs) = (
        tempfile::tempdir().expect("a temporary folder"),
        TOOLS.map(|_| Vec::new()),
    );
    for round in 0..ROUNDS {
        // The cluster grows with each run, so the tools take turns to go first.
        for turn in (round..round + TOOLS.len()).map(|turn| turn % TOOLS.len()) {
            costs[turn].push(twice(TOOLS[turn], work.path()));
        }
    }
    for (pass, name) in ["first sync", "nothing to change"].iter().enumerate() {
        let [ours, kubectl, floor] = costs
            .each_ref()
            .map(|all| summary(&all.iter().map(|both| both[pass]).collect::<Vec<_>>()));
        println!("{name}, 1,000 objects, median of {ROUNDS}");
        println!("  trueup    {ours}");
        println!(
            "  kubectl   {kubectl}   trueup is {:.2} times as fast",
            kubectl.seconds / ours.seconds
        );
        println!(
            "  floor     {floor}   trueup takes {:.2} times as long",
            ours.seconds / floor.seconds
        );
    }
}
