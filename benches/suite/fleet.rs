//! Measures a daemon with many environments of four objects each: the time from a webhook to the change, the daemon's
//! memory, and its cost when idle.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread::sleep;
use std::time::{Duration, Instant};

use openssl::{hash::MessageDigest, pkey::PKey, sign::Signer};

use crate::measure::{git, median, output, proc_figure, setting, time};
use crate::objects::admin_token;
use crate::site::{Site, WEBHOOK_SECRET};

const ROUNDS: usize = 9;
pub const IN_A_NAMESPACE: usize = 100;
const IDLE: Duration = Duration::from_secs(90);
/// The idle daemon is measured with this many environments.
const IDLE_SIZE: usize = 1000;
/// This is the interval of the default drift schedule.
const CHECK_EVERY_SECONDS: f64 = 600.0;

/// Writes one environment and its objects. `value` goes into its ConfigMap.
pub fn declare(site: &Site, number: usize, value: &str) {
    let (name, namespace) = (
        format!("e{number}"),
        format!("{}-{}", site.name, number / IN_A_NAMESPACE),
    );
    let spec = format!(
        "apiVersion: trueup/v1\nkind: Environment\nmetadata:\n  name: {name}\nspec:\n  drift:\n    schedule: '@every 500h'\n  \
         resources:\n    - name: app\n      provider: kubernetes\n      providerOptions:\n        kubernetes:\n          \
         namespace: {namespace}\n          wait: false\n      repositoryOptions:\n        directoryPath: ./app\n"
    );
    let object = |version: &str, kind: &str, body: &str| {
        format!("---\napiVersion: {version}\nkind: {kind}\nmetadata:\n  name: {name}\n{body}")
    };
    let deployment = format!(
        "spec:\n  selector:\n    matchLabels: {{app: {name}}}\n  template:\n    metadata:\n      labels: {{app: {name}}}\n    spec:\n      \
         containers:\n        - name: app\n          image: example.invalid/app:1\n"
    );
    let objects = [
        object("v1", "ConfigMap", &format!("data:\n  value: {value}\n")),
        object("v1", "Secret", &format!("stringData:\n  password: secret-of-{name}\n")),
        object("v1", "ServiceAccount", ""),
        object("apps/v1", "Deployment", &deployment),
    ];
    site.write(&format!("repo/environments/{name}/environment.yaml"), &spec);
    site.write(&format!("repo/environments/{name}/app/objects.yaml"), &objects.concat());
}

pub fn run(sizes: &[usize]) {
    let mut last: Option<f64> = None;
    for &size in sizes {
        let mut site = Site::new();
        (0..size).for_each(|number| declare(&site, number, "first"));
        site.commit();
        site.git("push -q origin main");
        let (started, pid) = (Instant::now(), site.serve());
        println!(
            "{size} environments, first synced in {:.0} s",
            started.elapsed().as_secs_f64()
        );
        let seconds = report_latency(&site);
        last.replace(seconds)
            .iter()
            .for_each(|last| println!("  {:.2} times as long as the size before", seconds / last));
        if size == IDLE_SIZE {
            report_idling(&site, pid);
        }
        let mib = |key| proc_figure(pid, "status", key).expect("the daemon runs") / 1024.0;
        println!(
            "  memory: {:.0} MiB at its peak, {:.0} MiB at the end",
            mib("VmHWM:"),
            mib("VmRSS:")
        );
    }
}

/// Changes the first environment again and again, and returns the median seconds from the webhook to the change.
pub fn report_latency(site: &Site) -> f64 {
    git(&site.path(""), &format!("clone -q --bare {} floor.git", site.url()));
    let namespace = format!("{}-0", site.name);
    output(Command::new("kubectl").args(["create", "configmap", "floor", "-n", &namespace]));
    let mut watch = Command::new("kubectl");
    watch.args([
        "get",
        "configmaps",
        "--watch-only",
        "-n",
        &namespace,
        "-o",
        r#"jsonpath={.data.value}{"\n"}"#,
    ]);
    let mut watch = watch.stdout(Stdio::piped()).spawn().expect("kubectl starts");
    let ((sender, seen), lines) = (channel(), BufReader::new(watch.stdout.take().expect("a pipe")).lines());
    std::thread::spawn(move || {
        lines
            .map_while(Result::ok)
            .try_for_each(|line| sender.send((line, Instant::now())))
    });
    let (mut ours, mut floor) = (Vec::new(), Vec::new());
    for round in 0.. {
        let value = format!("round-{round}");
        declare(site, 0, &value);
        site.git("commit -qm change environments/e0");
        site.git("push -q origin main");
        // Gitea has work of its own after a push, which this pause keeps out of the measurement.
        sleep(Duration::from_secs(1));
        floor.extend(wait_for(&seen, &format!("floor-{round}"), || {
            fetch_and_patch(site, &format!("floor-{round}"))
        }));
        // If a poll has found the commit first, the round does not count.
        if site
            .ask(&format!("commits/{}/statuses", site.git("rev-parse HEAD")), None)
            .trim()
            == "[]"
        {
            ours.extend(wait_for(&seen, &value, || deliver(site)));
        }
        site.await_sync(&site.git("rev-parse HEAD"));
        if ours.len() == ROUNDS {
            break;
        }
    }
    watch.kill().and_then(|()| watch.wait()).expect("kubectl ends");
    let (ours, floor) = (median(ours), median(floor));
    let times = ours / floor;
    println!(
        "  webhook to applied: {ours:.3} s, {times:.2} times a fetch and a PATCH ({floor:.3} s); median of {ROUNDS}"
    );
    ours
}

/// Returns the seconds from the start of `act` until the watch shows `value`. Returns `None` if the watch showed it
/// before, or does not show it in time.
fn wait_for(seen: &Receiver<(String, Instant)>, value: &str, act: impl FnOnce()) -> Option<f64> {
    if seen.try_iter().any(|(line, _)| line == value) {
        return None;
    }
    let started = Instant::now();
    act();
    let mut lines = std::iter::from_fn(|| seen.recv_timeout(Duration::from_secs(20)).ok());
    lines
        .find(|(line, _)| line == value)
        .map(|(_, at)| (at - started).as_secs_f64())
}

fn fetch_and_patch(site: &Site, value: &str) {
    git(
        &site.path("floor.git"),
        "-c maintenance.auto=false fetch -q origin main:main",
    );
    let mut curl = Command::new("curl");
    curl.args([
        "-sSf",
        "--noproxy",
        "*",
        "-X",
        "PATCH",
        "--cacert",
        &setting("RIG_KUBE_CA"),
    ]);
    curl.args([
        "-H",
        &format!("Authorization: Bearer {}", admin_token()),
        "-H",
        "Content-Type: application/merge-patch+json",
    ]);
    curl.args(["-d", &format!(r#"{{"data": {{"value": "{value}"}}}}"#)]);
    output(curl.arg(format!(
        "{}/api/v1/namespaces/{}-0/configmaps/floor",
        setting("RIG_KUBE_URL"),
        site.name
    )));
}

/// Sends the daemon a webhook as Gitea would, but at a known moment.
fn deliver(site: &Site) {
    let key = PKey::hmac(WEBHOOK_SECRET.as_bytes());
    let signature = key.and_then(|key| Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(b"{}"));
    let head = format!(
        "Host: {}\r\nX-Gitea-Signature: {}",
        site.address,
        hex::encode(signature.expect("a signature"))
    );
    let request = format!("POST /webhook HTTP/1.1\r\n{head}\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{{}}");
    let (mut stream, mut answer) = (
        TcpStream::connect(&site.address).expect("the daemon listens"),
        String::new(),
    );
    stream
        .write_all(request.as_bytes())
        .and_then(|()| stream.read_to_string(&mut answer))
        .expect("it answers");
    assert!(answer.starts_with("HTTP/1.1 202"), "{answer}");
}

fn report_idling(site: &Site, pid: u32) {
    let disk = || {
        output(
            Command::new("du")
                .arg("-sb")
                .arg(site.path("state"))
                .current_dir(site.path("")),
        )
    };
    let look = || {
        let figure = |file, key| proc_figure(pid, file, key).expect("the daemon runs");
        let kib = disk()
            .split_whitespace()
            .next()
            .and_then(|bytes| bytes.parse::<f64>().ok())
            .expect("a size")
            / 1024.0;
        [
            cpu_seconds(pid),
            figure("io", "\nwrite_bytes:"),
            figure("status", "VmRSS:"),
            kib,
        ]
    };
    // A minute after its start, and then hourly, the daemon repacks a mirror that has had many fetches.
    sleep(Duration::from_secs(60));
    let (before, (), after) = (look(), sleep(IDLE), look());
    let [cpu, written, memory, disk] = std::array::from_fn(|index| after[index] - before[index]);
    let seconds = IDLE.as_secs_f64();
    println!(
        "  idle for {seconds} s: {:.2}% of a core, {written} bytes written, memory {memory:+} KiB, disk {disk:+.0} KiB",
        cpu / seconds * 100.0
    );
    let (_, checked) = (time(&mut site.trueup("drift --quiet")), look());
    let (cpu, written) = (checked[0] - after[0], checked[1] - after[1]);
    println!(
        "  a drift check of all: {cpu:.1} s of a core, {written} bytes written; every ten minutes that is {:.2}% more",
        cpu / CHECK_EVERY_SECONDS * 100.0
    );
}

pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).expect("the daemon runs");
    let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
    ticks.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / 100.0
}
