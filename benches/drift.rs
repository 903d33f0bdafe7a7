//! `trueup drift` over 1,000 objects beside `kubectl diff --server-side`, and a daemon's answer to a hand edit.

mod fleet;
mod measure;

use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use chrono::{DateTime, Utc};
use fleet::Fleet;
use measure::{run, summary};
use serde_json::Value;

const ROUNDS: usize = 5;
const EDITS: usize = 9;
const IDLE: Duration = Duration::from_secs(30);

/// The API server's record of every request.
fn audit() -> Vec<Value> {
    let log = std::fs::read_to_string(std::env::var("RIG_KUBE_AUDIT").expect("run this through benches/run"));
    log.expect("the audit log is on").lines().filter_map(|line| line.parse().ok()).collect()
}

fn is_from(request: &Value, program: &str) -> bool {
    request["userAgent"].as_str().is_some_and(|agent| agent.starts_with(program))
}

fn main() {
    let work = tempfile::tempdir().expect("a temporary folder");
    let fleet = Fleet::new("drift", work.path());
    run(&mut fleet.trueup("sync"));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(run(&mut fleet.trueup("drift")));
        theirs.push(run(fleet.kubectl("diff --server-side -f").arg(fleet.objects())));
    }
    let (ours, theirs) = (summary(&ours), summary(&theirs));
    println!("1,000 unchanged objects, median of {ROUNDS}");
    println!("trueup drift                 {:.2} s {:4.0} MiB", ours.seconds, ours.peak_mib);
    println!("kubectl diff --server-side   {:.2} s {:4.0} MiB", theirs.seconds, theirs.peak_mib);
    println!("trueup is faster by          {:.1} times", theirs.seconds / ours.seconds);

    let mut daemon = fleet.trueup("serve").stderr(Stdio::null()).spawn().expect("the daemon starts");
    sleep(Duration::from_secs(5));
    let before = audit().len();
    sleep(IDLE);
    println!(
        "requests in {} s of idling     {}",
        IDLE.as_secs(),
        audit()[before..].iter().filter(|one| is_from(one, "trueup")).count()
    );
    let (mut repairs, edits): (Vec<f64>, Vec<_>) = (0..EDITS).map(|number| repair(&fleet, number)).unzip();
    repairs.sort_by(f64::total_cmp);
    let (median, edit) = (repairs[EDITS / 2], summary(&edits).seconds);
    println!("repair of a hand edit        {median:.2} s, at most {:.2} s in {EDITS}", repairs[EDITS - 1]);
    println!("the `kubectl patch` itself   {edit:.2} s; the repair takes {:.1} times that", median / edit);
    run(Command::new("kill").arg(daemon.id().to_string()));
    daemon.wait().expect("the daemon ends");
}

/// The seconds from the edit reaching the server to the end of the write that undoes it, and what the edit cost.
fn repair(fleet: &Fleet, number: usize) -> (f64, measure::Cost) {
    let (before, namespace) = (audit().len(), fleet.namespace(number));
    let cost =
        run(&mut fleet.kubectl(&format!(r#"patch -n {namespace} configmap/app-0 -p {{"data":{{"KEY_0":"hand"}}}}"#)));
    // Reading the log would compete with the daemon for the two cores.
    sleep(Duration::from_secs(3));
    let requests = audit().split_off(before);
    let time_of = |program: &str, key: &str| {
        let is_the_write = |one: &&Value| {
            one["verb"] == "patch" && is_from(one, program) && !one["requestURI"].to_string().contains("dryRun")
        };
        let write = requests.iter().find(is_the_write).expect("the edit is repaired within 3 s");
        serde_json::from_value::<DateTime<Utc>>(write[key].clone()).expect("a timestamp")
    };
    ((time_of("trueup", "stageTimestamp") - time_of("kubectl", "requestReceivedTimestamp")).as_seconds_f64(), cost)
}
