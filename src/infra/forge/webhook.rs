//! Checks that a webhook delivery comes from the forge. trueup never interprets a delivery's content.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sha::sha256;
use openssl::sign::Signer;

use crate::base::Secret;

/// Returns whether a delivery proves that its sender knows `secret`. Any forge's form of proof is accepted, because
/// they all show knowledge of the same secret.
pub fn is_authentic(secret: &Secret<String>, headers: &HeaderMap, body: &[u8]) -> bool {
    let secret = secret.expose();
    if let Some(signature) = hex_signature(headers) {
        return verify_hex_signature(secret, signature, body);
    }
    if let Some(is_valid) = verify_gitlab_signature(secret, headers, body) {
        return is_valid;
    }
    header(headers, "x-gitlab-token").is_some_and(|token| constant_time_eq(token.as_bytes(), secret.as_bytes()))
}

/// Returns the signature that Gitea, Forgejo or GitHub sends.
fn hex_signature(headers: &HeaderMap) -> Option<&str> {
    header(headers, "x-gitea-signature")
        .or_else(|| header(headers, "x-forgejo-signature"))
        .or_else(|| header(headers, "x-hub-signature-256")?.strip_prefix("sha256="))
}

fn verify_hex_signature(secret: &str, signature: &str, body: &[u8]) -> bool {
    let Ok(signature) = hex::decode(signature) else {
        return false;
    };
    hmac_sha256(secret.as_bytes(), &[body]).is_some_and(|expected| constant_time_eq(&signature, &expected))
}

/// Checks GitLab's signature. Returns `None` if the secret is not a GitLab signing token, or if the delivery is not
/// signed with such a token.
fn verify_gitlab_signature(secret: &str, headers: &HeaderMap, body: &[u8]) -> Option<bool> {
    let key = STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
    let id = header(headers, "webhook-id")?;
    let timestamp = header(headers, "webhook-timestamp")?;
    let expected = hmac_sha256(&key, &[id.as_bytes(), b".", timestamp.as_bytes(), b".", body])?;
    let mut signatures = header(headers, "webhook-signature")?
        .split(' ')
        .filter_map(|entry| STANDARD.decode(entry.strip_prefix("v1,")?).ok());
    Some(signatures.any(|signature| constant_time_eq(&signature, &expected)))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn hmac_sha256(key: &[u8], parts: &[&[u8]]) -> Option<Vec<u8>> {
    let key = PKey::hmac(key).ok()?;
    let mut signer = Signer::new(MessageDigest::sha256(), &key).ok()?;
    for part in parts {
        signer.update(part).ok()?;
    }
    signer.sign_to_vec().ok()
}

/// Compares hashes of the values, so that the comparison takes constant time even if their lengths differ.
fn constant_time_eq(left: &[u8], right: &[u8]) -> bool {
    openssl::memcmp::eq(&sha256(left), &sha256(right))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proof_of_each_forge_is_checked() {
        // These values are the second test case of RFC 4231.
        let body = b"what do ya want for nothing?";
        let digest = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843";
        let accepts = |secret: &str, headers: &[(&'static str, &str)], body: &[u8]| {
            let headers = headers
                .iter()
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
                .collect();
            is_authentic(&Secret::new(secret.into()), &headers, body)
        };
        for header in [
            ("x-gitea-signature", digest),
            ("x-forgejo-signature", digest),
            ("x-hub-signature-256", &format!("sha256={digest}")),
        ] {
            assert!(
                accepts("Jefe", &[header], body)
                    && !accepts("Jeff", &[header], body)
                    && !accepts("Jefe", &[header], b"")
            );
            assert!(
                !accepts("Jefe", &[(header.0, &header.1[..10])], body) && !accepts("Jefe", &[(header.0, "")], body)
            );
        }
        assert!(accepts("Jefe", &[("x-gitlab-token", "Jefe")], body));
        assert!(!accepts("Jefe", &[("x-gitlab-token", "Jef")], body) && !accepts("Jefe", &[], body));
        let signature = format!(
            "v1,AAAA v1,{}",
            STANDARD.encode(hmac_sha256(b"Jefe", &[b"7.9.", body]).unwrap())
        );
        let signed = |at: &str| {
            accepts(
                "whsec_SmVmZQ==",
                &[
                    ("webhook-id", "7"),
                    ("webhook-timestamp", at),
                    ("webhook-signature", &signature),
                ],
                body,
            )
        };
        assert!(signed("9") && !signed("8"));
    }
}
