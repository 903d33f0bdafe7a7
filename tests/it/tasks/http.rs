//! Tests of the tasks that send HTTP requests, against a mock server on loopback.

use std::process::Command;
use std::sync::{Arc, Mutex};

use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};

use super::*;
use crate::mock_server::{self, Answer, Asked};

/// Starts a mock server that gives `answers` in turn, and then repeats the last. Returns its URL and its requests.
fn server(tls: Option<SslAcceptor>, answers: &'static [(u16, &'static str)]) -> (String, Arc<Mutex<Vec<Asked>>>) {
    let (seen, scheme) = (
        Arc::<Mutex<Vec<Asked>>>::default(),
        if tls.is_some() { "https" } else { "http" },
    );
    let all = seen.clone();
    let address = mock_server::serve(tls, move |asked| {
        let mut all = all.lock().unwrap();
        let (status, body) = answers[all.len().min(answers.len() - 1)];
        all.push(asked);
        Answer {
            headers: vec![("Location", "/elsewhere".into())],
            ..Answer::new(status, body)
        }
    });
    (format!("{scheme}://{address}"), seen)
}

fn call(sandbox: &Sandbox, http: Value, more: Value) -> Out {
    let mut task = json!({"name": "call", "options": {"http": http}});
    task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let variables = json!([{"name": "odd", "value": "a \"b\"/c&d=e\r\nX-Evil: 1"}]);
    with_tasks(sandbox, json!({"tasks": [task]}), json!({"variables": variables})).sync()
}

#[test]
fn values_stay_values_in_the_address_the_body_and_the_headers() {
    let (sandbox, (url, seen)) = (
        Sandbox::new(),
        server(None, &[(201, r#"{"id": 7, "token": "answer-borne-secret"}"#)]),
    );
    let http = json!({
        "endpoint": format!("{url}/x/$(var.odd)$?q=$(var.odd)$"), "method": "put", "headers": {"X-Env": "$(environment.name)$"},
        "body": r#"{"text": "<$(var.odd)$>", "whole": $(var.odd)$}"#,
    });
    let outputs = json!({"outputs": {"id": "$(current.output.id)$", "token": {"value": "$(current.output.token)$", "sensitive": true}}});
    assert_eq!(
        call(&sandbox, http, outputs).exits(0).outputs("job"),
        json!({"call": {"id": 7, "token": "(sensitive)"}})
    );
    let (asked, odd, encoded) = (
        seen.lock().unwrap().remove(0),
        "a \"b\"/c&d=e\r\nX-Evil: 1",
        "a%20%22b%22%2Fc%26d%3De%0D%0AX-Evil%3A%201",
    );
    assert_eq!(
        (&*asked.method, asked.path),
        ("PUT", format!("/x/{encoded}?q={encoded}"))
    );
    assert_eq!(
        serde_json::from_slice::<Value>(&asked.body).unwrap(),
        json!({"text": format!("<{odd}>"), "whole": odd})
    );
    assert_eq!(
        (&*asked.headers["x-env"], &*asked.headers["content-type"]),
        ("a", "application/json")
    );
    sandbox.assert_never_shown("answer-borne-secret");

    let form = json!({"endpoint": url, "headers": {"Content-Type": "application/x-www-form-urlencoded"}, "body": "v=$(var.odd)$"});
    call(&sandbox, form, json!({})).exits(0);
    assert_eq!(seen.lock().unwrap().remove(0).body, format!("v={encoded}").as_bytes());
    call(
        &sandbox,
        json!({"endpoint": url, "headers": {"X-Odd": "$(var.odd)$"}}),
        json!({}),
    )
    .exits(1)
    .says("has a line break");
    assert!(seen.lock().unwrap().is_empty());
}

#[test]
fn a_request_is_retried_polled_and_given_up() {
    let (sandbox, (url, seen)) = (Sandbox::new(), server(None, &[(503, "busy"), (200, "")]));
    call(&sandbox, json!({"endpoint": url, "maxRetryCount": 1}), json!({})).exits(0);
    let keys: Vec<String> = seen
        .lock()
        .unwrap()
        .iter()
        .map(|asked| asked.headers["idempotency-key"].clone())
        .collect();
    assert!(keys.len() == 2 && keys[0] == keys[1]);

    let polled = |url: &str, until: &str| {
        let condition = "if status.http.json.state == \"done\" { success: true } if status.http.json.state == \"lost\" { failed: true, reason: \"it was lost\" }";
        call(
            &sandbox,
            json!({"endpoint": url, "successCondition": condition, "pollingConfig": {"repeat": "20ms", "until": until}}),
            json!({}),
        )
    };
    let (url, seen) = server(
        None,
        &[
            (404, "not yet"),
            (200, r#"{"state": "busy"}"#),
            (200, r#"{"state": "done"}"#),
        ],
    );
    polled(&url, "1h").exits(0);
    assert_eq!(seen.lock().unwrap().len(), 3);
    polled(&server(None, &[(200, r#"{"state": "lost"}"#)]).0, "1h")
        .exits(1)
        .says("it was lost");
    polled(&server(None, &[(200, r#"{"state": "busy"}"#)]).0, "100ms")
        .exits(1)
        .says("did not succeed in 100ms");

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    call(
        &sandbox,
        json!({"endpoint": format!("http://{}", silent.local_addr().unwrap())}),
        json!({"timeoutSeconds": 1}),
    )
    .exits(1)
    .says("no answer in 1 s");
}

#[test]
fn a_secret_goes_only_to_its_hosts_and_follows_no_redirect() {
    let (sandbox, (url, seen)) = (Sandbox::new(), server(None, &[(307, "")]));
    let send = |hosts: &str| {
        sandbox
            .configure(&format!("secrets: {{token: {{env: TOKEN, hosts: [{hosts}]}}}}"))
            .set_env("TOKEN", "request-borne-secret");
        call(
            &sandbox,
            json!({"endpoint": url, "headers": {"Authorization": "Bearer $(secret.token)$"}}),
            json!({}),
        )
    };
    send("'*.example.invalid', '127.0.0.1:1'")
        .exits(1)
        .says("the secret `token` may not be sent to 127.0.0.1:");
    assert!(seen.lock().unwrap().is_empty());
    send("127.0.0.1").exits(1).says("answered 307");
    let all = seen.lock().unwrap();
    assert_eq!(
        (all.len(), &*all[0].headers["authorization"]),
        (1, "Bearer request-borne-secret")
    );
    sandbox.assert_never_shown("request-borne-secret");
}

#[test]
fn a_server_needs_its_ca_or_insecure() {
    let sandbox = Sandbox::new();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=hook -addext subjectAltName=IP:127.0.0.1 -keyout ca.key -out ca.pem";
    output_of(
        Command::new("openssl")
            .args(request.split(' '))
            .current_dir(sandbox.path("")),
    );
    let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
    tls.set_private_key_file(sandbox.path("ca.key"), SslFiletype::PEM)
        .unwrap();
    tls.set_certificate_chain_file(sandbox.path("ca.pem")).unwrap();
    let (url, _) = server(Some(tls.build()), &[(200, "")]);
    call(&sandbox, json!({"endpoint": url}), json!({}))
        .exits(1)
        .says("certificate");
    call(
        &sandbox,
        json!({"endpoint": url, "caCert": std::fs::read_to_string(sandbox.path("ca.pem")).unwrap()}),
        json!({}),
    )
    .exits(0);
    call(&sandbox, json!({"endpoint": url, "insecure": true}), json!({})).exits(0);
}
