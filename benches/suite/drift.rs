//! Times `trueup drift` and `trueup plan` against `kubectl diff --server-side` and `flux diff`. It also times the
//! daemon's repair of a hand edit.

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::Value;

use crate::measure::{Cost, median, output, setting, summary, time, time_to_exit};
use crate::objects::Objects;

const ROUNDS: usize = 5;
const EDITS: usize = 9;
/// Above this many objects, only unchanged ones are compared, because kubectl and Flux take minutes.
const FEW: usize = 1000;

/// Returns the API server's record of every request.
pub fn audit() -> Vec<Value> {
    let log = std::fs::read_to_string(setting("RIG_KUBE_AUDIT"));
    log.expect("the audit log is on")
        .lines()
        .filter_map(|line| line.parse().ok())
        .collect()
}

pub fn is_from(request: &Value, program: &str) -> bool {
    request["userAgent"]
        .as_str()
        .is_some_and(|agent| agent.starts_with(program))
}

pub fn run(count: usize) {
    let work = tempfile::tempdir().expect("a temporary folder");
    let objects = Objects::new("drift", count, work.path());
    println!("first sync of {count} objects {}", time(&mut objects.trueup("sync")));
    compare(&format!("{count} unchanged objects"), &objects, "drift", 0);
    if count > FEW {
        return;
    }
    let mut daemon = objects
        .trueup("serve")
        .stderr(Stdio::null())
        .spawn()
        .expect("the daemon starts");
    sleep(Duration::from_secs(5));
    let (repairs, edits): (Vec<f64>, Vec<_>) = (0..EDITS).map(|number| repair(&objects, number)).unzip();
    output(Command::new("kill").arg(daemon.id().to_string()));
    daemon.wait().expect("the daemon ends");
    let (repair, edit) = (median(repairs), summary(&edits).seconds);
    println!(
        "repair of a hand edit, median of {EDITS}: {repair:.2} s, {:.1} times the `kubectl patch`",
        repair / edit
    );
    objects.change_one();
    assert!(
        output(&mut objects.trueup("plan")).contains("-changed"),
        "the plan shows the change"
    );
    compare(&format!("one change among {count} objects"), &objects, "plan", 1);
}

/// Times trueup's `verb` against kubectl and Flux, which each run once and must exit with `code`.
fn compare(title: &str, objects: &Objects, verb: &str, code: i32) {
    let ours = summary(&Vec::from_iter((0..ROUNDS).map(|_| time(&mut objects.trueup(verb)))));
    println!("{title}\n  trueup {verb:7} {ours}   median of {ROUNDS}");
    let peers = [
        ("kubectl diff", objects.kubectl("diff --server-side -f objects")),
        ("flux diff", objects.flux_diff()),
    ];
    for (name, mut peer) in peers {
        // Without `--force-conflicts`, kubectl would stop at a field that another manager owns, and not show it.
        let theirs = time_to_exit(
            peer.args((name == "kubectl diff" && code > 0).then_some("--force-conflicts")),
            code,
        );
        println!(
            "  {name:14} {theirs}   trueup is {:.1} times as fast",
            theirs.seconds / ours.seconds
        );
    }
}

/// Edits an object by hand. Returns the seconds from the edit reaching the server to the end of the write that undoes
/// it, and the cost of the edit itself.
fn repair(objects: &Objects, number: usize) -> (f64, Cost) {
    let (before, namespace) = (audit().len(), objects.namespace(number));
    let cost = time(&mut objects.kubectl(&format!(
        r#"patch -n {namespace} configmap/app-0 -p {{"data":{{"KEY_0":"hand"}}}}"#
    )));
    // Polling the audit log would compete with the daemon for the two cores, so the benchmark sleeps instead.
    sleep(Duration::from_secs(2));
    let requests = audit().split_off(before);
    let time_of = |program: &str, key: &str| {
        let is_the_write = |one: &&Value| {
            one["verb"] == "patch" && is_from(one, program) && !one["requestURI"].to_string().contains("dryRun")
        };
        let write = requests
            .iter()
            .find(is_the_write)
            .expect("the edit is repaired within 2 s");
        serde_json::from_value::<DateTime<Utc>>(write[key].clone()).expect("a timestamp")
    };
    (
        (time_of("trueup", "stageTimestamp") - time_of("kubectl", "requestReceivedTimestamp")).as_seconds_f64(),
        cost,
    )
}
