//! Measures what following health costs a daemon whose Deployments' statuses change all the time.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::drift::{audit, is_from};
use crate::fleet::{IN_A_NAMESPACE, cpu_seconds, declare};
use crate::measure::{median, output, proc_figure, setting, until};
use crate::objects::admin_token;
use crate::site::Site;

const BUSY_ROUNDS: usize = 20;
const OUTAGES: usize = 9;

pub fn run(size: usize) {
    let mut site = Site::new();
    for number in 0..size {
        declare(&site, number, "first");
        let file = format!("repo/environments/e{number}/environment.yaml");
        let spec = std::fs::read_to_string(site.path(&file)).expect("the spec exists");
        site.write(&file, &spec.replace("wait: false", "timeoutSeconds: 900"));
    }
    site.commit();
    site.git("push -q origin main");
    let name = site.name.clone();
    let is_synced = AtomicBool::new(false);
    let pid = std::thread::scope(|scope| {
        // This thread stands in for the Deployments' controller.
        scope.spawn(|| {
            while !is_synced.load(Ordering::Relaxed) {
                set_statuses(&name, size, &serving(1));
                sleep(Duration::from_secs(2));
            }
        });
        let pid = site.serve();
        is_synced.store(true, Ordering::Relaxed);
        pid
    });
    // A minute after its start, the daemon tidies its mirror and its store.
    sleep(Duration::from_secs(70));
    println!("{size} environments have waited for their Deployments, and are in sync");
    report_memory(pid);

    let busy = format!("{} status updates that change no health", size * BUSY_ROUNDS);
    report_cost(&busy, pid, || {
        for round in 0..BUSY_ROUNDS {
            set_statuses(&name, size, &json!({"collisionCount": round + 1}));
        }
    });
    report_cost(&format!("{size} outages, and their ends"), pid, || {
        for (available, expected) in [(0, size), (1, 0)] {
            set_statuses(&name, size, &serving(available));
            until(200, || degraded(&site, "*") == expected);
        }
    });
    report_latency(&site);
}

fn report_memory(pid: u32) {
    let mib = |key| proc_figure(pid, "status", key).expect("the daemon runs") / 1024.0;
    println!(
        "  memory: {:.0} MiB now, and {:.0} MiB at its peak so far",
        mib("VmRSS:"),
        mib("VmHWM:")
    );
}

fn report_cost(what: &str, pid: u32, work: impl FnOnce()) {
    let look = || {
        let is_counted = |request: &&Value| is_from(request, "trueup/") && request["stage"] == "ResponseComplete";
        let requests = audit().iter().filter(is_counted).count();
        let written = proc_figure(pid, "io", "\nwrite_bytes:").expect("the daemon runs");
        [cpu_seconds(pid), written, requests as f64]
    };
    let before = look();
    let started = Instant::now();
    work();
    let seconds = started.elapsed().as_secs_f64();
    sleep(Duration::from_secs(2));
    let after = look();
    let [cpu, written, requests] = std::array::from_fn(|index| after[index] - before[index]);
    println!("{what}, in {seconds:.0} s: {cpu:.1} s of a core, {written} bytes written, {requests} requests");
    report_memory(pid);
}

fn report_latency(site: &Site) {
    let mut seconds = Vec::new();
    for _ in 0..OUTAGES {
        let started = Instant::now();
        set_statuses(&site.name, 1, &serving(0));
        until(5, || degraded(site, "e0") == 1);
        seconds.push(started.elapsed().as_secs_f64());
        set_statuses(&site.name, 1, &serving(1));
        until(5, || degraded(site, "e0") == 0);
    }
    let worst = seconds.iter().copied().fold(0.0, f64::max);
    println!(
        "from an outage to `status` showing it: {:.3} s, and {worst:.3} s at worst",
        median(seconds)
    );
}

fn serving(available: usize) -> Value {
    json!({
        "observedGeneration": 1,
        "replicas": 1,
        "updatedReplicas": 1,
        "readyReplicas": available,
        "availableReplicas": available,
    })
}

/// Returns how many of the environments that match `names` are degraded.
fn degraded(site: &Site, names: &str) -> usize {
    let printed = site.trueup(&format!("status {names} --format json")).output();
    let report: Value = serde_json::from_slice(&printed.expect("trueup starts").stdout).expect("a report");
    let environments = report["environments"].as_array().into_iter().flatten();
    environments.filter(|env| env["health"] == "degraded").count()
}

/// Merges `status` into the status of the first `count` Deployments. Those that do not exist yet are skipped.
fn set_statuses(site_name: &str, count: usize, status: &Value) {
    let mut curl = Command::new("curl");
    curl.args(["-s", "--noproxy", "*", "--parallel", "--parallel-max", "4"])
        .args(["-X", "PATCH", "--cacert", &setting("RIG_KUBE_CA")])
        .args(["-H", &format!("Authorization: Bearer {}", admin_token())])
        .args(["-H", "Content-Type: application/merge-patch+json"])
        .args(["-d", &json!({"status": status}).to_string()]);
    for first in (0..count).step_by(IN_A_NAMESPACE) {
        let last = count.min(first + IN_A_NAMESPACE) - 1;
        curl.arg(format!(
            "{}/apis/apps/v1/namespaces/{site_name}-{}/deployments/e[{first}-{last}]/status",
            setting("RIG_KUBE_URL"),
            first / IN_A_NAMESPACE
        ));
    }
    output(&mut curl);
}
