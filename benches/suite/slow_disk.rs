//! Measures how long probes, the API and `suspend` take during a first sync, while each fsync is slow.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::measure::{git, median, output, trueup, until, write};

const FSYNC_DELAY_MS: &str = "10";
const TOKEN: &str = "the-token-of-the-benchmark";

/// The requests that are timed. `idle` is an environment that the sync does not need.
const REQUESTS: [(&str, &str); 5] = [
    ("GET /healthz", ""),
    ("GET /api/v1/environments/default/e0", ""),
    ("GET /api/v1/environments", ""),
    ("POST /api/v1/environments/default/idle/suspend", "{}"),
    ("POST /api/v1/environments/default/idle/resume", "{}"),
];

/// Returns the milliseconds until the whole answer has arrived, or `None` unless the answer is a success.
fn ask(address: SocketAddr, request: &str, body: &str) -> Option<f64> {
    let started = Instant::now();
    let mut stream = TcpStream::connect(address).ok()?;
    let head = format!("Host: {address}\r\nAuthorization: Bearer {TOKEN}\r\nConnection: close");
    let text = format!(
        "{request} HTTP/1.1\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    stream.write_all(text.as_bytes()).ok()?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).ok()?;
    answer
        .starts_with(b"HTTP/1.1 2")
        .then(|| started.elapsed().as_secs_f64() * 1000.0)
}

fn declare(folder: &Path, size: usize, address: SocketAddr) {
    let resource = "{name: app, provider: system, providerOptions: {system: {kind: files}}, repositoryOptions: {directoryPath: app}}";
    let names = (0..size).map(|number| format!("e{number}")).chain(["idle".to_owned()]);
    for name in names {
        let spec = format!(
            "{{apiVersion: trueup/v1, kind: Environment, metadata: {{name: {name}}}, spec: {{resources: [{resource}]}}}}"
        );
        write(&folder.join(format!("repo/{name}.yaml")), &spec);
    }
    write(&folder.join("repo/app/f"), "text");
    for arguments in ["init -q -b main", "add -A", "commit -qm first"] {
        git(&folder.join("repo"), arguments);
    }
    let access = "access: {tokens: {admin: {env: TOKEN, role: admin}}}";
    let config = format!("source: {{url: repo}}\nstate: state\nlisten: {address}\n{access}");
    write(&folder.join("trueup.yaml"), &config);
}

pub fn run(size: usize) {
    let scratch = tempfile::tempdir().expect("a temporary folder");
    let folder = scratch.path();
    let address = TcpListener::bind("127.0.0.1:0")
        .and_then(|free| free.local_addr())
        .expect("a free port");
    declare(folder, size, address);
    let library = folder.join("disk-faults.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/disk-faults.c");
    output(
        Command::new("cc")
            .args(["-shared", "-fPIC", source, "-o"])
            .arg(&library),
    );

    let mut daemon = trueup("serve --config trueup.yaml")
        .current_dir(folder)
        .env("TOKEN", TOKEN)
        .env("LD_PRELOAD", &library)
        .env("FSYNC_DELAY_MS", FSYNC_DELAY_MS)
        .stderr(File::create(folder.join("log")).expect("a log"))
        .spawn()
        .expect("the daemon starts");
    let synced = || fs::read_dir(folder.join("files/default")).map_or(0, Iterator::count);
    until(5, || synced() > 0);
    let started = Instant::now();
    let mut times = REQUESTS.map(|_| Vec::new());
    while synced() < size {
        for ((request, body), times) in REQUESTS.iter().zip(&mut times) {
            times.push(ask(address, request, body).unwrap_or_else(|| panic!("{request} failed")));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    let seconds = started.elapsed().as_secs_f64();
    daemon.kill().and_then(|()| daemon.wait()).expect("the daemon ends");

    println!("{size} environments were synced in {seconds:.1} s, with {FSYNC_DELAY_MS} ms added to each fsync");
    for ((request, _), times) in REQUESTS.iter().zip(times) {
        let (count, worst) = (times.len(), times.iter().copied().fold(0.0, f64::max));
        println!(
            "  {request:<48} median {:4.0} ms, worst of {count} {worst:4.0} ms",
            median(times)
        );
    }
}
