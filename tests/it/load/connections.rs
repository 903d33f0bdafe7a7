//! Tests that connections which do nothing take nothing away from the daemon's work.

use std::io::Write;
use std::net::TcpStream;

use super::*;

fn connect(served: &Served) -> TcpStream {
    TcpStream::connect(served.url.trim_start_matches("http://")).unwrap()
}

fn serve_with_descriptors(sandbox: &Sandbox, limits: &str) -> Served {
    Served::of(sandbox.start_under(&["prlimit", &format!("--nofile={limits}")], "serve --interval 50ms"))
}

#[test]
fn more_idle_connections_than_descriptors_stop_neither_a_sync_nor_a_probe() {
    let sandbox = with_app();
    sandbox.configure(&listening(&sandbox, "")).commit();
    let served = serve_with_descriptors(&sandbox, "128:128");
    let _idle: Vec<TcpStream> = (0..200).map(|_| connect(&served)).collect();
    await_applied(&sandbox, "two");
    assert_eq!(curl(&served.address("/healthz"), &[]).status, 200);
    served.get("environments");
    let log = served.daemon.stop().exits(0).stderr;
    assert!(!log.contains("open files"), "{log}");
}

#[test]
fn the_soft_limit_on_descriptors_is_raised() {
    let sandbox = with_app();
    sandbox.configure(&listening(&sandbox, "")).commit();
    let served = serve_with_descriptors(&sandbox, "64:512");
    let limits = fs::read_to_string(format!("/proc/{}/limits", served.daemon.id())).unwrap();
    let line = limits.lines().find(|line| line.starts_with("Max open files")).unwrap();
    assert_eq!(Vec::from_iter(line.split_whitespace())[3..5], ["512", "512"]);
}

#[test]
fn stalled_webhooks_do_not_block_another() {
    let sandbox = with_app();
    sandbox.configure(&listening(&sandbox, "")).commit();
    let served = Served::start(&sandbox);
    let stall = |_| {
        let mut stream = connect(&served);
        let head = "POST /webhook HTTP/1.1\r\nHost: x\r\nX-Gitea-Signature: 00\r\nContent-Length: 1000000\r\n\r\n{";
        stream.write_all(head.as_bytes()).unwrap();
        stream
    };
    let stalled: Vec<TcpStream> = (0..20).map(stall).collect();
    assert_eq!(curl(&served.address("/webhook"), &["-d", "{}"]).status, 401);

    // None of the stalled deliveries has had to time out first.
    for stream in stalled {
        stream.set_nonblocking(true).unwrap();
        assert_eq!(
            stream.peek(&mut [0]).unwrap_err().kind(),
            std::io::ErrorKind::WouldBlock
        );
    }
}
