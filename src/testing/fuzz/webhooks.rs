//! Tests that a signed webhook delivery is accepted, and that it is refused after any change to what was signed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderValue};
use openssl::sha::sha256;

use super::run;
use crate::base::Secret;
use crate::infra::forge::DeliveryCheck;

const WORDS: [&str; 12] = ["0", "f", "A", "=", " ", ",", ".", "v1,", "sha256=", "whsec_", "é", "\t"];

/// Computes an HMAC by RFC 2104, independently of the code under test. The key must fit in one block.
fn mac(key: &[u8], message: &str) -> [u8; 32] {
    let padded = |with: u8| Vec::from_iter((0..64).map(|at| key.get(at).unwrap_or(&0) ^ with));
    sha256(
        &[
            &padded(0x5c)[..],
            &sha256(&[&padded(0x36), message.as_bytes()].concat()),
        ]
        .concat(),
    )
}

#[test]
fn signatures() {
    run("webhooks", 4000, |case| {
        let key = [(); 16].map(|()| case.number(..256) as u8);
        let secret = format!("whsec_{}", STANDARD.encode(key));
        let body = case.words(&WORDS, 20);
        let body_signature = hex::encode(mac(secret.as_bytes(), &body));
        let delivery_signature = STANDARD.encode(mac(&key, &format!("7.9.{body}")));
        let proofs = [
            ("x-gitea-signature", "", &body_signature),
            ("x-forgejo-signature", "", &body_signature),
            ("x-hub-signature-256", "sha256=", &body_signature),
            ("webhook-signature", "v1,", &delivery_signature),
            ("x-gitlab-token", "", &secret),
        ];
        let (name, prefix, proof) = case.pick(&proofs);
        let accepts = |secret: &str, sent: &[(&'static str, String)], body: &str| {
            let all = [("webhook-id", "7".into()), ("webhook-timestamp", "9".into())]
                .into_iter()
                .chain(sent.to_vec());
            let headers: HeaderMap = all
                .map(|(name, value)| {
                    (
                        name.parse().unwrap(),
                        HeaderValue::from_bytes(value.as_bytes()).unwrap(),
                    )
                })
                .collect();
            let mut check = DeliveryCheck::new(&Secret::new(secret.into()), &headers);
            check.add(body.as_bytes());
            check.is_authentic()
        };
        let sent = [(name, format!("{prefix}{proof}"))];
        case.report(format!("{name}: body {body}, secret {secret}"));
        assert!(accepts(&secret, &sent, &body));
        let other_body = case.mutate(body.clone(), &WORDS);
        let other_secret = case.mutate(secret.clone(), &WORDS);
        case.report(format!("body {other_body}, secret {other_secret}"));
        // GitLab's token does not sign the body, so any body is accepted. The daemon never reads that body.
        assert_eq!(
            accepts(&secret, &sent, &other_body),
            other_body == body || name == "x-gitlab-token"
        );
        // HMAC pads its key with zeros, so two different secrets can give the same key.
        let other_key = other_secret
            .strip_prefix("whsec_")
            .and_then(|key| STANDARD.decode(key).ok());
        let is_same_key =
            name == "webhook-signature" && other_key.is_some_and(|other| mac(&other, "") == mac(&key, ""));
        assert_eq!(
            accepts(&other_secret, &sent, &body),
            other_secret == secret || is_same_key
        );
        let forged = [
            (name, case.mutate(sent[0].1.clone(), &WORDS)),
            (case.pick(&proofs).0, case.words(&WORDS, 3)),
        ];
        case.report(format!("{forged:?}"));
        let is_accepted = accepts(&secret, &forged[..case.number(1..=2)], &body);
        assert!(!is_accepted || forged[0].1.to_lowercase().contains(&proof.to_lowercase()));
        is_accepted
    });
}
