//! Whether a delivery comes from the forge. Its content is never read.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sha::sha256;
use openssl::sign::Signer;

use crate::base::Secret;

/// Any forge's proof will do, since each shows knowledge of the one secret.
pub fn is_authentic(secret: &Secret<String>, headers: &HeaderMap, body: &[u8]) -> bool {
    let (secret, header) = (secret.expose(), |name: &str| headers.get(name).and_then(|value| value.to_str().ok()));
    let in_hex = header("x-gitea-signature").or(header("x-forgejo-signature"));
    if let Some(claimed) = in_hex.or_else(|| header("x-hub-signature-256")?.strip_prefix("sha256=")) {
        return hex::decode(claimed)
            .ok()
            .zip(mac(secret.as_bytes(), &[body]))
            .is_some_and(|(claimed, own)| is_same(&claimed, &own));
    }
    let signed_by_gitlab = || {
        let key = STANDARD.decode(secret.strip_prefix("whsec_")?).ok()?;
        let own =
            mac(&key, &[header("webhook-id")?.as_bytes(), b".", header("webhook-timestamp")?.as_bytes(), b".", body])?;
        let mut claims =
            header("webhook-signature")?.split(' ').filter_map(|one| STANDARD.decode(one.strip_prefix("v1,")?).ok());
        Some(claims.any(|claimed| is_same(&claimed, &own)))
    };
    signed_by_gitlab()
        .unwrap_or_else(|| header("x-gitlab-token").is_some_and(|token| is_same(token.as_bytes(), secret.as_bytes())))
}

fn mac(key: &[u8], parts: &[&[u8]]) -> Option<Vec<u8>> {
    let key = PKey::hmac(key).ok()?;
    let mut signer = Signer::new(MessageDigest::sha256(), &key).ok()?;
    parts.iter().try_for_each(|part| signer.update(part)).ok()?;
    signer.sign_to_vec().ok()
}

/// In constant time, whatever their lengths.
fn is_same(one: &[u8], other: &[u8]) -> bool {
    openssl::memcmp::eq(&sha256(one), &sha256(other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_forge_s_proof_is_checked() {
        // The second case of RFC 4231.
        let (body, digest) =
            (b"what do ya want for nothing?", "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
        let accepts = |secret: &str, headers: &[(&'static str, &str)], body: &[u8]| {
            let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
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
        let signature = format!("v1,AAAA v1,{}", STANDARD.encode(mac(b"Jefe", &[b"7.9.", body]).unwrap()));
        let signed = |at: &str| {
            accepts(
                "whsec_SmVmZQ==",
                &[("webhook-id", "7"), ("webhook-timestamp", at), ("webhook-signature", &signature)],
                body,
            )
        };
        assert!(signed("9") && !signed("8"));
    }
}
