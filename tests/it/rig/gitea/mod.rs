//! Tests fetching from a real Gitea over HTTPS and SSH, and posting commit statuses to it.

use std::fs;
use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};

use super::*;

pub(super) mod pulls;

fn hosted() -> (Sandbox, Hosted) {
    let sandbox = Sandbox::new();
    let hosted = Hosted::new(&sandbox);
    push(sandbox.write("a.yaml", files_env("a", "app", "")).write("app/f", "one"));
    (sandbox, hosted)
}

/// Starts a TLS proxy in front of Gitea, and writes the proxy's certificate to `ca.pem`.
fn tls_front(sandbox: &Sandbox) -> String {
    let request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=front -addext subjectAltName=IP:127.0.0.1 -keyout ca.key -out ca.pem";
    output_of(
        Command::new("openssl")
            .args(request.split(' '))
            .current_dir(sandbox.path("")),
    );
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    acceptor
        .set_private_key_file(sandbox.path("ca.key"), SslFiletype::PEM)
        .unwrap();
    acceptor.set_certificate_chain_file(sandbox.path("ca.pem")).unwrap();
    let (acceptor, listener) = (acceptor.build(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("https://{}", listener.local_addr().unwrap());
    let relay = |from: &mut dyn Read, to: &mut dyn Write| {
        let mut buffer = [0; 16384];
        match from.read(&mut buffer) {
            Ok(read) => read > 0 && to.write_all(&buffer[..read]).is_ok(),
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        }
    };
    std::thread::spawn(move || {
        for mut client in listener
            .incoming()
            .flatten()
            .filter_map(|stream| acceptor.accept(stream).ok())
        {
            std::thread::spawn(move || {
                let mut gitea = TcpStream::connect(setting("RIG_GITEA_URL").trim_start_matches("http://")).unwrap();
                [client.get_ref(), &gitea]
                    .iter()
                    .for_each(|side| side.set_read_timeout(Some(Duration::from_millis(5))).unwrap());
                while relay(&mut client, &mut gitea) && relay(&mut gitea, &mut client) {}
            });
        }
    });
    url
}

#[test]
#[ignore = "needs Gitea: tests/run"]
fn https_needs_its_ca_and_a_good_token() {
    let (sandbox, hosted) = hosted();
    let front = tls_front(&sandbox);
    let through_front = |source: &str| hosted.config(source).replace(&setting("RIG_GITEA_URL"), &front);
    sandbox
        .configure(&through_front(""))
        .json("sync")
        .exits(1)
        .says("name its PEM file in `caFile`");
    sandbox
        .configure(&through_front("caFile: ca.pem,"))
        .json("sync")
        .exits(0);
    assert_eq!(hosted.statuses(&sandbox.git("rev-parse HEAD")), ["pending", "success"]);
    sandbox
        .set_env("TOKEN", "a-wrong-token")
        .json("sync")
        .exits(1)
        .says("refused the credentials");
    sandbox.assert_never_shown("a-wrong-token");
}

#[test]
#[ignore = "needs Gitea: tests/run"]
fn ssh_needs_a_key_and_a_known_host() {
    let (sandbox, hosted) = hosted();
    let keygen = |name: &str| sandbox.ssh_key(name, "ed25519");
    api(
        &format!("repos/rig/{}/keys", hosted.name),
        Some(json!({"title": "deploy", "key": keygen("key"), "read_only": true})),
    );
    let known = fs::read_to_string(setting("RIG_GITEA_KNOWN_HOSTS")).unwrap();
    fs::write(sandbox.path("right"), &known).unwrap();
    fs::write(
        sandbox.path("wrong"),
        format!("{} {}", known.split(' ').next().unwrap(), keygen("impostor")),
    )
    .unwrap();
    let url = format!("{}/rig/{}.git", setting("RIG_GITEA_SSH"), hosted.name);
    let sync = |more: &str| {
        sandbox
            .configure(&format!("source: {{url: '{url}', {more}}}"))
            .json("sync")
    };
    sync("sshKey: {file: key}").exits(1).says("ssh-keyscan");
    sync("sshKey: {file: key}, knownHosts: wrong")
        .exits(1)
        .says("ssh-keyscan");
    sync("sshKey: {file: impostor}, knownHosts: right")
        .exits(1)
        .says("sshKey");
    assert_eq!(sandbox.applied("a/app/f"), None);
    sync("sshKey: {file: key}, knownHosts: right").exits(0);
    push(sandbox.write("app/f", "two"));
    assert_eq!(sandbox.json("sync").exits(0).changes(), ["update f"]);
}

#[test]
#[ignore = "needs Gitea: tests/run"]
fn every_status_ends_and_none_is_posted_twice() {
    let (sandbox, hosted) = hosted();
    sandbox.configure(&hosted.config("")).json("sync").exits(0);
    let waits = push(sandbox.remove("a.yaml"));
    sandbox.json("sync").exits(3);
    assert_eq!(hosted.statuses(&waits).last().unwrap(), "pending");
    let broken = push(sandbox.write("a.yaml", files_env("a", "nowhere", "")));
    for _ in 0..2 {
        sandbox.json("sync").exits(1);
        assert_eq!(
            (
                hosted.statuses(&waits).last().unwrap().as_str(),
                hosted.statuses(&broken)
            ),
            ("error", vec!["failure".into()])
        );
    }
}
