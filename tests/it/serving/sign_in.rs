//! Tests of sign-in against a mock of an identity provider that is as strict as Okta, and gives groups as GitLab does.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::sign::Signer;
use serde_json::json;

use super::*;
use crate::mock_server::{Answer, Asked, serve};

/// Answers as the provider. The authorization code is the sign-in's nonce, so that the mock needs no memory.
fn provider(key: &PKey<Private>, asked: &Asked) -> (u16, Value) {
    let issuer = format!("http://{}", asked.headers["host"]);
    let form: BTreeMap<_, _> = url::form_urlencoded::parse(&asked.body).into_owned().collect();
    let refuse = |description: &str| {
        (
            400,
            json!({"error": "invalid_request", "error_description": description}),
        )
    };
    match asked.path.as_str() {
        "/keys" => {
            let rsa = key.rsa().unwrap();
            let [n, e] = [rsa.n(), rsa.e()].map(|number| URL_SAFE_NO_PAD.encode(number.to_vec()));
            (200, json!({"keys": [{"kty": "RSA", "n": n, "e": e}]}))
        }
        "/token" if asked.headers["authorization"] != format!("Basic {}", STANDARD.encode("trueup:the-secret")) => {
            (401, json!({"error": "invalid_client"}))
        }
        "/token" if form.contains_key("client_id") => refuse("Cannot supply multiple client credentials"),
        "/token" if form["code"] == "stale" => refuse("The authorization code has expired"),
        "/token" => {
            let expiry = chrono::Utc::now().timestamp() + 600;
            let claims = json!({"iss": issuer, "aud": "trueup", "sub": "1", "email": "ann@example.com", "nonce": form["code"], "exp": expiry});
            let signed = [json!({"alg": "RS256"}), claims]
                .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
                .join(".");
            let signature = Signer::new(MessageDigest::sha256(), key)
                .unwrap()
                .sign_oneshot_to_vec(signed.as_bytes());
            let id_token = format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature.unwrap()));
            (200, json!({"id_token": id_token, "access_token": "access"}))
        }
        "/userinfo" => (
            200,
            json!({"sub": "1", "email": "other@example.com", "groups": ["platform"]}),
        ),
        _ => (
            200,
            json!({
                "issuer": issuer, "authorization_endpoint": format!("{issuer}/authorize"), "token_endpoint": format!("{issuer}/token"),
                "jwks_uri": format!("{issuer}/keys"), "userinfo_endpoint": format!("{issuer}/userinfo"),
            }),
        ),
    }
}

#[test]
fn groups_come_from_user_info_and_a_failure_gets_a_page() {
    let key = PKey::from_rsa(openssl::rsa::Rsa::generate(2048).unwrap()).unwrap();
    let address = serve(None, move |asked| {
        let (status, body) = provider(&key, &asked);
        Answer::new(status, body.to_string())
    });
    let sandbox = Sandbox::new();
    let oidc = format!("{{issuer: 'http://{address}', clientId: trueup, clientSecret: {{env: CLIENT}}}}");
    sandbox.set_env("CLIENT", "the-secret").commit();
    sandbox.configure(&format!(
        "listen: 127.0.0.1:0\nurl: http://localhost\naccess: {{admins: ['group:platform'], oidc: {oidc}}}"
    ));
    let served = Served::start(&sandbox);
    let jar = sandbox.path("cookies").display().to_string();
    let browse = |path: &str| curl(&served.address(path), &["-b", &jar, "-c", &jar]);
    let come_back_with = |query: &str| {
        let away = url::Url::parse(browse("/auth/login").header("location").unwrap()).unwrap();
        let asked: BTreeMap<_, _> = away.query_pairs().into_owned().collect();
        browse(&format!(
            "/auth/callback?state={}&{}",
            asked["state"],
            query.replace("NONCE", &asked["nonce"])
        ))
    };

    for (query, expected) in [
        ("code=stale", "The authorization code has expired"),
        ("error=access_denied&error_description=%3Cscript%3E", "&lt;script&gt;"),
    ] {
        let reply = come_back_with(query);
        let page = reply.text();
        assert_eq!(
            (reply.status, reply.header("content-type")),
            (401, Some("text/html; charset=utf-8"))
        );
        assert!(page.contains(expected) && page.contains("What to do"), "{page}");
    }
    let arrived = come_back_with("code=NONCE");
    assert_eq!(
        arrived.header("location"),
        Some("http://localhost/"),
        "{}",
        arrived.text()
    );
    let me = browse("me").json()["me"].clone();
    assert_eq!(json!([me["name"], me["admin"]]), json!(["ann@example.com", true]));
}
